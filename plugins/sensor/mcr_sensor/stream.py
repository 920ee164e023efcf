"""Fill rows as they arrive."""

import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from mcr_core import MCRError, atomic_path, listed
from mcr_sensor.adaptive import Tracker
from mcr_sensor.data.encoding import EncodedFrame
from mcr_sensor.data.neighbours import with_context
from mcr_sensor.data.recording import outage_so_far
from mcr_sensor.parts.model import FusionModel
from mcr_sensor.prediction import Prediction
from mcr_sensor.stacking.live_tests import CYCLE

#: At most this many rows of an outage that is still going on are remembered.
MAX_OUTAGE_ROWS = 2000
#: The key under which a saved stream's Parquet file holds what is not rows.
STATE = "mcr_stream"


class Update(NamedTuple):
    """New rows, with a best guess in each gap, and with its lower and its upper limit."""

    filled: pd.DataFrame
    lower: pd.DataFrame
    upper: pd.DataFrame


class Stream:
    """What `SensorFusion.stream` returns.

    Attributes
    ----------
    coverage : float
        Of its limits.
    """

    def __init__(self, model: FusionModel, coverage: float) -> None:
        self._model = model
        self.coverage = coverage
        self._tracker = Tracker.start(len(model.scale_))
        self._history: pd.DataFrame | None = None
        self._waiting: list[pd.DataFrame] = []  # rows without gaps, which have needed no work yet

    @property
    def history(self) -> pd.DataFrame | None:
        """The rows, with their gaps, that later fills can still depend on."""
        if self._waiting:
            self._predict(self._waiting[-1].iloc[:0])
        return self._history

    def fill(self, rows: pd.DataFrame) -> pd.DataFrame:
        """A copy of the rows with their gaps filled, from them and from the rows before."""
        if self._can_wait(rows):
            return rows.copy()
        prediction = self._predict(rows)
        return _newest(prediction, prediction.best(), rows)

    def update(self, rows: pd.DataFrame) -> Update:
        """As `fill`, with limits that keep their coverage as conditions drift."""
        if self._can_wait(rows):
            return Update(rows.copy(), rows.copy(), rows.copy())
        prediction = self._predict(rows)
        versions = prediction.best(), *prediction.limits(self.coverage, self._model.seed_)
        return Update(*(_newest(prediction, values, rows) for values in versions))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write its state, with its recent rows, as Parquet. `SensorFusion.stream` reads it."""
        history = self.history
        state = pd.DataFrame() if history is None else history.copy()
        state.attrs[STATE] = {
            "model": self._model.seed_,
            "coverage": self.coverage,
            "log_factors": self._tracker.log_factors.tolist(),
            "next_cycle": self._tracker.next_cycle,
        }
        with atomic_path(path) as scratch:
            state.to_parquet(scratch)

    def restore(self, path: str | os.PathLike[str]) -> None:
        """Take the state that `save` wrote. Another model or coverage keeps only its rows."""
        try:
            history = pd.read_parquet(Path(path))
            state = history.attrs.pop(STATE)
        except (OSError, ValueError, KeyError) as error:
            raise MCRError(
                f"Cannot read {path} as the state of a stream ({error}). Make one with its save()."
            ) from error
        self._history = history if len(history) else None
        if (state["model"], state["coverage"]) == (self._model.seed_, self.coverage):
            self._tracker = Tracker(np.array(state["log_factors"]), state["next_cycle"])

    def _can_wait(self, rows: pd.DataFrame) -> bool:
        """Rows without gaps are only checked and kept, until there are a cycle's worth of them."""
        if not len(rows):
            return True
        if self._history is None or len(self._waiting) >= CYCLE or rows.isna().any(axis=None):
            return False
        _check_columns(self._history, rows)
        self._model._encoded(rows)
        self._waiting.append(rows.copy())
        return True

    def _predict(self, rows: pd.DataFrame) -> Prediction:
        model = self._model
        if self._waiting:
            self._history = pd.concat([self._history, *self._waiting])
            self._waiting = []
        frame = rows if self._history is None else _joined(self._history, rows)
        encoded = model._encoded(frame)
        recording = encoded.recording
        by_row = np.tile(self._tracker.log_factors, (len(recording), 1))
        if self._tracker.is_due(recording):
            model._check_range(encoded)
            self._tracker, by_row = self._tracker.advanced(recording, model.stack_, self.coverage)
        # A meter's fill adds up the rates of its whole outage.
        asked = recording.missing[:, list(model.kinds_.meters)].any(axis=1)
        asked |= encoded.rows_of(slice(len(frame) - len(rows), None))
        self._history = frame[self._still_needed(encoded)]
        return replace(Prediction.of(encoded, model.stack_, False, asked), log_factors=by_row)

    def _still_needed(self, encoded: EncodedFrame) -> np.ndarray:
        """A mask of the rows within reach of a series' untested rows, or of its outage's start."""
        recording = encoded.recording
        needed = np.zeros(len(recording), bool)
        starts = np.flatnonzero(np.diff(recording.series)) + 1
        for rows in np.split(np.arange(len(recording)), starts):
            outage = outage_so_far(recording.missing[rows[-MAX_OUTAGE_ROWS:]])
            untested = np.sum(recording.times[rows] >= self._tracker.next_cycle * CYCLE)
            first = max(
                rows[-1] - max(outage, min(untested, CYCLE)) - self._model._view.reach, rows[0]
            )
            needed[encoded.order[with_context(recording, first, rows[-1])]] = True
        return needed[encoded.wide.rows] if encoded.wide else needed


def _newest(prediction: Prediction, completed: np.ndarray, rows: pd.DataFrame) -> pd.DataFrame:
    filled = prediction.encoded.filled_frame(completed)
    return filled.iloc[-len(rows) :][rows.columns].set_axis(rows.index)


def _joined(history: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
    if not len(rows):
        return history
    _check_columns(history, rows)
    # A column that is empty in a few rows has a type that says nothing.
    return pd.concat([history, rows.loc[:, rows.notna().any()]])


def _check_columns(history: pd.DataFrame, rows: pd.DataFrame) -> None:
    absent = [name for name in history if name not in rows]
    if absent:
        raise MCRError(
            f"The new rows lack the columns {listed(absent)}. Add them, empty if need be."
        )
