"""Learn from a set of images: cut it into tiles, and stack the candidates and the networks."""

from typing import Any

import numpy as np

from mcr_core import Candidate, PenalisedNetwork, Trainer, create, require
from mcr_image.fillers.field import GaussianField
from mcr_image.fillers.kernel import KernelRidge
from mcr_image.fillers.network import Network
from mcr_image.fillers.photo import PhotoFiller
from mcr_image.fillers.simple import Interpolation, Mean
from mcr_image.inputs.collection import Collection
from mcr_image.inputs.dataset import ImageDataset
from mcr_image.photos.repair import METHODS
from mcr_image.report import ImageReport
from mcr_image.stacking.holdout import Holdout
from mcr_image.stacking.model import StackedModel
from mcr_image.stacking.task import ImageTask
from mcr_image.tiling.cutting import cut
from mcr_image.uncertainty.hot_deck import HotDeck
from mcr_image.uncertainty.reference import reference_range

BUILTIN = {
    "mean": Mean,
    "interpolation": Interpolation,
    "gaussian-field": GaussianField,
    "kernel-ridge": KernelRidge,
    **{name: PhotoFiller(name) for name in METHODS},
}
BATCH_PIXELS, MAX_STEPS = 32 * 32 * 32, 2400
WEIGHT, AVERAGING, WEIGHT_DECAY = 0.003, 0.98, 0.05
STEPS_A_SECOND, FITS = 10, 8  # of a time budget: training takes half of it, and another fit 1/8


def fit_collection(
    model: Any, collection: Collection, groups: Any, asked: bool, rng: np.random.Generator
) -> tuple[StackedModel, ImageReport, int, dict[str, str]]:
    """The blend, its report and seed, and why each network stopped.

    `model` is the `Inpainter`, and `asked` says that it has settings for the network.
    """
    _check_network(model)
    candidates, effort = model.named_candidates(BUILTIN), model.seconds / FITS
    data = ImageDataset(collection, model.practice, model.progress)
    holdout = Holdout(data, model.cv, groups, rng)
    tiles = cut(data, holdout.without_scored, model.augment, effort, model.progress, rng)
    seed = int(rng.integers(2**31))
    task = ImageTask(data, holdout, tiles, model.warm_up, seed)
    stack = model.stack(task, candidates | _networks(model, task, asked))

    fillers, weights = list(stack.models.values()), stack.model_weights[0].tolist()
    blend = StackedModel(
        *(data.scale, data.tile, data.aligned, fillers, weights),
        HotDeck.fit(tiles, fillers, weights, rng),
        task.intervals(stack.fills),
        reference_range(data, holdout.scorable, rng),
    )
    report = ImageReport.of(
        stack.report,
        errors={n: task.scale.item() * e for n, e in stack.report.candidate_errors.items()},
        trials=len(holdout.gaps),
        held_out=len(set(holdout.units)) if len(holdout.images) else 0,
        moved=float(np.mean([gap.moved for gap in holdout.gaps])),
    )
    networks = (item for item in stack.validated.items() if isinstance(item[1], Network))
    return blend, report, seed, {name: network.stop_reason_ for name, network in networks}


def _check_network(model: Any) -> None:
    """A misspelt name should fail now, not minutes into the fit."""
    for kind in ("predictor", "discrepancy", "stopper"):
        if (component := getattr(model, kind)) is not None:
            create(kind, component)
    require(0 <= model.warm_up < 1, "warm_up", model.warm_up, "from 0 to below 1")
    require(0 <= (model.weight or 0) < np.inf, "weight", model.weight, "a number from 0 up")
    valid = model.max_steps is None or model.max_steps > 0
    require(valid, "max_steps", model.max_steps, "above 0, or None")


def _networks(model: Any, task: ImageTask, asked: bool) -> dict[str, Candidate]:
    if model.predictor is None:
        return {}
    data = task.data
    pixels = (data.sizes.prod(axis=1) * (1 - data.shares)).sum()
    steps = model.max_steps or np.clip(1.5 * pixels**0.5, 20, MAX_STEPS)

    def network(weight: float) -> Candidate:
        trainer = Trainer(
            model.predictor,
            model.discrepancy or "core:sinkhorn",
            model.stopper or "core:validation",
            weight=weight,
            max_steps=int(min(steps, 1 + STEPS_A_SECOND * model.seconds)),
            batch_size=int(np.clip(BATCH_PIXELS // np.prod(data.tile), 8, 32)),
            learning_rate=model.learning_rate,
            weight_decay=WEIGHT_DECAY,
            averaging=AVERAGING,
            device=model.device,
            progress=model.progress,
        )
        return Candidate(
            trainer,
            screened=weight > 0 and not asked,
            control=PenalisedNetwork.PLAIN if weight else None,
        )

    networks = {PenalisedNetwork.PLAIN: network(0)}
    if model.weight != 0 and task.networks.source.n_incomplete:
        networks[PenalisedNetwork.PENALISED] = network(model.weight or WEIGHT)
    return networks
