"""The sampling step of some times, and what is absent from them."""

from typing import Any

import numpy as np
import pandas as pd

from mcr_core import MCRError

DAY, WEEK = 86_400.0, 604_800.0
JITTER, REGULAR_SHARE, ROUNDING = 0.3, 0.8, 1e-3
UNITS = {"d": DAY, "h": 3600, "min": 60, "s": 1}


def usual_step(apart: np.ndarray, dated: bool) -> float:
    """From the times between consecutive rows, of which many may span absent ones."""
    if not len(apart := apart[apart > 0]):
        return 1.0
    short = np.quantile(apart, 0.25, method="lower")
    single = apart[(apart > 0.6 * short) & (apart < 1.6 * short)]
    step = float(np.quantile(single, 0.5, method="lower"))
    if np.isclose(single, step, rtol=1e-9, atol=0).mean() > REGULAR_SHARE:
        return step
    # Jitter cancels over a long run of rows.
    counts = np.round(apart / step)
    step = float(apart[counts <= 3].sum() / counts[counts <= 3].sum())
    even = (
        DAY / max(round(DAY / step), 1) if step > 60 else round(step, 2 - int(np.log10(step) // 1))
    )
    return even if (dated or step <= 60) and abs(even / step - 1) < ROUNDING else step


def absent_counts(apart: np.ndarray, step: np.ndarray | float) -> np.ndarray:
    """The rows that each interval lacks. Times that keep to no step lack none."""
    counts = np.round(apart / step)
    regular = (np.abs(apart / step - counts) < JITTER) & (counts > 0)
    if regular.sum() < REGULAR_SHARE * (apart > 0).sum():
        return np.zeros(len(apart), int)
    return (counts - 1).clip(0).astype(int)


def longest_gap(length: Any, step: float) -> float:
    """In steps, from `max_gap`: a number of them, a duration such as "6h", or None."""
    if length is None:
        return np.inf
    try:
        try:
            steps = float(length)
        except (TypeError, ValueError):
            steps = pd.Timedelta(length).total_seconds() / step
    except ValueError:
        steps = np.nan
    if not steps >= 0:
        raise MCRError(
            f"max_gap must be a number of steps or a duration such as '6h', not {length!r}."
        )
    return steps


def in_words(step: float, dated: bool) -> str:
    unit = next((unit for unit, size in UNITS.items() if step >= size), "s")
    return f"{step / UNITS[unit]:.4g} {unit}" if dated else f"{step:.4g}"
