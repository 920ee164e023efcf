"""Gradient-boosted trees (Ke et al., 2017), one model for each column, kept as LightGBM's text."""

from __future__ import annotations

import math
import re
import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from mcr_core import BlockImputer, BlockTask, Dataset, create, require, stored

if TYPE_CHECKING:
    import lightgbm

Settings = dict[str, bool | float | str]

#: With fewer observed rows, or time for fewer rounds, a column is not worth boosting.
MIN_ROWS = 500
MIN_ROUNDS = 40
#: The default limit of a model's rounds. It takes more rows only if there is time for them all.
MAX_ROUNDS = 300
#: A trial has this many rounds, which its long steps make enough to find the main effects.
TRIAL_ROUNDS = 16
#: Fewer rounds than the most can make use of only so many rows each.
ROWS_A_ROUND = 1000
#: The first fit uses this many of a large table's rows.
SAMPLE_ROWS = 50_000
#: At most this many rows, or groups, are held out to stop the training early.
HELD_OUT_ROWS = 20_000
#: LightGBM's parameters that do not depend on the table.
FIXED_SETTINGS: Settings = {
    "max_bin": 63,
    "bin_construct_sample_cnt": 5000,
    "min_data_in_leaf": 10,
    "feature_fraction": 0.4,
    "lambda_l2": 5,
    "max_delta_step": 2,
    "deterministic": True,
    "force_col_wise": True,
    "is_enable_sparse": False,
    "verbosity": -1,
}


@stored("boosted-trees")
@dataclass(frozen=True)
class BoostedTrees:
    """The model of one variable: a number, or a category with a one-hot column for each level."""

    inputs: np.ndarray  #: for each of the other columns, the number of its variable
    levels: int  #: 1 for a number
    text: np.ndarray  #: compressed bytes

    @cached_property
    def booster(self) -> lightgbm.Booster:
        import lightgbm  # Many tables never need it.

        return lightgbm.Booster(model_str=zlib.decompress(self.text.tobytes()).decode())


