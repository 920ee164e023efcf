"""The rules for a Predictor."""

import torch

from mcr_core.interfaces.batches import Batch
from mcr_core.interfaces.networks import Predictor
from mcr_core.runtime.randomness import torch_seed
from mcr_core.testing.common import (
    block_mask,
    built,
    example_rows,
    expect,
    restored,
    row_shape,
    same,
)


def _batch(predictor: Predictor) -> Batch:
    values = example_rows(predictor, 16)
    target = block_mask(row_shape(predictor)).expand_as(values)
    return Batch(values, ~target, target)


def guesses_every_cell(predictor: Predictor) -> None:
    """`forward` and `draw` must give finite rows shaped like their input, in either precision."""
    built(predictor).eval()
    batch = _batch(predictor)
    for dtype in (torch.float32, torch.float64):
        for guess in (predictor.to(dtype), predictor.draw):
            made = guess(batch.inputs.to(dtype), batch.given)
            expect(made.shape == batch.values.shape, f"the shape was {tuple(made.shape)}")
            expect(made.isfinite().all(), "some cells were not finite")


def a_guess_depends_on_its_row_alone(predictor: Predictor) -> None:
    """In evaluation mode, `forward` must give a row the same guess alone as in a batch."""
    built(predictor).eval()
    batch = _batch(predictor)
    alone = predictor(batch.inputs[:1], batch.given[:1])
    expect(same(alone, predictor(batch.inputs, batch.given)[:1]), "the two differed")


def draws_carry_a_gradient(predictor: Predictor) -> None:
    """`draw` must be differentiable in the weights, or the penalty could not train it."""
    built(predictor)
    batch = _batch(predictor)
    expect(predictor.draw(batch.inputs, batch.given).requires_grad, "it had no gradient")


def unknown_cells_do_not_count(predictor: Predictor) -> None:
    """`loss` must ignore the cells that are neither given nor targets."""
    built(predictor).eval()
    batch = _batch(predictor)
    target = batch.target.clone()
    target[::2] = False
    losses = []
    for filler in (0.0, 5.0):
        with torch_seed(0):
            values = batch.values.where(batch.given | target, filler)
            losses.append(predictor.loss(Batch(values, batch.given, target)))
    expect(same(losses[0], losses[1]), "it changed with them")


def learns(predictor: Predictor) -> None:
    """`loss` must be one number, and lowering it must improve the guesses."""
    built(predictor)
    batch = _batch(predictor)
    # Far from any first guess, so that a few steps are sure to help.
    batch = batch._replace(values=batch.values.where(batch.given, 0.95))

    def error() -> float:
        return batch.mean((predictor.eval()(batch.inputs, batch.given) - 0.95).square()).item()

    before = error()
    optimiser = torch.optim.Adam(predictor.train().parameters(), 2e-3)
    for _ in range(30):
        optimiser.zero_grad()
        loss = predictor.loss(batch)
        expect(loss.dim() == 0, f"its shape was {tuple(loss.shape)}")
        loss.backward()
        optimiser.step()
    after = error()
    expect(after < 0.9 * before, f"the error went from {before:.3g} to {after:.3g}")


def survives_saving(predictor: Predictor) -> None:
    """All that `build` makes at random must be a parameter or a buffer, so that it is saved."""
    built(predictor).eval()
    batch = _batch(predictor)
    original = predictor(batch.inputs, batch.given)
    again = restored(predictor)(batch.inputs, batch.given)
    expect(same(original, again), "a restored copy guessed otherwise")


RULES = (
    guesses_every_cell,
    a_guess_depends_on_its_row_alone,
    draws_carry_a_gradient,
    unknown_cells_do_not_count,
    learns,
    survives_saving,
)
