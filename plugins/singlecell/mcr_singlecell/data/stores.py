"""Files whose matrices stay where they are, as Dask arrays, and Zarr written by many workers."""

import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import zarr
from anndata import AnnData
from anndata.experimental import read_lazy
from anndata.io import read_elem, write_elem
from mudata import MuData

from mcr_core import files_in, optional, record_file
from mcr_singlecell.data.finding import Data
from mcr_singlecell.data.reading import is_zarr, read, reading


def read_lazily(path: Path) -> Data:
    """As `read`, with Dask arrays. Zarr may be at a URL. Cell Ranger's formats are loaded."""
    optional("dask.array", "Reading in blocks")
    with reading(path):
        if not (is_zarr(path) or h5py.is_hdf5(path)):
            return read(path)
        # Workers open the file again by its name, from their own directories.
        name = str(path.resolve())
        root = zarr.open_group(name, mode="r") if is_zarr(path) else h5py.File(name)
        if "obs" not in root:
            return read(path)
        return _lazy_mudata(root) if "mod" in root else with_tables(read_lazy(root))


def with_tables(data: Data) -> Data:
    """anndata's `read_lazy` leaves `obs` and `var` on disk too, and cells are matched by them."""
    if not isinstance(data, AnnData):
        return data
    if isinstance(data.obs, pd.DataFrame) and isinstance(data.var, pd.DataFrame):
        return data
    obs = data.obs if isinstance(data.obs, pd.DataFrame) else data.obs.to_memory()
    var = data.var if isinstance(data.var, pd.DataFrame) else data.var.to_memory()
    return AnnData(data.X, obs, var, data.uns, obsm=dict(data.obsm), layers=dict(data.layers))


def is_result(name: str) -> bool:
    """Whether a file of this name, within a store, could be from `create` or `finish`."""
    top = name.partition("/")[0]
    return top in ("X", "obs", "obsm", "var", "uns", "zarr.json") or top.startswith(".z")


def create(store: Path, cells: int, size: int, widths: Mapping[str, int]) -> None:
    """Start a store, with an array of each of `widths` in chunks of `size` cells.

    Any chunks that are there already are kept.
    """
    with _copied_into(store) as root:
        _add_arrays(root, cells, size, widths)


def write_rows(path: Path, first: int, values: np.ndarray) -> None:
    """One whole chunk, which gets a file even if it holds only zeros, so that it can be checked."""
    with zarr.config.set({"array.write_empty_chunks": True}):
        array = zarr.open_array(str(path), mode="r+")
    chunk = path / array.metadata.encode_chunk_key((first // array.chunks[0], 0))
    array[first : first + len(values)] = values
    record_file(chunk)


def finish(store: Path, frame: AnnData, size: int, widths: Mapping[str, int]) -> None:
    """Add the tables. `size` and `widths` are as for `create`."""
    frame.strings_to_categoricals()
    # The warnings are about Zarr's specification.
    with (
        _copied_into(store) as root,
        warnings.catch_warnings(action="ignore", category=UserWarning),
    ):
        _add_arrays(root, frame.n_obs, size, widths)
        write_elem(root, "obs", frame.obs)
        write_elem(root, "var", frame.var)
        for name, values in frame.obsm.items():
            write_elem(root["obsm"], name, values)
        write_elem(root, "uns", dict(frame.uns))
        zarr.consolidate_metadata(root.store)


def _lazy_mudata(root: h5py.Group) -> MuData:
    """A Zarr group serves as well."""
    names = root["mod"].attrs.get("mod-order", sorted(root["mod"]))
    whole = MuData({name: with_tables(read_lazy(root["mod"][name])) for name in names})
    whole.obs = read_elem(root["obs"]).reindex(whole.obs_names)
    return whole


def _add_arrays(root: zarr.Group, cells: int, size: int, widths: Mapping[str, int]) -> None:
    root.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})
    root.create_group("obsm").attrs.update({"encoding-type": "dict", "encoding-version": "0.1.0"})
    for name, width in widths.items():
        array = root.create_array(name, shape=(cells, width), chunks=(size, width), dtype="f4")
        array.attrs.update({"encoding-type": "array", "encoding-version": "0.2.0"})


@contextmanager
def _copied_into(store: Path) -> Iterator[zarr.Group]:
    """Yield an empty local group, whose files then replace those of `store`.

    In the store itself, Zarr would stop at a killed run's damaged metadata. At a URL it would
    clear a group through fsspec's `rm`, which takes the name for a pattern.
    """
    with tempfile.TemporaryDirectory() as folder:
        yield zarr.open_group(folder, mode="w")
        for file in files_in(Path(folder)):
            target = store / file.relative_to(folder).as_posix()
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(file.read_bytes())
