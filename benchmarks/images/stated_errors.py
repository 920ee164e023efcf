"""The error that `Inpainter` states against the one it makes, and what its 90% intervals cover.

python benchmarks/images/stated_errors.py DATA [--seeds 0 1 2 3 4] [--steps 60]

DATA is as for inpainting.py. A collection has 1,200 fitted images and 300 new ones that are scored.
"""

import argparse
from itertools import product
from pathlib import Path

import numpy as np

from inpainting import SETS, gaps, load
from mcr_image import Inpainter

FITTED = 1200
SCORED = 300
CASES = [("half", 600), ("disc", 600), ("disc", 0)]  # the gap, and how many images are whole


def collection(folder, name, kind, whole, rng):
    truth = load(folder, name, rng)[: FITTED + SCORED]
    masks = gaps(kind, len(truth), truth.shape[1], rng, whole)
    return truth, masks, slice(FITTED), slice(FITTED, None)


def measure(arguments, seed, steps):
    truth, masks, fitted, scored = collection(*arguments, np.random.default_rng(seed))
    holed = truth.copy()
    holed[masks] = 0
    model = Inpainter(weight=0, max_steps=steps, random_state=seed)
    model.fit(holed[fitted], masks[fitted])
    truth = truth[scored]
    holed = holed[scored]
    masks = masks[scored]
    misses = (model.transform(holed, masks).astype(float) - truth)[masks] / 255
    lower, upper = model.predict_interval(holed, masks, coverage=0.9)
    covered = ((lower <= truth) & (truth <= upper))[masks]
    return model.report_.error, np.sqrt(np.mean(misses**2)), covered.mean()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3, 4])
    parser.add_argument("--steps", type=int, default=60)
    given = parser.parse_args()
    tasks = {
        f"{name}, {kind}, {whole} whole": (given.data, name, kind, whole)
        for name, (kind, whole) in product(SETS, CASES)
    }
    print("| task | stated RMSE | real | stated / real | coverage |")
    for label, task in tasks.items():
        runs = [measure(task, seed, given.steps) for seed in given.seeds]
        stated, real, covered = np.mean(runs, axis=0)
        print(f"| {label} | {stated:.4f} | {real:.4f} | {stated / real:.2f} | {covered:.1%} |")
