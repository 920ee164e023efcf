"""Interpolation in time by a Gaussian process, whose covariance is fitted to the variogram.

This is simple kriging, with the variogram fitted by weighted least squares (Cressie, 1993).
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from mcr_core import stored

#: The most shapes in one signal's covariance.
MAX_TERMS = 5
#: It is added to the noise, so that every system can be solved.
JITTER = 1e-7

#: A shape is a Matérn kernel times a cosine. Each row has the rate of decay, the angular frequency,
#: and the number of derivatives (0 to 2). The first shape is a constant.
DECAYS = np.array(
    [(0, 0, 0)]
    + [(1 / scale, 0, order) for order in (0, 1, 2) for scale in np.geomspace(0.5, 30_000, 17)]
)
#: These oscillate, and fade over a fifth of their period or over one and a half periods.
OSCILLATIONS = np.array(
    [
        (1 / (n_cycles * period), 2 * np.pi / period, 2)
        for n_cycles in (0.2, 1.5)
        for period in np.geomspace(2.5, 250, 48)
    ]
)


def correlation(shapes: np.ndarray, lags: np.ndarray) -> np.ndarray:
    """Of shapes (..., 3) at lags from 0 up. The two are broadcast together."""
    rate, frequency, order = np.moveaxis(shapes, -1, 0)
    distance = rate * lags
    decay = (1 + distance * ((order > 0) + (order > 1) / 3 * distance)) * np.exp(-distance)
    return decay * np.cos(frequency * lags) if frequency.any() else decay


@stored("sensor-covariances")
@dataclass(frozen=True)
class Covariances:
    """For each of several signals, white noise plus a few shapes. The variances sum to 1."""

    shapes: np.ndarray  #: (signals, terms, 3)
    weights: np.ndarray  #: (signals, terms): the variance of each shape; the rest is noise

    @classmethod
    def white(cls, n_signals: int) -> "Covariances":
        return cls(np.zeros((n_signals, MAX_TERMS, 3)), np.zeros((n_signals, MAX_TERMS)))

    @classmethod
    def fit(
        cls,
        signals: np.ndarray,
        steps: np.ndarray,
        series: np.ndarray,
        *,
        oscillations: bool = True,
        min_pairs: int = 8,
        min_noise: float = 0.03,
    ) -> "Covariances":
        """Fit each signal's variogram by non-negative least squares.

        Parameters
        ----------
        signals : array of shape (rows, signals)
            Of mean about 0, with NaN for gaps.
        steps, series : array of shape (rows,)
            As in `Recording`.
        oscillations : bool
            Try those shapes too. Telling them apart takes more lags.
        min_pairs : int
            A lag with fewer pairs of readings is not used.
        min_noise : float
            As a share of the variogram at its first lag. With no noise at all, smooth shapes
            overshoot in long gaps.
        """
        shapes = np.vstack([DECAYS, OSCILLATIONS]) if oscillations else DECAYS
        n_short_lags = 32 if oscillations else 6
        design, variograms, counts = _variograms(signals, steps, series, shapes, n_short_lags)
        fitted = cls.white(signals.shape[1])
        for signal, (variogram, n_pairs) in enumerate(zip(variograms.T, counts.T, strict=True)):
            used = (n_pairs >= min_pairs) & (variogram > 0)
            if used.sum() < 3:
                continue
            # Errors are relative, since the small values at short lags matter most.
            ranks = np.arange(1, used.sum() + 1).clip(max=n_short_lags)
            factors = np.sqrt(n_pairs[used] / ranks) / np.maximum.accumulate(variogram[used])
            _, columns, weights = _select(
                design[used] * factors[:, None], variogram[used] * factors
            )
            weights[0] = max(weights[0], min_noise * variogram[used][0])
            fitted.shapes[signal, : len(columns)] = shapes[np.array(columns, int) - 1]
            fitted.weights[signal, : len(columns)] = weights[1:] / weights.sum()
        return fitted

    def take(self, signals: np.ndarray) -> "Covariances":
        return Covariances(self.shapes[signals], self.weights[signals])

    def at(self, lags: np.ndarray) -> np.ndarray:
        """Each signal's covariance, without its noise, at lags of the shape (signals, ...)."""
        flat = np.abs(lags).reshape(len(lags), -1)
        total = np.zeros(flat.shape)
        for term in range(self.weights.shape[1]):
            used = self.weights[:, term] > 0
            shape = correlation(self.shapes[used, term, None], flat[used])
            total[used] += self.weights[used, term, None] * shape
        return total.reshape(lags.shape)

    def duals(self, times: np.ndarray, readings: np.ndarray, extra_noise: np.ndarray) -> np.ndarray:
        """The dual weights inv(K + noise) @ readings. `at(t - times)` times these estimates at t.

        `times` and the `extra_noise` of each reading have the shape (signals, k). `readings` and
        the result have the shape (signals, k, versions).
        """
        gram = self.at(times[:, :, None] - times[:, None, :])
        noise = (1 - self.weights.sum(axis=1, keepdims=True)).clip(0) + JITTER + extra_noise
        diagonal = np.arange(times.shape[1])
        gram[:, diagonal, diagonal] += noise
        return np.linalg.solve(gram, readings)


