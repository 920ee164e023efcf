"""The engine's task for a wide matrix, and what its held-out errors can be said to show."""

from dataclasses import replace
from typing import Any

import numpy as np

from mcr_core.data.dataset import Dataset
from mcr_core.imputers.base import ArrayImputer, fill_matrix, fit_matrix
from mcr_core.matrix.task import column_means
from mcr_core.matrix.wide.masking import mask_cells
from mcr_core.runtime.randomness import draw_seed
from mcr_core.stacking.candidates import Candidate
from mcr_core.stacking.report import Report
from mcr_core.stacking.task import HeldOut, Task

RATES = (0.1, 0.3, 0.6)  # of gaps: the columns between two of these share their weights
LOW, CHANCE = 0.1, 4  # in standard deviations, and in standard errors


class WideTask(Task):
    """A column has too few cells for weights of its own. They are shared by the censored columns
    and by the others, then by those with about as many gaps.
    """

    prior_rows, picklable = (10, 100), True
    groups = np.array([(kind, rate) for kind in (0, 1) for rate in range(len(RATES) + 1)])

    def __init__(self, data: Dataset, cv: Any, progress: bool, rng: np.random.Generator) -> None:
        self.data, self.progress, self.folds = data, progress, list(mask_cells(data, cv, rng))
        self.seed, self.n_folds = draw_seed(rng), len(self.folds)
        self.centre = np.where(data.is_level, 0, data.censored_factors.centre)
        self.scale = np.where(data.is_level, 1, data.censored_factors.scale)
        self.group_of = data.is_censored * (len(RATES) + 1) + np.digitize(data.gaps.rates, RATES)
        self.held_out = self._cells()

    def column_weights(self, weights: np.ndarray) -> np.ndarray:
        """As `MatrixTask.column_weights`."""
        return np.array([weights[self.group_of].T] * 2)

    def fit(self, candidate: Candidate, fold: int | None) -> Any:
        imputer = candidate.estimator
        optional = fold is not None and not candidate.required
        if optional and isinstance(imputer, ArrayImputer) and not imputer.suits(self.data):
            return None
        data = self.data if fold is None else self.folds[fold].training
        return fit_matrix(imputer, data, self.seed, self.progress)

    def predict(self, models: list[Any], fold: int) -> np.ndarray:
        own = self.folds[fold]
        fills = np.array([fill_matrix(model, own.shown)[own.cells] for model in models])
        return ((fills - self.centre[own.column]) / self.scale[own.column]).T

    def loss(self, fills: np.ndarray) -> np.ndarray:
        """The squared error; for a category, 1 if it is wrong."""
        cells, loss = self.held_out, super().loss(fills)
        for levels in self.data.one_hot:
            own = np.flatnonzero(np.isin(cells.column, levels)).reshape(-1, len(levels))
            loss[own] = (fills[own].argmax(axis=1) != cells.truth[own].argmax(axis=1))[:, None]
        return loss

    def qualified(self, report: Report) -> Report:
        """Without the errors that no hidden value can vouch for, and with the reason."""
        data, unknown = self.data, self.data.is_censored
        if data.censoring:
            curve = data.censoring.curve
            caveat = (
                f"The gaps lie at low values, with a detection limit near {curve.limit:.3g}. No "
                "known value is like them, so that error is of abundant columns which were lowered "
                "and censored alike. A censored column's own error cannot be known."
            )
        elif _gaps_lie_low(data):
            unknown = np.ones_like(unknown)
            report = replace(report, relative_error=np.nan, relative_standard_error=np.nan)
            caveat = (
                "The gaps lie where their columns are low, but no detection limit fits them. "
                "The fills may be too high and the intervals too short, by an amount that cannot "
                "be known. If you know the limits, declare them as bounds."
            )
        else:
            return report
        figures = ("errors", "standard_errors", "baseline_errors")
        blanked: dict[str, Any] = {
            name: np.where(unknown, np.nan, getattr(report, name)) for name in figures
        }
        return replace(report, caveat=caveat, **blanked)

    def _cells(self) -> HeldOut:
        data, width = self.data, len(self.scale)
        parts = [
            (
                own.truth,
                column_means(own.training.values)[own.cells[1]],
                own.origins[own.cells[0]],
                own.cells[1],
                own.column,
                np.full(len(own.truth), fold),
            )
            for fold, own in enumerate(self.folds)
        ]
        nothing = [np.zeros(0, int)] * 6
        truth, means, row, source, column, fold = map(
            np.concatenate, zip(nothing, *parts, strict=True)
        )
        units = row if data.groups is None else np.unique(data.groups, return_inverse=True)[1][row]
        # The tested cells of a column share its gaps, and so do those of all censored columns.
        pools = np.where(data.is_censored, width, np.arange(width))
        gaps = data.gaps.rates.copy()
        for levels in map(list, data.one_hot):
            gaps[levels] /= len(levels)
        pool = pools[column]
        return HeldOut(
            truth=(truth - self.centre[column]) / self.scale[column],
            baseline=(means - self.centre[column]) / self.scale[column],
            unit=np.where(data.is_censored[column], len(data.values) + source, units),
            row=source,  # it is columns that a wide matrix has many of
            fold=fold,
            column=column,
            group=self.group_of[column],
            importance=(np.bincount(pools, gaps)[pool] + 1e-12) / np.bincount(pool)[pool],
        )


def _gaps_lie_low(data: Dataset) -> bool:
    """Whether the gaps are expected lower than the rest of their rows, with no curve found."""
    expected = np.nan_to_num(data.factors.standardise(data.posterior.mean))
    gaps = np.isnan(data.values) & ~np.isnan(data.factors.centre)
    # A row's gaps err together, so rows are what is counted.
    totals = ((expected - expected.mean(axis=1, keepdims=True)) * gaps).sum(axis=1)
    return bool(-totals.sum() > max(LOW * gaps.sum(), CHANCE * totals.std() * len(totals) ** 0.5))
