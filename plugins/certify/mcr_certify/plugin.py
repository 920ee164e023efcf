"""What this plugin offers."""

from collections.abc import Iterator

from mcr_core import Record, hookimpl

MCR_API_VERSION = 1


@hookimpl
def mcr_components() -> Iterator[Record]:
    summary = "Bound the risk of a model trained on imputed data."
    yield Record("command", "certify", "mcr_certify.cli.command:certify", summary)
