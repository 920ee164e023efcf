"""Learn from a set of images: cut it into tiles, and stack the candidates and the networks."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from sklearn.model_selection import BaseCrossValidator

from mcr_core import Candidate, Stack, StackingImputer, ValidatedStack, create, network_candidates
from mcr_image.imputers.adapters import for_tiles
from mcr_image.imputers.field import GaussianFieldImputer
from mcr_image.imputers.kernel import ImageKernelImputer
from mcr_image.imputers.network import ImageNetworkImputer, default_steps
from mcr_image.imputers.simple import MeanImageImputer, PyramidImputer
from mcr_image.inputs.collection import Collection
from mcr_image.inputs.dataset import ImageDataset
from mcr_image.photos.imputers import PHOTO_CANDIDATES
from mcr_image.report import ImageReport
from mcr_image.sets.copies import related_images
from mcr_image.sets.holdout import ImageHoldout
from mcr_image.sets.hot_deck import ResidualHotDeck
from mcr_image.sets.probes import ProbeBias
from mcr_image.sets.reference import reference_range
from mcr_image.sets.shift import differences, gapped_sample, measure_shift
from mcr_image.sets.task import ImageTask
from mcr_image.tiling.cutting import cut
from mcr_image.tiling.inference import ImageBatch, tiles_per_chunk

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
    labels = related_images(data, groups) if isinstance(settings.cv, int) else groups
    holdout = ImageHoldout(data, settings.cv, labels, rng)
    tiles = cut(
        data, holdout.without_scored, settings.augment, FIT_SHARE * seconds, imputer.progress, rng
    )
    seed = int(rng.integers(2**31))
    task = ImageTask(data, holdout, tiles, seed)
    if labels is not None and groups is None:
        task.join_copies(labels)
    stack = imputer.stack(task, candidates | _networks(settings, task, seconds))

    hot_deck = ResidualHotDeck.fit(tiles, stack, rng)
    reference, appearance = reference_range(data, holdout.scorable, hot_deck, rng)
    view = replace(
        task.view(stack.fills),
        hot_deck=hot_deck,
        reference=reference,
        appearance=appearance,
        # A model of crops knows no places, so a slid image is like any other to it.
        probe_bias=_probe_bias(stack, holdout, data.tile) if data.aligned else ProbeBias(),
    )
    kept = replace(stack.kept(), view=view)
    scale = task.scale.item()
    report = ImageReport.of(
        stack.report,
        errors={name: scale * error for name, error in stack.report.candidate_errors.items()},
        trials=len(holdout.gaps),
        held_out=len(set(holdout.units)) if len(holdout.images) else 0,
        moved=float(np.mean([gap.moved for gap in holdout.gaps])),
    )
    return kept, _for_damaged(report, kept, data), seed


def _probe_bias(stack: ValidatedStack, holdout: ImageHoldout, tile: tuple[int, int]) -> ProbeBias:
    """From one chunk of the test gaps, and the models that never saw those."""
    gaps = holdout.gaps[: tiles_per_chunk(len(holdout.gaps[0].values), tile)]
    values = torch.stack([gap.values for gap in gaps])
    shown = torch.stack([gap.shown for gap in gaps])
    scored = torch.stack([gap.scored for gap in gaps])
    tested = replace(stack, models={name: stack.validated[name] for name in stack.models})
    images = ImageBatch(values * shown, shown, tile)
    return ProbeBias.fit(tested, images, values.where(scored, torch.nan))


def _for_damaged(report: ImageReport, stack: Stack, data: ImageDataset) -> ImageReport:
    """The report with the damaged images' own error, if they are unlike the tested ones."""
    sample = gapped_sample(data.collection, data.gapped) if data.uses_real_gaps else []
    drivers = differences(stack, sample)
    if not drivers:
        return report
    shift = measure_shift(stack, sample, drivers, report.error)
    return replace(report, error=shift.expected_error, damaged=shift)


def _networks(settings: SetSettings, task: ImageTask, seconds: float) -> dict[str, Candidate]:
    if settings.network is None:
        return {}
    n_steps = settings.network.max_steps or default_steps(task.data.n_visible_pixels)
    n_steps = int(min(n_steps, 1 + STEPS_PER_SECOND * seconds))
    network = create("imputer", settings.network, max_steps=n_steps)
    if task.training.whole.all():  # The penalty compares incomplete tiles with whole ones.
        network.set_params(weight=0)
    return network_candidates(network, screened=settings.screen_penalty)
