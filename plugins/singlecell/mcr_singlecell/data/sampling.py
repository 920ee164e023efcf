"""A bounded sample of Dask-backed cells, in memory, for a model to learn from."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from mcr_core import generator, priority_ranks
from mcr_singlecell.data.cells import Cells, Design

SAMPLED_CELLS, PAIRED_CELLS = 30_000, 10_000


def sampled(jobs: Sequence[Cells], batch_key: str | None, random_state: int | None) -> list[Cells]:
    """The same sample for each target. Cells that are not Dask-backed are returned whole."""
    if not any(cells.is_lazy for cells in jobs):
        return list(jobs)
    names = _chosen(jobs, batch_key, int(generator(random_state).integers(2**31)))
    loaded = {}
    for modality in dict.fromkeys(m for cells in jobs for m in cells.modalities):
        rows = np.flatnonzero(modality.cells.isin(names))
        loaded[modality] = modality.with_values(modality.take(rows), modality.owner.obs.iloc[rows])
    return [
        replace(
            cells,
            source=loaded[cells.source],
            others=[loaded[modality] for modality in cells.others],
            target=(target := loaded[cells.checked_target()]),
            known=target.measured,
            obs=cells.obs[cells.obs.index.isin(names)],
            population=cells,
        )
        for cells in jobs
    ]


def _chosen(jobs: Sequence[Cells], batch_key: str | None, seed: int) -> pd.Index:
    """Scarce modalities are preferred. Every level has cells, and pairs if it has any."""
    modalities = list(dict.fromkeys(m for cells in jobs for m in cells.modalities))
    names = modalities[0].cells.append([m.cells for m in modalities[1:]]).unique()
    known = np.column_stack([names.isin(m.cells[m.measured]) for m in modalities])
    pairs = [names.isin(cells.obs.index[cells.paired]) for cells in jobs]
    obs = jobs[0].described(names)
    design = Design.of(obs.dropna(), batch_key)
    levels = {key: 2 * design.codes(obs, key) + pairs[0] + 2 for key in design.levels}
    patterns = np.unique(known, axis=0, return_inverse=True)[1].ravel()
    ranks = priority_ranks(known, [patterns, *levels.values()], np.random.default_rng(seed))

    kept, order = ranks < 0, np.argsort(ranks, kind="stable")
    kept[order[: min(m.max_cells(SAMPLED_CELLS) for m in modalities)]] = True
    for paired in pairs:
        kept[order[paired[order]][: min(m.max_cells(PAIRED_CELLS) for m in modalities)]] = True
    return names[kept]
