"""Make training batches by hiding, in one tile, the pixels that another lacks."""

import numpy as np
import torch
from torch import Tensor

from mcr_core import Batch, Layout
from mcr_image.tiling.tiles import Tiles

#: The share of a batch's tiles that are warped, if the tiles allow it.
WARPED_SHARE = 0.6


class TileSource:
    """The trainer's `BatchSource`. It also uses the visible pixels of incomplete tiles."""

    def __init__(self, tiles: Tiles) -> None:
        self._tiles = tiles
        self._whole = np.flatnonzero(tiles.whole)
        self._gapped = np.flatnonzero(~tiles.whole)
        self._whole_share = _whole_share(tiles)
        self._held_out = self._validation_batch()
        self.layout = Layout(tuple(tiles.values.shape[1:]))
        self.contents = tiles.values, tiles.known, tiles.gaps  #: tells its checkpoints from others
        self.n_complete = len(self._whole) or len(self._gapped)
        self.n_incomplete = len(self._gapped)

    def complete(self, size: int, rng: np.random.Generator) -> Batch:
        n_whole = rng.binomial(size, self._whole_share)
        chosen = np.r_[rng.choice(self._whole, n_whole), rng.choice(self._gapped, size - n_whole)]
        values, known = self._tiles.augmented(chosen, WARPED_SHARE, rng)
        return self._with_gaps(values, known, rng)

    def incomplete(self, size: int, rng: np.random.Generator) -> Batch:
        chosen = rng.choice(self._gapped, size, replace=size > len(self._gapped))
        known = self._tiles.known[chosen]
        return Batch(self._tiles.values[chosen], known, torch.zeros_like(known))

    def held_out(self) -> Batch | None:
        return self._held_out

    def _validation_batch(self, *, n_pixels: int = 200_000) -> Batch | None:
        """About `n_pixels`, in 16 to 256 tiles. A tile may come again with another gap."""
        tiles = self._tiles.validation
        if tiles is None or not len(tiles.values):
            return None
        rng = np.random.default_rng(0)
        size = np.clip(n_pixels // tiles.values[0, 0].numel(), 16, 256)
        chosen = np.resize(rng.permutation(len(tiles.values)), size)
        return self._with_gaps(tiles.values[chosen], tiles.known[chosen], rng)

    def _with_gaps(self, values: Tensor, known: Tensor, rng: np.random.Generator) -> Batch:
        gaps = self._tiles.gaps[rng.integers(len(self._tiles.gaps), size=len(values))]
        pairs = zip(gaps.numpy(), known.numpy(), strict=True)
        hidden = torch.from_numpy(np.stack([placed_gap(gap, cells, rng) for gap, cells in pairs]))
        return Batch(values, known & ~hidden, known & hidden)


def placed_gap(
    gap: np.ndarray, known: np.ndarray, rng: np.random.Generator, *, n_tries: int = 16
) -> np.ndarray:
    """The gap as it is, if it both hides and spares enough `known` cells. Otherwise it is moved."""
    n_known = int(np.count_nonzero(known))
    if n_known == known.size:
        return gap
    enough = min(int(np.count_nonzero(gap)), n_known / 2) / 2
    best = gap
    best_score = -1
    tried = gap
    for _ in range(n_tries):
        n_hidden = int(np.count_nonzero(tried & known))
        score = min(n_hidden, n_known - n_hidden)
        if score > best_score:
            best = tried
            best_score = score
        if score >= enough:
            break
        tried = moved_gap(gap, rng)
    return best


def moved_gap(gap: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A gap of shape (channels, height, width) at a random place. It wraps round the edges."""
    return np.roll(gap, tuple(rng.integers(gap.shape[1:])), axis=(1, 2))


def _whole_share(tiles: Tiles, *, min_gapped: int = 100) -> float:
    """The share of a batch for whole tiles.

    The incomplete ones count as far as they know the places that gaps fall in. Even if they know
    none of those, up to `min_gapped` of them count in full.
    """
    n_whole = int(tiles.whole.sum())
    n_gapped = len(tiles.whole) - n_whole
    if not (n_whole and n_gapped):
        return float(n_whole > 0)
    asked = tiles.gaps.numpy().mean(axis=0)
    known = tiles.known.numpy()[~tiles.whole].mean(axis=0)
    useful_share = (asked * known).sum() / asked.sum()
    n_counted = min(useful_share**2 * n_gapped / 2 + min_gapped, n_gapped)
    return float(n_whole / (n_whole + n_counted))
