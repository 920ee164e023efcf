"""Certificates for several imputers, on the same split of the same table."""

import json
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mcr_certify.data.imputation import ImputerChoice
from mcr_certify.noise.certification import certify_noise
from mcr_certify.reporting.certificate import Certificate
from mcr_certify.reporting.formatting import figure, limit, percent, wrapped
from mcr_certify.risk.bound import RiskCertificate
from mcr_certify.risk.certification import certify
from mcr_core import create, require

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False)
class Comparison:
    """The bounds hold simultaneously with this confidence, so the lowest may be picked."""

    certificates: dict[str, Certificate]
    confidence: float

    @property
    def best(self) -> str:
        """The name of the imputer with the lowest bound."""
        return min(self.certificates, key=lambda name: self.certificates[name].bound)

    @property
    def table(self) -> pd.DataFrame:
        """For each imputer: the bound, its terms, and beside a risk bound the noise."""
        rows = {}
        for name, certificate in self.certificates.items():
            row = {"bound": certificate.bound}
            row |= {label: term.value for label, term in certificate.terms.items()}
            if isinstance(certificate, RiskCertificate):
                row |= {"noise": certificate.noise.measured, "epsilon": certificate.noise.bound}
            rows[name] = row
        return pd.DataFrame(rows).T.sort_values("bound", kind="stable")

    def to_dict(self) -> dict[str, Any]:
        contents = {name: certificate.to_dict() for name, certificate in self.certificates.items()}
        return {"confidence": self.confidence, "best": self.best, "certificates": contents}

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2)

    def plot(self) -> "Figure":
        """One stacked bar for each imputer."""
        from mcr_certify.reporting.plots import stacked  # matplotlib is slow to import

        return stacked({name: self.certificates[name].to_dict() for name in self.table.index})

    def __repr__(self) -> str:
        table = self.table.map(figure).assign(bound=self.table["bound"].map(limit))
        lead = (
            f"These bounds hold simultaneously with {percent(self.confidence)} confidence. A lower "
            "bound does not prove a better imputer."
        )
        best = f"The certificate for {self.best}:\n{self.certificates[self.best]}"
        return f"{wrapped(lead)}\n\n{table.to_string()}\n\n{best}"


def compare(
    frame: pd.DataFrame,
    imputers: Sequence[ImputerChoice] | Mapping[str, ImputerChoice],
    target: Hashable = None,
    *,
    delta: float = 0.05,
    random_state: int | None = None,
    **options: Any,
) -> Comparison:
    """`certify` with each imputer, or `certify_noise` if there is no target, on one split.

    Parameters
    ----------
    frame : DataFrame
        The table, with NaN for its gaps.
    imputers : list or dict
        Registered names, unfitted imputers, or None for the default. A dict's keys name them.
    target : column name, optional
        The column to predict.
    delta : float, default=0.05
        The chance that any of the bounds is wrong.
    random_state : int, optional
        Fixes the split and the fits.
    **options
        For `certify` or `certify_noise`.

    Returns
    -------
    Comparison
        It has `best`, `table` and each imputer's entry in `certificates`.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> table = pd.DataFrame(rng.random((1000, 1)) + 0.1 * rng.random((1000, 2)))
    >>> table.loc[rng.random(1000) < 0.2, 1] = np.nan
    >>> compare(table, ["constant", "regression"], random_state=0).best
    'regression'
    """
    valid = not isinstance(imputers, str) and len(imputers) > 0
    require(valid, "imputers", imputers, "a list of at least one imputer")
    require(0 < delta < 1, "delta", delta, "between 0 and 1, such as 0.05")
    named = dict(imputers) if isinstance(imputers, Mapping) else _named(imputers)
    for imputer in named.values():
        if imputer is not None:
            create("imputer", imputer)  # A misspelt name should fail now, not after other fits.
    if not isinstance(random_state, int):  # One seed gives all of them the same split.
        random_state = int(np.random.default_rng(random_state).integers(2**31 - 1))
    options |= {"delta": delta / len(named), "random_state": random_state}  # Bonferroni

    certificates: dict[str, Certificate] = {}
    for name, imputer in named.items():
        if target is None:
            certificates[name] = certify_noise(frame, imputer, **options)
        else:
            certificates[name] = certify(frame, target, imputer, **options)
    return Comparison(certificates, 1 - delta)


def _named(imputers: Sequence[ImputerChoice]) -> dict[str, ImputerChoice]:
    """Each under its registered name or that of its class. A repeated name gets a number."""
    named: dict[str, ImputerChoice] = {}
    for number, imputer in enumerate(imputers, start=1):
        if imputer is None:
            name = "default"
        else:
            name = imputer if isinstance(imputer, str) else type(imputer).__name__
        named[f"{name} {number}" if name in named else name] = imputer
    return named
