"""The paper's stopping rule: Algorithm 1, with Eqs. 12 to 14."""

import math
import warnings
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from mcr_core.components.metric import squared_distances
from mcr_core.data.shift import comparable
from mcr_core.errors import MCRWarning, require
from mcr_core.interfaces.game import Game
from mcr_core.interfaces.stopper import Stopper, TrainingState
from mcr_core.runtime.randomness import torch_seed

SUBSETS, SUBSET_ROWS = 8, 200


def benefit(lipschitz: float, diameter: float, n: int, m: int, delta: float) -> float:
    """Delta (m + n - sqrt((m + n) n)) / (m sqrt n), with Delta = 3 B_g B_xz sqrt(2 ln(1/delta))."""
    big_delta = 3 * lipschitz * diameter * math.sqrt(2 * math.log(1 / delta))
    return big_delta * (m + n - math.sqrt((m + n) * n)) / (m * math.sqrt(n))


def calibrated_shift(
    distance: Callable[[Tensor, Tensor], float],
    complete: Tensor,
    incomplete: Tensor,
    rng: np.random.Generator,
) -> float:
    """Eq. 12's xi: the distance between the groups, less that within the complete rows."""
    size = min(len(complete) // 2, len(incomplete), SUBSET_ROWS)
    if size == 0 or complete.shape[1] == 0:
        return 0.0
    excess = []
    for _ in range(SUBSETS):
        first, second = complete[rng.permutation(len(complete))[: 2 * size]].split(size)
        other = incomplete[rng.permutation(len(incomplete))[:size]]
        excess.append(distance(first, other) - distance(first, second))
    return max(float(np.mean(excess)), 0.0)


class DualityGap(Stopper):
    """Stop once the loss has settled and the duality gap is within Eq. 13's threshold.

    Parameters
    ----------
    delta : the bound holds with probability 1 - 2 delta
    probe_steps : n_d, the steps that copies of the predictor and critic take to find the gap
    tolerance, patience : the loss has settled when the last `patience` checks lowered it by less
        than this share
    watch_only : record the gap and its threshold at every check, and never stop
    """

    def __init__(
        self,
        delta: float = 0.05,
        probe_steps: int = 5,
        tolerance: float = 0.02,
        patience: int = 5,
        watch_only: bool = False,
    ) -> None:
        self.delta = delta
        self.probe_steps = probe_steps
        self.tolerance = tolerance
        self.patience = patience
        self.watch_only = watch_only

    def start(self, state: TrainingState) -> None:
        require(0 < self.delta < 1, "delta", self.delta, "between 0 and 1")
        self.warned_ = False
        if game := state.game:
            rng = np.random.default_rng(0)
            complete, incomplete = game.sample(rng)
            self.diameter_ = squared_distances(complete.values, complete.values).max().sqrt().item()
            rows = [
                batch.values.where(batch.given | batch.target, torch.nan).flatten(1).cpu().numpy()
                for batch in (complete, incomplete)
            ]
            first, second = (torch.from_numpy(x).to(game.device) for x in comparable(*rows))
            with torch.no_grad(), torch_seed(0, game.device):
                self.xi_ = calibrated_shift(game.discrepancy.measure, first, second, rng)

    def check(self, state: TrainingState) -> str | None:
        if self.watch_only:
            if state.game and "gap" not in state.history[-1]:
                self._test(state.game, state.history[-1])
            return None
        losses = [entry["loss"] for entry in state.history]
        earlier, recent = losses[: -self.patience], losses[-self.patience :]
        if not earlier or min(recent) < (1 - self.tolerance) * min(earlier):
            return None
        if state.game is None:
            return "The loss has settled. With no penalty there is no duality gap."
        return self._test(state.game, state.history[-1])

    def _test(self, game: Game, entry: dict[str, float]) -> str | None:
        rng = np.random.default_rng(int(entry["step"]))
        complete, _ = game.sample(rng)
        n, m = game.source.n_complete, game.source.n_incomplete
        lipschitz = game.discrepancy.lipschitz(complete.values)
        gain = benefit(lipschitz, self.diameter_, n, m, self.delta)
        if gain < 2 * self.xi_ and not self.warned_:
            self.warned_ = True
            warnings.warn(
                f"MCR cannot be expected to help: the complete and incomplete rows differ too "
                f"much (Eq. 14: {gain:.3g} < 2 xi = {2 * self.xi_:.3g}). Use weight=0.",
                MCRWarning,
                stacklevel=2,
            )
        dominance = game.discrepancy.dominance(game.predictor.loss_kind, complete.values)
        slack = dominance[0] * game.row_loss(complete) ** dominance[1] if dominance else 0.0
        entry["gap"] = game.gap(self.probe_steps, rng)
        entry["threshold"] = gain + slack - 2 * self.xi_
        if entry["gap"] > entry["threshold"]:
            return None
        reason = (
            f"The loss has settled, and the duality gap {entry['gap']:.3g} is within Eq. 13's "
            f"{entry['threshold']:.3g} = {gain:.3g} + {slack:.3g} - 2 x {self.xi_:.3g}."
        )
        if not game.discrepancy.has_critic:
            reason += " With no critic, the distance itself stands in as an upper bound on the gap."
        if dominance is None:
            reason += (
                " No (C, alpha) is known for this loss: without its term the test is stricter."
            )
        return reason
