"""Completed rows: the fill, plus a drawn error, plus a shift for what the model does not know."""

from dataclasses import dataclass

import numpy as np

from mcr_core.matrix.residuals import FilledRows, probabilities
from mcr_core.matrix.samplers import HotDeck, Normal, Sampler
from mcr_core.matrix.spread import SpreadModel, Spreads

SCORING_DRAWS, SCORED_ROWS, MIN_NETWORK_ROWS, ROWS_A_COLUMN = 12, 1500, 100, 8
RICH_POOL, MARGIN = 100, 0.03  # with this many donors a pattern, rivals must win by this share


@dataclass(frozen=True)
class ModelUncertainty:
    """What one pattern's known rows leave open: a linear shift of its fills, and their spread."""

    known_rows: int
    centre: np.ndarray
    root: np.ndarray  #: of the slopes' covariance, for errors of size 1
    errors: np.ndarray  #: held-out ones, which give the coefficients their size and correlation

    @classmethod
    def fit(cls, context: np.ndarray, errors: np.ndarray, known_rows: int) -> "ModelUncertainty":
        context = context[:, : max(min(len(context), known_rows // 2) // 8, 1)]
        spectrum, axes = np.linalg.eigh(np.atleast_2d(np.cov(context.T, bias=True)))
        root = axes / np.sqrt((spectrum.clip(0) + 0.02) * known_rows)
        return cls(
            known_rows, context.mean(axis=0), root, np.nan_to_num(errors) / len(errors) ** 0.5
        )

    @property
    def room(self) -> float:
        """Held-out errors already hold the model's own, which must not count twice."""
        return (1 + (len(self.centre) + 1) / self.known_rows) ** -0.5

    def stretch(self, rng: np.random.Generator) -> np.ndarray:
        """A factor for each column's spread, as uncertain as a variance from so many rows is."""
        squares = self.errors**2
        excess = squares / np.maximum(squares.mean(axis=0), 1e-300) - squares.any(axis=0)
        return np.exp(
            rng.normal(size=len(excess)) @ excess / (2 * np.sqrt(len(excess) * self.known_rows))
        )

    def shift(self, context: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        slopes = (context[:, : len(self.centre)] - self.centre) @ self.root
        levers = np.column_stack([np.full(len(context), self.known_rows**-0.5), slopes])
        return levers @ (rng.normal(size=(levers.shape[1], len(self.errors))) @ self.errors)


class ErrorSampler:
    """Keeps the sampler with the best energy score on held-out rows. `weight` is MCR's."""

    def __init__(
        self, model: SpreadModel, incomplete: FilledRows, weight: float, networks: bool
    ) -> None:
        self.model, held_out = model, model.held_out
        balanced, rng = incomplete if weight else None, np.random.default_rng(held_out.seed)
        samplers: dict[str, Sampler] = {
            "neighbours": HotDeck(model, 1 / 4, balanced),
            "close neighbours": HotDeck(model, 1 / 12, balanced),
        }
        used = np.isin(held_out.tested.pattern.max(axis=1), incomplete.pattern)
        scored_rows = np.unique(held_out.origins, return_inverse=True)[1] % 3 == 0
        # HotDeck alone tie categories to the rest of their block.
        if not incomplete.gaps[:, ~held_out.is_number].any():
            samplers["normal"] = Normal(held_out)
            # What a network adds is the dependence within a block, if it has the rows to learn it.
            wide = any(
                1 < len(columns) <= len(rows) / ROWS_A_COLUMN and pattern in incomplete.pattern
                for pattern, (rows, columns) in enumerate(
                    zip(held_out.members, held_out.columns, strict=True)
                )
            )
            if networks and wide and used.sum() >= MIN_NETWORK_ROWS:
                from mcr_core.matrix.network import NetworkSampler  # torch is slow to import

                training = np.flatnonzero(used & ~scored_rows)
                samplers["network"] = NetworkSampler(
                    model, training, model.spreads(incomplete), weight
                )
        self.scored_rows = rng.permutation(np.flatnonzero(used & scored_rows))[:SCORED_ROWS]
        self.scores = {name: self._energy_score(each) for name, each in samplers.items()}
        # The energy score hardly sees the shape of a distribution, which real errors get right.
        rich = used.sum() >= RICH_POOL * len(np.unique(incomplete.pattern[incomplete.gaps]))
        scores = self.scores | {"neighbours": self.scores["neighbours"] * (1 - MARGIN * rich)}
        self.sampler = samplers[min(scores, key=scores.__getitem__)]
        context = held_out.context(held_out.tested)
        errors = np.where(held_out.is_number, model.scores.clip(-8, 8), held_out.residuals)
        patterns = zip(held_out.members, held_out.columns, held_out.known_rows, strict=True)
        self.uncertainties = [
            ModelUncertainty.fit(context[r], errors[np.ix_(r, c)], known)
            for r, c, known in patterns
        ]

    def complete(self, rows: FilledRows, seeds: list[int], rng: np.random.Generator) -> np.ndarray:
        """One standardised copy of the rows for each seed, which fixes that copy's model."""
        held_out, target = self.model.held_out, self.model.spreads(rows)
        normals = self._normals(target, len(seeds), rng)
        drawn = self.sampler.draw(target, normals, rng, np.full(len(rows.gaps), -1))
        centres, context = np.repeat(rows.filled[None], len(seeds), axis=0), held_out.context(rows)
        spread = np.where(held_out.is_number, target.spread, 1)
        for pattern, (uncertainty, columns) in enumerate(
            zip(self.uncertainties, held_out.columns, strict=True)
        ):
            taken = rows.pattern[:, columns] == pattern
            if len(recipients := np.flatnonzero(taken.any(axis=1))):
                cells = np.ix_(recipients, columns)
                taken, near = taken[recipients], context[recipients]
                spread[cells] *= np.where(taken, uncertainty.room, 1)
                sizes, numbers = taken * spread[cells], taken & held_out.is_number[columns]
                for centre, draw, seed in zip(centres, drawn, seeds, strict=True):
                    own = np.random.default_rng([seed, pattern])
                    centre[cells] += sizes * uncertainty.shift(near, own)
                    draw[cells] *= np.where(numbers, uncertainty.stretch(own), 1)
        return self._completed(rows, centres, drawn, spread)

    def held_out(self, count: int) -> np.ndarray:
        """Draws for the scored rows, which no sampler has learned from."""
        target, drawn = self._held_out_errors(self.sampler, count)
        spread = np.where(self.model.held_out.is_number, target.spread, 1)
        centres = np.broadcast_to(target.rows.filled, drawn.shape)
        return self._completed(target.rows, centres, drawn, spread)

    def _completed(
        self, rows: FilledRows, centres: np.ndarray, drawn: np.ndarray, spread: np.ndarray
    ) -> np.ndarray:
        completed = centres + drawn * spread
        for levels in map(list, self.model.held_out.one_hot):
            for copy, centre, draw in zip(completed, centres, drawn, strict=True):
                # A level that the row rules out stays ruled out.
                odds = probabilities(centre[:, levels].clip(None, 3 * rows.filled[:, levels]))
                level = (odds.cumsum(axis=1)[:, :-1] < 1 - draw[:, levels[:1]]).sum(axis=1)
                copy[:, levels] = np.eye(len(levels))[level]
        return completed

    def _normals(self, target: Spreads, count: int, rng: np.random.Generator) -> np.ndarray:
        gaps = target.rows.gaps
        errors = self.model.held_out.linear.gaussian.draw_errors(gaps, count, rng)
        return errors / np.where(gaps, target.linear_sd, 1)

    def _held_out_errors(self, sampler: Sampler, count: int) -> tuple[Spreads, np.ndarray]:
        held_out, target = self.model.held_out, self.model.tested.take(self.scored_rows)
        rng = np.random.default_rng(held_out.seed)
        normals = self._normals(target, count, rng)
        return target, sampler.draw(target, normals, rng, held_out.origins[self.scored_rows])

    def _energy_score(self, sampler: Sampler) -> float:
        """E|draw - truth| - E|draw - draw'| / 2, over the numbers of each held-out row."""
        scored = ~np.isnan(self.model.scores[self.scored_rows])
        if not scored.any():
            return 0.0
        target, errors = self._held_out_errors(sampler, SCORING_DRAWS)
        drawn = errors * target.spread * scored
        truth = np.where(scored, self.model.held_out.residuals[self.scored_rows], 0)
        miss, apart = (
            np.linalg.norm(drawn - other, axis=2) for other in (truth, np.roll(drawn, 1, 0))
        )
        return float(np.mean((miss - apart / 2) / np.sqrt(np.maximum(scored.sum(axis=1), 1))))
