"""Tell source lines, comments and code fences from the records above them."""

import re

import numpy as np
import pandas as pd

from mcr_tabular.files.columns import MARKERS
from mcr_tabular.files.grid import CellGrid
from mcr_tabular.files.numbers import NUMBER

#: The longest footer.
FOOTER_ROWS = 100
#: The records that a closing row is compared with.
COMPARED_ROWS = 1000
TOTAL = re.compile(r"(?i)(grand )?totals?:?")
#: How only a remark starts: with a code fence, "Source: " or "Note: ".
CERTAIN_START = r"```|~~~|(?i:(data )?sources?|notes?): "
#: Also a comment, a footnote, a database's "(12 rows)", or a lead such as "Exported by:".
POSSIBLE_START = rf"{CERTAIN_START}|[#*†©]|\([0-9]+ rows?|[^0-9:]{{1,30}}: "


def without_remarks(
    grid: CellGrid, rows: np.ndarray, used: np.ndarray, is_last: bool, notes: list[str]
) -> np.ndarray:
    """The rows that are records. `used` says which cells of the grid are not blank."""
    if not len(rows):
        return rows
    n_values = used[rows].sum(axis=1)
    is_wide = n_values.max() > 2
    first_column = used[rows].any(axis=0).argmax()
    firsts = grid.text(first_column, rows).reset_index(drop=True)
    # A lone row has a value in its first cell only. A short one also lacks separators.
    is_lone = (n_values == 1) & used[rows, first_column]
    n_cells = grid.cells.count(axis=1).to_numpy()[rows]
    is_short = n_cells < np.median(n_cells)

    is_marked = firsts.str.match(f"(?:{POSSIBLE_START})").to_numpy()
    is_certain = firsts.str.match(f"(?:{CERTAIN_START})").to_numpy()
    if first_column + 1 in grid.cells:
        # Prose has a space after a comma, where the records have none.
        is_spaced = grid.cells[first_column + 1].iloc[rows].str.startswith(" ").to_numpy()
        if not is_spaced[~is_marked].any():
            is_certain |= is_marked & is_spaced
    is_full_record = ~(is_lone | is_short | is_certain)
    if is_marked.mean() > 0.5 or (is_marked & is_full_record).any():
        is_marked = is_certain & is_lone  # Records, such as #12, have the other marks too.
    if is_wide:
        is_marked |= _are_headings(firsts, is_lone)

    end = len(rows)
    if is_last:
        # A remark has one cell, or a few more if it holds the separator.
        is_sparse = is_lone | is_short | (is_marked & is_certain)
        end = _footer_start(rows, firsts, is_sparse, is_marked, is_short & is_lone, is_wide)
        if end > 1 and _is_labelled_total(grid, rows[:end], used):
            end -= 1
    if end < len(rows):
        notes.append(f"From {grid.place(rows[end])} on, the rows are totals or remarks, not data.")
    elif is_last and is_lone[-1] and is_wide and " " in firsts.iloc[-1]:
        notes.append(
            f"{firsts.iloc[-1]!r} on {grid.place(rows[-1])} stands alone, and is read as a record. "
            "If it is a remark, put a blank row above it."
        )

    # In a table of one column every row is lone, so that shows nothing.
    is_comment = (is_marked & is_lone)[:end] & (n_values.max() > 1)
    if is_comment.any():
        first = grid.place(rows[is_comment.argmax()])
        notes.append(f"Remarks among the rows, such as {first}, are not read as data.")
    return rows[:end][~is_comment]


def _are_headings(firsts: pd.Series, is_lone: np.ndarray, *, min_share: float = 0.9) -> np.ndarray:
    """Which rows are a lone word, where the records start with a number, a date or a code.

    At least `min_share` of the records must have a digit there, as P017 has.
    """
    found = np.zeros(len(is_lone), bool)
    if not is_lone.any():
        return found
    records = firsts[~is_lone & (firsts != "")]
    if records.str.contains("[0-9]").mean() >= min_share:
        words = firsts[is_lone]
        found[is_lone] = ~words.str.contains("[0-9]") & ~words.isin(MARKERS) & (words.str.len() > 1)
    return found


def _footer_start(
    rows: np.ndarray,
    firsts: pd.Series,
    is_sparse: np.ndarray,
    is_marked: np.ndarray,
    is_bare: np.ndarray,
    is_wide: bool,
) -> int:
    """Where the footer starts among `rows`, or their number if there is none.

    That is the first of the closing sparse rows that is unlike the records. A bare row is one
    value with no separators after it.
    """
    if is_sparse.all():  # In a single column, only a mark shows a remark.
        is_sparse = is_marked
    earliest = max(len(rows) - FOOTER_ROWS, 1)
    start = len(rows)
    while start > earliest and is_sparse[start - 1] and not NUMBER.fullmatch(firsts[start - 1]):
        start -= 1

    most_spaces = firsts[:start].tail(COMPARED_ROWS).str.count(" ").max()
    for row in range(start, len(rows)):
        n_spaces = firsts[row].count(" ")
        follows_blank = rows[row] - rows[row - 1] > 1
        # In a narrow table, a name with nothing beside it is a common record.
        is_prose = is_wide and n_spaces > (0 if follows_blank else most_spaces)
        lacks_separators = is_bare[row] and n_spaces and not is_bare[:start].any()
        if is_marked[row] or is_prose or lacks_separators:
            return row
    return len(rows)


def _is_labelled_total(grid: CellGrid, rows: np.ndarray, used: np.ndarray) -> bool:
    """Whether the last row says that it is a total, though its arithmetic may not show it.

    Where other rows have the same label, it is a level like `male` and `female`.
    """
    labels = grid.text(used[rows[-1]].argmax(), rows[-COMPARED_ROWS:])
    return bool(TOTAL.fullmatch(labels.iloc[-1]) and (labels == labels.iloc[-1]).sum() == 1)
