"""A modelled column: how it becomes numbers, and how guesses become values of its own type.

In compact form a category is one column of level numbers. Expanded, it is one-hot.
"""

import math
import unicodedata
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_integer_dtype, is_numeric_dtype, is_object_dtype

from mcr_core import MCRError, stored


@stored("number-column")
@dataclass(frozen=True)
class NumberColumn:
    name: Any
    dtype: str
    whole: bool
    low: float = -math.inf
    high: float = math.inf

    @property
    def width(self) -> int:
        return 1

    def encode(self, series: pd.Series) -> np.ndarray:
        numbers = series if is_numeric_dtype(series) else pd.to_numeric(series, errors="coerce")
        if numbers is not series and len(words := series[numbers.isna() & series.notna()]):
            raise MCRError(
                f"Column {self.name!r} should hold numbers, but row {words.index[0]} has "
                f"{words.iloc[0]!r}. Correct it, or make it a gap."
            )
        return numbers.to_numpy(float, na_value=np.nan)[:, None]

    def compact(self, series: pd.Series) -> np.ndarray:
        return self.encode(series)[:, 0]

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
        if self.whole:
            return guesses.round().clip(np.ceil(self.low), np.floor(self.high)) + 0.0  # no -0.0
        return guesses.clip(self.low, self.high)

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
        known = {level_key(level): code for code, level in enumerate(self.all_levels)}
        positions, values = pd.factorize(series)
        other = len(self.levels) if self.has_other and not self.rare else -1
        return np.array([*(known.get(level_key(value), other) for value in values), -1])[positions]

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
        if self.categories is not None:
            dtype = pd.CategoricalDtype(self.categories, self.ordered)
        return pd.Series(None, series.index, dtype)

    def place(self, series: pd.Series, gaps: np.ndarray, guesses: np.ndarray) -> pd.Series:
        return self.put(series, gaps, self.collapse(guesses))

    def put(self, series: pd.Series, gaps: np.ndarray, values: np.ndarray) -> pd.Series:
        series, levels, chosen = self.conform(series), self.all_levels, values.astype(int)
        if isinstance(series.dtype, pd.CategoricalDtype):
            own = {level_key(category): category for category in series.cat.categories}
            levels = [x if x in series.cat.categories else own.get(level_key(x), x) for x in levels]
            if any(levels[code] not in series.cat.categories for code in np.unique(chosen)):
                categories = dict.fromkeys([*(self.categories or levels), *series.cat.categories])
                series = series.cat.set_categories(list(categories))
        elif is_numeric_dtype(series) and self.is_text:
            series = series.astype(object)
        return _with_fills(series, gaps, np.array(levels, object)[chosen])


Column = NumberColumn | CategoryColumn


def level_key(value: Any) -> str:
    """One key for 1, 1.0 and "1", and for Male, male and MALE; but not for Aa and aa."""
    if isinstance(value, float | np.floating) and value.is_integer():
        value = int(value)
    text = unicodedata.normalize("NFKC", str(value)).strip()
    plain = text.isupper() or text.istitle() or text[1:].islower()
    return text.casefold() if plain and (len(text) > 2 or text.casefold() == "no") else text


def _with_fills(series: pd.Series, gaps: np.ndarray, fills: Any) -> pd.Series:
    if isinstance(series.dtype, pd.SparseDtype):
        return _with_fills(series.sparse.to_dense(), gaps, fills).astype(series.dtype)
    filled = series.copy()
    filled.iloc[np.flatnonzero(gaps)] = pd.Series(fills, dtype=series.dtype).array
    return filled
