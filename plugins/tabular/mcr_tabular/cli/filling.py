"""Fill a file of any size, with a new model or a saved one."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import typer

from mcr_core import MCRError, checkpoints, closing_warnings, listed, load
from mcr_tabular.cli.drawing import Drawing as Drawing
from mcr_tabular.cli.hints import time_hint
from mcr_tabular.cli.outputs import Outputs
from mcr_tabular.files import FROM_THE_FIT
from mcr_tabular.files.reading import TableFile
from mcr_tabular.imputer import TableImputer
from mcr_tabular.schema import CategoryColumn, NumberColumn, Schema, check_named, level_key


class Reading(NamedTuple):
    path: Path
    na: Sequence[str]
    separator: str | None
    decimal: str | None
    sheet: str | None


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
    file, seed = TableFile(*reading, (), left), model.random_state or 0
    with closing_warnings() as so_far, outputs.open(file, seed, group, settings) as to:
        scan = to.scan
        if not (save or outputs.drawing.count or outputs.report or scan.gaps.any()):
            Schema.infer(scan.sample.frame, left)  # warns of codes such as -200
            with to.writer(outputs.path) as writer:
                for part in scan.parts:
                    writer.write(part, part.frame)
            to.finish()
            typer.echo(f"{data} has no gaps, so {outputs.path} has the same values.")
            return

        def fit() -> TableImputer:
            rows = scan.n_rows if group is None else scan.census.size
            typer.echo(f"Learning from {rows:,} rows...", err=True)
            with checkpoints(resume):
                sample = replace(scan.sample, frame=_ordered(scan.sample.frame, orders))
                model.fit(sample, groups=group)
            model.gap_codes_ = list(reading.na)
            return model

        model = to.fit_once(fit)
        if save:
            model.save(save)
        outputs.write(model, to, so_far)
        if hint := time_hint(model.schema_, scan):
            typer.echo(hint)


def apply_model(model: Path, reading: Reading, outputs: Outputs) -> None:
    if not isinstance(imputer := load(model), TableImputer):
        raise MCRError(f"{model} is no model of a table. Make one with `mcr impute --save`.")
    schema, left = imputer.schema_, list(imputer.schema_.passed)
    # In a few rows, a category can look like a number and a float like an integer.
    texts = [c.name for c in schema.columns if isinstance(c, CategoryColumn) and c.is_text]
    codes = [*getattr(imputer, "gap_codes_", ()), *reading.na]
    file = TableFile(*reading._replace(na=codes), texts, left)
    with closing_warnings() as so_far, outputs.open(file, 0, None, reading, model) as to:
        scan = to.scan
        scan.parts.types |= {
            name: float
            for column, name in zip(schema.columns, schema.match(scan.last.frame), strict=True)
            if isinstance(column, NumberColumn) and not column.whole and scan.gaps[name]
            if pd.api.types.is_integer_dtype(scan.last.frame[name])
        }
        typer.echo(FROM_THE_FIT)
        outputs.write(imputer, to, so_far)


def _ordered(frame: pd.DataFrame, orders: dict[str, list[str]]) -> pd.DataFrame:
    check_named(frame, orders, "to order")
    frame = frame.copy(deep=False)
    for name, levels in orders.items():
        places = {level_key(level): place for place, level in enumerate(levels)}
        values = frame[name].dropna().unique()
        if unlisted := [value for value in values if level_key(value) not in places]:
            raise MCRError(
                f"--ordered leaves out {listed(unlisted)}, of {name!r}. List every level."
            )
        ranked = sorted(values, key=lambda value: places[level_key(value)])
        frame[name] = pd.Categorical(frame[name], ranked, ordered=True)
    return frame
