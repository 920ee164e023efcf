"""Split delimited text into cells, and join them again into the same bytes.

CSV libraries drop what must be written back (quotes, padding, line ends, the length of short
rows), so records are matched here with a regular expression.
"""

import codecs
import gzip
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mcr_core import MCRError
from mcr_tabular.files import formats
from mcr_tabular.files.grid import QUOTED, STRING, Grid, is_quoted, quote
from mcr_tabular.files.numbers import NUMBER

BATCH_CELLS, CHUNK_BYTES = 200_000, 1 << 23
SAMPLE_CHARACTERS = 200_000
# A quote that is still open after so many characters is taken for an ordinary one.
MAX_QUOTED, MAX_RECORD = 1_000_000, 100_000_000
BOM = "\N{BYTE ORDER MARK}"

#: Its cells, or its text if that has no quotes; how many lines it spans; and its line end.
Record = tuple[list[str] | str, int, str]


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
) -> Iterator[tuple[Grid, bool]]:
    """Yield the file as one grid or in parts, each with whether it is the last."""
    encoding = encoding or "utf-8"
    chunks = _decode(path, in_parts, encoding)
    start = next(chunks)
    if "\0" in start:
        line = start.partition("\0")[0].count("\n") + 1
        raise MCRError(
            f"Line {line} has a NUL character. Save the file as UTF-8 without it or, if it is "
            "UTF-16 with no byte order mark, pass --encoding utf-16-le."
        )
    has_bom, start = start.startswith(BOM), start.removeprefix(BOM)
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(separator or "", separator)
    if separator is None:
        separator = _find_separator(start, formats.format_of(path))
    elif len(separator) != 1 or separator in '"\r\n':
        raise MCRError(f"--separator takes one character, 'tab' or 'space', not {separator!r}.")

    records = _not_too_wide(_records(chain([start], chunks), separator), separator)
    blocks: list[pa.Table] = []
    line_ends: list[str] = []
    heights, width, n_rows = [1], 0, 0
    while batch := list(islice(records, size := max(BATCH_CELLS // (width or 1000), 1))):
        # A short batch is the last, and stays with its part: a footer is known by what precedes it.
        if in_parts and len(batch) == size and len(line_ends) >= formats.part_rows(width or 1):
            yield _grid(blocks, heights, line_ends, separator, has_bom, encoding), False
            blocks, heights, line_ends, has_bom = [], [sum(heights)], [], False
        rows, batch_heights, batch_ends = zip(*batch, strict=True)
        heights += batch_heights
        line_ends += batch_ends
        lists = _split(rows, separator)
        width, n_rows = max(width, pc.max(lists.value_lengths()).as_py()), n_rows + len(rows)
        formats.check_size(n_cells=n_rows * width, in_parts=in_parts)
        blocks.append(_transpose(lists, width))
    if not blocks:
        raise MCRError("It is empty. Give a file with a header and rows of data.")
    yield _grid(blocks, heights, line_ends, separator, has_bom, encoding), True


@contextmanager
def text_writer(path: Path, separator: str) -> Iterator[Callable[[Grid], None]]:
    """Yield a function that adds a grid's rows to the file."""
    first_end = ""
    last_end = None
    encoder: codecs.IncrementalEncoder | None = None

    def write(grid: Grid) -> None:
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
        last_end, size = line_ends.iloc[-1], formats.part_rows(grid.cells.shape[1])
        for start in range(0, len(grid.cells), size):
            rows = slice(start, start + size)
            columns = [cells for _, cells in grid.cells.iloc[rows].items()]
            if separator != grid.separator:
                columns = [c.where(is_quoted(c), quote(c, separator)) for c in columns]
            lines = pc.binary_join_element_wise(
                *(pa.array(cells, pa.string()) for cells in columns),
                separator,
                null_handling="skip",
            )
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


def _decode(path: Path, in_parts: bool, encoding: str) -> Iterator[str]:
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


def _records(chunks: Iterable[str], separator: str) -> Iterator[Record]:
    mark, padding = re.escape(separator), "" if separator == " " else " *"
    # Quotes that do not enclose a whole cell, as in 5" nails, are ordinary characters.
    cell = rf"{padding}{QUOTED}{padding}(?![^{mark}\r\n])|[^{mark}\r\n]*"
    record = rf'(?:([^"\r\n]*+)|((?:{cell})(?:{mark}(?:{cell}))*))(\r\n|\n|\r|\Z)'
    split, text = re.compile(f"({cell}){mark}").findall, ""
    for chunk in chain(chunks, [None]):
        if len(text) > MAX_RECORD:
            raise MCRError(f"A row is longer than {MAX_RECORD:,} characters. Is this a table?")
        text += chunk or ""
        # What lies near the end may belong to a cell that the next chunk completes.
        safe = len(text) - MAX_QUOTED * (chunk is not None)
        for match in re.finditer(record, text):
            if match.end() > safe:
                text = text[match.start() :]
                break
            simple, with_quotes, line_end = match.groups()
            if with_quotes:
                yield split(with_quotes + separator), 1 + with_quotes.count("\n"), line_end
            elif simple or line_end:
                yield simple, 1, line_end


def _not_too_wide(records: Iterable[Record], separator: str) -> Iterator[Record]:
    """Refuse the first row past the limit, before any work is spent on each column."""
    # Beside its columns a row may have a name, and a separator at its end.
    most_cells = formats.MAX_COLUMNS + 2
    for record in records:
        if len(row := record[0]) >= most_cells:
            n_cells = row.count(separator) + 1 if isinstance(row, str) else len(row)
            if n_cells > most_cells:
                formats.check_width(n_cells)
        yield record


def _grid(
    blocks: list[pa.Table],
    heights: list[int],
    line_ends: list[str],
    separator: str,
    has_bom: bool,
    encoding: str,
) -> Grid:
    cells = pa.concat_tables(blocks, promote_options="default").combine_chunks()
    blocks.clear()
    frame = pd.DataFrame(dict(enumerate(pd.array(column, STRING) for column in cells.columns)))
    ends = pd.Series(line_ends, dtype=STRING)
    return Grid(frame, np.cumsum(heights), ends, separator, has_bom, encoding=encoding)


def _split(rows: Sequence[list[str] | str], separator: str) -> pa.ListArray:
    if all(isinstance(row, str) for row in rows):
        return pc.split_pattern(pa.array(rows, pa.large_string()), separator)
    cells = [row.split(separator) if isinstance(row, str) else row for row in rows]
    return pa.array(cells, pa.list_(pa.large_string()))


def _transpose(lists: pa.ListArray, width: int) -> pa.Table:
    starts, widths = lists.offsets.to_numpy()[:-1], np.diff(lists.offsets)
    return pa.table(
        {
            str(position): lists.values.take(pa.array(starts + position, mask=widths <= position))
            for position in range(width)
        }
    )


def _find_separator(text: str, suffix: str) -> str:
    """The separator that splits the most records, and splits them the most evenly."""
    sample = text[:SAMPLE_CHARACTERS]

    def score(separator: str) -> int:
        rows = [row for row, _, _ in islice(_records([sample], separator), 200)]
        records = _split(rows, separator).to_pylist()
        widths = [len(cells) for cells in records if len(cells) > 1 or cells[0].strip()]
        split = Counter(width for width in widths if width > 1)
        if not split or (widths[0] == 1 and 2 * split.total() < len(widths)):
            return 0
        return split.total() + max(split.values())

    # One name above numbers such as 2,6 is a single column with decimal commas.
    name, *values = sample.strip().splitlines()[:200] or [""]
    lone = "," not in name and all(re.fullmatch(r"[-\d.]+,\d+|[^,]*", value) for value in values)
    # On a tie the comma loses: it is the likeliest inside a cell.
    best = max("\t;|" if lone else "\t;|,", key=score)
    if score(best):
        return best
    if suffix == ".txt" and score(" "):
        return " "
    _check_single(name, values)
    # A single column: any separator will do that leaves its cells whole.
    return "\t" if suffix == ".tsv" else ";" if "," in sample else ","


def _check_single(name: str, values: list[str]) -> None:
    """Refuse as one column what splits into several of numbers, each with a name."""
    rows = [value for value in values[:-1] or values if value.strip()]  # The last may be cut.
    for separator in " :~^":
        n_names = len(list(filter(None, name.split(separator))))
        fields = [list(filter(None, row.split(separator))) for row in rows]
        if rows and all(
            len(row) == n_names and sum(bool(NUMBER.fullmatch(cell)) for cell in row) > 1
            for row in fields
        ):
            raise MCRError(
                f"{rows[0]!r} may be one value or several. Pass --separator {separator!r} if that "
                "parts its columns, or --separator tab to read the file as one column."
            )
