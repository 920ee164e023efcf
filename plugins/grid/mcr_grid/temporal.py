"""What the other dates say of each cell. Arrays are (dates, cells), and NaN marks a gap.

A known value is predicted as if it were a gap, so that its residual is like a gap's error.
"""

from typing import NamedTuple

import numpy as np


class LowRankFit(NamedTuple):
    guesses: np.ndarray
    deviations: np.ndarray
    levels: np.ndarray  #: (dates,): each map's mean, with its gaps allowed for


def low_rank(
    values: np.ndarray,
    times: np.ndarray,
    *,
    max_rank: int = 10,
    max_cells: int = 10_000,
    n_steps: int = 12,
    prior_cells: float = 10,
) -> LowRankFit:
    """Factor analysis by EM (Rubin and Thayer, 1982), with a cell as a row and a date as a column.

    A date's mean and loadings are shrunk to those of the dates around it, as if `prior_cells` had
    shown them. That decides them where a date is all cloud.
    """
    seen = np.flatnonzero(~np.isnan(values).all(axis=0))
    sample = values[:, seen[np.linspace(0, len(seen) - 1, min(max_cells, len(seen)), dtype=int)]]
    known = (~np.isnan(sample)).astype(float)
    sample = np.nan_to_num(sample).astype(float)
    counts = known.sum(axis=1)
    nearby = nearness(times) ** 2 * counts + 1e-9 * np.diag(counts)
    nearby /= nearby.sum(axis=1, keepdims=True)

    rank = int(np.clip(len(values) // 4, 1, max_rank))
    levels = np.where(counts > 0, sample.sum(axis=1), nearby @ sample.sum(axis=1))
    levels /= np.where(counts > 0, counts, nearby @ counts)
    anomalies = known * (sample - levels[:, None])
    covariance = anomalies @ anomalies.T / (known @ known.T + prior_cells)
    spectrum, axes = np.linalg.eigh(covariance)
    loadings = axes[:, -rank:] * np.sqrt(spectrum[-rank:].clip(0))
    floor = 1e-4 * covariance.diagonal().mean() + 1e-10
    noise = np.full(len(values), 0.5 * covariance.diagonal().mean() + floor)

    for _ in range(n_steps):
        scores, uncertainty = _posterior(sample - levels[:, None], known, loadings, noise)
        design = np.c_[np.ones(len(scores)), scores]
        moments = design[:, :, None] * design[:, None] + np.pad(
            uncertainty, [(0, 0), (1, 0), (1, 0)]
        )
        grams = np.tensordot(known, moments, 1)
        products = sample @ design
        prior = nearby @ np.c_[levels, loadings]
        solution = np.linalg.solve(
            grams + prior_cells * np.eye(rank + 1), (products + prior_cells * prior)[:, :, None]
        )[:, :, 0]
        squares = (sample**2).sum(axis=1) - 2 * (solution * products).sum(axis=1)
        squares += np.einsum("di,dij,dj->d", solution, grams, solution)
        usual_noise = squares.sum() / counts.sum()
        noise = (squares + prior_cells * usual_noise) / (counts + prior_cells) + floor
        levels = solution[:, 0]
        loadings = solution[:, 1:]

    anomalies = np.nan_to_num(values - levels[:, None])
    known = (~np.isnan(values)).astype(float)
    scores, uncertainty = _posterior(anomalies, known, loadings, noise)
    fitted = loadings @ scores.T
    variances = _outer(loadings) @ uncertainty.reshape(len(scores), -1).T
    # The leave-one-out formula of a linear smoother.
    leverages = known * variances / noise[:, None]
    fitted -= leverages / (1 - leverages) * (anomalies - fitted)
    guesses = levels[:, None] + fitted
    deviations = np.sqrt(variances + noise[:, None])
    return LowRankFit(*(part.astype(values.dtype) for part in (guesses, deviations, levels)))


def nearness(times: np.ndarray) -> np.ndarray:
    """(dates, dates): inverse distance weights (Shepard, 1968), with none for a date itself."""
    return (1 - np.eye(len(times))) / np.abs(times[:, None] - times).clip(1)


def interpolated(values: np.ndarray, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The straight line in time, and the steps to the nearest value. NaN and inf without one."""
    dates = np.arange(len(values), dtype=np.int16).reshape(-1, *[1] * (values.ndim - 1))
    gaps = np.isnan(values)
    before = np.maximum.accumulate(np.where(gaps, 0, dates))
    after = np.minimum.accumulate(np.where(gaps, dates[-1], dates)[::-1])[::-1]
    ends = np.array([np.take_along_axis(values, side, axis=0) for side in (before, after)])
    times = times.astype(values.dtype)
    steps = np.where(np.isnan(ends), np.inf, np.abs(times[[before, after]] - times[dates]))
    weights = 1 / steps.clip(1e-3)
    with np.errstate(invalid="ignore"):
        return np.nansum(weights * ends, axis=0) / weights.sum(axis=0), steps.min(axis=0)


def _posterior(
    anomalies: np.ndarray, known: np.ndarray, loadings: np.ndarray, noise: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mean (cells, rank) and the covariance (cells, rank, rank) of each cell's factors."""
    rank = loadings.shape[1]
    weights = known.T / noise
    precisions = (weights @ _outer(loadings)).reshape(-1, rank, rank) + np.eye(rank)
    uncertainty = np.linalg.inv(precisions)
    return np.einsum("cij,cj->ci", uncertainty, (weights * anomalies.T) @ loadings), uncertainty


def _outer(loadings: np.ndarray) -> np.ndarray:
    return (loadings[:, :, None] * loadings[:, None]).reshape(len(loadings), -1)
