"""A first pass over a file of any size: its errors, types and gaps, and rows to learn from."""

from collections.abc import Callable, Hashable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from mcr_core import progress_bar
from mcr_tabular.files.console import echo_notes
from mcr_tabular.files.grid import STRING
from mcr_tabular.files.markers import Verdict
from mcr_tabular.files.parts import Dtype, Parts, cast
from mcr_tabular.files.reading import Table, TableFile
from mcr_tabular.large.census import Census
from mcr_tabular.large.sample import TableSample, count_gaps, sampling_seed, take_census
from mcr_tabular.schema import check_finite

Result = TypeVar("Result")


class Findings(NamedTuple):
    """What the first pass finds in one part."""

    census: Census
    types: dict[str, tuple[Dtype, str]]  #: of each column with a value, and where the first one is
    kept: dict[tuple[str, str], Verdict]  #: the markers that were read as values
    notes: list[str]


class TableScan:
    """Holds one part of the file and the sample, whatever the number of rows."""

    def __init__(self, file: TableFile, seed: int, scratch: Path, group: Hashable = None) -> None:
        self.file = file
        self.parts = Parts(file, scratch)
        self.group = group
        while not self._scan(sampling_seed(seed)):
            pass
        self.n_rows = self.census.n_rows
        self.last = self.parts.load(self.parts.count - 1)
        self.gaps = count_gaps(self.census, self.last.frame.columns)
        echo_notes(file.notes)

    @property
    def is_whole(self) -> bool:
        """Whether the file came as one part."""
        return self.parts.count == 1

    @cached_property
    def sample(self) -> TableSample:
        def map_rows(
            function: Callable[[pd.DataFrame, int], Result], description: str
        ) -> Iterator[Result]:
            return self.parts.map(lambda part, _: function(part.frame, part.offset), description)

        def join(frames: list[pd.DataFrame]) -> pd.DataFrame:
            return cast(pd.concat(frames), self.parts.types)  # categories may differ

        return TableSample.take(self.census, map_rows, join, self.group)

    def _scan(self, seed: int) -> bool:
        """False if a late part changed how earlier ones should have been read."""
        self.parts.types = {}
        settled = True
        kept = []
        census = None
        with progress_bar(None, True) as show:
            for found in self.parts.read(partial(_examine, self.file, seed, self.group)):
                census = census + found.census if census else found.census
                show(0, f"Read {census.n_rows:,} rows")
                self.file.notes[:] = dict.fromkeys([*self.file.notes, *found.notes])
                settled &= self._learn_types(found.types)
                kept.append(found.kept)
                self.census = census
        return settled and all(verdicts == kept[-1] for verdicts in kept)

    def _learn_types(self, found: dict[str, tuple[Dtype, str]]) -> bool:
        """Widen each column's type to hold this part. False if one has just turned into text."""
        settled = True
        types = self.parts.types
        for name, (kind, place) in found.items():
            if isinstance(kind, pd.CategoricalDtype):
                types[name] = _joined(types.get(name, kind), kind)
                continue
            kinds = {str(kind), str(types.setdefault(name, kind))}
            if kinds == {"Int64", "float64"}:
                types[name] = np.dtype(float)
            elif len(kinds) > 1 or kind == STRING:
                types[name] = STRING
                self.file.text_columns = {*self.file.text_columns, name}
                if len(kinds) > 1 and settled:
                    self.file.notes.append(
                        f"Column {name!r} changes type in the rows from {place} on, so "
                        "it is read as text. If a word in it marks a gap, pass --na."
                    )
                settled &= len(kinds) == 1
        return settled


def _examine(file: TableFile, seed: int, group: Hashable, part: Table) -> Findings:
    frame = part.frame
    check_finite(frame.drop(columns=list(file.left_columns), errors="ignore"), part.locate)
    census = take_census(seed, group, frame, part.offset)
    known = frame.notna().to_numpy(bool)
    types = {
        name: (kind, part.locate(int(column.argmax())))
        for (name, kind), column in zip(frame.dtypes.items(), known.T, strict=True)
        if column.any()
    }
    return Findings(census, types, file.markers.kept(), list(dict.fromkeys(file.notes)))


def _joined(earlier: pd.CategoricalDtype, kind: pd.CategoricalDtype) -> Dtype | str:
    """Each part of a Parquet file has its own levels. Ordered ones must stay in order."""
    if not kind.ordered:
        return "category"
    levels = earlier.categories.union(kind.categories, sort=False)
    return pd.CategoricalDtype(levels.sort_values() if is_numeric_dtype(levels) else levels, True)
