"""The energy score, which judges random draws against the values that they stand for."""

from typing import TYPE_CHECKING, TypeVar

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

Array = TypeVar("Array", np.ndarray, "Tensor")

# A square root has an infinite slope at 0. Below this floor, a tensor's gradient is 0 instead.
SMALLEST_SQUARE = 1e-36


def energy_score(draws: Array, truth: Array) -> Array:
    """Each row's energy score, E|draw - truth| - E|draw - draw'| / 2 (Gneiting and Raftery, 2007).

    Lower is better. Its expectation is lowest when the draws have the distribution of the truth.
    Each draw is compared with one neighbour, not with all others, which keeps the estimate
    unbiased and its cost linear. To leave a cell out, set it to 0 in both arguments.

    Parameters
    ----------
    draws : array or tensor of shape (draws, rows, columns)
        At least two independent draws of each row.
    truth : array or tensor of shape (rows, columns)

    Returns
    -------
    array or tensor of shape (rows,)
        For tensors it is differentiable, and so can serve as a loss.

    Examples
    --------
    >>> energy_score(np.array([[[1.0]], [[3.0]]]), np.array([[0.0]]))
    array([1.])
    """
    neighbours = draws[list(range(-1, len(draws) - 1))]
    return _mean_norm(draws - truth) - _mean_norm(draws - neighbours) / 2


def _mean_norm(differences: Array) -> Array:
    squares = (differences**2).sum(-1).clip(min=SMALLEST_SQUARE)
    return (squares**0.5).mean(0)
