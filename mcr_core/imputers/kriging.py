"""Universal kriging: a linear trend, with a kernel for what is left of it near the known rows.

Far from the data the kernel fades and the trend remains, so these models extrapolate gently. Their
settings are fixed, since leave-one-out would tune them for rows like the known ones.
"""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve

from mcr_core.data.dataset import Dataset
from mcr_core.imputers.blockwise import BlockImputer, BlockTask
from mcr_core.imputers.kernel_ridge import Kernel, KernelModel, scaled_kernels
from mcr_core.storage.state import stored
from mcr_core.validation.distance import compress_tails


@stored("kriging")
@dataclass(frozen=True)
class KrigingModel:
    """A trend about the mean of the training rows, plus a kernel expansion."""

    centre: np.ndarray
    slopes: np.ndarray  #: (inputs, outputs)
    local: KernelModel
    compressed: bool  #: whether the trend is linear in the inputs with their tails compressed

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        terms = compress_tails(inputs) if self.compressed else inputs
        return (terms - self.centre) @ self.slopes + self.local.predict(inputs)


class _TrendAndKernel(BlockImputer):
    """A blend tries these only where the gaps are unlike the known rows."""

    def suits(self, data: Dataset) -> bool:
        return data.shifted and super().suits(data)

    def affords(self, task: BlockTask) -> bool:
        return _affordable_rows(task) >= min(len(task.rows), 100)

    def learn_block(self, task: BlockTask, rng: np.random.Generator) -> KrigingModel:
        inputs, targets = task.examples(max(_affordable_rows(task), 100), rng)
        anchors = compress_tails(inputs)
        [laplace] = scaled_kernels(anchors, np.ones(task.n_inputs), [("l2", 1.0)])
        return self._solve(inputs, anchors, targets, laplace)

    def predict_block(self, model: KrigingModel, filled: np.ndarray, raw: np.ndarray) -> np.ndarray:
        return model.predict(filled)

    @abstractmethod
    def _solve(
        self, inputs: np.ndarray, anchors: np.ndarray, targets: np.ndarray, kernel: Kernel
    ) -> KrigingModel: ...


class KrigingImputer(_TrendAndKernel):
    """Trend and kernel are fitted together (Matheron, 1969), as equal shares of the variance.

    The kernel takes up what whole neighbourhoods share, so the slopes follow local differences.
    """

    #: The variance of the noise, as a share of the kernel's.
    NUGGET = 0.1

    def _solve(
        self, inputs: np.ndarray, anchors: np.ndarray, targets: np.ndarray, kernel: Kernel
    ) -> KrigingModel:
        centre = inputs.mean(axis=0)
        centred = inputs - centre
        projection = centred.T / (centred.var(axis=0).sum() + 1e-12)
        gram = centred @ projection + kernel(anchors, anchors)
        duals = _solve_with_ridge(gram, targets, self.NUGGET)
        local = KernelModel(anchors, [kernel], [duals])
        return KrigingModel(centre, projection @ duals, local, compressed=False)


class ShrunkTrendImputer(_TrendAndKernel):
    """A heavily shrunk ridge regression comes first, and the kernel is fitted to its residuals.

    The penalty halves the slope of a lone input, and leaves little of any slope along a direction
    in which the known rows hardly vary.
    """

    NUGGET = 0.3

    def _solve(
        self, inputs: np.ndarray, anchors: np.ndarray, targets: np.ndarray, kernel: Kernel
    ) -> KrigingModel:
        centre = anchors.mean(axis=0)
        centred = anchors - centre
        penalty = len(centred) * centred.var(axis=0).mean() + 1e-12
        slopes = _solve_with_ridge(centred.T @ centred, centred.T @ targets, penalty)
        residuals = targets - centred @ slopes
        duals = _solve_with_ridge(kernel(anchors, anchors), residuals, self.NUGGET)
        local = KernelModel(anchors, [kernel], [duals])
        return KrigingModel(centre, slopes, local, compressed=True)


def _solve_with_ridge(matrix: np.ndarray, right_side: np.ndarray, ridge: float) -> np.ndarray:
    return solve(matrix + ridge * np.eye(len(matrix)), right_side, assume_a="pos")


def _affordable_rows(task: BlockTask, *, max_rows: int = 1500) -> int:
    """One solve takes a small part of the block's time."""
    return min(int(1000 * (task.seconds / (1 + task.n_inputs / 200)) ** 0.45), max_rows)
