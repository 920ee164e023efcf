"""One pass over a table's parts, and where it writes: a file, or a folder of Parquet."""

from collections.abc import Callable, Hashable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from typing import TypeVar

import pandas as pd

from mcr_core import Runner, map_parts
from mcr_tabular.cli.scan import TableScan
from mcr_tabular.files.reading import Table
from mcr_tabular.files.writing import FolderWriter, TableWriter
from mcr_tabular.partitions import map_groups

Frames = list[pd.DataFrame]
#: Takes some rows and their part's number, and returns frames with those same rows.
Fill = Callable[[pd.DataFrame, int], Frames]
Writer = TableWriter | FolderWriter
Result = TypeVar("Result")


@dataclass(frozen=True)
class Destination:
    scan: TableScan
    runner: Runner
    on_cluster: bool

    def writer(self, path: Path) -> AbstractContextManager[Writer]:
        if self.runner.folder is None:
            return TableWriter(path)
        keys = self.scan.file.parquet.keys if self.scan.file.is_parquet else []
        return nullcontext(FolderWriter(self.runner.folder.with_name(path.name), keys))

    def run(
        self,
        description: str,
        fill: Fill,
        write: Callable[[Table, Frames], Result],
        group: Hashable | None,
    ) -> list[Result]:
        """What `write` returns for each part, which must suit JSON.

        Rows with the same value in the column `group` are filled together, though they may be in
        several parts.
        """
        parts = self.scan.parts
        if self.scan.is_whole:  # It is filled here, where it may use every core.
            table = parts.load(0)
            return [write(table, fill(table.frame, 0))]
        if group is not None:
            return list(self._run_by_group(description, fill, write, group))
        results = self.runner.run(
            range(parts.count),
            read=parts.load,
            fill=lambda table, number: fill(table.frame, number),
            write=write,
            description=description,
        )
        return list(results)

    def _run_by_group(
        self,
        description: str,
        fill: Fill,
        write: Callable[[Table, Frames], Result],
        group: Hashable,
    ) -> Iterable[Result]:
        parts = self.scan.parts
        if not self.on_cluster:
            whole = fill(pd.concat([table.frame for table in parts], ignore_index=True), 0)
            return (write(table, _rows_of(table, whole)) for table in parts)
        # Dask shuffles the rows to fill them, and hands back each part's number and its frames.
        filled = map_groups(fill, lambda number: parts.load(number).frame, parts.count, group)
        if self.runner.folder is None:
            return map(write, parts, map_parts(itemgetter(1), filled, description))
        return self.runner.run(
            filled,
            read=tuple,
            fill=lambda numbered, _: numbered[1],
            write=lambda numbered, frames: write(parts.load(numbered[0]), frames),
            description=description,
        )


def _rows_of(table: Table, frames: Frames) -> Frames:
    rows = slice(table.offset, table.offset + len(table.frame))
    return [frame.iloc[rows].set_axis(table.frame.index) for frame in frames]
