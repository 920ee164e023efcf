"""With few complete rows and no z-only ones: the default's RMSE over tuned kernel ridge's.

python benchmarks/tables/few_pairs.py DATA [--pairs 10 20 50] [--seeds 0 1 2]
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
from scipy.stats import gmean

from mcr_tabular import TableImputer
from peers import measure, peer
from tasks import TASKS, hide

INCOMPLETE_ROWS = 900


def ratio(folder: Path, name: str, pairs: int, seed: int) -> float:
    problem = hide(folder, TASKS[name]._replace(complete_rows=pairs), seed)
    truth, hidden = (part[: pairs + INCOMPLETE_ROWS] for part in problem)
    varying = np.asarray(truth.std() > 0)
    ours, theirs = (
        measure(method, truth.loc[:, varying], hidden[:, varying])["rmse"]
        for method in (TableImputer(random_state=seed).fit_transform, peer("kernel-ridge"))
    )
    return ours / theirs


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--pairs", type=int, nargs="+", default=[10, 20, 50])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    print("The geometric mean over the seeds, and the worst seed.")
    block_tasks = [name for name, task in TASKS.items() if task.complete_rows]
    for name in block_tasks:
        ratios = [[ratio(given.data, name, n, seed) for seed in given.seeds] for n in given.pairs]
        texts = (f"{gmean(by_seed):.2f} ({max(by_seed):.2f})" for by_seed in ratios)
        print(f"| {name} | {' | '.join(texts)} |", flush=True)
