"""Delta adjustment: what if the missing values differ from those that the others suggest?"""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from mcr_core import MCRError, listed, require
from mcr_tabular.rules.constraints import Rules
from mcr_tabular.rules.expression import Expression
from mcr_tabular.schema import CategoryColumn, level_key
from mcr_tabular.schema.inputs import warn

AT_A_BOUND = "Shifted draws stop at a bound"
STOPPED = 0.05  # Fewer draws than this share at a bound hardly lessen the shift.
#: For a number, the amount to add, or an expression for it. For a category, {level: share}.
Delta = Mapping[Any, float | str | Mapping[Any, float]]


class Shift:
    def __init__(self, delta: Delta, rules: Rules) -> None:
        require(isinstance(delta, Mapping), "delta", delta, "a dict, such as {'y': -2}")
        self.rules = rules
        self.amounts: dict[int, Expression] = {}
        self.levels: dict[int, int] = {}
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
            gaps = np.isnan(known[:, index])
            chance = rng.random(len(values))
            if groups is not None and index in self.rules.constant:
                chance = chance[groups]
            amount = self._amount(index, self.rules.visible(values[gaps], known[gaps]))
            if index in self.levels:
                valid = bool(((amount >= 0) & (amount <= 1)).all())
                require(valid, "The share in a category's delta", expression.text, "from 0 to 1")
                shifted[np.flatnonzero(gaps)[chance[gaps] < multiple * amount], index] = (
                    self.levels[index]
                )
            else:
                shifted[gaps, index] = self._added(
                    index, values[gaps], multiple * amount, chance[gaps]
                )
        if self.amounts:
            self.rules.enforce(shifted, known)
        return self.rules.visible(shifted, known)

    def _amount(self, index: int, rows: np.ndarray) -> np.ndarray:
        """For rows as they are shown. One that was not asked for a column of it is not shifted."""
        expression = self.amounts[index]
        amount = np.broadcast_to(expression(rows.T), len(rows))
        is_skipped = np.isnan(rows[:, [index, *expression.inputs]]).any(axis=1)
        if count := np.count_nonzero(np.isnan(amount) & ~is_skipped):
            raise MCRError(
                f"The delta {expression.text!r} has no value for {count:,} draws of "
                f"{self.rules.schema.names[index]!r}, as for the logarithm of 0. Change it, or say "
                "with ifelse() what those are to get."
            )
        return np.nan_to_num(amount)

    def _added(
        self, index: int, rows: np.ndarray, amount: np.ndarray, chance: np.ndarray
    ) -> np.ndarray:
        """Whole numbers are rounded at random, which keeps the mean of the shift."""
        column = self.rules.schema.columns[index]
        free = rows[:, index] + (
            np.floor(amount + chance) if getattr(column, "whole", False) else amount
        )
        bounded = self.rules.valid(index, free, rows.T)
        if np.count_nonzero(bounded != free) > STOPPED * len(rows):
            warn(
                f"{AT_A_BOUND} of {column.name!r}, and pile up there. Widen its bounds, or shift "
                "by a share of the value, as '-0.2 * COLUMN' does."
            )
        return bounded


def _level(column: CategoryColumn, amount: Any) -> tuple[int, Any]:
    keys = [level_key(level) for level in column.all_levels]
    if not (isinstance(amount, Mapping) and len(amount) == 1 and level_key(*amount) in keys):
        raise MCRError(
            f"{column.name!r} is a category, so its delta is one level, with the share of the "
            f"other draws that move to it. Its levels are {listed(column.all_levels)}."
        )
    return keys.index(level_key(*amount)), next(iter(amount.values()))
