"""The rules for a Critic."""

from mcr_core.interfaces.networks import Critic
from mcr_core.testing.common import built, example_rows, expect, restored, same


def scores_each_row(critic: Critic) -> None:
    """`forward` must give one finite score a row, of shape (rows,)."""
    scores = built(critic)(example_rows(critic, 8))
    expect(scores.shape == (8,), f"8 rows gave the shape {tuple(scores.shape)}")
    expect(scores.isfinite().all(), "some scores were not finite")


def a_score_depends_on_its_row_alone(critic: Critic) -> None:
    """A row's score must not depend on its batch, even in training: use no batch norm."""
    built(critic).train()
    sample = example_rows(critic, 8).requires_grad_()
    critic(sample)[0].backward()
    expect(sample.grad is not None and not sample.grad[1:].any(), "it did")


def slopes_are_gradients(critic: Critic) -> None:
    """`slopes` must be the norms of the score's gradients, and differentiable in the weights."""
    built(critic).eval()
    sample = example_rows(critic, 8)
    expect(same(critic.slopes(sample), Critic.slopes(critic, sample)), "autograd's differed")
    expect(critic.slopes(sample).requires_grad, "they had no gradient")


def lipschitz_bounds_the_slopes(critic: Critic) -> None:
    """`lipschitz` must be at least the slope at each of the rows."""
    built(critic).eval()
    sample = example_rows(critic, 32)
    bound = critic.lipschitz(sample)
    slope = Critic.slopes(critic, sample).max().item()
    expect(slope <= 1.001 * bound, f"it was {bound:.3g}, and a slope {slope:.3g}")


def survives_saving(critic: Critic) -> None:
    """All that `build` makes at random must be a parameter or a buffer, so that it is saved."""
    built(critic).eval()
    sample = example_rows(critic, 8)
    expect(same(critic(sample), restored(critic)(sample)), "a restored copy scored otherwise")


RULES = (
    scores_each_row,
    a_score_depends_on_its_row_alone,
    slopes_are_gradients,
    lipschitz_bounds_the_slopes,
    survives_saving,
)
