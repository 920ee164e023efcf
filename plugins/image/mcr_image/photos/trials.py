"""The windows around photos' test holes, and the model of the errors that fills make there."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mcr_core import ErrorModel, GapDescription, MCRError, Residuals
from mcr_image.inputs.collection import Collection, Picture
from mcr_image.inputs.regions import practice_gap, scribble
from mcr_image.photos.holdout import cut_test_holes
from mcr_image.photos.scores import error_scales, gradients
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


class HiddenCells:
    """The values in the test holes of some photos, as far as they are scored.

    Attributes
    ----------
    trials : list of WindowTrial
    truth : array of shape (cells,)
        From 0 to 1.
    unit, row : array of int, of shape (cells,)
        The test hole that each is in, and its small square of pixels.
    """

    def __init__(self, photos: Collection, practice: str | None, seed: int) -> None:
        self.trials = _trials(photos, practice, seed)
        n_cells = sum(trial.truth.size for trial in self.trials)
        self._kept = np.sort(np.random.default_rng(seed).permutation(n_cells)[:MAX_CELLS])

        units = []
        rows = []
        for number, trial in enumerate(self.trials):
            channels = trial.truth.shape[1]
            squares = square_labels(np.array(number), *places(trial.window.targets))
            units.append(trial.units.repeat(channels))
            rows.append(squares.repeat(channels))
        self.truth = self.take([trial.truth for trial in self.trials])
        self.unit = np.unique(self.take(units), return_inverse=True)[1]
        self.row = np.unique(self.take(rows), return_inverse=True)[1]

    @property
    def are_shallow(self) -> bool:
        return any(trial.shallow for trial in self.trials)

    def take(self, by_trial: list[np.ndarray]) -> np.ndarray:
        """The entries of the cells that are scored."""
        return np.concatenate([part.ravel() for part in by_trial])[self._kept]

    def error_model(self, fills: np.ndarray) -> ErrorModel:
        """From the cells' fills, which run from 0 to 1.

        The residuals keep their units. Divided by their scales, those of smooth areas would count
        as much in a photo's stated RMSE as those of rough ones.
        """
        residuals = (self.truth - fills).astype(np.float32)
        description = describe_fills(fills, self._error_scales)
        labels = self.unit, self.row, np.zeros(len(fills))
        compact = (label.astype(np.int32) for label in labels)
        return ErrorModel(Residuals(description, residuals, *compact))

    @cached_property
    def _error_scales(self) -> np.ndarray:
        scales = [error_scales(trial.window).repeat(trial.truth.shape[1]) for trial in self.trials]
        return self.take(scales)


def describe_fills(fills: np.ndarray, scales: np.ndarray) -> GapDescription:
    """From each gap's fill, from 0 to 1, and its entry of `error_scales`.

    The scale is a feature too, since errors need not be in proportion to it. Both features are
    rounded to a few levels, which keeps the model of errors quick to fit for each photo.
    """
    features = np.column_stack([4 * fills, np.log2(scales)]).round()
    return GapDescription(features.astype(np.float32), scales.astype(np.float32))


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
