"""A modelled column: how it becomes numbers, and how predictions become values of its own type.

A column has two numeric forms. In the compact form it is one number a row, and a category's is the
number of its level. In the expanded form a category is one-hot. Both classes have these methods:

    series --compact--> (rows,) --expand--> (rows, width)      `encode` takes both steps
    series <----put---- (rows,) <-collapse- (rows, width)      `place` takes both steps
"""

import math
import unicodedata
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
from pandas.api.types import is_integer_dtype, is_numeric_dtype, is_object_dtype, pandas_dtype

from mcr_core import MCRError, stored
from mcr_tabular.schema.codes import is_sentinel

#: A category's value, as a model file can hold it. Integers and booleans count as floats.
Level = str | float


@stored("number-column")
@dataclass(frozen=True)
class NumberColumn:
    """A measurement, with the values that its fills may take."""

    name: Hashable
    dtype: str
    #: Whether fills are rounded to whole numbers.
    whole: bool
    #: The limits of the fills.
    low: float = -math.inf
    high: float = math.inf
    #: Values that look like codes for a gap. They are neither learned from nor replaced.
    suspected: list[float] = field(default_factory=list)
    #: In new data, a value beyond these is suspected too if it has the shape of a code.
    fences: tuple[float, float] = (-1e100, 1e100)
    #: Values that the user has declared real, which are never suspected.
    real: list[float] = field(default_factory=list)
    #: If there are any, a fill within their range is moved to the nearest of them.
    choices: list[float] = field(default_factory=list)

    @property
    def width(self) -> int:
        """The number of columns in the expanded form."""
        return 1

    def as_floats(self, series: pd.Series) -> np.ndarray:
        """The values, suspected codes included, with NaN in the gaps. Words are refused."""
        if is_numeric_dtype(series):
            return series.to_numpy(float, na_value=np.nan)
        numbers = pd.to_numeric(series, errors="coerce")
        words = series[numbers.isna() & series.notna()]
        if len(words):
            raise MCRError(
                f"Column {self.name!r} should hold numbers, but row {words.index[0]} has "
                f"{words.iloc[0]!r}. Correct it, or make it a gap."
            )
        return numbers.to_numpy(float, na_value=np.nan)

    def with_real(self, numbers: list[float]) -> "NumberColumn":
        """A copy in which these numbers are not suspected."""
        suspected = [code for code in self.suspected if code not in numbers]
        return replace(self, suspected=suspected, real=[*self.real, *numbers])

    def is_code(self, values: np.ndarray) -> np.ndarray:
        """Which values look like codes for a gap: those of the fit, and any new ones."""
        low, high = self.fences
        found = (values < low) | (values > high)
        if found.any():
            outliers = values[found]
            found[found] = is_sentinel(outliers) & ~np.isin(outliers, self.real)
        if self.suspected:
            found |= np.isin(values, self.suspected)
        return found

    def encode(self, series: pd.Series) -> np.ndarray:
        """The expanded form, of shape (rows, 1)."""
        return self.expand(self.compact(series))

    def compact(self, series: pd.Series) -> np.ndarray:
        """The values, with NaN for gaps and for suspected codes."""
        values = self.as_floats(series)
        return np.where(self.is_code(values), np.nan, values)

    def expand(self, values: np.ndarray) -> np.ndarray:
        return values[..., None]

    def collapse(self, guesses: np.ndarray) -> np.ndarray:
        return guesses[:, 0]

    def conform(self, series: pd.Series) -> pd.Series:
        """Give an empty series the fitted dtype, since the one that pandas chose says nothing."""
        is_nullable = not isinstance(pandas_dtype(self.dtype), np.dtype)
        is_untyped = not is_numeric_dtype(series) or (is_nullable and series.dtype == float)
        if is_untyped and series.isna().all():
            can_hold_gaps = is_nullable or not is_integer_dtype(self.dtype)
            return pd.Series(np.nan, series.index).astype(self.dtype if can_hold_gaps else float)
        return series

    def valid(self, guesses: np.ndarray) -> np.ndarray:
        """The nearest values that the column allows."""
        guesses = self.nearest_choice(guesses)
        if self.whole:
            return guesses.round().clip(np.ceil(self.low), np.floor(self.high)) + 0.0  # no -0.0
        return guesses.clip(self.low, self.high)

    def nearest_choice(self, guesses: np.ndarray) -> np.ndarray:
        """Round to `choices`. A guess outside their range stays, as it may rightly extrapolate."""
        if not self.choices:
            return guesses
        choices = np.array(self.choices)
        midpoints = (choices[1:] + choices[:-1]) / 2
        nearest = choices[np.searchsorted(midpoints, guesses)]
        return np.where((choices[0] < guesses) & (guesses < choices[-1]), nearest, guesses)

    def place(self, series: pd.Series, gaps: np.ndarray, guesses: np.ndarray) -> pd.Series:
        """As `put`, from the expanded form."""
        return self.put(series, gaps, self.collapse(guesses))

    def put(self, series: pd.Series, gaps: np.ndarray, values: np.ndarray) -> pd.Series:
        """A copy of the series with one of `values` at each True of `gaps`, in its own dtype."""
        series = self.conform(series)
        column = self
        if is_integer_dtype(series):
            limits = np.iinfo(series.dtype.numpy_dtype)
            # As a float, the largest 64-bit integer would be rounded up, and overflow.
            high = min(self.high, np.nextafter(limits.max + 1.0, 0))
            column = replace(self, whole=True, low=max(self.low, limits.min), high=high)
        fills = column.valid(values)
        if is_object_dtype(series):
            objects = [int(fill) if self.whole else fill for fill in fills.tolist()]
            return _with_fills(series, gaps, objects)
        if not is_numeric_dtype(series):
            return _with_fills(series, gaps, [f"{fill:.15g}" for fill in fills])
        return _with_fills(series, gaps, fills)


