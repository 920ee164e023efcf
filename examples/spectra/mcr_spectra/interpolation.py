import numpy as np

from mcr_core import ArrayImputer, Dataset


class Interpolation(ArrayImputer):
    """The mean spectrum, plus a row's departure from it, joined across each gap by a line."""

    domains = ("spectra", "table")

    def learn(self, data: Dataset, rng: np.random.Generator) -> None:
        self.mean_ = np.nanmean(data.values, axis=0)

    def fill(self, values: np.ndarray) -> np.ndarray:
        departures, channels = values - self.mean_, np.arange(values.shape[1])
        for row in departures:
            live = ~np.isnan(row)
            row[:] = np.interp(channels, channels[live], row[live]) if live.any() else 0
        return self.mean_ + departures
