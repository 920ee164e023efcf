"""Hold rows out, by scikit-learn's conventions."""

from collections.abc import Iterator

import numpy as np
from sklearn.model_selection import BaseCrossValidator, check_cv

from mcr_core.data.dataset import Dataset
from mcr_core.errors import MCRError, require


def folds(
    data: Dataset, cv: int | BaseCrossValidator, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield training and held-out rows. `cv` is a number of folds or a scikit-learn splitter.

    Numbered folds keep groups whole, and share the rows that have each scarce block evenly.
    """
    if not isinstance(cv, int):
        require(hasattr(cv, "split"), "cv", cv, "a number of folds or a scikit-learn splitter")
        # Last first: a splitter for time series gives its longest training stretch last.
        yield from reversed(list(check_cv(cv).split(data.values, groups=data.groups)))
        return
    require(cv >= 2, "cv", cv, "at least 2")
    labels = np.arange(len(data.values)) if data.groups is None else data.groups
    distinct, group_of_row = np.unique(labels, return_inverse=True)
    n_groups = len(distinct)
    if n_groups < 2 and data.groups is not None:
        raise MCRError("All rows are in one group, so none can be held out. Leave groups out.")
    if n_groups < 2:
        return

    # A group's stratum is the scarcest block that it has. The fraction tells equal counts apart.
    strata = np.full(n_groups, np.inf)
    for index, block in enumerate(data.gaps.blocks):
        pairs = data.gaps.pairs(data.values, block)
        np.minimum.at(strata, group_of_row[pairs], pairs.sum() + index / len(data.gaps.blocks))
    fold_of_group = np.empty(n_groups, int)
    fold_of_group[np.lexsort((rng.random(n_groups), strata))] = np.arange(n_groups) % cv
    for fold in range(min(cv, n_groups)):
        is_held_out = fold_of_group[group_of_row] == fold
        yield np.flatnonzero(~is_held_out), np.flatnonzero(is_held_out)
