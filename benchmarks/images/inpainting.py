"""Inpainting with MCR and without, for the default blend and for the paper's networks.

python benchmarks/images/inpainting.py DATA [--seeds 0 1 2] [--steps 300]

DATA holds mnist_10k.npz and cifar10_8k.npz, each with an array `images`, or the folders that
torchvision downloads. Of 6,000 images drawn at random, 800 are whole, 4,000 have a gap, and the
other 1,200 are scored.
"""

import argparse
import tempfile
from copy import copy
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
from torchvision.datasets import CIFAR10, MNIST

from mcr_core import PenalisedNetwork, checkpoints, create
from mcr_image import Inpainter

SETS = {"mnist": ("mnist_10k.npz", MNIST), "cifar": ("cifar10_8k.npz", CIFAR10)}
WHOLE, FITTED, USED = 800, 4800, 6000
NETWORKS = PenalisedNetwork.PLAIN, PenalisedNetwork.PENALISED


def load(folder, name, rng):
    file, dataset = SETS[name]
    if (folder / file).exists():
        images = np.load(folder / file)["images"]
    else:
        images = np.asarray(dataset(folder, train=False).data)
    return rng.permutation(images[:USED])


def gaps(kind, count, side, rng, whole=WHOLE):
    """The upper half, or a disc of radius 7 at another place in each image."""
    rows, columns = np.mgrid[:side, :side]
    y, x = rng.integers(5, side - 5, (2, count, 1, 1))
    masks = (rows - y) ** 2 + (columns - x) ** 2 <= 7**2
    if kind == "half":
        masks[:] = rows < side // 2
    masks[:whole] = False
    return masks


class Keeper(Inpainter):
    """Keeps both networks, whatever weight the blend gives them."""

    def stack(self, task, candidates):
        self.stack_ = super().stack(task, candidates)
        return self.stack_

    def alone(self, name):
        model = copy(self)
        model.blend_ = replace(self.blend_, fillers=[self.stack_.validated[name]], weights=[1])
        return model


def paper(**settings):
    """Its autoencoder, critic and weight from the first step, at a rate that suits few steps."""
    distance = create("discrepancy", "wasserstein", critic="conv", steps=2, learning_rate=1e-4)
    recipe = {"candidates": (), "learning_rate": 1e-3, "warm_up": 0, "augment": False}
    return Keeper("conv-autoencoder", distance, weight=0.01, **recipe, **settings)


def measure(folder, name, kind, seed, steps):
    """Each model's RMSE with MCR off, and with it on."""
    rng = np.random.default_rng(seed)
    truth = load(folder, name, rng)
    masks = gaps(kind, len(truth), truth.shape[1], rng)
    holed, settings = truth.copy(), {"max_steps": steps, "random_state": seed}
    holed[masks] = 0
    # The checkpoints spare the second fit from training the plain network again.
    with tempfile.TemporaryDirectory() as scratch, checkpoints(scratch):
        on, off, papers = (
            model.fit(holed[:FITTED], masks[:FITTED])
            for model in (
                Keeper(weight=0.003, **settings),
                Inpainter(weight=0, **settings),
                paper(**settings),
            )
        )

    def error(model):
        filled = model.transform(holed[FITTED:], masks[FITTED:]).astype(float)
        return np.sqrt(np.mean((filled - truth[FITTED:])[masks[FITTED:]] ** 2)) / 255

    pairs = {
        "default blend": (off, on),
        "U-Net": map(on.alone, NETWORKS),
        "paper's autoencoder": map(papers.alone, NETWORKS),
    }
    return {label: list(map(error, pair)) for label, pair in pairs.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--steps", type=int, default=300)
    arguments = parser.parse_args()
    print("| task | model | RMSE, MCR off | on | change in each seed |")
    for name, kind in product(SETS, ("half", "disc")):
        runs = [measure(arguments.data, name, kind, s, arguments.steps) for s in arguments.seeds]
        for label in runs[0]:
            off, on = np.transpose([run[label] for run in runs])
            changes = ", ".join(f"{change:+.1%}" for change in on / off - 1)
            errors = f"{off.mean():.4f} | {on.mean():.4f}"
            print(f"| {name}, {kind} | {label} | {errors} | {changes} |", flush=True)
