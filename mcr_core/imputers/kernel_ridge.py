"""Kernel ridge regression that tunes itself by closed-form leave-one-out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.spatial.distance import cdist
from scipy.special import softmax

from mcr_core.data.linear import leave_one_out
from mcr_core.imputers.blockwise import BlockImputer, BlockTask
from mcr_core.stacking.simplex import column_grams, shrunk_weights, simplex_weights
from mcr_core.storage.state import stored
from mcr_core.validation.design import MIN_UNITS, effective_number
from mcr_core.validation.distance import compress_tails

PENALTIES = np.logspace(-5, 1.5, 8)
# This is added to every kernel, so that the mean is hardly penalised.
INTERCEPT = 10.0
# The most rows of a kernel matrix, whose memory is quadratic in them.
MAX_ROWS = 4000

# The kernels for each view of the inputs: a distance, and a rate in units of its mean.
PLAIN_KERNELS = (("l1", 1.0),)
WHITENED_KERNELS = (("rbf", 0.03), ("l2", 0.2))
RELEVANCE_KERNELS = (("rbf", 0.1), ("rbf", 1), ("l2", 0.3))


@stored("kernel")
@dataclass(frozen=True)
class Kernel:
    """exp(-rate d) plus a constant, for a distance d between rows that `metric` has stretched."""

    metric: np.ndarray  #: a scale for each input, or a matrix
    distance: str  #: "l1", "l2", or "rbf" for the square of "l2"
    rate: float

    def __call__(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        values = self.around(second)(first)
        return np.add(values, INTERCEPT, out=values)

    def around(self, anchors: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """From rows to their kernel matrix with the anchors, without the constant."""
        exponents = self.distances_to(anchors, factor=-self.rate)

        def matrix(rows: np.ndarray) -> np.ndarray:
            values = exponents(rows)
            return np.exp(values, out=values)

        return matrix

    def distances_to(
        self, anchors: np.ndarray, factor: float = 1
    ) -> Callable[[np.ndarray], np.ndarray]:
        """From rows to their distances from the anchors, times a factor.

        These are the largest arrays of a fit, so each takes as few passes as it can.
        """
        stretched = self._stretched(anchors)
        # A root would magnify the rounding errors of squares near 0.
        lengths = np.vecdot(stretched, stretched) + (1e-8 if self.distance == "l2" else 0)
        terms = np.column_stack([-2 * stretched, lengths, np.ones(len(anchors))]).T

        def distances(rows: np.ndarray) -> np.ndarray:
            places = self._stretched(rows)
            if self.distance == "l1":
                return factor * cdist(places, stretched, "cityblock")
            row_terms = np.column_stack([places, np.ones(len(rows)), np.vecdot(places, places)])
            if self.distance == "rbf":
                return (factor * row_terms) @ terms
            squares = row_terms @ terms
            roots = np.sqrt(np.abs(squares, out=squares), out=squares)
            return np.multiply(roots, factor, out=roots)

        return distances

    def _stretched(self, rows: np.ndarray) -> np.ndarray:
        return rows @ self.metric if self.metric.ndim == 2 else rows * self.metric


@stored("kernel-ridge")
@dataclass(frozen=True)
class KernelModel:
    """A sum of kernel expansions about the same training rows."""

    anchors: np.ndarray  #: (rows, inputs), with their tails compressed
    kernels: list[Kernel]
    coefficients: list[np.ndarray]  #: (rows, outputs) for each kernel

    def predict(self, inputs: np.ndarray, *, chunk_cells: int = 80_000) -> np.ndarray:
        """Rows are taken in chunks, so that their kernel matrices stay in the cache."""
        inputs = compress_tails(inputs)
        predictions = np.tile(self._intercepts, (len(inputs), 1))
        size = max(chunk_cells // len(self.anchors), 32)
        for matrix, coefficients in zip(self._matrices, self.coefficients, strict=True):
            for start in range(0, len(inputs), size):
                rows = slice(start, start + size)
                predictions[rows] += matrix(inputs[rows]) @ coefficients
        return predictions

    @cached_property
    def _matrices(self) -> list[Callable[[np.ndarray], np.ndarray]]:
        return [kernel.around(self.anchors) for kernel in self.kernels]

    @cached_property
    def _intercepts(self) -> np.ndarray:
        return INTERCEPT * np.sum(self.coefficients, axis=(0, 1))


class KernelFit(NamedTuple):
    """One kernel's fit, averaged over the penalties."""

    duals: np.ndarray  #: (rows, outputs)
    residuals: np.ndarray  #: (rows, outputs), by leave-one-out
    penalties: np.ndarray  #: the typical one for each output


