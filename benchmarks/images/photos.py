"""Photo repair beside OpenCV's Telea and scikit-image's biharmonic fill, on the latter's samples.

python benchmarks/images/photos.py [--seed 0]

It needs `pip install scikit-image opencv-python-headless`, and exits with 1 unless the default
beats both on PSNR and SSIM for each kind of hole, in at most five times the biharmonic fill's time.
Both scores are over the holes, averaged over the photos. Time is CPU time, validation included.
"""

import argparse
import string
import time
from functools import partial

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from skimage import data
from skimage.metrics import structural_similarity
from skimage.restoration import inpaint_biharmonic
from threadpoolctl import threadpool_limits

from mcr_image import Inpainter

# Every photograph that comes inside the package.
PHOTOS = [
    *("astronaut", "brick", "camera", "cell", "chelsea", "clock", "coffee", "coins", "grass"),
    *("gravel", "hubble_deep_field", "immunohistochemistry", "microaneurysms", "moon", "page"),
    *("retina", "rocket", "stereo_motorcycle", "text"),
]
#: As a multiple of the biharmonic fill's.
MAX_TIME = 5


def scratches(pen, size, rng):
    """Ten wandering lines, 2 to 6 pixels wide."""
    for _ in range(10):
        angles = rng.uniform(0, 2 * np.pi) + rng.normal(0, 0.2, 8).cumsum()
        steps = min(size) / 12 * np.column_stack([np.cos(angles), np.sin(angles)])
        points = rng.uniform(0, size) + steps.cumsum(axis=0)
        pen.line(points.ravel().tolist(), 1, int(rng.integers(2, 7)))


def text(pen, size, rng):
    """A line of 28-pixel letters every 80 pixels."""
    pen.fontmode = "1"
    for top in range(20, size[1] - 30, 80):
        line = "".join(rng.choice(list(string.ascii_letters + 10 * " "), size[0] // 10))
        pen.text((rng.integers(30), top), line, 1, ImageFont.load_default(28))


def squares(pen, size, rng):
    """Seven, of 16 to 48 pixels, but for those over a quarter of the photo's side."""
    for side in (side for side in (16, 16, 24, 24, 32, 32, 48) if side <= min(size) / 4):
        corner = rng.integers(np.subtract(size, side))
        pen.rectangle([*corner, *(corner + side - 1)], 1)


def ours(holed, mask, seed, style="faithful"):
    model = Inpainter(style=style, progress=False, random_state=seed)
    return model.fit_transform([holed], mask)[0], model


def telea(holed, mask, seed):
    return np.atleast_3d(cv2.inpaint(holed, mask.astype(np.uint8), 3, cv2.INPAINT_TELEA)), None


def biharmonic(holed, mask, seed):
    return (255 * inpaint_biharmonic(holed, mask, channel_axis=2)).round().astype(np.uint8), None


METHODS = {
    "faithful": ours,
    "natural": partial(ours, style="natural"),
    "Telea": telea,
    "biharmonic": biharmonic,
}


def measure(photo, mask, method, seed):
    """PSNR, SSIM, seconds, and the stated RMSE as a multiple of the real one."""
    holed = photo * ~mask[..., None]
    started = time.process_time()
    filled, model = method(holed, mask, seed)
    seconds = time.process_time() - started
    rmse = np.sqrt(np.mean((filled / 255 - photo / 255)[mask] ** 2))
    ssim = structural_similarity(filled, photo, channel_axis=2, full=True)[1][mask].mean()
    stated = model.predict_error([holed], mask).item() if model else np.nan
    return -20 * np.log10(rmse), ssim, seconds, stated / rmse


def compare(draw, seed):
    """Print the rows of one kind of hole, and say whether the default met its bar."""
    rng = np.random.default_rng(seed)
    results = []
    for name in PHOTOS:
        photo = getattr(data, name)()
        photo = np.atleast_3d(photo[0] if isinstance(photo, tuple) else photo)
        canvas = Image.new("L", photo.shape[1::-1])
        draw(ImageDraw.Draw(canvas), canvas.size, rng)
        results.append([measure(photo, np.array(canvas) > 0, m, seed) for m in METHODS.values()])
    psnr, ssim, seconds, stated = np.transpose(results)
    times = seconds.sum(axis=1) / seconds[-1].sum()
    for row, name in enumerate(METHODS):
        wins = (psnr[row] > psnr[2:].max(axis=0)) & (ssim[row] > ssim[2:].max(axis=0))
        low, middle, high = np.quantile(stated[row], [0.1, 0.5, 0.9])
        ours_only = f"{wins.sum()} of {len(PHOTOS)} | {middle:.2f} ({low:.2f} to {high:.2f})"
        scores = f"{psnr[row].mean():.2f} | {ssim[row].mean():.3f} | {times[row]:.1f}"
        print(
            f"| {draw.__name__} | {name} | {scores} | {ours_only if row < 2 else '|'} |", flush=True
        )
    best = all(score[0].mean() > score[2:].mean(axis=1).max() for score in (psnr, ssim))
    return best and times[0] <= MAX_TIME


def frame_cost(seed):
    """Seconds for the same squares in a photo, and in a frame of 24 megapixels that repeats it."""
    photo = data.astronaut()
    canvas = Image.new("L", (6000, 4000))
    squares(ImageDraw.Draw(canvas), photo.shape[:2], np.random.default_rng(seed))
    frame = np.tile(photo, (8, 12, 1))[:4000, :6000]
    mask = np.array(canvas) > 0
    for box in np.s_[:512, :512], np.s_[:, :]:
        started = time.process_time()
        ours(frame[box], mask[box], seed)
        yield time.process_time() - started


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    seed = parser.parse_args().seed
    cv2.setNumThreads(1)
    print("| holes | fill | PSNR | SSIM | time | beats both on both | stated / real RMSE |")
    with threadpool_limits(1):
        met = [compare(draw, seed) for draw in (scratches, text, squares)]
        print("{:.2f} s alone, and {:.2f} s in 24 megapixels".format(*frame_cost(seed)))
    raise SystemExit(not all(met))
