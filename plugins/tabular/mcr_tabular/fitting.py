"""From a TableImputer's settings and a frame to a fitted model."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from mcr_core import (
    BlendImputer,
    Dataset,
    MCRError,
    MCRWarning,
    create,
    generator,
    listed,
    require,
    with_critic,
)
from mcr_tabular.compact import CompactTable
from mcr_tabular.detection.view import is_censored
from mcr_tabular.draws.formula import Formula
from mcr_tabular.expansion import learned_rows
from mcr_tabular.large.sample import Sample
from mcr_tabular.learners.specialists import CensoredColumn, ColumnBlend, ManyLevels
from mcr_tabular.model import TableModel
from mcr_tabular.rules import groups as grouping
from mcr_tabular.rules.constraints import Rules
from mcr_tabular.rules.declaring import declare, declared_by
from mcr_tabular.rules.membership import Groups, fingerprint
from mcr_tabular.schema import NumberColumn, Schema, as_names, check_named
from mcr_tabular.schema.decisions import require_no_codes
from mcr_tabular.schema.limits import within_observed_limits
from mcr_tabular.sharing.schema import with_round_numbers, without_scarce_levels
from mcr_tabular.wide.shape import has_many_levels, is_wide

DEFAULT = ("default",)
FAST = ("core:regression", "core:constant", "core:kernel-ridge", "core:mixture")
PRESETS = ("default", "fast")
NETWORK_OPTIONS = ("predictor", "discrepancy", "stopper", "weight", "device")
EXACT = 0.05  # an error this small, against the mean's, shows a law that holds beyond the data
MAX_SWEEPS = 1000
SIGNED = 0.05  # the share of a wide table's columns that show its values to have either sign


def fit_model(
    settings: Any, frame: pd.DataFrame, groups: Any, sample: Sample | None
) -> tuple[TableModel, np.ndarray]:
    """The model, and the matrix that its blend learned from. The frame may be a `sample`'s."""
    blend, sweeps = make_blend(settings), settings.n_sweeps
    valid = sweeps is None or (sweeps in range(2, MAX_SWEEPS + 1) and isinstance(sweeps, Integral))
    require(valid, "n_sweeps", sweeps, f"a whole number from 2 to {MAX_SWEEPS:,}")
    column, labels = _groups(frame, groups)
    leave = [*as_names(settings.leave), *[column] * (column is not None)]
    knowledge = (settings.bounds or {}, settings.derived or {}, settings.only_if or {})
    Dataset.check_width(frame.shape[1] - len(leave))  # at once: reading each column takes a while
    rules = declare(frame, leave, labels, *knowledge, declared_by(settings, frame))
    unlearned: dict[int, float] = {}
    if not blend.keep_rows:
        values = rules.schema.compact(frame)
        rules, unlearned = without_scarce_levels(with_round_numbers(rules, values), values)
    schema, values = rules.schema, rules.schema.compact(frame)
    table = CompactTable(rules.deduce(values, labels), labels)
    Dataset.check_width(schema.spans[-1].stop)
    wide = has_many_levels(schema.one_hot) or is_wide(values)
    if wide and blend.candidates is FAST:
        blend.candidates = DEFAULT  # which has no trees there
    if column is None or labels is None:
        grouped = Groups(None, labels, "" if labels is None else fingerprint(values))
    elif wide:  # Its models find a row's relatives by themselves.
        grouped = Groups(column)
    else:
        numbers = [isinstance(each, NumberColumn) or each.width == 2 for each in schema.columns]
        lent = np.where(numbers, table.known, 0)
        if not blend.keep_rows:  # The groups' model keeps each column's mean.
            lent[:, np.isfinite(lent).sum(axis=0) < blend.min_pooled_rows] = 0
        grouped = Groups.fit(column, lent, labels)
    predictors, imputers = _choices(settings, schema)
    if settings.formula is not None:
        # A slip should fail now, not after the fit.
        formula = Formula(settings.formula, schema, table.known)
        for index in sorted(formula.responses | formula.covariates):
            require_no_codes(schema.columns[index], "the formula")
    model = TableModel(
        rules,
        blend,
        grouped,
        formula=settings.formula,
        predictors=predictors,
        imputers=imputers,
        n_sweeps=sweeps,
        unlearned=unlearned,
    )
    table = learned_rows(table, schema, blend.random_state)
    matrix = model.expand(table)
    names = [*schema.labels, *grouped.labels_of_effects(schema.names)]
    rest = sample.rest(rules) if sample else None
    blend.fit(matrix, groups=table.groups, one_hot=schema.one_hot, names=names, rest=rest)
    rows, rng = blend.rows_, generator(blend.random_state)
    training_groups = None if table.groups is None else grouping.numbered(table.groups[rows])
    training = CompactTable(table.known[rows], training_groups)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", MCRWarning)  # the blend has given them
        model = _with_specialists(model, training, matrix[rows], rng)
    declared = {*knowledge[0], *knowledge[1]}
    limited = (
        _signed(schema, declared)
        if blend.wide_ and is_wide(values)
        else _limited(rules, blend, frame, labels, declared)
    )
    model = replace(model, rules=replace(rules, schema=limited), seed=int(rng.integers(2**31)))
    if not blend.keep_rows:
        return model, matrix
    return replace(model, known=training.known, known_groups=training.groups), matrix


