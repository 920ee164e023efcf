"""Show an Arrow table as a frame, and put fills back without touching anything else."""

from collections.abc import Collection

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from mcr_core import MCRError
from mcr_tabular.files.columns import ColumnReader
from mcr_tabular.files.grid import STRING

STRINGS = (pa.string(), pa.large_string(), pa.string_view())
ROW_NAMES = "__index_level_0__"  # What pandas calls an index that has no name.


def to_frame(table: pa.Table, reader: ColumnReader, text_columns: Collection[str]) -> pd.DataFrame:
    """The table's columns under stripped names, without an index that pandas has stored."""
    index = (table.schema.pandas_metadata or {}).get("index_columns", [])
    reader.codes.check_columns(name.strip() for name in table.column_names)
    columns = {}
    for stored_name in table.column_names:
        if stored_name not in index:
            name = stored_name.strip()
            columns[name] = to_series(name, table[stored_name], reader, name in text_columns)
    return pd.DataFrame(columns)


def to_series(name: str, column: pa.ChunkedArray, reader: ColumnReader, as_text: bool) -> pd.Series:
    """One column, with the user's codes as gaps. A type that cannot be filled stays in Arrow."""
    kind = column.type
    is_number = types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind)
    can_be_text = is_number or kind == pa.bool_() or types.is_dictionary(kind)
    if kind in STRINGS or (as_text and can_be_text):
        return reader.read_stored(name, to_strings(column).str.strip())
    if types.is_dictionary(kind):
        return _to_categories(name, column, reader)
    if types.is_integer(kind):
        series = column.to_pandas(types_mapper=pd.ArrowDtype)
        series = series.astype("UInt64" if kind == pa.uint64() else "Int64")
        return reader.without_codes(name, series)
    if is_number or types.is_null(kind):
        # Codes are compared in the column's precision: -999.9 differs in float32 and float64.
        series = column.cast(kind if kind == pa.float32() else pa.float64()).to_pandas()
        return reader.without_codes(name, series).astype(float)
    if types.is_boolean(kind):
        return column.to_pandas().astype("boolean")
    if types.is_timestamp(kind):
        return column.to_pandas()
    column = column.cast(_storage(kind))
    if column.type in STRINGS:  # JSON, which is no category.
        column = column.cast(pa.large_binary())
    elif isinstance(kind, pa.BaseExtensionType) and kind != pa.uuid():  # Nor is a period a number.
        values = column.combine_chunks()
        column = pa.StructArray.from_arrays([values], ["value"], mask=values.is_null())
    return pd.Series(pd.arrays.ArrowExtensionArray(column))


def to_strings(column: pa.ChunkedArray) -> pd.Series:
    """The values as a text file spells them, with NaN for null."""
    try:
        # A cast would drop a duration's unit, and take a UUID's bytes for letters.
        if not (types.is_duration(column.type) or column.type == pa.uuid()):
            strings = pd.Series(pd.array(column.cast(pa.large_string()), STRING))
            if types.is_floating(column.type):  # 2.0 must not read back as an integer.
                return strings.mask(strings.str.fullmatch(r"-?[0-9]+"), strings + ".0")
            return strings
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):  # Nested or binary.
        pass
    return pd.Series(
        [None if value is None else str(value) for value in column.to_pylist()], dtype=STRING
    )


def fill_table(table: pa.Table, frame: pd.DataFrame, filled: pd.DataFrame) -> pa.Table:
    """The table with the values that `filled` has in the gaps of `frame`, and its extra columns."""
    for position, field in enumerate(table.schema):
        name = field.name.strip()
        if name not in frame:
            continue
        gaps = (frame[name].isna() & filled[name].notna()).to_numpy()
        if not gaps.any():
            continue
        try:
            column = _fill(table[position].combine_chunks(), gaps, filled[name][gaps])
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise MCRError(
                f"The fills of column {name!r} do not fit its type, {field.type} ({error}). "
                "Store the column in a wider type."
            ) from error
        table = table.set_column(position, field.with_type(column.type), column)
    for name in filled.columns.difference(frame.columns, sort=False):
        table = table.append_column(name, pa.array(filled[name]))
    return table


def retype_empty(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """A column with no value says nothing of its type: give it the one in `schema`."""
    for position, (field, column) in enumerate(zip(schema, table.columns, strict=True)):
        if column.type != field.type and column.null_count == len(column):
            table = table.set_column(position, field, pa.nulls(len(column), field.type))
    return table


def _to_categories(name: str, column: pa.ChunkedArray, reader: ColumnReader) -> pd.Series:
    """A dictionary as a categorical series, without the levels that mark gaps."""
    whole = column.combine_chunks()
    levels = whole.dictionary
    is_gap = _gap_levels(name, whole, reader)
    codes = whole.indices.cast(pa.int64()).fill_null(-1).to_numpy()
    numbered = pd.Categorical.from_codes(codes, range(len(levels)), whole.type.ordered)
    known = numbered.set_categories(np.flatnonzero(~is_gap))
    return pd.Series(known.rename_categories(levels.to_pandas()[~is_gap].array))


def _gap_levels(name: str, column: pa.DictionaryArray, reader: ColumnReader) -> np.ndarray:
    """Which entries of a dictionary mark gaps."""
    levels = to_strings(column.dictionary).str.strip()
    # A bare code is judged by the rows: the levels alone are all distinct, as identifiers are.
    rows = to_strings(column).str.strip() if reader.codes else levels[:0]
    cells = reader.read_stored(name, pd.concat([levels, rows], ignore_index=True))
    return cells[: len(levels)].isna().to_numpy()


def _storage(kind: pa.DataType) -> pa.DataType:
    """The type without the extensions and views that pandas cannot handle, at any depth."""

    def child(position: int) -> pa.Field:
        return kind.field(position).with_type(_storage(kind.field(position).type))

    if isinstance(kind, pa.BaseExtensionType):
        return _storage(kind.storage_type)
    if types.is_struct(kind):
        return pa.struct([child(position) for position in range(kind.num_fields)])
    if types.is_map(kind):
        key, item = child(0).type
        return pa.map_(key, item)
    if isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return pa.large_list(child(0))
    views = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    return views.get(kind, kind)


def _fill(column: pa.Array, gaps: np.ndarray, fills: pd.Series) -> pa.Array:
    """The column with one of `fills` at each True of `gaps`. Its type stays, unless it is null."""
    kind = column.type
    new = pa.chunked_array(pa.table({"": fills})[0]).combine_chunks()
    if types.is_dictionary(new.type):
        new = new.dictionary_decode()
    if types.is_dictionary(kind):  # The levels keep their order; new ones follow.
        new = new.cast(kind.value_type)
        levels = pa.concat_arrays([column.dictionary, new]).unique()
        codes = _fill(column.indices, gaps, pc.index_in(new, levels).to_pandas())
        return pa.DictionaryArray.from_arrays(codes, levels, ordered=kind.ordered)
    if kind == pa.string_view():  # Arrow cannot take from these.
        return _fill(column.cast(pa.large_string()), gaps, fills).cast(kind)
    if types.is_null(kind):
        column = column.cast(new.type)
    elif types.is_integer(kind) and types.is_floating(new.type):
        new = pc.round(new)
    # The fills are appended to the column, and each gap takes its own from there.
    source = np.where(gaps, len(column) + gaps.cumsum() - 1, np.arange(len(column)))
    return pa.concat_arrays([column, new.cast(column.type)]).take(source)
