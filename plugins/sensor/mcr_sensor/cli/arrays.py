"""The arrays of a file, whatever its format: how they are read, filled, and added to."""

import math
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Self

import h5py
import numpy as np

SUFFIXES = (".h5", ".hdf5", ".hdf", ".nc")


class Array(ABC):
    """One dataset or variable, whose first axis is the rows."""

    shape: tuple[int, ...]
    is_reading: bool  #: whether it holds numbers, and is no coordinate
    unit: str = ""

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def width(self) -> int:
        return math.prod(self.shape[1:])

    @abstractmethod
    def readings(self, rows: slice) -> np.ndarray:
        """Floats of the stored precision, with NaN wherever the file declares a gap."""

    @abstractmethod
    def labels(self, rows: slice, as_dates: bool) -> np.ndarray:
        """As times or groups. `as_dates` decodes times whose units name a date."""

    @abstractmethod
    def fill(self, rows: slice, gaps: np.ndarray, fills: np.ndarray) -> None:
        """Write the fills where `gaps` is True. No other value may be converted."""


class ArrayFile(ABC):
    """An open file.

    Attributes
    ----------
    arrays : dict
        By their paths.
    time : str or None
        The array that the file itself declares to be the time.
    """

    arrays: dict[str, Array]
    time: str | None = None

    def __enter__(self) -> Self:
        return self

    @abstractmethod
    def __exit__(self, *_: object) -> None: ...

    @abstractmethod
    def add(self, path: str, like: str, rows: slice, values: np.ndarray) -> None:
        """Write these rows of a new array, which has as many rows as the array `like`."""


class Hdf5Array(Array):
    def __init__(self, dataset: h5py.Dataset) -> None:
        self.dataset = dataset
        self.shape = dataset.shape
        self.is_reading = dataset.dtype.kind in "fiu" and not dataset.is_scale

    def readings(self, rows: slice) -> np.ndarray:
        """A gap is marked as in netCDF, or by the dataset's fill value unless that is 0."""
        dataset = self.dataset
        stored = dataset[rows]
        values = stored if stored.dtype.kind == "f" else stored.astype(float)
        marks = [np.ravel(dataset.attrs.get(name, [])) for name in ("_FillValue", "missing_value")]
        codes = [code for mark in marks if mark.dtype.kind in "fiu" for code in mark]
        codes += [dataset.fillvalue] if dataset.fillvalue else []
        with np.errstate(over="ignore"):
            return np.where(np.isin(values, np.array(codes).astype(values.dtype)), np.nan, values)

    def labels(self, rows: slice, as_dates: bool) -> np.ndarray:
        if h5py.check_string_dtype(self.dataset.dtype):
            return self.dataset.asstr("utf-8", "replace")[rows].ravel()
        values = self.dataset[rows].ravel()
        return values.astype(values.dtype.newbyteorder("="))  # pandas takes no other byte order

    def fill(self, rows: slice, gaps: np.ndarray, fills: np.ndarray) -> None:
        stored = self.dataset[rows]
        stored[gaps] = storable(fills, stored.dtype)
        self.dataset[rows] = stored


class Hdf5File(ArrayFile):
    def __init__(self, path: Path, mode: str) -> None:
        self.file = h5py.File(path, mode)
        self.arrays = {}
        self.file.visititems(self._note)

    def __exit__(self, *_: object) -> None:
        self.file.close()

    def add(self, path: str, like: str, rows: slice, values: np.ndarray) -> None:
        shape = len(self.arrays[like]), *values.shape[1:]
        self.file.require_dataset(path, shape, values.dtype, compression="gzip")[rows] = values

    def _note(self, name: str, item: h5py.HLObject) -> None:
        """Filling an array that is stored in another file would change that file."""
        if isinstance(item, h5py.Dataset) and item.shape and not (item.is_virtual or item.external):
            self.arrays[name] = Hdf5Array(item)


def storable(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The nearest values that the type can hold."""
    is_whole = dtype.kind != "f"
    limits = np.iinfo(dtype) if is_whole else np.finfo(dtype)
    return (values.round() if is_whole else values).clip(limits.min, limits.max)


def holds_arrays(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES
