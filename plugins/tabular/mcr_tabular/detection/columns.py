"""The columns of a matrix whose gaps lie below a detection limit, and what is said of them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtr

from mcr_core import Report, listed, stored
from mcr_tabular.detection.detection import DetectedLimits
from mcr_tabular.detection.powers import restored, transformed
from mcr_tabular.detection.tobit import TobitFactors, TobitPosterior
from mcr_tabular.factors.dataset import TableDataset
from mcr_tabular.factors.model import FENCE, moderated_moments

#: The candidate that fills censored gaps in a wide table. A report calls this model the same.
LEFT_CENSORED = "left-censored"
#: The size of a batch. The quantiles of a gap take 80 times its memory,
BATCH_CELLS = 200_000
#: and a row's scores up to 400 times.
BATCH_ROWS = 5000


@stored("censored-columns")
@dataclass(frozen=True)
class CensoredColumns:
    """It fills, bounds and draws the censored columns in place of the blend.

    The blend's weights and errors come from known values, and so say nothing of gaps that lie below
    them all.
    """

    powers: np.ndarray  #: of each column, on which it is modelled: 0 for its logarithm
    centre: np.ndarray
    scale: np.ndarray
    model: TobitFactors

    @classmethod
    def fit(cls, values: np.ndarray, limits: DetectedLimits) -> Self:
        values = transformed(values, limits.powers)
        centre, scale = moderated_moments(values)
        if limits.by_row or limits.by_sample:  # The columns share a curve, and so need one unit.
            censored = values[:, limits.columns]
            centre[limits.columns] = np.nanmean(censored)
            scale[limits.columns] = np.nanstd(censored)
        scaled = ((values - centre) / scale).clip(-FENCE, FENCE)
        model = TobitFactors.fit(scaled, limits.columns, limits.by_row, limits.floor)
        return cls(limits.powers, centre, scale, model)

    @property
    def columns(self) -> np.ndarray:
        """For each column of the matrix, whether it is censored."""
        return self.model.censored

    def covers(self, data: TableDataset) -> bool:
        """Whether they are most of the columns, and hold all the gaps."""
        gaps = np.isnan(data.untrimmed)
        has_gaps = gaps.any(axis=0) & ~gaps.all(axis=0)
        return bool(self.columns.mean() > 0.5 and not (has_gaps & ~self.columns).any())

    def fill(self, values: np.ndarray) -> np.ndarray:
        """(rows, censored columns): the mean of each value, given that it went undetected.

        For a logarithm that is the geometric mean, which a few high values cannot drag up.
        """

        def means(rows: TobitPosterior, gaps: np.ndarray) -> np.ndarray:
            mean = rows.cells.mean[gaps]
            shift, _ = rows.curve.at(gaps).given_gap(mean, rows.cells.variance[gaps])
            return (mean + shift)[None]

        return self._completed(values, means, n_copies=1)[0]

    def quantiles(self, values: np.ndarray, level: float) -> np.ndarray:
        """(rows, censored columns): a quantile of each value, given that it went undetected."""

        def at_level(rows: TobitPosterior, gaps: np.ndarray) -> np.ndarray:
            return _quantiles(rows, gaps, np.full((1, gaps.sum()), level))

        return self._completed(values, at_level, n_copies=1)[0]

    def draws(
        self, values: np.ndarray, seeds: Sequence[int], rng: np.random.Generator
    ) -> np.ndarray:
        """(draws, rows, censored columns). A Gaussian copula joins the gaps of a row."""

        def drawn(rows: TobitPosterior, gaps: np.ndarray) -> np.ndarray:
            normals = [self.model.draw_errors(rows, seed, rng)[gaps] for seed in seeds]
            return _quantiles(rows, gaps, ndtr(normals))

        return self._completed(values, drawn, n_copies=len(seeds))

    def qualified(self, report: Report, data: TableDataset, names: list[str]) -> Report:
        """The blend's report, with this model's share of the gaps in place of their errors."""
        rates = np.isnan(data.untrimmed).mean(axis=0)
        share = rates[self.columns].sum() / rates.sum()
        weights = {name: (1 - share) * weight for name, weight in report.weights.items()}
        weights[LEFT_CENSORED] = weights.get(LEFT_CENSORED, 0) + share
        censored_names = [names[column] for column in np.flatnonzero(self.columns)]
        caveat = (
            f"The gaps of {listed(censored_names)} lie at low values, with a detection limit for "
            f"each {'row' if self.model.by_row else 'column'}. They were filled as values too low "
            "to detect. No known value is that low, so their error cannot be known."
        )
        return replace(
            with_unknown_errors(report, self.columns, caveat),
            relative_error=_relative_error(report, data, np.where(self.columns, 0, rates)),
            relative_standard_error=math.nan,
            weights=weights,
            unpaired=None if self.covers(data) else report.unpaired,
        )

    def _completed(
        self,
        values: np.ndarray,
        entries_of: Callable[[TobitPosterior, np.ndarray], np.ndarray],
        n_copies: int,
    ) -> np.ndarray:
        """Copies of the censored columns, with their gaps set a batch of rows at a time.

        `entries_of` takes a batch's posterior and the mask of its censored gaps. It gives an array
        (copies, gaps) in standard units.
        """
        copies = np.repeat(values[None, :, self.columns], n_copies, axis=0)
        incomplete = np.flatnonzero(np.isnan(values[:, self.columns]).any(axis=1))
        batch_size = int(np.clip(BATCH_CELLS // values.shape[1], 1, BATCH_ROWS))
        place_among_censored = self.columns.cumsum() - 1
        for start in range(0, len(incomplete), batch_size):
            rows = incomplete[start : start + batch_size]
            batch = values[rows]
            scaled = (transformed(batch, self.powers) - self.centre) / self.scale
            gaps = np.isnan(batch) & self.columns
            row, column = np.nonzero(gaps)
            entries = entries_of(self.model.condition(scaled.clip(-FENCE, FENCE)), gaps)
            entries = self.centre[column] + self.scale[column] * entries
            entries = restored(entries, self.powers[column])
            copies[:, rows[row], place_among_censored[column]] = entries
        return copies


def with_unknown_errors(report: Report, columns: np.ndarray, caveat: str) -> Report:
    """The report without the errors of the columns that a mask marks, and with the reason."""
    return replace(
        report,
        errors=np.where(columns, np.nan, report.errors),
        standard_errors=np.where(columns, np.nan, report.standard_errors),
        baseline_errors=np.where(columns, np.nan, report.baseline_errors),
        caveat=caveat,
    )


def _quantiles(rows: TobitPosterior, gaps: np.ndarray, levels: np.ndarray) -> np.ndarray:
    return rows.curve.at(gaps).quantiles(rows.cells.mean[gaps], rows.cells.variance[gaps], levels)


def _relative_error(report: Report, data: TableDataset, rates: np.ndarray) -> float:
    """Over columns that have these rates of gaps, with each one's baseline counted as 1."""
    usable = (rates > 0) & (report.baseline_errors > 0) & np.isfinite(report.errors)
    if not usable.any():
        return math.nan
    ratios = report.errors[usable] / report.baseline_errors[usable]
    # A category's error is a share of wrong guesses, which is a mean square already.
    squares = np.where(data.is_level[usable], ratios, ratios**2)
    return float(np.sqrt(np.average(squares, weights=data.per_variable(rates)[usable])))
