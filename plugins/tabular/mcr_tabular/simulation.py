"""Hide known values by a chosen mechanism, to see how a method copes with such gaps."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit

from mcr_core import MCRError, require
from mcr_tabular.schema import Declared, as_frame, as_names, check_named, infer_all
from mcr_tabular.schema.columns import CategoryColumn, Column

MECHANISMS = {
    "mcar": "completely at random",
    "mar": "at random, given the columns that are kept",
    "mnar": "not at random: high values go first",
}


@dataclass(frozen=True)
class GapSimulator:
    """A way for values to go missing.

    Parameters
    ----------
    mechanism : {"mcar", "mar", "mnar"}
        "mcar" ignores the values, "mar" looks at the columns that are never hidden, and "mnar" at
        the hidden values themselves.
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
    columns: Collection[Any] | None = None
    strength: float = 2.0

    def __post_init__(self) -> None:
        require(self.mechanism in MECHANISMS, "mechanism", self.mechanism, "mcar, mar or mnar")
        require(0 < self.rate < 1, "rate", self.rate, "between 0 and 1, such as 0.2")
        require(self.by in ("cell", "block"), "by", self.by, "cell or block")
        require(abs(self.strength) <= 100, "strength", self.strength, "from -100 to 100")

    def __str__(self) -> str:
        return f"{self.rate:.0%} by {self.by}, {MECHANISMS[self.mechanism]}"

    def hide(self, frame: pd.DataFrame, random_state: Any = None) -> pd.DataFrame:
        """A copy of the table with more gaps. It keeps those that it had."""
        frame = as_frame(frame)
        return frame.mask(self.mask(frame, random_state))

    def mask(self, frame: pd.DataFrame, random_state: Any = None) -> pd.DataFrame:
        """True at each known value that is to be hidden."""
        # A stream of its own, or a table drawn with the same seed would share its luck.
        rng = np.random.default_rng(np.random.default_rng(random_state).integers(2**63))
        frame = as_frame(frame)
        found = infer_all(frame, Declared()).values()
        levels = {c.name: _levels(c, frame[c.name]) for c in found if not isinstance(c, str)}
        chosen = self._chosen(frame, list(levels))
        kept = [level for name, level in levels.items() if name not in chosen]
        if not kept and (self.mechanism == "mar" or self.by == "block"):
            raise MCRError(
                "Gaps at random, and blocks, need a column that is never hidden. Hide fewer."
            )
        known = frame.notna()
        hidden = pd.DataFrame(False, frame.index, frame.columns)
        for unit in [chosen] if self.by == "block" else [[name] for name in chosen]:
            cause = np.zeros(len(frame))
            if self.mechanism == "mar":
                cause = rng.normal(size=len(kept)) @ np.array(kept)
            elif self.mechanism == "mnar":
                cause = np.sum([levels[name] for name in unit], axis=0)
            rows = known[unit].any(axis=1).to_numpy()
            lost = np.zeros(len(frame), bool)
            lost[rows] = rng.random(rows.sum()) < self._odds(cause[rows])
            for name in unit:
                hidden[name] = lost & known[name].to_numpy()
        return hidden

    def _chosen(self, frame: pd.DataFrame, usable: list[Any]) -> list[Any]:
        if self.columns is None:
            kept = 1 / 2 if self.by == "block" else 1 / 3 if self.mechanism == "mar" else 0
            chosen = usable[int(np.ceil(kept * len(usable))) :]
        else:
            chosen = as_names(self.columns)
            check_named(frame, chosen, "to hide")
        for name in chosen:
            if name not in usable:
                raise MCRError(f"Column {name!r} holds no numbers or categories. Hide another.")
        if not chosen:
            raise MCRError("There is no column to hide. Give more with numbers or categories.")
        return list(dict.fromkeys(chosen))

    def _odds(self, cause: np.ndarray) -> np.ndarray:
        """A logistic model whose intercept gives the rate."""
        logits = self.strength * _standardised(cause)
        reach = np.abs(logits).max() + 50
        shift = brentq(lambda shift: expit(logits + shift).mean() - self.rate, -reach, reach)
        return expit(logits + shift)


def _levels(column: Column, series: pd.Series) -> np.ndarray:
    """Ranks, so that units and outliers do not matter. Rare categories are high; gaps are 0."""
    if isinstance(column, CategoryColumn):
        ranks = pd.Series(column.codes(series)).where(series.notna().to_numpy()).rank()
    else:
        ranks = pd.Series(column.encode(series)[:, 0]).rank()
    return np.nan_to_num(_standardised(ranks.to_numpy()))


def _standardised(values: np.ndarray) -> np.ndarray:
    return (values - np.nanmean(values)) / max(np.nanstd(values), 1e-9)
