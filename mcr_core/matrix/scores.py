"""Ways to draw the scores of a row's gaps, so that they are like the held-out ones.

A number's score is its error in units of its spread. A category's is its position, from 0 to 1, in
its distribution.
"""

from collections.abc import Iterator
from typing import Protocol

import numpy as np
from scipy.special import ndtr

from mcr_core.matrix.base import probabilities
from mcr_core.matrix.rows import FilledRows, HeldOutRows
from mcr_core.stacking.ratios import NORMAL_RATIO

#: A pattern with fewer held-out rows gets normal scores.
MIN_DONORS = 20
#: The time to draw grows with the donors.
MAX_DONORS = 1000


class ScoreModel(Protocol):
    def draw(
        self, rows: FilledRows, normals: np.ndarray, rng: np.random.Generator, origins: np.ndarray
    ) -> np.ndarray:
        """Scores of the shape of `normals`, which is (draws, rows, columns).

        The normals are standard, and correlated as the linear model says a row's gaps are. No row
        may learn from a held-out row with its own origin; a new row has the origin -1.
        """


class NormalScores:
    """The linear model's errors, resized."""

    def __init__(self, held_out: HeldOutRows) -> None:
        self.held_out = held_out

    def draw(
        self, rows: FilledRows, normals: np.ndarray, rng: np.random.Generator, origins: np.ndarray
    ) -> np.ndarray:
        scores = normals / NORMAL_RATIO
        is_level = ~self.held_out.is_number
        scores[..., is_level] = ndtr(normals[..., is_level])
        return scores


