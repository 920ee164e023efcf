"""Where a table's parts go: into files in their order, or into folders from the workers."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from typing import Any

import pandas as pd

from mcr_core import fit_once, map_parts
from mcr_tabular.cli.scan import TableScan
from mcr_tabular.files.reading import Table
from mcr_tabular.files.writing import FolderWriter, TableWriter
from mcr_tabular.imputer import TableImputer
from mcr_tabular.partitions import map_groups

Results = list[pd.DataFrame]
Compute = Callable[[pd.DataFrame, int], Results]
Write = Callable[[Table, Results], Any]


@dataclass(frozen=True)
class Destination:
    scan: TableScan
    work: Path | None  #: from `resumable_folder`, if the output is a folder
    on_cluster: bool
    finish: Callable[[], None]  #: gives a folder its name

    def fit_once(self, fit: Callable[[], TableImputer]) -> TableImputer:
        """The model that an unfinished run of this job left, or else a new one."""
        return fit_once(self.work, fit)

    def writer(self, path: Path) -> AbstractContextManager[TableWriter | FolderWriter]:
        if self.work is None:
            return TableWriter(path)
        keys = self.scan.file.parquet.keys if self.scan.file.is_parquet else []
        return nullcontext(FolderWriter(self.work / path.name, keys))

    def each_part(
        self, description: str, compute: Compute, write: Write, group: Any
    ) -> Iterator[Any]:
        """What `write` returns for each part, which must suit JSON. Rows with the same value in the
        column `group` are computed together, though they may be in several parts.
        """
        parts, records = self.scan.parts, self.work and self.work / f".{description}"
        if group is not None and not self.scan.is_whole:
            yield from self._by_group(description, compute, write, group, records)
        elif records:
            yield from parts.map(
                lambda part, number: write(part, compute(part.frame, number)), description, records
            )
        else:
            outcomes = parts.map(lambda part, number: compute(part.frame, number), description)
            yield from map(write, parts, outcomes)

    def _by_group(
        self, description: str, compute: Compute, write: Write, group: Any, records: Path | None
    ) -> Iterator[Any]:
        parts = self.scan.parts
        if not self.on_cluster:
            results = compute(pd.concat([part.frame for part in parts], ignore_index=True), 0)
            for part in parts:
                rows = slice(part.offset, part.offset + len(part.frame))
                yield write(part, [own.iloc[rows].set_axis(part.frame.index) for own in results])
            return
        jobs = map_groups(compute, lambda number: parts.load(number).frame, parts.count, group)
        if records:
            yield from map_parts(
                lambda job: write(parts.load(job[0]), job[1]), jobs, description, records
            )
        else:
            yield from map(write, parts, map_parts(itemgetter(1), jobs, description))
