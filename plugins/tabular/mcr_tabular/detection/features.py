"""What the search for detection limits asks of columns: their kind of values, and their scale."""

import numpy as np

from mcr_tabular.detection.powers import transformed

MIN_DISTINCT = 15  # with fewer, the lowest step of a rating scale would pass for a cliff
MANY_FEATURES = 30  # so many share one verdict, as each alone may show little
MIN_COMPARED = 10  # columns, to see how the spread follows the level
MIN_ROW_FEATURES = 100
MIN_SAMPLES = 3
MAX_WITHIN_ROWS = 0.6  # of the variance, in a table whose rows are features


def is_positive(values: np.ndarray) -> np.ndarray:
    return np.fmin.reduce(values, axis=0) > 0


def is_continuous(values: np.ndarray) -> np.ndarray:
    """The columns with many distinct values, and no more ties at the lowest than rounding makes."""
    ordered = np.sort(values, axis=0)
    counts = (~np.isnan(values)).sum(axis=0)
    distinct = 1 + (np.diff(ordered, axis=0) > 0).sum(axis=0)
    ties = (ordered == ordered[0]).sum(axis=0)
    piled = (ties > 2 + 8 * (counts / distinct - 1)) | (ties >= counts / 5 + 1)
    return (counts > 0) & (distinct >= np.minimum(MIN_DISTINCT, 0.75 * counts)) & ~piled


def starts_at_zero(values: np.ndarray) -> np.ndarray:
    """The columns whose lowest value is within a few spacings of 0, where amounts end by nature."""
    least = np.nanmin(values, axis=0)
    lowest_tenth = (~np.isnan(values)).sum(axis=0) / 10
    spacing = (np.nanquantile(values, 0.1, axis=0) - least) / lowest_tenth
    return (least >= 0) & (least < 4 * spacing)


def rows_end_at_cliffs(values: np.ndarray) -> bool:
    """Whether the lowest hundredth of a long row's values lie about as close as the next ones."""
    values = values[(~np.isnan(values)).sum(axis=1) >= MIN_ROW_FEATURES]
    if not len(values):
        return False
    least, first, fifth = np.nanquantile(values, [0, 0.01, 0.05], axis=1)
    return bool(np.mean(first - least < (fifth - first) / 2) > 0.75)


def are_raw(values: np.ndarray) -> bool:
    """Whether columns of positive values call for logarithms, as intensities do: they are very
    skewed, or spread in proportion to their size.
    """
    values = values[:, np.fmax.reduce(values, axis=0) > np.fmin.reduce(values, axis=0)]
    if values.shape[1] < MIN_COMPARED:
        return False
    low, middle, high = np.nanquantile(values, [0.01, 0.5, 0.99])
    if high > 10 * low and high - middle > 5 * (middle - low):
        return True
    levels = np.nanmean(np.log(values), axis=0)
    spreads = np.log(np.nanstd(values, axis=0, ddof=1).clip(1e-300))
    # Censoring alone makes low logarithms spread less, but those are much alike in size.
    return bool(levels.std() > 0.3 and np.cov(levels, spreads)[0, 1] > 0.6 * levels.var())


def sample_columns(
    values: np.ndarray, measured: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """The columns that would be the samples if the rows were features, and each column's power.

    They have gaps, share one scale, and differ less within a row than the rows do from each other.
    """
    columns = measured & np.isnan(values).any(axis=0) & is_continuous(values)
    if len(values) < MIN_ROW_FEATURES or not MIN_SAMPLES <= columns.sum() <= len(values) / 2:
        return None
    positive = is_positive(values) & columns
    raw = positive.sum() > columns.sum() / 2 and are_raw(values[:, positive].T)
    columns = positive if raw else columns
    values = transformed(values, np.where(columns & raw, 0, 1))

    # An annotation with gaps, such as a protein's length, lies elsewhere or spreads otherwise.
    tops = np.nanquantile(values[:, columns], 0.95, axis=0)
    spreads = np.nanstd(values[:, columns], axis=0)
    usual = np.median(spreads)
    alike = np.abs(tops - np.median(tops)) < 1.5 * usual
    columns[columns] = alike & (usual / 4 < spreads) & (spreads < 2 * usual)
    table = values[:, columns]
    table = table[(~np.isnan(table)).sum(axis=1) > 1]
    if columns.sum() < MIN_SAMPLES or len(table) < MIN_ROW_FEATURES / 2:
        return None
    if np.nanvar(table, axis=1, ddof=1).mean() > MAX_WITHIN_ROWS * np.nanvar(table):
        return None
    return columns, np.where(columns & raw, 0, 1)
