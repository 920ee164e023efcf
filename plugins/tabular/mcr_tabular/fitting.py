"""From a TableImputer's settings and a frame to a fitted model."""

import math
import warnings
from collections.abc import Hashable
from dataclasses import replace
from itertools import chain
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from mcr_core import (
    BlendImputer,
    Dataset,
    Imputer,
    MCRWarning,
    create,
    generator,
    require,
)
from mcr_tabular.compact import CompactTable
from mcr_tabular.detection.detection import detect
from mcr_tabular.detection.view import is_censored
from mcr_tabular.draws.formula import Formula
from mcr_tabular.draws.joint import blocks_of
from mcr_tabular.draws.sources import find_unlinked
from mcr_tabular.expansion import learned_rows
from mcr_tabular.large.sample import TableSample, count_gaps
from mcr_tabular.learners.specialists import CensoredColumn, ColumnBlend, ManyLevels
from mcr_tabular.model import TableModel
from mcr_tabular.order import RowOrder
from mcr_tabular.rules.constraints import Rules
from mcr_tabular.rules.membership import Groups, fingerprint
from mcr_tabular.schema import CategoryColumn, NumberColumn, Schema, as_names
from mcr_tabular.schema.decisions import require_no_codes
from mcr_tabular.schema.limits import within_observed_limits
from mcr_tabular.settings import (
    DEFAULT_CANDIDATES,
    FAST_CANDIDATES,
    TableSettings,
    by_column,
    make_blend,
)
from mcr_tabular.sharing.disclosure import MIN_ROWS, RareCells
from mcr_tabular.sharing.schema import with_round_numbers, without_scarce_levels
from mcr_tabular.study import reading
from mcr_tabular.study.survey import PerRow, Survey
from mcr_tabular.unseen import UnseenLevels, find_unseen
from mcr_tabular.wide.shape import has_many_levels, is_wide


def fit_model(
    settings: TableSettings,
    frame: pd.DataFrame,
    groups: PerRow,
    survey: Survey,
    sample: TableSample | None,
) -> tuple[TableModel, np.ndarray]:
    """The model, and the matrix that its blend learned from. The frame may be a `sample`'s."""
    blend = make_blend(settings)
    _check_sweeps(settings.n_sweeps)

    # 1. Read the columns and check what the user has declared, so that a slip fails before the fit.
    is_whole = sample is None or sample.is_whole
    model = _read_study(settings, blend, frame, groups, survey, is_whole)
    rules = model.rules
    schema = model.schema
    table = model.table(frame)
    Dataset.check_width(schema.spans[-1].stop)
    has_many_columns = is_wide(schema.compact(frame))
    wide = has_many_columns or has_many_levels(schema.one_hot)
    if wide and blend.candidates is FAST_CANDIDATES:
        blend.candidates = DEFAULT_CANDIDATES  # A wide table's own are quick already.
    if model.groups.column is not None and not wide:  # Its models find a row's relatives alone.
        model = replace(model, groups=_with_group_effects(model, table))
    _check_formula(model, table)
    group_numbers = table.groups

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
    names = [*schema.with_context.labels, *model.groups.labels_of_effects(schema.names)]
    names += model.order.labels(schema.labels)
    has_splitter = hasattr(blend.cv, "split")
    units = model.order.stretches(matrix) if model.order and not has_splitter else table.groups
    if rules.only_if:
        spans = (schema.spans[index] for index in rules.only_if)
        blend.task_options = {**(blend.task_options or {}), "skipped": np.r_[*spans].tolist()}
    blend.fit(matrix, groups=units, one_hot=schema.with_context.one_hot, names=names, rest=rest)
    model = replace(model, unseen=_find_unseen(model, frame, known, sample))

    # 3. On the rows that the blend was validated on, fit the columns that need a model each.
    rows = blend.rows_
    assert rows is not None
    training = table.take(rows)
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
    if not blend.wide_:
        blocks = blocks_of(blend, schema, training.known)
        joined = replace(rules, schema=schema.with_context)
        unlinked = find_unlinked(joined, training.joined().known, training.groups, blocks)
        model = replace(model, unlinked=unlinked)
    if blend.keep_rows:
        model = model.with_rows(training)
    return model, matrix


