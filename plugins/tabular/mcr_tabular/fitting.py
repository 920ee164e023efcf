"""From a TableImputer's settings and a frame to a fitted model."""

import math
import warnings
from collections.abc import Hashable, Mapping
from dataclasses import replace
from itertools import chain
from numbers import Integral
from typing import TypeAlias, TypeGuard

import numpy as np
import pandas as pd
from sklearn.base import clone

from mcr_core import (
    BlendImputer,
    Dataset,
    Imputer,
    MCRError,
    MCRWarning,
    create,
    generator,
    require,
)
from mcr_tabular.compact import CompactTable
from mcr_tabular.detection.detection import detect
from mcr_tabular.detection.view import is_censored
from mcr_tabular.draws.formula import Formula
from mcr_tabular.expansion import learned_rows
from mcr_tabular.large.sample import TableSample, count_gaps
from mcr_tabular.learners.specialists import CensoredColumn, ColumnBlend, ManyLevels
from mcr_tabular.model import TableModel
from mcr_tabular.order import RowOrder
from mcr_tabular.rules import groups as grouping
from mcr_tabular.rules.constraints import Rules
from mcr_tabular.rules.declaring import declare, declared_by
from mcr_tabular.rules.membership import Groups, fingerprint
from mcr_tabular.schema import CategoryColumn, NumberColumn, Schema, as_names, check_named
from mcr_tabular.schema.decisions import require_no_codes
from mcr_tabular.schema.limits import within_observed_limits
from mcr_tabular.settings import DEFAULT_CANDIDATES, FAST_CANDIDATES, TableSettings, make_blend
from mcr_tabular.sharing.disclosure import RareCells
from mcr_tabular.sharing.schema import with_round_numbers, without_scarce_levels
from mcr_tabular.unseen import UnseenLevels, find_unseen
from mcr_tabular.wide.shape import has_many_levels, is_wide

#: The argument `groups` of a fit: a column's name, a label for each row, or None.
GroupsArgument: TypeAlias = Hashable | np.ndarray | pd.Series | list[Hashable]


def fit_model(
    settings: TableSettings, frame: pd.DataFrame, groups: GroupsArgument, sample: TableSample | None
) -> tuple[TableModel, np.ndarray]:
    """The model, and the matrix that its blend learned from. The frame may be a `sample`'s."""
    blend = make_blend(settings)
    _check_sweeps(settings.n_sweeps)
    group_column, group_numbers = _find_groups(frame, groups)

    # 1. Read the columns and check what the user has declared, so that a slip fails before the fit.
    rules, unlearned = _read_rules(settings, frame, group_column, group_numbers, blend.keep_rows)
    schema = rules.schema
    values = schema.compact(frame)
    table = CompactTable(rules.deduce(values, group_numbers), group_numbers)
    Dataset.check_width(schema.spans[-1].stop)
    has_many_columns = is_wide(values)
    wide = has_many_columns or has_many_levels(schema.one_hot)
    if wide and blend.candidates is FAST_CANDIDATES:
        blend.candidates = DEFAULT_CANDIDATES  # A wide table's defaults have no trees either.
    if group_column is None:
        fitted_groups = Groups(
            None, group_numbers, "" if group_numbers is None else fingerprint(values)
        )
    elif wide:  # Its models find a row's relatives by themselves.
        fitted_groups = Groups(group_column)
    else:
        fitted_groups = _fit_group_effects(group_column, table, schema, blend.keep_rows)
    model = TableModel(
        rules,
        blend,
        fitted_groups,
        formula=settings.formula,
        predictors=_chosen_predictors(settings, schema),
        imputers=_chosen_imputers(settings, schema),
        n_sweeps=settings.n_sweeps,
        unlearned=unlearned,
    )
    _check_formula(settings.formula, schema, table)

    # 2. Fit the blend, with the order of the rows if that tells of the gaps.
    known = table.known
    table = learned_rows(table, schema, blend.random_state)
    rest = sample.rest(rules) if sample else None
    if table.groups is None and not wide and len(table.known) == len(known):
        model = replace(model, order=_fit_order(model, table))
    if model.order and sample and not sample.is_whole:  # A sample's rows are not neighbours.
        whole = sample.whole(rules)
        model = replace(model, order=_fit_order(model, whole) if whole else RowOrder())
        if whole and model.order:
            table = whole
            rest = None
    matrix = model.expand(table, to_fit=True)
    names = [*schema.labels, *fitted_groups.labels_of_effects(schema.names)]
    names += model.order.labels(schema.labels)
    has_splitter = hasattr(blend.cv, "split")
    units = model.order.stretches(matrix) if model.order and not has_splitter else table.groups
    if rules.only_if:
        spans = (schema.spans[index] for index in rules.only_if)
        blend.task_options = {**(blend.task_options or {}), "skipped": np.r_[*spans].tolist()}
    blend.fit(matrix, groups=units, one_hot=schema.one_hot, names=names, rest=rest)
    model = replace(model, unseen=_find_unseen(model, frame, known, sample))

    # 3. On the rows that the blend was validated on, fit the columns that need a model each.
    rows = blend.rows_
    training_groups = None if table.groups is None else grouping.numbered(table.groups[rows])
    training = CompactTable(table.known[rows], training_groups)
    rng = generator(blend.random_state)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", MCRWarning)  # The blend has given them.
        model = _with_specialists(model, training, matrix[rows], rng)

    # 4. Settle the range of each column's fills.
    declared = {*(settings.bounds or {}), *(settings.derived or {})}
    if blend.wide_ and has_many_columns:
        schema = _without_chance_limits(schema, declared)
    else:
        schema = _with_observed_limits(rules, blend, frame, group_numbers, declared)
    model = replace(model, rules=replace(rules, schema=schema), seed=int(rng.integers(2**31)))
    if blend.keep_rows:
        model = replace(model, known=training.known, known_groups=training.groups)
    return model, matrix


def drop_rows(
    frame: pd.DataFrame, groups: GroupsArgument, rows: np.ndarray
) -> tuple[pd.DataFrame, GroupsArgument]:
    """The frame without the rows at some positions, and its groups to match."""
    if not len(rows):
        return frame, groups
    kept = np.delete(np.arange(len(frame)), rows)
    if not _is_name(groups):
        labels = pd.Series(groups)
        if len(labels) == len(frame):
            groups = labels.iloc[kept]
    return frame.iloc[kept], groups


def _check_sweeps(n_sweeps: int | None, *, max_sweeps: int = 1000) -> None:
    valid = n_sweeps is None or (isinstance(n_sweeps, Integral) and 2 <= n_sweeps <= max_sweeps)
    require(valid, "n_sweeps", n_sweeps, f"a whole number from 2 to {max_sweeps:,}")


def _check_formula(text: str | None, schema: Schema, table: CompactTable) -> None:
    if text is not None:
        formula = Formula(text, schema, table.known)
        for index in sorted(formula.responses | formula.covariates):
            require_no_codes(schema.columns[index], "the formula")


def _read_rules(
    settings: TableSettings,
    frame: pd.DataFrame,
    group_column: Hashable,
    group_numbers: np.ndarray | None,
    keep_rows: bool,
) -> tuple[Rules, dict[int, float]]:
    """The frame's schema with the declared rules, and `TableModel.unlearned`."""
    leave = list(as_names(settings.leave))
    if group_column is not None:
        leave.append(group_column)
    Dataset.check_width(frame.shape[1] - len(leave))  # At once: reading each column takes a while.
    rules = declare(
        frame,
        leave,
        group_numbers,
        settings.bounds or {},
        settings.derived or {},
        settings.only_if or {},
        declared_by(settings, frame),
    )
    if keep_rows:
        return rules, {}
    values = rules.schema.compact(frame)
    return without_scarce_levels(with_round_numbers(rules, values), values)


