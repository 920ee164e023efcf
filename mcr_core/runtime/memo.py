"""The latest results of a function of an array, found again by the array's content."""

import hashlib
from collections.abc import Callable

import numpy as np

MAX_CELLS, MAX_RESULTS = 2_500_000, 100  # enough for one part of a large table


class Memo:
    """A copy of it, as sent to a worker, starts empty."""

    def __init__(self) -> None:
        self._results: dict[tuple, np.ndarray] = {}

    def __call__(
        self, function: Callable[[np.ndarray], np.ndarray], values: np.ndarray
    ) -> np.ndarray:
        key = values.shape, values.dtype, hashlib.sha256(values.tobytes()).digest()
        if (result := self._results.get(key)) is None:
            result = function(values)
            # Threads may share it, so it is replaced and never changed.
            kept = self._results | {key: result}
            while sum(own.size for own in kept.values()) > MAX_CELLS or len(kept) > MAX_RESULTS:
                del kept[next(iter(kept))]
            self._results = kept
        return result.copy()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Memo, ()
