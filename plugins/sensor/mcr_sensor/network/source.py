"""Batches for the trainer, in which any set of sensors may be hidden."""

from collections.abc import Sequence

import numpy as np
import torch

from mcr_core import Batch, Layout

VALIDATION_ROWS = 1024
# The shares of rows that copy a real row's gaps, and that lose scattered channels.
BORROWED, SCATTERED = 0.4, 0.15


class SensorSource:
    """Every row with a reading is an example: some of what it has is hidden, and asked for.

    `values` has `copies` columns for each channel (its reading, then its neighbours in time), and
    last any columns that are always known. `sensors` lists each sensor's channels.
    """

    def __init__(
        self,
        values: np.ndarray,
        held_out: np.ndarray,
        sensors: Sequence[np.ndarray],
        copies: int = 1,
    ) -> None:
        self.layout = Layout(values.shape[1:])
        self._count, self._copies = len(sensors), copies
        self._owners = np.zeros(sum(map(len, sensors)), int)
        for index, channels in enumerate(sensors):
            self._owners[channels] = index
        self._values = values.astype(np.float32)
        missing = np.isnan(values[:, : len(self._owners)])
        self._observed = np.flatnonzero(~missing.all(axis=1))
        self._incomplete = np.flatnonzero(missing.any(axis=1) & ~missing.all(axis=1))
        self._patterns = missing[self._incomplete]
        # A row that has what the others lack is drawn more often, or scarce sensors would starve.
        scarcity = ~missing[self._observed] @ missing.mean(axis=0)
        odds = 1 + 2 * scarcity / max(scarcity.mean(), 1e-12)
        self._odds = np.cumsum(odds) / odds.sum()
        whole = int((~missing.any(axis=1)).sum())
        self.n_complete, self.n_incomplete = whole or len(self._observed), len(self._incomplete)
        self._held_out = self._validation(held_out.astype(np.float32))

    def complete(self, size: int, rng: np.random.Generator) -> Batch:
        rows = self._observed[np.searchsorted(self._odds[:-1], rng.random(size))]
        return self._masked(self._values[rows], rng)

    def incomplete(self, size: int, rng: np.random.Generator) -> Batch:
        rows = self._values[rng.choice(self._incomplete, size)]
        return _batch(rows, ~np.isnan(rows), np.zeros(rows.shape, bool))

    def held_out(self) -> Batch | None:
        return self._held_out

    def _masked(self, rows: np.ndarray, rng: np.random.Generator) -> Batch:
        hidden, known, width = self._hidden(len(rows), rng), ~np.isnan(rows), len(self._owners)
        given, target = known.copy(), np.zeros(rows.shape, bool)
        given[:, : self._copies * width] &= ~np.tile(hidden, self._copies)
        target[:, :width] = known[:, :width] & hidden
        return _batch(rows, given, target)

    def _hidden(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """From one sensor to all but one, and few more often than many."""
        lost = np.floor(self._count ** rng.random((size, 1)))
        ranks = rng.random((size, self._count)).argsort(axis=1)
        hidden, kind = (ranks < lost)[:, self._owners], rng.random(size)
        scattered = kind < (SCATTERED if self._count > 1 else 1)
        hidden[scattered] = rng.random(hidden[scattered].shape) < 0.25
        if self.n_incomplete:
            borrowed = kind > 1 - BORROWED
            hidden[borrowed] = self._patterns[rng.integers(self.n_incomplete, size=borrowed.sum())]
        return hidden

    def _validation(self, rows: np.ndarray) -> Batch | None:
        rng = np.random.default_rng(0)
        if not len(rows):
            return None
        batch = self._masked(rows[np.resize(rng.permutation(len(rows)), VALIDATION_ROWS)], rng)
        return batch if batch.target.any() else None


def _batch(rows: np.ndarray, given: np.ndarray, target: np.ndarray) -> Batch:
    values = np.where(given | target, rows, 0)
    return Batch(*map(torch.from_numpy, (values, given, target)))
