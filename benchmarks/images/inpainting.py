"""Inpainting with measure consistency and without, for the default blend and the paper's networks.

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
#: Of the images that are used, the first are whole, and those after the fitted ones are scored.
WHOLE = 800
FITTED = 4800
USED = 6000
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
        stack = super().stack(task, candidates)
        self.validated = stack.validated
        return stack

    def alone(self, name):
        """A copy that fills with this candidate only."""
        model = copy(self)
        models = {name: self.validated[name]}
        model.stack_ = replace(self.stack_, models=models, model_weights=np.ones((1, 1)))
        return model


def paper(**settings):
    """Its autoencoder, critic and weight from the first step, at a rate that suits few steps."""
    distance = create("discrepancy", "wasserstein", critic="conv", steps=2, learning_rate=1e-4)
    recipe = {"candidates": (), "learning_rate": 1e-3, "warm_up": 0, "augment": False}
    return Keeper("conv-autoencoder", distance, weight=0.01, **recipe, **settings)


def measure(folder, name, kind, seed, steps):
    """Each model's RMSE without the penalty, and with it."""
    rng = np.random.default_rng(seed)
    truth = load(folder, name, rng)
    masks = gaps(kind, len(truth), truth.shape[1], rng)
    holed = truth.copy()
    holed[masks] = 0
    settings = {"max_steps": steps, "random_state": seed}
    training = holed[:FITTED], masks[:FITTED]
    # The checkpoints spare the second fit from training the plain network again.
    with tempfile.TemporaryDirectory() as scratch, checkpoints(scratch):
        on = Keeper(weight=0.003, **settings).fit(*training)
        off = Inpainter(weight=0, **settings).fit(*training)
        papers = paper(**settings).fit(*training)

    def error(model):
        filled = model.transform(holed[FITTED:], masks[FITTED:]).astype(float)
        return np.sqrt(np.mean((filled - truth[FITTED:])[masks[FITTED:]] ** 2)) / 255

    pairs = {
        "default blend": (off, on),
        "U-Net": [on.alone(network) for network in NETWORKS],
        "paper's autoencoder": [papers.alone(network) for network in NETWORKS],
    }
    return {label: [error(model) for model in pair] for label, pair in pairs.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--steps", type=int, default=300)
    arguments = parser.parse_args()
    print("| task | model | RMSE without the penalty | with it | change in each seed |")
    for name, kind in product(SETS, ("half", "disc")):
        runs = [measure(arguments.data, name, kind, s, arguments.steps) for s in arguments.seeds]
        for label in runs[0]:
            off, on = np.transpose([run[label] for run in runs])
            changes = ", ".join(f"{change:+.1%}" for change in on / off - 1)
            errors = f"{off.mean():.4f} | {on.mean():.4f}"
            print(f"| {name}, {kind} | {label} | {errors} | {changes} |", flush=True)