@stored("category-column")
@dataclass(frozen=True)
class CategoryColumn:
    """A category, whose levels are numbered in the order of `all_levels`."""

    name: Hashable
    dtype: str
    #: The levels that each have a one-hot column, commonest first.
    levels: list[Level]
    #: Whether rarer levels share one more column.
    has_other: bool
    #: All the categories of a categorical dtype, used or not, and whether they are ordered.
    categories: list[Level] | None = None
    ordered: bool = False
    #: The levels that share the last column.
    rare: list[Level] = field(default_factory=list)
    #: Values that look like codes for a gap. They are neither learned from nor replaced.
    suspected: list[Level] = field(default_factory=list)

    @property
    def all_levels(self) -> list[Level]:
        return self.levels + self.rare

    @property
    def ranks(self) -> np.ndarray:
        """Each level's place in the declared order, or else in the sorted one."""
        order = self.categories or sorted(self.all_levels, key=_numbers_before_words)
        places = {level_key(level): index for index, level in enumerate(order)}
        return np.argsort([places[level_key(level)] for level in self.all_levels]).argsort()

    @property
    def width(self) -> int:
        """The number of columns in the expanded form."""
        return len(self.levels) + int(self.has_other)

    @property
    def is_text(self) -> bool:
        return all(isinstance(level, str) for level in self.levels)

    def codes(self, series: pd.Series) -> np.ndarray:
        """The number of each value's level. It is -1 for a gap, and for an unknown level."""
        positions, values = pd.factorize(series.to_numpy() if series.dtype == object else series)
        # If the rare levels are not listed, any unknown value is taken for one of them.
        unknown = len(self.levels) if self.has_other and not self.rare else -1
        found = [unknown if code is None else code for code in self._matched(values)]
        return np.array([*found, -1])[positions]

    def new_levels(self, series: pd.Series) -> list[Level]:
        """The values that the fit did not see."""
        values = series.dropna().unique()
        suspected = {level_key(code) for code in self.suspected}
        return [
            value
            for value, code in zip(values, self._matched(values), strict=True)
            if code is None and level_key(value) not in suspected
        ]

    def encode(self, series: pd.Series) -> np.ndarray:
        """The one-hot form, of shape (rows, width). A gap is a row of NaN."""
        return self.expand(self.compact(series))

    def compact(self, series: pd.Series) -> np.ndarray:
        """The number of each value's level, with NaN for gaps and unknown levels."""
        codes = self.codes(series)
        return np.where(codes < 0, np.nan, codes)

    def expand(self, values: np.ndarray) -> np.ndarray:
        codes = np.minimum(values, self.width - 1)[..., None]
        return np.where(np.isnan(codes), np.nan, codes == np.arange(self.width))

    def collapse(self, guesses: np.ndarray) -> np.ndarray:
        """The number of each row's likeliest level, which is never one of the pooled rare ones."""
        likeliest = guesses[:, : len(self.levels)].argmax(axis=1)
        return np.where(np.isnan(guesses[:, 0]), np.nan, likeliest)

    def probabilities(self, guesses: np.ndarray) -> pd.DataFrame:
        """Predictions in the expanded form, as probabilities with a column for each level."""
        scores = guesses.clip(0)
        names = [*self.levels, "(other)"] if self.has_other else self.levels
        return pd.DataFrame(scores / scores.sum(axis=1, keepdims=True), columns=names)

    def conform(self, series: pd.Series) -> pd.Series:
        """Give an empty series the fitted dtype, since the one that pandas chose says nothing."""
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
        """As `put`, from the expanded form."""
        return self.put(series, gaps, self.collapse(guesses))

    def put(self, series: pd.Series, gaps: np.ndarray, values: np.ndarray) -> pd.Series:
        """A copy of the series with the level of one of `values` at each True of `gaps`."""
        series = self.conform(series)
        fills = np.array(self._spelled_like(series), object)[values.astype(int)]
        if isinstance(series.dtype, pd.CategoricalDtype):
            if not set(fills) <= set(series.cat.categories):
                series = self.with_all_levels(series)
        elif is_numeric_dtype(series) and self.is_text:
            series = series.astype(object)
        return _with_fills(series, gaps, fills)

    def with_all_levels(self, series: pd.Series) -> pd.Series:
        """The categorical series, with enough categories to hold any fill."""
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

    def _matched(self, values: Iterable[object]) -> list[int | None]:
        """The number of each value's level, or None. Another letter case will do if unambiguous."""
        exact, loose = self._codes_by_key
        keys = ((level_key(value), value) for value in values)
        return [exact[key] if key in exact else loose.get(loose_key(value)) for key, value in keys]

    @cached_property
    def _codes_by_key(self) -> tuple[dict[str, int], dict[str, int | None]]:
        """By `level_key`, and by `loose_key`."""
        exact = {level_key(level): code for code, level in enumerate(self.all_levels)}
        loose: dict[str, int | None] = {}
        for code, level in enumerate(self.all_levels):
            key = loose_key(level)
            loose[key] = None if key in loose else code
        return exact, loose

    def _spelled_like(self, series: pd.Series) -> list[Level]:
        """The levels, each as the series spells it if that lacks the fitted spelling."""
        is_categorical = isinstance(series.dtype, pd.CategoricalDtype)
        values = list(series.cat.categories if is_categorical else series.dropna().unique())
        levels = self.all_levels
        present = set(values)
        for value, code in zip(values, self._matched(values), strict=True):
            if code is not None and levels[code] not in present:
                levels[code] = value
        return levels


