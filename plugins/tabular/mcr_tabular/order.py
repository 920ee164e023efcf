"""Fill outages in rows that are in order, such as in time, from the known values on both sides.

An *outage* is a run of gaps in a column. A column with long outages gives the blend one more
input: its regression residual, interpolated across the outage, as in regression kriging (Hengl,
Heuvelink and Rossiter, 2007). In a row where the column is known, that input is computed as if the
row lay in an outage like the real ones. So the blend learns how far to trust it, and held-out cells
show the error of the real gaps.

A row's *reach* is how many rows back, and how many ahead, the nearest values that it may use lie.
All its columns share that, or one column's input would give away the near values of another.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import stats
from scipy.optimize import nnls

from mcr_core import stored

#: The level on each side of an outage is the mean of so many known values, from sharp to smooth.
WINDOWS = np.array([1, 5, 25, 125])
#: A level may be forgotten over so many rows, or never.
MEMORIES = np.array([3, 30, np.inf])
#: A column's known rows must hold this many of its outages, or too few can be held out.
MIN_STRETCHES = 5


@stored("serial-column")
@dataclass(frozen=True)
class SerialColumn:
    """How the residuals of one column are interpolated."""

    predictors: np.ndarray
    slopes: np.ndarray
    intercept: float
    weights: np.ndarray  #: of the `_interpolations`
    autocorrelation: float  #: in the fitted table

    @classmethod
    def fit(
        cls, values: np.ndarray, index: int, predictors: np.ndarray, reach: np.ndarray
    ) -> "SerialColumn":
        """The slopes are those of changes over the rows' reach, which a drift does not bias."""
        rows = np.flatnonzero(~np.isnan(values[:, index]))
        columns = np.column_stack([values[:, index], _bridged(values[:, predictors])])
        earlier = rows[(np.searchsorted(rows, rows - reach[0, rows], "right") - 1).clip(0)]
        changes = columns[rows] - columns[earlier]
        slopes = _ridge(changes[:, 1:], changes[:, 0])
        residuals = columns[:, 0] - columns[:, 1:] @ slopes
        intercept = float(np.nanmean(residuals))
        residuals -= intercept
        weights, _ = nnls(_interpolations(residuals, reach)[rows], residuals[rows], maxiter=1000)
        return cls(
            predictors, slopes, intercept, weights, _autocorrelation(values, index, predictors)
        )

    def interpolated(self, values: np.ndarray, index: int, reach: np.ndarray) -> np.ndarray:
        """Each row's residual, as the rows beyond its reach predict it."""
        fitted = self.intercept + _bridged(values[:, self.predictors]) @ self.slopes
        return _interpolations(values[:, index] - fitted, reach) @ self.weights

    def holds_in(self, values: np.ndarray, index: int) -> bool:
        """Whether these rows are in order too, as far as their own values show."""
        gaps = np.isnan(values[:, index])
        _, _, is_enclosed = _runs(gaps)
        if gaps.all() or np.isnan(values[:, self.predictors]).all(axis=0).any():
            return False
        if gaps.any() and not is_enclosed.any():  # As after sorting by the column.
            return False
        is_serial = _autocorrelation(values, index, self.predictors) >= self.autocorrelation / 2
        return is_serial and not _breaks_at_edges(values, index)


