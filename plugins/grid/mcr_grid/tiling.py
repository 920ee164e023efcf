"""Cut a grid into overlapping windows, which are filled, and into parts, which are written.

The windows depend on the grid's shape alone. So the size of the parts changes no result.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from mcr_grid.layout import Box

#: A window has at most about this many cells in all its layers, and this many dates.
WINDOW_CELLS = 2_000_000
WINDOW_DATES = 48
#: It has at least this many, however many layers there are.
MIN_DATES = 12
MIN_SIDE = 64
#: A part, which is in memory with all its results, has at most about this many values.
PART_VALUES = 100_000_000


@dataclass(frozen=True)
class Axis:
    """Each window has a `core`, and a `margin` on either side.

    If it `fades`, its weight falls to 0 where it overlaps the next. Else only its core counts.
    """

    size: int
    core: int
    margin: int
    fades: bool

    @classmethod
    def of(cls, size: int, window: int, fades: bool, *, margin_share: float = 0.1) -> "Axis":
        margin = round(margin_share * window)
        n_windows = 1 if size <= window else math.ceil(size / (window - 2 * margin))
        return cls(size, math.ceil(size / n_windows), margin, fades)

    def cuts(self, n_cores: int) -> list[slice]:
        length = n_cores * self.core
        return [
            slice(start, min(start + length, self.size)) for start in range(0, self.size, length)
        ]

    def windows(self, cut: slice) -> list[tuple[slice, np.ndarray]]:
        """Those that have weight in the cut, each with the weights of all its cells."""
        reach = self.margin if self.fades else 0
        windows = []
        for core in self.cuts(1):
            if core.start - reach < cut.stop and cut.start < core.stop + reach:
                window = slice(
                    max(core.start - self.margin, 0), min(core.stop + self.margin, self.size)
                )
                weights = self._share_past(core.start, window) - self._share_past(core.stop, window)
                windows.append((window, weights))
        return windows

    def _share_past(self, border: int, window: slice) -> np.ndarray:
        """The weight, in each cell, of all the windows whose cores lie past a border."""
        offsets = np.arange(window.start, window.stop, dtype=np.float32) + 0.5 - border
        if self.fades and 0 < border < self.size:
            return (0.5 + offsets / (2 * self.margin)).clip(0, 1)
        return (offsets > 0).astype(np.float32)


@dataclass(frozen=True)
class Tiling:
    n_layers: int
    axes: tuple[Axis, Axis, Axis]

    @classmethod
    def of(cls, shape: tuple[int, int, int, int]) -> "Tiling":
        n_layers, n_dates, height, width = shape
        dates = int(np.clip(WINDOW_DATES / math.sqrt(n_layers), MIN_DATES, None))
        area = WINDOW_CELLS // (n_layers * min(n_dates, dates))
        # A narrow grid has long windows.
        side = max(math.isqrt(area), area // min(height, width), MIN_SIDE)
        axes = (
            Axis.of(n_dates, dates, False),
            Axis.of(height, side, True),
            Axis.of(width, side, True),
        )
        return cls(n_layers, axes)

    @property
    def core(self) -> tuple[int, ...]:
        return tuple(axis.core for axis in self.axes)

    def part_side(self, n_results: int) -> int:
        """In cores. The windows around a part are filled for it too, so larger parts waste less."""
        return max(
            math.isqrt(PART_VALUES // (1 + n_results) // self.n_layers // math.prod(self.core)), 1
        )

    def parts(self, side: int) -> list[Box]:
        """Each has the dates of one core, and so many cores along y and along x."""
        dates, y, x = self.axes
        return [Box(*cuts) for cuts in product(dates.cuts(1), y.cuts(side), x.cuts(side))]

    def windows(self, part: Box | None = None) -> Iterator[tuple[Box, list[np.ndarray]]]:
        """Those that count in a part, or all. Each has its weights along the three axes."""
        cuts = part or [slice(0, axis.size) for axis in self.axes]
        for sides in product(*map(Axis.windows, self.axes, cuts)):
            yield Box(*(window for window, _ in sides)), [weights for _, weights in sides]

    def reach(self, part: Box) -> Box:
        """What must be read to fill a part."""
        by_axis = map(Axis.windows, self.axes, part)
        return Box(*(slice(windows[0][0].start, windows[-1][0].stop) for windows in by_axis))
