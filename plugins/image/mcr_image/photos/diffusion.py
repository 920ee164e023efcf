"""Anisotropic diffusion: the smoothest fill along the edges that run into a hole."""

import numpy as np
from scipy import sparse
from scipy.ndimage import gaussian_filter
from scipy.sparse.linalg import splu

from mcr_image.planes import dilate, doubled_at, halve, interpolate, places

BAND = 12  # pixels that lie deeper in a hole are solved at half size
TENSION = 0.4  # of slope against curvature: without it, a fill overshoots
NOISE, SHARPNESS = 2e-5, 1.5  # a squared gradient that is no edge, and how strictly one is followed
POOLING = 1.5


def structure_tensor(values: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """The products yy, xy and xx of the gradient at half size, spread from the visible pixels."""
    grey = np.pad(
        values @ np.full(values.shape[2], 1 / values.shape[2], np.float32), (0, 1), "edge"
    )
    known = np.pad(~missing, (0, 1), "edge")
    known = known[1:] & known[:-1]
    known = known[:, 1:] & known[:, :-1]
    rising, falling = (
        (grey[1:, :-1] - grey[:-1, 1:]) * known,
        (grey[1:, 1:] - grey[:-1, :-1]) * known,
    )
    y, x = falling + rising, falling - rising
    products = np.dstack([halve(y * y), halve(x * y), halve(x * x)]) / 4
    return gaussian_filter(interpolate(products, halve(known)), POOLING, truncate=2, axes=(0, 1))


class Diffusion:
    """Minimises |Lu|^2 - TENSION u'Lu over the holes, where L is the Laplacian along the edges.

    With no edges and no tension, that is the biharmonic fill. The system is factorised once, and
    fills any image that has these holes.
    """

    def __init__(self, tensor: np.ndarray, holes: np.ndarray) -> None:
        self.holes, self.deep = holes, ~dilate(~holes, BAND)
        if self.deep.any():
            self.coarse = Diffusion(halve(tensor), halve(holes) == 1)
        band = holes & ~self.deep
        self.unknown, near = np.flatnonzero(band), dilate(band, 1)
        self.laplacian = _laplacian(near, _conductivity(doubled_at(tensor, near)))
        own = np.flatnonzero(band[near])
        inner = self.laplacian[:, self.unknown]
        self.tests = (inner - TENSION * sparse.eye_array(inner.shape[0], format="csr")[:, own]).T
        self.factors = splu(
            (self.tests @ inner).tocsc(),
            permc_spec="MMD_AT_PLUS_A",
            diag_pivot_thresh=0,
            options={"SymmetricMode": True},
        )

    def __call__(self, values: np.ndarray) -> np.ndarray:
        filled = values.copy()
        filled[self.holes] = 0
        if self.deep.any():
            small = halve(filled) / halve(~self.holes).clip(0.25)[..., None]
            filled[self.deep] = doubled_at(self.coarse(small), self.deep)
        flat = filled.reshape(-1, filled.shape[2])
        flat[self.unknown] = self.factors.solve(
            -(self.tests @ (self.laplacian @ flat)).astype(float)
        )
        return filled


def _conductivity(tensor: np.ndarray) -> np.ndarray:
    """Matrices of trace 2, as yy, xy and xx, that conduct less across an edge than along it."""
    yy, xy, xx = tensor.T
    total, gap = yy + xx + 2 * NOISE, np.hypot(yy - xx, 2 * xy) + 1e-12
    across = ((total - gap) / (total + gap)).clip(0.01) ** SHARPNESS
    strength = (1 - across) / (1 + across) / gap
    return np.array([1 - strength * (yy - xx), -2 * strength * xy, 1 + strength * (yy - xx)])


def _laplacian(rows: np.ndarray, conductivity: np.ndarray) -> sparse.csr_array:
    """A row for each True pixel and a column for every pixel. The image's border reflects."""
    (height, width), (y, x) = rows.shape, places(rows)[..., None] + np.arange(-1, 2)
    neighbours = y.clip(0, height - 1)[:, :, None] * width + x.clip(0, width - 1)[:, None]
    yy, xy, xx = conductivity
    stencils = np.column_stack([xy / 2, yy, -xy / 2, xx, -2 * (yy + xx), xx, -xy / 2, yy, xy / 2])
    starts = np.arange(0, stencils.size + 1, 9)
    return sparse.csr_array((stencils.ravel(), neighbours.ravel(), starts), (len(y), rows.size))
