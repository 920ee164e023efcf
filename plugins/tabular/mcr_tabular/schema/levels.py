"""A category's levels, from the counts of its values."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from mcr_tabular.schema.columns import CategoryColumn, level_key, loose_key
from mcr_tabular.schema.words import REPEATED

MAX_LEVELS = 50  # with one-hot columns of their own


def hardly_recur(counts: pd.Series, is_categorical: bool, has_gaps: bool) -> bool:
    distinct_share = len(counts) / counts.sum()
    if distinct_share > 0.5 and len(counts) > (MAX_LEVELS if is_categorical else 10):
        return True
    if distinct_share == 1 and len(counts) > 3 and not is_categorical:
        return True
    # Levels that are nearly all rare say little about other columns, but can still be filled.
    all_rare = counts.nlargest(MAX_LEVELS).sum() < counts.sum() / 5
    return all_rare and not (has_gaps and (is_categorical or distinct_share <= REPEATED))


def category_model(
    name: Any, dtype: str, counts: pd.Series, suspected: list[Any]
) -> CategoryColumn:
    """Each level takes its commonest spelling."""
    key = loose_key if _spellings_are_slips(counts.index) else level_key
    totals: Counter[str] = Counter()
    spellings: dict[str, Any] = {}
    for value, count in sorted(counts.items(), key=lambda item: (-item[1], str(item[0]))):
        totals[key(value)] += count
        spellings.setdefault(key(value), plain(value))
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


def plain(value: Any) -> Any:
    """A level as JSON can hold it. Others, such as intervals, are matched by their text."""
    value = value.item() if isinstance(value, np.generic) else value
    return value if isinstance(value, str | int | float) else str(value)
