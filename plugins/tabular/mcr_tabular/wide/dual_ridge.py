"""Ridge regression of each column on all columns, in the dual form that suits few rows."""

import numpy as np

from mcr_core import ArrayImputer, Dataset
from mcr_tabular.factors.dataset import TableDataset

MAX_ROWS, STEPS = 2000, 8
PENALTY = 0.3  # times a column's ratio of noise to signal


class DualRidgeImputer(ArrayImputer):
    """It sees what a few factors miss: many weak ones, or a row's replicates. Each column is
    learned from the rows that have it, with low-rank fills in the inputs.
    """

    domains = ("table", "wide")

    def learn(self, data: Dataset, rng: np.random.Generator) -> None:
        data = TableDataset.of(data)
        self.factors_ = data.factors
        rows = np.sort(rng.permutation(len(data.values))[:MAX_ROWS])
        values, noise = data.values[rows], data.factors.noise
        self.inputs_ = self._inputs(values, data.posterior.mean[rows]).astype(np.float32)
        penalties = PENALTY * noise / (1 - noise).clip(0.03)
        targets = self.factors_.standardise(values).astype(np.float32)
        self.duals_ = ridge_duals(self._kernel(self.inputs_), targets, penalties)

    def fill(self, values: np.ndarray) -> np.ndarray:
        inputs = self._inputs(values, self.factors_.condition(values).mean)
        return self.factors_.centre + self.factors_.scale * (self._kernel(inputs) @ self.duals_)

    def _inputs(self, values: np.ndarray, guesses: np.ndarray) -> np.ndarray:
        return np.nan_to_num(self.factors_.standardise(np.where(np.isnan(values), guesses, values)))

    def _kernel(self, inputs: np.ndarray) -> np.ndarray:
        """The 1 is for the intercept."""
        return inputs @ self.inputs_.T / inputs.shape[1] + 1


def ridge_duals(gram: np.ndarray, targets: np.ndarray, penalties: np.ndarray) -> np.ndarray:
    """For each column, solve (K + penalty I) a = z on the rows where z is known; 0 elsewhere.

    By conjugate gradients on all columns at once, preconditioned by the system without gaps.
    """
    spectrum, axes = np.linalg.eigh(gram)
    known, inverses = ~np.isnan(targets), 1 / (spectrum.clip(0)[:, None] + penalties)
    residuals, duals = np.nan_to_num(targets), np.zeros_like(targets)
    direction, size = np.zeros_like(targets), np.ones_like(penalties)
    for _ in range(STEPS):
        eased = known * (axes @ (inverses * (axes.T @ residuals)))
        before, size = size, np.einsum("ij,ij->j", residuals, eased)
        direction = eased + size / (before + 1e-30) * direction
        image = known * (gram @ direction) + penalties * direction
        length = size / (np.einsum("ij,ij->j", direction, image) + 1e-30)
        duals += length * direction
        residuals -= length * image
    return duals
