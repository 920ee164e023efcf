"""Learn, in the reference, what a cell's direction tells of its other features."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from scipy import sparse
from scipy.linalg import eigh

from mcr_core import Imputer
from mcr_singlecell.method import EncodedCells


class DirectionRidge(Imputer, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Kernel ridge on cells' points, by Nystrom's approximation (Williams and Seeger, 2001).

    A point is a cell's direction, and may have one more coordinate for its depth.

    It works in two steps, as a `CellMethod` does. A cell's values are linear in its few codes, so
    codes can be blended and smoothed before thousands of genes are made from them.

    Parameters
    ----------
    penalties : tuple of float
        Generalised cross-validation (Golub et al., 1979) chooses one for all the features.
    n_anchors : int
        The first cells of the fit, to which the kernel compares the others.
    max_codes : int
        The fitted values of more features are reduced to this rank.

    Attributes
    ----------
    anchors_ : array of shape (anchors, coordinates)
    coefficients_ : array of shape (anchors + 1, codes)
        The last row holds the intercepts.
    loadings_ : array of shape (codes, features)
    means_ : array of shape (features,)
    correlations_ : array of shape (features,)
        Of the fills with the values in new cells like these, by generalised cross-validation.
    """

    example_shape = None
    domains = ()  # It takes no array with gaps, so it is no candidate of a blend.

    def __init__(
        self,
        penalties: Sequence[float] = (5,),
        n_anchors: int = 500,
        max_codes: int = 64,
    ) -> None:
        self.penalties = penalties
        self.n_anchors = n_anchors
        self.max_codes = max_codes

    def fit(
        self, X: np.ndarray, y: sparse.csr_array = None, sample_weight: np.ndarray | None = None
    ) -> Self:
        """From the points `X` of cells in random order, and their values `y`."""
        self.fit_with_leverages(X, y, np.ones(len(X)) if sample_weight is None else sample_weight)
        return self

    def fit_with_leverages(
        self, points: np.ndarray, values: sparse.csr_array, weights: np.ndarray
    ) -> np.ndarray:
        """As `fit`. Return how much each cell's fills owe to its own values."""
        weights = (weights / weights.mean()).astype(np.float32)
        n_cells = len(weights)
        self.anchors_ = points[: self.n_anchors].copy()
        kernel = self._kernel(points)
        centre = weights @ kernel / n_cells
        kernel -= centre
        basis, variances = self._basis(kernel, weights)
        features = kernel @ basis

        self.means_ = values.T @ weights / n_cells
        products = (values.T @ (features * weights[:, None])).T
        total = values.power(2).T @ weights.astype(float) - n_cells * self.means_.astype(float) ** 2
        options = [1 / (variances + np.float32(penalty)) for penalty in self.penalties]
        shares = [_explained(each, variances, products, total, n_cells) for each in options]
        best = int(np.argmax(np.mean(shares, axis=1)))
        shrinkage = options[best]
        slopes = products * shrinkage[:, None]
        self.correlations_ = np.sqrt(shares[best].clip(0, 1))

        spreads = np.sqrt(total.clip(0) / n_cells).astype(np.float32)
        code_slopes, self.loadings_ = self._reduced(slopes, variances, spreads)
        coefficients = basis @ code_slopes
        self.coefficients_ = np.vstack([coefficients, -centre @ coefficients])
        return weights * (features**2 @ shrinkage + 1 / n_cells)

    def encode(self, points: np.ndarray) -> np.ndarray:
        return self._kernel(points) @ self.coefficients_[:-1] + self.coefficients_[-1]

    def predict(self, points: np.ndarray) -> np.ndarray:
        return self.encode(points) @ self.loadings_ + self.means_

    def transform(self, X: EncodedCells) -> np.ndarray:
        """(cells, columns). Any codes after its own are for the view."""
        codes = X.codes[:, : len(self.loadings_)]
        return codes @ self.loadings_[:, X.columns] + self.means_[X.columns]

    def _kernel(self, points: np.ndarray) -> np.ndarray:
        exponents = 2 * points @ self.anchors_.T
        exponents -= np.square(points).sum(axis=1, keepdims=True)
        exponents -= np.square(self.anchors_).sum(axis=1)
        return np.exp(exponents, out=exponents)

    def _basis(self, kernel: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Combinations of the anchors in which both the penalty and the squares are diagonal."""
        jitter = 1e-3  # Anchors may repeat, and the rest is in single precision.
        norms = self._kernel(self.anchors_).astype(float) + jitter * np.eye(len(self.anchors_))
        weighted = kernel * np.sqrt(weights, dtype=float)[:, None]
        variances, basis = eigh(weighted.T @ weighted, norms)
        return basis.astype(np.float32), variances.clip(0).astype(np.float32)

    def _reduced(
        self, slopes: np.ndarray, variances: np.ndarray, spreads: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The codes' slopes and their loadings, by reduced-rank regression (Izenman, 1975)."""
        if slopes.shape[1] <= self.max_codes:
            return slopes, np.eye(slopes.shape[1], dtype=np.float32)
        # Near to standardised, or the abundant features would take all the codes.
        units = spreads + np.float32(0.1)
        fitted = slopes * np.sqrt(variances)[:, None] / units
        _, axes = eigh((fitted @ fitted.T).astype(float))
        loadings, _ = np.linalg.qr(fitted.T @ axes[:, ::-1][:, : self.max_codes].astype(np.float32))
        return slopes / units @ loadings, np.ascontiguousarray(loadings.T * units)


def _explained(
    shrinkage: np.ndarray,
    variances: np.ndarray,
    products: np.ndarray,
    totals: np.ndarray,
    n_cells: int,
) -> np.ndarray:
    """The share of each feature's variance that the fills would explain in new cells."""
    fitted = ((2 - variances * shrinkage) * shrinkage) @ products**2
    degrees_of_freedom = 1 + variances @ shrinkage
    unexplained = (totals - fitted) / (1 - degrees_of_freedom / n_cells) ** 2
    return np.where(totals > 1e-6 * n_cells, 1 - unexplained / totals.clip(1e-9), 0)
