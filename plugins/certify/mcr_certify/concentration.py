"""The inequalities that every certificate is made of. docs/certify-proofs.md proves them."""

import math

import numpy as np
from scipy.optimize import brentq
from scipy.special import betaincinv

# The bets of Lemma 1, and the share of the stake on each. The shares add up to less than 1.
BETS = 0.5 ** np.arange(12)
STAKES = 1 / (np.arange(1, 13) * np.arange(2, 14))
# Lemma 3 covers the norms 2^(k/4) times a unit, and spends (1 - q) q^k of delta on the k-th.
STEPS_PER_DOUBLING, DECAY = 4, 15 / 16


def upper_mean(samples: np.ndarray, ceiling: float, delta: float) -> float:
    """Lemma 1: an upper limit on the mean of independent, like samples from [0, ceiling].

    Like the empirical Bernstein bound it adapts to the variance. Its other term is about
    ceiling log(2/delta) / n, against 7/3 of that, which is what counts when the range is wide.

    >>> round(upper_mean(np.zeros(1000), 1, 0.05), 4)
    0.0036
    """
    if ceiling == 0 or len(samples) == 0:
        return ceiling
    room = (1 - samples / ceiling).clip(0, 1)

    def log_wealth(mean: float) -> float:
        """Less log(1 / delta), so above 0 where the samples rule this mean out."""
        with np.errstate(divide="ignore"):
            wealth = np.log1p(BETS[:, None] * (room / (1 - mean) - 1)).sum(axis=1)
        return np.logaddexp.reduce(wealth + np.log(STAKES)) + math.log(delta)

    top = 1 - 1e-9
    return ceiling * (brentq(log_wealth, 0, top, xtol=1e-13) if log_wealth(top) > 0 else 1)


def upper_rate(count: int, trials: int, delta: float) -> float:
    """Clopper and Pearson's upper limit on a probability."""
    return float(betaincinv(count + 1, trials - count, 1 - delta)) if count < trials else 1.0


def deviation(ceiling: float, rows: int, delta: float) -> float:
    """Hoeffding: how far a mean of samples from [0, ceiling] deviates to one side."""
    return ceiling * math.sqrt(math.log(1 / delta) / (2 * rows))


def uniform_gap(
    lipschitz: float, spread: float, radius: float, ceiling: float, rows: int, delta: float
) -> tuple[float, float]:
    """Lemma 3: the complexity and confidence terms of a linear or kernel model's gap.

    `lipschitz` is L H, and may be chosen after seeing the rows. `spread` is their root mean square
    norm, and `radius` a limit on it that was fixed beforehand.
    """
    unit = ceiling / (2 * radius)
    step = math.ceil(STEPS_PER_DOUBLING * math.log2(max(lipschitz / unit, 1)))
    covered = unit * 2 ** (step / STEPS_PER_DOUBLING)
    share = delta * (1 - DECAY) * DECAY**step
    return 2 * covered * spread / math.sqrt(rows), 3 * deviation(ceiling, rows, share / 2)
