"""Learn from a set of images: cut it into tiles, and stack the candidates and the networks."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sklearn.model_selection import BaseCrossValidator

from mcr_core import Candidate, Stack, StackingImputer, create, network_candidates
from mcr_image.imputers.adapters import for_tiles
from mcr_image.imputers.field import GaussianFieldImputer
from mcr_image.imputers.kernel import ImageKernelImputer
from mcr_image.imputers.network import ImageNetworkImputer, default_steps
from mcr_image.imputers.simple import MeanImageImputer, PyramidImputer
from mcr_image.inputs.collection import Collection
from mcr_image.inputs.dataset import ImageDataset
from mcr_image.photos.imputers import PHOTO_CANDIDATES
from mcr_image.report import ImageReport
from mcr_image.sets.holdout import ImageHoldout
from mcr_image.sets.hot_deck import ResidualHotDeck
from mcr_image.sets.reference import reference_range
from mcr_image.sets.task import ImageTask
from mcr_image.tiling.cutting import cut

#: By the names that users give.
SET_CANDIDATES = {
    "mean": MeanImageImputer(),
    "interpolation": PyramidImputer(),
    "gaussian-field": GaussianFieldImputer(),
    "kernel-ridge": ImageKernelImputer(),
    **PHOTO_CANDIDATES,
}
#: Each second of a time budget buys this many steps of training, which take about half of it.
STEPS_PER_SECOND = 10
#: Any other fit may take this share of the budget.
FIT_SHARE = 1 / 8


class SetSettings(NamedTuple):
    """The settings of an `Inpainter` that concern a set of images."""

    network: ImageNetworkImputer | None
    screen_penalty: bool  #: try the penalty only if the plain network overfits
    practice: str | None
    augment: bool
    cv: int | BaseCrossValidator


def fit_set(
    imputer: StackingImputer,
    collection: Collection,
    groups: np.ndarray | None,
    settings: SetSettings,
    rng: np.random.Generator,
) -> tuple[Stack, ImageReport, int]:
    """Stack the imputer's candidates. Return the stack, its report and the seed of its draws."""
    candidates = {
        name: replace(candidate, estimator=for_tiles(candidate.estimator))
        for name, candidate in imputer.named_candidates(SET_CANDIDATES).items()
    }
    seconds = imputer.seconds
    data = ImageDataset(collection, settings.practice, imputer.progress)
    holdout = ImageHoldout(data, settings.cv, groups, rng)
    tiles = cut(
        data, holdout.without_scored, settings.augment, FIT_SHARE * seconds, imputer.progress, rng
    )
    seed = int(rng.integers(2**31))
    task = ImageTask(data, holdout, tiles, seed)
    stack = imputer.stack(task, candidates | _networks(settings, task, seconds))

    view = replace(
        task.view(stack.fills),
        hot_deck=ResidualHotDeck.fit(tiles, stack, rng),
        reference=reference_range(data, holdout.scorable, rng),
    )
    scale = task.scale.item()
    report = ImageReport.of(
        stack.report,
        errors={name: scale * error for name, error in stack.report.candidate_errors.items()},
        trials=len(holdout.gaps),
        held_out=len(set(holdout.units)) if len(holdout.images) else 0,
        moved=float(np.mean([gap.moved for gap in holdout.gaps])),
    )
    return replace(stack.kept(), view=view), report, seed


def _networks(settings: SetSettings, task: ImageTask, seconds: float) -> dict[str, Candidate]:
    if settings.network is None:
        return {}
    n_steps = settings.network.max_steps or default_steps(task.data.n_visible_pixels)
    n_steps = int(min(n_steps, 1 + STEPS_PER_SECOND * seconds))
    network = create("imputer", settings.network, max_steps=n_steps)
    if task.training.whole.all():  # The penalty compares incomplete tiles with whole ones.
        network.set_params(weight=0)
    return network_candidates(network, screened=settings.screen_penalty)
