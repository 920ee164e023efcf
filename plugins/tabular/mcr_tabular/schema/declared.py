"""What the user says that a column is, which overrules the evidence."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any, Self

import pandas as pd
from pandas.api.types import is_list_like

from mcr_core import require
from mcr_tabular.schema.columns import level_key, name_key
from mcr_tabular.schema.inputs import check_named


class Kind(StrEnum):
    """What a column is. The first two are modelled, and the others are passed through."""

    MEASUREMENT = "measurement"
    CATEGORY = "category"
    IDENTIFIER = "identifier"
    DATE = "date"


@dataclass(frozen=True)
class Declared:
    """What the user has said of a table's columns.

    Parameters
    ----------
    kinds : dict
        {column: "measurement", "category", "identifier" or "date"}.
    not_na : dict
        {column: the value or values that are real, though they look like codes for a gap}.
    quantities : list
        Columns that the user computes with, as in a formula. Their numbers stay numbers.
    """

    kinds: Mapping[Any, str] = field(default_factory=dict)
    not_na: Mapping[Any, Any] = field(default_factory=dict)
    quantities: Collection[Any] = ()

    def __post_init__(self) -> None:
        for name, setting in {"kinds": self.kinds, "not_na": self.not_na}.items():
            require(
                isinstance(setting, Mapping), name, setting, "a dict with a key for each column"
            )
        valid = "'measurement', 'category', 'identifier' or 'date'"
        for name, kind in self.kinds.items():
            require(kind in list(Kind), f"The kind of {name!r}", kind, valid)

    @classmethod
    def of(cls, kinds: Any = None, not_na: Any = None, quantities: Collection[Any] = ()) -> Self:
        """From settings that may be None."""
        return cls({} if kinds is None else kinds, {} if not_na is None else not_na, quantities)

    def check_columns(self, frame: pd.DataFrame) -> None:
        """Refuse a word on a column that the table lacks."""
        check_named(frame, self.kinds, "for --kind")
        check_named(frame, self.not_na, "for --not-na")

    def within(self, names: Collection[Any], quantities: Collection[Any] = ()) -> "Declared":
        """For a table of some of the columns."""
        kinds = {name: kind for name, kind in self.kinds.items() if name in names}
        not_na = {name: values for name, values in self.not_na.items() if name in names}
        return Declared(kinds, not_na, [*self.quantities, *quantities])

    def kind(self, name: Any) -> str | None:
        return self.kinds.get(name, self._loose_kinds.get(name_key(name)))

    def is_real(self, name: Any, value: Any) -> bool:
        if (number := as_number(value)) is not None:
            return number in self.real_numbers(name)
        return level_key(value) in map(level_key, self.real_values(name))

    def real_values(self, name: Any) -> list[Any]:
        values = self.not_na.get(name, self._loose_not_na.get(name_key(name), []))
        return list(values) if is_list_like(values) else [values]

    def real_numbers(self, name: Any) -> list[float]:
        numbers = map(as_number, self.real_values(name))
        return [number for number in numbers if number is not None]

    # The files that a saved model fills may spell a column's name in another letter case.
    @cached_property
    def _loose_kinds(self) -> dict[str, str]:
        return {name_key(name): kind for name, kind in self.kinds.items()}

    @cached_property
    def _loose_not_na(self) -> dict[str, Any]:
        return {name_key(name): values for name, values in self.not_na.items()}


def as_number(value: Any) -> float | None:
    """A number as the user may type it, with either decimal mark. None for a word."""
    try:
        number = float(str(value).replace(",", "."))
    except ValueError:
        return None
    return None if math.isnan(number) else number
