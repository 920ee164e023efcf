"""A bounded sample of Dask-backed cells, in memory, for a model to learn from."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from mcr_core import generator, priority_ranks
from mcr_singlecell.data.cells import MatchedCells, distinct_modalities
from mcr_singlecell.data.design import Design
from mcr_singlecell.data.modality import all_cells

#: The sample has this many cells of any sort,
SAMPLED_CELLS = 30_000
#: and this many paired cells for each target, if there are so many.
PAIRED_CELLS = 10_000


def sampled(
    by_target: Sequence[MatchedCells], batch_key: str | None, random_state: int | None
) -> list[MatchedCells]:
    """The same sample for each target. Cells that are not Dask-backed are returned whole."""
    if not any(cells.is_lazy for cells in by_target):
        return list(by_target)
    seed = int(generator(random_state).integers(2**31))
    names = _choose_cells(by_target, batch_key, np.random.default_rng(seed))
    loaded = {}
    for modality in distinct_modalities(by_target):
        rows = np.flatnonzero(modality.cells.isin(names))
        loaded[modality] = modality.subset(rows, modality.owner.obs.iloc[rows])
    samples = []
    for cells in by_target:
        target = loaded[cells.checked_target()]
        sample = replace(
            cells,
            source=loaded[cells.source],
            others=[loaded[modality] for modality in cells.others],
            target=target,
            known=target.measured,
            obs=cells.obs[cells.obs.index.isin(names)],
            population=cells,
        )
        samples.append(sample)
    return samples


def _choose_cells(
    by_target: Sequence[MatchedCells], batch_key: str | None, rng: np.random.Generator
) -> pd.Index:
    """Scarce modalities are preferred. Every level has cells, and pairs if it has any."""
    modalities = distinct_modalities(by_target)
    names = all_cells(modalities)
    known = np.column_stack([names.isin(modality.measured_cells) for modality in modalities])
    paired_by_target = [names.isin(cells.obs.index[cells.paired]) for cells in by_target]

    # Each set of modalities is a stratum. So are each level's paired cells, and its other cells.
    strata = [np.unique(known, axis=0, return_inverse=True)[1].ravel()]
    obs = by_target[0].obs_of(names)
    design = Design.of(obs.dropna(), batch_key)
    for key in design.levels:
        strata.append(2 * design.codes(obs, key) + paired_by_target[0])
    ranks = priority_ranks(known, strata, rng)

    n_cells = min(modality.max_cells(SAMPLED_CELLS) for modality in modalities)
    n_paired = min(modality.max_cells(PAIRED_CELLS) for modality in modalities)
    order = np.argsort(ranks, kind="stable")
    is_chosen = ranks < 0  # the cells that are reserved for the strata
    is_chosen[order[:n_cells]] = True
    for is_paired in paired_by_target:
        is_chosen[order[is_paired[order]][:n_paired]] = True
    return names[is_chosen]
