"""Train the network through the core's trainer."""

from dataclasses import dataclass

import numpy as np

from mcr_core import Discrepancy, Predictor, Stopper, Trainer, create
from mcr_sensor.data.holdout import hold_out
from mcr_sensor.model.learners import Network, TrainingSet
from mcr_sensor.network.source import SensorSource
from mcr_sensor.network.vae import SensorVAE

MAX_ENCODERS, INNER_FOLDS, MIN_VALIDATED_ROWS = 16, 8, 100
STEPS_PER_EFFORT, CHECKS, MAX_NOISE = 160, 20, 0.3
AVERAGING, WEIGHT_DECAY = 0.99, 0.1


@dataclass(frozen=True)
class NetworkSettings:
    predictor: str | Predictor
    discrepancy: str | Discrepancy
    stopper: str | Stopper
    weight: float
    max_steps: int | None
    device: str
    progress: bool

    def train(self, training: TrainingSet, steps: int | None = None) -> Network:
        """For `steps` steps on all rows, or else until the stopper says, with some held out."""
        recording, base = training.recording, training.base
        held = np.zeros(len(recording), bool)
        if steps is None and len(recording) >= MIN_VALIDATED_ROWS:
            held = hold_out(recording, INNER_FOLDS, np.random.default_rng(training.seed))
        parts = (recording.take(np.flatnonzero(rows)) for rows in (~held, held))
        learned, validation = (
            base.without_outliers(part.features(np.arange(len(part)))) for part in parts
        )
        sensors, copies = training.cases.sensors, 1 + len(recording.lags)
        predictor = create("predictor", self.predictor)
        if isinstance(predictor, SensorVAE) and isinstance(self.predictor, str):
            # The fewer readings there are for each channel, the more a network needs restraint.
            scarcity = (
                10 * recording.width / np.percentile((~recording.missing).sum(axis=0) + 1, 25)
            )
            predictor.noise = MAX_NOISE * min(float(scarcity), 1) ** 0.5
        if isinstance(predictor, SensorVAE) and predictor.sensors is None:
            predictor.sensors = _encoded(sensors, copies, learned.shape[1])
        limit = (
            self.max_steps or int(STEPS_PER_EFFORT * min(training.data.effort, len(held) / 300)) + 1
        )
        trainer = Trainer(
            predictor,
            self.discrepancy,
            self.stopper if steps is None else "core:budget",
            weight=self.weight,
            max_steps=steps or limit,
            check_every=max(limit // CHECKS, 20),
            device=self.device,
            progress=self.progress,
            random_state=training.seed,
            # The sensor VAE's linear paths let it take longer steps.
            learning_rate=1e-2 if isinstance(predictor, SensorVAE) else 2e-3,
            weight_decay=WEIGHT_DECAY,
            averaging=AVERAGING,
        ).fit(SensorSource(learned, validation, sensors, copies))
        return Network(trainer.predictor_.cpu(), trainer.history_, trainer.stop_reason_)


def best_step(network: Network) -> int:
    return int(
        min(network.history, key=lambda entry: entry.get("validation", -entry["step"]))["step"]
    )


def _encoded(sensors: list[np.ndarray], copies: int, features: int) -> list[list[int]]:
    """The features of each encoder. The clock has its own, and a crowd of sensors shares them."""
    width = sum(map(len, sensors))
    crowds = np.array_split(np.arange(len(sensors)), min(len(sensors), MAX_ENCODERS))
    encoded = [
        [int(c) + copy * width for s in crowd for copy in range(copies) for c in sensors[s]]
        for crowd in crowds
    ]
    return encoded + [list(range(copies * width, features))] * (features > copies * width)
