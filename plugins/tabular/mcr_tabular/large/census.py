"""Choose rows of a table that is seen only in parts. The choice does not depend on the parts.

This is priority sampling. Each row has a random key that follows from its position, and a rank that
is the lower, the smaller its key and the rarer its content. The sample is the rows of lowest rank.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self, TypeVar

import numpy as np
import pandas as pd

from mcr_core import Dataset

#: A column with more levels than this, such as one of names, is not used to stratify.
MAX_STRATA = 2000
#: Each level of a category has at most about this many rows reserved. More would distort how
#: likely it seems.
LEVEL_ROWS = 30
#: About this many rows of a large group are sampled together.
GROUP_ROWS = 50
#: The groups are counted, to about 3%, by keeping this many of their lowest keys.
GROUP_KEYS = 1000
#: The rows are also stratified by their pattern of gaps, under this name, which no column has.
PATTERN = ("pattern of gaps",)

Piece = TypeVar("Piece", np.ndarray, pd.DataFrame)


class Strata(NamedTuple):
    """The levels of one category, or the patterns of gaps."""

    labels: np.ndarray  #: sorted
    counts: np.ndarray  #: of each one's rows
    least_keys: np.ndarray  #: the least random key among those rows

    @classmethod
    def tally(cls, labels: np.ndarray, counts: np.ndarray, keys: np.ndarray) -> Self | None:
        """Merge the entries that share a label. None if there are too many labels."""
        distinct, places = np.unique(labels, return_inverse=True)
        if len(distinct) > MAX_STRATA:
            return None
        least_keys = np.ones(len(distinct))
        np.minimum.at(least_keys, places, keys)
        return cls(distinct, np.bincount(places, counts, len(distinct)), least_keys)

    def merged(self, other: "Strata") -> Self | None:
        return self.tally(
            np.append(self.labels, other.labels),
            np.append(self.counts, other.counts),
            np.append(self.least_keys, other.least_keys),
        )


@dataclass(frozen=True)
class Census:
    """How common each column, pattern of gaps and level of a category is. Parts add up with `+`.

    A second pass then ranks the rows. In a sample of the lowest ranks, a scarce column is known
    about as often as any other, and every pattern and every level has some rows.

    Attributes
    ----------
    n_rows : int
    known : array of int
        The number of rows that know each column.
    strata : dict
        Of each category, and of the patterns. None where there are too many.
    seed : int
    group_keys : array
        The lowest of the groups' random keys, which tell how many groups there are.

    Examples
    --------
    >>> known = np.ones((100_000, 2), bool)
    >>> known[3:, 1] = False
    >>> census = Census.count(known, {}, offset=0, seed=0)
    >>> sample = np.argsort(census.ranks(known, {}, offset=0))[: census.size]
    >>> {0, 1, 2} <= set(sample)
    True
    """

    n_rows: int
    known: np.ndarray
    strata: dict[Hashable, Strata | None]
    seed: int
    group_keys: np.ndarray = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def count(
        cls,
        known: np.ndarray,
        levels: Mapping[Hashable, np.ndarray],
        offset: int,
        seed: int,
        groups: np.ndarray | None = None,
    ) -> Self:
        """The census of one part.

        Parameters
        ----------
        known : array of bool, of shape (rows, columns)
        levels : dict
            For each category, a whole number for each row's level; 0 for a gap.
        offset : int
            The number of rows in earlier parts.
        seed : int
        groups : array, optional
            A whole number for each row's group, or 0 for none. The sample then keeps groups whole,
            but for large ones, of which it takes about 50 rows or more.
        """
        keys = _row_keys(offset, len(known), seed)
        strata = {}
        for name, labels in _with_patterns(levels, known).items():
            has_label = labels != 0
            ones = np.ones(np.count_nonzero(has_label))
            strata[name] = Strata.tally(labels[has_label], ones, keys[has_label])
        group_keys = np.zeros(0)
        if groups is not None:
            group_keys = np.unique(_group_keys(groups, keys, seed))[:GROUP_KEYS]
        return cls(len(known), known.sum(axis=0), strata, seed, group_keys)

    def __add__(self, other: "Census") -> "Census":
        strata = self.strata | other.strata
        for name in self.strata.keys() & other.strata.keys():
            ours = self.strata[name]
            theirs = other.strata[name]
            strata[name] = None if ours is None or theirs is None else ours.merged(theirs)
        group_keys = np.union1d(self.group_keys, other.group_keys)[:GROUP_KEYS]
        n_rows = self.n_rows + other.n_rows
        return Census(n_rows, self.known + other.known, strata, self.seed, group_keys)

    @cached_property
    def size(self) -> int:
        """The number of rows in the sample that imputers are validated on."""
        return min(self.n_rows, Dataset.sample_size(len(self.known)))

    def ranks(
        self,
        known: np.ndarray,
        levels: Mapping[Hashable, np.ndarray],
        offset: int,
        groups: np.ndarray | None = None,
    ) -> np.ndarray:
        """The rank of each row of a part, given as to `count`.

        About r rows of the table, or more, rank below r. Those that a stratum reserves are below 0.
        """
        keys = _row_keys(offset, len(known), self.seed)
        # For each row, how many rows know the scarcest of its columns.
        scarcest = np.full(len(known), self.n_rows)
        for column in np.flatnonzero(self.known < self.n_rows):
            np.minimum(scarcest, self.known[column], out=scarcest, where=known[:, column])
        ranks = scarcest * (keys if groups is None else self._clustered(keys, groups))
        for name, labels in _with_patterns(levels, known).items():
            if name in self._thresholds:
                distinct, thresholds = self._thresholds[name]
                reserved = (labels != 0) & (keys <= thresholds[np.searchsorted(distinct, labels)])
                ranks[reserved] = keys[reserved] - 1
        return ranks

    def _clustered(self, keys: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Two-stage sampling: a share of each group's rows take its key. All keys stay uniform."""
        n_groups = len(self.group_keys)
        if n_groups == GROUP_KEYS:  # The k-th lowest of n uniform keys is about k / n.
            n_groups = (GROUP_KEYS - 1) / self.group_keys[-1]
        share = min(GROUP_ROWS * n_groups / self.n_rows, 1)
        return np.where(keys < share, share * _group_keys(groups, keys / share, self.seed), keys)

    @cached_property
    def _thresholds(self) -> dict[Hashable, tuple[np.ndarray, np.ndarray]]:
        """The labels of each stratification, and the key up to which each one's rows are reserved.

        The patterns may take a fifth of the sample, and so may the levels. If there are more strata
        than that, the categories with the fewest levels are served.
        """
        room = self.size / 5
        usable = {
            name: strata for name, strata in self.strata.items() if strata and len(strata.labels)
        }
        names = sorted(usable, key=lambda name: (len(usable[name].labels), str(name)))
        totals = np.cumsum([len(usable[name].labels) for name in names])
        n_served = (totals <= room).sum()
        thresholds = {}
        for name in names[:n_served]:
            labels, counts, least_keys = usable[name]
            if len(self.group_keys):
                n_reserved = 0.0  # These come without the rest of their group, so one has to do.
            elif name == PATTERN:
                n_reserved = room / len(labels)
            else:
                n_reserved = min(room / totals[n_served - 1], LEVEL_ROWS)
            thresholds[name] = labels, np.maximum(n_reserved / counts, least_keys)
        return thresholds


