"""Numbers and paragraphs as certificates print them."""

import math
import textwrap
from decimal import ROUND_CEILING, Context


def figure(value: float) -> str:
    """A count or a large number in full, and any other to three significant digits."""
    if isinstance(value, int) or 1000 <= abs(value) < 1e9:
        return f"{value:,.0f}"
    return f"{value:.3g}"


def limit(value: float) -> str:
    """An upper limit, rounded up so that it still holds as printed."""
    rounded_up = Context(prec=3, rounding=ROUND_CEILING).create_decimal(repr(float(value)))
    return figure(float(rounded_up))


def percent(share: float) -> str:
    """A confidence, rounded down so that it still holds as printed."""
    return f"{math.floor(share * 1e6 + 1e-6) / 1e4:g}%"


def what_would_help(by_rows: float, by_other: float, other: str = "a better imputer") -> str:
    """Compare how much of a bound more rows and an `other` remedy could remove."""
    remedies = [("more rows", by_rows), (other, by_other)]
    if by_other > by_rows:
        remedies.reverse()
    (first, first_gain), (second, second_gain) = remedies
    return (
        f"{first.capitalize()} would help most, and could lower the bound by up to "
        f"{figure(first_gain)}; {second}, by up to {figure(second_gain)}."
    )


def wrapped(text: str, lead: str = "", *, width: int = 100) -> str:
    """A paragraph that hangs from its `lead`."""
    return textwrap.fill(
        text, width, initial_indent=lead, subsequent_indent=" " * len(lead), break_on_hyphens=False
    )
