"""Measure consistency with unpaired rows: regress on the pairs, then transport the fills."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mcr_core.data.dataset import Dataset
from mcr_core.data.gaps import MIN_PAIRS
from mcr_core.data.linear import ridge
from mcr_core.data.links import (
    MAX_PAIRS,
    Link,
    has_blocks,
    main_blocks,
    mosaic_blocks,
    plan_links,
    rows_of_links,
)
from mcr_core.data.shift import differ
from mcr_core.errors import require
from mcr_core.imputers.base import ArrayImputer
from mcr_core.imputers.coupling import Coupling, PredictedRows
from mcr_core.imputers.kernel_ridge import KernelModel, fit_kernel_ridge
from mcr_core.imputers.local_moves import LocalMoves
from mcr_core.registry.lookup import create
from mcr_core.runtime.randomness import Seed, draw_seed, generator
from mcr_core.runtime.threads import threads_for
from mcr_core.storage.state import stored

if TYPE_CHECKING:
    from mcr_core.interfaces.networks import Discrepancy

# The transport is solved between samples, so that its memory does not grow with the table.
SAMPLED_ROWS = 1500
SAMPLED_PAIRS = 600
# For the same reason, so many rows are filled at a time.
CHUNK_ROWS = 1000
# How strictly the donors are used equally often, from 0 to 1, if they are unlike the pairs.
SHIFTED_BALANCE = 0.3


class PairedRegression(NamedTuple):
    """The regression of some columns on others, fitted to the pairs."""

    inputs: np.ndarray  #: columns
    model: KernelModel
    left_out: np.ndarray  #: its leave-one-out predictions for the pairs

    def predict(self, pairs: np.ndarray, unpaired: np.ndarray) -> PredictedRows:
        """Its inputs and predictions, for the pairs and then for some other rows."""
        predicted = np.vstack([self.left_out, self.model.predict(unpaired[:, self.inputs])])
        return PredictedRows(np.vstack([pairs, unpaired])[:, self.inputs], predicted)


@stored("linked-model")
@dataclass(frozen=True)
class LinkedModel:
    """The regression and the transport that fill one link's block."""

    link: Link
    inputs: np.ndarray  #: columns
    outputs: np.ndarray
    regression: KernelModel
    coupling: Coupling
    trusted: bool  #: whether best guesses use the coupling
    shifted: bool  #: whether the unpaired rows differ from the pairs
    moves: LocalMoves | None = None  #: of the regression's guesses, if there is no shift

    def apply(self, filled: np.ndarray, rows: np.ndarray, rng: np.random.Generator | None) -> None:
        """Fill these rows in place: with best guesses, or given a generator, with draws."""
        for start in range(0, len(rows), CHUNK_ROWS):
            chunk = rows[start : start + CHUNK_ROWS, None]
            inputs = filled[chunk, self.inputs]
            recipients = PredictedRows(inputs, self.regression.predict(inputs))
            if self.moves:
                recipients = self.moves.apply(recipients)
            if rng:
                filled[chunk, self.outputs] = self.coupling.draw(recipients, rng)
            elif self.trusted:
                filled[chunk, self.outputs] = self.coupling.fill(recipients)
            else:
                filled[chunk, self.outputs] = recipients.predicted


