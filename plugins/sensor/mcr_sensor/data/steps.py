"""The sampling step of some times, and the rows that are absent from them."""

from datetime import timedelta

import numpy as np
import pandas as pd

from mcr_core import MCRError, counted

MINUTE = 60
HOUR = 3600
DAY = 86_400.0
WEEK = 604_800.0
MONTH = 365.2425 * DAY / 12
SECONDS_IN = {"d": DAY, "h": HOUR, "min": MINUTE, "s": 1}
#: Times keep to a step if this share of their intervals does.
REGULAR_SHARE = 0.8

#: A number of steps, or a duration such as "6h".
Length = float | str | timedelta


def usual_step(intervals: np.ndarray, dated: bool, *, rounding: float = 1e-3) -> float:
    """The sampling step, from the times between consecutive rows.

    Many of those may span absent rows, and all may be jittered. An estimate that is within
    `rounding` of a round number, or of a whole fraction of a day, becomes that.
    """
    intervals = intervals[intervals > 0]
    if not len(intervals):
        return 1.0
    short = np.quantile(intervals, 0.25, method="lower")
    single_steps = intervals[(intervals > 0.6 * short) & (intervals < 1.6 * short)]
    step = float(np.quantile(single_steps, 0.5, method="lower"))
    months = months_in(step) if dated else 0
    if months and (months == 12 or np.ptp(single_steps) >= DAY / 2):  # and not always 30 days
        return months * MONTH
    if np.isclose(single_steps, step, rtol=1e-9, atol=0).mean() > REGULAR_SHARE:
        return step

    # Jitter cancels over a long run of rows.
    counts = np.round(intervals / step)
    step = float(intervals[counts <= 3].sum() / counts[counts <= 3].sum())
    if step <= MINUTE:
        rounded = round(step, 2 - int(np.log10(step) // 1))  # to three significant digits
    elif dated:
        rounded = DAY / max(round(DAY / step), 1)
    else:
        return step
    return rounded if abs(rounded / step - 1) < rounding else step


def months_in(step: float) -> int:
    """The months that a step of so many seconds may stand for; 0 if it is no usual number of them.

    >>> [months_in(days * DAY) for days in (28, 92, 365, 7, 100)]
    [1, 3, 12, 0, 0]
    """
    months = round(step / MONTH)
    return months if months in (1, 2, 3, 4, 6, 12) and abs(step - months * MONTH) < 2.5 * DAY else 0


def absent_counts(
    intervals: np.ndarray, step: np.ndarray | float, *, max_jitter: float = 0.3
) -> np.ndarray:
    """The number of rows that each interval lacks. Times that keep to no step lack none."""
    counts = np.round(intervals / step)
    is_regular = (np.abs(intervals / step - counts) < max_jitter) & (counts > 0)
    if is_regular.sum() < REGULAR_SHARE * (intervals > 0).sum():
        return np.zeros(len(intervals), int)
    return (counts - 1).clip(0).astype(int)


def longest_gap(max_gap: Length | None, step: float) -> float:
    """The setting `max_gap` as a number of steps; infinite for None."""
    if max_gap is None:
        return np.inf
    try:
        steps = float(max_gap)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        steps = _seconds(max_gap) / step
    if not steps >= 0:
        raise MCRError(
            f"max_gap must be a number of steps or a duration such as '6h', not {max_gap!r}."
        )
    return steps


def in_words(step: float, dated: bool) -> str:
    """Such as "15 min", or a bare number if the times are not dates."""
    if not dated:
        return f"{step:.4g}"
    months = months_in(step)
    if months and step == months * MONTH:
        return "1 year" if months == 12 else counted(months, "month")
    unit = next((unit for unit, seconds in SECONDS_IN.items() if step >= seconds), "s")
    return f"{step / SECONDS_IN[unit]:.4g} {unit}"


def _seconds(duration: Length) -> float:
    """NaN if it is no duration."""
    try:
        return pd.Timedelta(duration).total_seconds()
    except ValueError:
        return np.nan
