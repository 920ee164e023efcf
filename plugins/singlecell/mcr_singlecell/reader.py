"""What a model remembers of its training data, so that it can read new cells in the same way."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Any

import numpy as np
from anndata import AnnData

from mcr_core import MCRError, stored
from mcr_singlecell.data.assays import AlignedCounts, Assay
from mcr_singlecell.data.cells import MatchedCells
from mcr_singlecell.data.design import Design
from mcr_singlecell.data.features import columns_of
from mcr_singlecell.data.finding import Data, Finder, Layer
from mcr_singlecell.data.modality import Modality
from mcr_singlecell.data.naming import MARK, names_of
from mcr_singlecell.data.scales import IMPUTED_VALUES


@stored("singlecell-reader")
@dataclass(frozen=True)
class CellReader:
    """The assays and the design of one target's model, and the settings that its results record."""

    sources: list[Assay]
    target: Assay
    design: Design
    settings: dict[str, Any]

    @classmethod
    def of(
        cls, cells: MatchedCells, design: Design, settings: Mapping[str, object]
    ) -> "CellReader":
        """From the training cells, whose modalities and numbers are added to the settings."""
        target = cells.checked_target()
        population = cells.population or cells
        sources = [Assay.of(source) for source in cells.sources]
        assay = Assay.of(target)
        about_cells = about_result(sources[0], assay) | {
            "n_paired": len(population.paired),
            "n_unpaired": len(population.unpaired),
            "n_target_only": len(population.target_only),
            "n_empty_in_target": cells.n_empty_in_target,
        }
        if cells.others:
            about_cells["sources"] = [source.name for source in cells.sources]
        return cls(sources, assay, design, {**settings, **about_cells})

    def can_read(self, data: Data, other: AnnData | None) -> bool:
        """Whether the data hold the features of a source."""
        found = self._finder().modalities(data, other)
        return any(assay.find_by_features(found) for assay in self.sources)

    def read(self, data: Data, other: AnnData | None, layer: Layer) -> MatchedCells:
        """New cells. By default, counts come from the layer used in fitting, or else from X."""
        finder = self._finder(self.settings.get("layer") if layer is None else layer)
        found = finder.modalities(data, other)
        if len(found) == 1 and isinstance(data, AnnData):  # Its name was a guess.
            fitting = [assay for assay in self.sources if assay.find_by_features(found)]
            assay = (fitting or self.sources)[0]
            found = [replace(found[0], name=assay.name, kind=assay.kind)]
        sources = list(dict.fromkeys(source for source in self._sources_among(found) if source))
        if not sources:
            wanted = ", ".join(assay.name for assay in self.sources)
            raise MCRError(
                f"The model imputes from {wanted}, but the data hold {names_of(found)}. Give cells "
                "that have its source, or fit another model."
            )
        target = self._target_among([part for part in found if part not in sources])
        strict = layer is not None
        if target is None:
            sources = finder.with_layers(sources, strict)
        else:
            *sources, target = finder.with_layers([*sources, target], strict)
        return MatchedCells.match(data, sources, target, self.design.keys)

    def aligned(self, cells: MatchedCells, warn: bool = True) -> list[AlignedCounts | None]:
        """The counts of each of the model's sources; None for one that the cells lack."""
        found = self._sources_among(cells.sources)
        pairs = zip(self.sources, found, strict=True)
        return [assay.aligned(source, warn=warn) for assay, source in pairs]

    def columns(self, features: Sequence[str] | None) -> np.ndarray:
        """The positions of these features of the target; with None, of all."""
        return columns_of(features, self.target.var.index, self.target.name)

    def frame(
        self, cells: MatchedCells, columns: np.ndarray, settings: Mapping[str, object]
    ) -> AnnData:
        """A result, without its values and its embedding."""
        obs = cells.source_obs().assign(imputed=cells.partners < 0, empty_source=~cells.measured)
        var = self.target.var.iloc[columns].copy()
        return AnnData(obs=obs, var=var, uns={"mcr": dict(settings)})

    def _finder(self, layer: Layer = None) -> Finder:
        return Finder([assay.name for assay in self.sources], self.target.name, layer)

    def _target_among(self, found: list[Modality]) -> Modality | None:
        return self.target.find_by_name(found)

    def _sources_among(self, found: list[Modality]) -> list[Modality | None]:
        """Several sources are told apart by their features, since a name may be a guess."""
        if len(self.sources) > 1:
            return [assay.find_by_features(found) for assay in self.sources]
        return [found[0] if len(found) == 1 else self.sources[0].find_by_name(found)]


def about_result(source: Assay, target: Assay) -> dict[str, object]:
    """The entries of `uns` that every result has."""
    return {
        MARK: f"mcr-singlecell {version('mcr-singlecell')}",
        "source": source.name,
        "target": target.name,
        "values": IMPUTED_VALUES.get(target.scale, "typical count"),
    }


def recorded(settings: Mapping[str, object]) -> dict[str, object]:
    """The settings that were given and that affect a result, in a form that h5ad can hold."""
    given = {name: _recordable(value) for name, value in settings.items() if value is not None}
    return {name: value for name, value in given.items() if value != [] and name != "progress"}


def _recordable(value: object) -> object:
    if isinstance(value, Mapping):
        return recorded(value)
    if isinstance(value, list | tuple | np.ndarray):
        return [item if isinstance(item, str) else repr(item) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    return value if isinstance(value, str | int | float) else repr(value)