class BoostingImputer(BlockImputer):
    """Gradient-boosted trees for each column, which suit tables of many rows.

    They take their inputs with the gaps in them, and so can learn from what is missing.

    Parameters
    ----------
    random_state : int, optional
    keep_rows : bool
        If False, every leaf rests on several rows, and the inputs' ranges are not kept.
    max_rounds : int
        A model has fewer if the time is short, or if more would not lower its held-out loss.
    """

    costly = True
    scalable = True

    def __init__(
        self, random_state: int | None = None, keep_rows: bool = True, max_rounds: int = MAX_ROUNDS
    ) -> None:
        self.random_state = random_state
        self.keep_rows = keep_rows
        self.max_rounds = max_rounds

    @property
    def holds_rows(self) -> bool:
        return self.keep_rows

    def trial(self, data: Dataset) -> Self:
        return create("imputer", self, max_rounds=min(self.max_rounds, TRIAL_ROUNDS))

    def targets(self, data: Dataset) -> list[np.ndarray]:
        return [variable for variable in data.gaps.variables if data.gaps.rates[variable[0]]]

    def affords(self, task: BlockTask) -> bool:
        rounds = _affordable_rounds(task, _row_shares(task)[0])
        return len(task.rows) >= MIN_ROWS and rounds >= MIN_ROUNDS

    def learn_block(self, task: BlockTask, rng: np.random.Generator) -> BoostedTrees:
        require(self.max_rounds >= 1, "max_rounds", self.max_rounds, "1 or more")
        variable_of_column = np.arange(task.data.values.shape[1])
        for levels in task.data.one_hot:
            variable_of_column[list(levels)] = levels[0]
        variable_of_input = np.delete(variable_of_column, task.block)

        text = self._train_on_growing_samples(task, variable_of_input, rng).model_to_string()
        if not self.keep_rows:
            text = _without_ranges(text)
        compressed = np.frombuffer(zlib.compress(text.encode(), 1), np.uint8)
        return BoostedTrees(variable_of_input, len(task.block), compressed)

    def predict_block(self, model: BoostedTrees, filled: np.ndarray, raw: np.ndarray) -> np.ndarray:
        predicted = model.booster.predict(_by_variable(raw, model.inputs))
        predictions = np.reshape(predicted, (len(raw), -1))
        return np.hstack([1 - predictions, predictions]) if model.levels == 2 else predictions

    def _train_on_growing_samples(
        self,
        task: BlockTask,
        variable_of_input: np.ndarray,
        rng: np.random.Generator,
        *,
        min_gain: float = 0.005,
    ) -> lightgbm.Booster:
        """Take more rows for as long as that lowers the held-out loss by the share `min_gain`."""
        data = task.data
        shares = _row_shares(task)
        if self.max_rounds < MAX_ROUNDS:
            shares = [min(shares[0], ROWS_A_ROUND * self.max_rounds / len(task.rows))]
        rows = rng.permutation(task.rows)[: math.ceil(shares[-1] * len(task.rows))]
        inputs, rows = _examples(task, rows, variable_of_input, rng)
        targets = data.scaled[np.ix_(rows, task.block)]

        # Rows, or their groups, are ranked at random. The first are held out from every fit.
        labels = rows if data.groups is None else data.groups[rows]
        units, unit_of_example = np.unique(labels, return_inverse=True)
        rank = np.argsort(rng.permutation(len(units)))[unit_of_example]
        n_held_out = min(len(units) // 10, HELD_OUT_ROWS)

        def train(share: float) -> lightgbm.Booster:
            used = rank < n_held_out + share / shares[-1] * len(units)
            settings = _settings(task, share, self.max_rounds) | {"seed": int(rng.integers(2**31))}
            if not self.keep_rows:
                n_examples = 2 * self.min_pooled_rows  # A row may be among the examples twice.
                settings["min_sum_hessian_in_leaf"] = n_examples * _largest_hessian(len(task.block))
            return _train(inputs[used], targets[used], rank[used] < n_held_out, settings)

        best = train(shares[0])
        for n_tried, share in enumerate(shares[1:], start=2):
            larger = train(share)
            ratio = _held_out_loss(larger) / _held_out_loss(best)
            if ratio > 1 - min_gain:
                break
            best = larger
            n_left = len(shares) - n_tried
            if n_left and _held_out_loss(best) * ratio**n_left > _linear_loss(task, rng):
                break  # Even at this pace, all the rows would not beat the linear fill.
        return best


def _examples(
    task: BlockTask, rows: np.ndarray, variable_of_input: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Training inputs that lack what the block's real gaps come with, and the row of each."""
    scaled = task.data.scaled[rows].astype(np.float32)
    masked = task.data.gaps.hide(scaled, task.block, rng)
    as_given = _by_variable(np.delete(scaled, task.block, axis=1), variable_of_input)
    as_masked = _by_variable(np.delete(masked, task.block, axis=1), variable_of_input)
    changed = np.flatnonzero((np.isnan(as_masked) != np.isnan(as_given)).any(axis=1))
    if len(changed) == len(rows):
        return as_masked, rows
    # Where only some gaps come with others, rows are shown both with those others and without.
    changed = changed[: len(rows) // 2]
    return np.vstack([as_given, as_masked[changed]]), np.concatenate([rows, rows[changed]])


def _by_variable(values: np.ndarray, variable_of_column: np.ndarray) -> np.ndarray:
    """One column for each variable. A level's number is twice as fast to split as its one-hot."""
    order = np.argsort(variable_of_column, kind="stable")
    _, starts, sizes = np.unique(variable_of_column[order], return_index=True, return_counts=True)
    if len(starts) == len(order):
        return values[:, order]
    levels = np.arange(1, len(order) + 1) - np.repeat(starts, sizes)
    return np.add.reduceat(values[:, order] * levels.astype(values.dtype), starts, axis=1)


def _row_shares(task: BlockTask, *, growth: float = 4) -> list[float]:
    """The shares of the rows to try in turn, each at most `growth` times the last."""
    first = min(SAMPLE_ROWS / len(task.data.values), 1)
    n_steps = math.ceil(math.log(1 / first, growth))
    larger = np.geomspace(first, 1, n_steps + 1)[1:].tolist()
    return [first, *(share for share in larger if _affordable_rounds(task, share) >= MAX_ROUNDS)]


def _settings(
    task: BlockTask,
    share: float,
    max_rounds: int,
    *,
    n_leaves: int = 15,
    learning_rate: float = 0.06,
) -> Settings:
    """LightGBM's parameters for a share of the rows.

    Beyond `SAMPLE_ROWS`, more rows bear larger trees and longer steps than the ones given here.
    With few rounds, the steps are made long enough to converge.
    """
    rounds = min(max(int(_affordable_rounds(task, share)), MIN_ROUNDS), max_rounds)
    n_samples = max(share * len(task.rows) / SAMPLE_ROWS, 1)
    return FIXED_SETTINGS | {
        "num_iterations": rounds,
        "num_leaves": int(n_leaves * n_samples**0.5),
        "learning_rate": max(learning_rate * n_samples**0.25, min(8 / rounds, 0.3)),
    }


def _affordable_rounds(task: BlockTask, share: float) -> float:
    """As many rounds as this variable's time allows, or as all variables could have alike."""
    data = task.data
    n_observed = share * len(data.values) * (1 - data.gaps.rates)
    # A model of the seconds that one round takes, for each column.
    seconds = 4e-4 + len(data.gaps.variables) * (1.3e-5 + 1e-9 * n_observed)
    for levels in data.one_hot:
        if len(levels) == 2:  # Two levels share one model.
            seconds[list(levels)] /= 2
    alone = task.seconds / seconds[task.block].sum()
    alike = data.effort / seconds[data.gaps.rates > 0].sum()
    # Boosting gains the most from many rows, so there it gets more than the other candidates.
    return max(alone, alike) * float(np.clip(len(data.values) / 2000, 1, 2.5))


def _train(
    inputs: np.ndarray,
    targets: np.ndarray,
    is_held_out: np.ndarray,
    settings: Settings,
    *,
    patience: int = 12,
) -> lightgbm.Booster:
    """Train until the held-out loss has not fallen for `patience` rounds."""
    import lightgbm

    n_levels = targets.shape[1]
    labels = targets[:, 0] if n_levels == 1 else targets.argmax(axis=1)
    if n_levels > 2:
        settings = settings | {"objective": "multiclass", "num_class": n_levels}
    else:
        settings = settings | {"objective": "l2" if n_levels == 1 else "binary"}
    training = lightgbm.Dataset(inputs[~is_held_out], labels[~is_held_out])
    if not is_held_out.any():
        return lightgbm.train(settings, training)
    validation = lightgbm.Dataset(inputs[is_held_out], labels[is_held_out])
    stop = lightgbm.early_stopping(patience, verbose=False)
    return lightgbm.train(settings, training, valid_sets=[validation], callbacks=[stop])


def _largest_hessian(n_levels: int) -> float:
    """The largest second derivative of one example's loss.

    LightGBM only estimates the rows in a leaf, from their hessians. So `min_data_in_leaf` alone
    lets through a leaf of one row that is hard to classify.
    """
    if n_levels == 1:
        return 1.0
    return 0.25 if n_levels == 2 else 0.25 * n_levels / (n_levels - 1)


def _without_ranges(text: str) -> str:
    """LightGBM's text lists each input's lowest and highest value, which no prediction needs."""
    ranges = re.compile(r"^feature_infos=.*$", re.MULTILINE)
    return ranges.sub(lambda line: re.sub(r"\[.*?\]", "none", line[0]), text)


def _held_out_loss(booster: lightgbm.Booster) -> float:
    [loss] = booster.best_score["valid_0"].values()
    return max(loss, 1e-12)


def _linear_loss(task: BlockTask, rng: np.random.Generator) -> float:
    """The linear fill's squared error. It is infinite for a category, whose loss is another."""
    truth = task.data.scaled[rng.choice(task.rows, HELD_OUT_ROWS)]
    filled = task.data.linear.gaussian.fill(task.data.gaps.hide(truth, task.block, rng))
    return np.mean((filled - truth)[:, task.block] ** 2) if len(task.block) == 1 else math.inf
