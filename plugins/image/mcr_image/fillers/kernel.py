"""Kernel ridge regression from the visible pixels to a gap that most images share."""

from collections import Counter
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from scipy.ndimage import distance_transform_edt
from torch import Tensor

from mcr_core import leave_one_out, stored
from mcr_image.tiling.pyramid import interpolate
from mcr_image.tiling.tiles import Tiles

MIN_EXAMPLES, TUNING_EXAMPLES, MAX_EXAMPLES, MAX_CELLS, COPIES = 8, 600, 5000, 12_000_000, 6
COMMON = 0.5
REACHES = (0.1, 0.25, 1.0)  # how fast a pixel's say fades away from the gap, in shares of the side
RATES = (0.1, 0.4, 1.2)  # in units of the mean squared distance
PENALTIES = (0.001, 0.01, 0.05, 0.2, 1.0)


@stored("image-kernel-ridge")
@dataclass(frozen=True)
class KernelRidge:
    """A Gaussian kernel, tuned by closed-form leave-one-out. Other gaps are interpolated."""

    gap: Tensor
    stretch: Tensor  #: of each visible cell
    anchors: Tensor
    centre: Tensor
    coefficients: Tensor

    @classmethod
    def fit(cls, tiles: Tiles, rng: np.random.Generator) -> "KernelRidge | None":
        gap, whole = _common_gap(tiles), rng.permutation(np.flatnonzero(tiles.whole))
        if gap is None or gap.all() or len(whole) < MIN_EXAMPLES:
            return None
        limit = int(min(MAX_EXAMPLES, MAX_CELLS // gap.numel(), 100 + 2000 * tiles.effort**0.5))
        whole = whole[:limit]
        stretch, penalty = _tune(tiles.values[whole[:TUNING_EXAMPLES]], gap)

        def solved(chosen: np.ndarray, count: int) -> "KernelRidge":
            """On the chosen tiles, made up to `count` with warped copies."""
            copies = tiles.varied(np.resize(chosen, count)[len(chosen) :], 1, rng)[0]
            return cls.of(torch.cat([tiles.values[chosen], copies]), gap, stretch, penalty)

        # Copies help with digits and scenes, and harm images that are registered exactly.
        tested, rest = np.split(whole[:TUNING_EXAMPLES], [min(len(whole), TUNING_EXAMPLES) // 3])
        truth, given = tiles.values[tested], ~gap.expand(len(tested), -1, -1, -1)
        copies = min(
            (1, COPIES) if tiles.augment else (1,),
            key=lambda n: solved(rest, n * len(rest))(truth * given, given).dist(truth).item(),
        )
        return solved(whole, min(limit, copies * len(whole)))

    @classmethod
    def of(cls, examples: Tensor, gap: Tensor, stretch: Tensor, penalty: float) -> "KernelRidge":
        anchors, targets = examples[:, ~gap] * stretch, examples[:, gap]
        gram = _kernel(anchors, anchors)
        gram.diagonal().add_(penalty)
        centre = targets.mean(dim=0)
        solved = torch.cholesky_solve(targets - centre, torch.linalg.cholesky(gram))
        return cls(gap, stretch, anchors, centre, solved.contiguous())

    def __call__(self, values: Tensor, given: Tensor) -> Tensor:
        guess = interpolate(values, given)
        similar = _kernel(guess[:, ~self.gap] * self.stretch, self.anchors)
        fitted = guess.clone()
        fitted[:, self.gap] = similar @ self.coefficients + self.centre
        applies = (~given[:, self.gap]).float().mean(dim=1) > COMMON
        return torch.where(applies[:, None, None, None], fitted, guess)


def _common_gap(tiles: Tiles) -> Tensor | None:
    keys = [np.packbits(gap).tobytes() for gap in tiles.gaps.numpy()]
    [(key, count)] = Counter(keys).most_common(1)
    shared = tiles.aligned and count >= COMMON * len(keys)
    return tiles.gaps[keys.index(key)].clone() if shared else None


def _kernel(first: Tensor, second: Tensor) -> Tensor:
    centre = second.mean(dim=0)  # against cancellation
    return torch.cdist(first - centre, second - centre).square_().clamp_(max=30).neg_().exp_()


def _tune(examples: Tensor, gap: Tensor) -> tuple[Tensor, float]:
    """The stretch and the penalty with the least leave-one-out error."""
    inputs, targets = examples[:, ~gap], examples[:, gap] - examples[:, gap].mean(dim=0)
    away = distance_transform_edt(~gap.any(dim=0).numpy()) / max(gap.shape[1:])
    distances = torch.from_numpy(away).float().expand(gap.shape)[~gap]
    results = []
    for reach, rate in product(REACHES, RATES):
        fading = (-distances / reach).exp()
        spread = 2 * (inputs * fading).var(dim=0).sum().clamp(min=1e-6)
        stretch = fading * (rate / spread).sqrt()
        gram = _kernel(inputs * stretch, inputs * stretch).numpy()
        errors = np.square(leave_one_out(gram, targets.numpy(), PENALTIES)[1]).mean(axis=(1, 2))
        results.append((errors.min(), stretch, PENALTIES[errors.argmin()]))
    return min(results, key=lambda result: result[0])[1:]
