"""The choice of a device, on mocks. The tests on a real GPU are in test_cuda.py."""

import pytest
import torch
from torch import distributed

from mcr_core import MCRError, create
from mcr_core.runtime.distributed import ProcessGroup
from mcr_core.training.devices import choose_device


@pytest.fixture
def machine(monkeypatch):
    def pretend(gpus, working=True, processes=None):
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: working and gpus > 0)
        if processes:
            monkeypatch.setenv("TORCHELASTIC_RUN_ID", "test")
            monkeypatch.setenv("LOCAL_WORLD_SIZE", str(processes))
            monkeypatch.setenv("LOCAL_RANK", str(processes - 1))

    return pretend


def test_auto_takes_only_a_gpu_that_works(machine):
    machine(2)
    assert [str(choose_device(name)) for name in ("auto", "cuda:1")] == ["cuda", "cuda:1"]
    machine(2, working=False)
    assert choose_device("auto").type == "cpu"
    for name in ("cuda", "mps"):
        with pytest.raises(MCRError, match=r"working CUDA GPU \(auto, cpu\)"):
            choose_device(name)


@pytest.mark.parametrize(
    ("gpus", "working", "backend", "device"),
    [
        (4, True, "cpu:gloo,cuda:nccl", "cuda:3"),
        (2, True, "gloo", "cuda:1"),
        (4, False, "gloo", "cpu"),
    ],
)
def test_four_processes_share_the_gpus(machine, monkeypatch, gpus, working, backend, device):
    machine(gpus, working, processes=4)
    started, current = [], []
    monkeypatch.setattr(distributed, "is_nccl_available", lambda: True)
    monkeypatch.setattr(distributed, "init_process_group", started.append)
    monkeypatch.setattr(torch.cuda, "set_device", lambda index: current.append(f"cuda:{index}"))
    ProcessGroup.join()
    assert (started, current) == ([backend], [device] * working)
    assert str(choose_device("auto")) == device


class OnMPS(torch.Tensor):
    is_mps = True

    def cpu(self):
        return self.as_subclass(torch.Tensor)

    def double(self):
        raise TypeError("MPS has no float64")


def test_sinkhorn_asks_no_double_precision_of_mps():
    real, imputed = torch.randn(2, 8, 3, generator=torch.Generator().manual_seed(0))
    sinkhorn = create("discrepancy", "core:sinkhorn")
    on_mps = sinkhorn(real.as_subclass(OnMPS), imputed.as_subclass(OnMPS))
    assert on_mps.item() == sinkhorn(real, imputed).item()
