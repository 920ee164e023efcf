"""The engine's task for photos: a test hole is the unit, and all pixels share the weights."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mcr_core import Candidate, HeldOut, Intervals, MCRError, Task
from mcr_image.inputs.collection import Collection, Picture
from mcr_image.inputs.regions import practice_gap, scribble
from mcr_image.photos.holdout import cut_test_holes
from mcr_image.photos.repair import METHODS, Weights, value_range
from mcr_image.photos.scores import gradient_similarity, gradients, spreads
from mcr_image.photos.windows import BLOCK, MAX_SIDE, Window, groups, windows
from mcr_image.planes import places

MAX_PHOTOS, MAX_CELLS = 12, 40_000
PATCH = 4  # neighbours err together, so a patch of this side counts as one observation


@dataclass(frozen=True)
class Trial:
    """A window whose own pixels are test holes."""

    window: Window
    truth: np.ndarray
    units: np.ndarray
    shallow: bool  #: the photo has no room for test holes as deep as its real ones

    def gradients(self, values: np.ndarray) -> np.ndarray:
        image, own = self.window.values.copy(), self.window.own
        image[own] = values
        return gradients(image, own, own | ~self.window.missing)


class PhotoTask(Task):
    def __init__(self, photos: Collection, practice: str | None, seed: int) -> None:
        self.seed, self.trials = seed, _trials(photos, practice, np.random.default_rng(seed))
        self.fills: dict[str, list[np.ndarray]] = {}  #: of each candidate tried, in each trial
        count = sum(trial.truth.size for trial in self.trials)
        self._kept = np.sort(np.random.default_rng(seed).permutation(count)[:MAX_CELLS])
        units, rows = [], []
        for number, trial in enumerate(self.trials):
            (y, x), channels = places(trial.window.own) // PATCH, trial.truth.shape[1]
            units.append(trial.units.repeat(channels))
            rows.append(((number << 40) + (y << 20) + x).repeat(channels))
        truth = self._cells([trial.truth for trial in self.trials])
        baseline = self._cells([t.window.interpolated[t.window.own] for t in self.trials])
        self.scale = np.array([truth.std() or 1.0])
        self.held_out = HeldOut(
            truth=truth / self.scale,
            baseline=baseline / self.scale,
            unit=np.unique(self._cells(units), return_inverse=True)[1],
            row=np.unique(self._cells(rows), return_inverse=True)[1],
        )

    def fit(self, candidate: Candidate, fold: int | None) -> str:
        """A candidate learns from each photo as it fills it, so only its name is kept."""
        return candidate.estimator

    def predict(self, models: list[str], fold: int) -> np.ndarray:
        return np.column_stack([self._cells(self._filled(name)) for name in models]) / self.scale

    def gain(self, weights: Weights, rival: Weights) -> float:
        """The share of the rival's squared error that a blend saves, less its standard error."""
        unit = self.held_out.unit
        own, other = (np.bincount(unit, self._residuals(each) ** 2) for each in (weights, rival))
        ratio = own.sum() / (total := other.sum() + 1e-30)
        doubt = np.sqrt(np.sum((own - ratio * other) ** 2) * len(own) / max(len(own) - 1, 1))
        return float(1 - ratio - doubt / total)

    def similarity(self, weights: Weights) -> float:
        """The structural score of a blend."""
        fills = zip(self.trials, self._blend(weights), strict=True)
        return gradient_similarity(np.vstack([t.gradients(f) for t, f in fills]), self._texture)

    def calibration(self, weights: Weights) -> tuple[float, Intervals]:
        """A blend's RMSE and its conformal intervals, both in units of the pixels' `spreads`."""
        spread = self._cells([spreads(t.window).repeat(t.truth.shape[1]) for t in self.trials])
        residuals, fills = self._residuals(weights), self._cells(self._blend(weights))
        intervals = Intervals.fit(self.held_out, residuals / spread, fills[:, None])
        return float(np.linalg.norm(residuals) / np.linalg.norm(spread)), intervals

    @cached_property
    def _texture(self) -> np.ndarray:
        return np.vstack([trial.gradients(trial.truth) for trial in self.trials])

    def _residuals(self, weights: Weights) -> np.ndarray:
        return self.held_out.truth * self.scale - self._cells(self._blend(weights))

    def _filled(self, name: str) -> list[np.ndarray]:
        if name not in self.fills:
            rng, tested = np.random.default_rng(self.seed), (trial.window for trial in self.trials)
            self.fills[name] = [METHODS[name](each, rng)[each.own].clip(0, 1) for each in tested]
        return self.fills[name]

    def _blend(self, weights: Weights) -> list[np.ndarray]:
        parts = ([share * f for f in self.fills[name]] for name, share in weights.items())
        return [np.sum(terms, axis=0) for terms in zip(*parts, strict=True)]

    def _cells(self, parts: list[np.ndarray]) -> np.ndarray:
        return np.concatenate([part.ravel() for part in parts])[self._kept]


def _trials(photos: Collection, practice: str | None, rng: np.random.Generator) -> list[Trial]:
    """From a sample of the photos that have holes, or of any if there are none."""
    found: dict[bool, list[list[Trial]]] = {True: [], False: []}
    for index in rng.permutation(len(photos)):
        photo = photos[index]
        own = practice is None and bool(photo.holes.any())
        if not photo.holes.all() and len(found[own]) < MAX_PHOTOS and (own or not found[True]):
            found[own].append(_hide(photo, _pattern(photo, practice, rng), 256 * index, rng))
        if len(found[practice is None]) == MAX_PHOTOS:
            break
    if not (found[True] or found[False]):
        raise MCRError("Every pixel is missing. True, or white in a mask file, marks a gap.")
    if not (trials := [trial for each in found[True] or found[False] for trial in each]):
        raise MCRError("Too few pixels are visible to learn from. Mark fewer as missing.")
    return trials


def _pattern(photo: Picture, practice: str | None, rng: np.random.Generator) -> np.ndarray:
    shape = (*photo.holes.shape, 1)
    if practice:
        return practice_gap(practice, shape)[..., 0]
    return photo.holes if photo.holes.any() else scribble(shape, rng)[..., 0]


def _hide(photo: Picture, pattern: np.ndarray, first: int, rng: np.random.Generator) -> list[Trial]:
    numbers = cut_test_holes(pattern, photo.holes, rng)
    tested, (low, high) = numbers > 0, value_range(photo.pixels, photo.holes)
    real, test = (max((d for _, d in groups(m, MAX_SIDE)), default=0) for m in (pattern, tested))
    return [
        Trial(
            window,
            (photo.pixels[window.box][window.own].astype(float) - low) / (high - low),
            first + numbers[window.box][window.own].astype(int),
            test < 0.7 * real - BLOCK,
        )
        for window in windows(photo.pixels, (low, high), photo.holes | tested, tested)
    ]
