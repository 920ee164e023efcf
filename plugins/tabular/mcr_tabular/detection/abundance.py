"""Whether the scarce rows of a table with its samples in the columns go undetected.

Low rows also have the most gaps if those follow an observed column, which is not censoring. That
column is a complete one, an earlier visit, or another sample; each leaves a mark of its own.
"""

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata

#: In standard errors: a weaker trend may be chance.
MIN_Z = 3.5


def low_rows_lack_most(samples: np.ndarray, *, min_rate: float = 0.3, min_ratio: float = 3) -> bool:
    """Whether the lowest fiftieth of the rows have many gaps, and far more than the top quarter."""
    means, gaps = _row_means_and_gaps(samples)
    low_rate = gaps[means <= np.quantile(means, 0.02)].mean()
    high_rate = gaps[means >= np.quantile(means, 0.75)].mean()
    return bool(low_rate >= max(min_rate, min_ratio * high_rate))


def gaps_follow_observed(samples: np.ndarray, complete: np.ndarray) -> bool:
    """Whether observed values explain the gaps. `complete` has the table's columns without any."""
    means, gaps = _row_means_and_gaps(samples)
    complete = complete[~np.isnan(samples).all(axis=1)]
    return (
        _is_dropout(means, gaps)
        or _exclude_each_other(gaps)
        or _is_explained(means, gaps.mean(axis=1), complete)
    )


def _row_means_and_gaps(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of the rows that have a value."""
    samples = samples[~np.isnan(samples).all(axis=1)]
    return np.nanmean(samples, axis=1), np.isnan(samples)


def _is_dropout(means: np.ndarray, gaps: np.ndarray) -> bool:
    """Whether only the gaps at the end of a row lie low, as when patients leave a study.

    That is so unless the lower rows have clearly more of the gaps that a value follows.
    """
    value_follows = np.logical_or.accumulate(~gaps[:, :0:-1], axis=1)[:, ::-1]
    n_inner_gaps = (gaps[:, :-1] & value_follows).sum(axis=1)
    n_inner_cells = value_follows.sum(axis=1)
    excess = n_inner_gaps - n_inner_cells * n_inner_gaps.sum() / n_inner_cells.sum()
    ranks = means.argsort().argsort()
    terms = excess * _standardised(ranks)
    return bool(-terms.sum() <= MIN_Z * np.linalg.norm(terms))


def _exclude_each_other(gaps: np.ndarray) -> bool:
    """Whether pairs of columns are missing together less often than by chance.

    They are if a gap in one follows the value of the other.
    """
    together = gaps.T.astype(float) @ gaps
    expected = np.outer(gaps.sum(axis=0), gaps.mean(axis=0))
    is_rare = together < expected - 2 * np.sqrt(expected)
    return bool(is_rare.sum() >= max(len(together) / 2, 1))


def _is_explained(
    means: np.ndarray, rates: np.ndarray, complete: np.ndarray, *, min_correlation: float = 0.15
) -> bool:
    """Whether, given the complete columns, the rows' means say little more of their rates of gaps.

    It tests the partial correlation of the two.
    """
    complete = complete[:, complete.std(axis=0) > 0]
    if not complete.size:
        return False
    # Normal scores stand in for whatever scale a skewed column acts on.
    normal_scores = ndtri((rankdata(complete, axis=0) - 0.5) / len(complete))
    inputs = np.column_stack([np.ones(len(means)), _standardised(complete), normal_scores])
    risk = _least_squares_fit(inputs, rates)
    # The rows that never have a gap would only dilute the correlation.
    at_risk = risk >= np.quantile(risk, max(1 - 4 * rates.mean(), 0))
    powers_of_risk = _standardised(risk[at_risk, None]) ** [2, 3]
    inputs = np.hstack([inputs[at_risk], powers_of_risk])

    both = np.column_stack([means, rates])[at_risk]
    residuals = _standardised(both - _least_squares_fit(inputs, both))
    correlation = np.mean(residuals[:, 0] * residuals[:, 1])
    degrees_of_freedom = max(len(inputs) - inputs.shape[1], 1)
    return bool(-correlation < max(min_correlation, MIN_Z / np.sqrt(degrees_of_freedom)))


def _least_squares_fit(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return inputs @ np.linalg.lstsq(inputs, targets)[0]


def _standardised(values: np.ndarray) -> np.ndarray:
    return (values - values.mean(axis=0)) / values.std(axis=0).clip(1e-100)
