"""The rules for a Critic."""

from typing import Any

from mcr_core.interfaces.networks import Critic
from mcr_core.testing.common import built, expect, restored, rows, same


def scores_each_row(critic: Any) -> None:
    """`forward` must give one finite score a row, of shape (rows,)."""
    scores = built(critic)(rows(critic.example_shape, 8))
    expect(scores.shape == (8,), f"8 rows gave the shape {tuple(scores.shape)}")
    expect(scores.isfinite().all(), "some scores were not finite")


def a_score_depends_on_its_row_alone(critic: Any) -> None:
    """A row's score must not depend on its batch, even in training: use no batch norm."""
    sample, critic = rows(critic.example_shape, 8).requires_grad_(), built(critic).train()
    critic(sample)[0].backward()
    expect(sample.grad is not None and not sample.grad[1:].any(), "it did")


def slopes_are_gradients(critic: Any) -> None:
    """`slopes` must be the norms of the score's gradients, and differentiable in the weights."""
    sample, critic = rows(critic.example_shape, 8), built(critic).eval()
    expect(same(critic.slopes(sample), Critic.slopes(critic, sample)), "autograd's differed")
    expect(critic.slopes(sample).requires_grad, "they had no gradient")


def lipschitz_bounds_the_slopes(critic: Any) -> None:
    """`lipschitz` must be at least the slope at each of the rows."""
    sample, critic = rows(critic.example_shape, 32), built(critic).eval()
    bound, slope = critic.lipschitz(sample), Critic.slopes(critic, sample).max().item()
    expect(slope <= 1.001 * bound, f"it was {bound:.3g}, and a slope {slope:.3g}")


def survives_saving(critic: Any) -> None:
    """All that `build` makes at random must be a parameter or a buffer, so that it is saved."""
    sample, critic = rows(critic.example_shape, 8), built(critic).eval()
    expect(same(critic(sample), restored(critic)(sample)), "a restored copy scored otherwise")


RULES = (
    scores_each_row,
    a_score_depends_on_its_row_alone,
    slopes_are_gradients,
    lipschitz_bounds_the_slopes,
    survives_saving,
)
