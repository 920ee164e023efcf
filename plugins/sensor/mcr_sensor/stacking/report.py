"""What a report says of sensors, beyond the core's: which stands in for which."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mcr_core import Report, Stack, listed, stored
from mcr_sensor.data.neighbours import ALONE
from mcr_sensor.data.recording import Recording
from mcr_sensor.data.steps import in_words
from mcr_sensor.data.timeline import Timeline
from mcr_sensor.model.blend import Blend
from mcr_sensor.model.learners import Network
from mcr_sensor.stacking.task import RowTask
from mcr_sensor.stacking.time_task import TimeTask
from mcr_sensor.temporal.blend import TimeBlend

STAND_IN_CELLS, SHOWN_SENSORS, USEFUL = 2_000_000, 12, 0.05


@stored("sensor-report")
@dataclass(frozen=True, kw_only=True)
class SensorReport(Report):
    """Its errors are in each channel's standard deviations."""

    #: (restored, from): the share of a sensor's squared error that one other sensor removes.
    #: The last column is for all the others together.
    stand_ins: np.ndarray
    held_out: str  #: in words
    stop_reasons: dict[str, str]  #: of each network
    baseline: str = "mean"  #: the best simple method, which the errors are compared with

    @property
    def baseline_in_words(self) -> str:
        return self.baseline if "interpolation" in self.baseline else f"the {self.baseline}"

    def table(
        self, sensors: dict[str, list[Any]], gaps: np.ndarray, errors: pd.DataFrame
    ) -> list[str]:
        """A line for each of the sensors with the most gaps, from errors beside the baseline's."""
        owners = np.repeat(list(sensors), list(map(len, sensors.values())))
        squares = errors.reset_index(drop=True) ** 2
        sums = squares.dropna().reindex(range(len(gaps))).assign(gaps=gaps, channels=1)
        shown = sums.groupby(owners, sort=False).sum().nlargest(SHOWN_SENSORS, "gaps")
        explained = pd.DataFrame(self.stand_ins[:, :-1], list(sensors), list(sensors)).fillna(0)
        width = max(len(name) for name in ["sensor", *shown.index])
        lines = [f"  {'sensor':<{width}} {'channels':>8} {'gaps':>9} {'error':>7}  best stand-in"]
        for name, new, old, count, channels in shown.itertuples():
            error = f"{math.sqrt(new / old):.2f}" if old > 0 else "unknown"
            other, share = explained.loc[name].idxmax(), explained.loc[name].max()
            best = f"{other} (explains {share:.0%})" if share > USEFUL else "none"
            lines.append(f"  {name:<{width}} {channels:>8,} {count:>9,} {error:>7}  {best}")
        return lines + [f"  and {len(sensors) - len(shown)} more"] * (len(sensors) > len(shown))


def build_report(task: RowTask | TimeTask, stack: Stack, skipped: dict[str, str]) -> SensorReport:
    changes: dict[str, Any] = {"skipped": stack.report.skipped | skipped}
    if isinstance(task, RowTask):
        validated = {name: stack.validated[name] for name in stack.models}
        blend = task.blend(validated, stack.model_weights, task.training)
    else:
        linear = np.broadcast_to([1, 0], (len(task.cases), ALONE + 1, task.recording.width, 2))
        blend, changes["baseline"] = Blend(task.cases, task.draft.kriging, linear), task.baseline
    networks = {name: each for name, each in stack.validated.items() if isinstance(each, Network)}
    return SensorReport(
        **vars(stack.report) | changes,
        stand_ins=_stand_ins(blend, task.recording, task.held, np.random.default_rng(task.seed)),
        held_out=_described(task.recording, task.held),
        stop_reasons={name: each.stop_reason for name, each in networks.items()},
    )


def timing(timeline: Timeline, blend: TimeBlend, meters: list[Any]) -> list[str]:
    """What was found out about the times, or assumed."""
    periods = blend.autoregression.seasonality.marked
    cycles = [in_words(period * timeline.step, timeline.dated) for period in periods]
    parts = [f"a step of {in_words(timeline.step, timeline.dated)}"]
    parts += [f"cycles of {' and '.join(cycles)}"] * bool(cycles)
    parts += [f"the clock changes of {timeline.zone}"] * bool(timeline.zone)
    parts += ["each row filled from the past alone"] * timeline.past_only
    return [f"Time: {'; '.join(parts)}."] + [f"Meters, which never fall: {listed(meters)}."] * bool(
        meters
    )


def _described(recording: Recording, held: np.ndarray) -> str:
    rows, groups = np.flatnonzero(held), len(np.unique(recording.units))
    if groups > 1:
        return f"{len(np.unique(recording.units[rows]))} of {groups} groups ({len(rows):,} rows)"
    return f"{recording.runs(rows)[-1] + 1} stretches ({len(rows):,} rows)"


def _stand_ins(
    blend: Blend, recording: Recording, held: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Restore held-out rows from one sensor, from all but one and from none, without time."""
    owners, count = blend.cases.owners, len(blend.cases.members)
    limit = int(np.clip(STAND_IN_CELLS / count / (recording.width + 100), 30, 1500))
    rows = np.sort(rng.permutation(np.flatnonzero(held))[:limit])
    bridged = recording if recording.steps is None else blend.cases.bridged(recording)
    # Only the rows and their lags are needed, so the copies below stay small.
    near = np.unique((rows[:, None] + [0, *recording.lags]).clip(0, len(recording) - 1))
    recording, bridged, rows = recording.take(near), bridged.take(near), np.searchsorted(near, rows)

    def squares(hidden: np.ndarray) -> np.ndarray:
        shown = bridged.without(np.arange(len(near)), hidden)
        result = np.zeros(recording.values.shape)
        for fills in blend.fills(shown, rows, in_time=False):
            cells = fills.rows, fills.channels
            result[cells] = np.nan_to_num(fills.values - recording.values[cells]) ** 2
        return result[rows] @ blend.cases.members.T

    unaided, shares = squares(np.arange(len(owners))), np.full((count, count + 1), np.nan)
    for sensor in range(count if count > 1 else 0):
        works = ~recording.missing[rows][:, owners == sensor].all(axis=1)
        left, whole = squares(np.flatnonzero(owners != sensor))[works], unaided[works].sum(axis=0)
        shares[:, sensor] = 1 - left.sum(axis=0) / np.where(whole > 0, whole, np.nan)
        left, whole = squares(np.flatnonzero(owners == sensor))[:, sensor], unaided[:, sensor].sum()
        shares[sensor, [sensor, count]] = np.nan, (1 - left.sum() / whole if whole else np.nan)
    return shares
