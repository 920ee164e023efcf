"""Kernel ridge regression that tunes itself by closed-form leave-one-out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.spatial.distance import cdist, pdist, squareform
from scipy.special import softmax

from mcr_core.data.linear import leave_one_out
from mcr_core.imputers.blockwise import BlockImputer, BlockTask
from mcr_core.stacking.simplex import column_grams, shrunk_weights, simplex_weights
from mcr_core.storage.state import stored

PENALTIES = np.logspace(-5, 1.5, 12)
INTERCEPT = 10.0  # added to every kernel, so that the mean is hardly penalised
MAX_ROWS, REFITTED_KERNELS = 4000, 4
CHUNK_ROWS = 128  # at a time, so that their kernel matrices stay in the cache
# With twice the rows that an exact solve affords, the kernel is approximated: on a third as many
# anchors, from six times as many rows, or from more if there is time for them.
NYSTROM_FROM, NYSTROM_ANCHORS, NYSTROM_ROWS, NYSTROM_GROWTH = 2, 1 / 3, 6, 0.4
SHARED_ROWS = 100  # what the weights shared by all outputs are worth against one output's own
# Few rows cannot choose among so many settings, so those are averaged by their errors instead.
CONFIDENCE, AVERAGED_ROWS = 0.5, 200
# For each view of the inputs: distances, and rates in units of the mean distance.
PLAIN = (("rbf", 0.03), ("rbf", 0.2), ("rbf", 1), ("l1", 0.2), ("l1", 1.5))
WHITENED = (("rbf", 0.03), ("rbf", 0.3), ("l2", 0.2))
RELEVANT = (("rbf", 0.1), ("rbf", 1), ("l1", 0.5), ("l2", 0.3))


@stored("kernel")
@dataclass(frozen=True)
class Kernel:
    """exp(-rate d), for a distance d between rows that `metric` has stretched."""

    metric: np.ndarray  #: a scale for each input, or a matrix
    distance: str
    rate: float

    def distances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        a, b = (
            x @ self.metric if self.metric.ndim == 2 else x * self.metric for x in (first, second)
        )
        if self.distance == "l1":
            return (
                squareform(pdist(a, "cityblock")) if first is second else cdist(a, b, "cityblock")
            )
        # In place from here on: these are the largest arrays of a fit.
        squares = -2 * a @ b.T
        squares += (a**2).sum(axis=1)[:, None]
        squares += (b**2).sum(axis=1) + 1e-8 * (self.distance == "l2")
        np.abs(squares, out=squares)
        return squares if self.distance == "rbf" else np.sqrt(squares, out=squares)

    def __call__(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return self.of(distances := self.distances(first, second), out=distances)

    def of(self, distances: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        values = np.multiply(distances, -self.rate, out=out)
        return np.add(np.exp(values, out=values), INTERCEPT, out=values)


def grams(kernels: Sequence[Kernel], first: np.ndarray, second: np.ndarray) -> Iterator[np.ndarray]:
    """Each kernel's matrix. Those that differ only in their rate share their distances."""
    found: dict[tuple[str, bytes], np.ndarray] = {}
    for kernel in kernels:
        if (key := (kernel.distance, kernel.metric.tobytes())) not in found:
            found[key] = kernel.distances(first, second)
        yield kernel.of(found[key])


@stored("kernel-ridge")
@dataclass(frozen=True)
class KernelModel:
    anchors: np.ndarray
    kernels: list[Kernel]
    coefficients: list[np.ndarray]

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        chunks = np.split(soften(inputs), range(CHUNK_ROWS, len(inputs), CHUNK_ROWS))
        matrices = (grams(self.kernels, chunk, self.anchors) for chunk in chunks)
        return np.vstack([sum(map(np.matmul, own, self.coefficients)) for own in matrices])


class KernelRidgeImputer(BlockImputer):
    """Gaussian and Laplace kernels on three views of the inputs: as they are, half whitened, and
    scaled by relevance. Each output averages the kernels by their leave-one-out errors.
    """

    scalable = True

    def affords(self, task: BlockTask) -> bool:
        tuning, fitting = _affordable_rows(task)
        return tuning >= min(len(task.rows), 200) and fitting >= min(len(task.rows) / 2, 1200)

    def learn_block(self, task: BlockTask, rng: np.random.Generator) -> KernelModel:
        """Tune on some rows; if more are affordable, solve again on those with the best kernels."""
        tuning, fitting = (max(rows, 100) for rows in _affordable_rows(task))
        approximate = len(task.rows) > NYSTROM_FROM * fitting
        times = max(NYSTROM_ROWS, NYSTROM_GROWTH * task.seconds) if approximate else 1
        inputs, targets = task.examples(int(fitting * times), rng)
        others = task.all_inputs(MAX_ROWS)
        if len(inputs) <= tuning:
            return tuned_model(inputs, targets, others)[0]
        inputs = soften(inputs)
        anchors = inputs[: int(fitting * NYSTROM_ANCHORS)].copy() if approximate else inputs
        fits = _tuned_kernels(inputs[:tuning], targets[:tuning], others, REFITTED_KERNELS)
        coefficients = []
        for kernel, (_, _, penalties), weight in fits:
            penalty = np.exp(np.average(np.log(penalties), weights=weight + 1e-9))
            coefficients.append(solve(kernel, anchors, inputs, targets, penalty) * weight)
        return KernelModel(anchors, [kernel for kernel, *_ in fits], coefficients)

    def predict_block(self, model: KernelModel, filled: np.ndarray, raw: np.ndarray) -> np.ndarray:
        return model.predict(filled)


