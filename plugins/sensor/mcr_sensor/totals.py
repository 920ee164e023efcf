"""Sums and means of a recording over periods, with their limits."""

from collections.abc import Iterable
from typing import TypeAlias

import numpy as np
import pandas as pd

from mcr_core import MCRError
from mcr_sensor.data.encoding import EncodedFrame
from mcr_sensor.prediction import Prediction
from mcr_tabular.schema import named

#: A pandas frequency such as "D", "MS" or "6h"; or, if the times are no dates, a length of time.
Period: TypeAlias = str | float | pd.DateOffset


def period_totals(
    prediction: Prediction, by: Period, coverage: float, draws: Iterable[np.ndarray]
) -> pd.DataFrame:
    """What `SensorFusion.totals` returns. The `draws` are completed values."""
    encoded = prediction.encoded
    labels = _periods(encoded, by)
    grouped = labels.groupby(list(labels), sort=True, observed=True)
    period = grouped.ngroup().to_numpy()
    is_filled = encoded.with_sites(encoded.due, True)
    is_counted = encoded.with_sites(encoded.has_row, True)

    def sums(completed: np.ndarray) -> np.ndarray:
        return _sums(np.where(is_counted, _amounts(encoded, completed, is_filled), 0), period)

    # Where a channel mostly rests at 0, its likeliest fills would add up to too little.
    best = sums(prediction.expected())
    drawn = np.array([sums(draw) for draw in draws])
    levels = [0.5 - coverage / 2, 0.5 + coverage / 2]
    lower, upper = np.quantile(drawn, levels, axis=0, method="weibull")
    n_readings = _sums(is_counted, period)
    best[n_readings == 0] = np.nan
    columns = {
        "sum": best,
        "sum_lower": np.minimum(lower, best),
        "sum_upper": np.maximum(upper, best),
    }
    for name in list(columns):
        columns[name.replace("sum", "mean")] = columns[name] / n_readings.clip(1)
    columns["share_filled"] = _sums(is_filled, period) / n_readings.clip(1)
    columns["readings"] = n_readings.astype(int)

    names = encoded.encoding.names
    kept = np.setdiff1d(np.arange(len(names)), list(encoded.encoding.kinds.angles))
    periods = grouped.size().index.to_frame(index=False)
    table = periods.loc[periods.index.repeat(len(kept))].reset_index(drop=True)
    table["channel"] = np.tile(names[kept], len(periods))
    table = table.assign(**{name: values[:, kept].ravel() for name, values in columns.items()})
    return table.set_index([*labels, "channel"])


def check_period(by: Period, dated: bool) -> None:
    """Refuse a period that does not suit the times."""
    try:
        is_valid = pd.tseries.frequencies.to_offset(by).n > 0 if dated else float(by) > 0
    except (ValueError, TypeError):
        is_valid = False
    if not is_valid:
        wanted = "such as 'D', 'W', 'MS', 'YS' or '6h'" if dated else "a number, as the times are"
        raise MCRError(f"The period of totals must be {wanted}, and not {by!r}.")


def _periods(encoded: EncodedFrame, by: Period) -> pd.DataFrame:
    """For each row of the recording, its groups and the label of its `period`."""
    timeline = encoded.encoding.timeline
    clock = encoded.clock
    labels = encoded.table[named(encoded.table, timeline.groups, "to group by")].iloc[encoded.order]
    if not timeline.dated:
        starts = clock // float(by) * float(by)
        return labels.reset_index(drop=True).assign(period=starts)
    order = np.argsort(clock, kind="stable")
    sizes = pd.Series(0, clock[order]).resample(by).size()
    starts = sizes.index.repeat(sizes)[np.argsort(order)]
    return labels.reset_index(drop=True).assign(period=starts)


def _amounts(encoded: EncodedFrame, completed: np.ndarray, is_filled: np.ndarray) -> np.ndarray:
    """What each row adds to a sum: its reading or its fill, and for a meter its rise.

    A gap that stays empty is NaN, and so is its sum.
    """
    amounts = encoded.with_sites(encoded.original.values, np.nan)
    amounts[is_filled] = encoded.valid(completed)[is_filled]
    for channel in encoded.encoding.kinds.meters:
        rises = np.diff(amounts[:, channel], prepend=np.nan)
        rises[np.diff(encoded.original.series, prepend=-1) != 0] = 0
        amounts[:, channel] = rises.clip(0)  # A fall is a reset.
    return amounts


def _sums(values: np.ndarray, period: np.ndarray) -> np.ndarray:
    """(periods, channels)"""
    return np.column_stack([np.bincount(period, column) for column in values.T])
