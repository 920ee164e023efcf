"""How far rows lie from the known ones, and whether one sample lies farther than another."""

import numpy as np
from scipy.stats import rankdata

#: A row's distance is the mean of those to this many neighbours. One would be noisy, and many would
#: hide a single copy.
N_NEIGHBOURS = 3
#: In standard deviations. It keeps sums of squares within single precision.
LARGEST_VALUE = 1e6


def compress_tails(inputs: np.ndarray) -> np.ndarray:
    """Shorten the long tails of standardised values, which would else decide every distance."""
    return 2 * np.arcsinh(inputs / 2)


def as_points(standardised: np.ndarray) -> np.ndarray:
    """Rows as the other functions here take them. Gaps stay NaN."""
    return compress_tails(standardised.clip(-LARGEST_VALUE, LARGEST_VALUE).astype(np.float32))


def mean_squared_differences(queries: np.ndarray, points: np.ndarray) -> np.ndarray:
    """(queries, points), over the columns that each query has. The points have no gaps."""
    return mean_squares_to(queries, point_terms(points))


def point_terms(points: np.ndarray) -> np.ndarray:
    """What `mean_squares_to` needs of the points, for any number of queries."""
    return np.hstack([points**2, -2 * points, np.ones((len(points), 1), points.dtype)]).T


def mean_squares_to(queries: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """As `mean_squared_differences`, in one product of matrices."""
    is_known = ~np.isnan(queries)
    values = np.where(is_known, queries, 0)
    query_terms = np.column_stack([is_known, values, np.vecdot(values, values)])
    query_terms /= is_known.sum(axis=1, keepdims=True).clip(1)
    squares = query_terms @ terms
    return squares.clip(0, out=squares)


def nearest(squares: np.ndarray, count: int = N_NEIGHBOURS) -> np.ndarray:
    """Each row's mean distance to its `count` nearest columns, of those that are not infinite.

    >>> nearest(np.array([[1.0, 9.0, 100.0], [4.0, np.inf, np.inf]]), count=2).tolist()
    [2.0, 2.0]
    """
    if squares.shape[1] > count:
        squares = np.partition(squares, count - 1, axis=1)[:, :count]
    is_usable = np.isfinite(squares)
    totals = np.sqrt(squares, where=is_usable, out=np.zeros_like(squares)).sum(axis=1)
    return totals / is_usable.sum(axis=1).clip(1)


def excess_share(usual: np.ndarray, farther: np.ndarray, *, decimals: int = 2) -> float:
    """By how much the second sample of distances exceeds the first, from -1 to 1: Somers' D.

    If some of the second sample is like the first, and the rest lies beyond it, this is the share
    of that rest. Distances tie to `decimals`, or rounding errors would rank the copies of a row.

    >>> excess_share(np.array([1.0, 2.0]), np.array([1.0, 2.0, 7.0, 8.0]))
    0.5
    """
    ranks = rankdata(np.round(np.concatenate([usual, farther]), decimals))
    difference = ranks[len(usual) :].mean() - ranks[: len(usual)].mean()
    return float(2 * difference / len(ranks))


def matching_weights(held_out: np.ndarray, gaps: np.ndarray, *, n_bins: int = 3) -> np.ndarray:
    """Weights, with a mean of 1, that give the held-out rows the gaps' distribution of distances.

    Both have a column for each kind of distance. Those are matched in turn, by raking (Deming and
    Stephan, 1940), within `n_bins` of equally many held-out rows.

    >>> matching_weights(np.arange(6.0)[:, None], np.array([[2.5], [9.0]])).tolist()
    [0.0, 0.0, 1.5, 1.5, 1.5, 1.5]
    """
    weights = np.ones(len(held_out))
    for actual, wanted in zip(held_out.T, gaps.T, strict=True):
        edges = np.unique(np.quantile(actual, np.arange(1, n_bins) / n_bins))
        edges = edges[edges < actual.max()]  # so that the last bin is not empty
        bins = np.searchsorted(edges, actual)
        shares = np.bincount(np.searchsorted(edges, wanted), minlength=len(edges) + 1) / len(wanted)
        totals = np.bincount(bins, weights, len(shares))
        raked = weights * shares[bins] / totals[bins].clip(1e-12)
        if raked.any():
            weights = raked / raked.mean()
    return weights
