"""What an epoch of MultiVI costs with MCR, as a multiple of a stock epoch in the same run.

python benchmarks/singlecell/epochs.py DATA
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
from lightning import Callback
from scvi.model import MULTIVI

from accuracy import TASKS, split
from mcr_singlecell import MCRMultiVI

ROUNDS = 2
EPOCHS = 3


class Clock(Callback):
    """An epoch runs from one start to the next, so that it includes every other callback."""

    def __init__(self) -> None:
        self.starts: list[float] = []

    def on_train_epoch_start(self, *_) -> None:
        self.starts.append(time.perf_counter())


def main() -> None:
    warnings.simplefilter("ignore")
    rna, atac, _ = split(Path(sys.argv[1]), TASKS["cortex-rna-atac"], 0)
    seconds: dict[str, list[float]] = {"stock": [], "sinkhorn": [], "wasserstein": []}
    for _ in range(ROUNDS):
        for name, times in seconds.items():
            mdata = MCRMultiVI.prepare(rna, atac)
            clock = Clock()
            if name == "stock":
                MULTIVI.setup_mudata(mdata, modalities={"rna_layer": "rna", "atac_layer": "atac"})
            model = MULTIVI(mdata) if name == "stock" else MCRMultiVI(mdata)
            penalty = {} if name == "stock" else {"discrepancy": name}
            model.train(EPOCHS + 1, callbacks=[clock], enable_progress_bar=False, **penalty)
            times.extend(np.diff(clock.starts))
    for name, times in seconds.items():
        ratio = np.median(times) / np.median(seconds["stock"])
        print(f"{name}: {np.median(times):.2f} s an epoch, {ratio:.2f} of stock")


if __name__ == "__main__":
    main()
