"""Keep a live model's limits true as conditions drift, by adaptive conformal inference.

The readings of a real gap never arrive. So readings that do arrive are hidden in test outages, and
each channel's limits are widened or narrowed by how often they miss (Gibbs and Candes, 2021).
"""

from dataclasses import dataclass
from typing import cast

import numpy as np
import pandas as pd

from mcr_core import Stack, threads_for
from mcr_sensor.data.recording import Recording
from mcr_sensor.stacking.live_tests import CYCLE
from mcr_sensor.stacking.view import KINDS_SHAPE, SeriesPiece, SeriesView

#: The logarithm of a factor moves by this much if a quarter of a cycle is hidden, and all missed.
LEARNING_RATE = 0.5
#: The lowest and the highest logarithm of a factor. Limits that are too narrow do more harm.
LOG_FACTOR_RANGE = -0.75, 1.5
N_LENGTHS = KINDS_SHAPE[1]


@dataclass(frozen=True)
class Tracker:
    """The factors on the errors, from the tests so far.

    A gap has two: one for how long its outage has lasted, and one for its channel. `log_factors`
    has the logarithms of the first kind, and then those of the second.
    """

    log_factors: np.ndarray
    next_cycle: float = -np.inf  #: the first that has not been tested

    @classmethod
    def start(cls, n_channels: int) -> "Tracker":
        return cls(np.zeros(N_LENGTHS + n_channels))

    def is_due(self, recording: Recording) -> bool:
        """Whether a cycle has ended that has not been tested."""
        return bool(recording.times.max() // CYCLE > self.next_cycle)

    def advanced(
        self, recording: Recording, stack: Stack[SeriesPiece], coverage: float
    ) -> tuple["Tracker", np.ndarray]:
        """Test every cycle that has ended. Also return the `log_factors` of each row.

        Those rest on the cycles before its own, so on its past alone.
        """
        cycle = recording.times // CYCLE
        is_tested = (cycle >= self.next_cycle) & (cycle < cycle.max())
        tests = _tests(recording, is_tested, stack, coverage)
        current = self.log_factors
        history = [current]
        for _, of_cycle in tests.groupby("cycle"):
            places = of_cycle[["length", "channel"]].to_numpy() + np.array([0, N_LENGTHS])
            is_missed = of_cycle["score"].to_numpy() > np.exp(current[places].sum(axis=1))
            excess = np.repeat(is_missed - (1 - coverage), 2)
            # Several series may be tested side by side, and must not make the step larger.
            counts = np.bincount(places.ravel(), minlength=len(current)).clip(CYCLE // 4)
            step = LEARNING_RATE * np.bincount(places.ravel(), excess, len(current)) / counts
            current = (current + step).clip(*LOG_FACTOR_RANGE)
            history.append(current)
        by_row = np.array(history)[np.searchsorted(np.unique(tests["cycle"]), cycle)]
        return Tracker(current, max(cycle.max(), self.next_cycle)), by_row


def gap_factors(log_factors: np.ndarray, piece: SeriesPiece) -> np.ndarray:
    """For each gap, from the `Tracker.log_factors` of each row."""
    gaps, facts = piece
    of_lengths = log_factors[gaps.rows, facts.length]
    return np.exp(of_lengths + log_factors[gaps.rows, N_LENGTHS + gaps.channels])


def _tests(
    recording: Recording, is_tested: np.ndarray, stack: Stack[SeriesPiece], coverage: float
) -> pd.DataFrame:
    """Each hidden reading's `cycle`, `channel`, class of `length`, and error over half-width."""
    view = cast(SeriesView, stack.view)
    hidden = np.zeros(recording.values.shape, bool)
    if view.live_tests:  # Models of earlier formats have none.
        hidden = view.live_tests.hidden(recording, is_tested)
    hidden[:, list(view.floors)] = False  # Their limits are not made by a width.
    shown = view.shown(recording)
    gaps = view.hide(shown, hidden)
    scores = [np.zeros(0)]
    lengths = [np.zeros(0, int)]
    if len(gaps):
        truth = shown.values[gaps.rows, gaps.channels]
        with threads_for(0):
            for piece in view.pieces(gaps):
                filled = stack.fill(piece)
                _, upper = stack.limits(filled, coverage)
                of_piece, truth = np.split(truth, [len(upper)])
                half_widths = (upper - filled.values).clip(1e-12)
                scores.append(np.abs(of_piece - filled.values) / half_widths)
                lengths.append(piece.facts.length)
    columns = {"cycle": recording.times[gaps.rows] // CYCLE, "channel": gaps.channels}
    return pd.DataFrame(columns).assign(
        length=np.concatenate(lengths), score=np.concatenate(scores)
    )
