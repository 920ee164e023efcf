"""One thing that rows may lack, and how far the rows that lack it lie from those that have it."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mcr_core.validation.distance import excess_share, mean_squared_differences, nearest

#: A shift counts if it leaves this share of the gaps beyond the held-out rows,
MIN_FAR_SHARE = 0.2
#: and that is this many standard errors above 0.
MIN_Z = 3
#: This share counts however few groups the known rows are in.
SURE_FAR_SHARE = 0.6


class FarShares(NamedTuple):
    """The share of the gaps that lie farther from the known rows than held-out rows would."""

    in_values: float
    in_order: float  #: of the file; 0 unless that order means something


@dataclass(frozen=True)
class Target:
    """Something to fill, such as a block of columns. All rows are places in `points`.

    Parameters
    ----------
    points : array of shape (rows, dimensions)
        Every row of the data, standardised and with no gap.
    positions : array of shape (rows,)
        Their places in the file, in rising order.
    known : array of int
        The rows that it can be learned from, in rising order.
    values : array of shape (known rows, columns)
        What they have of it, standardised and with no gap.
    probes, gaps : array of int
        A sample of the known rows, and one of the rows that lack it.
    shown_probes, shown_gaps : array of shape (sampled rows, dimensions)
        What a candidate would be shown of those, with NaN for the rest.
    twins : array of int, of shape (rows,), optional
        Rows with one label are near copies. That they follow each other is no sign of an order.
    """

    points: np.ndarray
    positions: np.ndarray
    known: np.ndarray
    values: np.ndarray
    probes: np.ndarray
    gaps: np.ndarray
    shown_probes: np.ndarray
    shown_gaps: np.ndarray
    twins: np.ndarray | None = None

    @cached_property
    def inputs(self) -> np.ndarray:
        """The dimensions that it is mostly filled from."""
        return np.flatnonzero(np.isnan(self.shown_gaps).mean(axis=0) < 0.5)

    @cached_property
    def is_ordered(self) -> bool:
        """Whether its values in consecutive rows are alike, by von Neumann's ratio (1941)."""
        differences = np.diff(self.values, axis=0)
        if self.twins is not None:
            differences = differences[np.diff(self.twins[self.known]) != 0]
        steps = np.mean(differences**2) if len(differences) else 0
        correlation = 1 - steps / (2 * self.values.var(axis=0).mean() + 1e-12)
        return bool(steps > 0 and correlation > max(0.2, MIN_Z / np.sqrt(len(self.known))))

    def measured_shares(self, units: np.ndarray) -> FarShares:
        """If the rows of each of these units are held out together."""
        in_values = max(excess_share(*self.distances(units)), self._share_out_of_range)
        in_order = excess_share(*self.lags(units)) if self.is_ordered else 0.0
        return FarShares(in_values, in_order)

    def far_shares(self, units: np.ndarray) -> FarShares:
        """As `measured_shares`, but what is small or may be chance is 0."""
        # The question is of these very gaps, so it does not matter how few groups they are in.
        n_units = len(np.unique(units[self.probes]))
        standard_error = np.sqrt((1 / n_units + 1 / len(self.gaps)) / 3)  # Mann and Whitney's
        smallest = np.clip(MIN_Z * standard_error, MIN_FAR_SHARE, SURE_FAR_SHARE)
        shares = self.measured_shares(units)
        return FarShares(*(share if share > smallest else 0.0 for share in shares))

    def distances(self, units: np.ndarray, count: int = 3) -> tuple[np.ndarray, np.ndarray]:
        """To the nearest known rows: of the probes, each without its own unit, and of the gaps."""
        known = self.points[self.known]
        of_probes = mean_squared_differences(self.shown_probes, known)
        of_probes[units[self.probes, None] == units[self.known]] = np.inf
        of_gaps = mean_squared_differences(self.shown_gaps, known)
        return nearest(of_probes, count), nearest(of_gaps, count)

    def lags(self, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `distances`, but in rows of the file, and to the one nearest."""
        known = self.positions[self.known]
        of_probes = np.abs(self.positions[self.probes, None] - known).astype(np.float32)
        of_probes[units[self.probes, None] == units[self.known]] = self.positions[-1]
        return of_probes.min(axis=1), lags(self.positions[self.gaps], known)

    @cached_property
    def _share_out_of_range(self) -> float:
        """Among many columns, a distance hardly sees one that is cut off, as by a limit of age."""
        known = self.points[self.known]
        low, high = np.quantile(known, [0.005, 0.995], axis=0, method="nearest")
        outside = (self.shown_gaps < low) | (self.shown_gaps > high)
        return float(outside.mean(axis=0).max())


def lags(positions: np.ndarray, known: np.ndarray) -> np.ndarray:
    """How many rows each position is from the nearest of the `known` ones, which are sorted.

    >>> lags(np.array([0, 6, 20]), known=np.array([2, 7])).tolist()
    [2, 1, 13]
    """
    after = np.searchsorted(known, positions)
    either_side = known.take([after - 1, after], mode="clip")
    return np.abs(either_side - positions).min(axis=0)
