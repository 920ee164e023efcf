"""HDF5 files with a dataset for each sensor, read and written a chunk of rows at a time."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

import h5py
import numpy as np
import pandas as pd

from mcr_core import MCRError, listed
from mcr_sensor.data.recording import WINDOWS, choose_windows, windows
from mcr_sensor.data.sensors import MAX_CHANNELS
from mcr_tabular.files import GivenCodes

SUFFIXES = (".h5", ".hdf5", ".hdf", ".nc")
#: A chunk, which is in memory while it is filled, has at most so many cells and so many rows.
CHUNK_CELLS = 4_000_000
MAX_CHUNK_ROWS = 100_000
MARGIN = 0.1  # of a chunk, read on each side so that its gaps have neighbours


def is_hdf5(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def open_file(path: Path) -> h5py.File:
    if not path.is_file():
        raise MCRError(f"Cannot read {path}. There is no such file. Check the path.")
    try:
        return h5py.File(path)
    except OSError as error:
        raise MCRError(
            f"Cannot read {path}. It is no HDF5 file, is damaged or is being written ({error})."
        ) from error


def datasets(file: h5py.File) -> dict[str, h5py.Dataset]:
    """The arrays that the file itself holds. Filling one that is stored in another file would
    change that file.
    """
    found = {}

    def note(name: str, item: h5py.HLObject) -> None:
        if isinstance(item, h5py.Dataset) and item.shape and not (item.is_virtual or item.external):
            found[name] = item

    file.visititems(note)
    return found


def channel_names(name: str, dataset: h5py.Dataset) -> list[str]:
    if dataset.ndim == 1:
        return [name]
    width = min(math.prod(dataset.shape[1:]), MAX_CHANNELS + 1)  # enough to be refused
    return [f"{name}[{index}]" for index in range(width)]


def choose_sensors(
    found: Mapping[str, h5py.Dataset], asked: Mapping[str, list[str]], reserved: Collection[str]
) -> dict[str, list[str]]:
    """Each sensor's datasets: those asked for, or else all numeric ones of the usual length."""
    free = [
        name
        for name, dataset in found.items()
        if name not in reserved and dataset.dtype.kind in "fiu"
        if not dataset.is_scale  # a coordinate, in netCDF
        if not name.startswith("mcr/")  # the limits and draws of an earlier run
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

    readings: dict[str, h5py.Dataset]
    labels: dict[str, h5py.Dataset]  #: times and groups
    codes: GivenCodes

    @classmethod
    def of(
        cls,
        found: Mapping[str, h5py.Dataset],
        readings: Sequence[str],
        labels: Sequence[str],
        codes: GivenCodes,
    ) -> "Archive":
        for name in labels:
            if name not in found or math.prod(found[name].shape[1:]) != 1:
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
        return sum(math.prod(dataset.shape[1:]) for dataset in self.readings.values())

    def frame(self, rows: slice) -> pd.DataFrame:
        """Indexed by the file's row numbers."""
        columns = {}
        for name, dataset in self.labels.items():
            is_text = h5py.check_string_dtype(dataset.dtype)
            source = dataset.asstr("utf-8", "replace") if is_text else dataset
            columns[name] = source[rows].ravel()
            if columns[name].dtype.kind in "fiu":  # pandas takes only this machine's byte order
                columns[name] = columns[name].astype(columns[name].dtype.newbyteorder("="))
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
        size = min(CHUNK_CELLS // self.width, MAX_CHUNK_ROWS)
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

    def fill(self, copy: h5py.File, rows: slice, frame: pd.DataFrame, filled: pd.DataFrame) -> int:
        """Write the fills into a copy of the file, and count them. No other value is converted."""
        changed = self.arrays(frame.isna() & filled.notna(), rows)
        for name, values in self.arrays(filled, rows).items():
            if changed[name].any():
                stored = self.readings[name][rows]
                fills = values[changed[name]]
                whole = stored.dtype.kind != "f"
                limits = np.iinfo(stored.dtype) if whole else np.finfo(stored.dtype)
                rounded = fills.round() if whole else fills
                stored[changed[name]] = rounded.clip(limits.min, limits.max)
                copy[name][rows] = stored
        return sum(int(mask.sum()) for mask in changed.values())

    def _channels(self, name: str, dataset: h5py.Dataset, rows: slice) -> dict[str, np.ndarray]:
        names = channel_names(name, dataset)
        stored = dataset[rows].reshape(-1, len(names))
        # -999.9 in single precision is another number than in double.
        values = stored if stored.dtype.kind == "f" else stored.astype(float)
        with np.errstate(over="ignore"):
            declared = np.array(_declared_gaps(dataset)).astype(values.dtype)
        values = np.where(np.isin(values, declared), np.nan, values)
        channels = {}
        for channel, readings in zip(names, values.T, strict=True):
            codes = self.codes.numbers(channel, readings, part_of=name)
            channels[channel] = np.where(np.isin(readings, codes), np.nan, readings.astype(float))
        return channels


def _declared_gaps(dataset: h5py.Dataset) -> list[float]:
    """netCDF's attributes, and HDF5's own fill value unless that is 0, which it is by default."""
    declared = [np.ravel(dataset.attrs.get(name, [])) for name in ("_FillValue", "missing_value")]
    codes = [code for values in declared if values.dtype.kind in "fiu" for code in values]
    return [*codes, dataset.fillvalue] if dataset.fillvalue else codes
