"""netCDF files, whose conventions for gaps and for packing are left to Unidata's library."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path

import cftime
import netCDF4
import numpy as np
import pandas as pd

from mcr_sensor.cli.arrays import Array, ArrayFile, storable


class NetcdfArray(Array):
    def __init__(self, variable: netCDF4.Variable) -> None:
        self.variable = variable
        self.shape = variable.shape
        self.unit = str(getattr(variable, "units", ""))
        self.is_time = " since " in self.unit
        is_coordinate = variable.dimensions == (variable.name,) or self.is_time
        is_number = isinstance(variable.datatype, np.dtype) and variable.dtype.kind in "fiu"
        self.is_reading = is_number and not is_coordinate

    def readings(self, rows: slice) -> np.ndarray:
        """Unpacked. Values beyond the valid range, or that were never written, are gaps too."""
        values = self.variable[rows]
        return np.ma.filled(values if values.dtype.kind == "f" else values.astype(float), np.nan)

    def labels(self, rows: slice, as_dates: bool) -> np.ndarray:
        if not (self.is_time and as_dates):
            return np.asarray(self.variable[rows]).ravel()
        calendar = getattr(self.variable, "calendar", "standard")
        days = [datetime(1970, 1, 1), datetime(1970, 1, 2)]
        try:
            epoch, next_day = cftime.date2num(days, self.unit, calendar)
        except ValueError:
            # FLUXNET counts from 14 October 1582. The standard calendar skips that day, and
            # UDUNITS reads it as Julian, a calendar that was 13 days behind in 1970.
            days = [day - timedelta(days=13) for day in days]
            epoch, next_day = cftime.date2num(days, self.unit, "julian")
        elapsed = (self.readings(rows).ravel().astype(float) - epoch) / (next_day - epoch)
        return pd.to_datetime(elapsed, unit="D").round("ms").to_numpy()

    def fill(self, rows: slice, gaps: np.ndarray, fills: np.ndarray) -> None:
        """The fills are packed here, since the library would unpack and pack the readings too."""
        variable = self.variable
        packed = (fills - getattr(variable, "add_offset", 0)) / getattr(variable, "scale_factor", 1)
        valid = getattr(variable, "valid_min", -np.inf), getattr(variable, "valid_max", np.inf)
        variable.set_auto_maskandscale(False)
        stored = variable[rows]
        is_unsigned = str(getattr(variable, "_Unsigned", "")).lower() == "true"
        target = stored.view(f"u{stored.itemsize}") if is_unsigned else stored
        if target.dtype.kind != "f":  # The ends of a whole type are the usual marks of a gap.
            limits = np.iinfo(target.dtype)
            packed = packed.clip(limits.min + 2 * (limits.min < 0), limits.max - 1)
        target[gaps] = storable(packed.clip(*getattr(variable, "valid_range", valid)), target.dtype)
        variable[rows] = stored
        variable.set_auto_maskandscale(True)


class NetcdfFile(ArrayFile):
    def __init__(self, path: Path, mode: str) -> None:
        self.file = netCDF4.Dataset(path, "r" if mode == "r" else "r+")
        found = {name: NetcdfArray(variable) for name, variable in _variables(self.file)}
        self.arrays = dict(found)
        times = [name for name, array in found.items() if array.is_time and array.width == 1]
        self.time = max(times, key=lambda name: len(found[name]), default=None)

    def __exit__(self, *_: object) -> None:
        self.file.close()

    def add(self, path: str, like: str, rows: slice, values: np.ndarray) -> None:
        """The classic formats have no groups and no booleans."""
        values = values.astype(np.int8) if values.dtype == bool else values
        model = self.file[like]
        group = model.group()
        if self.file.data_model != "NETCDF4" or group is not self.file:
            path = path.replace("/", "_")
        if path not in self.arrays:
            dimensions = model.dimensions
            if values.shape[1:] != model.shape[1:]:
                columns = group.createDimension(f"{path.replace('/', '_')}_column", values.shape[1])
                dimensions = dimensions[0], columns.name
            self.arrays[path] = NetcdfArray(group.createVariable(path, values.dtype, dimensions))
        group[path][rows] = values


def _variables(group: netCDF4.Dataset) -> Iterator[tuple[str, netCDF4.Variable]]:
    for name, variable in group.variables.items():
        if variable.shape:
            yield f"{group.path}/{name}".lstrip("/"), variable
    for child in group.groups.values():
        yield from _variables(child)
