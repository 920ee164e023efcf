"""What this plugin offers."""

from collections.abc import Iterator

from mcr_core import Record, hookimpl

MCR_API_VERSION = 1
MCR_STORED = {"mcr_grid.view": ["grid-view"]}

IMPUTERS = [
    ("grid", "imputer:GridImputer", "Grids of time by y by x, as xarray holds them"),
    ("grid-guess", "candidates:GuessImputer", "One of the guesses from space and time"),
    ("grid-correction", "candidates:CorrectionImputer", "Adapts an imputer to correct those"),
]


@hookimpl
def mcr_components() -> Iterator[Record]:
    for name, target, summary in IMPUTERS:
        yield Record("imputer", name, f"mcr_grid.{target}", summary)
    yield Record("command", "grid", "mcr_grid.cli.command:grid", "Fill clouds in netCDF or Zarr.")
