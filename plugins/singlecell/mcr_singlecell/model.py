"""What the two methods share once fitted: names, settings, and held-out errors."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Any, Protocol

import numpy as np
import pandas as pd
from anndata import AnnData

from mcr_core import MCRError, MCRWarning, Report, load, progress_bar, stored
from mcr_singlecell.data.cells import AlignedCounts, Cells, Design
from mcr_singlecell.data.finding import MARK, Data, Finder, Layer, has, pick
from mcr_singlecell.data.modality import Modality, scored
from mcr_singlecell.data.writing import Output, check_room
from mcr_singlecell.imputation import Imputation
from mcr_singlecell.uncertainty import Uncertainty

EMBEDDING = "X_mcr"
NO_RESIDUALS = (
    "This model holds no residuals of held-out cells: an earlier release saved it, or too few "
    "paired cells were held out. To get errors, intervals and draws, refit it."
)


class Method(Protocol):
    """A fitted method. It turns a cell's source into a few codes, and those into its target."""

    @property
    def report(self) -> Report: ...

    def encode(self, counts: AlignedCounts, obs: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """The cells' embedding, and their codes."""

    def decode(self, codes: np.ndarray, features: np.ndarray) -> np.ndarray:
        """The values of these features, on the scored scale."""

    def metadata(self) -> dict[str, Any]:
        """What to record in `uns`."""


@stored("singlecell-assay")
@dataclass(frozen=True)
class Assay:
    name: str
    kind: str
    features: np.ndarray

    @classmethod
    def of(cls, modality: Modality) -> "Assay":
        return cls(modality.name, modality.kind, modality.var.index.to_numpy(object))

    def among(self, found: list[Modality]) -> Modality | None:
        return next((pick(found, n) for n in (self.name, self.kind) if has(found, n)), None)


@stored("singlecell-fitted")
@dataclass(frozen=True)
class CrossModalModel:
    model: Method
    source: Assay
    target: Assay
    design: Design
    average: np.ndarray  #: of the target, on the scored scale: the guess for an empty cell
    settings: dict[str, Any]
    uncertainty: Uncertainty | None = None  #: None in format 1, or with too few held-out cells

    @classmethod
    def of(
        cls,
        model: Method,
        held_out: tuple[np.ndarray, np.ndarray],
        cells: Cells,
        design: Design,
        settings: dict[str, Any],
        rng: np.random.Generator,
    ) -> "CrossModalModel":
        """`held_out` has the true values of cells that the model did not see, and their fills."""
        target = cells.checked_target()
        peaks = target.kind == "atac"
        total = sum(
            cells.known[start : start + chunk.shape[0]] @ scored(chunk, target.kind)
            for start, chunk in target.chunks()
        )
        average = np.asarray(total / cells.known.sum(), np.float32)
        uncertainty = Uncertainty.fit(*held_out, average, peaks, int(rng.integers(2**31)))
        metadata = {
            MARK: f"mcr-singlecell {version('mcr-singlecell')}",
            "source": cells.source.name,
            "target": target.name,
            "values": "probability of being seen open" if peaks else "typical count",
            "n_paired": len(cells.paired),
            "n_unpaired": len(cells.unpaired),
            "n_empty_in_target": cells.n_empty_in_target,
            **({"rmse": uncertainty.errors.rmse} if uncertainty else {}),
            **model.metadata(),
        }
        assays = Assay.of(cells.source), Assay.of(target)
        return cls(model, *assays, design, average, recorded(settings) | metadata, uncertainty)

    @property
    def report(self) -> Report:
        """The method's report, with the errors of the measured features for those of its codes."""
        if self.uncertainty is not None:
            return replace(self.model.report, **self.uncertainty.errors.report_fields)
        unknown: dict[str, Any] = {"standard_errors": None, "baseline_errors": None}
        errors = np.full(len(self.average), np.nan)
        return replace(self.model.report, errors=errors, relative_error=np.nan, **unknown)

    def summary(self) -> str:
        if self.uncertainty is None:
            _, _, rest = self.report.summary().partition("\n")
            return f"Error to expect: unknown. {NO_RESIDUALS}\n{rest}"
        errors = self.uncertainty.errors
        scale = "open or closed peaks" if self.uncertainty.peaks else "log1p counts"
        figure = f"{errors.rmse:.4g} (+/- {errors.standard_error:.2g})"
        return self.report.summary(
            source=f"{errors.n_cells:,} paired cells that were held out",
            details=[f"RMSE of {self.target.name}, as {scale}: {figure}."],
        )

    def checked_uncertainty(self) -> Uncertainty:
        if self.uncertainty is None:
            raise MCRError(NO_RESIDUALS)
        return self.uncertainty

    def predict(
        self,
        data: Data,
        other: AnnData | None = None,
        *,
        layer: Layer = None,
        features: Sequence[str] | None = None,
        output: Output | None = None,
        copies: int | None = None,
        progress: bool,
    ) -> Imputation:
        """Find and encode new cells, once it is sure that the result will have room."""
        cells, columns = self.find(data, other, layer), self.columns(features)
        check_room((len(cells.source.cells), len(columns)), output, cells.files, copies)
        return self.impute(cells, columns, progress)

    def find(self, data: Data, other: AnnData | None, layer: Layer) -> Cells:
        """New cells. Counts come from the layer used in fitting if they have it, else from X."""
        finder = Finder(self.source.name, self.target.name, layer)
        found = finder.modalities(data, other)
        source = found[0] if len(found) == 1 else self.source.among(found)
        if source is None:
            names = ", ".join(modality.name for modality in found)
            raise MCRError(f"The model reads {self.source.name}, and the data hold {names}.")
        target = self.target.among([modality for modality in found if modality is not source])
        chosen = [source] if target is None else [source, target]
        if layer is None:
            finder = replace(finder, layer=self.settings.get("layer"))
        source, *rest = finder.with_layers(chosen, strict=layer is not None)
        return Cells.match(data, source, rest[0] if rest else None, self.design.keys)

    def columns(self, features: Sequence[str] | None) -> np.ndarray:
        return columns_of(features, pd.Index(self.target.features), self.target.name)

    def impute(self, cells: Cells, columns: np.ndarray, progress: bool) -> Imputation:
        counts, empty = AlignedCounts.to(self.source.features, cells.source), ~cells.source.measured
        with progress_bar(None, progress) as show:
            show(0, f"Reading {len(empty):,} cells")
            embedding, codes = self.model.encode(counts, cells.obs)
        if empty.any():
            warnings.warn(
                f"{empty.sum():,} cells have no count in {cells.source.name}, so they get the "
                "average cell's values. obs['empty_source'] marks them.",
                MCRWarning,
                stacklevel=3,
            )
        obs = cells.source.owner.obs.assign(imputed=cells.partners < 0, empty_source=empty)
        var = pd.DataFrame(index=pd.Index(self.target.features[columns]))
        frame = AnnData(obs=obs, var=var, uns={"mcr": dict(self.settings)})
        frame.obsm[EMBEDDING] = embedding.astype(np.float32)
        parts = codes, self.model.decode, columns, self.average
        return Imputation(cells, frame, *parts, self.target.kind == "atac", progress)


def load_imputer(path: str | os.PathLike[str]) -> Any:
    if not isinstance(getattr(imputer := load(path), "fitted_", None), CrossModalModel):
        raise MCRError(f"{path} is no model of cells. Make one with `mcr singlecell --save`.")
    return imputer


def columns_of(features: Sequence[str] | None, known: pd.Index, name: str) -> np.ndarray:
    if features is None:
        return np.arange(len(known))
    wanted = pd.Index([features] if isinstance(features, str) else features).unique()
    columns = known.get_indexer(wanted)
    if len(unknown := wanted[columns < 0]) or not len(wanted):
        raise MCRError(
            f"features must be names from {name}, such as {known[0]!r}. "
            f"{len(unknown):,} of the {len(wanted):,} given are not: {unknown[:5].tolist()}."
        )
    return columns


def recorded(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that were given, as h5ad can hold them."""
    given = {name: _recordable(value) for name, value in settings.items() if value is not None}
    return {name: value for name, value in given.items() if value != [] and name != "progress"}


def _recordable(value: Any) -> Any:
    if isinstance(value, Mapping):
        return recorded(value)
    if isinstance(value, list | tuple | np.ndarray):
        return [item if isinstance(item, str) else repr(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return value if isinstance(value, str | int | float) else repr(value)
