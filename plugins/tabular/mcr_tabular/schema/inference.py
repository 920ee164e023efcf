"""The one place that decides what a column is: a measurement, a category, an identifier or a date.

The evidence is in `whole_numbers`, `words`, `relations` and `codes`. Names count only where the
values cannot tell.
"""

import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_hashable

from mcr_core import MCRError
from mcr_tabular.schema import codes, whole_numbers as whole
from mcr_tabular.schema.columns import CategoryColumn, Column, NumberColumn, level_key, loose_key
from mcr_tabular.schema.declared import Declared, Kind, as_number
from mcr_tabular.schema.limits import within_natural_limits
from mcr_tabular.schema.relations import Measurements
from mcr_tabular.schema.words import REPEATED, Words

# Why a column is passed through. Saved models hold these texts.
EMPTY = "empty"
IDENTIFIER = "identifier"
DATE = "dates or times"
FREE_TEXT = "identifier or free text"
PERSONAL = "names or addresses"
MIXED = "numbers mixed with text"

MAX_LEVELS = 50  # with one-hot columns of their own
#: A correlation that a mere drift, or the order of issue, hardly gives to record numbers.
CLOSELY = 0.9
NUMBERS = {"floating", "integer", "mixed-integer-float", "decimal"}
CATEGORIES = {"string", "boolean", "categorical", "mixed", "mixed-integer"}
ID_NAME = re.compile(r"(?i:(^|[\W_])id$|^id[\W_])|[a-z]I[dD]$")
NUMBERING_NAME = re.compile(
    r"(?i)(^|[\W_])(nr|number|mrn|record|key)\.?$|[\W_]no\.?$|nummer$|^(patient|subject)$"
)
CODE_NAME = re.compile(r"(?i)(^|[\W_])(zip|plz|fips|postal)([\W_]|$)|(?<!of.)code$")
DATE_NAME = re.compile(
    r"(?i:(^|(?<!to)[\W_])(date|datum|dob|fecha)([\W_]|$)|datum$)|[a-z](?<!To)Date"
)
SPREADSHEET_DAYS = (10_000, 60_000)  # since 1900: 1927 to 2064


def infer(name: Any, series: pd.Series, declared: Declared | None = None) -> Column | str:
    """The column's model, or the reason why it is passed through, from its own values alone."""
    declared = declared or Declared()
    found = _read(name, series, declared)
    return found.model(found.kind(Measurements([]))) if isinstance(found, Numbers) else found


def infer_all(frame: pd.DataFrame, declared: Declared) -> dict[Any, Column | str]:
    """As `infer` for each column, with what the table's measurements say of those in doubt."""
    found = {name: _read(name, series, declared) for name, series in frame.items()}
    numbers = {name: each for name, each in found.items() if isinstance(each, Numbers)}
    for name in _of_an_instrument(numbers):
        numbers[name] = replace(numbers[name], declared=numbers[name].declared or Kind.MEASUREMENT)
    kinds = {name: each.kind(Measurements([])) for name, each in numbers.items()}
    # Two doubtful columns vouch for each other only if they differ by more than a constant.
    witnesses = [name for name in numbers if kinds[name] == Kind.MEASUREMENT]
    doubtful = [name for name in numbers if numbers[name].is_doubtful]
    for name in doubtful:
        vouching = [other for other in doubtful if numbers[other].has_other_step(numbers[name])]
        others = [numbers[other].values for other in [*witnesses, *vouching] if other != name]
        kinds[name] = numbers[name].kind(Measurements(others))
    models = {name: each for name, each in found.items() if not isinstance(each, Numbers)}
    models |= {name: each.model(kinds[name]) for name, each in numbers.items()}
    if all(isinstance(model, str) for model in models.values()):  # The user means to fill them.
        models |= {name: numbers[name].model(Kind.MEASUREMENT) for name in doubtful}
    return {name: models[name] for name in found}


