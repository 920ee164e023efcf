"""The linear model of more rows than fit in memory, from sums over their parts."""

from dataclasses import dataclass

import numpy as np

from mcr_core.data.dataset import Dataset
from mcr_core.data.gaussian import Gaussian
from mcr_core.data.linear import LinearModel, extended, regularised, scarce_blocks

#: A block that under half of all rows know is known in up to two thirds of a sample.
SCARCE = 0.7


@dataclass(frozen=True)
class Sums:
    """Sufficient statistics of a normal distribution, about a pilot's mean. They add with `+`."""

    count: int
    first: np.ndarray
    second: np.ndarray

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(self.count + other.count, self.first + other.first, self.second + other.second)


class StreamedRegression:
    """One step of EM (Dempster et al., 1977) on all the rows, from the model of a sample.

    The model is a chain: the well-known columns, then each scarce block given those before it.
    Each link learns from the rows that know its block, since EM on all rows would crawl.

    Parameters
    ----------
    data : Dataset
        The sample.
    """

    def __init__(self, data: Dataset) -> None:
        self.scaler = data.scaler
        pilot = data.linear.gaussian
        scarce = scarce_blocks(data.scaled, data.gaps, data.effort / 4, SCARCE)
        scarce.sort(key=lambda block: data.gaps.rates[block].mean())
        common = np.setdiff1d(np.arange(len(pilot.mean)), np.concatenate([[], *scarce]))
        self.blocks = [block for block in (common, *scarce) if len(block)]
        #: For each link, its block's columns and all those before.
        self.columns = [np.concatenate(self.blocks[: end + 1]) for end in range(len(self.blocks))]
        self.pilots = [
            Gaussian(pilot.mean[columns], pilot.covariance[np.ix_(columns, columns)])
            for columns in self.columns
        ]

    def sums(self, values: np.ndarray) -> list[Sums]:
        """The expectation step for some rows: the sums of each link."""
        scaled = self.scaler.standardise(values)
        sums = []
        for block, columns, pilot in zip(self.blocks, self.columns, self.pilots, strict=True):
            rows = scaled[~np.isnan(scaled[:, block]).all(axis=1)][:, columns]
            posterior = pilot.condition(rows, np.ones(len(rows)))
            centred = posterior.filled - pilot.mean
            products = centred.T @ centred + posterior.covariance_sums[0]
            sums.append(Sums(len(rows), centred.sum(axis=0), products))
        return sums

    def model(self, sums: list[Sums]) -> LinearModel:
        """The maximisation step, from the sums over all rows."""
        model = Gaussian(np.zeros(0), np.zeros((0, 0)))
        for link, columns, pilot in zip(sums, self.columns, self.pilots, strict=True):
            count = max(link.count, 1)
            given = len(model.mean)
            shift = link.first / count
            mean = pilot.mean + shift
            covariance = link.second / count - np.outer(shift, shift)
            covariance = regularised(covariance, count, self.scaler.is_level[columns])
            slopes = np.linalg.solve(covariance[:given, :given], covariance[:given, given:])
            noise = covariance[given:, given:] - covariance[given:, :given] @ slopes
            model = extended(model, slopes, mean[given:] - mean[:given] @ slopes, noise)
        order = np.argsort(self.columns[-1])
        gaussian = Gaussian(model.mean[order], model.covariance[np.ix_(order, order)])
        return LinearModel(self.scaler, gaussian)
