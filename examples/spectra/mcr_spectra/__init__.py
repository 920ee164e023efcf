"""What this plugin offers. Every `mcr` command imports this file, so keep it light."""

from collections.abc import Iterator

from mcr_core import Record, hookimpl

MCR_API_VERSION = 1
MCR_DEFAULT_CANDIDATES = {"spectra": ["interpolation"]}


@hookimpl
def mcr_components() -> Iterator[Record]:
    yield Record("imputer", "spectra", "mcr_spectra.imputer:SpectraImputer", "Dead channels")
    yield Record("imputer", "interpolation", "mcr_spectra.interpolation:Interpolation", "By lines")
    yield Record("task", "spectra", "mcr_spectra.task:DeadChannels", "Hides dead channels")
    yield Record("command", "spectra", "mcr_spectra.command:spectra", "Fill dead channels.")
