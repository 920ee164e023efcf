"""A fitted statsmodels or lifelines model, as the figures that its own summary shows.

Both libraries have many kinds of result, and keep matrices beside them that are not always those of
the printed errors. So what is read here must reproduce the printed errors and p-values.
"""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from scipy import stats

from mcr_core.errors import MCRError

if TYPE_CHECKING:
    import pandas as pd

# Neither library has types, or one class for its results.
FittedModel = Any


@dataclass(frozen=True)
class ModelSummary:
    """A fitted model's table of coefficients."""

    kind: str
    estimates: "pd.Series | np.ndarray"
    errors: np.ndarray
    p_values: np.ndarray
    covariance: np.ndarray | None  #: None if the model did not keep the one behind its errors
    test_freedom: float  #: of its own tests; infinite where those are z tests
    residual_freedom: float  #: how much data it rests on, as mice counts for any kind of test
    null_values: np.ndarray | float = 0.0


def summarise(model: object) -> ModelSummary:
    """Read a model, or refuse it if its p-values do not follow from what was read."""
    libraries = {base.__module__.partition(".")[0] for base in type(model).__mro__}
    if not libraries & {"statsmodels", "lifelines"}:
        raise _refusal(model, "and no variances")
    try:
        fit = _of_lifelines(model) if "lifelines" in libraries else _of_statsmodels(model)
        is_reproduced = _is_reproduced(fit)
    except (AttributeError, KeyError, NotImplementedError, TypeError, ValueError) as error:
        raise _refusal(model, "with no table of estimates, errors and tests to read") from error
    if not is_reproduced:
        raise _refusal(model, "whose tests do not follow from its estimates and errors")
    return fit


def _refusal(model: object, cause: str) -> MCRError:
    return MCRError(
        f"pool got a {type(model).__name__} {cause}. Give fitted statsmodels or lifelines "
        "regressions, or each draw's estimates and squared standard errors, as in "
        "pool(estimates, variances, degrees_of_freedom=...)."
    )


def _of_lifelines(model: FittedModel) -> ModelSummary:
    """With `robust` or `cluster_col`, `variance_matrix_` is still that of the plain fit."""
    summary = model.summary
    errors = summary["se(coef)"].to_numpy()
    return ModelSummary(
        kind=type(model).__name__,
        estimates=summary["coef"],
        errors=errors,
        p_values=summary["p"].to_numpy(),
        covariance=_if_consistent(errors, np.asarray(model.variance_matrix_)),
        test_freedom=math.inf,
        residual_freedom=max(_events(model) - len(errors), 1),
        null_values=summary["cmp to"].to_numpy(float),
    )


def _events(model: FittedModel) -> float:
    """The number of events, including those whose time is left or interval censored."""
    from lifelines.utils import CensoringType  # type: ignore[import-untyped]

    if CensoringType.is_interval_censoring(model):
        happened = np.isfinite(np.asarray(model.upper_bound))
    else:
        happened = np.asarray(model.event_observed, bool) | CensoringType.is_left_censoring(model)
    # A row with a large weight stands for many, and one with a small weight is still a row.
    return float(max(happened.sum(), happened @ np.asarray(model.weights)))


def _of_statsmodels(result: FittedModel) -> ModelSummary:
    estimates = result.params
    # A table of terms by equations: a VAR's covariances go term by term, and others' by equation.
    order: Literal["C", "F"] = "C" if hasattr(result, "k_ar") else "F"
    errors = np.ravel(result.bse, order)
    p_values = np.ravel(result.pvalues, order)
    covariance = np.atleast_2d(result.cov_params())
    # With clustered errors, the clusters count and not the rows.
    freedom = getattr(result, "df_resid_inference", getattr(result, "df_resid", math.inf))
    test_freedom = freedom if getattr(result, "use_t", False) else math.inf
    if np.ndim(estimates) == 2:
        estimates = _flattened(estimates, order)
    if hasattr(result.model, "status"):  # PHReg, whose terms come unlabelled
        import pandas as pd

        estimates = pd.Series(estimates, result.model.exog_names)
        freedom = np.sum(result.model.status) - len(estimates)
    if hasattr(result, "fe_params"):  # A mixed model's other terms are ratios of variances.
        estimates = result.fe_params
        fixed = slice(len(estimates))
        errors = errors[fixed]
        p_values = p_values[fixed]
        covariance = covariance[fixed, fixed]
    return ModelSummary(
        kind=type(result.model).__name__,
        estimates=estimates,
        errors=errors,
        p_values=p_values,
        covariance=_if_consistent(errors, covariance),
        test_freedom=test_freedom,
        # A saturated model of counts has no residuals, and yet may rest on any number of cases.
        residual_freedom=freedom if freedom > 0 else math.inf,
    )


def _flattened(
    table: "pd.DataFrame | np.ndarray", order: Literal["C", "F"]
) -> "pd.Series | np.ndarray":
    """A table of terms by equations as one vector, labelled by equation and term."""
    if isinstance(table, np.ndarray):
        return table.ravel(order)
    by_equation = table.unstack()
    places = np.arange(table.size).reshape(table.shape, order="F")
    return by_equation.iloc[places.ravel(order)]


def _if_consistent(errors: np.ndarray, covariance: np.ndarray) -> np.ndarray | None:
    """The covariance if its diagonal gives these standard errors, and else None."""
    if covariance.shape != (len(errors), len(errors)):
        return None
    agrees = np.allclose(covariance.diagonal(), errors**2, rtol=1e-9, atol=0, equal_nan=True)
    return covariance if agrees else None


def _is_reproduced(fit: ModelSummary) -> bool:
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = np.abs(np.asarray(fit.estimates, float) - fit.null_values) / fit.errors
    p_values = 2 * stats.t.sf(ratios, fit.test_freedom)
    return np.allclose(p_values, fit.p_values, rtol=1e-6, atol=1e-12, equal_nan=True)
