"""The range that a column's fills keep to."""

import math
import re
from dataclasses import replace

import numpy as np
import pandas as pd

from mcr_tabular.schema.columns import NumberColumn

PERCENT_NAME = re.compile(r"(?i)%|percent(?!ile)|(^|[\W_])pct|pct$")


def within_natural_limits(column: NumberColumn, values: np.ndarray) -> NumberColumn:
    """From 0 up if no value is negative, and up to 100 if the name says percent."""
    if values.min() < 0:
        return column
    is_percentage = values.max() <= 100 and PERCENT_NAME.search(str(column.name))
    return replace(column, low=0, high=100 if is_percentage else math.inf)


def within_observed_limits(column: NumberColumn, series: pd.Series) -> NumberColumn:
    """Where values pile up at the lowest or highest, as on a rating scale, that is a limit. So is
    1 for what looks like a share, and 100 for a percentage, which unlike a weight comes near 0.
    """
    values = column.compact(series)
    values = values[~np.isnan(values)]
    pile = max(len(values) / 100, 3)
    low, high = (
        end if (values == end).sum() >= pile else None for end in (values.min(), values.max())
    )
    if low is None and column.whole and values.min() > 0:
        low = 1  # a fill rounded to 0 would have no logarithm
    if high is None and values.min() >= 0:
        top = values.max()
        is_percentage = top == 100 or (90 <= top < 100 and values.min() <= 35)
        high = 1 if 0.9 <= top <= 1 else 100 if is_percentage else None
    return replace(
        column,
        low=column.low if low is None else float(low),
        high=column.high if high is None else float(high),
    )
