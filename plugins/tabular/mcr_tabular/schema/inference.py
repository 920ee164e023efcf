"""The one place that decides what a column is: a measurement, a category, an identifier or a date.

The evidence is in `whole_numbers`, `words`, `relations` and `codes`. `number_kinds` weighs it for
numbers.
"""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_hashable

from mcr_core import MCRError
from mcr_tabular.schema import codes
from mcr_tabular.schema.columns import Column, NumberColumn
from mcr_tabular.schema.declared import Declared, Kind, as_number
from mcr_tabular.schema.levels import category_model, hardly_recur, plain
from mcr_tabular.schema.number_kinds import ID_NAME, Numbers
from mcr_tabular.schema.reasons import DATE, EMPTY, FREE_TEXT, IDENTIFIER, MIXED, PERSONAL
from mcr_tabular.schema.relations import Measurements
from mcr_tabular.schema.words import REPEATED, Words

NUMBERS = {"floating", "integer", "mixed-integer-float", "decimal"}
CATEGORIES = {"string", "boolean", "categorical", "mixed", "mixed-integer"}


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
    witnesses = [name for name in numbers if kinds[name] == Kind.MEASUREMENT]
    doubtful = [name for name in numbers if numbers[name].is_doubtful]
    for name in doubtful:
        vouching = [other for other in doubtful if numbers[other].can_vouch_for(numbers[name])]
        others = [numbers[other].values for other in [*witnesses, *vouching] if other != name]
        kinds[name] = numbers[name].kind(Measurements(others))
    models = {name: each for name, each in found.items() if not isinstance(each, Numbers)}
    models |= {name: each.model(kinds[name]) for name, each in numbers.items()}
    if all(isinstance(model, str) for model in models.values()):  # The user means to fill them.
        short = [name for name in doubtful if not numbers[name].is_long]
        models |= {name: numbers[name].model(Kind.MEASUREMENT) for name in short}
    return {name: models[name] for name in found}


def _of_an_instrument(
    numbers: dict[Any, Numbers], *, max_columns: int = 500, max_long: int = 10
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
    column = category_model(name, str(series.dtype), counts.drop(suspected), suspected)
    if isinstance(series.dtype, pd.CategoricalDtype):
        categories = [plain(category) for category in series.cat.categories]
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
    if hardly_recur(words.counts, is_categorical, has_gaps):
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
