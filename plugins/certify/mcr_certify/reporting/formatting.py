"""Numbers and paragraphs as certificates print them."""

import math
import textwrap
from decimal import ROUND_CEILING, Context

WIDTH = 100


def figure(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 or isinstance(value, int) else f"{value:.3g}"


def limit(value: float) -> str:
    """Rounded up, so that the printed bound holds too."""
    return figure(float(Context(3, ROUND_CEILING).create_decimal(repr(float(value)))))


def percent(share: float) -> str:
    """Rounded down, for the same reason."""
    return f"{math.floor(share * 1e6 + 1e-6) / 1e4:g}%"


def what_would_help(by_rows: float, by_other: float, other: str = "a better imputer") -> str:
    """Given how much of a bound each remedy can remove."""
    return (
        f"{'More rows' if by_rows >= by_other else other.capitalize()} would help most: more rows "
        f"can remove {figure(by_rows)}, and {other} up to {figure(by_other)}."
    )


def wrapped(text: str, lead: str = "") -> str:
    return textwrap.fill(
        text, WIDTH, initial_indent=lead, subsequent_indent=" " * len(lead), break_on_hyphens=False
    )
