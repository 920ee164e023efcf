"""The analyses of several draws, as arrays in which each term has one place."""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mcr_core.errors import MCRError, listed
from mcr_core.pooling.fits import summarise

# One draw's estimates or variances: a number, an array, or a pandas Series or DataFrame.
Figures = Any


@dataclass(frozen=True)
class Analyses:
    """What Rubin's rules need of each draw's analysis."""

    estimates: np.ndarray  #: (draws, ...)
    variances: np.ndarray
    covariances: np.ndarray | None  #: (draws, terms, terms)
    labels: list[Hashable] | None
    degrees_of_freedom: float  #: with no gaps, for Barnard and Rubin's correction
    test_freedom: float  #: of each analysis's own tests; infinite where those are z tests
    null_values: np.ndarray | float = 0.0  #: what the estimates are tested against

    @classmethod
    def of_models(cls, models: object, freedom: float | None) -> "Analyses":
        """From a fitted statsmodels or lifelines model for each draw."""
        if isinstance(models, Iterable) and not isinstance(models, str):
            fits = [summarise(model) for model in models]
        else:
            fits = [summarise(models)]
        kinds = list(dict.fromkeys(fit.kind for fit in fits))
        if len(kinds) > 1:
            raise MCRError(
                f"pool got models of several kinds: {listed(kinds)}. Fit the same to every draw."
            )
        has_covariances = all(fit.covariance is not None for fit in fits)
        analyses = cls.of_arrays(
            [fit.estimates for fit in fits],
            [fit.covariance if has_covariances else fit.errors**2 for fit in fits],
            freedom or min((fit.residual_freedom for fit in fits), default=None),
        )
        return replace(
            analyses,
            test_freedom=freedom or min(fit.test_freedom for fit in fits),
            null_values=fits[0].null_values,
        )

    @classmethod
    def of_arrays(cls, estimates: Figures, variances: Figures, freedom: float | None) -> "Analyses":
        """From each draw's estimates, and their variances or covariances. Labels are matched."""
        estimates = _by_draw(estimates)
        variances = _by_draw(variances)
        labels = None
        if estimates and _is_labelled(estimates[0]):
            labels = list(estimates[0].index)
            for draw in range(min(len(estimates), len(variances))):
                labelled = _labelled_as(variances[draw], estimates[draw])
                variances[draw] = _in_order(labelled, labels, draw)
            estimates = [_in_order(figures, labels, draw) for draw, figures in enumerate(estimates)]
        if len(set(map(np.shape, estimates))) > 1 or len(set(map(np.shape, variances))) > 1:
            raise MCRError("The draws' analyses differ in their terms. Fit one model to all.")

        try:
            points = np.array(estimates, float)
            squares = np.array(variances, float)
        except (TypeError, ValueError):
            raise MCRError(
                "With variances, pool takes numbers. Give the estimates, or fitted models alone."
            ) from None
        are_matrices = points.ndim == 2 and squares.shape == (*points.shape, points.shape[1])
        if len(points) < 2 or not (are_matrices or squares.shape == points.shape):
            raise MCRError(
                f"pool got estimates of shape {points.shape} and variances of shape "
                f"{squares.shape}. Give an estimate and a variance for each of at least two draws."
            )
        freedom = freedom or math.inf
        if are_matrices:
            return cls(
                points, squares.diagonal(axis1=1, axis2=2), squares, labels, freedom, freedom
            )
        return cls(points, squares, None, labels, freedom, freedom)

    def of_terms(self, terms: Sequence[Hashable]) -> tuple[np.ndarray, np.ndarray]:
        """The estimates, less their null values, and the covariances of some terms.

        Terms are named by label, or else by position.
        """
        if self.covariances is None:
            raise MCRError(
                "A test needs covariances, and these analyses have only standard errors, as "
                "lifelines' robust fits do. Pool covariance matrices, or models that keep them."
            )
        labels = self.labels or list(range(self.estimates.shape[1]))
        unknown = [term for term in terms if term not in labels]
        if unknown or len(terms) == 0:
            raise MCRError(f"No term {listed(unknown)} to test. There are {listed(labels, 20)}.")
        places = [labels.index(term) for term in dict.fromkeys(terms)]
        estimates = (self.estimates - self.null_values)[:, places]
        return estimates, self.covariances[:, places][:, :, places]


def _by_draw(given: Figures) -> list[Figures]:
    if hasattr(given, "iterrows"):
        return [row for _, row in given.iterrows()]
    return list(given) if np.iterable(given) else [given]


def _is_labelled(item: Figures) -> bool:
    return hasattr(item, "reindex")


def _labelled_as(variances: Figures, estimates: Figures) -> Figures:
    """Give bare variances the labels of their own draw's estimates."""
    import pandas as pd

    if _is_labelled(variances) or not _is_labelled(estimates):
        return variances
    if np.shape(variances) == (len(estimates), len(estimates)):
        return pd.DataFrame(variances, estimates.index, estimates.index)
    if np.shape(variances) == (len(estimates),):
        return pd.Series(variances, estimates.index)
    return variances


def _in_order(item: Figures, labels: list[Hashable], draw: int) -> Figures:
    """One draw's figures in the order of `labels`, which they must have once each."""
    if not _is_labelled(item) or all(list(axis) == labels for axis in item.axes):
        return item
    for axis in item.axes:
        unmatched = sorted(set(axis) ^ set(labels), key=str) or list(axis[axis.duplicated()])
        if unmatched:
            raise MCRError(
                f"The terms of draw {draw + 1} do not match the first draw's estimates: "
                f"{listed(unmatched)}. Fit one model to all, with the same levels of categories."
            )
    return item.loc[labels] if item.ndim == 1 else item.loc[labels, labels]