def _of_an_instrument(
    numbers: dict[Any, "Numbers"], *, max_columns: int = 500, max_long: int = 10
) -> list[Any]:
    """Among many columns of counts or of raw intensities, some look like names by chance."""
    unnamed = [name for name in numbers if not ID_NAME.search(str(name))]
    if len(unnamed) > max_columns:
        return unnamed
    long = [name for name in unnamed if numbers[name].is_long]
    return long if len(long) > max_long else []


def is_numeric(series: pd.Series) -> bool:
    """Whether its values are numbers, whatever its dtype."""
    return infer_dtype(series) in NUMBERS


@dataclass(frozen=True)
class Numbers:
    """A column of numbers, whose kind may depend on the other columns."""

    name: Any
    dtype: str
    values: np.ndarray  #: with NaN for gaps and suspected codes
    suspected: list[float]
    real: list[float]  #: values that the user has cleared of suspicion
    declared: str | None
    is_quantity: bool

    @cached_property
    def known(self) -> np.ndarray:
        return self.values[~np.isnan(self.values)]

    @cached_property
    def is_whole(self) -> bool:
        return bool((self.known % 1 == 0).all())

    @cached_property
    def n_digits(self) -> int:
        """0 unless they are whole, of one length and not rounded."""
        if not self.is_whole or self.known.max() >= 2.0**64 or whole.is_round(self.known):
            return 0
        return whole.n_digits(self.known)

    @property
    def is_long(self) -> bool:
        """Five digits are as likely a salary, unless the rows are in their order."""
        return self.n_digits >= 6 or (
            self.n_digits == 5 and bool(np.diff(self.known).min(initial=1) > 0)
        )

    @cached_property
    def is_serial(self) -> bool:
        return whole.is_serial(self.known) and not whole.is_year(self.known)

    @cached_property
    def is_listed(self) -> bool:
        """Whether the values come from a list, so that a fill should be one of them."""
        if self.declared or not self.is_whole:
            return False
        if whole.is_clock_time(self.known) or whole.is_scattered_list(self.known):
            return True
        return whole.is_closed(self.known) and len(np.unique(self.known)) <= MAX_LEVELS

    @cached_property
    def is_doubtful(self) -> bool:
        """Whether its own values suggest names, and other columns could still show otherwise."""
        return self._evident is None and self.kind(Measurements([])) != Kind.MEASUREMENT

    def has_other_step(self, other: "Numbers") -> bool:
        return self.is_serial and other.is_serial and self._step != other._step

    def kind(self, others: Measurements) -> Kind:
        if self._evident:
            return self._evident
        if (strength := self._strength_to_be_measured) is not None:
            return Kind.MEASUREMENT if others.depend_on(self.values, strength) else Kind.IDENTIFIER
        if whole.is_short_list(self.known) or whole.is_scattered_list(self.known):
            return Kind.MEASUREMENT if others.follow_order_of(self.values) else Kind.CATEGORY
        return Kind.MEASUREMENT

    def model(self, kind: Kind) -> Column | str:
        if kind == Kind.CATEGORY:
            levels = pd.Series(self.known.astype(np.int64) if self.is_whole else self.known)
            has_gaps = len(self.known) < len(self.values)
            counts = levels.value_counts()
            if not self.declared and _hardly_recur(counts, False, has_gaps):
                return IDENTIFIER
            return _category(self.name, self.dtype, counts, self.suspected)
        if kind != Kind.MEASUREMENT:
            return DATE if kind == Kind.DATE else IDENTIFIER
        column = NumberColumn(
            self.name,
            # pandas cannot rebuild Arrow's decimal types from their names.
            "double[pyarrow]" if self.dtype.startswith("decimal") else self.dtype,
            self.is_whole,
            suspected=self.suspected,
            fences=codes.fences(self.known),
            real=self.real,
            choices=np.unique(self.known).tolist() if self.is_listed else [],
        )
        return within_natural_limits(column, self.known)

    @cached_property
    def _evident(self) -> Kind | None:
        """The kind, where no other column could change it."""
        name, known = str(self.name), self.known
        if self.declared:
            return Kind(self.declared)
        first_day, last_day = SPREADSHEET_DAYS
        if DATE_NAME.search(name) and first_day <= known.min() <= known.max() <= last_day:
            return Kind.DATE
        if not self.is_whole:
            return Kind.MEASUREMENT
        if ID_NAME.search(name):
            return Kind.IDENTIFIER
        if self.is_quantity:
            return Kind.MEASUREMENT
        if known.max() >= 10**5 and known.max() < 2.0**53 and whole.is_date(known):
            return Kind.DATE
        if self.n_digits >= 9 and whole.starts_with_date(known):
            return Kind.IDENTIFIER
        if self.n_digits >= 5 and (self.is_serial or whole.is_numbering(known)):
            return Kind.IDENTIFIER
        if NUMBERING_NAME.search(name) and self._is_numbering and not self.is_serial:
            return Kind.IDENTIFIER
        return Kind.CATEGORY if CODE_NAME.search(name) else None

    @cached_property
    def _strength_to_be_measured(self) -> float | None:
        """For what looks like an identifier, how closely another column must follow it to show
        that it is none, from 0 to 1. None if it does not look like one.
        """
        known = self.known
        is_named = bool(NUMBERING_NAME.search(str(self.name)))
        if self.is_serial or (self.n_digits == 4 and self._is_numbering):
            # An axis, such as a wavelength, predicts other columns. To have its own gaps filled
            # it must be nearly fixed by one: record numbers too can follow a slow drift.
            return CLOSELY if is_named or len(known) < len(self.values) else 0.0
        if whole.is_bell_shaped(known):
            return 0.0 if self.n_digits >= 9 else None
        recurs = 2 * len(np.unique(known)) <= len(known)
        if (
            self.n_digits >= 8
            or (self.n_digits == 7 and recurs)
            or (is_named and self.n_digits >= 4)
        ):
            return CLOSELY
        return 0.0 if self.is_long and whole.is_flat(known) else None

    @cached_property
    def _is_numbering(self) -> bool:
        return whole.is_numbering(self.known) and not whole.is_year(self.known)

    @cached_property
    def _step(self) -> float:
        return float(np.median(np.diff(np.unique(self.known))))


