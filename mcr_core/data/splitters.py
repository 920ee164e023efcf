"""Hold rows out, by scikit-learn's conventions."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.model_selection import check_cv

from mcr_core.data.dataset import Dataset
from mcr_core.errors import MCRError, require


def folds(data: Dataset, cv: Any, rng: np.random.Generator) -> Iterator[tuple[np.ndarray, ...]]:
    """Yield training and held-out rows. `cv` is a number of folds or a scikit-learn splitter.

    Numbered folds keep groups whole, and share the rows that know each scarce block evenly.
    """
    if not isinstance(cv, int):
        require(hasattr(cv, "split"), "cv", cv, "a number of folds or a scikit-learn splitter")
        # Last first: a splitter for time series gives its longest training stretch last.
        yield from reversed(list(check_cv(cv).split(data.values, groups=data.groups)))
        return
    require(cv >= 2, "cv", cv, "at least 2")
    labels = np.arange(len(data.values)) if data.groups is None else data.groups
    names, unit = np.unique(labels, return_inverse=True)
    if len(names) < 2 and data.groups is not None:
        raise MCRError("All rows are in one group, so none can be held out. Leave groups out.")
    rarest = np.full(len(names), np.inf)
    for index, block in enumerate(data.gaps.blocks):
        known = data.gaps.pairs(data.values, block)
        np.minimum.at(rarest, unit[known], known.sum() + index / len(data.gaps.blocks))
    fold = np.empty(len(names), int)
    fold[np.lexsort((rng.random(len(names)), rarest))] = np.arange(len(names)) % cv
    for index in range(min(cv, len(names)) if len(names) > 1 else 0):
        yield np.flatnonzero(fold[unit] != index), np.flatnonzero(fold[unit] == index)
