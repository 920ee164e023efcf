import numpy as np

from mcr_core import ArrayImputer, Dataset, Intervals, StackingImputer, create, fill_matrix
from mcr_spectra.task import DeadChannels


class SpectraImputer(ArrayImputer, StackingImputer):
    """Fills the dead channels of spectra, one a row."""

    domain = "spectra"

    def learn(self, data: Dataset, rng: np.random.Generator) -> None:
        task = DeadChannels(data.values, rng)
        candidates = self.named_candidates({"regression": create("imputer", "core:regression")})
        stack = self.stack(task, candidates)
        self.models_, self.report_ = list(stack.models.values()), stack.report
        self.weights_ = stack.model_weights[0]
        residuals = task.held_out.truth - stack.fills
        self.intervals_ = Intervals.fit(task.held_out, residuals, features=stack.fills[:, None])

    def fill(self, values: np.ndarray) -> np.ndarray:
        return np.dstack([fill_matrix(model, values) for model in self.models_]) @ self.weights_

    def predict_interval(self, X: np.ndarray, coverage: float = 0.9) -> tuple[np.ndarray, ...]:
        """Limits that widen where fills of that height proved less sure."""
        self.check_request(coverage=coverage)
        filled, gaps, half = self.transform(X), np.isnan(X), np.zeros(np.shape(X))
        half[gaps] = self.intervals_.half_widths(filled[gaps][:, None], coverage)
        return filled - half, filled + half
