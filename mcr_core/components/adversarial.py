"""What the distances that train a critic have in common."""

import torch
from torch import Tensor

from mcr_core.interfaces.batches import Layout
from mcr_core.interfaces.networks import Critic, Discrepancy
from mcr_core.registry.lookup import create
from mcr_core.storage.state import State


class CriticDiscrepancy(Discrepancy):
    """E g(real) - E g(imputed), for a critic g that takes `steps` AdamW steps at each update.

    What keeps the value finite is the critic's architecture, or a term added in `critic_loss`.

    Parameters
    ----------
    critic : str or Critic
    steps : int
    learning_rate : float
        The critic's own.
    """

    def __init__(self, critic: str | Critic, steps: int, learning_rate: float) -> None:
        super().__init__()
        self.critic = critic
        self.steps = steps
        self.learning_rate = learning_rate

    def build(self, layout: Layout) -> None:
        self.critic_ = create("critic", self.critic).setup(layout).eval()
        self._optimiser = torch.optim.AdamW(
            self.critic_.parameters(), self.learning_rate, fused=True
        )

    def forward(self, real: Tensor, imputed: Tensor) -> Tensor:
        real_scores, imputed_scores = self.scores(real, imputed)
        return real_scores.mean() - imputed_scores.mean()

    def scores(self, real: Tensor, imputed: Tensor) -> tuple[Tensor, ...]:
        """The critic's scores for each batch, from one pass."""
        return self.critic_(torch.cat([real, imputed])).split([len(real), len(imputed)])

    def critic_loss(self, real: Tensor, imputed: Tensor) -> Tensor:
        """What the critic minimises."""
        return -self(real, imputed)

    @torch.enable_grad()
    def update(self, real: Tensor, imputed: Tensor) -> None:
        # Outside updates the critic stands still: no dropout, and no running statistics move.
        self.critic_.train()
        for _ in range(self.steps):
            self._optimiser.zero_grad()
            self.critic_loss(real.detach(), imputed.detach()).backward()
            self._optimiser.step()
        self.critic_.eval()

    def lipschitz(self, rows: Tensor) -> float:
        return self.critic_.lipschitz(rows)

    def export_state(self) -> State:
        state = super().export_state()
        if state:
            state["optimiser"] = self._optimiser.state_dict()
        return state

    def restore_state(self, state: State) -> None:
        super().restore_state(state)
        if state:
            self.critic_.eval()
            self._optimiser.load_state_dict(state["optimiser"])
            self._optimiser.register_step_pre_hook(_follow_weights)


def _follow_weights(optimiser: torch.optim.Optimizer, *_: object) -> None:
    """A restored critic may be moved to another device after its moments were loaded."""
    for weight, moments in optimiser.state.items():
        moments.update({name: moment.to(weight.device) for name, moment in moments.items()})
