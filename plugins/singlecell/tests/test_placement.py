"""Where MultiVI trains, on mocks: no test here uses a GPU."""

import pytest
import torch

from mcr_core import MCRError
from mcr_singlecell.multivi.training import _placement


def test_auto_is_cuda_or_the_cpu_and_each_process_needs_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    for works, expected in [(False, "cpu"), (True, "cuda")]:
        monkeypatch.setattr(torch.cuda, "is_available", lambda works=works: works)
        with _placement("auto") as placement:
            assert placement["accelerator"] == expected
    for name in ("TORCHELASTIC_RUN_ID", "WORLD_SIZE", "LOCAL_WORLD_SIZE"):
        monkeypatch.setenv(name, "2")
    with pytest.raises(MCRError, match="--nproc-per-node 1"), _placement("auto"):
        pass
