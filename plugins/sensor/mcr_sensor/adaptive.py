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
from mcr_sensor.stacking.view import SeriesPiece, SeriesView

#: The logarithm of a factor moves by this much if a quarter of a cycle is hidden, and all missed.
LEARNING_RATE = 1.0
#: This share of a step is the channels' mean, since one's tests are few and seasons affect all.
POOLED = 0.5
#: The lowest and the highest logarithm of a factor. Limits that are too narrow do more harm.
LOG_FACTOR_RANGE = -1.5, 3.0


@dataclass(frozen=True)
class Tracker:
    """For each channel, the logarithm of the factor on its errors, from the tests so far."""

    log_factors: np.ndarray
    next_cycle: float = -np.inf  #: the first that has not been tested

    def is_due(self, recording: Recording) -> bool:
        """Whether a cycle has ended that has not been tested."""
        return bool(recording.times.max() // CYCLE > self.next_cycle)

    def advanced(
        self, recording: Recording, stack: Stack[SeriesPiece], coverage: float
    ) -> tuple["Tracker", np.ndarray]:
        """Test every cycle that has ended. Also return the factors (rows, channels).

        A row's factors rest on the cycles before its own, so on its past alone.
        """
        cycle = recording.times // CYCLE
        is_tested = (cycle >= self.next_cycle) & (cycle < cycle.max())
        tests = _tests(recording, is_tested, stack, coverage)
        current = self.log_factors
        history = [current]
        for _, of_cycle in tests.groupby("cycle"):
            channels = of_cycle["channel"].to_numpy()
            excess = (of_cycle["score"].to_numpy() > np.exp(current[channels])) - (1 - coverage)
            # Several series may be tested side by side, and must not make the step larger.
            counts = np.bincount(channels, minlength=len(current)).clip(CYCLE // 4)
            step = LEARNING_RATE * np.bincount(channels, excess, len(current)) / counts
            step += POOLED * (step[np.unique(channels)].mean() - step)
            current = (current + step).clip(*LOG_FACTOR_RANGE)
            history.append(current)
        by_row = np.array(history)[np.searchsorted(np.unique(tests["cycle"]), cycle)]
        return Tracker(current, max(cycle.max(), self.next_cycle)), np.exp(by_row)


def _tests(
    recording: Recording, is_tested: np.ndarray, stack: Stack[SeriesPiece], coverage: float
) -> pd.DataFrame:
    """Each hidden reading's `cycle`, `channel` and `score`: its error over the half-width."""
    view = cast(SeriesView, stack.view)
    hidden = np.zeros(recording.values.shape, bool)
    if view.live_tests:  # Models of earlier formats have none.
        hidden = view.live_tests.hidden(recording, is_tested)
    hidden[:, list(view.floors)] = False  # Their limits are not made by a width.
    shown = view.shown(recording)
    gaps = view.hide(shown, hidden)
    scores = [np.zeros(0)]
    if len(gaps):
        truth = shown.values[gaps.rows, gaps.channels]
        with threads_for(0):
            for piece in view.pieces(gaps):
                filled = stack.fill(piece)
                _, upper = stack.limits(filled, coverage)
                of_piece, truth = np.split(truth, [len(upper)])
                scores.append(
                    np.abs(of_piece - filled.values) / (upper - filled.values).clip(1e-12)
                )
    columns = {"cycle": recording.times[gaps.rows] // CYCLE, "channel": gaps.channels}
    return pd.DataFrame(columns).assign(score=np.concatenate(scores))
