"""The inequalities that every certificate is made of. docs/certify-proofs.md proves the lemmas.

Each limit is wrong with probability at most `delta`.
"""

import math

import numpy as np
from scipy.optimize import brentq
from scipy.special import betaincinv

#: Lemma 1 tries these bets, as shares of the wealth to stake on each sample.
BETS = 0.5 ** np.arange(12)
#: The share of the starting wealth that each bet gets. They add up to less than 1.
STAKES = 1 / (np.arange(1, 13) * np.arange(2, 14))
#: Lemma 3 covers a grid of norms, with this many steps for each doubling.
STEPS_PER_DOUBLING = 4
#: Each step of that grid gets this multiple of the previous step's share of delta.
DECAY = 15 / 16


def upper_mean(samples: np.ndarray, ceiling: float, delta: float) -> float:
    """Lemma 1: an upper confidence limit for the mean of i.i.d. samples from [0, ceiling].

    It is found by betting (Waudby-Smith and Ramdas, 2024). Like the empirical Bernstein bound, it
    adapts to the variance. Its other term is about ceiling log(2/delta) / n, against 7/3 of that,
    which is what counts when the range is wide.

    >>> round(upper_mean(np.zeros(1000), 1, 0.05), 4)
    0.0036
    """
    if ceiling == 0 or len(samples) == 0:
        return ceiling
    room = (1 - samples / ceiling).clip(0, 1)

    def log_wealth(mean: float) -> float:
        """Less log(1 / delta), so above 0 where the samples rule this mean out."""
        with np.errstate(divide="ignore"):
            by_bet = np.log1p(BETS[:, None] * (room / (1 - mean) - 1)).sum(axis=1)
        return np.logaddexp.reduce(by_bet + np.log(STAKES)) + math.log(delta)

    highest = 1 - 1e-9
    if not log_wealth(highest) > 0:
        return ceiling
    return ceiling * brentq(log_wealth, 0, highest, xtol=1e-13)


def upper_rate(count: int, trials: int, delta: float) -> float:
    """An upper confidence limit for a probability (Clopper and Pearson, 1934)."""
    return float(betaincinv(count + 1, trials - count, 1 - delta)) if count < trials else 1.0


def deviation(ceiling: float, rows: int, delta: float) -> float:
    """How far a mean of samples from [0, ceiling] can deviate to one side (Hoeffding, 1963)."""
    return ceiling * math.sqrt(math.log(1 / delta) / (2 * rows))


def uniform_gap(
    lipschitz: float, spread: float, radius: float, ceiling: float, rows: int, delta: float
) -> tuple[float, float]:
    """Lemma 3: the generalisation gap of a linear or kernel model (Bartlett and Mendelson, 2002).

    Parameters
    ----------
    lipschitz : float
        L H: the loss's slope times the model's norm. It may be chosen after seeing the rows.
    spread : float
        The root mean square norm of the rows.
    radius : float
        A limit on `spread` that was fixed beforehand.
    ceiling : float
        Of the loss.
    rows : int
    delta : float

    Returns
    -------
    complexity, confidence : float
        The two terms of the gap.
    """
    smallest_norm = ceiling / (2 * radius)
    step = math.ceil(STEPS_PER_DOUBLING * math.log2(max(lipschitz / smallest_norm, 1)))
    covered_norm = smallest_norm * 2 ** (step / STEPS_PER_DOUBLING)
    step_delta = delta * (1 - DECAY) * DECAY**step
    complexity = 2 * covered_norm * spread / math.sqrt(rows)
    confidence = 3 * deviation(ceiling, rows, step_delta / 2)
    return complexity, confidence
