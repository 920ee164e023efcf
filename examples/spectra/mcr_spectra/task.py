import numpy as np

from mcr_core import Candidate, Dataset, HeldOut, Imputer, Task, fill_matrix, fit_matrix


class DeadChannels(Task):
    """Each spectrum loses the channels that some other one lacks."""

    n_folds = 3

    def __init__(self, values: np.ndarray, rng: np.random.Generator) -> None:
        self.values, self.seed, gaps = values, int(rng.integers(2**31)), np.isnan(values)
        patterns = gaps[gaps.any(axis=1)] if gaps.any() else np.eye(gaps.shape[1], dtype=bool)
        self.hidden = rng.choice(patterns, len(values)) & ~gaps
        self.folds = rng.permutation(len(values)) % self.n_folds
        spectrum, channel = np.nonzero(self.hidden)
        mean = np.nanmean(values, axis=0)[channel]
        self.held_out = HeldOut(values[self.hidden], mean, unit=spectrum, fold=self.folds[spectrum])

    def fit(self, candidate: Candidate, fold: int | None) -> Imputer:
        rng = np.random.default_rng(self.seed)
        data = Dataset.prepare(self.values[self.folds != fold], (), None, rng)
        return fit_matrix(candidate.estimator, data, self.seed)

    def predict(self, models: list[Imputer], fold: int) -> np.ndarray:
        hidden = self.hidden[self.folds == fold]
        shown = np.where(hidden, np.nan, self.values[self.folds == fold])
        return np.column_stack([fill_matrix(model, shown)[hidden] for model in models])
