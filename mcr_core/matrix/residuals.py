"""The out-of-fold residuals that a fitted blend keeps, and the rows that they are from."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mcr_core.data.linear import LinearModel
from mcr_core.matrix.task import MatrixTask
from mcr_core.stacking.intervals import Intervals
from mcr_core.storage.state import stored

AXES, INPUTS = 24, 8


@stored("filled-rows", renamed={"trial": "pattern"})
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
    def holed(self) -> np.ndarray:
        return np.where(self.gaps, np.nan, self.filled).astype(float)


@stored("evidence", renamed={"probes": "tested", "trial_of": "pattern_of"})
@dataclass(frozen=True)
class Residuals:
    linear: LinearModel
    one_hot: tuple[tuple[int, ...], ...]
    columns: list[np.ndarray]  #: of each pattern
    known_rows: list[int]  #: how many rows each pattern's columns were learned from
    pattern_of: np.ndarray  #: (2, columns): the pattern for an isolated gap, and for one in a block
    tested: FilledRows  #: held-out rows, each with the columns of one pattern hidden
    residuals: np.ndarray  #: their true values less their fills; NaN outside that pattern
    origins: np.ndarray  #: the training row that each came from
    seed: int
    # Settings of the spread model. Earlier formats lack some, and so keep their intervals.
    n_inputs: int = 0  #: how many columns' own values an error's size may depend on
    freedom: float = 0.0
    grid: float = 0.0

    @classmethod
    def gather(cls, task: MatrixTask, fills: np.ndarray, seed: int) -> "Residuals":
        data, cells, masked = task.data, task.held_out, task.masked.take(~task.masked.outlier)
        scaled, inliers = data.scaler.standardise(masked.shown), ~cells.outlier
        filled = data.linear.gaussian.fill(scaled).astype(np.float32)
        residuals = np.full(scaled.shape, np.nan, np.float32)
        filled[masked.asked], residuals[masked.asked] = (
            fills[inliers],
            (cells.truth - fills)[inliers],
        )
        pattern = np.full(scaled.shape, -1, np.int16)
        pattern_of, columns = np.full((2, scaled.shape[1]), -1, np.int16), []
        for index, label in enumerate(np.unique(masked.pattern)):
            own, whole, _ = masked.patterns[label]
            pattern[np.ix_(masked.pattern == label, own)] = pattern_of[int(whole), own] = index
            columns.append(own)
        return cls(
            linear=data.linear,
            one_hot=data.one_hot,
            columns=columns,
            known_rows=[int(np.isfinite(data.values[:, own[0]]).sum()) for own in columns],
            pattern_of=np.where(pattern_of < 0, pattern_of[::-1], pattern_of),
            tested=FilledRows(filled, np.isnan(scaled), pattern),
            residuals=residuals,
            origins=masked.origin,
            seed=seed,
            n_inputs=INPUTS,
            freedom=Intervals.freedom,
            grid=2**-16,
        )

    def rows(self, values: np.ndarray, filled: np.ndarray, whole: np.ndarray) -> FilledRows:
        scaler = self.linear.scaler
        gaps = np.isnan(values) & ~np.isnan(scaler.centre)
        pattern = np.where(gaps, np.where(whole, self.pattern_of[1], self.pattern_of[0]), -1)
        scaled = np.where(gaps, scaler.standardise(filled), self.linear.standardise(values))
        return FilledRows(scaled, gaps, pattern.astype(np.int16))

    @cached_property
    def members(self) -> list[np.ndarray]:
        """The tested rows of each pattern."""
        pattern = self.tested.pattern.max(axis=1)
        return [np.flatnonzero(pattern == index) for index in range(len(self.columns))]

    @cached_property
    def is_number(self) -> np.ndarray:
        return ~self.linear.scaler.is_level

    @cached_property
    def _axes(self) -> np.ndarray:
        return np.linalg.eigh(self.linear.gaussian.covariance)[1][:, : -AXES - 1 : -1]

    def context(self, rows: FilledRows) -> np.ndarray:
        """Where each row lies, on the table's main axes. Long tails are compressed."""
        return 4 * np.arcsinh((rows.filled - self.linear.gaussian.mean) / 4) @ self._axes


def probabilities(guesses: np.ndarray) -> np.ndarray:
    """Make guesses at a category's one-hot columns into a distribution."""
    clipped = guesses.clip(1e-6, None)
    return clipped / clipped.sum(axis=1, keepdims=True)
