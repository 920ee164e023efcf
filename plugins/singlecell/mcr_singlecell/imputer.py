"""A model of one modality from another, which can be saved and applied to new cells."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from anndata import AnnData
from sklearn.utils.validation import check_is_fitted

from mcr_core import (
    BlendImputer,
    Imputer,
    MCRError,
    MCRImputer,
    MCRWarning,
    Report,
    StackingImputer,
    create,
    generator,
    progress_bar,
    require,
)
from mcr_singlecell import lazy, panels
from mcr_singlecell.auto.model import AutoModel
from mcr_singlecell.data.cells import Cells, Design
from mcr_singlecell.data.finding import Data, Finder, Layer, Names, as_list, kind_named
from mcr_singlecell.data.sampling import sampled
from mcr_singlecell.data.stores import with_tables
from mcr_singlecell.data.writing import Output
from mcr_singlecell.imputation import Imputation
from mcr_singlecell.model import CrossModalModel, summarise
from mcr_singlecell.mosaic import MosaicEmbedding, embed
from mcr_singlecell.multivi import trained  # also registers its stored classes, for `load`

if TYPE_CHECKING:
    from mcr_core import Discrepancy, Predictor, Stopper

WEIGHTS = {"auto": 0.03, "multivi": trained.WEIGHT}
DISCREPANCY, STOPPER = "core:sinkhorn", "core:validation"
PARTS = {"predictor": None, "discrepancy": DISCREPANCY, "stopper": STOPPER}


class CellImputer(Imputer, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Learn missing modalities from the cells that have several, and from those that have one.

    Parameters
    ----------
    source, target : str or list of str, optional
        Names of modalities. By default every one that some cells lack is a target, the scarcest
        first, and is filled from all the others. "multivi" has one source and one target.
    method : {"auto", "multivi"}
        The core's blend between reduced spaces, or MultiVI with MCR.
    layer : str or dict, optional
        The layer that holds counts, or a layer for each modality by name.
    batch_key : str, optional
        A column of any `obs`.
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
        Of the MCR penalty, and of training.
    weight : float, optional
        Of the MCR penalty; 0 also leaves out the transport onto cells with the target alone.
        "auto" tries the network and its penalty only where they may pay, unless a weight above 0, a
        predictor, or another discrepancy or stopper is given.
    max_epochs : int, optional
        For "multivi". By default 50, and fewer above 10,000 cells.
    device : str
        "auto", "cpu", "cuda" or "cuda:N".

    Attributes
    ----------
    targets_ : list of str
    error_ : float
        The RMSE to expect in the first target: of log1p counts, or of open and closed for peaks.
    report_ : mcr_core.Report
        The blend's weights, and each feature's error on that scale. The candidates' own errors
        and MCR's gains are those of the reduced target.
    fitted_ : object
        The model. Its `settings` are what `tl.impute` records in `uns`.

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
    domains = ()  # it takes no array, so it is no candidate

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
        candidates: Sequence[str | Any] = ("default",),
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

    def fit(self, X: Data, y: AnnData | None = None) -> Self:
        """Learn from raw counts, or from continuous values.

        Parameters
        ----------
        X : MuData or AnnData
            With Dask arrays, a sample of the cells is learned from, and results are lazy.
        y : AnnData, optional
            The other modality, if it is not in X.
        """
        return self._learn(self._prepared(self._find(with_tables(X), with_tables(y))))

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

    def fit_transform(self, X: Data, y: AnnData | None = None) -> AnnData:
        """`fit`, and then `transform` the same cells."""
        return self.fit(X, y).transform(X, y)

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
        uncertainty = model.checked_uncertainty()
        return imputation.draws(uncertainty, n_draws, uncertainty.checked_seed(random_state))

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
        """Limits on what would be measured in each cell, if it is like the paired cells.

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
        lower, upper = imputation.limits(model.checked_uncertainty(), coverage)
        return lower, upper

    def summary(self) -> str:
        """The error to expect, the blend's weights and what MCR added, in a few lines."""
        return summarise(self._models)

    @property
    def targets_(self) -> list[str]:
        return [model.target.name for model in self._models]

    @property
    def error_(self) -> float:
        return self._models[0].settings.get("rmse", math.nan)

    @property
    def report_(self) -> Report:
        return self._models[0].report

    @property
    def _models(self) -> list[CrossModalModel]:
        check_is_fitted(self)
        return [self.fitted_, *getattr(self, "others_", ())]  # format 1 has one

    def _held_data(self) -> str:
        return "the values of some cells"

    def _applicable(
        self, data: Data, other: AnnData | None, targets: Names
    ) -> list[CrossModalModel]:
        """The models of these targets, or else those whose source is in the data."""
        models, chosen = self._models, []
        for name in as_list(targets):
            own = [m for m in models if name == m.target.name or kind_named(name) == m.target.kind]
            require(bool(own), "target", name, f"one that was fitted: {', '.join(self.targets_)}")
            chosen.append(min(own, key=lambda model: model.target.name != name))
        return chosen or [model for model in models if model.reads(data, other)] or models[:1]

    def _predict(
        self,
        data: Data,
        other: AnnData | None,
        target: str | None,
        layer: Layer,
        features: Sequence[str] | None,
        output: Output | None = None,
        copies: int | None = None,
    ) -> tuple[CrossModalModel, Imputation | lazy.LazyImputation]:
        data, other = with_tables(data), with_tables(other)
        model = self._applicable(data, other, target)[0]
        cells, joint = model.find(data, other, layer), self._embedding
        if lazy.suits(cells, output):
            return model, lazy.plan(model, joint, cells, model.columns(features), self.progress)
        embed([imputation := model.predict(cells, self.progress, features, output, copies)], joint)
        return model, imputation

    @property
    def _embedding(self) -> MosaicEmbedding | None:
        return getattr(self, "embedding_", None)  # format 1 has none

    def _find(self, data: Data, other: AnnData | None) -> list[Cells]:
        """The cells of each target."""
        self._check_settings()
        finder = Finder(self.source, self.target, self.layer, self.kinds)
        keys = self.batch_key, self.covariate_keys
        if self.method == "multivi":
            require(len(as_list(self.target)) <= 1, "target", self.target, "one name for 'multivi'")
            return [Cells.find(finder, data, other, *keys)]
        jobs: list[Cells] = []
        for sources, target in finder.directions(finder.modalities(data, other)):
            try:
                (cells := Cells.checked(data, sources, target, *keys)).checked_target()
                jobs.append(cells)
            except MCRError as error:
                if self.target or not jobs:
                    raise
                warnings.warn(f"{target.name} is not filled. {error}", MCRWarning, stacklevel=3)
        for modality in dict.fromkeys(m for cells in jobs for m in cells.modalities):
            modality.suggest_counts()
        return jobs

    def _prepared(self, jobs: Sequence[Cells]) -> list[Cells]:
        return list(map(self._completed, sampled(jobs, self.batch_key, self.random_state)))

    def _completed(self, cells: Cells) -> Cells:
        return panels.complete(cells, self.batch_key) if self.method == "auto" else cells

    def _learn(self, jobs: Sequence[Cells]) -> Self:
        """From cells whose panels are complete."""
        rng = generator(self.random_state)
        self.fitted_, *self.others_ = models = [self._learn_target(cells, rng) for cells in jobs]
        self.embedding_ = MosaicEmbedding.fit(jobs, models, rng) if self.method == "auto" else None
        return self

    def _learn_target(self, cells: Cells, rng: np.random.Generator) -> CrossModalModel:
        target, design = cells.checked_target(), Design.of(cells.obs, self.batch_key)
        if cells.n_empty_in_target:
            warnings.warn(
                f"{cells.n_empty_in_target:,} cells have no count in {target.name}. They are taken "
                "as not measured there: they are imputed, and the model does not learn from it.",
                MCRWarning,
                stacklevel=5,
            )
        weight = cells.usable_weight(WEIGHTS[self.method] if self.weight is None else self.weight)
        settings = {**self.get_params(deep=False), "weight": weight}
        if self.method == "multivi":
            from mcr_singlecell.multivi.training import fit_multivi

            return fit_multivi(cells, design, settings, rng)
        blend = self._blend(weight).set_params(random_state=int(rng.integers(2**31)))
        with progress_bar(3, self.progress) as show:
            model, held_out = AutoModel.fit(cells, design, blend, rng, show)
        return CrossModalModel.of(model, held_out, cells, design, settings, rng)

    def _blend(self, weight: float) -> BlendImputer:
        parts = self.predictor or "core:mlp", self.discrepancy, self.stopper
        asked = any(getattr(self, kind) != usual for kind, usual in PARTS.items())
        return BlendImputer(
            self.candidates,
            MCRImputer(*parts, weight, device=self.device),
            screen_network=not (self.weight or asked),
            domain="cells",
            time_budget=self.time_budget,
            n_jobs=self.n_jobs,
            progress=self.progress,
        )

    def _check_settings(self) -> None:
        """Before any data are read. With the defaults, this does not load torch."""
        require(self.method in WEIGHTS, "method", self.method, "'auto' or 'multivi'")
        require(0 <= (self.weight or 0) < math.inf, "weight", self.weight, "a number from 0 up")
        blend = self._blend(0)
        _ = blend.seconds, blend.named_candidates()  # each refuses a bad setting
        if self.method == "auto":
            require(self.max_epochs is None, "max_epochs", self.max_epochs, "None for 'auto'")
        else:
            require(self.predictor is None, "predictor", self.predictor, "None for 'multivi'")
            valid = list(self.candidates) == ["default"]
            require(valid, "candidates", self.candidates, "left out for 'multivi', which is alone")
            epochs = 1 if self.max_epochs is None else self.max_epochs
            valid = isinstance(epochs, Integral) and epochs >= 1
            require(valid, "max_epochs", epochs, "a whole number from 1 up")
        for kind, usual in PARTS.items():
            if getattr(self, kind) != usual:
                create(kind, getattr(self, kind))
        if self.device not in ("auto", "cpu"):
            import torch

            count = torch.cuda.device_count() if torch.cuda.is_available() else 0
            gpus = [f"cuda:{index}" for index in range(count)]
            devices = ["auto", "cpu", *(["cuda", *gpus] if gpus else [])]
            require(self.device in devices, "device", self.device, f"one of {', '.join(devices)}")
