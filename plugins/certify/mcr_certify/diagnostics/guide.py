"""The computable terms of the bounds for measure consistency: Wang and Shahrampour's Theorem 2."""

import math
import warnings
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.spatial.distance import pdist
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from mcr_certify.data.imputation import FittedImputer
from mcr_certify.data.space import FeatureSpace, encode, without_codes
from mcr_certify.reporting.formatting import figure, wrapped
from mcr_core import Discrepancy, Layout, MCRError, create, require, torch_seed
from mcr_tabular.schema import Schema, as_frame

#: The complete rows are compared in two halves, and each needs two rows.
MIN_COMPLETE_ROWS = 4
#: (C, alpha) of the paper's Table I, for squared error and 1-Lipschitz critics.
WASSERSTEIN_DOMINANCE = (1.0, 0.5)
CAVEAT = (
    "This is a guide, not a certificate. The theorem's Rademacher terms cannot be computed "
    "and are left out, and it assumes a predictor that could fit the complete rows exactly."
)


@dataclass(frozen=True, repr=False)
class Guide:
    """Bounds on an imputer's error with measure consistency and without, for planned sizes.

    They are Eqs. 8 and 9 of Wang and Shahrampour, less the terms that cannot be computed.
    `Guide.measure` estimates the parameters from a fitted imputer.

    Parameters
    ----------
    n, m : int
        The numbers of complete and of incomplete rows.
    diameter, lipschitz : float
        The largest distance between two rows (B_xz), and the critic's Lipschitz constant (B_g).
    loss : float, default=0
        The training loss (epsilon_L), summed over a row's missing features.
    dominance : tuple of float, default=(1, 0.5)
        (C, alpha) of Table I. The default is for squared error and 1-Lipschitz critics.
    gap, shift : float, default=0
        The distance between real and imputed rows that training leaves (epsilon_d), and the shift
        between the complete and the incomplete rows (xi).
    delta : float, default=0.05
        The theorem holds with probability 1 - 2 delta.

    Examples
    --------
    >>> guide = Guide(n=100, m=2000, diameter=10, loss=0.5)
    >>> round(guide.benefit, 1), guide.at(m=0).benefit
    (6.4, 0.0)
    """

    n: int
    m: int
    diameter: float
    lipschitz: float = 1.0
    loss: float = 0.0
    dominance: tuple[float, float] = WASSERSTEIN_DOMINANCE
    gap: float = 0.0
    shift: float = 0.0
    delta: float = 0.05

    def __post_init__(self) -> None:
        require(self.n >= 1, "n", self.n, "at least 1")
        require(0 < self.delta < 0.5, "delta", self.delta, "between 0 and 0.5")
        for name in ("m", "diameter", "lipschitz", "loss", "gap", "shift"):
            value = getattr(self, name)
            require(0 <= value < math.inf, name, value, "a number from 0 up")

    @classmethod
    def measure(
        cls,
        imputer: BaseEstimator,
        frame: pd.DataFrame,
        *,
        discrepancy: str | Discrepancy = "core:wasserstein",
        delta: float = 0.05,
        random_state: int | None = 0,
    ) -> "Guide":
        """Estimate each quantity for a fitted imputer on its table, in standard deviations.

        Parameters
        ----------
        imputer : imputer
            A fitted one, of ours or of scikit-learn's.
        frame : DataFrame
            The table that it was fitted on.
        discrepancy : str or Discrepancy, default="core:wasserstein"
            For one that has a critic, the exact Wasserstein distance stands in.
        delta : float, default=0.05
            The theorem holds with probability 1 - 2 delta.
        random_state : int, default=0
            Fixes which rows are sampled.

        Examples
        --------
        >>> table = pd.DataFrame(np.random.default_rng(0).random((50, 2))).mask(np.eye(50, 2) > 0)
        >>> Guide.measure(create("imputer", "constant").fit(table), table).m
        2
        """
        check_is_fitted(imputer)
        frame = as_frame(frame)
        schema = getattr(imputer, "schema_", None) or Schema.infer(frame, ())
        frame = without_codes(schema, frame[schema.names])
        space = FeatureSpace.fit(schema, encode(schema, frame), bounds={}, standardise=True)
        fitted = FittedImputer(imputer, space)
        with warnings.catch_warnings():
            # The imputer may have been fitted on a frame or on its array.
            warnings.filterwarnings("ignore", "X .* feature names")
            return estimate_guide(fitted, frame, delta, random_state, discrepancy)

    def at(self, *, n: int | None = None, m: int | None = None) -> "Guide":
        """The same quantities, with other numbers of rows."""
        return replace(self, n=self.n if n is None else n, m=self.m if m is None else m)

    @property
    def terms(self) -> pd.DataFrame:
        """Each term and their "sum", in the columns "without MCR" and "with MCR"."""
        n = self.n
        m = self.m
        factor, power = self.dominance
        big_delta = 3 * self.lipschitz * self.diameter * math.sqrt(2 * math.log(1 / self.delta))
        training = factor * self.loss**power
        incomplete_share = m / (m + n)
        terms = {
            "sampling": (2 * big_delta * n**-0.5, big_delta * (n**-0.5 + (m + n) ** -0.5)),
            "training loss": (training, (1 - incomplete_share) * training),
            "penalty's gap": (0.0, incomplete_share * self.gap),
            "shift": (0.0, incomplete_share * 2 * self.shift),
        }
        table = pd.DataFrame(terms, ["without MCR", "with MCR"])
        return table.assign(sum=table.sum(axis=1)).T

    @property
    def benefit(self) -> float:
        """How much measure consistency lowers the sum. It is 0 or more just if Eq. 11 holds."""
        without_penalty, with_penalty = self.terms.loc["sum"]
        return float(without_penalty - with_penalty)

    def to_dict(self) -> dict[str, Any]:
        return {
            "caveat": CAVEAT,
            **asdict(self),
            "terms": self.terms.to_dict(),
            "benefit": self.benefit,
        }

    def __repr__(self) -> str:
        lead = (
            f"Terms of the bound on the imputation error, for {self.n:,} complete and {self.m:,} "
            f"incomplete rows, without measure consistency and with it. {CAVEAT}"
        )
        table = self.terms.map(figure).set_axis(["without", "with"], axis=1)
        verdict = (
            f"Measure consistency {'lowers' if self.benefit >= 0 else 'raises'} their sum by "
            f"{figure(abs(self.benefit))}. `mcr evaluate` measures what it really adds."
        )
        return f"{wrapped(lead)}\n{table.to_string()}\n{wrapped(verdict)}"


