"""Send a function, with the model that it holds, to each of Dask's workers once."""

import pickle
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dask.delayed import Delayed


def shared_function(function: Callable[..., object]) -> "Delayed":
    """The function as one task of Dask's. Calling it gives a delayed result.

    However many tasks call it, each worker is sent it once, with all that it holds.

    Parameters
    ----------
    function : callable

    Examples
    --------
    >>> shared_function(sum)([1, 2]).compute()
    3
    """
    from dask import delayed

    # Outside a list, Dask would copy a function into each task that calls it.
    return delayed([_PickledOnce(function)], traverse=False)[0]


class _PickledOnce:
    """A worker hands on the bytes that it got, and never the function that it is running.

    A model fills its caches as it runs. Pickling it meanwhile may fail, and then Dask hangs.
    """

    def __init__(self, function: Callable[..., object] | None, pickled: bytes = b"") -> None:
        self._function = function
        self._pickled = pickled

    def __call__(self, *arguments: object, **keywords: object) -> object:
        if self._function is None:
            self._function = pickle.loads(self._pickled)
        return self._function(*arguments, **keywords)

    def __reduce__(self) -> tuple[type, tuple[None, bytes]]:
        pickled = self._pickled or import_module("cloudpickle").dumps(self._function)
        return _PickledOnce, (None, pickled)
