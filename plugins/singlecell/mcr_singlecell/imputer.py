"""A model of one modality from another, which can be saved and applied to new cells."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from anndata import AnnData
from sklearn.utils.validation import check_is_fitted

from mcr_core import (
    Imputer,
    MCRError,
    MCRWarning,
    Report,
    Stack,
    StackingImputer,
    generator,
    require,
)
from mcr_singlecell import lazy, panels
from mcr_singlecell.auto.method import ReducedBlend
from mcr_singlecell.data.cells import MatchedCells, distinct_modalities
from mcr_singlecell.data.design import Design
from mcr_singlecell.data.finding import Data, Finder, Layer
from mcr_singlecell.data.naming import Names, as_list, kind_named
from mcr_singlecell.data.sampling import sampled
from mcr_singlecell.data.stores import with_tables
from mcr_singlecell.data.writing import Output
from mcr_singlecell.imputation import Imputation
from mcr_singlecell.model import TargetModel, summarise, with_features
from mcr_singlecell.mosaic import SharedEmbedding, embed, fit_embedding
from mcr_singlecell.reference.fitting import ReferenceFit
from mcr_singlecell.reference.model import ReferenceModel
from mcr_singlecell.reference.pair import QueryAndReference, Reference
from mcr_singlecell.settings import (
    DEFAULT_WEIGHTS,
    DISCREPANCY,
    STOPPER,
    alignment_blend,
    cell_blend,
    check_settings,
)

if TYPE_CHECKING:
    from mcr_core import Discrepancy, Predictor, Stopper


class CellImputer(Imputer, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Learn missing modalities from paired and unpaired cells, or from a reference of other cells.

    Parameters
    ----------
    source, target : str or list of str, optional
        Names of modalities. By default every one that some cells lack is a target, the scarcest
        first, and is filled from all the others. "multivi" has one source and one target. With a
        reference, the source is a modality of the query, and the targets are the reference's.
    method : {"auto", "multivi"}
        A blend of regressions between principal components, or MultiVI with measure consistency.
    layer : str or dict, optional
        The layer that holds counts, or a layer for each modality by name.
    batch_key : str, optional
        A column of any `obs`. With a reference, it tells the query's sections apart.
    covariate_keys : list of str
        Columns of any `obs`. Numeric ones are taken as continuous.
    kinds : dict, optional
        "rna", "atac", "protein" or "continuous", for a modality whose name and values do not tell.
    candidates, time_budget, n_jobs, progress, random_state
        As for `mcr_core.StackingImputer`. The budget does not count reading and reducing the
        counts. "multivi" takes no candidates, stops training at the budget, and ignores `n_jobs`.
    predictor : str or Predictor, optional
        The blend's network, for "auto".
    discrepancy, stopper : str or instance
        The distance that measure consistency lowers, and the rule that ends training.
    weight : float, optional
        Of the penalty of measure consistency. 0 turns it off, and with it the transport onto cells
        that have the target alone. "auto" tries the network and its penalty only where they may
        help, unless you give a weight above 0, a predictor, or another discrepancy or stopper.
        "multivi" trains a second time without the penalty, to report what that bought.
    max_epochs : int, optional
        For "multivi". By default 50, and fewer above 10,000 cells.
    device : str
        "auto", "cpu", "cuda" or "cuda:N".

    Attributes
    ----------
    targets_ : list of str
        The modalities that it imputes.
    error_ : float
        The RMSE to expect in the first target, in the fit's cells that lack it: of log1p counts, or
        of open and closed for peaks.
    report_ : mcr_core.Report
        The blend's weights, and each feature's error on that scale. The candidates' own errors
        and the gains from measure consistency are those of the reduced target.
    fitted_ : object
        The first target's model. Its `settings` are what `tl.impute` records in `uns`.

    Examples
    --------
    >>> from mcr_singlecell import simulate
    >>> cells = simulate(n_cells=100, n_paired=60)
    >>> imputer = CellImputer("rna", "protein", candidates=["regression"]).fit(cells)
    >>> lower, upper = imputer.predict_interval(cells, coverage=0.8)
    >>> imputer.transform(cells).shape, bool((lower.X < upper.X)[60:].all())
    ((100, 12), True)
    """

    example_shape = None
    domains = ()  # It takes no array, so it is no candidate.
    models_: list[TargetModel]
    embedding_: SharedEmbedding | None

    def __init__(
        self,
        source: Names = None,
        target: Names = None,
        method: str = "auto",
        *,
        layer: Layer = None,
        batch_key: str | None = None,
        covariate_keys: Sequence[str] = (),
        kinds: Mapping[str, str] | None = None,
        candidates: Sequence[str | Imputer] = ("default",),
        predictor: str | Predictor | None = None,
        discrepancy: str | Discrepancy = DISCREPANCY,
        stopper: str | Stopper = STOPPER,
        weight: float | None = None,
        max_epochs: int | None = None,
        device: str = "auto",
        time_budget: float | None = None,
        n_jobs: int | None = None,
        progress: bool = True,
        random_state: int | None = 0,
    ) -> None:
        self.source = source
        self.target = target
        self.method = method
        self.layer = layer
        self.batch_key = batch_key
        self.covariate_keys = covariate_keys
        self.kinds = kinds
        self.candidates = candidates
        self.predictor = predictor
        self.discrepancy = discrepancy
        self.stopper = stopper
        self.weight = weight
        self.max_epochs = max_epochs
        self.device = device
        self.time_budget = time_budget
        self.n_jobs = n_jobs
        self.progress = progress
        self.random_state = random_state

    def fit(
        self,
        X: Data,
        y: AnnData | None = None,
        *,
        reference: Data | None = None,
        annotation: str | os.PathLike[str] | None = None,
        label_key: str | None = None,
    ) -> Self:
        """Learn from raw counts, or from continuous values.

        Parameters
        ----------
        X : MuData or AnnData
            With Dask arrays, a sample of the cells is learned from, and results are lazy.
        y : AnnData, optional
            The other modality, if it is not in X.
        reference : MuData or AnnData, optional
            Other cells, which share some genes with X. What only they have is imputed in X.
        annotation : path-like, optional
            A GTF, GFF3 or BED file of genes, if X or the reference has peaks in place of genes.
        label_key : str, optional
            A column of the reference's `obs`, whose labels the results carry over.
        """
        given = Reference.given(reference, annotation, label_key)
        if given:
            return self._learn_reference(self._find_pair(with_tables(X), y, given))
        by_target = self._find_training_cells(with_tables(X), with_tables(y))
        return self._learn(self._prepare(by_target))

    def transform(
        self,
        X: Data,
        other: AnnData | None = None,
        *,
        target: str | None = None,
        layer: Layer = None,
        features: Sequence[str] | None = None,
        output: Output | None = None,
    ) -> AnnData:
        """The target for every source cell, from its source alone.

        Parameters
        ----------
        X, other : MuData or AnnData
            As for `fit`, but the source is enough. Features are matched by name.
        target : str, optional
            One of `targets_`; by default the first whose source is in the data.
        layer : str or dict, optional
            By default the one used in fitting, if the data have it.
        features : list of str, optional
            The target's features to impute; by default all.
        output : path-like, optional
            An h5ad file or a .zarr store to stream the values to. The result is backed by it.

        Returns
        -------
        AnnData
            Peaks are probabilities of being seen open; proteins and genes are typical counts.
        """
        _, imputation = self._predict(X, other, target, layer, features, output=output)
        return imputation.result(output)

    def fit_transform(self, X: Data, y: AnnData | None = None, **arguments: Any) -> AnnData:
        """`fit` with these arguments, and then `transform` the same cells."""
        return self.fit(X, y, **arguments).transform(X, y)

    def embed_reference(self, reference: Data, *, layer: Layer = None) -> pd.DataFrame:
        """The reference's cells by name, in the embedding that results have as `obsm["X_mcr"]`.

        Parameters
        ----------
        reference : MuData or AnnData
            That of `fit`, or more cells of its study.
        layer : str or dict, optional
            As for `transform`.
        """
        if not isinstance(self.fitted_, ReferenceModel):
            raise MCRError("This model was fitted without a reference. Give one to `fit`.")
        return self.fitted_.embed_reference(with_tables(reference), layer)

    def sample(
        self,
        X: Data,
        n_draws: int = 10,
        *,
        random_state: int | None = None,
        other: AnnData | None = None,
        target: str | None = None,
        layer: Layer = None,
        features: Sequence[str] | None = None,
    ) -> list[AnnData]:
        """Independently completed copies of the target, for analyses that need its true spread.

        Parameters
        ----------
        X, other, target, layer, features
            As for `transform`.
        n_draws : int
        random_state : int, optional
            The same model gives the same draws, unless this asks for others.

        Returns
        -------
        list of AnnData
            Like that of `transform`, with whole counts, or 0 and 1 for peaks. Measured values
            are kept.
        """
        StackingImputer.check_request(n_draws)
        model, imputation = self._predict(X, other, target, layer, features, copies=n_draws)
        model.check_errors()
        return imputation.draws(
            n_draws, model.seed if random_state is None else _seed(random_state)
        )

    def predict_interval(
        self,
        X: Data,
        coverage: float = 0.9,
        *,
        other: AnnData | None = None,
        target: str | None = None,
        layer: Layer = None,
        features: Sequence[str] | None = None,
    ) -> tuple[AnnData, AnnData]:
        """Limits on what would be measured in each cell, which widen as `predict_error` grows.

        Parameters
        ----------
        X, other, target, layer, features
            As for `transform`.
        coverage : float
            The share of measured values to hold. Peaks are open or closed, so theirs hold more.

        Returns
        -------
        lower, upper : AnnData
            Like that of `transform`, and in its units. A measured value is its own limits.
        """
        StackingImputer.check_request(coverage=coverage)
        model, imputation = self._predict(X, other, target, layer, features, copies=2)
        model.check_errors()
        lower, upper = imputation.limits(coverage)
        return lower, upper

    def predict_error(
        self,
        X: Data,
        *,
        log1p: bool = False,
        other: AnnData | None = None,
        target: str | None = None,
        layer: Layer = None,
        features: Sequence[str] | None = None,
    ) -> AnnData:
        """The RMSE to expect in each value, which grows as cells differ from the paired ones.

        Parameters
        ----------
        X, other, target, layer, features
            As for `transform`.
        log1p : bool
            For counts, give the error of their log1p, as `error_` does. A few large counts decide
            an RMSE of the counts themselves, so this one is the more exact.

        Returns
        -------
        AnnData
            Like that of `transform`, and in its units. It is 0 for a measured value, and NaN for a
            cell with no source.
        """
        model, imputation = self._predict(X, other, target, layer, features, copies=1)
        model.check_errors()
        return imputation.errors(log1p)[0]

    def summary(self) -> str:
        """The error to expect in each target, and the methods that were used, in a few lines."""
        check_is_fitted(self)
        return summarise(self.models_)

    @property
    def targets_(self) -> list[str]:
        check_is_fitted(self)
        return [model.target_name for model in self.models_]

    @property
    def fitted_(self) -> TargetModel:
        check_is_fitted(self)
        return self.models_[0]

    @property
    def error_(self) -> float:
        return self.fitted_.settings.get("rmse", math.nan)

    @property
    def report_(self) -> Report:
        return self.fitted_.report

    @property
    def stack_(self) -> Stack:
        return self.fitted_.stack

    def _held_data(self) -> str:
        return "the values of some cells"

    def _find_training_cells(self, data: Data, other: AnnData | None) -> list[MatchedCells]:
        """The cells of each target. A further target that nobody named may be left out."""
        check_settings(self.get_params(deep=False), has_reference=False)
        finder = Finder(self.source, self.target, self.layer, self.kinds)
        keys = self.batch_key, self.covariate_keys
        if self.method == "multivi":
            require(len(as_list(self.target)) <= 1, "target", self.target, "one name for 'multivi'")
            return [MatchedCells.of_two_counted(finder, data, other, *keys)]
        by_target: list[MatchedCells] = []
        for sources, target in finder.directions(finder.modalities(data, other)):
            try:
                cells = MatchedCells.for_training(data, sources, target, *keys)
                cells.checked_target()
            except MCRError as error:
                if self.target or not by_target:
                    raise
                warnings.warn(f"{target.name} is not filled. {error}", MCRWarning, stacklevel=3)
            else:
                by_target.append(cells)
        for modality in distinct_modalities(by_target):
            modality.suggest_counts()
        return by_target

    def _find_pair(
        self, data: Data, other: AnnData | None, reference: Reference
    ) -> QueryAndReference:
        check_settings(self.get_params(deep=False), has_reference=True)
        finder = Finder(self.source, self.target, self.layer, self.kinds)
        return QueryAndReference.find(finder, data, other, reference, self.batch_key)

    def _learn_reference(self, pair: QueryAndReference) -> Self:
        settings = self.get_params(deep=False)
        rng = generator(self.random_state)
        fit = ReferenceFit(pair, alignment_blend(settings), self.batch_key, rng)
        self.models_ = list(fit.models(settings))
        self.embedding_ = None
        return self

    def _prepare(self, by_target: Sequence[MatchedCells]) -> list[MatchedCells]:
        """Bring the cells into memory, by sampling if need be, and fill the gaps in panels."""
        samples = sampled(by_target, self.batch_key, self.random_state)
        return [self._complete_panels(cells) for cells in samples]

    def _complete_panels(self, cells: MatchedCells) -> MatchedCells:
        return panels.complete(cells, self.batch_key) if self.method == "auto" else cells

    def _learn(self, by_target: Sequence[MatchedCells]) -> Self:
        """Fit a model for each target, from cells that are prepared."""
        rng = generator(self.random_state)
        self.models_ = [self._learn_target(cells, rng) for cells in by_target]
        self.embedding_ = None
        if self.method == "auto":
            self.embedding_ = fit_embedding(by_target, self.models_, rng)
        return self

    def _learn_target(
        self, cells: MatchedCells, rng: np.random.Generator, is_reported: bool = True
    ) -> TargetModel:
        """A model whose summary nobody reads needs no second MultiVI to be compared with."""
        target = cells.checked_target()
        design = Design.of(cells.obs, self.batch_key)
        if cells.n_empty_in_target:
            warnings.warn(
                f"{cells.n_empty_in_target:,} cells have no count in {target.name}. They are taken "
                "as not measured there: their values are imputed, and are not learned from.",
                MCRWarning,
                stacklevel=5,
            )
        weight = DEFAULT_WEIGHTS[self.method] if self.weight is None else self.weight
        weight = cells.usable_weight(weight)
        settings = {**self.get_params(deep=False), "weight": weight}
        if self.method == "multivi":
            from mcr_singlecell.multivi.training import fit_multivi  # scvi-tools is slow to import.

            return fit_multivi(cells, design, settings, rng, with_control=is_reported)
        method = ReducedBlend(cell_blend(self.get_params(deep=False), weight), self.batch_key)
        held_out = method.fit_and_validate(cells, rng)
        return TargetModel.of(method, held_out, cells, design, settings, rng)

    def _models_for(self, data: Data, other: AnnData | None, targets: Names) -> list[TargetModel]:
        """The models of these targets; with none named, those whose source is in the data."""
        check_is_fitted(self)
        if as_list(targets):
            return [self._model_of(name) for name in as_list(targets)]
        readable = [model for model in self.models_ if model.reader.can_read(data, other)]
        return readable or self.models_[:1]

    def _model_of(self, target: str) -> TargetModel:
        """By the target's name, or else by its kind."""
        found = [model for model in self.models_ if model.target_name == target]
        found += [model for model in self.models_ if model.reader.target.kind == kind_named(target)]
        require(bool(found), "target", target, f"one that was fitted: {', '.join(self.targets_)}")
        return found[0]

    def _predict(
        self,
        data: Data,
        other: AnnData | None,
        target: str | None,
        layer: Layer,
        features: Sequence[str] | None,
        output: Output | None = None,
        copies: int | None = None,
    ) -> tuple[TargetModel, Imputation | lazy.LazyImputation]:
        """`output` and `copies` say how much room the result will need."""
        data = with_tables(data)
        other = with_tables(other)
        model = with_features(self._models_for(data, other, target), features)[0]
        cells = model.reader.read(data, other, layer)
        if lazy.suits(cells, output):
            columns = model.reader.columns(features)
            return model, lazy.plan(model, self.embedding_, cells, columns, self.progress)
        imputation = model.predict(cells, self.progress, features, output, copies)
        embed([imputation], self.embedding_)
        return model, imputation


def _seed(random_state: int) -> int:
    """A whole number, from any kind of `random_state` that scikit-learn takes."""
    rng = generator(random_state)
    return int(random_state if isinstance(random_state, Integral) else rng.integers(2**31))
