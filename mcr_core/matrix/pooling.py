"""Rubin's rules: one estimate, with an honest interval, from an analysis run on each draw."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from mcr_core.errors import MCRError, require


class Pooled(NamedTuple):
    estimate: np.ndarray
    standard_error: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    degrees_of_freedom: np.ndarray
    missing_share: np.ndarray  #: of the variance, which is due to the gaps


def pool(
    estimates: ArrayLike,
    variances: ArrayLike,
    *,
    coverage: float = 0.95,
    degrees_of_freedom: float | None = None,
) -> Pooled:
    """Combine the analyses of several draws by Rubin's rules.

    Parameters
    ----------
    estimates, variances : array-like of shape (draws,) or (draws, terms)
        Each draw's estimate, and its squared standard error.
    coverage : float
        Of the pooled interval.
    degrees_of_freedom : float, optional
        Those that the analysis would have with no gaps. For a small table, give them to get
        Barnard and Rubin's correction.

    Examples
    --------
    >>> float(pool([1.0, 3.0], [1.0, 1.0]).standard_error)
    2.0
    """
    require(0 < coverage < 1, "coverage", coverage, "between 0 and 1, such as 0.95")
    points, squares = np.asarray(estimates, float), np.asarray(variances, float)
    if points.shape != squares.shape or points.ndim == 0 or len(points) < 2 or (squares < 0).any():
        raise MCRError(
            f"pool got estimates of shape {points.shape} and variances of shape {squares.shape}. "
            "Give an estimate and a variance, from 0 up, for each of at least two draws."
        )
    count, estimate = len(points), points.mean(axis=0)
    between = (1 + 1 / count) * points.var(axis=0, ddof=1)
    total = squares.mean(axis=0) + between
    share = between / np.where(total > 0, total, 1)
    with np.errstate(divide="ignore"):
        inverse = share**2 / (count - 1)
        if (complete := degrees_of_freedom) is not None:
            inverse = inverse + (complete + 3) / ((complete + 1) * complete * (1 - share))
        freedom = 1 / inverse
    error = np.sqrt(total)
    half = stats.t.ppf((1 + coverage) / 2, freedom) * error
    return Pooled(estimate, error, estimate - half, estimate + half, freedom, share)
