"""Warn when a fitted model meets gaps or inputs unlike those that it was validated on."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtrc

from mcr_core.errors import MCRWarning, listed
from mcr_core.storage.state import stored

#: The share of the fitted samples that lie beyond each end of a range.
TAIL = 0.005
#: A warning needs this share of the new samples to lie outside,
MIN_SHARE = 0.25
#: and a binomial test at this level, which all the statistics share (Bonferroni).
TEST_LEVEL = 0.01


@stored("core-reference-range")
@dataclass(frozen=True)
class ReferenceRange:
    """The central 99% of some statistics of each sample, such as the size of an image's gap.

    Examples
    --------
    >>> sizes = np.random.default_rng(0).uniform(10, 20, (500, 1))
    >>> reference = ReferenceRange.fit(sizes, ["the size of gaps"])
    >>> reference.exceeded(sizes[:50]), reference.exceeded(sizes[:50] + 5)
    ([], ['the size of gaps'])
    """

    names: list[str]
    low: np.ndarray
    high: np.ndarray
    chance: np.ndarray  #: that a new sample like the fitted ones lies outside

    @classmethod
    def fit(
        cls, statistics: np.ndarray, names: Sequence[str], *, ends_from: np.ndarray | None = None
    ) -> "ReferenceRange":
        """From (samples, statistics), with NaN where a sample has none.

        `ends_from` is a rounded copy of the statistics, if the ends must not be any sample's own.
        """
        ranked = np.sort(statistics if ends_from is None else ends_from, axis=0)
        counts = (~np.isnan(statistics)).sum(axis=0)
        tail = (TAIL * counts).astype(int)
        columns = np.arange(len(counts))
        low = ranked[tail, columns]
        high = ranked[counts - 1 - tail, columns]
        outside = ((statistics < low) | (statistics > high)).sum(axis=0)
        return cls(list(names), low, high, ((outside + 2) / (counts + 1)).clip(max=1))

    def exceeded(self, statistics: np.ndarray) -> list[str]:
        """The statistics in which a quarter of these samples lie outside, beyond chance."""
        counts = (~np.isnan(statistics)).sum(axis=0)
        outside = ((statistics < self.low) | (statistics > self.high)).sum(axis=0)
        unlikely = bdtrc(outside - 1, counts, self.chance) < TEST_LEVEL / len(counts)
        flagged = np.flatnonzero(unlikely & (outside > MIN_SHARE * counts))
        return list(dict.fromkeys(self.names[index] for index in flagged))

    def check(self, statistics: np.ndarray) -> None:
        """Warn of those that are `exceeded`."""
        names = self.exceeded(statistics)
        if names:
            warnings.warn(
                f"These data are unlike those that the model was validated on, in {listed(names)}. "
                "The errors of its fit do not hold for them, and its intervals may be too short. "
                "If you can, fit it on data like these.",
                MCRWarning,
                stacklevel=4,
            )
