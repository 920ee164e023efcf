"""The source's cells, with their partners in the target and their batches, matched by name."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData
from scipy import sparse

from mcr_core import MCRError, MCRWarning, stored
from mcr_singlecell.data.finding import Data, Finder, shared
from mcr_singlecell.data.modality import UNIQUE_BARCODES, Modality
from mcr_singlecell.data.pseudonyms import pseudonyms
from mcr_singlecell.data.writing import Output

MIN_PAIRED, MIN_PRESENT, MAX_LEVELS = 5, 0.25, 1000


@dataclass(frozen=True)
class Cells:
    """The cells are those of `obs`: the source's, and then any that only other sources have."""

    source: Modality
    target: Modality | None  #: None for new cells that have the source alone
    obs: pd.DataFrame  #: the batch and the covariates
    known: np.ndarray  #: the target's rows that may be used
    tables: list[pd.DataFrame]  #: where annotations are looked for
    others: Sequence[Modality] = ()  #: further sources
    population: "Cells | None" = None  #: those that these are a sample of

    @classmethod
    def find(
        cls,
        finder: Finder,
        data: Data,
        other: AnnData | None,
        batch_key: str | None,
        covariate_keys: Sequence[str],
    ) -> "Cells":
        """For a model of the counts of two modalities."""
        source, target = finder.pair(finder.modalities(data, other))
        cells = cls.checked(data, [source], target, batch_key, covariate_keys)
        for modality in (cells.source, target):
            modality.check_counts()
        return cells

    @classmethod
    def checked(
        cls,
        data: Data,
        sources: Sequence[Modality],
        target: Modality,
        batch_key: str | None,
        covariate_keys: Sequence[str],
    ) -> "Cells":
        """Cells to learn from."""
        covariates = [covariate_keys] if isinstance(covariate_keys, str) else covariate_keys
        keys = list(dict.fromkeys(key for key in (batch_key, *covariates) if key is not None))
        cells = cls.match(data, sources, target, keys)
        for source, key in product(sources, (batch_key, "sample")):
            _check_samples(source, target, key)
        for source in sources[1:]:
            if max(shared(source, m) for m in (*sources, target) if m is not source) < MIN_PAIRED:
                raise MCRError(
                    f"Under {MIN_PAIRED} cells have both {source.name} and another modality, so "
                    f"nothing joins it to {target.name}. Name the other sources."
                )
        return cells

    @classmethod
    def match(
        cls, data: Data, sources: Sequence[Modality], target: Modality | None, keys: Sequence[str]
    ) -> "Cells":
        for modality in [*sources, target] if target and target.qc.n_unknown else sources:
            modality.check()
        known = np.zeros(0, bool) if target is None else target.measured
        owners = [m.owner for m in (*sources, target) if m is not None]
        everything = [*owners, data, *(data.mod.values() if isinstance(data, MuData) else ())]
        tables = [part.obs for part in everything if part.obs_names.is_unique]
        names = sources[0].cells.append([m.cells for m in sources[1:]]).unique()
        return cls(sources[0], target, annotations(tables, names, keys), known, tables, sources[1:])

    @property
    def sources(self) -> list[Modality]:
        return [self.source, *self.others]

    @property
    def source_names(self) -> str:
        return " and ".join(modality.name for modality in self.sources)

    @property
    def modalities(self) -> list[Modality]:
        return [m for m in (*self.sources, self.target) if m is not None]

    @property
    def is_lazy(self) -> bool:
        return any(modality.is_lazy for modality in self.modalities)

    @property
    def files(self) -> list[Output | None]:
        """Those that the counts are being read from."""
        return [modality.owner.filename for modality in self.modalities]

    @cached_property
    def measured(self) -> np.ndarray:
        """Whether each cell has any source."""
        return np.any([self.obs.index.isin(m.cells[m.measured]) for m in self.sources], axis=0)

    @cached_property
    def partners(self) -> np.ndarray:
        """Each cell's row in the target; -1 if it was not measured there."""
        if self.target is None:
            return np.full(len(self.obs), -1)
        rows = self.target.cells.get_indexer(self.obs.index)
        return np.where(np.append(self.known, False)[rows], rows, -1)

    @property
    def paired(self) -> np.ndarray:
        return np.flatnonzero(self.measured & (self.partners >= 0))

    @property
    def unpaired(self) -> np.ndarray:
        return np.flatnonzero(self.measured & (self.partners < 0))

    @property
    def target_only(self) -> np.ndarray:
        """Rows of the target."""
        return np.setdiff1d(np.flatnonzero(self.known), self.partners[self.paired])

    @property
    def n_empty_in_target(self) -> int:
        """Source cells that the target lists, but with no count."""
        cells = self.population or self
        if cells.target is None:
            return 0
        return int(cells.target.cells[~cells.target.measured].isin(cells.obs.index).sum())

    def warn_of_empty(self) -> None:
        if count := np.count_nonzero(~self.measured):
            warnings.warn(
                f"{count:,} cells have no count in {self.source_names}, so they get the "
                "average cell's values. obs['empty_source'] marks them.",
                MCRWarning,
                stacklevel=4,
            )

    def annotated(self) -> pd.DataFrame:
        """The sources' own `obs`: with several, the columns that all of them have."""
        tables = pd.concat([m.owner.obs for m in self.sources], join="inner")
        return tables[~tables.index.duplicated()]

    def described(self, names: pd.Index) -> pd.DataFrame:
        """The batch and the covariates of any cells; NaN where no `obs` has them."""
        return annotations(self.tables, names, list(self.obs), complete=False)

    def usable_weight(self, weight: float) -> float:
        """That of the MCR penalty, which needs cells without the target."""
        if not weight or len(self.unpaired):
            return weight
        warnings.warn(
            "Every cell is paired, so the MCR penalty has no cell to learn from, and training goes "
            "on without it. The model can still be evaluated, or applied to new cells.",
            MCRWarning,
            stacklevel=4,
        )
        return 0

    def without_target(self, rows: np.ndarray) -> "Cells":
        """As if the target had never been measured in these paired cells."""
        known = self.known.copy()
        known[self.partners[rows]] = False
        return replace(self, known=known)

    def checked_target(self) -> Modality:
        """The target, once it is sure that there is enough to learn from."""
        assert self.target is not None
        if len(self.paired) < MIN_PAIRED:
            raise MCRError(
                f"{len(self.paired)} cells have values in both {self.source.name} and "
                f"{self.target.name}, and at least {MIN_PAIRED} are needed. Cells are matched by "
                f"name: the one has names like {self.source.cells[0]!r}, and the other like "
                f"{next(iter(self.target.cells), '')!r}."
            )
        return self.target


