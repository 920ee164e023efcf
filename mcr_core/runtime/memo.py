"""The latest results of a function of an array, found again by the array's content."""

import hashlib
from collections.abc import Callable

import numpy as np

#: Enough for one part of a large table.
MAX_CELLS = 2_500_000
MAX_RESULTS = 100


class Memo:
    """A copy of it, as sent to a worker, starts empty."""

    def __init__(self) -> None:
        self._results: dict[tuple, np.ndarray] = {}

    def __call__(
        self, function: Callable[[np.ndarray], np.ndarray], values: np.ndarray
    ) -> np.ndarray:
        key = values.shape, values.dtype, hashlib.sha256(values.ravel().data).digest()
        result = self._results.get(key)
        if result is None:
            result = function(values)
            # Threads may share it, so it is replaced and never changed.
            kept = self._results | {key: result}
            while sum(array.size for array in kept.values()) > MAX_CELLS or len(kept) > MAX_RESULTS:
                del kept[next(iter(kept))]
            self._results = kept
        return result.copy()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Memo, ()
