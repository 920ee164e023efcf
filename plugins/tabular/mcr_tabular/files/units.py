"""The rows that a logger writes between the header and the data: units, and how it sampled."""

import re

import numpy as np

from mcr_tabular.files.columns import MARKERS
from mcr_tabular.files.grid import CellGrid
from mcr_tabular.files.numbers import NUMBER

#: What no word for a missing or an undetected value looks like.
UNIT = re.compile(
    r"[\[(].*[\])]|.*[%°µ].*|(?i:deg.*)|[A-Za-z]{2,}.?-\d.*|\w+/\w{2,}.*|m/s|"
    r"[kmM]?(?:Wh?|V|A|g|m|s|Pa|bar|Hz)|cm|hPa|K|C|pp[mb]|rpm|min|years?|days?"
)


def is_toa5(grid: CellGrid, first_row: int) -> bool:
    """Campbell's format has a line on the logger, the header, the units, and the processing."""
    return grid.text(0, slice(first_row, first_row + 1)).item() == "TOA5"


def holds_units(grid: CellGrid, rows: np.ndarray, *, n_compared: int = 100) -> bool:
    """Whether the first of these rows has no number or date, but a unit above some numbers."""
    columns = [text.tolist() for text in grid.texts(rows[: n_compared + 1])]
    if len(rows) < 2 or any(re.match(r"[<>=+-]*\s*\.?\d(?!/)", column[0]) for column in columns):
        return False
    for first, *cells in columns:
        is_number = [bool(NUMBER.fullmatch(cell)) for cell in cells if cell not in MARKERS]
        if first not in MARKERS and UNIT.fullmatch(first) and 2 * sum(is_number) > len(is_number):
            return True
    return False
