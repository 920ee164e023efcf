"""Kernel ridge regression from the visible pixels to a gap that most images share."""

from collections import Counter
from itertools import product

import numpy as np
import torch
from scipy.ndimage import distance_transform_edt
from torch import Tensor

from mcr_core import leave_one_out
from mcr_image.imputers.base import TileImputer
from mcr_image.tiling.pyramid import interpolate
from mcr_image.tiling.tiles import Tiles

#: It needs this many whole images.
MIN_EXAMPLES = 8
#: The cost is cubic in the examples, so settings are tuned on this many,
TUNING_EXAMPLES = 600
#: and the last fit has at most this many,
MAX_EXAMPLES = 5000
#: with at most this many values in all.
MAX_CELLS = 12_000_000
#: If warped copies help, they multiply the number of examples by this.
COPIES = 6

#: The settings that are tried. First, how fast a pixel's weight falls with its distance from the
#: gap, in shares of the image's side.
REACHES = (0.1, 0.25, 1.0)
#: The kernel's exponent at the mean squared distance between two images.
RATES = (0.1, 0.4, 1.2)
PENALTIES = (0.001, 0.01, 0.05, 0.2, 1.0)


class ImageKernelImputer(TileImputer):
    """A Gaussian kernel, tuned by closed-form leave-one-out. Other gaps are interpolated.

    Attributes
    ----------
    gap_ : tensor of bool, of shape (channels, height, width)
    stretch_ : tensor of shape (visible cells,)
        The factor of each visible cell in the kernel's distance.
    anchors_ : tensor of shape (examples, visible cells)
    centre_ : tensor of shape (gap cells,)
    coefficients_ : tensor of shape (examples, gap cells)
    """

    serves_hot_deck = False

    def suits(self, tiles: Tiles) -> bool:
        if not tiles.aligned or tiles.whole.sum() < MIN_EXAMPLES:
            return False
        gap, share = _commonest_gap(tiles)
        return share >= 0.5 and not gap.all()

    def learn(self, tiles: Tiles, rng: np.random.Generator) -> None:
        self.gap_, _ = _commonest_gap(tiles)
        affordable = 100 + 2000 * tiles.seconds**0.5
        limit = int(min(MAX_EXAMPLES, MAX_CELLS // tiles.cells_per_tile, affordable))
        whole = rng.permutation(np.flatnonzero(tiles.whole))[:limit]
        tuning = whole[:TUNING_EXAMPLES]
        self.stretch_, penalty = _tune(tiles.values[tuning], self.gap_)

        # Warped copies help with digits and scenes, and harm images that are registered exactly.
        tested, rest = np.split(tuning, [len(tuning) // 3])
        truth = tiles.values[tested]
        given = ~self.gap_.expand_as(truth)
        errors = {}
        for copies in (1, COPIES) if tiles.augment else (1,):
            self._solve(_with_copies(tiles, rest, copies * len(rest), rng), penalty)
            errors[copies] = self.fill(truth * given, given).dist(truth).item()
        best = min(errors, key=lambda copies: errors[copies])
        self._solve(_with_copies(tiles, whole, min(limit, best * len(whole)), rng), penalty)

    def fill(self, values: Tensor, given: Tensor) -> Tensor:
        smooth = interpolate(values, given)
        similarities = _kernel(smooth[:, ~self.gap_] * self.stretch_, self.anchors_)
        fitted = smooth.clone()
        fitted[:, self.gap_] = similarities @ self.coefficients_ + self.centre_
        lacks_most_of_gap = (~given[:, self.gap_]).float().mean(dim=1) > 0.5
        return torch.where(lacks_most_of_gap[:, None, None, None], fitted, smooth)

    def _solve(self, examples: Tensor, penalty: float) -> None:
        self.anchors_ = examples[:, ~self.gap_] * self.stretch_
        targets = examples[:, self.gap_]
        self.centre_ = targets.mean(dim=0)
        gram = _kernel(self.anchors_, self.anchors_)
        gram.diagonal().add_(penalty)
        factor = torch.linalg.cholesky(gram)
        self.coefficients_ = torch.cholesky_solve(targets - self.centre_, factor).contiguous()


def _commonest_gap(tiles: Tiles) -> tuple[Tensor, float]:
    """Its mask, and its share of all the gaps."""
    keys = [np.packbits(gap).tobytes() for gap in tiles.gaps.numpy()]
    [(key, count)] = Counter(keys).most_common(1)
    return tiles.gaps[keys.index(key)].clone(), count / len(keys)


def _with_copies(tiles: Tiles, chosen: np.ndarray, count: int, rng: np.random.Generator) -> Tensor:
    """The chosen tiles, made up to `count` with warped copies of them."""
    copied = np.resize(chosen, count)[len(chosen) :]
    copies, _ = tiles.augmented(copied, 1, rng)
    return torch.cat([tiles.values[chosen], copies])


def _kernel(first: Tensor, second: Tensor) -> Tensor:
    """exp(-squared distance), between each row of the first and each of the second."""
    centre = second.mean(dim=0)  # against cancellation
    return torch.cdist(first - centre, second - centre).square_().clamp_(max=30).neg_().exp_()


def _tune(examples: Tensor, gap: Tensor) -> tuple[Tensor, float]:
    """The stretch and the penalty with the least leave-one-out error."""
    inputs = examples[:, ~gap]
    targets = examples[:, gap] - examples[:, gap].mean(dim=0)
    from_gap = distance_transform_edt(~gap.any(dim=0).numpy()) / max(gap.shape[1:])
    distances = torch.from_numpy(from_gap).float().expand(gap.shape)[~gap]
    results = []
    for reach, rate in product(REACHES, RATES):
        fading = (-distances / reach).exp()
        mean_squared_distance = 2 * (inputs * fading).var(dim=0).sum().clamp(min=1e-6)
        stretch = fading * (rate / mean_squared_distance).sqrt()
        gram = _kernel(inputs * stretch, inputs * stretch).numpy()
        _, residuals = leave_one_out(gram, targets.numpy(), PENALTIES)
        errors = np.square(residuals).mean(axis=(1, 2))
        results.append((errors.min(), stretch, PENALTIES[errors.argmin()]))
    _, stretch, penalty = min(results, key=lambda result: result[0])
    return stretch, penalty
