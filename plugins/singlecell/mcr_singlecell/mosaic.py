"""A fitted model for each target, and the embedding that all cells share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np
import pandas as pd
from mudata import MuData

from mcr_core import stored
from mcr_singlecell import panels
from mcr_singlecell.auto.encoders import SourceEncoder
from mcr_singlecell.auto.joint import JointEmbedding
from mcr_singlecell.auto.model import AutoModel
from mcr_singlecell.data.cells import Cells
from mcr_singlecell.data.finding import Data
from mcr_singlecell.data.modality import Modality
from mcr_singlecell.imputation import Imputation
from mcr_singlecell.model import EMBEDDING, Assay, CrossModalModel

FILLED = "mcr_filled"


class Request(NamedTuple):
    """One modality to impute."""

    cells: Cells
    name: str
    columns: np.ndarray

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.cells.obs), len(self.columns)


@stored("singlecell-mosaic")
@dataclass(frozen=True)
class MosaicEmbedding:
    """For data in which some cells lack the first source, whose components would otherwise do."""

    assays: list[Assay]
    joint: JointEmbedding

    @classmethod
    def fit(
        cls, jobs: Sequence[Cells], models: Sequence[CrossModalModel], rng: np.random.Generator
    ) -> "MosaicEmbedding | None":
        modalities, obs = _everyone(jobs)
        measured = {cell for m in modalities for cell in m.cells[m.measured]}
        if len(measured) == jobs[0].source.measured.sum():
            return None
        known, batch_key = dict[str, SourceEncoder](), models[0].design.batch_key
        for model in models:
            auto = cast(AutoModel, model.model)
            encoders = [auto.source, *(encoder for encoder, _ in auto.others)]
            known |= {a.name: e for a, e in zip(model.sources, encoders, strict=True)}
        encoders = [
            known.get(m.name) or SourceEncoder.fit(m, obs, batch_key, rng)[0] for m in modalities
        ]
        assays = [Assay.of(modality) for modality in modalities]
        sources = [assay.aligned(m) for assay, m in zip(assays, modalities, strict=True)]
        return cls(assays, JointEmbedding.fit(encoders, sources, obs, int(rng.integers(2**31))))

    def aligning(self, cells: Cells) -> "MosaicEmbedding":
        """As `SourceEncoder.aligning`."""
        counts = (assay.aligned(assay.holding(cells.modalities)) for assay in self.assays)
        encoders = [e.aligning(c, cells) for e, c in zip(self.joint.encoders, counts, strict=True)]
        return replace(self, joint=replace(self.joint, encoders=encoders))

    def transform(self, jobs: Sequence[Cells]) -> pd.DataFrame:
        """A row for each cell of any modality, by name."""
        modalities, obs = _everyone(jobs)
        sources = [assay.aligned(assay.holding(modalities)) for assay in self.assays]
        return pd.DataFrame(self.joint.transform(sources, obs), obs.index)


def embed(imputations: Sequence[Imputation], joint: MosaicEmbedding | None) -> pd.DataFrame:
    """Give the results one embedding, and return it for every cell that has one."""
    frames = [imputation.frame for imputation in imputations]
    embedding = pd.DataFrame(frames[0].obsm[EMBEDDING], frames[0].obs_names)
    if joint:
        embedding = joint.transform([imputation.cells for imputation in imputations])
    for frame in frames:
        frame.obsm[EMBEDDING] = embedding.reindex(frame.obs_names, fill_value=0).to_numpy()
    return embedding


def _everyone(jobs: Sequence[Cells]) -> tuple[list[Modality], pd.DataFrame]:
    modalities = list({m.name: m for cells in jobs for m in cells.modalities}.values())
    names = modalities[0].cells.append([m.cells for m in modalities[1:]]).unique()
    return modalities, jobs[0].described(names)


def annotate(holder: Data, requests: Sequence[Request], embedding: pd.DataFrame) -> None:
    """Give the data and their modalities the embedding, if it has all their cells, and the fills
    of their panels.
    """
    modalities = _everyone([request.cells for request in requests])[0]
    names = [m.name for m in modalities] if isinstance(holder, MuData) else []
    for part in (holder, *(holder.mod[name] for name in names if name in holder.mod)):
        if part.obs_names.isin(embedding.index).all():
            part.obsm[EMBEDDING] = embedding.loc[part.obs_names].to_numpy()
    for modality in modalities:
        part = holder.mod.get(modality.name) if isinstance(holder, MuData) else holder
        if modality.panel and part is not None and part.var.equals(modality.panel.original.var):
            part.layers[FILLED] = panels.with_fills(modality)
