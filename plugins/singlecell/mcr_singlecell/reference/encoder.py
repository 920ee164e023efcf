"""Read a query's cells: their place among the reference's, their codes and their labels."""

from dataclasses import dataclass

import numpy as np

from mcr_core import Imputer, progress_bar, stored
from mcr_singlecell.alignment.counter import GeneCounter, depths_in, log_normalised
from mcr_singlecell.alignment.placement import Placement
from mcr_singlecell.data.assays import AlignedCounts, Assay
from mcr_singlecell.data.modality import Modality
from mcr_singlecell.method import Encoding
from mcr_singlecell.reference.adjustment import Adjustment
from mcr_singlecell.reference.labels import LabelModel
from mcr_singlecell.reference.regression import DirectionRidge
from mcr_singlecell.reference.tissue import Tissue


@stored("singlecell-depth-scale")
@dataclass(frozen=True)
class DepthScale:
    """One more coordinate for a cell: how deep it is for its data set.

    It serves another modality, whose values follow a cell's size in ways that must be learned.
    """

    mean: float  #: of log1p of the cells' totals
    spread: float

    @classmethod
    def of(cls, modality: Modality) -> "DepthScale":
        logs = np.log1p(modality.qc.totals[modality.measured])
        return cls(float(logs.mean()), float(logs.std()) + 1e-3)

    def __call__(self, totals: np.ndarray, *, weight: float = 0.2) -> np.ndarray:
        scores = (np.log1p(totals) - self.mean) / self.spread
        return (weight * scores.clip(-3, 3)).astype(np.float32)


@stored("singlecell-query-encoder")
@dataclass(frozen=True)
class QueryEncoder:
    """What all the targets of one fit share."""

    counter: GeneCounter
    depth: float  #: the median of the fit's query
    depth_scale: DepthScale
    alignments: list[Imputer]
    weights: list[float]
    adjustment: Adjustment
    embedding: Placement  #: by mutual neighbours, which mixes best, whatever the weights
    labels: LabelModel | None

    def encode(
        self,
        counts: AlignedCounts,
        tissue: Tissue | None,
        regression: DirectionRidge,
        uses_depth: bool,
        progress: bool,
    ) -> Encoding:
        """The codes are those of the regression, and then the logarithm of the cell's factor."""
        n_cells = len(counts.modality.cells)
        n_labels = len(self.labels.names) if self.labels else 0
        embedding = np.zeros((n_cells, self.embedding.axes.shape[1]), np.float32)
        codes = np.zeros((n_cells, len(regression.loadings_) + 1), np.float32)
        probabilities = np.zeros((n_cells, n_labels), np.float32)
        log_depths = np.zeros(n_cells, np.float32)
        depths = self.depth_scale(counts.modality.qc.totals)
        with progress_bar(n_cells, progress) as show:
            for rows, chunk in counts.chunks():
                show(rows.start, "Placing the cells among the reference's")
                table = self.counter.count(chunk, counts.present)
                logs = log_normalised(table, self.depth)
                log_depths[rows] = np.log(depths_in(table) / self.depth)
                embedding[rows] = self.embedding.directions(logs)
                for alignment, weight in zip(self.alignments, self.weights, strict=True):
                    directions = alignment.transform(logs)
                    points = np.c_[directions, depths[rows]] if uses_depth else directions
                    codes[rows, :-1] += weight * regression.encode(points)
                if self.labels:
                    probabilities[rows] = self.labels.probabilities(logs)
        embedding[~counts.modality.measured] = 0
        if tissue is not None:
            codes = self.adjustment.smoothed(codes, tissue.averaging(np.arange(n_cells)))
        codes[:, -1:] = self.adjustment.log_factors(log_depths)
        return Encoding(embedding, codes, None, probabilities if self.labels else None)


@stored("singlecell-reference-embedding")
@dataclass(frozen=True)
class ReferenceEmbedding:
    """The reference's side of the embedding."""

    assay: Assay
    counter: GeneCounter
    depth: float
    placement: Placement

    def transform(self, counts: AlignedCounts) -> np.ndarray:
        parts = [
            self.placement.directions(
                log_normalised(self.counter.count(chunk, counts.present), self.depth)
            )
            for _, chunk in counts.chunks()
        ]
        return np.vstack(parts) * counts.modality.measured[:, None]
