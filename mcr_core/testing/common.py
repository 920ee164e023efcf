"""What the rules for every interface use. A rule is a function; its docstring states it."""

import json
from copy import deepcopy
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import clone
from torch import Tensor

from mcr_core.interfaces.batches import Layout
from mcr_core.interfaces.networks import Network
from mcr_core.storage.state import Component, State, pack, unpack

ComponentT = TypeVar("ComponentT", bound=Component)
NetworkT = TypeVar("NetworkT", bound=Network)


class ContractError(AssertionError):
    """A component breaks a rule of its interface."""


def expect(holds: object, otherwise: str) -> None:
    if not holds:
        raise ContractError(otherwise)


def same(first: ArrayLike, second: ArrayLike, tolerance: float = 1e-4) -> bool:
    a, b = (np.asarray(x.detach() if isinstance(x, Tensor) else x, float) for x in (first, second))
    return a.shape == b.shape and np.allclose(a, b, tolerance, tolerance, equal_nan=True)


def row_shape(component: Component) -> tuple[int, ...]:
    assert component.example_shape  # the rules are not tried on a component without one
    return component.example_shape


def random_rows(shape: tuple[int, ...], count: int, seed: int = 0) -> Tensor:
    """Rows of strongly correlated cells, from 0 to 1."""
    rng = np.random.default_rng(seed)
    row_levels = rng.random((count,) + (1,) * len(shape))
    return torch.from_numpy(0.8 * row_levels + 0.2 * rng.random((count, *shape))).float()


def example_rows(component: Component, count: int, seed: int = 0) -> Tensor:
    return random_rows(row_shape(component), count, seed)


def block_mask(shape: tuple[int, ...]) -> Tensor:
    """The last third of a row's longest axis."""
    mask = torch.zeros(shape, dtype=torch.bool)
    axis = int(np.argmax(shape))
    mask.transpose(0, axis)[shape[axis] * 2 // 3 :] = True
    return mask


def built(network: NetworkT) -> NetworkT:
    return network.setup(Layout(row_shape(network)))


def restored(component: ComponentT) -> ComponentT:
    """A new instance with the component's state, which went through JSON and arrays."""
    arrays: State = {}
    text = json.dumps(pack(component.export_state(), arrays))
    tensors = {key: torch.as_tensor(deepcopy(array)) for key, array in arrays.items()}
    copy = clone(component)
    copy.restore_state(unpack(json.loads(text), tensors))
    return copy


def settings_are_only_stored(component: Component) -> None:
    """Its constructor must only store its arguments, each under its own name."""
    settings = component.get_params(deep=False)
    for name, value in settings.items():
        marker = object()
        made = type(component)(**settings | {name: marker})
        expect(getattr(made, name) is marker, f"{name}, by default {value!r}, was changed")
