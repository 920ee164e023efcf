"""Interpolation in time by a Gaussian process, whose covariance is fitted to the variogram."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from mcr_core import stored

TERMS, SHORTLIST, MIN_GAIN, LONG_LAGS = 5, 3, 0.05, 16
JITTER, MIN_NOISE = 1e-7, 0.03  # with no noise at all, smooth shapes overshoot in long gaps
MIN_PAIRS, MAX_CELLS = 8, 60_000
#: A Matérn kernel times a cosine: its rate, the frequency, and its derivatives (0 to 2).
SHAPES = np.array(
    [
        (0, 0, 0),
        *(
            (1 / scale, 0, smooth)
            for smooth in (0, 1, 2)
            for scale in np.geomspace(0.5, 30_000, 17)
        ),
    ]
)
#: With damped oscillations, which need more lags to be told apart.
WAVES = np.array(
    [
        *SHAPES,
        *((1 / (n * p), 2 * np.pi / p, 2) for n in (0.2, 1.5) for p in np.geomspace(2.5, 250, 48)),
    ]
)


def correlation(shapes: np.ndarray, lags: np.ndarray) -> np.ndarray:
    rate, frequency, smooth = np.moveaxis(shapes, -1, 0)
    reach = rate * lags
    decay = (1 + reach * ((smooth > 0) + (smooth > 1) / 3 * reach)) * np.exp(-reach)
    return decay * np.cos(frequency * lags) if frequency.any() else decay


@stored("sensor-covariances")
@dataclass(frozen=True)
class Covariances:
    """For each of several signals, white noise plus a few shapes. The variances sum to 1."""

    shapes: np.ndarray  #: (signals, terms, 3)
    weights: np.ndarray  #: (signals, terms)

    @classmethod
    def white(cls, count: int) -> "Covariances":
        return cls(np.zeros((count, TERMS, 3)), np.zeros((count, TERMS)))

    @classmethod
    def fit(
        cls, signals: np.ndarray, steps: np.ndarray, series: np.ndarray, waves: bool = True
    ) -> "Covariances":
        """From columns of mean about 0, with NaN for gaps, by non-negative least squares."""
        fitted = cls.white(signals.shape[1])
        shapes, short_lags = (WAVES, 32) if waves else (SHAPES, 6)
        design, variograms, counts = _variograms(signals, steps, series, shapes, short_lags)
        for index, (variogram, count) in enumerate(zip(variograms.T, counts.T, strict=True)):
            used = (count >= MIN_PAIRS) & (variogram > 0)
            if used.sum() < 3:
                continue
            # Errors are relative, since the small values at short lags matter most.
            ranks = np.arange(1, used.sum() + 1).clip(max=short_lags)
            trust = np.sqrt(count[used] / ranks) / np.maximum.accumulate(variogram[used])
            kept, weights = _select(design[used] * trust[:, None], variogram[used] * trust)
            weights[0] = max(weights[0], MIN_NOISE * variogram[used][0])
            fitted.shapes[index, : len(kept)] = shapes[np.array(kept, int) - 1]
            fitted.weights[index, : len(kept)] = weights[1:] / weights.sum()
        return fitted

    def take(self, signals: np.ndarray) -> "Covariances":
        return Covariances(self.shapes[signals], self.weights[signals])

    def at(self, lags: np.ndarray) -> np.ndarray:
        """Each signal's covariance, without the noise, at its own lags (signals, ...)."""
        flat = np.abs(lags).reshape(len(lags), -1)
        total = np.zeros(flat.shape)
        for term in range(self.weights.shape[1]):
            used = self.weights[:, term] > 0
            shape = correlation(self.shapes[used, term, None], flat[used])
            total[used] += self.weights[used, term, None] * shape
        return total.reshape(lags.shape)

    def duals(self, times: np.ndarray, readings: np.ndarray, extra_noise: np.ndarray) -> np.ndarray:
        """inv(K + noise) readings, for `times` (signals, k) and `readings` (signals, k, versions).

        `extra_noise` is each reading's own. The estimate at t is `at(t - times)` times this.
        """
        gram = self.at(times[:, :, None] - times[:, None, :])
        noise = (1 - self.weights.sum(axis=1, keepdims=True)).clip(0) + JITTER + extra_noise
        diagonal = np.arange(times.shape[1])
        gram[:, diagonal, diagonal] += noise
        return np.linalg.solve(gram, readings)


def _select(system: np.ndarray, target: np.ndarray) -> tuple[list[int], np.ndarray]:
    """Add shapes to the noise one at a time, while they pay. Fitted all at once, they would
    follow the variogram's chance ripples, and ring in the gaps.
    """

    def solve(shapes: list[int]) -> tuple[float, list[int], np.ndarray]:
        weights, misfit = nnls(system[:, [0, *shapes]], target, maxiter=1000)
        return misfit, shapes, weights

    misfit, kept, weights = solve([])
    while len(kept) < TERMS:
        basis = np.linalg.qr(system[:, [0, *kept] if kept else []])[0]
        novel = system - basis @ (basis.T @ system)
        sizes = np.linalg.norm(novel, axis=0) + 1e-6 * np.linalg.norm(system, axis=0)
        promise = target @ novel / sizes
        promise[[0, *kept]] = -np.inf
        best = min(solve([*kept, shape]) for shape in np.argsort(-promise)[:SHORTLIST].tolist())
        if best[0] >= (1 - MIN_GAIN) * misfit:
            break
        misfit, kept, weights = best
    return kept, weights


def _variograms(
    signals: np.ndarray, steps: np.ndarray, series: np.ndarray, shapes: np.ndarray, short_lags: int
) -> tuple[np.ndarray, ...]:
    """Half the mean squared difference between rows k apart: that of each shape (noise first),
    that of each signal, and the pairs counted. The last entry is for unrelated rows.
    """
    n = len(signals)
    rows = np.random.default_rng(0).permutation(n)[: max(MAX_CELLS // signals.shape[1], 500)]
    longer = np.geomspace(short_lags, max(n // 4, short_lags), LONG_LAGS).astype(int)
    lags = np.union1d(np.arange(short_lags) + 1, longer)
    design, squares = [], []
    for lag in lags:
        first = rows[rows < n - lag]
        if len(first := first[series[first] == series[first + lag]]):
            # Times may be uneven, so a shape is averaged over the lags that these pairs have.
            apart = np.sort(steps[first + lag] - steps[first])[:: -(-len(first) // 16)]
            design.append([1, *1 - correlation(shapes[:, None], apart).mean(axis=1)])
            squares.append(_mean_square((signals[first + lag] - signals[first]) / np.sqrt(2)))
    design.append([1] * (1 + len(shapes)))
    squares.append(_mean_square(signals))
    return np.array(design), *np.array(squares).transpose(1, 0, 2)


def _mean_square(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    count = (~np.isnan(values)).sum(axis=0)
    return np.nansum(values**2, axis=0) / np.maximum(count, 1), count
