"""What a report says of sensors, beyond the core's figures: which can stand in for which."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from mcr_core import Report, Stack, ValidatedStack, counted, stored
from mcr_sensor.data.recording import Recording
from mcr_sensor.stacking.task import SeriesTask
from mcr_sensor.stacking.view import GapFacts, SeriesPiece

NOTHING_TESTED = (
    "The channels with gaps have readings in too few groups or stretches to hold some out, so "
    "nothing could test these fills."
)


@stored("sensor-report")
@dataclass(frozen=True, kw_only=True)
class SensorReport(Report):
    """A `Report` whose errors are in each channel's standard deviations.

    Attributes
    ----------
    stand_ins : array of shape (sensors, sensors + 1)
        The share of each row's squared error that the sensor in each column removes. The last
        column is for all the other sensors together.
    held_out : str
        What was held out, in words.
    baseline : str
        The best simple method, with which the errors are compared.
    wild : str
        A sentence on any readings that the errors leave out, since one would decide them.
    faults : str
        A sentence on any stuck, spiking or impossible readings.
    """

    stand_ins: np.ndarray
    held_out: str
    baseline: str
    wild: str = ""
    faults: str = ""


def build_report(task: SeriesTask, stack: ValidatedStack, skipped: dict[str, str]) -> SensorReport:
    """`skipped` has the candidates that the engine was never given."""
    report = replace(stack.report, skipped=stack.report.skipped | skipped)
    to_fill = task.gaps.any(axis=0) & ~task.recording.missing.all(axis=0)
    if to_fill.any() and np.isnan(report.errors[to_fill]).all():
        # The other channels' errors would stand in for these.
        report = replace(report, relative_error=np.nan, caveat=NOTHING_TESTED)
    return SensorReport(
        **vars(report),
        stand_ins=_stand_ins(task, _row_filler(task, stack)),
        held_out=_in_words(task.recording, np.flatnonzero(task.held), task.n_folds - 1),
        baseline=task.baseline,
    )


def _in_words(recording: Recording, held: np.ndarray, n_far_folds: int) -> str:
    n_groups = len(np.unique(recording.units))
    if n_groups > 1:
        parts = f"{len(np.unique(recording.units[held]))} of {n_groups} groups"
    else:
        n_stretches = recording.runs(held)[-1] + 1
        parts = "1 stretch" if n_stretches == 1 else f"{n_stretches} stretches"
    words = f"{parts} ({counted(len(held), 'row')})"
    if n_far_folds:
        words += f", and in {counted(n_far_folds, 'other part')} far from the rows learned from"
    return words


#: From a recording and some of its rows to those rows, with their gaps filled.
RowFiller = Callable[[Recording, np.ndarray], np.ndarray]


def _row_filler(task: SeriesTask, stack: ValidatedStack) -> RowFiller:
    """It uses no model of time, and nothing that was fitted to the held-out rows.

    So it is the validated blend if there are no times, and otherwise the linear model.
    """
    view = task.fold_view
    blend: Stack[SeriesPiece] = Stack(
        view, {name: stack.validated[name] for name in stack.models}, stack.model_weights, None
    )

    def by_linear_model(recording: Recording, rows: np.ndarray) -> np.ndarray:
        features = view.regression.without_outliers(recording.features(rows))
        return view.regression.fill(features)[:, : recording.width]

    def by_blend(recording: Recording, rows: np.ndarray) -> np.ndarray:
        part = recording.take(rows)
        gaps = view.gaps(part, *np.nonzero(part.missing))
        filled = part.values.copy()
        filled[part.missing] = blend.fill(SeriesPiece(gaps, GapFacts.of(gaps))).values
        return filled

    return by_linear_model if view.time_models else by_blend


def _stand_ins(task: SeriesTask, fill: RowFiller, *, max_cells: int = 2_000_000) -> np.ndarray:
    """Restore some held-out rows from no sensor, from each one alone, and from all but each one."""
    cases = task.cases
    sensor_of = cases.sensor_of
    n_sensors = len(cases.members)
    shares = np.full((n_sensors, n_sensors + 1), np.nan)
    if n_sensors == 1:
        return shares

    recording = task.recording
    n_rows = int(np.clip(max_cells / n_sensors / (recording.width + 100), 30, 1500))
    rows = np.sort(np.random.default_rng(task.seed).permutation(np.flatnonzero(task.held))[:n_rows])
    truth = recording.values[rows]
    # Only these rows and their lags are needed, so the copies below stay small.
    near = np.unique((rows[:, None] + [0, *recording.lags]).clip(0, len(recording) - 1))
    source = (cases.bridged(recording) if recording.has_times else recording).take(near)
    places = np.searchsorted(near, rows)

    def squared_errors(hidden: np.ndarray) -> np.ndarray:
        """Summed over each sensor's channels, as (rows, sensors)."""
        shown = source.without(np.arange(len(near)), np.flatnonzero(hidden))
        errors = np.where(shown.missing[places], fill(shown, places) - truth, 0)
        return np.nan_to_num(errors) ** 2 @ cases.members.T

    unaided = squared_errors(np.ones(len(sensor_of), bool))
    for sensor in range(n_sensors):
        works = ~np.isnan(truth[:, sensor_of == sensor]).all(axis=1)
        from_it = squared_errors(sensor_of != sensor)
        shares[:, sensor] = _share_removed(from_it[works], unaided[works])
        shares[sensor, sensor] = np.nan
        from_others = squared_errors(sensor_of == sensor)
        shares[sensor, n_sensors] = _share_removed(from_others, unaided)[sensor]
    return shares


def _share_removed(after: np.ndarray, before: np.ndarray) -> np.ndarray:
    """Of each column's sum; NaN if that was 0."""
    total = before.sum(axis=0)
    return 1 - after.sum(axis=0) / np.where(total > 0, total, np.nan)