class KernelRidgeImputer(BlockImputer):
    """Kernel ridge regression of each block on the other columns.

    It has Gaussian and Laplace kernels on three views of the inputs: as they are, half whitened,
    and scaled by relevance. Each output averages the kernels by their leave-one-out errors. With
    many rows, only the best one or two are kept.
    """

    scalable = True

    def affords(self, task: BlockTask) -> bool:
        n_tuned, n_solved = _affordable_rows(task)
        return n_tuned >= min(len(task.rows), 200) and n_solved >= min(len(task.rows) / 2, 1200)

    def learn_block(self, task: BlockTask, rng: np.random.Generator) -> KernelModel:
        """Tune on some rows. If more are affordable, solve again on those with the best kernels."""
        n_tuned, n_solved = (max(rows, 100) for rows in _affordable_rows(task))
        # With twice the rows that an exact solve affords, the kernel is approximated: on a third
        # as many anchors, from six times as many rows, or from more if there is time for them.
        is_approximate = len(task.rows) > 2 * n_solved
        n_examples = int(n_solved * max(6, 0.4 * task.seconds)) if is_approximate else n_solved
        rows = rng.permutation(task.rows)[:n_examples]
        inputs, targets = task.examples_in(rows, rng)
        groups = _groups_to_leave_out(task, rows[:n_tuned])
        unlabelled = task.all_inputs(MAX_ROWS)
        if len(inputs) <= n_tuned:
            return fit_kernel_ridge(inputs, targets, unlabelled, groups)[0]

        inputs = compress_tails(inputs)
        kernels, fits, weights = _best_kernels(
            inputs[:n_tuned], targets[:n_tuned], unlabelled, groups, max_kernels=2
        )
        penalties = [
            np.exp(np.average(np.log(fit.penalties), weights=weight + 1e-9))
            for fit, weight in zip(fits, weights, strict=True)
        ]
        if is_approximate:
            is_held_out = _held_out_units(task, rows)
            fitted = inputs[~is_held_out], targets[~is_held_out]
            tested = inputs[is_held_out], targets[is_held_out]
            return _approximate_model(kernels, penalties, fitted, tested, n_solved // 3)
        coefficients = [
            solve(kernel, inputs, inputs, targets, penalty) * weight
            for kernel, penalty, weight in zip(kernels, penalties, weights, strict=True)
        ]
        return KernelModel(inputs, kernels, coefficients)

    def predict_block(self, model: KernelModel, filled: np.ndarray, raw: np.ndarray) -> np.ndarray:
        return model.predict(filled)


def fit_kernel_ridge(
    inputs: np.ndarray,
    targets: np.ndarray,
    unlabelled: np.ndarray,
    groups: np.ndarray | None = None,
) -> tuple[KernelModel, np.ndarray]:
    """An exact fit, and its leave-one-out predictions. `unlabelled` has more rows of inputs."""
    anchors = compress_tails(inputs)
    kernels, fits, weights = _best_kernels(anchors, targets, unlabelled, groups)
    duals = np.array([fit.duals for fit in fits]) * weights[:, None]
    residuals = np.array([fit.residuals for fit in fits]) * weights[:, None]
    return KernelModel(anchors, kernels, list(duals)), targets - residuals.sum(axis=0)


def solve(
    kernel: Kernel, anchors: np.ndarray, inputs: np.ndarray, targets: np.ndarray, penalty: float
) -> np.ndarray:
    """The anchors' coefficients: exact if they are the inputs, else by Nystrom's approximation.

    That solves (C'C + penalty K) a = C'z, with K among the anchors and C from inputs to anchors
    (Williams and Seeger, 2001).
    """
    matrix = kernel(anchors, anchors)
    right_side = targets
    if anchors is not inputs:
        matrix *= penalty
        right_side = np.zeros((len(anchors), targets.shape[1]))
        for start in range(0, len(inputs), MAX_ROWS):
            cross = kernel(inputs[start : start + MAX_ROWS], anchors)
            matrix += cross.T @ cross
            right_side += cross.T @ targets[start : start + MAX_ROWS]
        penalty = 1e-14 * matrix.trace()  # just above the rounding errors
    matrix[np.diag_indices_from(matrix)] += penalty
    return cho_solve(cho_factor(matrix.T, overwrite_a=True), right_side)


def _approximate_model(
    kernels: list[Kernel],
    penalties: list[float],
    fitted: tuple[np.ndarray, np.ndarray],
    tested: tuple[np.ndarray, np.ndarray],
    n_anchors: int,
    *,
    min_gain: float = 0.01,
) -> KernelModel:
    """The few rows of the tuning misjudge the kernels' weights, so the `tested` rows choose them.

    Each kernel takes as long to fill with. So the best is used alone, unless the others lower its
    squared error by the share `min_gain`. Both sets of rows are inputs and targets.
    """
    anchors = fitted[0][:n_anchors].copy()
    tested_inputs, tested_targets = tested
    coefficients = [
        solve(kernel, anchors, *fitted, penalty)
        for kernel, penalty in zip(kernels, penalties, strict=True)
    ]
    errors = [
        kernel(tested_inputs, anchors) @ solved - tested_targets
        for kernel, solved in zip(kernels, coefficients, strict=True)
    ]
    gram = column_grams(np.array(errors)).mean(axis=0)
    weights = simplex_weights(gram)
    best = gram.diagonal().argmin()
    if weights @ gram @ weights >= (1 - min_gain) * gram[best, best]:
        return KernelModel(anchors, [kernels[best]], [coefficients[best]])
    weighted = [weight * solved for weight, solved in zip(weights, coefficients, strict=True)]
    return KernelModel(anchors, kernels, weighted)


def _held_out_units(task: BlockTask, rows: np.ndarray, *, n_parts: int = 20) -> np.ndarray:
    """A mask of one of `n_parts` of the rows, in whole groups if there are enough of those."""
    groups = _groups_to_leave_out(task, rows)
    if groups is None or effective_number(groups) < 2 * n_parts:
        groups = np.arange(len(rows))
    return groups % n_parts == 0


def _groups_to_leave_out(task: BlockTask, rows: np.ndarray) -> np.ndarray | None:
    """Tuned on a row whose twin it has seen, a kernel would interpolate. A few groups are too few
    to tune on.
    """
    if task.data.groups is None:
        return None
    groups = np.unique(task.data.groups[rows], return_inverse=True)[1]
    return groups if effective_number(groups) >= MIN_UNITS else None


def _affordable_rows(task: BlockTask) -> tuple[int, int]:
    """The rows for tuning and for the final solve, which get about half of the time each."""
    n_tuned = min(int(500 * task.seconds**0.45), 1000)
    n_solved = int(1500 * task.seconds**0.45 / (1 + task.n_inputs / 200) ** 0.45)
    return n_tuned, int(np.clip(n_solved, n_tuned, MAX_ROWS))


def _best_kernels(
    x: np.ndarray,
    z: np.ndarray,
    unlabelled: np.ndarray,
    groups: np.ndarray | None,
    max_kernels: int | None = None,
) -> tuple[list[Kernel], list[KernelFit], np.ndarray]:
    """The kernels that earn weight, their fits, and their weights of shape (kernels, outputs)."""
    kernels = [
        *scaled_kernels(x, np.ones(x.shape[1]), PLAIN_KERNELS),
        *scaled_kernels(x, _half_whitening(compress_tails(unlabelled)), WHITENED_KERNELS),
        *scaled_kernels(x, _relevance(x, z), RELEVANCE_KERNELS),
    ]
    fits = [_fit_over_penalties(kernel(x, x), z, groups) for kernel in kernels]
    residuals = np.array([fit.residuals for fit in fits])
    weights = _kernel_weights(residuals)
    matters = (weights.mean(axis=1) > 0.05) | (weights.max(axis=1) > 0.5)
    ranked = np.argsort(-weights.mean(axis=1), kind="stable")
    kept = ranked[matters[ranked]][:max_kernels]
    weights = weights[kept] if len(kept) == len(kernels) else _kernel_weights(residuals[kept])
    return [kernels[k] for k in kept], [fits[k] for k in kept], weights


def scaled_kernels(
    x: np.ndarray, metric: np.ndarray, settings: Sequence[tuple[str, float]]
) -> list[Kernel]:
    """A kernel for each setting, whose rate is divided by the mean distance among the rows."""
    sample = x[:100]
    kernels = []
    for distance, rate in settings:
        kernel = Kernel(metric, distance, rate)
        mean_distance = max(kernel.distances_to(sample)(sample).mean(), 1e-3)
        kernels.append(replace(kernel, rate=rate / mean_distance))
    return kernels


def _fit_over_penalties(
    gram: np.ndarray, targets: np.ndarray, groups: np.ndarray | None
) -> KernelFit:
    duals, residuals = leave_one_out(gram, targets, PENALTIES, groups)
    weights = _averaging_weights(residuals)
    return KernelFit(
        duals=np.einsum("pro,po->ro", duals, weights),
        residuals=np.einsum("pro,po->ro", residuals, weights),
        penalties=np.exp(np.log(PENALTIES) @ weights),
    )


def _averaging_weights(residuals: np.ndarray) -> np.ndarray:
    """Pseudo-Bayesian model averaging, from (models, rows, outputs) to (models, outputs).

    A model's weight is its normal likelihood, at the geometric mean of the output's own error and
    that of all outputs.
    """
    n_rows = residuals.shape[1]
    errors = np.einsum("pro,pro->po", residuals, residuals) / n_rows + 1e-300
    log_errors = (np.log(errors) + np.log(errors.mean(axis=1, keepdims=True))) / 2
    return softmax(-0.5 * n_rows * log_errors, axis=0)


def _kernel_weights(
    residuals: np.ndarray, *, shared_rows: int = 100, averaging_rows: int = 200
) -> np.ndarray:
    """Stacking weights, from residuals (kernels, rows, outputs) to (kernels, outputs).

    Few rows cannot choose among so many kernels. So each output's weights are shrunk to those of
    all outputs, worth `shared_rows`, and then to those of model averaging, worth `averaging_rows`.
    """
    n_rows = residuals.shape[1]
    errors = column_grams(residuals)
    shared = simplex_weights(errors.mean(axis=0))
    stacked = shrunk_weights(errors, n_rows, shared, shared_rows).T
    averaged = _averaging_weights(residuals)
    return np.average([stacked, averaged], axis=0, weights=[n_rows, averaging_rows])


def _half_whitening(rows: np.ndarray) -> np.ndarray:
    """A matrix that lifts the directions in which correlated inputs vary little."""
    spectrum, axes = np.linalg.eigh(np.atleast_2d(np.cov(rows.T)))
    return axes * (spectrum.clip(0) + 0.01) ** -0.25


def _relevance(x: np.ndarray, z: np.ndarray, *, max_components: int = 12) -> np.ndarray:
    """The root mean square gradient, in each input, of a first fit with a Laplace kernel.

    To save time, only the fit's leading principal components are differentiated.
    """
    [kernel] = scaled_kernels(x, np.ones(x.shape[1]), [("l2", 0.5)])
    distances = kernel.distances_to(x)(x)
    gram = np.exp(-kernel.rate * distances) + INTERCEPT
    duals = _likeliest_duals(gram, z)
    fitted = gram @ duals
    components = np.linalg.eigh(fitted.T @ fitted).eigenvectors.T[-max_components:]
    slopes = np.where(distances > 1e-3, (gram - INTERCEPT) / distances, 0)
    squares = np.zeros(x.shape[1])
    for coefficients in (duals @ components.T).T:
        gradients = slopes @ (coefficients[:, None] * x) - (slopes @ coefficients)[:, None] * x
        squares += (gradients**2).sum(axis=0)
    return np.sqrt(squares / max(squares.max(), 1e-300))


def _likeliest_duals(
    gram: np.ndarray, targets: np.ndarray, *, penalties: Sequence[float] = (0.005, 0.1)
) -> np.ndarray:
    """At the penalty with the highest marginal likelihood (Rasmussen and Williams, 2006).

    That takes one Cholesky factor each, a small part of the time of leave-one-out.
    """
    fits = []
    for penalty in penalties:
        factor = cho_factor(gram + penalty * np.eye(len(gram)), check_finite=False)
        duals = cho_solve(factor, targets, check_finite=False)
        log_variance = np.log(np.vdot(targets, duals) + 1e-300)
        fits.append((log_variance + 2 * np.log(factor[0].diagonal()).mean(), duals))
    return min(fits, key=lambda fit: fit[0])[1]