def _is_name(groups: GroupsArgument) -> TypeGuard[Hashable]:
    """Whether the groups are None or a column's name, and not a label for each row."""
    return np.asarray(groups).ndim == 0


def _find_groups(frame: pd.DataFrame, groups: GroupsArgument) -> tuple[Hashable, np.ndarray | None]:
    """The column that holds the groups' labels, or None; and the number of each row's group."""
    if groups is None:
        return None, None
    if _is_name(groups):
        check_named(frame, [groups], "to group by")
        return groups, grouping.numbered(frame[groups])
    labels = pd.Series(groups)
    if len(labels) != len(frame):
        raise MCRError(f"groups has {len(labels)} labels for {len(frame)} rows: give one each.")
    numbers = grouping.numbered(labels)
    name = labels.name
    is_complete_column = name in frame and frame[name].notna().all()
    if is_complete_column and (grouping.numbered(frame[name]) == numbers).all():
        return name, numbers
    return _column_with(frame, labels), numbers


def _column_with(frame: pd.DataFrame, labels: pd.Series) -> Hashable:
    """The column that the labels were taken from, or None.

    If it were modelled as a category, it would put the groups' names in the model.
    """
    if labels.isna().any():
        return None
    wanted = labels.tolist()
    complete = frame.loc[:, frame.notna().all().to_numpy(bool)]
    return next((name for name, series in complete.items() if series.tolist() == wanted), None)


def _fit_group_effects(
    group_column: Hashable, table: CompactTable, schema: Schema, keep_rows: bool
) -> Groups:
    """Numbers and categories of two levels may have a group effect. The others count as 0."""
    assert table.groups is not None
    is_numeric = [
        isinstance(column, NumberColumn) or column.width == 2 for column in schema.columns
    ]
    values = np.where(is_numeric, table.known, 0)
    if not keep_rows:  # The groups' model keeps each column's mean.
        values[:, np.isfinite(values).sum(axis=0) < Imputer.min_pooled_rows] = 0
    return Groups.fit(group_column, values, table.groups)


def _fit_order(model: TableModel, table: CompactTable) -> RowOrder:
    """The order may help the numbers that the main blend fills."""
    schema = model.schema
    filled_apart = {*model.rules.censored, *model.predictors, *model.imputers}
    candidates = [
        span.start
        for index, (column, span) in enumerate(schema.placed)
        if isinstance(column, NumberColumn) and index not in filled_apart
    ]
    values = schema.expand(table.known)
    if not model.blend.keep_rows:  # A slope on a rare value would show its row.
        values = RareCells.find(values, schema.one_hot).hidden(values)
    order = RowOrder.fit(values, candidates)
    is_level = np.isin(np.arange(values.shape[1]), [*chain.from_iterable(schema.one_hot)])
    # A series that sinks below a detection limit has runs of gaps too, but they are no outages.
    return RowOrder() if order and detect(values, is_level) else order


def _find_unseen(
    model: TableModel, frame: pd.DataFrame, known: np.ndarray, sample: TableSample | None
) -> list[UnseenLevels]:
    """From a sample, the numbers of gaps are scaled up to those of its table."""
    names = model.schema.names
    is_empty = frame[names].isna().to_numpy(bool)  # A suspected code is unknown too, but stays.
    is_gap = is_empty & np.isnan(known) & ~model.is_censored
    is_gap[:, model.rules.censored] = False
    found = find_unseen(model.rules, known, is_gap)
    if sample is None or sample.is_whole:
        return found
    totals = count_gaps(sample.census, frame.columns).loc[names].to_numpy()
    scales = totals / is_empty.sum(axis=0).clip(1)
    return [replace(entry, n_gaps=round(entry.n_gaps * scales[entry.column])) for entry in found]


def _by_column(settings: TableSettings, name: str) -> Mapping:
    given = getattr(settings, name) or {}
    require(isinstance(given, Mapping), name, given, "a dict with a key for each column")
    return given


