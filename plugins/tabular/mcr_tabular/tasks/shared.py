"""What the tasks of long and of wide tables share: detection limits, and models without rows."""

import warnings
from copy import copy
from dataclasses import replace
from typing import Self, cast

import numpy as np

from mcr_core import (
    ArrayTask,
    ArrayView,
    BlendSettings,
    Candidate,
    Dataset,
    MCRWarning,
    ReferenceRange,
    Report,
    Stack,
    ValidatedStack,
)
from mcr_tabular.detection.columns import CensoredColumns
from mcr_tabular.detection.view import CensoredView
from mcr_tabular.factors.dataset import TableDataset
from mcr_tabular.sharing.dataset import RowFreeDataset, censored_without_lone_rows
from mcr_tabular.sharing.disclosure import coarsened
from mcr_tabular.wide.low_rank import LeftCensoredImputer, LowRankImputer

LIMIT_IGNORED = (
    "The gaps lie below a detection limit, which the imputers that you named ignore. Their fills "
    "are too high. Name none, or add 'left-censored', to have the gaps filled as censored."
)


class TabularTask(ArrayTask):
    """Its option `detection_limits` is that of `TableImputer`."""

    data: TableDataset

    def __init__(self, data: Dataset, settings: BlendSettings, rng: np.random.Generator) -> None:
        data = TableDataset.of(data) if settings.keep_rows else RowFreeDataset.of(data)
        self.censored = _find_censored(data, settings)
        if self.censored and self.censored.covers(data):
            # The first candidate stands by, for other gaps in new rows.
            first = next(iter(settings.named_candidates().values()))
            settings = replace(settings, candidates=[first.estimator], networks={})
        super().__init__(data, settings, rng)

    def candidates(self) -> dict[str, Candidate]:
        candidates = super().candidates()
        if not self.settings.keep_rows:
            # The factor models keep nothing but the factors of their `RowFreeDataset`.
            for name, candidate in candidates.items():
                if type(candidate.estimator) in (LowRankImputer, LeftCensoredImputer):
                    candidates[name] = replace(candidate, row_free=True)
        return candidates

    def without_rows(self) -> Self:
        return copy(self)

    def finish(self, stack: ValidatedStack) -> tuple[Stack, Report]:
        kept, report = super().finish(stack)
        if not self.censored:
            return kept, report
        view = CensoredView(cast(ArrayView, kept.view), self.censored)
        report = self.censored.qualified(report, self.data, self.settings.names)
        return replace(kept, view=view), report

    def shifted_blocks(self, rng: np.random.Generator) -> list[np.ndarray]:
        """The rows below a detection limit differ by nature, and their model allows for it."""
        blocks = super().shifted_blocks(rng)
        if not self.censored:
            return blocks
        return [block for block in blocks if not self.censored.columns[block].all()]

    def reference_range(self, statistics: np.ndarray, names: list[str]) -> ReferenceRange:
        ends = None if self.settings.keep_rows else coarsened(statistics)
        return ReferenceRange.fit(statistics, names, ends_from=ends)


def _find_censored(data: TableDataset, settings: BlendSettings) -> CensoredColumns | None:
    asked = settings.options.get("detection_limits")
    censored = None if asked is False else CensoredColumns.find(data)
    if censored is None:
        return None
    if not (
        asked or "default" in settings.candidates or "left-censored" in settings.named_candidates()
    ):
        warnings.warn(LIMIT_IGNORED, MCRWarning, stacklevel=2)
        return None
    return censored if settings.keep_rows else censored_without_lone_rows(data)
