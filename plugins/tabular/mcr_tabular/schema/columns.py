"""A modelled column: how it becomes numbers, and how guesses become values of its own type.

In compact form a category is one column of level numbers. Expanded, it is one-hot.
"""

import math
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_integer_dtype, is_numeric_dtype, is_object_dtype

from mcr_core import MCRError, stored
from mcr_tabular.schema.codes import is_sentinel


@stored("number-column")
@dataclass(frozen=True)
class NumberColumn:
    name: Any
    dtype: str
    whole: bool
    low: float = -math.inf
    high: float = math.inf
    suspected: list[float] = field(default_factory=list)  #: codes: kept, and not learned from
    fences: tuple[float, float] = (-1e100, 1e100)  #: beyond them, new data are searched for codes
    real: list[float] = field(default_factory=list)  #: never suspected
    choices: list[float] = field(default_factory=list)  #: if any, a fill among them is one of them

    @property
    def width(self) -> int:
        return 1

    def as_floats(self, series: pd.Series) -> np.ndarray:
        numbers = series if is_numeric_dtype(series) else pd.to_numeric(series, errors="coerce")
        if numbers is not series and len(words := series[numbers.isna() & series.notna()]):
            raise MCRError(
                f"Column {self.name!r} should hold numbers, but row {words.index[0]} has "
                f"{words.iloc[0]!r}. Correct it, or make it a gap."
            )
        return numbers.to_numpy(float, na_value=np.nan)

    def with_real(self, numbers: list[float]) -> "NumberColumn":
        suspected = [code for code in self.suspected if code not in numbers]
        return replace(self, suspected=suspected, real=[*self.real, *numbers])

    def is_code(self, values: np.ndarray) -> np.ndarray:
        """Which values look like codes for a gap: those of the fit, and any new ones."""
        low, high = self.fences
        found = (values < low) | (values > high)
        if found.any():
            found[found] = is_sentinel(values[found]) & ~np.isin(values[found], self.real)
        return found | np.isin(values, self.suspected) if self.suspected else found

    def encode(self, series: pd.Series) -> np.ndarray:
        return self.expand(self.compact(series))

    def compact(self, series: pd.Series) -> np.ndarray:
        values = self.as_floats(series)
        return np.where(self.is_code(values), np.nan, values)

    def expand(self, values: np.ndarray) -> np.ndarray:
        return values[..., None]

    def collapse(self, guesses: np.ndarray) -> np.ndarray:
        return guesses[:, 0]

    def conform(self, series: pd.Series) -> pd.Series:
        """pandas gives a column of gaps alone a type that says nothing: use the fitted one."""
        nullable = not isinstance(pd.api.types.pandas_dtype(self.dtype), np.dtype)
        untyped = not is_numeric_dtype(series) or (nullable and series.dtype == float)
        if untyped and series.isna().all():
            fits = nullable or not is_integer_dtype(self.dtype)
            return pd.Series(np.nan, series.index).astype(self.dtype if fits else float)
        return series

    def valid(self, guesses: np.ndarray) -> np.ndarray:
        """The nearest values that the column allows."""
        guesses = self.nearest_choice(guesses)
        if self.whole:
            return guesses.round().clip(np.ceil(self.low), np.floor(self.high)) + 0.0  # no -0.0
        return guesses.clip(self.low, self.high)

    def nearest_choice(self, guesses: np.ndarray) -> np.ndarray:
        """Guesses beyond all choices are left to the limits, since a law may hold out there."""
        if not self.choices:
            return guesses
        choices = np.array(self.choices)
        nearest = choices[np.searchsorted((choices[1:] + choices[:-1]) / 2, guesses)]
        return np.where((choices[0] < guesses) & (guesses < choices[-1]), nearest, guesses)

    def place(self, series: pd.Series, gaps: np.ndarray, guesses: np.ndarray) -> pd.Series:
        return self.put(series, gaps, self.collapse(guesses))

    def put(self, series: pd.Series, gaps: np.ndarray, values: np.ndarray) -> pd.Series:
        series, column = self.conform(series), self
        if is_integer_dtype(series):
            limits = np.iinfo(series.dtype.numpy_dtype)
            high = min(self.high, np.nextafter(limits.max + 1.0, 0))
            column = replace(self, whole=True, low=max(self.low, limits.min), high=high)
        fills = column.valid(values)
        if is_object_dtype(series):
            return _with_fills(series, gaps, [int(x) if self.whole else x for x in fills.tolist()])
        if not is_numeric_dtype(series):
            return _with_fills(series, gaps, [f"{fill:.15g}" for fill in fills])
        return _with_fills(series, gaps, fills)


