"""The trainer's input: a source of batches, so that data can be lazy, sparse or sharded."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from mcr_core.storage.state import stored


@stored("layout")
@dataclass(frozen=True)
class Layout:
    """The shape of one row, and the 0/1 columns of each category."""

    shape: tuple[int, ...]
    one_hot: tuple[tuple[int, ...], ...] = ()


class Batch(NamedTuple):
    """Rows, and two masks of the same shape. A cell in neither mask is unknown, and 0."""

    values: Tensor
    given: Tensor  #: shown to the predictor
    target: Tensor  #: known, but hidden from the predictor

    @property
    def inputs(self) -> Tensor:
        """The values, with 0 in the cells that are not given."""
        return self.values * self.given

    def mean(self, losses: Tensor) -> Tensor:
        """Average a loss for each cell over the target cells."""
        return (losses * self.target).sum() / self.target.sum().clamp(min=1)

    def to(self, device: torch.device) -> "Batch":
        return Batch(*(part.to(device) for part in self))


class BatchSource(Protocol):
    """What the trainer takes its batches from.

    All of a source's randomness comes from `rng`, so that a run can be repeated and resumed.

    The source of a mosaic may also have `unpaired(size, rng)`. It gives rows that have a block and
    rows that lack it, which the penalty then compares in place of the complete and incomplete ones.
    """

    layout: Layout
    n_complete: int  #: the paper's n: rows with known cells to learn from
    n_incomplete: int  #: the paper's m: rows with gaps

    def complete(self, size: int, rng: np.random.Generator) -> Batch:
        """Rows with known cells to restore."""

    def incomplete(self, size: int, rng: np.random.Generator) -> Batch:
        """Rows with gaps."""

    def held_out(self) -> Batch | None:
        """Rows kept out of training, the same at every call."""
