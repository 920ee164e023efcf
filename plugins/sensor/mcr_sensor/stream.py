"""Fill rows as they arrive."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from mcr_core import MCRError, listed
from mcr_sensor.data.encoding import Encoded
from mcr_sensor.data.recording import outage_so_far
from mcr_sensor.temporal.blend import context

LONGEST_OUTAGE = 2000  # rows of it that are remembered


class Stream:
    """What `SensorFusion.stream` returns.

    Attributes
    ----------
    history : DataFrame or None
        The rows, with their gaps, that later fills can still depend on.
    """

    def __init__(
        self, fill: Callable[[pd.DataFrame], tuple[Encoded, pd.DataFrame]], reach: int
    ) -> None:
        self._fill, self._reach = fill, reach
        self.history: pd.DataFrame | None = None

    def fill(self, rows: pd.DataFrame) -> pd.DataFrame:
        """A copy of the rows with their gaps filled, from them and from the rows before."""
        if not len(rows):
            return rows.copy()
        old = 0 if self.history is None else len(self.history)
        if self.history is not None and (
            absent := self.history.columns.difference(rows.columns).tolist()
        ):
            raise MCRError(
                f"The new rows lack the columns {listed(absent)}. Add them, empty if need be."
            )
        frame = rows if self.history is None else _joined(self.history, rows)
        encoded, filled = self._fill(frame)
        self.history = frame[self._remembered(encoded)]
        return filled.iloc[old:][rows.columns].set_axis(rows.index)

    def _remembered(self, encoded: Encoded) -> np.ndarray:
        """For each series, the rows within reach of its last, or of the start of an outage."""
        recording, kept = encoded.recording, np.zeros(len(encoded.order), bool)
        for rows in np.split(np.arange(len(kept)), np.flatnonzero(np.diff(recording.series)) + 1):
            outage = outage_so_far(recording.missing[rows[-LONGEST_OUTAGE:]])
            first = max(rows[-1] - outage - self._reach, rows[0])
            kept[encoded.order[context(recording, first, rows[-1])]] = True
        return kept[encoded.wide.rows] if encoded.wide else kept


def _joined(history: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
    """A column that is empty in a few rows has a type that says nothing."""
    empty = [name for name in history if rows[name].isna().all()]
    return pd.concat([history, rows.drop(columns=empty)])
