"""Values that look like codes for a gap, such as -999, 99 on a scale of 1 to 5, or "?".

A code is known by two things together: its shape, and its distance from the other values.
"""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

#: Programs mark gaps with 1e20, netCDF's 9.97e36 or the largest float. No instrument reads that.
HUGE = 1e20
#: Surveys have a code for each reason, such as -9 to -1, and seldom use more than these.
MAX_CODES = 8
#: How often a value must occur to count as recurring. Twice may be chance.
RECURRING = 3
NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?")
SIGNS = re.compile(r"[-?.*_/\N{EN DASH}\N{EM DASH} ]*|nan|<NA>")
#: Such as "n.d." or "k.A.". Other words among numbers, such as "placebo" or "X", are levels.
NO_ANSWER = re.compile(r"(?i)[a-z]\. ?[a-z]\.?|n/?[ad]|dk|missing|unknown|refused")
#: The distinct values of a measurement. With fewer, a column may hold an experiment's settings,
#: which can lie far apart.
MIN_DISTINCT = 10


def _sentinels() -> frozenset[float]:
    """Runs of nines that may end in 6 to 8, runs of another high digit, and integers' limits."""
    nines = [f"{'9' * width}{last}" for width in range(1, 12) for last in "6789"]
    runs = [digit * width for digit in "5678" for width in range(3, 12)]
    fractions = [f"{'9' * whole}.{'9' * part}" for whole in range(2, 8) for part in range(1, 5)]
    limits = [2**bits - less for bits in (15, 16, 31, 32, 63) for less in (0, 1)]
    positive = [float(code) for code in [*nines, *runs, *fractions, *limits, 66, 77, 88]]
    positive += np.array(fractions, np.float32).tolist()
    return frozenset([*positive, *(-code for code in positive)])


SENTINELS = _sentinels()


def is_sentinel(values: np.ndarray) -> np.ndarray:
    """Which values have the shape of a code, wherever they lie."""
    return np.isin(values, list(SENTINELS)) | (np.abs(values) >= HUGE)


