"""The stopping rule of Wang and Shahrampour: their Algorithm 1, with Eqs. 12 to 14."""

import math
import warnings

import numpy as np
import torch

from mcr_core.components.metric import squared_distances
from mcr_core.data.shift import comparable
from mcr_core.errors import MCRWarning, require
from mcr_core.interfaces.batches import Batch
from mcr_core.interfaces.game import Game
from mcr_core.interfaces.stopper import Stopper, TrainingState
from mcr_core.runtime.randomness import torch_seed
from mcr_core.validation.size import calibrated_shift


def benefit(lipschitz: float, diameter: float, n: int, m: int, delta: float) -> float:
    """What m incomplete rows take off the error bound of n complete ones: Eq. 13's first term.

    It is Delta (m + n - sqrt((m + n) n)) / (m sqrt n), with Delta = 3 B_g B_xz sqrt(2 ln(1/delta)).
    """
    big_delta = 3 * lipschitz * diameter * math.sqrt(2 * math.log(1 / delta))
    return big_delta * (m + n - math.sqrt((m + n) * n)) / (m * math.sqrt(n))


class DualityGap(Stopper):
    """Stop once the loss has settled and the duality gap is within Eq. 13's threshold.

    Parameters
    ----------
    delta : float
        The bound holds with probability 1 - 2 delta.
    probe_steps : int
        The steps that copies of the predictor and critic take to find the gap: the paper's n_d.
    tolerance, patience : float, int
        The loss has settled when the last `patience` checks lowered it by less than this share.
    watch_only : bool
        Record the gap and its threshold at every check, and never stop.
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
        game = state.game
        if game is None:
            return
        rng = np.random.default_rng(0)
        complete, incomplete = game.sample(rng)
        self.diameter_ = squared_distances(complete.values, complete.values).max().sqrt().item()
        groups = comparable(_with_nan(complete), _with_nan(incomplete))
        first, second = (torch.from_numpy(rows).to(game.device) for rows in groups)
        with torch.no_grad(), torch_seed(0, game.device):
            self.xi_ = calibrated_shift(game.discrepancy.measure, first, second, rng)

    def check(self, state: TrainingState) -> str | None:
        if self.watch_only:
            if state.game and "gap" not in state.history[-1]:
                self._test_gap(state.game, state.history[-1])
            return None
        losses = [entry["loss"] for entry in state.history]
        earlier = losses[: -self.patience]
        recent = losses[-self.patience :]
        if not earlier or min(recent) < (1 - self.tolerance) * min(earlier):
            return None
        if state.game is None:
            return "The loss has settled. With no penalty there is no duality gap."
        return self._test_gap(state.game, state.history[-1])

    def _test_gap(self, game: Game, entry: dict[str, float]) -> str | None:
        """Add both sides of Eq. 13 to the history's entry, and give a reason if it holds."""
        rng = np.random.default_rng(int(entry["step"]))
        complete, _ = game.sample(rng)
        lipschitz = game.discrepancy.lipschitz(complete.values)
        source = game.source
        gain = benefit(
            lipschitz, self.diameter_, source.n_complete, source.n_incomplete, self.delta
        )
        if gain < 2 * self.xi_ and not self.warned_:
            self.warned_ = True
            warnings.warn(
                "The complete and the incomplete rows differ so much that measure consistency "
                f"cannot be expected to help (Eq. 14: its benefit, {gain:.3g}, is less than twice "
                f"their shift, {2 * self.xi_:.3g}). Turn it off with weight=0.",
                MCRWarning,
                stacklevel=2,
            )

        slack = 0.0
        dominance = game.discrepancy.dominance(game.predictor.loss_kind, complete.values)
        if dominance:
            constant, exponent = dominance
            slack = constant * game.row_loss(complete) ** exponent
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
            reason += " No (C, alpha) is known for this loss, so the test is stricter by that term."
        return reason


def _with_nan(batch: Batch) -> np.ndarray:
    """The batch as a matrix in which NaN marks an unknown cell."""
    return batch.values.where(batch.given | batch.target, torch.nan).flatten(1).cpu().numpy()