def annotations(
    tables: list[pd.DataFrame], cells: pd.Index, keys: Sequence[str], complete: bool = True
) -> pd.DataFrame:
    """Each cell's value from the first table that has one."""
    found = pd.DataFrame(index=cells)
    for key in keys:
        columns = [table[key].dropna() for table in tables if key in table]
        if not columns:
            names = dict.fromkeys(str(name) for table in tables for name in table)
            raise MCRError(f"No obs has a column {key!r}. There are: {', '.join(names) or 'none'}.")
        numeric = pd.api.types.is_numeric_dtype(columns[0])
        values = pd.concat([c.astype(float if numeric else str) for c in columns])
        found[key] = values[~values.index.duplicated()].reindex(cells)
        if complete and (gaps := found[key].isna() | found[key].isin([np.inf, -np.inf])).any():
            raise MCRError(
                f"obs[{key!r}] has no value for {gaps.sum():,} cells, such as {cells[gaps][0]!r}. "
                "Give them one."
            )
    return found


def labels(column: pd.Series) -> np.ndarray:
    """As text, so that batch 1 is the same as an integer, a float or a category."""
    return column.astype(str).str.removesuffix(".0").to_numpy(object)


def _check_samples(source: Modality, target: Modality, key: str | None) -> None:
    if key in source.owner.obs and key in target.owner.obs:
        first, second = (m.owner.obs[key].dropna() for m in (source, target))
        first, second = (pd.Series(labels(c), c.index) for c in (first, second))
        both = first.index.intersection(second.index)
        # Modalities may spell their samples differently; a clash is a swap within one spelling.
        swapped = second[both].isin(first) | first[both].isin(second)
        if len(clashes := both[(first[both] != second[both]) & swapped]):
            raise MCRError(
                f"The barcode {clashes[0]!r} is in {key} {first[clashes[0]]!r} for {source.name} "
                f"but in {second[clashes[0]]!r} for {target.name}, so two different cells would "
                f"be paired ({len(clashes):,} such barcodes). {UNIQUE_BARCODES}"
            )