@stored("row-order")
@dataclass(frozen=True)
class RowOrder:
    """Turns the order of the rows into inputs. `values` is the expanded matrix throughout.

    Attributes
    ----------
    columns : dict
        By their place in that matrix. It is empty if the order is of no use.
    usual_reach : int
        Of a new row that lies in no outage.
    """

    columns: dict[int, SerialColumn] = field(default_factory=dict)
    usual_reach: int = 1

    def __bool__(self) -> bool:
        return bool(self.columns)

    @classmethod
    def fit(
        cls, values: np.ndarray, candidates: Sequence[int], *, max_columns: int = 100
    ) -> "RowOrder":
        """Learn those of the candidate columns that have long outages and serial residuals.

        Each takes passes over the matrix and widens it, so past `max_columns` none is learned.
        """
        gaps = np.isnan(values)
        with_outages = [index for index in candidates if _has_long_outages(gaps[:, index])]
        if len(with_outages) > max_columns:
            return cls()
        found = {}
        for index in with_outages:
            predictors = _predictors(values, index)
            if _autocorrelation(values, index, predictors) and not _breaks_at_edges(values, index):
                found[index] = predictors
        if not found:
            return cls()
        reach = _with_pretended_outages(gaps[:, list(found)])
        columns = {
            index: SerialColumn.fit(values, index, predictors, reach)
            for index, predictors in found.items()
        }
        return cls(columns, int(np.median(reach)))

    def labels(self, names: Sequence[Hashable]) -> list[str]:
        """What messages call each of the `inputs`, given the names of the matrix's columns."""
        neighbours = [f"the nearby values of {names[index]}" for index in self.columns]
        return [*neighbours, "the depth of outages"] if self else []

    def inputs(self, values: np.ndarray, *, to_fit: bool = False) -> np.ndarray:
        """Each column's interpolated residual and then the depth of the outage, as (rows, inputs).

        Where the rows show no order, these are gaps, which the blend does without.
        """
        if not self:
            return np.zeros((len(values), 0))
        inputs = np.full((len(values), len(self.columns) + 1), np.nan)
        ordered = [
            index for index, column in self.columns.items() if column.holds_in(values, index)
        ]
        if not ordered:
            return inputs
        gaps = np.isnan(values[:, ordered])
        if to_fit:
            reach = _with_pretended_outages(gaps)
        else:
            reach = np.where(gaps.any(axis=1), _reach(gaps), self.usual_reach)
        for place, (index, column) in enumerate(self.columns.items()):
            if index in ordered:
                inputs[:, place] = column.interpolated(values, index, reach)
        inputs[:, -1] = np.log(_depth(*reach))
        return inputs

    def stretches(self, values: np.ndarray) -> np.ndarray:
        """Number the rows by stretches as long as the outages, which are to be held out whole.

        A flexible model would otherwise recall a held-out row's neighbours, which no real gap has.
        """
        lengths = np.concatenate([_runs(np.isnan(values[:, index]))[1] for index in self.columns])
        lengths = lengths.clip(max=len(values) // (2 * MIN_STRETCHES))
        ends = np.random.default_rng(0).choice(lengths, len(values)).cumsum()
        return np.searchsorted(ends, np.arange(len(values)), "right")


def _runs(gaps: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of each run of gaps: its first row, its length, and whether known values enclose it."""
    edges = np.flatnonzero(np.diff(gaps, prepend=False, append=False))
    starts, stops = edges.reshape(-1, 2).T
    return starts, stops - starts, (starts > 0) & (stops < len(gaps))


def _has_long_outages(gaps: np.ndarray, *, chance: float = 1e-3) -> bool:
    """Whether most gaps lie in enclosed runs that scattered gaps would hardly ever form."""
    if not gaps.any():
        return False
    _, lengths, is_enclosed = _runs(gaps)
    n_known = np.count_nonzero(~gaps)
    expected_by_chance = n_known * gaps.mean() ** lengths
    is_outage = is_enclosed & (expected_by_chance < chance) & (lengths * MIN_STRETCHES <= n_known)
    return bool(lengths[is_outage].sum() > lengths.sum() / 2)


def _predictors(values: np.ndarray, index: int, *, max_predictors: int = 20) -> np.ndarray:
    """The columns most correlated with one, among those that are mostly known in its gaps."""
    gaps = np.isnan(values[:, index])
    offered = np.flatnonzero(np.isnan(values[gaps]).mean(axis=0) < 0.5)
    if len(offered) <= max_predictors:
        return offered
    target = values[~gaps, index] - values[~gaps, index].mean()
    centred = np.nan_to_num(values[:, offered] - np.nanmean(values[:, offered], axis=0))[~gaps]
    strengths = np.abs(target @ centred) / np.linalg.norm(centred, axis=0).clip(1e-300)
    return offered[np.argsort(-strengths, kind="stable")[:max_predictors]]


def _autocorrelation(
    values: np.ndarray, index: int, predictors: np.ndarray, *, min_z: float = 4
) -> float:
    """The rank correlation of a column's successive residuals, or 0 if chance may explain it.

    The residuals are of a regression within these rows, so sorting by a predictor gives none.
    """
    rows = np.flatnonzero(~np.isnan(values[:, index]))
    if len(rows) <= min_z**2:
        return 0.0
    design = _bridged(values[:, predictors])[rows]
    design -= design.mean(axis=0)
    target = values[rows, index] - values[rows, index].mean()
    ranks = stats.rankdata(target - design @ _ridge(design, target)) - (len(rows) + 1) / 2
    correlation = ranks[1:] @ ranks[:-1] / max(ranks @ ranks, 1)
    return float(correlation) if correlation * np.sqrt(len(rows)) > min_z else 0.0


def _breaks_at_edges(values: np.ndarray, index: int, *, level: float = 1e-3) -> bool:
    """Whether the other columns jump where a column's runs of gaps start and end.

    The runs are then whole units, such as patients or batches, and their neighbours are other ones.
    """
    steps = pd.DataFrame(np.diff(np.delete(values, index, axis=1), axis=0) ** 2)
    sizes = (steps / steps.mean()).mean(axis=1)
    shares_as_large = sizes.rank(method="max", ascending=False) / sizes.count()
    at_edges = shares_as_large[np.diff(np.isnan(values[:, index]))].dropna()
    # Among many edges, a slight unrest would be significant too.
    if at_edges.empty or at_edges.median() > 0.2:
        return False
    return bool(stats.combine_pvalues(at_edges, "fisher").pvalue < level)


def _reach(gaps: np.ndarray) -> np.ndarray:
    """(2, rows): the least that clears all of a row's outages. It is 0 in a row with none."""
    n_rows = len(gaps)
    rows = np.arange(n_rows)[:, None]
    last_known = np.maximum.accumulate(np.where(gaps, -n_rows, rows))
    next_known = np.minimum.accumulate(np.where(gaps, 2 * n_rows, rows)[::-1])[::-1]
    return np.array([rows - last_known, next_known - rows]).max(axis=2)


def _with_pretended_outages(gaps: np.ndarray, *, n_tries: int = 5) -> np.ndarray:
    """`_reach`, in which each row with no gap borrows that of a random gap.

    A pretended outage that ends inside a real one would be longer than meant, so it is moved.
    """
    rng = np.random.default_rng(0)
    reach = _reach(gaps)
    rows = np.flatnonzero(~gaps.any(axis=1))
    lenders, columns = rng.choice(np.argwhere(gaps), len(rows)).T
    reach[:, rows] = reach[:, lenders]
    for _ in range(n_tries):
        ends = np.array([rows - reach[0, rows], rows + reach[1, rows]]).clip(0, len(gaps) - 1)
        overlaps = gaps[ends, columns].any(axis=0)
        rows = rows[overlaps]
        columns = columns[overlaps]
        spans = reach[:, rows].sum(axis=0)
        back = rng.integers(1, spans)
        reach[:, rows] = back, spans - back
    return reach


def _interpolations(residuals: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """(rows, windows * memories): lines between the levels beyond each row's reach, fading to 0.

    The unfaded line between single values is best for a random walk, wider windows average noise
    out, and fading suits a series that returns to its mean.
    """
    rows = np.arange(len(residuals))
    known = np.flatnonzero(~np.isnan(residuals))
    sums = np.append(0, residuals[known].cumsum())

    def level(start: np.ndarray, stop: np.ndarray) -> np.ndarray:
        start = start.clip(0)
        stop = stop.clip(max=len(known))
        return (sums[stop] - sums[start]) / (stop - start).clip(1)

    n_before = np.searchsorted(known, rows - reach[0], "right")[:, None]
    first_after = np.searchsorted(known, rows + reach[1])[:, None]
    # A side with no known value is too far away to count.
    places = np.r_[-1e12, known, 1e12]
    back = rows[:, None] - places[n_before]
    ahead = places[first_after + 1] - rows[:, None]
    before = level(n_before - WINDOWS, n_before)
    after = level(first_after, first_after + WINDOWS)
    lines = (ahead * before + back * after) / (back + ahead)
    return np.hstack([lines * np.exp(-_depth(back, ahead) / memory) for memory in MEMORIES])


def _depth(back: np.ndarray, ahead: np.ndarray) -> np.ndarray:
    """How deep a row lies in its outage: the variance of a Brownian bridge there."""
    return back * ahead / (back + ahead)


def _bridged(values: np.ndarray) -> np.ndarray:
    """With straight lines across the gaps."""
    return pd.DataFrame(values).interpolate(limit_direction="both").to_numpy(float)


def _ridge(design: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The slopes of a regression through 0, with a penalty worth one row for each predictor."""
    n_rows, width = design.shape
    gram = design.T @ design
    scale = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
    penalised = gram / np.outer(scale, scale) + np.eye(width) * width / n_rows
    return np.linalg.solve(penalised, target @ design / scale) / scale