def _chosen_predictors(settings: TableSettings, schema: Schema) -> dict[int, list[int]]:
    chosen = {}
    for name, predictors in _by_column(settings, "predictors").items():
        index = schema.index(name, "to predict")
        others = [other for other in dict.fromkeys(as_names(predictors)) if other != name]
        chosen[index] = [schema.index(other, "to predict from") for other in others]
    return chosen


def _chosen_imputers(settings: TableSettings, schema: Schema) -> dict[int, Imputer]:
    return {
        schema.index(name, "to impute"): create("imputer", imputer)
        for name, imputer in _by_column(settings, "column_imputers").items()
    }


def _with_specialists(
    model: TableModel, table: CompactTable, matrix: np.ndarray, rng: np.random.Generator
) -> TableModel:
    """Add a model for each column that the blend does not serve. `matrix` is the table expanded."""
    schema = model.schema
    keep_rows = model.blend.keep_rows
    blends = {}
    forests = {}
    censored = {}

    def filled_without(index: int) -> np.ndarray:
        hidden = matrix.copy()
        hidden[:, schema.spans[index]] = np.nan
        return model.blend.transform(hidden)

    def predictors(index: int) -> list[int]:
        others = [other for other in range(len(schema.columns)) if other != index]
        return model.predictors.get(index, others)

    for index, column in enumerate(schema.columns):
        if isinstance(column, CategoryColumn) and column.rare:
            forests[index] = ManyLevels.fit(
                schema, index, predictors(index), filled_without(index), *table, rng, keep_rows
            )
        elif index in model.rules.censored and not keep_rows:
            censored[index] = CensoredColumn.fit(
                model.rules, index, predictors(index), filled_without(index), table.known
            )
        elif index in model.predictors or index in model.imputers:
            blend = clone(model.blend).set_params(network=None)
            if index in model.imputers:
                blend.candidates = [model.imputers[index]]
            columns = [index, *predictors(index)]
            blends[index] = ColumnBlend.fit(blend, schema, columns, matrix, table.groups)
    return replace(model, blends=blends, forests=forests, censored=censored)


def _with_observed_limits(
    rules: Rules,
    blend: BlendImputer,
    frame: pd.DataFrame,
    group_numbers: np.ndarray | None,
    declared: set[Hashable],
    *,
    exact_ratio: float = 0.05,
) -> Schema:
    """Keep fills within the limits that a column's values suggest, such as the top of a scale.

    An error under `exact_ratio` of the mean's shows a law that holds beyond the data, so such a
    column gets no limit. Nor does a censored one, whose gaps lie beyond the observed values.
    """
    schema = rules.schema
    report = blend.report_
    is_limited = (report.errors > exact_ratio * report.baseline_errors) & ~is_censored(blend)
    columns = list(schema.columns)
    for index, (column, span) in enumerate(schema.placed):
        is_inferred = is_limited[span.start] and column.name not in declared
        if isinstance(column, NumberColumn) and is_inferred:
            observed = frame[column.name]
            if index in rules.constant:
                # A group's value counts once, or the highest would pass for a pile at a limit.
                observed = observed.groupby(group_numbers).first()
            columns[index] = within_observed_limits(column, observed)
    return replace(schema, columns=columns)


def _without_chance_limits(
    schema: Schema, declared: set[Hashable], *, signed_share: float = 0.05
) -> Schema:
    """Among thousands of columns, some look bounded by chance.

    So a wide table infers no limit but 0, and not even that if `signed_share` of its columns have
    negative values.
    """
    is_signed = [isinstance(column, NumberColumn) and column.low < 0 for column in schema.columns]
    if np.mean(is_signed) < signed_share:
        return schema
    columns = list(schema.columns)
    for index, column in enumerate(columns):
        if isinstance(column, NumberColumn) and not column.whole and column.name not in declared:
            columns[index] = replace(column, low=-math.inf)
    return replace(schema, columns=columns)
