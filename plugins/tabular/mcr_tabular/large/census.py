"""Choose rows of a table that is seen only in parts. The choice does not depend on the parts."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mcr_core import Dataset

MAX_STRATA, LEVEL_ROWS = 2000, 30
PATTERN = ("pattern of gaps",)  # no column has this name
GROUP_ROWS = 50  # of a large group, in the sample
SKETCH = 1000  # keys, which count the groups to about 3%


class Strata(NamedTuple):
    labels: np.ndarray  #: sorted
    counts: np.ndarray
    least: np.ndarray  #: the least random key among the stratum's rows

    @classmethod
    def merged(cls, labels: np.ndarray, counts: np.ndarray, keys: np.ndarray) -> "Strata | None":
        """None if there are too many, as with names or with gaps scattered over many columns."""
        distinct, places = np.unique(labels, return_inverse=True)
        if len(distinct) > MAX_STRATA:
            return None
        np.minimum.at(least := np.ones(len(distinct)), places, keys)
        return cls(distinct, np.bincount(places, counts, len(distinct)), least)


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

    Examples
    --------
    >>> known = np.ones((100_000, 2), bool)
    >>> known[3:, 1] = False
    >>> census = Census.count(known, {}, offset=0, seed=0)
    >>> bool(np.isin([0, 1, 2], np.argsort(census.ranks(known, {}, 0))[: census.size]).all())
    True
    """

    n_rows: int
    known: np.ndarray
    strata: dict[Any, Strata | None]
    seed: int
    #: The lowest of the groups' random keys, which tell how many groups there are.
    group_keys: np.ndarray = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def count(
        cls,
        known: np.ndarray,
        levels: Mapping[Any, np.ndarray],
        offset: int,
        seed: int,
        groups: np.ndarray | None = None,
    ) -> "Census":
        """Of one part.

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
        keys = _keys(offset, len(known), seed)
        strata = {
            name: Strata.merged(own[own != 0], np.ones(np.count_nonzero(own)), keys[own != 0])
            for name, own in {PATTERN: _patterns(known), **levels}.items()
        }
        lowest = np.unique([] if groups is None else _group_keys(groups, keys, seed))[:SKETCH]
        return cls(len(known), known.sum(axis=0), strata, seed, lowest)

    def __add__(self, other: "Census") -> "Census":
        strata = self.strata | other.strata
        for name in self.strata.keys() & other.strata.keys():
            ours, theirs = self.strata[name], other.strata[name]
            strata[name] = ours and theirs and Strata.merged(*map(np.append, ours, theirs))
        lowest = np.union1d(self.group_keys, other.group_keys)[:SKETCH]
        return Census(
            self.n_rows + other.n_rows, self.known + other.known, strata, self.seed, lowest
        )

    @cached_property
    def size(self) -> int:
        """The number of rows in the sample that imputers are validated on."""
        return min(self.n_rows, Dataset.sample_size(len(self.known)))

    def ranks(
        self,
        known: np.ndarray,
        levels: Mapping[Any, np.ndarray],
        offset: int,
        groups: np.ndarray | None = None,
    ) -> np.ndarray:
        """For the part that `count` was given. About r rows or more have a rank below r."""
        keys = _keys(offset, len(known), self.seed)
        rarest = np.full(len(known), self.n_rows)
        for column in np.flatnonzero(self.known < self.n_rows):
            np.minimum(rarest, self.known[column], out=rarest, where=known[:, column])
        ranks = rarest * (keys if groups is None else self._clustered(keys, groups))
        for name, own in {PATTERN: _patterns(known), **levels}.items():
            if name in self._thresholds:
                labels, thresholds = self._thresholds[name]
                reserved = (own != 0) & (keys <= thresholds[np.searchsorted(labels, own)])
                ranks[reserved] = keys[reserved] - 1
        return ranks

    def _clustered(self, keys: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Two-stage sampling: a share of each group's rows take its key. All stay uniform."""
        n_groups = len(self.group_keys)
        n_groups = n_groups if n_groups < SKETCH else (SKETCH - 1) / self.group_keys[-1]
        share = min(GROUP_ROWS * n_groups / self.n_rows, 1)
        return np.where(keys < share, share * _group_keys(groups, keys / share, self.seed), keys)

    @cached_property
    def _thresholds(self) -> dict[Any, tuple[np.ndarray, np.ndarray]]:
        """The keys up to which a stratum's rows have a place. Patterns may take a fifth of the
        sample. Levels get few rows, since more would distort how likely they seem.
        """
        kinds = [(name, own) for name, own in self.strata.items() if own and len(own.labels)]
        kinds.sort(key=lambda kind: (len(kind[1].labels), str(kind[0])))
        totals = np.cumsum([len(own.labels) for _, own in kinds])
        kinds, room = kinds[: (totals <= self.size / 5).sum()], self.size / 5
        thresholds = {}
        for name, (labels, counts, least) in kinds:
            rows = min(room / totals[len(kinds) - 1], LEVEL_ROWS)
            rows = room / len(labels) if name == PATTERN else rows
            # These rows come without the rest of their group, so one will have to do.
            rows = 0 if len(self.group_keys) else rows
            thresholds[name] = labels, np.maximum(rows / counts, least)
        return thresholds


