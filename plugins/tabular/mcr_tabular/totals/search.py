"""Find the rows of a table that sum up the others: at its end, at its top, or after each group."""

from collections.abc import Iterator
from copy import copy

import numpy as np
import pandas as pd
from pandas.api.types import is_float_dtype, is_integer_dtype

from mcr_tabular.totals.arithmetic import Arithmetic, Moments

#: These are enough to judge a row by, however wide the table is.
MAX_COLUMNS = 32
#: The most rows of statistics at one end: a sum, a mean, a count, the extremes and so on.
CLOSING_ROWS = 8
#: The largest accepted chance of a coincidence, for the rows at one end of the table.
CLOSING_CHANCE = 3e-4
#: The same for any one row among several.
ROW_CHANCE = 0.05
#: The same for all subtotals together. It is smaller, since they may stand anywhere.
ALL_SUBTOTALS_CHANCE = 1e-6
#: The sum of fewer rows is believed only along with other subtotals.
SHORT_GROUP = 5
#: The sum of more rows stands out by its size, which is quicker to see.
LONG_GROUP = 500
#: This bounds the memory of the running sums.
BLOCK_CELLS = 200_000


def find_totals(frame: pd.DataFrame) -> np.ndarray:
    """The positions of the rows that hold sums or means of other rows, and so are no records.

    The columns of a numeric type are added up, without their gaps and up to the rounding that
    their digits show. A row is named only if a record would hardly agree so well by chance.

    >>> find_totals(pd.DataFrame({"kg": [12.5, 31.2, None, 27.4, 18.9, 90.0]})).tolist()
    []
    >>> find_totals(pd.DataFrame({"kg": [12.5, 31.2, None, 27.4, 18.8, 89.9]})).tolist()
    [5]
    """
    best = np.arange(0)
    if len(frame) <= 2:
        return best
    downwards = np.arange(len(frame))
    fresh_search = TotalsSearch(frame)
    # Totals may stand below their rows or above them, and a grand total at the other end.
    for order in (downwards, downwards[::-1]):
        for n_skipped in (0, 1):
            skipped, rest = np.split(order, [n_skipped])
            search = copy(fresh_search)
            found = rest[search.in_part(_rows(frame, rest), is_last=True)]
            if n_skipped:
                if not (len(found) and search.is_grand_total(frame.iloc[skipped])):
                    continue
                found = np.r_[skipped, found]
            best = max(best, found, key=len)
    return np.sort(best)


