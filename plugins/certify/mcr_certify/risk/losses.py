"""Bounded losses of a model's score. Each knows its ceiling b and its slope L."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from mcr_certify.data.space import value_range
from mcr_certify.data.split import Split
from mcr_core import MCRError, listed, require
from mcr_tabular.schema import is_numeric, level_key

#: Probabilities are clipped here, or the log loss would have no ceiling.
MAX_PROBABILITY = 0.99
#: The margins to try for the error rate. A wide one is less steep, but counts more near misses.
MARGINS = tuple(2.0**power for power in range(-5, 4))


@dataclass(frozen=True)
class BoundedLoss(ABC):
    """A loss with a ceiling, and a Lipschitz surrogate that lies above it.

    In every method, `y` is what the model is trained on: standardised numbers, or -1 and +1.
    """

    subject: str  #: what a certificate calls its mean

    @property
    @abstractmethod
    def ceiling(self) -> float:
        """The highest possible loss."""

    @property
    @abstractmethod
    def slope(self) -> float:
        """The surrogate's Lipschitz constant in the score."""

    @abstractmethod
    def __call__(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The loss that the user asked about."""

    @abstractmethod
    def predict(self, scores: np.ndarray) -> np.ndarray:
        """Scores as predictions of the user's target."""

    @abstractmethod
    def constant(self, y: np.ndarray) -> float:
        """The best score that ignores the features."""

    def surrogate(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        """At least the loss, and no steeper than `slope`."""
        return self(scores, y)

    def variants(self) -> list["BoundedLoss"]:
        """The same loss, with each surrogate that is worth trying."""
        return [self]

    def baseline(self, y: np.ndarray) -> float:
        """The mean loss of the best constant prediction."""
        return float(self(np.full(len(y), self.constant(y)), y).mean())


@dataclass(frozen=True)
class RegressionLoss(BoundedLoss):
    """|prediction - target|^power in the target's units, with both clipped to one range."""

    power: int
    low: float
    high: float
    centre: float
    scale: float

    @property
    def ceiling(self) -> float:
        return (self.high - self.low) ** self.power

    @property
    def slope(self) -> float:
        # Unclipped, squared loss would need 2 (B H + max |y|). Clipping puts max |y| for B H.
        return self.power * (self.high - self.low) ** (self.power - 1) * self.scale

    def __call__(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.abs(self.predict(scores) - self.predict(y)) ** self.power

    def predict(self, scores: np.ndarray) -> np.ndarray:
        return (self.centre + self.scale * scores).clip(self.low, self.high)

    def constant(self, y: np.ndarray) -> float:
        return float(np.mean(y) if self.power == 2 else np.median(y))


@dataclass(frozen=True)
class ZeroOneLoss(BoundedLoss):
    """The error rate, under a ramp that falls from 1 to 0 as the score clears a margin."""

    classes: tuple[Hashable, Hashable]  #: the negative, and the positive
    margin: float = 1.0
    ceiling = 1.0

    @property
    def slope(self) -> float:
        return 1 / self.margin

    def __call__(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        return ((scores > 0) != (y > 0)).astype(float)

    def surrogate(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        return (1 - scores * y / self.margin).clip(0, 1)

    def variants(self) -> list[BoundedLoss]:
        return [replace(self, margin=margin) for margin in MARGINS]

    def predict(self, scores: np.ndarray) -> np.ndarray:
        return np.array(self.classes)[(scores > 0).astype(int)]

    def constant(self, y: np.ndarray) -> float:
        return float(y.mean())


class LogLoss(BoundedLoss):
    """The log loss of a probability."""

    ceiling = -math.log(1 - MAX_PROBABILITY)
    slope = 1.0

    def __call__(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        return -np.log(self.predict(scores * y))

    def predict(self, scores: np.ndarray) -> np.ndarray:
        return expit(scores).clip(1 - MAX_PROBABILITY, MAX_PROBABILITY)

    def constant(self, y: np.ndarray) -> float:
        return float(logit(np.mean(y > 0)))


def choose_loss(
    split: Split, name: str | None, positive: Hashable
) -> tuple[BoundedLoss, np.ndarray]:
    """The loss and every row's y. Whatever shapes the loss is read off the fitting rows."""
    target = split.target
    assert target is not None
    if positive is None and is_numeric(target) and target.nunique() > 2:
        require(name in (None, "squared", "absolute"), "loss", name, "squared or absolute")
        return _regression_loss(split, target, name or "squared")
    require(name in (None, "error", "log"), "loss", name, "error or log, for two classes")
    return _classification_loss(split, target, name or "error", positive)


def _regression_loss(split: Split, target: pd.Series, name: str) -> tuple[BoundedLoss, np.ndarray]:
    values = target.to_numpy(float)
    fitting = values[split.fitting]
    _require_distinct(fitting, 3, target.name)
    low, high = value_range(fitting, split.bounds.get(target.name))
    centre = float(fitting.mean()) if split.standardised else 0.0
    scale = float(fitting.std()) if split.standardised else 1.0
    subject = (
        f"the model's mean {name} error on new complete rows (in predicting {target.name}, clipped "
        f"to the range {low:g} to {high:g})"
    )
    power = 2 if name == "squared" else 1
    return RegressionLoss(subject, power, low, high, centre, scale), (values - centre) / scale


def _classification_loss(
    split: Split, target: pd.Series, name: str, positive: Hashable
) -> tuple[BoundedLoss, np.ndarray]:
    """Unless the user names the `positive` class, it is the later of two."""
    codes, labels = pd.factorize(target)
    keys = np.array([level_key(label) for label in labels])
    classes = dict(sorted(zip(keys, labels, strict=True), key=lambda pair: pair[0]))
    if positive is None and len(classes) > 2:
        raise MCRError(
            f"The target {target.name!r} has {len(classes)} classes ({listed(classes.values())}). "
            "Name one with --positive, to certify it against the rest."
        )
    positive_key = max(classes) if positive is None else level_key(positive)
    require(positive_key in classes, "positive", positive, f"one of {listed(classes.values())}")
    y = np.where(keys[codes] == positive_key, 1.0, -1.0)
    _require_distinct(y[split.fitting], 2, target.name)

    positive_label = classes.pop(positive_key)
    task = f"on new complete rows (in predicting whether {target.name} is {positive_label})"
    if name == "log":
        return LogLoss(f"the model's log loss {task}"), y
    subject = f"the model's error rate {task}"
    if positive is not None:
        return ZeroOneLoss(subject, (False, True)), y
    [negative_label] = classes.values()
    return ZeroOneLoss(subject, (negative_label, positive_label)), y


def _require_distinct(values: np.ndarray, min_distinct: int, name: Hashable) -> None:
    if len(np.unique(values)) < min_distinct:
        raise MCRError(
            f"The target {name!r} hardly varies among the fitting rows, so there is nothing to "
            "learn. Choose another, or give more rows."
        )
