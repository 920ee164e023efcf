"""What an analyst might do by hand, from the source's principal components."""

import numpy as np
from scipy import sparse
from sklearn.linear_model import RidgeCV
from sklearn.neighbors import NearestNeighbors

from mcr_singlecell.confounders import splines
from mcr_singlecell.data.cells import MatchedCells
from mcr_singlecell.data.scales import CONTINUOUS, bounds, scored


def paired_with_first_source(cells: MatchedCells) -> np.ndarray:
    """The paired cells that the simple methods, which read one source, can be tried on."""
    return np.intersect1d(cells.paired, np.flatnonzero(cells.source.measured))


class SimpleMethods:
    """The mean, a curve in sequencing depth, nearest neighbours and ridge regression.

    Parameters
    ----------
    cells : MatchedCells
        Up to `max_cells` of the paired ones are learned from.
    scores, depths : array
        The source's components and depths, for every cell.
    hidden : array of int
        The cells to guess.
    rng : Generator
    n_components, n_neighbours, max_cells : int
    """

    def __init__(
        self,
        cells: MatchedCells,
        scores: np.ndarray,
        depths: np.ndarray,
        hidden: np.ndarray,
        rng: np.random.Generator,
        *,
        n_components: int = 30,
        n_neighbours: int = 25,
        max_cells: int = 5000,
    ) -> None:
        target = cells.checked_target()
        training = rng.permutation(paired_with_first_source(cells))[: target.max_cells(max_cells)]
        self.scale = target.scale
        self.training = training
        self.hidden = hidden
        self.values = sparse.csc_array(scored(target.take(cells.partners[training]), self.scale))

        # The depths count as much as a leading component.
        scaled_depths = depths / (depths.std(axis=0) + 1e-9) * scores[:, :5].std()
        self.inputs = np.c_[scores[:, :n_components], scaled_depths]
        index = NearestNeighbors(n_neighbors=min(n_neighbours, len(training) // 2))
        index.fit(self.inputs[training])
        self.averaging = index.kneighbors_graph(self.inputs[hidden]) / index.n_neighbors

        self.depth_basis = splines(depths, len(training))
        self.target_depths = np.ones(len(depths))
        if self.scale != CONTINUOUS:
            totals = self.values.sum(axis=1)
            curve = RidgeCV().fit(self.depth_basis[training], totals / (totals.mean() or 1))
            self.target_depths = curve.predict(self.depth_basis).clip(0)

    def guesses(self, columns: np.ndarray) -> dict[str, np.ndarray]:
        """Each method's guesses, as (hidden cells, columns) on the scored scale."""
        known = self.values[:, columns].toarray()
        ridge = RidgeCV(np.logspace(0, 6, 13)).fit(self.inputs[self.training], known)
        guesses = {
            "mean": np.tile(known.mean(axis=0), (len(self.hidden), 1)),
            "depth": self._from_depth(known),
            "knn": self.averaging @ known,
            "ridge": ridge.predict(self.inputs[self.hidden]).reshape(len(self.hidden), -1),
        }
        return {name: guess.clip(*bounds(self.scale)) for name, guess in guesses.items()}

    def _from_depth(self, known: np.ndarray) -> np.ndarray:
        """All features share one curve in depth, and each bends it as far as its counts allow."""
        means = known.mean(axis=0)
        residuals = known - np.outer(self.target_depths[self.training], means)
        ridge = RidgeCV(np.logspace(-2, 6, 9), alpha_per_target=True)
        ridge.fit(self.depth_basis[self.training], residuals)
        corrections = ridge.predict(self.depth_basis[self.hidden]).reshape(len(self.hidden), -1)
        return np.outer(self.target_depths[self.hidden], means) + corrections
