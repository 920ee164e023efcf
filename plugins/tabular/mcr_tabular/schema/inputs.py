"""Take the user's frame and names as they come, and refuse what no model could use."""

import math
import warnings
from collections.abc import Callable, Hashable, Iterable
from difflib import get_close_matches
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import is_float_dtype, is_list_like, is_object_dtype
from scipy.sparse import issparse

from mcr_core import MCRError, MCRWarning, listed, require
from mcr_tabular.schema.columns import name_key


def foreign(data: Any) -> nw.DataFrame[Any] | None:
    """A frame of another library than pandas, such as polars, wrapped by narwhals. Else None."""
    if isinstance(data, pd.DataFrame):
        return None
    wrapped = nw.from_native(data, pass_through=True)
    if isinstance(wrapped, nw.LazyFrame):
        raise MCRError("This frame is lazy. Collect it first, as with polars' .collect().")
    return wrapped if isinstance(wrapped, nw.DataFrame) else None


def as_frame(data: Any) -> pd.DataFrame:
    """Any library's frame, or a matrix, as a pandas frame in which `isna` finds every gap."""
    wrapped = foreign(data)
    if wrapped is not None:
        frame = wrapped.to_arrow().to_pandas(types_mapper=_pandas_type, ignore_metadata=True)
    elif isinstance(data, pd.DataFrame):
        frame = data
    elif issparse(data):
        raise MCRError(
            f"The table is a sparse matrix ({type(data).__name__}), whose absent cells may be "
            "zeros or gaps. Make it dense with .toarray(), with NaN in the gaps. In a pipeline, "
            "impute before the step that makes it sparse."
        )
    elif np.ndim(data) == 2:
        frame = pd.DataFrame(data)
    else:
        raise MCRError(f"Expected a DataFrame, not a {type(data).__name__}. Convert it to one.")
    if frame.columns.has_duplicates:
        repeated = frame.columns[frame.columns.duplicated()].unique()
        raise MCRError(f"Column names are repeated: {listed(repeated)}. Give each its own name.")
    return _with_nan_as_gap(frame)


def _with_nan_as_gap(given: pd.DataFrame) -> pd.DataFrame:
    """pandas' nullable and Arrow floats can hold NaN beside their null, and `isna` misses it."""
    frame = given
    for position, dtype in enumerate(given.dtypes.to_numpy()):
        has_null = isinstance(dtype, pd.ArrowDtype | pd.Float32Dtype | pd.Float64Dtype)
        if not (has_null and dtype.kind == "f"):
            continue
        series = given.iloc[:, position]
        is_nan = np.isnan(series.to_numpy(float, na_value=0.0))
        if is_nan.any():
            if frame is given:
                frame = given.copy(deep=False)
            frame.isetitem(position, series.mask(is_nan))
    return frame


def _pandas_type(kind: pa.DataType) -> pd.ArrowDtype | None:
    """The dtype for an Arrow column, or None to let pandas choose.

    pandas' own types make NaN a gap and a dictionary a category. Arrow's lose nothing.
    """
    suits_pandas = (
        pa.types.is_floating(kind)
        or pa.types.is_dictionary(kind)
        or pa.types.is_string_view(kind)
        or pa.types.is_null(kind)
    )
    return None if suits_pandas else pd.ArrowDtype(kind)


def as_names(names: Any) -> list[Any]:
    """A list, from an argument that may be None, one name or several."""
    if names is None:
        return []
    return list(names) if is_list_like(names) else [names]


def check_pair(name: Hashable, pair: object) -> None:
    """Refuse a column's bounds unless they are two values."""
    is_pair = np.asarray(pair, object).shape == (2,)
    require(is_pair, f"bounds[{name!r}]", pair, "a pair, (low, high)")


def check_named(frame: pd.DataFrame, names: Iterable[Hashable], purpose: str) -> None:
    """Refuse a name that the frame lacks. `purpose` ends the message, as "to bound" does."""
    for name in names:
        if name not in frame:
            close = get_close_matches(str(name), map(str, frame.columns), n=1)
            advice = f"Did you mean {close[0]!r}?" if close else f"It has {listed(frame.columns)}."
            raise MCRError(f"The table has no column {name!r} {purpose}. {advice}")


def named(frame: pd.DataFrame, names: Iterable[Hashable], purpose: str) -> list[Hashable]:
    """The frame's own spelling of each name, which may be in another letter case."""
    spellings = {name_key(name): name for name in frame}
    found = [name if name in frame else spellings.get(name_key(name), name) for name in names]
    check_named(frame, found, purpose)
    return found


def check_finite(frame: pd.DataFrame, locate: Callable[[int], str] | None = None) -> None:
    """Refuse an infinite value. `locate` says where a row is in its file, such as "line 12"."""
    is_float64 = (frame.dtypes == np.float64).to_numpy(bool)
    suspect = ~is_float64
    # Plain floats are checked together, as there may be thousands of columns.
    suspect[is_float64] = np.isinf(frame.iloc[:, is_float64].to_numpy(float)).any(axis=0)
    for name, series in frame.iloc[:, suspect].items():
        if not (is_float_dtype(series) or is_object_dtype(series)):
            continue
        rows = np.flatnonzero(series.isin([math.inf, -math.inf]))
        if len(rows):
            place = locate(int(rows[0])) if locate else f"row {frame.index[rows[0]]}"
            raise MCRError(
                f"Column {name!r} has an infinite value (inf) at {place}. "
                "Correct it, or make it a gap to have it filled."
            )


def spelled_in(frame: pd.DataFrame, column: Hashable | None) -> Hashable | None:
    """The frame's spelling of a column's name, or None if it lacks that column."""
    if column is None:
        return None
    return {name_key(name): name for name in frame}.get(name_key(column))


def warn(message: str) -> None:
    warnings.warn(message, MCRWarning, stacklevel=4)
