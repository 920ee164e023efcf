"""A file's parts, for several passes, in this process or on a cluster's workers."""

import math
import pickle
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeAlias, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.extensions import ExtensionDtype

from mcr_core import map_parts
from mcr_tabular.files.reading import Sheet, Table, TableFile

Dtype: TypeAlias = np.dtype | ExtensionDtype | str
Result = TypeVar("Result")


@dataclass
class Parts:
    """The parts of a table's file, which `read` finds and later passes load by number.

    Parquet is read again for each pass. Text is slow to parse, so its parts wait on disk.
    """

    file: TableFile
    scratch: Path  #: a private folder, for those parts
    types: dict[Hashable, Dtype] = field(default_factory=dict)  #: one for each column throughout
    count: int = 0
    whole: Table | None = None  #: the only part, of a small file

    def read(self, function: Callable[[Table], Result]) -> Iterator[Result]:
        """The first pass, which gives the function's result for each part."""
        self.count = 0
        self.whole = None
        parquet = self.file.parquet if self.file.is_parquet else None
        if parquet and parquet.n_rows > parquet.part_rows:
            self.count = math.ceil(parquet.n_rows / parquet.part_rows)
            yield from map_parts(lambda number: function(self._stored(number)), range(self.count))
            return
        for part in self.file.read(in_parts=True):
            has_more = isinstance(part.source, Sheet) and not part.source.is_last
            if self.count or has_more:
                with (self.scratch / str(self.count)).open("wb") as kept:
                    pickle.dump(part, kept, pickle.HIGHEST_PROTOCOL)
            else:
                self.whole = part
            self.count += 1
            yield function(part)

    def load(self, number: int) -> Table:
        """One part, with the columns' `types`."""
        part = self.whole or self._stored(number)
        pa.default_memory_pool().release_unused()  # Arrow would keep it from the models.
        return replace(part, frame=cast(part.frame, self.types))

    def __iter__(self) -> Iterator[Table]:
        return (self.load(number) for number in range(self.count))

    def map(
        self,
        function: Callable[[Table, int], Result],
        description: str,
    ) -> Iterator[Result]:
        """The function's result for each part and its number, as from `map_parts`."""
        if self.whole:
            return iter([function(self.load(0), 0)])
        numbers = range(self.count)
        return map_parts(lambda n: function(self.load(n), n), numbers, description)

    def _stored(self, number: int) -> Table:
        if self.file.is_parquet:
            size = self.file.parquet.part_rows
            return self.file.rows(number * size, (number + 1) * size)
        part = pickle.loads((self.scratch / str(number)).read_bytes())
        # Later parts may have shown how the file spells a column that is empty in this one.
        return replace(part, source=replace(part.source, examples=self.file.examples))


def cast(frame: pd.DataFrame, types: dict[Hashable, Dtype]) -> pd.DataFrame:
    """The frame with these dtypes. It is not copied if it has them already."""
    present = dict(frame.dtypes.items())
    changes = {name: dtype for name, dtype in types.items() if present[name] != dtype}
    return frame.astype(changes) if changes else frame
