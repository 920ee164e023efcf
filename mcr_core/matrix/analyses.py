"""The analyses of several draws, as arrays in which each term has one place."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcr_core.errors import MCRError, listed


@dataclass(frozen=True)
class Analyses:
    estimates: np.ndarray  #: (draws, ...)
    variances: np.ndarray
    covariances: np.ndarray | None  #: (draws, terms, terms)
    labels: list[Any] | None
    degrees_of_freedom: float  #: with no gaps

    @classmethod
    def gather(cls, estimates: Any, variances: Any, freedom: float | None) -> "Analyses":
        if variances is None:
            fits = [_of_model(model) for model in estimates]
            estimates, variances = [fit[0] for fit in fits], [fit[1] for fit in fits]
            freedom = freedom or min((fit[2] for fit in fits), default=None)
        estimates, variances = _by_draw(estimates), _by_draw(variances)
        labels = list(estimates[0].index) if estimates and _is_labelled(estimates[0]) else None
        if labels is not None:
            variances = [
                _in_order(each if _is_labelled(each) else _labelled_as(each, own), labels, draw)
                for draw, (each, own) in enumerate(zip(variances, estimates, strict=False))
            ] + variances[len(estimates) :]
            estimates = [_in_order(each, labels, draw) for draw, each in enumerate(estimates)]
        if len(set(map(np.shape, estimates))) > 1 or len(set(map(np.shape, variances))) > 1:
            raise MCRError("The draws' analyses differ in their terms. Fit one model to all.")
        points, squares = np.array(estimates, float), np.array(variances, float)
        whole = points.ndim == 2 and squares.shape == (*points.shape, points.shape[1])
        if len(points) < 2 or not (whole or squares.shape == points.shape):
            raise MCRError(
                f"pool got estimates of shape {points.shape} and variances of shape "
                f"{squares.shape}. Give an estimate and a variance for each of at least two draws."
            )
        diagonal = squares.diagonal(axis1=1, axis2=2) if whole else squares
        return cls(points, diagonal, squares if whole else None, labels, freedom or math.inf)

    def of_terms(self, terms: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
        """The estimates and covariances of some terms, by label or else by position."""
        if self.covariances is None:
            raise MCRError("A test needs covariances. Pool models or their covariance matrices.")
        labels = self.labels or list(range(self.estimates.shape[1]))
        if (unknown := [term for term in terms if term not in labels]) or not len(terms):
            raise MCRError(f"No term {listed(unknown)} to test. There are {listed(labels, 20)}.")
        places = [labels.index(term) for term in dict.fromkeys(terms)]
        return self.estimates[:, places], self.covariances[:, places][:, :, places]


def _of_model(model: Any) -> tuple[Any, np.ndarray, float]:
    """As in mice, a survival model has as many degrees of freedom as events, less its terms."""
    if hasattr(model, "variance_matrix_"):  # lifelines
        freedom = np.sum(model.event_observed) - len(model.params_)
        return model.params_, np.asarray(model.variance_matrix_), max(freedom, 1)
    if not hasattr(model, "cov_params"):
        raise MCRError(
            f"pool got a {type(model).__name__} and no variances. Give fitted statsmodels or "
            "lifelines models, or estimates and their variances."
        )
    estimates, freedom = model.params, getattr(model, "df_resid", math.inf)
    if hasattr(model.model, "status"):  # PHReg, whose terms come unlabelled
        import pandas as pd

        estimates = pd.Series(estimates, model.model.exog_names)
        freedom = np.sum(model.model.status) - len(estimates)
    if hasattr(model, "fe_params"):  # A mixed model's other terms are ratios of variances.
        fixed = slice(len(model.fe_params))
        return model.fe_params, np.asarray(model.cov_params())[fixed, fixed], freedom
    if np.ndim(estimates) == 2:  # a column for each level of the outcome
        estimates = estimates.unstack() if _is_labelled(estimates) else estimates.T.ravel()
    return estimates, np.asarray(model.cov_params()), max(freedom, 1)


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
