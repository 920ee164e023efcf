"""Copies and near-copies of rows, such as a patient's visits, found without an identifier.

The *match weight* of two rows is minus the log of the chance that a random row would be as near,
if the columns were independent (Fellegi and Sunter, 1969). Among independent rows, a row's highest
weights fall off smoothly: k times the drop after the k-th is about exponential, with a scale that
related columns raise (Renyi, 1953; Weissman, 1978). A row with k near-copies has a far larger drop.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import gammaln

from mcr_certify.data.independence.ranks import RankedTable


@dataclass(frozen=True)
class BestMatches:
    """Some rows' best matches. The first `depth` may be copies, and the rest give the scale."""

    rows: np.ndarray
    matches: np.ndarray  #: (rows, matches), the best first
    weights: np.ndarray  #: likewise
    depth: int
    n_rows: int  #: of the whole table

    @cached_property
    def scales(self) -> np.ndarray:
        k = np.arange(1, self.weights.shape[1])
        return np.maximum((k * -np.diff(self.weights))[:, self.depth :].mean(axis=1), 1)

    def drops(self, allowance: float = 0) -> np.ndarray:
        """k times the drop after the k-th match, over its scale. By chance it averages 1."""
        weights = self.weights[:, : self.depth + 1]
        k = np.arange(1, self.depth + 1)
        drops = np.maximum(-np.diff(weights) - allowance, 0)
        # Even with independent columns, k rows are expected to reach this weight.
        drops[weights[:, :-1] <= np.log(self.n_rows / k)] = 0
        return k * drops / self.scales[:, None]

    def surprise(self, allowance: float = 0) -> np.ndarray:
        """Minus the log of each drop's p-value, which gets 1 / k (k + 1) of the row's chance."""
        k = np.arange(1, self.depth + 1)
        return self.drops(allowance) - np.log(k * (k + 1))


