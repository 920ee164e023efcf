"""RNA as components for an embedding, in which batches and studies are mixed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from mcr_core import stored
from mcr_singlecell.alignment.counter import GeneCounter, depths_in, log_normalised
from mcr_singlecell.alignment.matching import MATCHED_CELLS, matched_scale, moved_onto, size_of
from mcr_singlecell.alignment.placement import Placement, principal_axes
from mcr_singlecell.auto.embedding import select_features
from mcr_singlecell.data.assays import AlignedCounts
from mcr_singlecell.data.cells import MatchedCells
from mcr_singlecell.data.design import batches_of
from mcr_singlecell.data.modality import Modality

#: A smaller batch cannot show its own means and spreads, and is not corrected.
MIN_CELLS = 30
#: It only guards a constant gene. More would shrink a shallow batch, and keep it apart.
ADDED_SCALE = 1e-3
#: A smooth field moves a cell type that has no match along with the rest, and not onto another.
SHARPNESS = 5


@stored("singlecell-study-encoder")
@dataclass(frozen=True)
class StudyEncoder:
    """PCA of z-scored genes. With no `batch_key` it is no more than that.

    One batch is the base. Each other gets a scale that is matched to the base's, and is then moved
    onto the batches that came before it.
    """

    batch_key: str | None
    counter: GeneCounter
    depth: float
    base: Placement
    base_logs: np.ndarray  #: of some of its cells, in half precision
    placed: np.ndarray  #: the directions of some cells of the batches so far
    placements: dict[str, Placement]  #: by each batch's pseudonym

    @classmethod
    def fit(
        cls, source: Modality, obs: pd.DataFrame, batch_key: str | None, *, n_genes: int = 1000
    ) -> "StudyEncoder":
        """From counts of RNA. `obs` has a row for each of their cells."""
        rows, batches = _sample(source, obs, batch_key, known=())
        counts = source.take(rows)
        links = sparse.eye_array(len(source.var), format="csr")
        counter = GeneCounter.of(links, select_features(counts, "rna", n_genes), source.qc.sums)
        table = counter.count(counts)
        depth = float(np.median(depths_in(table)))
        logs = log_normalised(table, depth)
        if batch_key is None:
            plain = Placement.of(logs, np.zeros(0), ADDED_SCALE)
            plain = replace(plain, axes=principal_axes(plain.z_scores(logs))[0])
            return cls(None, counter, depth, plain, np.zeros(0), np.zeros(0), {"": plain})

        by_batch = _by_batch(logs, batches)
        base_name, axes = _base_and_axes(by_batch)
        logs = by_batch.pop(base_name)
        base = Placement.of(logs, axes, ADDED_SCALE)
        kept = logs[: MATCHED_CELLS // 2].astype(np.float16)
        placed = base.directions(logs[:MATCHED_CELLS])
        encoder = cls(batch_key, counter, depth, base, kept, placed, {base_name: base})
        return encoder._including(by_batch)

    def with_new_batches(self, counts: AlignedCounts | None, cells: MatchedCells) -> "StudyEncoder":
        """A copy that knows the batches of these cells, so that all their blocks agree."""
        if counts is None:
            return self
        return self._with_batches_of(counts, cells.obs_of(counts.modality.cells))

    def components(self, counts: AlignedCounts | None, obs: pd.DataFrame) -> np.ndarray:
        """A row for each cell of `obs`, which is NaN if the cell has no RNA."""
        width = self.base.axes.shape[1]
        if counts is None:
            return np.full((len(obs), width), np.nan, np.float32)
        source = counts.modality
        placements = self._with_batches_of(counts, obs).placements
        batches = batches_of(obs.reindex(source.cells), self.batch_key)
        points = np.zeros((len(source.cells), width), np.float32)
        for rows, chunk in counts.chunks():
            logs = log_normalised(self.counter.count(chunk, counts.present), self.depth)
            for batch in np.unique(batches[rows]):
                in_batch = batches[rows] == batch
                placement = placements.get(batch, self.base)
                place = placement.directions if self.batch_key else placement.components
                points[rows][in_batch] = place(logs[in_batch])
        return pd.DataFrame(points, source.cells)[source.measured].reindex(obs.index).to_numpy()

    def _with_batches_of(self, counts: AlignedCounts, obs: pd.DataFrame) -> "StudyEncoder":
        rows, batches = _sample(counts.modality, obs, self.batch_key, known=list(self.placements))
        if not len(rows):
            return self
        table = self.counter.count(counts.modality.take(rows) @ counts.reordering, counts.present)
        return self._including(_by_batch(log_normalised(table, self.depth), batches))

    def _including(self, by_batch: dict[str, np.ndarray]) -> "StudyEncoder":
        placements = dict(self.placements)
        placed = self.placed
        rng = np.random.default_rng(0)
        for name, logs in by_batch.items():
            if len(logs) < MIN_CELLS:
                placements[name] = self.base
                continue
            logs = logs[:MATCHED_CELLS]
            placement = matched_scale(
                logs, self.base_logs.astype(np.float32), self.base, added_scale=ADDED_SCALE
            )
            placements[name] = moved_onto(placement, logs, placed, sharpness=SHARPNESS)
            joined = np.vstack([placed, placements[name].directions(logs)])
            placed = rng.permutation(joined)[:MATCHED_CELLS]
        return replace(self, placed=placed, placements=placements)


def _sample(
    source: Modality,
    obs: pd.DataFrame,
    batch_key: str | None,
    known: Sequence[str],
    *,
    max_cells: int = 10_000,
    min_per_batch: int = 100,
) -> tuple[np.ndarray, np.ndarray]:
    """Random rows of the source from each batch that is not `known`, and their batches."""
    batches = pd.Series(batches_of(obs.reindex(source.cells), batch_key))
    batches = batches[source.measured & ~batches.isin(known)]
    if batches.empty:
        return np.zeros(0, int), np.zeros(0, object)
    per_batch = max(source.max_cells(max_cells) // batches.nunique(), min_per_batch)
    sample = batches.sample(frac=1, random_state=0).groupby(batches).head(per_batch)
    return sample.index.to_numpy(), sample.to_numpy(object)


def _by_batch(logs: np.ndarray, batches: np.ndarray) -> dict[str, np.ndarray]:
    """The largest first."""
    return {name: logs[batches == name] for name in pd.Series(batches).value_counts().index}


def _base_and_axes(by_batch: dict[str, np.ndarray], *, n_axes: int = 5) -> tuple[str, np.ndarray]:
    """The base is the largest batch that is about as varied as any along the first `n_axes`.

    A batch of few cell types would have no match for most cells of the others.
    """
    large = {name: logs for name, logs in by_batch.items() if len(logs) >= MIN_CELLS}
    large = large or {next(iter(by_batch)): np.vstack(list(by_batch.values()))}
    z_scores = [
        Placement.of(logs, np.zeros(0), ADDED_SCALE).z_scores(logs) for logs in large.values()
    ]
    axes, _ = principal_axes(np.vstack(z_scores))
    sizes = np.array([size_of(batch @ axes[:, :n_axes]) for batch in z_scores])
    return list(large)[np.argmax(sizes >= 0.7 * sizes.max())], axes
