"""The engine's task for photos: a test hole is the unit, and all pixels share the weights."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mcr_core import (
    Candidate,
    ErrorModel,
    GapDescription,
    HeldOut,
    Imputer,
    MCRError,
    Residuals,
    Task,
    View,
)
from mcr_image.inputs.collection import Collection, Picture
from mcr_image.inputs.regions import practice_gap, scribble
from mcr_image.photos.holdout import cut_test_holes
from mcr_image.photos.scores import error_scales, gradient_similarity, gradients
from mcr_image.photos.view import PhotoView, describe_fills
from mcr_image.photos.windows import BLOCK, MAX_SIDE, ValueRange, Window, hole_groups, window_places
from mcr_image.planes import places, square_labels

#: Test holes are cut into at most this many photos,
MAX_PHOTOS = 12
#: and at most this many of their values are scored.
MAX_CELLS = 40_000


@dataclass(frozen=True)
class WindowTrial:
    """A window whose targets are test holes."""

    window: Window
    truth: np.ndarray  #: (pixels, channels), from 0 to 1
    units: np.ndarray  #: the test hole that each pixel is in
    shallow: bool  #: the photo has no room for test holes as deep as its real ones

    def gradients(self, fills: np.ndarray) -> np.ndarray:
        """The texture that the test holes have with these fills."""
        targets = self.window.targets
        image = self.window.values.copy()
        image[targets] = fills
        return gradients(image, targets, targets | ~self.window.missing)


class PhotoTask(Task):
    """It hides copies of the photos' holes in visible pixels nearby."""

    def __init__(self, photos: Collection, practice: str | None, seed: int) -> None:
        self.seed = seed
        self.trials = _trials(photos, practice, seed)
        self._fills: dict[type, list[np.ndarray]] = {}
        n_cells = sum(trial.truth.size for trial in self.trials)
        self._kept = np.sort(np.random.default_rng(seed).permutation(n_cells)[:MAX_CELLS])

        units = []
        rows = []
        baselines = []
        for number, trial in enumerate(self.trials):
            targets = trial.window.targets
            channels = trial.truth.shape[1]
            units.append(trial.units.repeat(channels))
            rows.append(square_labels(np.array(number), *places(targets)).repeat(channels))
            baselines.append(trial.window.interpolated[targets])
        truth = self._cells([trial.truth for trial in self.trials])
        self.scale = np.array([truth.std() or 1.0])
        self.held_out = HeldOut(
            truth=truth / self.scale,
            baseline=self._cells(baselines) / self.scale,
            unit=np.unique(self._cells(units), return_inverse=True)[1],
            row=np.unique(self._cells(rows), return_inverse=True)[1],
        )

    def fit(self, candidate: Candidate, fold: int | None) -> Imputer:
        """A candidate learns from each photo as it fills it, so there is nothing to fit."""
        return candidate.estimator

    def predict(self, models: list[Imputer], fold: int) -> np.ndarray:
        return np.column_stack([self._cells(self._filled(model)) for model in models]) / self.scale

    def view(self, fills: np.ndarray) -> PhotoView:
        return PhotoView(self.seed)

    def describe(self, fills: np.ndarray, disagreement: np.ndarray) -> GapDescription:
        """In the view's units, from 0 to 1, although the `fills` here are standardised."""
        return describe_fills(fills * self.scale, self._error_scales)

    def error_model(self, view: View, fills: np.ndarray, disagreement: np.ndarray) -> ErrorModel:
        """The residuals keep their units. Divided by their scales, those of smooth areas would
        count as much in a photo's stated RMSE as those of rough ones.
        """
        cells = self.held_out
        residuals = (self.residuals(fills) * self.scale).astype(np.float32)
        description = self.describe(fills, disagreement)
        labels = [label.astype(np.int32) for label in (cells.unit, cells.row, cells.column)]
        return ErrorModel(Residuals(description, residuals, *labels))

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

    @cached_property
    def _error_scales(self) -> np.ndarray:
        scales = [error_scales(trial.window).repeat(trial.truth.shape[1]) for trial in self.trials]
        return self._cells(scales)

    def _losses_by_hole(self, blend: dict[Imputer, float]) -> np.ndarray:
        residuals = self.held_out.truth * self.scale - self._cells(self._blended(blend))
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

    def _cells(self, by_trial: list[np.ndarray]) -> np.ndarray:
        """The entries of the cells that are scored."""
        return np.concatenate([part.ravel() for part in by_trial])[self._kept]


def _trials(photos: Collection, practice: str | None, seed: int) -> list[WindowTrial]:
    """From a sample of the photos that have holes, or of any if there are none."""
    rng = np.random.default_rng(seed)
    fill_rng = np.random.default_rng(seed)
    like_real_holes: list[list[WindowTrial]] = []
    made_up: list[list[WindowTrial]] = []
    preferred = like_real_holes if practice is None else made_up
    for index in rng.permutation(len(photos)):
        photo = photos[index]
        is_like_real = practice is None and photo.has_gaps
        found = like_real_holes if is_like_real else made_up
        is_needed = len(found) < MAX_PHOTOS and (is_like_real or not like_real_holes)
        if is_needed and not photo.holes.all():
            pattern = _pattern(photo, practice, rng)
            numbers = cut_test_holes(pattern, photo.holes, rng)
            found.append(_photo_trials(photo, index, pattern, numbers, fill_rng))
        if len(preferred) == MAX_PHOTOS:
            break

    by_photo = like_real_holes or made_up
    if not by_photo:
        raise MCRError("Every pixel is missing. True, or white in a mask file, marks a gap.")
    trials = [trial for photo_trials in by_photo for trial in photo_trials]
    if not trials:
        raise MCRError("Too few pixels are visible to learn from. Mark fewer as missing.")
    return trials


def _pattern(photo: Picture, practice: str | None, rng: np.random.Generator) -> np.ndarray:
    """The holes that the test holes are to be copies of."""
    shape = (*photo.holes.shape, 1)
    if practice:
        return practice_gap(practice, shape)[..., 0]
    return photo.holes if photo.has_gaps else scribble(shape, rng)[..., 0]


def _photo_trials(
    photo: Picture,
    index: int,
    pattern: np.ndarray,
    numbers: np.ndarray,
    rng: np.random.Generator,
    *,
    min_depth_share: float = 0.7,
) -> list[WindowTrial]:
    """The windows around the test holes, which `numbers` labels with one byte each.

    They count as shallow if they lack `min_depth_share` of the pattern's depth by over a block.
    """
    tested = numbers > 0
    shallow = _depth(tested) < min_depth_share * _depth(pattern) - BLOCK
    value_range = ValueRange.of(photo.pixels, photo.holes)
    low, high = value_range
    trials = []
    for place in window_places(tested, value_range, rng, missing=photo.holes | tested):
        truth = (photo.pixels[place.box][place.targets].astype(float) - low) / (high - low)
        units = 256 * index + numbers[place.box][place.targets].astype(int)
        trials.append(WindowTrial(place.read([photo.pixels]), truth, units, shallow))
    return trials


def _depth(holes: np.ndarray) -> int:
    return max((depth for _, depth in hole_groups(holes, MAX_SIDE)), default=0)
