"""Say what a risk bound is worth, and what would lower it."""

import math
from collections.abc import Callable

from scipy.optimize import brentq

from mcr_certify.reporting.formatting import figure, what_would_help

#: Gives the bound as it would be with a multiple of the rows and one of the imputer's errors.
Projection = Callable[[float, float], float]


def rows_to_reach(
    projected: Projection, threshold: float, n_rows: int, *, max_rows: float = 1e9
) -> int | None:
    """About how many rows would bring the bound below a threshold, with the models as they are.

    It is None if even `max_rows` would not.
    """
    if projected(1, 1) < threshold:
        return n_rows
    if projected(max_rows / n_rows, 1) >= threshold:
        return None

    def excess(log_multiple: float) -> float:
        return projected(10**log_multiple, 1) - threshold

    needed = n_rows * 10 ** brentq(excess, 0, math.log10(max_rows / n_rows))
    to_two_digits = int(float(f"{needed:.2g}"))
    return max(to_two_digits, n_rows + 1)


def worth_of_bound(
    bound: float, trivial: float, baseline: float, rows_needed: dict[str, int | None]
) -> str:
    """Compare the bound with the highest possible loss, and with a constant prediction's."""
    highest = f"the highest possible loss, {figure(trivial)}"
    constant = f"the best constant prediction, whose measured loss is {figure(baseline)}"
    if bound >= trivial:
        return (
            f"That is not below {highest}, so it says nothing. {_outlook(rows_needed['trivial'])}"
        )
    if bound >= baseline:
        return (
            f"That is below {highest}, but does not show that the model beats {constant}. "
            f"{_outlook(rows_needed['baseline'])}"
        )
    return f"That is below {highest}, and better than {constant}."


def how_to_lower(projected: Projection, noise_method: str | None, imputation_term: float) -> str:
    """Compare more rows with better fills. `noise_method` is None if the features have no gaps."""
    bound = projected(1, 1)
    by_rows = bound - projected(math.inf, 1)
    by_imputer = bound - projected(1, 0)
    if noise_method is None:
        return f"The features have no gaps. More rows could lower it by up to {figure(by_rows)}."
    fills_do_not_count = noise_method == "worst-case" or by_imputer < imputation_term / 100
    if fills_do_not_count:
        return what_would_help(by_rows, imputation_term, "fewer gaps")
    return what_would_help(by_rows, by_imputer)


def _outlook(n_rows: int | None) -> str:
    if n_rows is None:
        return "No realistic number of rows would change that."
    return f"About {n_rows:,} rows would change that."
