"""Local times, which skip an hour in spring and repeat one in autumn."""

from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from mcr_core import MCRError
from mcr_sensor.data.steps import HOUR

#: One zone for each common rule of summer time. Only the moments of their changes matter.
COMMON_ZONES = (
    "Europe/Berlin",
    "America/New_York",
    "Europe/London",
    "Europe/Athens",
    "Australia/Sydney",
)
#: Rows count as being in time order if this share of them is later than the rows before.
ASCENDING = 0.9


def check_zone(zone: str) -> None:
    try:
        ZoneInfo(zone)
    except (KeyError, OSError, TypeError, ValueError):
        raise MCRError(
            f"There is no time zone {zone!r}. Give a name such as 'Europe/Paris' or 'UTC'."
        ) from None


def to_utc(clock: pd.Series, series: np.ndarray, zone: str) -> pd.Series:
    """Read clock times as those of a zone.

    An hour that comes twice is summer time until the clock of its series goes back. If the rows are
    in no order, the first of two equal times is.
    """
    clock = clock.dt.tz_localize(None)
    ticks = pd.Series(clock.to_numpy().view(np.int64))
    latest = ticks.groupby(series).cummax()
    latest_before = latest.groupby(series).shift(fill_value=np.iinfo(np.int64).min)
    is_first = (ticks > latest_before).to_numpy()
    if is_first.mean() < ASCENDING:
        is_first = ~pd.MultiIndex.from_arrays([series, ticks]).duplicated()
    local = clock.dt.tz_localize(zone, ambiguous=is_first, nonexistent=pd.Timedelta(hours=1))
    return local.dt.tz_convert("UTC")


def may_change_clocks(intervals: np.ndarray, step: float) -> bool:
    """Whether some time is repeated, or some interval is an hour too long."""
    repeats = intervals < step / 2
    skips = abs(intervals - HOUR - step) < step / 2
    return step <= HOUR and bool((repeats | skips).any())
