"""Hide readings all over a recording, and sum their errors, to calibrate a view's slow errors."""

import numpy as np
import pandas as pd

from mcr_sensor.candidates.gaps import MIN_DEVIATION, SeriesGaps
from mcr_sensor.data.holdout import excerpt
from mcr_sensor.data.recording import Recording
from mcr_sensor.stacking.outages import Outages
from mcr_sensor.stacking.slow_errors import MIN_SUMMED, drifting_shares
from mcr_sensor.stacking.view import GapFacts, SeriesView


def calibrated_drift(
    view: SeriesView,
    recording: Recording,
    outages: Outages,
    window: float,
    rng: np.random.Generator,
    *,
    max_cells: int = 200_000,
    n_rounds: int = 2,
    share: float = 0.2,
    n_draws: int = 2,
) -> np.ndarray:
    """`SlowErrors.drifting`, from outages like these.

    The errors are those of the autoregression alone. The blend is tested only in the held-out
    stretches, which are too few and too short to show what a day deep in an outage is like.
    """
    is_long = np.flatnonzero(outages.lengths >= MIN_SUMMED)
    if not len(is_long):
        return np.zeros(recording.width)
    outages = Outages(outages.lengths[is_long], outages.channels[is_long])
    recording = recording.take(excerpt(np.arange(len(recording)), max_cells // recording.width))
    parts = []
    simulated = []
    for index in range(n_rounds):
        gaps = view.hide(recording, outages.staged(len(recording), share, rng))
        if len(gaps):
            places = gaps.rows, gaps.channels
            seeds = rng.integers(2**31, size=n_draws).tolist()
            smoothed = gaps.autoregression.smooth(gaps.recording, seeds)
            means = smoothed.means[places]
            deviations = np.sqrt(smoothed.variances[places]) + MIN_DEVIATION
            errors = recording.values[places] - means
            scale = view.describe_facts(GapFacts.of(gaps, deviations), means, deviations).scale
            cells = pd.DataFrame({"channel": gaps.channels, "error": errors, "scale": scale})
            parts.append(cells.assign(sum=_sums(gaps, window) * n_rounds + index))
            simulated.append(smoothed.errors[places].T / deviations)
    if not parts:
        return np.zeros(recording.width)
    cells = pd.concat(parts, ignore_index=True)
    return drifting_shares(cells, np.hstack(simulated), recording.width)


def _sums(gaps: SeriesGaps, window: float) -> np.ndarray:
    """Number the sums: each outage of a channel, in pieces of a window's length."""
    steps = np.nan_to_num(gaps.distances[:, 0] - 1, posinf=0)
    keys = np.column_stack([gaps.channels, gaps.edges[:, 0], steps // window])
    return np.unique(keys, axis=0, return_inverse=True)[1].ravel()
