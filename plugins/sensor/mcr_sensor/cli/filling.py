"""Fill a table or an HDF5 file, with a new model or a saved one."""

from pathlib import Path
from typing import NamedTuple

import pandas as pd
import typer

from mcr_core import (
    MCRError,
    checkpoints,
    closing_warnings,
    generator,
    listed,
    load,
    local_copy,
)
from mcr_sensor.cli import folders, hdf5, tables
from mcr_sensor.cli.outputs import Request
from mcr_sensor.data.timeline import Timeline
from mcr_sensor.fusion import SensorFusion
from mcr_tabular.files import FROM_THE_FIT, GivenCodes, TableFile, whole_table
from mcr_tabular.schema import Declared, NumberColumn, as_names


class Reading(NamedTuple):
    path: Path
    na: list[str]
    separator: str | None
    decimal: str | None
    sheet: str | None
    encoding: str | None
    leave: list[str]


def fill(
    fusion: SensorFusion,
    reading: Reading,
    request: Request,
    save: Path | None,
    resume: Path | None,
    model: Path | None,
) -> None:
    data, na, separator, decimal, sheet, encoding, leave = reading
    fitted = hasattr(fusion, "sensors_")
    labels = Timeline.of(fusion.time, fusion.groups, None).columns
    left = [*labels, *as_names(fusion.pivot), *as_names(fusion.leave), *leave]
    declared = Declared.of(fusion.kinds, fusion.not_na)
    if fitted and not fusion.pivot_:
        declared = fusion.schema_.as_declared(declared.not_na)
    saved = getattr(fusion, "gap_codes_", ())
    file = TableFile(data, na, separator, decimal, sheet, (), left, encoding, declared, saved)
    fusion.gap_codes_ = [*saved, *na]
    with closing_warnings(), checkpoints(resume):
        if request.is_folder:
            folder = folders.Folder.of(file)
            fusion = folders.fill_folder(fusion, folder, request, save, model)
        elif hdf5.is_hdf5(data):
            with local_copy(data) as local:
                _fill_archive(fusion, local, labels, left, file.codes, request, save)
        else:
            table = tables.with_index(whole_table(file), left)
            request.check_table(table)
            frame = table.frame
            if not fitted:
                tables.choose_time(fusion, frame)
            if request.restore_rows:
                count, (table, frame) = len(frame), tables.with_restored_rows(fusion, table)
                typer.echo(f"Restored {len(frame) - count:,} absent rows.")
            if not fitted:
                _fit(fusion, frame, file.codes, save)
            request.write_table(fusion, table, _with_floats(fusion, frame))
        if fitted:
            typer.echo(FROM_THE_FIT)
        typer.echo(fusion.summary())


def _fill_archive(
    fusion: SensorFusion,
    data: Path,
    labels: list[str],
    left: list[str],
    codes: GivenCodes,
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
            archive = hdf5.Archive.of(found, readings, labels, codes)
        else:
            sensors = hdf5.choose_sensors(found, fusion.sensors or {}, left)
            readings = [name for names in sensors.values() for name in names]
            archive = hdf5.Archive.of(found, readings, labels, codes)
            columns = {s: [c for n in names for c in channels[n]] for s, names in sensors.items()}
            fusion.set_params(sensors=columns, leave=())
            _fit(fusion, archive.excerpt(generator(fusion.random_state)), codes, save)
        request.write_archive(fusion, archive, data)


def _fit(fusion: SensorFusion, frame: pd.DataFrame, codes: GivenCodes, save: Path | None) -> None:
    tables.fit(fusion, frame, codes)
    if save:
        fusion.save(save)
        typer.echo(fusion.sharing_note(save))


def load_model(path: Path) -> SensorFusion:
    if not isinstance(fusion := load(path), SensorFusion):
        raise MCRError(f"{path} is no model of sensors. Make one with `mcr sensor --save`.")
    return fusion


def _with_floats(fusion: SensorFusion, frame: pd.DataFrame) -> pd.DataFrame:
    """In a few rows, a channel of floats can look like one of integers."""
    if fusion.pivot_:
        return frame
    pairs = zip(fusion.schema_.columns, fusion.schema_.match(frame), strict=True)
    floats = [n for column, n in pairs if isinstance(column, NumberColumn) and not column.whole]
    integers = [n for n in floats if pd.api.types.is_integer_dtype(frame[n]) and frame[n].hasnans]
    return frame.astype(dict.fromkeys(integers, float))
