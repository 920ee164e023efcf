"""Weights for averaging several predictions, from their held-out errors."""

import numpy as np
from scipy.optimize import nnls


def simplex_weights(gram: np.ndarray) -> np.ndarray:
    """The weights, from 0 up and summing to 1, that minimise w' G w, for one G or a stack of them.

    G holds the mean products of the candidates' errors. Minimising w' G w + (sum w - 1)^2 over
    w >= 0 is non-negative least squares (Lawson and Hanson, 1974), and its solution points the
    same way.
    """
    count = gram.shape[-1]
    grams = gram.reshape(-1, count, count)
    variances = grams.diagonal(axis1=1, axis2=2)
    sizes = np.maximum(variances.min(axis=1), 1e-12 * variances.max(axis=1)).clip(1e-300)
    spectra, axes = np.linalg.eigh(grams / sizes[:, None, None])
    # The small ridge splits the weight evenly between candidates that are the same.
    roots = np.sqrt(spectra.clip(0) + 1e-9)[:, :, None] * axes.mT
    systems = np.hstack([roots, np.ones((len(grams), 1, count))])
    target = np.eye(count + 1)[-1]
    solutions = [nnls(system, target, maxiter=100 * count)[0] for system in systems]
    weights = np.reshape(solutions, gram.shape[:-1])
    return weights / weights.sum(axis=-1, keepdims=True)


def shrunk_weights(
    gram: np.ndarray, rows: float | np.ndarray, prior: np.ndarray, strength: float
) -> np.ndarray:
    """Move from `prior`, which counts as `strength` rows, towards the best weights.

    A prior that is plainly worse counts for less, so an exact candidate is not diluted. A stack of
    Gram matrices may have its own rows and prior for each.
    """
    best = simplex_weights(gram)
    best_loss = np.einsum("...i,...ij,...j->...", best, gram, best)
    prior_loss = np.einsum("...i,...ij,...j->...", prior, gram, prior)
    ratio = np.divide(best_loss.clip(0), prior_loss, np.ones_like(prior_loss), where=prior_loss > 0)
    share = (rows / (rows + strength * ratio**6))[..., None]
    return share * best + (1 - share) * prior


def column_grams(errors: np.ndarray) -> np.ndarray:
    """From errors (candidates, rows, columns), a Gram matrix for each column."""
    by_column = errors.transpose(2, 0, 1)
    return by_column @ by_column.mT / max(errors.shape[1], 1)
