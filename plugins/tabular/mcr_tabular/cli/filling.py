"""Fill a file of any size, with a new model or a saved one."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import typer

from mcr_core import MCRError, checkpoints, closing_warnings, listed, load
from mcr_tabular.cli.drawing import Drawing as Drawing
from mcr_tabular.cli.hints import time_hint
from mcr_tabular.cli.outputs import Outputs
from mcr_tabular.files import FROM_THE_FIT, GivenCodes
from mcr_tabular.files.markers import DOUBTFUL
from mcr_tabular.files.reading import TableFile
from mcr_tabular.imputer import TableImputer
from mcr_tabular.schema import (
    CategoryColumn,
    Declared,
    NumberColumn,
    Schema,
    check_named,
    level_key,
    without_code_warnings,
)
from mcr_tabular.schema.decisions import flag


class Reading(NamedTuple):
    path: Path
    na: Sequence[str]
    separator: str | None
    decimal: str | None
    sheet: str | None
    encoding: str | None


def fit_and_fill(
    model: TableImputer,
    reading: Reading,
    outputs: Outputs,
    group: str | None,
    save: Path | None,
    resume: Path | None,
    orders: dict[str, list[str]],
) -> None:
    data, left = reading.path, list(model.leave)
    settings = reading, model.get_params() | {"n_jobs": None}, group, orders
    declared = Declared.of(model.kinds, model.not_na)
    file = TableFile(**reading._asdict(), left_columns=left, declared=declared)
    seed = model.random_state or 0
    with closing_warnings() as so_far, outputs.open(file, seed, group, settings) as to:
        scan = to.scan
        if not (save or outputs.drawing.count or outputs.report or scan.gaps.any()):
            Schema.infer(scan.sample.frame, left, declared)  # warns of codes such as -200
            with to.writer(outputs.path) as writer:
                for part in scan.parts:
                    writer.write(part, part.frame)
            to.finish()
            typer.echo(f"{data} has no gaps, so {outputs.path} has the same values.")
            return

        def fit() -> TableImputer:
            rows = scan.n_rows if group is None else scan.census.size
            typer.echo(f"Learning from {rows:,} rows...", err=True)
            with checkpoints(resume), without_code_warnings():
                sample = replace(scan.sample, frame=_ordered(scan.sample.frame, orders))
                model.fit(sample, groups=group)
            model.gap_codes_ = file.codes.for_new_data(model.schema_, sample.frame)
            model.gap_codes_ += file.markers.for_new_data()
            return model

        model = to.fit_once(fit)
        if save:
            model.save(save)
            typer.echo(model.sharing_note(save))
        outputs.write(model, to, so_far)
        if hint := time_hint(model.schema_, scan):
            typer.echo(hint)


def apply_model(
    model: Path, reading: Reading, outputs: Outputs, not_na: dict[str, list[str]]
) -> None:
    if not isinstance(imputer := load(model), TableImputer):
        raise MCRError(f"{model} is no model of a table. Make one with `mcr impute --save`.")
    if outputs.drawing.count or outputs.report:
        imputer.blend_.check_rows("Draws" if outputs.drawing.count else "Reports")
    schema = imputer.schema_
    file = TableFile(
        **reading._asdict(),
        # In a few rows, a category can look like a number and a float like an integer.
        text_columns=[
            c.name for c in schema.columns if isinstance(c, CategoryColumn) and c.is_text
        ],
        left_columns=list(schema.passed),
        declared=schema.as_declared(imputer.not_na or {}, not_na, _marker_levels(schema, reading)),
        saved_na=getattr(imputer, "gap_codes_", ()),
    )
    rules = replace(imputer.model_.rules, schema=schema.with_real_values(file.declared))
    imputer.model_ = replace(imputer.model_, rules=rules)
    settings = reading, not_na
    with closing_warnings() as so_far, outputs.open(file, 0, None, settings, model) as to:
        scan = to.scan
        scan.parts.types |= {
            name: float
            for column, name in zip(schema.columns, schema.match(scan.last.frame), strict=True)
            if isinstance(column, NumberColumn) and not column.whole and scan.gaps[name]
            if pd.api.types.is_integer_dtype(scan.last.frame[name])
        }
        typer.echo(FROM_THE_FIT)
        outputs.write(imputer, to, so_far)


def _marker_levels(schema: Schema, reading: Reading) -> dict[Any, list[str]]:
    """Where the fit had a level such as NA, so have new files, unless --na now says otherwise."""
    codes = GivenCodes(reading.na)
    return {
        column.name: list(DOUBTFUL.intersection(column.all_levels) - set(codes.words(column.name)))
        for column in schema.columns
        if isinstance(column, CategoryColumn)
    }


def _ordered(frame: pd.DataFrame, orders: dict[str, list[str]]) -> pd.DataFrame:
    check_named(frame, orders, "to order")
    frame = frame.copy(deep=False)
    for name, levels in orders.items():
        places = {level_key(level): place for place, level in enumerate(levels)}
        values = frame[name].dropna().unique()
        if unlisted := [value for value in values if level_key(value) not in places]:
            raise MCRError(
                f"--ordered leaves out {listed(unlisted)}, of {name!r}. List every level, or pass "
                f"{flag('--na', name, unlisted[0])} for one that marks a gap."
            )
        ranked = sorted(values, key=lambda value: places[level_key(value)])
        frame[name] = pd.Categorical(frame[name], ranked, ordered=True)
    return frame
