"""Serial dependence, told apart from the order that sorting gives to independent rows.

In a sorted sample, each column is a smooth trend plus independent noise. Its second differences
remove the trend, and are as large between neighbours as between rows some way apart. In a time
series they are smaller between neighbours. This compares two points of the second-order variogram
(Istas and Lang, 1997).
"""

import re
import warnings
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mcr_certify.data.assumptions import Refusal
from mcr_certify.data.independence.ranks import RankedTable
from mcr_core import counted
from mcr_tabular.schema import DATE, is_numeric

#: A run of rows with one value of the sort keys needs this many, to show anything but its trend.
MIN_RUN = 20
#: Numbers under these names may give the rows' order in time, whatever their order in the table.
TIME_NAME = re.compile(r"(?i)t|(.*[\W_])?(time|timestamp|second|minute|hour|day|week|step)s?")


@dataclass(frozen=True)
class SerialDependence:
    """A column in which neighbouring rows are plainly alike."""

    name: str
    correlation: float  #: of ranks, at lag 1
    reach: int  #: the first lag at which the correlation is below a fifth of that


def time_columns(frame: pd.DataFrame, passed: Mapping[Hashable, str]) -> pd.DataFrame:
    """The dates and times, with those of the index. `passed` has the reasons of a schema."""
    names = [
        name
        for name, series in frame.items()
        if passed.get(name) == DATE or (TIME_NAME.fullmatch(str(name)) and is_numeric(series))
    ]
    if isinstance(frame.index, pd.DatetimeIndex):
        return frame[names].assign(**{"the index": frame.index})
    return frame[names]


def check_order(
    table: RankedTable, dates: pd.DataFrame, tested: Collection[Hashable], unit: str
) -> None:
    """Raise `Refusal` if the rows depend on their neighbours, in the file or by any of the dates.

    Only the `tested` columns count, but any can be a sort key. `unit` says "rows" or "groups".
    """
    for description, rows in _orders(dates).items():
        found = _dependent_columns(table.take(rows), tested)
        if not found:
            continue
        worst = max(found, key=lambda column: column.correlation)
        raise Refusal(
            f"the {unit} are not independent. Neighbours {description} are alike in "
            f"{counted(len(found), 'column')}, as in a time series, and sorting does not explain "
            f"it. In {worst.name} their correlation is {worst.correlation:.2f}, and it takes "
            f"about {worst.reach:,} {unit} to fade. Give --group a column that marks independent "
            "subjects, or stretches much longer than that. Or measure the error with no "
            "guarantee, by `mcr evaluate --time`."
        )


def cuts_a_path(
    table: RankedTable,
    dates: pd.DataFrame,
    labels: np.ndarray,
    *,
    min_share: float = 0.2,
    min_ratio: float = 2.0,
) -> bool:
    """Whether groups of near-copies are only stretches of a slowly changing series.

    Then `min_share` of the steps from row to row stay within a group, and those that leave one are
    not `min_ratio` times as long.
    """
    for rows in _orders(dates).values():
        steps = np.linalg.norm(np.nan_to_num(np.diff(table.values[rows], axis=0)), axis=1)
        stays = np.diff(labels[rows]) == 0
        is_mixed = min_share * len(stays) < stays.sum() < len(stays)
        if is_mixed and np.median(steps[~stays]) < min_ratio * np.median(steps[stays]):
            return True
    return False


def _orders(dates: pd.DataFrame) -> dict[str, np.ndarray]:
    """Each order that the rows may have had in time, under the words for it."""
    orders = {f"in the order of {name}": _by_date(series) for name, series in dates.items()}
    return orders | {"in the table's order": np.arange(len(dates))}


def _by_date(dates: pd.Series) -> np.ndarray:
    """The rows that have a date, in its order. Ties are shuffled, or they would keep the file's."""
    if not is_numeric(dates) and dates.dtype.kind not in "mM":
        with warnings.catch_warnings(action="ignore"):
            text = dates.astype(str)
            readings = [
                pd.to_datetime(text, errors="coerce", utc=True, dayfirst=day_first)
                for day_first in (False, True)
            ]
        dates = max(readings, key=pd.Series.count)
    shuffled = dates.reset_index(drop=True).dropna().sample(frac=1, random_state=0)
    return shuffled.sort_values(kind="stable").index.to_numpy()


