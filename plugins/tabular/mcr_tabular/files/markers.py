"""Whether a word such as NA marks a gap in a column of text, or is one of its values.

A file has one way to spell a gap. Its columns of numbers show which, since no word is a number.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import chain

import pandas as pd

from mcr_core import MCRError
from mcr_tabular.schema.decisions import flag

#: What programs write for a gap, and nobody means as a value.
CERTAIN = frozenset(
    {"", "<NA>", "NaN", "nan", "-nan", "NaT", "\\N"}
    | {"#N/A", "#NULL!", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!"}
)
#: These are also a continent, an answer, an airport and a surname. "None" and "Na" are no markers
#: at all: they are an answer and an element.
DOUBTFUL = frozenset({"NA", "N/A", "n/a", "N/a", "NAN", "null", "Null", "NULL"})
ABBREVIATION = "[A-Z]{2,5}"


class Verdict(Enum):
    """What a doubtful word is, in one column."""

    GAP = auto()
    VALUE = auto()
    VALUE_IF_QUOTED = auto()  # as R writes the text "NA" beside a missing value
    UNKNOWN = auto()


@dataclass
class TextColumn:
    """What the parts of a file have shown of one column."""

    bare: set[str] = field(default_factory=set)  #: its doubtful words without quotes
    quoted: set[str] = field(default_factory=set)  #: and those with quotes
    has_values: bool = False
    has_certain_gaps: bool = False
    all_abbreviations: bool = True  #: so that NA would not stand out among them
    all_quoted: bool = True
    all_distinct: bool = True  #: as in identifiers and remarks, which are never filled


@dataclass
class Markers:
    """Gathers the evidence from each part that is read. A later part can change a verdict."""

    #: How gaps are spelled where that is beyond doubt; and which of those stand without quotes.
    spellings: set[str] = field(default_factory=set)
    bare_spellings: set[str] = field(default_factory=set)
    columns: dict[str, TextColumn] = field(default_factory=dict)
    numeric: set[str] = field(default_factory=set)  #: though a part of one may have only gaps

    def note_numbers(self, name: str, gaps: pd.Series, is_quoted: Callable[[], pd.Series]) -> None:
        """Note how a column of numbers, dates or booleans spells its `gaps`."""
        self.numeric.add(name)
        found = set(gaps.unique())
        self.spellings |= found
        if (found & DOUBTFUL) - self.bare_spellings:
            self.bare_spellings |= set(gaps[~is_quoted()[gaps.index]].unique())

    def note_bare_numbers(self, name: str, gaps: set[str]) -> None:
        """As `note_numbers`, for a column that has no quotes."""
        self.numeric.add(name)
        self.spellings |= gaps
        self.bare_spellings |= gaps

    def note_text(self, name: str, cells: pd.Series, gaps: pd.Series, is_quoted: pd.Series) -> None:
        """Note a column of text. `gaps` has its cells that are certain gaps, or doubtful words."""
        column = self.columns.setdefault(name, TextColumn())
        is_doubtful = gaps.isin(DOUBTFUL)
        column.bare |= set(gaps[is_doubtful & ~is_quoted[gaps.index]].unique())
        column.quoted |= set(gaps[is_doubtful & is_quoted[gaps.index]].unique())
        column.has_certain_gaps |= not is_doubtful.all()
        values = cells.drop(gaps.index)
        levels = pd.Series(values.unique())
        column.has_values |= len(values) > 0
        is_abbreviation = levels.str.fullmatch(ABBREVIATION) & (levels != "YES")
        column.all_abbreviations &= bool(is_abbreviation.all())
        column.all_quoted &= bool(is_quoted[values.index].all())
        column.all_distinct &= len(levels) > max(len(values) / 2, 10) or values.empty

    def kept(self) -> dict[tuple[str, str], Verdict]:
        """The verdict on each column's words that are not simply gaps."""
        words = {name: column.bare | column.quoted for name, column in self.columns.items()}
        n_columns = Counter(chain.from_iterable(words.values()))
        # Empty remarks say nothing of how the file spells a gap.
        has_other_gaps = bool(self.spellings) or any(
            column.has_certain_gaps and column.has_values and not column.all_distinct
            for column in self.columns.values()
        )
        verdicts = {
            (name, word): self._verdict(name, word, has_other_gaps, n_columns[word])
            for name in words
            for word in sorted(words[name])
        }
        return {key: verdict for key, verdict in verdicts.items() if verdict != Verdict.GAP}

    def conclude(self, left: Callable[[str], bool]) -> list[str]:
        """Give notes on the words that are values, and refuse one that the file cannot explain.

        Columns that would not be filled, such as those for which `left` is true, are skipped.
        """
        notes = []
        for (name, word), verdict in self.kept().items():
            column = self.columns[name]
            if left(name) or (column.all_distinct and column.has_values):
                continue
            if verdict == Verdict.UNKNOWN:
                raise MCRError(
                    f"In column {name!r}, {word} may be a value or mark a gap, and the file does "
                    f"not show which. Pass {flag('--na', name, word)} if it is a gap, or "
                    f"{flag('--not-na', name, word)} if it is a value."
                )
            if word in column.quoted or verdict == Verdict.VALUE:
                notes.append(kept_note(name, word))
        return notes

    def for_new_data(self) -> list[str]:
        """As COLUMN=WORD, the file's words for a gap, which a few new rows could not show again.

        A column of abbreviations is judged afresh, since NA may be a new one.
        """
        kept = self.kept()
        return [
            f"{name}={word}"
            for name, column in self.columns.items()
            if column.has_values and not column.all_abbreviations
            for word in sorted((self.spellings & DOUBTFUL) | column.bare)
            if (name, word) not in kept
        ]

    def _verdict(self, name: str, word: str, has_other_gaps: bool, n_columns: int) -> Verdict:
        """Judge a word in one column. `n_columns` columns of text have that word."""
        column = self.columns[name]
        if not column.has_values:  # Unless all rows are of North America, the column is empty.
            is_region = word == "NA" and self.spellings == {""} and name not in self.numeric
            return Verdict.VALUE if is_region else Verdict.GAP
        if word in column.quoted and word in column.bare | self.bare_spellings:
            return Verdict.VALUE_IF_QUOTED
        if word not in column.quoted and column.all_quoted:
            return Verdict.GAP
        fits_in = column.all_abbreviations and word.isalpha() and word != "NULL" and word.isupper()
        if word in self.spellings:
            return Verdict.UNKNOWN if fits_in else Verdict.GAP
        if not has_other_gaps:
            return Verdict.UNKNOWN if fits_in or n_columns == 1 else Verdict.GAP
        # The file spells its gaps in another way. Whoever typed several, or this column's, may
        # have used one more.
        is_mixed = column.has_certain_gaps or len(self.spellings) > 1
        return Verdict.UNKNOWN if is_mixed and not fits_in else Verdict.VALUE


def kept_note(name: str, word: str) -> str:
    """The note that tells the user of a word that is read as a value."""
    return (
        f"In column {name!r}, {word} is read as a value, since the file marks its gaps in another "
        f"way. If it is a gap, pass {flag('--na', name, word)}."
    )
