"""Take the values of single rows out of a table's schema and rules, for a model that is shared."""

from dataclasses import replace

import numpy as np

from mcr_core import MCRError, listed
from mcr_tabular.rules.constraints import Rules
from mcr_tabular.schema import CategoryColumn, NumberColumn
from mcr_tabular.sharing.disclosure import MIN_ROWS, coarsened


def without_scarce_levels(rules: Rules, values: np.ndarray) -> tuple[Rules, dict[int, float]]:
    """The rules without the levels that only a few rows have, whose names would reveal those rows.

    For each category that lost some, it also gives the share of its values that they make up.
    """
    columns = list(rules.schema.columns)
    allowed = dict(rules.allowed)
    shares = {}
    for index, column in enumerate(columns):
        if not isinstance(column, CategoryColumn):
            continue
        codes = values[:, index][~np.isnan(values[:, index])].astype(int)
        # Levels are numbered commonest first, so the others keep their numbers.
        n_common = int((np.bincount(codes) >= MIN_ROWS).sum())
        if n_common < len(column.all_levels):
            columns[index] = _with_first_levels(column, n_common)
            shares[index] = float(np.mean(codes >= n_common))
            if index in allowed:
                allowed[index] = allowed[index][allowed[index] < n_common]
    emptied = [columns[index].name for index, share in shares.items() if share == 1]
    if emptied:
        raise MCRError(
            f"Every level of {listed(emptied)} occurs in fewer than {MIN_ROWS} rows, so a model "
            "that holds no rows cannot learn any. Leave that column out (--leave), or let the "
            "model keep rows."
        )
    trimmed = replace(rules, schema=replace(rules.schema, columns=columns), allowed=allowed)
    _check_rules(trimmed)
    return trimmed, shares


def with_round_numbers(rules: Rules, values: np.ndarray) -> Rules:
    """Without single rows' values among those that the rules try, or that a fill is chosen from."""
    allowed = dict(rules.allowed)
    for index, tried in rules.allowed.items():
        column = rules.schema.columns[index]
        if isinstance(column, NumberColumn):
            coarse = coarsened(values[:, [index]])[:, 0]
            shared = np.intersect1d(tried, _shared(values[:, index]))
            kept = np.union1d(shared, column.valid(coarse[~np.isnan(coarse)]))
            allowed[index] = kept if len(kept) else np.zeros(1)
    columns = list(rules.schema.columns)
    for index, column in enumerate(columns):
        if isinstance(column, NumberColumn) and column.choices:
            columns[index] = _with_shared_choices(column, values[:, index])
    return replace(rules, schema=replace(rules.schema, columns=columns), allowed=allowed)


def _with_shared_choices(column: NumberColumn, values: np.ndarray) -> NumberColumn:
    shared = _shared(values)
    if np.isin(values, shared).sum() < np.isfinite(values).sum() / 2:
        raise MCRError(
            f"Column {column.name!r} is filled only with values that occur in it. Most of them "
            f"occur in fewer than {MIN_ROWS} rows, so a model that holds no rows cannot list them. "
            "Leave it out (--leave), or declare it a measurement (--kind)."
        )
    return replace(column, choices=shared.tolist())


def _shared(values: np.ndarray) -> np.ndarray:
    """The distinct values that enough rows have."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    return distinct[counts >= MIN_ROWS]


def _with_first_levels(column: CategoryColumn, count: int) -> CategoryColumn:
    dropped = set(column.all_levels[count:])
    rare = column.all_levels[len(column.levels) : count]
    categories = column.categories
    if categories:
        categories = [level for level in categories if level not in dropped]
    levels = column.levels[:count]
    return replace(column, levels=levels, rare=rare, has_other=bool(rare), categories=categories)


def _check_rules(rules: Rules) -> None:
    try:
        _ = rules.parsed  # Parsing refuses a level that its column lacks.
    except MCRError as error:
        raise MCRError(
            f"A rule names a level that fewer than {MIN_ROWS} rows have, which a model that holds "
            f"no rows leaves out. Change the rule, or let the model keep rows. ({error})"
        ) from error
