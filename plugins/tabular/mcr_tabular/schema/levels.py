"""A category's levels, from the counts of its values."""

from collections import Counter
from collections.abc import Hashable, Iterable

import numpy as np
import pandas as pd

from mcr_tabular.schema.columns import CategoryColumn, Level, level_key, loose_key
from mcr_tabular.schema.words import REPEATED

#: The most levels that each get a one-hot column. Rarer ones share one more.
MAX_LEVELS = 50


def hardly_recur(counts: pd.Series, is_categorical: bool, has_gaps: bool) -> bool:
    """Whether values with these counts are too seldom repeated to be a category's levels."""
    distinct_share = len(counts) / counts.sum()
    if distinct_share > 0.5 and len(counts) > (MAX_LEVELS if is_categorical else 10):
        return True
    if distinct_share == 1 and len(counts) > 3 and not is_categorical:
        return True
    # Levels that are nearly all rare say little about other columns, but can still be filled.
    all_rare = counts.nlargest(MAX_LEVELS).sum() < counts.sum() / 5
    return all_rare and not (has_gaps and (is_categorical or distinct_share <= REPEATED))


def category_model(
    name: Hashable, dtype: str, counts: pd.Series, suspected: Iterable[Level]
) -> CategoryColumn:
    """The model of a category with these counts. Each level takes its commonest spelling."""
    key = loose_key if _case_is_accidental(counts.index) else level_key
    totals: Counter[str] = Counter()
    spellings: dict[str, Level] = {}
    for value, count in sorted(counts.items(), key=lambda item: (-item[1], str(item[0]))):
        totals[key(value)] += count
        spellings.setdefault(key(value), plain(value))
    commonest_first = sorted(totals, key=lambda level: (-totals[level], level))
    levels = [spellings[level] for level in commonest_first]
    rare = levels[MAX_LEVELS:]
    return CategoryColumn(
        name, dtype, levels[:MAX_LEVELS], has_other=bool(rare), rare=rare, suspected=list(suspected)
    )


def _case_is_accidental(values: pd.Index) -> bool:
    """Whether values that differ only in letter case, or in a closing full stop, are one level.

    M, m, F and f are two levels. But AA, Aa and aa are three, and A and a are two alleles.
    """
    keys = {level_key(value) for value in values}
    cases = Counter(key.casefold() for key in keys)
    twins = [key for key in keys if cases[key.casefold()] > 1]
    if not twins:
        return True
    in_one_case = all(key.islower() or key.isupper() for key in twins)
    return in_one_case and len(cases) > 1


def plain(value: object) -> Level:
    """A level as JSON can hold it. Others, such as intervals, are matched by their text."""
    value = value.item() if isinstance(value, np.generic) else value
    return value if isinstance(value, str | int | float) else str(value)
