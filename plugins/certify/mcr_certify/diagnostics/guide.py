"""The computable terms of MCR's own bounds: Theorem 2 of Wang and Shahrampour."""

import math
import warnings
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

import pandas as pd
from sklearn.utils.validation import check_is_fitted

from mcr_certify.data.imputation import FittedImputer
from mcr_certify.data.space import FeatureSpace, encode
from mcr_certify.reporting.formatting import figure, wrapped
from mcr_core import require
from mcr_tabular.schema import Schema, as_frame

if TYPE_CHECKING:
    from mcr_core import Discrepancy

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
        discrepancy: "str | Discrepancy" = "core:wasserstein",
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
        """
        from mcr_certify.diagnostics.quantities import estimate  # torch is slow to import

        check_is_fitted(imputer)
        frame = as_frame(frame)
        schema = getattr(imputer, "schema_", None) or Schema.infer(frame, ())
        frame = frame[[column.name for column in schema.columns]]
        fitted = FittedImputer(imputer, FeatureSpace.fit(schema, encode(schema, frame), {}, True))
        with warnings.catch_warnings():
            # The imputer may have been fitted on a frame or on its array.
            warnings.filterwarnings("ignore", "X .* feature names")
            return cls(*estimate(fitted, frame, discrepancy, random_state), delta=delta)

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
