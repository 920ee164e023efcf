"""One call of `tl.impute` or of the command: what to impute, and with which model."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData

from mcr_core import MCRError, MCRWarning, is_url, load, require
from mcr_singlecell import panels
from mcr_singlecell.data.cells import MatchedCells
from mcr_singlecell.data.features import columns_of
from mcr_singlecell.data.finding import Data
from mcr_singlecell.data.naming import as_list
from mcr_singlecell.data.writing import Output, check_room
from mcr_singlecell.imputation import EMBEDDING, Imputation
from mcr_singlecell.imputer import CellImputer
from mcr_singlecell.model import TargetModel, with_features
from mcr_singlecell.mosaic import embed, modalities_by_name
from mcr_singlecell.reader import recorded
from mcr_singlecell.reference.model import ReferenceModel
from mcr_singlecell.reference.pair import QueryAndReference, Reference

#: The layer that holds a modality with the gaps in its panel filled.
FILLED = "mcr_filled"


class TargetRequest(NamedTuple):
    """One modality to impute."""

    cells: MatchedCells
    name: str
    columns: np.ndarray

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.cells.obs), len(self.columns)


@dataclass
class ImputationPlan:
    """Everything is found and checked before anything is trained."""

    imputer: CellImputer
    requests: list[TargetRequest]
    models: list[TargetModel]  #: one for each request; empty until they are fitted
    panels_are_complete: bool = False
    pair: QueryAndReference | None = None  #: if the models are to be learned from a reference
    left_out: Sequence[str] = ()  #: the reference's targets that a single result has no room for

    @classmethod
    def of(
        cls,
        imputer: CellImputer,
        data: Data,
        other: AnnData | None,
        model: CellImputer | str | os.PathLike[str] | None,
        features: Sequence[str] | None,
        single: str | None,
        reference: Reference | None = None,
    ) -> "ImputationPlan":
        """Find the cells of each target.

        Parameters
        ----------
        imputer : CellImputer
            Unfitted, with the user's settings.
        data, other, model, features
            As for `tl.impute`.
        single : str or None
            The name of an option that allows only one result. Then only the first target is filled.
        reference : Reference, optional
        """
        if not single and features is not None:
            single = "features"
        if single and len(as_list(imputer.target)) > 1:
            raise MCRError(f"{single} is for one target, and several are named. Name one.")
        max_targets = 1 if single else None
        requests = []
        if reference:
            if model is not None:
                raise MCRError("A fitted model needs no reference. Leave one of them out.")
            pair = imputer._find_pair(data, other, reference)
            return cls._of_pair(imputer, pair, features, single)
        if model is None:
            for cells in imputer._find_training_cells(data, other)[:max_targets]:
                target = cells.checked_target()
                columns = columns_of(features, target.var.index, target.name)
                requests.append(TargetRequest(cells, target.name, columns))
            return cls(imputer, requests, [])

        fitted = open_model(model)
        _check_settings_agree(imputer, fitted)
        models = with_features(fitted._models_for(data, other, imputer.target), features)
        models = models[:max_targets]
        for target_model in models:
            cells = target_model.reader.read(data, other, imputer.layer)
            name = cells.target.name if cells.target else target_model.target_name
            requests.append(TargetRequest(cells, name, target_model.reader.columns(features)))
        return cls(fitted, requests, models)

    @classmethod
    def _of_pair(
        cls,
        imputer: CellImputer,
        pair: QueryAndReference,
        features: Sequence[str] | None,
        single: str | None,
    ) -> "ImputationPlan":
        used = pair.with_first_target(features) if single else pair
        requests = []
        for target in used.targets:
            name = target.modality.name
            columns = columns_of(features, target.var.index, name)
            requests.append(TargetRequest(pair.query, name, columns))
        left_out = [target.modality.name for target in pair.targets[len(used.targets) :]]
        return cls(imputer, requests, [], pair=used, left_out=() if features else left_out)

    def check_room(self, output: Output | None, named: bool) -> None:
        """Refuse a result that is too large. A further target that was not `named` is dropped."""
        for index in reversed(range(len(self.requests))):
            request = self.requests[index]
            try:
                check_room(request.shape, output, request.cells.files)
            except MCRError as error:
                if named or index == 0:
                    raise
                message = f"{request.name} is not filled; name it as the target for that. {error}"
                warnings.warn(message, MCRWarning, stacklevel=3)
                del self.requests[index]
                if self.models:
                    del self.models[index]

    def fit(self, features: Sequence[str] | None) -> None:
        """Fit a model for each request, unless the models were given."""
        if self.models:
            return
        by_target = [request.cells for request in self.requests]
        if self.pair:
            names = [request.name for request in self.requests]
            targets = [part for part in self.pair.targets if part.modality.name in names]
            self.imputer._learn_reference(replace(self.pair, targets=targets))
        else:
            by_target = self.imputer._prepare(by_target)
            self.imputer._learn(by_target)
        self.models = self.imputer.models_
        self.requests = [
            TargetRequest(
                cells.population or cells, model.target_name, model.reader.columns(features)
            )
            for cells, model in zip(by_target, self.models, strict=True)
        ]
        self.panels_are_complete = not by_target[0].population

    def impute(self) -> tuple[list[Imputation], pd.DataFrame]:
        """The imputation of each request, and the embedding of every cell that has one."""
        self.models = list(self.models)  # The imputer keeps its own.
        imputations = []
        for index, model in enumerate(self.models):
            cells, name, columns = self.requests[index]
            if not self.panels_are_complete:
                cells = panels.complete(cells, model.reader.design.batch_key)
                self.requests[index] = TargetRequest(cells, name, columns)
            cells.warn_of_empty()
            model = self.models[index] = model.applied_to(cells)
            imputations.append(model.impute(cells, columns, self.imputer.progress))
        return imputations, embed(imputations, self.imputer.embedding_)

    @property
    def label_key(self) -> str | None:
        """Of the labels that the results will carry."""
        if self.pair:
            return None if self.pair.labels is None else str(self.pair.labels.name)
        model = next(iter(self.models), None)
        labels = model.encoder.labels if isinstance(model, ReferenceModel) else None
        return labels.key if labels else None

    def reference_scores(self) -> pd.DataFrame:
        """As `tl.evaluate` gives them with a reference: for the genes, if they are a target."""
        model, request = max(
            zip(cast(list[ReferenceModel], self.models), self.requests, strict=True),
            key=lambda both: both[0].signs is not None,
        )
        return model.evaluation(request.columns)

    def annotate(self, holder: Data, embedding: pd.DataFrame) -> None:
        """Give the data the fills of their panels, and the embedding if it has all their cells."""
        modalities = modalities_by_name([request.cells for request in self.requests])
        is_mudata = isinstance(holder, MuData)
        parts = [holder]
        if is_mudata:
            parts += [holder.mod[used.name] for used in modalities if used.name in holder.mod]
        for part in parts:
            if part.obs_names.isin(embedding.index).all():
                part.obsm[EMBEDDING] = embedding.loc[part.obs_names].to_numpy()
        for modality in modalities:
            part = holder.mod.get(modality.name) if is_mudata else holder
            if modality.panel and part is not None and part.var.equals(modality.panel.original.var):
                part.layers[FILLED] = panels.with_fills(modality)


def open_model(model: CellImputer | str | os.PathLike[str]) -> CellImputer:
    if isinstance(model, CellImputer):
        require(hasattr(model, "models_"), "model", model, "a fitted CellImputer, or its path")
        return model
    is_path = isinstance(model, str | os.PathLike) or is_url(model)
    require(is_path, "model", model, "a fitted CellImputer, or its path")
    imputer = load(model)
    if not isinstance(imputer, CellImputer):
        raise MCRError(f"{model} is not a model of cells. Make one with `mcr singlecell --save`.")
    return imputer


def _check_settings_agree(asked: CellImputer, fitted: CellImputer) -> None:
    """A fitted model has its own settings, so others must not be dropped in silence."""
    defaults = recorded(CellImputer().get_params())
    for name, value in recorded(asked.get_params(deep=False)).items():
        allowed = [defaults.get(name), *(model.settings.get(name) for model in fitted.models_)]
        if name not in ("layer", "target") and value not in allowed:
            raise MCRError(
                f"The model is already fitted, so {name}={value!r} cannot apply. Leave it out."
            )
