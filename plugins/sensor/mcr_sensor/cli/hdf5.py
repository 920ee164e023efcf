"""HDF5 and netCDF files with an array for each sensor, taken a chunk of rows at a time."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import pandas as pd

from mcr_core import MCRError, listed
from mcr_sensor.cli.arrays import Array, ArrayFile, Hdf5File
from mcr_sensor.data.recording import WINDOWS, choose_windows, windows
from mcr_sensor.data.sensors import MAX_CHANNELS
from mcr_tabular.files import GivenCodes

#: A chunk, which is in memory while it is filled, has at most so many cells and so many rows.
CHUNK_CELLS = 4_000_000
MAX_CHUNK_ROWS = 100_000
MARGIN = 0.1  # of a chunk, read on each side so that its gaps have neighbours


def open_file(path: Path, name: Path, mode: str = "r") -> ArrayFile:
    """The file at `path`, in the format that the suffix of its `name` stands for."""
    if not path.is_file():
        raise MCRError(f"Cannot read {path}. There is no such file. Check the path.")
    is_netcdf = name.suffix.lower() == ".nc"
    try:
        if not is_netcdf:
            return Hdf5File(path, mode)
        from mcr_sensor.cli.netcdf import NetcdfFile  # Its library is loaded only when needed.

        return NetcdfFile(path, mode)
    except OSError as error:
        raise MCRError(
            f"Cannot read {name}. It is no {'netCDF' if is_netcdf else 'HDF5'} file, is damaged or "
            f"is being written ({error})."
        ) from error


def channel_names(name: str, dataset: Array) -> list[str]:
    if len(dataset.shape) == 1:
        return [name]
    width = min(dataset.width, MAX_CHANNELS + 1)  # enough to be refused
    return [f"{name}[{index}]" for index in range(width)]


def choose_sensors(
    found: Mapping[str, Array], asked: Mapping[str, list[str]], reserved: Collection[str]
) -> dict[str, list[str]]:
    """Each sensor's datasets: those asked for, or else all numeric ones of the usual length."""
    free = [
        name
        for name, dataset in found.items()
        if name not in reserved and dataset.is_reading
        if not name.startswith(("mcr/", "mcr_"))  # the limits and draws of an earlier run
    ]
    if not free:
        raise MCRError(
            "The file has no array of numbers. Store each sensor as one dataset of shape (rows,) "
            "or (rows, channels); export a pandas HDFStore to Parquet."
        )
    if not asked:
        lengths = Counter(len(found[name]) for name in (*free, *reserved) if name in found)
        usual = max(lengths, key=lambda length: (lengths[length], length))
        return {name: [name] for name in free if len(found[name]) == usual}
    sensors: dict[str, list[str]] = {}
    for sensor, patterns in asked.items():
        for pattern in (pattern.lstrip("/") for pattern in patterns):
            matches = [name for name in free if name == pattern or fnmatchcase(name, pattern)]
            if not matches:
                raise MCRError(
                    f"No dataset of numbers matches {pattern!r}. There are {listed(free)}."
                )
            sensors.setdefault(sensor, []).extend(matches)
    return sensors


@dataclass(frozen=True)
class Archive:
    """Some of a file's datasets, seen as one long table."""

    readings: dict[str, Array]
    labels: dict[str, Array]  #: times and groups
    codes: GivenCodes
    as_dates: bool = True  #: as in `Array.labels`

    @classmethod
    def of(
        cls,
        found: Mapping[str, Array],
        readings: Sequence[str],
        labels: Sequence[str],
        codes: GivenCodes,
    ) -> "Archive":
        for name in labels:
            if name not in found or found[name].width != 1:
                raise MCRError(
                    f"No dataset {name!r} has one value a row. There are {listed(found)}."
                )
        if not readings:
            raise MCRError(f"None of the datasets ({listed(found)}) holds the sensors' readings.")
        lengths = {name: len(found[name]) for name in (*labels, *readings)}
        if len(set(lengths.values())) > 1:
            sizes = listed(f"{name} {rows:,}" for name, rows in lengths.items())
            raise MCRError(
                f"The datasets differ in length: {sizes}. "
                "Put them on one clock, with rows first and NaN where a sensor has no reading."
            )
        channels = [c for name in readings for c in channel_names(name, found[name])]
        codes.check_columns([*found, *channels])
        words = [word for name in readings for word in codes.words(name)]
        if words:
            raise MCRError(f"For HDF5, --na takes numbers, not {listed(dict.fromkeys(words))}.")
        archive = cls({n: found[n] for n in readings}, {n: found[n] for n in labels}, codes)
        if not 0 < archive.width <= MAX_CHANNELS:
            raise MCRError(
                f"The datasets have {archive.width:,} channels, and the limit is {MAX_CHANNELS:,}. "
                "Their first axis must be the rows."
            )
        return archive

    def __len__(self) -> int:
        return len(next(iter(self.readings.values())))

    @property
    def width(self) -> int:
        return sum(dataset.width for dataset in self.readings.values())

    @property
    def chunk_rows(self) -> int:
        return min(CHUNK_CELLS // self.width, MAX_CHUNK_ROWS)

    def frame(self, rows: slice) -> pd.DataFrame:
        """Indexed by the file's row numbers."""
        columns = {name: array.labels(rows, self.as_dates) for name, array in self.labels.items()}
        for name, dataset in self.readings.items():
            columns |= self._channels(name, dataset, rows)
        return pd.DataFrame(columns, pd.RangeIndex(len(self))[rows])

    def excerpt(self, rng: np.random.Generator) -> pd.DataFrame:
        """As many rows as a model learns from, in windows from all over the file."""
        parts = windows(len(self), self.width)
        if len(parts) <= WINDOWS:
            return self.frame(slice(None))
        known = np.array([self.frame(part).count().to_numpy() for part in parts])
        return pd.concat([self.frame(parts[index]) for index in choose_windows(known, rng)])

    def chunks(self) -> Iterator[tuple[slice, pd.DataFrame]]:
        """Each chunk's rows, and a frame that holds them and a margin."""
        size = self.chunk_rows
        margin = int(MARGIN * size)
        for start in range(0, len(self), size):
            stop = min(start + size, len(self))
            yield slice(start, stop), self.frame(slice(max(start - margin, 0), stop + margin))

    def arrays(self, frame: pd.DataFrame, rows: slice) -> dict[str, np.ndarray]:
        """These rows of a frame, in the shapes of the datasets."""
        part = frame.loc[rows.start : rows.stop - 1]
        return {
            name: part[channel_names(name, dataset)].to_numpy().reshape(-1, *dataset.shape[1:])
            for name, dataset in self.readings.items()
        }

    def fill(self, copy: ArrayFile, rows: slice, frame: pd.DataFrame, filled: pd.DataFrame) -> int:
        """Write the fills into a copy of the file, and count them."""
        changed = self.arrays(frame.isna() & filled.notna(), rows)
        for name, values in self.arrays(filled, rows).items():
            if changed[name].any():
                copy.arrays[name].fill(rows, changed[name], values[changed[name]])
        return sum(int(mask.sum()) for mask in changed.values())

    def _channels(self, name: str, dataset: Array, rows: slice) -> dict[str, np.ndarray]:
        names = channel_names(name, dataset)
        # They keep their precision, since -999.9 in single is another number than in double.
        values = dataset.readings(rows).reshape(-1, len(names))
        channels = {}
        for channel, readings in zip(names, values.T, strict=True):
            codes = self.codes.numbers(channel, readings, part_of=name)
            channels[channel] = np.where(np.isin(readings, codes), np.nan, readings.astype(float))
        return channels
