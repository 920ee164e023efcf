"""Rubin's rules: one estimate, with an honest interval, from an analysis run on each draw."""

import math
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from mcr_core.errors import MCRError, MCRWarning, listed, require
from mcr_core.matrix.analyses import Analyses


class WaldTest(NamedTuple):
    statistic: float  #: F, on the two degrees of freedom below
    terms: int
    degrees_of_freedom: float
    p_value: float


class Estimates(NamedTuple):
    estimate: np.ndarray
    standard_error: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    degrees_of_freedom: np.ndarray
    missing_share: np.ndarray  #: of the variance, which is due to the gaps


class Pooled(Estimates):
    """What `pool` returns. Labelled terms print as their `table`."""

    _analyses: Analyses

    @property
    def p_value(self) -> np.ndarray:
        """Two-sided, against 0."""
        with np.errstate(divide="ignore", invalid="ignore"):
            ratio = np.where(self.estimate == 0, 0, np.abs(self.estimate) / self.standard_error)
        return 2 * stats.t.sf(ratio, self.degrees_of_freedom)

    @property
    def missing_information(self) -> np.ndarray:
        """The fraction of missing information, which mice calls fmi."""
        return self.missing_share + (1 - self.missing_share) * 2 / (self.degrees_of_freedom + 3)

    @property
    def table(self) -> Any:
        """A DataFrame with a row for each term."""
        import pandas as pd  # The core does not need it, but labels come from it.

        names = [*self._fields[:-1], "p_value", "missing_information"]
        columns = {name: np.ravel(getattr(self, name)) for name in names}
        return pd.DataFrame(columns, self._analyses.labels and pd.Index(self._analyses.labels))

    def test(self, terms: Sequence[Any]) -> WaldTest:
        """Whether several terms are all 0: the pooled Wald test, which mice calls D1."""
        points, covariances = self._analyses.of_terms([terms] if isinstance(terms, str) else terms)
        (draws, count), mean = points.shape, points.mean(axis=0)
        precision = np.linalg.pinv(covariances.mean(axis=0), hermitian=True)
        increase = (1 + 1 / draws) * np.trace(np.atleast_2d(np.cov(points.T)) @ precision) / count
        statistic = float(mean @ precision @ mean / (count * (1 + increase)))
        freedom = _wald_freedom(increase, count, draws, self._analyses.degrees_of_freedom)
        p_value = stats.f.sf(statistic, count, min(freedom, 1e12))
        return WaldTest(statistic, count, float(freedom), float(p_value))

    def __repr__(self) -> str:
        labelled = hasattr(self, "_analyses") and self._analyses.labels is not None
        return (
            self.table.to_string(float_format="{:.4g}".format) if labelled else super().__repr__()
        )


def pool(
    estimates: Any,
    variances: Any = None,
    *,
    coverage: float = 0.95,
    degrees_of_freedom: float | None = None,
) -> Pooled:
    """Combine the analyses of several draws by Rubin's rules.

    Parameters
    ----------
    estimates : list
        For each draw: a fitted statsmodels or lifelines model, or a Series, array or number.
    variances : list, optional
        Unless models are given: each draw's squared standard errors, or its covariance matrix.
        Labels are matched, in whatever order they come.
    coverage : float
        Of the pooled interval.
    degrees_of_freedom : float, optional
        Those that the analysis would have with no gaps, for Barnard and Rubin's correction.
        By default the models' own, or else infinite.

    Returns
    -------
    Pooled
        The arrays `estimate`, `standard_error`, `lower`, `upper`, `degrees_of_freedom`, `p_value`
        and `missing_information`; all of them as a labelled `table`; and `test(terms)`.

    Examples
    --------
    >>> float(pool([1.0, 3.0], [1.0, 1.0]).standard_error)
    2.0
    """
    require(0 < coverage < 1, "coverage", coverage, "between 0 and 1, such as 0.95")
    positive = degrees_of_freedom is None or degrees_of_freedom > 0
    require(positive, "degrees_of_freedom", degrees_of_freedom, "above 0")
    analyses = Analyses.gather(estimates, variances, degrees_of_freedom)
    points, squares = analyses.estimates, analyses.variances
    if (squares < 0).any():
        raise MCRError("pool got a variance below 0. Give squared standard errors.")
    if len(failed := np.unique(np.nonzero(~np.isfinite(points + squares))[0])):
        warnings.warn(
            f"The analysis of draw {listed(failed + 1)} is not finite, and so neither is the "
            "pooled one. Look there for a logarithm of 0, an empty level or a fit that failed.",
            MCRWarning,
            stacklevel=2,
        )
    count, estimate = len(points), points.mean(axis=0)
    between = (1 + 1 / count) * (points - points[0]).var(axis=0, ddof=1)
    total = squares.mean(axis=0) + between
    share = between / np.where(total > 0, total, 1)
    inverse = share**2 / (count - 1)
    with np.errstate(divide="ignore"):
        # Where the gaps hold all the information, the observed data lend no degrees of freedom.
        observed = _observed_freedom(analyses.degrees_of_freedom) * np.where(
            share < 1, 1 - share, 1
        )
        freedom = 1 / (inverse + 1 / observed)
    error = np.sqrt(total)
    half = stats.t.ppf((1 + coverage) / 2, freedom) * error
    pooled = Pooled(estimate, error, estimate - half, estimate + half, freedom, share)
    pooled._analyses = analyses
    return pooled


def _observed_freedom(complete: float) -> float:
    return complete * (1 - 2 / (complete + 3))


def _wald_freedom(increase: float, terms: int, draws: int, complete: float) -> float:
    """Reiter's (2007) for a small table; else that of Li, Raghunathan and Rubin (1991)."""
    t, most = terms * (draws - 1), _observed_freedom(complete)
    if increase < 1e-12:
        return most
    if t <= 4:
        return min(t * (1 + 1 / terms) * (1 + 1 / increase) ** 2 / 2, most)
    a = increase * t / (t - 2)
    near, far = most - 2 * (1 + a), most - 4 * (1 + a)
    if math.isinf(complete) or far <= 0:
        return min(4 + (t - 4) * (1 + 1 / a) ** 2, most)
    series = near / (1 + a) ** 2 + (8 * near / far + 4) / (1 + a)
    series += 4 / near + 16 * near / far**2 + 8 / far
    return 4 + far / (1 + a**2 * series / (t - 4))
