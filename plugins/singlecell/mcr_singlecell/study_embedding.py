"""The embedding of cells that all have RNA, in which batches and studies are mixed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from mcr_core import stored
from mcr_singlecell.alignment.counter import GeneCounter, depths_in, log_normalised
from mcr_singlecell.alignment.placement import Placement, principal_axes
from mcr_singlecell.auto.embedding import select_features
from mcr_singlecell.data.assays import Assay
from mcr_singlecell.data.cells import MatchedCells
from mcr_singlecell.data.design import batches_of

#: It only keeps a constant gene from a division by 0.
ADDED_SCALE = 1e-3
#: A smaller batch cannot show its own means and spreads, and is not corrected.
MIN_CELLS = 30
#: So many cells of each side are searched for mutual neighbours.
MATCHED_CELLS = 2000
#: A batch with less of the widest batch's variance along the leading axes holds few cell types.
#: Its own means would hide what those are.
MIN_VARIETY = 0.3


@stored("singlecell-study-embedding")
@dataclass(frozen=True)
class StudyEmbedding:
    """PCA of genes that are z-scored in each batch. Mutual neighbours then join the batches.

    One batch is the base, and each other is moved onto those that came before it. With no
    `batch_key` it is a plain PCA.
    """

    assay: Assay
    batch_key: str | None
    counter: GeneCounter
    depth: float
    base: Placement
    variety: float  #: that of the base
    placed: np.ndarray  #: the directions of some cells of the batches so far
    placements: dict[str, Placement]  #: by each batch's pseudonym

    @classmethod
    def fit(
        cls, cells: MatchedCells, batch_key: str | None, *, n_genes: int = 1000
    ) -> "StudyEmbedding":
        """From the first source, which must be counts of RNA."""
        source = cells.source
        rows, batches = _sample(cells, batch_key, known=())
        counts = source.take(source.cells.get_indexer(cells.obs.index[rows]))
        links = sparse.eye_array(len(source.var), format="csr")
        counter = GeneCounter.of(links, select_features(counts, "rna", n_genes), source.qc.sums)
        table = counter.count(counts)
        depth = float(np.median(depths_in(table)))
        by_batch = _by_batch(log_normalised(table, depth), batches)

        base_name, axes = _base_and_axes(by_batch)
        logs = by_batch.pop(base_name)
        base = Placement.of(logs, axes, ADDED_SCALE)
        embedding = cls(
            Assay.of(source),
            batch_key,
            counter,
            depth,
            base,
            variety=_variety(logs, base),
            placed=base.directions(logs[:MATCHED_CELLS]),
            placements={base_name: base},
        )
        return embedding._including(by_batch)

    def with_new_batches(self, cells: MatchedCells) -> "StudyEmbedding":
        """A copy that knows the batches of these cells, so that all their blocks agree."""
        rows, batches = _sample(cells, self.batch_key, known=list(self.placements))
        source = self.assay.find_by_features(cells.sources) if len(rows) else None
        counts = self.assay.aligned(source, warn=False)
        if counts is None:
            return self
        taken = counts.modality.take(counts.modality.cells.get_indexer(cells.obs.index[rows]))
        table = self.counter.count(taken @ counts.reordering, counts.present)
        return self._including(_by_batch(log_normalised(table, self.depth), batches))

    def transform(self, by_target: Sequence[MatchedCells]) -> pd.DataFrame:
        """A row for each of the first target's cells, by name. It is 0 for one with no RNA."""
        cells = by_target[0]
        width = self.base.axes.shape[1]
        counts = self.assay.aligned(self.assay.find_by_features(cells.sources), warn=False)
        if counts is None:
            return pd.DataFrame(np.zeros((len(cells.obs), width), np.float32), cells.obs.index)
        source = counts.modality
        placements = self.with_new_batches(cells).placements
        batches = batches_of(cells.obs.loc[source.cells], self.batch_key)
        points = np.zeros((len(source.cells), width), np.float32)
        for rows, chunk in counts.chunks():
            logs = log_normalised(self.counter.count(chunk, counts.present), self.depth)
            for batch in np.unique(batches[rows]):
                in_batch = batches[rows] == batch
                placement = placements.get(batch, self.base)
                place = placement.directions if self.batch_key else placement.components
                points[rows][in_batch] = place(logs[in_batch])
        points[~source.measured] = 0
        return pd.DataFrame(points, source.cells).reindex(cells.obs.index, fill_value=0)

    def _including(self, by_batch: dict[str, np.ndarray]) -> "StudyEmbedding":
        placements = dict(self.placements)
        placed = self.placed
        rng = np.random.default_rng(0)
        for name, logs in by_batch.items():
            if len(logs) < MIN_CELLS:
                placements[name] = self.base
                continue
            placement = Placement.of(logs, self.base.axes, ADDED_SCALE)
            if _variety(logs, self.base) < MIN_VARIETY * self.variety:
                placement = self.base
            logs = logs[:MATCHED_CELLS]
            placements[name] = placement.moved_onto(logs, placed)
            joined = np.vstack([placed, placements[name].directions(logs)])
            placed = rng.permutation(joined)[:MATCHED_CELLS]
        return replace(self, placed=placed, placements=placements)


def _sample(
    cells: MatchedCells,
    batch_key: str | None,
    known: Sequence[str],
    *,
    max_cells: int = 10_000,
    min_per_batch: int = 100,
) -> tuple[np.ndarray, np.ndarray]:
    """Random rows of `obs` from each batch that is not `known`, and their batches."""
    batches = pd.Series(batches_of(cells.obs, batch_key))
    batches = batches[cells.obs.index.isin(cells.source.measured_cells) & ~batches.isin(known)]
    per_batch = max(cells.source.max_cells(max_cells) // max(batches.nunique(), 1), min_per_batch)
    sample = batches.sample(frac=1, random_state=0).groupby(batches).head(per_batch)
    return sample.index.to_numpy(), sample.to_numpy(object)


def _by_batch(logs: np.ndarray, batches: np.ndarray) -> dict[str, np.ndarray]:
    """The largest first."""
    return {name: logs[batches == name] for name in pd.Series(batches).value_counts().index}


def _base_and_axes(by_batch: dict[str, np.ndarray]) -> tuple[str, np.ndarray]:
    """The base is the largest batch that is about as varied as any."""
    large = {name: logs for name, logs in by_batch.items() if len(logs) >= MIN_CELLS}
    large = large or {next(iter(by_batch)): np.vstack(list(by_batch.values()))}
    own = {name: Placement.of(logs, np.zeros(0), ADDED_SCALE) for name, logs in large.items()}
    axes, _ = principal_axes(np.vstack([own[name].z_scores(large[name]) for name in large]))
    if len(large) == 1:
        return next(iter(large)), axes
    pooled = Placement.of(np.vstack(list(large.values())), axes, ADDED_SCALE)
    varieties = {name: _variety(logs, pooled) for name, logs in large.items()}
    widest = max(varieties.values())
    base_name = next(name for name in large if varieties[name] >= widest / 2)
    narrow = [name for name in large if varieties[name] < MIN_VARIETY * varieties[base_name]]
    if narrow:  # The axes must tell their cell types from the base's.
        own |= dict.fromkeys(narrow, own[base_name])
        axes, _ = principal_axes(np.vstack([own[name].z_scores(large[name]) for name in large]))
    return base_name, axes


def _variety(logs: np.ndarray, placement: Placement, *, n_axes: int = 5) -> float:
    """The variance of a batch along the leading axes, which tell cell types apart."""
    return float(placement.components(logs)[:, :n_axes].var(axis=0).sum())
