"""The fitted model of a recording with times: candidates, and weights for each kind of gap."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mcr_core import stored
from mcr_sensor.data.neighbours import local_noise, neighbours
from mcr_sensor.data.recording import Recording, distinct_rows, outage_so_far
from mcr_sensor.model.blend import Fills, chunks, combine
from mcr_sensor.model.cases import Cases
from mcr_sensor.model.learners import Learner
from mcr_sensor.model.residual_kriging import ResidualKriging
from mcr_sensor.temporal.autoregression import Autoregression
from mcr_sensor.temporal.baselines import cycles_back
from mcr_sensor.temporal.gaps import KINDS, NEAR_BLOCKS, Gaps, gap_kinds, without_glitches

#: These candidates are part of every model, and so are only named.
AUTOREGRESSION, LINEAR, KRIGING = "autoregression", "regression", "kriging"
CHUNK_CELLS, EDGE_READINGS = 200_000, 64


@stored("sensor-time-blend")
@dataclass(frozen=True)
class TimeBlend:
    autoregression: Autoregression
    cases: Cases
    kriging: ResidualKriging
    fences: np.ndarray  #: (2, channels)
    labels: np.ndarray  #: channels with the same label share their weights
    models: list[Any]
    weights: np.ndarray  #: (*KINDS, labels, models)

    @property
    def reach(self) -> int:
        """How many steps away a reading can matter, unless it is among the nearest."""
        periods = self.autoregression.seasonality.periods
        cycles = [period * cycles_back(periods, period) for period in periods]
        return int(max([2 * NEAR_BLOCKS * self.autoregression.length, *cycles])) + 1

    @property
    def chunk(self) -> int:
        """The rows that are filled at once. An outage is followed as far beyond them."""
        return max(CHUNK_CELLS // len(self.labels), 2 * self.reach)

    def fills(self, recording: Recording, rows: np.ndarray) -> Iterator[Fills]:
        """The gaps of these rows, a chunk at a time."""
        cleaned = without_glitches(recording, self.fences)
        size = self.chunk
        for chunk in np.split(rows, np.flatnonzero(np.diff(rows // size)) + 1) if len(rows) else ():
            first, last, missing = chunk[0], chunk[-1], cleaned.missing
            first -= outage_so_far(missing[max(first - size, 0) : first]) + self.reach
            last += outage_so_far(missing[last + 1 : last + size][::-1]) + self.reach
            near = context(cleaned, first, last)
            place, channels = np.nonzero(recording.missing[chunk])
            own = np.searchsorted(near, chunk[place])
            gaps = Gaps(cleaned.take(near), own, channels, self.autoregression)
            fills = described(gaps)
            weights = self.weights.reshape(-1, *self.weights.shape[2:])
            weights = weights[fills.cases, fills.bands, self.labels[channels]]
            values, disagreement = combine(self.guesses(gaps, self.models), weights)
            yield fills._replace(rows=chunk[place], values=values, disagreement=disagreement)

    def guesses(self, gaps: Gaps, models: list[Any]) -> np.ndarray:
        """(gaps, models)"""
        learners = [model for model in models if isinstance(model, Learner)]
        columns: dict[Any, np.ndarray] = {AUTOREGRESSION: gaps.means}
        if learners or LINEAR in models or KRIGING in models:
            names = [LINEAR, *map(id, learners), KRIGING]
            kriged = self._kriged(gaps, learners)
            # A learner of rows has nothing to go on in a blackout, and would pull to the old mean.
            empty = gaps.recording.missing[gaps.rows].all(axis=1)
            kriged[empty, :-1] = gaps.means[empty, None]
            columns |= zip(names, kriged.T, strict=True)
        keys = [model if isinstance(model, str) else id(model) for model in models]
        pairs = zip(keys, models, strict=True)
        return np.column_stack([columns[k] if k in columns else m.guess(gaps) for k, m in pairs])

    def _kriged(self, gaps: Gaps, learners: list[Any]) -> np.ndarray:
        """The guesses from each gap's own row, moved by their errors at the readings nearby."""
        kriging = replace(self.kriging, base=replace(self.kriging.base, learners=learners))
        recording, parts = gaps.recording, []
        completed = replace(recording, values=gaps.smoothed[0])
        for rows in chunks(np.unique(gaps.rows), recording.width):
            own = (gaps.rows >= rows[0]) & (gaps.rows <= rows[-1])
            place, channels = np.searchsorted(rows, gaps.rows[own]), gaps.channels[own]
            sets, cases = self.cases.classify(recording.missing[rows])
            # A run of rows with the same gaps is corrected as a whole.
            runs = recording.runs(rows, distinct_rows(recording.missing[rows])[1])
            asked = np.zeros((runs[-1] + 1, recording.width), bool)
            asked[runs[place], channels] = True
            alone, cases = kriging.alone(recording, rows, sets), np.where(asked[runs], cases, -1)
            parts.append(
                kriging.in_time(recording, rows, sets, cases, alone, completed).guesses[
                    place, channels
                ]
            )
        return np.vstack(parts)


def described(gaps: Gaps) -> Fills:
    """What each gap's error depends on. Its case is how much of its row is lost, and its length."""
    where = gaps.recording, gaps.rows, gaps.channels
    lost, length, band = gap_kinds(*where)
    cases, blank = lost * KINDS[1] + length, np.zeros(len(band))
    noise = (local_noise(*where) + 2 * local_noise(*where, EDGE_READINGS)) / 3
    return Fills(*where[1:], cases, band, gaps.deviations, noise, blank, blank)


def context(recording: Recording, first: int, last: int) -> np.ndarray:
    """The rows from `first` to `last`, and each channel's nearest readings beyond them."""
    ends, width = np.clip([first, last], 0, len(recording) - 1), recording.width
    channels = np.tile(np.arange(width), 2)
    beyond = neighbours(recording, ends.repeat(width), channels, 0.0 * channels, EDGE_READINGS)
    return np.union1d(np.arange(ends[0], ends[1] + 1), beyond[beyond >= 0])
