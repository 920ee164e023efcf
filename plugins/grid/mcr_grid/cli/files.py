"""Read and write netCDF and Zarr.

A file is kept as it is stored, beside its decoded form. Only the fills are encoded, so that every
other value and attribute is written as it was read.
"""

import re
import shutil
import warnings
from collections.abc import Hashable, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import dask.array
import numpy as np
import xarray as xr
import zarr
from dask.array.core import normalize_chunks
from xarray.conventions import encode_cf_variable

from mcr_core import MCRError, record_file

#: What says how a variable's numbers are stored.
PACKING = {"scale_factor", "add_offset", "_Unsigned", "dtype"}
#: How a variable lies in a file of its format. It means nothing in the other format.
NETCDF_LAYOUT = {"zlib", "complevel", "shuffle", "chunksizes", "contiguous", "fletcher32"}
ZARR_LAYOUT = {"compressors", "filters", "serializer"}
#: The names of a store's descriptions and chunks.
ZARR_FILE = re.compile(r"(.+/)?(zarr\.json|\.z[a-z]+)|.+/(c|[\d.]+)")


def open_stored(path: Path) -> xr.Dataset:
    """Nothing is read or decoded yet."""
    if not path.exists():
        raise MCRError(f"Cannot read {path}. There is no such file. Check the path.")
    options: dict[str, Any] = {"engine": "netcdf4"}
    if path.is_dir():
        options = {"engine": "zarr", "consolidated": False}
    try:
        return xr.open_dataset(str(path), decode_cf=False, cache=False, **options)
    except (OSError, ValueError) as error:
        raise MCRError(
            f"Cannot read {path}. It is no netCDF file or Zarr folder, or is damaged ({error})."
        ) from error


def decoded(stored: xr.Dataset, codes: Sequence[float] = ()) -> xr.Dataset:
    """Times stay numbers, which order and space the dates in any calendar."""
    stored = stored.copy()
    for array in stored.data_vars.values():
        if codes and array.dtype.kind in "fiu":
            marks = [*np.ravel(array.attrs.get("missing_value", [])), *codes]
            array.attrs["missing_value"] = np.array(
                marks, array.dtype if array.dtype.kind == "f" else float
            )
    with warnings.catch_warnings(action="ignore", category=xr.SerializationWarning):
        return xr.decode_cf(stored, decode_times=False, decode_timedelta=False)


def with_fills(stored: xr.Variable, values: xr.Variable, fills: xr.Variable) -> np.ndarray:
    """The stored numbers, and the encoded fills where the decoded `values` have a gap."""
    is_filled = (values.isnull() & fills.notnull()).to_numpy()
    packing = {key: values.encoding[key] for key in PACKING & set(values.encoding)}
    new = xr.Variable("gaps", fills.to_numpy()[is_filled], encoding=packing)
    numbers = stored.to_numpy().copy()
    with warnings.catch_warnings(action="ignore", category=xr.SerializationWarning):
        numbers[is_filled] = encode_cf_variable(new).to_numpy()
    return numbers


def start_store(
    path: Path,
    stored: xr.Dataset,
    later: Mapping[Hashable, xr.Variable],
    chunks: dict[Hashable, int],
) -> None:
    """Write a Zarr store, in which variables like those in `later` are still empty."""
    dataset = stored.copy()
    for name, like in later.items():
        sizes = [chunks.get(dim, 1) for dim in like.dims]
        empty = dask.array.empty(like.shape, dtype=like.dtype, chunks=sizes)
        dataset[name] = xr.Variable(like.dims, empty, like.attrs, like.encoding)
    dataset = _laid_out(dataset, ZARR_LAYOUT)
    zarr_format = 3 if any("serializer" in it.encoding for it in stored.variables.values()) else 2
    dataset.to_zarr(str(path), mode="w", compute=False, consolidated=False, zarr_format=zarr_format)


def write_cells(
    path: Path, name: Hashable, places: Sequence[np.ndarray], numbers: np.ndarray
) -> None:
    """Into a store, at these `places` along each dimension. They must make up whole chunks."""
    folder = path / str(name)
    array = zarr.open_array(str(folder), mode="r+").with_config({"write_empty_chunks": True})
    array.oindex[tuple(places)] = numbers
    for chunk in product(*map(np.unique, map(np.floor_divide, places, array.chunks))):
        record_file(folder / array.metadata.encode_chunk_key(tuple(map(int, chunk))))


def write_netcdf(
    path: Path, source: Path, store: Path, likes: Mapping[Hashable, xr.Variable]
) -> None:
    """A copy of the source, with some variables taken from a store."""
    if source.is_dir():
        with open_stored(source) as stored:
            others = stored.drop_vars(list(likes), errors="ignore").chunk()
            _laid_out(others, set()).to_netcdf(path, engine="netcdf4")
    else:
        shutil.copyfile(source, path)
    for name, like in likes.items():
        # Whole chunks of the file are written at once, since each is compressed as one.
        chunks = normalize_chunks(
            "auto", like.shape, dtype=like.dtype, previous_chunks=like.encoding.get("chunksizes")
        )
        # Zarr spells out the byte order of a type, at which netCDF's library warns.
        numbers = dask.array.from_zarr(str(store / str(name)), chunks=chunks).view(like.dtype.str)
        dataset = xr.Dataset({name: xr.Variable(like.dims, numbers, like.attrs, like.encoding)})
        with dask.config.set(scheduler="synchronous"):
            _laid_out(dataset, NETCDF_LAYOUT).to_netcdf(path, mode="a", engine="netcdf4")


def _laid_out(dataset: xr.Dataset, layout: set[str]) -> xr.Dataset:
    for variable in dataset.variables.values():
        variable.encoding = {key: it for key, it in variable.encoding.items() if key in layout}
        if "_FillValue" not in variable.attrs:  # Else xarray adds one.
            variable.encoding["_FillValue"] = None
    return dataset
