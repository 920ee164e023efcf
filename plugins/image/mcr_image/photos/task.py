"""The engine's task for photos: a test hole is the unit, and all pixels share the weights."""

from functools import cached_property

import numpy as np

from mcr_core import Candidate, ErrorModel, HeldOut, Imputer, Task, View
from mcr_image.inputs.collection import Collection
from mcr_image.photos.scores import gradient_similarity
from mcr_image.photos.trials import HiddenCells
from mcr_image.photos.view import PhotoView


class PhotoTask(Task):
    """It hides copies of the photos' holes in visible pixels nearby."""

    def __init__(self, photos: Collection, practice: str | None, seed: int) -> None:
        self.seed = seed
        self.cells = cells = HiddenCells(photos, practice, seed)
        self.trials = cells.trials
        self._fills: dict[type, list[np.ndarray]] = {}
        baselines = [trial.window.interpolated[trial.window.targets] for trial in self.trials]
        self.scale = np.array([cells.truth.std() or 1.0])
        self.held_out = HeldOut(
            truth=cells.truth / self.scale,
            baseline=cells.take(baselines) / self.scale,
            unit=cells.unit,
            row=cells.row,
        )

    def fit(self, candidate: Candidate, fold: int | None) -> Imputer:
        """A candidate learns from each photo as it fills it, so there is nothing to fit."""
        return candidate.estimator

    def predict(self, models: list[Imputer], fold: int) -> np.ndarray:
        fills = [self.cells.take(self._filled(model)) for model in models]
        return np.column_stack(fills) / self.scale

    def view(self, fills: np.ndarray) -> PhotoView:
        return PhotoView(self.seed)

    def error_model(self, view: View, fills: np.ndarray, disagreement: np.ndarray) -> ErrorModel:
        """In the view's units, from 0 to 1, although the `fills` here are standardised."""
        return self.cells.error_model(fills * self.scale)

    def gain(self, blend: dict[Imputer, float], rival: Imputer) -> float:
        """The share of the rival's squared error that a blend saves, less one standard error."""
        blend_losses = self._losses_by_hole(blend)
        rival_losses = self._losses_by_hole({rival: 1})
        total = rival_losses.sum() + 1e-30
        ratio = blend_losses.sum() / total
        n_holes = len(blend_losses)
        squares = np.sum((blend_losses - ratio * rival_losses) ** 2)
        standard_error = np.sqrt(squares * n_holes / max(n_holes - 1, 1)) / total
        return float(1 - ratio - standard_error)

    def similarity(self, blend: dict[Imputer, float]) -> float:
        """The gradient similarity of a blend's fills to the truth."""
        pairs = zip(self.trials, self._blended(blend), strict=True)
        texture = np.vstack([trial.gradients(fills) for trial, fills in pairs])
        return gradient_similarity(texture, self._true_texture)

    @cached_property
    def _true_texture(self) -> np.ndarray:
        return np.vstack([trial.gradients(trial.truth) for trial in self.trials])

    def _losses_by_hole(self, blend: dict[Imputer, float]) -> np.ndarray:
        residuals = self.held_out.truth * self.scale - self.cells.take(self._blended(blend))
        return np.bincount(self.held_out.unit, residuals**2)

    def _filled(self, model: Imputer) -> list[np.ndarray]:
        """Its fills in each trial. They are kept, since a task is stacked more than once."""
        if type(model) not in self._fills:
            self._fills[type(model)] = [model.transform(trial.window) for trial in self.trials]
        return self._fills[type(model)]

    def _blended(self, blend: dict[Imputer, float]) -> list[np.ndarray]:
        """The weighted sum of the models' fills, in each trial."""
        return [
            np.sum([share * self._filled(model)[index] for model, share in blend.items()], axis=0)
            for index in range(len(self.trials))
        ]
