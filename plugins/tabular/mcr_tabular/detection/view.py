"""A table's view, in which the columns with a detection limit have a model of their own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from mcr_core import (
    ArraySampler,
    ArrayView,
    BlendImputer,
    ErrorModel,
    Filled,
    GapDescription,
    stored,
)
from mcr_tabular.detection.columns import LEFT_CENSORED, CensoredColumns


@stored("censored-view")
@dataclass(frozen=True)
class CensoredView(ArrayView):
    """The `censored` model fills, bounds and draws its gaps. The `inner` view has the others."""

    inner: ArrayView
    censored: CensoredColumns

    def groups(self, data: np.ndarray) -> np.ndarray | int:
        return self.inner.groups(data)

    def adjusted(self, data: np.ndarray, blended: np.ndarray) -> np.ndarray:
        return self.replaced(data, self.inner.adjusted(data, blended), self.censored.fill(data))

    def describe(self, filled: Filled[np.ndarray]) -> GapDescription:
        return self.inner.describe(filled)

    def corrected(self, filled: Filled[np.ndarray], level: float, limits: np.ndarray) -> np.ndarray:
        limits = self.inner.corrected(filled, level, limits)
        return self.replaced(filled.data, limits, self.censored.quantiles(filled.data, level))

    def corrected_errors(self, filled: Filled[np.ndarray], errors: np.ndarray) -> np.ndarray:
        """No known value lies below the limit, so nothing can test those gaps."""
        is_censored = self.censored.columns[np.nonzero(np.isnan(filled.data))[1]]
        return np.where(is_censored, np.nan, self.inner.corrected_errors(filled, errors))

    def sampler(self, errors: ErrorModel, fill: Callable[..., Filled]) -> "CensoredSampler":
        return CensoredSampler(self, cast(ArraySampler, self.inner.sampler(errors, fill)))

    def held_out(self) -> tuple[np.ndarray, np.ndarray]:
        return self.inner.held_out()

    def replaced(self, data: np.ndarray, entries: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """A copy of `entries` (..., gaps), with new ones for the gaps of the censored columns.

        `columns` has those columns completed, as (..., rows, censored columns).
        """
        gaps = np.isnan(data)
        _, gap_column = np.nonzero(gaps)
        censored = self.censored.columns
        entries = entries.copy()
        entries[..., censored[gap_column]] = columns[..., gaps[:, censored]]
        return entries


@dataclass(frozen=True)
class CensoredSampler:
    """It draws as the `inner` sampler does, and then draws the censored gaps anew."""

    view: CensoredView
    inner: ArraySampler

    def draw(self, filled: Filled, seeds: Sequence[int], rng: np.random.Generator) -> np.ndarray:
        draws = self.inner.draw(filled, seeds, rng)
        censored = self.view.censored.draws(filled.data, seeds, rng)
        return self.view.replaced(filled.data, draws, censored)

    def held_out_draws(self, n_draws: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.inner.held_out_draws(n_draws)


def is_censored(blend: BlendImputer) -> np.ndarray:
    """For each of a fitted blend's columns, whether its gaps are filled as undetected values."""
    view = blend.stack_.view
    if isinstance(view, CensoredView):
        return view.censored.columns
    # In a wide table with one detection curve, a candidate of the blend fills them so.
    candidate = blend.imputers_.get(LEFT_CENSORED)
    if blend.wide_ and candidate is not None and candidate.factors_.censoring:
        return candidate.factors_.censoring.columns
    return np.zeros_like(blend.is_empty_)
