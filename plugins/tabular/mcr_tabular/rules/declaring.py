"""From the user's settings to a schema and its rules, checked against the observed values."""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
import pandas as pd

from mcr_core import MCRError, listed, require
from mcr_tabular.rules import groups as grouping
from mcr_tabular.rules.bounding import Pair, with_bounds
from mcr_tabular.rules.constraints import Rules
from mcr_tabular.rules.expression import Expression
from mcr_tabular.schema import Declared, NumberColumn, Schema, check_named
from mcr_tabular.schema.inputs import check_pair, warn

Bounds = Mapping[Any, Pair]


def declared_by(settings: Any, frame: pd.DataFrame) -> Declared:
    """A TableImputer's word on the columns. Those in its formula and rules are computed with."""
    rules = settings.formula, settings.bounds, settings.derived, settings.only_if
    text = " ".join(str(rule) for rule in rules if rule)
    named = [
        name
        for name in frame
        if str(name) in text and re.search(rf"(?<![\w.]){re.escape(str(name))}(?![\w.])", text)
    ]
    return Declared.of(settings.kinds, settings.not_na, named)


def declare(
    frame: pd.DataFrame,
    leave: Collection[Any],
    groups: np.ndarray | None,
    bounds: Bounds,
    derived: Mapping[Any, str],
    only_if: Mapping[Any, str],
    declared: Declared,
) -> Rules:
    for name, setting in {"bounds": bounds, "derived": derived, "only_if": only_if}.items():
        require(isinstance(setting, Mapping), name, setting, "a dict with a key for each column")
    check_named(frame, bounds, "to bound")
    schema = _bounded(_schema(frame, leave, derived, declared), bounds)
    values = schema.compact(frame)
    formulas = _in_order(schema, derived, "to derive")
    conditions = _in_order(schema, only_if, "to skip")
    constant = [] if groups is None else grouping.constant_columns(values, groups)
    rules = Rules(schema, formulas, only_if=conditions, constant=constant)
    rules = with_bounds(rules, {schema.index(n, "to bound"): bounds[n] for n in bounds}, values)
    for index in formulas:
        _check_derived(rules, index, values)
    inputs = set().union(*(each.inputs for each in rules.parsed.values()))
    otherwise = {index: _otherwise(rules, index, values) for index in conditions}
    return replace(
        rules,
        otherwise=otherwise,
        unanswered={i: _unanswered(rules, i, values, otherwise[i]) for i in conditions},
        allowed={index: _spread_of(values[:, index]) for index in sorted(inputs)},
    )


def _schema(
    frame: pd.DataFrame, leave: Collection[Any], derived: Collection[Any], declared: Declared
) -> Schema:
    """A derived column may be empty, and has no limits but those that its formula gives it."""
    check_named(frame, derived, "to derive")
    if empty := [name for name in derived if frame[name].isna().all()]:
        frame = frame.copy()
        frame[empty] = 0.5
    schema = Schema.infer(frame, leave, declared)
    free = [
        replace(column, whole=False, low=-math.inf, high=math.inf, choices=[])
        if column.name in derived and isinstance(column, NumberColumn)
        else column
        for column in schema.columns
    ]
    return replace(schema, columns=free)


def _bounded(schema: Schema, bounds: Bounds) -> Schema:
    """An end that other columns give is applied row by row, within the inferred one."""
    fixed: dict[Any, Any] = {}
    for name, pair in bounds.items():
        check_pair(name, pair)
        column = schema.columns[schema.index(name, "to bound")]
        inferred = (getattr(column, end, None) for end in ("low", "high"))
        fixed[name] = [
            default if isinstance(end, str) else end
            for end, default in zip(pair, inferred, strict=True)
        ]
    return schema.with_bounds(fixed)


def _in_order(schema: Schema, texts: Mapping[Any, str], purpose: str) -> dict[int, str]:
    placed = {schema.index(name, purpose): text for name, text in texts.items()}
    inputs = {index: Expression(text, schema).inputs for index, text in placed.items()}
    if bare := [placed[index] for index in placed if not inputs[index]]:
        raise MCRError(f"The rule {bare[0]!r} names no column. Write it in terms of others.")
    try:
        return {i: placed[i] for i in TopologicalSorter(inputs).static_order() if i in placed}
    except CycleError as error:
        names = listed(dict.fromkeys(schema.names[index] for index in error.args[1]))
        raise MCRError(f"The rules for {names} go in a circle. Leave one out.") from None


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
    if not isinstance(column, NumberColumn) and any(isinstance(x, str) for x in column.all_levels):
        raise MCRError(f"{column.name!r} holds words, which no formula gives. Make it 0 and 1.")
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
            "both, so its fills would not be like its values. Correct the formula or its units; "
            f"or, if the formula is right, empty {column.name!r} to have it computed again."
        )
    if n_off := np.count_nonzero(distances > rounding * stored.std() + 1e-9):
        warn(
            f"{column.name!r} is not {text} in {n_off:,} of the {len(stored):,} rows that have "
            "both. Their observed values are kept as they are."
        )


def _otherwise(rules: Rules, index: int, values: np.ndarray) -> float:
    """Skipped cells stay empty, unless the table gives them one code, such as 0."""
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
            f"{name!r} has {len(answers):,} values, of {len(codes):,} kinds, in the "
            f"{len(skipped):,} rows where {condition} is false, so it was not skipped there. "
            "Correct the condition; or, if it is right, empty those cells or give them one code."
        )
    has_code = counts.max() > len(skipped) / 2
    if n_strays := n_others if has_code else len(answers):
        warn(f"{name!r} has {n_strays:,} values where {condition} is false. They are kept.")
    return float(codes[counts.argmax()]) if has_code else math.nan


def _are_many(count: int, total: float, *, share: float = 0.2, least: int = 3) -> bool:
    """Whether more rows break a rule than slips in entering the data would explain."""
    return count >= least and count > share * total


def _unanswered(rules: Rules, index: int, values: np.ndarray, otherwise: float) -> float:
    """If such rows answer as often as the others are asked, an empty cell is a sign of a skip."""
    asked = rules.parsed[rules.only_if[index]](values.T)
    column = values[:, index]
    if not np.isnan(otherwise):
        answers = column[(asked > 0) & ~np.isnan(column)]
        return float(np.count_nonzero(answers == otherwise) / max(len(answers), 1))
    open_ = np.isnan(asked)
    answered = ~np.isnan(column)
    if open_.all() or not answered[open_].any():
        return 1.0
    rates = answered[open_].mean(), answered[asked > 0].mean() if (asked > 0).any() else 1.0
    # As many of them are asked as of the others, unless their answers show that more were.
    share = max((asked[~open_] > 0).mean(), rates[0] / max(rates[1], 1e-9))
    return float(np.clip(1 - rates[0] / share, 0.01, 1))


def _spread_of(column: np.ndarray, *, count: int = 200) -> np.ndarray:
    """Up to `count` of the column's values, over its whole range, to try in a rule."""
    distinct = np.unique(column[~np.isnan(column)]) if (~np.isnan(column)).any() else np.zeros(1)
    return distinct[np.unique(np.linspace(0, len(distinct) - 1, count).round().astype(int))]
