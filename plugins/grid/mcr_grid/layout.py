"""The way from xarray to a cube of (layers, dates, y, x), and back.

A layer is a variable, or one of its depths.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from mcr_core import MCRError, listed

GridData: TypeAlias = xr.DataArray | xr.Dataset
#: Each window holds all the layers, so more would take too much memory.
MAX_LAYERS = 200
#: What CF and common models call an axis: as a dimension, an `axis` or a `standard_name`.
AXIS_NAMES = [
    {"t", "time", "times", "date", "day", "month", "year", "time_counter", "valid_time"},
    {"y", "lat", "latitude", "rlat", "grid_latitude", "northing", "south_north", "row", "nj"},
    {"x", "lon", "longitude", "rlon", "grid_longitude", "easting", "west_east", "column", "ni"},
]


class Box(NamedTuple):
    """Some cells of every layer. The dates are counted in the order of time."""

    dates: slice
    y: slice
    x: slice

    @property
    def origin(self) -> np.ndarray:
        """(4, 1): the place of its first cell."""
        return np.array([[0], *([side.start] for side in self)])

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(side.stop - side.start for side in self)

    def within(self, other: "Box") -> "Box":
        """The cells that both have, counted from the other's first."""
        return Box(
            *(
                slice(max(side.start - outer.start, 0), min(side.stop, outer.stop) - outer.start)
                for side, outer in zip(self, other, strict=True)
            )
        )


@dataclass(frozen=True)
class Grid:
    """The variables to fill.

    Attributes
    ----------
    data : DataArray or Dataset
    variables : dict
    dims : tuple
        Of time, y and x. The variables may all lack the first.
    order : array of int
        It sorts the dates.
    times : array
        Sorted, and counted in their usual step.
    """

    data: GridData
    variables: dict[Hashable, xr.Variable]
    dims: tuple[Hashable, Hashable, Hashable]
    order: np.ndarray
    times: np.ndarray

    @classmethod
    def of(
        cls, data: GridData, dims: Sequence[Hashable] | None, names: Sequence[Hashable] | None
    ) -> "Grid":
        """`dims` and `names` are found if they are not given."""
        if not isinstance(data, GridData):
            raise MCRError(
                f"A grid is an xarray DataArray or Dataset, and not a {type(data).__name__}. Wrap "
                "an array, as in xarray.DataArray(values, dims=('time', 'y', 'x'))."
            )
        time, y, x = _axes(data, dims)
        names = [names] if isinstance(names, str) else names
        arrays = {data.name: data} if isinstance(data, xr.DataArray) else dict(data.data_vars)
        maps = {name: it.variable for name, it in arrays.items() if _is_measured(it, {y, x})}
        usable = {name: it for name, it in maps.items() if time in it.dims} or maps
        if not usable or not set(names or ()) <= set(usable):
            raise MCRError(
                f"Cannot fill {listed(names or arrays)}. A variable needs floating-point values "
                f"and the grid's dimensions. Those that have them: {listed(usable) or 'none'}."
            )
        variables = {name: usable[name] for name in names or usable}
        is_dated = time in next(iter(variables.values())).dims
        times = _steps(data[time]) if is_dated else np.zeros(1)
        order = np.argsort(times, kind="stable")
        grid = cls(data, variables, (time, y, x), order, times[order])
        if not 0 < grid.shape[0] <= MAX_LAYERS or 0 in grid.shape:
            raise MCRError(
                f"The grid has {grid.shape[0]:,} layers (variables times depths) of the shape "
                f"{grid.shape[1:]}. It needs some cells, and the limit is {MAX_LAYERS} layers. "
                "Choose fewer (variables, or --variable), or name the time (dims, or --dims)."
            )
        return grid

    @property
    def shape(self) -> tuple[int, int, int, int]:
        _, y, x = self.dims
        sizes = next(iter(self.variables.values())).sizes
        return sum(self.n_layers.values()), len(self.times), sizes[y], sizes[x]

    @property
    def n_layers(self) -> dict[Hashable, int]:
        return {name: math.prod(self._depths(it).values()) for name, it in self.variables.items()}

    @property
    def dtype(self) -> np.dtype:
        """Of the cube."""
        return np.result_type(np.float32, *(variable.dtype for variable in self.variables.values()))

    @property
    def is_lazy(self) -> bool:
        return any(variable.chunks for variable in self.variables.values())

    @property
    def bounds(self) -> np.ndarray:
        """(2, layers): the lowest and the highest value that each one's file can hold."""
        bounds = [_valid_range(variable) for variable in self.variables.values()]
        return np.repeat(bounds, list(self.n_layers.values()), axis=0).T

    @property
    def ranks(self) -> np.ndarray | slice:
        """An index that puts a cube's dates back in the user's order."""
        return slice(None) if (np.diff(self.order) > 0).all() else np.argsort(self.order)

    def indexers(self, box: Box) -> dict[Hashable, np.ndarray | slice]:
        """The box, for xarray's `isel`."""
        dates = box.dates if isinstance(self.ranks, slice) else self.order[box.dates]
        return dict(zip(self.dims, (dates, box.y, box.x), strict=True))

    def read(self, box: Box) -> np.ndarray:
        """The cube, which is a Dask array if the grid `is_lazy`. Impossible values are NaN."""
        layers = []
        for variable in self.variables.values():
            part = variable.isel(self.indexers(box), missing_dims="ignore")
            values = part.set_dims([*self._depths(variable), *self.dims]).data
            values = values.reshape(-1, *values.shape[-3:]).astype(self.dtype, copy=False)
            low, high = _valid_range(variable)
            slack = 1e-6 * np.abs([low, high]).min()  # for rounding in the unpacking
            layers.append(
                np.where((values >= low - slack) & (values <= high + slack), values, np.nan)
            )
        return np.concatenate(layers)

    def split(self, cube: np.ndarray) -> dict[Hashable, xr.Variable]:
        """A cube's values for each variable, in its own order of dimensions."""
        parts = {}
        start = 0
        for name, variable in self.variables.items():
            depths = self._depths(variable)
            stop = start + self.n_layers[name]
            values = cube[start:stop].reshape(*depths.values(), *cube.shape[1:])
            part = xr.Variable([*depths, *self.dims], values)
            part = part.squeeze([dim for dim in self.dims if dim not in variable.dims])
            parts[name] = part.transpose(*variable.dims).astype(variable.dtype)
            start = stop
        return parts

    def with_gaps_from(self, cube: np.ndarray, are_errors: bool) -> GridData:
        """A copy of the data, filled from a whole cube. A known value's error is 0."""
        variables = {}
        for name, fills in self.split(cube[:, self.ranks]).items():
            given = self.variables[name]
            if are_errors:  # They could not be packed as the values are.
                units = {key: given.attrs[key] for key in given.attrs if key == "units"}
                variables[name] = xr.Variable(given.dims, (0 * given).fillna(fills).data, units)
            else:
                variables[name] = given.copy(data=given.fillna(fills).data)
        if isinstance(self.data, xr.Dataset):
            return self.data.assign(variables)
        [variable] = variables.values()
        array = self.data.copy(data=variable.data)
        array.attrs = variable.attrs
        array.encoding = variable.encoding
        return array

    def _depths(self, variable: xr.Variable) -> dict[Hashable, int]:
        return {dim: size for dim, size in variable.sizes.items() if dim not in self.dims}


