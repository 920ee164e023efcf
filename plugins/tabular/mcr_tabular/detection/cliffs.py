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

#: A distribution's shape, as its quantile function. Its location and scale do not matter.
Shape = Callable[[np.ndarray], np.ndarray]

#: The share of the gaps that a limit may account for. The others are at random.
CENSORED_SHARES = (1.0, 0.7)


def _uniform(levels: np.ndarray) -> np.ndarray:
    return levels


def _truncated_normal(lost: float) -> Shape:
    """Without the share `lost` of its lower tail."""
    return lambda levels: ndtri(lost + (1 - lost) * levels)


def _truncated_student(lost: float, degrees_of_freedom: int = 4) -> Shape:
    return lambda levels: stdtrit(degrees_of_freedom, lost + (1 - lost) * levels)


def _lognormal(spread: float) -> Shape:
    """A negative spread skews it to the left."""
    return lambda levels: np.exp(spread * ndtri(levels)) / spread


def _weibull(shape: float) -> Shape:
    return lambda levels: (-np.log1p(-levels)) ** (1 / shape)


def _gamma(shape: float) -> Shape:
    return partial(gammaincinv, shape)


def _beta(a: float, b: float) -> Shape:
    return partial(betaincinv, a, b)


#: These have a cliff by nature: the uniform and the exponential.
BOUNDED: list[Shape] = [_uniform, _gamma(1)]
#: These fade out at their lower end. The first three are the normal, logistic and triangular.
SMOOTH: list[Shape] = [
    ndtri,
    logit,
    np.sqrt,
    _beta(2, 2),
    *(_lognormal(spread) for spread in (-0.3, 0.15, 0.3, 0.5, 0.75, 1, 1.5)),
    _gamma(3),
    _gamma(5),
]
#: These rise steeply from their lower end, as amounts do from 0.
STEEP: list[Shape] = [
    _gamma(1.5),
    _gamma(2),
    _beta(1, 3),
    _beta(1.5, 4),
    _beta(2, 5),
    *(_weibull(shape) for shape in (1.3, 1.6, 2)),
]
SMOOTH_LOGARITHMS: list[Shape] = [ndtri, _lognormal(-0.3), _lognormal(0.3)]


class ShapeLikelihoods(NamedTuple):
    """Each feature's log-likelihood under each shape. A power of a value below 0 has -inf."""

    #: (features, powers, 3): a normal whose lost tail holds each of the `CENSORED_SHARES` of the
    #: gaps, then a distribution with heavy tails that has lost all of them
    censored: np.ndarray
    bounded: np.ndarray  #: (features, shapes): those with a cliff by nature, such as the uniform
    smooth: np.ndarray  #: (features, shapes): those that fade out, symmetric or skewed

    @property
    def cliff_evidence(self) -> np.ndarray:
        """How much better than any smooth shape a cliff fits each feature."""
        cliff = np.maximum(self.censored.max(axis=(1, 2)), self.bounded.max(axis=1))
        return cliff - self.smooth.max(axis=1)


def shape_likelihoods(values: np.ndarray) -> ShapeLikelihoods:
    """Each column is a feature, with at least three distinct values."""
    ordered = np.sort(values, axis=0)
    counts = (~np.isnan(values)).sum(axis=0)
    parts = [
        _likelihoods_at_count(ordered[:count, counts == count], 1 - count / len(values))
        for count in np.unique(counts)
    ]
    places = np.argsort(np.argsort(counts, kind="stable"))  # of each feature among the parts
    return ShapeLikelihoods(
        censored=np.concatenate([part.censored for part in parts])[places],
        bounded=np.concatenate([part.bounded for part in parts])[places],
        smooth=np.concatenate([part.smooth for part in parts])[places],
    )


def _likelihoods_at_count(
    ordered: np.ndarray,
    gap_rate: float,
    *,
    ignored_top: float = 0.05,
    max_evident_values: int = 1000,
    shifted_origin: float = 3,
) -> ShapeLikelihoods:
    """For sorted features with equally many values, which share their expected spacings.

    Parameters
    ----------
    ignored_top : float
        This share of the values is left out, so that an outlier does not decide.
    max_evident_values : int
        No real column has exactly one of these shapes, so more values add no evidence.
    shifted_origin : float
        In log-likelihood: how unusual it is for an amount to rise steeply from anywhere but 0.
    """
    count = len(ordered)
    ordered = ordered[: count - int(ignored_top * count)]
    weights = np.minimum(_independent_share(ordered), max_evident_values / count)
    starts_near_zero = (ordered[0] >= 0) & (ordered[0] < ordered.std(axis=0))

    # A sum of spacings has a gamma distribution, so the likelihood keeps its form.
    ranks = _thinned_ranks(len(ordered))
    n_summed = np.diff(ranks)
    ordered = ordered[ranks]
    levels = (ranks + 0.625) / (count + 0.25)  # Blom's plotting positions
    is_positive = ordered[0] > 0
    amounts = np.where(is_positive, ordered, 1)
    log_sizes = n_summed @ (np.log(amounts[1:]) + np.log(amounts[:-1])) / 2

    def likelihoods(shapes: list[Shape], power: float = 1) -> np.ndarray:
        expected = np.diff([shape(levels) for shape in shapes]) / n_summed
        powered = ordered if power == 1 else transformed(amounts, np.full(len(is_positive), power))
        spacings = np.diff(powered, axis=0)
        scales = spacings.T @ (1 / expected.T) / ranks[-1]
        likelihood = -np.log(expected) @ n_summed - ranks[-1] * np.log(scales.clip(1e-300))
        if power != 1:
            likelihood += (power - 1) * log_sizes[:, None]  # the Jacobian
            likelihood[~is_positive] = -np.inf
        return likelihood * weights[:, None]

    censored = [_truncated_normal(share * gap_rate) for share in CENSORED_SHARES]
    censored.append(_truncated_student(gap_rate))
    # A natural bound may cut a normal too, but hardly just where the gaps would put it.
    cut_elsewhere = [_truncated_normal(gap_rate / 5), _truncated_normal((1 + gap_rate) / 2)]
    steep = likelihoods(STEEP)
    steep[~starts_near_zero] -= shifted_origin
    return ShapeLikelihoods(
        censored=np.stack([likelihoods(censored, power) for power in POWERS], axis=1),
        bounded=np.hstack([likelihoods(cut_elsewhere + BOUNDED), likelihoods(BOUNDED, power=0)]),
        smooth=np.hstack([likelihoods(SMOOTH), steep, likelihoods(SMOOTH_LOGARITHMS, power=0)]),
    )


def _thinned_ranks(count: int, *, max_ranks: int = 250) -> np.ndarray:
    """All ranks, or some that lie closest at the ends, where shapes differ most."""
    places = (1 - np.cos(np.linspace(0, np.pi, max_ranks))) / 2
    return np.unique(np.round(places * (count - 1))).astype(int)


def _independent_share(ordered: np.ndarray) -> np.ndarray:
    """The share of each feature's values that count as evidence.

    Ties are copies of one value, as within a group, unless the values are rounded to a grid.
    """
    spacings = np.diff(ordered, axis=0)
    is_distinct = spacings > 0
    step = np.where(is_distinct, spacings, np.inf).min(axis=0)
    n_single_steps = (is_distinct & (spacings < 1.001 * step)).sum(axis=0)
    is_on_grid = n_single_steps > is_distinct.sum(axis=0) / 2
    return np.where(is_on_grid, 1, is_distinct.mean(axis=0))
