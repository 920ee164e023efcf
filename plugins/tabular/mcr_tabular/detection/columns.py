"""The columns of a matrix whose gaps lie below a detection limit, and what is said of them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr

from mcr_core import Report, listed, stored
from mcr_tabular.detection.detection import Detection, detect
from mcr_tabular.detection.powers import restored, transformed
from mcr_tabular.detection.tobit import Rows, TobitFactors, at
from mcr_tabular.factors.dataset import TableDataset
from mcr_tabular.factors.model import FENCE, moderated_moments

NAME = "left-censored"
BATCH_CELLS = 200_000  # the quantiles of a gap take 80 times its memory
BATCH_ROWS = 5000  # and a row's scores up to 400 times


@stored("censored-columns")
@dataclass(frozen=True)
class CensoredColumns:
    """It fills, bounds and draws them in place of the blend, whose weights and errors come from
    known values and so say nothing of gaps that lie below them all.
    """

    powers: np.ndarray  #: of each column, on which it is modelled: 0 for its logarithm
    centre: np.ndarray
    scale: np.ndarray
    model: TobitFactors

    @classmethod
    def find(cls, data: TableDataset) -> "CensoredColumns | None":
        """None if there are none, or if one curve serves a wide matrix: its blend can test that."""
        values = data.untrimmed
        detection = detect(values, data.is_level)
        if detection is None or _has_one_curve(data, detection):
            return None
        return cls.fit(values, detection)

    @classmethod
    def fit(cls, values: np.ndarray, detection: Detection) -> "CensoredColumns":
        powers = detection.powers
        values = transformed(values, powers)
        centre, scale = moderated_moments(values)
        if detection.by_row or detection.by_sample:  # limits and widths must share their unit
            censored = values[:, detection.columns]
            centre[detection.columns] = np.nanmean(censored)
            scale[detection.columns] = np.nanstd(censored)
        scaled = ((values - centre) / scale).clip(-FENCE, FENCE)
        model = TobitFactors.fit(scaled, detection.columns, detection.by_row, detection.floor)
        return cls(powers, centre, scale, model)

    @property
    def columns(self) -> np.ndarray:
        return self.model.censored

    def covers(self, data: TableDataset) -> bool:
        """Whether they are most of the columns, and hold all the gaps."""
        gaps = np.isnan(data.untrimmed)
        gapped = gaps.any(axis=0) & ~gaps.all(axis=0)
        return bool(self.columns.mean() > 0.5 and not (gapped & ~self.columns).any())

    def fill(self, values: np.ndarray) -> np.ndarray:
        """(rows, censored columns): the mean of each value, given that it went undetected. For a
        logarithm that is the geometric mean, which a few high values cannot drag up.
        """

        def means(rows: Rows, gaps: np.ndarray) -> np.ndarray:
            curve = at(rows.curve, gaps)
            mean, variance = rows.cells.mean[gaps], rows.cells.variance[gaps]
            return (mean + curve.given_gap(mean, variance)[0])[None]

        return self._in_gaps(values, means, 1)[0]

    def quantiles(self, values: np.ndarray, level: float) -> np.ndarray:
        """(rows, censored columns): of each value, given that it went undetected."""

        def at_level(rows: Rows, gaps: np.ndarray) -> np.ndarray:
            return _quantiles(rows, gaps, np.full((1, gaps.sum()), level))

        return self._in_gaps(values, at_level, 1)[0]

    def draws(
        self, values: np.ndarray, seeds: Sequence[int], rng: np.random.Generator
    ) -> np.ndarray:
        """(draws, rows, censored columns). A Gaussian copula joins the gaps of a row."""

        def drawn(rows: Rows, gaps: np.ndarray) -> np.ndarray:
            normals = [self.model.draw_errors(rows, seed, rng)[gaps] for seed in seeds]
            return _quantiles(rows, gaps, ndtr(normals))

        return self._in_gaps(values, drawn, len(seeds))

    def qualified(self, report: Report, data: TableDataset, names: list[str]) -> Report:
        """Without the errors that no hidden value can vouch for, and with the reason."""
        rates = np.isnan(data.untrimmed).mean(axis=0)
        share = rates[self.columns].sum() / rates.sum()
        weights = {name: (1 - share) * weight for name, weight in report.weights.items()}
        weights[NAME] = weights.get(NAME, 0) + share
        if self.covers(data):
            report = replace(report, unpaired=None)
        chosen = [name for name, censored in zip(names, self.columns, strict=True) if censored]
        owner = "row" if self.model.by_row else "column"
        caveat = (
            f"The gaps of {listed(chosen)} lie at low values, with a detection limit for each "
            f"{owner}. They were filled as censored. "
            "No known value is like them, so their error cannot be known."
        )
        return replace(
            report,
            errors=np.where(self.columns, np.nan, report.errors),
            standard_errors=np.where(self.columns, np.nan, report.standard_errors),
            baseline_errors=np.where(self.columns, np.nan, report.baseline_errors),
            relative_error=_relative_error(report, data, rates * ~self.columns),
            relative_standard_error=math.nan,
            weights=weights,
            caveat=caveat,
        )

    def _in_gaps(
        self, values: np.ndarray, answer: Callable[[Rows, np.ndarray], np.ndarray], count: int
    ) -> np.ndarray:
        """`count` copies of the censored columns, with an answer in standard units for each gap."""
        copies = np.repeat(values[None, :, self.columns], count, axis=0)
        wanted = np.flatnonzero(np.isnan(values[:, self.columns]).any(axis=1))
        size = int(np.clip(BATCH_CELLS // values.shape[1], 1, BATCH_ROWS))
        places = self.columns.cumsum() - 1
        for start in range(0, len(wanted), size):
            batch = values[wanted[start : start + size]]
            scaled = (transformed(batch, self.powers) - self.centre) / self.scale
            gaps = np.isnan(batch) & self.columns
            row, column = np.nonzero(gaps)
            found = answer(self.model.condition(scaled.clip(-FENCE, FENCE)), gaps)
            found = restored(self.centre[column] + self.scale[column] * found, self.powers[column])
            copies[:, wanted[start + row], places[column]] = found
        return copies


def _quantiles(rows: Rows, gaps: np.ndarray, levels: np.ndarray) -> np.ndarray:
    curve = at(rows.curve, gaps)
    return curve.quantiles(rows.cells.mean[gaps], rows.cells.variance[gaps], levels)


def _has_one_curve(data: TableDataset, detection: Detection) -> bool:
    """Whether a wide matrix's samples are on a log scale, and their lowest values much alike."""
    on_one_scale = detection.by_row and detection.by_sample and (detection.powers == 1).all()
    if not (data.wide and on_one_scale and data.censoring):
        return False
    table = data.untrimmed[:, detection.columns]
    table = table[~np.isnan(table).all(axis=1)]
    lowest = np.nanquantile(table, 0.02, axis=1)
    return bool(lowest.std() < max(0.1 * np.nanstd(table), data.censoring.curve.width / 2))


def _relative_error(report: Report, data: TableDataset, rates: np.ndarray) -> float:
    """Over the gaps of the other columns, with each column's baseline counted as 1."""
    usable = (rates > 0) & (report.baseline_errors > 0) & np.isfinite(report.errors)
    if not usable.any():
        return math.nan
    for levels in map(list, data.one_hot):
        rates[levels] /= len(levels)
    ratios = report.errors[usable] / report.baseline_errors[usable]
    squares = np.where(data.is_level[usable], ratios, ratios**2)
    return float(np.sqrt(np.average(squares, weights=rates[usable])))
