"""The `mcr` command, and the core's own subcommands."""

from mcr_core.cli.app import main as main
