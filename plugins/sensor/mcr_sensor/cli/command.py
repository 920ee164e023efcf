"""The flags of `mcr sensor`. The work is imported on use, so that `--help` stays quick."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from mcr_core import MCRError, location, options as shared
from mcr_tabular import options

_recording = partial(Option, rich_help_panel="The recording")


@dataclass(frozen=True)
class RecordingFlags:
    """What the columns of a recording mean."""

    sensor: Annotated[
        list[str] | None,
        _recording(
            metavar="NAME=COLUMNS",
            help="A sensor's columns or datasets, such as 'acc=acc_*' or 'air=T,RH'. Repeatable. "
            "By default, columns whose names start alike are one sensor, as is each dataset.",
        ),
    ] = None
    time: Annotated[
        list[str] | None,
        _recording(
            help="The column of times; by default one of dates. Repeat it for a date and a time."
        ),
    ] = None
    time_format: Annotated[str | None, _recording(help="Such as '%d/%m/%Y %H:%M'.")] = None
    time_zone: Annotated[
        str | None, _recording(help="The zone of local times, such as 'Europe/Paris'.")
    ] = None
    in_order: Annotated[
        bool, _recording("--in-order", help="There is no time column, but rows are evenly spaced.")
    ] = False
    group: Annotated[
        list[str] | None,
        _recording(
            help="A column of subjects, each of which is held out whole. Repeat it with the "
            "columns that tell a subject's recordings apart."
        ),
    ] = None
    pivot: Annotated[
        list[str] | None,
        _recording(
            help="In a long table, a column that names the device or the variable. Repeatable."
        ),
    ] = None
    angle: Annotated[
        list[str] | None, _recording(help="A column of directions in degrees. Repeatable.")
    ] = None
    meter: Annotated[
        list[str] | None,
        _recording(help="A column of running totals that may be reset. Repeatable."),
    ] = None
    bounds: Annotated[
        list[str] | None,
        _recording(
            metavar="COLUMN=LOW:HIGH",
            help="The possible values of a column or a pattern, such as 'RH*=0:100'. Repeatable.",
        ),
    ] = None
    coordinates: Annotated[
        Path | None,
        _recording(
            help="A table of each station's name, latitude and longitude. A station whose column "
            "is empty is estimated from the others."
        ),
    ] = None

    def settings(self) -> dict[str, Any]:
        """The keyword arguments of `SensorFusion` that were given."""
        if self.in_order and self.time:
            raise MCRError("Give --time or --in-order, not both.")
        return shared.given(
            sensors=_parse_sensors(self.sensor or []) or None,
            time=self.time or self.in_order or None,
            time_format=self.time_format,
            time_zone=self.time_zone,
            groups=self.group or None,
            pivot=self.pivot or None,
            angles=self.angle or None,
            meters=self.meter or None,
            bounds=options.parse_bounds(self.bounds or []) or None,
            coordinates=_read_coordinates(self.coordinates) if self.coordinates else None,
        )

    def for_hdf5(self) -> "RecordingFlags":
        return replace(
            self,
            time=_dataset_names(self.time),
            group=_dataset_names(self.group),
            angle=_dataset_names(self.angle),
            meter=_dataset_names(self.meter),
        )


@shared.expand_groups(without=["critic"])
def sensor(
    data: Annotated[
        Path,
        Argument(
            parser=location, metavar="DATA", help="A table, as for `mcr impute`, or HDF5 or netCDF."
        ),
    ],
    output: options.Output,
    *,
    job: shared.JobFlags,
    recording: RecordingFlags,
    restore_rows: Annotated[
        bool, Option("--restore-rows", help="Add and fill a row for each absent time.")
    ] = False,
    max_gap: Annotated[
        str | None, Option(help="Leave longer gaps empty: steps, or a duration such as 6h.")
    ] = None,
    live: Annotated[
        bool, Option("--live", help="Fill each row from itself and the past alone.")
    ] = False,
    mark: Annotated[bool, Option("--mark", help="Add columns that mark the fills.")] = False,
    replace_suspects: Annotated[
        bool,
        Option(
            "--replace-suspects",
            help="Fill stuck, spiking and impossible readings too, and add columns that flag them.",
        ),
    ] = False,
    totals: Annotated[
        Path | None, Option(help="Write each period's sums and means, with limits, to this CSV.")
    ] = None,
    period: Annotated[str, Option(help="Of the totals, such as D, W, MS, YS or 6h.")] = "D",
    embedding: Annotated[
        bool, Option("--embedding", help="Add columns that sum up all of a row's sensors.")
    ] = False,
    plot: Annotated[
        Path | None,
        Option(help="Plot the longest gaps, and which sensors predict which: PNG, PDF or SVG."),
    ] = None,
    reading: options.ReadingFlags,
    leave: options.Leave = None,
    network: shared.NetworkFlags,
) -> None:
    """Restore dead sensors from the others and from time, and say what error to expect."""
    from mcr_sensor.cli.archives import ArchiveJob
    from mcr_sensor.cli.arrays import SUFFIXES, holds_arrays
    from mcr_sensor.cli.columns import AddedColumns
    from mcr_sensor.cli.folders import FolderJob
    from mcr_sensor.cli.job import SensorRequest
    from mcr_sensor.cli.tables import WholeTableJob
    from mcr_sensor.fusion import SensorFusion
    from mcr_tabular.files import is_folder

    if holds_arrays(data) != holds_arrays(output):
        suffixes = ", ".join(SUFFIXES)
        raise MCRError(f"Either both the input and the output end in {suffixes}, or neither.")
    if (data.suffix.lower() == ".nc") != (output.suffix.lower() == ".nc"):
        raise MCRError("The output is a copy of the input, so both or neither must end in .nc.")
    if holds_arrays(data):
        if recording.pivot or restore_rows:
            raise MCRError("--pivot and --restore-rows are for tables. Export the file to Parquet.")
        recording = recording.for_hdf5()
        leave = _dataset_names(leave)
    settings = recording.settings() | network.settings() | reading.settings()
    job.refuse_with_model(settings, live)
    model = SensorFusion(**settings, leave=leave or (), live=live, max_gap=max_gap)
    added = AddedColumns(mark, job.intervals, job.coverage, embedding)
    request = SensorRequest(
        output, reading, added, restore_rows, plot, replace_suspects, totals, period
    )
    if is_folder(output, job.on_cluster):
        FolderJob(model, data, job, request).run()
    elif job.on_cluster:
        raise MCRError("A cluster writes a folder of Parquet. Give the output no suffix.")
    elif holds_arrays(data):
        ArchiveJob(model, data, job, request).run()
    else:
        WholeTableJob(model, data, job, request).run()


def _read_coordinates(path: Path) -> dict[str, dict[str, float]]:
    """The first column names the stations."""
    from mcr_tabular.files import TableFile, whole_table

    first = whole_table(TableFile(path)).frame.columns[0]
    table = whole_table(TableFile(path, left_columns=[first])).frame.astype({first: str})
    if table[first].duplicated().any():
        raise MCRError(f"The first column of {path} must name each station once.")
    return table.set_index(first).to_dict("index")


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
