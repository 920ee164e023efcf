"""Write what `mcr sensor` was asked for, into a table or an HDF5 file."""

import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
import typer

from mcr_core import MCRError, OutputClaim, atomic_path, draw_paths, listed, progress_bar
from mcr_sensor.cli.hdf5 import SUFFIXES, Archive, is_hdf5
from mcr_sensor.fusion import SensorFusion
from mcr_tabular.files import FolderWriter, Table, check_output, is_folder, write_table

PICTURES = (".png", ".pdf", ".svg")
ADDED = "mcr"  # the group that an HDF5 file's extra datasets go in


@dataclass(frozen=True)
class Request:
    path: Path
    mark: bool
    intervals: bool
    coverage: float
    draws: int
    embedding: bool
    plot: Path | None
    restore_rows: bool
    on_cluster: bool

    @property
    def draw_paths(self) -> list[Path]:
        return draw_paths(self.path, self.draws)

    @property
    def is_folder(self) -> bool:
        return is_folder(self.path, self.on_cluster)

    def check(self, data: Path) -> None:
        """Refuse now the options that would fail after minutes of fitting."""
        if is_hdf5(data) != is_hdf5(self.path):
            raise MCRError(
                f"Either both the input and the output end in {listed(SUFFIXES)}, or neither."
            )
        if self.is_folder:
            if self.restore_rows:
                raise MCRError(
                    "--restore-rows cannot write a folder. Name a file, or restore the rows first, "
                    "in Dask with map_partitions(fusion.restore_rows)."
                )
        elif self.on_cluster:
            raise MCRError("A cluster writes a folder of Parquet. Give the output no suffix.")
        if self.plot and self.plot.suffix.lower() not in PICTURES:
            raise MCRError(f"--plot takes a name that ends in {listed(PICTURES)}, not {self.plot}.")
        if not 0 < self.coverage < 1:
            raise MCRError(f"--coverage must be between 0 and 1, such as 0.9, not {self.coverage}.")

    @contextmanager
    def claim(
        self,
        data: Path,
        overwrite: bool,
        *,
        model: Path | None,
        save: Path | None,
        checkpoints: Path | None,
    ) -> Iterator[None]:
        with OutputClaim([data, model], overwrite) as claim:
            if self.is_folder:
                FolderWriter(self.path).claim(claim, data, self.draws)
            else:
                if not is_hdf5(data):
                    check_output(self.path, source=data)
                claim.add_result(self.path, self.draws, data)
            claim.add_files(save, self.plot)
            claim.add_checkpoints(checkpoints)
            yield

    def check_table(self, table: Table) -> None:
        check_output(self.path, table)
        frame = table.frame
        self.check_columns(frame, frame.columns[frame.isna().any() | self.restore_rows])

    def check_columns(self, frame: pd.DataFrame, gappy: Iterable[str]) -> None:
        ends = ["filled"] * self.mark + ["lower", "upper"] * self.intervals
        added = {f"{name}_{end}" for name in gappy for end in ends}
        starts = ("embedding_",) * self.embedding
        if taken := [name for name in frame if name in added or name.startswith(starts)]:
            raise MCRError(
                f"The table has {listed(taken)}, which would be added again. Rename them."
            )

    def check_archive(self, file: h5py.File) -> None:
        if (self.mark or self.intervals or self.embedding) and ADDED in file:
            raise MCRError(f"The file has /{ADDED}, which would be added again. Rename it.")

    def write_table(self, model: SensorFusion, table: Table, frame: pd.DataFrame) -> None:
        filled = model.transform(frame)
        changed = frame.isna() & filled.notna()
        asked = partial(model.predict_interval, frame), partial(model.embed, frame)
        write_table(table, self.extended(filled, changed.loc[:, changed.any()], *asked), self.path)
        if self.draws:
            for path, draw in zip(self.draw_paths, model.sample(frame, self.draws), strict=True):
                write_table(table, draw, path)
        self.finish(model, int(changed.sum().sum()), frame, filled.isna().sum())

    def extended(
        self,
        filled: pd.DataFrame,
        changed: pd.DataFrame,
        limits: Callable[[float], Sequence[pd.DataFrame]],
        embedding: Callable[[], pd.DataFrame],
    ) -> pd.DataFrame:
        """With the columns that were asked for, for those of `changed`."""
        extras: list[Any] = [changed.add_suffix("_filled")] * self.mark
        if self.intervals:
            sides = dict(zip(("lower", "upper"), limits(self.coverage), strict=True))
            extras += [
                side[name].where(changed[name]).rename(f"{name}_{end}")
                for name in changed
                for end, side in sides.items()
            ]
        if self.embedding:
            extras.append(embedding())
        return pd.concat([filled, *extras], axis=1)

    def write_archive(self, model: SensorFusion, archive: Archive, source: Path) -> None:
        for number, path in enumerate(self.draw_paths):
            seeds = np.random.default_rng([model.seed_, number])
            with _copy_of(source, path) as copy:
                for rows, frame in _chunks(archive, f"Draw {number + 1}"):
                    [draw] = model.sample(frame, 1, random_state=int(seeds.integers(2**31)))
                    archive.fill(copy, rows, frame, draw)
        count, most, shown = 0, -1, pd.DataFrame()
        with _copy_of(source, self.path) as copy:
            for rows, frame in _chunks(archive, "Filling"):
                filled = model.transform(frame)
                count += (here := archive.fill(copy, rows, frame, filled))
                most, shown = (here, frame) if here > most else (most, shown)
                for name, values in self._added(model, archive, rows, frame, filled):
                    shape = len(archive), *values.shape[1:]
                    copy.require_dataset(
                        f"{ADDED}/{name}", shape, values.dtype, compression="gzip"
                    )[rows] = values
        self.finish(model, count, shown)

    def _added(
        self,
        model: SensorFusion,
        archive: Archive,
        rows: slice,
        frame: pd.DataFrame,
        filled: pd.DataFrame,
    ) -> Iterator[tuple[str, np.ndarray]]:
        frames = {"filled": frame.isna() & filled.notna()} if self.mark else {}
        if self.intervals:
            lower, upper = model.predict_interval(frame, self.coverage)
            frames |= {"lower": lower.where(frame.isna()), "upper": upper.where(frame.isna())}
        for kind, each in frames.items():
            yield from ((f"{kind}/{n}", values) for n, values in archive.arrays(each, rows).items())
        if self.embedding:
            yield (
                "embedding",
                model.embed(frame).loc[rows.start : rows.stop - 1].to_numpy(np.float32),
            )

    def finish(
        self, model: SensorFusion, count: int, frame: pd.DataFrame, left: pd.Series | None = None
    ) -> None:
        typer.echo(f"Filled {count:,} readings: {self.path}")
        if self.draws:
            typer.echo(f"Draws: {listed(self.draw_paths, 2)}")
        if self.plot:
            from mcr_sensor.plots import overview  # matplotlib is slow to import

            with atomic_path(self.plot) as scratch:
                overview(model, frame, self.coverage).savefig(scratch)
            typer.echo(f"Plot: {self.plot}")
        if left is not None and left.any():
            typer.echo(f"Left {left.sum():,} gaps in {listed(left[left > 0].index)}.")


@contextmanager
def _copy_of(source: Path, path: Path) -> Iterator[h5py.File]:
    with atomic_path(path) as scratch, h5py.File(shutil.copyfile(source, scratch), "r+") as copy:
        yield copy


def _chunks(archive: Archive, task: str) -> Iterator[tuple[slice, pd.DataFrame]]:
    with progress_bar(len(archive), True) as show:
        for rows, frame in archive.chunks():
            show(rows.start, task)
            yield rows, frame
