"""The computable terms of MCR's own bounds: Theorem 2 of Wang and Shahrampour."""

import math
import warnings
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.spatial.distance import pdist
from sklearn.utils.validation import check_is_fitted

from mcr_certify.data.imputation import FittedImputer
from mcr_certify.data.space import FeatureSpace, encode, without_codes
from mcr_certify.reporting.formatting import figure, wrapped
from mcr_core import Discrepancy, Layout, MCRError, create, require, torch_seed
from mcr_tabular.schema import Schema, as_frame

SAMPLE_ROWS, SUBSETS, SUBSET_ROWS, MIN_COMPLETE = 2000, 8, 200, 4
CAVEAT = (
    "A guide, not a certificate: the theorem's Rademacher terms cannot be computed and are left "
    "out, and it assumes a predictor that could fit the complete rows exactly."
)


@dataclass(frozen=True, repr=False)
class Guide:
    """Eqs. 8 and 9 for planned sizes. `Guide.measure` fills it in from a fitted imputer.

    Parameters
    ----------
    n, m : int
        The numbers of complete and of incomplete rows.
    diameter, lipschitz : float
        B_xz and B_g.
    loss : float, default=0
        epsilon_L, summed over a row's missing features.
    dominance : tuple of float, default=(1, 0.5)
        (C, alpha) of Table I. The default is for squared error and 1-Lipschitz critics.
    gap, shift : float, default=0
        epsilon_d and xi.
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
    dominance: tuple[float, float] = (1.0, 0.5)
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
        imputer: Any,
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
        fitted = FittedImputer(imputer, FeatureSpace.fit(schema, encode(schema, frame), {}, True))
        with warnings.catch_warnings():
            # The imputer may have been fitted on a frame or on its array.
            warnings.filterwarnings("ignore", "X .* feature names")
            return estimate_guide(fitted, frame, delta, random_state, discrepancy)

    def at(self, *, n: int | None = None, m: int | None = None) -> "Guide":
        """The same quantities, with other numbers of rows."""
        return replace(self, n=self.n if n is None else n, m=self.m if m is None else m)

    @property
    def terms(self) -> pd.DataFrame:
        n, m, (factor, power) = self.n, self.m, self.dominance
        big_delta = 3 * self.lipschitz * self.diameter * math.sqrt(2 * math.log(1 / self.delta))
        training, share = factor * self.loss**power, m / (m + n)
        terms = {
            "sampling": (2 * big_delta * n**-0.5, big_delta * (n**-0.5 + (m + n) ** -0.5)),
            "training loss": (training, (1 - share) * training),
            "penalty's gap": (0.0, share * self.gap),
            "shift": (0.0, share * 2 * self.shift),
        }
        table = pd.DataFrame(terms, ["without MCR", "with MCR"])
        return table.assign(sum=table.sum(axis=1)).T

    @property
    def benefit(self) -> float:
        """How much lower the sum is with MCR. It is at least 0 exactly when Eq. 11 holds."""
        without, with_mcr = self.terms.loc["sum"]
        return float(without - with_mcr)

    def to_dict(self) -> dict[str, Any]:
        more = {"terms": self.terms.to_dict(), "benefit": self.benefit}
        return {"caveat": CAVEAT, **asdict(self), **more}

    def __repr__(self) -> str:
        lead = f"MCR's bounds for {self.n:,} complete and {self.m:,} incomplete rows. {CAVEAT}"
        verdict = f"These terms are {figure(abs(self.benefit))} "
        verdict += f"{'lower' if self.benefit >= 0 else 'higher'} with MCR."
        verdict += " `mcr evaluate` measures what it really adds."
        return f"{wrapped(lead)}\n{self.terms.map(figure).to_string()}\n{verdict}"


def estimate_guide(
    imputer: FittedImputer,
    frame: pd.DataFrame,
    delta: float,
    seed: int | None,
    discrepancy: str | Discrepancy = "core:wasserstein",
) -> Guide:
    rng = np.random.default_rng(seed)
    gaps = frame.isna().to_numpy()
    lacking = gaps.any(axis=1)
    n, m = int((~lacking).sum()), int(lacking.sum())
    if n < MIN_COMPLETE or m == 0:
        raise MCRError(
            f"MCR's bounds compare complete rows with incomplete ones, but there are {n:,} and "
            f"{m:,}. Give a table with both."
        )
    complete, incomplete = (
        rng.permutation(np.flatnonzero(rows))[:SAMPLE_ROWS] for rows in (~lacking, lacking)
    )
    real, imputed = imputer.fill(frame.iloc[complete]), imputer.fill(frame.iloc[incomplete])
    restored = imputer.fill(frame.iloc[complete], gaps[rng.choice(incomplete, len(complete))])
    rows = torch.from_numpy(real).float()
    with torch.no_grad(), torch_seed(0):
        distance = create("discrepancy", discrepancy).setup(Layout(real.shape[1:]))
        # An untrained critic says nothing, so `measure` puts the best 1-Lipschitz one for it.
        lipschitz, dominance = 1.0, (1.0, 0.5)
        if not distance.has_critic:
            lipschitz, dominance = distance.lipschitz(rows), distance.dominance("squared", rows)
        if dominance is None:
            raise MCRError("No (C, alpha) is known for that discrepancy. Choose another.")
        shared = imputer.space.by_cell(~gaps.any(axis=0))
        shift = _excess(distance, real[:, shared], imputed[:, shared], rng) if shared.any() else 0.0
        whole = _excess(distance, real, imputed, rng)
    loss = float(np.mean(np.sum((restored - real) ** 2, axis=1)))
    # By Eq. 7, the distance between real and imputed rows is epsilon_d + xi.
    gap = max(whole - shift, 0.0)
    return Guide(n, m, float(pdist(real).max()), lipschitz, loss, dominance, gap, shift, delta)


def _excess(
    distance: Discrepancy, real: np.ndarray, other: np.ndarray, rng: np.random.Generator
) -> float:
    """Eq. 12: how much farther the other rows are from real ones than more real ones are."""
    size, total = min(len(real) // 2, len(other), SUBSET_ROWS), 0.0
    for _ in range(SUBSETS):
        drawn = np.vstack([rng.permutation(real)[: 2 * size], rng.permutation(other)[:size]])
        anchor, alike, unlike = torch.from_numpy(drawn).float().split(size)
        total += distance.measure(anchor, unlike) - distance.measure(anchor, alike)
    return max(total / SUBSETS, 0.0)
