"""What the two methods share once fitted: names, settings, and held-out errors."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from typing import Any, Protocol

import numpy as np
import pandas as pd
from anndata import AnnData

from mcr_core import MCRError, Report, load, progress_bar, stored
from mcr_singlecell import panels
from mcr_singlecell.data.cells import MIN_PRESENT, AlignedCounts, Cells, Design
from mcr_singlecell.data.finding import MARK, Data, Finder, Layer, has, pick
from mcr_singlecell.data.modality import Modality
from mcr_singlecell.data.scales import (
    CONTINUOUS,
    COUNT_SCORES,
    COUNT_VALUES,
    SCORES,
    VALUES,
    scored,
)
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

    def encode(
        self, sources: Sequence[AlignedCounts | None], obs: pd.DataFrame
    ) -> tuple[np.ndarray, np.ndarray]:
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
    continuous: bool = False

    @classmethod
    def of(cls, modality: Modality) -> "Assay":
        features = modality.var.index.to_numpy(object)
        return cls(modality.name, modality.kind, features, modality.scale == CONTINUOUS)

    @property
    def scale(self) -> str:
        return CONTINUOUS if self.continuous else self.kind

    def holding(self, found: Sequence[Modality]) -> Modality | None:
        """The modality with the most of these features, if it has enough."""
        shares = [pd.Index(self.features).isin(m.var.index).mean() for m in found]
        return found[int(np.argmax(shares))] if max(shares, default=0) >= MIN_PRESENT else None

    def among(self, found: list[Modality]) -> Modality | None:
        return next((pick(found, n) for n in (self.name, self.kind) if has(found, n)), None)

    def aligned(self, modality: Modality | None) -> AlignedCounts | None:
        if modality and not self.continuous:
            modality.check_counts()
        return AlignedCounts.to(self.features, modality) if modality else None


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
    others: list[Assay] = field(default_factory=list)  #: further sources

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
        scale = target.scale
        total = sum(
            cells.known[start : start + chunk.shape[0]] @ scored(chunk, scale)
            for start, chunk in target.chunks()
        )
        average = np.asarray(total / cells.known.sum(), np.float32)
        uncertainty = Uncertainty.fit(*held_out, average, scale, int(rng.integers(2**31)))
        counted = cells.population or cells
        metadata = {
            MARK: f"mcr-singlecell {version('mcr-singlecell')}",
            "source": cells.source.name,
            **({"sources": [m.name for m in cells.sources]} if cells.others else {}),
            "target": target.name,
            "values": VALUES.get(scale, COUNT_VALUES),
            "n_paired": len(counted.paired),
            "n_unpaired": len(counted.unpaired),
            "n_target_only": len(counted.target_only),
            "n_empty_in_target": cells.n_empty_in_target,
            **({"rmse": uncertainty.errors.rmse} if uncertainty else {}),
            **model.metadata(),
        }
        source, *others = map(Assay.of, cells.sources)
        settings = recorded(settings) | metadata
        return cls(model, source, Assay.of(target), design, average, settings, uncertainty, others)

    @property
    def sources(self) -> list[Assay]:
        return [self.source, *self.others]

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
            return f"Expected error: unknown. {NO_RESIDUALS}\n{rest}"
        errors = self.uncertainty.errors
        scale = SCORES.get(self.target.scale, COUNT_SCORES)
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
        cells: Cells,
        progress: bool,
        features: Sequence[str] | None = None,
        output: Output | None = None,
        copies: int | None = None,
    ) -> Imputation:
        """Encode new cells, once it is sure that the result will have room."""
        columns = self.columns(features)
        check_room((len(cells.obs), len(columns)), output, cells.files, copies)
        cells.warn_of_empty()
        return self.impute(panels.complete(cells, self.design.batch_key), columns, progress)

    def find(self, data: Data, other: AnnData | None, layer: Layer) -> Cells:
        """New cells. Counts come from the layer used in fitting if they have it, else from X."""
        finder = Finder([assay.name for assay in self.sources], self.target.name, layer)
        found = finder.modalities(data, other)
        if len(found) == 1 and isinstance(data, AnnData):  # its name was a guess
            assay = next((each for each in self.sources if each.holding(found)), self.source)
            found = [replace(found[0], name=assay.name, kind=assay.kind)]
        sources = list(dict.fromkeys(filter(None, self._sources_among(found))))
        if not sources:
            wanted, names = (", ".join(m.name for m in each) for each in (self.sources, found))
            raise MCRError(f"The model reads {wanted}, and the data hold {names}.")
        target = self.target.among([modality for modality in found if modality not in sources])
        if layer is None:
            finder = replace(finder, layer=self.settings.get("layer"))
        chosen = finder.with_layers([*sources, *filter(None, [target])], strict=layer is not None)
        target = chosen.pop() if target else None
        return Cells.match(data, chosen, target, self.design.keys)

    def reads(self, data: Data, other: AnnData | None) -> bool:
        """Whether the data hold the features of a source."""
        found = Finder([a.name for a in self.sources], self.target.name).modalities(data, other)
        return any(assay.holding(found) for assay in self.sources)

    def _sources_among(self, found: list[Modality]) -> list[Modality | None]:
        """By their features, since the name of a lone modality may be a guess."""
        if self.others:
            return [assay.holding(found) for assay in self.sources]
        return [found[0] if len(found) == 1 else self.source.among(found)]

    def columns(self, features: Sequence[str] | None) -> np.ndarray:
        return columns_of(features, pd.Index(self.target.features), self.target.name)

    def aligned(self, cells: Cells) -> list[AlignedCounts | None]:
        pairs = zip(self.sources, self._sources_among(cells.sources), strict=True)
        return [assay.aligned(modality) for assay, modality in pairs]

    def frame(self, cells: Cells, columns: np.ndarray) -> AnnData:
        """A result, without its values and its embedding."""
        obs = cells.annotated().assign(imputed=cells.partners < 0, empty_source=~cells.measured)
        var = pd.DataFrame(index=pd.Index(self.target.features[columns]))
        return AnnData(obs=obs, var=var, uns={"mcr": dict(self.settings)})

    def impute(self, cells: Cells, columns: np.ndarray, progress: bool) -> Imputation:
        counts, frame = self.aligned(cells), self.frame(cells, columns)
        with progress_bar(None, progress) as show:
            show(0, f"Reading {frame.n_obs:,} cells")
            embedding, codes = self.model.encode(counts, cells.obs)
        frame.obsm[EMBEDDING] = embedding.astype(np.float32)
        parts = codes, self.model.decode, self.target.features, columns, self.average
        return Imputation(cells, frame, *parts, self.target.scale, progress)


def summarise(models: Sequence[CrossModalModel]) -> str:
    """Under a heading each, if there are several."""
    headings = [f"== {model.target.name}\n" * (len(models) > 1) for model in models]
    return "\n\n".join(head + model.summary() for head, model in zip(headings, models, strict=True))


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