class _Selection(NamedTuple):
    misfit: float
    columns: list[int]  #: of the chosen shapes in the design, whose column 0 is the noise
    weights: np.ndarray  #: of the noise, then of those shapes


def _select(
    design: np.ndarray, target: np.ndarray, *, n_tried: int = 3, min_gain: float = 0.05
) -> _Selection:
    """Forward selection: add shapes to the noise while each lowers the misfit by `min_gain`.

    Fitted all at once, they would follow the variogram's chance ripples, and ring in the gaps.
    """

    def solve(columns: list[int]) -> _Selection:
        weights, misfit = nnls(design[:, [0, *columns]], target, maxiter=1000)
        return _Selection(misfit, columns, weights)

    chosen = solve([])
    while len(chosen.columns) < MAX_TERMS:
        # Only the shapes whose new part is most like the target are tried.
        basis, _ = np.linalg.qr(design[:, [0, *chosen.columns] if chosen.columns else []])
        novel = design - basis @ (basis.T @ design)
        sizes = np.linalg.norm(novel, axis=0) + 1e-6 * np.linalg.norm(design, axis=0)
        promise = target @ novel / sizes
        promise[[0, *chosen.columns]] = -np.inf
        tried = np.argsort(-promise)[:n_tried].tolist()
        best = min(solve([*chosen.columns, column]) for column in tried)
        if best.misfit >= (1 - min_gain) * chosen.misfit:
            break
        chosen = best
    return chosen


def _variograms(
    signals: np.ndarray,
    steps: np.ndarray,
    series: np.ndarray,
    shapes: np.ndarray,
    n_short_lags: int,
    *,
    n_long_lags: int = 16,
    max_cells: int = 60_000,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Half the mean squared difference between rows that are some lags apart.

    The results have a row for each lag, and a last one for unrelated rows. They give the variograms
    of the noise and of each shape, those of the signals, and the pairs that the latter rest on.
    """
    n_rows = len(signals)
    rows = np.random.default_rng(0).permutation(n_rows)[: max(max_cells // signals.shape[1], 500)]
    long_lags = np.geomspace(n_short_lags, max(n_rows // 4, n_short_lags), n_long_lags).astype(int)
    design = []
    estimates = []
    for lag in np.union1d(np.arange(n_short_lags) + 1, long_lags):
        first = rows[rows < n_rows - lag]
        first = first[series[first] == series[first + lag]]
        if len(first):
            # Times may be uneven, so a shape is averaged over some quantiles of these intervals.
            intervals = np.sort(steps[first + lag] - steps[first])[:: math.ceil(len(first) / 16)]
            of_shapes = 1 - correlation(shapes[:, None], intervals).mean(axis=1)
            design.append([1, *of_shapes])
            estimates.append(_mean_square((signals[first + lag] - signals[first]) / np.sqrt(2)))
    design.append([1] * (1 + len(shapes)))
    estimates.append(_mean_square(signals))
    variograms, counts = np.array(estimates).transpose(1, 0, 2)
    return np.array(design), variograms, counts


def _mean_square(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of each column's known values, with their number."""
    count = (~np.isnan(values)).sum(axis=0)
    return np.nansum(values**2, axis=0) / np.maximum(count, 1), count
