"""Results too large for memory are written a chunk of cells at a time."""

import os
import shutil
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

import h5py
import mudata
import numpy as np
from anndata import AnnData
from anndata.io import write_elem

from mcr_core import MCRError, atomic_path, check_outputs, is_url

MAX_BYTES_IN_MEMORY = 2 * 10**9

Output: TypeAlias = str | os.PathLike[str]
#: The rows of each part of a matrix, and its values.
Chunks: TypeAlias = Iterable[tuple[slice, np.ndarray]]


@contextmanager
def quiet_mudata() -> Iterator[None]:
    """An imputed modality shares its features' names with the measured one, on purpose."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=FutureWarning, module="mudata")
        warnings.filterwarnings("ignore", ".*(var_names|Variable names) are (not unique|inters)")
        yield


def check_room(
    shape: tuple[int, int],
    output: Output | None,
    inputs: Iterable[Output | None] = (),
    copies: int | None = None,
) -> None:
    """Refuse a result that would not fit. `copies` counts draws or limits, which stay in memory."""
    n_cells, n_features = shape
    size = np.dtype(np.float32).itemsize * n_cells * n_features * (copies or 1)
    text = f"{n_cells:,} cells by {n_features:,} features take {size / 1e9:.1f} GB"
    if output is None:
        if size > MAX_BYTES_IN_MEMORY:
            text += f" in {copies:,} copies" if copies else ""
            remedy = "Give fewer cells" if copies else "Stream them to disk with output='out.h5ad'"
            raise MCRError(
                f"{text}, and the limit in memory is {MAX_BYTES_IN_MEMORY / 1e9:g} GB. "
                f"{remedy}, or choose some features with features=[...]."
            )
        return
    if is_url(output):  # Its room is unknown.
        return
    check_outputs([Path(output)], [Path(name) for name in inputs if name])
    free = shutil.disk_usage(Path(output).resolve().parent).free
    if size > free:
        raise MCRError(
            f"{text}, and only {free / 1e9:.1f} GB are free for {output}. Write elsewhere, or "
            "choose some features with features=[...] or --features."
        )


def write(output: Output, data: AnnData | mudata.MuData, matrices: Mapping[str, Chunks]) -> None:
    """Write an h5ad or an h5mu. The X of each modality that is named comes from its chunks."""
    with atomic_path(output) as scratch:
        is_mudata = isinstance(data, mudata.MuData)
        if is_mudata:
            _write_h5mu(scratch, data)
        else:
            data.write_h5ad(scratch)
        with h5py.File(scratch, "r+") as file:
            for key, chunks in matrices.items():
                group = file["mod"][key] if is_mudata else file
                shape = data[key].shape if is_mudata else data.shape
                group.pop("X", None)
                values = group.create_dataset("X", shape, np.float32)
                values.attrs.update({"encoding-type": "array", "encoding-version": "0.2.0"})
                for rows, chunk in chunks:
                    values[rows] = chunk


def _write_h5mu(path: Path, whole: mudata.MuData) -> None:
    with quiet_mudata():
        mudata.write_h5mu(path, whole)
    with h5py.File(path, "r+") as file:
        for name, adata in whole.mod.items():
            group = file["mod"][name]
            if adata.isbacked and adata.raw is not None:  # mudata leaves out its X
                write_elem(group, "raw", adata.raw)
            if not adata.isbacked and adata.X is None:
                group.pop("X", None)