def drop_rows(frame: pd.DataFrame, rows: np.ndarray, *per_row: PerRow) -> tuple[Any, ...]:
    """The frame without the rows at some positions, and then the other arguments to match."""
    if not len(rows):
        return frame, *per_row
    kept = np.delete(np.arange(len(frame)), rows)
    matched = (
        pd.Series(given).iloc[kept] if np.asarray(given).shape == (len(frame),) else given
        for given in per_row
    )
    return frame.iloc[kept], *matched


def _read_study(
    settings: TableSettings,
    blend: BlendImputer,
    frame: pd.DataFrame,
    given: PerRow,
    survey: Survey,
    is_whole: bool,
) -> TableModel:
    """The model before anything is learned.

    Groups are not looked for in a sample, which has broken them up; nor in rows whose order fills
    their gaps, since groups would turn that off.
    """
    groups = reading.given_groups(frame, given, settings.formula, survey)
    rules = reading.read_rules(settings, frame, groups, survey)
    are_clusters = groups.column is not None and groups.column == survey.clusters
    if is_whole and (are_clusters or (groups.column is None and groups.labels is None)):
        grouped_rules, found = reading.with_found_groups(settings, frame, rules, survey)
        plain = TableModel(rules, blend)
        if found.is_found and (settings.time or not _fit_order(plain, plain.table(frame))):
            rules = grouped_rules
            groups = found
            are_clusters = False
    rules, groups = reading.with_time(rules, groups, frame, settings.time, find=not are_clusters)

    unlearned: dict[int, float] = {}
    values = rules.schema.compact(frame)
    if not blend.keep_rows:
        rules, unlearned = without_scarce_levels(with_round_numbers(rules, values), values)
        values = rules.schema.compact(frame)
        if groups.time is not None:  # A visit that few rows have would reveal them too.
            times = np.hstack([values, rules.schema.compact_context(frame)])[:, groups.time]
            visits = [each for each in groups.visits if (times == each).sum() >= MIN_ROWS]
            groups = replace(groups, visits=visits)
    if groups.labels is not None:
        groups = replace(groups, fingerprint=fingerprint(values))
    if survey.weights is not None:
        survey = replace(survey, fingerprint=fingerprint(values))
    return TableModel(
        rules,
        blend,
        groups,
        formula=settings.formula,
        family=settings.family,
        predictors=_chosen_predictors(settings, rules.schema),
        imputers=_chosen_imputers(settings, rules.schema),
        n_sweeps=settings.n_sweeps,
        unlearned=unlearned,
        survey=survey,
    )


def _check_sweeps(n_sweeps: int | None, *, max_sweeps: int = 1000) -> None:
    valid = n_sweeps is None or (isinstance(n_sweeps, Integral) and 2 <= n_sweeps <= max_sweeps)
    require(valid, "n_sweeps", n_sweeps, f"a whole number from 2 to {max_sweeps:,}")


def _check_formula(model: TableModel, table: CompactTable) -> None:
    if model.formula is None:
        require(model.family is None, "family", model.family, "left out, or given with a formula")
        return
    formula = Formula(model.formula, model.schema, table.known, model.family)
    for index in sorted(formula.responses | formula.covariates):
        require_no_codes(model.schema.columns[index], "the formula")


def _with_group_effects(model: TableModel, table: CompactTable) -> Groups:
    """Numbers and categories of two levels may have a group effect. The others count as 0."""
    assert table.groups is not None
    schema = model.schema
    is_numeric = [
        isinstance(column, NumberColumn) or column.width == 2 for column in schema.columns
    ]
    values = np.where(is_numeric, table.known, 0)
    if not model.blend.keep_rows:  # The groups' model keeps each column's mean.
        values[:, np.isfinite(values).sum(axis=0) < Imputer.min_pooled_rows] = 0
    return model.groups.with_effects(values, table.groups)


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


def _chosen_predictors(settings: TableSettings, schema: Schema) -> dict[int, list[int]]:
    chosen = {}
    for name, predictors in by_column(settings, "predictors").items():
        index = schema.index(name, "to predict")
        others = [other for other in dict.fromkeys(as_names(predictors)) if other != name]
        chosen[index] = [schema.index(other, "to predict from") for other in others]
    return chosen


def _chosen_imputers(settings: TableSettings, schema: Schema) -> dict[int, Imputer]:
    return {
        schema.index(name, "to impute"): create("imputer", imputer)
        for name, imputer in by_column(settings, "column_imputers").items()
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
                schema,
                index,
                predictors(index),
                filled_without(index),
                table.known,
                table.groups,
                rng,
                keep_rows,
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
        if type(column) is NumberColumn and is_inferred:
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
