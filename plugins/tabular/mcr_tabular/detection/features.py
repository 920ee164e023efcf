"""What the search for detection limits asks of columns: their kind of values, and their scale."""

import numpy as np

from mcr_tabular.detection.powers import logarithms_of, transformed

#: The fewest samples that can show a limit.
MIN_SAMPLES = 3
#: The fewest features that can show the limit of a sample.
MIN_FEATURES = 100


def is_positive(values: np.ndarray) -> np.ndarray:
    """For each column, whether it has values and all of them are above 0."""
    return np.fmin.reduce(values, axis=0) > 0


def is_continuous(values: np.ndarray, *, min_distinct: int = 15) -> np.ndarray:
    """The columns with many distinct values, and no more ties at the lowest than rounding makes.

    With under `min_distinct`, the lowest step of a rating scale would pass for a cliff.
    """
    ordered = np.sort(values, axis=0)
    n_known = (~np.isnan(values)).sum(axis=0)
    n_distinct = 1 + (np.diff(ordered, axis=0) > 0).sum(axis=0)
    n_lowest = (ordered == ordered[0]).sum(axis=0)
    usual_ties = n_known / n_distinct - 1
    is_piled = (n_lowest > 2 + 8 * usual_ties) | (n_lowest >= n_known / 5 + 1)
    return (n_known > 0) & (n_distinct >= np.minimum(min_distinct, 0.75 * n_known)) & ~is_piled


def starts_at_zero(values: np.ndarray, *, max_spacings: float = 4) -> np.ndarray:
    """The columns whose lowest value is within a few spacings of 0, where amounts end by nature."""
    lowest = np.nanmin(values, axis=0)
    n_in_lowest_tenth = (~np.isnan(values)).sum(axis=0) / 10
    spacing = (np.nanquantile(values, 0.1, axis=0) - lowest) / n_in_lowest_tenth
    return (lowest >= 0) & (lowest < max_spacings * spacing)


def rows_end_at_cliffs(values: np.ndarray, *, min_share: float = 0.75) -> bool:
    """Whether in most long rows, the lowest hundredth of the values lie as close as the next."""
    values = values[(~np.isnan(values)).sum(axis=1) >= MIN_FEATURES]
    if not len(values):
        return False
    lowest, first, fifth = np.nanquantile(values, [0, 0.01, 0.05], axis=1)
    return bool(np.mean(first - lowest < (fifth - first) / 2) > min_share)


def are_raw(values: np.ndarray, *, min_columns: int = 10) -> bool:
    """Whether columns of positive values call for logarithms, as raw intensities do.

    They do if they are very skewed, or spread in proportion to their size. It takes `min_columns`
    to tell.
    """
    values = values[:, np.fmax.reduce(values, axis=0) > np.fmin.reduce(values, axis=0)]
    if values.shape[1] < min_columns:
        return False
    low, middle, high = np.nanquantile(values, [0.01, 0.5, 0.99])
    if high > 10 * low and high - middle > 5 * (middle - low):
        return True
    log_sizes = np.nanmean(np.log(values), axis=0)
    log_spreads = np.log(np.nanstd(values, axis=0, ddof=1).clip(1e-300))
    # Censoring alone makes low logarithms spread less, but those are much alike in size.
    sizes_differ = log_sizes.std() > 0.3
    return bool(sizes_differ and np.cov(log_sizes, log_spreads)[0, 1] > 0.6 * log_sizes.var())


def sample_columns(
    values: np.ndarray, is_measured: np.ndarray, *, max_within_rows: float = 0.6
) -> tuple[np.ndarray, np.ndarray] | None:
    """The columns that would be the samples if the rows were features, and each column's power.

    They have gaps and share one scale, and at most `max_within_rows` of their variance lies within
    the rows. None if there are no such columns.
    """
    is_sample = is_measured & np.isnan(values).any(axis=0) & is_continuous(values)
    if len(values) < MIN_FEATURES or not MIN_SAMPLES <= is_sample.sum() <= len(values) / 2:
        return None
    positive = is_positive(values) & is_sample
    raw = positive.sum() > is_sample.sum() / 2 and are_raw(values[:, positive].T)
    if raw:
        is_sample = positive
    values = transformed(values, logarithms_of(is_sample & raw))

    # An annotation with gaps, such as a protein's length, lies elsewhere or spreads otherwise.
    tops = np.nanquantile(values[:, is_sample], 0.95, axis=0)
    spreads = np.nanstd(values[:, is_sample], axis=0)
    usual_spread = np.median(spreads)
    lies_alike = np.abs(tops - np.median(tops)) < 1.5 * usual_spread
    spreads_alike = (usual_spread / 4 < spreads) & (spreads < 2 * usual_spread)
    is_sample[is_sample] = lies_alike & spreads_alike

    table = values[:, is_sample]
    table = table[(~np.isnan(table)).sum(axis=1) > 1]
    if is_sample.sum() < MIN_SAMPLES or len(table) < MIN_FEATURES / 2:
        return None
    if np.nanvar(table, axis=1, ddof=1).mean() > max_within_rows * np.nanvar(table):
        return None
    return is_sample, logarithms_of(is_sample & raw)
