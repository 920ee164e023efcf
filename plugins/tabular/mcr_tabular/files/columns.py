"""Find a column's gaps, and decide whether it holds numbers, booleans or strings."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa

from mcr_core import MCRError
from mcr_tabular.files import numbers
from mcr_tabular.files.given_codes import GivenCodes
from mcr_tabular.files.markers import CERTAIN, DOUBTFUL, Markers, kept_note
from mcr_tabular.schema.decisions import flag
from mcr_tabular.schema.declared import Kind
from mcr_tabular.schema.words import DATE_OR_TIME

MARKERS = CERTAIN | DOUBTFUL


@dataclass
class ColumnReader:
    """Turns a file's columns into typed series, in which every mark of a gap is NaN."""

    codes: GivenCodes
    decimal: str
    place: Callable[[int], str]  #: says where a row is in the file, such as "line 12"
    notes: list[str]  #: for the user; the reader adds to them
    markers: Markers = field(default_factory=Markers)

    def read(
        self, name: str, cells: pd.Series, as_text: bool, is_quoted: Callable[[], pd.Series]
    ) -> pd.Series:
        """Type a sheet's column of stripped strings, with every marker as a gap for now.

        Once all columns have been read, `markers.kept` says which are values after all.
        """
        given = self.codes.words(name)
        real = self.codes.declared.real_values(name)
        marks = [*(MARKERS - set(real)), *given]
        column = self._typed(name, cells.mask(cells.isin(marks)), as_text)
        gaps = cells[column.isna()]
        is_measured = self.codes.declared.kind(name) == Kind.MEASUREMENT
        if is_measured or (column.count() and not _is_words(column)):
            self.markers.note_numbers(name, gaps, is_quoted)
        else:
            # A marker that the user has named is in no doubt.
            self.markers.note_text(name, cells, gaps.mask(gaps.isin(given), ""), is_quoted())
        return column

    def read_stored(self, name: str, cells: pd.Series) -> pd.Series:
        """The text of a format with a null of its own, where a word such as NA is a value."""
        real = self.codes.declared.real_values(name)
        marks = [*(CERTAIN - set(real)), *self.codes.words(name)]
        cells = cells.mask(cells.isin(marks))
        if not self.codes.is_left(name):
            for word in cells[cells.isin(list(DOUBTFUL - set(real)))].unique():
                note = kept_note(name, word)
                if note not in self.notes:
                    self.notes.append(note)
        return self._typed(name, cells, as_text=True)

    def without_codes(self, name: str, series: pd.Series) -> pd.Series:
        """A column of numbers, with a gap for each code."""
        if not self.codes:
            return series
        precision = np.float32 if series.dtype == np.float32 else float
        values = series.to_numpy(precision, na_value=np.nan)
        return series.mask(np.isin(values, self.codes.numbers(name, values)))

    def _typed(self, name: str, cells: pd.Series, as_text: bool) -> pd.Series:
        """The cells as integers, floats, booleans or strings, with the numeric codes as gaps."""
        bare = numbers.bare_floats(cells) if self.decimal == "." and not as_text else None
        if bare is not None:
            column = self.without_codes(name, bare)
            if column.count() == bare.count():  # Otherwise what is left may be whole numbers.
                return column
        if as_text and not self.codes:
            return cells

        kind = self.codes.declared.kind(name)
        digits = numbers.standardise(cells, self.decimal)
        floats = numbers.to_floats(digits)
        has_leading_zeros = kind != Kind.MEASUREMENT and cells.str.fullmatch(r"0[0-9]+").any()
        stays_text = as_text or has_leading_zeros
        if self.codes:
            is_text = stays_text or 2 * digits.count() <= cells.count()
            found = self.codes.numbers(name, floats.to_numpy(), cells if is_text else None)
            is_code = floats.isin(found)
            cells = cells.mask(is_code)
            digits = digits.mask(is_code)
            floats = floats.mask(is_code)
        if stays_text:
            return cells

        has_words = digits.count() < cells.count()
        if has_words:
            if cells.str.fullmatch("(?i:true|false)").sum() == cells.count():
                return (cells.str.lower() == "true").astype("boolean").mask(cells.isna())
            if not self.codes.is_left(name) and kind in (None, Kind.MEASUREMENT):
                self._check_strays(name, cells[digits.isna()].dropna(), floats.dropna())
            return cells

        if cells.str.endswith("-").any():
            self.notes.append(
                f"Column {name!r} has a minus sign after some numbers, which are read as negative."
            )
        if not digits.count() or digits.str.contains(r"[^-0-9]").any():
            return floats
        try:
            integers = pa.array(digits).cast(pa.int64())
        except pa.ArrowInvalid:  # Too long for int64, so an identifier.
            return cells
        return pd.Series(pd.Int64Dtype().__from_arrow__(integers), cells.index)

    def _check_strays(self, name: str, words: pd.Series, values: pd.Series) -> None:
        """Refuse a column that is numbers but for a few words."""
        this_mark = numbers.pattern(self.decimal)
        other_mark = numbers.pattern("," if self.decimal == "." else ".")
        if words.str.fullmatch(other_mark).all() and not words.str.fullmatch(this_mark).any():
            raise MCRError(
                f"The decimal mark is {self.decimal!r}, but column {name!r} has {words.iloc[0]!r} "
                f"on {self.place(words.index[0])}. Spell all numbers alike, or pass --leave "
                f"{shlex.quote(name)} to leave the column as it is."
            )
        if values.empty:
            return
        n_words = words.nunique()
        n_values = values.nunique()
        only_signs = not words.str.contains(r"[0-9A-Za-z]").any()
        few_kinds = n_words <= 5 and (n_values > n_words or only_signs)
        are_few = few_kinds or len(words) <= (len(words) + len(values)) / 10
        # A few levels that each recur, such as 0, 1, 2 and 3+, are categories.
        are_levels = not only_signs and n_values <= 10 and words.value_counts().min() >= 5
        word = words.iloc[0]
        found = f"Column {name!r} holds numbers, but {self.place(words.index[0])} has {word!r}"
        if are_few and not are_levels:
            if words.index.max() < values.index.min():
                found += " (if that row holds units, delete it)"
            raise MCRError(
                f"{found}. Correct it, pass --na {shlex.quote(word)} if it marks a gap, "
                f"{flag('--kind', name, Kind.CATEGORY)} if they are all labels, or --leave "
                f"{shlex.quote(name)} to leave the column as it is."
            )
        if (are_few or len(values) > len(words)) and not self.codes.declared.is_real(name, word):
            self.notes.append(f"{found}, so it is read as text. If that marks a gap, pass --na.")


def _is_words(column: pd.Series) -> bool:
    """Whether a column is text, other than dates or numbers, among which NA is no value."""
    if not pd.api.types.is_string_dtype(column.dtype):
        return False
    some = column.dropna().head(20)
    return not all(DATE_OR_TIME.search(text) or numbers.NUMBER.fullmatch(text) for text in some)
