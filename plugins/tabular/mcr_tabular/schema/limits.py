"""The range that a column's fills keep to."""

import math
import re
from dataclasses import replace

import numpy as np
import pandas as pd

from mcr_tabular.schema.columns import NumberColumn

PERCENT_NAME = re.compile(r"(?i)%|percent(?!ile)|(^|[\W_])pct|pct$")


def within_natural_limits(column: NumberColumn, values: np.ndarray) -> NumberColumn:
    """The column, from 0 up if no value is negative, and up to 100 if its name says percent."""
    if values.min() < 0:
        return column
    is_percentage = values.max() <= 100 and PERCENT_NAME.search(str(column.name))
    return replace(column, low=0, high=100 if is_percentage else math.inf)


def within_observed_limits(column: NumberColumn, series: pd.Series) -> NumberColumn:
    """The column, with the limits that its values suggest.

    Where values pile up at the lowest or highest, as on a rating scale, that is a limit. So is
    1 for what looks like a share, and 100 for a percentage, which unlike a weight comes near 0.
    """
    values = column.compact(series)
    values = values[~np.isnan(values)]
    lowest = values.min()
    highest = values.max()
    min_pile = max(len(values) / 100, 3)

    low = column.low
    if (values == lowest).sum() >= min_pile:
        low = float(lowest)
    elif column.whole and lowest > 0:
        low = 1.0  # A fill rounded to 0 would have no logarithm.

    high = column.high
    if (values == highest).sum() >= min_pile:
        high = float(highest)
    elif lowest >= 0 and 0.9 <= highest <= 1:
        high = 1.0
    elif lowest >= 0 and (highest == 100 or (90 <= highest < 100 and lowest <= 35)):
        high = 100.0
    return replace(column, low=low, high=high)
