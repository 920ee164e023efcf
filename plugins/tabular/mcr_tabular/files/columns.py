"""Find a column's gaps, and decide whether it holds numbers, booleans or strings."""

import re
import shlex
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

import pandas as pd
import pyarrow as pa

from mcr_core import MCRError
from mcr_tabular.files import numbers

# "None" and "Na" are absent on purpose: they are an answer and an element.
MARKERS = frozenset(
    {"", "NA", "N/A", "n/a", "N/a", "<NA>", "NaN", "nan", "NAN", "-nan", "NaT", "\\N"}
    | {"null", "Null", "NULL", "#N/A", "#NULL!", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!"}
)
DATE_NAME = re.compile(r"(?i:(^|[\W_])(date|datum|dob|day|time)|date$)|[a-z]Date")
EARLIEST, LATEST = 10_000, 60_000  # Days since 1900, as spreadsheets count: 1927 to 2064.


@dataclass
class ColumnReader:
    na: Sequence[str]
    decimal: str
    place: Callable[[int], str]
    notes: list[str]
    left_columns: Collection[str] = ()
    coded: set[str] = field(default_factory=set)  # Columns in which NA proved to be a value.

    @property
    def numeric_codes(self) -> pd.Series:
        codes = pd.Series([code.replace(",", ".") for code in self.na], dtype=object)
        return pd.to_numeric(codes, errors="coerce").dropna()

    def read(self, name: str, cells: pd.Series, as_text: bool) -> pd.Series:
        """Type a column of stripped strings."""
        cells = cells.mask(cells.isin([*(MARKERS - {"NA"}), *self.na]))
        cells = self._mask_na_unless_code(name, cells)
        is_usual = self.decimal == "." and not (as_text or self.na or DATE_NAME.search(name))
        if is_usual and (floats := numbers.bare_floats(cells)) is not None:
            return floats
        digits = numbers.standardise(cells, self.decimal)
        floats = numbers.to_floats(digits)
        if (is_code := floats.isin(self.numeric_codes)).any():
            cells, digits, floats = (part.mask(is_code) for part in (cells, digits, floats))

        self._note_doubts(name, cells, floats, as_text or digits.count() < cells.count())
        if as_text or cells.str.fullmatch(r"0[0-9]+").any():
            return cells
        if digits.count() < cells.count():
            if cells.str.fullmatch("(?i:true|false)").sum() == cells.count():
                return (cells.str.lower() == "true").astype("boolean").mask(cells.isna())
            if name not in self.left_columns:
                self._check_strays(name, cells[digits.isna()].dropna(), floats.dropna())
            return cells
        if not digits.count() or digits.str.contains(r"[^-0-9]").any():
            return floats
        try:
            integers = pa.array(digits).cast(pa.int64())
        except pa.ArrowInvalid:  # Too long for int64, so an ID.
            return cells
        return pd.Series(pd.Int64Dtype().__from_arrow__(integers), cells.index)

    def _mask_na_unless_code(self, name: str, cells: pd.Series) -> pd.Series:
        # Overwriting Namibia does more harm than leaving a gap and saying so.
        if name in self.coded or not (is_na := cells == "NA").any():
            return cells
        others = cells[~is_na].dropna()
        if others.empty or not others.str.fullmatch("[A-Z][A-Z]").all():
            return cells.mask(is_na)
        self.coded.add(name)
        self.notes.append(
            f"Column {name!r} holds two-letter codes, so its NA is read as one of them. "
            "If it marks a gap, pass --na NA."
        )
        return cells

    def _note_doubts(self, name: str, cells: pd.Series, floats: pd.Series, is_text: bool) -> None:
        """Spellings that may mean something other than what they are read as."""
        if is_text:
            dotted = cells[cells.str.endswith(".")].head(numbers.SAMPLE_CELLS)
            for twin in cells[cells.isin(list(dotted.str[:-1].unique()))].head(1):
                self.notes.append(
                    f"Column {name!r} has both {twin!r} and {twin + '.'!r}, which are read as "
                    "different values. If they are one, spell them alike."
                )
        elif cells.str.endswith("-").any():
            self.notes.append(
                f"Column {name!r} has a minus sign after some numbers, which are read as negative."
            )
        elif DATE_NAME.search(name) and floats.min() >= EARLIEST and floats.max() <= LATEST:
            self.notes.append(
                f"Column {name!r} looks like a spreadsheet's serial dates, but is read as numbers. "
                "If it holds dates, format it as dates and save the file again."
            )

    def _check_strays(self, name: str, words: pd.Series, values: pd.Series) -> None:
        """Refuse a column that is numbers but for a few words."""
        own, other = numbers.pattern(self.decimal), numbers.pattern(".,".strip(self.decimal))
        if words.str.fullmatch(other).all() and not words.str.fullmatch(own).any():
            raise MCRError(
                f"The decimal mark is {self.decimal!r}, but column {name!r} has {words.iloc[0]!r} "
                f"on {self.place(words.index[0])}. Spell all numbers alike, or pass --leave "
                f"{shlex.quote(name)} to leave the column as it is."
            )
        if values.empty:
            return
        n_words, n_values, n_cells = words.nunique(), values.nunique(), len(words) + len(values)
        only_signs = not words.str.contains(r"[0-9A-Za-z]").any()
        few = (n_words <= 5 and (n_values > n_words or only_signs)) or len(words) <= n_cells / 10
        # A few levels that each recur, such as 0, 1, 2 and 3+, are categories.
        levels = not only_signs and n_values <= 10 and words.value_counts().min() >= 5
        word = words.iloc[0]
        found = f"Column {name!r} holds numbers, but {self.place(words.index[0])} has {word!r}"
        if few and not levels:
            raise MCRError(
                f"{found}. Correct it, pass --na {shlex.quote(word)} if it marks a gap, or pass "
                f"--leave {shlex.quote(name)} to leave the column as it is."
            )
        if few or len(values) > len(words):
            self.notes.append(f"{found}, so it is read as text. If that marks a gap, pass --na.")
