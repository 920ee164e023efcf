"""Seeds that never read or move the caller's global random state."""

from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from threading import RLock
from typing import TYPE_CHECKING

import numpy as np

from mcr_core.errors import require

if TYPE_CHECKING:
    import torch

Seed = int | np.random.RandomState | np.random.Generator | None
SEED_LIMIT = 2**31 - 1  # every library takes a seed that fits a signed 32-bit integer
# Dropout and initialisation can only draw from torch's one global stream, so threads take turns.
_TORCH_STREAM = RLock()


def generator(random_state: Seed) -> np.random.Generator:
    """A NumPy generator, from any of scikit-learn's kinds of `random_state`."""
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(SEED_LIMIT))
    whole = isinstance(random_state, Integral) and int(random_state) >= 0
    valid = whole or isinstance(random_state, np.random.Generator | None)
    require(valid, "random_state", random_state, "None or a whole number from 0 up")
    return np.random.default_rng(random_state)


def draw_seed(rng: np.random.Generator) -> int:
    """A seed for a library that takes no NumPy generator."""
    return int(rng.integers(SEED_LIMIT))


@contextmanager
def torch_seed(seed: int, device: "torch.device | None" = None) -> Iterator[None]:
    """Seed torch inside the block, and put its streams back afterwards. Threads take turns."""
    import torch

    gpus = [device] if device is not None and device.type == "cuda" else []
    with _TORCH_STREAM, torch.random.fork_rng(gpus), repeatable_convolutions(device):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield


@contextmanager
def repeatable_convolutions(device: "torch.device | None") -> Iterator[None]:
    """On a GPU, keep cuDNN inside the block to algorithms that add in a fixed order."""
    if device is None or device.type != "cuda":
        yield
        return
    from torch.backends import cudnn

    with _TORCH_STREAM:  # these settings are global too
        before = cudnn.deterministic, cudnn.benchmark
        cudnn.deterministic = True
        cudnn.benchmark = False
        try:
            yield
        finally:
            cudnn.deterministic, cudnn.benchmark = before
