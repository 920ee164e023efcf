"""Say what a risk bound is worth, and what would tighten it."""

import math
from collections.abc import Callable

from scipy.optimize import brentq

from mcr_certify.reporting.formatting import figure, what_would_help

MOST_ROWS = 1e9
#: The bound, with so many times the rows and so many times the imputer's errors.
Projection = Callable[[float, float], float]


def rows_to_reach(projected: Projection, threshold: float, rows: int) -> int | None:
    """About how many rows would bring the bound below a threshold, with the models as they are."""
    if projected(1, 1) < threshold:
        return rows
    if projected(MOST_ROWS / rows, 1) >= threshold:
        return None
    power = brentq(
        lambda power: projected(10**power, 1) - threshold, 0, math.log10(MOST_ROWS / rows)
    )
    return max(int(float(f"{rows * 10**power:.2g}")), rows + 1)


def advise(
    projected: Projection,
    thresholds: dict[str, float],
    needed: dict[str, int | None],
    noise: str | None,
    imputation: float,
    uniform: bool,
) -> list[str]:
    bound = projected(1, 1)
    trivial, baseline = figure(thresholds["trivial"]), figure(thresholds["baseline"])
    constant = f"a constant prediction, which scores {baseline}"
    if bound >= thresholds["trivial"]:
        worth = f"The bound is no better than the trivial one, {trivial}, so it says nothing. "
        worth += _outlook(needed["trivial"])
    elif bound >= thresholds["baseline"]:
        worth = (
            f"The bound is better than the trivial one, {trivial}, but does not show that the "
            f"model beats {constant}. {_outlook(needed['baseline'])}"
        )
    else:
        worth = f"The bound is better than the trivial one, {trivial}, and than {constant}."
    by_rows, by_imputer = bound - projected(math.inf, 1), bound - projected(1, 0)
    if noise is None:
        advice = f"The features have no gaps. More rows can remove {figure(by_rows)}."
    elif noise == "worst-case" or by_imputer < imputation / 100:  # the fills do not count
        advice = what_would_help(by_rows, imputation, "fewer gaps")
    else:
        advice = what_would_help(by_rows, by_imputer)
    if uniform and bound >= thresholds["baseline"]:
        advice += " Keeping rows from the model (--generalisation held-out) is usually tighter."
    return [worth, advice]


def _outlook(rows: int | None) -> str:
    if rows is None:
        return "No realistic number of rows would change that."
    return f"About {rows:,} rows would change that."
