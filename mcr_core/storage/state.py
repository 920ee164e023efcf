"""State as arrays plus JSON: what saved models and checkpoints are made of."""

import math
import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, fields
from importlib import import_module
from inspect import signature
from pkgutil import resolve_name
from typing import Any, ClassVar, TypeVar

import numpy as np
from sklearn import model_selection
from sklearn.base import BaseEstimator

from mcr_core.errors import MCRError
from mcr_core.registry.discovery import INTERFACES, plugins
from mcr_core.registry.lookup import find, registered_name
from mcr_core.storage import pickles

State = dict[str, Any]
Class = TypeVar("Class", bound=type)

_STORED: dict[str, Any] = {}
_RENAMED: dict[str, Mapping[str, str]] = {}
_SPLITTERS = {
    splitter.__name__: splitter
    for splitter in (
        model_selection.KFold,
        model_selection.GroupKFold,
        model_selection.ShuffleSplit,
        model_selection.GroupShuffleSplit,
        model_selection.LeaveOneOut,
        model_selection.LeaveOneGroupOut,
        model_selection.TimeSeriesSplit,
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


def stored(name: str, renamed: Mapping[str, str] | None = None) -> Callable[[Class], Class]:
    """Let a dataclass be part of a saved model.

    List the name in the plugin's `MCR_STORED` too, unless its component's module imports the class.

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

    def register(cls: Class) -> Class:
        # A module that is reloaded, or a notebook's cell that is run again, defines the same class.
        earlier = _full_name(_STORED.get(name, cls))
        if earlier != _full_name(cls):
            raise MCRError(
                f"Both {earlier} and {_full_name(cls)} are stored as {name!r}. Rename the newer."
            )
        _STORED[name] = cls
        cls.__getstate__ = pickles.small_state  # type: ignore[method-assign, assignment]
        cls.__setstate__ = pickles.restore_state  # type: ignore[attr-defined]
        _RENAMED[name] = renamed or {}
        return cls

    return register


@dataclass
class Saved:
    """A stored class or a component as an earlier format holds it. A migration edits it in place.

    What it contains has been migrated and built already, unless that is of a class which no longer
    exists: those stay `Saved`, for their owner's migration to read.

    Attributes
    ----------
    name : str
        A stored name, or a component's "plugin:name".
    version : int
        The file's format.
    fields : dict
        A stored class's fields, or what a component learned.
    settings : dict
        A component's constructor's arguments.
    """

    name: str
    version: int
    fields: State
    settings: State = field(default_factory=dict)

    def rename(self, **new_names: str) -> None:
        """Give fields their present names, as in `rename(gradient="slope")`."""
        self.fields = {new_names.get(name, name): value for name, value in self.fields.items()}

    def migrate(self) -> bool:
        """Apply each plugin's migration for this name. Say whether its class still exists."""
        name = self.name
        targets = [plugin.migrations[name] for plugin in plugins() if name in plugin.migrations]
        # The core's come first, so that a plugin can build on them.
        for target in sorted(filter(None, targets), key=lambda t: not t.startswith("mcr_core.")):
            resolve_name(target)(self)
        return None not in targets


def is_tensor(item: object) -> bool:
    """Without importing torch."""
    return "torch" in sys.modules and isinstance(item, sys.modules["torch"].Tensor)


def pack(value: object, arrays: dict[str, Any]) -> Any:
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
                parts = [item.kind, name, item.get_params(deep=False), item.export_state()]
                return {"component": encode(parts)}
            case set() | frozenset():
                return encode(sorted(item, key=repr))
            case Collection() if hasattr(item, "tolist") and getattr(item, "ndim", 1) == 1:
                return encode(item.tolist())
            case _ if hasattr(item, "to_dict") and getattr(item, "ndim", 0) == 2:
                return encode(item.to_dict("index"))  # a setting that was given as a data frame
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


def unpack(value: Any, arrays: dict[str, Any], earlier_format: int | None = None) -> Any:
    """The inverse of `pack`. It builds only registered components, stored classes and splitters.

    What is in an `earlier_format` is migrated as it is built.
    """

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
            case {"splitter": [name, arguments]}:
                return _SPLITTERS[name](**decode(arguments))
            case {"stored": [name, content]}:
                saved = Saved(name, earlier_format or 0, decode(content))
                if earlier_format and not saved.migrate():
                    return saved
                return _build_stored(saved)
            case {"component": [kind, name, settings, state]} if kind in INTERFACES:
                return build_component(kind, name, settings, state)
            case dict():
                raise ValueError(f"unknown entry {list(item)}")
        return item

    def build_component(kind: str, name: str, settings: Any, state: Any) -> Component:
        if not any(name in plugin.migrations for plugin in plugins()):
            find(kind, name)  # Its module may define the stored classes that it holds.
        saved = Saved(name, earlier_format or 0, decode(state), decode(settings))
        if earlier_format:
            saved.migrate()
        component = find(kind, saved.name)(**saved.settings)
        component.restore_state(saved.fields)
        return component

    return decode(value)


def _build_stored(saved: Saved) -> object:
    for plugin in plugins():
        for module, names in plugin.stored.items():
            if saved.name in names:
                import_module(module)
    if saved.name not in _STORED:
        raise MCRError(
            f"The model holds a {saved.name!r}, which no installed plugin offers. Install the "
            "plugins that it was fitted with: `mcr plugins` lists those that are available."
        )
    saved.rename(**_RENAMED[saved.name])
    return _STORED[saved.name](**saved.fields)


def _is_learned(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def _full_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"