class BorrowedScores(NormalScores):
    """Local residual draws (Schenker and Taylor, 1996): all of a block's scores are borrowed from
    one donor, among the nearest `share` of its held-out rows.

    Given the table's incomplete rows, the borrowing is balanced by entropic transport so that they
    use every donor equally. This is measure consistency without a critic: the drawn errors, taken
    together, keep the distribution of the real ones.
    """

    def __init__(
        self, held_out: HeldOutRows, scores: np.ndarray, share: float, incomplete: FilledRows | None
    ) -> None:
        super().__init__(held_out)
        self.share = share
        self.donors = {
            pattern: rows[:MAX_DONORS]
            for pattern, rows in enumerate(held_out.members)
            if len(rows) >= MIN_DONORS
        }
        self.scores = _with_categories(scores, held_out)
        self.scaling = {pattern: np.ones(len(rows)) for pattern, rows in self.donors.items()}
        if incomplete:
            self._balance(incomplete)

    def draw(
        self, rows: FilledRows, normals: np.ndarray, rng: np.random.Generator, origins: np.ndarray
    ) -> np.ndarray:
        drawn = super().draw(rows, normals, rng, origins)
        for pattern, recipients, places in self._recipients(rows):
            columns = self.held_out.columns[pattern]
            donors = self.donors[pattern]
            pool = self.scores[np.ix_(donors, columns)]
            odds = self._nearness(pattern, places) * self.scaling[pattern]
            if (origins >= 0).any():
                odds *= origins[recipients, None] != self.held_out.origins[donors]

            # Donors are ranked by their first score and picked by the row's normal there, which
            # carries the dependence between different blocks of a row.
            order = np.argsort(np.nan_to_num(pool[:, 0]), kind="stable")
            cumulative = np.cumsum(odds.take(order, axis=1), axis=1)
            cells = np.ix_(recipients, columns)
            served = rows.pattern[cells] == pattern
            first_normals = normals[:, recipients, columns[served.argmax(axis=1)]]
            picks = _bisect(cumulative, ndtr(first_normals) * cumulative[:, -1])
            for draw, ranks in zip(drawn, picks, strict=True):
                borrowed = pool[order[ranks]]
                draw[cells] = np.where(served & ~np.isnan(borrowed), borrowed, draw[cells])
        return drawn

    def _balance(self, incomplete: FilledRows, *, n_steps: int = 10) -> None:
        """Sinkhorn's iteration, for the patterns that have enough recipients."""
        for pattern, rows, places in self._recipients(incomplete):
            if len(rows) >= len(self.donors[pattern]) / 2:
                kernel = self._nearness(pattern, places).astype(float) + 1e-4
                for _ in range(n_steps):
                    self.scaling[pattern] = 1 / (kernel.T @ (1 / (kernel @ self.scaling[pattern])))

    def _recipients(self, rows: FilledRows) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Each pattern that has donors, the rows where it stands for a gap, and their places."""
        components = self.held_out.components(rows)
        for pattern in self.donors:
            columns = self.held_out.columns[pattern]
            recipients = np.flatnonzero((rows.pattern[:, columns] == pattern).any(axis=1))
            if len(recipients):
                yield pattern, recipients, _places(rows, components, recipients, columns)

    def _nearness(self, pattern: int, places: np.ndarray) -> np.ndarray:
        """(rows, donors): about 1 within the radius that holds `share` of the donors, 0 beyond."""
        max_radii = 2.9  # Odds beyond that would underflow, which is slow.
        held_out = self.held_out
        of_donors = _places(
            held_out.tested,
            held_out.tested_components,
            self.donors[pattern],
            held_out.columns[pattern],
        )
        # In place and in single precision: large tables spend most of their joint draws here.
        squares = places @ (-2 * of_donors.T)
        squares += np.vecdot(places, places)[:, None]
        squares += np.vecdot(of_donors, of_donors)
        distances = np.sqrt(squares.clip(0, 1e30, out=squares), dtype=np.float32)
        distances -= distances.min(axis=1, keepdims=True)
        n_near = int(np.clip(self.share * distances.shape[1], 8, 400 * self.share))
        distances /= np.partition(distances, n_near, axis=1)[:, [n_near]] + 1e-9
        distances.clip(None, max_radii, out=distances)
        nearness = np.exp(-np.square(np.square(distances)))
        # Under a shift, even the nearest donors are not like the gaps, so all of them serve.
        far_share = float(held_out.far[self.donors[pattern]].mean())
        if far_share:
            nearness += far_share * (nearness.mean(axis=1, keepdims=True) - nearness)
        return nearness


def _places(
    rows: FilledRows, components: np.ndarray, chosen: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """Rows are near when their fills in these columns are, and less so when the rest of them is."""
    fills = rows.filled[np.ix_(chosen, columns)] / len(columns) ** 0.5
    rest = components[chosen] / (2 * np.sqrt(rows.filled.shape[1]))
    return np.hstack([fills, rest])


def _bisect(cumulative: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """For levels (draws, rows): how many entries of each row of `cumulative` lie below."""
    rows = np.arange(len(cumulative))
    low = np.zeros(levels.shape, int)
    high = low + cumulative.shape[1] - 1
    for _ in range(cumulative.shape[1].bit_length()):
        middle = (low + high) // 2
        below = cumulative[rows, middle] < levels
        low = np.where(below, middle + 1, low)
        high = np.where(below, high, middle)
    return high


def _with_categories(scores: np.ndarray, held_out: HeldOutRows) -> np.ndarray:
    """Add each hidden category's true level, as a random position in that level's probability."""
    rng = np.random.default_rng(held_out.seed)
    scores = scores.copy()
    for levels in map(np.array, held_out.one_hot):
        rows = np.flatnonzero(~np.isnan(held_out.residuals[:, levels[0]]))
        guesses = held_out.tested.filled[np.ix_(rows, levels)]
        true_level = (guesses + held_out.residuals[np.ix_(rows, levels)]).argmax(axis=1)
        true = np.arange(len(rows)), true_level
        odds = probabilities(guesses)
        # The first level lies at the top, so that a high position means a high error in it.
        scores[rows, levels[0]] = 1 - odds.cumsum(axis=1)[true] + rng.random(len(rows)) * odds[true]
    return scores
