"""The codes for gaps that the user gives with --na, and the columns that each one touches."""

from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property

import numpy as np
import pandas as pd

from mcr_core import MCRError, listed
from mcr_tabular.options import split_setting
from mcr_tabular.schema import Declared, NumberColumn, Schema, check_named, codes, infer, name_key
from mcr_tabular.schema.decisions import flag, spell
from mcr_tabular.schema.declared import as_number
from mcr_tabular.schema.reasons import EMPTY


@dataclass
class GivenCodes:
    """The values that the user says mark gaps.

    Each text is `COLUMN=CODE`, where COLUMN may be a pattern such as `q*`, or a bare code. A bare
    number is meant for the columns in which it is no ordinary value. Like a pattern's, it never
    touches an identifier, a date or a column that is left alone.
    """

    texts: Sequence[str] = ()
    declared: Declared = field(default_factory=Declared)
    left: Collection[Hashable] = ()  #: the columns that are left alone
    saved: Sequence[str] = ()  #: a model's texts, which may name columns that the table lacks
    #: For each bare number, the columns in which it is an ordinary value, and those in which it
    #: stands apart like a code. The inner dicts are ordered sets.
    ordinary: dict[float, dict[str, None]] = field(default_factory=dict, init=False)
    apart: dict[float, dict[str, None]] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        for _, code in map(_split, self.texts):
            # 9,5 is a decimal, but 98,99 is more likely two codes.
            parts = _numbers(code.split(","))
            if len(parts) > 2 or (len(parts) == 2 and codes.is_sentinel(np.array(parts)).all()):
                raise MCRError(
                    f"--na takes one code, and {code} may be several. Repeat the flag for each or, "
                    "if it is one number, write it with a decimal point."
                )

    def __bool__(self) -> bool:
        return bool(self.texts or self.saved)

    def check_columns(self, names: Iterable[str]) -> None:
        """Refuse a code for a column that the table lacks."""
        names = list(names)
        keys = set(map(name_key, names))
        for column, _ in map(_split, self.texts):
            if column and column not in keys and not any(fnmatchcase(key, column) for key in keys):
                check_named(pd.DataFrame(columns=names), [column], "for --na")

    def is_left(self, name: Hashable) -> bool:
        """Whether the column is left alone, in whatever letter case."""
        return name_key(name) in map(name_key, self.left)

    def words(self, name: Hashable) -> list[str]:
        """The codes of a column that are no numbers."""
        given = [*self._bare, *self._by_column.get(name_key(name), ()), *self._of_patterns(name)]
        return [
            code
            for code in given
            if as_number(code) is None and not self.declared.is_real(name, code)
        ]

    def numbers(
        self, name: str, values: np.ndarray, column: pd.Series | None = None, part_of: str = ""
    ) -> list[float]:
        """The numbers that mark a column's gaps, in the precision of its `values`.

        `column` shows what kind it is, if it holds more than those numbers. `part_of` is an array
        of several columns, which may be named for them all.
        """
        real = self.declared.real_numbers(name)
        named = self._by_column.get(name_key(name), []) + self._by_column.get(name_key(part_of), [])
        found = [code for code in _numbers(named) if code not in real]
        matched = _numbers(self._of_patterns(name))
        for code in [*matched, *_numbers(self._bare)]:
            stored = _in_precision(code, values)
            if code in found or code in real or not (values == stored).any():
                continue
            is_ordinary = codes.is_ordinary(stored, values[np.isfinite(values)])
            others = pd.Series(values) if column is None else column.mask(values == stored)
            # Raw intensities can look like long record numbers, but none of those is 0 or less.
            if self._may_touch(name, others, is_quantity=code <= 0 and not is_ordinary):
                found.append(code)
                if code not in matched:
                    self._note_bare_code(name, code, is_ordinary)
        return [_in_precision(code, values) for code in found]

    def for_new_data(self, schema: Schema, frame: pd.DataFrame) -> list[str]:
        """The texts for a saved model, in which each bare number has its columns.

        A few new rows could not show where it is an ordinary value.
        """
        texts = [text for text in (*self.saved, *self.texts) if as_number(text) is None]
        for code in _numbers(self._bare):
            held = {*self.ordinary.get(code, ()), *self.apart.get(code, ())}
            for column in schema.columns:
                # In a category the number is always a code, as there are no values to be like.
                known = frame[column.name].dropna() if isinstance(column, NumberColumn) else []
                values = pd.to_numeric(pd.Series(known), errors="coerce").to_numpy(float)
                is_code = column.name in held or not codes.is_ordinary(code, values)
                if is_code and not self.declared.is_real(column.name, code):
                    texts.append(f"{column.name}={spell(code)}")
        return texts

    def _may_touch(self, name: str, column: pd.Series, is_quantity: bool) -> bool:
        """Whether a bare code or a pattern applies to a column: only if that would be filled."""
        if self.is_left(name):
            return False
        declared = replace(self.declared, quantities=[name] if is_quantity else [])
        found = infer(name, column, declared)
        return found == EMPTY or not isinstance(found, str)

    def _note_bare_code(self, name: str, code: float, is_ordinary: bool) -> None:
        """Refuse a bare number that is a code in one column, and an ordinary value in another."""
        holders = self.ordinary if is_ordinary else self.apart
        holders.setdefault(code, {})[name] = None
        apart = self.apart.get(code, {})
        ordinary = [column for column in self.ordinary.get(code, {}) if column not in apart]
        if ordinary and apart:
            raise MCRError(
                f"--na {spell(code)} looks like a code in {listed(apart)}, but is an ordinary "
                f"value in {listed(ordinary)}. Name the columns where it marks a gap, as in "
                f"{flag('--na', next(iter(apart)), code)} or {flag('--na', '*', code)} for all. "
                f"Or name those where it is real, as in {flag('--not-na', ordinary[0], code)}."
            )

    def _of_patterns(self, name: Hashable) -> list[str]:
        """The codes of the patterns that match a column."""
        matching = (pattern for pattern in self._patterns if fnmatchcase(name_key(name), pattern))
        return [code for pattern in matching for code in self._by_column[pattern]]

    @cached_property
    def _pairs(self) -> list[tuple[str, str]]:
        return [_split(text) for text in (*self.saved, *self.texts)]

    @cached_property
    def _bare(self) -> list[str]:
        return [code for column, code in self._pairs if not column]

    @cached_property
    def _by_column(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for column, code in self._pairs:
            if column:
                found.setdefault(column, []).append(code)
        return found

    @cached_property
    def _patterns(self) -> list[str]:
        return [column for column in self._by_column if "*" in column]


def _split(text: str) -> tuple[str, str]:
    """The column's key, or "" for a bare code, and the code. "<=0.5" names no column."""
    column, code = split_setting(text)
    if any(char.isalnum() or char == "*" for char in column):
        return name_key(column), code
    return "", text.strip()


def _numbers(texts: Iterable[str]) -> list[float]:
    return [number for number in map(as_number, texts) if number is not None]


def _in_precision(code: float, values: np.ndarray) -> float:
    """-999.9 in single precision is another number than in double."""
    with np.errstate(over="ignore"):
        return float(values.dtype.type(code)) if values.dtype.kind == "f" else code
