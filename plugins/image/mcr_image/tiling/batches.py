"""Make training batches by hiding, in one tile, the pixels that another lacks."""

import numpy as np
import torch

from mcr_core import Batch, Layout
from mcr_image.tiling.tiles import Tiles

MOVES, VALIDATION_CELLS = 16, 200_000
WARPED = 0.6
FEW_WHOLE = 100  # with this many whole tiles, those that lack just what is asked for get half


def place(gap: np.ndarray, known: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The gap where it is if it hides enough that is known and spares enough; else moved."""
    count = int(np.count_nonzero(known))
    if count == known.size:
        return gap
    enough = min(int(np.count_nonzero(gap)), count / 2) / 2
    best, highest, moved = gap, -1.0, gap
    for _ in range(MOVES):
        hidden = int(np.count_nonzero(moved & known))
        if (score := min(hidden, count - hidden)) > highest:
            best, highest = moved, score
        if score >= enough:
            break
        moved = move(gap, rng)
    return best


def move(gap: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.roll(gap, tuple(rng.integers(gap.shape[1:])), axis=(1, 2))


class TileSource:
    """The trainer's `BatchSource`. It also uses the visible pixels of incomplete tiles."""

    def __init__(self, tiles: Tiles, held_out: Tiles | None = None) -> None:
        self.layout = Layout(tuple(tiles.values.shape[1:]))
        self.contents = tiles.values, tiles.known, tiles.gaps  #: tells its checkpoints from others
        self._tiles = tiles
        self._whole, self._gapped = np.flatnonzero(tiles.whole), np.flatnonzero(~tiles.whole)
        self._whole_share = _whole_share(tiles)
        self.n_complete = len(self._whole) or len(self._gapped)
        self.n_incomplete = len(self._gapped)
        self._held_out = None
        if held_out is not None and len(held_out.values):
            rng = np.random.default_rng(0)
            size = np.clip(VALIDATION_CELLS // tiles.values[0, 0].numel(), 16, 256)
            chosen = np.resize(rng.permutation(len(held_out.values)), size)
            self._held_out = self._masked(held_out.values[chosen], held_out.known[chosen], rng)

    def complete(self, size: int, rng: np.random.Generator) -> Batch:
        whole = rng.binomial(size, self._whole_share)
        chosen = np.r_[rng.choice(self._whole, whole), rng.choice(self._gapped, size - whole)]
        return self._masked(*self._tiles.varied(chosen, WARPED, rng), rng)

    def incomplete(self, size: int, rng: np.random.Generator) -> Batch:
        chosen = rng.choice(self._gapped, size, replace=size > len(self._gapped))
        known = self._tiles.known[chosen]
        return Batch(self._tiles.values[chosen], known, torch.zeros_like(known))

    def held_out(self) -> Batch | None:
        return self._held_out

    def _masked(self, values: torch.Tensor, known: torch.Tensor, rng: np.random.Generator) -> Batch:
        gaps = self._tiles.gaps[rng.integers(len(self._tiles.gaps), size=len(values))]
        pairs = zip(gaps.numpy(), known.numpy(), strict=True)
        hidden = torch.from_numpy(np.stack([place(*pair, rng) for pair in pairs]))
        return Batch(values, known & ~hidden, known & hidden)


def _whole_share(tiles: Tiles) -> float:
    """The share of a batch for whole tiles. The others count as far as they know what is asked."""
    whole = int(tiles.whole.sum())
    if whole in (0, len(tiles.whole)):
        return float(whole > 0)
    asked = tiles.gaps.numpy().mean(axis=0)
    known = tiles.known.numpy()[~tiles.whole].mean(axis=0)
    useful = (asked * known).sum() / asked.sum()
    others = min(useful**2 * (~tiles.whole).sum() / 2 + FEW_WHOLE, (~tiles.whole).sum())
    return float(whole / (whole + others))
