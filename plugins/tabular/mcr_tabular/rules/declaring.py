"""From the user's settings to a schema and its rules, checked against the observed values."""

import math
import re
from collections.abc import Collection, Hashable, Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from mcr_core import MCRError, listed, require
from mcr_tabular.rules import groups as grouping
from mcr_tabular.rules.bounding import Pair, with_bounds
from mcr_tabular.rules.constraints import Rules
from mcr_tabular.rules.expression import Expression
from mcr_tabular.schema import Declared, NumberColumn, Schema, check_named
from mcr_tabular.schema.inputs import check_pair, warn

Bounds = Mapping[Any, Pair]


def declared_by(settings: BaseEstimator, frame: pd.DataFrame) -> Declared:
    """What the arguments of a `TableImputer` say of the frame's columns.

    A column that its formula or a rule names is a quantity, however like a code its numbers look.
    """
    rules = [settings.formula, settings.bounds, settings.derived, settings.only_if]
    text = " ".join(str(rule) for rule in rules if rule)
    quantities = [name for name in frame if _mentions(text, str(name))]
    return Declared.of(settings.kinds, settings.not_na, quantities)


def _mentions(text: str, name: str) -> bool:
    """Whether the text has the name, and not only as a part of a longer one."""
    return name in text and bool(re.search(rf"(?<![\w.]){re.escape(name)}(?![\w.])", text))


def declare(
    frame: pd.DataFrame,
    leave: Collection[Hashable],
    groups: np.ndarray | None,
    bounds: Bounds,
    derived: Mapping[Any, str],
    only_if: Mapping[Any, str],
    declared: Declared,
) -> Rules:
    """Infer the frame's schema, and give it with the rules. Refuse rules that the data contradict.

    `groups` has the number of each row's group. The other arguments are those of `TableImputer`.
    """
    for name, setting in {"bounds": bounds, "derived": derived, "only_if": only_if}.items():
        require(isinstance(setting, Mapping), name, setting, "a dict with a key for each column")
    check_named(frame, bounds, "to bound")
    schema = _with_fixed_bounds(_infer_schema(frame, leave, derived, declared), bounds)
    values = schema.compact(frame)

    formulas = _in_dependency_order(schema, derived, "to derive")
    conditions = _in_dependency_order(schema, only_if, "to skip")
    constant = [] if groups is None else grouping.constant_columns(values, groups)
    rules = Rules(schema, formulas, only_if=conditions, constant=constant)
    bounds_by_index = {schema.index(name, "to bound"): pair for name, pair in bounds.items()}
    rules = with_bounds(rules, bounds_by_index, values)
    for index in formulas:
        _check_derived(rules, index, values)

    otherwise = {}
    unanswered = {}
    for index in conditions:
        otherwise[index] = _value_when_skipped(rules, index, values)
        unanswered[index] = _chance_of_looking_skipped(rules, index, values, otherwise[index])
    inputs = set().union(*(expression.inputs for expression in rules.parsed.values()))
    allowed = {index: _trial_values(values[:, index]) for index in sorted(inputs)}
    return replace(rules, otherwise=otherwise, unanswered=unanswered, allowed=allowed)


def _infer_schema(
    frame: pd.DataFrame,
    leave: Collection[Hashable],
    derived: Collection[Hashable],
    declared: Declared,
) -> Schema:
    """The schema, in which a derived column has no limits but those that its formula gives it."""
    check_named(frame, derived, "to derive")
    empty = [name for name in derived if frame[name].isna().all()]
    if empty:
        frame = frame.copy()
        frame[empty] = 0.5  # Any fraction makes it a measurement. Empty, it would be left out.
    schema = Schema.infer(frame, leave, declared)
    columns = []
    for column in schema.columns:
        if column.name in derived and isinstance(column, NumberColumn):
            column = replace(column, whole=False, low=-math.inf, high=math.inf, choices=[])
        columns.append(column)
    return replace(schema, columns=columns)


def _with_fixed_bounds(schema: Schema, bounds: Bounds) -> Schema:
    """The schema with the bounds that are numbers.

    For a bound that is an expression, the column keeps its inferred limit. `Rules` applies the
    expression within that, row by row.
    """
    fixed = {}
    for name, pair in bounds.items():
        check_pair(name, pair)
        low, high = pair
        column = schema.columns[schema.index(name, "to bound")]
        if isinstance(low, str):
            low = column.low if isinstance(column, NumberColumn) else None
        if isinstance(high, str):
            high = column.high if isinstance(column, NumberColumn) else None
        fixed[name] = (low, high)
    return schema.with_bounds(fixed)


def _in_dependency_order(schema: Schema, texts: Mapping[Any, str], purpose: str) -> dict[int, str]:
    """The expressions by their column's index, each after those of the columns that it uses."""
    by_index = {schema.index(name, purpose): text for name, text in texts.items()}
    inputs = {index: Expression(text, schema).inputs for index, text in by_index.items()}
    for index, text in by_index.items():
        if not inputs[index]:
            raise MCRError(f"The rule {text!r} names no column. Write it in terms of others.")
    try:
        order = list(TopologicalSorter(inputs).static_order())
    except CycleError as error:
        names = listed(dict.fromkeys(schema.names[index] for index in error.args[1]))
        raise MCRError(
            f"The rules for {names} go in a circle: each needs another's result. Remove one."
        ) from None
    return {index: by_index[index] for index in order if index in by_index}


