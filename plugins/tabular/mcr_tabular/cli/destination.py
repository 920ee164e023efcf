"""Where a table's parts go: into files in their order, or into folders from the workers."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from mcr_tabular.cli.scan import TableScan
from mcr_tabular.files.reading import Table
from mcr_tabular.files.writing import FolderWriter, TableWriter

Results = list[pd.DataFrame]


@dataclass(frozen=True)
class Destination:
    scan: TableScan
    work: Path | None  #: from `resumable_folder`, if the output is a folder

    def writer(self, path: Path) -> AbstractContextManager[TableWriter | FolderWriter]:
        if self.work is None:
            return TableWriter(path)
        keys = self.scan.file.parquet.keys if self.scan.file.is_parquet else []
        return nullcontext(FolderWriter(self.work / path.name, keys))

    def each_part(
        self,
        description: str,
        compute: Callable[[pd.DataFrame, int], Results],
        write: Callable[[Table, Results], Any],
        grouped: bool,
    ) -> Iterator[Any]:
        """What `write` returns for each part, which must suit JSON."""
        parts = self.scan.parts
        if grouped and not self.scan.is_whole:  # A group may span parts.
            results = compute(pd.concat([part.frame for part in parts], ignore_index=True), 0)
            for part in parts:
                rows = slice(part.offset, part.offset + len(part.frame))
                yield write(part, [own.iloc[rows].set_axis(part.frame.index) for own in results])
        elif self.work is None:
            outcomes = parts.map(lambda part, number: compute(part.frame, number), description)
            yield from map(write, parts, outcomes)
        else:
            records = self.work / f".{description}"
            yield from parts.map(
                lambda part, number: write(part, compute(part.frame, number)), description, records
            )
