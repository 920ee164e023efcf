"""Whether the chains have forgotten where they started."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

SUSPECT, CHANCE = 1.5, 0.1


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
        return pd.Series({name: _r_hat(trace) for name, trace in self.traces.items()}, dtype=float)

    @property
    def unsettled(self) -> list[Any]:
        """The columns whose R-hat is above 1.5, beyond chance. The usual limit of 1.1 is for long
        chains: in ten sweeps, one that forgets its start well enough still reaches 1.3.
        """
        return [
            name
            for name, trace in self.traces.items()
            if _r_hat(trace, CHANCE / len(self.traces)) > SUSPECT
        ]

    def summary(self) -> str:
        if not self.traces:
            return "No column is drawn by chains."
        (chains, sweeps, _), r_hat = next(iter(self.traces.values())).shape, self.r_hat.dropna()
        ran = f"Each draw had its own chain of {sweeps} sweeps."
        if r_hat.empty:
            return ran
        largest = f"{r_hat.max():.2f}, for {r_hat.idxmax()}"
        return f"{ran} Over {chains} chains the largest R-hat was {largest}."


def _r_hat(trace: np.ndarray, chance: float | None = None) -> float:
    """With a `chance`, its lower confidence limit."""
    means = trace[:, -(-trace.shape[1] // 5) :, 0]
    chains, sweeps = means.shape
    if min(chains, sweeps) < 2 or not np.ptp(means) > 1e-9 * np.abs(means).max():
        return np.nan
    ratio = sweeps * means.mean(axis=1).var(ddof=1) / (means.var(axis=1, ddof=1).mean() + 1e-300)
    ratio /= stats.f.isf(chance, chains - 1, chains * (sweeps - 1)) if chance else 1
    return np.sqrt((sweeps - 1 + ratio) / sweeps)
