"""Whether a feature's known values end at a cliff, as they do above a hard detection limit.

The spacings between sorted values are nearly independent and exponential, with means that follow
from the shape of their distribution (Pyke, 1965). So shapes can be compared with no fitting, on
a handful of values or on thousands.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, gammaincinv, logit, ndtri, stdtrit

from mcr_tabular.detection.powers import POWERS, transformed

Quantiles = Callable[[np.ndarray], np.ndarray]

#: No real column has exactly one of these shapes, so more values than this add no evidence.
MAX_EVIDENT_VALUES = 1000
#: The share of the gaps that a limit may account for. The others are at random.
CENSORED_SHARES = (1.0, 0.7)
IGNORED_TOP = 0.05  # of the values, so that an outlier does not decide
#: In log-likelihood: how unusual it is for an amount to rise steeply from anywhere but 0.
SHIFTED_ORIGIN = 3


class Shapes(NamedTuple):
    """Log-likelihoods, of shape (features, shapes). A power of a value below 0 has -inf."""

    #: (features, powers, 3): a normal whose lost tail holds each share of the gaps, then the same
    #: with heavy tails and all the gaps
    censored: np.ndarray
    bounded: np.ndarray  #: those with a cliff of their own, such as the uniform
    smooth: np.ndarray  #: those that fade out, symmetric or skewed

    @property
    def cliff_evidence(self) -> np.ndarray:
        """How much better than any smooth shape a cliff fits each feature."""
        cliff = np.maximum(self.censored.max(axis=(1, 2)), self.bounded.max(axis=1))
        return cliff - self.smooth.max(axis=1)


def shape_likelihoods(values: np.ndarray) -> Shapes:
    """Each column is a feature, with at least three distinct values."""
    ordered = np.sort(values, axis=0)
    counts = (~np.isnan(values)).sum(axis=0)
    parts = [
        _of_count(ordered[:count, counts == count], 1 - count / len(values))
        for count in np.unique(counts)
    ]
    places = np.argsort(np.argsort(counts, kind="stable"))
    return Shapes(*(np.concatenate(field)[places] for field in zip(*parts, strict=True)))


def _of_count(ordered: np.ndarray, gap_rate: float) -> Shapes:
    """For features with equally many values, which share their expected spacings."""
    count = len(ordered)
    ordered = ordered[: count - int(IGNORED_TOP * count)]
    levels = (np.arange(len(ordered)) + 0.625) / (count + 0.25)  # Blom's plotting positions
    positive = ordered[0] > 0
    amounts = np.where(positive, ordered, 1)
    log_sizes = np.log(amounts[1:]).sum(axis=0) / 2 + np.log(amounts[:-1]).sum(axis=0) / 2

    weights = np.minimum(_independent_share(ordered), MAX_EVIDENT_VALUES / count)

    def fit(shapes: list[Quantiles], power: float = 1) -> np.ndarray:
        expected = np.diff([shape(levels) for shape in shapes])
        powered = ordered if power == 1 else transformed(amounts, np.full(len(positive), power))
        spacings = np.diff(powered, axis=0)
        scales = spacings.T @ (1 / expected.T) / len(spacings)
        likelihood = -np.log(expected).sum(axis=1) - len(spacings) * np.log(scales.clip(1e-300))
        likelihood += (power - 1) * log_sizes[:, None]  # the Jacobian
        likelihood[~positive & (power != 1)] = -np.inf
        return likelihood * weights[:, None]

    censored: list[Quantiles] = [
        partial(_truncated_normal, share * gap_rate) for share in CENSORED_SHARES
    ]
    censored.append(partial(_truncated_student, gap_rate))
    # A natural bound may cut a normal too, but hardly just where the gaps would put it.
    bounded: list[Quantiles] = [
        partial(_truncated_normal, share) for share in (gap_rate / 5, (1 + gap_rate) / 2)
    ]
    bounded += [np.positive, partial(gammaincinv, 1)]
    smooth: list[Quantiles] = [ndtri, logit, np.sqrt, partial(betaincinv, 2, 2)]
    smooth += [partial(_lognormal, spread) for spread in (-0.3, 0.15, 0.3, 0.5, 0.75, 1, 1.5)]
    smooth += [partial(gammaincinv, shape) for shape in (3, 5)]
    steep: list[Quantiles] = [partial(gammaincinv, shape) for shape in (1.5, 2)]
    steep += [partial(betaincinv, *shape) for shape in ((1, 3), (1.5, 4), (2, 5))]
    steep += [partial(_weibull, shape) for shape in (1.3, 1.6, 2)]
    near_zero = (ordered[0] >= 0) & (ordered[0] < ordered.std(axis=0))
    return Shapes(
        np.stack([fit(censored, power) for power in POWERS], axis=1),
        np.hstack([fit(bounded), fit([np.positive, partial(gammaincinv, 1)], power=0)]),
        np.hstack(
            [
                fit(smooth),
                fit(steep) - SHIFTED_ORIGIN * ~near_zero[:, None],
                fit([ndtri, partial(_lognormal, -0.3), partial(_lognormal, 0.3)], power=0),
            ]
        ),
    )


def _independent_share(ordered: np.ndarray) -> np.ndarray:
    """Ties are copies of one value, as within a group, unless the values are rounded to a grid."""
    spacings = np.diff(ordered, axis=0)
    distinct = spacings > 0
    step = np.where(distinct, spacings, np.inf).min(axis=0)
    on_grid = (distinct & (spacings < 1.001 * step)).sum(axis=0) > distinct.sum(axis=0) / 2
    return np.where(on_grid, 1, distinct.mean(axis=0))


def _truncated_normal(lost: float, levels: np.ndarray) -> np.ndarray:
    return ndtri(lost + (1 - lost) * levels)


def _truncated_student(lost: float, levels: np.ndarray, freedom: int = 4) -> np.ndarray:
    return stdtrit(freedom, lost + (1 - lost) * levels)


def _lognormal(spread: float, levels: np.ndarray) -> np.ndarray:
    """A negative spread skews it to the left."""
    return np.exp(spread * ndtri(levels)) / spread


def _weibull(shape: float, levels: np.ndarray) -> np.ndarray:
    return (-np.log1p(-levels)) ** (1 / shape)