def _read(name: Any, series: pd.Series, declared: Declared) -> Numbers | Column | str:
    kind = declared.kind(name)
    if kind in (Kind.IDENTIFIER, Kind.DATE):
        return DATE if kind == Kind.DATE else IDENTIFIER
    # Plain floats skip pandas, whose overhead would be most of a wide table's time.
    known = series.to_numpy() if series.dtype == np.float64 else series.dropna()
    if pd.isna(known).all():
        return EMPTY
    stored_as = infer_dtype(known)
    if stored_as in NUMBERS or kind == Kind.MEASUREMENT:
        return _numbers(name, series, declared)
    if stored_as in CATEGORIES and all(map(is_hashable, known.iloc[:100])):
        return _text(name, series, stored_as, declared)
    if kind:
        raise MCRError(f"Column {name!r} holds no numbers or text. Convert it to either.")
    return DATE if re.search("date|time|period", stored_as) else "not a simple type"


def _numbers(name: Any, series: pd.Series, declared: Declared) -> Numbers:
    values = NumberColumn(name, "float64", whole=False).as_floats(series)
    real = declared.real_numbers(name)
    suspected = codes.suspected_numbers(values[~np.isnan(values)], real)
    return Numbers(
        name,
        str(series.dtype),
        np.where(np.isin(values, suspected), np.nan, values) if suspected else values,
        suspected,
        real,
        declared.kind(name),
        name in declared.quantities,
    )


