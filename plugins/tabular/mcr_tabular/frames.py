"""Give results back in the caller's kind of frame, such as polars' or Arrow's."""

from collections.abc import Hashable
from typing import Any, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pyarrow as pa

from mcr_tabular.schema import as_frame
from mcr_tabular.schema.inputs import foreign

__all__ = ["converted", "with_fills"]

#: A frame of pandas, polars, Arrow or another library that narwhals knows. They share no class.
NativeFrame: TypeAlias = Any
#: What scikit-learn's `set_output` may ask for.
KINDS = ("default", "pandas", "polars")


def with_fills(given: NativeFrame, filled: pd.DataFrame) -> NativeFrame:
    """The caller's frame, with the fills of `filled` in its gaps. Other columns are not touched."""
    wrapped = foreign(given)
    if wrapped is None:
        return filled
    from mcr_tabular.files.arrow import fill_table  # the file readers are slow to import

    frame = as_frame(given)
    changed = list(frame.columns[(frame.isna() & filled.notna()).any()])
    before = frame[changed].rename(columns=str.strip)
    after = filled[changed].rename(columns=str.strip)
    table = fill_table(wrapped.to_arrow(), before, after)
    if isinstance(given, pa.Table):
        return table

    new = nw.from_arrow(table.select(changed), backend=wrapped.implementation)
    dtypes = wrapped.schema
    columns = []
    for name in changed:
        has_dtype = dtypes[name] != nw.Unknown
        columns.append(new[name].cast(dtypes[name]) if has_dtype else new[name])
    return wrapped.with_columns(*columns).to_native()


def converted(frame: pd.DataFrame, like: NativeFrame) -> NativeFrame:
    """A new table, in the kind of frame that `like` is."""
    wrapped = foreign(like)
    if wrapped is None:
        return frame
    table = pa.Table.from_pandas(frame.rename(columns=str), preserve_index=False)
    table = table.replace_schema_metadata()
    return nw.from_arrow(table, backend=wrapped.implementation).to_native()


def selected(given: NativeFrame, names: dict[Any, Hashable]) -> NativeFrame:
    """The columns that are the keys of `names`, in that order, and renamed to its values."""
    wrapped = foreign(given)
    if wrapped is None:
        changed = {old: new for old, new in names.items() if old != new}
        return given[list(names)].rename(columns=changed)
    as_strings = {old: str(new) for old, new in names.items()}
    return wrapped.select(list(names)).rename(as_strings).to_native()


def with_columns(given: NativeFrame, added: dict[Hashable, np.ndarray]) -> NativeFrame:
    """The frame, followed by more columns."""
    if not added:
        return given
    wrapped = foreign(given)
    if wrapped is None:
        new = pd.DataFrame(np.transpose(list(added.values())), given.index, list(added))
        joined = pd.concat([given, new], axis=1)
        joined.attrs = given.attrs
        joined.columns.names = given.columns.names
        return joined
    backend = wrapped.implementation
    series = [nw.new_series(str(name), values, backend=backend) for name, values in added.items()]
    return wrapped.with_columns(*series).to_native()


def as_kind(given: NativeFrame, kind: str) -> NativeFrame:
    """The frame as one of "pandas" or of "polars"."""
    wrapped = foreign(given)
    if wrapped is not None:
        return wrapped.to_pandas() if kind == "pandas" else wrapped.to_polars()
    if kind == "pandas":
        return given
    return nw.from_native(given.rename(columns=str)).to_polars()
