"""Training across the processes that torchrun starts. Alone, a process skips all of it.

Every process runs the same program. Each draws its own batches and the gradients are averaged, so
all hold the same weights. Whatever could differ between them is settled by the first.
"""

import atexit
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from torch import Tensor

T = TypeVar("T")


@dataclass(frozen=True)
class ProcessGroup:
    """This process's place among those that train together. The default is a process alone."""

    rank: int = 0
    size: int = 1

    @classmethod
    def join(cls) -> "ProcessGroup":
        """The group that torchrun or the caller started, if any."""
        # A scheduler may set WORLD_SIZE for other reasons; only torchrun sets the run's ID.
        launched = "TORCHELASTIC_RUN_ID" in os.environ
        if os.environ.get("MCR_DISTRIBUTED") == "0" or not (launched or "torch" in sys.modules):
            return cls()
        import torch
        from torch import distributed

        if not distributed.is_available():
            return cls()
        if launched and not distributed.is_initialized():
            if gpus := gpu_count():
                torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % gpus)
            # NCCL refuses two processes on one GPU. Gloo lets them share it.
            has_own_gpu = gpus >= int(os.environ["LOCAL_WORLD_SIZE"])
            nccl = has_own_gpu and distributed.is_nccl_available()
            distributed.init_process_group("cpu:gloo,cuda:nccl" if nccl else "gloo")
            atexit.register(_leave)
        if not distributed.is_initialized():
            return cls()
        return cls(distributed.get_rank(), distributed.get_world_size())

    def all_gather(self, value: T) -> list[T]:
        """Every process's value, in order of rank."""
        values = [value] * self.size
        if self.size > 1:
            from torch.distributed import all_gather_object

            all_gather_object(values, value)
        return values

    def broadcast(self, value: T) -> T:
        """The first process's value."""
        return self.all_gather(value)[0]

    def average(self, tensors: Iterable["Tensor"]) -> None:
        """Replace each tensor of floats by its mean over the processes, in one message."""
        if self.size == 1:
            return
        import torch

        floats = [tensor for tensor in tensors if tensor.is_floating_point()]
        if not floats:
            return
        totals = torch.cat([tensor.flatten() for tensor in floats])
        torch.distributed.all_reduce(totals)
        sizes = [tensor.numel() for tensor in floats]
        for tensor, total in zip(floats, totals.split(sizes), strict=True):
            tensor.copy_(total.view_as(tensor) / self.size)

    @contextmanager
    def sharing_gradients(self) -> Iterator[None]:
        """Every optimiser steps on the mean gradient, those that a discrepancy owns included."""
        import torch
        from torch.optim.optimizer import register_optimizer_step_pre_hook

        def share(optimiser: torch.optim.Optimizer, *_: object) -> None:
            weights = [weight for group in optimiser.param_groups for weight in group["params"]]
            for weight in weights:
                # One process's batch may skip a layer that another's uses.
                if weight.grad is None:
                    weight.grad = torch.zeros_like(weight)
            self.average(weight.grad for weight in weights)

        if self.size == 1:
            yield
            return
        with register_optimizer_step_pre_hook(share):
            yield


def is_follower() -> bool:
    """Whether torchrun started this process, and not as the first. torch is not imported."""
    together = "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("MCR_DISTRIBUTED") != "0"
    return together and os.environ["RANK"] != "0"


def gpu_count() -> int:
    """The CUDA GPUs that work. torch also counts those whose driver it cannot use."""
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def _leave() -> None:
    from torch import distributed

    if distributed.is_initialized():
        distributed.destroy_process_group()
