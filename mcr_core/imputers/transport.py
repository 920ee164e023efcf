"""Measure consistency with unpaired rows: regress on the pairs, then transport the fills."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from mcr_core.data.dataset import Dataset
from mcr_core.data.gaps import MIN_PAIRS
from mcr_core.data.linear import ridge
from mcr_core.data.links import MAX_BLOCKS, Link, has_blocks, in_turn, mosaic_blocks, plan_links
from mcr_core.data.shift import differ
from mcr_core.errors import require
from mcr_core.imputers.base import ArrayImputer
from mcr_core.imputers.coupling import Coupling, Side
from mcr_core.imputers.kernel_ridge import KernelModel, tuned_model
from mcr_core.registry.lookup import create
from mcr_core.runtime.randomness import Seed, draw_seed, generator
from mcr_core.runtime.threads import threads_for
from mcr_core.storage.state import stored

if TYPE_CHECKING:
    from mcr_core.interfaces.networks import Discrepancy

# The transport is solved between samples, so its memory does not grow with the table.
SAMPLED_ROWS, SAMPLED_PAIRS, CHUNK_ROWS = 1500, 600, 1000
SHIFTED_BALANCE = 0.3
Regression = tuple[KernelModel, np.ndarray]  # with its leave-one-out guesses


@stored("linked-model")
@dataclass(frozen=True)
class LinkedModel:
    link: Link
    inputs: np.ndarray  #: columns
    outputs: np.ndarray
    regression: KernelModel
    coupling: Coupling
    trusted: bool  #: whether best guesses use the coupling
    shifted: bool  #: whether the unpaired rows differ from the pairs

    def apply(self, filled: np.ndarray, rows: np.ndarray, rng: np.random.Generator | None) -> None:
        """Fill these rows in place: with best guesses, or given a generator, with draws."""
        for start in range(0, len(rows), CHUNK_ROWS):
            chunk = rows[start : start + CHUNK_ROWS, None]
            side = Side(inputs := filled[chunk, self.inputs], self.regression.predict(inputs))
            if rng:
                filled[chunk, self.outputs] = self.coupling.draw(side, rng)
            else:
                filled[chunk, self.outputs] = (
                    self.coupling.fill(side) if self.trusted else side.guessed
                )


class TransportImputer(ArrayImputer):
    """For a mosaic, in which many rows have one block, many another, and a few have both.

    Kernel ridge on the pairs gives first guesses. They are then transported onto the rows that have
    the missing block alone, so that the fills have the measure of those. Where a permutation test
    finds that those rows are unlike the pairs, the transport is unbalanced; where the rows to fill
    are, there is none.

    Parameters
    ----------
    discrepancy : str or Discrepancy
        One that offers the dual `potentials` of a cost, as "sinkhorn" does.
    weight : float
        From 0, for kernel ridge alone, to 1, for fills whose measure is that of the unpaired rows.
        In between the transport is unbalanced.
    random_state : int, optional

    Examples
    --------
    >>> x = np.random.default_rng(0).uniform(-3, 3, 400)
    >>> values = np.c_[x, np.tanh(4 * x)]
    >>> values[12:200, 1] = values[200:, 0] = np.nan
    >>> TransportImputer(random_state=0).fit(values).transform([[-1, np.nan]]).round().tolist()
    [[-1.0, -1.0]]
    """

    domains = ("table", "series", "cells", "image")

    def __init__(
        self,
        discrepancy: str | Discrepancy = "core:sinkhorn",
        weight: float = 1.0,
        random_state: Seed = None,
    ) -> None:
        self.discrepancy = discrepancy
        self.weight = weight
        self.random_state = random_state

    def suits(self, data: Dataset) -> bool:
        return bool(plan_links(has_blocks(data.values, mosaic_blocks(data.values, data.gaps))))

    def learn(self, data: Dataset, rng: np.random.Generator) -> None:
        require(0 <= self.weight <= 1, "weight", self.weight, "from 0 to 1")
        self.linear_, self.seed_ = data.linear, draw_seed(rng)
        self.blocks_ = mosaic_blocks(data.values, data.gaps) or data.gaps.blocks[:MAX_BLOCKS]
        order = np.random.default_rng(self.seed_).permutation(len(data.values))
        known, filled = self._known(data.values[order]), data.filled[order]
        # What the columns outside the mosaic tell of a block, all its rows can teach.
        self.trend_, rest = np.zeros((len(self._rest), filled.shape[1])), filled[:, self._rest]
        for block, rows in zip(self.blocks_, known.T, strict=False):
            if rest.size and rows.sum() >= MIN_PAIRS:
                self.trend_[:, block] = ridge(rest[rows], filled[rows][:, block])[0]
        filled -= rest @ self.trend_

        @cache  # two blocks that fill each other share their regressions
        def regress(given: tuple[int, ...], asked: tuple[int, ...]) -> Regression:
            rows = known[:, list(given)].all(axis=1)
            pairs = filled[rows & known[:, list(asked)].all(axis=1)][:SAMPLED_PAIRS]
            inputs, outputs = self._columns(given), self._columns(asked)
            others = filled[rows][:SAMPLED_ROWS, inputs]
            return tuned_model(pairs[:, inputs], pairs[:, outputs], others)

        self.models_: list[LinkedModel] = []
        for link, rows in zip(links := plan_links(known), in_turn(links, known), strict=True):
            paired = known[:, [*link.inputs, link.block]].all(axis=1)
            alone = known[:, link.block] & ~paired & (self.weight > 0)
            samples = [filled[own][:SAMPLED_ROWS] for own in (paired, rows, alone)]
            ways = regress(link.inputs, (link.block,)), regress((link.block,), link.inputs)
            self.models_.append(model := self._linked(link, *ways, *samples))
            if link.step < links[-1].step:  # a later link starts from these fills
                model.apply(filled, rows, None)

    def fill(self, values: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        scaled = self.linear_.standardise(values)
        filled = self.linear_.gaussian.fill(scaled)
        if rng:
            filled += self.linear_.gaussian.draw_errors(np.isnan(scaled), 1, rng)[0]
        filled -= (trend := filled[:, self._rest] @ self.trend_)
        turns = in_turn([model.link for model in self.models_], self._known(scaled))
        for model, rows in zip(self.models_, turns, strict=True):
            model.apply(filled, rows, rng)
        return self.linear_.scaler.restore(filled + trend)

    def sample(self, X: Any, n_draws: int = 10, *, random_state: Seed = None) -> list[np.ndarray]:
        """Copies of X in which each missing block is from a real row, drawn from its matches.

        They have the measure of real rows, but leave out the model's own uncertainty: for Rubin's
        rules, use the draws of a `BlendImputer`.
        """
        values = self._fitted_input(X)
        rng = generator(self.seed_ if random_state is None else random_state)
        return self._complete(
            values, lambda chunk: np.array([self.fill(chunk, rng) for _ in range(n_draws)]), n_draws
        )

    def _known(self, values: np.ndarray) -> np.ndarray:
        """The columns outside the mosaic, which most rows have, count as one more block."""
        always = np.ones((len(values), min(len(self._rest), 1)), bool)
        return np.c_[has_blocks(values, self.blocks_), always]

    @property
    def _rest(self) -> np.ndarray:
        return np.setdiff1d(np.arange(len(self.linear_.scaler.scale)), np.concatenate(self.blocks_))

    def _columns(self, blocks: tuple[int, ...]) -> np.ndarray:
        return np.concatenate([[*self.blocks_, self._rest][index] for index in blocks])

    def _linked(
        self, link: Link, forward: Regression, backward: Regression, *samples: np.ndarray
    ) -> LinkedModel:
        pairs, recipients, donors = samples
        inputs, outputs = self._columns(link.inputs), self._columns((link.block,))
        pairs, tested = pairs[:SAMPLED_PAIRS], len(donors) > 0
        # Inputs that are fills differ from real ones for that reason alone.
        unlike = tested and not link.step and differ(pairs, recipients, inputs, self.seed_)
        shifted = tested and differ(pairs, donors, outputs, self.seed_)
        balance = self.weight * (tested and not unlike) * (SHIFTED_BALANCE if shifted else 1)
        sides = [
            Side(np.r_[pairs, rows][:, given], np.r_[left_out, model.predict(rows[:, given])])
            for (model, left_out), rows, given in zip(
                (forward, backward), (recipients, donors), (inputs, outputs), strict=True
            )
        ]
        coupling = Coupling.fit(sides[0], sides[1], len(pairs), partial(self._potentials, balance))
        return LinkedModel(
            link, inputs, outputs, forward[0], coupling, balance > 0, unlike or shifted
        )

    def _potentials(self, balance: float, cost: np.ndarray) -> np.ndarray:
        if not balance:
            return np.zeros(cost.shape[1])
        import torch  # slow to import

        discrepancy = create("discrepancy", self.discrepancy)
        valid = hasattr(discrepancy, "potentials")
        require(valid, "discrepancy", self.discrepancy, "one with `potentials`, such as 'sinkhorn'")
        with threads_for(0):
            return discrepancy.potentials(torch.from_numpy(cost).float(), balance).double().numpy()
