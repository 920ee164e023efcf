"""Multilayer perceptrons, as a predictor and as a critic."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from mcr_core.interfaces.batches import Batch, Layout
from mcr_core.interfaces.networks import Critic, Predictor


def perceptron(
    widths: Sequence[int], dropout: float = 0, batch_norm: bool = False
) -> nn.Sequential:
    """Linear layers with ReLU between them. `widths` includes the input's and the output's."""
    layers = nn.Sequential()
    for before, after in pairwise(widths[:-1]):
        layers.append(nn.Linear(before, after))
        if batch_norm:
            layers.append(nn.BatchNorm1d(after))
        layers.append(nn.ReLU())
        if dropout:
            layers.append(nn.Dropout(dropout))
    return layers.append(nn.Linear(widths[-2], widths[-1]))


class MLPPredictor(Predictor):
    """A perceptron of a row's values and mask. Its loss is the squared error of numbers, and the
    cross-entropy of categories.

    `hidden` has the widths of its hidden layers, and `skip` adds a linear path from input to
    output. Wang and Shahrampour use `hidden=(64, 64), dropout=0, batch_norm=True, skip=False`.
    """

    def __init__(
        self,
        hidden: Sequence[int] = (192, 192),
        dropout: float = 0.1,
        batch_norm: bool = False,
        skip: bool = True,
    ) -> None:
        super().__init__()
        self.hidden = hidden
        self.dropout = dropout
        self.batch_norm = batch_norm
        self.skip = skip

    def build(self, layout: Layout) -> None:
        width = math.prod(layout.shape)
        self.layers = perceptron([2 * width, *self.hidden, width], self.dropout, self.batch_norm)
        if self.skip:
            self.linear = nn.Parameter(torch.zeros(width, width))
        # Categories are padded with -1 to one length, so that a single softmax serves them all.
        longest = max(map(len, layout.one_hot), default=0)
        padded = [list(group) + [-1] * (longest - len(group)) for group in layout.one_hot]
        self.levels = nn.Buffer(torch.tensor(padded, dtype=torch.long), persistent=False)

    @property
    def loss_kind(self) -> str | None:
        return None if self.layout_.one_hot else "squared"

    def forward(self, values: Tensor, given: Tensor) -> Tensor:
        scores = self._scores(values, given)
        if self.layout_.one_hot:
            return self._with_levels(scores, self._logits(scores).softmax(dim=2))
        return scores

    def draw(self, values: Tensor, given: Tensor) -> Tensor:
        scores = self._scores(values, given)
        if self.layout_.one_hot:
            # A critic could tell probabilities from real, one-hot rows at a glance.
            drawn = nn.functional.gumbel_softmax(self._logits(scores), hard=True)
            return self._with_levels(scores, drawn)
        return scores

    def loss(self, batch: Batch) -> Tensor:
        scores = self._scores(batch.inputs, batch.given)
        losses = (scores - batch.values).square()
        if self.layout_.one_hot:
            log_probabilities = self._logits(scores).log_softmax(dim=2)
            losses = self._with_levels(losses, -log_probabilities * batch.values[:, self.levels])
        return batch.mean(losses)

    def _scores(self, values: Tensor, given: Tensor) -> Tensor:
        flat = values.flatten(1)
        scores = self.layers(torch.cat([flat, (~given).flatten(1).to(flat.dtype)], dim=1))
        if self.skip:
            scores = scores + flat @ self.linear / math.sqrt(flat.shape[1])
        return scores.view_as(values)

    def _logits(self, scores: Tensor) -> Tensor:
        """The categories' scores, of shape (rows, categories, padded levels)."""
        return scores[:, self.levels].masked_fill(self.levels < 0, -1e9)

    def _with_levels(self, rows: Tensor, levels: Tensor) -> Tensor:
        """A copy of the rows in which the categories' columns come from `levels`."""
        is_level = self.levels >= 0
        return rows.index_copy(1, self.levels[is_level], levels[:, is_level])


class MLPCritic(Critic):
    """A perceptron that scores a row. Wang and Shahrampour use `hidden=(512, 256)`."""

    def __init__(self, hidden: Sequence[int] = (128, 64)) -> None:
        super().__init__()
        self.hidden = hidden

    def build(self, layout: Layout) -> None:
        self.layers = perceptron([math.prod(layout.shape), *self.hidden, 1])

    def forward(self, rows: Tensor) -> Tensor:
        return self.layers(rows.flatten(1)).squeeze(1)
