"""Where a network trains."""

import os

import torch

from mcr_core.errors import require
from mcr_core.runtime.distributed import gpu_count


def choose_device(name: str) -> torch.device:
    """The device called "cpu", "cuda" or "cuda:N", or for "auto" a GPU if one works.

    Apple's MPS is never chosen: it lacks double precision, which the discrepancies use.
    """
    gpus = [f"cuda:{index}" for index in range(gpu_count())]
    valid = ["auto", "cpu", "cuda", *gpus] if gpus else ["auto", "cpu"]
    require(name in valid, "device", name, f"a CPU or a working CUDA GPU ({', '.join(valid)})")
    if name not in ("auto", "cuda"):
        return torch.device(name)
    if gpus and "TORCHELASTIC_RUN_ID" in os.environ:
        # By number, as each thread has a current GPU of its own.
        return torch.device(gpus[int(os.environ["LOCAL_RANK"]) % len(gpus)])
    return torch.device("cuda" if gpus else "cpu")
