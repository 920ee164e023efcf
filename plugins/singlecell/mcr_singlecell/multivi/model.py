"""scvi-tools' MULTIVI, trained with measure consistency regularization."""

import copy
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from anndata import AnnData
from lightning import Callback
from mudata import MuData
from scvi.model import MULTIVI

from mcr_core import (
    Discrepancy,
    MCRError,
    Stopper,
    atomic_path,
    create,
    generator,
    progress_bar,
    require,
    torch_seed,
)
from mcr_singlecell.data.cells import Cells, Design
from mcr_singlecell.data.finding import Data, Finder, Layer, pick
from mcr_singlecell.data.writing import quiet_mudata
from mcr_singlecell.model import CrossModalModel, load_imputer
from mcr_singlecell.multivi import registry
from mcr_singlecell.multivi.covariates import Covariates
from mcr_singlecell.multivi.module import Module
from mcr_singlecell.multivi.padding import padded, setup_arguments
from mcr_singlecell.multivi.penalty import Penalty
from mcr_singlecell.multivi.plan import PenaltyCallback, TrainingPlan
from mcr_singlecell.multivi.resuming import Resume, described
from mcr_singlecell.multivi.trained import WEIGHT, TrainedMultiVI


class MCRMultiVI(MULTIVI):
    """MULTIVI whose training also matches the imputed cells to the paired ones.

    It is made and used like the stock model. With `weight=0` it trains to the same weights.

    Parameters
    ----------
    adata : MuData
        From `prepare`, or set up by `setup_mudata`.
    **arguments
        As for `scvi.model.MULTIVI`.

    Attributes
    ----------
    mcr_history : list of dict
        For each epoch, the loss, the distance, and what the stopper measured.
    stop_reason : str
        Why training ended.

    Examples
    --------
    >>> from mcr_singlecell import simulate
    >>> mdata = MCRMultiVI.prepare(simulate(100, 60), source="rna", target="atac")
    >>> model = MCRMultiVI(mdata)  # doctest: +SKIP
    >>> model.train(max_epochs=50)  # doctest: +SKIP
    >>> mdata["atac"].shape  # padded with zeros
    (100, 300)
    """

    _module_cls = Module
    _training_plan_cls = TrainingPlan
    _fitted: CrossModalModel | None = None
    _progress = False

    @classmethod
    def prepare(
        cls,
        data: Data,
        other: AnnData | None = None,
        *,
        source: str | None = None,
        target: str | None = None,
        layer: Layer = None,
        batch_key: str | None = None,
        covariate_keys: Sequence[str] = (),
        kinds: Mapping[str, str] | None = None,
    ) -> MuData:
        """A copy of any input of `tl.impute`, matched by name, padded with zeros, and set up.

        Parameters
        ----------
        data, other : MuData or AnnData
        source, target, layer, batch_key, covariate_keys, kinds
            As for `CellImputer`.
        """
        finder = Finder(source, target, layer, kinds)
        cells = Cells.find(finder, data, other, batch_key, covariate_keys)
        return cls._prepared(cells, Design.of(cells.obs, batch_key))

    @classmethod
    def setup_mudata(cls, mdata: MuData, **setup: Any) -> None:
        """As in MULTIVI, but it refuses cells that do not line up, and anything but counts."""
        registry.modalities(mdata, setup)
        with quiet_mudata():
            super().setup_mudata(mdata, **setup)

    def train(
        self,
        max_epochs: int = 500,
        *args: Any,
        source: str | None = None,
        target: str | None = None,
        discrepancy: str | Discrepancy = "core:sinkhorn",
        weight: float = WEIGHT,
        stopper: str | Stopper | None = None,
        progress: bool = False,
        random_state: int | None = 0,
        **settings: Any,
    ) -> None:
        """Train as MULTIVI does, with its arguments, and then calibrate the imputation.

        Parameters
        ----------
        max_epochs, *args, **settings
            As for `scvi.model.MULTIVI.train`.
        source, target : str, optional
            By default, the modalities that most and fewest cells have.
        discrepancy, stopper : str or instance
            The stopper is asked after each epoch, besides scvi-tools' own early stopping.
        weight : float
            lambda_d, against an ELBO that is summed over features.
        progress : bool
            Show MCR's progress bar, which suits `enable_progress_bar=False`.
        random_state : int, optional
            Seeds the penalty and the draws; `scvi.settings.seed` seeds the rest.
        """
        require(0 <= weight < math.inf, "weight", weight, "a number from 0 up")
        require(max_epochs >= 1, "max_epochs", max_epochs, "at least 1")
        if settings.get("enable_checkpointing"):
            raise MCRError(
                "scvi-tools' checkpoints are pickles. stopper='validation' keeps the best weights, "
                "and training inside `with mcr_core.checkpoints(folder):` can be resumed."
            )
        discrepancy = create("discrepancy", discrepancy)
        cells, design = self._cells(source, target)
        network = self.module.encoder_decoder(cells.source.kind, cells.checked_target().kind)
        weight, rng = cells.usable_weight(weight), generator(random_state)

        def penalty(training: np.ndarray) -> Penalty | None:
            parts = network, cells, Covariates.of(cells.obs, design), training, discrepancy
            return Penalty.build(*parts, weight, rng) if weight else None

        rule = create("stopper", stopper) if stopper else None
        ours = {"epochs": max_epochs, "weight": weight, "discrepancy": discrepancy, "stopper": rule}
        asked = described({**settings, **ours, "args": args, "module": self.module.arguments})
        data = [(m.kind, m.qc) for m in (cells.source, cells.checked_target())]
        resume = Resume([asked, data, cells.obs.to_dict("list"), rng.bit_generator.state])
        with progress_bar(max_epochs, progress) as show:
            callback = PenaltyCallback(penalty, rule, show)
            settings["plan_kwargs"] = {**(settings.get("plan_kwargs") or {}), "callback": callback}
            given = settings.get("callbacks") or []
            given = [given] if isinstance(given, Callback) else given
            settings["callbacks"] = [resume, *given, callback]
            super().train(max_epochs, *args, **settings)
        self.mcr_history = callback.progress.history
        self.stop_reason = callback.reason or (
            "scvi-tools stopped early."
            if len(self.mcr_history) < max_epochs
            else f"Reached the limit of {max_epochs} epochs."
        )
        model, self._held_out = TrainedMultiVI.calibrate(
            self.module, cells, design, self.validation_indices, self._scvi_state()
        )
        used = {
            "method": "multivi",
            "discrepancy": discrepancy,
            "stopper": stopper,
            "weight": weight,
        }
        self._fitted = CrossModalModel.of(model, self._held_out, cells, design, used, rng)
        self._progress = progress

    def impute(self, data: Data | None = None, **options: Any) -> AnnData:
        """The target from the source alone. Peaks are calibrated probabilities of being seen open.

        Parameters
        ----------
        data : MuData or AnnData, optional
            By default the training data. Features are matched by name.
        **options
            As for `CellImputer.transform`.
        """
        if data is None:
            setup = self.registry_["setup_args"]
            layers = {
                m.name: setup[f"{m.kind}_layer"] for m in registry.modalities(self.adata, setup)
            }
            data, options = self.adata, {"layer": layers, **options}
        fitted = self._trained()
        cells = fitted.find(data, options.pop("other", None), options.pop("layer", None))
        return fitted.predict(cells, self._progress, **options).result(options.get("output"))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file with no pickle, for `load`, `tl.impute` and `mcr singlecell`.

        Parameters
        ----------
        path : path-like
            `mcr_core.load` opens it as a `CellImputer`.
        """
        fitted = self._trained()
        settings = {"weight": fitted.settings["weight"], "progress": self._progress}
        imputer = create("imputer", "singlecell:cells", method="multivi", **settings)
        imputer.fitted_ = fitted
        imputer.save(path)

    @classmethod
    def load(cls, path: str | os.PathLike[str], mdata: MuData) -> Self:
        """Open a saved model on the CPU. No code is run.

        Parameters
        ----------
        path : path-like
        mdata : MuData
            Laid out as for training.
        """
        fitted = load_imputer(path).fitted_
        if not isinstance(fitted.model, TrainedMultiVI):
            raise MCRError(f"{path} holds no MultiVI. Apply it with tl.impute(data, model=...).")
        state = fitted.model.scvi_state
        registry.check_features(mdata, state["features"])
        registered = registry.with_names(state["registry"], mdata)
        cls.setup_mudata(mdata, source_registry=registered, **registered["setup_args"])
        with torch_seed(0):
            model = cls(mdata, **state["arguments"])
            model.module.load_weights(fitted.model.weights)
        model.module.eval()
        model.is_trained_, model._fitted = True, fitted
        model.train_indices, model.validation_indices, model.test_indices = state["split"]
        model.history_ = {
            name: pd.DataFrame({name: values}).rename_axis("epoch")
            for name, values in state["history"].items()
        }
        model.mcr_history, model.stop_reason = state["mcr_history"], state["stop_reason"]
        return model

    def export(self, folder: str | os.PathLike[str]) -> None:
        """Write `folder/model.pt`, a pickle for `scvi.model.MULTIVI.load`, which needs no MCR.

        Parameters
        ----------
        folder : path-like
        """
        if not self.module.has_stock_shapes:
            raise MCRError(
                "Another version of scvi-tools trained this model, with other layers in its "
                "protein decoder, so this version could not load it. Export it under that one."
            )
        stock = copy.copy(self)
        stock.registry_ = {**self.registry_, "model_name": MULTIVI.__name__}
        Path(folder).mkdir(exist_ok=True)
        with atomic_path(Path(folder, "model.pt")) as scratch:
            MULTIVI.save(stock, str(scratch.parent), overwrite=True)

    @classmethod
    def _prepared(cls, cells: Cells, design: Design) -> MuData:
        mdata = padded(cells, design)
        cls.setup_mudata(mdata, **setup_arguments(list(mdata.mod), design))
        return mdata

    def _validate_anndata(self, adata: MuData | None = None, copy_if_view: bool = True) -> MuData:
        if adata is not None and adata is not self.adata:
            registry.check_features(adata, self._features())
        return super()._validate_anndata(adata, copy_if_view)

    def _features(self) -> dict[str, np.ndarray]:
        given = self.registry_["setup_args"]["modalities"]
        names = [name for key, name in given.items() if key.endswith("_layer") and name]
        return {name: self.adata[name].var_names.to_numpy(object) for name in names}

    def _cells(self, source: str | None, target: str | None) -> tuple[Cells, Design]:
        found = registry.modalities(self.adata, self.registry_["setup_args"])
        found.sort(key=lambda modality: -modality.measured.sum())
        others = [m for m in found if not target or m is not pick(found, target)]
        source = source or (others or found)[0].name
        others = [m for m in found if m is not pick(found, source)]
        pair = Finder(source, target or (others or found)[-1].name).pair(found)
        design, obs = registry.design(self.adata_manager)
        return Cells(*pair, obs, pair[1].measured, []), design

    def _scvi_state(self) -> dict[str, Any]:
        arguments = self.init_params_
        return {
            "arguments": {**arguments["non_kwargs"], **arguments["kwargs"]["model_kwargs"]},
            "registry": registry.with_pseudonyms(self.registry_),
            "features": self._features(),
            "split": [self.train_indices, self.validation_indices, self.test_indices],
            "history": {name: t.to_numpy(float)[:, 0] for name, t in (self.history_ or {}).items()},
            "mcr_history": self.mcr_history,
            "stop_reason": self.stop_reason,
        }

    def _trained(self) -> CrossModalModel:
        if self._fitted is None:
            raise MCRError("This model is not trained yet. Call train() first.")
        return self._fitted
