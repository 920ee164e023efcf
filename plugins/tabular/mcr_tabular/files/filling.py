"""Put fills into the cells of a text file or a worksheet, in the style of their neighbours."""

import datetime as dt
from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import is_bool_dtype, is_numeric_dtype

from mcr_tabular.files import numbers
from mcr_tabular.files.grid import STRING, Grid, is_quoted, quote, unquote
from mcr_tabular.files.reading import Sheet
from mcr_tabular.files.wide import put_bare_fills


def as_grid(sheet: Sheet, frame: pd.DataFrame, filled: pd.DataFrame) -> Grid:
    """The filled table as cells of text."""
    grid, layout = sheet.grid, sheet.layout
    cells = [column for _, column in grid.cells.items()]
    done = put_bare_fills(cells, layout, sheet.decimal, frame, filled) if grid.is_wide else set()
    for position, rows, fills, observed in _fills(sheet, frame, filled, done):
        spelled, neighbours = _spell(fills, unquote(observed), sheet.decimal), observed.head(100)
        always = not neighbours.empty and is_quoted(neighbours).all()
        spelled = quote(spelled, grid.separator, always)
        if not neighbours.empty and neighbours.str.startswith(" ").all():
            spelled = " " + spelled
        cells[position] = cells[position].mask(
            grid.cells.index.isin(rows), spelled.set_axis(rows).reindex(grid.cells.index)
        )
    # Other rows are padded like the data, unless they run on past it.
    lengths, extras = grid.cells.count(axis=1), []
    blank = "NA" if grid.separator == " " else ""  # R reads a run of spaces as one separator.
    for name in _extras(frame, filled):
        extra = _spell_extra(filled[name], sheet.decimal, blank).set_axis(layout.rows)
        extra = extra.reindex(grid.cells.index).mask(grid.cells.index == layout.header, name)
        extras.append(
            quote(extra, grid.separator).mask(extra.isna() & (lengths == layout.width), "")
        )
    cells[layout.width : layout.width] = extras
    # A short row grows as far as its last fill. R's header has no cell above the rows' names.
    is_data, is_header = grid.cells.index.isin(layout.rows), grid.cells.index == layout.header
    for position in reversed(range(len(cells) - 1)):
        if not cells[position].hasnans:
            continue
        skipped = cells[position].isna() & cells[position + 1].notna()
        skipped &= is_data | (is_header & (position > 0))
        cells[position] = cells[position].mask(skipped, "")
    return replace(grid, cells=pd.DataFrame(dict(enumerate(cells)), copy=False))


def as_values(sheet: Sheet, frame: pd.DataFrame, filled: pd.DataFrame) -> pd.DataFrame:
    """The filled table as the Python values of a worksheet."""
    grid, layout = sheet.grid, sheet.layout
    if grid.stored is not None:
        values = grid.stored.to_numpy(copy=True)
    else:
        values = grid.cells.apply(unquote).to_numpy(object, True)
        for name, position in layout.positions.items():
            observed = frame[name].dropna()
            values[layout.rows[observed.index], position] = observed.to_numpy(object)
    for position, rows, fills, spelled in _fills(sheet, frame, filled):
        observed = unquote(spelled)
        if is_numeric_dtype(fills):
            values[rows, position] = np.array(
                numbers.round_fills(fills, observed, sheet.decimal), object
            )
        elif grid.stored is None:
            values[rows, position] = fills.to_numpy(object)
        else:  # A category may be a date or a number in the sheet: copy a cell that holds it.
            cells = dict(zip(observed, values[observed.index, position], strict=True))
            values[rows, position] = np.array([cells.get(fill, fill) for fill in fills], object)
    names = _extras(frame, filled)
    extra = np.full((len(values), len(names)), None)
    extra[layout.rows] = filled[names].astype(object).to_numpy(na_value="")
    if layout.header is not None:
        extra[layout.header] = names
    return pd.DataFrame(
        np.hstack([values[:, : layout.width], extra, values[:, layout.width :]]), dtype=object
    )


def as_arrow(sheet: Sheet, filled: pd.DataFrame) -> pa.Table:
    """The filled data rows alone, with a worksheet's dates as dates."""
    grid, layout = sheet.grid, sheet.layout
    filled = filled.copy(deep=False)
    if grid.stored is not None:
        for name, position in layout.positions.items():
            filled[name] = _restore_dates(filled[name], grid.stored[position].iloc[layout.rows])
    if layout.has_row_names:
        filled.index = pd.Index(grid.text(0, layout.rows).array)
    return pa.Table.from_pandas(filled, preserve_index=bool(layout.has_row_names))


def _restore_dates(column: pd.Series, stored: pd.Series) -> pd.Series:
    kinds = set(stored.map(type)) - {str}
    if not kinds or kinds - {dt.date, dt.datetime}:
        return column
    dates = pd.to_datetime(column, format="ISO8601", errors="coerce")
    if dates.count() < column.count():
        return column
    return dates.dt.date if kinds == {dt.date} else dates


def _fills(
    sheet: Sheet, frame: pd.DataFrame, filled: pd.DataFrame, done: Collection[int] = ()
) -> Iterator[tuple[int, np.ndarray, pd.Series, pd.Series]]:
    """For each column with fills: its position, their rows, the fills and observed cells."""
    for name, position in sheet.layout.positions.items():
        if position in done:
            continue
        observed = frame[name].notna().to_numpy()
        if (gaps := ~observed & filled[name].notna().to_numpy()).any():
            cells = sheet.grid.cells[position].iloc[sheet.layout.rows[observed]]
            cells = sheet.examples.get(position, cells) if cells.empty else cells
            yield position, sheet.layout.rows[gaps], filled[name][gaps], cells


def _extras(frame: pd.DataFrame, filled: pd.DataFrame) -> list[str]:
    return [name for name in filled if name not in frame]


def _spell_extra(column: pd.Series, decimal: str, blank: str) -> pd.Series:
    known = column.dropna()
    spelled = _spell(known, pd.Series([], dtype=STRING), decimal)
    return spelled.set_axis(known.index).reindex(column.index, fill_value=blank)


def _spell(fills: pd.Series, observed: pd.Series, decimal: str) -> pd.Series:
    if is_bool_dtype(fills):
        example = observed.iloc[0] if len(observed) else "True"
        case = str.upper if example.isupper() else str.lower if example.islower() else str.title
        return fills.map({True: case("true"), False: case("false")}).astype(STRING)
    if is_numeric_dtype(fills):
        return numbers.spell(numbers.round_fills(fills, observed, decimal), observed, decimal)
    return fills.astype(STRING)
