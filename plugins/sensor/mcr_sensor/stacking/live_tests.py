"""The outages that a live model stages among the readings that arrive, to test its limits."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from mcr_core import stored
from mcr_sensor.data.recording import Recording
from mcr_sensor.stacking.outages import Outages

#: Tests are staged in cycles of so many steps, counted from the timeline's origin.
CYCLE = 96


@stored("sensor-live-tests")
@dataclass(frozen=True)
class LiveTests:
    """A sample of outages like the real ones. A cycle's tests depend on nothing but its number."""

    lengths: np.ndarray
    channels: np.ndarray  #: (outages, channels) of bool
    #: The first and the last step of the fit. Its own rows would flatter the limits.
    learned: tuple[float, float]

    @classmethod
    def of(
        cls,
        real: Outages,
        assorted: Outages,
        recording: Recording,
        rng: np.random.Generator,
        *,
        n_real: int = 200,
        n_assorted: int = 50,
    ) -> "LiveTests":
        """The assorted ones test the channels that had no gap in the fit."""
        lengths = []
        channels = []
        for outages, count in (real, n_real), (assorted, n_assorted):
            chosen = rng.integers(len(outages), size=count)
            lengths.append(outages.lengths[chosen])
            channels.append(outages.channels[chosen].toarray() > 0)
        # Where there are several series, new ones may have the same times.
        times = recording.times if not recording.series.any() else np.array([np.inf])
        learned = float(times.min()), float(times.max())
        return cls(np.concatenate(lengths), np.vstack(channels), learned)

    def hidden(self, recording: Recording, is_due: np.ndarray, *, share: float = 0.2) -> np.ndarray:
        """A mask (rows, channels) of the cells to hide, among the rows that are due."""
        outages = Outages(self.lengths, csr_array(self.channels.astype(float)))
        first, last = self.learned
        times = recording.times
        rows = np.flatnonzero(is_due & ((times < first) | (times > last)))
        span = 2 * CYCLE  # An outage is cut to a quarter of this.
        cycle, phase = np.divmod(times[rows], span)
        hidden = np.zeros(recording.values.shape, bool)
        for number, members in pd.Series(rows).groupby(cycle).indices.items():
            staged = outages.staged(span, share, np.random.default_rng(abs(int(number))))
            hidden[rows[members]] = staged[phase[members].astype(int).clip(max=span - 1)]
        return hidden
