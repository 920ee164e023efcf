"""Weights for averaging several predictions, from their held-out errors."""

import numpy as np
from scipy.optimize import nnls


def simplex_weights(gram: np.ndarray) -> np.ndarray:
    """The weights, from 0 up and summing to 1, that minimise w' G w.

    G holds the mean products of the candidates' errors. Minimising w' G w + (sum w - 1)^2 over
    w >= 0 is least squares, and its solution points the same way.
    """
    gram = gram / max(gram.diagonal().min(), 1e-12 * gram.diagonal().max(), 1e-300)
    spectrum, axes = np.linalg.eigh(gram)
    # The small ridge splits the weight evenly between candidates that are the same.
    factor = np.sqrt(spectrum.clip(0) + 1e-9)[:, None] * axes.T
    system, target = np.vstack([factor, np.ones(len(gram))]), np.eye(len(gram) + 1)[-1]
    weights = nnls(system, target, maxiter=100 * len(gram))[0]
    return weights / weights.sum()


def shrunk_weights(gram: np.ndarray, rows: float, prior: np.ndarray, strength: float) -> np.ndarray:
    """Move from `prior`, which counts as `strength` rows, towards the best weights.

    A prior that is plainly worse counts for less, so an exact candidate is not diluted.
    """
    best = simplex_weights(gram)
    lowest, usual = best @ gram @ best, prior @ gram @ prior
    strength *= (max(lowest, 0) / usual) ** 6 if usual > 0 else 1
    return (rows * best + strength * prior) / (rows + strength)


def column_grams(errors: np.ndarray) -> np.ndarray:
    """From errors (candidates, rows, columns), a Gram matrix for each column."""
    by_column = errors.transpose(2, 0, 1)
    return by_column @ by_column.mT / max(errors.shape[1], 1)
