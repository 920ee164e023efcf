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
    MCRError,
    MCRWarning,
    ReferenceRange,
    Report,
    Stack,
    ValidatedStack,
    listed,
    require,
)
from mcr_tabular.detection.columns import LEFT_CENSORED, CensoredColumns
from mcr_tabular.detection.detection import DetectedLimits, detect
from mcr_tabular.detection.view import CensoredView
from mcr_tabular.factors.dataset import TableDataset
from mcr_tabular.sharing.dataset import RowFreeDataset, censored_without_lone_rows
from mcr_tabular.sharing.disclosure import coarsened
from mcr_tabular.wide.low_rank import LeftCensoredImputer, LowRankImputer

LIMIT_IGNORED = (
    "The gaps lie below a detection limit, which the imputers that you named ignore, so their "
    "fills are too high. To fill them as censored, name no imputer, or add the candidate "
    "'left-censored'."
)


class TabularTask(ArrayTask):
    """Its one option, `detection_limits`, is that of `TableImputer`.

    Attributes
    ----------
    censored : CensoredColumns or None
        The model of the columns whose gaps the blend leaves alone.
    """

    data: TableDataset

    def __init__(self, data: Dataset, settings: BlendSettings, rng: np.random.Generator) -> None:
        data = TableDataset.of(data) if settings.keep_rows else RowFreeDataset.of(data)
        detection_limits = _detection_limits_option(settings)
        self.censored = None
        if detection_limits is False:
            data = replace(data, seeks_censoring=False)
        else:
            self.censored = _fit_censored(data, settings, is_asked_for=bool(detection_limits))
        if self.censored and self.censored.covers(data):
            # The first candidate stands by, for other gaps in new rows.
            first = next(iter(settings.named_candidates().values()))
            settings = replace(settings, candidates=[first.estimator], networks={})
        super().__init__(data, settings, rng)

    def candidates(self) -> dict[str, Candidate]:
        candidates = super().candidates()
        if not self.settings.keep_rows:
            # These keep nothing but the factors of their `RowFreeDataset`. A subclass might.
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

    def reference_range(self, statistics: np.ndarray, names: list[str]) -> ReferenceRange:
        ends = None if self.settings.keep_rows else coarsened(statistics)
        return ReferenceRange.fit(statistics, names, ends_from=ends)


def _detection_limits_option(settings: BlendSettings) -> bool | None:
    unknown = [
        repr(name) for name in settings.options if name not in ("detection_limits", "skipped")
    ]
    if unknown:
        raise MCRError(
            f"A table has no task option {listed(unknown)}. Use 'detection_limits' or 'skipped'."
        )
    option = settings.options.get("detection_limits")
    valid = "True, False or None (a limit that you know goes in bounds)"
    require(isinstance(option, bool | np.bool_ | None), "detection_limits", option, valid)
    return None if option is None else bool(option)


def _fit_censored(
    data: TableDataset, settings: BlendSettings, is_asked_for: bool
) -> CensoredColumns | None:
    """The model of the censored columns. None if there are none, or if the blend fills them."""
    limits = detect(data.untrimmed, data.is_level)
    if limits is None:
        return None
    if "default" in settings.candidates or LEFT_CENSORED in settings.named_candidates():
        # That candidate allows for one curve, and unlike this model it can be tested.
        if data.wide and _has_one_curve(data, limits):
            return None
    elif not is_asked_for:
        warnings.warn(LIMIT_IGNORED, MCRWarning, stacklevel=2)
        return None
    if settings.keep_rows:
        return CensoredColumns.fit(data.untrimmed, limits)
    return censored_without_lone_rows(data)


def _has_one_curve(data: TableDataset, limits: DetectedLimits) -> bool:
    """Whether the rows are samples on a log scale, whose lowest values are much alike."""
    on_one_scale = limits.by_row and limits.by_sample and (limits.powers == 1).all()
    if not (on_one_scale and data.censoring):
        return False
    table = data.untrimmed[:, limits.columns]
    table = table[~np.isnan(table).all(axis=1)]
    low_ends = np.nanquantile(table, 0.02, axis=1)
    return bool(low_ends.std() < max(0.1 * np.nanstd(table), data.censoring.curve.width / 2))
