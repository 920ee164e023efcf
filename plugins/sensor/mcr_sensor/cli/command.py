"""The flags of `mcr sensor`. `--help` must stay quick."""

from pathlib import Path
from typing import Annotated, Any

import typer

from mcr_core import MCRError, cluster, location, options as shared
from mcr_tabular import options


def _recording(text: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel="The recording", **settings)


def _flag(name: str, text: str) -> Any:
    return typer.Option(name, help=text)


def sensor(
    data: Annotated[
        Path,
        typer.Argument(
            parser=location, metavar="DATA", help="A table, as for `mcr impute`, or an HDF5 file."
        ),
    ],
    output: options.Output,
    overwrite: shared.Overwrite = False,
    sensor: Annotated[
        list[str] | None,
        _recording(
            "A sensor's columns or datasets, such as 'acc=acc_*' or 'air=T,RH'. Repeatable. By "
            "default, columns whose names start alike are one sensor, as is each dataset.",
            metavar="NAME=COLUMNS",
        ),
    ] = None,
    time: Annotated[
        list[str] | None,
        _recording(
            "The column of times; by default one of dates. Repeat it for a date and a time."
        ),
    ] = None,
    time_format: Annotated[str | None, _recording("Such as '%d/%m/%Y %H:%M'.")] = None,
    time_zone: Annotated[str | None, _recording("Of local times, such as 'Europe/Paris'.")] = None,
    in_order: Annotated[
        bool, _recording("There is no time column, but rows are evenly spaced.", "--in-order")
    ] = False,
    group: Annotated[
        list[str] | None,
        _recording("A column of subjects to hold out whole. More tell their recordings apart."),
    ] = None,
    pivot: Annotated[
        list[str] | None,
        _recording("In a long table, a column that names the device or the variable. Repeatable."),
    ] = None,
    angle: Annotated[
        list[str] | None, _recording("A column of directions in degrees. Repeatable.")
    ] = None,
    meter: Annotated[
        list[str] | None, _recording("A column of running totals that may be reset. Repeatable.")
    ] = None,
    restore_rows: Annotated[
        bool, _flag("--restore-rows", "Add and fill a row for each absent time.")
    ] = False,
    max_gap: Annotated[
        str | None, typer.Option(help="Leave longer gaps empty: steps, or a duration such as 6h.")
    ] = None,
    live: Annotated[bool, _flag("--live", "Fill each row from itself and the past alone.")] = False,
    save: shared.Save = None,
    model: shared.Model = None,
    mark: Annotated[bool, _flag("--mark", "Add columns that mark the fills.")] = False,
    intervals: Annotated[bool, _flag("--intervals", "Add lower and upper limits.")] = False,
    coverage: shared.Coverage = 0.9,
    draws: shared.Draws = 0,
    embedding: Annotated[bool, _flag("--embedding", "Add each row's fused embedding.")] = False,
    plot: Annotated[
        Path | None, typer.Option(help="Draw the longest gaps and the stand-ins: PNG, PDF or SVG.")
    ] = None,
    na: options.Na = None,
    not_na: options.NotNa = None,
    kinds: options.Kinds = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    sheet: options.Sheet = None,
    encoding: options.Encoding = None,
    leave: options.Leave = None,
    candidates: shared.Candidates = None,
    predictor: shared.Part = None,
    discrepancy: shared.Part = None,
    stopper: shared.Part = None,
    weight: shared.Weight = None,
    device: shared.Device = None,
    time_budget: shared.TimeBudget = None,
    jobs: shared.Jobs = None,
    checkpoints: shared.Checkpoints = None,
    seed: shared.Seed = 0,
    scheduler: shared.Scheduler = None,
    workers: shared.Workers = None,
) -> None:
    """Restore dead sensors from the others and from time, and say what error to expect."""
    from mcr_sensor.cli import filling, hdf5

    request = filling.Request(
        output,
        mark,
        intervals,
        coverage,
        draws,
        embedding,
        plot,
        restore_rows,
        bool(scheduler or workers),
    )
    request.check(data)
    if in_order and time:
        raise MCRError("Give --time or --in-order, not both.")
    if hdf5.is_hdf5(data):
        time, group, leave, angle, meter = map(_dataset_names, (time, group, leave, angle, meter))
        if pivot or restore_rows:
            raise MCRError("--pivot and --restore-rows are for tables. Export the file to Parquet.")
    settings = {
        "sensors": _parse_sensors(sensor or []) or None,
        "time": time or in_order or None,
        "time_format": time_format,
        "time_zone": time_zone,
        "pivot": pivot or None,
        "angles": angle or None,
        "meters": meter or None,
        "max_gap": max_gap,
        "live": live or None,
        "groups": group or None,
        "leave": leave or None,
        "candidates": candidates or None,
        "predictor": predictor,
        "discrepancy": discrepancy,
        "stopper": stopper,
        "weight": weight,
        "device": device,
        "time_budget": time_budget,
        "n_jobs": jobs,
        **options.parse_declared(kinds, not_na),
    }
    given: dict[str, Any] = {name: value for name, value in settings.items() if value is not None}
    if model and (save or checkpoints or given.keys() - {"leave", "max_gap"}):
        raise MCRError(
            "A saved model knows its sensors, times, groups, kinds and network. With --model, "
            "leave out --save, --checkpoints and the options that set those."
        )
    fusion = (
        filling.load_model(model) if model else filling.SensorFusion(**given, random_state=seed)
    )
    if max_gap is not None:
        fusion.set_params(max_gap=max_gap)
    reading = filling.Reading(data, na or [], separator, decimal, sheet, encoding, leave or [])
    claim = request.claim(data, overwrite, model=model, save=save, checkpoints=checkpoints)
    with claim, cluster(scheduler, workers):
        filling.fill(fusion, reading, request, save, checkpoints, model)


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
