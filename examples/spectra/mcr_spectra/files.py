from pathlib import Path

import numpy as np

from mcr_core import MCRError


def read(path: Path) -> np.ndarray:
    try:
        values = np.load(path).astype(float)
    except (EOFError, ValueError) as error:
        raise MCRError(f"{path} is not an array of numbers. Write it with numpy.save.") from error
    if values.ndim != 2:
        raise MCRError(f"{path} has the shape {values.shape}. Give one spectrum a row.")
    return values


def write(path: Path, values: np.ndarray) -> None:
    with path.open("wb") as file:  # Given a name, NumPy would add .npy to it.
        np.save(file, values)
