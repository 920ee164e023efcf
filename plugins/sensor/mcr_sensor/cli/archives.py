"""Fill an HDF5 or netCDF file into a copy of it, a chunk of rows at a time."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import typer

from mcr_core import MCRError, Runner, atomic_path, generator, listed, local_copy, progress_bar
from mcr_sensor.cli import hdf5
from mcr_sensor.cli.arrays import Array, ArrayFile
from mcr_sensor.cli.job import SensorJob
from mcr_sensor.data.date_parts import find_parts
from mcr_sensor.fusion import SensorFusion
from mcr_tabular.schema import as_names

ADDED = "mcr"  # the group that a file's extra arrays go in


class ArchiveJob(SensorJob):
    """An open HDF5 file cannot be sent to workers, so all its chunks are filled here."""

    def read(self) -> None:
        super().read()
        self.source = self.resources.enter_context(local_copy(self.data))
        file = self.resources.enter_context(hdf5.open_file(self.source, self.data))
        found = file.arrays
        taken = [name for name in found if name.startswith((f"{ADDED}/", f"{ADDED}_"))]
        added = self.request.added
        if (added.mark or added.intervals or added.embedding) and taken:
            raise MCRError(f"The file has /{taken[0]}, which would be added again. Rename it.")
        if file.time and not (self.flags.model or self.model.time):
            self.model.set_params(time=[file.time])
            self.labels.append(file.time)
            typer.echo(f"Note: The time is read from {file.time}. --time changes that.", err=True)
        readings = self._known_datasets(found) if self.flags.model else self._choose_sensors(found)
        self.archive = hdf5.Archive.of(found, readings, self.labels, self.file.codes)
        if self.flags.model:  # It may have been fitted to the times as they are stored.
            self.archive = replace(self.archive, as_dates=self.model.timeline_.dated)
        self.units = {
            channel: found[name].unit
            for name in readings
            for channel in hdf5.channel_names(name, found[name])
        }
        if self.request.totals and len(self.archive) > self.archive.chunk_rows:
            raise MCRError(
                f"--totals takes up to {self.archive.chunk_rows:,} rows of this file. Export it to "
                "Parquet, or cut it into periods."
            )

    def fit(self) -> SensorFusion:
        return self.fit_to(self.archive.excerpt(generator(self.model.random_state)))

    def write(self, runner: Runner) -> list[str]:
        model = self.model
        archive = self.archive
        for number, path in enumerate(self.draws):
            seeds = np.random.default_rng([model.seed_, number])
            with self._copy(path) as copy:
                for rows, frame in self._chunks(f"Draw {number + 1}"):
                    frame, _ = self.without_suspects(frame)
                    [draw] = model.sample(frame, 1, random_state=int(seeds.integers(2**31)))
                    archive.fill(copy, rows, frame, draw)
        counts: list[int] = []
        shown = pd.DataFrame()
        with self._copy(self.output) as copy:
            for rows, frame in self._chunks("Filling"):
                frame, suspects = self.without_suspects(frame)
                start = rows.start - frame.index[0]  # after the margin
                filled = self.fill(frame, slice(start, start + rows.stop - rows.start))
                count = archive.fill(copy, rows, frame, filled)
                if count > max(counts, default=-1):
                    shown = frame
                counts.append(count)
                for name, like, values in self._added(rows, frame, filled, suspects):
                    copy.add(name, like, rows, values)
        return self.finish(sum(counts), shown)

    def _known_datasets(self, found: dict[str, Array]) -> list[str]:
        """The datasets that hold a saved model's channels."""
        known = self.model.errors_.index
        readings = [
            name for name in found if known.isin(hdf5.channel_names(name, found[name])).any()
        ]
        if not readings:
            raise MCRError(
                f"The model reads the channels {listed(known)}, and the file has the datasets "
                f"{listed(found)}. Give each channel a dataset of its name."
            )
        return readings

    def _choose_sensors(self, found: dict[str, Array]) -> list[str]:
        """Give a new model its sensors' channels, and return the datasets that hold them."""
        asked = {name: as_names(given) for name, given in (self.model.sensors or {}).items()}
        reserved = list(self.file.left_columns)
        if self.model.time and not asked:  # The year, the day and the hour only repeat the time.
            parts = find_parts(name for name in found if name not in self.labels)
            reserved += map(str, parts.values())
        sensors = hdf5.choose_sensors(found, asked, reserved)
        channels = {
            sensor: [channel for name in names for channel in hdf5.channel_names(name, found[name])]
            for sensor, names in sensors.items()
        }
        self.model.set_params(sensors=channels, leave=())
        return [name for names in sensors.values() for name in names]

    def _added(
        self, rows: slice, frame: pd.DataFrame, filled: pd.DataFrame, suspects: pd.DataFrame | None
    ) -> Iterator[tuple[str, str, np.ndarray]]:
        """The path of each extra array, the array that it is like, and these rows of it."""
        added = self.request.added
        frames = {} if suspects is None else {"suspect": suspects.notna()}
        if added.mark:
            frames["filled"] = frame.isna() & filled.notna()
        if added.intervals:
            lower, upper = self.model.predict_interval(frame, added.coverage)
            frames["lower"] = lower.where(frame.isna())
            frames["upper"] = upper.where(frame.isna())
        for kind, extra in frames.items():
            for name, values in self.archive.arrays(extra, rows).items():
                yield f"{ADDED}/{kind}/{name}", name, values
        if added.embedding:
            embedding = self.model.embed(frame).loc[rows.start : rows.stop - 1]
            like = next(iter(self.archive.readings))
            yield f"{ADDED}/embedding", like, embedding.to_numpy(np.float32)

    @contextmanager
    def _copy(self, path: Path) -> Iterator[ArrayFile]:
        with atomic_path(path) as scratch:
            shutil.copyfile(self.source, scratch)
            with hdf5.open_file(scratch, self.data, "r+") as copy:
                yield copy

    def _chunks(self, description: str) -> Iterator[tuple[slice, pd.DataFrame]]:
        with progress_bar(len(self.archive), True) as show:
            for rows, frame in self.archive.chunks():
                show(rows.start, description)
                yield rows, frame