def tuned_model(
    inputs: np.ndarray, targets: np.ndarray, others: np.ndarray
) -> tuple[KernelModel, np.ndarray]:
    """An exact fit, and its leave-one-out guesses. `others` are more inputs, with no targets."""
    kernels, fits, weights = zip(*_tuned_kernels(x := soften(inputs), targets, others), strict=True)
    duals, residuals = (
        np.array([fit[part] for fit in fits]) * np.array(weights)[:, None] for part in (0, 1)
    )
    return KernelModel(x, list(kernels), list(duals)), targets - residuals.sum(axis=0)


def _tuned_kernels(
    x: np.ndarray, z: np.ndarray, others: np.ndarray, limit: int | None = None
) -> list[tuple[Kernel, tuple[np.ndarray, ...], np.ndarray]]:
    """The kernels that count, each with what `tuned` gives and its weight for each output."""
    kernels = [
        *_kernels(x, np.ones(x.shape[1]), PLAIN),
        *_kernels(x, _half_whitening(soften(others)), WHITENED),
        *_kernels(x, _relevance(x, z), RELEVANT),
    ]
    fits = [tuned(gram, z) for gram in grams(kernels, x, x)]
    weights = _weights(residuals := np.array([fit[1] for fit in fits]))
    ranked = np.argsort(-weights.mean(axis=1), kind="stable")
    used = ranked[((weights.mean(axis=1) > 0.02) | (weights.max(axis=1) > 0.5))[ranked]][:limit]
    weights = _weights(residuals[used])
    return [(kernels[at], fits[at], weight) for at, weight in zip(used, weights, strict=True)]


def solve(
    kernel: Kernel, anchors: np.ndarray, inputs: np.ndarray, targets: np.ndarray, penalty: float
) -> np.ndarray:
    """The anchors' coefficients: exact if they are the inputs, else Nystrom's approximation.

    That solves (C'C + penalty K) a = C'z, with K among the anchors and C from inputs to anchors.
    """
    matrix = kernel(anchors, anchors)
    if anchors is not inputs:
        matrix *= penalty
        right = np.zeros((len(anchors), targets.shape[1]))
        for start in range(0, len(inputs), MAX_ROWS):
            cross = kernel(inputs[start : start + MAX_ROWS], anchors)
            matrix += cross.T @ cross
            right += cross.T @ targets[start : start + MAX_ROWS]
        targets, penalty = right, 1e-14 * matrix.trace()  # just above the rounding errors
    matrix[np.diag_indices_from(matrix)] += penalty
    return cho_solve(cho_factor(matrix.T, overwrite_a=True), targets)


def tuned(gram: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Dual coefficients, leave-one-out residuals and the typical penalty of each output."""
    duals, residuals = leave_one_out(gram, targets, PENALTIES)
    odds = _odds(residuals)
    duals, residuals = (np.einsum("pro,po->ro", each, odds) for each in (duals, residuals))
    return duals, residuals, np.exp(np.log(PENALTIES) @ odds)


def _odds(residuals: np.ndarray) -> np.ndarray:
    """(settings, outputs), by pseudo-Bayesian model averaging. Outputs borrow from each other."""
    errors = np.einsum("pro,pro->po", residuals, residuals) / residuals.shape[1] + 1e-300
    scores = (np.log(errors) + np.log(errors.mean(axis=1, keepdims=True))) / 2
    return softmax(-CONFIDENCE * residuals.shape[1] * scores, axis=0)


def _weights(residuals: np.ndarray) -> np.ndarray:
    errors, rows = column_grams(residuals), residuals.shape[1]
    shared = simplex_weights(errors.mean(axis=0))
    stacked = shrunk_weights(errors, rows, shared, SHARED_ROWS).T
    return np.average([stacked, _odds(residuals)], axis=0, weights=[rows, AVERAGED_ROWS])


def _affordable_rows(task: BlockTask) -> tuple[int, int]:
    """For tuning and for the final solve, which get about half of the time each."""
    tuning = min(int(500 * task.seconds**0.45), 1000)
    fitting = int(1500 * task.seconds**0.45 / (1 + task.n_inputs / 200) ** 0.45)
    return tuning, int(np.clip(fitting, tuning, MAX_ROWS))


def soften(inputs: np.ndarray) -> np.ndarray:
    """Compress long tails, which would otherwise decide every distance."""
    return 2 * np.arcsinh(inputs / 2)


def _kernels(
    x: np.ndarray, metric: np.ndarray, shapes: Sequence[tuple[str, float]]
) -> list[Kernel]:
    kernels = [Kernel(metric, distance, rate) for distance, rate in shapes]
    few = x[:100]
    return [replace(k, rate=k.rate / max(k.distances(few, few).mean(), 1e-3)) for k in kernels]


def _half_whitening(rows: np.ndarray) -> np.ndarray:
    """Lift the quiet directions of correlated inputs. The incomplete rows help to find them."""
    spectrum, axes = np.linalg.eigh(np.atleast_2d(np.cov(rows.T)))
    return axes * (spectrum.clip(0) + 0.01) ** -0.25


def _relevance(x: np.ndarray, z: np.ndarray) -> np.ndarray:
    """The root mean square gradient, in each input, of a first fit with a Laplace kernel."""
    [kernel] = _kernels(x, np.ones(x.shape[1]), [("l2", 0.5)])
    gram = kernel.of(distances := kernel.distances(x, x))
    dual = tuned(gram, z)[0]
    dual = dual @ np.linalg.svd(gram @ dual, full_matrices=False)[2][:12].T
    pull = np.where(distances > 1e-3, (gram - INTERCEPT) / distances, 0)
    squares = sum(
        ((pull @ (c[:, None] * x) - (pull @ c)[:, None] * x) ** 2).sum(axis=0) for c in dual.T
    )
    return np.sqrt(squares / max(np.max(squares), 1e-300))
