"""The target of some cells: its best guess, limits and draws, a chunk of cells at a time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from anndata import AnnData, read_h5ad

from mcr_core import progress_bar
from mcr_singlecell.data.blocks import BLOCK_CELLS
from mcr_singlecell.data.cells import Cells
from mcr_singlecell.data.modality import CHUNK_VALUES
from mcr_singlecell.data.scales import CONTINUOUS, bounds, unscored
from mcr_singlecell.data.writing import Output, write
from mcr_singlecell.uncertainty import Uncertainty

WORKING_COPIES = 10  # of a chunk, while its limits or draws are worked out


def drawn_together(features: int) -> int:
    """How many cells share a random stream, which is seeded by the position of the first."""
    return int(np.clip(CHUNK_VALUES // WORKING_COPIES // features, 1, BLOCK_CELLS))


@dataclass(frozen=True)
class Imputation:
    """A result whose values are not worked out until they have somewhere to go."""

    cells: Cells
    frame: AnnData  #: everything but X
    codes: np.ndarray
    decode: Callable[[np.ndarray, np.ndarray], np.ndarray]
    features: np.ndarray  #: all of the model's
    columns: np.ndarray
    average: np.ndarray
    scale: str
    progress: bool
    first: int = 0  #: the first cell's position, if these are a block of more

    def scored(self, rows: slice | np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Probabilities, log1p of counts, or continuous values."""
        values = self.decode(self.codes[rows], columns)
        values[self._empty[rows]] = self.average[columns]
        if (target := self.cells.target) and target.panel and target.panel.guesses is not None:
            # The rest of a cell's panel tells more than its source alone.
            partners, at = self.cells.partners[rows], self._places[columns]
            cells = np.ix_(partners, at)
            lacking = target.panel.gaps[cells] & np.outer(partners >= 0, at >= 0)
            values[lacking] = target.panel.guesses[cells][lacking]
        return values.clip(*bounds(self.scale), out=values)

    def chunks(self) -> Iterator[tuple[slice, np.ndarray]]:
        for rows in self._slices(max(CHUNK_VALUES // len(self.average), 1)):
            yield rows, unscored(self.scored(rows, self.columns), self.scale)

    def result(self, output: Output | None) -> AnnData:
        if output is not None:
            write(output, self.frame, {"": self.chunks()})
            return read_h5ad(output, backed="r")
        [result] = self._blanks(1)
        for rows, chunk in self.chunks():
            result.X[rows] = chunk
        return result

    def limits(self, uncertainty: Uncertainty, coverage: float) -> list[AnnData]:
        def limits(fills: np.ndarray, near: np.ndarray, rows: slice) -> list[np.ndarray]:
            empty = self._empty[rows]
            lower, upper = uncertainty.limits(fills, near, self.columns, coverage)
            # Nothing is known of a cell with no source.
            lower[empty], upper[empty] = bounds(self.scale)
            return [lower, upper]

        return self._versions(uncertainty, limits, 2)

    def draws(self, uncertainty: Uncertainty, count: int, seed: int) -> list[AnnData]:
        def draws(fills: np.ndarray, near: np.ndarray, rows: slice) -> Iterator[np.ndarray]:
            empty, rng = self._empty[rows], np.random.default_rng([seed, self.first + rows.start])
            for _ in range(count):
                donors = near[np.arange(len(near)), rng.integers(near.shape[1], size=len(near))]
                # A cell with no source could be any cell.
                donors[empty] = rng.integers(len(uncertainty.fills), size=empty.sum())
                if self.scale != "atac":
                    fills[empty] = uncertainty.fills[np.ix_(donors[empty], self.columns)]
                yield uncertainty.draw(fills, donors, self.columns, rng)

        results = self._versions(uncertainty, draws, count)
        for result in results if self.scale != CONTINUOUS else ():
            np.rint(result.X, out=result.X)  # undoes the rounding error of expm1
        return results

    def _versions(
        self, uncertainty: Uncertainty, make: Callable[..., Iterable[np.ndarray]], count: int
    ) -> list[AnnData]:
        results = self._blanks(count)
        for rows in self._slices(drawn_together(len(self.average))):
            near = uncertainty.neighbours(self.scored(rows, uncertainty.markers))
            versions = make(self.scored(rows, self.columns), near, rows)
            for result, values in zip(results, versions, strict=True):
                result.X[rows] = unscored(values, self.scale)
        if (target := self.cells.target) is not None:  # what was measured is certain
            known = np.flatnonzero(self.cells.partners >= 0)
            at, partners = self._places[self.columns], self.cells.partners[known]
            values = target.take(partners)[:, at[at >= 0]].toarray()
            values = np.sign(values) if self.scale == "atac" else values
            lacking = target.panel.gaps[np.ix_(partners, at[at >= 0])] if target.panel else False
            cells = np.ix_(known, at >= 0)
            for result in results:
                result.X[cells] = np.where(lacking, result.X[cells], values)
        return results

    @property
    def _empty(self) -> np.ndarray:
        return self.frame.obs["empty_source"].to_numpy()

    @cached_property
    def _places(self) -> np.ndarray:
        """Each of the model's features among those of the measured target; -1 if absent."""
        assert self.cells.target
        return self.cells.target.var.index.get_indexer(self.features)

    def _blanks(self, count: int) -> list[AnnData]:
        blanks = [self.frame.copy() for _ in range(count)]
        for blank in blanks:
            blank.X = np.empty(blank.shape, np.float32)
        return blanks

    def _slices(self, size: int) -> Iterator[slice]:
        with progress_bar(self.frame.n_obs, self.progress) as show:
            for start in range(0, self.frame.n_obs, size):
                show(start, f"Imputing {self.frame.uns['mcr']['target']}")
                yield slice(start, start + size)
