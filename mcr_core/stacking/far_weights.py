"""Weights for gaps that lie far from the known rows, from the candidates' errors in far folds.

A far fold is one extrapolation, however many cells it has. So few of them cannot support the usual
stacking weights, which would learn to cancel one candidate's bias with another's. Those are
averaged with exponential weights (Yang, 2001), which ask only who was best from fold to fold.
"""

import numpy as np
from scipy.special import softmax

from mcr_core.stacking.simplex import simplex_weights

#: A candidate with twice the squared error gets at most 2 ** -SHARPNESS of the weight.
SHARPNESS = 4


def far_weights(grams: np.ndarray, n_cells: np.ndarray) -> np.ndarray:
    """One weight for each candidate.

    Parameters
    ----------
    grams : array of shape (folds, candidates, candidates)
        The mean products of the candidates' errors in each fold.
    n_cells : array of shape (folds,)

    Examples
    --------
    >>> grams = np.array([np.diag([1.0, 100.0]), np.diag([50.0, 6000.0])])
    >>> far_weights(grams, np.array([30, 30])).round(2).tolist()
    [1.0, 0.0]
    """
    shares = n_cells / n_cells.sum()
    squares = grams.diagonal(axis1=1, axis2=2).clip(1e-300)
    # Each fold has the same say, or the one with the largest errors would decide alone.
    stacked = simplex_weights(np.tensordot(shares / np.median(squares, axis=1), grams, 1))

    logs = np.log(squares)
    deficits = logs - logs[:, [np.argmin(shares @ logs)]]
    mean_deficits = shares @ deficits
    # A candidate that loses by much the same margin in every fold is surely the worse.
    spreads = np.sqrt(shares @ (deficits - mean_deficits) ** 2)
    temperatures = spreads.clip(1e-6, 1 / SHARPNESS)
    return (stacked + softmax(-mean_deficits / temperatures)) / 2