class MatchWeights:
    """Finely measured columns count by their distance, and the others where they are equal."""

    def __init__(self, table: RankedTable, *, max_tie_rate: float = 0.1) -> None:
        columns = pd.DataFrame(table.values)
        shares = np.empty(columns.shape)
        for index, column in columns.items():
            shares[:, index] = column.map(column.value_counts(normalize=True))
        tie_rates = np.nanmean(shares, axis=0)
        is_fine = ~table.is_category & (tie_rates < max_tie_rate)

        self.n_rows = len(columns)
        self.coarse = table.values[:, ~is_fine].T.copy()
        self.coarse_weights = np.nan_to_num(-np.log(shares[:, ~is_fine].T))
        # The most that a coarse column typically weighs. A drop of that size is no sign of a copy.
        self.step = float(np.max(-np.log(tie_rates[~is_fine]), initial=0))
        self.known = (~np.isnan(table.values[:, is_fine])).astype(float)
        self.fine = np.nan_to_num(table.values[:, is_fine])
        # Rows that tie in a column may lie anywhere in the tie's range of ranks.
        self.squares = self.fine**2 + np.nan_to_num(shares[:, is_fine]) ** 2 / 12
        dimensions = np.arange(is_fine.sum() + 1)
        self.log_unit_balls = dimensions / 2 * np.log(np.pi) - gammaln(dimensions / 2 + 1)

    def best(
        self, rows: np.ndarray, *, max_copies: int = 100, max_pairs: int = 500_000
    ) -> Iterator["BestMatches"]:
        """The best matches of a few of the rows at a time.

        A cluster of over `max_copies` rows, or a twentieth of the table, is taken for a class of
        the population.
        """
        depth = min(max_copies, max(self.n_rows // 20, 3))
        count = 3 * depth + 1
        size = max(max_pairs // self.n_rows, 1)
        for start in range(0, len(rows), size):
            chunk = rows[start : start + size]
            weights = self._weights(chunk)
            matches = np.argpartition(weights, -count, axis=1)[:, -count:]
            order = np.argsort(-np.take_along_axis(weights, matches, axis=1), axis=1)
            matches = np.take_along_axis(matches, order, axis=1)
            best = np.take_along_axis(weights, matches, axis=1)
            yield BestMatches(chunk, matches, best, depth, self.n_rows)

    def _weights(self, rows: np.ndarray) -> np.ndarray:
        n_shared = self.known[rows] @ self.known.T
        squares = self.squares[rows] @ self.known.T + self.known[rows] @ self.squares.T
        squares -= 2 * self.fine[rows] @ self.fine.T
        log_volumes = n_shared / 2 * np.log(np.maximum(squares, 1e-15))
        weights = np.maximum(-log_volumes - self.log_unit_balls[n_shared.astype(int)], 0)
        for values, if_equal in zip(self.coarse, self.coarse_weights, strict=True):
            weights += (values[rows, None] == values) * if_equal[rows, None]
        weights[np.arange(len(rows)), rows] = 0
        return weights


def has_near_copies(
    table: RankedTable,
    *,
    probe_counts: tuple[int, int] = (100, 600),
    max_pairs: int = 20_000_000,
    min_surprise: float = 4.0,
    min_share: float = 0.15,
    min_mean_drop: float = 1.25,
    min_z: float = 4.0,
    min_rows: int = 20,
) -> bool:
    """Whether a sample of the rows, each compared with all, shows it in one of two ways.

    Either `min_share` of them, and `min_rows`, have a drop with `min_surprise`, which 2% of
    independent rows have. Or the drops of small clusters are together too large: their mean over
    an octave of k is `min_z` standard errors above `min_mean_drop`. The sample is as large as
    `max_pairs` allows, within the `probe_counts`.
    """
    if len(table.values) < min_rows or not table.names:
        return False
    weights = MatchWeights(table)
    n_probes = np.clip(max_pairs // weights.n_rows, *probe_counts)
    probes = np.random.default_rng(0).permutation(weights.n_rows)[:n_probes]
    found = list(weights.best(probes))
    surprise = np.vstack([best.surprise(weights.step) for best in found]).max(axis=1)
    if np.sum(surprise > min_surprise) >= max(min_share * len(probes), min_rows):
        return True

    # Without a fine column the weights come in steps, which are no sign of copies.
    allowance = 0 if weights.fine.size else weights.step
    drops = np.vstack([best.drops(allowance) for best in found])
    octaves = [
        drops[:, k - 1 : 2 * k - 1].mean(axis=1) for k in (1, 2, 4, 8) if k <= drops.shape[1]
    ]
    return any(
        octave.mean() - min_mean_drop > min_z * octave.std() / np.sqrt(len(octave))
        for octave in octaves
    )


def near_copy_links(
    table: RankedTable, *, margins: tuple[float, float] = (2.0, 4.0), plain_share: float = 0.15
) -> np.ndarray:
    """For a table that has near-copies: the pairs of rows to join, as (2, pairs).

    A row is joined to the matches above its most surprising drop, if they also clear a threshold
    for the whole table. That is halfway up the typical drop of the `plain_share` of rows with the
    plainest, but within the `margins` of its foot: below them strangers would be joined, and above
    them copies with different gaps would not. The time is quadratic in the rows.
    """
    weights = MatchWeights(table)
    pairs = []
    pair_weights = []
    surprises = []
    drop_ends = []
    for best in weights.best(np.arange(weights.n_rows)):
        surprise = best.surprise()
        last_copy = surprise.argmax(axis=1, keepdims=True)
        has_copies = surprise.max(axis=1, keepdims=True) > 0
        rows, places = np.nonzero(has_copies & (np.arange(best.depth) <= last_copy))
        pairs.append([best.rows[rows], best.matches[rows, places]])
        pair_weights.append(best.weights[rows, places])
        surprises.append(surprise.max(axis=1))
        drop_ends.append(np.take_along_axis(best.weights, last_copy + np.arange(2), axis=1))
    plainest = np.argsort(-np.hstack(surprises))[: round(plain_share * weights.n_rows)]
    top, foot = np.median(np.vstack(drop_ends)[plainest], axis=0)
    threshold = foot + np.clip((top - foot) / 2, *margins)
    return np.hstack(pairs)[:, np.hstack(pair_weights) > threshold]
