"""Cells as the columns that the blend is given: components of a source, and covariates."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from sklearn.linear_model import RidgeCV

from mcr_core import stored
from mcr_singlecell.auto.batches import SAMPLED_CELLS, BatchShifts
from mcr_singlecell.auto.embedding import Embedding
from mcr_singlecell.data.cells import AlignedCounts, Cells, Design, labels
from mcr_singlecell.data.modality import Modality
from mcr_singlecell.data.pseudonyms import pseudonyms

ALIGNED_CELLS = 500_000  # of all new batches together


@stored("singlecell-source")
@dataclass(frozen=True)
class SourceEncoder:
    """Describes cells by components with the batch effect removed, and by their depth."""

    embedding: Embedding
    shifts: BatchShifts | None
    batch_key: str | None

    @classmethod
    def fit(
        cls, modality: Modality, obs: pd.DataFrame, batch_key: str | None, rng: np.random.Generator
    ) -> tuple["SourceEncoder", np.ndarray]:
        """Also returns what `transform` would give for these cells."""
        embedding, usable = Embedding.fit(modality, rng), modality.measured
        scores, depths = embedding.transform(chunk for _, chunk in modality.chunks())
        encoder = cls(embedding, None, None)
        if batch_key is not None:
            batches = labels(obs[batch_key].reindex(modality.cells))
            shifts = BatchShifts.fit(scores[usable], batches[usable], rng.spawn(1)[0])
            encoder = cls(embedding, shifts, batch_key)
        return encoder, encoder._described(modality, obs, scores, depths)

    def transform(self, counts: AlignedCounts | None, obs: pd.DataFrame) -> np.ndarray:
        """For each cell of `obs`, its components and then two depths; NaN if it is not listed."""
        if counts is None:
            return np.full((len(obs), self.embedding.axes.shape[1] + 2), np.nan)
        scores, depths = self.embedding.transform((c for _, c in counts.chunks()), counts.present)
        return self._described(counts.modality, obs, scores, depths)

    def aligning(self, counts: AlignedCounts | None, cells: Cells) -> "SourceEncoder":
        """A copy that knows the new batches of these cells, so that all blocks agree."""
        if counts is None or self.shifts is None:
            return self
        modality, embedding = counts.modality, self.embedding
        batches = pd.Series(pseudonyms(labels(cells.described(modality.cells)[self.batch_key])))
        new = batches[modality.measured & ~batches.isin(self.shifts.shifts)]
        if new.empty:
            return self
        limit = min(SAMPLED_CELLS, ALIGNED_CELLS // new.nunique() + 1)
        new = new.sample(frac=1, random_state=0).groupby(new).head(limit).sort_index()
        order, present = counts.order, counts.present
        parts = modality.map(
            lambda block: embedding.transform([block @ order], present)[0], new.index.to_numpy()
        )
        return replace(self, shifts=self.shifts.including(np.vstack([*parts]), new.to_numpy()))

    def _described(
        self, modality: Modality, obs: pd.DataFrame, scores: np.ndarray, depths: np.ndarray
    ) -> np.ndarray:
        if self.shifts is not None:
            batches = labels(obs[self.batch_key].reindex(modality.cells))
            scores = self.shifts.remove(scores, batches, modality.measured)
        described = pd.DataFrame(np.c_[scores, depths], modality.cells)
        return described[modality.measured].reindex(obs.index).to_numpy()


def leading(described: np.ndarray, width: int) -> np.ndarray:
    """The first components, and the depths."""
    return np.c_[described[:, :-2][:, :width], described[:, -2:]]


@stored("singlecell-effects")
@dataclass(frozen=True)
class CovariateEncoder:
    """Batches and covariates as columns that are 0 for the average paired cell.

    A level that no paired cell has gets the mixture of levels that its source suggests. What
    batches have in common with cell states is then not lost on it.
    """

    design: Design  #: of the paired cells
    centre: np.ndarray
    scale: np.ndarray
    #: (components and depths + 1, columns). Format 1 has none, and takes the average level.
    expectation: np.ndarray | None = None

    @classmethod
    def fit(
        cls, obs: pd.DataFrame, batch_key: str | None, source: np.ndarray
    ) -> "CovariateEncoder":
        design = Design.of(obs, batch_key)
        raw = cls(design, np.zeros(1), np.ones(1)).columns(obs)
        is_number = np.arange(raw.shape[1]) < len(design.continuous)
        encoder = cls(design, raw.mean(axis=0), np.where(is_number, raw.std(axis=0) + 1e-9, 1))
        if not design.levels:
            return encoder
        ridge = RidgeCV(np.logspace(0, 6, 13)).fit(source, encoder.columns(obs))
        slopes = ridge.coef_.reshape(-1, source.shape[1]).T
        return replace(encoder, expectation=np.vstack([slopes, ridge.intercept_]))

    def columns(self, obs: pd.DataFrame, source: np.ndarray | None = None) -> np.ndarray:
        parts = [obs[self.design.continuous].to_numpy(float)]
        for key, levels in self.design.levels.items():
            codes = self.design.codes(obs, key)[:, None]
            parts.append(np.where(codes < 0, np.nan, codes == np.arange(len(levels))))
        columns = (np.hstack(parts) - self.centre) / self.scale
        if source is not None and self.expectation is not None:
            expected = source @ self.expectation[:-1] + self.expectation[-1]
            columns = np.where(np.isnan(columns), expected, columns)
        return np.nan_to_num(columns)
