"""A first pass over a file of any size: its errors, types and gaps, and rows to learn from."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import is_numeric_dtype

from mcr_core import progress_bar
from mcr_tabular.files.console import echo_notes
from mcr_tabular.files.grid import STRING
from mcr_tabular.files.reading import Table, TableFile
from mcr_tabular.schema import check_finite

SAMPLE_ROWS, SAMPLE_CELLS = 50_000, 10_000_000


class TableScan:
    """Holds one part of the file and the sample, whatever the number of rows."""

    def __init__(self, file: TableFile, seed: int) -> None:
        self.file = file
        while not self._scan(np.random.default_rng(seed)):
            pass
        echo_notes(file.notes)
        pa.default_memory_pool().release_unused()  # Arrow would keep it from the fit.

    @property
    def n_rows(self) -> int:
        return self.last.offset + len(self.last.frame)

    @property
    def is_whole(self) -> bool:
        """Whether the file came as one part."""
        return not self.last.offset

    def parts(self, description: str) -> Iterator[Table]:
        """The file again, with one type for each column throughout."""
        if self.is_whole:
            yield replace(self.last, frame=_cast(self.last.frame, self.types))
            return
        with progress_bar(self.n_rows, True) as show:
            for part in self.file.read(in_parts=True):
                show(part.offset, description)
                yield replace(part, frame=_cast(part.frame, self.types))

    def _scan(self, rng: np.random.Generator) -> bool:
        """False if a late part changed how earlier ones should have been read."""
        self.types: dict[str, Any] = {}
        self.gaps: Any = 0
        coded: set[str] = set()
        sample, settled = Sample(rng, self.types), True
        with progress_bar(None, True) as show:
            for part in self.file.read(in_parts=True):
                show(0, f"Read {part.offset + len(part.frame):,} rows")
                checked = part.frame.drop(columns=list(self.file.left_columns), errors="ignore")
                check_finite(checked, part.locate)
                coded = coded if part.offset else set(self.file.coded)
                settled &= self._learn_types(part)
                self.last, self.gaps = part, self.gaps + part.frame.isna().sum()
                if settled:
                    sample.add(part.frame)
        if settled := settled and coded == self.file.coded:
            self.sample = sample.rows()
        return settled

    def _learn_types(self, part: Table) -> bool:
        settled = True
        for name, series in part.frame.items():
            if not series.count():
                continue
            kind = series.dtype
            if isinstance(kind, pd.CategoricalDtype):
                self.types[name] = kind = _joined(self.types.get(name, kind), kind)
            kinds = {str(kind), str(self.types.setdefault(name, kind))}
            if kinds == {"Int64", "float64"}:
                self.types[name] = np.dtype(float)
            elif len(kinds) > 1 or kind == STRING:
                self.types[name] = STRING
                self.file.text_columns = {*self.file.text_columns, name}
                if len(kinds) > 1 and settled:
                    row = int(series.notna().argmax())
                    self.file.notes.append(
                        f"Column {name!r} changes type in the rows from {part.locate(row)} on, so "
                        "it is read as text. If a word in it marks a gap, pass --na."
                    )
                settled &= len(kinds) == 1
        return settled


class Sample:
    """Random rows, among which a scarce column is known about as often as any other.

    Each row gets a random place in a queue, and is ranked by how early it comes among the rows that
    know any one of its columns. Which rows stay does not depend on how the file was cut into parts.
    """

    def __init__(self, rng: np.random.Generator, types: dict[str, Any]) -> None:
        self.rng, self.types, self.seen = rng, types, 0
        self.pieces: list[pd.DataFrame] = []
        self.places = np.zeros(0)

    def add(self, frame: pd.DataFrame) -> None:
        self.limit = min(SAMPLE_ROWS, SAMPLE_CELLS // frame.shape[1])
        while len(frame):
            room = self.limit - self.seen % self.limit
            piece, frame = frame.iloc[:room], frame.iloc[room:]
            self.pieces.append(piece)
            self.places = np.append(self.places, self.rng.random(len(piece)))
            self.seen += len(piece)
            if not self.seen % self.limit:
                self.rows()

    def rows(self) -> pd.DataFrame:
        """Thin what has gathered to the limit, and return it in the file's order."""
        typed = [_cast(piece, self.types) for piece in self.pieces]
        rows = _cast(pd.concat(typed, ignore_index=True), self.types)  # categories may differ
        if len(rows) > self.limit:
            queue = np.argsort(self.places)
            known, ranks = rows.notna().to_numpy()[queue], np.arange(len(rows)) + 1
            for column in known.T:
                ranks = np.where(column, np.minimum(ranks, column.cumsum()), ranks)
            kept = np.sort(queue[np.argsort(ranks, kind="stable")[: self.limit]])
            rows, self.places = rows.iloc[kept].reset_index(drop=True), self.places[kept]
        self.pieces = [rows]
        return rows


def _joined(earlier: Any, kind: pd.CategoricalDtype) -> Any:
    """Each part of a Parquet file has its own levels. Ordered ones must stay in order."""
    if not kind.ordered:
        return "category"
    levels = earlier.categories.union(kind.categories, sort=False)
    return pd.CategoricalDtype(levels.sort_values() if is_numeric_dtype(levels) else levels, True)


def _cast(frame: pd.DataFrame, types: dict[str, Any]) -> pd.DataFrame:
    changes = {name: kind for name, kind in types.items() if frame[name].dtype != kind}
    return frame.astype(changes) if changes else frame