def estimate_guide(
    imputer: FittedImputer,
    frame: pd.DataFrame,
    delta: float,
    seed: int | None,
    discrepancy: str | Discrepancy = "core:wasserstein",
    *,
    max_rows: int = 2000,
) -> Guide:
    """Estimate a guide's parameters on at most `max_rows` complete and as many incomplete rows."""
    gaps = frame.isna().to_numpy()
    is_incomplete = gaps.any(axis=1)
    n = int((~is_incomplete).sum())
    m = int(is_incomplete.sum())
    if n < MIN_COMPLETE_ROWS or m == 0:
        raise MCRError(
            f"The guide compares complete rows with incomplete ones, but the table has {n:,} and "
            f"{m:,}. It needs at least {MIN_COMPLETE_ROWS} complete rows, and one with a gap."
        )
    rng = np.random.default_rng(seed)
    complete = rng.permutation(np.flatnonzero(~is_incomplete))[:max_rows]
    incomplete = rng.permutation(np.flatnonzero(is_incomplete))[:max_rows]
    real = imputer.fill(frame.iloc[complete])
    imputed = imputer.fill(frame.iloc[incomplete])
    restored = imputer.fill(frame.iloc[complete], gaps[rng.choice(incomplete, len(complete))])

    with torch.no_grad(), torch_seed(0):
        distance = create("discrepancy", discrepancy).setup(Layout(real.shape[1:]))
        lipschitz, dominance = _constants(distance, torch.from_numpy(real).float())
        always_observed = imputer.space.by_cell(~gaps.any(axis=0))
        shift = 0.0
        if always_observed.any():
            shift = _excess(distance, real[:, always_observed], imputed[:, always_observed], rng)
        total_distance = _excess(distance, real, imputed, rng)
    return Guide(
        n,
        m,
        diameter=float(pdist(real).max()),
        lipschitz=lipschitz,
        loss=float(np.mean(np.sum((restored - real) ** 2, axis=1))),
        dominance=dominance,
        gap=max(total_distance - shift, 0.0),  # By Eq. 7, that distance is epsilon_d + xi.
        shift=shift,
        delta=delta,
    )


def _constants(distance: Discrepancy, rows: torch.Tensor) -> tuple[float, tuple[float, float]]:
    """The discrepancy's Lipschitz constant, and its (C, alpha) for squared error."""
    if distance.has_critic:
        # An untrained critic says nothing, so `measure` puts the best 1-Lipschitz one for it.
        return 1.0, WASSERSTEIN_DOMINANCE
    lipschitz = distance.lipschitz(rows)
    dominance = distance.dominance("squared", rows)
    if dominance is None:
        raise MCRError(
            "That discrepancy does not state the constants (C, alpha) by which squared error "
            "bounds it, and the guide needs them. Choose another."
        )
    return lipschitz, dominance


def _excess(
    distance: Discrepancy,
    real: np.ndarray,
    other: np.ndarray,
    rng: np.random.Generator,
    *,
    n_subsets: int = 8,
    subset_rows: int = 200,
) -> float:
    """Eq. 12: how much farther the other rows are from real ones than more real ones are.

    It is the mean over `n_subsets` random subsets, of up to `subset_rows` rows each.
    """
    size = min(len(real) // 2, len(other), subset_rows)
    total = 0.0
    for _ in range(n_subsets):
        drawn = np.vstack([rng.permutation(real)[: 2 * size], rng.permutation(other)[:size]])
        anchor, more_real, others = torch.from_numpy(drawn).float().split(size)
        total += distance.measure(anchor, others) - distance.measure(anchor, more_real)
    return max(total / n_subsets, 0.0)
