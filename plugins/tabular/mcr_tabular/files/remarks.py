"""Tell source lines, comments and code fences from the records above them."""

import re

import numpy as np
import pandas as pd

from mcr_tabular.files.columns import MARKERS
from mcr_tabular.files.grid import Grid
from mcr_tabular.files.numbers import NUMBER

FOOTER_ROWS, COMPARED_ROWS = 100, 1000
TOTAL = re.compile(r"(?i)(grand )?totals?:?")
PLAIN = r"```|~~~|(?i:(data )?sources?|notes?): "
# Also a comment, a footnote, a database's "(12 rows)", or a lead such as "Exported by:".
REMARK = rf"{PLAIN}|[#*†©]|\([0-9]+ rows?|[^0-9:]{{1,30}}: "


def without_remarks(
    grid: Grid, rows: np.ndarray, used: np.ndarray, is_last: bool, notes: list[str]
) -> np.ndarray:
    """The rows that are records. `used` says which cells of the grid are not blank."""
    if not len(rows):
        return rows
    counts = used[rows].sum(axis=1)
    position = used[rows].any(axis=0).argmax()
    firsts = grid.text(position, rows).reset_index(drop=True)
    lengths = grid.cells.count(axis=1).to_numpy()[rows]
    lone = (counts == 1) & used[rows, position]
    is_short = lengths < np.median(lengths)
    marked = firsts.str.match(f"(?:{REMARK})").to_numpy()
    is_plain = firsts.str.match(f"(?:{PLAIN})").to_numpy()
    if position + 1 in grid.cells:
        # Prose has a space after a comma, where the records have none.
        is_spaced = grid.cells[position + 1].iloc[rows].str.startswith(" ").to_numpy()
        is_plain |= marked & is_spaced & (not is_spaced[~marked].any())
    if marked.mean() > 0.5 or (marked & ~(lone | is_short | is_plain)).any():
        marked = is_plain & lone  # Records, such as #12, have the other marks too.
    if counts.max() > 2:
        marked |= _are_headings(firsts, lone)

    end = len(rows)
    if is_last:
        # A remark has one cell, or a few more if it holds the separator.
        sparse = lone | is_short | (marked & is_plain)
        end = _footer_start(rows, firsts, sparse, marked, is_short & lone, counts.max() > 2)
        if end > 1 and _is_labelled_total(grid, rows[:end], used):
            end -= 1
    if end < len(rows):
        notes.append(f"From {grid.place(rows[end])} on are totals or remarks, not data.")
    elif is_last and lone[-1] and counts.max() > 2 and " " in firsts.iloc[-1]:
        notes.append(
            f"{firsts.iloc[-1]!r} on {grid.place(rows[-1])} stands alone, and is read as a record. "
            "If it is a remark, put a blank row above it."
        )
    is_comment = (marked & lone)[:end] & (counts.max() > 1)
    if is_comment.any():
        first = grid.place(rows[is_comment.argmax()])
        notes.append(f"Remarks among the rows, such as {first}, are not read as data.")
    return rows[:end][~is_comment]


def _are_headings(firsts: pd.Series, lone: np.ndarray, *, usual: float = 0.9) -> np.ndarray:
    """Words that stand alone where the records have a number, a date or a code such as P017."""
    found = np.zeros(len(lone), bool)
    if lone.any() and firsts[~lone & (firsts != "")].str.contains("[0-9]").mean() >= usual:
        words = firsts[lone]
        found[lone] = ~words.str.contains("[0-9]") & ~words.isin(MARKERS) & (words.str.len() > 1)
    return found


def _footer_start(
    rows: np.ndarray,
    firsts: pd.Series,
    sparse: np.ndarray,
    marked: np.ndarray,
    is_bare: np.ndarray,
    is_wide: bool,
) -> int:
    """The first of the closing sparse rows that is unlike the records."""
    if sparse.all():  # One column, in which only a mark tells.
        sparse = marked
    start, earliest = len(rows), max(len(rows) - FOOTER_ROWS, 1)
    while start > earliest and sparse[start - 1] and not NUMBER.fullmatch(firsts[start - 1]):
        start -= 1
    most_spaces = firsts[:start].tail(COMPARED_ROWS).str.count(" ").max()
    for row in range(start, len(rows)):
        first = firsts[row]
        spaces, after_blank = first.count(" "), rows[row] - rows[row - 1] > 1
        # In a narrow table, a name with nothing beside it is a common record.
        is_prose = is_wide and spaces > (0 if after_blank else most_spaces)
        lacks_separators = is_bare[row] and spaces and not is_bare[:start].any()
        if marked[row] or is_prose or lacks_separators:
            return row
    return len(rows)


def _is_labelled_total(grid: Grid, rows: np.ndarray, used: np.ndarray) -> bool:
    """Whether the last row says that it is a total, though its arithmetic may not show it.

    Where other rows have the same label, it is a level like `male` and `female`.
    """
    labels = grid.text(used[rows[-1]].argmax(), rows[-COMPARED_ROWS:])
    return bool(TOTAL.fullmatch(labels.iloc[-1]) and (labels == labels.iloc[-1]).sum() == 1)
