"""Fill Parquet of any size into a new folder, a block at a time, here or on a cluster."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np
import pandas as pd

from mcr_core import MCRError, OutputClaim, Runner, map_parts
from mcr_sensor.cli.columns import AddedColumns
from mcr_sensor.cli.job import SensorJob
from mcr_sensor.cli.tables import choose_time, with_index
from mcr_sensor.fusion import SensorFusion
from mcr_sensor.parts.blocks import Block, BlockPlan, batches
from mcr_sensor.parts.stretches import excerpt
from mcr_sensor.parts.survey import block_rows
from mcr_tabular.files import FolderWriter, Table, TableFile, echo_notes
from mcr_tabular.schema import as_names

Result = TypeVar("Result")


class FolderJob(SensorJob):
    def claim(self, claim: OutputClaim) -> None:
        if self.request.restore_rows:
            raise MCRError(
                "--restore-rows cannot write a folder. Name a file, or restore the rows first, "
                "in Dask with map_partitions(fusion.restore_rows)."
            )
        if self.request.totals or self.request.replace_suspects:
            raise MCRError("--totals and --replace-suspects need a file as the output. Name one.")
        FolderWriter(self.output).claim(claim, self.data, self.flags.draws)

    def read(self) -> None:
        super().read()
        self.rows = ParquetRows.of(self.file)

    def runner(self) -> AbstractContextManager[Runner]:
        settings = self.request.reading, self.request.added
        return self.resuming(self.output, self.file.parquet.files, settings)

    def fit(self) -> SensorFusion:
        model = self.model
        if not model.sensors:  # The names of subfolders are no readings.
            model.set_params(leave=[*as_names(model.leave), *self.file.parquet.keys])
        choose_time(model, self.rows.block(0))
        return self.fit_to(excerpt(model, self.rows))

    def write(self, runner: Runner) -> list[str]:
        assert runner.folder is not None
        rows = self.rows
        plan = BlockPlan.of(self.model, rows)
        self.request.added.check(rows.header, plan.with_gaps)
        draws = [runner.folder.with_name(path.name) for path in self.draws]
        writer = _BlockWriter(
            rows, self.request.added, plan.with_gaps, runner.folder, draws, bool(self.flags.model)
        )
        results = runner.run(
            plan.contexts, read=rows.read_with_ranges, fill=plan.filler.block, write=writer.write
        )
        counts, left, tallies = zip(*results, strict=True)
        self.tallies = [np.array(tally) for tally in tallies if tally]
        shown = rows.header
        if self.request.plot or self.flags.report:
            shown = rows.block(counts.index(max(counts)))
        return self.finish(sum(counts), shown, pd.DataFrame(list(left)).sum())


@dataclass
class ParquetRows:
    """Parquet as a source of rows, which are indexed by their positions. Workers read it."""

    file: TableFile
    header: pd.DataFrame
    n_rows: int

    @classmethod
    def of(cls, file: TableFile) -> "ParquetRows":
        if not file.is_parquet:
            raise MCRError(
                f"Only Parquet can be filled into a folder or on a cluster, and {file.path} is not "
                "Parquet. Export it to Parquet, or name a file as the output and use no cluster."
            )
        header = with_index(file.rows(0, 1), file.left_columns).frame
        echo_notes(file.notes)
        return cls(file, header.iloc[:0], file.parquet.n_rows)

    def table(self, rows: range) -> Table:
        table = with_index(self.file.rows(rows.start, rows.stop), self.file.left_columns)
        return replace(table, frame=table.frame.set_axis(pd.RangeIndex.from_range(rows)))

    def read(self, ranges: list[range]) -> pd.DataFrame:
        frame = pd.concat([self.table(rows).frame for rows in ranges])
        # Each piece has its own levels.
        return frame.astype(dict.fromkeys(self.header.select_dtypes("category"), "category"))

    def read_with_ranges(self, ranges: list[range]) -> tuple[pd.DataFrame, list[range]]:
        return self.read(ranges), ranges

    def map(
        self,
        function: Callable[[pd.DataFrame, list[range]], Result],
        parts: Sequence[list[range]],
        description: str | None,
    ) -> Iterator[Result]:
        return map_parts(lambda ranges: function(self.read(ranges), ranges), parts, description)

    def block(self, number: int) -> pd.DataFrame:
        size = block_rows(self.header.shape[1])
        return self.read([range(self.n_rows)[number * size : (number + 1) * size]])


@dataclass(frozen=True)
class _BlockWriter:
    rows: ParquetRows
    added: AddedColumns
    with_gaps: list[Hashable]
    output: Path
    draws: list[Path]
    tallies: bool

    def write(self, _: object, block: Block) -> tuple[int, dict[str, int], list[list[float]]]:
        """Return the number of fills, that of each column's gaps that are left, and any tally."""
        index = block.frame.index[block.rows]
        table = self.rows.table(range(index[0], index[-1] + 1))
        keys = self.rows.file.parquet.keys
        filled = block.best()
        changed = table.frame.isna() & filled.notna()
        frame = self.added.added_to(filled, changed[self.with_gaps], block.limits, block.embedding)
        FolderWriter(self.output, keys).write(table, frame)
        for batch in batches(len(self.draws)):
            for number, draw in zip(batch, block.draws(block.fusion.seed_, batch), strict=True):
                FolderWriter(self.draws[number], keys).write(table, draw)
        tally = block.tally().tolist() if self.tallies else []
        return int(changed.sum().sum()), filled.isna().sum().to_dict(), tally
