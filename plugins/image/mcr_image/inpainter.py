"""The imputer for images."""

import os
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from mcr_core import MCRError, StackingImputer, generator, require
from mcr_image.completed import Completed, by_file, pooled_error
from mcr_image.folders import parts
from mcr_image.folders.filler import Filler
from mcr_image.folders.output import fill_folder
from mcr_image.inputs.collection import Collection
from mcr_image.photos.fitting import PHOTO_CANDIDATES, STYLES, are_photos, fit_photos
from mcr_image.photos.model import PhotoModel
from mcr_image.photos.repair import METHODS

if TYPE_CHECKING:
    from mcr_core import Discrepancy, Predictor, Stopper

NETWORK_SETTINGS = (
    *("predictor", "discrepancy", "stopper"),
    *("weight", "max_steps", "learning_rate", "warm_up"),
)


class Inpainter(StackingImputer, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Fill the gaps of images, by a blend that learns from the images themselves.

    A photo is repaired from its own pixels. A set of small images is learned from, also by a
    network, and so is any input once a network's setting or a learning candidate is given.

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
        As for `mcr_core.StackingImputer`. The defaults are "diffusion" and "patches", and for a
        set of images also "mean", "interpolation", "gaussian-field" and "kernel-ridge".
    style : {"faithful", "natural"}
        For photos: the fill with the least squared error, or the one whose texture is most like
        the truth's.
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
        With the `error` to expect, its `standard_error`, and each candidate's in `errors`. For
        photos, `similarity` and `similarities` score the texture.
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
    blend_: Any
    report_: Any

    def __init__(
        self,
        predictor: "str | Predictor | None" = "image:unet",
        discrepancy: "str | Discrepancy | None" = None,
        stopper: "str | Stopper | None" = None,
        weight: float | None = None,
        *,
        candidates: Sequence[str | Any] = ("default",),
        style: str = "faithful",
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
        self.style = style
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
            A list may hold arrays, tensors, PIL images or paths. NaN is a gap. A folder may be an
            fsspec URL. Of very many files, a sample is learned from. Every page of a TIFF stack or
            an animation counts.
        masks : optional
            True where a pixel is missing: one for each image or one for all, as arrays, files or
            descriptions such as "lower-half", "box:LEFT,TOP,WIDTH,HEIGHT", "channel:red" and
            "colour:magenta+margin:2". A stack's mask serves all its pages, or has one for each.
        groups : array-like, optional
            Images that share a label are held out together.
        """
        collection = Collection.of(images, masks)
        chosen = parts.sample(collection, generator(self.random_state), self.progress)
        if groups is not None and len(groups) == len(collection) > len(chosen):
            groups = np.asarray(groups)[chosen]
        collection = collection.subset(chosen)
        return self._fit(collection, groups, self._repairs(collection))

    def transform(self, images: Any, masks: Any = None, *, output: Any = None) -> Any:
        """A copy of the images with a best guess in each gap, in the same type and range.

        An array gives an array and a tensor a tensor. Anything else that `fit` takes gives a list.
        There, a file of several pages is an array of them. The workers of a Dask client share the
        files.

        Parameters
        ----------
        images, masks : as for `fit`
        output : path-like or URL, optional
            A new folder to write the images of a folder to. Their paths are returned in place of
            their pixels. If the run is cut short, the same call finishes it.
        """
        if output is not None:
            check_is_fitted(self)
            return fill_folder(Filler(self, 0, 0), images, masks, output)[0]
        return self._complete(images, masks)[0]

    def fit_transform(self, images: Any, masks: Any = None, *, groups: Any = None) -> Any:
        """`fit`, then `transform` the same images."""
        return self.fit(images, masks, groups=groups).transform(images, masks)

    def sample(
        self,
        images: Any,
        masks: Any = None,
        n_draws: int = 5,
        *,
        random_state: int | None = None,
        output: Any = None,
    ) -> list[Any]:
        """Independently completed copies: sharper than the best guess, and less accurate.

        Parameters
        ----------
        images, masks : as for `fit`
        n_draws : int
        random_state : int, optional
            The same model gives the same draws, unless this asks for others.
        output : path-like or URL, optional
            As for `transform`. Each draw lies beside the best guess, as NAME.draw-1.png and so on.
        """
        check_is_fitted(self)
        self.check_request(n_draws)
        rng = generator(seed := self.seed_ if random_state is None else random_state)
        seed = int(seed if isinstance(seed, Integral) else rng.integers(2**31))
        if output is not None:
            return fill_folder(Filler(self, n_draws, seed), images, masks, output)[1:]
        return self._complete(images, masks, n_draws, seed)[1:]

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

    def predict_error(self, images: Any, masks: Any = None) -> np.ndarray:
        """The RMSE to expect in each image's gaps, as a share of the range from black to white.

        It is 0 for an image without gaps.
        """
        check_is_fitted(self)
        stated = partial(_stated_errors, self.blend_)
        return np.array(parts.in_parts(stated, Collection.of(images, masks), self.progress))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one file, which `mcr_core.load` opens."""
        import_module("mcr_image.saved")  # the core names only classes whose record is imported
        super().save(path)

    @property
    def holds_rows(self) -> bool:
        """A model of a set keeps tiles to draw from. One of photos keeps no pixel."""
        return not isinstance(getattr(self, "blend_", None), PhotoModel)

    def _held_data(self) -> str:
        return "pixels of the images"

    def _complete(
        self, images: Any, masks: Any, draws: int = 0, seed: int = 0, coverage: float | None = None
    ) -> list[Any]:
        check_is_fitted(self)
        collection = Collection.of(images, masks)
        versions = partial(_versions, self.blend_, draws, seed, coverage)
        rows = parts.in_parts(versions, collection, self.progress)
        return [collection.gather(version) for version in zip(*rows, strict=True)]

    def _fit(self, collection: Collection, groups: Any, as_photos: bool) -> Self:
        rng = generator(self.random_state)
        file_count = len(collection)
        collection, file_indices = parts.sample_pages(collection, rng)
        if groups is not None and len(groups) == file_count:
            groups = np.asarray(groups)[file_indices]
        if as_photos:
            self.blend_, self.report_ = fit_photos(self, collection, rng)
            self.seed_, self.stop_reason_ = self.blend_.seed, dict[str, str]()
        elif self.style == "faithful":
            from mcr_image.stacking.fitting import fit_collection  # it imports torch

            fitted = fit_collection(self, collection, groups, bool(self._network_settings()), rng)
            self.blend_, self.report_, self.seed_, self.stop_reason_ = fitted
        else:
            raise MCRError(
                "The natural style is for photos, and this is a set of images to learn from. Ask "
                "for draws, or give only the candidates diffusion and patches, and set no network."
            )
        self.history_ = self.report_.histories
        return self

    def _repairs(self, collection: Collection) -> bool:
        """Whether each image is filled from its own pixels, with nothing learned from others."""
        require(self.style in STYLES, "style", self.style, " or ".join(map(repr, STYLES)))
        valid = isinstance(self.practice, str | None)
        require(valid, "practice", self.practice, "a description such as 'lower-half'")
        if self.predictor is not None and self._network_settings():
            return False
        names = self.candidates if isinstance(self.candidates, list | tuple) else [None]
        if not all(isinstance(name, str) and name in ("default", *METHODS) for name in names):
            return False
        if not names or self.named_candidates(PHOTO_CANDIDATES).keys() - METHODS.keys():
            return False
        return "default" not in names or are_photos(collection, self.practice)

    def _network_settings(self) -> list[str]:
        usual = Inpainter()
        return [name for name in NETWORK_SETTINGS if getattr(self, name) != getattr(usual, name)]


def _versions(
    blend: Any,
    draws: int,
    seed: int,
    coverage: float | None,
    images: Collection,
    part: int,
    progress: bool,
) -> list[Any]:
    completed = blend.complete(images, progress, parts.streams(seed, part, draws), coverage)
    return list(map(_in_kind, by_file(completed)))


def _in_kind(pages: list[Completed]) -> list[Any]:
    """Each version of an image. That of a stack is one array, if its pages are alike."""
    by_page = [list(map(page.picture.in_kind, page.versions)) for page in pages]
    if len(pages) == 1:
        return by_page[0]
    alike = len({(page.picture.pixels.shape, page.picture.pixels.dtype) for page in pages}) == 1
    return [np.stack(version) if alike else list(version) for version in zip(*by_page, strict=True)]


def _stated_errors(blend: Any, images: Collection, part: int, progress: bool) -> list[float]:
    return list(map(pooled_error, by_file(blend.complete(images, progress, errors=True))))
