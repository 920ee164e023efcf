"""Gradient-boosted trees, one model for each column or category, kept as LightGBM's text."""

import math
import re
import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import lightgbm
import numpy as np

from mcr_core import BlockImputer, BlockTask, Dataset, stored

MIN_ROWS, MIN_ROUNDS, MAX_ROUNDS, PATIENCE = 500, 40, 300, 12
# Beyond a sample's rows, four times as many are taken for as long as that lowers the loss enough.
SAMPLE_ROWS, GROWTH, ENOUGH, HELD_OUT_ROWS = 50_000, 4, 0.005, 20_000
LEAVES, LEARNING_RATE = 15, 0.06
SETTINGS = {
    "max_bin": 63,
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
    inputs: np.ndarray  #: for each of the other columns, the number of its variable
    levels: int  #: 1 for a number
    text: np.ndarray  #: compressed bytes

    @cached_property
    def booster(self) -> lightgbm.Booster:
        return lightgbm.Booster(model_str=zlib.decompress(self.text.tobytes()).decode())


class BoostingImputer(BlockImputer):
    """Takes the inputs with their gaps, so it can learn from what is missing. Suits many rows.

    Parameters
    ----------
    random_state : int, optional
    keep_rows : bool
        If False, every leaf rests on several rows, and the inputs' ranges are not kept.
    """

    costly = scalable = True

    def __init__(self, random_state: int | None = None, keep_rows: bool = True) -> None:
        self.random_state = random_state
        self.keep_rows = keep_rows

    @property
    def holds_rows(self) -> bool:
        return self.keep_rows

    def targets(self, data: Dataset) -> list[np.ndarray]:
        return [variable for variable in data.gaps.variables if data.gaps.rates[variable[0]]]

    def affords(self, task: BlockTask) -> bool:
        rounds = _affordable_rounds(task, _shares(task)[0])
        return len(task.rows) >= MIN_ROWS and rounds >= MIN_ROUNDS

    def learn_block(self, task: BlockTask, rng: np.random.Generator) -> BoostedTrees:
        data, block = task.data, task.block
        inputs = np.arange(data.values.shape[1])
        for levels in data.one_hot:
            inputs[list(levels)] = levels[0]
        inputs = np.delete(inputs, block)
        shares = _shares(task)
        rows = rng.permutation(task.rows)[: math.ceil(shares[-1] * len(task.rows))]
        codes, rows = _examples(task, rows, inputs, rng)
        targets = data.scaled[np.ix_(rows, block)]
        units = np.unique(rows if data.groups is None else data.groups[rows], return_inverse=True)
        turn = np.argsort(rng.permutation(count := len(units[0])))[units[1]]
        held_out, best = min(count // 10, HELD_OUT_ROWS), None
        for steps_left, share in zip(reversed(range(len(shares))), shares, strict=True):
            used = turn < held_out + share / shares[-1] * count
            settings = _settings(task, share) | {"seed": int(rng.integers(2**31))}
            if not self.keep_rows:
                # A row may be among the examples twice.
                examples = 2 * self.min_pooled_rows
                settings["min_sum_hessian_in_leaf"] = examples * _largest_hessian(len(block))
            trial = _train(codes[used], targets[used], turn[used] < held_out, settings)
            ratio = _loss(trial) / _loss(best) if best else 0
            if ratio > 1 - ENOUGH:
                break
            best = trial
            if ratio and steps_left and _loss(best) * ratio**steps_left > _linear_loss(task, rng):
                break  # Even at this pace, all the rows would not beat the linear fill.
        text = (best or trial).model_to_string()
        if not self.keep_rows:
            text = _without_ranges(text)
        compressed = zlib.compress(text.encode(), 1)
        return BoostedTrees(inputs, len(block), np.frombuffer(compressed, np.uint8))

    def predict_block(self, model: BoostedTrees, filled: np.ndarray, raw: np.ndarray) -> np.ndarray:
        guess = np.reshape(model.booster.predict(_codes(raw, model.inputs)), (len(raw), -1))
        return np.hstack([1 - guess, guess]) if model.levels == 2 else guess


def _examples(
    task: BlockTask, rows: np.ndarray, inputs: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Inputs, and the row that each is from."""
    scaled = task.data.scaled[rows].astype(np.float32)
    natural, hidden = (
        _codes(np.delete(version, task.block, axis=1), inputs)
        for version in (scaled, task.data.gaps.hide(scaled, task.block, rng))
    )
    changed = np.flatnonzero((np.isnan(hidden) != np.isnan(natural)).any(axis=1))
    if len(changed) == len(rows):
        return hidden, rows
    # Where only some gaps come with others, rows teach both with those others and without.
    changed = changed[: len(rows) // 2]
    return np.vstack([natural, hidden[changed]]), np.concatenate([rows, rows[changed]])


def _codes(values: np.ndarray, variable_of: np.ndarray) -> np.ndarray:
    """One column a variable: a category's level number is twice as fast to split as its one-hot."""
    order = np.argsort(variable_of, kind="stable")
    _, starts, sizes = np.unique(variable_of[order], return_index=True, return_counts=True)
    levels = np.arange(1, len(order) + 1) - np.repeat(starts, sizes)
    return np.add.reduceat(values[:, order] * levels.astype(values.dtype), starts, axis=1)


def _shares(task: BlockTask) -> list[float]:
    """Of the rows, to be tried in turn. More rows must not cost rounds."""
    first = min(SAMPLE_ROWS / len(task.data.values), 1)
    steps = math.ceil(math.log(1 / first, GROWTH))
    more = np.geomspace(first, 1, steps + 1)[1:].tolist()
    return [first, *(share for share in more if _affordable_rounds(task, share) >= MAX_ROUNDS)]


def _settings(task: BlockTask, share: float) -> dict[str, Any]:
    """More rows bear larger trees and longer steps."""
    rounds = int(np.clip(_affordable_rounds(task, share), MIN_ROUNDS, MAX_ROUNDS))
    times = max(share * len(task.rows) / SAMPLE_ROWS, 1)
    return SETTINGS | {
        "num_iterations": rounds,
        "num_leaves": int(LEAVES * times**0.5),
        "learning_rate": max(LEARNING_RATE * times**0.25, 8 / rounds),
    }


def _affordable_rounds(task: BlockTask, share: float) -> float:
    """As many as the variable's own time allows, or as all could have alike."""
    data = task.data
    known = share * len(data.values) * (1 - data.gaps.rates)
    seconds = 4e-4 + len(data.gaps.variables) * (1.3e-5 + 1e-9 * known)  # a round, in each column
    for levels in data.one_hot:
        seconds[list(levels)] /= 2 if len(levels) == 2 else 1
    alone = task.seconds / seconds[task.block].sum()
    alike = data.effort / seconds[data.gaps.rates > 0].sum()
    # Boosting gains the most from many rows, so there it gets more than the other candidates.
    return max(alone, alike) * float(np.clip(len(data.values) / 2000, 1, 2.5))


def _train(
    codes: np.ndarray, targets: np.ndarray, held_out: np.ndarray, settings: dict[str, Any]
) -> lightgbm.Booster:
    levels = targets.shape[1]
    labels = targets[:, 0] if levels == 1 else targets.argmax(axis=1)
    objective: dict[str, Any] = {"objective": "multiclass", "num_class": levels}
    if levels <= 2:
        objective = {"objective": "l2" if levels == 1 else "binary"}
    parts = [rows for rows in (~held_out, held_out) if rows.any()]
    training, *checks = (lightgbm.Dataset(codes[rows], labels[rows]) for rows in parts)
    stop = [lightgbm.early_stopping(PATIENCE, verbose=False) for _ in checks]
    return lightgbm.train(settings | objective, training, valid_sets=checks, callbacks=[*stop])


def _largest_hessian(levels: int) -> float:
    """Of one example's loss. LightGBM only estimates the rows in a leaf, from their hessians, so
    `min_data_in_leaf` alone lets through a leaf of one row that is hard to classify.
    """
    if levels == 1:
        return 1.0
    return 0.25 if levels == 2 else 0.25 * levels / (levels - 1)


def _without_ranges(text: str) -> str:
    """LightGBM's text lists each input's lowest and highest value, which it needs for no guess."""
    ranges = re.compile(r"^feature_infos=.*$", re.MULTILINE)
    return ranges.sub(lambda line: re.sub(r"\[.*?\]", "none", line[0]), text)


def _loss(booster: lightgbm.Booster) -> float:
    [loss] = booster.best_score["valid_0"].values()
    return max(loss, 1e-12)


def _linear_loss(task: BlockTask, rng: np.random.Generator) -> float:
    """Its squared error. It has no loss to compare with a category's."""
    known = task.data.scaled[rng.choice(task.rows, HELD_OUT_ROWS)]
    filled = task.data.linear.gaussian.fill(task.data.gaps.hide(known, task.block, rng))
    return np.mean((filled - known)[:, task.block] ** 2) if len(task.block) == 1 else math.inf
