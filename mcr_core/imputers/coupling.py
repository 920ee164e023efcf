"""Match rows that lack a block with rows that have only that block, by entropic transport.

The rows with only z are a sample of the measure that the fills of z should have. A match of x with
z costs the surprise of z given f(x), and of x given g(z), for regressions f and g on the pairs.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import softmax
from sklearn.metrics.pairwise import euclidean_distances

from mcr_core.imputers.kernel_ridge import soften
from mcr_core.stacking.simplex import simplex_weights
from mcr_core.storage.state import stored

SHARPNESS, DRAWN = (1.5, 3, 6, 12), 2  # inverse temperatures, and the one that draws use
#: The weights of f(x), and at each temperature of the matches' mean, plain and adjusted.
PRIOR, PRIOR_PAIRS = np.array([0.2, 0.16, 0.08, 0.16, 0.08, 0.16, 0.08, 0.05, 0.03]), 40
NOISE_FLOOR = 0.25  # of a pair's usual squared distance


class Side(NamedTuple):
    """Rows with one block known, and the other guessed. The pairs come first, each left out."""

    known: np.ndarray
    guessed: np.ndarray


@stored("residual-cost")
@dataclass(frozen=True)
class ResidualCost:
    """The negative log density of a residual, up to a factor, under a Student t.

    A normal's tails would force matches that chase every poor guess.
    """

    whitening: np.ndarray

    @classmethod
    def fit(cls, truth: np.ndarray, guesses: np.ndarray) -> "ResidualCost":
        residuals = soften(truth) - soften(guesses)
        (count, width), covariance = residuals.shape, residuals.T @ residuals
        # There may be fewer pairs than columns, so the covariance is shrunk to its diagonal.
        covariance += np.diag(covariance.diagonal() * width / count + 1e-4 * count)
        whitening = np.linalg.inv(np.linalg.cholesky(covariance)).T
        usual = np.square(residuals @ whitening).sum() / count
        return cls(whitening / np.sqrt(NOISE_FLOOR * usual + 1e-9))

    def __call__(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        a, b = (soften(rows) @ self.whitening for rows in (first, second))
        return np.log1p(euclidean_distances(a, b, squared=True))


@stored("coupling")
@dataclass(frozen=True)
class Coupling:
    """The dual potentials extend a fitted transport to new rows, each on its own."""

    donors: np.ndarray  #: their z
    donor_inputs: np.ndarray  #: their g(z)
    forward: ResidualCost
    backward: ResidualCost
    potentials: np.ndarray  #: (temperatures, donors)
    #: (temperatures, donors, outputs): the mean f(x) of the rows that each donor is matched with.
    matched: np.ndarray
    weights: np.ndarray

    @classmethod
    def fit(
        cls, recipients: Side, donors: Side, pairs: int, solve: Callable[[np.ndarray], np.ndarray]
    ) -> "Coupling":
        """`solve` gives the donors' potentials for a cost."""
        truth, guesses = donors.known[:pairs], recipients.guessed
        forward = ResidualCost.fit(truth, guesses[:pairs])
        backward = ResidualCost.fit(recipients.known[:pairs], donors.guessed[:pairs])
        coupling = cls(*donors, forward, backward, np.zeros(0), np.zeros(0), PRIOR)
        cost = coupling._cost(recipients)
        # A pair is filled as if its own z were unknown, so that its error is a fair one.
        cost[range(pairs), range(pairs)] = cost[:pairs].max(axis=1)
        coupling = replace(coupling, potentials=np.array([solve(s * cost) for s in SHARPNESS]))
        matched = [
            (plan / plan.sum(axis=0).clip(1e-30)).T @ guesses for plan in coupling._plans(cost)
        ]
        coupling = replace(coupling, matched=np.array(matched))
        errors = (coupling._fills(cost[:pairs], guesses[:pairs]) - truth).reshape(len(PRIOR), -1)
        best = simplex_weights(errors @ errors.T)
        return replace(coupling, weights=np.average([best, PRIOR], 0, [pairs, PRIOR_PAIRS]))

    def fill(self, rows: Side) -> np.ndarray:
        return np.tensordot(self.weights, self._fills(self._cost(rows), rows.guessed), 1)

    def draw(self, rows: Side, rng: np.random.Generator) -> np.ndarray:
        """For each row, the z of a donor that is drawn from its matches."""
        odds = self.potentials[DRAWN] - SHARPNESS[DRAWN] * self._cost(rows)
        return self.donors[(odds + rng.gumbel(size=odds.shape)).argmax(axis=1)]

    def _cost(self, rows: Side) -> np.ndarray:
        return self.forward(rows.guessed, self.donors) + self.backward(
            rows.known, self.donor_inputs
        )

    def _plans(self, cost: np.ndarray) -> Iterator[np.ndarray]:
        for sharpness, potentials in zip(SHARPNESS, self.potentials, strict=True):
            yield softmax(potentials - sharpness * cost, axis=1)

    def _fills(self, cost: np.ndarray, guesses: np.ndarray) -> np.ndarray:
        """The adjustment moves a match's z by how far this row's f(x) is from its usual one."""
        fills = [guesses]
        for plan, matched in zip(self._plans(cost), self.matched, strict=True):
            fills += [mean := plan @ self.donors, mean + guesses - plan @ matched]
        return np.array(fills)
