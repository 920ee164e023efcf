"""The error that `Inpainter` states against the one it makes, and what its 90% intervals cover.

python benchmarks/images/stated_errors.py DATA [--seeds 0 1 2 3 4] [--steps 60] [--parts ...]

DATA is as for inpainting.py, with `labels` beside the `images`. A collection has 1,200 fitted
images and 300 new ones that are scored, or 120 where they differ. The parts are:

alike   The new images are like the fitted ones. The stated error is the report's.
others  A model of classes 5 to 9 fills other images. The stated error is `predict_error`'s.
mixed   The intact images of a fit are unlike its damaged ones, which are scored, or have copies.
photos  A model of one photo repairs the others. This needs the packages that photos.py does.
"""

import argparse
import warnings
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from scipy.ndimage import binary_dilation, gaussian_filter

from inpainting import SETS, gaps, load
from mcr_core import MCRWarning
from mcr_image import Inpainter

FITTED = 1200
SCORED = 300
SHIFTED = 120
CASES = [("half", 600), ("disc", 600), ("disc", 0)]  # the gap, and how many images are whole
#: Of a model, with the hole that it is fitted on and the one that it then fills.
PHOTO_CASES = [("scratches", "scratches"), ("scratches", "squares"), ("squares", "scratches")]


def fitted(truth, masks, seed, steps):
    model = Inpainter(weight=0, max_steps=steps, progress=False, random_state=seed)
    return model.fit(holed(truth, masks), masks)


def holed(truth, masks):
    images = truth.copy()
    images[masks] = 0
    return images


def scores(model, truth, masks, stated=None):
    """The stated RMSE, the real one, the intervals' coverage, and a draw's RMS from the fill."""
    images = holed(truth, masks)
    if stated is None:
        squares = model.predict_error(images, masks) ** 2
        stated = np.average(squares, weights=masks.sum(axis=(1, 2))) ** 0.5
    fills = model.transform(images, masks) / 255
    lower, upper = model.predict_interval(images, masks, coverage=0.9)
    [draw] = model.sample(images, masks, n_draws=1)
    real, spread = (np.mean((fills - other / 255)[masks] ** 2) ** 0.5 for other in (truth, draw))
    return stated, real, ((lower <= truth) & (truth <= upper))[masks].mean(), spread


def grey(folder, name, rng):
    """The images of classes 5 to 9 and those of the others, in grey and of 28 x 28 pixels."""
    file, dataset = SETS[name]
    if (folder / file).exists():
        images, labels = (np.load(folder / file)[key] for key in ("images", "labels"))
    else:
        loaded = dataset(folder, train=False)
        images, labels = np.asarray(loaded.data), np.asarray(loaded.targets)
    if images.ndim == 4:
        images = as_bytes(images[:, 2:30, 2:30].mean(axis=3))
    return rng.permutation(images[labels >= 5]), rng.permutation(images[labels < 5])


def as_bytes(images):
    return images.round().clip(0, 255).astype(np.uint8)


def altered(images, rng):
    return {
        "inverted": 255 - images,
        "darker": as_bytes(images / 3),
        "noisier": as_bytes(images + rng.normal(0, 50, images.shape)),
        "blurred": gaussian_filter(images, (0, 1.5, 1.5)),
        "upside down": images[:, ::-1],
    }


def alike(folder, seed, steps):
    for name, (kind, whole) in product(SETS, CASES):
        rng = np.random.default_rng(seed)
        truth = load(folder, name, rng)[: FITTED + SCORED]
        masks = gaps(kind, len(truth), truth.shape[1], rng, whole)
        model = fitted(truth[:FITTED], masks[:FITTED], seed, steps)
        result = scores(model, truth[FITTED:], masks[FITTED:], model.report_.error)
        yield f"{name}, {kind}, {whole} whole", result


