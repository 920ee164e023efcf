"""What the rules for every interface use. A rule is a function; its docstring states it."""

import json
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from sklearn.base import clone
from torch import Tensor

from mcr_core.interfaces.batches import Layout
from mcr_core.storage.state import pack, unpack


class ContractError(AssertionError):
    """A component breaks a rule of its interface."""


def expect(holds: object, otherwise: str) -> None:
    if not holds:
        raise ContractError(otherwise)


def same(first: Any, second: Any, tolerance: float = 1e-4) -> bool:
    a, b = (np.asarray(x.detach() if isinstance(x, Tensor) else x, float) for x in (first, second))
    return a.shape == b.shape and np.allclose(a, b, tolerance, tolerance, equal_nan=True)


def rows(shape: tuple[int, ...], count: int, seed: int = 0) -> Tensor:
    """Rows from 0 to 1 whose cells all tell of each other."""
    rng, ones = np.random.default_rng(seed), [1] * len(shape)
    cells = 0.8 * rng.random((count, *ones)) + 0.2 * rng.random((count, *shape))
    return torch.from_numpy(cells).float()


def block(shape: tuple[int, ...]) -> Tensor:
    """The last part of a row's longest axis."""
    mask, axis = torch.zeros(shape, dtype=torch.bool), int(np.argmax(shape))
    mask.transpose(0, axis)[shape[axis] * 2 // 3 :] = True
    return mask


def built(network: Any, shape: tuple[int, ...] | None = None) -> Any:
    return network.setup(Layout(shape or network.example_shape))


def restored(component: Any) -> Any:
    """A new instance with the component's state, which went through JSON and arrays."""
    arrays: dict[str, Any] = {}
    text = json.dumps(pack(component.export_state(), arrays))
    tensors = {key: torch.as_tensor(deepcopy(array)) for key, array in arrays.items()}
    copy = clone(component)
    copy.restore_state(unpack(json.loads(text), tensors))
    return copy


def settings_are_only_stored(component: Any) -> None:
    """Its constructor must only store its arguments, each under its own name."""
    for name, value in component.get_params(deep=False).items():
        marker = object()
        made = type(component)(**component.get_params(deep=False) | {name: marker})
        expect(getattr(made, name) is marker, f"{name}, by default {value!r}, was changed")
