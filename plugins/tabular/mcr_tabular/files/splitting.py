"""Split delimited text into rows and cells, and find its separator.

CSV libraries drop what must be written back (quotes, padding, line ends, the length of short
rows), so records are matched here with a regular expression.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

import pyarrow as pa
import pyarrow.compute as pc

from mcr_core import MCRError
from mcr_tabular.files.grid import QUOTED
from mcr_tabular.files.numbers import NUMBER

#: A quote that is still open after so many characters is taken for an ordinary one.
MAX_QUOTED = 1_000_000
#: A row of more characters is refused.
MAX_RECORD = 100_000_000
#: The separator is chosen on the start of a file: so many rows, within so many characters.
SAMPLE_ROWS = 200
SAMPLE_CHARACTERS = 200_000

#: A row: its cells, or its text if that has no quotes; how many lines it spans; and its line end.
#: There may be millions, and a plain tuple is quicker to make than a named one.
Record = tuple[list[str] | str, int, str]


def split_records(chunks: Iterable[str], separator: str) -> Iterator[Record]:
    """The rows of a text that comes in chunks, which may end anywhere."""
    mark = re.escape(separator)
    padding = "" if separator == " " else " *"
    # Quotes that do not enclose a whole cell, as in 5" nails, are ordinary characters.
    cell = rf"{padding}{QUOTED}{padding}(?![^{mark}\r\n])|[^{mark}\r\n]*"
    record = rf'(?:([^"\r\n]*+)|((?:{cell})(?:{mark}(?:{cell}))*))(\r\n|\n|\r|\Z)'
    find_cells = re.compile(f"({cell}){mark}").findall
    text = ""
    for chunk in chain(chunks, [None]):  # None stands for the end of the file.
        if len(text) > MAX_RECORD:
            raise MCRError(f"A row is longer than {MAX_RECORD:,} characters. Is this a table?")
        text += chunk or ""
        # What lies near the end may belong to a cell that the next chunk completes.
        safe_end = len(text) if chunk is None else len(text) - MAX_QUOTED
        for match in re.finditer(record, text):
            if match.end() > safe_end:
                text = text[match.start() :]
                break
            without_quotes, with_quotes, line_end = match.groups()
            if with_quotes:
                yield find_cells(with_quotes + separator), 1 + with_quotes.count("\n"), line_end
            elif without_quotes or line_end:
                yield without_quotes, 1, line_end


def split_cells(records: Sequence[Record], separator: str) -> pa.ListArray:
    """The cells of each row, with their quotes and padding."""
    rows = [row for row, _, _ in records]
    if all(isinstance(row, str) for row in rows):
        return pc.split_pattern(pa.array(rows, pa.large_string()), separator)
    cells = [row.split(separator) if isinstance(row, str) else row for row in rows]
    return pa.array(cells, pa.list_(pa.large_string()))


def find_separator(text: str, suffix: str) -> str:
    """The separator that splits the most records, and splits them the most evenly."""
    sample = text[:SAMPLE_CHARACTERS]
    header, *lines = sample.strip().splitlines()[:SAMPLE_ROWS] or [""]
    # One name above numbers such as 2,6 is a single column with decimal commas.
    commas_are_decimal = "," not in header and all(
        re.fullmatch(r"[-\d.]+,\d+|[^,]*", line) for line in lines
    )
    # On a tie the comma loses: it is the likeliest inside a cell.
    candidates = "\t;|" if commas_are_decimal else "\t;|,"
    scores = {separator: _score(sample, separator) for separator in candidates}
    best = max(scores, key=lambda separator: scores[separator])
    if scores[best]:
        return best
    if suffix == ".txt" and _score(sample, " "):
        return " "

    _check_single_column(header, lines)
    # Any separator will do that leaves its cells whole.
    if suffix == ".tsv":
        return "\t"
    return ";" if "," in sample else ","


def _score(sample: str, separator: str) -> int:
    """The number of rows that the separator splits, plus the most that it splits alike."""
    records = list(islice(split_records([sample], separator), SAMPLE_ROWS))
    rows = split_cells(records, separator).to_pylist()
    widths = [len(cells) for cells in rows if len(cells) > 1 or cells[0].strip()]
    n_rows_by_width = Counter(width for width in widths if width > 1)
    n_split = n_rows_by_width.total()
    if not n_split or (widths[0] == 1 and 2 * n_split < len(widths)):
        return 0
    return n_split + max(n_rows_by_width.values())


def _check_single_column(header: str, lines: list[str]) -> None:
    """Refuse as one column what an unusual separator splits into named columns of numbers."""
    whole_lines = lines[:-1] or lines  # The sample may end within its last line.
    rows = [line for line in whole_lines if line.strip()]
    if not rows:
        return
    for separator in " :~^":
        n_names = len(_fields(header, separator))
        if all(_is_numeric_row(_fields(row, separator), n_names) for row in rows):
            raise MCRError(
                f"{rows[0]!r} may be one value or several. Pass --separator {separator!r} if that "
                "separates its columns, or --separator tab to read the file as one column."
            )


def _fields(line: str, separator: str) -> list[str]:
    return [field for field in line.split(separator) if field]


def _is_numeric_row(fields: list[str], n_names: int) -> bool:
    n_numbers = sum(bool(NUMBER.fullmatch(field)) for field in fields)
    return len(fields) == n_names and n_numbers > 1