def matrix_ranks(values: np.ndarray, one_hot: Sequence[Sequence[int]], seed: int) -> np.ndarray:
    known = ~np.isnan(values)
    levels = {
        own[0]: (values[:, list(own)].argmax(axis=1) + 1) * known[:, own[0]] for own in one_hot
    }
    return Census.count(known, levels, 0, seed).ranks(known, levels, 0)


def lowest_ranked(
    pieces: Iterable[tuple[Any, np.ndarray]], size: int, join: Callable[[list[Any]], Any]
) -> tuple[Any, np.ndarray]:
    """The rows of lowest rank among all pieces, in their order, and their ranks.

    Parameters
    ----------
    pieces : iterable of (rows, ranks)
        Arrays or frames, which are thinned as they come.
    size : int
    join : callable
        Concatenates a list of those.

    Examples
    --------
    >>> pieces = [(np.array([7, 8]), np.array([0.3, 0.9])), (np.array([9]), np.array([0.1]))]
    >>> lowest_ranked(pieces, 2, np.concatenate)[0].tolist()
    [7, 9]
    """

    def thinned() -> tuple[Any, np.ndarray]:
        ranks = np.concatenate([own for _, own in held])
        kept = np.sort(np.argsort(ranks, kind="stable")[:size])
        return join([rows for rows, _ in held]).take(kept, axis=0), ranks[kept]

    held, count = [], 0
    for piece in pieces:
        held.append(piece)
        if (count := count + len(piece[1])) > 1.5 * size:
            held, count = [thinned()], size
    return thinned()


def _keys(offset: int, count: int, seed: int) -> np.ndarray:
    """A uniform random number for each row, which depends on its position alone."""
    return np.random.Generator(np.random.PCG64(seed).advance(int(offset))).random(count)


def _group_keys(groups: np.ndarray, keys: np.ndarray, seed: int) -> np.ndarray:
    """A uniform random number for each label, by SplitMix64. A row with none keeps its own key."""
    mixed = groups.astype(np.uint64) + np.random.default_rng(seed).integers(2**63, dtype=np.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> shift)) * np.uint64(factor)
    return np.where(groups == 0, keys, (mixed ^ (mixed >> 31)) / 2.0**64)


def _patterns(known: np.ndarray) -> np.ndarray:
    """A hash of each row's gaps; odd, so never 0."""
    packed = np.packbits(known, axis=1)
    salts = np.random.default_rng(0).integers(2**63, size=packed.shape[1], dtype=np.uint64)
    return (packed @ salts) | np.uint64(1)
