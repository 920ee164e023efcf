"""Whether the chains have forgotten where they started."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

SUSPECT, CHANCE = 1.2, 0.01


@dataclass(frozen=True)
class Convergence:
    """What `TableImputer.convergence` returns.

    Attributes
    ----------
    traces : dict
        For each chained column, an array (chains, sweeps, 2) with the mean and the standard
        deviation of its draws. A category's draws count as their level's number.
    methods : dict
        How each column with gaps is drawn.
    """

    traces: dict[Any, np.ndarray]
    methods: dict[Any, str]

    @property
    def r_hat(self) -> pd.Series:
        """Gelman and Rubin's statistic for each column's mean, after the first fifth of the sweeps.
        Near 1, the chains agree.
        """
        return pd.Series(
            {name: _r_hat(trace)[0] for name, trace in self.traces.items()}, dtype=float
        )

    @property
    def unsettled(self) -> list[Any]:
        """The columns whose R-hat is above 1.2, by more than so few sweeps can explain."""
        tests = {name: _r_hat(trace) for name, trace in self.traces.items()}
        return [name for name, (r, p) in tests.items() if r > SUSPECT and p < CHANCE / len(tests)]


def _r_hat(trace: np.ndarray) -> tuple[float, float]:
    """With the p-value of the analysis of variance that it is made of."""
    means = trace[:, -(-trace.shape[1] // 5) :, 0]
    chains, sweeps = means.shape
    if min(chains, sweeps) < 2 or not np.ptp(means) > 1e-9 * np.abs(means).max():
        return np.nan, np.nan
    ratio = sweeps * means.mean(axis=1).var(ddof=1) / (means.var(axis=1, ddof=1).mean() + 1e-300)
    return np.sqrt((sweeps - 1 + ratio) / sweeps), stats.f.sf(
        ratio, chains - 1, chains * (sweeps - 1)
    )
