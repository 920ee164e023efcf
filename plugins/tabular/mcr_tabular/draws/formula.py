"""The analysis model's formula: its outcome, and its terms as functions of the columns."""

import re
from dataclasses import dataclass
from functools import reduce
from itertools import product
from typing import Any

import numpy as np

from mcr_core import MCRError, require
from mcr_tabular.rules.expression import Expression
from mcr_tabular.schema import CategoryColumn, Schema

SURVIVAL = re.compile(r"Surv\(([^,]+),([^,]+)\)")
CATEGORY = re.compile(r"(?:C|factor|as\.factor)\((.+)\)")
MAX_TERMS = 500


@dataclass(frozen=True)
class Factor:
    """A number, or a 0/1 column for each level but the first."""

    inputs: set[int]
    labels: list[str]
    expression: Expression | None = None
    levels: np.ndarray | None = None

    def __call__(self, columns: Any) -> list[np.ndarray]:
        values = columns[min(self.inputs)] if self.expression is None else self.expression(columns)
        if self.levels is None:
            return [values]
        return [np.where(np.isnan(values), np.nan, values == level) for level in self.levels[1:]]


class Formula:
    """`kind` is "linear", "logistic" or "Cox"."""

    def __init__(self, text: str, schema: Schema, values: np.ndarray) -> None:
        self.text, self.schema, self.values = text, schema, values
        outcome, terms = self._parsed()
        self.terms = [[self._factor(part) for part in term] for term in terms]
        if sum(np.prod([len(part.labels) for part in term]) for term in self.terms) > MAX_TERMS:
            raise MCRError(f"{text!r} has over {MAX_TERMS} coefficients. Give a smaller model.")
        self.labels = [
            ":".join(parts) for term in self.terms for parts in product(*(f.labels for f in term))
        ]
        if survival := SURVIVAL.fullmatch(outcome):
            self.kind = "Cox"
            self.outcome = [self._factor(survival[1].strip()), self._binary(survival[2].strip())]
        else:
            factor = self._factor(outcome)
            binary = factor.levels is not None or len(self._distinct(factor(values.T)[0])) == 2
            self.kind = "logistic" if binary else "linear"
            self.outcome = [self._binary(outcome) if binary else factor]
        self.responses = set().union(*(factor.inputs for factor in self.outcome))
        self.covariates = set().union(*(factor.inputs for term in self.terms for factor in term))
        if not self.covariates or self.responses & self.covariates:
            raise MCRError(f"{text!r} needs covariates on the right, other than its outcome.")
        if count := np.count_nonzero(self.undefined(values)):
            raise MCRError(
                f"{text!r} has no value in {count:,} rows, as for the logarithm of 0. Change it."
            )

    def undefined(self, values: np.ndarray) -> np.ndarray:
        """The rows that have every column of the formula, and yet no value for a part of it."""
        whole = ~np.isnan(values[:, list(self.responses | self.covariates)]).any(axis=1)
        return whole & np.isnan(sum(self.design(values.T)) + self.response(values.T).sum(axis=0))

    def design(self, columns: Any) -> list[np.ndarray]:
        """An array for each label."""
        return [
            reduce(np.multiply, parts)
            for term in self.terms
            for parts in product(*(factor(columns) for factor in term))
        ]

    def response(self, columns: Any) -> np.ndarray:
        """(1, rows), or the times and the events."""
        return np.array([factor(columns)[0] for factor in self.outcome])

    def _parsed(self) -> tuple[str, list[list[str]]]:
        import formulaic  # It only parses: evaluating through it would run the text as code.

        valid = isinstance(self.text, str) and self.text.count("~") == 1
        require(valid, "formula", self.text, "a text such as 'y ~ x1 * x2 + z'")
        try:
            parsed: Any = formulaic.Formula(self.text)
            [[outcome]], terms = (
                [[_text(f) for f in term.factors] for term in side if term != "1"]
                for side in (parsed.lhs, parsed.rhs)
            )
        except (formulaic.errors.FormulaicError, AttributeError, SyntaxError, ValueError):
            raise MCRError(
                f"Cannot read the formula {self.text!r}. Give one outcome, or Surv(time, event), "
                "and terms such as a * b, I(a ** 2), log(a) or C(a). Give random effects as groups."
            ) from None
        return outcome, terms

    def _factor(self, text: str) -> Factor:
        wrapped = CATEGORY.fullmatch(text)
        inner = wrapped[1] if wrapped else text
        name, columns = (
            inner.strip("`"),
            dict(zip(map(str, self.schema.names), self.schema.columns, strict=True)),
        )
        if isinstance(column := columns.get(name), CategoryColumn):
            order = np.argsort(column.ranks)
            labels = [f"{name}[{column.all_levels[code]}]" for code in order[1:]]
            return Factor({self.schema.names.index(column.name)}, labels, None, order)
        expression = Expression(inner, self.schema)
        if not wrapped:
            return Factor(expression.inputs, [text.replace("`", "")], expression)
        levels = self._distinct(expression(self.values.T))
        return Factor(expression.inputs, [f"{name}[{x:g}]" for x in levels[1:]], expression, levels)

    def _binary(self, text: str) -> Factor:
        """The later of two values is the event."""
        factor = self._factor(text)
        levels = (
            self._distinct(factor(self.values.T)[0]) if factor.levels is None else factor.levels
        )
        if len(levels) > 2:
            raise MCRError(
                f"{text.strip('`')} has {len(levels)} values, and an event has two. Say which one "
                "is the event, as in I(status == 2), or leave the formula out."
            )
        return Factor(factor.inputs, [text], factor.expression, levels[[0, -1]])

    @staticmethod
    def _distinct(values: np.ndarray) -> np.ndarray:
        return np.unique(values[~np.isnan(values)])


def _text(factor: Any) -> str:
    return f"`{factor.expr}`" if factor.eval_method.name == "LOOKUP" else factor.expr
