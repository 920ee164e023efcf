"""Choose the rows to learn from, where there are too many to learn from all."""

from collections.abc import Sequence

import numpy as np


def priority_ranks(
    known: np.ndarray,
    strata: Sequence[np.ndarray],
    rng: np.random.Generator,
    *,
    rows_per_level: int = 30,
    max_reserved: int = 10_000,
) -> np.ndarray:
    """A rank for each row, such that the lowest make a good sample of any size.

    This is priority sampling (Duffield et al., 2007), in which a row's weight is one over the
    number of rows that know its scarcest column. So in the sample, each column is known about
    equally often.

    Parameters
    ----------
    known : array of bool, of shape (rows, columns)
    strata : list of arrays of shape (rows,)
        Labels, such as a category's levels. Some rows of each label get a rank below 0.
    rng : Generator
    rows_per_level, max_reserved : int
        How many rows get such a rank: for one label, and about how many in all.

    Examples
    --------
    >>> known = np.ones((100_000, 2), bool)
    >>> known[3:, 1] = False
    >>> ranks = priority_ranks(known, [], np.random.default_rng(0))
    >>> bool(np.isin([0, 1, 2], np.argsort(ranks)[:10]).all())
    True
    """
    keys = rng.random(len(known))
    scarcest = np.full(len(known), len(known))
    for column in known.T:
        np.minimum(scarcest, column.sum(), out=scarcest, where=column)
    ranks = scarcest * keys
    n_labels = sum(len(np.unique(labels)) for labels in strata)
    quota = np.clip(max_reserved // max(n_labels, 1), 1, rows_per_level)
    for labels in strata:
        order = np.lexsort((keys, labels))
        place_in_label = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
        reserved = order[place_in_label < quota]
        ranks[reserved] = keys[reserved] - 1
    return ranks
