"""Whether the scarce rows of a table with its samples in the columns go undetected.

Low rows also have the most gaps if those follow an observed column, which is not censoring. That
column is a complete one, an earlier visit, or another sample; each leaves a mark of its own.
"""

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata

MIN_LOWEST_RATE = 0.3  # of gaps, in the lowest fiftieth of the rows
MIN_CORRELATION = 0.15
CHANCE = 3.5  # standard errors


def low_rows_lack_most(samples: np.ndarray) -> bool:
    levels, gaps = _levels_and_gaps(samples)
    lowest = gaps[levels <= np.quantile(levels, 0.02)].mean()
    highest = gaps[levels >= np.quantile(levels, 0.75)].mean()
    return bool(lowest >= max(MIN_LOWEST_RATE, 3 * highest))


def gaps_follow_observed(samples: np.ndarray, complete: np.ndarray) -> bool:
    """`complete` has the table's columns without gaps."""
    levels, gaps = _levels_and_gaps(samples)
    complete = complete[~np.isnan(samples).all(axis=1)]
    return (
        _is_dropout(levels, gaps)
        or _exclude_each_other(gaps)
        or _is_explained(levels, gaps.mean(axis=1), complete)
    )


def _levels_and_gaps(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    samples = samples[~np.isnan(samples).all(axis=1)]
    return np.nanmean(samples, axis=1), np.isnan(samples)


def _is_dropout(levels: np.ndarray, gaps: np.ndarray) -> bool:
    """Whether only the gaps at the end of a row lie low, as when patients leave a study."""
    interior = np.logical_or.accumulate(~gaps[:, :0:-1], axis=1)[:, ::-1]  # a value follows
    counts = (gaps[:, :-1] & interior).sum(axis=1)
    chances = interior.sum(axis=1)
    excess = counts - chances * counts.sum() / chances.sum()
    terms = excess * _standardised(levels.argsort().argsort())
    return bool(-terms.sum() <= CHANCE * np.linalg.norm(terms))


def _exclude_each_other(gaps: np.ndarray) -> bool:
    """Whether two columns are missing together less often than by chance, as they are if a gap in
    one follows the value of the other.
    """
    together = gaps.T.astype(float) @ gaps
    expected = np.outer(gaps.sum(axis=0), gaps.mean(axis=0))
    return bool((together < expected - 2 * np.sqrt(expected)).sum() >= max(len(together) / 2, 1))


def _is_explained(levels: np.ndarray, rates: np.ndarray, complete: np.ndarray) -> bool:
    """Whether, given the complete columns, the rows' levels say little more about their gaps."""
    complete = complete[:, complete.std(axis=0) > 0]
    if not complete.size:
        return False
    # Normal scores stand in for whatever scale a skewed column acts on.
    scores = ndtri((rankdata(complete, axis=0) - 0.5) / len(complete))
    inputs = np.column_stack([np.ones(len(levels)), _standardised(complete), scores])
    risk = inputs @ np.linalg.lstsq(inputs, rates)[0]
    # The rows that never have a gap would only dilute the correlation.
    at_risk = risk >= np.quantile(risk, max(1 - 4 * rates.mean(), 0))
    inputs = np.hstack([inputs[at_risk], _standardised(risk[at_risk, None]) ** [2, 3]])
    both = np.column_stack([levels, rates])[at_risk]
    level, rate = _standardised(both - inputs @ np.linalg.lstsq(inputs, both)[0]).T
    freedom = max(len(inputs) - inputs.shape[1], 1)
    return bool(-np.mean(level * rate) < max(MIN_CORRELATION, CHANCE / np.sqrt(freedom)))


def _standardised(values: np.ndarray) -> np.ndarray:
    return (values - values.mean(axis=0)) / values.std(axis=0).clip(1e-100)
