"""Box and Cox's transformations, which bring skewed amounts nearer to normal."""

import numpy as np
from scipy.special import boxcox, inv_boxcox

#: None; the cube root, which suits a gamma distribution; and the logarithm.
POWERS = (1, 1 / 3, 0)


def transformed(values: np.ndarray, powers: np.ndarray) -> np.ndarray:
    """A copy, with a power for each column. There, a value of 0 or less becomes a gap."""
    values = values.astype(float)
    skewed = powers != 1
    amounts = np.where(values[:, skewed] > 0, values[:, skewed], np.nan)
    values[:, skewed] = boxcox(amounts, powers[skewed])
    return values


def restored(values: np.ndarray, powers: np.ndarray) -> np.ndarray:
    """The inverse. What lies below the root of 0 becomes 0."""
    return np.where(powers == 1, values, np.nan_to_num(inv_boxcox(values, powers)))
