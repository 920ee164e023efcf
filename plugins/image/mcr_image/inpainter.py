"""The imputer for images."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from mcr_core import (
    Candidate,
    Discrepancy,
    Predictor,
    StackingImputer,
    Stopper,
    Trainer,
    create,
    generator,
    require,
)
from mcr_image.fillers.field import GaussianField
from mcr_image.fillers.kernel import KernelRidge
from mcr_image.fillers.network import Network
from mcr_image.fillers.simple import Interpolation, Mean
from mcr_image.inputs.collection import Collection
from mcr_image.inputs.dataset import ImageDataset
from mcr_image.stacking.holdout import Holdout
from mcr_image.stacking.model import StackedModel
from mcr_image.stacking.report import ImageReport
from mcr_image.stacking.task import ImageTask
from mcr_image.tiling.cutting import cut
from mcr_image.uncertainty.hot_deck import HotDeck
from mcr_image.uncertainty.reference import reference_range

BUILTIN = {
    "mean": Mean,
    "interpolation": Interpolation,
    "gaussian-field": GaussianField,
    "kernel-ridge": KernelRidge,
}
PARTS = ("predictor", "discrepancy", "stopper")
NETWORK_SETTINGS = (*PARTS, "weight", "max_steps", "learning_rate", "warm_up")
BATCH_PIXELS, MAX_STEPS = 32 * 32 * 32, 2400
WEIGHT, AVERAGING, WEIGHT_DECAY = 0.003, 0.98, 0.05
STEPS_A_SECOND, FITS = 10, 8  # of a time budget: training takes half of it, and another fit 1/8


class Inpainter(StackingImputer, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Fill the gaps of images, by a blend that learns from the images themselves.

    Parameters
    ----------
    predictor, discrepancy, stopper : str or instance
        The network's parts; by default a U-Net, "sinkhorn" and "validation". With a `predictor` of
        None there is no network.
    weight : float, optional
        Of the MCR penalty, on values from 0 to 1; by default 0.003. The penalised network is tried
        only where it may pay, unless this, a part, or one of the next three is given.
    max_steps, learning_rate, warm_up : optional
        By default the steps grow with the pixels, up to 2,400. `warm_up` is the share of them that
        come before the penalty; the paper has 0.
    candidates, time_budget, n_jobs, progress, random_state
        As for `mcr_core.StackingImputer`. The defaults are "mean", "interpolation",
        "gaussian-field" and "kernel-ridge".
    practice : str, optional
        A description of the gap to learn, in place of the fitted images' own gaps.
    augment : bool
        Also learn from slightly warped images, and mirrored ones if they look alike.
    cv : int or scikit-learn splitter
        One fold is held out.
    device : str
        "auto" trains on a CUDA GPU if there is one.

    Attributes
    ----------
    report_ : mcr_core.Report
        With the `error` to expect, its `standard_error`, and each candidate's in `errors`.
    history_, stop_reason_ : dict
        Of each network's training after the warm-up.

    Examples
    --------
    >>> images = np.tile(np.arange(0, 240, 30, dtype=np.uint8), (20, 8, 1))
    >>> inpainter = Inpainter(None, practice="lower-half", random_state=0).fit(images)
    >>> inpainter.transform(images[:1], "lower-half")[0, -1].tolist()
    [0, 30, 60, 90, 120, 150, 180, 210]
    """

    domain, example_shape = "image", (8, 8)
    domains = ()  # it takes no rows, so it is no candidate

    def __init__(
        self,
        predictor: str | Predictor | None = "image:unet",
        discrepancy: str | Discrepancy | None = None,
        stopper: str | Stopper | None = None,
        weight: float | None = None,
        *,
        candidates: Sequence[str | Any] = ("default",),
        practice: str | None = None,
        max_steps: int | None = None,
        learning_rate: float = 4e-3,
        warm_up: float = 0.85,
        augment: bool = True,
        cv: Any = 8,
        device: str = "auto",
        time_budget: float | None = None,
        n_jobs: int | None = None,
        progress: bool = True,
        random_state: int | None = None,
    ) -> None:
        self.predictor = predictor
        self.discrepancy = discrepancy
        self.stopper = stopper
        self.weight = weight
        self.candidates = candidates
        self.practice = practice
        self.max_steps = max_steps
        self.learning_rate = learning_rate
        self.warm_up = warm_up
        self.augment = augment
        self.cv = cv
        self.device = device
        self.time_budget = time_budget
        self.n_jobs = n_jobs
        self.progress = progress
        self.random_state = random_state

    def fit(self, images: Any, masks: Any = None, *, groups: Any = None) -> Self:
        """Learn from the visible pixels.

        Parameters
        ----------
        images : array (N, H, W[, C]), tensor (N[, C], H, W), torchvision dataset, folder or list
            A list may hold arrays, tensors, PIL images or paths. NaN is a gap.
        masks : optional
            True where a pixel is missing: one for each image or one for all, as arrays, files or
            descriptions such as "lower-half", "box:LEFT,TOP,WIDTH,HEIGHT" and "channel:red".
        groups : array-like, optional
            Images that share a label are held out together.
        """
        self._check_settings()
        candidates, effort = self.named_candidates(BUILTIN), self.seconds / FITS
        rng = generator(self.random_state)
        data = ImageDataset(Collection.of(images, masks), self.practice, self.progress)
        holdout = Holdout(data, self.cv, groups, rng)
        tiles = cut(data, holdout.without_scored, self.augment, effort, self.progress, rng)
        seed = int(rng.integers(2**31))
        task = ImageTask(data, holdout, tiles, self.warm_up, seed)
        stack = self.stack(task, candidates | self._networks(task))

        fillers, weights = list(stack.models.values()), stack.model_weights[0].tolist()
        self.blend_ = StackedModel(
            *(data.scale, data.tile, data.aligned, fillers, weights),
            HotDeck.fit(tiles, fillers, weights, rng),
            task.intervals(stack.fills),
            reference_range(data, holdout.scorable, rng),
        )
        self.report_ = ImageReport.of(stack.report, holdout, task.scale.item())
        self.seed_, self.history_ = seed, stack.report.histories
        networks = (item for item in stack.validated.items() if isinstance(item[1], Network))
        self.stop_reason_ = {name: network.stop_reason_ for name, network in networks}
        return self

    def transform(self, images: Any, masks: Any = None) -> Any:
        """A copy of the images with a best guess in each gap, in the same type and range.

        An array gives an array and a tensor a tensor. Anything else that `fit` takes gives a list.
        """
        return self._complete(images, masks)[0]

    def fit_transform(self, images: Any, masks: Any = None, *, groups: Any = None) -> Any:
        """`fit`, then `transform` the same images."""
        return self.fit(images, masks, groups=groups).transform(images, masks)

    def sample(
        self, images: Any, masks: Any = None, n_draws: int = 5, *, random_state: int | None = None
    ) -> list[Any]:
        """Independently completed copies: sharper than the best guess, and less accurate.

        Parameters
        ----------
        images, masks : as for `fit`
        n_draws : int
        random_state : int, optional
            The same model gives the same draws, unless this asks for others.
        """
        check_is_fitted(self)
        self.check_request(n_draws)
        rng = generator(self.seed_ if random_state is None else random_state)
        return self._complete(images, masks, draws=rng.spawn(n_draws))[1:]

    def predict_interval(
        self, images: Any, masks: Any = None, coverage: float = 0.9
    ) -> tuple[Any, Any]:
        """Lower and upper conformal limits, as images; a visible pixel is its own limits.

        Parameters
        ----------
        images, masks : as for `fit`
        coverage : float
            The share of all missing values that lie within their limits.
        """
        self.check_request(coverage=coverage)
        _, lower, upper = self._complete(images, masks, coverage=coverage)
        return lower, upper

    def _complete(self, images: Any, masks: Any, **wanted: Any) -> list[Any]:
        check_is_fitted(self)
        collection = Collection.of(images, masks)
        completed = self.blend_.complete(collection, self.progress, **wanted)
        rows = [list(map(picture.in_kind, versions)) for picture, versions in completed]
        return [collection.gather(version) for version in zip(*rows, strict=True)]

    def _check_settings(self) -> None:
        """A misspelt name should fail now, not minutes into the fit."""
        for kind in PARTS:
            if (component := getattr(self, kind)) is not None:
                create(kind, component)
        require(0 <= self.warm_up < 1, "warm_up", self.warm_up, "from 0 to below 1")
        require(0 <= (self.weight or 0) < np.inf, "weight", self.weight, "a number from 0 up")
        valid = self.max_steps is None or self.max_steps > 0
        require(valid, "max_steps", self.max_steps, "above 0, or None")
        valid = isinstance(self.practice, str | None)
        require(valid, "practice", self.practice, "a description such as 'lower-half'")

    def _networks(self, task: ImageTask) -> dict[str, Candidate]:
        if (predictor := self.predictor) is None:
            return {}
        data, usual = task.data, Inpainter()
        pixels = (data.sizes.prod(axis=1) * (1 - data.shares)).sum()
        steps = self.max_steps or np.clip(1.5 * pixels**0.5, 20, MAX_STEPS)
        asked = any(getattr(self, name) != getattr(usual, name) for name in NETWORK_SETTINGS)

        def network(weight: float) -> Candidate:
            trainer = Trainer(
                predictor,
                self.discrepancy or "core:sinkhorn",
                self.stopper or "core:validation",
                weight=weight,
                max_steps=int(min(steps, 1 + STEPS_A_SECOND * self.seconds)),
                batch_size=int(np.clip(BATCH_PIXELS // np.prod(data.tile), 8, 32)),
                learning_rate=self.learning_rate,
                weight_decay=WEIGHT_DECAY,
                averaging=AVERAGING,
                device=self.device,
                progress=self.progress,
            )
            return Candidate(trainer, screened=weight > 0 and not asked)

        networks = {Candidate.NETWORK: network(0)}
        if self.weight != 0 and task.networks.source.n_incomplete:
            networks[Candidate.MCR] = network(self.weight or WEIGHT)
        return networks
