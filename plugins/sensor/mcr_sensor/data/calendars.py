"""Times that follow a calendar: months of uneven length, weekends and opening hours.

A `clock` holds local times with no zone.
"""

import numpy as np
import pandas as pd
from pandas.tseries.offsets import BaseOffset, BMonthBegin, BMonthEnd, DateOffset, MonthEnd

from mcr_sensor.data.steps import DAY, MINUTE, WEEK


def month_offset(clock: pd.DatetimeIndex) -> BaseOffset | None:
    """What leads from each of these dates to the like one a month later. None if nothing does."""
    dates = clock.unique()
    for offset in (MonthEnd(), BMonthBegin(), BMonthEnd()):
        if all(offset.is_on_offset(date) for date in dates):
            return offset
    return DateOffset(months=1) if dates.day.nunique() == 1 else None


def months_later(clock: pd.DatetimeIndex, months: np.ndarray, offset: BaseOffset) -> np.ndarray:
    """The seconds from each time to that so many months later."""
    pairs = zip(clock, months.tolist(), strict=True)
    return np.array([(time + count * offset - time).total_seconds() for time, count in pairs])


def is_closed(
    absent: pd.DatetimeIndex, present: pd.DatetimeIndex, step: float, *, max_chance: float = 0.01
) -> np.ndarray:
    """Whether each absent time falls in a part of the day or of the week that never has a row.

    That part must have come round so often that outages alone would hardly explain it.
    """
    width = max(step, 15 * MINUTE)
    closed = np.zeros(len(absent), bool)
    for cycle in (DAY, WEEK):
        if 2 * width > cycle:
            continue
        n_slots = round(cycle / width)
        # Slots are centred on the rows' own times, so that jitter keeps a row in its slot.
        first = present.min()
        if step < width:
            first = first.normalize() + pd.Timedelta(width / 2 - step / 2, "s")
        known = np.unique(np.round((present - first).total_seconds() / width).astype(int))
        slots = np.round((absent - first).total_seconds() / width).to_numpy(int)
        lacking = np.setdiff1d(slots[~closed], known) % n_slots
        is_open = np.isin(np.arange(n_slots), known % n_slots)
        share_lost = is_open[lacking].sum() / (len(known) + is_open[lacking].sum())
        n_turns = np.bincount(lacking, minlength=n_slots)
        is_sure = share_lost ** (n_turns - 1).clip(0) < max_chance
        closed |= (~is_open & is_sure)[slots % n_slots]
    return closed