def without_rows(frame: pd.DataFrame, groups: Any, rows: np.ndarray) -> tuple[pd.DataFrame, Any]:
    """The frame without some rows, and its groups to match."""
    kept = np.delete(np.arange(len(frame)), rows)
    if len(kept) == len(frame):
        return frame, groups
    if np.ndim(groups) > 0 and len(groups) == len(frame):
        groups = pd.Series(groups).iloc[kept]
    return frame.iloc[kept], groups


def make_blend(settings: Any) -> BlendImputer:
    """Even a single imputer goes in a blend, which is what measures its error."""
    chosen = create("imputer", settings.imputer)
    options = {
        name: value for name in NETWORK_OPTIONS if (value := getattr(settings, name)) is not None
    }
    if settings.critic is not None:
        options["discrepancy"] = with_critic(settings.discrepancy, settings.critic)
    blend = chosen if isinstance(chosen, BlendImputer) else BlendImputer([chosen], network=None)
    named = (
        {}
        if settings.candidates in (DEFAULT, list(DEFAULT))
        else {"candidates": settings.candidates}
    )
    if named and blend is not chosen:
        raise MCRError(
            f"The imputer {settings.imputer!r} is used alone. Leave out it or the candidates."
        )
    require(settings.preset in PRESETS, "preset", settings.preset, " or ".join(map(repr, PRESETS)))
    if settings.preset == "fast":
        if options or named or not (blend is chosen and isinstance(settings.imputer, str)):
            raise MCRError(
                "The fast preset is a fixed blend with no network. Leave out either it, or "
                f"the {listed(options | named) or 'imputer'}."
            )
        blend.set_params(candidates=FAST, network=None, task_options={"detection_limits": True})
    if settings.detection_limits is not None:
        blend.task_options = {"detection_limits": settings.detection_limits}
    if settings.weight or options.keys() - {"weight", "device"}:
        blend.screen_network = False
    elif blend.screen_network is None:
        blend.screen_network = isinstance(blend.network, str)
    if blend.network is not None:
        chosen = blend.network = create("imputer", blend.network)
    for name, value in options.items():
        if name not in chosen.get_params():
            raise MCRError(
                f"The imputer {settings.imputer!r} has no network, so it takes no {name}. "
                "Leave that out, or choose the imputer 'mcr' or 'blend'."
            )
        if name in ("predictor", "discrepancy", "stopper"):
            create(name, value)  # a misspelt name should fail now, not minutes into the fit
        chosen.set_params(**{name: value})
    shared = {
        name: getattr(settings, name) for name in ("cv", "time_budget", "n_jobs", "random_state")
    }
    given = {name: value for name, value in shared.items() if value is not None}
    if not settings.keep_rows:
        given["keep_rows"] = False
    return blend.set_params(progress=settings.progress, **named, **given)


