"""The model file: one safetensors file, with the state's JSON as one more tensor."""

import hashlib
import json
import os
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from mcr_core.errors import MCRError
from mcr_core.storage.atomic import atomic_path
from mcr_core.storage.locations import local_copy, location
from mcr_core.storage.state import Saved, is_tensor, pack, unpack

FORMAT_VERSION = 8


def save(value: Any, path: str | os.PathLike[str]) -> None:
    arrays: dict[str, Any] = {}
    text = json.dumps(pack(value, arrays))
    arrays["json"] = np.frombuffer(text.encode(), np.uint8)
    arrays = {key: _contiguous_copy(array) for key, array in arrays.items()}
    # A model with no network is written, and later read, without importing torch.
    framework = "torch" if any(map(is_tensor, arrays.values())) else "numpy"
    if framework == "torch":
        arrays = {key: import_module("torch").as_tensor(array) for key, array in arrays.items()}
    # One entry, since safetensors writes several in no fixed order.
    header = {"format": FORMAT_VERSION, "framework": framework, "sha256": digest(arrays)}
    content = import_module(f"safetensors.{framework}").save(arrays, {"mcr": json.dumps(header)})
    with atomic_path(location(path)) as scratch:
        scratch.write_bytes(content)


def load(path: str | os.PathLike[str]) -> Any:
    """Open a model that this or any earlier release saved. No code from the file is run.

    Parameters
    ----------
    path : path-like
        A file from an imputer's `save`, or its fsspec URL.

    Examples
    --------
    >>> from mcr_core import create
    >>> create("imputer", "constant").fit([[1.0], [3.0]]).save("model.mcr")
    >>> load("model.mcr").transform([[np.nan]]).tolist()
    [[2.0]]
    """
    source = location(path)
    if not source.is_file():
        raise MCRError(f"There is no model file at {path}. Check the path.")
    with local_copy(source) as local:
        return _read(local, path)


def _read(local: Path, path: str | os.PathLike[str]) -> Any:
    try:
        with safetensors.safe_open(local, "numpy") as file:
            header = json.loads((file.metadata() or {})["mcr"])
        version = header["format"]
        if version > FORMAT_VERSION:
            raise MCRError(
                f"{path} has format {version}, and this MCR reads up to format {FORMAT_VERSION}. "
                "Upgrade MCR."
            )
        earlier_format = version if version < FORMAT_VERSION else None
        if earlier_format:
            Saved("file-header", earlier_format, header).migrate()
        with safetensors.safe_open(local, header["framework"]) as file:
            arrays = {key: _contiguous_copy(file.get_tensor(key)) for key in file.keys()}  # noqa: SIM118
        if digest(arrays, header.get("with_dtypes", True)) != header["sha256"]:
            raise ValueError("its checksum is wrong")
        return unpack(json.loads(np.asarray(arrays["json"]).tobytes()), arrays, earlier_format)
    except MCRError:
        raise
    except (safetensors.SafetensorError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise MCRError(
            f"{path} is not an MCR model, or is damaged ({error}). Copy or save it again."
        ) from error


def digest(arrays: dict[str, Any], with_dtypes: bool = True) -> str:
    """The SHA-256 of the arrays' names, shapes, types and bytes."""
    checksum = hashlib.sha256()
    for key in sorted(arrays):
        array = _contiguous_copy(arrays[key])
        dtype = str(array.dtype).removeprefix("torch.") if with_dtypes else ""
        checksum.update(f"{key}{list(array.shape)}{dtype}".encode())
        flat = array.reshape(-1)
        if len(flat):
            byte = import_module("torch").uint8 if is_tensor(array) else np.uint8
            checksum.update(np.asarray(flat.view(byte)).data)
    return checksum.hexdigest()


def _contiguous_copy(array: Any) -> Any:
    if is_tensor(array):
        return array.detach().to("cpu", copy=True).contiguous()
    return np.array(array, order="C")
