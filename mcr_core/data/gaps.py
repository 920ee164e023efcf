"""Which columns go missing together, and how to hide known cells in the same way.

A *block* is a set of columns that go missing together. A row *has* a block if it has at least half
of those columns. A *pair* is a row that has both a block and the columns that it is filled from.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

# The fewest rows from which the relation between a block and its predictors is learned.
MIN_PAIRS = 5
# A pair may lack this much more of a block's predictors than the most complete rows do.
PAIR_TOLERANCE = 0.25
# Two rates of gaps differ beyond chance if they are this many standard errors apart.
SIGNIFICANT_Z = 3


def has_block(values: np.ndarray, block: np.ndarray) -> np.ndarray:
    """A mask of the rows that have at least half of a block."""
    return 2 * np.isnan(values.take(block, axis=1)).sum(axis=1) <= len(block)


def block_membership(blocks: Sequence[np.ndarray], width: int) -> np.ndarray:
    """(columns, blocks), with 1 for a member. A mask of gaps times this counts them by block."""
    membership = np.zeros((width, len(blocks)), np.float32)
    for index, block in enumerate(blocks):
        membership[block, index] = 1
    return membership


@dataclass(frozen=True)
class Gaps:
    """The pattern of a table's gaps. A table with none is assumed to get scattered ones."""

    missing: np.ndarray  #: the masks of incomplete rows, then those of complete ones
    n_incomplete: int
    variables: list[np.ndarray]  #: a number's column, or all the columns of a category
    blocks: list[np.ndarray]  #: columns that go missing together, most gaps first

    @classmethod
    def find(
        cls, missing: np.ndarray, one_hot: Sequence[Sequence[int]], with_blocks: bool = True
    ) -> "Gaps":
        """Describe a mask of shape (rows, columns). Columns with no value at all are ignored.

        Finding the blocks takes time and memory quadratic in the columns, so it can be left out.
        """
        is_empty = missing.sum(axis=0) == len(missing)
        missing = missing & ~is_empty
        variables = _variables(missing.shape[1], one_hot)
        variables = [variable for variable in variables if not is_empty[variable[0]]]
        if not missing.any():
            missing = _scattered_gaps(missing.shape[1], variables)
        incomplete = missing.any(axis=1)
        missing = missing[np.argsort(~incomplete, kind="stable")]
        blocks = _blocks(missing, variables) if with_blocks else []
        return cls(missing, int(incomplete.sum()), variables, blocks)

    @cached_property
    def rates(self) -> np.ndarray:
        """The share of each column that is missing."""
        return self.missing.mean(axis=0)

    @cached_property
    def shares(self) -> np.ndarray:
        """Each block's share of the gaps."""
        return self.shares_of(self.blocks)

    def shares_of(self, blocks: list[np.ndarray]) -> np.ndarray:
        """Each of some blocks' share of their gaps. A category counts once, not once a level."""
        counted = np.zeros(len(self.rates))
        counted[[variable[0] for variable in self.variables]] = 1
        gaps = np.array([self.rates[block] @ counted[block] for block in blocks])
        return gaps / gaps.sum()

    @cached_property
    def co_missing(self) -> list[np.ndarray]:
        """Each block, with the columns that are mostly missing when it is and else mostly known.

        A gap in a row that has the rest of these columns is called *isolated*.
        """
        extended = []
        for block in self.blocks:
            where_known, where_missing = self._rates_raised_by(block)
            followers = np.flatnonzero((where_missing > 0.5) & (where_known < 0.3))
            extended.append(np.union1d(block, followers))
        return extended

    @cached_property
    def isolated_rates(self) -> np.ndarray:
        """The share of each column that is missing in isolation."""
        rates = np.zeros(len(self.rates))
        for block, together in zip(self.blocks, self.co_missing, strict=True):
            isolated = self.missing[~self._lacks(together)][:, block]
            rates[block] = isolated.sum(axis=0) / len(self.missing)
        return rates

    def training_rows(self, values: np.ndarray, block: np.ndarray) -> np.ndarray:
        """A mask of the rows that have a block and, unless hardly any does, some other value."""
        known = has_block(values, block)
        if not self._predictor_shares(block).any():
            return known
        rows = known & ~np.delete(np.isnan(values), block, axis=1).all(axis=1)
        return rows if rows.sum() >= MIN_PAIRS else known

    def pairs(self, values: np.ndarray, block: np.ndarray) -> np.ndarray:
        """A mask of the training rows that also have the columns that a block is filled from.

        In a mosaic most rows with the block lack those, and must not outvote the few that do not.
        """
        rows = self.training_rows(values, block)
        shares = self._predictor_shares(block)
        lacked = np.isnan(values[:, shares > 0]) @ shares[shares > 0]
        lacked_by_best = np.sort(lacked[rows])[:MIN_PAIRS].max(initial=0)
        return rows & (lacked < lacked_by_best + PAIR_TOLERANCE)

    def rare_predictors(
        self, values: np.ndarray, rows: np.ndarray, block: np.ndarray
    ) -> np.ndarray:
        """The columns that rows without a block have, but that few of these training rows do."""
        predictors = np.flatnonzero(self._predictor_shares(block))
        return predictors[np.isnan(values[:, predictors][rows]).mean(axis=0) > 1 - PAIR_TOLERANCE]

    def sample_masks(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """The masks of randomly chosen incomplete rows."""
        return self.missing[rng.integers(self.n_incomplete, size=count)]

    def hide(self, values: np.ndarray, block: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Copy rows that have a block, and make them look like the rows that lack it.

        Besides the block, a column is hidden just often enough to be missing as often as it is in
        those rows. So gaps that come with the block are copied, and unrelated ones are not.
        """
        hidden = np.zeros(values.shape, bool)
        lacking = np.flatnonzero(self._lacks(block))
        if len(lacking):
            present_rates, wanted_rates = self._rates_raised_by(block)
            most_added = np.maximum((1 - present_rates) * wanted_rates, 1e-12)
            chances = (wanted_rates - present_rates) / most_added
            hidden = self.missing[rng.choice(lacking, len(values))]
            # One draw a row keeps the columns that go missing together in step.
            hidden &= rng.random((len(values), 1)) < chances
        hidden[:, block] = True
        return np.where(hidden, np.nan, values)

    def _lacks(self, block: np.ndarray) -> np.ndarray:
        return self._summary(block)[0]

    def _predictor_shares(self, block: np.ndarray) -> np.ndarray:
        """Each column's share of the values in the rows that lack a block.

        It is 0 unless the rows with the block lack the column more often, beyond chance.
        """
        where_known, where_missing, error = self._rates_given(block)
        is_complementary = where_known - where_missing > SIGNIFICANT_Z * error
        present = 1 - where_missing
        return is_complementary * present / max(present.sum(), 1e-12)

    def _rates_raised_by(self, block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The two `_rates_given`, made equal unless the second is higher beyond chance."""
        where_known, where_missing, error = self._rates_given(block)
        is_raised = where_missing - where_known > SIGNIFICANT_Z * error
        return where_known, np.where(is_raised, where_missing, where_known)

    def _rates_given(self, block: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each column's rate of gaps where a block is known and where it is missing, and the
        standard error of their difference.
        """
        lacks, counts = self._summary(block)
        n_missing = max(lacks.sum(), 1)
        n_known = max((~lacks).sum(), 1)
        error = np.sqrt(self.rates * (1 - self.rates) * (1 / n_missing + 1 / n_known))
        return (self.rates * len(lacks) - counts) / n_known, counts / n_missing, error

    def _summary(self, block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The masks that lack a block, and each column's gaps among them. Every fold asks again."""
        key = block.tobytes()
        if key not in self._summaries:
            lacks = self.missing[:, block].mean(axis=1) > 0.5
            self._summaries[key] = lacks, self.missing[lacks].sum(axis=0)
        return self._summaries[key]

    @cached_property
    def _summaries(self) -> dict[bytes, tuple[np.ndarray, np.ndarray]]:
        return {}


def _variables(width: int, one_hot: Sequence[Sequence[int]]) -> list[np.ndarray]:
    levels = {column for group in one_hot for column in group}
    numbers = [[column] for column in range(width) if column not in levels]
    categories = [list(group) for group in one_hot]
    return [np.array(group) for group in sorted(numbers + categories)]


def _scattered_gaps(
    width: int, variables: list[np.ndarray], *, rate: float = 0.2, n_rows: int = 1000
) -> np.ndarray:
    """The masks that are assumed for a complete table, whose later gaps are unknown."""
    rng = np.random.default_rng(0)
    missing = np.zeros((n_rows, width), bool)
    for variable in variables:
        missing[:, variable] = rng.random((n_rows, 1)) < rate
    return missing


def _blocks(
    missing: np.ndarray, variables: list[np.ndarray], *, min_correlation: float = 0.8
) -> list[np.ndarray]:
    """Group the variables whose gaps are correlated, greedily and the largest group first."""
    gapped = [variable for variable in variables if missing[:, variable[0]].any()]
    masks = missing[:, [variable[0] for variable in gapped]].astype(np.float32)
    masks -= masks.mean(axis=0)
    masks /= np.maximum(np.linalg.norm(masks, axis=0), 1e-12)
    together = (masks.T @ masks > min_correlation) | np.eye(len(gapped), dtype=bool)

    blocks = []
    is_free = np.ones(len(gapped), bool)
    for first in np.argsort(-together.sum(axis=1), kind="stable"):
        if is_free[first]:
            members = np.flatnonzero(together[first] & is_free)
            blocks.append(np.sort(np.concatenate([gapped[member] for member in members])))
            is_free[members] = False
    return sorted(blocks, key=lambda block: -missing[:, block].sum())
