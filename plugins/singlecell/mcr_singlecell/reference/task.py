"""Validate in the query: hide some of the shared genes there, and impute them from the reference.

Held-out cells of the reference would say nothing of another platform.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse
from sklearn.base import clone

from mcr_core import Candidate, HeldOut, Imputer, StackingImputer, Task
from mcr_singlecell.reference.alignments import (
    DOMAIN,
    MatchedScale,
    MutualNeighbours,
    Transported,
    ZScores,
)
from mcr_singlecell.reference.regression import DirectionRidge
from mcr_singlecell.reference.samples import Samples, cell_weights
from mcr_singlecell.reference.scores import standardised, without_depth


@dataclass(frozen=True)
class Fold:
    """The samples without some genes, which are also left out of every cell's depth."""

    genes: np.ndarray
    truth: np.ndarray  #: (scored cells, genes): log1p of their counts in the query
    samples: Samples
    regression: DirectionRidge

    @classmethod
    def of(cls, samples: Samples, genes: np.ndarray) -> "Fold":
        rest = replace(
            samples,
            query=np.delete(samples.query, genes, axis=1),
            reference=np.delete(samples.reference, genes, axis=1),
        )
        values = rest.at_query_depth(sparse.csr_array(samples.reference[:, genes]), rest.reference)
        directions = rest.reference_directions(rest.reference)
        regression = DirectionRidge().fit(directions, values, cell_weights(rest.reference))
        return cls(genes, np.log1p(samples.query[: samples.n_scored, genes]), rest, regression)

    def fills(self, alignment: Imputer, n_cells: int | None = None) -> np.ndarray:
        """Of the first query cells, by default all, at the median depth."""
        return self.regression.predict(alignment.transform(self.samples.query_logs[:n_cells]))

    def pattern(self, values: np.ndarray) -> np.ndarray:
        """What the scored cells' values show beyond their depth, in standard deviations."""
        return standardised(without_depth(values, self.samples.log_depths))


class HiddenGenes(Task):
    """A gene's level differs between platforms by an unknown factor. So the candidates are weighted
    by how well they give its pattern, and each gene counts as one observation.
    """

    prior_rows = (2,)

    def __init__(self, samples: Samples, rng: np.random.Generator, *, max_genes: int = 300) -> None:
        self.samples = samples
        # A small panel misses each hidden gene more, which would understate the accuracy.
        self.n_folds = n_folds = 10 if len(samples.names) < 100 else 5
        hidden = rng.permutation(len(samples.names))[:max_genes]
        self.folds = [Fold.of(samples, hidden[fold::n_folds]) for fold in range(n_folds)]
        self._fitted: dict[tuple[int, int], Imputer] = {}
        gene = np.concatenate([np.tile(fold.genes, samples.n_scored) for fold in self.folds])
        self.held_out = HeldOut(
            truth=np.concatenate([fold.pattern(fold.truth).ravel() for fold in self.folds]),
            baseline=np.zeros(1),
            unit=gene,
            fold=np.repeat(np.arange(n_folds), [fold.truth.size for fold in self.folds]),
        )

    def fit(self, candidate: Candidate, fold: int | None) -> Imputer:
        if fold is None:
            return clone(candidate.estimator).fit(self.samples.platforms)
        model = clone(candidate.estimator).fit(self.folds[fold].samples.platforms)
        self._fitted[id(candidate.estimator), fold] = model
        return model

    def predict(self, models: list[Imputer], fold: int) -> np.ndarray:
        hidden = self.folds[fold]
        truth = hidden.pattern(hidden.truth).ravel()
        patterns = [hidden.pattern(hidden.fills(model, len(hidden.truth))) for model in models]
        fills = np.column_stack([pattern.ravel() for pattern in patterns])
        # With its slope on the truth, a pattern's squared error is 1 less its squared correlation.
        return fills * (truth @ fills / len(truth)).clip(0)

    def blended_fills(self, weighted: Sequence[tuple[Candidate, float]]) -> list[np.ndarray]:
        """For each fold, the `Fold.fills` of a blend of validated candidates."""
        blended = []
        for index, fold in enumerate(self.folds):
            fills = []
            for candidate, weight in weighted:
                model = self._fitted.get((id(candidate.estimator), index))
                fills.append(weight * fold.fills(model or self.fit(candidate, index)))
            blended.append(np.stack(fills).sum(axis=0))
        return blended


class AlignmentBlend(StackingImputer):
    """It weights the ways of aligning a query, by the genes that `HiddenGenes` hides.

    Parameters
    ----------
    candidates, time_budget, n_jobs, progress
        As for `StackingImputer`.
    transport : Transported, optional
        None leaves measure consistency out.
    screen_transport : bool
        Try it only where it may help.

    Attributes
    ----------
    hidden_fills_ : list of array
        As `HiddenGenes.blended_fills`.
    """

    domain = DOMAIN

    def __init__(
        self,
        candidates: Sequence[str | Imputer] = ("default",),
        transport: Transported | None = None,
        *,
        screen_transport: bool = True,
        time_budget: float | None = None,
        n_jobs: int | None = None,
        progress: bool = True,
    ) -> None:
        super().__init__(candidates, time_budget=time_budget, n_jobs=n_jobs, progress=progress)
        self.transport = transport
        self.screen_transport = screen_transport

    def fit(self, X: HiddenGenes, y: None = None) -> Self:
        candidates = self.named_candidates()
        stack = self.stack(X, candidates)
        self.stack_ = stack.kept()
        # The engine would report the transport's gain over its control as that of a network.
        self.report_ = replace(stack.report, network_gain=None, blend_gain=None)
        weights = stack.model_weights[0].tolist()
        kept = [candidates[name] for name in stack.models]
        self.hidden_fills_ = X.blended_fills(list(zip(kept, weights, strict=True)))
        return self

    def transform(self, X: np.ndarray) -> list[np.ndarray]:
        """The directions of query cells under each alignment that earned a weight."""
        return [model.transform(X) for model in self.stack_.models.values()]

    def named_candidates(
        self, builtin: Mapping[str, Imputer] | None = None
    ) -> dict[str, Candidate]:
        """Those in `builtin` come after the domain's own."""
        ours: dict[str, Imputer] = {
            "z-scores": ZScores(),
            "matched-scale": MatchedScale(),
            "mutual-neighbours": MutualNeighbours(),
        }
        if self.transport:
            ours["transported"] = self.transport
        candidates = super().named_candidates({**ours, **(builtin or {})})
        if self.transport and self.screen_transport and "transported" not in self.candidates:
            screened = Candidate(self.transport, screened=True, control="mutual-neighbours")
            candidates |= {"transported": screened} if "transported" in candidates else {}
        return candidates
