"""Batches for the trainer, in which any set of sensors may be hidden."""

from collections.abc import Sequence

import numpy as np
import torch

from mcr_core import Batch, Layout

VALIDATION_ROWS = 1024
#: Most examples lose whole sensors. This share copies the gaps of a real row instead,
REAL_PATTERN_SHARE = 0.4
#: and this share loses scattered channels, each with the chance below.
SCATTERED_SHARE = 0.15
SCATTERED_CHANCE = 0.25


class SensorSource:
    """Every row with a reading is an example: some of what it has is hidden, and asked for.

    Parameters
    ----------
    values, held_out : array of shape (rows, features)
        The rows to train on and to validate on, as from `Recording.features`.
    sensors : list of arrays
        Each sensor's channels.
    n_copies : int
        How often the channels occur among the features: once, and once more for each lag. Any
        further features are always known.
    """

    def __init__(
        self,
        values: np.ndarray,
        held_out: np.ndarray,
        sensors: Sequence[np.ndarray],
        n_copies: int = 1,
    ) -> None:
        self.layout = Layout(values.shape[1:])
        self._values = values.astype(np.float32)
        self._n_copies = n_copies
        self._n_sensors = len(sensors)
        self._width = sum(len(channels) for channels in sensors)
        self._sensor_of = np.zeros(self._width, int)
        for sensor, channels in enumerate(sensors):
            self._sensor_of[channels] = sensor

        missing = np.isnan(values[:, : self._width])
        has_reading = ~missing.all(axis=1)
        has_gap = missing.any(axis=1)
        self._observed = np.flatnonzero(has_reading)
        self._incomplete = np.flatnonzero(has_gap & has_reading)
        self._patterns = missing[self._incomplete]
        self.n_complete = int((~has_gap).sum()) or len(self._observed)
        self.n_incomplete = len(self._incomplete)

        # A row that has what the others lack is drawn more often, or scarce sensors would starve.
        scarcity = ~missing[self._observed] @ missing.mean(axis=0)
        odds = 1 + 2 * scarcity / max(scarcity.mean(), 1e-12)
        self._cumulative_chances = np.cumsum(odds) / odds.sum()
        self._held_out = self._validation_batch(held_out.astype(np.float32))

    def complete(self, size: int, rng: np.random.Generator) -> Batch:
        drawn = np.searchsorted(self._cumulative_chances[:-1], rng.random(size))
        return self._masked(self._values[self._observed[drawn]], rng)

    def incomplete(self, size: int, rng: np.random.Generator) -> Batch:
        rows = self._values[rng.choice(self._incomplete, size)]
        return _batch(rows, ~np.isnan(rows), np.zeros(rows.shape, bool))

    def held_out(self) -> Batch | None:
        return self._held_out

    def _masked(self, rows: np.ndarray, rng: np.random.Generator) -> Batch:
        """Hide some channels at every lag, and ask for their present readings."""
        hidden = self._hidden_channels(len(rows), rng)
        known = ~np.isnan(rows)
        given = known.copy()
        given[:, : self._n_copies * self._width] &= ~np.tile(hidden, self._n_copies)
        target = np.zeros(rows.shape, bool)
        target[:, : self._width] = known[:, : self._width] & hidden
        return _batch(rows, given, target)

    def _hidden_channels(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """A mask of the shape (size, channels)."""
        # From one sensor to all but one are lost, and few more often than many.
        n_lost = np.floor(self._n_sensors ** rng.random((size, 1)))
        ranks = rng.random((size, self._n_sensors)).argsort(axis=1)
        hidden = (ranks < n_lost)[:, self._sensor_of]

        choice = rng.random(size)
        is_scattered = choice < (SCATTERED_SHARE if self._n_sensors > 1 else 1)
        hidden[is_scattered] = rng.random(hidden[is_scattered].shape) < SCATTERED_CHANCE
        if self.n_incomplete:
            is_real = choice > 1 - REAL_PATTERN_SHARE
            hidden[is_real] = self._patterns[rng.integers(self.n_incomplete, size=is_real.sum())]
        return hidden

    def _validation_batch(self, rows: np.ndarray) -> Batch | None:
        if not len(rows):
            return None
        rng = np.random.default_rng(0)
        batch = self._masked(rows[np.resize(rng.permutation(len(rows)), VALIDATION_ROWS)], rng)
        return batch if batch.target.any() else None


def _batch(rows: np.ndarray, given: np.ndarray, target: np.ndarray) -> Batch:
    values = np.where(given | target, rows, 0)
    return Batch(torch.from_numpy(values), torch.from_numpy(given), torch.from_numpy(target))
