"""Delta adjustment: what if the missing values differ from those that the others suggest?"""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from mcr_core import MCRError, listed, require
from mcr_tabular.rules.constraints import Rules
from mcr_tabular.rules.expression import Expression
from mcr_tabular.schema import CategoryColumn, level_key

#: For a number, the amount to add, or an expression for it. For a category, {level: share}.
Delta = Mapping[Any, float | str | Mapping[Any, float]]


class Shift:
    def __init__(self, delta: Delta, rules: Rules) -> None:
        require(isinstance(delta, Mapping), "delta", delta, "a dict, such as {'y': -2}")
        self.rules, self.amounts, self.levels = rules, {}, {}
        for name, amount in delta.items():
            index = rules.schema.index(name, "to shift")
            if index in rules.derived:
                raise MCRError(f"{name!r} is derived. Shift the columns that it comes from.")
            if isinstance(column := rules.schema.columns[index], CategoryColumn):
                self.levels[index], amount = _level(column, amount)
            valid = isinstance(amount, str) or (
                isinstance(amount, Real) and np.isfinite(float(amount))
            )
            require(valid, f"delta[{name!r}]", amount, "a number or an expression")
            self.amounts[index] = Expression(str(amount), rules.schema)

    def applied(
        self,
        values: np.ndarray,
        known: np.ndarray,
        groups: np.ndarray | None,
        rng: np.random.Generator,
        multiple: float = 1,
    ) -> np.ndarray:
        """The draw as it is shown: shifted, and still within the rules."""
        shifted = values.copy()
        for index, expression in self.amounts.items():
            amount, chance = multiple * np.nan_to_num(expression(values.T)), rng.random(len(values))
            if groups is not None and index in self.rules.constant:
                chance = chance[groups]
            if index in self.levels:
                moved = np.where(chance < amount, self.levels[index], values[:, index])
            else:
                # Whole numbers are rounded at random, which keeps the mean of the shift.
                whole = self.rules.schema.columns[index].whole  # type: ignore[union-attr]
                moved = values[:, index] + (np.floor(amount + chance) if whole else amount)
                moved = self.rules.valid(index, moved, values.T)
            shifted[:, index] = np.where(np.isnan(known[:, index]), moved, values[:, index])
        if self.amounts:
            self.rules.enforce(shifted, known)
        return self.rules.visible(shifted, known)


def _level(column: CategoryColumn, amount: Any) -> tuple[int, Any]:
    keys = [level_key(level) for level in column.all_levels]
    if not (isinstance(amount, Mapping) and len(amount) == 1 and level_key(*amount) in keys):
        raise MCRError(
            f"{column.name!r} is a category, so its delta is one level, with the share of the "
            f"other draws that move to it. Its levels are {listed(column.all_levels)}."
        )
    return keys.index(level_key(*amount)), next(iter(amount.values()))
