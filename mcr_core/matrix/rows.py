"""The held-out rows that a matrix's stack keeps, and how the gaps of any rows are described."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mcr_core.data.dataset import Dataset
from mcr_core.data.linear import LinearModel
from mcr_core.matrix.masking import MaskedRows
from mcr_core.stacking.residuals import GapDescription, Residuals
from mcr_core.storage.state import stored

#: A row's place is told by its scores on this many principal components,
N_COMPONENTS = 24
#: of which the leading ones are features of its gaps.
N_LEADING = 8


@stored("filled-rows")
@dataclass(frozen=True)
class FilledRows:
    """Standardised rows with the blend's fills. All three arrays have the same shape."""

    filled: np.ndarray
    gaps: np.ndarray
    #: For each gap, the pattern that stands for it: its block's, or if isolated its variable's.
    #: -1 for the other cells.
    pattern: np.ndarray

    def take(self, rows: np.ndarray) -> "FilledRows":
        return FilledRows(self.filled[rows], self.gaps[rows], self.pattern[rows])

    @property
    def unfilled(self) -> np.ndarray:
        return np.where(self.gaps, np.nan, self.filled).astype(float)


@stored("held-out-rows")
@dataclass(frozen=True)
class HeldOutRows:
    """Rows in which the columns of one pattern were hidden, with the blend's errors there."""

    linear: LinearModel
    one_hot: tuple[tuple[int, ...], ...]
    columns: list[np.ndarray]  #: of each pattern
    known_rows: list[int]  #: how many rows each pattern's columns were learned from
    pattern_of: np.ndarray  #: (2, columns): the pattern for an isolated gap, and for one in a block
    tested: FilledRows
    residuals: np.ndarray  #: the true values less their fills; NaN outside the hidden pattern
    origins: np.ndarray  #: the training row that each came from
    seed: int
    inputs: np.ndarray  #: the columns whose values are features of a gap
    units: np.ndarray  #: Rows with one label err together.
    far: np.ndarray  #: whether each was in a far fold

    @classmethod
    def of(
        cls, data: Dataset, masked: MaskedRows, fills: np.ndarray, errors: np.ndarray, seed: int
    ) -> "HeldOutRows":
        """From the fills and errors of the cells that were asked for."""
        scaled = data.scaler.standardise(masked.shown)
        filled = data.linear.gaussian.fill(scaled).astype(np.float32)
        filled[masked.asked] = fills
        residuals = np.full(scaled.shape, np.nan, np.float32)
        residuals[masked.asked] = errors

        pattern = np.full(scaled.shape, -1, np.int16)
        pattern_of = np.full((2, scaled.shape[1]), -1, np.int16)
        columns = []
        for index, label in enumerate(np.unique(masked.pattern)):
            hidden, whole, _ = masked.patterns[label]
            pattern[np.ix_(masked.pattern == label, hidden)] = index
            pattern_of[int(whole), hidden] = index
            columns.append(hidden)
        rows = cls(
            linear=data.linear,
            one_hot=data.one_hot,
            columns=columns,
            known_rows=[int(np.isfinite(data.values[:, hidden[0]]).sum()) for hidden in columns],
            # A column that was hidden in one way only has that stand for the other too.
            pattern_of=np.where(pattern_of < 0, pattern_of[::-1], pattern_of),
            tested=FilledRows(filled, np.isnan(scaled), pattern),
            residuals=residuals,
            origins=masked.origin,
            seed=seed,
            inputs=np.zeros(0, int),
            units=masked.unit,
            far=masked.far,
        )
        return rows.with_inputs()

    def with_inputs(self, *, max_inputs: int = 8, chance: float = 9) -> "HeldOutRows":
        """Find the columns whose value, or its distance from the mean, goes with an error's size.

        The principal components mix such a column with the others, and trees would blur what it
        tells. `chance` is a squared correlation, times the rows, that noise seldom reaches.
        """
        evidence = np.zeros(self.residuals.shape[1])
        for rows in self.members:
            rows = rows[self.is_scored[rows].any(axis=1)]
            if not len(rows):
                continue
            scored = self.is_scored[rows]
            sizes = np.where(scored, np.abs(self.residuals[rows]), 0).astype(float)
            sizes /= sizes.sum(axis=0) / scored.sum(axis=0).clip(1) + 1e-12
            roots = np.sqrt(sizes).sum(axis=1) / scored.sum(axis=1)
            roots -= roots.mean()
            for values in (self.tested.filled[rows], np.abs(self.tested.filled[rows])):
                centred = values - values.mean(axis=0, dtype=float)
                squares = (roots @ centred) ** 2 / (
                    roots @ roots * (centred**2).sum(axis=0) + 1e-12
                )
                evidence += (len(rows) * squares - chance).clip(0)
        best = np.argsort(-evidence, kind="stable")[:max_inputs]
        return replace(self, inputs=best[evidence[best] > 0])

    def emptied(self) -> "HeldOutRows":
        """Without a row. It can still describe the gaps of others."""
        none = np.zeros(0, int)
        return replace(
            self,
            tested=self.tested.take(none),
            residuals=self.residuals[none],
            origins=none,
            units=none,
            far=self.far[none],
        )

    @cached_property
    def members(self) -> list[np.ndarray]:
        """The tested rows of each pattern."""
        pattern = self.tested.pattern.max(axis=1)
        return [np.flatnonzero(pattern == index) for index in range(len(self.columns))]

    @cached_property
    def is_number(self) -> np.ndarray:
        return ~self.linear.scaler.is_level

    @cached_property
    def is_scored(self) -> np.ndarray:
        """The hidden numbers, whose residuals the model of errors learns from."""
        return ~np.isnan(self.residuals) & self.is_number

    @cached_property
    def tested_deviations(self) -> np.ndarray:
        return self.deviations(self.tested)

    @cached_property
    def tested_components(self) -> np.ndarray:
        return self.components(self.tested)

    def deviations(self, rows: FilledRows) -> np.ndarray:
        """The linear model's standard deviation in each gap, which knows what else a row lacks."""
        return self.linear.gaussian.deviations(rows.unfilled)

    def components(self, rows: FilledRows) -> np.ndarray:
        """Each row's scores on the principal components. Long tails are compressed."""
        return 4 * np.arcsinh((rows.filled - self.linear.gaussian.mean) / 4) @ self._axes

    def described(self) -> Residuals:
        """For the model of errors."""
        row, column = np.nonzero(self.is_scored)
        description = self.describe(self.tested, self.is_scored, self.tested_deviations)
        values = self.residuals[row, column]
        return Residuals(description, values, self.units[row], row, column, self.far[row])

    def describe(
        self, rows: FilledRows, cells: np.ndarray, deviations: np.ndarray
    ) -> GapDescription:
        """Of the gaps that the mask `cells` marks, in standard units.

        The linear model has seen the held-out values, so its fills must be no feature: they would
        give a held-out error away, and say nothing of a real one.
        """
        row, column = np.nonzero(cells)
        fills = rows.filled[cells]
        scale = deviations[cells]
        of_cell = np.column_stack([fills, np.abs(fills), np.log(scale), column])
        features = [self._row_features(rows), of_cell]
        of_row, of_cell = (part.clip(-1e6, 1e6).astype(np.float32) for part in features)
        pattern = rows.pattern[cells].astype(int)
        return GapDescription(
            features=np.hstack([of_row[row], of_cell]),
            scale=scale,
            kind=pattern * cells.shape[1] + column,
            stratum=pattern,
        )

    def _row_features(self, rows: FilledRows) -> np.ndarray:
        gaussian = self.linear.gaussian
        components = self.components(rows)
        # How badly the row's known values fit the linear model.
        misfits = np.abs((rows.filled - gaussian.mean) @ gaussian.precision)
        misfits = misfits * ~rows.gaps / np.sqrt(gaussian.precision.diagonal())
        misfit = misfits.sum(axis=1) / np.maximum((~rows.gaps).sum(axis=1), 1)
        distance = np.linalg.norm(components, axis=1)
        leading = components[:, :N_LEADING]
        return np.column_stack([leading, distance, misfit, rows.filled[:, self.inputs]])

    @cached_property
    def _axes(self) -> np.ndarray:
        return np.linalg.eigh(self.linear.gaussian.covariance)[1][:, : -N_COMPONENTS - 1 : -1]
