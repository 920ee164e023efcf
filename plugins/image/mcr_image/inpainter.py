"""The imputer for images."""

import os
import warnings
from collections.abc import Sequence
from functools import partial
from math import isclose
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils.validation import check_is_fitted

from mcr_core import Imputer, MCRError, MCRWarning, Stack, StackingImputer, generator, require
from mcr_image.completion import UNTESTED, Completed, Request, by_file, complete, pooled_error
from mcr_image.folders import parts
from mcr_image.folders.filler import Filler
from mcr_image.folders.output import fill_folder
from mcr_image.inputs.collection import Collection, Images, Masks
from mcr_image.photos.fitting import STYLES, are_photos, fit_photos
from mcr_image.photos.imputers import PHOTO_CANDIDATES
from mcr_image.photos.view import PhotoView
from mcr_image.report import ImageReport, ImageShift

if TYPE_CHECKING:
    from mcr_core import Discrepancy, Predictor, Stopper

#: To give any of these is to ask for a network, and for its penalty.
NETWORK_SETTINGS = (
    "predictor",
    "discrepancy",
    "stopper",
    "weight",
    "max_steps",
    "learning_rate",
    "warm_up",
)


class Inpainter(StackingImputer, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Fill the gaps of images, with a blend of methods that learn from the images themselves.

    A photo is repaired from its own pixels. A set of small images is learned from as a whole, also
    by a network. Any input is treated as a set if a setting of the network is given, or a candidate
    other than "diffusion" and "patches".

    Parameters
    ----------
    predictor, discrepancy, stopper : str or instance
        The network's parts; by default a U-Net, "sinkhorn" and "validation". With a `predictor` of
        None there is no network.
    weight : float, optional
        The weight of the penalty of measure consistency, on pixels from 0 to 1; by default 0.003.
        The penalty is tried only if the network overfits, unless any setting of it is given.
    max_steps : int, optional
        The network's training steps. By default they grow with the number of pixels, up to 2,400.
    learning_rate : float
    warm_up : float
        The share of the steps that come before the penalty. The paper has 0.
    candidates, time_budget, n_jobs, progress, random_state
        As for `mcr_core.StackingImputer`. The defaults are "diffusion" and "patches", and for a
        set of images also "mean", "interpolation", "gaussian-field" and "kernel-ridge".
    style : {"faithful", "natural"}
        For photos: the fill with the least squared error, or the one whose texture is most like
        the truth's.
    practice : str, optional
        A gap to learn to fill, such as "lower-half", in place of the fitted images' own gaps.
    augment : bool
        Also learn from slightly warped images, and from mirrored ones if those look alike.
    cv : int or scikit-learn splitter
        How the images are split. One fold is held out, to weight the candidates.
    device : str
        "auto" trains on a CUDA GPU if there is one.

    Attributes
    ----------
    stack_ : mcr_core.Stack
    report_ : mcr_core.Report
        With the `error` to expect, its `standard_error`, and each candidate's in `errors`. For
        photos, `similarity` and `similarities` score the texture.
    history_, stop_reason_ : dict
        For each network, its training history after the warm-up, and why it stopped.

    Examples
    --------
    >>> images = np.tile(np.arange(0, 240, 30, dtype=np.uint8), (20, 8, 1))
    >>> inpainter = Inpainter(None, practice="lower-half", random_state=0).fit(images)
    >>> inpainter.transform(images[:1], "lower-half")[0, -1].tolist()
    [0, 30, 60, 90, 120, 150, 180, 210]
    """

    domain = "image"
    domains = ()  # It takes whole images in any form, so it is itself no candidate.
    example_shape = (8, 8)
    report_: ImageReport

    def __init__(
        self,
        predictor: "str | Predictor | None" = "image:unet",
        discrepancy: "str | Discrepancy | None" = None,
        stopper: "str | Stopper | None" = None,
        weight: float | None = None,
        *,
        candidates: Sequence[str | Imputer] = ("default",),
        style: str = "faithful",
        practice: str | None = None,
        max_steps: int | None = None,
        learning_rate: float = 4e-3,
        warm_up: float = 0.85,
        augment: bool = True,
        cv: int | BaseCrossValidator = 8,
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

    def fit(self, images: Images, masks: Masks = None, *, groups: ArrayLike | None = None) -> Self:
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
        labels = None if groups is None else np.asarray(groups)
        if labels is not None and len(labels) == len(collection):
            labels = labels[chosen]
        collection = collection.subset(chosen)
        return self._fit(collection, labels, self._repairs(collection))

    def transform(
        self, images: Images, masks: Masks = None, *, output: str | os.PathLike[str] | None = None
    ) -> Images:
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
            return self._fill_folder(images, masks, output)[0]
        return self._complete(images, masks)[0]

    def fit_transform(
        self, images: Images, masks: Masks = None, *, groups: ArrayLike | None = None
    ) -> Images:
        """`fit`, then `transform` the same images."""
        return self.fit(images, masks, groups=groups).transform(images, masks)

    def sample(
        self,
        images: Images,
        masks: Masks = None,
        n_draws: int = 5,
        *,
        random_state: int | None = None,
        output: str | os.PathLike[str] | None = None,
    ) -> list[Images]:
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
        source = self.seed_ if random_state is None else random_state
        rng = generator(source)
        seed = int(source) if isinstance(source, Integral) else int(rng.integers(2**31))
        if output is not None:
            return self._fill_folder(images, masks, output, n_draws, seed)[1:]
        return self._complete(images, masks, n_draws, seed)[1:]

    def predict_interval(
        self, images: Images, masks: Masks = None, coverage: float = 0.9
    ) -> tuple[Images, Images]:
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

    def predict_error(self, images: Images, masks: Masks = None) -> np.ndarray:
        """The RMSE to expect in each image's gaps, as a share of the range from black to white.

        It is 0 for an image without gaps. For a photo, and for an image that is unlike those of a
        fitted set, it comes from hiding and filling that image's own pixels.
        """
        check_is_fitted(self)
        collection = Collection.of(images, masks)
        stated = parts.in_parts(partial(_stated_errors, self.stack_), collection, self.progress)
        errors, doubts = zip(*stated, strict=True)
        if UNTESTED in doubts:
            self._warn_of_shift(collection)
        return np.array(errors)

    @property
    def holds_rows(self) -> bool:
        """A model of a set keeps tiles to draw from. One of photos keeps no pixel."""
        return not (hasattr(self, "stack_") and self._is_for_photos)

    @property
    def _is_for_photos(self) -> bool:
        return isinstance(self.stack_.view, PhotoView)

    def _held_data(self) -> str:
        return "pixels of the images"

    def _complete(
        self,
        images: Images,
        masks: Masks,
        n_draws: int = 0,
        seed: int = 0,
        coverage: float | None = None,
    ) -> list[Images]:
        """The best guess, each draw and any two limits, each in the form that the images have."""
        check_is_fitted(self)
        collection = Collection.of(images, masks)
        complete_part = partial(_versions, self.stack_, n_draws, seed, coverage)
        by_image = parts.in_parts(complete_part, collection, self.progress)
        self._warn_of_shift(collection)
        return [collection.gather(version) for version in zip(*by_image, strict=True)]

    def _fill_folder(
        self,
        images: Images,
        masks: Masks,
        output: str | os.PathLike[str],
        n_draws: int = 0,
        seed: int = 0,
    ) -> list[list[Path]]:
        check_is_fitted(self)
        collection, paths = fill_folder(Filler(self, n_draws, seed), images, masks, output)
        self._warn_of_shift(collection)
        return paths

    def _shift(self, collection: Collection, *, always: bool = False) -> ImageShift | None:
        """The error to expect in a sample of these images, if the model is of a set.

        Unless it is wanted `always`, it is measured only if they differ from the tested images.
        """
        if self._is_for_photos:
            return None
        from mcr_image.sets.shift import differences, gapped_sample, measure_shift

        sample = gapped_sample(collection)
        drivers = differences(self.stack_, sample)
        if not (drivers or (always and sample)):
            return None
        return measure_shift(self.stack_, sample, drivers, self.report_.usual_error)

    def _warn_of_shift(self, collection: Collection, *, tolerance: float = 0.2) -> None:
        """State these images' error, unless the summary has done so within the `tolerance`."""
        shift = self._shift(collection)
        report = self.report_
        if shift is None:
            return
        if not (report.damaged and isclose(shift.expected_error, report.error, rel_tol=tolerance)):
            warnings.warn(shift.line(), MCRWarning, stacklevel=4)

    def _fit(self, collection: Collection, groups: np.ndarray | None, as_photos: bool) -> Self:
        rng = generator(self.random_state)
        n_files = len(collection)
        collection, file_indices = parts.sample_pages(collection, rng)
        if groups is not None and len(groups) == n_files:
            groups = groups[file_indices]

        if as_photos:
            self.seed_ = int(rng.integers(2**31))
            self.stack_, self.report_ = fit_photos(
                self, collection, self.style, self.practice, self.seed_
            )
        else:
            self._fit_set(collection, groups, rng)
        self.history_ = self.report_.histories
        self.stop_reason_ = self.report_.stop_reasons
        return self

    def _fit_set(
        self, collection: Collection, groups: np.ndarray | None, rng: np.random.Generator
    ) -> None:
        if self.style != "faithful":
            raise MCRError(
                "The natural style is for photos, but these images were taken as a set to learn "
                "from. For sharp fills of a set, ask for draws. To repair each image as a photo, "
                "give only the candidates diffusion and patches, and no setting of the network."
            )
        # Photos are repaired without torch, which these modules import.
        from mcr_image.imputers.network import ImageNetworkImputer
        from mcr_image.sets.fitting import SetSettings, fit_set

        network = None
        if self.predictor is not None:
            chosen = {name: getattr(self, name) for name in self._network_settings()}
            network = ImageNetworkImputer(**chosen, device=self.device, progress=self.progress)
            network.check_settings()
        screen_penalty = not self._network_settings()
        settings = SetSettings(network, screen_penalty, self.practice, self.augment, self.cv)
        self.stack_, self.report_, self.seed_ = fit_set(self, collection, groups, settings, rng)

    def _repairs(self, collection: Collection) -> bool:
        """Whether each image is filled from its own pixels, with nothing learned from others."""
        require(self.style in STYLES, "style", self.style, "'faithful' or 'natural'")
        is_text = isinstance(self.practice, str | None)
        require(is_text, "practice", self.practice, "a description such as 'lower-half'")
        if self.predictor is not None and self._network_settings():
            return False
        names = self.candidates
        if not isinstance(names, list | tuple) or not names:
            return False
        for_photos = ("default", *PHOTO_CANDIDATES)
        if not all(isinstance(name, str) and name in for_photos for name in names):
            return False
        # A plugin may have added a default candidate that learns.
        if self.named_candidates(PHOTO_CANDIDATES).keys() - PHOTO_CANDIDATES.keys():
            return False
        return "default" not in names or are_photos(collection, self.practice)

    def _network_settings(self) -> list[str]:
        """The names of those that differ from their defaults."""
        default = Inpainter()
        return [name for name in NETWORK_SETTINGS if getattr(self, name) != getattr(default, name)]


def _versions(
    stack: Stack,
    n_draws: int,
    seed: int,
    coverage: float | None,
    images: Collection,
    part: int,
    progress: bool,
) -> list[Sequence[object]]:
    """For each image of one part, its versions."""
    request = Request(parts.streams(seed, part, n_draws), coverage)
    return [_as_given(pages) for pages in by_file(complete(stack, images, request, progress))]


def _as_given(pages: list[Completed]) -> Sequence[object]:
    """Each version of an image. That of a file of several pages is one array, if they are alike."""
    by_page = [[page.picture.as_given(pixels) for pixels in page.versions] for page in pages]
    if len(pages) == 1:
        return by_page[0]
    kinds = {(page.picture.pixels.shape, page.picture.pixels.dtype) for page in pages}
    by_version = zip(*by_page, strict=True)
    return [np.stack(version) if len(kinds) == 1 else list(version) for version in by_version]


def _stated_errors(
    stack: Stack, images: Collection, part: int, progress: bool
) -> list[tuple[float, str]]:
    """For each image of one part, its error and any doubt about that."""
    files = by_file(complete(stack, images, Request(errors=True), progress))
    return [(pooled_error(pages), max(page.doubt for page in pages)) for pages in files]
