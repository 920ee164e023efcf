"""The transformations of Box and Cox (1964), which bring skewed amounts nearer to normal."""

import numpy as np
from scipy.special import boxcox, inv_boxcox

#: None; the cube root, which suits a gamma distribution; and the logarithm.
POWERS = (1, 1 / 3, 0)


def logarithms_of(columns: np.ndarray) -> np.ndarray:
    """The powers that take the logarithm of the columns that a mask marks, and leave the others."""
    return np.where(columns, 0, 1)


def transformed(values: np.ndarray, powers: np.ndarray) -> np.ndarray:
    """A copy, with a power for each column. Unless that is 1, a value up to 0 becomes a gap."""
    values = values.astype(float)
    skewed = powers != 1
    amounts = np.where(values[:, skewed] > 0, values[:, skewed], np.nan)
    values[:, skewed] = boxcox(amounts, powers[skewed])
    return values


def restored(values: np.ndarray, powers: np.ndarray) -> np.ndarray:
    """The inverse of `transformed`. What lies below the transform of 0 becomes 0."""
    return np.where(powers == 1, values, np.nan_to_num(inv_boxcox(values, powers)))
