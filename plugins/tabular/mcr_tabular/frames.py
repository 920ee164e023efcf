"""Give results back in the caller's kind of frame, such as polars' or Arrow's."""

from typing import Any

import narwhals.stable.v2 as nw
import pandas as pd
import pyarrow as pa

from mcr_tabular.schema import as_frame
from mcr_tabular.schema.inputs import foreign

__all__ = ["converted", "with_fills"]

KINDS = ("default", "pandas", "polars")


def with_fills(given: Any, filled: pd.DataFrame) -> Any:
    """The caller's frame with the gaps of `filled` filled. Other columns are not touched."""
    if (native := foreign(given)) is None:
        return filled
    from mcr_tabular.files.arrow import fill_table  # the file readers are slow to import

    frame, table = as_frame(given), native.to_arrow()
    changed = list(frame.columns[(frame.isna() & filled.notna()).any()])
    table = fill_table(
        table, *(each[changed].rename(columns=str.strip) for each in (frame, filled))
    )
    if isinstance(given, pa.Table):
        return table
    new, kinds = nw.from_arrow(table.select(changed), backend=native.implementation), native.schema
    columns = [new[n] if kinds[n] == nw.Unknown else new[n].cast(kinds[n]) for n in changed]
    return native.with_columns(*columns).to_native()


def converted(frame: pd.DataFrame, like: Any) -> Any:
    """A new table, in the kind of frame that `like` is."""
    if (native := foreign(like)) is None:
        return frame
    table = pa.Table.from_pandas(frame.rename(columns=str), preserve_index=False)
    return nw.from_arrow(table.replace_schema_metadata(), backend=native.implementation).to_native()


def selected(given: Any, names: dict[Any, Any]) -> Any:
    """The columns, in this order and under new names."""
    if (native := foreign(given)) is None:
        return given[list(names)].rename(columns={k: v for k, v in names.items() if k != v})
    return native.select(list(names)).rename({k: str(v) for k, v in names.items()}).to_native()


def as_kind(given: Any, kind: str) -> Any:
    if (native := foreign(given)) is None:
        return given if kind == "pandas" else nw.from_native(given.rename(columns=str)).to_polars()
    return native.to_pandas() if kind == "pandas" else native.to_polars()
