"""State as arrays plus JSON: what saved models and checkpoints are made of."""

import math
import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import fields
from inspect import signature
from typing import Any, ClassVar, TypeVar

import numpy as np
from sklearn import model_selection
from sklearn.base import BaseEstimator

from mcr_core.errors import MCRError
from mcr_core.registry.lookup import find, registered_name

State = dict[str, Any]
T = TypeVar("T", bound=type)

_STORED: dict[str, Any] = {}
_RENAMED: dict[str, Mapping[str, str]] = {}
_SPLITTERS = {
    name: getattr(model_selection, name)
    for name in (
        *("KFold", "GroupKFold", "ShuffleSplit", "GroupShuffleSplit"),
        *("LeaveOneOut", "LeaveOneGroupOut", "TimeSeriesSplit"),
    )
}


class Component(BaseEstimator):
    """Constructors only store their arguments; what is learned goes in names that end in `_`."""

    kind: ClassVar[str]
    #: A shape of row that the contract checks may try; None if it takes no plain arrays.
    example_shape: ClassVar[tuple[int, ...] | None] = (6,)

    def export_state(self) -> State:
        """What was learned: arrays, tensors, plain values, components and `stored` classes."""
        return {name: value for name, value in vars(self).items() if _is_learned(name)}

    def restore_state(self, state: State) -> None:
        for name in filter(_is_learned, state):
            setattr(self, name, state[name])


def _is_learned(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def stored(name: str, renamed: Mapping[str, str] | None = None) -> Callable[[T], T]:
    """Let a dataclass be part of a saved model.

    Parameters
    ----------
    name : str
        What files call the class, wherever it moves. No two classes may share one.
    renamed : dict, optional
        The present name of each field that earlier files call otherwise.

    Examples
    --------
    >>> from dataclasses import dataclass
    >>> @stored("example-line", renamed={"gradient": "slope"})
    ... @dataclass
    ... class Line:
    ...     slope: float
    """

    def register(cls: T) -> T:
        # A module that is reloaded, or a notebook's cell that is run again, defines the same class.
        first, second = (f"{c.__module__}.{c.__qualname__}" for c in (_STORED.get(name, cls), cls))
        if first != second:
            raise MCRError(f"Both {first} and {second} are stored as {name!r}. Rename the newer.")
        _STORED[name], _RENAMED[name] = cls, renamed or {}
        return cls

    return register


def is_tensor(item: Any) -> bool:
    """Without importing torch."""
    return "torch" in sys.modules and isinstance(item, sys.modules["torch"].Tensor)


def pack(value: Any, arrays: dict[str, Any]) -> Any:
    """Turn a state into JSON, moving its arrays and tensors into `arrays`."""
    keys: dict[int, str] = {}

    def encode(item: Any) -> Any:
        match item:
            case np.generic():
                return encode(item.item())
            case float() if not math.isfinite(item):
                return {"float": str(item)}
            case None | bool() | int() | float() | str():
                return item
            case list():
                return [encode(element) for element in item]
            case tuple():
                return {"tuple": encode(list(item))}
            case dict():
                return {"dict": [[encode(key), encode(element)] for key, element in item.items()]}
            case np.ndarray() if item.dtype.kind in "OU":
                return {"objects": encode(item.tolist())}
            case _ if isinstance(item, np.ndarray) or is_tensor(item):
                key = keys.setdefault(id(item), str(len(keys)))
                arrays[key] = item
                if is_tensor(item):
                    return {"tensor": key}
                # A product rounds differently when its factor lies in memory by columns.
                return {"by columns" if np.isfortran(item) else "array": key}
            case Component() if name := registered_name(item):
                parts = item.kind, name, item.get_params(deep=False), item.export_state()
                return {"component": encode(list(parts))}
            case set() | frozenset():
                return encode(sorted(item, key=repr))
            case Collection() if hasattr(item, "tolist") and getattr(item, "ndim", 1) == 1:
                return encode(item.tolist())
        if type(item).__module__.startswith(("datetime", "decimal", "pandas._libs")):
            return str(item)  # a column's name, such as a date, which is then matched by its text
        if type(item) in _SPLITTERS.values():
            arguments = {name: getattr(item, name) for name in signature(type(item)).parameters}
            return {"splitter": [type(item).__name__, encode(arguments)]}
        for name, cls in _STORED.items():
            if type(item) is cls:
                content = {field.name: getattr(item, field.name) for field in fields(cls)}
                return {"stored": [name, encode(content)]}
        raise MCRError(
            f"Cannot save a {type(item).__name__}: a model file holds no code, only arrays, plain "
            "values and components that a plugin has registered. Register it, or replace it with "
            "a registered one (see `mcr plugins`)."
        )

    return encode(value)


def unpack(value: Any, arrays: dict[str, Any]) -> Any:
    """The inverse of `pack`. It builds only registered components, stored classes and splitters."""

    def decode(item: Any) -> Any:
        match item:
            case list():
                return [decode(element) for element in item]
            case {"float": text}:
                return float(text)
            case {"tuple": elements}:
                return tuple(decode(elements))
            case {"dict": pairs}:
                return dict(decode(pairs))
            case {"objects": elements}:
                return np.array(decode(elements), dtype=object)
            case {"array": key}:
                return np.asarray(arrays[key])
            case {"by columns": key}:
                return np.asfortranarray(np.asarray(arrays[key]))
            case {"tensor": key}:
                return arrays[key]
            case {"stored": [name, content]}:
                renamed = _RENAMED[name]
                return _STORED[name](**{renamed.get(k, k): v for k, v in decode(content).items()})
            case {"splitter": [name, arguments]}:
                return _SPLITTERS[name](**decode(arguments))
            case {"component": [kind, name, parameters, state]} if kind != "command":
                component = find(kind, name)(**decode(parameters))
                component.restore_state(decode(state))
                return component
            case dict():
                raise ValueError(f"unknown entry {list(item)}")
        return item

    return decode(value)
