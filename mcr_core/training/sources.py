"""Batches for the trainer from a matrix."""

from collections.abc import Sequence

import numpy as np
import torch

from mcr_core.data.gaps import Gaps
from mcr_core.data.links import has_blocks, mosaic_blocks
from mcr_core.errors import MCRError
from mcr_core.interfaces.batches import Batch, Layout

VALIDATION_ROWS = 512


class ArraySource:
    """Batches from a matrix in which NaN marks a gap.

    A row learns to restore the cells that another row lacks. With one block this is the paper's
    setting, and with scattered gaps it needs no complete row.

    Parameters
    ----------
    values : array of shape (rows, columns)
        Standardised rows to learn from.
    held_out : array of shape (rows, columns), optional
        Other rows, on which the trainer measures its validation loss.
    one_hot : list of lists of int
        The 0/1 columns of each category.

    Examples
    --------
    >>> ArraySource(np.array([[0.0, 1.0], [1.0, 2.0], [2.0, np.nan]])).n_incomplete
    1
    """

    def __init__(
        self,
        values: np.ndarray,
        held_out: np.ndarray | None = None,
        one_hot: Sequence[Sequence[int]] = (),
    ) -> None:
        self.layout = Layout(values.shape[1:], tuple(tuple(map(int, group)) for group in one_hot))
        self._known = ~np.isnan(values)
        self._values = np.nan_to_num(values).astype(np.float32)
        self.contents = self._values, self._known  #: what tells its checkpoints from others
        self._gaps = Gaps.find(~self._known, self.layout.one_hot)
        self.targets = self._gaps.rates > 0  #: the columns that batches ask for
        self._incomplete = np.flatnonzero((~self._known & self._known.any(axis=0)).any(axis=1))
        self._having = has_blocks(values, mosaic_blocks(values, self._gaps))
        relevance = self._relevance(values)
        if not relevance.any():
            raise MCRError("No row has a known value to learn from. Give some complete rows.")
        self._labelled = np.flatnonzero(relevance)
        self._odds = np.cumsum(relevance[self._labelled]) / relevance.sum()
        self.n_complete, self.n_incomplete = len(self._labelled), len(self._incomplete)
        self._held_out = None if held_out is None else self._validation(held_out)

    def complete(self, size: int, rng: np.random.Generator) -> Batch:
        rows = self._labelled
        if len(rows) > size:
            # Systematic sampling follows the odds, and repeats a row only if they demand it.
            order = rng.random(size) + np.arange(size)
            rows = rows[np.searchsorted(self._odds[:-1], order / size)]
        return self._batch(self._values[rows], self._known[rows], rng)

    def incomplete(self, size: int, rng: np.random.Generator) -> Batch:
        rows = rng.choice(self._incomplete, min(size, self.n_incomplete), replace=False)
        return self._batch(self._values[rows], self._known[rows], rng)

    def unpaired(self, size: int, rng: np.random.Generator) -> tuple[Batch, Batch] | None:
        """In a mosaic, rows that have one of its blocks, and rows that lack it."""
        if not self._having.size:
            return None
        having = self._having[:, rng.integers(self._having.shape[1])]
        real, lacking = (rng.permutation(np.flatnonzero(own))[:size] for own in (having, ~having))
        return self._as_they_are(real), self._as_they_are(lacking)

    def held_out(self) -> Batch | None:
        return self._held_out

    def _relevance(self, values: np.ndarray) -> np.ndarray:
        """How much each row can teach. One that has a block and nothing else teaches nothing."""
        known, blocks = ~np.isnan(values), self._gaps.blocks if self._having.size else []
        for block in blocks:
            known[:, block] &= self._gaps.training_rows(values, block)[:, None]
        return known @ self._gaps.rates

    def _as_they_are(self, rows: np.ndarray) -> Batch:
        parts = self._values[rows], self._known[rows], np.zeros_like(self._known[rows])
        return Batch(*map(torch.from_numpy, parts))

    def _batch(self, values: np.ndarray, known: np.ndarray, rng: np.random.Generator) -> Batch:
        hidden = self._gaps.sample_masks(len(values), rng)
        return Batch(*map(torch.from_numpy, (values, known & ~hidden, known & hidden)))

    def _validation(self, rows: np.ndarray) -> Batch | None:
        rng = np.random.default_rng(0)
        rows = rows[self._relevance(rows) > 0]
        if len(self._gaps.blocks) > 1 and len(rows):
            # Each repeat gets other gaps, which steadies the score.
            rows = rows[np.resize(rng.permutation(len(rows)), VALIDATION_ROWS)]
        rows = rows[:VALIDATION_ROWS]
        batch = self._batch(np.nan_to_num(rows).astype(np.float32), ~np.isnan(rows), rng)
        return batch if batch.target.any() else None
