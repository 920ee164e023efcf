"""Open h5mu, h5ad, Zarr and Cell Ranger's output."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import anndata
import h5py
import mudata
import numpy as np
import pandas as pd
import zarr
from anndata import AnnData
from scipy import sparse
from scipy.io import mmread

from mcr_core import MCRError
from mcr_singlecell.data.finding import Data
from mcr_singlecell.data.writing import quiet_mudata

FORMATS = "an h5mu or h5ad file, a Zarr store, a 10x .h5 file, or a 10x folder with matrix.mtx(.gz)"
#: A file that marks a folder as a Zarr store, in Zarr's versions 3 and 2.
ZARR_MARKS = ("zarr.json", ".zgroup")


def read(path: str | os.PathLike[str], *, backed: bool = False) -> Data:
    """Read a file by its content, with all its feature types.

    Parameters
    ----------
    path : path-like
        An h5mu or h5ad file, a Zarr store, a 10x .h5 file, or a 10x folder with matrix.mtx(.gz).
    backed : bool
        Leave X on disk, for h5mu and h5ad.

    Returns
    -------
    MuData or AnnData

    Examples
    --------
    >>> mdata = read("cells.h5mu", backed=True)  # doctest: +SKIP
    """
    path = Path(path)
    with reading(path):
        if is_zarr(path):
            return _read_zarr(path)
        if path.is_dir() or "matrix.mtx" in path.name:
            return _read_matrix_market(path)
        return _read_hdf5(path, backed)


def is_zarr(path: Path) -> bool:
    return path.suffix == ".zarr" or any((path / name).is_file() for name in ZARR_MARKS)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a reader raises for this path into an `MCRError`."""
    if not path.exists():
        raise MCRError(f"There is no file or folder at {path}. Check the path.")
    try:
        with quiet_mudata():
            # Old layouts are read correctly, with pages of warnings.
            warnings.simplefilter("ignore", anndata.OldFormatWarning)
            warnings.simplefilter("ignore", FutureWarning)
            yield
    except MCRError:
        raise
    except Exception as error:  # the readers raise all kinds for a damaged file
        raise MCRError(
            f"Cannot read {path} ({type(error).__name__}: {error}). It should be {FORMATS}."
        ) from error


def _read_hdf5(path: Path, backed: bool) -> Data:
    if not h5py.is_hdf5(path):
        advice = " In R, export it as h5ad." if path.suffix.lower() in (".rds", ".rdata") else ""
        raise MCRError(f"{path} is not {FORMATS}.{advice}")
    with h5py.File(path) as file:
        parts = set(file)
        # A backed object with no X fails whenever it is asked for one.
        groups = file["mod"].values() if "mod" in file else [file]
        backed = backed and all("X" in group for group in groups)
    if "mod" in parts:
        return mudata.read_h5mu(path, backed=backed)
    if "obs" in parts:
        return anndata.read_h5ad(path, backed="r" if backed else None)
    import scanpy

    adata = scanpy.read_10x_h5(path, gex_only=False)
    adata.var_names_make_unique()
    return adata


def _read_zarr(path: Path) -> Data:
    store = zarr.open_group(path, mode="r")
    if "obs" not in store:
        raise MCRError(f"{path} holds no AnnData or MuData. Name the group in it that does.")
    data = mudata.read_zarr(path)
    for name, adata in getattr(data, "mod", {}).items():
        if adata.raw is None and f"mod/{name}/raw/X" in store:  # mudata does not read it
            adata.raw = anndata.io.read_elem(store[f"mod/{name}/raw"])
    return data


def _read_matrix_market(path: Path) -> AnnData:
    """Cell Ranger 2 and later, STARsolo and GEO differ in names, prefixes and compression."""
    matrices = sorted(path.glob("*matrix.mtx*")) if path.is_dir() else [path]
    prefixes = {matrix.name.partition("matrix.mtx")[0] for matrix in matrices}
    if len(prefixes) != 1:
        raise MCRError(
            f"{path} holds {len(prefixes)} matrix.mtx files. Name one, or give {FORMATS}."
        )
    [prefix] = prefixes
    matrix = matrices[0]

    def table(*stems: str) -> pd.DataFrame:
        """The first of these that lies beside the matrix. Absent columns are empty."""
        for stem in stems:
            for ending in (".tsv.gz", ".tsv"):
                file = matrix.with_name(f"{prefix}{stem}{ending}")
                if file.is_file():
                    return pd.read_csv(
                        file, sep="\t", names=range(6), dtype=str, keep_default_na=False
                    )
        raise MCRError(f"{matrix} needs {prefix}{stems[0]}.tsv(.gz) beside it.")

    features = table("features", "genes").rename(columns={0: "id", 1: "name", 2: "type"})
    barcodes = table("barcodes")[0]
    names = features["name"].where(features["name"] != "", features["id"])
    var = pd.DataFrame({"gene_ids": features["id"].to_numpy()}, index=names.to_numpy())
    if features["type"].ne("").all():
        var["feature_types"] = pd.Categorical(features["type"])
    counts = sparse.csr_matrix(mmread(matrix).T, dtype=np.float32)
    adata = AnnData(counts, pd.DataFrame(index=barcodes.to_numpy()), var)
    adata.var_names_make_unique()
    return adata
