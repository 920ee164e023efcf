"""Whether the chains have forgotten where they started."""

import math
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from mcr_tabular.draws.description import MethodDescription

#: The usual limit of 1.1 is for long chains. In ten sweeps, one that forgets its start well enough
#: still reaches 1.3.
MAX_R_HAT = 1.5
#: The significance level of the test against that limit, which all the columns share.
SIGNIFICANCE = 0.1


@dataclass(frozen=True)
class Convergence:
    """How the chains behind a set of draws went. `TableImputer.convergence` returns it.

    Attributes
    ----------
    traces : dict
        For each column that chains draw, an array (chains, sweeps, 2) with the mean and the
        standard deviation of its draws. A category's draws count as their level's number.
    descriptions : dict
        For each column with gaps, what `methods` puts into words.
    """

    traces: dict[Hashable, np.ndarray]
    descriptions: dict[Hashable, MethodDescription]

    @property
    def methods(self) -> dict[Hashable, str]:
        """For each column with gaps, a sentence that says how it was imputed."""
        return {name: method.sentence([name]) for name, method in self.descriptions.items()}

    @property
    def r_hat(self) -> pd.Series:
        """Each column's R-hat (Gelman and Rubin, 1992), which is near 1 if the chains agree.

        It is that of the mean of the column's draws, without the first fifth of the sweeps.
        """
        return pd.Series({name: _r_hat(trace) for name, trace in self.traces.items()}, dtype=float)

    @property
    def unsettled(self) -> list[Hashable]:
        """The columns whose R-hat is significantly above 1.5."""
        return [
            name
            for name, trace in self.traces.items()
            if _r_hat(trace, SIGNIFICANCE / len(self.traces)) > MAX_R_HAT
        ]

    def summary(self) -> str:
        """The length of the chains and the largest R-hat, in words."""
        if not self.traces:
            return "No column was imputed by chained equations, so there is no R-hat."
        n_chains, n_sweeps, _ = next(iter(self.traces.values())).shape
        text = f"Each imputation came from its own chain of {n_sweeps} iterations (sweeps)."
        r_hat = self.r_hat.dropna()
        if r_hat.empty:
            return text
        return (
            f"{text} Across {n_chains} chains, the largest R-hat was {r_hat.max():.2f}, for "
            f"{r_hat.idxmax()}."
        )


def _r_hat(trace: np.ndarray, significance: float | None = None) -> float:
    """R-hat or, given a `significance` level, its lower confidence limit.

    It is NaN if there is only one chain or sweep, or if the draws never vary.
    """
    burn_in = math.ceil(trace.shape[1] / 5)
    means = trace[:, burn_in:, 0]
    n_chains, n_sweeps = means.shape
    if min(n_chains, n_sweeps) < 2 or not np.ptp(means) > 1e-9 * np.abs(means).max():
        return np.nan
    between = n_sweeps * means.mean(axis=1).var(ddof=1)
    within = means.var(axis=1, ddof=1).mean() + 1e-300
    ratio = between / within
    if significance:
        ratio /= stats.f.isf(significance, n_chains - 1, n_chains * (n_sweeps - 1))
    return np.sqrt((n_sweeps - 1 + ratio) / n_sweeps)
