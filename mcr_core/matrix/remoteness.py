"""How far a matrix's gaps lie from what is known, by the signs with which their errors grow."""

from dataclasses import dataclass, replace

import numpy as np

from mcr_core.matrix.rows import FilledRows, HeldOutRows
from mcr_core.stacking.residuals import Residuals
from mcr_core.storage.state import stored
from mcr_core.validation.distance import as_points, mean_squares_to, nearest, point_terms


@stored("known-rows")
@dataclass(frozen=True)
class KnownRows:
    """A sample of the training rows. A gap's distance is to those in its column's *pool*.

    A block that is scarce or shifted has a pool of its own: the rows that have it. Pool 0 is of all
    the rows, and serves the other columns.
    """

    points: np.ndarray  #: (rows, columns)
    pools: np.ndarray  #: a mask of the shape (pools, rows)
    pool_of: np.ndarray  #: (columns,)
    usual: np.ndarray  #: for each pool, the mean distance of rows that were held out at random
    #: For each pool, the mean root of its gaps' lags: how many rows of the file they are from a
    #: known one. New rows are taken to be as far. 0 where the order means nothing.
    root_lags: np.ndarray
    ignored: np.ndarray | bool = False  #: a mask of the columns that do not count

    @classmethod
    def of(cls, scaled: np.ndarray) -> "KnownRows":
        """One pool of all these standardised rows, with distances in their units."""
        pools = np.ones((1, len(scaled)), bool)
        return cls(
            as_points(scaled), pools, np.zeros(scaled.shape[1], int), np.ones(1), np.zeros(1)
        )

    @staticmethod
    def sample_size(width: int, *, max_rows: int = 1500, max_cells: int = 200_000) -> int:
        """How many rows to keep. Each costs time in every distance, and room in a saved model."""
        return int(np.clip(max_cells // width, 100, max_rows))

    def distances(
        self,
        scaled: np.ndarray,
        cells: np.ndarray,
        usable: np.ndarray | bool = True,
        *,
        chunk_rows: int = 200,
    ) -> np.ndarray:
        """For each cell of a mask, its row's distance to the `usable` rows of the cell's pool, as a
        multiple of the usual one. `scaled` are standardised rows with their gaps.
        """
        wanted = np.zeros((len(scaled), len(self.pools)), bool)
        row, column = np.nonzero(cells)
        pool = self.pool_of[column]
        wanted[row, pool] = True
        found = np.zeros(wanted.shape)
        for index in np.flatnonzero(wanted.any(axis=0)):
            terms = point_terms(self.points[self.pools[index] & usable].astype(float))
            rows = np.flatnonzero(wanted[:, index])
            for chunk in np.split(rows, range(chunk_rows, len(rows), chunk_rows)):
                # In single precision, a distance would depend on which rows come with it.
                queries = as_points(np.where(self.ignored, np.nan, scaled[chunk])).astype(float)
                squares = mean_squares_to(queries, terms)
                if index == 0:
                    _leave_out_itself(squares)
                found[chunk, index] = nearest(squares)
        return found[row, pool] / self.usual[pool]

    def emptied(self) -> "KnownRows":
        """Without a row, so that every distance is 0."""
        return replace(self, points=self.points[:0], pools=self.pools[:, :0])


@stored("remoteness")
@dataclass(frozen=True)
class Remoteness:
    """It gives three signs for each gap: the distance, the root of the lag, and the square of the
    models' disagreement. A random walk's variance would grow with the lag itself, but real drift
    levels off.
    """

    known: KnownRows
    sizes: np.ndarray  #: (patterns + 1, columns): held-out RMSEs, which scale the disagreement

    @classmethod
    def of(cls, known: KnownRows, held_out: HeldOutRows) -> "Remoteness":
        """The last row of `sizes` is for the gaps that no pattern stands for."""
        sizes = np.ones((len(held_out.members) + 1, len(known.pool_of)), np.float32)
        for index, (rows, columns) in enumerate(
            zip(held_out.members, held_out.columns, strict=True)
        ):
            squares = np.square(held_out.residuals[np.ix_(rows, columns)], dtype=float)
            counts = (~np.isnan(squares)).sum(axis=0)
            sizes[index, columns] = np.sqrt(np.nansum(squares, axis=0) / counts.clip(1))
        return cls(known, sizes.clip(1e-6))

    def signs(self, rows: FilledRows, cells: np.ndarray, disagreement: np.ndarray) -> np.ndarray:
        """(cells, 3), for new rows. `disagreement` is in standard units, and one for each cell."""
        distances = self.known.distances(rows.unfilled, cells)
        root_lags = self.known.root_lags[self.known.pool_of[np.nonzero(cells)[1]]]
        return np.column_stack([distances, root_lags, self.squared(rows, cells, disagreement)])

    def squared(self, rows: FilledRows, cells: np.ndarray, disagreement: np.ndarray) -> np.ndarray:
        """Its mean square over each row's cells of one pattern, as one cell's is mostly chance."""
        row, column = np.nonzero(cells)
        pattern = rows.pattern[cells].astype(int)
        squares = (disagreement / self.sizes[pattern, column]).clip(max=1e6) ** 2
        _, together = np.unique(row * len(self.sizes) + pattern, return_inverse=True)
        return (np.bincount(together, squares) / np.bincount(together))[together]


@stored("remote-rows")
@dataclass(frozen=True)
class RemoteRows:
    """The held-out rows with their signs of remoteness, for the model of errors."""

    rows: HeldOutRows
    signs: np.ndarray  #: (rows, 3)

    def described(self) -> Residuals:
        residuals = self.rows.described()
        description = replace(residuals.description, remoteness=self.signs[residuals.row])
        return replace(residuals, description=description)


def _leave_out_itself(squares: np.ndarray, *, rounding: float = 1e-5) -> None:
    """A row of the fit may be among all the rows, and is no neighbour of its own. In place."""
    if squares.size:
        closest = np.arange(len(squares)), squares.argmin(axis=1)
        squares[closest] = np.where(squares[closest] < rounding, np.inf, squares[closest])
