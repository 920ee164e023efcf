"""Certificates for several imputers, on the same split of the same table."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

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
    """The bounds hold all together with this confidence, so the lowest may be picked."""

    certificates: dict[str, Certificate]
    confidence: float

    @property
    def best(self) -> str:
        return min(self.certificates, key=lambda name: self.certificates[name].bound)

    @property
    def table(self) -> pd.DataFrame:
        """For each imputer: the bound, its terms, and beside a risk bound the noise."""
        rows = {}
        for name, found in self.certificates.items():
            rows[name] = {"bound": found.bound} | {n: t.value for n, t in found.terms.items()}
            if isinstance(found, RiskCertificate):
                rows[name] |= {"noise": found.noise.measured, "epsilon": found.noise.bound}
        return pd.DataFrame(rows).T.sort_values("bound", kind="stable")

    def to_dict(self) -> dict[str, Any]:
        each = {name: found.to_dict() for name, found in self.certificates.items()}
        return {"confidence": self.confidence, "best": self.best, "certificates": each}

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2)

    def plot(self) -> "Figure":
        """One stacked bar for each imputer."""
        from mcr_certify.reporting.plots import stacked  # matplotlib is slow to import

        return stacked({name: self.certificates[name].to_dict() for name in self.table.index})

    def __repr__(self) -> str:
        table = self.table.map(figure).assign(bound=self.table["bound"].map(limit))
        lead = (
            f"These bounds hold all together with {percent(self.confidence)} confidence. A lower "
            "bound does not prove a better imputer."
        )
        best = f"The certificate for {self.best}:\n{self.certificates[self.best]}"
        return f"{wrapped(lead)}\n\n{table.to_string()}\n\n{best}"


def compare(
    frame: pd.DataFrame,
    imputers: Sequence[str | Any] | Mapping[str, Any],
    target: Any = None,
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
    for imputer in filter(None, named.values()):
        create("imputer", imputer)  # a misspelt name should fail now, not minutes into the fits
    if not isinstance(random_state, int):
        random_state = int(np.random.default_rng(random_state).integers(2**31 - 1))
    options |= {"delta": delta / len(named), "random_state": random_state}
    certificates: dict[str, Certificate] = {
        name: certify_noise(frame, imputer, **options)
        if target is None
        else certify(frame, target, imputer, **options)
        for name, imputer in named.items()
    }
    return Comparison(certificates, 1 - delta)


def _named(imputers: Sequence[str | Any]) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for imputer in imputers:
        given = "default" if imputer is None else imputer
        name = given if isinstance(given, str) else type(given).__name__
        named[f"{name} {len(named) + 1}" if name in named else name] = imputer
    return named
