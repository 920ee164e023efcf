"""Fill a table in memory: find its times, restore its absent rows, and write it."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import typer

from mcr_core import MCRError, OutputClaim, Runner
from mcr_sensor.cli.columns import check_not_taken
from mcr_sensor.cli.job import SensorJob
from mcr_sensor.cli.time_columns import check_named_time, find_time
from mcr_sensor.fusion import SensorFusion
from mcr_sensor.totals import check_period
from mcr_tabular.files import Table, check_output, whole_table, write_table
from mcr_tabular.schema import NumberColumn


class WholeTableJob(SensorJob):
    def claim(self, claim: OutputClaim) -> None:
        check_output(self.output, source=self.data)
        super().claim(claim)

    def read(self) -> None:
        super().read()
        self.table = with_index(whole_table(self.file), self.file.left_columns)
        check_output(self.output, self.table)
        self.frame = frame = self.table.frame
        restore_rows = self.request.restore_rows
        self.request.added.check(frame, frame.columns[frame.isna().any() | restore_rows])
        if not self.flags.model:
            choose_time(self.model, frame)
        self.units = self.table.units
        if self.request.totals:
            _check_totals(self.model, frame, self.request.period)
        if restore_rows:
            self.table, self.frame = with_restored_rows(self.model, self.table)
            typer.echo(f"Restored {len(self.frame) - len(frame):,} absent rows.")

    def fit(self) -> SensorFusion:
        return self.fit_to(self.frame)

    def write(self, runner: Runner) -> list[str]:
        model = self.model
        frame = _with_floats(model, self.frame)
        given = frame
        frame, suspects = self.without_suspects(frame)
        table = self.table
        flags = pd.DataFrame(index=frame.index)
        if suspects is not None:  # To the writer, they are gaps like any other.
            table = replace(table, frame=frame.mask(table.frame.isna()))
            flags = suspects.loc[:, suspects.notna().any()].astype(object).add_suffix("_suspect")
            check_not_taken(frame, flags.columns)
        filled = self.fill(frame)
        changed = frame.isna() & filled.notna()
        extended = self.request.added.added_to(
            filled,
            changed.loc[:, changed.any()],
            partial(model.predict_interval, frame),
            partial(model.embed, frame),
        )
        write_table(table, pd.concat([extended, flags], axis=1), self.output)
        if self.draws:
            for path, draw in zip(self.draws, model.sample(frame, len(self.draws)), strict=True):
                write_table(table, draw, path)
        return self.finish(int(changed.sum().sum()), given, filled.isna().sum())


def _check_totals(fusion: SensorFusion, frame: pd.DataFrame, period: str) -> None:
    """Before the fit, and before any output is written."""
    is_fitted = hasattr(fusion, "timeline_")
    timeline = fusion.timeline_ if is_fitted else fusion._timeline(frame)
    if not timeline.time:
        raise MCRError("--totals needs times. Give --time, or --in-order and a number as --period.")
    check_period(period, (timeline if is_fitted else timeline.measured(frame, 1)).dated)


def _with_floats(fusion: SensorFusion, frame: pd.DataFrame) -> pd.DataFrame:
    """In a few rows, a channel of floats can look like one of integers."""
    if fusion.pivot_:
        return frame
    types = {}
    for column, name in zip(fusion.schema_.columns, fusion.schema_.match(frame), strict=True):
        is_float = isinstance(column, NumberColumn) and not column.whole
        if is_float and pd.api.types.is_integer_dtype(frame[name]) and frame[name].hasnans:
            types[name] = float
    return frame.astype(types)


def with_index(table: Table, labels: Collection[str]) -> Table:
    """What pandas or Dask stored in Parquet as an index is a column, if it has times or labels."""
    source = table.source
    if not isinstance(source, pa.Table):
        return table
    columns = {
        field.name: source[field.name].to_pandas()
        for field in source.schema
        if field.name.strip() not in table.frame
        if field.name in labels or pa.types.is_timestamp(field.type)
    }
    return replace(table, frame=table.frame.assign(**columns)) if columns else table


def choose_time(fusion: SensorFusion, frame: pd.DataFrame) -> None:
    """Check the time's columns if they were named, and otherwise look for them."""
    if fusion.time:
        check_named_time(fusion, frame)
        return
    note = find_time(fusion, frame)
    if note:
        typer.echo(f"Note: {note}", err=True)


def with_restored_rows(fusion: SensorFusion, table: Table) -> tuple[Table, pd.DataFrame]:
    """The table with a blank row for each absent one, and its frame with their times and groups.

    To the writer, those times are fills like any other.
    """
    frame, old = fusion._restored(table.frame)
    new = old < 0
    if not new.any():
        return table, table.frame
    blank = frame.mask(np.repeat(new[:, None], frame.shape[1], axis=1))
    source: Any = table.source
    if isinstance(source, pa.Table):
        return replace(table, frame=blank, source=source.take(pa.array(old, mask=new))), frame
    if not hasattr(source, "grid"):
        raise MCRError(f"Rows cannot be added to {table.path}. Export it to CSV or Parquet.")
    grid = source.grid
    layout = source.layout
    # A new row is a copy of the file's row before it, emptied. Rows that hold no data stay put.
    beside = layout.rows[np.maximum.accumulate(old).clip(0)[new]]
    copied = np.r_[np.arange(len(grid.cells)), beside]
    order = np.argsort(copied, kind="stable")
    rows = copied[order]
    added = order >= len(grid.cells)

    def taken(cells: pd.DataFrame) -> pd.DataFrame:
        cells = cells.iloc[rows].reset_index(drop=True)
        return cells.mask(cells.notna() & added[:, None], "")

    ends = grid.line_ends
    if not isinstance(ends, str):
        ends = ends.iloc[rows].reset_index(drop=True)
    stored = None if grid.stored is None else taken(grid.stored)
    grid = replace(
        grid, cells=taken(grid.cells), lines=grid.lines[rows], line_ends=ends, stored=stored
    )
    layout = replace(layout, rows=np.flatnonzero(np.isin(rows, layout.rows)))
    return replace(table, frame=blank, source=replace(source, grid=grid, layout=layout)), frame