def _axes(data: GridData, given: Sequence[Hashable] | None) -> list[Hashable]:
    """The dimensions of time, y and x. The first is None if there is none."""
    if given:
        axes = [None, *given][-3:]
    else:
        axes = [
            next((dim for dim in data.dims if _names(data[dim]) & it), None) for it in AXIS_NAMES
        ]
    if len(set(axes)) < 3 or None in axes[1:] or not set(axes) <= {None, *data.dims}:
        raise MCRError(
            f"No two of the dimensions ({listed(data.dims)}) are known to be y and x. Name them, "
            "as in dims=('time', 'y', 'x') or --dims time,y,x. For stations, use `mcr sensor`."
        )
    return axes


def _names(coordinate: xr.DataArray) -> set[str]:
    names = [coordinate.name, *(coordinate.attrs.get(key) for key in ("axis", "standard_name"))]
    is_time = coordinate.dtype.kind == "M" or " since " in str(coordinate.attrs.get("units"))
    return {str(name).lower() for name in names} | ({"time"} if is_time else set())


def _is_measured(array: xr.DataArray, dims: set[Hashable]) -> bool:
    """xarray turns flags into floats, if they have a mark for gaps."""
    is_flag = bool({"flag_values", "flag_masks"} & set(array.attrs))
    return array.dtype.kind == "f" and dims <= set(array.dims) and not is_flag


def _steps(coordinate: xr.DataArray) -> np.ndarray:
    """Labels, and times that have a gap, are taken to be evenly spaced."""
    times = coordinate.to_numpy()
    if isinstance(coordinate.to_index(), pd.DatetimeIndex | xr.CFTimeIndex):
        times = pd.to_timedelta(times - times[:1]).total_seconds().to_numpy()
    if times.dtype.kind not in "fiu" or np.isnan(times).any() or len(np.unique(times)) < 2:
        return np.arange(len(times), dtype=float)
    return (times - times.min()) / np.median(np.diff(np.unique(times)))


def _valid_range(variable: xr.Variable) -> np.ndarray:
    """By its type and its attributes in the file. Arithmetic drops the encoding, and so these."""
    encoding = variable.encoding
    stored = np.dtype(encoding.get("dtype", variable.dtype))
    limits = np.array([-1e38, 1e38])
    if "_Unsigned" in encoding:  # Its attributes have the wrong sign.
        limits = np.array([0, 256**stored.itemsize - 2])
    elif "dtype" in encoding:
        if stored.kind in "iu":
            limits = np.array([np.iinfo(stored).min, np.iinfo(stored).max], float)
            mark = encoding.get("_FillValue")
            if mark is not None and np.abs(limits - mark).min() <= 1:
                limits = limits.clip(mark + 1) if mark <= 0 else limits.clip(max=mark - 1)
        attrs = variable.attrs
        for side, name in enumerate(["valid_min", "valid_max"]):
            end = np.asarray(
                attrs["valid_range"][side] if "valid_range" in attrs else attrs.get(name)
            )
            if end.dtype.kind in ("f" if stored.kind == "f" else "iu"):
                limits[side] = end.item()
    return np.sort(limits * encoding.get("scale_factor", 1) + encoding.get("add_offset", 0))
