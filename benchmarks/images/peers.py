"""The default Inpainter beside the fills that one would try first, on the tasks of inpainting.py.

python benchmarks/images/peers.py DATA [--seed 0]

Telea's method needs `pip install opencv-python-headless`.
"""

import argparse
import time
from itertools import product
from pathlib import Path

import cv2
import numpy as np
from sklearn.impute import KNNImputer
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV

from inpainting import FITTED, SETS, WHOLE, gaps, load
from mcr_image import Inpainter


def peers(holed: np.ndarray, masks: np.ndarray) -> dict[str, np.ndarray]:
    """Their fills of the scored images. They learn from the whole ones."""
    rows = holed.astype(float)
    rows[masks] = np.nan
    rows = rows.reshape(len(rows), -1)
    whole = rows[:WHOLE]
    scored = rows[FITTED:]
    mean = whole.mean(axis=0)
    lost = np.isnan(scored)
    marks = masks[FITTED:].astype(np.uint8)
    fills = {
        "mean": np.where(lost, mean, scored),
        "neighbours": KNNImputer(n_neighbors=10).fit(whole).transform(scored),
        "Telea": [
            cv2.inpaint(*pair, 3, cv2.INPAINT_TELEA)
            for pair in zip(holed[FITTED:], marks, strict=True)
        ],
    }
    gap = lost[0]
    if (lost == gap).all():
        widths = np.geomspace(0.02, 4, 6) / whole[:, ~gap].var(axis=0).sum()
        grid = {"gamma": widths, "alpha": np.geomspace(0.01, 4, 5)}
        ridge = GridSearchCV(KernelRidge(kernel="rbf"), grid, scoring="neg_mean_squared_error")
        ridge.fit(whole[:, ~gap], (whole - mean)[:, gap])
        fills["kernel ridge"] = scored.copy()
        fills["kernel ridge"][:, gap] = (mean[gap] + ridge.predict(scored[:, ~gap])).clip(0, 255)
    return {name: np.reshape(fill, holed[FITTED:].shape) for name, fill in fills.items()}


def compare(folder: Path, name: str, kind: str, seed: int) -> str:
    rng = np.random.default_rng(seed)
    truth = load(folder, name, rng)
    masks = gaps(kind, len(truth), truth.shape[1], rng)
    holed = truth.copy()
    holed[masks] = 0
    started = time.perf_counter()
    model = Inpainter(random_state=seed).fit(holed[:FITTED], masks[:FITTED])
    filled = model.transform(holed[FITTED:], masks[FITTED:])
    seconds = time.perf_counter() - started

    def rmse(fills: np.ndarray) -> float:
        return np.sqrt(np.mean((fills / 255 - truth[FITTED:] / 255)[masks[FITTED:]] ** 2))

    best, peer = min((rmse(fills), peer) for peer, fills in peers(holed, masks).items())
    return f"{rmse(filled):.3f} | {best:.3f}, {peer} | {rmse(filled) / best:.2f} | {seconds:.0f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    print("| task | Inpainter | best peer | ratio | seconds |")
    for name, kind in product(SETS, ("half", "disc")):
        print(f"| {name}, {kind} | {compare(given.data, name, kind, given.seed)} |", flush=True)
