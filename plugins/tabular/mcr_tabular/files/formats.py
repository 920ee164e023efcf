"""Which files are read and written, and how large they may be."""

from pathlib import Path

from mcr_core import MCRError

TEXT = (".csv", ".tsv", ".txt")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
LABELLED = (".dta", ".sav", ".zsav", ".sas7bdat", ".xpt")
READABLE = (*TEXT, ".parquet", *WORKBOOKS, *LABELLED)
WRITABLE = (*TEXT, ".parquet", ".xlsx", *LABELLED)

MAX_BYTES, MAX_CELLS, MAX_COLUMNS = 2_000_000_000, 200_000_000, 25_000
IN_PARTS = 1000  # How many times larger a file may be if it is read in parts.
PART_CELLS = 2_000_000
MIN_PART_ROWS = 5000  # Each column of each part has a fixed cost, which fewer rows do not repay.


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def format_of(path: Path, allowed: tuple[str, ...] = READABLE) -> str:
    """The suffix that names the file's format: ".csv" for "data.CSV.gz"."""
    suffix = (path.with_suffix("") if is_gzipped(path) else path).suffix.lower()
    if suffix not in (TEXT if is_gzipped(path) else allowed):
        raise MCRError(
            f"The name must end in one of {', '.join(allowed)}; the first three may add .gz."
        )
    return suffix


def check_size(*, n_bytes: int = 0, n_cells: int = 0, in_parts: bool = False) -> None:
    most_bytes, most_cells = (limit * IN_PARTS**in_parts for limit in (MAX_BYTES, MAX_CELLS))
    if n_bytes > most_bytes or n_cells > most_cells:
        raise MCRError(
            f"It is past the limit of {most_cells:,} cells or {most_bytes:,} bytes uncompressed. "
            "Fit a model on a part of it, and apply that model to each part."
        )


def check_width(n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise MCRError(
            f"Its {n_columns:,} columns are more than the limit of {MAX_COLUMNS:,}. "
            "Fill related columns in separate files."
        )


def part_rows(width: int) -> int:
    return max(PART_CELLS // width, MIN_PART_ROWS)
