"""Ridge regression of each column on all columns, in the dual form that suits few rows."""

import numpy as np

from mcr_core import ArrayImputer, Dataset
from mcr_tabular.factors.dataset import TableDataset

#: At most this many rows are learned from, since the time grows with their cube.
MAX_ROWS = 2000
#: A column's penalty is this times its ratio of noise to signal,
PENALTY = 0.3
#: where the signal is taken to be at least this share of its variance.
MIN_SIGNAL = 0.03


class DualRidgeImputer(ArrayImputer):
    """Ridge regression on all the other columns, for a wide table.

    It sees what a few factors miss: many weak ones, or a row's replicates. Each column is learned
    from the rows that have it, with low-rank fills in the inputs.
    """

    domains = ("table", "wide")

    def learn(self, data: Dataset, rng: np.random.Generator) -> None:
        data = TableDataset.of(data)
        self.factors_ = data.factors
        rows = np.sort(rng.permutation(len(data.values))[:MAX_ROWS])
        values = data.values[rows]
        self.inputs_ = self._inputs(values, data.posterior.mean[rows]).astype(np.float32)
        noise = data.factors.noise
        penalties = PENALTY * noise / (1 - noise).clip(MIN_SIGNAL)
        targets = self.factors_.standardise(values).astype(np.float32)
        self.duals_ = ridge_duals(self._kernel(self.inputs_), targets, penalties)

    def fill(self, values: np.ndarray) -> np.ndarray:
        inputs = self._inputs(values, self.factors_.condition(values).mean)
        return self.factors_.centre + self.factors_.scale * (self._kernel(inputs) @ self.duals_)

    def _inputs(self, values: np.ndarray, guesses: np.ndarray) -> np.ndarray:
        filled = np.where(np.isnan(values), guesses, values)
        return np.nan_to_num(self.factors_.standardise(filled))

    def _kernel(self, inputs: np.ndarray) -> np.ndarray:
        """The linear kernel with the training rows. The 1 is for the intercept."""
        return inputs @ self.inputs_.T / inputs.shape[1] + 1


def ridge_duals(
    gram: np.ndarray, targets: np.ndarray, penalties: np.ndarray, *, n_steps: int = 8
) -> np.ndarray:
    """For each column z of the targets, solve (K + penalty I) a = z on the rows where z is known.

    It runs conjugate gradients (Hestenes and Stiefel, 1952) on all columns at once, preconditioned
    by the system without gaps. The result has the targets' shape, and is 0 in their gaps.
    """
    spectrum, axes = np.linalg.eigh(gram)
    inverse_spectra = 1 / (spectrum.clip(0)[:, None] + penalties)
    is_known = ~np.isnan(targets)
    residuals = np.nan_to_num(targets)
    duals = np.zeros_like(targets)
    direction = np.zeros_like(targets)
    previous_norm = np.ones_like(penalties)
    for _ in range(n_steps):
        preconditioned = is_known * (axes @ (inverse_spectra * (axes.T @ residuals)))
        norm = np.einsum("ij,ij->j", residuals, preconditioned)
        direction = preconditioned + norm / (previous_norm + 1e-30) * direction
        image = is_known * (gram @ direction) + penalties * direction
        length = norm / (np.einsum("ij,ij->j", direction, image) + 1e-30)
        duals += length * direction
        residuals -= length * image
        previous_norm = norm
    return duals