@stored("singlecell-design")
@dataclass(frozen=True)
class Design:
    """The batch and the covariates that a model was fitted with."""

    batch_key: str | None
    #: Of the batch and of each categorical covariate. They are kept as pseudonyms.
    levels: dict[str, list[str]]
    continuous: list[str]

    def __post_init__(self) -> None:
        levels = {key: pseudonyms(names).tolist() for key, names in self.levels.items()}
        object.__setattr__(self, "levels", levels)

    @classmethod
    def of(cls, obs: pd.DataFrame, batch_key: str | None) -> "Design":
        numeric = [k for k in obs if k != batch_key and pd.api.types.is_numeric_dtype(obs[k])]
        levels = {key: sorted(set(labels(obs[key]))) for key in obs if key not in numeric}
        for key, names in levels.items():
            if len(names) > MAX_LEVELS:
                raise MCRError(
                    f"obs[{key!r}] has {len(names):,} different values, and the limit for a batch "
                    f"or a category is {MAX_LEVELS:,}. Is it the right column?"
                )
        return cls(batch_key, levels, numeric)

    @property
    def keys(self) -> list[str]:
        return [*self.levels, *self.continuous]

    def codes(self, obs: pd.DataFrame, key: str) -> np.ndarray:
        """Each cell's level by number; -1 for a new one."""
        return pd.Index(self.levels[key]).get_indexer(pseudonyms(labels(obs[key])))


@dataclass(frozen=True)
class AlignedCounts:
    """A modality's counts in the order of a model's features; absent ones are 0."""

    modality: Modality
    columns: np.ndarray  #: -1 for an absent feature

    @classmethod
    def to(cls, features: np.ndarray, modality: Modality) -> "AlignedCounts":
        columns = modality.var.index.get_indexer(features)
        if absent := features[columns < 0].tolist():
            text = (
                f"{len(absent):,} of the model's {len(features):,} source features are "
                f"absent from the data ({', '.join(absent[:3])}{', ...' if absent[3:] else ''})"
            )
            if len(absent) > (1 - MIN_PRESENT) * len(features):
                raise MCRError(
                    f"{text}, whose names look like {modality.var.index[0]!r}. Use the same "
                    "names, or fit a model on the features that both have."
                )
            warnings.warn(f"{text}, so the result is less accurate.", MCRWarning, stacklevel=2)
        return cls(modality, columns)

    @property
    def present(self) -> np.ndarray:
        return self.columns >= 0

    @cached_property
    def order(self) -> sparse.csr_array:
        """The modality's counts times this are the model's."""
        at = np.flatnonzero(self.present)
        shape = len(self.modality.var), len(self.columns)
        return sparse.csr_array((np.ones(len(at), np.float32), (self.columns[at], at)), shape)

    def chunks(self) -> Iterator[tuple[slice, sparse.csr_array]]:
        for start, chunk in self.modality.chunks():
            yield slice(start, start + chunk.shape[0]), chunk @ self.order
