"""Fill Parquet of any size into a new folder, a block at a time, here or on a cluster."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import typer

from mcr_core import MCRError, fit_once, map_parts, resumable_folder
from mcr_sensor.cli import tables
from mcr_sensor.cli.outputs import Request
from mcr_sensor.fusion import SensorFusion
from mcr_sensor.parts.blocks import Block, Plan, batches
from mcr_sensor.parts.stretches import excerpt
from mcr_sensor.parts.survey import block_rows
from mcr_tabular.files import FolderWriter, Table, TableFile, echo_notes
from mcr_tabular.schema import as_names


@dataclass
class Folder:
    """Parquet as a source of rows, which are indexed by their positions. Workers read it."""

    file: TableFile
    header: pd.DataFrame
    n_rows: int

    @classmethod
    def of(cls, file: TableFile) -> "Folder":
        if not file.is_parquet:
            raise MCRError(
                f"Only Parquet is filled into a folder, or on a cluster, and {file.path} is none. "
                "Export it to Parquet, or name a file as the output and use no cluster."
            )
        header = tables.with_index(file.rows(0, 1), file.left_columns).frame
        echo_notes(file.notes)
        return cls(file, header.iloc[:0], file.parquet.n_rows)

    def table(self, rows: range) -> Table:
        table = tables.with_index(self.file.rows(rows.start, rows.stop), self.file.left_columns)
        return replace(table, frame=table.frame.set_axis(pd.RangeIndex.from_range(rows)))

    def read(self, ranges: list[range]) -> pd.DataFrame:
        frame = pd.concat([self.table(rows).frame for rows in ranges])
        # Each piece has its own levels.
        return frame.astype(dict.fromkeys(self.header.select_dtypes("category"), "category"))

    def map(
        self, function: Callable[..., Any], parts: Sequence[list[range]], description: str | None
    ) -> Iterator[Any]:
        return map_parts(lambda ranges: function(self.read(ranges), ranges), parts, description)

    def describe_to(self, fusion: SensorFusion) -> None:
        """Before a fit: the names of subfolders are no readings, and the times are looked for."""
        if not fusion.sensors:
            fusion.set_params(leave=[*as_names(fusion.leave), *self.file.parquet.keys])
        tables.choose_time(fusion, self.block(0))

    def block(self, number: int) -> pd.DataFrame:
        size = block_rows(self.header.shape[1])
        return self.read([range(self.n_rows)[number * size : (number + 1) * size]])


def fill_folder(
    fusion: SensorFusion, folder: Folder, request: Request, save: Path | None, model: Path | None
) -> SensorFusion:
    """The fitted model is kept with the parts, so that a second run fits none."""

    def fit() -> SensorFusion:
        folder.describe_to(fusion)
        frame = excerpt(fusion, folder)
        return tables.fit(fusion, frame, folder.file.codes)

    settings = fusion.get_params() | {"n_jobs": None}, fusion.gap_codes_
    job = settings, replace(request, plot=None, on_cluster=False)
    inputs = [*folder.file.parquet.files, *filter(None, [model])]
    with resumable_folder(request.path, inputs, job) as work:
        if not model:
            fusion = fit_once(work, fit)
        if save:
            fusion.save(save)
            typer.echo(fusion.sharing_note(save))
        write_folders(fusion, folder, request, work)
    return fusion


def write_folders(fusion: SensorFusion, folder: Folder, request: Request, work: Path) -> None:
    """Into `work`, from `resumable_folder`. The blocks that are recorded there are skipped."""
    plan = Plan.of(fusion, folder)
    request.check_columns(folder.header, plan.gappy)
    filler, write = plan.filler, partial(_write, folder, request, plan.gappy, work)

    def fill(part: tuple[int, list[range]]) -> tuple[int, dict[str, int]]:
        number, ranges = part
        return filler.run(write, number, (folder.read(ranges), ranges))

    done = map_parts(fill, enumerate(plan.contexts), "Filling", work / ".records")
    counts, left = map(list, zip(*done, strict=True))
    shown = folder.block(counts.index(max(counts))) if request.plot else folder.header
    request.finish(fusion, sum(counts), shown, pd.DataFrame(left).sum())


def _write(
    folder: Folder, request: Request, gappy: list[Any], work: Path, block: Block
) -> tuple[int, dict[str, int]]:
    """The number of fills, and of each column's gaps that are left."""
    index = block.frame.index[block.own]
    table, filled = folder.table(range(index[0], index[-1] + 1)), block.best()

    def write(path: Path, frame: pd.DataFrame) -> None:
        FolderWriter(work / path.name, folder.file.parquet.keys).write(table, frame)

    changed = table.frame.isna() & filled.notna()
    write(request.path, request.extended(filled, changed[gappy], block.limits, block.embedding))
    for batch in batches(request.draws):
        for number, draw in zip(batch, block.draws(block.fusion.seed_, batch), strict=True):
            write(request.draw_paths[number], draw)
    return int(changed.sum().sum()), filled.isna().sum().to_dict()
