"""How a fitted model finds the groups of a table's rows."""

import hashlib
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from mcr_core import stored
from mcr_tabular.rules import groups as grouping
from mcr_tabular.schema import name_key


@stored("table-groups")
@dataclass(frozen=True)
class Groups:
    """Groups come from a column. Labels given apart from the table fit that table alone."""

    column: Any = None
    labels: np.ndarray | None = None
    fingerprint: str = ""
    lending: dict[int, tuple[float, float]] = field(default_factory=dict)
    #: Columns with slopes lend their residuals too, which are numbered on from the table's columns.
    slopes: dict[int, np.ndarray] = field(default_factory=dict)
    centre: np.ndarray | None = None

    @classmethod
    def fit(cls, column: Any, values: np.ndarray, groups: np.ndarray) -> "Groups":
        centre = grouping.means(values, np.zeros(len(values), int))[0]
        slopes = grouping.within_slopes(values, np.nan_to_num(values - centre), groups)
        own = cls(column, slopes=slopes, centre=centre)
        return replace(own, lending=grouping.lending_columns(own._with_residuals(values), groups))

    def labels_of_effects(self, names: list[Any]) -> list[str]:
        names = [*names, *(f"residual {names[index]}" for index in self.slopes)]
        return [f"the group's {names[index]}" for index in self.lending]

    def name_in(self, frame: pd.DataFrame) -> Any:
        """What the frame calls the column, if it has it."""
        names = {name_key(name): name for name in frame}
        return None if self.column is None else names.get(name_key(self.column))

    def of(self, frame: pd.DataFrame, values: np.ndarray) -> np.ndarray | None:
        if self.column is not None:
            name = self.name_in(frame)
            return None if name is None or frame.empty else grouping.numbered(frame[name])
        fitted = self.labels is not None and fingerprint(values) == self.fingerprint
        return self.labels if fitted else None

    def effects(self, known: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
        """More inputs for the blend: what a row's group says of its gaps."""
        if groups is None or not self.lending:
            return np.zeros((len(known), len(self.lending)))
        return grouping.group_effects(self._with_residuals(known), groups, self.lending)

    def _with_residuals(self, values: np.ndarray) -> np.ndarray:
        if not self.slopes:
            return values
        fitted = np.nan_to_num(values - self.centre) @ np.transpose(list(self.slopes.values()))
        return np.hstack([values, values[:, list(self.slopes)] - fitted])


def fingerprint(values: np.ndarray) -> str:
    return hashlib.sha256(np.nan_to_num(values, nan=np.inf).tobytes()).hexdigest()
