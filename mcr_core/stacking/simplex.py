"""Weights for averaging several predictions, from their held-out errors."""

import numpy as np
from scipy.optimize import nnls


def simplex_weights(gram: np.ndarray) -> np.ndarray:
    """The weights, from 0 up and summing to 1, that minimise w' G w, for one G or a stack of them.

    G holds the mean products of the candidates' errors. Minimising w' G w + (sum w - 1)^2 over
    w >= 0 is least squares, and its solution points the same way.
    """
    count = gram.shape[-1]
    grams = gram.reshape(-1, count, count)
    own = grams.diagonal(axis1=1, axis2=2)
    sizes = np.maximum(own.min(axis=1), 1e-12 * own.max(axis=1)).clip(1e-300)
    spectra, axes = np.linalg.eigh(grams / sizes[:, None, None])
    # The small ridge splits the weight evenly between candidates that are the same.
    factors = np.sqrt(spectra.clip(0) + 1e-9)[:, :, None] * axes.mT
    systems, target = np.hstack([factors, np.ones((len(grams), 1, count))]), np.eye(count + 1)[-1]
    weights = np.reshape(
        [nnls(system, target, maxiter=100 * count)[0] for system in systems], gram.shape[:-1]
    )
    return weights / weights.sum(axis=-1, keepdims=True)


def shrunk_weights(
    gram: np.ndarray, rows: float | np.ndarray, prior: np.ndarray, strength: float
) -> np.ndarray:
    """Move from `prior`, which counts as `strength` rows, towards the best weights.

    A prior that is plainly worse counts for less, so an exact candidate is not diluted. A stack of
    Gram matrices may have its own rows and prior for each.
    """
    best = simplex_weights(gram)
    lowest, usual = (np.einsum("...i,...ij,...j->...", w, gram, w) for w in (best, prior))
    ratio = np.divide(lowest.clip(0), usual, np.ones_like(usual), where=usual > 0)
    share = (rows / (rows + strength * ratio**6))[..., None]
    return share * best + (1 - share) * prior


def column_grams(errors: np.ndarray) -> np.ndarray:
    """From errors (candidates, rows, columns), a Gram matrix for each column."""
    by_column = errors.transpose(2, 0, 1)
    return by_column @ by_column.mT / max(errors.shape[1], 1)