class TransportImputer(ArrayImputer):
    """Fill a mosaic, in which many rows have one block, many another, and a few have both.

    Kernel ridge on the pairs gives first guesses. They are then transported onto the rows that have
    the missing block alone, so that the fills are distributed like those. This is done twice, the
    second time from guesses that the first has improved. Where a permutation test finds that those
    rows are unlike the pairs, it is done once, and unbalanced. Where the rows to fill are, there is
    no transport.

    Parameters
    ----------
    discrepancy : str or Discrepancy
        One that offers a coupling, as "sinkhorn" and "partial-transport" do.
    weight : float
        From 0, for kernel ridge alone, to 1, for fills that are distributed like the unpaired rows.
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
        blocks = mosaic_blocks(data.values, data.gaps)
        is_scarce = (data.gaps.pairs(data.values, block).sum() <= MAX_PAIRS for block in blocks)
        return any(is_scarce) and bool(plan_links(has_blocks(data.values, blocks)))

    def learn(self, data: Dataset, rng: np.random.Generator) -> None:
        require(0 <= self.weight <= 1, "weight", self.weight, "from 0 to 1")
        self.linear_ = data.linear
        self.seed_ = draw_seed(rng)
        self.blocks_ = main_blocks(data.values, data.gaps)
        # In random order, the first rows of any kind are a sample of that kind.
        order = np.random.default_rng(self.seed_).permutation(len(data.values))
        known = self._has_blocks(data.values[order])
        filled = data.filled[order]

        # The linear effect of the columns outside the mosaic is learned from all rows with a block.
        shared = filled[:, self._shared_columns]
        self.trend_ = np.zeros((shared.shape[1], filled.shape[1]))
        for block, rows in zip(self.blocks_, known.T, strict=False):
            if shared.size and rows.sum() >= MIN_PAIRS:
                self.trend_[:, block] = ridge(shared[rows], filled[rows][:, block])[0]
        filled -= shared @ self.trend_

        links = plan_links(known)
        n_pairs = _affordable_pairs(data.effort / max(2 * len(links), 1))

        @cache  # two blocks that fill each other share their regressions
        def regress(given: tuple[int, ...], asked: tuple[int, ...]) -> PairedRegression:
            has_inputs = known[:, list(given)].all(axis=1)
            pairs = filled[has_inputs & known[:, list(asked)].all(axis=1)][:n_pairs]
            inputs = self._columns(given)
            unlabelled = filled[has_inputs][:SAMPLED_ROWS, inputs]
            fit = fit_kernel_ridge(pairs[:, inputs], pairs[:, self._columns(asked)], unlabelled)
            return PairedRegression(inputs, *fit)

        self.models_: list[LinkedModel] = []
        for link, rows in zip(links, rows_of_links(links, known), strict=True):
            is_pair = known[:, [*link.inputs, link.block]].all(axis=1)
            is_donor = known[:, link.block] & ~is_pair & (self.weight > 0)
            model = self._fit_link(
                link,
                forward=regress(link.inputs, (link.block,)),
                backward=regress((link.block,), link.inputs),
                pairs=filled[is_pair][:n_pairs],
                recipients=filled[rows][:SAMPLED_ROWS],
                donors=filled[is_donor][:SAMPLED_ROWS],
            )
            self.models_.append(model)
            if link.step < links[-1].step:  # a later link starts from these fills
                model.apply(filled, rows, None)

    def fill(self, values: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        scaled = self.linear_.standardise(values)
        filled = self.linear_.gaussian.fill(scaled)
        if rng:
            filled += self.linear_.gaussian.draw_errors(np.isnan(scaled), 1, rng)[0]
        trend = filled[:, self._shared_columns] @ self.trend_
        filled -= trend
        links = [model.link for model in self.models_]
        served = rows_of_links(links, self._has_blocks(scaled))
        for model, rows in zip(self.models_, served, strict=True):
            model.apply(filled, rows, rng)
        return self.linear_.scaler.restore(filled + trend)

    def sample(
        self, X: ArrayLike, n_draws: int = 10, *, random_state: Seed = None
    ) -> list[np.ndarray]:
        """Copies of X in which each missing block is from a real row, drawn from its matches.

        They are distributed like real rows, but leave out the model's own uncertainty: for Rubin's
        rules, use the draws of a `BlendImputer`.
        """
        values = self._fitted_input(X)
        rng = generator(self.seed_ if random_state is None else random_state)
        return self._complete(
            values, lambda chunk: np.array([self.fill(chunk, rng) for _ in range(n_draws)]), n_draws
        )

    @property
    def _shared_columns(self) -> np.ndarray:
        """The columns outside the mosaic, which most rows have. They count as one more block."""
        width = len(self.linear_.scaler.scale)
        return np.setdiff1d(np.arange(width), np.concatenate(self.blocks_))

    def _has_blocks(self, values: np.ndarray) -> np.ndarray:
        known = has_blocks(values, self.blocks_)
        if len(self._shared_columns):
            return np.column_stack([known, np.ones(len(values), bool)])
        return known

    def _columns(self, indices: tuple[int, ...]) -> np.ndarray:
        blocks = [*self.blocks_, self._shared_columns]
        return np.concatenate([blocks[index] for index in indices])

    def _fit_link(
        self,
        link: Link,
        forward: PairedRegression,
        backward: PairedRegression,
        pairs: np.ndarray,
        recipients: np.ndarray,
        donors: np.ndarray,
    ) -> LinkedModel:
        """Test the unpaired rows for a shift, and transport the recipients onto the donors."""
        inputs = forward.inputs
        outputs = backward.inputs
        has_donors = len(donors) > 0
        # After step 0 the inputs are fills, which differ from real ones for that reason alone.
        recipients_differ = (
            has_donors and link.step == 0 and differ(pairs, recipients, inputs, self.seed_)
        )
        donors_differ = has_donors and differ(pairs, donors, outputs, self.seed_)
        balance = self.weight
        if recipients_differ or not has_donors:
            balance = 0.0
        elif donors_differ:
            balance *= SHIFTED_BALANCE

        shifted = recipients_differ or donors_differ
        solve = partial(self._potentials, balance)
        to_fill = forward.predict(pairs, recipients)
        to_match = backward.predict(pairs, donors)
        coupling = Coupling.fit(to_fill, to_match, len(pairs), solve)
        moves = None
        if balance and not shifted:
            plan = coupling.plan(to_fill, len(pairs))
            moves = LocalMoves.towards(to_match.known, plan, to_fill)
            donors_moves = LocalMoves.towards(to_fill.known, plan.T, to_match)
            moved = moves.apply(to_fill), donors_moves.apply(to_match)
            # A pair's own z has moved its neighbours, so only the first weights are fair ones.
            coupling = replace(Coupling.fit(*moved, len(pairs), solve), weights=coupling.weights)
        trusted = balance > 0
        return LinkedModel(link, inputs, outputs, forward.model, coupling, trusted, shifted, moves)

    def _potentials(self, balance: float, cost: np.ndarray) -> np.ndarray:
        if not balance:
            return np.zeros(cost.shape[1])
        import torch  # slow to import

        discrepancy = create("discrepancy", self.discrepancy)
        wanted = "one with `potentials`, such as 'sinkhorn'"
        require(discrepancy.has_coupling, "discrepancy", self.discrepancy, wanted)
        with threads_for(0):
            return discrepancy.potentials(torch.from_numpy(cost).float(), balance).double().numpy()


def _affordable_pairs(seconds: float, *, min_pairs: int = 100) -> int:
    """For one regression. A survey's skip patterns may make dozens of them."""
    return int(np.clip(800 * seconds**0.45, min_pairs, SAMPLED_PAIRS))
