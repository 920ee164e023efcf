"""Which files are read and written, and how large they may be."""

from pathlib import Path

from mcr_core import MCRError

TEXT = (".csv", ".tsv", ".txt", ".dat")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
LABELLED = (".dta", ".sav", ".zsav", ".sas7bdat", ".xpt")
READABLE = (*TEXT, ".parquet", *WORKBOOKS, *LABELLED)
WRITABLE = (*TEXT, ".parquet", ".xlsx", *LABELLED)

#: The largest file, once uncompressed, and the largest table that are read into memory.
MAX_BYTES = 2_000_000_000
MAX_CELLS = 200_000_000
#: How many times larger a file may be if it is read in parts.
IN_PARTS = 1000
#: The widest table, however it is read.
MAX_COLUMNS = 25_000
#: The size of a part.
PART_CELLS = 2_000_000
#: Each column of each part has a fixed cost, which fewer rows do not repay.
MIN_PART_ROWS = 5000


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def format_of(path: Path, allowed: tuple[str, ...] = READABLE) -> str:
    """The suffix that names the file's format: ".csv" for "data.CSV.gz"."""
    suffix = (path.with_suffix("") if is_gzipped(path) else path).suffix.lower()
    if suffix not in (TEXT if is_gzipped(path) else allowed):
        raise MCRError(
            f"The name must end in one of {', '.join(allowed)}. A text file may also have .gz "
            "after that."
        )
    return suffix


def check_size(*, n_bytes: int = 0, n_cells: int = 0, in_parts: bool = False) -> None:
    """Refuse a file that is too large to read."""
    factor = IN_PARTS if in_parts else 1
    most_bytes = MAX_BYTES * factor
    most_cells = MAX_CELLS * factor
    if n_bytes > most_bytes or n_cells > most_cells:
        raise MCRError(
            f"It is past the limit of {most_cells:,} cells or {most_bytes:,} bytes uncompressed. "
            "Split it into smaller files, fit a model on one, and apply that model to each."
        )


def check_width(n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise MCRError(
            f"Its {n_columns:,} columns are more than the limit of {MAX_COLUMNS:,}. "
            "Fill related columns in separate files."
        )


def part_rows(width: int) -> int:
    """The number of rows in each part of a table with `width` columns."""
    return max(PART_CELLS // width, MIN_PART_ROWS)