def matrix_ranks(values: np.ndarray, one_hot: Sequence[Sequence[int]], seed: int) -> np.ndarray:
    """The rank of each row of a matrix that is in memory."""
    known = ~np.isnan(values)
    levels: dict[Hashable, np.ndarray] = {}
    for columns in one_hot:
        level_numbers = values[:, list(columns)].argmax(axis=1) + 1
        levels[columns[0]] = np.where(known[:, columns[0]], level_numbers, 0)
    return Census.count(known, levels, 0, seed).ranks(known, levels, 0)


def lowest_ranked(
    pieces: Iterable[tuple[Piece, np.ndarray]], size: int, join: Callable[[list[Piece]], Piece]
) -> tuple[Piece, np.ndarray]:
    """The `size` rows of lowest rank among all pieces, in their order, and their ranks.

    Parameters
    ----------
    pieces : iterable of (rows, ranks)
        Arrays or frames. They are thinned as they come, so that few more than `size` are held.
    size : int
    join : callable
        Concatenates a list of those.

    Examples
    --------
    >>> pieces = [(np.array([7, 8]), np.array([0.3, 0.9])), (np.array([9]), np.array([0.1]))]
    >>> lowest_ranked(pieces, 2, np.concatenate)[0].tolist()
    [7, 9]
    """

    def thinned(held: list[tuple[Piece, np.ndarray]]) -> tuple[Piece, np.ndarray]:
        all_ranks = np.concatenate([ranks for _, ranks in held])
        kept = np.sort(np.argsort(all_ranks, kind="stable")[:size])
        return join([rows for rows, _ in held]).take(kept, axis=0), all_ranks[kept]

    held = []
    n_held = 0
    for rows, ranks in pieces:
        held.append((rows, ranks))
        n_held += len(ranks)
        if n_held > 1.5 * size:
            held = [thinned(held)]
            n_held = size
    return thinned(held)


def _row_keys(offset: int, count: int, seed: int) -> np.ndarray:
    """A uniform random number for each row, which depends on its position alone."""
    return np.random.Generator(np.random.PCG64(seed).advance(int(offset))).random(count)


def _group_keys(groups: np.ndarray, keys: np.ndarray, seed: int) -> np.ndarray:
    """A uniform random number for each label, by SplitMix64. A row with none keeps its key."""
    mixed = groups.astype(np.uint64) + np.random.default_rng(seed).integers(2**63, dtype=np.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> shift)) * np.uint64(factor)
    return np.where(groups == 0, keys, (mixed ^ (mixed >> 31)) / 2.0**64)


def _with_patterns(
    levels: Mapping[Hashable, np.ndarray], known: np.ndarray
) -> dict[Hashable, np.ndarray]:
    """The levels, and a hash of each row's pattern of gaps. That is odd, and so never 0."""
    packed = np.packbits(known, axis=1)
    salts = np.random.default_rng(0).integers(2**63, size=packed.shape[1], dtype=np.uint64)
    return {PATTERN: (packed @ salts) | np.uint64(1), **levels}
