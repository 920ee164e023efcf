"""Fill a grid part by part, and join the windows' results without a seam."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np

from mcr_core import Filled, Runner, Stack, generator, shared_function, threads_for
from mcr_grid.gaps import Gaps
from mcr_grid.layout import Box, Grid
from mcr_grid.survey import Survey
from mcr_grid.tiling import Tiling
from mcr_grid.view import GridView, Window

#: What is wanted in each of a window's gaps: one number, or several as (results, gaps).
Result: TypeAlias = Callable[[Stack, Filled], np.ndarray]


def best(stack: Stack, filled: Filled) -> np.ndarray:
    return filled.values


def limits(coverage: float) -> Result:
    return partial(Stack.limits, coverage=coverage)


def draws(seeds: list[int]) -> Result:
    return partial(Stack.draws, seeds=seeds, rng=generator(0))


@dataclass(frozen=True)
class Filling:
    """It holds nothing as large as the grid, so it can be sent to workers."""

    stack: Stack[Window]
    tiling: Tiling
    times: np.ndarray
    survey: Survey
    results: list[Result]
    n_results: int

    @classmethod
    def of(
        cls, stack: Stack, grid: Grid, survey: Survey, results: list[Result], n_results: int
    ) -> "Filling":
        tiling = Tiling.of(grid.shape)
        return cls(stack, tiling, grid.times, survey, results, n_results)

    @property
    def parts(self) -> list[Box]:
        return self.tiling.parts(self.tiling.part_side(self.n_results))

    def whole(self, grid: Grid, progress: bool) -> np.ndarray:
        """(results, layers, dates, y, x), with NaN in all but the gaps. Lazy if the grid is."""
        if grid.is_lazy:
            return self._lazy(grid)
        whole = np.empty((self.n_results, *grid.shape), grid.dtype)

        def write(part: Box, results: np.ndarray) -> None:
            whole[..., *part] = results

        description = "Filling" if progress else None
        fill = partial(self.from_grid, grid)
        list(
            Runner().run(
                self.parts, read=Box._make, fill=fill, write=write, description=description
            )
        )
        return whole

    def from_grid(self, grid: Grid, part: Box, number: int = 0) -> np.ndarray:
        return self.of_part(grid.read(self.tiling.reach(part)), part)

    def of_part(self, cube: np.ndarray, part: Box) -> np.ndarray:
        """As `whole`, from the values in the part's reach."""
        reach = self.tiling.reach(part)
        is_gap = (
            np.isnan(cube[:, *part.within(reach)]) & self.survey.region[:, None, part.y, part.x]
        )
        totals = np.zeros((self.n_results, *is_gap.shape), cube.dtype)
        for box, (by_date, by_y, by_x) in self.tiling.windows(part):
            asked = np.zeros((len(cube), *box.shape), bool)
            asked[:, *part.within(box)] = is_gap[:, *box.within(part)]
            if asked.any():
                _, date, y, x = cells = np.array(np.nonzero(asked))
                results = self._of_window(cube[:, *box.within(reach)], box, asked)
                weights = by_date[date] * by_y[y] * by_x[x]
                totals[:, *(cells + box.origin - part.origin)] += weights * results
        totals[:, ~is_gap] = np.nan
        return totals

    def _of_window(self, cube: np.ndarray, box: Box, asked: np.ndarray) -> np.ndarray:
        assert isinstance(self.stack.view, GridView)
        survey = self.survey
        with threads_for(0):
            values = self.stack.view.standardised(cube, survey.fences)
            gaps = Gaps.of(values, self.times[box.dates], survey.region[:, box.y, box.x], asked)
            filled = self.stack.fill(Window(gaps, box.origin, survey.bounds[:, gaps.cells[0]]))
            return np.vstack([result(self.stack, filled) for result in self.results])

    def _lazy(self, grid: Grid) -> np.ndarray:
        import dask.array

        of_part = shared_function(self.of_part)
        blocks = []
        for part in self.parts:
            results = of_part(grid.read(self.tiling.reach(part)), dask.delayed(part))
            shape = self.n_results, grid.shape[0], *part.shape
            blocks.append(dask.array.from_delayed(results, shape, grid.dtype))
        nested = np.empty(
            [len({side.start for side in sides}) for sides in zip(*self.parts, strict=True)], object
        )
        for index, block in zip(np.ndindex(nested.shape), blocks, strict=True):
            nested[index] = block
        return dask.array.block(nested.tolist())
