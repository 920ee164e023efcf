"""Which columns keep their joint draws, and which are taken over by chained equations."""

from collections.abc import Callable

import numpy as np

from mcr_tabular.compact import Table
from mcr_tabular.draws.chain import Chain, Step
from mcr_tabular.draws.completion import Completion
from mcr_tabular.draws.joint import JointDraws
from mcr_tabular.draws.plan import Plan

MAX_BLOCK, MAX_CHAINED = 12, 150  # columns; beyond them chains are slow, and mix badly
TESTED_ROWS, MIN_TESTED_ROWS, TESTED_DRAWS = 200, 15, 8
MARGIN = 0.02  # by which joint draws must win, since chained ones keep more of a column's shape


def joint_columns(
    joint: JointDraws, steps_of: Callable[[set[int]], list[Step]], seed: int
) -> set[int]:
    """Only a chain can respect what the user has declared of a column."""
    plan, blocks = joint.plan, joint.blocks
    gapped, wide = set().union(*blocks), set().union(*(b for b in blocks if len(b) > MAX_BLOCK))
    if len(gapped - wide) > MAX_CHAINED:
        return set(range(len(plan.codings))) - plan.declared
    wide -= plan.declared
    contested = [own for b in blocks if len(b) > 1 and (own := b - plan.declared - wide)]
    if plan.grouped or not contested:
        return wide
    return wide.union(*_lost_by_chains(joint, contested, lambda: steps_of(gapped - wide), seed))


def _lost_by_chains(
    joint: JointDraws, blocks: list[set[int]], steps: Callable[[], list[Step]], seed: int
) -> list[set[int]]:
    """By the energy scores of both kinds of draws, on rows that neither has learned from."""
    plan, known = joint.plan, joint.plan.known
    origins, shown, draws = joint.held_out(TESTED_DRAWS)
    asked, owners = ~np.isnan(draws[0]), np.full(len(origins), -1)
    for place, block in enumerate(blocks):
        # The chain may lose no more of a block's rows than a fold does.
        spare = np.count_nonzero(~np.isnan(known[:, min(block)])) // (4 + len(blocks))
        own = np.flatnonzero(asked[:, sorted(block)].mean(axis=1) > 0.5)[: min(spare, TESTED_ROWS)]
        owners[own] = place if len(own) >= MIN_TESTED_ROWS else -1
    rows = np.flatnonzero(owners >= 0)
    training = Table(np.delete(known, origins[rows], axis=0), None)
    if not len(rows) or np.isnan(training.known).all(axis=0).any():
        return blocks
    truth, asked, draws = known[origins[rows]], asked[rows], draws[:, rows]
    tested = Table(np.tile(np.where(shown[rows], truth, np.nan), (TESTED_DRAWS, 1)), None)
    start = np.where(asked, draws, joint(tested, 1, seed)[0].reshape(draws.shape))
    new = Completion(plan, tested, np.vstack(list(start)), [seed, 1])
    Chain(Completion(plan, training, joint(training, 1, seed)[0], [seed]), new, [seed]).run(steps())
    first, second = (
        _energy_scores(plan, each, truth, asked)
        for each in (start, new.values.reshape(draws.shape))
    )
    gains = np.bincount(owners[rows], first - second * (1 - MARGIN), len(blocks))
    return [block for block, gain in zip(blocks, gains, strict=True) if gain <= 0]


def _energy_scores(
    plan: Plan, draws: np.ndarray, truth: np.ndarray, asked: np.ndarray
) -> np.ndarray:
    """For each row, over its asked cells."""
    squares = np.zeros((2, *draws.shape[:2]))
    for index in np.flatnonzero(asked.any(axis=0)):
        code = plan.codings[index].inputs
        drawn = np.array([code(draw[:, index]) for draw in draws])
        for total, other in zip(
            squares, (code(truth[:, index]), np.roll(drawn, 1, 0)), strict=True
        ):
            total += ((drawn - other) ** 2).sum(axis=2) * asked[:, index]
    miss, apart = np.sqrt(squares).mean(axis=1)
    return miss - apart / 2
