"""The scale on which a modality is modelled and scored: its kind, or "continuous"."""

import numpy as np
from scipy import sparse

CONTINUOUS = "continuous"
#: What a result holds, and what its errors are of.
VALUES = {"atac": "probability of being seen open", CONTINUOUS: "expected value"}
SCORES = {"atac": "open or closed peaks", CONTINUOUS: "the values themselves"}
COUNT_VALUES, COUNT_SCORES = "typical count", "log1p counts"


def is_counted(scale: str) -> bool:
    """Whether values are counts, which are modelled by their logarithms."""
    return scale not in ("atac", CONTINUOUS)


def scored(values: sparse.csr_array, scale: str) -> sparse.csr_array:
    """Peaks as open or closed, other counts as log1p, and continuous values as they are."""
    return values.sign() if scale == "atac" else values.log1p() if is_counted(scale) else values


def unscored(values: np.ndarray, scale: str) -> np.ndarray:
    return np.expm1(values) if is_counted(scale) else values


def bounds(scale: str) -> tuple[float, float]:
    """Of scored values."""
    return -np.inf if scale == CONTINUOUS else 0, 1 if scale == "atac" else np.inf
