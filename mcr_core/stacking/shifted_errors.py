"""The errors to state where the real gaps lie farther away than most held-out cells do."""

from dataclasses import replace

import numpy as np

from mcr_core.stacking.held_out import HeldOut
from mcr_core.stacking.report import Report
from mcr_core.stacking.stack import ValidatedStack
from mcr_core.stacking.task import Task


def under_shift(stack: ValidatedStack, task: Task) -> Report:
    """The stack's report, with each shifted column's error as the model of errors has it for the
    real gaps. A column that the model does not describe, such as a category, keeps its own.
    """
    assert task.shift is not None
    report = stack.report
    cells = task.held_out
    width = len(task.scale)
    loss = task.loss(stack.fills)
    is_shifted = np.bincount(cells.column, cells.far, width) > 0

    data, columns = task.real_gaps()
    filled = stack.fill(data)
    squares = stack.mean_squares(filled) / task.scale[columns] ** 2
    expected = _means(squares, columns, squares > 0, width)
    # The model of errors does not learn from outliers, which the real gaps may hide too.
    expected += _means(loss * task.unforeseen, cells.column, cells.importance, width)
    is_restated = is_shifted & (report.errors > 0) & ~np.isnan(expected)
    errors = np.where(is_restated, np.sqrt(expected) * task.scale, report.errors)
    factors = np.divide(errors, report.errors, out=np.ones(width), where=is_restated)
    # What goes wrong beyond the tests, such as a drift, is lost on the baseline too.
    added = np.where(is_restated, errors**2 - report.errors**2, 0).clip(0)
    baseline_errors = np.sqrt(report.baseline_errors**2 + added)
    n_gaps = np.bincount(cells.column, cells.importance, width) + 1e-12

    def overall(by_column: np.ndarray, among: np.ndarray) -> float:
        return _root_mean((by_column / task.scale)[among] ** 2, n_gaps[among])

    comparable = task.comparable & ~cells.outlier
    usual = _means(loss, cells.column, comparable & ~cells.far, width)
    usual += _means(loss * cells.outlier, cells.column, cells.importance, width)
    usual_errors = np.sqrt(usual) * task.scale
    compared = is_shifted & ~np.isnan(usual)
    shift = replace(
        task.shift,
        unreached=_share(stack.unreached(filled)[is_shifted[columns] & (squares > 0)]),
        usual_error=overall(usual_errors, compared),
        expected_error=overall(errors, compared),
        usual_errors=np.where(is_shifted, usual_errors, errors),
        curve=_curve(cells, loss, is_shifted[cells.column] & comparable),
    )
    tested = ~np.isnan(errors)
    baseline_error = overall(baseline_errors, tested)
    return replace(
        report,
        errors=errors,
        standard_errors=report.standard_errors * factors,
        baseline_errors=baseline_errors,
        relative_error=overall(errors, tested) / baseline_error if baseline_error else np.nan,
        shift=shift,
    )


def _means(values: np.ndarray, column: np.ndarray, weights: np.ndarray, width: int) -> np.ndarray:
    """Each column's weighted mean, or NaN if it has no weight."""
    totals = np.bincount(column, weights, width)
    return np.bincount(column, weights * values, width) / np.where(totals > 0, totals, np.nan)


def _share(flags: np.ndarray) -> float:
    return float(flags.sum() / max(len(flags), 1))


def _root_mean(squares: np.ndarray, weights: np.ndarray) -> float:
    return float(np.sqrt(squares @ weights / weights.sum())) if len(squares) else np.nan


def _curve(cells: HeldOut, loss: np.ndarray, used: np.ndarray, *, n_points: int = 8) -> np.ndarray:
    """`Shift.curve`, with equally many of the `used` cells for each point."""
    order = np.flatnonzero(used)[np.argsort(cells.distance[used], kind="stable")]
    parts = [part for part in np.array_split(order, n_points) if len(part)]
    points = [(np.median(cells.distance[part]), np.sqrt(loss[part].mean())) for part in parts]
    return np.reshape(points, (-1, 2))
