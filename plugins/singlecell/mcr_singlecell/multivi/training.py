"""How `method="multivi"` trains, in one process or in those that torchrun starts."""

import os
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import distributed

from mcr_core import MCRError, create, torch_seed
from mcr_singlecell.data.cells import Cells, Design
from mcr_singlecell.model import CrossModalModel
from mcr_singlecell.multivi.model import MCRMultiVI

HELD_OUT, LEARNING_RATE = 0.1, 1e-3
EPOCHS, EPOCH_CELLS = 50, 10_000


def fit_multivi(
    cells: Cells, design: Design, settings: dict[str, Any], rng: np.random.Generator
) -> CrossModalModel:
    """A run with a `CellImputer`'s settings. It leaves the caller's data and random state alone."""
    usual = int(np.clip(EPOCHS * EPOCH_CELLS / len(cells.source.cells), 10, EPOCHS))
    epochs, stopper = settings["max_epochs"] or usual, settings["stopper"]
    if settings["time_budget"] is not None:
        budget = create("stopper", "core:budget", seconds=settings["time_budget"])
        stopper = create("stopper", "core:any", stoppers=[stopper, budget])
    device = settings["device"]
    on_gpu = device != "cpu" and torch.cuda.is_available()
    gpu = torch.device(device.replace("auto", "cuda")) if on_gpu else None
    target = cells.checked_target()
    with (
        torch_seed(int(rng.integers(2**31)), gpu),
        _numpy_state_kept(),
        warnings.catch_warnings(),
        _placement(device) as placement,
    ):
        warnings.filterwarnings("ignore", module="(scvi|lightning)")
        warnings.filterwarnings("ignore", "(Disabling adversarial|Last batch will|Some proteins)")
        warnings.filterwarnings("ignore", "early_stopping was automatically disabled")
        model = MCRMultiVI(mdata := MCRMultiVI._prepared(cells, design))
        has_source, has_target = (
            mdata[m.kind].X.getnnz(axis=1) > 0 for m in (cells.source, target)
        )
        split = _split(has_target + 2 * ~has_source, rng)
        try:
            model.train(
                epochs,
                source=cells.source.kind,
                target=target.kind,
                lr=LEARNING_RATE,
                n_epochs_kl_warmup=max(epochs // 2, 1),
                datasplitter_kwargs={"external_indexing": split},
                enable_progress_bar=False,
                random_state=int(rng.integers(2**31)),
                stopper=stopper,
                **{name: settings[name] for name in ("weight", "discrepancy", "progress")},
                **placement,
            )
        finally:
            # scvi-tools would keep the padded copy for as long as the process lives.
            MCRMultiVI._setup_adata_manager_store.pop(model.adata_manager.adata_uuid)
            MCRMultiVI._per_instance_manager_store.pop(model.id)
    return CrossModalModel.of(model._trained().model, model._held_out, cells, design, settings, rng)


def _split(sorts: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Each sort of cell is held out in proportion: calibration needs some of the paired ones."""
    order = rng.permutation(len(sorts))
    order = order[np.argsort(sorts[order], kind="stable")]
    held_out = order[:: round(1 / HELD_OUT)]
    return [np.setdiff1d(order, held_out), held_out, np.zeros(0, int)]


@contextmanager
def _numpy_state_kept() -> Iterator[None]:
    """scvi-tools draws from NumPy's global stream when it checks for counts."""
    state = np.random.get_state()  # noqa: NPY002
    try:
        yield
    finally:
        np.random.set_state(state)  # noqa: NPY002


@contextmanager
def _placement(device: str) -> Iterator[dict[str, Any]]:
    """Lightning's arguments for where to train."""
    if device == "auto":  # Lightning's own choice may be Apple's MPS.
        device = "cuda" if torch.cuda.is_available() else "cpu"
    accelerator, _, index = device.partition(":")
    together = distributed.is_available() and distributed.is_torchelastic_launched()
    if not together or os.environ.get("MCR_DISTRIBUTED") == "0":
        yield {"accelerator": accelerator, "devices": [int(index)] if index else 1}
        return
    everywhere, here = int(os.environ["WORLD_SIZE"]), int(os.environ["LOCAL_WORLD_SIZE"])
    if accelerator == "cuda" and here > (gpus := torch.cuda.device_count()):
        raise MCRError(
            f"MultiVI needs a GPU for each process, and this machine has {gpus} for {here}. "
            f"Start it with --nproc-per-node {gpus}, or choose the device cpu."
        )
    # With this strategy scvi-tools skips validation unless asked, and writes its log to disk.
    with tempfile.TemporaryDirectory() as folder:
        yield {
            "accelerator": accelerator,
            "strategy": "ddp_find_unused_parameters_true",
            "devices": here,
            "num_nodes": everywhere // here,
            "check_val_every_n_epoch": 1,
            "log_save_dir": folder,
        }