@dataclass(frozen=True)
class Tail:
    """One end of a column's sorted distinct values: the possible codes, and the other values.

    Both run from that end inwards.
    """

    codes: np.ndarray
    count: int  #: of all the codes together
    others: np.ndarray
    other_counts: np.ndarray

    @property
    def distance(self) -> float:
        """The width of the empty stretch between the codes and the other values."""
        return abs(float(self.codes[-1]) - float(self.others[0]))

    @property
    def remoteness(self) -> float:
        """The distance, in ranges of the other values. Further codes do not count in the range."""
        plain = self.others[~is_sentinel(self.others)]
        span = _span(plain) or _span(self.others)
        return self.distance / span if span else math.inf

    @property
    def step(self) -> float:
        """The usual distance between the nearest other values."""
        nearest = self.others[:6] / 2  # halved, so that no difference overflows
        return 2 * float(np.median(np.abs(np.diff(nearest)))) if len(nearest) > 1 else 0.0

    @property
    def is_pile(self) -> bool:
        """Whether the values pile up beyond an empty stretch, where a tail would thin out."""
        commonest = self.other_counts[:5].max()
        return bool(self.count >= RECURRING * commonest and self.distance >= 4 * self.step)

    @property
    def is_suspect(self) -> bool:
        """Whether any of the rules below takes `codes` for marks of gaps."""
        if np.abs(self.codes).min() >= HUGE:
            return self.remoteness > 1e6
        if len(self.others) == 1:  # Two values are a switch, such as 0 and 99 or -1 and 1.
            return bool(is_sentinel(self.codes).all() and self.codes.max() < 0 <= self.others[0])
        return self._are_sentinels or self._are_negative or self._end_a_scale or self._are_remote

    @property
    def _are_sentinels(self) -> bool:
        """Such as 99 or -9999, where they lie well apart from the other values."""
        shaped = is_sentinel(self.codes)
        if not shaped.all():  # A survey counts its further reasons down from 99.
            is_run = shaped[0] and _span(self.codes) < self.distance / 2
            return bool(is_run and self.count >= RECURRING and self.remoteness > 3)
        ends_in_nine = [f"{value:g}".endswith("9") for value in self.others[:20]]
        if self.codes[0] > 0 and np.mean(ends_in_nine) > 0.6:
            return False  # prices, such as 299, 499 and 999
        recurs_apart = self.count >= RECURRING and self.distance > 2 * self.step
        min_remoteness = 0.25 if recurs_apart else 1
        return self.remoteness > min_remoteness or self.is_pile

    @property
    def _are_negative(self) -> bool:
        """Such as -200 among temperatures, or -9 where nothing else is below 0."""
        if self.codes.max() >= min(self.others[0], 0) or (self.codes % 1).any():
            return False
        is_measured = len(self.others) >= MIN_DISTINCT
        # Beyond one digit, several values that hardly recur are a long tail, and a few that
        # do among few others are settings, such as -80 and -20 degrees.
        is_sparse = len(self.codes) > 1 and self.count < RECURRING * len(self.codes)
        if self.codes.min() < -9 and (is_sparse or not (is_measured or self.step == 1)):
            return False
        if self.others[0] < 0 or self.count < RECURRING:
            return self.remoteness > 2 and (self.count >= RECURRING or self.others[0] >= 0)
        if (self.others % 1).any():
            return is_measured or self.remoteness > 1
        # Had the column gone on below 0, ten or more values would lie in the empty stretch.
        unit = 1 if is_measured else min(self.step, self.distance)
        skipped = self.distance / unit - 1
        expected_between = self.count / len(self.codes) * skipped
        return len(self.codes) < len(self.others) and expected_between >= 10

    @property
    def _end_a_scale(self) -> bool:
        """Such as 8 and 9 on a scale of 1 to 5, where the points between them never occur."""
        top = self.others[0]
        bottom = self.others[-1]
        if self.codes[0] != 9 or self.codes[-1] < 7 or bottom not in (0, 1):
            return False
        is_scale = np.array_equal(self.others, np.arange(top, bottom - 1, -1))
        expected_between = min(self.count, self.other_counts[0]) * (self.distance - 1)
        if self.distance < 3 and len(self.codes) == 2:  # more likely numbered batches, one lost
            return False
        is_minority = 3 * self.count < self.other_counts.sum()
        return bool(is_scale and is_minority and self.count >= RECURRING and expected_between >= 10)

    @property
    def _are_remote(self) -> bool:
        """Values of any shape that recur exactly, far from a measurement: -999.25, 255 or 6999.

        A high one must lie further out, since it could be the end of a study, as 365 days is.
        """
        recur = self.count >= RECURRING * len(self.codes) and self.codes.all()
        is_negative = self.codes.max() < min(self.others[0], 0)
        min_remoteness = 2 if is_negative else 10
        return bool(recur and len(self.others) >= MIN_DISTINCT and self.remoteness > min_remoteness)


def suspected_numbers(values: np.ndarray, real: Collection[float] = ()) -> list[float]:
    """The suspected codes among a column's known values, but for those that are said to be `real`.

    >>> suspected_numbers(np.array([1, 2, 3, 4, 5, 2, 3, 98, 99]))
    [98.0, 99.0]
    """
    distinct, counts = np.unique(values.astype(float), return_counts=True)
    found: list[float] = []
    while len(distinct):  # Removing the outermost codes may expose more.
        codes = _codes_at_start(distinct, counts) or _codes_at_start(distinct[::-1], counts[::-1])
        if not codes:
            break
        found += codes
        kept = ~np.isin(distinct, codes)
        distinct = distinct[kept]
        counts = counts[kept]
    return sorted(set(found) - set(real))


