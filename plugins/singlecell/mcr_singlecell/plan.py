"""One call of `tl.impute` or of the command: what to impute, and with which model."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd
from anndata import AnnData

from mcr_core import MCRError, MCRWarning, is_url, require
from mcr_singlecell import panels
from mcr_singlecell.data.finding import Data, as_list
from mcr_singlecell.data.writing import check_room
from mcr_singlecell.imputation import Imputation
from mcr_singlecell.imputer import CellImputer
from mcr_singlecell.model import CrossModalModel, columns_of, load_imputer, recorded
from mcr_singlecell.mosaic import Request, embed


@dataclass
class ImputationPlan:
    """Everything is found and checked before anything is trained."""

    imputer: CellImputer
    requests: list[Request]
    models: list[CrossModalModel]  #: one a request, once there are any
    completed: bool = False  #: whether fitting has filled the requests' panels

    @classmethod
    def of(
        cls,
        imputer: CellImputer,
        data: Data,
        other: AnnData | None,
        model: CellImputer | str | os.PathLike[str] | None,
        features: Sequence[str] | None,
        single: str | None,
    ) -> "ImputationPlan":
        """`single` names an option that is for one result, so that only the first target is."""
        single = single or ("features" if features is not None else None)
        if single and len(as_list(imputer.target)) > 1:
            raise MCRError(f"{single} is for one target, and several are named. Name one.")
        limit = 1 if single else None
        if model is None:
            requests = []
            for cells in imputer._find(data, other)[:limit]:
                target = cells.checked_target()
                columns = columns_of(features, target.var.index, target.name)
                requests.append(Request(cells, target.name, columns))
            return cls(imputer, requests, [])
        fitted = _fitted(model, imputer)
        models = fitted._applicable(data, other, imputer.target)[:limit]
        requests = []
        for applied in models:
            cells = applied.find(data, other, imputer.layer)
            name = (cells.target or applied.target).name
            requests.append(Request(cells, name, applied.columns(features)))
        return cls(fitted, requests, models)

    def check_room(self, output: str | os.PathLike[str] | None, named: bool) -> None:
        """A further target that nobody `named` is left out if it is too large."""
        for index, request in reversed(list(enumerate(self.requests))):
            try:
                check_room(request.shape, output, request.cells.files)
            except MCRError as error:
                if named or not index:
                    raise
                message = f"{request.name} is not filled; name it as the target for that. {error}"
                warnings.warn(message, MCRWarning, stacklevel=3)
                del self.requests[index], self.models[index : index + 1]

    def fit(self, features: Sequence[str] | None) -> None:
        """Fit a model for each request, unless the models were given."""
        if not self.models:
            jobs = self.imputer._prepared([request.cells for request in self.requests])
            self.models = self.imputer._learn(jobs)._models
            self.requests = [
                Request(cells.population or cells, model.target.name, model.columns(features))
                for cells, model in zip(jobs, self.models, strict=True)
            ]
            self.completed = not jobs[0].population

    def impute(self) -> tuple[list[Imputation], pd.DataFrame]:
        """The imputation of each request, and the embedding of every cell that has one."""
        imputations = []
        for index, (cells, name, columns) in enumerate(self.requests):
            model = self.models[index]
            cells = cells if self.completed else panels.complete(cells, model.design.batch_key)
            cells.warn_of_empty()
            self.requests[index] = Request(cells, name, columns)
            imputations.append(model.impute(cells, columns, self.imputer.progress))
        return imputations, embed(imputations, self.imputer._embedding)


def _fitted(model: CellImputer | str | os.PathLike[str], asked: CellImputer) -> CellImputer:
    """A fitted model has its own settings, so others must not be dropped in silence."""
    is_path = isinstance(model, str | os.PathLike) or is_url(model)
    imputer = load_imputer(model) if is_path else model
    require(hasattr(imputer, "fitted_"), "model", model, "a fitted CellImputer, or its path")
    usual = recorded(CellImputer().get_params())
    for name, value in recorded(asked.get_params(deep=False)).items():
        fitted_with = [target_model.settings.get(name) for target_model in imputer._models]
        if name not in ("layer", "target") and value not in (usual.get(name), *fitted_with):
            raise MCRError(
                f"The model is already fitted, so {name}={value!r} cannot apply. Drop it."
            )
    return imputer
