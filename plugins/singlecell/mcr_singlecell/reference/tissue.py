"""Which cells lie next to each other in a tissue."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial import KDTree

from mcr_core import MCRError
from mcr_singlecell.data.blocks import split
from mcr_singlecell.data.cells import MatchedCells

#: The key of the coordinates in `obsm`, as squidpy and scanpy have it.
SPATIAL = "spatial"
N_NEIGHBOURS = 10


def as_coordinates(values: object) -> np.ndarray:
    """An entry of `obsm` as (cells, axes). A table may hold more, such as each cell's area."""
    if isinstance(values, pd.DataFrame):
        axes = values.filter(regex=r"(?i)(^|_)[xyz]($|_)")
        values = (axes if axes.shape[1] > 1 else values).select_dtypes("number")
    coordinates = np.asarray(values)
    if coordinates.ndim != 2 or coordinates.dtype.kind not in "iuf" or not coordinates.size:
        raise MCRError(f"obsm[{SPATIAL!r}] must hold each cell's coordinates, as numbers.")
    return coordinates.astype(float)


def coordinates_of(cells: MatchedCells) -> np.ndarray | None:
    """Those of the cells' own AnnData, or else of their MuData. None if neither has any."""
    for holder in cells.holders:
        if SPATIAL in holder.obsm:
            coordinates = pd.DataFrame(as_coordinates(holder.obsm[SPATIAL]), holder.obs_names)
            return coordinates.reindex(cells.obs.index).to_numpy()
    return None


@dataclass(frozen=True)
class Tissue:
    """The cells that have counts and coordinates. Each batch is a section of its own."""

    points: np.ndarray  #: of all the cells, with a last axis that keeps the sections apart
    placed: np.ndarray  #: the rows of the cells in the tree
    tree: KDTree
    extent: float  #: more than any distance within a section, and less than any between two

    @classmethod
    def of(cls, cells: MatchedCells, batch_key: str | None) -> "Tissue | None":
        """None if the cells have no coordinates, or if most repeat those of another cell."""
        coordinates = coordinates_of(cells)
        if coordinates is None:
            return None
        placed = np.flatnonzero(np.isfinite(coordinates).all(axis=1) & cells.measured)
        if len(placed) <= N_NEIGHBOURS:
            return None
        extent = 2 * float(np.linalg.norm(np.ptp(coordinates[placed], axis=0)))
        section = pd.factorize(cells.obs[batch_key])[0] if batch_key else np.zeros(len(cells.obs))
        points = np.c_[coordinates, 2 * extent * section]
        if not extent or pd.DataFrame(points[placed]).duplicated().mean() > 0.5:
            return None
        return cls(points, placed, KDTree(points[placed]), extent)

    def averaging(self, rows: np.ndarray) -> sparse.csr_array:
        """(rows, all cells): the mean of each row's neighbours, or the row if it has none."""
        neighbours = np.repeat(rows.astype(np.int32)[:, None], N_NEIGHBOURS, axis=1)
        # The tree marks a neighbour that it did not find by the position after its last point.
        row_of = np.append(self.placed, -1)
        for part in split(np.flatnonzero(np.isin(rows, self.placed)), 100_000):
            _, found = self.tree.query(
                self.points[rows[part]], N_NEIGHBOURS + 1, distance_upper_bound=self.extent
            )
            found = row_of[found[:, 1:]]  # The nearest is the cell itself.
            neighbours[part] = np.where(found < 0, neighbours[part], found)
        weights = np.full(neighbours.size, 1 / N_NEIGHBOURS, np.float32)
        starts = np.arange(0, neighbours.size + 1, N_NEIGHBOURS)
        return sparse.csr_array(
            (weights, neighbours.ravel(), starts), (len(rows), len(self.points))
        )
