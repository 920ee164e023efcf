"""What a table's measurements say of a column whose own values leave its kind in doubt."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata

#: In standard errors. Chance passes this about once in 15,000 tests.
SIGNIFICANT = 4
#: So many rows and columns show any relation that would help a fill.
MAX_ROWS = 2000
MAX_COLUMNS = 100


@dataclass(frozen=True)
class Measurements:
    """The columns of a table that are known to be measurements."""

    columns: list[np.ndarray]  #: with NaN in the gaps

    def depend_on(self, column: np.ndarray, at_least: float = 0.0) -> bool:
        """Whether one of them follows the column, by more than chance and `at_least` (0 to 1).

        Spearman's correlation finds a trend, and Chatterjee's (2021) any other curve.
        """
        for ranks, other in self._ranked_pairs(column):
            n_rows = len(ranks)
            trend = abs(np.corrcoef(ranks, other)[0, 1])
            jumps = np.abs(np.diff(other[np.argsort(ranks)])).mean()
            curve = 1 - jumps / _mean_difference(other)
            by_chance = min(SIGNIFICANT / np.sqrt(n_rows), 0.9)
            if max(trend, curve) > max(at_least, by_chance):
                return True
        return False

    def follow_order_of(self, column: np.ndarray) -> bool:
        """Whether their means differ between the column's values, and mostly in their order.

        This splits the variance between groups into a linear trend and the rest.
        """
        between = 0.0
        trend = 0.0
        for ranks, other in self._ranked_pairs(column):
            _, levels, counts = np.unique(ranks, return_inverse=True, return_counts=True)
            scores = (other - other.mean()) / other.std()
            explained = float((np.bincount(levels, scores) ** 2 / counts).sum())
            by_chance = len(counts) - 1
            if explained > by_chance + SIGNIFICANT * np.sqrt(2 * by_chance) + SIGNIFICANT:
                between += explained - by_chance
                trend += len(ranks) * np.corrcoef(ranks, other)[0, 1] ** 2
        return between > 0 and trend > between / 2

    def _ranked_pairs(self, column: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The ranks of the column and of each measurement, on the rows that have both."""
        rows = np.flatnonzero(~np.isnan(column))
        rows = rows[:: 1 + len(rows) // MAX_ROWS]
        for other in self.columns[:: 1 + len(self.columns) // MAX_COLUMNS]:
            both = rows[~np.isnan(other[rows])]
            if len(both) > 3 and np.ptp(column[both]) > 0 and np.ptp(other[both]) > 0:
                yield rankdata(column[both]), rankdata(other[both])


def _mean_difference(values: np.ndarray) -> float:
    """Gini's mean difference: the mean distance between two of the values."""
    n_values = len(values)
    weights = 2 * np.arange(n_values) - n_values + 1
    return float(2 * (weights @ np.sort(values)) / (n_values * (n_values - 1)))
