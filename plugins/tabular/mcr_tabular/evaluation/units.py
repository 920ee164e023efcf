"""Which rows are held out together: single rows, groups, or stretches of time."""

import warnings
from collections.abc import Hashable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pandas.api.types import is_datetime64_any_dtype, is_numeric_dtype

from mcr_core import MCRError
from mcr_tabular.schema import check_named

#: The name of a column, or one label for each row.
Labels = Hashable | ArrayLike
#: Fewer held-out units than this give no standard error.
MIN_UNITS = 3


def with_labels(frame: pd.DataFrame, labels: Labels, role: str) -> tuple[pd.DataFrame, Hashable]:
    """The frame and the name of its column of labels, which is added if they were given apart."""
    array = np.asarray(labels)
    if array.ndim == 0:
        assert isinstance(labels, Hashable)
        return frame, labels
    if len(array) != len(frame):
        raise MCRError(f"{role} has {len(array)} labels for {len(frame)} rows: give one each.")
    name = f"({role})"
    return frame.assign(**{name: array}), name


def held_together(
    frame: pd.DataFrame,
    groups: Hashable,
    time: Hashable,
    rng: np.random.Generator,
    *,
    n_stretches: int = 25,
) -> np.ndarray:
    """The number of each row's unit. Dealing the numbers out in turn makes even folds.

    A unit is a group, one of `n_stretches` of time or, if both columns are None, a single row.
    """
    if groups is not None and time is not None:
        raise MCRError("Rows are held out by group or by time, not both. Choose one.")
    if groups is None and time is None:
        # Rows are ranked by their gaps, so that every fold gets its share of the complete ones.
        return np.lexsort((rng.random(len(frame)), frame.isna().sum(axis=1))).argsort()
    name = time if groups is None else groups
    check_named(frame, [name], "to hold rows out by")
    if frame[name].hasnans:
        raise MCRError(f"Column {name!r} has gaps, so rows cannot be held out by it. Fill them.")
    if groups is None:
        rank = _as_times(frame[name]).rank(method="min").to_numpy(int) - 1
        units = np.unique(rank * n_stretches // len(frame), return_inverse=True)[1]
    else:
        codes, labels = pd.factorize(frame[name])
        units = rng.permutation(len(labels))[codes]
    if len(np.unique(units)) < MIN_UNITS:
        raise MCRError(
            f"Column {name!r} has fewer than {MIN_UNITS} distinct values, too few to hold rows out "
            "by. Choose another."
        )
    return units


def _as_times(series: pd.Series) -> pd.Series:
    """Read dates that are given as text. Only their order matters, and it must be certain."""
    if is_numeric_dtype(series) or is_datetime64_any_dtype(series):
        return series
    texts = series.astype(str)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # pandas remarks on each spelling it guesses
        iso = pd.to_datetime(texts, errors="coerce", utc=True, format="ISO8601")
        month_first = pd.to_datetime(texts, errors="coerce", utc=True, dayfirst=False)
        day_first = pd.to_datetime(texts, errors="coerce", utc=True, dayfirst=True)
    if not iso.hasnans:
        return iso
    readings = [times for times in (month_first, day_first) if not times.hasnans]
    if not readings:
        best = min(iso, month_first, day_first, key=lambda times: times.isna().sum())
        unreadable = series[best.isna()].iloc[0]
        raise MCRError(
            f"Column {series.name!r} has {unreadable!r}, which is no date. Write it as 2024-01-31."
        )
    if not readings[0].rank().equals(readings[-1].rank()):
        raise MCRError(
            f"The dates of column {series.name!r}, such as {series.iloc[0]!r}, could have the "
            "day or the month first. Write them as 2024-01-31."
        )
    return readings[0]
