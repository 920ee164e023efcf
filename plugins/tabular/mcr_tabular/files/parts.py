"""A file's parts, for several passes, in this process or on a cluster's workers."""

import math
import pickle
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from mcr_core import map_parts
from mcr_tabular.files.reading import Sheet, Table, TableFile


@dataclass
class Parts:
    """Parquet is read again for each pass. Text is slow to parse, so its parts wait on disk."""

    file: TableFile
    scratch: Path  #: a folder that is this process's own
    types: dict[str, Any] = field(default_factory=dict)  #: one for each column throughout
    count: int = 0
    whole: Table | None = None  #: the only part, of a small file

    def read(self, function: Callable[[Table], Any]) -> Iterator[Any]:
        """The first pass, which gives the function's result for each part."""
        self.count, self.whole, parquet = 0, None, self.file.is_parquet and self.file.parquet
        if parquet and parquet.n_rows > parquet.part_rows:
            self.count = math.ceil(parquet.n_rows / parquet.part_rows)
            yield from map_parts(lambda number: function(self._stored(number)), range(self.count))
            return
        for part in self.file.read(in_parts=True):
            if self.count or (isinstance(part.source, Sheet) and not part.source.is_last):
                with (self.scratch / str(self.count)).open("wb") as kept:
                    pickle.dump(part, kept, pickle.HIGHEST_PROTOCOL)
            else:
                self.whole = part
            self.count += 1
            yield function(part)

    def load(self, number: int) -> Table:
        part = self.whole or self._stored(number)
        pa.default_memory_pool().release_unused()  # Arrow would keep it from the models.
        return replace(part, frame=cast(part.frame, self.types))

    def __iter__(self) -> Iterator[Table]:
        return map(self.load, range(self.count))

    def map(
        self, function: Callable[[Table, int], Any], description: str, records: Path | None = None
    ) -> Iterator[Any]:
        """The function's result for each part and its number, as from `map_parts`."""
        if self.whole:
            return iter([function(self.load(0), 0)])
        numbers = range(self.count)
        return map_parts(lambda n: function(self.load(n), n), numbers, description, records)

    def _stored(self, number: int) -> Table:
        if self.file.is_parquet:
            size = self.file.parquet.part_rows
            return self.file.rows(number * size, (number + 1) * size)
        part = pickle.loads((self.scratch / str(number)).read_bytes())
        return replace(part, source=replace(part.source, examples=self.file.examples))


def cast(frame: pd.DataFrame, types: dict[str, Any]) -> pd.DataFrame:
    own = dict(frame.dtypes.items())
    changes = {name: kind for name, kind in types.items() if own[name] != kind}
    return frame.astype(changes) if changes else frame