def _groups(frame: pd.DataFrame, groups: Any) -> tuple[Any, np.ndarray | None]:
    """The column that holds the labels, if one does, and each row's group."""
    if groups is None:
        return None, None
    if np.ndim(groups) == 0:
        check_named(frame, [groups], "to group by")
        return groups, grouping.numbered(frame[groups])
    if len(groups) != len(frame):
        raise MCRError(f"groups has {len(groups)} labels for {len(frame)} rows: give one each.")
    labels = grouping.numbered(groups)
    name = getattr(groups, "name", None)
    is_complete_column = name in frame and frame[name].notna().all()
    if is_complete_column and (grouping.numbered(frame[name]) == labels).all():
        return name, labels
    return _column_with(frame, pd.Series(groups)), labels


def _column_with(frame: pd.DataFrame, labels: pd.Series) -> Any:
    """The column that the labels were taken from, if any. As a category, it would put the groups'
    names in the model.
    """
    if labels.isna().any():
        return None
    wanted = labels.tolist()
    complete = frame.loc[:, frame.notna().all().to_numpy(bool)]
    return next((name for name, series in complete.items() if series.tolist() == wanted), None)


def _choices(settings: Any, schema: Schema) -> tuple[dict[int, list[int]], dict[int, Any]]:
    predictors, imputers = settings.predictors or {}, settings.column_imputers or {}
    for name, given in {"predictors": predictors, "column_imputers": imputers}.items():
        require(isinstance(given, Mapping), name, given, "a dict with a key for each column")
    return {
        schema.index(name, "to predict"): [
            schema.index(other, "to predict from")
            for other in dict.fromkeys(as_names(own))
            if other != name
        ]
        for name, own in predictors.items()
    }, {schema.index(name, "to impute"): create("imputer", own) for name, own in imputers.items()}


def _with_specialists(
    model: TableModel, table: CompactTable, matrix: np.ndarray, rng: np.random.Generator
) -> TableModel:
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
        return model.predictors.get(index, [i for i in range(len(schema.columns)) if i != index])

    for index, column in enumerate(schema.columns):
        if getattr(column, "rare", False):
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


def _limited(
    rules: Rules, blend: BlendImputer, frame: pd.DataFrame, labels: Any, declared: set[Any]
) -> Schema:
    def observed(index: int) -> pd.Series:
        """A group's own value counts once, or the highest would pass for a pile at a limit."""
        series = frame[rules.schema.names[index]]
        return series.groupby(labels).first() if index in rules.constant else series

    schema, inexact = rules.schema, blend.report_.errors > EXACT * blend.report_.baseline_errors
    inexact &= ~is_censored(blend)  # their gaps lie beyond the observed limits
    columns = [
        within_observed_limits(column, observed(index))
        if isinstance(column, NumberColumn) and inexact[start] and column.name not in declared
        else column
        for index, (column, start) in enumerate(zip(schema.columns, schema.starts, strict=True))
    ]
    return replace(schema, columns=columns)


def _signed(schema: Schema, declared: set[Any]) -> Schema:
    """Among thousands of columns, some look bounded by chance. So a wide table infers no limit but
    0, and not even that if it has negative values elsewhere.
    """
    signed = [getattr(column, "low", 0) < 0 for column in schema.columns]
    if np.mean(signed) < SIGNED:
        return schema
    columns = [
        replace(column, low=-math.inf)
        if isinstance(column, NumberColumn) and not column.whole and column.name not in declared
        else column
        for column in schema.columns
    ]
    return replace(schema, columns=columns)
