"""The network as a candidate, trained through the core's trainer."""

from copy import deepcopy
from typing import Self

import numpy as np
import torch
from sklearn.base import clone

from mcr_core import Discrepancy, PenalisedNetwork, Predictor, Stopper, Trainer, create, torch_seed
from mcr_sensor.candidates.base import RowImputer, SeriesTrainingSet
from mcr_sensor.data.holdout import hold_out
from mcr_sensor.data.recording import Recording
from mcr_sensor.network.source import SensorSource
from mcr_sensor.network.vae import SensorVAE

DEFAULT_DISCREPANCY = "core:sinkhorn"
DEFAULT_WEIGHT = 0.03

#: The stopper watches one of this many folds of the training rows, if there are enough rows.
INNER_FOLDS = 8
MIN_ROWS_TO_VALIDATE = 100
#: The steps that fit in a second of the time budget.
STEPS_PER_SECOND = 160
#: Training takes at most a second for so many rows.
ROWS_PER_SECOND = 300
#: Rows are guessed in batches, since a network's layers take far more memory than its rows.
BATCH_ROWS = 1024


class SensorNetwork(RowImputer, PenalisedNetwork):
    """A network that learns to restore any sensors that are hidden from it.

    Parameters
    ----------
    predictor, discrepancy, stopper, weight, max_steps, device, progress
        As for `SensorFusion`.

    Attributes
    ----------
    predictor_ : Predictor
    history_ : list of dict
    stop_reason_ : str
    """

    costly = True

    def __init__(
        self,
        predictor: str | Predictor = "sensor:sensor-vae",
        discrepancy: str | Discrepancy = DEFAULT_DISCREPANCY,
        stopper: str | Stopper = "core:validation",
        weight: float = DEFAULT_WEIGHT,
        max_steps: int | None = None,
        device: str = "auto",
        progress: bool = True,
    ) -> None:
        self.predictor = predictor
        self.discrepancy = discrepancy
        self.stopper = stopper
        self.weight = weight
        self.max_steps = max_steps
        self.device = device
        self.progress = progress

    def fit(self, X: SeriesTrainingSet, y: object = None) -> Self:
        """Train until the stopper says, with some rows held out for it."""
        held = np.zeros(len(X.recording), bool)
        if len(held) >= MIN_ROWS_TO_VALIDATE:
            held = hold_out(X.recording, INNER_FOLDS, np.random.default_rng(X.seed))
        return self._train(X, held, self.stopper)

    def refitted(self, training: SeriesTrainingSet) -> Self:
        """Train on all rows, for the number of steps that validated best, or else for as many."""
        best = min(self.history_, key=lambda entry: entry.get("validation", -entry["step"]))
        held = np.zeros(len(training.recording), bool)
        return clone(self)._train(training, held, "core:budget", int(best["step"]))

    def predict(self, features: np.ndarray, linear: np.ndarray, sets: np.ndarray) -> np.ndarray:
        return self.run("forward", features)

    def run(self, method: str, features: np.ndarray) -> np.ndarray:
        """The result of one of the predictor's methods, such as "forward" or "embed"."""
        # In single precision a row's result would depend on the size of its batch.
        function = getattr(deepcopy(self.predictor_).double(), method)
        values = torch.from_numpy(np.nan_to_num(features)).split(BATCH_ROWS)
        given = torch.from_numpy(~np.isnan(features)).split(BATCH_ROWS)
        with torch.no_grad(), torch_seed(0):
            results = [function(*batch) for batch in zip(values, given, strict=True)]
        return torch.cat(results).numpy()

    def _train(
        self,
        training: SeriesTrainingSet,
        held: np.ndarray,
        stopper: str | Stopper,
        n_steps: int | None = None,
    ) -> Self:
        recording = training.recording

        def features(rows: np.ndarray) -> np.ndarray:
            part = recording.take(np.flatnonzero(rows))
            return training.regression.without_outliers(part.features(np.arange(len(part))))

        sensors = training.regression.cases.sensors
        n_copies = 1 + len(recording.lags)
        source = SensorSource(features(~held), features(held), sensors, n_copies)

        predictor = create("predictor", self.predictor)
        learning_rate = 2e-3
        if isinstance(predictor, SensorVAE):
            learning_rate = 1e-2  # Its linear paths let it take longer steps.
            if isinstance(self.predictor, str):
                predictor.noise = _input_noise(recording)
            if predictor.sensors is None:
                predictor.sensors = _encoder_inputs(sensors, n_copies, source.layout.shape[0])

        seconds = min(training.data.effort, len(recording) / ROWS_PER_SECOND)
        max_steps = self.max_steps or int(STEPS_PER_SECOND * seconds) + 1
        trainer = Trainer(
            predictor,
            self.discrepancy,
            stopper,
            weight=self.weight,
            max_steps=n_steps or max_steps,
            check_every=max(max_steps // 20, 20),
            device=self.device,
            progress=self.progress,
            random_state=training.seed,
            learning_rate=learning_rate,
            weight_decay=0.1,
            averaging=0.99,
        ).fit(source)
        self.predictor_ = trainer.predictor_.cpu()
        self.history_ = trainer.history_
        self.stop_reason_ = trainer.stop_reason_
        return self


def _input_noise(recording: Recording, *, max_noise: float = 0.3) -> float:
    """The fewer readings there are for each channel, the more a network needs restraint."""
    n_readings = np.percentile((~recording.missing).sum(axis=0) + 1, 25)
    scarcity = float(10 * recording.width / n_readings)
    return max_noise * min(scarcity, 1) ** 0.5


def _encoder_inputs(
    sensors: list[np.ndarray], n_copies: int, n_features: int, *, max_encoders: int = 16
) -> list[list[int]]:
    """The features of each encoder. Many sensors share encoders, and the clock has its own."""
    width = sum(len(channels) for channels in sensors)
    offsets = width * np.arange(n_copies)[:, None]
    features = [(offsets + channels).ravel() for channels in sensors]
    shares = np.array_split(np.arange(len(sensors)), min(len(sensors), max_encoders))
    inputs = [np.concatenate([features[sensor] for sensor in share]).tolist() for share in shares]
    if n_features > n_copies * width:
        inputs.append(list(range(n_copies * width, n_features)))
    return inputs
