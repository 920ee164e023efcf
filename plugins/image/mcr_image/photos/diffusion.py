"""Anisotropic diffusion: the smoothest fill along the edges that run into a hole."""

import numpy as np
from scipy import sparse
from scipy.ndimage import gaussian_filter
from scipy.sparse.linalg import splu

from mcr_image.planes import dilate, doubled_at, halve, interpolate, places

#: Pixels that lie deeper in a hole are solved at half size, which keeps the system small.
BAND = 12
#: The weight of slope against curvature. Without it, a fill overshoots.
TENSION = 0.4


def structure_tensor(
    values: np.ndarray, missing: np.ndarray, *, smoothing: float = 1.5
) -> np.ndarray:
    """The products yy, xy and xx of the gradient, as (height / 2, width / 2, 3).

    They are spread from the visible pixels into the holes, and blurred by a Gaussian whose standard
    deviation is `smoothing`.
    """
    channels = values.shape[2]
    grey = np.pad(values @ np.full(channels, 1 / channels, np.float32), (0, 1), "edge")
    # A gradient is taken across the diagonals of a 2 x 2 block, all of which must be visible.
    known = np.pad(~missing, (0, 1), "edge")
    known = known[1:] & known[:-1]
    known = known[:, 1:] & known[:, :-1]
    rising = (grey[1:, :-1] - grey[:-1, 1:]) * known
    falling = (grey[1:, 1:] - grey[:-1, :-1]) * known
    y = falling + rising
    x = falling - rising
    products = np.dstack([halve(y * y), halve(x * y), halve(x * x)]) / 4
    return gaussian_filter(interpolate(products, halve(known)), smoothing, truncate=2, axes=(0, 1))


class Diffusion:
    """Minimises |Lu|^2 - TENSION u'Lu over the holes, where L is the Laplacian along the edges.

    With no edges, that is a spline in tension (Smith and Wessel, 1990). The structure tensor steers
    it as in Weickert (1998). The system is factorised once, and fills any image with these holes.
    """

    def __init__(self, tensor: np.ndarray, holes: np.ndarray) -> None:
        self.holes = holes
        self.deep = ~dilate(~holes, BAND)
        if self.deep.any():
            self.coarse = Diffusion(halve(tensor), halve(holes) == 1)

        band = holes & ~self.deep
        near = dilate(band, 1)
        self.unknown = np.flatnonzero(band)
        self.laplacian = _laplacian(near, _conductivity(doubled_at(tensor, near)))
        of_unknown = self.laplacian[:, self.unknown]
        identity = sparse.eye_array(of_unknown.shape[0], format="csr")
        #: Applied to Lu, it gives the gradient of the objective in the unknown pixels.
        self.adjoint = (of_unknown - TENSION * identity[:, np.flatnonzero(band[near])]).T
        self.factors = splu(
            (self.adjoint @ of_unknown).tocsc(),
            permc_spec="MMD_AT_PLUS_A",
            diag_pivot_thresh=0,
            options={"SymmetricMode": True},
        )

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """A copy of an image of shape (height, width, channels), with its holes filled."""
        filled = values.copy()
        filled[self.holes] = 0
        if self.deep.any():
            small = halve(filled) / halve(~self.holes).clip(0.25)[..., None]
            filled[self.deep] = doubled_at(self.coarse(small), self.deep)
        flat = filled.reshape(-1, filled.shape[2])
        gradient = self.adjoint @ (self.laplacian @ flat)
        flat[self.unknown] = self.factors.solve(-gradient.astype(float))
        return filled


def _conductivity(tensor: np.ndarray, *, noise: float = 2e-5, sharpness: float = 1.5) -> np.ndarray:
    """Matrices of trace 2, as yy, xy and xx, that conduct less across an edge than along it.

    A squared gradient as small as `noise` is no edge. `sharpness` is how strictly one is followed.
    """
    yy, xy, xx = tensor.T
    # The sum of the tensor's two eigenvalues, and their difference.
    total = yy + xx + 2 * noise
    difference = np.hypot(yy - xx, 2 * xy) + 1e-12
    across = ((total - difference) / (total + difference)).clip(0.01) ** sharpness
    strength = (1 - across) / (1 + across) / difference
    return np.array([1 - strength * (yy - xx), -2 * strength * xy, 1 + strength * (yy - xx)])


def _laplacian(pixels: np.ndarray, conductivity: np.ndarray) -> sparse.csr_array:
    """A row for each True pixel and a column for every pixel. The image's border reflects."""
    height, width = pixels.shape
    y, x = places(pixels)[..., None] + np.arange(-1, 2)
    neighbours = y.clip(0, height - 1)[:, :, None] * width + x.clip(0, width - 1)[:, None]
    yy, xy, xx = conductivity
    stencils = np.column_stack([xy / 2, yy, -xy / 2, xx, -2 * (yy + xx), xx, -xy / 2, yy, xy / 2])
    starts = np.arange(0, stencils.size + 1, 9)
    return sparse.csr_array((stencils.ravel(), neighbours.ravel(), starts), (len(y), pixels.size))
