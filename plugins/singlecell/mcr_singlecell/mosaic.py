"""The embedding that all cells share, whichever modalities each of them has."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias, cast

import numpy as np
import pandas as pd

from mcr_core import stored
from mcr_singlecell.auto.encoders import SourceEncoder
from mcr_singlecell.auto.joint import Encoder, JointEmbedding
from mcr_singlecell.auto.method import ReducedBlend
from mcr_singlecell.auto.study_encoder import StudyEncoder
from mcr_singlecell.data.assays import AlignedCounts, Assay
from mcr_singlecell.data.cells import MatchedCells
from mcr_singlecell.data.modality import Modality, all_cells, count_measured
from mcr_singlecell.imputation import EMBEDDING, Imputation
from mcr_singlecell.model import TargetModel


@stored("singlecell-mosaic")
@dataclass(frozen=True)
class MosaicEmbedding:
    """For data in which some cells lack the first source."""

    assays: list[Assay]
    joint: JointEmbedding

    @classmethod
    def fit(
        cls,
        by_target: Sequence[MatchedCells],
        models: Sequence[TargetModel],
        rng: np.random.Generator,
    ) -> "MosaicEmbedding | None":
        """It reuses the encoders of the models' sources. None if the data are no mosaic."""
        modalities = modalities_by_name(by_target)
        obs = by_target[0].obs_of(all_cells(modalities))
        if count_measured(modalities) == by_target[0].source.measured.sum():
            return None
        fitted: dict[str, Encoder] = {}
        for model in models:
            names = [assay.name for assay in model.reader.sources]
            fitted.update(zip(names, cast(ReducedBlend, model.method).encoders_, strict=True))
        batch_key = models[0].reader.design.batch_key
        assays = []
        encoders = []
        sources = []
        for modality in modalities:
            if batch_key and modality.scale == "rna":
                fitted[modality.name] = StudyEncoder.fit(modality, obs, batch_key)
            elif modality.name not in fitted:
                fitted[modality.name], _ = SourceEncoder.fit(modality, obs, batch_key, rng)
            assay = Assay.of(modality)
            assays.append(assay)
            encoders.append(fitted[modality.name])
            sources.append(assay.aligned(modality))
        return cls(assays, JointEmbedding.fit(encoders, sources, obs, int(rng.integers(2**31))))

    def with_new_batches(self, cells: MatchedCells) -> "MosaicEmbedding":
        """As `SourceEncoder.with_new_batches`."""
        sources = self._aligned(cells.modalities)
        encoders = [
            encoder.with_new_batches(counts, cells)
            for encoder, counts in zip(self.joint.encoders, sources, strict=True)
        ]
        return replace(self, joint=replace(self.joint, encoders=encoders))

    def transform(self, by_target: Sequence[MatchedCells]) -> pd.DataFrame:
        """A row for each cell of any modality, by name."""
        modalities = modalities_by_name(by_target)
        obs = by_target[0].obs_of(all_cells(modalities))
        return pd.DataFrame(self.joint.transform(self._aligned(modalities), obs), obs.index)

    def _aligned(self, modalities: Sequence[Modality]) -> list[AlignedCounts | None]:
        return [assay.aligned(assay.find_by_features(modalities)) for assay in self.assays]


@stored("singlecell-study-embedding")
@dataclass(frozen=True)
class StudyEmbedding:
    """For cells that all have RNA. It has the methods of a `MosaicEmbedding`."""

    assay: Assay
    encoder: StudyEncoder

    def with_new_batches(self, cells: MatchedCells) -> "StudyEmbedding":
        return replace(self, encoder=self.encoder.with_new_batches(self._aligned(cells), cells))

    def transform(self, by_target: Sequence[MatchedCells]) -> pd.DataFrame:
        """A row for each of the first target's cells. It is 0 for one with no RNA."""
        cells = by_target[0]
        components = self.encoder.components(self._aligned(cells), cells.obs)
        return pd.DataFrame(np.nan_to_num(components), cells.obs.index)

    def _aligned(self, cells: MatchedCells) -> AlignedCounts | None:
        """The model has warned of absent genes already."""
        return self.assay.aligned(self.assay.find_by_features(cells.sources), warn=False)


#: An embedding of a model's own, in place of its first source's components.
SharedEmbedding: TypeAlias = MosaicEmbedding | StudyEmbedding


def fit_embedding(
    by_target: Sequence[MatchedCells], models: Sequence[TargetModel], rng: np.random.Generator
) -> SharedEmbedding | None:
    """That of a mosaic, or else that of RNA. None if the first source's components must do."""
    mosaic = MosaicEmbedding.fit(by_target, models, rng)
    cells = by_target[0]
    if mosaic or cells.source.scale != "rna":
        return mosaic
    encoder = StudyEncoder.fit(cells.source, cells.obs, models[0].reader.design.batch_key)
    return StudyEmbedding(Assay.of(cells.source), encoder)


def embed(imputations: Sequence[Imputation], shared: SharedEmbedding | None) -> pd.DataFrame:
    """Give the results one embedding, and return it for every cell that has one.

    Without a shared embedding, it is that of the first result.
    """
    frames = [imputation.frame for imputation in imputations]
    if shared:
        embedding = shared.transform([imputation.cells for imputation in imputations])
    else:
        embedding = pd.DataFrame(frames[0].obsm[EMBEDDING], frames[0].obs_names)
    for frame in frames:
        frame.obsm[EMBEDDING] = embedding.reindex(frame.obs_names, fill_value=0).to_numpy()
    return embedding


def modalities_by_name(by_target: Sequence[MatchedCells]) -> list[Modality]:
    """One modality of each name. Each target has a copy of one whose panel was completed."""
    named = {modality.name: modality for cells in by_target for modality in cells.modalities}
    return list(named.values())
