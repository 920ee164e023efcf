"""PatchMatch: for each patch over a hole, a similar patch of visible pixels, its source."""

from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mcr_image.planes import dilate, halve, places

SIDE, STRIDE = 9, 4
CHUNK_CELLS = 200_000  # compared at once, so that they stay in the processor's cache
NEIGHBOURS = np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])
AROUND_SOURCE, AROUND_PATCH = (1, 1, 2, 4, 8, 16), (8, 12, 16, 24, 48)  # reaches of random search
LOCALITY = 0.003  # a source costs this much more for each pixel of distance


def visible_patches(missing: np.ndarray) -> np.ndarray:
    """True at the top left corner of each patch that has no missing pixel."""
    half = SIDE // 2
    return ~dilate(missing, half)[half:-half, half:-half]


class Matches:
    """The patches that cover the holes, on a grid, and their sources, all by top left corner."""

    def __init__(self, holes: np.ndarray, missing: np.ndarray, rng: np.random.Generator) -> None:
        self.missing, self.rng = missing, rng
        self.usable = visible_patches(missing)
        self.everywhere, self.last = np.flatnonzero(self.usable), np.array(self.usable.shape) - 1
        covered = halve(halve(holes)) > 0
        self.cells = places(covered).T
        self.numbers = np.full(covered.shape, -1)
        self.numbers[covered] = np.arange(len(self.cells))
        self.corners = (self.cells * STRIDE - (SIDE - STRIDE) // 2).clip(0, self.last)
        self.sources = self._anywhere()

    def inherit(self, coarse: Self) -> np.ndarray:
        """Take over the offsets of the image at half size, and say which patches had one."""
        parents = coarse.numbers[*(self.cells // 2).T]
        offsets = 2 * (coarse.sources - coarse.corners)[parents]
        sources = (self.corners + offsets).clip(0, self.last)
        taken = (parents >= 0) & self.usable[*sources.T]
        self.sources[taken] = sources[taken]
        return taken

    def improve(self, image: np.ndarray, trust: float, rounds: int) -> None:
        """Lower each squared distance. A filled pixel counts for `trust` of a visible one."""
        patches = _patches(image)
        targets = patches[*self.corners.T].reshape(len(self.corners), 1, -1)
        hidden = sliding_window_view(self.missing, (SIDE, SIDE))[*self.corners.T]
        weights = np.where(hidden, np.float32(trust), 1).reshape(len(targets), -1, 1)
        weights = weights.repeat(image.shape[2], axis=1)
        for turn in range(rounds):
            tried = self._proposals(jump=2 ** (turn % 3))
            y, x = tried[..., 0], tried[..., 1]
            costs = np.empty(y.shape, np.float32)
            size = max(CHUNK_CELLS // (y.shape[1] * targets.shape[2]), 1)
            for part in (slice(at, at + size) for at in range(0, len(tried), size)):
                misses = patches[y[part], x[part]].reshape(*y[part].shape, -1)
                misses -= targets[part]
                costs[part] = (np.square(misses, out=misses) @ weights[part])[..., 0]
            away = np.abs(y - self.corners[:, :1]) + np.abs(x - self.corners[:, 1:])
            costs = np.where(self.usable[y, x], (costs + 1e-5) * (1 + LOCALITY * away), np.inf)
            self.sources = tried[np.arange(len(tried)), costs.argmin(axis=1)]

    def vote(
        self, image: np.ndarray, spread: float, voters: np.ndarray | slice = np.s_[:]
    ) -> np.ndarray:
        """The image under the mean of the sources, each weighted by a bell of this `spread`."""
        (y, x), (_, width, channels), steps = self.corners[voters].T, image.shape, np.arange(SIDE)
        covered = ((y * width + x)[:, None, None] + steps[:, None] * width + steps).ravel()
        bell = np.exp(-(((steps - SIDE // 2) / spread) ** 2) / 2)
        weights = np.tile(np.outer(bell, bell).ravel(), len(y))
        colours = _patches(image)[*self.sources[voters].T].reshape(-1, channels)
        total = np.bincount(covered, weights)
        reached, result = np.flatnonzero(total > 0), image.copy()
        sums = [np.bincount(covered, weights * plane)[reached] for plane in colours.T]
        result.reshape(-1, channels)[reached] = (sums / total[reached]).T
        return result

    def _proposals(self, jump: int) -> np.ndarray:
        """The present source, those that continue the neighbours' sources, and random ones."""
        beside = (self.cells[:, None] + jump * NEIGHBOURS).clip(0, np.array(self.numbers.shape) - 1)
        offsets = (self.sources - self.corners)[self.numbers[beside[..., 0], beside[..., 1]]]
        sources, corners = self.sources[:, None], self.corners[:, None]
        random = self._near(sources, AROUND_SOURCE), self._near(corners, AROUND_PATCH)
        tried = np.hstack([sources, corners + offsets, *random, self._anywhere()[:, None]])
        return tried.clip(0, self.last)

    def _near(self, centres: np.ndarray, reaches: tuple[int, ...]) -> np.ndarray:
        steps = self.rng.uniform(-1, 1, (len(centres), len(reaches), 2))
        return centres + (steps * (np.array(reaches)[:, None] + 0.5)).round().astype(int)

    def _anywhere(self) -> np.ndarray:
        chosen = self.rng.choice(self.everywhere, len(self.cells))
        return np.column_stack(np.divmod(chosen, self.usable.shape[1]))


def _patches(image: np.ndarray) -> np.ndarray:
    """A view in which each row of a patch is one run of memory."""
    rows, channels = image.reshape(len(image), -1), image.shape[2]
    return sliding_window_view(rows, (SIDE, SIDE * channels))[:, ::channels]
