"""Measure what the unpaired rows of a mosaic bought, and what more pairs would."""

import numpy as np

from mcr_core.data.gaps import MIN_PAIRS
from mcr_core.data.links import has_blocks
from mcr_core.data.splitters import folds
from mcr_core.imputers.base import fit_matrix
from mcr_core.imputers.transport import TransportImputer
from mcr_core.matrix.task import MatrixTask
from mcr_core.registry.lookup import create
from mcr_core.stacking.candidates import Candidate
from mcr_core.stacking.engine import Stack
from mcr_core.stacking.report import UnpairedRows, gain, root_ratio
from mcr_core.stacking.weights import Stacker

COMPARED = Candidate.PAIRS, Candidate.TRANSPORT


def with_control(candidates: dict[str, Candidate], off: bool) -> dict[str, Candidate]:
    """Put the transport's own regression before it, or with MCR `off`, in its place."""
    listed = {}
    for name, candidate in candidates.items():
        if isinstance(candidate.estimator, TransportImputer):
            listed[Candidate.PAIRS] = Candidate(create("imputer", candidate.estimator, weight=0))
            if off or not candidate.estimator.weight:
                continue
        listed[name] = candidate
    return listed


def measure_unpaired(task: MatrixTask, stack: Stack, with_curve: bool) -> UnpairedRows | None:
    """None unless the table is a mosaic. Every figure is from held-out pairs."""
    models = [stack.validated.get(name) for name in COMPARED]
    if not (models := [model for model in models if isinstance(model, TransportImputer)]):
        return None
    names, cells, last = list(stack.validated), task.held_out, models[-1]
    blocks = has_blocks(task.data.values, last.blocks_).sum(axis=1)
    bought, counts = None, has_blocks(task.data.untrimmed, last.blocks_).sum(axis=1)
    pairs = int((counts > 1).sum())
    if last.weight:
        others = ~np.isin(names, [Candidate.TRANSPORT, Candidate.MCR])
        without = Stacker(task, stack.candidate_fills).cross_fitted(others)
        bought = gain(cells, task.loss(stack.fills), task.loss(without))
    fills = {}
    for size in (pairs // 4, pairs // 2) if with_curve else ():
        if size >= MIN_PAIRS:
            fills[size] = _with_fewer_pairs(task, models, blocks > 1, size)
    trained = has_blocks(task.training[-1].values, last.blocks_).sum(axis=1) > 1
    fills[int(trained.sum())] = stack.candidate_fills[:, np.isin(names, COMPARED)]
    baseline = task.loss(cells.baseline)
    curve = {
        size: [root_ratio(cells, task.loss(own), baseline)[0] for own in each.T]
        for size, each in fills.items()
    }
    final = stack.models.get(Candidate.TRANSPORT, last).models_
    shifted, chained = any(m.shifted for m in final), any(m.link.step for m in final)
    return UnpairedRows(pairs, int((counts == 1).sum()), bought, curve, shifted, chained)


def _with_fewer_pairs(task: MatrixTask, models: list, paired: np.ndarray, size: int) -> np.ndarray:
    """(cells, models). Some pairs from each half of the rows fill the cells of the other half."""
    data, cells, rng = task.data, task.held_out, np.random.default_rng(task.seed)
    fills = np.full((len(cells.truth), len(models)), np.nan)
    for half, _ in folds(data, 2, rng):
        used = rng.permutation(half[paired[half]])[:size]
        fewer = data.take(np.union1d(np.flatnonzero(~paired), used))
        fitted = [fit_matrix(model, fewer, task.seed) for model in models]
        unseen = ~np.isin(
            task.masked.origin[cells.row], half if data.kept is None else data.kept[half]
        )
        for fold in range(task.n_folds):
            own = cells.fold == fold
            fills[own & unseen] = task.predict(fitted, fold)[unseen[own]]
    return fills
