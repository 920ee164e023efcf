"""Tell a wide table, whose imputers keep no covariance of all the columns, from a long one."""

from collections.abc import Sequence

import numpy as np

#: The domain that the candidates for a wide table declare.
WIDE = "wide"
#: With fewer variables, a table is long however few rows it has.
MIN_VARIABLES = 500
#: With more columns, it is wide however many rows it has: the other imputers refuse it.
MAX_LONG_COLUMNS = 5000
#: Missing blocks are filled better by the imputers of long tables. Those can afford this many
#: columns, and need this many rows.
MAX_BLOCK_COLUMNS = 2000
MIN_BLOCK_ROWS = 50
#: Each level of a category is a column, and the imputers of long tables hold dozens of copies of
#: their rows. With more levels than this, or half as many and more cells, those copies near 2 GB.
MAX_LONG_LEVELS = 1000
MAX_LONG_CELLS = 2_000_000


def has_many_levels(one_hot: Sequence[Sequence[int]], n_rows: int = 0) -> bool:
    """Whether the categories alone have so many levels that the table is wide."""
    n_levels = sum(len(levels) for levels in one_hot)
    is_large = n_levels * n_rows > MAX_LONG_CELLS
    return n_levels > (MAX_LONG_LEVELS / 2 if is_large else MAX_LONG_LEVELS)


def is_wide(values: np.ndarray, one_hot: Sequence[Sequence[int]] = ()) -> bool:
    """Whether it has many variables and more of them than rows, or very many columns or levels."""
    n_rows, width = values.shape
    if has_many_levels(one_hot, n_rows):
        return True
    n_variables = width - sum(len(levels) - 1 for levels in one_hot)
    if n_variables <= max(n_rows, MIN_VARIABLES):
        return width > MAX_LONG_COLUMNS
    if width > MAX_BLOCK_COLUMNS or n_rows < MIN_BLOCK_ROWS:
        return True
    return not _is_in_blocks(np.isnan(values))


def _is_in_blocks(missing: np.ndarray, *, n_patterns: int = 3, min_share: float = 0.75) -> bool:
    """Whether a few patterns explain most of the variance of the rows' gaps."""
    centred = missing - missing.mean(axis=0)
    spectrum = np.linalg.eigvalsh(centred @ centred.T)
    return bool(spectrum[-n_patterns:].sum() > min_share * spectrum.sum())
