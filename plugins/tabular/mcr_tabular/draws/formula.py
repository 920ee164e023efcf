"""The analysis model's formula: its outcome, and the columns of R's `model.matrix` for it."""

import math
from functools import reduce
from itertools import product
from typing import TypeVar

import numpy as np

from mcr_core import MCRError, listed, require
from mcr_tabular.draws.outcome import ModelKind
from mcr_tabular.draws.terms import MAX_COEFFICIENTS, Terms, too_many_coefficients
from mcr_tabular.draws.variables import CodedVariable, Variable, as_factor, read_variable
from mcr_tabular.rules.expression import Columns
from mcr_tabular.rules.syntax import Call, Name, Node, parse
from mcr_tabular.schema import Schema

#: In characters. A longer text is refused before it is parsed.
MAX_LENGTH = 40 * MAX_COEFFICIENTS
#: As the first of a status's two levels, these leave no doubt that the other is the event.
NO_EVENT = ("0", "false", "no", "n", "alive", "censored")
#: As the last of its levels, these leave no doubt either.
EVENT = ("1", "true", "yes", "dead", "died", "death", "event")
Item = TypeVar("Item")


class Formula:
    """A formula in R's notation, read against a table.

    Parameters
    ----------
    text : str
    schema : Schema
    known : ndarray (rows, columns)
        The table's observed values, which give the levels of factors.

    Attributes
    ----------
    kind : {"linear", "logistic", "Cox"}
    labels : list of str
        Of the model matrix's columns, without the intercept.
    has_intercept : bool
    responses, covariates : set of int
        The table's columns on the left and on the right.
    factors : set of int
        The table's columns whose every value is a level, as in `factor(dose)`.
    """

    def __init__(self, text: str, schema: Schema, known: np.ndarray) -> None:
        valid = isinstance(text, str) and "~" in text and len(text) <= MAX_LENGTH
        require(valid, "formula", text, "a text such as 'y ~ x1 * x2 + z'")
        self.text = text
        self.schema = schema
        try:
            left, right = _sides(text)
            self.kind, self._outcome = self._read_outcome(left, known)
            self.responses = set().union(*(coded.variable.inputs for coded in self._outcome))
            terms = Terms(right, self._other_columns())
        except (SyntaxError, RecursionError):
            raise MCRError(
                f"Cannot read the formula {text!r}. Give one outcome, or Surv(time, event), then ~ "
                "and terms such as a * b, I(a^2), log(a) or factor(a). Put names with spaces in "
                "`backticks`."
            ) from None
        self.has_intercept = terms.has_intercept and self.kind != "Cox"
        self._terms = self._coded(terms, known)
        self.labels: list[str] = []
        for term in self._terms:
            combinations = _combinations([coded.labels for coded in term])
            self.labels += [":".join(labels) for labels in combinations]
        variables = [coded.variable for term in self._terms for coded in term]
        self.covariates = set().union(*(variable.inputs for variable in variables))
        self.factors = _columns_made_factors([*variables, self._outcome[-1].variable])
        if not self.labels or self.responses <= self.covariates:
            raise MCRError(f"{text!r} needs covariates on the right, other than its outcome.")
        self.check_defined(known)

    def undefined(self, values: np.ndarray) -> np.ndarray:
        """Mark the rows that have every column of the formula, but no value for some term."""
        is_complete = ~np.isnan(values[:, list(self.responses | self.covariates)]).any(axis=1)
        return is_complete & np.isnan(
            sum(self.design(values.T)) + self.response(values.T).sum(axis=0)
        )

    def check_defined(self, values: np.ndarray) -> None:
        count = np.count_nonzero(self.undefined(values))
        if count:
            raise MCRError(
                f"The formula {self.text!r} has no value in {count:,} rows, as happens with the "
                "logarithm of 0. Change it or, if those values were imputed, give their columns "
                "bounds."
            )

    def design(self, columns: Columns) -> list[np.ndarray]:
        """The columns of the model matrix: an array for each label."""
        return [
            reduce(np.multiply, parts)
            for term in self._terms
            for parts in _combinations([coded(columns) for coded in term])
        ]

    def response(self, columns: Columns) -> np.ndarray:
        """The outcome as an array (1, rows); or the times and the events, as (2, rows)."""
        return np.array([coded(columns)[-1] for coded in self._outcome])

    def _other_columns(self) -> list[Name]:
        """What `.` stands for."""
        names = enumerate(self.schema.names)
        modelled = [name for index, name in names if index not in self.responses]
        return [Name(str(name), f"`{name}`") for name in [*modelled, *self.schema.passed]]

    def _read_variables(self, terms: Terms, known: np.ndarray) -> dict[int, Variable]:
        """By their place in `terms.variables`. A column that is not modelled may be subtracted."""
        used = set().union(*terms.terms)
        passed = {str(name): reason for name, reason in self.schema.passed.items()}
        variables = {}
        for place, node in enumerate(terms.variables):
            if not isinstance(node, Name) or node.name not in passed:
                variables[place] = read_variable(node, self.schema, known)
            elif place in used:
                raise MCRError(
                    f"Column {node.name!r} is not modelled ({passed[node.name]}), so it cannot be "
                    f"in {self.text!r}. Leave it out; after a dot, write . - {node.source}."
                )
        return variables

    def _coded(self, terms: Terms, known: np.ndarray) -> list[list[CodedVariable]]:
        """Each term's variables, with factors coded by contrasts or by indicators as R would."""
        variables = self._read_variables(terms, known)
        # Without an intercept, the first factor takes its place. Cox's baseline hazard is one.
        spans_constant = terms.has_intercept or self.kind == "Cox"
        coded_terms = []
        width = 0
        for term in terms.terms:
            coded_term = []
            for place in sorted(term):
                levels = variables[place].levels
                if levels is not None and len(levels) > MAX_COEFFICIENTS:
                    raise too_many_coefficients()
                by_contrasts = terms.has_margin(term, place)
                if levels is not None and not spans_constant:
                    by_contrasts = False
                    spans_constant = True
                coded_term.append(variables[place].coded(by_contrasts))
            width += math.prod(len(coded.labels) for coded in coded_term)
            if width > MAX_COEFFICIENTS:
                raise too_many_coefficients()
            coded_terms.append(coded_term)
        return coded_terms

    def _read_outcome(self, node: Node, known: np.ndarray) -> tuple[ModelKind, list[CodedVariable]]:
        """The kind of model, and its response: one variable, or the time and the event."""
        if isinstance(node, Call) and node.function == "Surv":
            time_node, status_node = _survival(node)
            time = read_variable(time_node, self.schema, known)
            status = read_variable(status_node, self.schema, known)
            if time.levels is not None:
                raise MCRError(f"The time in {node.source} is a category. Give it as numbers.")
            return "Cox", [time.coded(by_contrasts=False), _event(as_factor(status, known))]
        variable = read_variable(node, self.schema, known)
        factor = as_factor(variable, known)
        if variable.levels is None and len(factor.levels or ()) != 2:
            return "linear", [variable.coded(by_contrasts=False)]
        return "logistic", [_binary(factor)]