class TotalsSearch:
    """Takes a table's parts in order, and finds the totals that follow the rows that they sum."""

    def __init__(self, first_part: pd.DataFrame) -> None:
        numeric = [is_float_dtype(kind) or is_integer_dtype(kind) for kind in first_part.dtypes]
        self._columns = np.flatnonzero(numeric)[:MAX_COLUMNS]
        values = self._values(first_part)
        with np.errstate(all="ignore"):
            self._arithmetic = Arithmetic(values)
        self._records = self._arithmetic.moments(values[:0])  # All so far.
        self._group_starts = [self._records]  # The records above each group.
        self._extremes = values[:0]  # Of the earlier parts.
        self._chance = 1.0  # That the subtotals so far are all coincidences.

    def in_part(self, part: pd.DataFrame, is_last: bool) -> np.ndarray:
        """The positions of the totals in the next part."""
        values = self._values(part)
        if not values.size:
            return np.arange(0)
        is_total = np.zeros(len(values), bool)
        with np.errstate(all="ignore"):  # Gaps and huge codes give NaN, which agrees with nothing.
            end = len(values)
            if is_last:
                end -= self._count_closing(part, values, is_total)
            is_total[end:] = True
            subtotals = self._subtotals(values[:end])
            is_total[subtotals] = True
            if is_last and subtotals:  # A grand total agrees only once those are left out.
                n_closing = self._count_closing(part, values, is_total)
                is_total[len(values) - n_closing :] = True
            records = values[~is_total]
            self._records += self._arithmetic.moments(records)
        if not is_last:
            seen = np.vstack([self._extremes, records])
            self._extremes = np.vstack([np.fmin.reduce(seen), np.fmax.reduce(seen)])
        return np.flatnonzero(is_total)

    def is_large(self, row: pd.DataFrame) -> bool:
        """Whether a row is of a size to be the sum of a long table."""
        return bool(self._arithmetic.is_large(self._values(row)).any())

    def is_grand_total(self, row: pd.DataFrame) -> bool:
        """Whether a row that was in no part sums up the records of them all."""
        values = self._values(row)
        with np.errstate(all="ignore"):
            [chance] = self._arithmetic.coincidence(values, self._records, values * np.nan)
        return bool(chance <= CLOSING_CHANCE)

    def _values(self, part: pd.DataFrame) -> np.ndarray:
        return part.iloc[:, self._columns].to_numpy(float, na_value=np.nan)

    def _count_closing(self, part: pd.DataFrame, values: np.ndarray, is_total: np.ndarray) -> int:
        """How many of the last rows are statistics of all the records above them."""
        arithmetic = self._arithmetic
        earliest = max(len(values) - CLOSING_ROWS, 1)
        is_record = ~is_total
        common = self._records + arithmetic.moments(values[:earliest][is_record[:earliest]])
        count = 0
        best = 1.0
        for start in range(len(values) - 1, earliest - 1, -1):
            run = common + arithmetic.moments(values[earliest:start][is_record[earliest:start]])
            chances = arithmetic.coincidence(values[start:], run, values[start - 1])
            if run.rows.item() < 2 or (chances > ROW_CHANCE).all():
                continue
            # Only a sum and a mean are evidence, and a longer block has more places for them.
            chance = np.sort(chances.clip(max=1))[:2].prod() * len(chances) ** 2
            chance *= _chance_of_labels(part, start)
            # A longer block must be much likelier, or it would take in the last record.
            if chance > best * CLOSING_CHANCE:
                continue
            records = np.vstack([self._extremes, values[:start][is_record[:start]]])
            others = values[start:][chances > ROW_CHANCE]
            if all(arithmetic.describes(row, run, records) for row in others):
                count = len(values) - start
                best = chance
        return count

    def _subtotals(self, values: np.ndarray, *, patience: int = 20) -> list[int]:
        """The positions of the subtotals, each of which sums the rows since the one before.

        The search gives up if `patience` of them together could still be a coincidence.
        """
        found: list[int] = []
        records = self._records
        starts = [*self._group_starts]
        chance = self._chance
        start = 0
        last_large = np.flatnonzero(self._arithmetic.is_large(values)).max(initial=0)
        while True:
            stop = max(last_large, start + LONG_GROUP) + 1
            subtotal = self._next_subtotal(values[:stop], start, records - starts[-1])
            if subtotal is None:
                break
            end, its_chance = subtotal
            chance *= its_chance
            records += self._arithmetic.moments(values[start:end])
            start = end + 1
            while start < len(values) and self._closes_groups(values[[start]], records, starts):
                start += 1
            found += range(end, start)
            starts.append(records)
            if len(found) > patience and chance > ALL_SUBTOTALS_CHANCE:
                break
        # In an even grid the third step is the sum of the first two, to the last digit.
        is_lone_and_short = len(starts) == 2 and starts[-1].rows.item() < SHORT_GROUP
        if chance > ALL_SUBTOTALS_CHANCE or is_lone_and_short:
            return []
        self._group_starts = starts
        self._chance = chance
        return found

    def _next_subtotal(
        self, values: np.ndarray, start: int, group: Moments
    ) -> tuple[int, float] | None:
        """The row that best sums up those from `start` to it, and the chance of a coincidence."""
        arithmetic = self._arithmetic
        for rows in _growing_blocks(start, len(values), BLOCK_CELLS // values.shape[1]):
            block = values[rows]
            lengths = group.rows.item() + np.arange(len(block))
            tried = (lengths > 0) & ((lengths <= LONG_GROUP) | arithmetic.is_large(block))
            if tried.any():
                rows = rows[tried]
                cells = block[tried]
                lengths = lengths[tried]
                runs = group + arithmetic.moments_above(block)[tried]
                chances = arithmetic.coincidence(cells, runs, values[rows - 1])
                # Every length of a group is tried. With this power, their chances have a small sum.
                chances = np.where(lengths > 1, chances * lengths**1.5, 1)
                # A small group proves nothing. Its exact sum is believed along with the others.
                sums = arithmetic.total(runs)
                agrees = np.isclose(cells, sums, rtol=1e-12, atol=0) | np.isnan(cells)
                is_exact = agrees.all(axis=1) & (np.abs(cells) > 0).any(axis=1)
                if is_exact.any() or (chances <= ROW_CHANCE).any():
                    best = np.lexsort((chances, ~is_exact))[0]
                    return int(rows[best]), min(chances[best], 1)
            group += arithmetic.moments(block)
        return None

    def _closes_groups(
        self, row: np.ndarray, records: Moments, starts: list[Moments], *, max_groups: int = 60
    ) -> bool:
        """Whether the row below a subtotal sums up the same group, the last few, or all."""
        spans = records - Moments.stack([starts[0], *starts[-max_groups:]])
        chances = self._arithmetic.coincidence(row, spans, row * np.nan)
        chances[spans.rows[:, 0] < 2] = 1
        return bool(chances.min() <= CLOSING_CHANCE / len(chances))


def _rows(frame: pd.DataFrame, rows: np.ndarray) -> pd.DataFrame:
    """Consecutive rows in either direction, without a copy."""
    step = 1 if rows[0] < rows[-1] else -1
    return frame.iloc[rows.min() : rows.max() + 1].iloc[::step]


def _growing_blocks(start: int, stop: int, limit: int, *, first: int = 128) -> Iterator[np.ndarray]:
    """Most groups are short, so the search for a group's end looks at few rows at first."""
    size = first
    while start < stop:
        yield np.arange(start, min(start + size, stop))
        start += size
        size = min(4 * size, limit)


def _chance_of_labels(part: pd.DataFrame, start: int, *, compared: int = 200) -> float:
    """The chance that a record looks as odd as the row at `start`, whatever its numbers.

    A total tends to be blank, or to have a word, where each record has a number or a date.
    """
    cells = part.iloc[max(start - compared, 0) : start + 1, :MAX_COLUMNS].to_numpy(object)
    has_digit = np.vectorize(lambda cell: any(map(str.isdigit, str(cell))))(cells)
    kinds = np.where(pd.isna(cells), np.inf, has_digit)  # blank, with a digit, or without one
    is_odd = (kinds[:-1] != kinds[-1]).all(axis=0).any()
    return min(kinds.shape[1] / len(kinds), 1) if is_odd else 1
