"""What declared bounds mean, in the light of the observed values: a range, or a detection limit."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np
from scipy import stats

from mcr_core import MCRError
from mcr_tabular.rules.constraints import Rules
from mcr_tabular.schema.inputs import warn

#: A column's lower and upper bound. Each is a number, an expression of other columns, or None.
Pair = tuple[float | str | None, float | str | None]


def with_bounds(rules: Rules, bounds: dict[int, Pair], values: np.ndarray) -> Rules:
    """The rules, with the bounds that are expressions and the columns that are censored.

    A column is censored if its observed values lie outside its bounds: those then describe the
    gaps, as a detection limit does. Any other bound that is a column also bounds that column,
    so that `start <= end` holds whichever of the two is filled.
    """
    lower = {index: [low] for index, (low, _) in bounds.items() if isinstance(low, str)}
    upper = {index: [high] for index, (_, high) in bounds.items() if isinstance(high, str)}
    rules = replace(rules, lower=lower, upper=upper)
    censored = [index for index in bounds if _is_censored(rules, index, bounds[index], values)]

    all_lower = {index: list(texts) for index, texts in lower.items()}
    all_upper = {index: list(texts) for index, texts in upper.items()}
    for index, (low, high) in bounds.items():
        if index in censored:
            continue
        for end, opposite_bounds in [(low, all_upper), (high, all_lower)]:
            other = rules.parsed[end].column if isinstance(end, str) else None
            if other is not None:
                opposite_bounds.setdefault(other, []).append(f"`{rules.schema.names[index]}`")
    return replace(rules, lower=all_lower, upper=all_upper, censored=censored)


def _is_censored(
    rules: Rules,
    index: int,
    pair: Pair,
    values: np.ndarray,
    *,
    stray_share: float = 0.05,
    doubtful_share: float = 0.75,
) -> bool:
    """Whether the bounds hold for the gaps alone. Bounds that fit neither reading are refused.

    A detection limit may have a `stray_share` of the values on its wrong side. A range may have
    less than a `doubtful_share` of them beyond one end, since it may be meant to narrow the fills.
    """
    name = rules.schema.names[index]
    rows = values[~np.isnan(values[:, index])]
    observed = rows[:, index]
    low, high, _ = np.broadcast_arrays(*rules.limits(index, rows.T), observed)
    below = observed < low
    above = observed > high
    # In left censoring the gaps lie below a limit, and the observed values above it.
    is_left = bool(above.sum() >= below.sum())
    beyond = above if is_left else below
    limit = high if is_left else low
    strays = ~beyond & (observed != limit)
    if beyond.sum() > len(observed) / 2 and strays.sum() < stray_share * beyond.sum():
        n_gaps = len(values) - len(rows)
        _check_limit(name, pair, observed[beyond], limit[beyond], is_left, n_gaps)
        message = (
            f"The values of {name!r} lie outside its bounds, so its gaps are taken to be "
            "censored, as by a detection limit. If they are not, correct the bounds."
        )
        if np.isneginf(low).all() and observed.min() > 0:
            message += " If they cannot be negative, make the lower bound 0."
        warn(message)
        return True
    if beyond.sum() > doubtful_share * len(observed):
        raise MCRError(
            f"{beyond.sum():,} of the {len(observed):,} values of {name!r} are "
            f"{'above' if is_left else 'below'} its bounds: too many for a range, and too few for "
            "a detection limit. For a range, correct the bounds or their units. For a detection "
            f"limit, mark as missing the {strays.sum():,} values that do not reach it."
        )
    broken = below | above
    if broken.any() and any(isinstance(end, str) for end in pair):
        warn(f"{broken.sum():,} observed values of {name!r} are outside its bounds, and are kept.")
    return False


def _check_limit(
    name: Hashable, pair: Pair, observed: np.ndarray, limit: np.ndarray, is_left: bool, n_gaps: int
) -> None:
    """Refuse a limit that may as well be a range in other units, or with its ends swapped."""
    far_end, near_end = pair if is_left else pair[::-1]
    side = "above" if is_left else "below"
    # A laboratory has a few limits. One that differs in most rows may be another measurement.
    if far_end is None and len(np.unique(limit)) > max(len(limit) / 2, 1):
        swapped = f"{near_end}:" if is_left else f":{near_end}"
        explicit = f"-inf:{near_end}" if is_left else f"{near_end}:inf"
        raise MCRError(
            f"The values of {name!r} are {side} {near_end}, and its bounds say the opposite. If "
            f"the ends are swapped, give {name}={swapped}. If the gaps are censored at {near_end}, "
            f"give both ends, as in {name}={explicit}. In Python the ends are a pair."
        )
    if not n_gaps and far_end in (None, 0, -np.inf, np.inf):
        return  # Every value was detected, so none need be near the limit.
    # The scale is that of the draws: logarithmic for an amount that cannot be negative.
    is_amount = (isinstance(far_end, int | float) and far_end >= 0) or not is_left
    if is_amount and min(observed.min(), limit.min()) > 0:
        margins = np.abs(np.log(observed / limit))
    else:
        margins = np.abs(observed - limit)
    if not _reaches_limit(margins, n_gaps):
        raise MCRError(
            f"The values of {name!r}, from {observed.min():.4g} to {observed.max():.4g}, are far "
            f"{side} its bound {near_end}, so the bounds are neither their range nor a limit that "
            "cuts them off. For a range, correct the bounds or their units. For a detection limit, "
            f"give the {'lowest' if is_left else 'highest'} value that could have been reported."
        )


def _reaches_limit(margins: np.ndarray, n_gaps: int, *, few: int = 10) -> bool:
    """Whether values at these distances from a limit look cut off by it.

    A normal distribution is fitted through their quartiles, with the gaps as its tail. Either a
    value is within half a standard deviation of the limit, or the limit is where that tail ends:
    within one standard deviation, and as many more as that place is from the centre, since tails
    are less sure. With a `few` values the allowance is twice that.
    """
    distinct = np.unique(margins)
    if len(distinct) < 2:
        return True
    censored_share = (n_gaps + 0.5) / (n_gaps + len(margins) + 1)
    # The normal scores of the limit, and of the quartiles of the values that were observed.
    shares = np.array([0, 0.25, 0.75])
    z_limit, z_first, z_third = stats.norm.ppf(censored_share + (1 - censored_share) * shares)
    first_quartile, third_quartile = np.quantile(margins, shares[1:])
    # Values that are rounded to a few steps may have equal quartiles.
    interquartile_range = max(third_quartile - first_quartile, distinct[1] - distinct[0])
    spread = interquartile_range / (z_third - z_first)
    allowance = spread * (1 + few / len(margins))
    end_of_tail = first_quartile - spread * (z_first - z_limit)
    return bool(distinct[0] <= allowance / 2 or end_of_tail <= allowance * (1 + abs(z_limit)))
