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
from mcr_singlecell.data.cells import MatchedCells
from mcr_singlecell.data.design import Design
from mcr_singlecell.model import TargetModel
from mcr_singlecell.multivi.model import MCRMultiVI

#: Ten times scvi-tools' default.
LEARNING_RATE = 1e-3


def fit_multivi(
    cells: MatchedCells, design: Design, settings: dict[str, Any], rng: np.random.Generator
) -> TargetModel:
    """A run with a `CellImputer`'s settings. It leaves the caller's data and random state alone."""
    source = cells.source
    target = cells.checked_target()
    epochs = settings["max_epochs"] or _default_epochs(len(source.cells))
    stopper = settings["stopper"]
    if settings["time_budget"] is not None:
        budget = create("stopper", "core:budget", seconds=settings["time_budget"])
        stopper = create("stopper", "core:any", stoppers=[stopper, budget])
    device = settings["device"]
    on_gpu = device != "cpu" and torch.cuda.is_available()
    gpu = torch.device(device.replace("auto", "cuda")) if on_gpu else None
    with (
        torch_seed(int(rng.integers(2**31)), gpu),
        _numpy_state_kept(),
        warnings.catch_warnings(),
        _placement(device) as placement,
    ):
        warnings.filterwarnings("ignore", module="(scvi|lightning)")
        warnings.filterwarnings("ignore", "(Disabling adversarial|Last batch will|Some proteins)")
        warnings.filterwarnings("ignore", "early_stopping was automatically disabled")
        mdata = MCRMultiVI._prepared(cells, design)
        model = MCRMultiVI(mdata)
        has_source = mdata[source.kind].X.getnnz(axis=1) > 0
        has_target = mdata[target.kind].X.getnnz(axis=1) > 0
        split = _stratified_split(has_target + 2 * ~has_source, rng)
        try:
            model.train(
                epochs,
                source=source.kind,
                target=target.kind,
                discrepancy=settings["discrepancy"],
                weight=settings["weight"],
                stopper=stopper,
                progress=settings["progress"],
                random_state=int(rng.integers(2**31)),
                lr=LEARNING_RATE,
                n_epochs_kl_warmup=max(epochs // 2, 1),
                datasplitter_kwargs={"external_indexing": split},
                enable_progress_bar=False,
                **placement,
            )
        finally:
            # scvi-tools would keep the padded copy for as long as the process lives.
            MCRMultiVI._setup_adata_manager_store.pop(model.adata_manager.adata_uuid)
            MCRMultiVI._per_instance_manager_store.pop(model.id)
    # The model must know the user's names of the modalities, and not those of the padded copy.
    method = model._target_model().method
    return TargetModel.of(method, model._held_out, cells, design, settings, rng)


def _default_epochs(
    n_cells: int, *, most: int = 50, fewest: int = 10, cells_seen: int = 500_000
) -> int:
    """As many as it takes to see `cells_seen` cells, within limits."""
    return int(np.clip(cells_seen / n_cells, fewest, most))


def _stratified_split(
    strata: np.ndarray, rng: np.random.Generator, *, hold_out_every: int = 10
) -> list[np.ndarray]:
    """The training, validation and (no) test rows. Calibration needs paired cells in the second."""
    order = rng.permutation(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    validation = order[::hold_out_every]
    return [np.setdiff1d(order, validation), validation, np.zeros(0, int)]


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
    n_processes = int(os.environ["WORLD_SIZE"])
    n_local = int(os.environ["LOCAL_WORLD_SIZE"])
    if accelerator == "cuda" and n_local > torch.cuda.device_count():
        n_gpus = torch.cuda.device_count()
        raise MCRError(
            f"MultiVI needs a GPU for each process, and this machine has {n_gpus} for {n_local}. "
            f"Start it with --nproc-per-node {n_gpus}, or choose the device cpu."
        )
    # With this strategy scvi-tools skips validation unless asked, and writes its log to disk.
    with tempfile.TemporaryDirectory() as folder:
        yield {
            "accelerator": accelerator,
            "strategy": "ddp_find_unused_parameters_true",
            "devices": n_local,
            "num_nodes": n_processes // n_local,
            "check_val_every_n_epoch": 1,
            "log_save_dir": folder,
        }
