"""The part of a fill's error that lasts, and so decides the error of a total.

The smoother's paths forget too soon: a whole day of evaporation may be too high. So each draw gets
two more components, whose shares are calibrated on sums of hidden readings.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtri

from mcr_core import stored
from mcr_sensor.candidates.gaps import SeriesGaps

#: A sum of fewer readings says little about slow errors.
MIN_SUMMED = 4


@stored("sensor-slow-errors")
@dataclass(frozen=True)
class SlowErrors:
    """Shares of the variance of each channel's normal scores."""

    drifting: np.ndarray  #: of a component that changes over about two windows
    lasting: np.ndarray  #: of one that all of a draw's gaps have in common
    window: float  #: the steps that those sums span at most

    def mixed(self, scores: np.ndarray, gaps: SeriesGaps, rng: np.random.Generator) -> np.ndarray:
        """One draw's standard normal scores with the two components. They stay standard normal."""
        channels = gaps.channels
        lasting = rng.standard_normal(len(self.lasting))[channels]
        knot, share = np.divmod(gaps.recording.times[gaps.rows] / (2 * self.window), 1)
        # Complex numbers name a series' channel and a knot together.
        keys = gaps.recording.series[gaps.rows] * len(self.lasting) + channels + 1j * knot
        knots, places = np.unique(np.r_[keys, keys + 1j], return_inverse=True)
        before, after = np.split(rng.standard_normal(len(knots))[places], 2)
        drifting = np.cos(share * np.pi / 2) * before + np.sin(share * np.pi / 2) * after
        scores = _blended(scores, drifting, self.drifting[channels])
        return _blended(scores, lasting, self.lasting[channels])


def drifting_shares(
    cells: pd.DataFrame, simulated: np.ndarray, width: int, *, prior_sums: int = 15
) -> np.ndarray:
    """From hidden cells, and the smoother's normal scores (draws, cells) for the same.

    `cells` has each one's `channel`, its `error`, the `scale` of that, and the `sum` that it is in.
    A channel with few sums is moved towards the share of all channels together.
    """
    by_channel = (cells["error"] / cells["scale"]).groupby(cells["channel"])
    scores = ndtri(by_channel.rank() / (by_channel.transform("size") + 1))
    weighted = pd.DataFrame(np.c_[scores, simulated.T] * cells[["scale"]].to_numpy())
    by_sum = cells.groupby("sum")
    sizes = by_sum.size()
    sums = weighted.groupby(cells["sum"]).sum().div(by_sum["scale"].sum(), axis=0)
    sums = sums[sizes >= MIN_SUMMED]

    shares = np.full(width, _least_share(sums, sizes[sums.index]))
    for channel, of_channel in sums.groupby(by_sum["channel"].first()):
        trust = len(of_channel) / (len(of_channel) + prior_sums)
        shares[channel] += trust * (
            _least_share(of_channel, sizes[of_channel.index]) - shares[channel]
        )
    return shares


def lasting_shares(
    channels: np.ndarray, errors: np.ndarray, width: int, *, max_share: float = 0.1
) -> np.ndarray:
    """The squared bias of each channel's held-out fills, over their mean squared error.

    Fills are tuned to typical errors, so they are biased where errors are skewed. One channel's
    estimate is rough, so it is averaged with the mean of all.
    """
    counts = np.bincount(channels, minlength=width).clip(1)
    biases = np.bincount(channels, errors, width) / counts
    shares = (biases**2 * counts / (np.bincount(channels, errors**2, width) + 1e-12)).clip(
        0, max_share
    )
    return (shares + shares.mean()) / 2


def _blended(scores: np.ndarray, component: np.ndarray, share: np.ndarray | float) -> np.ndarray:
    return np.sqrt(1 - share) * scores + np.sqrt(share) * component


def _least_share(sums: pd.DataFrame, sizes: pd.Series, *, coverage: float = 0.9) -> float:
    """The least share with which simulated sums are as large as `coverage` of the real ones.

    The first column has the real sums, and the others simulated ones.
    """
    if sums.empty:
        return 0.0
    real, *simulated = sums.to_numpy().T
    limit = np.quantile(abs(real), coverage, weights=sizes, method="inverted_cdf")
    component = ndtri((np.arange(20) + 0.5) / 20)[:, None, None]
    for share in np.arange(0, 0.9, 0.05):
        is_within = abs(_blended(np.array(simulated), component, share)) <= limit
        if np.average(is_within.mean(axis=(0, 1)), weights=sizes) <= coverage:
            break
    return float(share)
