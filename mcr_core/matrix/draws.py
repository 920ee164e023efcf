"""Completed rows: the fill, plus a drawn error, plus a shift for what the model does not know."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mcr_core.data.energy import energy_score
from mcr_core.matrix.base import probabilities
from mcr_core.matrix.rows import FilledRows, HeldOutRows
from mcr_core.matrix.scores import BorrowedScores, NormalScores, ScoreModel
from mcr_core.stacking.error_model import ErrorModel

#: The models of scores are compared by this many draws of at most this many rows.
SCORING_DRAWS = 12
MAX_SCORED_ROWS = 1500
#: With this many donors for each pattern, a rival must beat borrowed scores by this share. The
#: energy score hardly sees the shape of a distribution, which real errors get right.
MANY_DONORS = 100
MARGIN = 0.03
#: Scores are cut here where a model is fitted to them, or a few would decide it.
MAX_SCORE = 8


@dataclass(frozen=True)
class ModelUncertainty:
    """What one pattern's known rows leave open: a linear shift of its fills, and their spread.

    Draws that share one fitted model are too alike for Rubin's rules (Rubin, 1987). This gives each
    the variation that a regression on the leading components would have from sample to sample.
    """

    known_rows: int
    centre: np.ndarray
    root: np.ndarray  #: of the slopes' covariance, for errors of size 1
    errors: np.ndarray  #: held-out ones, which give the coefficients their size and correlation

    @classmethod
    def fit(cls, components: np.ndarray, errors: np.ndarray, known_rows: int) -> "ModelUncertainty":
        n_slopes = max(min(len(components), known_rows // 2) // 8, 1)
        components = components[:, :n_slopes]
        spectrum, axes = np.linalg.eigh(np.atleast_2d(np.cov(components.T, bias=True)))
        root = axes / np.sqrt((spectrum.clip(0) + 0.02) * known_rows)
        scaled_errors = np.nan_to_num(errors) / len(errors) ** 0.5
        return cls(known_rows, components.mean(axis=0), root, scaled_errors)

    @property
    def shrinkage(self) -> float:
        """Of the spread. Held-out errors already hold the model's own, which must count once."""
        return (1 + (len(self.centre) + 1) / self.known_rows) ** -0.5

    def draw_stretch(self, rng: np.random.Generator) -> np.ndarray:
        """A factor for each column's spread, as uncertain as a variance from so many rows is."""
        squares = self.errors**2
        excess = squares / np.maximum(squares.mean(axis=0), 1e-300) - squares.any(axis=0)
        noise = rng.normal(size=len(excess)) @ excess
        return np.exp(noise / (2 * np.sqrt(len(excess) * self.known_rows)))

    def draw_shift(self, components: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """(rows, columns), in units of the spread."""
        whitened = (components[:, : len(self.centre)] - self.centre) @ self.root
        design = np.column_stack([np.full(len(components), self.known_rows**-0.5), whitened])
        return design @ (rng.normal(size=(design.shape[1], len(self.errors))) @ self.errors)


class RowSampler:
    """It draws with the model of scores that has the best energy score on held-out rows."""

    def __init__(
        self, held_out: HeldOutRows, errors: ErrorModel, incomplete: FilledRows, balances: bool
    ) -> None:
        self.held_out = held_out
        self.errors = errors
        self.scores = np.full(held_out.residuals.shape, np.nan)
        self.scores[held_out.is_scored] = errors.intervals.scores
        # A far fold's rows share its bias, whose direction says nothing of that of the real gaps.
        self.scores[np.flatnonzero(held_out.far)[::2]] *= -1

        # A third of the held-out rows are enough to compare the models on.
        is_relevant = np.isin(held_out.tested.pattern.max(axis=1), incomplete.pattern)
        is_scored = np.unique(held_out.origins, return_inverse=True)[1] % 3 == 0
        rng = np.random.default_rng(held_out.seed)
        scored = np.flatnonzero(is_relevant & is_scored)
        self.scored_rows = rng.permutation(scored)[:MAX_SCORED_ROWS]

        balanced = incomplete if balances else None
        models: dict[str, ScoreModel] = {
            "neighbours": BorrowedScores(held_out, self.scores, 1 / 4, balanced),
            "close neighbours": BorrowedScores(held_out, self.scores, 1 / 12, balanced),
        }
        # Only borrowed scores tie a category to the rest of its block.
        if not incomplete.gaps[:, ~held_out.is_number].any():
            models["normal"] = NormalScores(held_out)

        self.energy_scores = {name: self._energy_score(model) for name, model in models.items()}
        losses = dict(self.energy_scores)
        n_patterns = len(np.unique(incomplete.pattern[incomplete.gaps]))
        if is_relevant.sum() >= MANY_DONORS * n_patterns:
            losses["neighbours"] *= 1 - MARGIN
        self.model = models[min(losses, key=losses.__getitem__)]
        self.uncertainties = self._fit_uncertainties()

    def complete(
        self,
        rows: FilledRows,
        remoteness: np.ndarray | None,
        seeds: Sequence[int],
        rng: np.random.Generator,
    ) -> np.ndarray:
        """One standardised copy of the rows for each seed, which fixes that copy's model."""
        held_out = self.held_out
        deviations = held_out.deviations(rows)
        numbers = rows.gaps & held_out.is_number
        spread = np.ones(rows.filled.shape)
        description = held_out.describe(rows, numbers, deviations)
        spread[numbers] = self.errors.spreads(replace(description, remoteness=remoteness))
        normals = self._draw_normals(rows, deviations, len(seeds), rng)
        scores = self.model.draw(rows, normals, rng, np.full(len(rows.gaps), -1))

        centres = np.repeat(rows.filled[None], len(seeds), axis=0)
        components = held_out.components(rows)
        for pattern, uncertainty in enumerate(self.uncertainties):
            columns = held_out.columns[pattern]
            recipients = np.flatnonzero((rows.pattern[:, columns] == pattern).any(axis=1))
            if not len(recipients):
                continue
            cells = np.ix_(recipients, columns)
            served = rows.pattern[cells] == pattern
            spread[cells] *= np.where(served, uncertainty.shrinkage, 1)
            sizes = served * spread[cells]
            stretched = served & held_out.is_number[columns]
            places = components[recipients]
            for centre, draw, seed in zip(centres, scores, seeds, strict=True):
                model_rng = np.random.default_rng([seed, pattern])
                centre[cells] += sizes * uncertainty.draw_shift(places, model_rng)
                draw[cells] *= np.where(stretched, uncertainty.draw_stretch(model_rng), 1)
        return self._combined(rows, centres, scores, spread)

    def complete_scored_rows(self, n_draws: int) -> np.ndarray:
        """Draws for `scored_rows`, none of which borrows from itself."""
        rows = self.held_out.tested.take(self.scored_rows)
        scores = self._draw_for_scored_rows(self.model, n_draws)
        centres = np.broadcast_to(rows.filled, scores.shape)
        return self._combined(rows, centres, scores, self._spread_of_scored_rows())

    def _combined(
        self, rows: FilledRows, centres: np.ndarray, scores: np.ndarray, spread: np.ndarray
    ) -> np.ndarray:
        """A number is its centre plus its error. A category is the level at its position.

        The result takes the place of the scores.
        """
        completed = np.multiply(scores, np.where(self.held_out.is_number, spread, 1), out=scores)
        positions = [completed[..., levels[:1]] for levels in map(list, self.held_out.one_hot)]
        completed += centres
        for levels, of_category in zip(map(list, self.held_out.one_hot), positions, strict=True):
            for copy, centre, position in zip(completed, centres, of_category, strict=True):
                # A level that the row rules out stays ruled out.
                odds = probabilities(centre[:, levels].clip(None, 3 * rows.filled[:, levels]))
                level = (odds.cumsum(axis=1)[:, :-1] < 1 - position).sum(axis=1)
                copy[:, levels] = np.eye(len(levels))[level]
        return completed

    def _fit_uncertainties(self) -> list[ModelUncertainty]:
        held_out = self.held_out
        components = held_out.tested_components
        scores = self.scores.clip(-MAX_SCORE, MAX_SCORE)
        errors = np.where(held_out.is_number, scores, held_out.residuals)
        patterns = zip(held_out.members, held_out.columns, held_out.known_rows, strict=True)
        return [
            ModelUncertainty.fit(components[rows], errors[np.ix_(rows, columns)], known_rows)
            for rows, columns, known_rows in patterns
        ]

    def _draw_normals(
        self, rows: FilledRows, deviations: np.ndarray, n_draws: int, rng: np.random.Generator
    ) -> np.ndarray:
        errors = self.held_out.linear.gaussian.draw_errors(rows.gaps, n_draws, rng)
        errors /= np.where(rows.gaps, deviations, 1)
        return errors

    def _draw_for_scored_rows(self, model: ScoreModel, n_draws: int) -> np.ndarray:
        held_out = self.held_out
        rng = np.random.default_rng(held_out.seed)
        rows = held_out.tested.take(self.scored_rows)
        normals = self._draw_normals(
            rows, held_out.tested_deviations[self.scored_rows], n_draws, rng
        )
        return model.draw(rows, normals, rng, held_out.origins[self.scored_rows])

    def _spread_of_scored_rows(self) -> np.ndarray:
        spread = np.ones(self.scores.shape)
        spread[self.held_out.is_scored] = self.errors.held_out_spreads
        return spread[self.scored_rows]

    def _energy_score(self, model: ScoreModel) -> float:
        """Over the hidden numbers of each scored row, and in units of one such number."""
        hidden = self.held_out.is_scored[self.scored_rows]
        if not hidden.any():
            return 0.0
        scores = self._draw_for_scored_rows(model, SCORING_DRAWS)
        drawn = scores * self._spread_of_scored_rows() * hidden
        truth = np.where(hidden, self.held_out.residuals[self.scored_rows], 0)
        return float(np.mean(energy_score(drawn, truth) / np.sqrt(hidden.sum(axis=1).clip(1))))
