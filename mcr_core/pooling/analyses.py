"""The analyses of several draws, as arrays in which each term has one place."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mcr_core.errors import MCRError, listed
from mcr_core.pooling.fits import read_fit


@dataclass(frozen=True)
class Analyses:
    estimates: np.ndarray  #: (draws, ...)
    variances: np.ndarray
    covariances: np.ndarray | None  #: (draws, terms, terms)
    labels: list[Any] | None
    degrees_of_freedom: float  #: with no gaps, for Barnard and Rubin's correction
    test_freedom: float  #: of each analysis's own tests; infinite where those are z tests
    null_values: np.ndarray | float = 0.0  #: what the estimates are tested against

    @classmethod
    def of_models(cls, models: Any, freedom: float | None) -> "Analyses":
        is_several = isinstance(models, Iterable) and not isinstance(models, str)
        fits = [read_fit(model) for model in (models if is_several else [models])]
        if len(kinds := list(dict.fromkeys(fit.kind for fit in fits))) > 1:
            raise MCRError(
                f"pool got fits of several kinds: {listed(kinds)}. Fit one to all draws."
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
    def of_arrays(cls, estimates: Any, variances: Any, freedom: float | None) -> "Analyses":
        estimates = _by_draw(estimates)
        variances = _by_draw(variances)
        labels = list(estimates[0].index) if estimates and _is_labelled(estimates[0]) else None
        if labels is not None:
            variances = [
                _in_order(each if _is_labelled(each) else _labelled_as(each, point), labels, draw)
                for draw, (each, point) in enumerate(zip(variances, estimates, strict=False))
            ] + variances[len(estimates) :]
            estimates = [_in_order(each, labels, draw) for draw, each in enumerate(estimates)]
        if len(set(map(np.shape, estimates))) > 1 or len(set(map(np.shape, variances))) > 1:
            raise MCRError("The draws' analyses differ in their terms. Fit one model to all.")
        try:
            points = np.array(estimates, float)
            squares = np.array(variances, float)
        except (TypeError, ValueError):
            raise MCRError(
                "With variances, pool takes numbers. Give the estimates, or fitted models alone."
            ) from None
        whole = points.ndim == 2 and squares.shape == (*points.shape, points.shape[1])
        if len(points) < 2 or not (whole or squares.shape == points.shape):
            raise MCRError(
                f"pool got estimates of shape {points.shape} and variances of shape "
                f"{squares.shape}. Give an estimate and a variance for each of at least two draws."
            )
        diagonal = squares.diagonal(axis1=1, axis2=2) if whole else squares
        freedom = freedom or math.inf
        return cls(points, diagonal, squares if whole else None, labels, freedom, freedom)

    def of_terms(self, terms: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
        """The estimates and covariances of some terms, by label or else by position.
        The estimates are measured from their null values.
        """
        if self.covariances is None:
            raise MCRError(
                "A test needs covariances, and these analyses have only errors, as lifelines' "
                "robust fits do. Pool covariance matrices, or models that keep them."
            )
        labels = self.labels or list(range(self.estimates.shape[1]))
        if (unknown := [term for term in terms if term not in labels]) or not len(terms):
            raise MCRError(f"No term {listed(unknown)} to test. There are {listed(labels, 20)}.")
        places = [labels.index(term) for term in dict.fromkeys(terms)]
        return (self.estimates - self.null_values)[:, places], self.covariances[:, places][
            :, :, places
        ]


def _by_draw(given: Any) -> list[Any]:
    if hasattr(given, "iterrows"):
        return [row for _, row in given.iterrows()]
    return list(given) if np.iterable(given) else [given]


def _is_labelled(item: Any) -> bool:
    return hasattr(item, "reindex")


def _labelled_as(variances: Any, estimates: Any) -> Any:
    """Bare variances are in the order of their own draw's estimates."""
    import pandas as pd

    index = getattr(estimates, "index", None)
    if not _is_labelled(estimates) or set(np.shape(variances)) != {len(estimates)}:
        return variances
    if np.ndim(variances) == 2:
        return pd.DataFrame(variances, index, index)
    return pd.Series(variances, index)


def _in_order(item: Any, labels: list[Any], draw: int) -> Any:
    if not _is_labelled(item) or all(list(axis) == labels for axis in item.axes):
        return item
    for axis in item.axes:
        if odd := sorted(set(axis) ^ set(labels), key=str) or list(axis[axis.duplicated()]):
            raise MCRError(
                f"The terms of draw {draw + 1} do not match the first draw's estimates: "
                f"{listed(odd)}. Fit one model to all, with the same levels for each category."
            )
    return item.loc[labels] if item.ndim == 1 else item.loc[labels, labels]
