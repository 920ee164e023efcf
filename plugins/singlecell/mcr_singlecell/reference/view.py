"""How the stack sees genes that were imputed from a reference, on the scale of log1p counts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from mcr_core import ErrorModel, Filled, GapDescription, HeldOut, Residuals, stored
from mcr_singlecell.method import EncodedCells
from mcr_singlecell.studies import scaled
from mcr_singlecell.view import CellView, round_to_counts


@stored("singlecell-gene-view")
@dataclass(frozen=True)
class GeneView(CellView):
    """A cell's last code is the logarithm of the factor on its counts.

    The errors are those of hidden genes, so the view holds no held-out cells.
    """

    #: Of an error's variance, the share that all cells have in common: the gene's platform factor.
    shared_variance: float = 0.0

    def adjusted(self, data: EncodedCells, blended: np.ndarray) -> np.ndarray:
        values = scaled(blended.reshape(data.shape).clip(0), data.codes[:, -1:])
        return super().adjusted(data, values)

    def describe(self, filled: Filled[EncodedCells]) -> GapDescription:
        cells = filled.data
        fills = filled.values.reshape(cells.shape)
        return describe_genes(fills, self.average[cells.columns], cells.codes[:, -1:])

    def sampler(self, errors: ErrorModel, fill: Callable[..., Filled]) -> "GeneSampler":
        return GeneSampler(self, errors)


@dataclass(frozen=True)
class GeneSampler:
    """Errors are drawn as those of hidden genes, and a gene's are correlated between the cells."""

    view: GeneView
    errors: ErrorModel

    def draw(
        self, filled: Filled[EncodedCells], seeds: Sequence[int], rng: np.random.Generator
    ) -> np.ndarray:
        """A seed fixes each gene's platform factor."""
        cells = filled.data
        description = self.view.describe(filled)
        share = self.view.shared_variance
        draws = []
        for seed in seeds:
            by_gene = np.random.default_rng(seed).standard_normal(len(self.view.average))
            by_cell = rng.standard_normal(cells.shape)
            scores = np.sqrt(share) * by_gene[cells.columns] + np.sqrt(1 - share) * by_cell
            logs = filled.values + self.errors.at_levels(description, ndtr(scores.ravel()))
            draws.append(round_to_counts(logs.clip(0), rng.random(len(logs))))
        return np.array(draws)


def describe_genes(fills: np.ndarray, means: np.ndarray, log_factors: np.ndarray) -> GapDescription:
    """Of each of the `fills` (cells, genes), given the genes' means and the cells' factors."""
    features = np.stack(np.broadcast_arrays(fills, means, log_factors), axis=-1, dtype=np.float32)
    # As for a count, with a floor for a gene that the query shows and the reference does not.
    scale = np.sqrt(fills + means + 0.02)
    return GapDescription(features.reshape(fills.size, -1), scale.ravel())


def gene_errors(
    truth: np.ndarray, fills: np.ndarray, log_factors: np.ndarray
) -> tuple[ErrorModel, float]:
    """From the hidden genes, as (cells, genes): the model of errors, and their shared variance."""
    description = describe_genes(fills, fills.mean(axis=0), log_factors)
    cell, gene = np.indices(truth.shape).reshape(2, -1)
    residuals = (truth - fills).ravel()
    hidden = HeldOut(truth.ravel(), np.zeros(1), unit=gene, row=cell)
    relative = (residuals / description.scale).reshape(truth.shape)
    shared_variance = relative.mean(axis=0).var() / max(relative.var(), 1e-12)
    # In the scale's own units, a few genes that the reference lacks would decide every RMSE.
    kept = Residuals.of(hidden, residuals, description, keep_scale=True)
    return ErrorModel(kept), float(shared_variance)
