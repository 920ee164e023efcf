"""PatchMatch (Barnes et al., 2009): for each patch over a hole, a similar visible source."""

from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mcr_image.planes import dilate, halve, places

#: The side of a patch, in pixels.
SIDE = 9
#: The distance between the patches that cover a hole. Their grid is the image halved twice.
STRIDE = 4
#: So many values are compared at once, so that they stay in the processor's cache.
CHUNK_CELLS = 200_000
NEIGHBOURS = np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])
#: The random search tries one source within each of these distances of the present source,
AROUND_SOURCE = (1, 1, 2, 4, 8, 16)
#: and one within each of these of the patch itself.
AROUND_PATCH = (8, 12, 16, 24, 48)
#: A source's cost grows by this share for each pixel of distance, so that near ones are preferred.
DISTANCE_PENALTY = 0.003


def visible_patches(missing: np.ndarray) -> np.ndarray:
    """True at the top left corner of each patch that has no missing pixel."""
    half = SIDE // 2
    return ~dilate(missing, half)[half:-half, half:-half]


class Matches:
    """The patches that cover the holes, on a grid, and the source of each.

    Attributes
    ----------
    cells : array of shape (patches, 2)
        Each patch's row and column in the grid.
    numbers : array of int
        The grid, with each patch's number in its cell, and -1 where there is none.
    corners, sources : arrays of shape (patches, 2)
        The top left pixel of each patch, and of its source.
    """

    def __init__(self, holes: np.ndarray, missing: np.ndarray, rng: np.random.Generator) -> None:
        self.missing = missing
        self.rng = rng
        self.usable = visible_patches(missing)
        self.usable_places = np.flatnonzero(self.usable)
        self.last_corner = np.array(self.usable.shape) - 1

        covered = halve(halve(holes)) > 0
        self.cells = places(covered).T
        self.numbers = np.full(covered.shape, -1)
        self.numbers[covered] = np.arange(len(self.cells))
        self.corners = (self.cells * STRIDE - (SIDE - STRIDE) // 2).clip(0, self.last_corner)
        self.sources = self._anywhere()

    def inherit(self, coarse: Self) -> np.ndarray:
        """Take over the offsets of the image at half size, and say which patches had one."""
        parents = coarse.numbers[*(self.cells // 2).T]
        offsets = 2 * (coarse.sources - coarse.corners)[parents]
        sources = (self.corners + offsets).clip(0, self.last_corner)
        taken = (parents >= 0) & self.usable[*sources.T]
        self.sources[taken] = sources[taken]
        return taken

    def improve(self, image: np.ndarray, trust: float, n_rounds: int) -> None:
        """Seek sources with a lower squared distance to their patches.

        In that distance, a filled pixel counts for `trust` of a visible one.
        """
        n_patches = len(self.corners)
        patches = _patches(image)
        targets = patches[*self.corners.T].reshape(n_patches, 1, -1)
        hidden = sliding_window_view(self.missing, (SIDE, SIDE))[*self.corners.T]
        weights = np.where(hidden, np.float32(trust), 1).reshape(n_patches, -1, 1)
        weights = weights.repeat(image.shape[2], axis=1)

        for round_number in range(n_rounds):
            proposals = self._proposals(jump=2 ** (round_number % 3))
            y = proposals[..., 0]
            x = proposals[..., 1]
            costs = np.empty(y.shape, np.float32)
            chunk_size = max(CHUNK_CELLS // (y.shape[1] * targets.shape[2]), 1)
            for start in range(0, n_patches, chunk_size):
                chunk = slice(start, start + chunk_size)
                misses = patches[y[chunk], x[chunk]].reshape(*y[chunk].shape, -1)
                misses -= targets[chunk]
                costs[chunk] = (np.square(misses, out=misses) @ weights[chunk])[..., 0]
            distances = np.abs(y - self.corners[:, :1]) + np.abs(x - self.corners[:, 1:])
            penalised = (costs + 1e-5) * (1 + DISTANCE_PENALTY * distances)
            best = np.where(self.usable[y, x], penalised, np.inf).argmin(axis=1)
            self.sources = proposals[np.arange(n_patches), best]

    def vote(
        self, image: np.ndarray, spread: float, voters: np.ndarray | slice = np.s_[:]
    ) -> np.ndarray:
        """The image, with each pixel that the `voters` cover set to the mean of their sources.

        A source counts most at its centre, by a Gaussian whose standard deviation is `spread`.
        """
        _, width, channels = image.shape
        y, x = self.corners[voters].T
        steps = np.arange(SIDE)
        covered = ((y * width + x)[:, None, None] + steps[:, None] * width + steps).ravel()
        bell = np.exp(-(((steps - SIDE // 2) / spread) ** 2) / 2)
        weights = np.tile(np.outer(bell, bell).ravel(), len(y))
        colours = _patches(image)[*self.sources[voters].T].reshape(-1, channels)

        total_weights = np.bincount(covered, weights)
        reached = np.flatnonzero(total_weights > 0)
        sums = [np.bincount(covered, weights * plane)[reached] for plane in colours.T]
        result = image.copy()
        result.reshape(-1, channels)[reached] = (sums / total_weights[reached]).T
        return result

    def _proposals(self, jump: int) -> np.ndarray:
        """Sources to try, as (patches, proposals, 2).

        They are the present one, those that continue the sources of the patches `jump` cells away,
        and random ones.
        """
        beside = (self.cells[:, None] + jump * NEIGHBOURS).clip(0, np.array(self.numbers.shape) - 1)
        offsets = (self.sources - self.corners)[self.numbers[beside[..., 0], beside[..., 1]]]
        sources = self.sources[:, None]
        corners = self.corners[:, None]
        proposals = [
            sources,
            corners + offsets,
            self._near(sources, AROUND_SOURCE),
            self._near(corners, AROUND_PATCH),
            self._anywhere()[:, None],
        ]
        return np.hstack(proposals).clip(0, self.last_corner)

    def _near(self, centres: np.ndarray, reaches: tuple[int, ...]) -> np.ndarray:
        steps = self.rng.uniform(-1, 1, (len(centres), len(reaches), 2))
        return centres + (steps * (np.array(reaches)[:, None] + 0.5)).round().astype(int)

    def _anywhere(self) -> np.ndarray:
        chosen = self.rng.choice(self.usable_places, len(self.cells))
        return np.column_stack(np.divmod(chosen, self.usable.shape[1]))


def _patches(image: np.ndarray) -> np.ndarray:
    """A view of all patches by their top left pixel. A patch's row is one run of memory."""
    rows = image.reshape(len(image), -1)
    channels = image.shape[2]
    return sliding_window_view(rows, (SIDE, SIDE * channels))[:, ::channels]
