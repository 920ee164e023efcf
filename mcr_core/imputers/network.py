"""A network trained with measure consistency regularization. torch loads only when it is used."""

from __future__ import annotations

import math
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np

from mcr_core.data.dataset import Dataset, Splitter
from mcr_core.data.gaps import has_block
from mcr_core.data.splitters import folds
from mcr_core.imputers.base import ArrayImputer
from mcr_core.imputers.penalised import PenalisedNetwork
from mcr_core.imputers.perceptron import Perceptron
from mcr_core.registry.lookup import create, registered_name
from mcr_core.runtime.randomness import Seed, draw_seed, torch_seed
from mcr_core.runtime.threads import threads_for

if TYPE_CHECKING:
    from mcr_core.interfaces.networks import Discrepancy, Predictor
    from mcr_core.interfaces.stopper import Stopper

#: With fewer rows that know a block, none can be spared to stop the training on.
MIN_VALIDATED_ROWS = 20
#: A draft has this share of the steps.
DRAFT_SHARE = 0.25
#: Steps for each second of the dataset's `effort`.
STEPS_A_SECOND = 120
#: The layers' outputs take far more memory than the rows, so these are filled in chunks.
CHUNK_ROWS = 1024


class MCRImputer(ArrayImputer, PenalisedNetwork):
    """Fill gaps with a network that also learns from the incomplete rows.

    This is measure consistency regularization (Wang and Shahrampour): the loss on the complete
    rows, plus `weight` times a distance between those and the incomplete rows as they are filled.

    Parameters
    ----------
    predictor, discrepancy, stopper : str or instance
        The network, the distance, and the rule that ends the training.
    weight : float
        lambda_d, on standardised data. At 0 the training is purely supervised.
    max_steps : int, optional
        By default from 120 to 1,800, as the table grows.
    batch_size, learning_rate, device, progress, random_state
        As for `Trainer`.
    cv : int, scikit-learn splitter or None
        One fold is held out, and the weights that do best on it are kept, whatever the stopper.
        None trains on every row to the end.

    Attributes
    ----------
    history_ : list of dict
        The losses, and what the stopper measured, at each check.
    stop_reason_ : str

    Examples
    --------
    >>> values = np.random.default_rng(0).normal(size=(100, 3))
    >>> values[60:, 2] = np.nan
    >>> imputer = MCRImputer(discrepancy="mmd", weight=0.01, max_steps=20, random_state=0)
    >>> bool(np.isnan(imputer.fit_transform(values)).any())
    False
    """

    costly = True

    def __init__(
        self,
        predictor: str | Predictor = "core:mlp",
        discrepancy: str | Discrepancy = "core:sinkhorn",
        stopper: str | Stopper = "core:validation",
        weight: float = 0.03,
        *,
        max_steps: int | None = None,
        batch_size: int = 128,
        learning_rate: float = 3e-3,
        cv: Splitter | None = 8,
        device: str = "auto",
        progress: bool = True,
        random_state: Seed = None,
    ) -> None:
        self.predictor = predictor
        self.discrepancy = discrepancy
        self.stopper = stopper
        self.weight = weight
        self.max_steps = max_steps
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.cv = cv
        self.device = device
        self.progress = progress
        self.random_state = random_state

    @property
    def holds_rows(self) -> bool:
        """The core's networks are weights alone. A plugin's might keep rows, to attend to them."""
        given = self.predictor
        name = given if isinstance(given, str) else registered_name(given)
        return str(name).removeprefix("core:") not in ("mlp", "stochastic")

    def suits(self, data: Dataset) -> bool:
        pairs = (data.gaps.pairs(data.values, block).sum() for block in data.gaps.blocks)
        return max(pairs) >= MIN_VALIDATED_ROWS

    def draft(self, data: Dataset) -> Self | None:
        if self.max_steps is not None:
            return None
        return create("imputer", self, max_steps=math.ceil(DRAFT_SHARE * self._steps(data)))

    def learn(self, data: Dataset, rng: np.random.Generator) -> None:
        from mcr_core.training.sources import ArraySource
        from mcr_core.training.trainer import Trainer

        self.linear_ = data.linear
        training = data.scaled
        held_out = None
        stoppers = [self.stopper, create("stopper", "core:duality-gap", watch_only=True)]
        if self.cv is not None and self.suits(data):
            training_rows, held_out_rows = next(folds(data, self.cv, rng))
            training = data.scaled[training_rows]
            held_out = data.scaled[held_out_rows]
            stoppers.append(create("stopper", "core:validation", patience=None))
        source = ArraySource(training, held_out, data.one_hot)
        trainer = Trainer(
            self.predictor,
            self.discrepancy,
            create("stopper", "core:any", stoppers=stoppers),
            weight=self.weight,
            penalty_every=4,  # A step with the penalty costs several without.
            max_steps=self._steps(data),
            batch_size=self.batch_size,
            learning_rate=self.learning_rate,
            weight_decay=0.1,
            averaging=0.98,
            device=self.device,
            progress=self.progress,
            random_state=draw_seed(rng),
        )
        with threads_for(self.batch_size * training.shape[1]):  # the size of a step
            trainer.fit(source)
        predictor = trainer.predictor_.cpu()
        self.network_: Perceptron | Predictor = Perceptron.of(predictor) or predictor
        self.history_ = trainer.history_
        self.stop_reason_ = trainer.stop_reason_
        self.learned_ = source.targets
        self.unmet_ = _never_known_together(data)

    def fill(self, values: np.ndarray) -> np.ndarray:
        scaled = self.linear_.standardise(values)
        # The network has never seen a gap in the other columns.
        unlearned = np.isnan(scaled) & ~self.learned_
        rows = unlearned.any(axis=1)
        scaled[unlearned] = self.linear_.gaussian.fill(scaled[rows])[unlearned[rows]]
        network = self._in_double_precision()
        filled = _predict(network, scaled)
        gaps = np.isnan(scaled)
        for block, unmet in self.unmet_:
            rows = np.flatnonzero(gaps[:, block].any(axis=1) & ~gaps[:, unmet].all(axis=1))
            guess = _predict(network, np.where(unmet, np.nan, scaled[rows]))
            filled[np.ix_(rows, block)] = guess[:, block]
        return self.linear_.scaler.restore(filled)

    @property
    def predictor_(self) -> Predictor:
        """The trained network, as a torch module."""
        if isinstance(self.network_, Perceptron):
            return Perceptron.in_torch(self.network_)
        return self.network_

    def _in_double_precision(self) -> Callable[..., np.ndarray]:
        """In single precision a row's fills would depend on the size of its batch."""
        network = self.network_
        if isinstance(network, Perceptron):
            return network
        return partial(_through_torch, deepcopy(network).double())

    def _steps(self, data: Dataset) -> int:
        if self.max_steps is not None:
            return self.max_steps
        return max(int(STEPS_A_SECOND * data.effort), 1)


def _predict(network: Callable[..., np.ndarray], scaled: np.ndarray) -> np.ndarray:
    filled = scaled.copy()
    for rows in np.split(filled, range(CHUNK_ROWS, len(filled), CHUNK_ROWS)):
        gaps = np.isnan(rows)
        if gaps.any():
            rows[gaps] = network(np.nan_to_num(rows), ~gaps)[gaps]
    return filled


def _through_torch(predictor: Predictor, values: np.ndarray, given: np.ndarray) -> np.ndarray:
    import torch

    with torch.no_grad(), torch_seed(0):
        return predictor(torch.from_numpy(values), torch.from_numpy(given)).numpy()


def _never_known_together(data: Dataset) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each block with the columns never known beside it, whose effect on it is untrained."""
    known = ~np.isnan(data.scaled)
    found = []
    for block in data.gaps.blocks:
        unmet = ~known[has_block(data.scaled, block)].any(axis=0)
        if unmet.any():
            found.append((block, unmet))
    return found
