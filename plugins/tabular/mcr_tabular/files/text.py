"""Read delimited text as a grid of cells, and write a grid back as the same bytes."""

import codecs
import gzip
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mcr_core import MCRError
from mcr_tabular.files import formats
from mcr_tabular.files.grid import STRING, CellGrid, is_quoted, quote
from mcr_tabular.files.splitting import Record, find_separator, split_cells, split_records

#: The cells that are held as Python strings at a time, before they move into Arrow's buffers.
BATCH_CELLS = 200_000
#: The bytes that are read and decoded at a time.
CHUNK_BYTES = 1 << 23
BOM = "\N{BYTE ORDER MARK}"
SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


def standard_encoding(name: str) -> str:
    """The spelling of an encoding's name that both Python and ReadStat's iconv know."""
    try:
        "".encode(name)  # Unlike `lookup`, this refuses codecs that are not for text.
        return codecs.lookup(name).name.replace("_", "-")
    except (LookupError, ValueError):
        raise MCRError(
            f"--encoding takes a name such as latin1, cp1252 or utf-16, not {name!r}."
        ) from None


def read_text(
    path: Path, separator: str | None, in_parts: bool, encoding: str | None = None
) -> Iterator[tuple[CellGrid, bool]]:
    """Yield the file as one grid or in parts, each with whether it is the last."""
    encoding = encoding or "utf-8"
    chunks = _decode(path, in_parts, encoding)
    start = next(chunks)
    _check_no_nul(start)
    has_bom = start.startswith(BOM)
    start = start.removeprefix(BOM)
    if separator is None:
        separator = find_separator(start, formats.format_of(path))
    else:
        separator = _given_separator(separator)

    records = _not_too_wide(split_records(chain([start], chunks), separator), separator)
    part = _GridBuilder(separator, encoding, has_bom)
    width = 0
    n_rows = 0
    while True:
        batch_rows = max(BATCH_CELLS // (width or 1000), 1)
        batch = list(islice(records, batch_rows))
        if not batch:
            break
        # A short batch is the last, and stays with its part: a footer is known by what precedes it.
        if in_parts and len(batch) == batch_rows and part.n_rows >= formats.part_rows(width or 1):
            yield part.take_grid(), False
        rows = split_cells(batch, separator)
        width = max(width, pc.max(rows.value_lengths()).as_py())
        n_rows += len(batch)
        formats.check_size(n_cells=n_rows * width, in_parts=in_parts)
        part.add(batch, _as_columns(rows, width))
    if not n_rows:
        raise MCRError("It is empty. Give a file with a header and rows of data.")
    yield part.take_grid(), True


class _GridBuilder:
    """Collects the batches of a file's rows, and gives them up a part at a time."""

    def __init__(self, separator: str, encoding: str, has_bom: bool) -> None:
        self.separator = separator
        self.encoding = encoding
        self.has_bom = has_bom
        self.first_line = 1
        self.blocks: list[pa.Table] = []
        self.heights: list[int] = []  # The lines that each row spans.
        self.line_ends: list[str] = []

    @property
    def n_rows(self) -> int:
        return len(self.heights)

    def add(self, batch: list[Record], columns: pa.Table) -> None:
        self.blocks.append(columns)
        self.heights += [height for _, height, _ in batch]
        self.line_ends += [line_end for _, _, line_end in batch]

    def take_grid(self) -> CellGrid:
        """The rows that were added since the last call."""
        table = pa.concat_tables(self.blocks, promote_options="default").combine_chunks()
        self.blocks = []
        columns = [pd.array(column, STRING) for column in table.columns]
        grid = CellGrid(
            cells=pd.DataFrame(dict(enumerate(columns))),
            lines=np.cumsum([self.first_line, *self.heights]),
            line_ends=pd.Series(self.line_ends, dtype=STRING),
            separator=self.separator,
            has_bom=self.has_bom,
            encoding=self.encoding,
        )
        self.first_line += sum(self.heights)
        self.heights = []
        self.line_ends = []
        self.has_bom = False
        return grid


@contextmanager
def text_writer(path: Path, separator: str) -> Iterator[Callable[[CellGrid], None]]:
    """Yield a function that adds a grid's rows to the file."""
    first_end = ""
    last_end = None
    encoder: codecs.IncrementalEncoder | None = None

    def write(grid: CellGrid) -> None:
        nonlocal first_end, last_end, encoder
        if grid.cells.empty:
            return
        line_ends = pd.Series(grid.line_ends, index=grid.cells.index, dtype=STRING)
        if encoder is None:
            encoder = codecs.getincrementalencoder(grid.encoding)()
            sink.write(encoder.encode(BOM if grid.has_bom else ""))
            first_end = line_ends.iloc[0]
        elif not last_end:  # The input stopped without a line end, and here more rows follow.
            sink.write(encoder.encode(first_end))
        last_end = line_ends.iloc[-1]
        size = formats.part_rows(grid.cells.shape[1])
        for start in range(0, len(grid.cells), size):
            rows = slice(start, start + size)
            columns = [cells for _, cells in grid.cells.iloc[rows].items()]
            if separator != grid.separator:  # A cell that holds the new one needs quotes.
                columns = [
                    cells.where(is_quoted(cells), quote(cells, separator)) for cells in columns
                ]
            arrays = [pa.array(cells, pa.string()) for cells in columns]
            lines = pc.binary_join_element_wise(*arrays, separator, null_handling="skip")
            text = "".join(pd.array(lines, STRING) + line_ends.array[rows])
            try:
                sink.write(encoder.encode(text))
            except UnicodeEncodeError as error:
                raise MCRError(
                    f"A fill has {error.object[error.start]!r}, which {grid.encoding} lacks. "
                    "Save the input as UTF-8, or write .xlsx or .parquet."
                ) from error

    with path.open("wb") as file:
        # No name or time in the gzip header: the same content gives the same bytes.
        sink = gzip.GzipFile("", "wb", 6, file, mtime=0) if formats.is_gzipped(path) else file
        with sink:
            yield write


def _check_no_nul(text: str) -> None:
    if "\0" in text:
        line = text.partition("\0")[0].count("\n") + 1
        raise MCRError(
            f"Line {line} has a NUL character. Save the file as UTF-8 without it or, if it is "
            "UTF-16 with no byte order mark, pass --encoding utf-16-le."
        )


def _given_separator(name: str) -> str:
    separator = SEPARATOR_NAMES.get(name, name)
    if len(separator) != 1 or separator in '"\r\n':
        raise MCRError(f"--separator takes one character, 'tab' or 'space', not {separator!r}.")
    return separator


def _decode(path: Path, in_parts: bool, encoding: str) -> Iterator[str]:
    """The file's text, in chunks."""
    formats.check_size(n_bytes=path.stat().st_size, in_parts=in_parts)
    decoder = codecs.getincrementaldecoder(encoding)()
    line = 1
    try:
        with gzip.open(path) if formats.is_gzipped(path) else path.open("rb") as file:
            while chunk := file.read(CHUNK_BYTES):
                formats.check_size(n_bytes=file.tell(), in_parts=in_parts)
                text = decoder.decode(chunk)
                line += text.count("\n")
                yield text
        yield decoder.decode(b"", final=True)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise MCRError(f"It is not a whole gzip file ({error}). Compress it again.") from error
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):  # UTF-16 that lacks its mark gives no place.
            line += error.object[: error.start].decode(encoding, "replace").count("\n")
        raise MCRError(
            f"Line {line} is not {encoding.upper()} text. Name the file's encoding, as in "
            "--encoding cp1252, utf-16 or utf-16-le, or save it as UTF-8."
        ) from error


def _not_too_wide(records: Iterable[Record], separator: str) -> Iterator[Record]:
    """Refuse the first row past the limit, before any work is spent on each column."""
    # Beside its columns a row may have a name, and a separator at its end.
    most_cells = formats.MAX_COLUMNS + 2
    for record in records:
        row = record[0]
        if len(row) >= most_cells:
            n_cells = row.count(separator) + 1 if isinstance(row, str) else len(row)
            if n_cells > most_cells:
                formats.check_width(n_cells)
        yield record


def _as_columns(rows: pa.ListArray, width: int) -> pa.Table:
    """Lists of cells as a table of `width` columns, with null where a row stops short."""
    starts = rows.offsets.to_numpy()[:-1]
    lengths = np.diff(rows.offsets)
    columns = {}
    for position in range(width):
        places = pa.array(starts + position, mask=lengths <= position)
        columns[str(position)] = rows.values.take(places)
    return pa.table(columns)
