"""Take the user's frame and names as they come, and refuse what no model could use."""

import math
import warnings
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import is_float_dtype, is_list_like, is_object_dtype

from mcr_core import MCRError, MCRWarning, listed, require
from mcr_tabular.schema.columns import name_key


def foreign(data: Any) -> nw.DataFrame[Any] | None:
    """A frame of another library, such as polars, through narwhals."""
    native = None if isinstance(data, pd.DataFrame) else nw.from_native(data, pass_through=True)
    if isinstance(native, nw.LazyFrame):
        raise MCRError("This frame is lazy. Collect it first.")
    return native if isinstance(native, nw.DataFrame) else None


def as_frame(data: Any) -> pd.DataFrame:
    if (native := foreign(data)) is not None:
        data = native.to_arrow().to_pandas(types_mapper=_pandas_type, ignore_metadata=True)
    if np.ndim(data) != 2 and not isinstance(data, pd.DataFrame):
        raise MCRError(f"Expected a DataFrame, not a {type(data).__name__}. Convert it to one.")
    frame = data if isinstance(data, pd.DataFrame) else pd.DataFrame(data)
    if len(repeated := frame.columns[frame.columns.duplicated()].unique()):
        raise MCRError(f"Column names are repeated: {listed(repeated)}. Give each its own name.")
    return _with_nan_as_gap(frame)


def _with_nan_as_gap(frame: pd.DataFrame) -> pd.DataFrame:
    """pandas' nullable and Arrow floats can hold NaN beside their null, and `isna` misses it."""
    given = frame
    for place, kind in enumerate(given.dtypes):
        if isinstance(kind, pd.ArrowDtype | pd.Float32Dtype | pd.Float64Dtype) and kind.kind == "f":
            series = given.iloc[:, place]
            if (is_nan := np.isnan(series.to_numpy(float, na_value=0.0))).any():
                frame = given.copy(deep=False) if frame is given else frame
                frame.isetitem(place, series.mask(is_nan))
    return frame


def _pandas_type(kind: pa.DataType) -> pd.ArrowDtype | None:
    """pandas' own types make NaN a gap and a dictionary a category; Arrow's lose nothing."""
    own = pa.types.is_floating, pa.types.is_dictionary, pa.types.is_string_view, pa.types.is_null
    return None if any(test(kind) for test in own) else pd.ArrowDtype(kind)


def as_names(names: Any) -> list[Any]:
    return [] if names is None else list(names) if is_list_like(names) else [names]


def check_pair(name: Any, pair: Any) -> None:
    require(
        np.asarray(pair, object).shape == (2,), f"bounds[{name!r}]", pair, "a pair, (low, high)"
    )


def check_named(frame: pd.DataFrame, names: Iterable[Any], purpose: str) -> None:
    for name in names:
        if name not in frame:
            close = get_close_matches(str(name), map(str, frame.columns), n=1)
            advice = f"Did you mean {close[0]!r}?" if close else f"It has {listed(frame.columns)}."
            raise MCRError(f"The table has no column {name!r} {purpose}. {advice}")


def named(frame: pd.DataFrame, names: Iterable[Any], purpose: str) -> list[Any]:
    """The frame's own spelling of each name, which may be in another letter case."""
    spellings = {name_key(name): name for name in frame}
    found = [name if name in frame else spellings.get(name_key(name), name) for name in names]
    check_named(frame, found, purpose)
    return found


def check_finite(frame: pd.DataFrame, locate: Callable[[int], str] | None = None) -> None:
    floats = (frame.dtypes == np.float64).to_numpy(bool)  # checked together, as there may be many
    suspect = ~floats
    suspect[floats] = np.isinf(frame.iloc[:, floats].to_numpy(float)).any(axis=0)
    for name, series in frame.iloc[:, suspect].items():
        if is_float_dtype(series) or is_object_dtype(series):
            for row in np.flatnonzero(series.isin([math.inf, -math.inf]))[:1]:
                place = locate(int(row)) if locate else f"row {frame.index[row]}"
                raise MCRError(
                    f"Column {name!r} has an infinite value (inf) at {place}. "
                    "Correct it, or make it a gap to have it filled."
                )


def warn(message: str) -> None:
    warnings.warn(message, MCRWarning, stacklevel=4)