def _text(name: Any, series: pd.Series, stored_as: str, declared: Declared) -> Column | str:
    counts = series.value_counts(sort=False)
    counts = counts[counts > 0]
    is_categorical = stored_as == "categorical"
    if not declared.kind(name) and stored_as != "boolean":
        reason = _reason_to_pass(Words(str(name), counts), is_categorical, series.hasnans)
        if reason:
            return reason
    words = [level for level in counts.index if isinstance(level, str)]
    suspected = [word for word in codes.suspected_words(words) if not declared.is_real(name, word)]
    column = _category(name, str(series.dtype), counts.drop(suspected), suspected)
    if isinstance(series.dtype, pd.CategoricalDtype):
        categories = [_plain(category) for category in series.cat.categories]
        return replace(column, categories=categories, ordered=bool(series.cat.ordered))
    return column


def _reason_to_pass(words: Words, is_categorical: bool, has_gaps: bool) -> str | None:
    """A categorical dtype is the user's word for a category, except where that would leak."""
    if not is_categorical:
        if ID_NAME.search(words.name):
            return IDENTIFIER
        if words.are_dates:
            return DATE
        if _are_numbers_and_words(words):
            return MIXED
    if _hardly_recur(words.counts, is_categorical, has_gaps):
        return FREE_TEXT
    if words.are_personal and not words.are_dates:
        return PERSONAL
    if not is_categorical and words.are_identifiers:
        return IDENTIFIER
    return FREE_TEXT if not is_categorical and words.are_free_text else None


def _are_numbers_and_words(words: Words) -> bool:
    """Measurements with a few words among them. Codes, such as 0 to 3 or 250.01, recur more."""
    n_numbers = sum(as_number(text) is not None for text in words.texts)
    is_mixed = len(words.texts) / 2 < n_numbers < len(words.texts)
    return is_mixed and n_numbers > 10 and words.distinct_share > REPEATED


def _hardly_recur(counts: pd.Series, is_categorical: bool, has_gaps: bool) -> bool:
    distinct_share = len(counts) / counts.sum()
    if distinct_share > 0.5 and len(counts) > (MAX_LEVELS if is_categorical else 10):
        return True
    if distinct_share == 1 and len(counts) > 3 and not is_categorical:
        return True
    # Levels that are nearly all rare say little about other columns, but can still be filled.
    all_rare = counts.nlargest(MAX_LEVELS).sum() < counts.sum() / 5
    return all_rare and not (has_gaps and (is_categorical or distinct_share <= REPEATED))


def _category(name: Any, dtype: str, counts: pd.Series, suspected: list[Any]) -> CategoryColumn:
    """Each level takes its commonest spelling."""
    key = loose_key if _spellings_are_slips(counts.index) else level_key
    totals: Counter[str] = Counter()
    spellings: dict[str, Any] = {}
    for value, count in sorted(counts.items(), key=lambda item: (-item[1], str(item[0]))):
        totals[key(value)] += count
        spellings.setdefault(key(value), _plain(value))
    levels = [spellings[level] for level in sorted(totals, key=lambda x: (-totals[x], x))]
    rare = levels[MAX_LEVELS:]
    return CategoryColumn(
        name, dtype, levels[:MAX_LEVELS], bool(rare), rare=rare, suspected=suspected
    )


def _spellings_are_slips(values: pd.Index) -> bool:
    """M, m, F and f are two levels, as are "control" and "control."; but AA, Aa and aa are three,
    and A and a are two alleles.
    """
    keys = {level_key(value) for value in values}
    cases = Counter(key.casefold() for key in keys)
    twins = [key for key in keys if cases[key.casefold()] > 1]
    if not twins:
        return True
    in_one_case = all(key.islower() or key.isupper() for key in twins)
    return in_one_case and len(cases) > 1


def _plain(value: Any) -> Any:
    """A level as JSON can hold it. Others, such as intervals, are matched by their text."""
    value = value.item() if isinstance(value, np.generic) else value
    return value if isinstance(value, str | int | float) else str(value)
