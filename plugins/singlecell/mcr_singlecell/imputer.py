"""A model of one modality from another, which can be saved and applied to new cells."""

from __future__ import annotations

import math
import os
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
from mcr_singlecell.auto.model import AutoModel
from mcr_singlecell.data.cells import Cells, Design
from mcr_singlecell.data.finding import Data, Finder, Layer
from mcr_singlecell.data.writing import Output
from mcr_singlecell.model import CrossModalModel, columns_of, load_imputer, recorded
from mcr_singlecell.multivi import trained  # also registers its stored classes, for `load`

if TYPE_CHECKING:
    from mcr_core import Discrepancy, Predictor, Stopper

WEIGHTS = {"auto": 0.03, "multivi": trained.WEIGHT}
DISCREPANCY, STOPPER = "core:sinkhorn", "core:validation"
PARTS = {"predictor": None, "discrepancy": DISCREPANCY, "stopper": STOPPER}


class CellImputer(Imputer, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Learn a target modality from a source, from the cells that have both.

    Parameters
    ----------
    source, target : str, optional
        Names of modalities. With two, the one that fewer cells have is the target.
    method : {"auto", "multivi"}
        The core's blend between reduced spaces, or MultiVI with MCR.
    layer : str or dict, optional
        The layer that holds counts, or a layer for each modality by name.
    batch_key : str, optional
        A column of any `obs`.
    covariate_keys : list of str
        Columns of any `obs`. Numeric ones are taken as continuous.
    kinds : dict, optional
        "rna", "atac" or "protein", for a modality whose name and features do not tell.
    candidates, time_budget, n_jobs, progress, random_state
        As for `mcr_core.StackingImputer`. The budget does not count reading and reducing the
        counts. "multivi" takes no candidates, stops training at the budget, and ignores `n_jobs`.
    predictor : str or Predictor, optional
        The blend's network, for "auto".
    discrepancy, stopper : str or instance
        Of the MCR penalty, and of training.
    weight : float, optional
        Of the MCR penalty. "auto" tries the network and its penalty only where they may pay,
        unless a weight above 0, a predictor, or another discrepancy or stopper is given.
    max_epochs : int, optional
        For "multivi". By default 50, and fewer above 10,000 cells.
    device : str
        "auto", "cpu", "cuda" or "cuda:N".

    Attributes
    ----------
    error_ : float
        The RMSE to expect over all features: of log1p counts, or of open and closed for peaks.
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
        source: str | None = None,
        target: str | None = None,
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
        """Learn from raw counts.

        Parameters
        ----------
        X : MuData or AnnData
        y : AnnData, optional
            The other modality, if it is not in X.
        """
        return self._learn(self._find(X, y))

    def transform(
        self,
        X: Data,
        other: AnnData | None = None,
        *,
        layer: Layer = None,
        features: Sequence[str] | None = None,
        output: Output | None = None,
    ) -> AnnData:
        """The target for every source cell, from its source alone.

        Parameters
        ----------
        X, other : MuData or AnnData
            As for `fit`, but the source is enough. Features are matched by name.
        layer : str or dict, optional
            By default the one used in fitting, if the data have it.
        features : list of str, optional
            The target's features to impute; by default all.
        output : path-like, optional
            An h5ad file to stream the values to. The result is backed by it.

        Returns
        -------
        AnnData
            Peaks are probabilities of being seen open; proteins and genes are typical counts.
        """
        imputation = self._model.predict(
            X, other, layer=layer, features=features, output=output, progress=self.progress
        )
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
        layer: Layer = None,
        features: Sequence[str] | None = None,
    ) -> list[AnnData]:
        """Independently completed copies of the target, for analyses that need its true spread.

        Parameters
        ----------
        X, other, layer, features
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
        uncertainty = self._model.checked_uncertainty()
        rng = generator(uncertainty.seed if random_state is None else random_state)
        imputation = self._model.predict(
            X, other, layer=layer, features=features, copies=n_draws, progress=self.progress
        )
        return imputation.draws(uncertainty, n_draws, rng)

    def predict_interval(
        self,
        X: Data,
        coverage: float = 0.9,
        *,
        other: AnnData | None = None,
        layer: Layer = None,
        features: Sequence[str] | None = None,
    ) -> tuple[AnnData, AnnData]:
        """Limits on what would be measured in each cell, if it is like the paired cells.

        Parameters
        ----------
        X, other, layer, features
            As for `transform`.
        coverage : float
            The share of measured values to hold. Peaks are open or closed, so theirs hold more.

        Returns
        -------
        lower, upper : AnnData
            Like that of `transform`, and in its units. A measured value is its own limits.
        """
        StackingImputer.check_request(coverage=coverage)
        uncertainty = self._model.checked_uncertainty()
        imputation = self._model.predict(
            X, other, layer=layer, features=features, copies=2, progress=self.progress
        )
        lower, upper = imputation.limits(uncertainty, coverage)
        return lower, upper

    def summary(self) -> str:
        """The error to expect, the blend's weights and what MCR added, in a few lines."""
        return self._model.summary()

    @property
    def error_(self) -> float:
        return self._model.settings.get("rmse", math.nan)

    @property
    def report_(self) -> Report:
        return self._model.report

    @property
    def _model(self) -> CrossModalModel:
        check_is_fitted(self)
        return self.fitted_

    def _prepare(
        self,
        data: Data,
        other: AnnData | None,
        model: CellImputer | str | os.PathLike[str] | None,
        features: Sequence[str] | None,
    ) -> tuple[CellImputer, Cells, str, np.ndarray]:
        """The imputer to use, which is `model` if given; the cells; the target's name; columns."""
        if model is None:
            cells = self._find(data, other)
            target = cells.checked_target()
            return self, cells, target.name, columns_of(features, target.var.index, target.name)
        imputer = load_imputer(model) if isinstance(model, str | os.PathLike) else model
        require(hasattr(imputer, "fitted_"), "model", model, "a fitted CellImputer, or its path")
        fitted, usual = imputer.fitted_, recorded(CellImputer().get_params())
        # A fitted model has its own settings, so others must not be dropped in silence.
        for name, value in recorded(self.get_params(deep=False)).items():
            if name != "layer" and value not in (usual.get(name), fitted.settings.get(name)):
                raise MCRError(
                    f"The model is already fitted, so {name}={value!r} cannot apply. Drop it."
                )
        cells = fitted.find(data, other, self.layer)
        return imputer, cells, (cells.target or fitted.target).name, fitted.columns(features)

    def _find(self, data: Data, other: AnnData | None) -> Cells:
        self._check_settings()
        finder = Finder(self.source, self.target, self.layer, self.kinds)
        return Cells.find(finder, data, other, self.batch_key, self.covariate_keys)

    def _learn(self, cells: Cells) -> Self:
        target, design = cells.checked_target(), Design.of(cells.obs, self.batch_key)
        if cells.n_empty_in_target:
            warnings.warn(
                f"{cells.n_empty_in_target:,} cells have no count in {target.name}. They are taken "
                "as not measured there: they are imputed, and the model does not learn from it.",
                MCRWarning,
                stacklevel=3,
            )
        weight = cells.usable_weight(WEIGHTS[self.method] if self.weight is None else self.weight)
        settings = {**self.get_params(deep=False), "weight": weight}
        rng = generator(self.random_state)
        if self.method == "auto":
            blend = self._blend(weight).set_params(random_state=int(rng.integers(2**31)))
            with progress_bar(3, self.progress) as show:
                model, held_out = AutoModel.fit(cells, design, blend, rng, show)
            self.fitted_ = CrossModalModel.of(model, held_out, cells, design, settings, rng)
        else:
            from mcr_singlecell.multivi.training import fit_multivi

            self.fitted_ = fit_multivi(cells, design, settings, rng)
        return self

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

            gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
            devices = ["auto", "cpu", *(["cuda", *gpus] if gpus else [])]
            require(self.device in devices, "device", self.device, f"one of {', '.join(devices)}")
