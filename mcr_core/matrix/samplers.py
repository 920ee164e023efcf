"""Ways to draw errors like the held-out ones. Each gives, for every gap, a number's error in units
of its spread, or a category's position from 0 to 1 in its distribution.
"""

from collections.abc import Iterator
from typing import Protocol

import numpy as np
from scipy.special import ndtr

from mcr_core.matrix.residuals import FilledRows, Residuals, probabilities
from mcr_core.matrix.spread import SpreadModel, Spreads

MIN_DONORS, MAX_DONORS = 20, 1000
BALANCING_STEPS = 10
FAR = 2.9  # radii; odds beyond that would underflow, which is slow


class Sampler(Protocol):
    def draw(
        self, target: Spreads, normals: np.ndarray, rng: np.random.Generator, origins: np.ndarray
    ) -> np.ndarray:
        """`normals` (draws, rows, columns) are standard, and correlated as the linear model says a
        row's gaps are. No row may learn from a donor with its own origin.
        """


class Normal:
    """The linear model's errors, resized."""

    def __init__(self, held_out: Residuals) -> None:
        self.is_number = held_out.is_number

    def draw(
        self, target: Spreads, normals: np.ndarray, rng: np.random.Generator, origins: np.ndarray
    ) -> np.ndarray:
        return np.where(self.is_number, np.sqrt(np.pi / 2) * normals, ndtr(normals))


class HotDeck(Normal):
    """Borrow all of a block's errors from one of the nearest `share` of its held-out rows.

    Given the table's incomplete rows, the borrowing is balanced by entropic transport so that they
    use every donor equally. This is MCR without a critic: the drawn errors, taken together, keep
    the distribution of the real ones.
    """

    def __init__(self, model: SpreadModel, share: float, incomplete: FilledRows | None) -> None:
        super().__init__(model.held_out)
        self.model, self.share = model, share
        self.donors = {
            pattern: rows[:MAX_DONORS]
            for pattern, rows in enumerate(model.held_out.members)
            if len(rows) >= MIN_DONORS
        }
        self.positions = _positions(model, np.random.default_rng(model.held_out.seed))
        self.scaling = {pattern: np.ones(len(rows)) for pattern, rows in self.donors.items()}
        if incomplete:
            self._balance(incomplete)

    def draw(
        self, target: Spreads, normals: np.ndarray, rng: np.random.Generator, origins: np.ndarray
    ) -> np.ndarray:
        drawn, held_out = super().draw(target, normals, rng, origins), self.model.held_out
        for pattern, rows in self._recipients(target.rows):
            columns, donors = held_out.columns[pattern], self.donors[pattern]
            pool = self.positions[np.ix_(donors, columns)]
            # Donors are ranked by their first error and picked by the row's normal there, which
            # carries the dependence between different blocks of a row.
            order = np.argsort(np.nan_to_num(pool[:, 0]), kind="stable")
            odds = self._nearness(pattern, target.rows.take(rows)) * self.scaling[pattern]
            if (origins >= 0).any():
                odds *= origins[rows, None] != held_out.origins[donors]
            cumulative = np.cumsum(odds.take(order, axis=1), axis=1)
            taken = target.rows.pattern[np.ix_(rows, columns)] == pattern
            levels = ndtr(normals[:, rows, columns[taken.argmax(axis=1)]]) * cumulative[:, -1]
            cells = np.ix_(rows, columns)
            for draw, places in zip(drawn, _bisect(cumulative, levels), strict=True):
                borrowed = pool[order[places]]
                draw[cells] = np.where(taken & ~np.isnan(borrowed), borrowed, draw[cells])
        return drawn

    def _balance(self, incomplete: FilledRows) -> None:
        for pattern, rows in self._recipients(incomplete):
            if len(rows) >= len(self.donors[pattern]) / 2:
                kernel = self._nearness(pattern, incomplete.take(rows)).astype(float) + 1e-4
                for _ in range(BALANCING_STEPS):
                    self.scaling[pattern] = 1 / (kernel.T @ (1 / (kernel @ self.scaling[pattern])))

    def _recipients(self, target: FilledRows) -> Iterator[tuple[int, np.ndarray]]:
        for pattern in self.donors:
            columns = self.model.held_out.columns[pattern]
            if len(rows := np.flatnonzero((target.pattern[:, columns] == pattern).any(axis=1))):
                yield pattern, rows

    def _nearness(self, pattern: int, target: FilledRows) -> np.ndarray:
        """Rows are near when their fills are, and to a lesser degree the rest of them."""
        held_out = self.model.held_out
        columns, rest = held_out.columns[pattern], 2 * np.sqrt(len(self.is_number))
        first, second = (
            np.hstack(
                [rows.filled[:, columns] / len(columns) ** 0.5, held_out.context(rows) / rest]
            )
            for rows in (target, held_out.tested.take(self.donors[pattern]))
        )
        # In place and in single precision: large tables spend most of their joint draws here.
        squares = first @ (-2 * second.T)
        squares += np.vecdot(first, first)[:, None]
        squares += np.vecdot(second, second)
        distances = np.sqrt(squares.clip(0, 1e30, out=squares), dtype=np.float32)
        distances -= distances.min(axis=1, keepdims=True)
        rank = int(np.clip(self.share * distances.shape[1], 8, 400 * self.share))
        distances /= np.partition(distances, rank, axis=1)[:, [rank]] + 1e-9
        distances.clip(None, FAR, out=distances)
        return np.exp(-np.square(np.square(distances)))


def _bisect(cumulative: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """For levels (draws, rows): how many entries of each row of `cumulative` lie below."""
    rows, low = np.arange(len(cumulative)), np.zeros(levels.shape, int)
    high = low + cumulative.shape[1] - 1
    for _ in range(cumulative.shape[1].bit_length()):
        middle = (low + high) // 2
        below = cumulative[rows, middle] < levels
        low, high = np.where(below, middle + 1, low), np.where(below, high, middle)
    return high


def _positions(model: SpreadModel, rng: np.random.Generator) -> np.ndarray:
    """The donors' scores, with each category's true level as a position in its distribution."""
    held_out, positions = model.held_out, model.scores.copy()
    for levels in map(np.array, held_out.one_hot):
        rows = np.flatnonzero(~np.isnan(held_out.residuals[:, levels[0]]))
        guesses = held_out.tested.filled[np.ix_(rows, levels)]
        true = (
            np.arange(len(rows)),
            (guesses + held_out.residuals[np.ix_(rows, levels)]).argmax(axis=1),
        )
        odds = probabilities(guesses)
        # The first level lies at the top, so that a high position means a high error in it.
        positions[rows, levels[0]] = (
            1 - odds.cumsum(axis=1)[true] + rng.random(len(rows)) * odds[true]
        )
    return positions
