"""The errors to state for cells that are unlike the paired ones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import pandas as pd

from mcr_core import ErrorModel, Report, Shift, stored
from mcr_singlecell.data.assays import AlignedCounts, Assay
from mcr_singlecell.data.cells import MatchedCells
from mcr_singlecell.imputation import Imputation
from mcr_singlecell.studies import BETWEEN_STUDIES, SourceProfiles
from mcr_singlecell.view import CellView

#: An error that grows by a smaller factor is stated as it was measured.
MIN_GROWTH = 1.1
#: From this factor on, a result comes with a warning.
LARGE_GROWTH = 1.25


@stored("singlecell-shift")
@dataclass(frozen=True)
class CellShift:
    """How some cells differ from the paired ones, and what that costs. Errors are RMSEs."""

    #: By the pseudonym of each batch that looks like another study: how plainly, up to 1.
    study_shares: dict[str, float]
    errors: np.ndarray  #: (features,): to expect in these cells
    usual_errors: np.ndarray  #: (features,): in cells like the paired ones
    unreached: float  #: the share of these cells that are more remote than any test was

    @classmethod
    def of(
        cls, sample: Imputation, study_shares: dict[str, float], measured: Report
    ) -> "CellShift | None":
        """From a random sample of the cells. None if the `measured` errors hold for them."""
        stack = sample.stack
        growth = cast(ErrorModel, stack.errors).growth
        held_out = cast(CellView, stack.view).held_out
        remoteness = sample.encoding.remoteness
        assert held_out is not None and remoteness is not None
        usual_errors = measured.errors
        has_grown = False
        unreached = 0.0
        if growth is not None:
            has_grown = root_mean_square(growth(held_out.signs(remoteness))) > MIN_GROWTH
            unreached = float(np.mean(growth.novelty(remoteness) > 0))
            if measured.shift:  # Then the held-out cells were more remote than usual.
                usual_errors = usual_errors * growth(np.asarray(held_out.usual_remoteness))
        if not (study_shares or measured.shift or has_grown or Shift.lower_limit(unreached)):
            return None

        squares = np.zeros(len(measured.errors))
        for _, filled in sample.filled_with_neighbours():
            squares += (stack.root_mean_squares(filled) ** 2).reshape(filled.data.shape).sum(axis=0)
        return cls(study_shares, np.sqrt(squares / len(remoteness)), usual_errors, unreached)

    @property
    def rmse(self) -> float:
        return root_mean_square(self.errors)

    @property
    def is_lower_limit(self) -> bool:
        return bool(self.study_shares or Shift.lower_limit(self.unreached))

    @property
    def is_large(self) -> bool:
        """Whether a user who reads no summary must be told."""
        return self.is_lower_limit or self.rmse > LARGE_GROWTH * root_mean_square(self.usual_errors)

    def line(self, target: str, unit: str) -> str:
        """As `Shift.line`, for cells that the engine has not compared with the paired ones."""
        line = (
            f"The RMSE of {target}, as {unit}, is {root_mean_square(self.usual_errors):.3g} in "
            f"cells like the paired ones, and is expected to be {self.rmse:.3g} in these cells."
        )
        return " ".join([line, *Shift.lower_limit(self.unreached)])

    def caveat(self, target: Assay) -> str:
        """What is assumed of another study. Empty if no batch looks like one."""
        if not self.study_shares:
            return ""
        finding = (
            "These cells differ from every mix of the paired cells, as another study or a new cell "
            f"type would. No paired cell can show how far {target.name} differs"
        )
        if target.scale not in BETWEEN_STUDIES:
            return f"{finding}, so take the error as a lower limit."
        return (
            f"{finding}, so the error allows for what is usual between studies, and may be larger. "
            "To measure it, add some paired cells like these, and name their batch."
        )

    def restated(self, measured: Report) -> Report:
        """The report with these errors. What is added to the fills' is added to the mean's too."""
        added = (self.errors**2 - measured.errors**2).clip(0)
        baseline_errors = np.sqrt(measured.baseline_errors**2 + added)
        factor = self.rmse / max(root_mean_square(measured.errors), 1e-300)
        # The engine's figures are of the codes. These are of the features, in their pooled spread.
        spread = max(root_mean_square(measured.baseline_errors), 1e-300)
        shift = measured.shift and replace(
            measured.shift,
            unreached=self.unreached,
            usual_error=root_mean_square(self.usual_errors) / spread,
            expected_error=self.rmse / spread,
            usual_errors=self.usual_errors,
        )
        return replace(
            measured,
            errors=self.errors,
            standard_errors=measured.standard_errors * factor,
            baseline_errors=baseline_errors,
            relative_error=self.rmse / max(root_mean_square(baseline_errors), 1e-300),
            shift=shift,
        )


def find_study_shares(
    profiles: Sequence[SourceProfiles | None],
    sources: Sequence[AlignedCounts | None],
    cells: MatchedCells,
    batches: np.ndarray,
    rows: np.ndarray,
    *,
    max_cells: int = 2000,
    min_cells: int = 100,
) -> dict[str, float]:
    """`CellShift.study_shares` of these `rows`, by the source that differs most in each batch.

    The first rows of each batch are read: its part of `max_cells`, and at least `min_cells`.
    """
    if not len(rows):
        return {}
    batch = pd.Series(batches[rows], cells.obs.index[rows])
    batch = batch.groupby(batch).head(max(max_cells // batch.nunique(), min_cells))
    shares: dict[str, float] = {}
    for of_source, counts in zip(profiles, sources, strict=True):
        if of_source is None or counts is None:
            continue
        places = counts.modality.cells.get_indexer(batch.index)
        for name, share in of_source.study_shares(counts, places, batch.to_numpy()).items():
            if share > shares.get(name, 0):
                shares[name] = share
    return shares


def root_mean_square(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(values, dtype=float))))
