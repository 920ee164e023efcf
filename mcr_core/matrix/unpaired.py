"""Measure what the unpaired rows of a mosaic bought, and what more pairs would."""

import math

import numpy as np

from mcr_core.data.gaps import MIN_PAIRS
from mcr_core.data.links import has_blocks
from mcr_core.data.splitters import folds
from mcr_core.imputers.base import fit_matrix
from mcr_core.imputers.network import MCRImputer
from mcr_core.imputers.penalised import PenalisedNetwork
from mcr_core.imputers.transport import SAMPLED_PAIRS, TransportImputer
from mcr_core.matrix.base import ArrayTask
from mcr_core.matrix.masking import MaskedRows
from mcr_core.matrix.mosaic import CONTROL, CORRECTION, TRANSPORT, Mosaic
from mcr_core.registry.lookup import create, short_name
from mcr_core.stacking.report import Gain, UnpairedRows
from mcr_core.stacking.scoring import gain, root_ratio
from mcr_core.stacking.stack import ValidatedStack
from mcr_core.stacking.weights import WeightSolver


def measure_unpaired(
    task: ArrayTask,
    masked: MaskedRows,
    stack: ValidatedStack,
    mosaic: Mosaic,
    with_curve: bool,
) -> UnpairedRows | None:
    """None unless the table is a mosaic. Every figure is from held-out pairs."""
    validated = (stack.validated.get(name) for name in (CONTROL, TRANSPORT))
    models = [model for model in validated if isinstance(model, TransportImputer)]
    if not models:
        return None
    names = list(stack.validated)
    cells = task.held_out
    blocks = models[-1].blocks_
    n_blocks = has_blocks(task.data.untrimmed, blocks).sum(axis=1)
    n_pairs = int((n_blocks > 1).sum())
    n_trained = int((has_blocks(task.training[0].values, blocks).sum(axis=1) > 1).sum())
    n_tested = int((n_blocks[np.unique(masked.origin[~masked.far])] > 1).sum())

    def gain_on_pairs(after: np.ndarray, before: np.ndarray) -> Gain | None:
        """The few pairs to learn from vary too, which adds variance (Nadeau and Bengio, 2003)."""
        found = gain(cells, task.loss(after), task.loss(before))
        widening = math.sqrt(1 + n_tested / max(n_trained, 1))
        return found and Gain(found.share, widening * found.standard_error)

    bought = None
    if models[-1].weight:
        solver = WeightSolver(task, names, stack.candidate_fills)
        without = solver.cross_fitted([TRANSPORT, CORRECTION, PenalisedNetwork.PENALISED])
        bought = gain_on_pairs(stack.fills, without)

    distance = ""
    distance_gain = None
    correction = stack.validated.get(CORRECTION)
    if isinstance(correction, MCRImputer) and correction.corrections_:
        distance = short_name(create("discrepancy", correction.discrepancy))
        fills_of = dict(zip(names, stack.candidate_fills.T, strict=True))
        distance_gain = gain_on_pairs(fills_of[CORRECTION], fills_of[CONTROL])

    fills_by_pairs = {}
    for size in (n_pairs // 4, n_pairs // 2):
        if with_curve and MIN_PAIRS <= size < SAMPLED_PAIRS:  # The models use no more.
            fills_by_pairs[size] = _with_fewer_pairs(task, masked, models, size)
    fills_by_pairs[n_trained] = stack.candidate_fills[:, np.isin(names, [CONTROL, TRANSPORT])]
    # Far folds have few pairs of their own choosing, so they cannot show what more would bring.
    baseline = np.where(cells.far, np.nan, task.loss(cells.baseline))
    curve = {
        size: [root_ratio(cells, task.loss(of_model), baseline)[0] for of_model in fills.T]
        for size, fills in fills_by_pairs.items()
    }

    links = stack.models.get(TRANSPORT, models[-1]).models_
    return UnpairedRows(
        n_pairs=n_pairs,
        n_unpaired=int((n_blocks == 1).sum()),
        gain=bought,
        curve=curve,
        shifted=mosaic.is_shifted or any(link.shifted for link in links),
        chained=any(link.link.step for link in links),
        distance=distance,
        distance_gain=distance_gain,
    )


def _with_fewer_pairs(
    task: ArrayTask, masked: MaskedRows, models: list[TransportImputer], size: int
) -> np.ndarray:
    """(cells, models). Some pairs from each half of the rows fill the cells of the other half."""
    data = task.data
    cells = task.held_out
    rng = np.random.default_rng(task.seed)
    paired = has_blocks(data.values, models[-1].blocks_).sum(axis=1) > 1
    fills = np.full((len(cells.truth), len(models)), np.nan)
    for half, _ in folds(data, 2, rng):
        used = rng.permutation(half[paired[half]])[:size]
        fewer = data.take(np.union1d(np.flatnonzero(~paired), used))
        fitted = [fit_matrix(model, fewer, task.seed) for model in models]
        origins = data.places[half]
        unseen = ~np.isin(masked.origin[cells.row], origins)
        for fold in np.unique(cells.fold[~cells.far]):
            in_fold = cells.fold == fold
            fills[in_fold & unseen] = task.predict(fitted, fold)[unseen[in_fold]]
    return fills
