"""Evidence that a column's whole numbers name things, and do not measure them.

Each test takes the known values, without suspected codes.
"""

import numpy as np

#: Where the year, the month and the day stand in 20230115, 15012023, 01152023, 230115 and 202301.
DATE_LAYOUTS = {
    "yyyymmdd": lambda n: (n // 10**4, n // 100 % 100, n % 100),
    "ddmmyyyy": lambda n: (n % 10**4, n // 10**4 % 100, n // 10**6),
    "mmddyyyy": lambda n: (n % 10**4, n // 10**6, n // 10**4 % 100),
    "yymmdd": lambda n: (2000 + n // 10**4, n // 100 % 100, n % 100),
    "yyyymm": lambda n: (n // 100, n % 100, np.ones_like(n)),
}
#: The numbers that may be years.
YEARS = (1850, 2100)
#: The middle half of even values spans half their range, and that of normal ones about a quarter.
FLAT = 0.38
#: The share of the distinct values that must be valid dates. The rest may be mistyped.
MIN_VALID_SHARE = 0.95


def is_date(values: np.ndarray) -> bool:
    """Whether the numbers are dates such as 20230115, perhaps followed by a time."""
    distinct = np.unique(values)
    digits = len(str(int(np.median(distinct))))
    if digits in (10, 12, 14):
        distinct = np.unique(distinct // 10 ** (digits - 8))
        return _share_of_dates(distinct, "yyyymmdd") > MIN_VALID_SHARE
    if digits in (7, 8):
        layouts = ["yyyymmdd", "ddmmyyyy", "mmddyyyy"]
        return any(_share_of_dates(distinct, layout) > MIN_VALID_SHARE for layout in layouts)
    if digits == 6 and len(distinct) > 2:
        # A narrow range, such as 101101 to 101131 pascals, could pass for the days of one month.
        several_months = len(distinct) > 5 and np.ptp(distinct) > 100
        layouts = ["yyyymm", "yymmdd"] if several_months else ["yyyymm"]
        return any(_share_of_dates(distinct, layout) > MIN_VALID_SHARE for layout in layouts)
    return False


def _share_of_dates(distinct: np.ndarray, layout: str) -> float:
    year, month, day = DATE_LAYOUTS[layout](distinct)
    return float(np.mean(_within(year, *YEARS) & _within(month, 1, 12) & _within(day, 1, 31)))


def is_clock_time(values: np.ndarray) -> bool:
    """Whether they are times such as 1415: over hours, the last two digits never reach 60."""
    distinct = np.unique(values)
    is_valid = _within(distinct, 0, 2400).all() and (distinct % 100 < 60).all()
    return bool(is_valid and len(distinct) > 20 and len(np.unique(distinct // 100)) > 3)


def is_year(values: np.ndarray) -> bool:
    return bool(_within(values, *YEARS).all())


def n_digits(values: np.ndarray) -> int:
    """The length that the numbers share, or 0. Up to two in five may have lost a leading zero."""
    if values.min() < 0:
        return 0
    lengths = np.log10(values.clip(1)).astype(int) + 1
    usual = int(np.bincount(lengths).argmax())
    share = np.mean(lengths == usual)
    return usual if share >= 0.6 and share + np.mean(lengths == usual - 1) >= 0.9 else 0


def starts_with_date(values: np.ndarray) -> bool:
    """Whether they are a date in six digits and then four or five, as personal numbers are."""
    distinct = np.unique(values)
    for n_after in (4, 5):
        first, month, last = DATE_LAYOUTS["yymmdd"](distinct // 10**n_after)
        # The day may come first or last. The layout has added a century to the first two digits.
        valid_days = max(_within(first - 2000, 1, 31).mean(), _within(last, 1, 31).mean())
        valid_months = _within(month, 1, 12).mean()
        if min(valid_days, valid_months) > MIN_VALID_SHARE and len(np.unique(month)) > 3:
            return True
    return False


def is_round(values: np.ndarray) -> bool:
    """Whether most end in 0. Amounts are often rounded, and numbers that name things are not."""
    return bool(np.mean(np.unique(values) % 10 == 0) > 0.5)


def is_serial(values: np.ndarray) -> bool:
    """Whether the numbers hardly repeat, though so many in so narrow a range would by chance."""
    expected = len(values) - _expected_distinct(len(values), np.ptp(values) + 1)
    repeats = len(values) - len(np.unique(values))
    return bool(values.min() >= 0 and expected >= 5 and repeats <= expected / 5)


def is_numbering(values: np.ndarray) -> bool:
    """Whether consecutive numbers are each used about equally often, as patients' over visits are.

    Counts that arise by chance would vary as much as their mean.
    """
    distinct, counts = np.unique(values, return_counts=True)
    is_consecutive = len(distinct) >= max(8, 0.7 * (np.ptp(distinct) + 1))
    n_runs = np.count_nonzero(np.diff(values)) + 1
    return bool(is_consecutive and (counts.var() < counts.mean() / 3 or n_runs == len(distinct)))


def is_flat(values: np.ndarray) -> bool:
    """Whether they fill their range evenly, as random identifiers do."""
    return _central_width(values) > FLAT


def is_bell_shaped(values: np.ndarray) -> bool:
    """Whether they thin out towards the ends, and yet do not lie in one narrow clump."""
    return 0.1 < _central_width(values) <= FLAT


def _central_width(values: np.ndarray) -> float:
    """The share of the range that the middle half takes up; NaN if there are too few to tell."""
    distinct = np.unique(values)
    low, high = np.quantile(distinct, [0.25, 0.75])
    return float((high - low) / np.ptp(distinct)) if len(distinct) >= 20 else np.nan


def is_closed(values: np.ndarray) -> bool:
    """Whether a further row would hardly bring a new value, though others would fit between them.

    The share of values that occur once estimates that chance (Good, 1953).
    """
    distinct, counts = np.unique(values, return_counts=True)
    beside_holes = np.minimum(counts[1:], counts[:-1])[np.diff(distinct) > 1]
    # A hole between rare values is chance.
    has_holes = beside_holes[beside_holes >= 3].sum() >= len(values) / 20
    return bool(has_holes and (counts == 1).sum() <= len(values) / 100)


def is_short_list(values: np.ndarray) -> bool:
    """Whether they are a few common values at uneven steps, such as 1, 2 and 5."""
    distinct, counts = np.unique(values, return_counts=True)
    is_uneven = len(np.unique(np.diff(distinct))) > 1
    if not is_uneven or len(distinct) > 10 or counts.min() < 5 or is_year(distinct):
        return False
    # Multiples of 5 or 6 are more likely doses, or terms in months.
    return not any(np.mean(distinct % unit == 0) > 0.6 for unit in (5, 6))


def is_scattered_list(values: np.ndarray) -> bool:
    """Whether they are of one length, recur, and lie at uneven steps, as postal codes do."""
    distinct = np.unique(values)
    if len(distinct) < 3 or n_digits(distinct) < 4 or is_year(distinct) or is_round(distinct):
        return False
    low, high = np.quantile(values, [0.1, 0.9])
    by_chance = _expected_distinct(len(values), high - low + 1)
    steps = np.diff(distinct)
    usual = np.median(steps)
    # An instrument's resolution, or a change of units, leaves even steps.
    is_even = usual > 2 and np.mean(np.abs(steps - usual) <= 1) > 0.5
    return bool(len(distinct) <= by_chance / 3 and not is_even)


def _expected_distinct(n_values: int, n_possible: float) -> float:
    """How many distinct values to expect, if each is drawn uniformly from those possible."""
    return float(-n_possible * np.expm1(-n_values / n_possible))


def _within(values: np.ndarray, low: float, high: float) -> np.ndarray:
    return (low <= values) & (values <= high)
