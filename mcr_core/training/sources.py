"""Batches for the trainer from a matrix."""

from collections.abc import Sequence

import numpy as np
import torch

from mcr_core.data.gaps import Gaps
from mcr_core.data.links import has_blocks, mosaic_blocks
from mcr_core.errors import MCRError
from mcr_core.interfaces.batches import Batch, Layout

# The validation loss is measured on at most this many rows.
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
        levels = tuple(tuple(map(int, group)) for group in one_hot)
        self.layout = Layout(values.shape[1:], levels)
        self._known = ~np.isnan(values)
        self._values = np.nan_to_num(values).astype(np.float32)
        self._gaps = Gaps.find(~self._known, levels)
        self._has_mosaic_block = has_blocks(values, mosaic_blocks(values, self._gaps))
        self.contents = self._values, self._known  #: what tells its checkpoints from others
        self.targets = self._gaps.rates > 0  #: the columns that batches ask for

        is_gap = ~self._known & self._known.any(axis=0)
        self._incomplete_rows = np.flatnonzero(is_gap.any(axis=1))
        self.n_incomplete = len(self._incomplete_rows)

        relevance = self._relevance(values)
        if not relevance.any():
            raise MCRError("No row has a known value to learn from. Give some complete rows.")
        self._complete_rows = np.flatnonzero(relevance)
        self._cumulative_odds = np.cumsum(relevance[self._complete_rows]) / relevance.sum()
        self.n_complete = len(self._complete_rows)
        self._held_out = None if held_out is None else self._validation_batch(held_out)

    def complete(self, size: int, rng: np.random.Generator) -> Batch:
        rows = self._complete_rows
        if len(rows) > size:
            # Systematic sampling follows the odds, and repeats a row only if they demand it.
            points = (rng.random(size) + np.arange(size)) / size
            rows = rows[np.searchsorted(self._cumulative_odds[:-1], points)]
        return self._masked_batch(self._values[rows], self._known[rows], rng)

    def incomplete(self, size: int, rng: np.random.Generator) -> Batch:
        rows = rng.choice(self._incomplete_rows, min(size, self.n_incomplete), replace=False)
        return self._masked_batch(self._values[rows], self._known[rows], rng)

    def unpaired(self, size: int, rng: np.random.Generator) -> tuple[Batch, Batch] | None:
        """In a mosaic, rows that have one of its blocks, and rows that lack it."""
        if not self._has_mosaic_block.size:
            return None
        has_block = self._has_mosaic_block[:, rng.integers(self._has_mosaic_block.shape[1])]
        real = rng.permutation(np.flatnonzero(has_block))[:size]
        lacking = rng.permutation(np.flatnonzero(~has_block))[:size]
        return self._unmasked_batch(real), self._unmasked_batch(lacking)

    def held_out(self) -> Batch | None:
        return self._held_out

    def _relevance(self, values: np.ndarray) -> np.ndarray:
        """How many cells each row is expected to have as targets.

        In a mosaic, a block does not count in a row that has nothing to predict it from.
        """
        known = ~np.isnan(values)
        if self._has_mosaic_block.size:
            for block in self._gaps.blocks:
                known[:, block] &= self._gaps.training_rows(values, block)[:, None]
        return known @ self._gaps.rates

    def _unmasked_batch(self, rows: np.ndarray) -> Batch:
        given = torch.from_numpy(self._known[rows])
        return Batch(torch.from_numpy(self._values[rows]), given, torch.zeros_like(given))

    def _masked_batch(
        self, values: np.ndarray, known: np.ndarray, rng: np.random.Generator
    ) -> Batch:
        """Each row's targets are those of its known cells that a random incomplete row lacks."""
        hidden = self._gaps.sample_masks(len(values), rng)
        given = torch.from_numpy(known & ~hidden)
        target = torch.from_numpy(known & hidden)
        return Batch(torch.from_numpy(values), given, target)

    def _validation_batch(self, rows: np.ndarray) -> Batch | None:
        rng = np.random.default_rng(0)
        rows = rows[self._relevance(rows) > 0]
        if len(self._gaps.blocks) > 1 and len(rows):
            # Each repeat gets other gaps, which steadies the score.
            rows = rows[np.resize(rng.permutation(len(rows)), VALIDATION_ROWS)]
        rows = rows[:VALIDATION_ROWS]
        batch = self._masked_batch(np.nan_to_num(rows).astype(np.float32), ~np.isnan(rows), rng)
        return batch if batch.target.any() else None
