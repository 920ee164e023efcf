"""A fitted blend's intervals and draws. Their models are built from its residuals on first use."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mcr_core.matrix.draws import ErrorSampler
from mcr_core.matrix.residuals import FilledRows, Residuals
from mcr_core.matrix.spread import SpreadModel
from mcr_core.storage.state import stored


@stored("calibration", renamed={"evidence": "residuals"})
@dataclass(frozen=True)
class Calibration:
    residuals: Residuals
    incomplete: FilledRows  #: some of the training rows that have gaps
    weight: float  #: MCR's; at 0 the draws go without it
    networks: bool  #: whether a network may be among the samplers

    @cached_property
    def spread(self) -> SpreadModel:
        return SpreadModel(self.residuals)

    @cached_property
    def sampler(self) -> ErrorSampler:
        return ErrorSampler(self.spread, self.incomplete, self.weight, self.networks)

    @property
    def seed(self) -> int:
        return self.residuals.seed

    @property
    def is_empty(self) -> np.ndarray:
        return np.isnan(self.residuals.linear.scaler.centre)

    def rows(self, values: np.ndarray, filled: np.ndarray, whole: np.ndarray) -> FilledRows:
        return self.residuals.rows(values, filled, whole)

    def limits(self, rows: FilledRows, coverage: float) -> np.ndarray:
        return self.spread.scale.limits(rows, self.spread.intervals, coverage)

    def draws(self, rows: FilledRows, seeds: list[int], rng: np.random.Generator) -> np.ndarray:
        return self.residuals.linear.scaler.restore(self.sampler.complete(rows, seeds, rng))

    def held_out_draws(self, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        held_out, rows = self.residuals, self.sampler.scored_rows
        draws = np.where(np.isnan(held_out.residuals[rows]), np.nan, self.sampler.held_out(count))
        shown = ~held_out.tested.gaps[rows]
        return held_out.origins[rows], shown, held_out.linear.scaler.restore(draws)

    def held_out(self) -> tuple[np.ndarray, np.ndarray]:
        held_out, restore = self.residuals, self.residuals.linear.scaler.restore
        tried = (held_out.tested.pattern == held_out.pattern_of[1]) & ~np.isnan(held_out.residuals)
        rows = tried.any(axis=1)
        fills = np.where(tried, held_out.tested.filled, np.nan)[rows]
        return restore(fills + held_out.residuals[rows]), restore(fills)
