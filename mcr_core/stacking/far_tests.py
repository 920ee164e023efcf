"""How little the far folds can tell: many cells, but only a few independent extrapolations."""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import ndtri, stdtrit

from mcr_core.storage.state import stored
from mcr_core.validation.design import effective_number

#: With fewer units, Student's quantiles would say more of the assumed normal law than of the data.
MIN_UNITS = 5
#: It keeps a region whose fills were exact from deciding a geometric mean.
MIN_RATIO = 0.01


@stored("far-tests")
@dataclass(frozen=True)
class FarTests:
    """The real gaps are one more extrapolation, of which only `n_units` others were seen.

    Examples
    --------
    >>> tests = FarTests.of(unit=np.arange(900) % 9, far=True, stratum=0)
    >>> tests.margins(0.9, stratum=np.array([0, 1])).round(2).tolist()
    [1.19, 1.0]
    """

    n_units: float = MIN_UNITS
    #: For each stratum, the share of its held-out cells that are far ones.
    shares: np.ndarray = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def of(cls, unit: np.ndarray, far: np.ndarray | bool, stratum: np.ndarray | int) -> "FarTests":
        """From the labels of the held-out cells."""
        if not np.any(far):
            return cls()
        far = np.broadcast_to(far, unit.shape)
        stratum = np.broadcast_to(stratum, unit.shape)
        shares = np.bincount(stratum, far) / np.bincount(stratum).clip(1)
        return cls(max(effective_number(unit[far]), MIN_UNITS), shares)

    def margins(self, coverage: float, stratum: np.ndarray | int) -> np.ndarray:
        """A factor for each interval: Student's prediction interval over the normal one.

        It allows for a spread that was estimated from few units (Geisser, 1993).
        """
        level = (1 + coverage) / 2
        student = stdtrit(self.n_units - 1, level) * np.sqrt(1 + 1 / self.n_units)
        return 1 + self.shares_in(stratum) * (student / ndtri(level) - 1)

    def flattened(self, spreads: np.ndarray, stratum: np.ndarray | int) -> np.ndarray:
        """The spreads that trees have learned, moved towards 1.

        Trees learn to recognise the far folds that went worst, but will not recognise the next.
        """
        shares = self.shares_in(stratum)
        return np.sqrt((1 - shares) * spreads**2 + shares)

    @staticmethod
    def typical(squares: np.ndarray, expected: np.ndarray, unit: np.ndarray) -> float:
        """The ratio of squared errors to the `expected` ones in a typical unit: a geometric mean.

        One region with huge errors, such as a machine's warm-up, would decide their plain mean.
        """
        _, unit, sizes = np.unique(unit, return_inverse=True, return_counts=True)
        ratios = np.bincount(unit, squares) / np.bincount(unit, expected)
        return float(np.exp(np.average(np.log(ratios.clip(MIN_RATIO)), weights=sizes)))

    def shares_in(self, stratum: np.ndarray | int) -> np.ndarray:
        """Of far cells. It is 0 for a stratum that was never held out."""
        return np.append(self.shares, 0)[np.minimum(stratum, len(self.shares))]