def _check_derived(
    rules: Rules,
    index: int,
    values: np.ndarray,
    *,
    rounding: float = 0.05,
    far: float = 0.25,
) -> None:
    """A few rows that break the formula are slips in the data. Many put the formula in doubt.

    A stored value may be `rounding` standard deviations from its formula without remark, and
    counts against the formula beyond `far` of them.
    """
    column = rules.schema.columns[index]
    text = rules.derived[index]
    levels = [] if isinstance(column, NumberColumn) else column.all_levels
    if any(isinstance(level, str) for level in levels):
        raise MCRError(
            f"{column.name!r} holds words, but a derived column's formula gives numbers. Recode it "
            "as numbers, such as 0 and 1."
        )
    both = np.array([values[:, index], rules.derive(index, values.T)])
    stored, computed = both[:, ~np.isnan(both).any(axis=0)]
    if not len(stored):
        return
    distances = np.abs(stored - computed)
    if isinstance(column, NumberColumn) and (stored == stored.round()).all():
        distances[distances < 1 - 1e-9] = 0  # as an age is, which is rounded down
    n_far = int(np.count_nonzero(distances > far * stored.std() + 1e-9))
    if _are_many(n_far, len(stored)):
        raise MCRError(
            f"{column.name!r} is not {text} in {n_far:,} of the {len(stored):,} rows that have "
            "both, so its fills would disagree with its observed values. Correct the formula or "
            f"its units. If the formula is right, empty {column.name!r} to have it computed again."
        )
    n_off = np.count_nonzero(distances > rounding * stored.std() + 1e-9)
    if n_off:
        warn(
            f"{column.name!r} is not {text} in {n_off:,} of the {len(stored):,} rows that have "
            "both. Their observed values are kept as they are."
        )


def _value_when_skipped(rules: Rules, index: int, values: np.ndarray) -> float:
    """What a skipped cell holds: NaN, unless the table gives such cells one code, such as 0.

    A condition is refused if many of the rows that it skips have answers.
    """
    name = rules.schema.names[index]
    condition = rules.only_if[index]
    skipped = values[rules.parsed[condition](values.T) == 0, index]
    answers = skipped[~np.isnan(skipped)]
    if not len(answers):
        return math.nan
    codes, counts = np.unique(answers, return_counts=True)
    n_others = len(answers) - counts.max()
    # A column with many gaps has few answers anywhere, so they are counted against those that the
    # rows would have if they were asked.
    answer_rate = max(len(answers) / len(skipped), np.mean(~np.isnan(values[:, index])))
    if _are_many(n_others, answer_rate * len(skipped)):
        raise MCRError(
            f"{name!r} has {len(answers):,} values, {len(codes):,} of them distinct, in the "
            f"{len(skipped):,} rows where {condition} is false, so it was not skipped there. "
            "Correct the condition. If it is right, empty those cells or give them one code."
        )
    has_code = counts.max() > len(skipped) / 2
    n_strays = n_others if has_code else len(answers)
    if n_strays:
        warn(f"{name!r} has {n_strays:,} values where {condition} is false. They are kept.")
    return float(codes[counts.argmax()]) if has_code else math.nan


def _are_many(count: int, total: float, *, share: float = 0.2, least: int = 3) -> bool:
    """Whether more rows break a rule than slips in entering the data would explain."""
    return count >= least and count > share * total


def _chance_of_looking_skipped(
    rules: Rules, index: int, values: np.ndarray, otherwise: float
) -> float:
    """The probability that a row which was asked the question holds `otherwise`, as a skip does.

    The lower it is, the more such a cell shows that the condition was false. That guides the
    fills of rows whose condition has a gap.
    """
    condition = rules.parsed[rules.only_if[index]](values.T)
    asked = condition > 0
    column = values[:, index]
    answered = ~np.isnan(column)
    if not np.isnan(otherwise):
        answers = column[asked & answered]
        return float(np.count_nonzero(answers == otherwise) / max(len(answers), 1))

    undecided = np.isnan(condition)
    if undecided.all() or not answered[undecided].any():
        return 1.0
    undecided_answer_rate = answered[undecided].mean()
    asked_answer_rate = answered[asked].mean() if asked.any() else 1.0
    # As many of the undecided rows were asked as of the others, unless their answers show more.
    asked_share = max(
        asked[~undecided].mean(), undecided_answer_rate / max(asked_answer_rate, 1e-9)
    )
    return float(np.clip(1 - undecided_answer_rate / asked_share, 0.01, 1))


def _trial_values(column: np.ndarray, *, count: int = 200) -> np.ndarray:
    """Up to `count` of the column's values, over its whole range, to try in a rule."""
    distinct = np.unique(column[~np.isnan(column)])
    if not len(distinct):
        return np.zeros(1)
    positions = np.linspace(0, len(distinct) - 1, count).round().astype(int)
    return distinct[np.unique(positions)]
