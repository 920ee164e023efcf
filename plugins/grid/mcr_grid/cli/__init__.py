"""The command `mcr grid`."""
