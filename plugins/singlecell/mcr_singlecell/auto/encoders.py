"""Cells as the columns that the blend is given: components of a source, and covariates."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from sklearn.linear_model import RidgeCV

from mcr_core import stored
from mcr_singlecell.auto.batches import SAMPLED_CELLS, BatchShifts
from mcr_singlecell.auto.embedding import Embedding
from mcr_singlecell.data.assays import AlignedCounts
from mcr_singlecell.data.cells import MatchedCells
from mcr_singlecell.data.design import Design, labels
from mcr_singlecell.data.modality import Modality
from mcr_singlecell.data.pseudonyms import pseudonyms

#: A reduced source ends with this many columns of depth. See `Embedding.transform`.
N_DEPTHS = 2


def components_of(reduced: np.ndarray, count: int | None = None) -> np.ndarray:
    """The first components of a reduced source; by default all."""
    return reduced[:, :-N_DEPTHS][:, :count]


def depths_of(reduced: np.ndarray) -> np.ndarray:
    return reduced[:, -N_DEPTHS:]


@stored("singlecell-source")
@dataclass(frozen=True)
class SourceEncoder:
    """It reduces a source to its components, with the batch effect removed, and then its depths."""

    embedding: Embedding
    shifts: BatchShifts | None
    batch_key: str | None

    @classmethod
    def fit(
        cls, modality: Modality, obs: pd.DataFrame, batch_key: str | None, rng: np.random.Generator
    ) -> tuple["SourceEncoder", np.ndarray]:
        """The encoder, and what its `transform` would give for these cells."""
        embedding = Embedding.fit(modality, rng)
        scores, depths = embedding.transform(chunk for _, chunk in modality.chunks())
        shifts = None
        if batch_key is not None:
            batches = labels(obs[batch_key].reindex(modality.cells))
            measured = modality.measured
            shifts = BatchShifts.fit(scores[measured], batches[measured], rng.spawn(1)[0])
        encoder = cls(embedding, shifts, batch_key)
        return encoder, encoder._reduced(modality, obs, scores, depths)

    def transform(self, counts: AlignedCounts | None, obs: pd.DataFrame) -> np.ndarray:
        """A row for each cell of `obs`, which is NaN if the cell lacks this source."""
        if counts is None:
            return np.full((len(obs), self.embedding.axes.shape[1] + N_DEPTHS), np.nan)
        chunks = (chunk for _, chunk in counts.chunks())
        scores, depths = self.embedding.transform(chunks, counts.present)
        return self._reduced(counts.modality, obs, scores, depths)

    def components(self, counts: AlignedCounts | None, obs: pd.DataFrame) -> np.ndarray:
        """As `transform`, without the depths."""
        return components_of(self.transform(counts, obs))

    def with_new_batches(
        self, counts: AlignedCounts | None, cells: MatchedCells, *, max_cells: int = 500_000
    ) -> "SourceEncoder":
        """A copy that knows the new batches of these cells, so that all their blocks agree.

        It reads about `max_cells` at most, of all the new batches together.
        """
        if counts is None or self.shifts is None:
            return self
        modality = counts.modality
        batches = pd.Series(pseudonyms(labels(cells.obs_of(modality.cells)[self.batch_key])))
        new = batches[modality.measured & ~batches.isin(self.shifts.shifts)]
        if new.empty:
            return self
        per_batch = min(SAMPLED_CELLS, max_cells // new.nunique() + 1)
        sample = new.sample(frac=1, random_state=0).groupby(new).head(per_batch).sort_index()
        # The workers are sent these three, and not the whole of `counts`.
        embedding = self.embedding
        reordering = counts.reordering
        present = counts.present
        parts = modality.map(
            lambda block: embedding.transform([block @ reordering], present)[0],
            sample.index.to_numpy(),
        )
        scores = np.vstack(list(parts))
        return replace(self, shifts=self.shifts.including(scores, sample.to_numpy()))

    def _reduced(
        self, modality: Modality, obs: pd.DataFrame, scores: np.ndarray, depths: np.ndarray
    ) -> np.ndarray:
        if self.shifts is not None:
            batches = labels(obs[self.batch_key].reindex(modality.cells))
            scores = self.shifts.remove(scores, batches, modality.measured)
        reduced = pd.DataFrame(np.c_[scores, depths], modality.cells)
        return reduced[modality.measured].reindex(obs.index).to_numpy()


@stored("singlecell-effects")
@dataclass(frozen=True)
class CovariateEncoder:
    """It turns batches and covariates into columns that are 0 for the average paired cell.

    A level that no paired cell has gets the mixture of levels that its source suggests. What
    batches have in common with cell states is then not lost on it.
    """

    design: Design  #: of the paired cells
    centre: np.ndarray
    scale: np.ndarray
    #: The slopes of the columns on a reduced source, and in a last row their intercepts. Without
    #: them, a new level gets the average mixture.
    expectation: np.ndarray | None

    @classmethod
    def fit(
        cls, obs: pd.DataFrame, batch_key: str | None, source: np.ndarray
    ) -> "CovariateEncoder":
        """From the paired cells' batches and covariates, and their reduced source."""
        design = Design.of(obs, batch_key)
        raw = _one_hot(design, obs)
        is_number = np.arange(raw.shape[1]) < len(design.continuous)
        scale = np.where(is_number, raw.std(axis=0) + 1e-9, 1)
        encoder = cls(design, raw.mean(axis=0), scale, expectation=None)
        if not design.levels:
            return encoder
        ridge = RidgeCV(np.logspace(0, 6, 13)).fit(source, encoder.transform(obs))
        slopes = ridge.coef_.reshape(-1, source.shape[1]).T
        return replace(encoder, expectation=np.vstack([slopes, ridge.intercept_]))

    def transform(self, obs: pd.DataFrame, source: np.ndarray | None = None) -> np.ndarray:
        """(cells, columns). The reduced `source` serves the cells of new levels."""
        columns = (_one_hot(self.design, obs) - self.centre) / self.scale
        if source is not None and self.expectation is not None:
            expected = source @ self.expectation[:-1] + self.expectation[-1]
            columns = np.where(np.isnan(columns), expected, columns)
        return np.nan_to_num(columns)


def _one_hot(design: Design, obs: pd.DataFrame) -> np.ndarray:
    """The numeric covariates, and then an indicator of each level. NaN for a new level."""
    parts = [obs[design.continuous].to_numpy(float)]
    for key, levels in design.levels.items():
        codes = design.codes(obs, key)[:, None]
        parts.append(np.where(codes < 0, np.nan, codes == np.arange(len(levels))))
    return np.hstack(parts)