Column = NumberColumn | CategoryColumn


def name_key(name: Hashable) -> str:
    """One key for a column's name in any letter case, and with any padding."""
    return str(name).strip().casefold()


def level_key(value: object) -> str:
    """One key for 1, 1.0 and "1", and for Male, male and MALE; but not for Aa and aa."""
    if isinstance(value, float | np.floating) and value.is_integer():
        value = int(value)
    text = unicodedata.normalize("NFKC", str(value)).strip()
    has_usual_case = text.isupper() or text.istitle() or text[1:].islower()
    is_word = len(text) > 2 or text.casefold() == "no"
    return text.casefold() if has_usual_case and is_word else text


def loose_key(value: object) -> str:
    """One key for M and m too, for "control" and "control.", and for either apostrophe."""
    key = level_key(value).casefold().removesuffix(".")
    return key.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")


def _numbers_before_words(level: Level) -> tuple[bool, Level]:
    return isinstance(level, str), level


def _with_fills(
    series: pd.Series, gaps: np.ndarray, fills: np.ndarray | Sequence[Level]
) -> pd.Series:
    if isinstance(series.dtype, pd.SparseDtype):
        return _with_fills(series.sparse.to_dense(), gaps, fills).astype(series.dtype)
    filled = series.copy()
    filled.iloc[np.flatnonzero(gaps)] = pd.Series(fills, dtype=series.dtype).array
    return filled
