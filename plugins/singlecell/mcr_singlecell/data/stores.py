"""Files whose matrices stay where they are, as Dask arrays, and Zarr written by many workers."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
import zarr
from anndata import AnnData
from anndata.experimental import read_lazy
from anndata.io import read_elem, write_elem
from mudata import MuData

from mcr_core import optional
from mcr_singlecell.data.finding import Data
from mcr_singlecell.data.reading import is_zarr, read, reading


def read_lazily(path: Path) -> Data:
    """Zarr may be at a URL. Cell Ranger's formats are loaded."""
    optional("dask.array", "Reading in blocks")
    with reading(path):
        if not (is_zarr(path) or h5py.is_hdf5(path)):
            return read(path)
        # Workers open the file again by its name, from their own directories.
        name = str(path.resolve())
        root: Any = zarr.open_group(name, mode="r") if is_zarr(path) else h5py.File(name)
        if "obs" not in root:
            return read(path)
        if "mod" not in root:
            return with_tables(read_lazy(root))
        names = root["mod"].attrs.get("mod-order", sorted(root["mod"]))
        whole = MuData({name: with_tables(read_lazy(root["mod"][name])) for name in names})
        whole.obs = read_elem(root["obs"]).reindex(whole.obs_names)
        return whole


def with_tables(data: Any) -> Any:
    """anndata's `read_lazy` leaves `obs` and `var` on disk too, and cells are matched by them."""
    if not isinstance(data, AnnData):
        return data
    tables = data.obs, data.var
    if all(isinstance(table, pd.DataFrame) for table in tables):
        return data
    obs, var = (table if isinstance(table, pd.DataFrame) else table.to_memory() for table in tables)
    return AnnData(data.X, obs, var, data.uns, obsm=dict(data.obsm), layers=dict(data.layers))


def create(store: Path, cells: int, size: int, widths: Mapping[str, int]) -> None:
    """Arrays with chunks of `size` cells. Any that are there already are kept."""
    for name, encoding in {"": "anndata", "obsm": "dict"}.items():
        group = zarr.open_group(str(store / name), mode="a")
        group.attrs.update({"encoding-type": encoding, "encoding-version": "0.1.0"})
    for name, width in widths.items():
        layout: dict[str, Any] = {"shape": (cells, width), "chunks": (size, width), "dtype": "f4"}
        array = zarr.open_array(str(store / name), mode="a", **layout)
        array.attrs.update({"encoding-type": "array", "encoding-version": "0.2.0"})


def write_rows(array: Path, first: int, values: np.ndarray) -> None:
    zarr.open_array(str(array), mode="r+")[first : first + len(values)] = values


def finish(store: Path, frame: AnnData) -> None:
    frame.strings_to_categoricals()
    group = zarr.open_group(str(store), mode="r+", use_consolidated=False)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # on Zarr's specification
        for name, value in {"obs": frame.obs, "var": frame.var, "uns": dict(frame.uns)}.items():
            write_elem(group, name, value)
        zarr.consolidate_metadata(group.store)