def _columns_made_factors(variables: list[Variable]) -> set[int]:
    """The table's columns of numbers that a variable takes as the levels of a factor."""
    columns = set()
    for variable in variables:
        source = variable.source
        if variable.levels and not isinstance(source, int) and source.column is not None:
            columns.add(source.column)
    return columns


def _sides(text: str) -> tuple[Node, Node]:
    match parse(text):
        case Call("~", (left, right)):
            return left, right
    raise SyntaxError(text)


def _survival(call: Call) -> tuple[Node, Node]:
    """The time and the status in a call of `Surv`."""
    match call.arguments, dict(call.named):
        case (time, event), named if not named:
            return time, event
        case (time,), {"event": event, **others} if not others:
            return time, event
        case (), {"time": time, "event": event, **others} if not others:
            return time, event
    raise MCRError(
        f"Cannot use {call.source}: MCR supports only right censoring, as Surv(time, event). "
        "Give that, or leave the formula out."
    )


def _event(status: Variable) -> CodedVariable:
    """The event indicator. R takes 0 and 1, or 1 and 2. Two words must say which is the event."""
    coded = _binary(status)
    levels = [level.casefold() for level in status.levels or ()]
    starts_censored = len(levels) == 2 and levels[0] in NO_EVENT
    if starts_censored or levels == ["1", "2"] or (levels and levels[-1] in EVENT):
        return coded
    raise MCRError(
        f"{status.name} has the values {listed(status.levels or ())}, which do not say what an "
        f"event is. Say so, as in Surv(time, {status.name} == 'relapse'), or code it 0 and 1."
    )


def _binary(factor: Variable) -> CodedVariable:
    """Indicators of a binary outcome's levels, of which the last marks the event."""
    levels = factor.levels or {}
    if len(levels) > 2:
        raise MCRError(
            f"{factor.name} has {len(levels)} values, but a binary outcome or an event has two. "
            "Say which one is the event, as in I(status == 2), or leave the formula out."
        )
    return factor.coded(by_contrasts=False)


def _combinations(lists: list[list[Item]]) -> list[tuple[Item, ...]]:
    """An item of each list, in R's order: the first list varies fastest."""
    return [combination[::-1] for combination in product(*lists[::-1])]
