"""Fill rows as they arrive."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from mcr_core import MCRError, listed
from mcr_sensor.data.encoding import EncodedFrame
from mcr_sensor.data.neighbours import with_context
from mcr_sensor.data.recording import outage_so_far
from mcr_sensor.prediction import Prediction

#: At most this many rows of an outage that is still going on are remembered.
MAX_OUTAGE_ROWS = 2000


class Stream:
    """What `SensorFusion.stream` returns.

    Attributes
    ----------
    history : DataFrame or None
        The rows, with their gaps, that later fills can still depend on.
    """

    def __init__(self, predict: Callable[[pd.DataFrame], Prediction], reach: int) -> None:
        self._predict = predict
        self._reach = reach
        self.history: pd.DataFrame | None = None

    def fill(self, rows: pd.DataFrame) -> pd.DataFrame:
        """A copy of the rows with their gaps filled, from them and from the rows before."""
        if not len(rows):
            return rows.copy()
        frame = rows if self.history is None else _joined(self.history, rows)
        prediction = self._predict(frame)
        filled = prediction.encoded.filled_frame(prediction.best())
        self.history = frame[self._still_needed(prediction.encoded)]
        return filled.iloc[-len(rows) :][rows.columns].set_axis(rows.index)

    def _still_needed(self, encoded: EncodedFrame) -> np.ndarray:
        """A mask of the rows within reach of a series' last row, or of the start of its outage."""
        recording = encoded.recording
        needed = np.zeros(len(recording), bool)
        starts = np.flatnonzero(np.diff(recording.series)) + 1
        for rows in np.split(np.arange(len(recording)), starts):
            outage = outage_so_far(recording.missing[rows[-MAX_OUTAGE_ROWS:]])
            first = max(rows[-1] - outage - self._reach, rows[0])
            needed[encoded.order[with_context(recording, first, rows[-1])]] = True
        return needed[encoded.wide.rows] if encoded.wide else needed


def _joined(history: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
    absent = history.columns.difference(rows.columns).tolist()
    if absent:
        raise MCRError(
            f"The new rows lack the columns {listed(absent)}. Add them, empty if need be."
        )
    # A column that is empty in a few rows has a type that says nothing.
    empty = [name for name in history if rows[name].isna().all()]
    return pd.concat([history, rows.drop(columns=empty)])
