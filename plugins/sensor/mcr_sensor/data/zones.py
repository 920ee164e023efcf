"""Local times, which skip an hour in spring and repeat one in autumn."""

from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from mcr_core import MCRError

#: One for each common rule of summer time. Only the moments of their changes matter.
COMMON = ("Europe/Berlin", "America/New_York", "Europe/London", "Europe/Athens", "Australia/Sydney")
HOUR, ASCENDING = 3600, 0.9


def check_zone(zone: str) -> None:
    try:
        ZoneInfo(zone)
    except (KeyError, OSError, TypeError, ValueError):
        raise MCRError(
            f"There is no time zone {zone!r}. Give a name such as 'Europe/Paris' or 'UTC'."
        ) from None


def to_utc(clock: pd.Series, series: np.ndarray, zone: str) -> pd.Series:
    """An hour that comes twice is summer time until the series' clock goes back."""
    clock = clock.dt.tz_localize(None)
    ticks = pd.Series(clock.to_numpy().view(np.int64))
    latest = ticks.groupby(series).cummax().groupby(series).shift(fill_value=np.iinfo(np.int64).min)
    first = (ticks > latest).to_numpy()
    if first.mean() < ASCENDING:
        first = ~pd.MultiIndex.from_arrays([series, ticks]).duplicated()
    local = clock.dt.tz_localize(zone, ambiguous=first, nonexistent=pd.Timedelta(hours=1))
    return local.dt.tz_convert("UTC")


def may_change_clocks(apart: np.ndarray, step: float) -> bool:
    return step <= HOUR and bool(((apart < step / 2) | (abs(apart - HOUR - step) < step / 2)).any())
