"""What `mcr sensor` does to a table before it is filled: find its times, and restore its rows."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import typer

from mcr_core import MCRError
from mcr_sensor.cli.time_columns import check_named_time, find_time
from mcr_sensor.fusion import SensorFusion
from mcr_tabular.files import GivenCodes, Table
from mcr_tabular.schema import without_code_warnings


def with_index(table: Table, labels: Collection[str]) -> Table:
    """What pandas or Dask stored in Parquet as an index is a column, if it has times or labels."""
    if not isinstance(source := table.source, pa.Table):
        return table
    columns = {
        field.name: source[field.name].to_pandas()
        for field in source.schema
        if field.name.strip() not in table.frame
        if field.name in labels or pa.types.is_timestamp(field.type)
    }
    return replace(table, frame=table.frame.assign(**columns)) if columns else table


def choose_time(fusion: SensorFusion, frame: pd.DataFrame) -> None:
    if fusion.time:
        check_named_time(fusion, frame)
    elif note := find_time(fusion, frame):
        typer.echo(f"Note: {note}", err=True)


def fit(fusion: SensorFusion, frame: pd.DataFrame, codes: GivenCodes) -> SensorFusion:
    """Fit the model, and have it remember the codes for gaps."""
    typer.echo(f"Learning from {len(frame):,} rows...", err=True)
    with without_code_warnings():
        fusion.fit(frame)
    if not fusion.pivot_:  # The schema of a long table describes other columns than the file's.
        fusion.gap_codes_ = codes.for_new_data(fusion.schema_, frame)
    return fusion


def with_restored_rows(fusion: SensorFusion, table: Table) -> tuple[Table, pd.DataFrame]:
    """The table with a blank row for each absent one, and its frame with their times and groups.

    To the writer, those times are fills like any other.
    """
    frame, old = fusion._restored(table.frame)
    if not (new := old < 0).any():
        return table, table.frame
    blank = frame.mask(np.repeat(new[:, None], frame.shape[1], axis=1))
    source: Any = table.source
    if isinstance(source, pa.Table):
        return replace(table, frame=blank, source=source.take(pa.array(old, mask=new))), frame
    if not hasattr(source, "grid"):
        raise MCRError(f"Rows cannot be added to {table.path}. Export it to CSV or Parquet.")
    grid, layout = source.grid, source.layout
    # A new row is a copy of the file's row before it, emptied. Rows that hold no data stay put.
    beside = layout.rows[np.maximum.accumulate(old).clip(0)[new]]
    copied = np.r_[np.arange(len(grid.cells)), beside]
    order = np.argsort(copied, kind="stable")
    rows, added = copied[order], order >= len(grid.cells)

    def taken(cells: pd.DataFrame) -> pd.DataFrame:
        cells = cells.iloc[rows].reset_index(drop=True)
        return cells.mask(cells.notna() & added[:, None], "")

    ends = (
        grid.line_ends
        if isinstance(grid.line_ends, str)
        else grid.line_ends.iloc[rows].reset_index(drop=True)
    )
    stored = None if grid.stored is None else taken(grid.stored)
    grid = replace(
        grid, cells=taken(grid.cells), lines=grid.lines[rows], line_ends=ends, stored=stored
    )
    layout = replace(layout, rows=np.flatnonzero(np.isin(rows, layout.rows)))
    return replace(table, frame=blank, source=replace(source, grid=grid, layout=layout)), frame