def _codes_at_start(distinct: np.ndarray, counts: np.ndarray) -> list[float]:
    """The shortest run of values at the start of `distinct` that looks like codes, if any does."""
    if not _could_be_code(float(distinct[0]), counts[0]):
        return []
    for size in range(1, min(MAX_CODES + 1, len(distinct))):
        value = float(distinct[size - 1])
        tail = Tail(distinct[:size], int(counts[:size].sum()), distinct[size:], counts[size:])
        # No rule takes values that go on from the others without a break.
        if (tail.distance > tail.step or value < 0 <= tail.others[0]) and tail.is_suspect:
            return tail.codes.tolist()
    return []


def _could_be_code(value: float, count: int) -> bool:
    """Whether any rule could take a column's outermost value. Most columns need no more."""
    if count >= RECURRING or value in SENTINELS:
        return value != 0
    return value == 9 or (value < 0 and value % 1 == 0) or abs(value) >= HUGE


def suspected_words(levels: Collection[str]) -> list[str]:
    """Among a category's levels: a bare sign, 999 among words, or "n.d." among numbers.

    >>> suspected_words(["red", "green", "?"]), suspected_words(["+", "-"])
    (['?'], [])
    """
    texts = {level: level.strip() for level in levels}
    signs = [level for level, text in texts.items() if SIGNS.fullmatch(text)]
    if any(re.fullmatch(r"\d?\++", text) for text in texts.values()):
        signs = [level for level in signs if "-" not in level]  # a test's results
    numbers = [level for level, text in texts.items() if NUMBER.fullmatch(text)]
    words = [level for level, text in texts.items() if any(map(str.isalpha, text))]
    words = [level for level in words if level not in signs]
    if not (numbers or words):
        return []
    if len(numbers) > len(words):
        return signs + [word for word in words if NO_ANSWER.fullmatch(texts[word])]
    values = np.array([texts[number].replace(",", ".") for number in numbers], float)
    if len(words) > 1 and is_sentinel(values).all():
        return signs + numbers
    return signs


def is_ordinary(code: float, values: np.ndarray) -> bool:
    """Whether a number that the user calls a code is a value like the column's others."""
    count = int((values == code).sum())
    others = values[(values != code) & ~np.isin(values, suspected_numbers(values))]
    distinct, counts = np.unique(others, return_counts=True)
    if len(distinct) < 2 or code < 0 <= distinct[0]:
        return False
    if code == 0 < distinct[0]:  # Ordinary only as the next step down, as in a count.
        return bool(np.isclose(distinct[0], np.diff(distinct).min()))
    if distinct[0] < code < distinct[-1]:
        neighbours = counts[np.argsort(np.abs(distinct - code))[:6]]
        return bool(count < 10 * neighbours.mean())
    step = 1 if code < distinct[0] else -1  # from the code's end inwards
    tail = Tail(np.array([code]), count, distinct[::step], counts[::step])
    return tail.distance <= tail.step or not (tail.remoteness > 0.25 or tail.is_pile)


def fences(values: np.ndarray) -> tuple[float, float]:
    """In new data, a value with a code's shape is suspected if it lies beyond these.

    They are three ranges out, so that a real 99 is not lost to a fit on ages of 20 to 50. They are
    rounded, so that a saved model does not give away its extremes.
    """
    span = _span(values) or abs(float(values[0])) or 1.0
    if span >= HUGE:
        return -math.inf, math.inf
    unit = 10.0 ** max(math.floor(math.log10(span)), -100)
    low = math.floor(values.min() / unit - 3 * span / unit) * unit
    high = math.ceil(values.max() / unit + 3 * span / unit) * unit
    if values.min() >= 0:
        low = max(low, 0.0)
    return low, high


def _span(values: np.ndarray) -> float:
    """The range of the values, in Python's floats, which overflow without a warning."""
    return float(values.max()) - float(values.min()) if len(values) else 0.0