def others(folder, seed, steps):
    rng = np.random.default_rng(seed)
    sets = {name: grey(folder, name, rng) for name in SETS}
    for (name, other), kind in product([("mnist", "cifar"), ("cifar", "mnist")], ["half", "disc"]):
        images, other_classes = sets[name]
        model = fitted(images[:FITTED], gaps(kind, FITTED, 28, rng, FITTED // 2), seed, steps)
        new = images[-SHIFTED:]
        masks = gaps(kind, SHIFTED, 28, rng, 0)
        kinds = {"same": new, "other classes": other_classes, other: sets[other][0]}
        for label, truth in (kinds | altered(new, rng)).items():
            yield f"{name}, {kind}: {label}", scores(model, truth[:SHIFTED], masks)
        larger = binary_dilation(masks, np.ones((1, 9, 9)))
        yield f"{name}, {kind}: larger gaps", scores(model, new, larger)
        if kind == "disc":
            specks = rng.random((FITTED, 28, 28)) < 0.1
            specks[: FITTED // 2] = False
            model = fitted(images[:FITTED], specks, seed, steps)
            yield f"{name}, specks: discs", scores(model, new, masks)


def mixed(folder, seed, steps):
    rng = np.random.default_rng(seed)
    for name in SETS:
        images, other_classes = grey(folder, name, rng)
        intact = images[: FITTED // 2]
        damaged = images[-SHIFTED:]
        changed = altered(damaged, rng)
        copies = intact[: len(intact) // 3].repeat(3, axis=0)
        cases = {
            "other classes": (intact, other_classes[:SHIFTED]),
            "inverted": (intact, changed["inverted"]),
            "noisier": (intact, changed["noisier"]),
            "copies": (copies, damaged),
            "near copies": (as_bytes(copies + rng.normal(0, 2, copies.shape)), damaged),
        }
        for label, (whole, gapped) in cases.items():
            masks = gaps("half", len(whole) + SHIFTED, 28, rng, len(whole))
            model = fitted(np.concatenate([whole, gapped]), masks, seed, steps)
            yield f"{name}: {label}", scores(model, gapped, masks[-SHIFTED:], model.report_.error)


def photos(folder, seed, steps):
    """Each photo is repaired by the model of the one before it. A row is one photo."""
    import photos as samples

    rng = np.random.default_rng(seed)

    def damaged(name, holes):
        photo = getattr(samples.data, name)()
        photo = np.atleast_3d(photo[0] if isinstance(photo, tuple) else photo)[:512, :512]
        canvas = Image.new("L", photo.shape[1::-1])
        getattr(samples, holes)(ImageDraw.Draw(canvas), canvas.size, rng)
        return photo[None], np.array(canvas)[None] > 0

    for (learned, filled), (index, name) in product(PHOTO_CASES, enumerate(samples.PHOTOS)):
        photo, mask = damaged(samples.PHOTOS[index - 1], learned)
        model = Inpainter(progress=False, random_state=seed).fit(holed(photo, mask), mask)
        yield f"{learned}, then {filled}: {name}", scores(model, *damaged(name, filled))


PARTS = {part.__name__: part for part in (alike, others, mixed, photos)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3, 4])
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--parts", choices=PARTS, nargs="+", default=["alike"])
    given = parser.parse_args()
    warnings.simplefilter("ignore", MCRWarning)
    print("| task | stated RMSE | real | stated / real | coverage | draws / real |")
    for part in given.parts:
        runs = [dict(PARTS[part](given.data, seed, given.steps)) for seed in given.seeds]
        means = np.mean([list(run.values()) for run in runs], axis=0)
        for label, (stated, real, covered, spread) in zip(runs[0], means, strict=True):
            ratios = f"{stated / real:.2f} | {covered:.1%} | {spread / real:.2f}"
            print(f"| {label} | {stated:.4f} | {real:.4f} | {ratios} |")
        factors = np.exp(np.abs(np.log(means[:, 0] / means[:, 1])))
        print(
            f"{part}: of {len(means)}, {np.sum(factors <= 1.5)} are within a factor of 1.5 (the "
            f"worst is {factors.max():.2f}), and {np.sum(means[:, 2] >= 0.85)} hold 85% (the worst "
            f"{means[:, 2].min():.0%}, the mean {means[:, 2].mean():.0%}).",
            flush=True,
        )
