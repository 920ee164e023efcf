"""Which columns go missing together, and how to hide known cells in the same way."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

SAME_BLOCK = 0.8  # the correlation of two columns' gaps
ASSUMED_RATE = 0.2
MIN_PAIRS = 5
#: A pair may lack this much more than the best rows do, of the columns that rows with a gap have.
PAIRED = 0.25


def knows(values: np.ndarray, block: np.ndarray) -> np.ndarray:
    """The rows that have at least half of a block."""
    return np.isnan(values[:, block]).mean(axis=1) <= 0.5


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
        """Finding the blocks takes time and memory quadratic in the columns."""
        empty = missing.sum(axis=0) == len(missing)
        missing = missing & ~empty
        variables = [v for v in _variables(missing.shape[1], one_hot) if not empty[v[0]]]
        if not missing.any():
            rng = np.random.default_rng(0)
            missing = np.zeros((1000, missing.shape[1]), bool)
            for variable in variables:
                missing[:, variable] = rng.random((1000, 1)) < ASSUMED_RATE
        incomplete = missing.any(axis=1)
        missing = missing[np.argsort(~incomplete, kind="stable")]
        blocks = _blocks(missing, variables) if with_blocks else []
        return cls(missing, int(incomplete.sum()), variables, blocks)

    @cached_property
    def rates(self) -> np.ndarray:
        return self.missing.mean(axis=0)

    @cached_property
    def shares(self) -> np.ndarray:
        return self.shares_of(self.blocks)

    def shares_of(self, blocks: list[np.ndarray]) -> np.ndarray:
        """Each block's share of the gaps. A category counts once, not once a level."""
        counted = np.zeros(len(self.rates))
        counted[[variable[0] for variable in self.variables]] = 1
        gaps = np.array([self.rates[block] @ counted[block] for block in blocks])
        return gaps / gaps.sum()

    @cached_property
    def co_missing(self) -> list[np.ndarray]:
        """Each block with the columns that are mostly missing when it is, and mostly known when it
        is not. A gap in a row that knows the rest of these is an isolated one.
        """
        rates = (self._rates_beside(block) for block in self.blocks)
        near = (np.flatnonzero((wanted > 0.5) & (usual < 0.3)) for usual, wanted in rates)
        return [np.union1d(block, more) for block, more in zip(self.blocks, near, strict=True)]

    @cached_property
    def isolated_rates(self) -> np.ndarray:
        rates = np.zeros(len(self.rates))
        for block, together in zip(self.blocks, self.co_missing, strict=True):
            isolated = self.missing[~self._lacking(together)][:, block]
            rates[block] = isolated.sum(axis=0) / len(self.missing)
        return rates

    def teachers(self, values: np.ndarray, block: np.ndarray) -> np.ndarray:
        """The rows that have a block and, unless hardly any does, something to predict it from."""
        known = knows(values, block)
        if not self._complementary(block).any():
            return known
        rows = known & ~np.isnan(np.delete(values, block, axis=1)).all(axis=1)
        return rows if rows.sum() >= MIN_PAIRS else known

    def pairs(self, values: np.ndarray, block: np.ndarray) -> np.ndarray:
        """The teachers that also have the columns that the block must be filled from.

        In a mosaic most rows with the block lack those, and must not outvote the few that do not.
        """
        rows, shares = self.teachers(values, block), self._complementary(block)
        lacked = np.isnan(values[:, shares > 0]) @ shares[shares > 0]
        return rows & (lacked < np.sort(lacked[rows])[:MIN_PAIRS].max(initial=0) + PAIRED)

    def unseen(self, values: np.ndarray, block: np.ndarray) -> np.ndarray:
        """The columns that rows without a block have, but few of these rows, which teach it, do."""
        rare = np.isnan(values).mean(axis=0) > 1 - PAIRED
        return np.flatnonzero(rare & (self._complementary(block) > 0))

    def borrow(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """The masks of randomly chosen incomplete rows."""
        return self.missing[rng.integers(self.n_incomplete, size=count)]

    def hide(self, values: np.ndarray, block: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Copy rows that know a block, and make them look like the rows that lack it.

        Besides the block, a column is hidden just often enough to be missing as often as it is in
        those rows. So gaps that come with the block are copied, and unrelated ones are not.
        """
        hidden = np.zeros(values.shape, bool)
        if len(donors := np.flatnonzero(self._lacking(block))):
            usual, wanted = self._rates_beside(block)
            odds = (wanted - usual) / np.maximum((1 - usual) * wanted, 1e-12)
            # One draw a row keeps the columns that go missing together in step.
            hidden = self.missing[rng.choice(donors, len(values))]
            hidden &= rng.random((len(values), 1)) < odds
        hidden[:, block] = True
        return np.where(hidden, np.nan, values)

    def _lacking(self, block: np.ndarray) -> np.ndarray:
        return self.missing[:, block].mean(axis=1) > 0.5

    def _complementary(self, block: np.ndarray) -> np.ndarray:
        """Each column's share of what the rows that lack a block have; but 0 unless the rows with
        the block lack it more often, beyond chance.
        """
        if (key := block.tobytes()) not in self._shares:
            usual, wanted, noise = self._rates(block)
            present = 1 - wanted
            self._shares[key] = (usual - wanted > 3 * noise) * present / max(present.sum(), 1e-12)
        return self._shares[key]

    @cached_property
    def _shares(self) -> dict[bytes, np.ndarray]:
        return {}

    def _rates_beside(self, block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each column's rate of gaps where the block is known, and where it is missing. The second
        differs from the first only where it is higher beyond chance.
        """
        usual, wanted, noise = self._rates(block)
        return usual, np.where(wanted - usual > 3 * noise, wanted, usual)

    def _rates(self, block: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Those two rates as they are, and the standard error of their difference."""
        lacking = self._lacking(block)
        with_gap, without = max(lacking.sum(), 1), max((~lacking).sum(), 1)
        counts = self.missing[lacking].sum(axis=0)
        noise = np.sqrt(self.rates * (1 - self.rates) * (1 / with_gap + 1 / without))
        return (self.rates * len(lacking) - counts) / without, counts / with_gap, noise


def _variables(width: int, one_hot: Sequence[Sequence[int]]) -> list[np.ndarray]:
    levels = {column for group in one_hot for column in group}
    numbers = [[column] for column in range(width) if column not in levels]
    return [np.array(group) for group in sorted([*numbers, *map(list, one_hot)])]


def _blocks(missing: np.ndarray, variables: list[np.ndarray]) -> list[np.ndarray]:
    gapped = [variable for variable in variables if missing[:, variable[0]].any()]
    masks = missing[:, [variable[0] for variable in gapped]].astype(np.float32)
    masks -= masks.mean(axis=0)
    masks /= np.maximum(np.linalg.norm(masks, axis=0), 1e-12)
    together = (masks.T @ masks > SAME_BLOCK) | np.eye(len(gapped), dtype=bool)
    blocks, free = [], np.ones(len(gapped), bool)
    for first in np.argsort(-together.sum(axis=1), kind="stable"):
        if free[first]:
            members = np.flatnonzero(together[first] & free)
            blocks.append(np.sort(np.concatenate([gapped[member] for member in members])))
            free[members] = False
    return sorted(blocks, key=lambda block: -missing[:, block].sum())
