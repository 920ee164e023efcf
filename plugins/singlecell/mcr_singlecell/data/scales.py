"""The scale on which a modality is modelled and scored: its kind, or "continuous".

On the scored scale, a peak is 1 if it is open and 0 if not, any other count is its log1p, and a
continuous value is itself.
"""

import numpy as np
from scipy import sparse

CONTINUOUS = "continuous"
#: What a result holds, as `uns` records it. Any other scale holds typical counts.
IMPUTED_VALUES = {"atac": "probability of being seen open", CONTINUOUS: "expected value"}


def is_counted(scale: str) -> bool:
    """Whether values are counts, which are modelled by their logarithms."""
    return scale not in ("atac", CONTINUOUS)


def scored(values: sparse.csr_array, scale: str) -> sparse.csr_array:
    """Measured values on the scored scale."""
    if scale == "atac":
        return values.sign()
    return values.log1p() if is_counted(scale) else values


def unscored(values: np.ndarray, scale: str) -> np.ndarray:
    """Scored values in the units of a result. Those of peaks stay probabilities."""
    return np.expm1(values) if is_counted(scale) else values


def bounds(scale: str) -> tuple[float, float]:
    """The lowest and the highest value on the scored scale."""
    if scale == CONTINUOUS:
        return -np.inf, np.inf
    return (0, 1) if scale == "atac" else (0, np.inf)
