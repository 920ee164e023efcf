"""From the user's settings to a schema and its rules, checked against the observed values."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
import pandas as pd

from mcr_core import MCRError, listed, require
from mcr_tabular.rules import groups as grouping
from mcr_tabular.rules.constraints import Rules
from mcr_tabular.rules.expression import Expression
from mcr_tabular.schema import NumberColumn, Schema, check_named
from mcr_tabular.schema.schema import check_pair, warn

Bounds = Mapping[Any, tuple[float | str | None, float | str | None]]
TRIED_VALUES = 200
CENSORED = 0.05  # the share of values that may be on the wrong side of a detection limit
ROUNDING = 0.05  # in standard deviations: how far a stored derived value may be from its formula


def declare(
    frame: pd.DataFrame,
    leave: Collection[Any],
    groups: np.ndarray | None,
    bounds: Bounds,
    derived: Mapping[Any, str],
    only_if: Mapping[Any, str],
) -> Rules:
    for name, setting in {"bounds": bounds, "derived": derived, "only_if": only_if}.items():
        require(isinstance(setting, Mapping), name, setting, "a dict with a key for each column")
    check_named(frame, bounds, "to bound")
    schema = _bounded(_schema(frame, leave, derived), bounds)
    values = schema.compact(frame)
    formulas = _in_order(schema, derived, "to derive")
    conditions = _in_order(schema, only_if, "to skip")
    constant = [] if groups is None else grouping.constant_columns(values, groups)
    rules = Rules(schema, formulas, only_if=conditions, constant=constant)
    rules = _with_bounds(rules, {schema.index(n, "to bound"): bounds[n] for n in bounds}, values)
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


def _schema(frame: pd.DataFrame, leave: Collection[Any], derived: Collection[Any]) -> Schema:
    """A derived column may be empty, and has no limits but those that its formula gives it."""
    check_named(frame, derived, "to derive")
    if empty := [name for name in derived if frame[name].isna().all()]:
        frame = frame.copy()
        frame[empty] = 0.5
    schema = Schema.infer(frame, leave)
    free = [
        replace(column, whole=False, low=-math.inf, high=math.inf)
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
            own if isinstance(end, str) else end for end, own in zip(pair, inferred, strict=True)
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


def _with_bounds(rules: Rules, bounds: dict[int, Any], values: np.ndarray) -> Rules:
    """Bounds with the values all to one side describe the gaps, as a detection limit does.
    Others that name a column also bound that column, from the other side.
    """
    lower, upper = (
        {index: [pair[side]] for index, pair in bounds.items() if isinstance(pair[side], str)}
        for side in (0, 1)
    )
    rules, censored = replace(rules, lower=lower, upper=upper), []
    mirrored = [{index: list(own) for index, own in side.items()} for side in (lower, upper)]
    for index, pair in bounds.items():
        low, high = rules.limits(index, values.T)
        own, name = values[:, index], rules.schema.names[index]
        below, above = (own < low).sum(), (own > high).sum()
        broken, inside = below + above, ((own > low) & (own < high)).sum()
        if max(below, above) * CENSORED > inside + min(below, above):
            censored.append(index)
            negative = np.isneginf(low).all() and np.nanmin(own) > 0
            warn(
                f"The values of {name!r} lie outside its bounds, so its gaps are taken to be "
                "censored, as by a detection limit. If they are not, correct the bounds."
                + " If they cannot be negative, make the lower bound 0."
                * bool(negative)
            )
            continue
        if broken and (index in lower or index in upper):
            warn(f"{broken:,} observed values of {name!r} are outside its bounds, and are kept.")
        for end, opposite in zip(pair, mirrored[::-1], strict=True):
            if isinstance(end, str) and (other := rules.parsed[end].column) is not None:
                opposite.setdefault(other, []).append(f"`{name}`")
    return replace(rules, lower=mirrored[0], upper=mirrored[1], censored=censored)


def _check_derived(rules: Rules, index: int, values: np.ndarray) -> None:
    column, text = rules.schema.columns[index], rules.derived[index]
    if not isinstance(column, NumberColumn) and any(isinstance(x, str) for x in column.all_levels):
        raise MCRError(f"{column.name!r} holds words, which no formula gives. Make it 0 and 1.")
    both = np.array([values[:, index], rules.derive(index, values.T)])
    stored, computed = both[:, ~np.isnan(both).any(axis=0)]
    if len(stored) and (off := np.abs(stored - computed) > ROUNDING * stored.std() + 1e-9).any():
        warn(
            f"{column.name!r} is not {text} in {off.sum():,} of the {len(off):,} rows that have "
            "both. Check the formula and its units. Observed values are kept as they are."
        )


def _otherwise(rules: Rules, index: int, values: np.ndarray) -> float:
    """Skipped cells stay empty, unless the table gives them one code, such as 0."""
    skipped = values[rules.parsed[rules.only_if[index]](values.T) == 0, index]
    codes = np.unique(known := skipped[~np.isnan(skipped)])
    if len(codes) == 1 and len(known) > len(skipped) / 2:
        return float(codes[0])
    if len(known):
        warn(
            f"{rules.schema.names[index]!r} has {len(known):,} values where {rules.only_if[index]} "
            "is false. They are kept, but check the condition."
        )
    return math.nan


def _unanswered(rules: Rules, index: int, values: np.ndarray, otherwise: float) -> float:
    """If such rows answer as often as the others are asked, an empty cell is a sign of a skip."""
    asked, own = rules.parsed[rules.only_if[index]](values.T), values[:, index]
    if not np.isnan(otherwise):
        answers = own[(asked > 0) & ~np.isnan(own)]
        return float(np.count_nonzero(answers == otherwise) / max(len(answers), 1))
    open_, answered = np.isnan(asked), ~np.isnan(own)
    if open_.all() or not answered[open_].any():
        return 1.0
    rates = answered[open_].mean(), answered[asked > 0].mean() if (asked > 0).any() else 1.0
    # As many of them are asked as of the others, unless their answers show that more were.
    share = max((asked[~open_] > 0).mean(), rates[0] / max(rates[1], 1e-9))
    return float(np.clip(1 - rates[0] / share, 0.01, 1))


def _spread_of(column: np.ndarray) -> np.ndarray:
    distinct = np.unique(column[~np.isnan(column)]) if (~np.isnan(column)).any() else np.zeros(1)
    return distinct[np.unique(np.linspace(0, len(distinct) - 1, TRIED_VALUES).round().astype(int))]