def _dependent_columns(table: RankedTable, tested: Collection[Hashable]) -> list[SerialDependence]:
    if len(table.values) < MIN_RUN:
        return []
    keys, runs = _sort_keys(table)
    found = []
    for index, (name, column) in enumerate(zip(table.names, table.values.T, strict=True)):
        known = ~np.isnan(column)
        if name in tested and index not in keys and _is_serial(column[known], runs[known]):
            found.append(_measure(str(name), column[known]))
    return found


def _sort_keys(table: RankedTable) -> tuple[list[int], np.ndarray]:
    """The columns that the table is sorted by, and for each row its run of equal keys.

    Short runs of a last key that is a number are not told apart: its effect is taken to be smooth.
    """
    values = pd.DataFrame(table.values).ffill().bfill().fillna(0).to_numpy()
    is_known = ~np.isnan(table.values)
    n_rows = len(values)
    keys: list[int] = []
    runs = np.zeros(n_rows, int)
    tested_runs = runs
    while runs[-1] < n_rows / 2:
        refined = {
            index: _refine(runs, values[:, index])
            for index in range(values.shape[1])
            if index not in keys
            and _is_sorted(
                values[is_known[:, index], index],
                runs[is_known[:, index]],
                table.is_category[index],
            )
        }
        if not refined:
            break
        key = min(refined, key=lambda index: refined[index][-1])
        keys.append(key)
        is_smooth = not table.is_category[key] and refined[key][-1] > n_rows / MIN_RUN
        tested_runs = runs if is_smooth else refined[key]
        runs = refined[key]
    return keys, tested_runs


def _refine(runs: np.ndarray, column: np.ndarray) -> np.ndarray:
    """Start a new run wherever the column changes."""
    return np.append(0, np.cumsum((np.diff(runs) != 0) | (np.diff(column) != 0)))


def _is_sorted(column: np.ndarray, runs: np.ndarray, is_category: bool) -> bool:
    """Within each run: whether a number only rises or only falls, or each level comes together."""
    if is_category and len(column):
        # Mid-ranks lie between 0 and 1, so the sum tells each level of each run apart.
        return len(pd.unique(runs + column)) == _refine(runs, column)[-1] + 1
    steps = np.diff(column)[np.diff(runs) == 0]
    return bool((steps >= 0).all() or (steps <= 0).all())


def _is_serial(
    column: np.ndarray,
    runs: np.ndarray,
    *,
    max_ratio: float = 2 / 3,
    min_share: float = 0.03,
    min_z: float = 5.0,
) -> bool:
    """Whether second differences are plainly smaller between neighbours than farther apart.

    The ratio of their squares must be below `max_ratio`, as it is for an autoregression with a
    coefficient over 0.27. The excess must be `min_share` of the column's variance, which a smooth
    trend does not leave, and `min_z` standard errors, which chance does not.
    """
    rows = np.arange(len(column))
    starts = np.searchsorted(runs, runs)
    ends = np.searchsorted(runs, runs, side="right")
    # The far lag is 1/40 to 1/20 of the run. It varies, so that no period can hide behind it.
    shortest = np.maximum((ends - starts) // 40, 3)
    lags = shortest + rows % shortest
    is_tested = (ends - starts >= MIN_RUN) & (rows - lags >= starts) & (rows + lags < ends)
    rows = rows[is_tested]
    if not len(rows):
        return False

    def variances(lag: np.ndarray | int) -> np.ndarray:
        return (column[rows - lag] - 2 * column[rows] + column[rows + lag]) ** 2 / 6

    near = variances(1)
    far = variances(lags[is_tested])
    excess = far - near
    return bool(
        near.mean() < max_ratio * far.mean()
        and excess.mean() > min_share * column.var()
        and excess.sum() > min_z * np.linalg.norm(excess - excess.mean())
    )


def _measure(name: str, column: np.ndarray) -> SerialDependence:
    spectrum = np.fft.rfft(column - column.mean(), 2 * len(column))
    covariances = np.fft.irfft(np.abs(spectrum) ** 2)[: len(column)]
    correlations = covariances / covariances[0]
    reach = 2 + np.argmax(correlations[2:] < correlations[1] / 5)
    return SerialDependence(name, float(correlations[1]), int(reach))