@stored("category-column")
@dataclass(frozen=True)
class CategoryColumn:
    name: Any
    dtype: str
    levels: list[Any]  #: those with a one-hot column of their own, commonest first
    has_other: bool  #: whether rarer levels share one more column
    categories: list[Any] | None = None  #: all those of a categorical dtype
    ordered: bool = False
    rare: list[Any] = field(default_factory=list)  #: the levels that share that column
    suspected: list[Any] = field(default_factory=list)  #: codes: kept, and not learned from

    @property
    def all_levels(self) -> list[Any]:
        return self.levels + self.rare

    @property
    def ranks(self) -> np.ndarray:
        """Each level's place in the declared order, or else in the sorted one."""
        order = self.categories or sorted(self.all_levels, key=lambda x: (isinstance(x, str), x))
        place = {level_key(level): index for index, level in enumerate(order)}
        return np.argsort([place[level_key(level)] for level in self.all_levels]).argsort()

    @property
    def width(self) -> int:
        return len(self.levels) + self.has_other

    @property
    def is_text(self) -> bool:
        return all(isinstance(level, str) for level in self.levels)

    def codes(self, series: pd.Series) -> np.ndarray:
        """Each value's level. A gap is -1, and so is a level unheard of: it tells us nothing."""
        positions, values = pd.factorize(series)
        other = len(self.levels) if self.has_other and not self.rare else -1
        found = [other if code is None else code for code in self._matched(values)]
        return np.array([*found, -1])[positions]

    def new_levels(self, series: pd.Series) -> list[Any]:
        """The values that the fit did not see."""
        values = series.dropna().unique()
        seen = set(map(level_key, self.suspected))
        pairs = zip(values, self._matched(values), strict=True)
        return [value for value, code in pairs if code is None and level_key(value) not in seen]

    def _matched(self, values: Iterable[Any]) -> list[int | None]:
        """As with columns' names, another letter case will do if it leaves no doubt."""
        exact = {level_key(level): code for code, level in enumerate(self.all_levels)}
        loose: dict[str, int | None] = {}
        for code, level in enumerate(self.all_levels):
            loose[loose_key(level)] = None if loose_key(level) in loose else code
        return [exact.get(level_key(value), loose.get(loose_key(value))) for value in values]

    def _spelled_like(self, series: pd.Series) -> list[Any]:
        """The levels, each as the series spells it if that lacks the fitted spelling."""
        is_categorical = isinstance(series.dtype, pd.CategoricalDtype)
        values = list(series.cat.categories if is_categorical else series.dropna().unique())
        levels = self.all_levels
        present = set(values)
        for value, code in zip(values, self._matched(values), strict=True):
            if code is not None and levels[code] not in present:
                levels[code] = value
        return levels

    def encode(self, series: pd.Series) -> np.ndarray:
        return self.expand(self.compact(series))

    def compact(self, series: pd.Series) -> np.ndarray:
        return np.where((codes := self.codes(series)) < 0, np.nan, codes)

    def expand(self, values: np.ndarray) -> np.ndarray:
        codes = np.nan_to_num(values, nan=-1).astype(int).clip(max=self.width - 1)
        return np.vstack([np.eye(self.width), np.full(self.width, np.nan)])[codes]

    def collapse(self, guesses: np.ndarray) -> np.ndarray:
        likeliest = guesses[:, : len(self.levels)].argmax(axis=1)
        return np.where(np.isnan(guesses[:, 0]), np.nan, likeliest)

    def probabilities(self, guesses: np.ndarray) -> pd.DataFrame:
        odds = guesses.clip(0)
        names = [*self.levels, *["(other)"] * self.has_other]
        return pd.DataFrame(odds / odds.sum(axis=1, keepdims=True), columns=names)

    def conform(self, series: pd.Series) -> pd.Series:
        if series.dtype == self.dtype or isinstance(series.dtype, pd.CategoricalDtype):
            return series
        if series.notna().any():
            return series
        dtype = "boolean" if self.dtype == "bool" else self.dtype
        if dtype.startswith(("int", "uint")) and "pyarrow" not in dtype:  # which hold no gap
            dtype = "float64"
        if self.categories is not None:
            dtype = pd.CategoricalDtype(self.categories, self.ordered)
        return pd.Series(None, series.index, dtype)

    def place(self, series: pd.Series, gaps: np.ndarray, guesses: np.ndarray) -> pd.Series:
        return self.put(series, gaps, self.collapse(guesses))

    def put(self, series: pd.Series, gaps: np.ndarray, values: np.ndarray) -> pd.Series:
        series = self.conform(series)
        fills = np.array(self._spelled_like(series), object)[values.astype(int)]
        if isinstance(series.dtype, pd.CategoricalDtype):
            if not set(fills) <= set(series.cat.categories):
                series = self.with_all_levels(series)
        elif is_numeric_dtype(series) and self.is_text:
            series = series.astype(object)
        return _with_fills(series, gaps, fills)

    def with_all_levels(self, series: pd.Series) -> pd.Series:
        """A categorical series that can hold any fill."""
        levels = self._spelled_like(series)
        if set(levels) <= set(series.cat.categories):
            return series
        spellings = dict(zip(self.all_levels, levels, strict=True))
        fitted = [spellings.get(level, level) for level in self.categories or self.all_levels]
        categories = pd.Index(list(dict.fromkeys([*fitted, *series.cat.categories])))
        # Dask can join partitions only if their categories have one dtype.
        if categories.inferred_type == series.cat.categories.inferred_type:
            categories = categories.astype(series.cat.categories.dtype)
        return series.cat.set_categories(categories)


Column = NumberColumn | CategoryColumn


def name_key(name: Any) -> str:
    """One key for a column's name in any letter case, and with any padding."""
    return str(name).strip().casefold()


def level_key(value: Any) -> str:
    """One key for 1, 1.0 and "1", and for Male, male and MALE; but not for Aa and aa."""
    if isinstance(value, float | np.floating) and value.is_integer():
        value = int(value)
    text = unicodedata.normalize("NFKC", str(value)).strip()
    plain = text.isupper() or text.istitle() or text[1:].islower()
    return text.casefold() if plain and (len(text) > 2 or text.casefold() == "no") else text


def loose_key(value: Any) -> str:
    """One key for M and m too, for "control" and "control.", and for either apostrophe."""
    key = level_key(value).casefold().removesuffix(".")
    return key.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")


def _with_fills(series: pd.Series, gaps: np.ndarray, fills: Any) -> pd.Series:
    if isinstance(series.dtype, pd.SparseDtype):
        return _with_fills(series.sparse.to_dense(), gaps, fills).astype(series.dtype)
    filled = series.copy()
    filled.iloc[np.flatnonzero(gaps)] = pd.Series(fills, dtype=series.dtype).array
    return filled
