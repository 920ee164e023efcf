"""The default network with each distance, against the same network with none.

python benchmarks/tables/distances.py DATA [--seeds 1]
"""

import argparse
import time
import timeit
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from mcr_core import Layout, MCRImputer, MCRWarning, create
from tasks import TASKS, hide

NAMES = [
    "sinkhorn",
    "wasserstein",
    "mmd",
    "energy",
    "sliced-wasserstein",
    "multiscale-mmd",
    "random-feature-mmd",
    "total-variation",
    "spectral-wasserstein",
]


def measure(truth: pd.DataFrame, hidden: np.ndarray, **settings: object) -> tuple[float, float]:
    """The RMSE of the fills, and the CPU seconds that they took."""
    started = time.process_time()
    filled = MCRImputer(progress=False, **settings).fit_transform(truth.mask(hidden))
    errors = ((filled - truth) / truth.std()).to_numpy()[hidden]
    return np.sqrt(np.mean(errors**2)), time.process_time() - started


def milliseconds(name: str, rows: int, width: int = 100) -> float:
    """The CPU time of one update, value and gradient."""
    discrepancy = create("discrepancy", name).setup(Layout((width,)))
    real = torch.randn(rows, width)
    imputed = torch.randn(rows, width, requires_grad=True)

    def step() -> None:
        discrepancy.update(real, imputed.detach())
        discrepancy(real, imputed).backward()

    return 1000 * min(
        timeit.repeat(step, timer=time.process_time, number=1, repeat=3 + 2000 // rows)
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--names", nargs="+", default=NAMES)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", MCRWarning)
    torch.set_num_threads(1)
    problems = [
        (hide(arguments.data, task, seed), seed)
        for task in TASKS.values()
        for seed in range(arguments.seeds)
    ]
    measure(*problems[0][0], max_steps=1)  # so that no timed fit pays for torch's imports
    plain = np.array([measure(*task, weight=0, random_state=seed) for task, seed in problems])
    print("| distance | RMSE (standard error) | best, worst | fit time | ms: 128, 2,048 rows |")
    for name in arguments.names:
        ours = np.array(
            [measure(*task, discrepancy=name, random_state=seed) for task, seed in problems]
        )
        changes = pd.Series((ours / plain - 1)[:, 0].reshape(len(TASKS), -1).mean(axis=1))
        print(
            f"| `{name}` | {changes.mean():+.1%} ({changes.sem():.1%}) "
            f"| {changes.min():+.1%}, {changes.max():+.1%} "
            f"| {ours[:, 1].sum() / plain[:, 1].sum():.1f} "
            f"| {milliseconds(name, 128):.1f}, {milliseconds(name, 2048):.0f} |",
            flush=True,
        )
