"""`mcr sensor`."""

from pathlib import Path
from typing import Annotated, Any

import pandas as pd
import typer

from mcr_core import (
    MCRError,
    checkpoints as resumable,
    closing_warnings,
    generator,
    listed,
    load,
    options as shared,
)
from mcr_sensor.cli import hdf5
from mcr_sensor.cli.outputs import Request
from mcr_sensor.data.timeline import Timeline
from mcr_sensor.fusion import SensorFusion
from mcr_tabular import options
from mcr_tabular.cli.filling import FROM_THE_FIT
from mcr_tabular.files import read_whole
from mcr_tabular.schema import NumberColumn, as_names


def _recording(text: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel="The recording", **settings)


def _flag(name: str, text: str) -> Any:
    return typer.Option(name, help=text)


def sensor(
    data: Annotated[Path, typer.Argument(help="CSV or TSV (gzipped too), Parquet, Excel or HDF5.")],
    output: options.Output,
    sensor: Annotated[
        list[str] | None,
        _recording(
            "A sensor's columns or datasets, such as 'acc=acc_*' or 'air=T,RH'. Repeatable. By "
            "default, columns whose names start alike are one sensor, as is each dataset.",
            metavar="NAME=COLUMNS",
        ),
    ] = None,
    time: Annotated[
        list[str] | None, _recording("The column of times. Repeat it for a date and a time.")
    ] = None,
    time_format: Annotated[str | None, _recording("Such as '%d/%m/%Y %H:%M'.")] = None,
    in_order: Annotated[
        bool, _recording("There is no time column, but rows are evenly spaced.", "--in-order")
    ] = False,
    group: Annotated[
        list[str] | None,
        _recording("A column of subjects to hold out whole. More tell their recordings apart."),
    ] = None,
    save: Annotated[Path | None, typer.Option(help="Also save the model.")] = None,
    model: Annotated[Path | None, typer.Option(help="Fill with a saved model; fit none.")] = None,
    mark: Annotated[bool, _flag("--mark", "Add columns that mark the fills.")] = False,
    intervals: Annotated[bool, _flag("--intervals", "Add lower and upper limits.")] = False,
    coverage: shared.Coverage = 0.9,
    draws: shared.Draws = 0,
    embedding: Annotated[bool, _flag("--embedding", "Add each row's fused embedding.")] = False,
    plot: Annotated[
        Path | None, typer.Option(help="Draw fills and stand-ins: PNG, PDF or SVG.")
    ] = None,
    na: options.Na = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    sheet: options.Sheet = None,
    leave: options.Leave = None,
    predictor: shared.Part = None,
    discrepancy: shared.Part = None,
    stopper: shared.Part = None,
    weight: shared.Weight = None,
    device: shared.Device = None,
    time_budget: shared.TimeBudget = None,
    checkpoints: shared.Checkpoints = None,
    seed: shared.Seed = 0,
) -> None:
    """Restore dead sensors from the others and from time, and say what error to expect."""
    request = Request(output, mark, intervals, coverage, draws, embedding, plot)
    request.check(data, model or save)
    if in_order and time:
        raise MCRError("Give --time or --in-order, not both.")
    if hdf5.is_hdf5(data):
        time, group, leave = map(_dataset_names, (time, group, leave))
    settings = {
        "sensors": _parse_sensors(sensor or []) or None,
        "time": time or in_order or None,
        "time_format": time_format,
        "groups": group or None,
        "leave": leave or None,
        "predictor": predictor,
        "discrepancy": discrepancy,
        "stopper": stopper,
        "weight": weight,
        "device": device,
        "time_budget": time_budget,
    }
    given: dict[str, Any] = {name: value for name, value in settings.items() if value is not None}
    if model and (save or checkpoints or given.keys() - {"leave"}):
        raise MCRError(
            "A saved model knows its sensors, times, groups and network. With --model, leave out "
            "--save, --checkpoints and the options that set those."
        )
    fusion = _load(model) if model else SensorFusion(**given, random_state=seed)
    fusion.gap_codes_ = codes = [*getattr(fusion, "gap_codes_", ()), *(na or ())]
    labels = Timeline.of(fusion.time, fusion.groups, None).columns
    left = [*labels, *as_names(fusion.leave), *(leave or ())]
    with closing_warnings(), resumable(checkpoints):
        if hdf5.is_hdf5(data):
            _fill_archive(fusion, data, labels, left, codes, request, save)
        else:
            table = read_whole(data, codes, separator, decimal, sheet, left)
            request.check_table(table)
            if not model:
                _fit(fusion, table.frame, save)
            request.write_table(fusion, table, _with_floats(fusion, table.frame))
        if model:
            typer.echo(FROM_THE_FIT)
        typer.echo(fusion.summary())


def _fill_archive(
    fusion: SensorFusion,
    data: Path,
    labels: list[str],
    left: list[str],
    na: list[str],
    request: Request,
    save: Path | None,
) -> None:
    with hdf5.open_file(data) as file:
        request.check_archive(file)
        found = hdf5.datasets(file)
        channels = {name: hdf5.channel_names(name, dataset) for name, dataset in found.items()}
        if hasattr(fusion, "sensors_"):
            known = set(fusion.errors_.index)
            if not (readings := [name for name in found if known & set(channels[name])]):
                raise MCRError(
                    f"The model reads the channels {listed(fusion.errors_.index)}, and the file "
                    f"has the datasets {listed(found)}. Give each channel a dataset of its name."
                )
            archive = hdf5.Archive.of(found, readings, labels, na)
        else:
            sensors = hdf5.choose_sensors(found, fusion.sensors or {}, left)
            readings = [name for names in sensors.values() for name in names]
            archive = hdf5.Archive.of(found, readings, labels, na)
            columns = {s: [c for n in names for c in channels[n]] for s, names in sensors.items()}
            fusion.set_params(sensors=columns, leave=())
            _fit(fusion, archive.excerpt(generator(fusion.random_state)), save)
        request.write_archive(fusion, archive, data)


def _fit(fusion: SensorFusion, frame: pd.DataFrame, save: Path | None) -> None:
    typer.echo(f"Learning from {len(frame):,} rows...", err=True)
    fusion.fit(frame)
    if save:
        fusion.save(save)


def _load(path: Path) -> SensorFusion:
    if not isinstance(fusion := load(path), SensorFusion):
        raise MCRError(f"{path} is no model of sensors. Make one with `mcr sensor --save`.")
    return fusion


def _with_floats(fusion: SensorFusion, frame: pd.DataFrame) -> pd.DataFrame:
    """In a few rows, a channel of floats can look like one of integers."""
    pairs = zip(fusion.schema_.columns, fusion.schema_.match(frame), strict=True)
    floats = [n for column, n in pairs if isinstance(column, NumberColumn) and not column.whole]
    integers = [n for n in floats if pd.api.types.is_integer_dtype(frame[n]) and frame[n].hasnans]
    return frame.astype(dict.fromkeys(integers, float))


def _dataset_names(paths: list[str] | None) -> list[str]:
    return [path.lstrip("/") for path in paths or ()]


def _parse_sensors(texts: list[str]) -> dict[str, list[str]]:
    sensors: dict[str, list[str]] = {}
    for text in texts:
        name, equals, columns = text.partition("=")
        parts = [part.strip() for part in (columns if equals else text).split(",")]
        if not (name.strip() and all(parts)):
            raise MCRError(
                f"--sensor takes NAME=COLUMNS, such as 'acc=acc_*' or 'air=T,RH', not {text!r}."
            )
        sensors.setdefault(name.strip(), []).extend(parts)
    return sensors
