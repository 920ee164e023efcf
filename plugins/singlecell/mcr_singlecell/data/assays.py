"""What a model remembers of a modality, and how new data are put in the order of its features."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from mcr_core import MCRError, MCRWarning, listed, stored
from mcr_singlecell.data.features import as_var, ids_of, match_features
from mcr_singlecell.data.modality import Modality
from mcr_singlecell.data.naming import has, pick
from mcr_singlecell.data.scales import CONTINUOUS

#: New data must have this share of a source's features.
MIN_PRESENT = 0.25


@dataclass(frozen=True)
class AlignedCounts:
    """A modality's counts in the order of a model's features. Absent features are 0."""

    modality: Modality
    columns: np.ndarray  #: each of the model's features in the modality; -1 if it is absent

    @property
    def present(self) -> np.ndarray:
        return self.columns >= 0

    @cached_property
    def reordering(self) -> sparse.csr_array:
        """The modality's counts times this matrix are the model's."""
        present = np.flatnonzero(self.present)
        ones = np.ones(len(present), np.float32)
        shape = len(self.modality.var), len(self.columns)
        return sparse.csr_array((ones, (self.columns[present], present)), shape)

    def chunks(self) -> Iterator[tuple[slice, sparse.csr_array]]:
        """All the cells in order: each chunk's rows, and its values."""
        for start, chunk in self.modality.chunks():
            yield slice(start, start + chunk.shape[0]), chunk @ self.reordering


@stored("singlecell-assay")
@dataclass(frozen=True)
class Assay:
    """A modality without its cells."""

    name: str
    kind: str
    features: np.ndarray  #: their names
    continuous: bool
    ids: np.ndarray | None = None  #: the features' identifiers, if their names repeat

    @classmethod
    def of(cls, modality: Modality) -> "Assay":
        features = modality.var.index.to_numpy(object)
        ids = None if modality.var.index.is_unique else ids_of(modality.var)
        return cls(modality.name, modality.kind, features, modality.scale == CONTINUOUS, ids)

    @cached_property
    def var(self) -> pd.DataFrame:
        return as_var(self.features, self.ids)

    @property
    def scale(self) -> str:
        return CONTINUOUS if self.continuous else self.kind

    def find_by_features(self, modalities: Sequence[Modality]) -> Modality | None:
        """The modality with the most of these features, if it has enough."""
        shares = [np.mean(match_features(self.var, modality.var) >= 0) for modality in modalities]
        if max(shares, default=0) < MIN_PRESENT:
            return None
        return modalities[int(np.argmax(shares))]

    def find_by_name(self, modalities: Sequence[Modality]) -> Modality | None:
        """The modality of this name, or else the only one of this kind."""
        for name in (self.name, self.kind):
            if has(modalities, name):
                return pick(modalities, name)
        return None

    def aligned(self, modality: Modality | None, *, warn: bool = True) -> AlignedCounts | None:
        """Match a source's features by name. `warn` of absent ones, and refuse too many."""
        if modality is None:
            return None
        if not self.continuous:
            modality.check_counts()
        columns = match_features(self.var, modality.var)
        absent = self.features[columns < 0]
        if len(absent):
            text = (
                f"{len(absent):,} of the model's {len(self.features):,} source features are "
                f"absent from the data ({listed(absent, 3)})"
            )
            if len(absent) > (1 - MIN_PRESENT) * len(self.features):
                raise MCRError(
                    f"{text}, whose names look like {modality.var.index[0]!r}. Use the same "
                    "names, or fit a model on the features that both have."
                )
            if warn:
                warnings.warn(f"{text}, so the result is less accurate.", MCRWarning, stacklevel=2)
        return AlignedCounts(modality, columns)
