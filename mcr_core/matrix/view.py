"""How a matrix's stack sees new rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mcr_core.matrix.base import ArrayView, probabilities, with_gaps_set
from mcr_core.matrix.draws import RowSampler
from mcr_core.matrix.extremes import Extremes
from mcr_core.matrix.masking import in_missing_block
from mcr_core.matrix.remoteness import Remoteness
from mcr_core.matrix.rows import FilledRows, HeldOutRows
from mcr_core.stacking.error_model import ErrorModel
from mcr_core.stacking.residuals import GapDescription
from mcr_core.stacking.view import Filled
from mcr_core.storage.state import stored


@stored("matrix-view")
@dataclass(frozen=True)
class MatrixView(ArrayView):
    """A gap is an isolated one, or lies in a block that its row lacks."""

    blocks: list[np.ndarray]
    co_missing: list[np.ndarray]  #: each block with the columns that are mostly missing with it
    group_of: np.ndarray  #: (2, columns): the weights' group for an isolated gap, and in a block
    extremes: Extremes | None
    validation: HeldOutRows
    penalty_weight: float  #: of measure consistency; at 0 the draws go without it
    incomplete: np.ndarray | None = None  #: standardised rows with gaps, to tune the sampler to
    remoteness: Remoteness | None = None

    def groups(self, data: np.ndarray) -> np.ndarray:
        return self._by_kind_of_gap(data, self.group_of)[np.isnan(data)]

    def adjusted(self, data: np.ndarray, blended: np.ndarray) -> np.ndarray:
        if self.extremes is None:
            return blended
        return self.extremes.adjusted(data, with_gaps_set(data, blended))[np.isnan(data)]

    def describe(self, filled: Filled[np.ndarray]) -> GapDescription:
        rows = self.rows(filled)
        numbers = rows.gaps & self.validation.is_number
        standard = self.validation.describe(rows, numbers, self.validation.deviations(rows))
        standard = replace(standard, remoteness=self.signs_of_remoteness(filled, rows))
        units = self.validation.linear.scaler.scale[np.nonzero(numbers)[1]]
        return replace(standard, scale=standard.scale * units, which=numbers[np.isnan(filled.data)])

    def corrected(self, filled: Filled[np.ndarray], level: float, limits: np.ndarray) -> np.ndarray:
        """A number has no limits if none of its column could be held out."""
        untested = (self.validation.pattern_of[0] < 0) & self.validation.is_number
        unlimited = untested[np.nonzero(np.isnan(filled.data))[1]] & ~np.isnan(filled.values)
        return np.where(unlimited, np.inf if level > 0.5 else -np.inf, limits)

    def corrected_errors(self, filled: Filled[np.ndarray], errors: np.ndarray) -> np.ndarray:
        """A category's error is the chance that its likeliest level is wrong."""
        gaps = np.isnan(filled.data)
        table = with_gaps_set(filled.data, errors)
        guesses = with_gaps_set(filled.data, filled.values)
        for levels in map(list, self.validation.one_hot):
            table[:, levels] = 1 - probabilities(guesses[:, levels]).max(axis=1, keepdims=True)
        table[:, self.validation.pattern_of[0] < 0] = np.nan
        return table[gaps]

    def sampler(self, errors: ErrorModel, fill: Callable[..., Filled]) -> "MatrixSampler":
        assert self.incomplete is not None
        incomplete = self.rows(fill(self.validation.linear.scaler.restore(self.incomplete)))
        balances = self.penalty_weight > 0
        return MatrixSampler(self, RowSampler(self.validation, errors, incomplete, balances))

    def held_out(self) -> tuple[np.ndarray, np.ndarray]:
        validation = self.validation
        in_block = validation.tested.pattern == validation.pattern_of[1]
        hidden = in_block & ~np.isnan(validation.residuals)
        rows = hidden.any(axis=1)
        fills = np.where(hidden, validation.tested.filled, np.nan)[rows]
        restore = validation.linear.scaler.restore
        return restore(fills + validation.residuals[rows]), restore(fills)

    def rows(self, filled: Filled[np.ndarray]) -> FilledRows:
        """The same rows in standard units. An empty column is no gap there."""
        values = filled.data
        linear = self.validation.linear
        gaps = np.isnan(values) & ~np.isnan(linear.scaler.centre)
        fills = linear.scaler.standardise(with_gaps_set(values, filled.values))
        pattern = np.where(gaps, self._by_kind_of_gap(values, self.validation.pattern_of), -1)
        scaled = np.where(gaps, fills, linear.standardise(values))
        return FilledRows(scaled, gaps, pattern.astype(np.int16))

    def signs_of_remoteness(
        self, filled: Filled[np.ndarray], rows: FilledRows
    ) -> np.ndarray | None:
        """For each gap of a number. `rows` are the same rows in standard units."""
        if self.remoteness is None:
            return None
        numbers = rows.gaps & self.validation.is_number
        disagreement = with_gaps_set(filled.data, filled.disagreement)
        disagreement /= self.validation.linear.scaler.scale
        return self.remoteness.signs(rows, numbers, disagreement[numbers])

    def _by_kind_of_gap(self, values: np.ndarray, table: np.ndarray) -> np.ndarray:
        """For each cell, the table's first row if a gap there is isolated, and else its second."""
        whole = in_missing_block(values, self.blocks, self.co_missing)
        return np.where(whole, table[1], table[0])


@dataclass(frozen=True)
class MatrixSampler:
    """It turns a row sampler's standardised rows into values for the gaps."""

    view: MatrixView
    rows: RowSampler

    def draw(self, filled: Filled, seeds: Sequence[int], rng: np.random.Generator) -> np.ndarray:
        rows = self.view.rows(filled)
        signs = self.view.signs_of_remoteness(filled, rows)
        if signs is not None and not self.view.validation.far.any():
            # With no shift, models disagree by more than they err only on a few freak rows. Wild
            # draws there would decide the correlations of a completed table.
            signs[:, -1] = signs[:, -1].clip(max=1)
        completed = self.rows.complete(rows, signs, seeds, rng)
        scaler = self.view.validation.linear.scaler
        gaps = np.flatnonzero(np.isnan(filled.data))
        column = gaps % len(scaler.scale)
        drawn = completed.reshape(len(seeds), -1).take(gaps, axis=1)
        return drawn * scaler.scale[column] + scaler.centre[column]

    def held_out_draws(self, n_draws: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        validation = self.view.validation
        scored = self.rows.scored_rows
        hidden = ~np.isnan(validation.residuals[scored])
        draws = np.where(hidden, self.rows.complete_scored_rows(n_draws), np.nan)
        draws = validation.linear.scaler.restore(draws)
        # Another sampler would be tested as at random, which is easier than a far fold.
        near = ~validation.far[scored]
        rows = scored[near]
        return validation.origins[rows], ~validation.tested.gaps[rows], draws[:, near]
