"""The source's cells, with their partners in the target and their batches, matched by name."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData

from mcr_core import MCRError, MCRWarning
from mcr_singlecell.data.design import find_columns
from mcr_singlecell.data.finding import Data, Finder
from mcr_singlecell.data.modality import Modality, all_cells, count_shared
from mcr_singlecell.data.pairing import check_numbered_cells, check_samples
from mcr_singlecell.data.writing import Output

#: The fewest paired cells that a model is fitted to, or scored on.
MIN_PAIRED = 5


@dataclass(frozen=True)
class MatchedCells:
    """The cells to learn one target from, or to impute it for.

    They are the rows of `obs`: the source's cells, and then any that only other sources have. A
    cell is paired if it has both a source and the target, and unpaired if it has only a source.
    """

    source: Modality
    target: Modality | None  #: None for new cells that have the source alone
    obs: pd.DataFrame  #: the batch and the covariates
    known: np.ndarray  #: for each row of the target, whether it may be used
    tables: list[pd.DataFrame]  #: where columns of `obs` are looked for
    others: Sequence[Modality] = ()  #: further sources
    population: "MatchedCells | None" = None  #: those that these are a sample of
    holders: Sequence[Data] = ()  #: the user's objects, where their `obsm` is looked in

    @classmethod
    def match(
        cls, data: Data, sources: Sequence[Modality], target: Modality | None, keys: Sequence[str]
    ) -> "MatchedCells":
        """Cells to impute for. `keys` are the columns of the batch and the covariates."""
        for source in sources:
            source.check()
        if target and target.qc.n_unknown:
            target.check()
        known = np.zeros(0, bool) if target is None else target.measured
        holders = [modality.owner for modality in (*sources, target) if modality is not None]
        holders.append(data)
        if isinstance(data, MuData):
            holders += data.mod.values()
        tables = [holder.obs for holder in holders if holder.obs_names.is_unique]
        obs = find_columns(tables, all_cells(sources), keys)
        return cls(sources[0], target, obs, known, tables, sources[1:], holders=holders)

    @classmethod
    def for_training(
        cls,
        data: Data,
        sources: Sequence[Modality],
        target: Modality,
        batch_key: str | None,
        covariate_keys: Sequence[str],
    ) -> "MatchedCells":
        """As `match`, and refuse cells that are paired wrongly, or a source with too few pairs."""
        covariates = [covariate_keys] if isinstance(covariate_keys, str) else covariate_keys
        keys = list(dict.fromkeys(key for key in (batch_key, *covariates) if key is not None))
        cells = cls.match(data, sources, target, keys)
        for source in sources:
            check_samples(source, target, batch_key)
            check_samples(source, target, "sample")
            check_numbered_cells(source, target)
        for source in sources[1:]:
            rest = [modality for modality in (*sources, target) if modality is not source]
            if max(count_shared(source, modality) for modality in rest) < MIN_PAIRED:
                raise MCRError(
                    f"Under {MIN_PAIRED} cells have both {source.name} and another modality, so "
                    f"nothing joins it to {target.name}. Leave it out, by naming the other sources."
                )
        return cells

    @classmethod
    def of_two_counted(
        cls,
        finder: Finder,
        data: Data,
        other: AnnData | None,
        batch_key: str | None,
        covariate_keys: Sequence[str],
    ) -> "MatchedCells":
        """As `for_training`, for a model that needs the raw counts of exactly two modalities."""
        source, target = finder.pair(finder.modalities(data, other))
        cells = cls.for_training(data, [source], target, batch_key, covariate_keys)
        source.check_counts()
        target.check_counts()
        return cells

    @property
    def sources(self) -> list[Modality]:
        return [self.source, *self.others]

    @property
    def source_names(self) -> str:
        return " and ".join(modality.name for modality in self.sources)

    @property
    def modalities(self) -> list[Modality]:
        """The sources, and then the target if there is one."""
        return [*self.sources, self.target] if self.target else self.sources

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
        by_source = [self.obs.index.isin(source.measured_cells) for source in self.sources]
        return np.any(by_source, axis=0)

    @cached_property
    def partners(self) -> np.ndarray:
        """Each cell's row in the target; -1 if it was not measured there."""
        if self.target is None:
            return np.full(len(self.obs), -1)
        rows = self.target.cells.get_indexer(self.obs.index)
        is_known = np.append(self.known, False)[rows]  # A row of -1 reads the appended False.
        return np.where(is_known, rows, -1)

    @property
    def paired(self) -> np.ndarray:
        """Rows of `obs`."""
        return np.flatnonzero(self.measured & (self.partners >= 0))

    @property
    def unpaired(self) -> np.ndarray:
        """Rows of `obs`."""
        return np.flatnonzero(self.measured & (self.partners < 0))

    @property
    def target_only(self) -> np.ndarray:
        """The rows of the target whose cells have no source."""
        return np.setdiff1d(np.flatnonzero(self.known), self.partners[self.paired])

    @property
    def n_empty_in_target(self) -> int:
        """How many source cells the target lists, but with no count."""
        cells = self.population or self
        if cells.target is None:
            return 0
        return int(cells.target.cells[~cells.target.measured].isin(cells.obs.index).sum())

    def warn_of_empty(self) -> None:
        n_empty = np.count_nonzero(~self.measured)
        if n_empty:
            warnings.warn(
                f"{n_empty:,} cells have no count in {self.source_names}, so they get the "
                "average cell's values. obs['empty_source'] marks them.",
                MCRWarning,
                stacklevel=4,
            )

    def source_obs(self) -> pd.DataFrame:
        """The sources' whole `obs`: with several, the columns that all of them have."""
        joined = pd.concat([source.owner.obs for source in self.sources], join="inner")
        return joined[~joined.index.duplicated()]

    def obs_of(self, names: pd.Index) -> pd.DataFrame:
        """The batch and the covariates of any cells; NaN where no table has them."""
        return find_columns(self.tables, names, list(self.obs), allow_gaps=True)

    def usable_weight(self, weight: float) -> float:
        """The weight of the penalty; or 0, with a warning, if no cell lacks the target."""
        if not weight or len(self.unpaired):
            return weight
        warnings.warn(
            "Every cell is paired, so training goes on without measure consistency, which learns "
            "from unpaired cells. The model can still be evaluated, or applied to new cells.",
            MCRWarning,
            stacklevel=4,
        )
        return 0

    def without_target(self, rows: np.ndarray) -> "MatchedCells":
        """As if the target had never been measured in these paired cells."""
        known = self.known.copy()
        known[self.partners[rows]] = False
        return replace(self, known=known)

    def sources_of(self, rows: np.ndarray) -> "MatchedCells":
        """These rows of `obs` with their sources alone, in memory."""
        obs = self.obs.iloc[rows]
        source, *others = (
            modality.subset(modality.cells.get_indexer(obs.index), obs) for modality in self.sources
        )
        return MatchedCells(source, None, obs, np.zeros(0, bool), [obs], others)

    def checked_target(self) -> Modality:
        """The target, once it is sure that there is enough to learn from."""
        assert self.target is not None
        if len(self.paired) < MIN_PAIRED:
            raise MCRError(
                f"{len(self.paired)} cells have values in both {self.source.name} and "
                f"{self.target.name}, and at least {MIN_PAIRED} are needed. Cells are matched by "
                f"name: the one has names like {self.source.cells[0]!r}, and the other like "
                f"{next(iter(self.target.cells), '')!r}. If they are different cells, give the "
                "second data set as reference= (--reference)."
            )
        return self.target


def distinct_modalities(by_target: Sequence[MatchedCells]) -> list[Modality]:
    """Every modality that the cells of some target use, once each."""
    return list(dict.fromkeys(modality for cells in by_target for modality in cells.modalities))
