"""Keep a fitted model small when its user pickles it, as with a pipeline. Our files hold no pickle.

These functions are the `__getstate__` and `__setstate__` of every stored class.
"""

import zlib
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

#: So many bytes of an array show whether it compresses. A smaller one is left as it is.
SAMPLE_BYTES = 16_000


class _Compressed(NamedTuple):
    data: bytes
    dtype: np.dtype
    shape: tuple[int, ...]


def small_state(instance: object) -> dict[str, Any]:
    """Without what can be worked out again, and with masks, labels and levels compressed."""
    return {
        name: _compressed(value)
        for name, value in vars(instance).copy().items()  # Another thread may fill a cache.
        if not isinstance(getattr(type(instance), name, None), cached_property)
    }


def restore_state(instance: object, state: dict[str, Any]) -> None:
    for name, value in state.items():
        if isinstance(value, _Compressed):
            cells = np.frombuffer(bytearray(zlib.decompress(value.data)), value.dtype)
            value = cells.reshape(value.shape)
        vars(instance)[name] = value


def _compressed(value: Any, *, max_ratio: float = 0.7) -> Any:
    """Measurements hardly compress, and would only take time."""
    if type(value) is not np.ndarray or value.dtype.kind not in "biuf":
        return value
    if value.nbytes < SAMPLE_BYTES or not value.flags.c_contiguous:
        return value
    data = value.ravel().view(np.uint8).data
    if len(zlib.compress(data[:SAMPLE_BYTES], 1)) > max_ratio * SAMPLE_BYTES:
        return value
    return _Compressed(zlib.compress(data, 1), value.dtype, value.shape)
