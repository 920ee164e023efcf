"""Hide known values by a chosen mechanism (Rubin, 1976), to see how a method copes with it."""

import math
from collections.abc import Collection, Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit

from mcr_core import MCRError, require
from mcr_tabular.schema import Declared, as_frame, as_names, check_named, infer_all
from mcr_tabular.schema.columns import CategoryColumn, Column

MECHANISMS = {
    "mcar": "missing completely at random",
    "mar": "missing at random, given the columns that are never hidden",
    "mnar": "missing not at random",
}


@dataclass(frozen=True)
class GapSimulator:
    """A way for values to go missing.

    Parameters
    ----------
    mechanism : {"mcar", "mar", "mnar"}
        What the chance of a gap depends on. For "mcar" it is nothing, for "mar" the columns that
        are never hidden, and for "mnar" the hidden value itself.
    rate : float
        The expected share of cells, or of rows for a block, that is hidden in `columns`.
    by : {"cell", "block"}
        "cell" hides each column on its own; "block" hides them all together.
    columns : list, optional
        Those to hide. By default they are the last half for a block, the last two thirds for "mar"
        cells, and otherwise all. Identifiers, dates and free text do not count.
    strength : float
        The change in the log odds of a gap for one standard deviation of its cause.

    Examples
    --------
    >>> frame = pd.DataFrame({"x": np.arange(100.0), "y": np.arange(100.0) ** 2})
    >>> GapSimulator("mar", columns=["y"]).hide(frame, 0).isna().any().tolist()
    [False, True]
    """

    mechanism: str = "mcar"
    rate: float = 0.2
    by: str = "cell"
    columns: Collection[Hashable] | None = None
    strength: float = 2.0

    def __post_init__(self) -> None:
        require(self.mechanism in MECHANISMS, "mechanism", self.mechanism, "mcar, mar or mnar")
        require(0 < self.rate < 1, "rate", self.rate, "between 0 and 1, such as 0.2")
        require(self.by in ("cell", "block"), "by", self.by, "cell or block")
        require(abs(self.strength) <= 100, "strength", self.strength, "from -100 to 100")

    def __str__(self) -> str:
        rate = f"{self.rate:.0%}"
        hidden = f"{rate} of cells" if self.by == "cell" else f"a block in {rate} of rows"
        text = f"{hidden}, {MECHANISMS[self.mechanism]}"
        if self.mechanism == "mnar":
            text += f", {'high' if self.strength >= 0 else 'low'} values more often"
        return text

    def hide(
        self, frame: pd.DataFrame, random_state: int | np.random.Generator | None = None
    ) -> pd.DataFrame:
        """A copy of the table with more gaps. It keeps those that it had."""
        frame = as_frame(frame)
        return frame.mask(self.mask(frame, random_state))

    def mask(
        self, frame: pd.DataFrame, random_state: int | np.random.Generator | None = None
    ) -> pd.DataFrame:
        """True at each known value that is to be hidden."""
        # Without a stream of its own, the gaps would follow a table simulated from the same seed.
        rng = np.random.default_rng(np.random.default_rng(random_state).integers(2**63))
        frame = as_frame(frame)
        ranks = {
            column.name: _standardised_ranks(column, frame[column.name])
            for column in infer_all(frame, Declared()).values()
            if not isinstance(column, str)  # which says why a column is not modelled
        }
        chosen = self._columns_to_hide(frame, list(ranks))
        kept_ranks = [ranks[name] for name in ranks if name not in chosen]
        if not kept_ranks and (self.mechanism == "mar" or self.by == "block"):
            raise MCRError(
                "Gaps at random (mar) and blocks need a column that is never hidden. Hide fewer "
                "columns."
            )

        known = frame.notna()
        hidden = pd.DataFrame(False, frame.index, frame.columns)
        blocks = [chosen] if self.by == "block" else [[name] for name in chosen]
        for block in blocks:
            cause = np.zeros(len(frame))
            if self.mechanism == "mar":
                cause = rng.normal(size=len(kept_ranks)) @ np.array(kept_ranks)
            elif self.mechanism == "mnar":
                cause = np.sum([ranks[name] for name in block], axis=0)
            rows = known[block].any(axis=1).to_numpy()
            lost = np.zeros(len(frame), bool)
            lost[rows] = rng.random(rows.sum()) < self._probabilities(cause[rows])
            for name in block:
                hidden[name] = lost & known[name].to_numpy()
        return hidden

    def _columns_to_hide(self, frame: pd.DataFrame, usable: list[Hashable]) -> list[Hashable]:
        if self.columns is not None:
            chosen = as_names(self.columns)
            check_named(frame, chosen, "to hide")
        elif self.by == "block":
            chosen = usable[math.ceil(len(usable) / 2) :]
        elif self.mechanism == "mar":
            chosen = usable[math.ceil(len(usable) / 3) :]
        else:
            chosen = usable
        for name in chosen:
            if name not in usable:
                raise MCRError(f"Column {name!r} holds no numbers or categories. Hide another.")
        if not chosen:
            raise MCRError("There is no column to hide. Give more with numbers or categories.")
        return list(dict.fromkeys(chosen))

    def _probabilities(self, cause: np.ndarray) -> np.ndarray:
        """Each row's chance of a gap, by a logistic model whose intercept gives the rate."""
        logits = self.strength * _standardised(cause)

        def excess_rate(intercept: float) -> float:
            return expit(logits + intercept).mean() - self.rate

        bracket = np.abs(logits).max() + 50
        return expit(logits + brentq(excess_rate, -bracket, bracket))


def _standardised_ranks(column: Column, series: pd.Series) -> np.ndarray:
    """Ranks, so that units and outliers do not matter. Rare categories are high; gaps are 0."""
    if isinstance(column, CategoryColumn):
        values = pd.Series(column.codes(series)).where(series.notna().to_numpy())
    else:
        values = pd.Series(column.encode(series)[:, 0])
    return np.nan_to_num(_standardised(values.rank().to_numpy()))


def _standardised(values: np.ndarray) -> np.ndarray:
    return (values - np.nanmean(values)) / max(np.nanstd(values), 1e-9)
