"""Turn any regression learner into an imputer, with one model for each block."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mcr_core.data.dataset import Dataset
from mcr_core.data.gaps import block_membership
from mcr_core.imputers.base import ArrayImputer
from mcr_core.runtime.randomness import Seed

# A block that fewer rows have gets no model.
MIN_ROWS = 8
# Nor does one whose gaps are negligible: under the data's `negligible_rate`, and under this part of
# an equal share. Its model would take as much time and room as any other.
NEGLIGIBLE_SHARE = 0.1


@dataclass(frozen=True)
class BlockTask:
    """The regression of one block on the other columns, in standardised units."""

    data: Dataset
    block: np.ndarray
    rows: np.ndarray  #: those that know the block, and something to predict it from
    seconds: float  #: this block's part of the time for a fit
    #: Columns that few of those rows have. The model goes without, or those few would decide it.
    unseen: np.ndarray = field(default_factory=lambda: np.zeros(0, int))

    @property
    def n_inputs(self) -> int:
        return self.data.values.shape[1] - len(self.block)

    def examples(self, limit: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Inputs and targets with no gaps, for at most `limit` rows, in random order."""
        return self.examples_in(rng.permutation(self.rows)[:limit], rng)

    def examples_in(
        self, rows: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The inputs' gaps are filled without the block, which would otherwise leak into them."""
        hidden = self.data.gaps.hide(self.data.scaled[rows], self.block, rng)
        hidden[:, self.unseen] = np.nan
        targets = self.data.scaled[np.ix_(rows, self.block)]
        incomplete = np.isnan(targets).any(axis=1)
        completed = self.data.linear.gaussian.fill(self.data.scaled[rows[incomplete]])
        targets[incomplete] = completed[:, self.block]
        incomplete = np.delete(np.isnan(hidden), self.block, axis=1).any(axis=1)
        hidden[incomplete] = self.data.linear.gaussian.fill(hidden[incomplete])
        return np.delete(hidden, self.block, axis=1), targets

    def all_inputs(self, limit: int) -> np.ndarray:
        """Inputs with no gaps, for at most `limit` rows, whether they know the block or not."""
        scaled = self.data.scaled
        gaps = np.delete(np.isnan(scaled), self.block, axis=1)
        rows = np.flatnonzero(~gaps.all(axis=1))
        stride = 1 + len(rows) // limit
        rows = rows[::stride] if len(rows) else np.arange(len(scaled))
        complete = self.data.filled if gaps[rows].any() else scaled
        return np.delete(complete[rows], self.block, axis=1)


class BlockImputer(ArrayImputer):
    """An imputer with one regression for each block. Write its three abstract methods.

    Gaps that no block's model covers get the linear fill.
    """

    def __init__(self, random_state: Seed = None) -> None:
        self.random_state = random_state

    @abstractmethod
    def affords(self, task: BlockTask) -> bool:
        """Whether a useful model can be fitted in the task's time."""

    @abstractmethod
    def learn_block(self, task: BlockTask, rng: np.random.Generator) -> Any:
        """A model, as something that can be saved."""

    @abstractmethod
    def predict_block(self, model: Any, filled: np.ndarray, raw: np.ndarray) -> np.ndarray:
        """The block from the other columns, which come both `filled` and `raw`, with their gaps."""

    def targets(self, data: Dataset) -> list[np.ndarray]:
        """The groups of columns that each get a model."""
        return data.gaps.blocks

    def suits(self, data: Dataset) -> bool:
        return any(map(self.affords, self._tasks(data)))

    def learn(self, data: Dataset, rng: np.random.Generator) -> None:
        tasks = self._tasks(data)
        # Asked for by name, it does its best even where the blend would have passed it over.
        tasks = list(filter(self.affords, tasks)) or tasks
        self.linear_ = data.linear
        self.blocks_ = [task.block for task in tasks]
        self.unseen_ = [task.unseen for task in tasks]
        self.models_ = [self.learn_block(task, rng) for task in tasks]

    def fill(self, values: np.ndarray) -> np.ndarray:
        scaled = self.linear_.standardise(values)
        gaps = np.isnan(scaled)
        membership = block_membership(self.blocks_, scaled.shape[1])
        gaps_by_block = gaps @ membership
        lacks = 2 * gaps_by_block > membership.sum(axis=0)
        # A row whose gaps are all in one block that it lacks has no use for the linear fill.
        has_other_gaps = ~(lacks & (gaps_by_block == gaps.sum(axis=1, keepdims=True))).any(axis=1)
        linear = scaled.copy()
        linear[has_other_gaps] = self.linear_.gaussian.fill(scaled[has_other_gaps])
        filled = linear.copy()
        # Format 1 has none. Migrations go by name, so they cannot reach every plugin's subclass.
        unseen = getattr(self, "unseen_", [()] * len(self.blocks_))
        for index in np.flatnonzero(lacks.any(axis=0)):
            block = self.blocks_[index]
            dropped = unseen[index]
            rows = np.flatnonzero(lacks[:, index])
            inputs = linear[rows]
            raw = scaled[rows]
            if len(dropped):
                raw[:, dropped] = np.nan
                inputs[:, np.r_[dropped, block]] = np.nan
                inputs = self.linear_.gaussian.fill(inputs)
            others = np.flatnonzero(membership[:, index] == 0)
            guesses = self.predict_block(self.models_[index], inputs[:, others], raw[:, others])
            filled[rows[:, None], block] = guesses
        return self.linear_.scaler.restore(filled)

    def _tasks(self, data: Dataset) -> list[BlockTask]:
        blocks = self.targets(data)
        # Half the time follows the gaps and half is spread evenly, so no block is starved.
        shares = data.gaps.shares_of(blocks)
        tasks = []
        for block, share in zip(blocks, shares, strict=True):
            is_rare = data.gaps.rates[block].max() < data.negligible_rate
            if is_rare and share < NEGLIGIBLE_SHARE / len(blocks):
                continue
            seconds = data.effort * (share + 1 / len(blocks)) / 2
            rows = np.flatnonzero(data.gaps.training_rows(data.values, block))
            unseen = data.gaps.rare_predictors(data.values, rows, block) if len(rows) else rows
            tasks.append(BlockTask(data, block, rows, seconds, unseen))
        return [task for task in tasks if len(task.rows) >= MIN_ROWS and task.n_inputs]
