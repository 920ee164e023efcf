"""After the draws: export them, fit the analysis model to them, or find its tipping point."""

import re
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple
from warnings import catch_warnings, filterwarnings

import numpy as np
import pandas as pd

from mcr_core import MCRError, listed, pool
from mcr_tabular.draws import outcome
from mcr_tabular.draws.formula import Formula
from mcr_tabular.draws.sensitivity import AT_A_BOUND, Delta, Shift
from mcr_tabular.frames import converted, with_fills
from mcr_tabular.imputer import TableImputer
from mcr_tabular.schema import as_frame
from mcr_tabular.schema.inputs import warn

# The names that mice gives the two added columns.
IMPUTATION = ".imp"
ROW = ".id"
#: The multiples of a delta that are tried, with either sign, until the conclusion changes.
MULTIPLES = (0.25, 0.5, 1, 2, 4, 8, 16, 32)


class TippingPoint(NamedTuple):
    multiple: float  #: of delta; NaN if none that was tried changes the conclusion
    table: pd.DataFrame  #: the term's pooled result at each multiple that was tried


def long_form(frame: pd.DataFrame, draws: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Stack the table with its gaps and then each draw, in the form that mice's `as.mids` reads.

    Parameters
    ----------
    frame : DataFrame
    draws : list of DataFrame

    Returns
    -------
    DataFrame
        `.imp` is 0 for the table and counts the draws from 1. `.id` counts the rows from 1.

    Examples
    --------
    >>> frame = pd.DataFrame({"x": [1.0, None]})
    >>> long_form(frame, [frame.fillna(2.0)])[".imp"].tolist()
    [0, 0, 1, 1]
    """
    tables = [as_frame(table) for table in (frame, *draws)]
    taken = [name for name in (IMPUTATION, ROW) if name in tables[0]]
    if taken:
        raise MCRError(f"The table has {listed(taken)}, which would be added again. Rename them.")
    if any(table.shape != tables[0].shape for table in tables):
        raise MCRError("The draws differ from the table in shape. Give the table that was sampled.")
    rows = np.arange(len(tables[0])) + 1
    numbered = [
        table.assign(**{IMPUTATION: number, ROW: rows}) for number, table in enumerate(tables)
    ]
    return converted(pd.concat(numbered, ignore_index=True), frame)


def tipping_point(
    imputer: TableImputer,
    frame: pd.DataFrame,
    term: Hashable,
    delta: Delta,
    analysis: Callable[[pd.DataFrame], object] | None = None,
    *,
    n_draws: int = 20,
    coverage: float = 0.95,
) -> TippingPoint:
    """Find the smallest multiple of a shift of the draws that changes the conclusion on a term.

    The conclusion changes when the term's pooled interval comes to include 0, or ceases to.
    Multiples up to 32 are tried, of either sign.

    Parameters
    ----------
    imputer : TableImputer
        Fitted.
    frame : DataFrame
        With its gaps.
    term : str
        The label of a coefficient of the analysis.
    delta : dict
        The shift, as for `TableImputer.sample`.
    analysis : function, optional
        From a completed table to a fitted statsmodels or lifelines model. By default the imputer's
        `formula` is fitted.
    n_draws : int
    coverage : float
        Of the interval.

    Returns
    -------
    TippingPoint
        The `multiple`, which is NaN if none changes the conclusion, and a `table` of the term's
        pooled result at each one that was tried.
    """
    incomplete, table = imputer._read(frame)
    model = imputer.model_
    shift = Shift(delta, model.rules)
    if analysis is None:
        check_analysis(imputer, term)
    imputer.blend_.check_request(n_draws)
    draws = imputer._draw(table, n_draws)

    def shifted_draws(multiple: float) -> list[np.ndarray]:
        rng = np.random.default_rng(model.seed)
        return [shift.applied(draw, *table, rng, multiple) for draw in draws]

    def pooled_term(multiple: float) -> pd.Series | None:
        with catch_warnings():
            filterwarnings("ignore", AT_A_BOUND)  # far multiples are only tried
            shifted = shifted_draws(multiple)
        if multiple and model.analysis and model.analysis.undefined(np.vstack(shifted)).any():
            return None
        if analysis is None:
            pooled = pooled_formula(imputer, shifted, coverage)
        else:
            tables = (with_fills(frame, model.schema.write(incomplete, draw)) for draw in shifted)
            pooled = pool([analysis(completed) for completed in tables], coverage=coverage)
        result = pooled.table.loc[_find_label(term, list(pooled.table.index))]
        if np.isnan(result["lower"]):
            raise MCRError(f"The analysis gives {term!r} no interval. Choose another term.")
        return result

    found = _search(pooled_term)
    if not np.isnan(found.multiple):
        shifted_draws(found.multiple)  # for its warning, if a bound holds this shift back
    return found


def _search(
    pooled_term: Callable[[float], pd.Series | None], *, n_bisections: int = 8
) -> TippingPoint:
    """Double the multiple until the conclusion changes, and then bisect.

    `pooled_term` gives the result at a multiple, or None if such a shift is impossible. Eight
    bisections find the tipping point to within half a percent.
    """
    unshifted = pooled_term(0)
    assert unshifted is not None
    results: dict[float, pd.Series] = {0: unshifted}

    def tips(multiple: float, *, record: bool) -> bool:
        result = pooled_term(multiple)
        if result is None:
            return False
        if record:
            results[multiple] = result
        return _conclusion(result) != _conclusion(unshifted)

    def bisect(inner: float, outer: float) -> float:
        for _ in range(n_bisections):
            middle = (inner + outer) / 2
            if tips(middle, record=False):
                outer = middle
            else:
                inner = middle
        tips(outer, record=True)
        return outer

    tipping_points = []
    previous = 0.0
    for size in MULTIPLES:
        for sign in (1, -1):
            if tips(sign * size, record=True):
                tipping_points.append(bisect(sign * previous, sign * size))
        if tipping_points:
            break
        previous = size
    table = pd.DataFrame(results).T.sort_index().rename_axis("multiple")
    return TippingPoint(min(tipping_points, key=abs, default=np.nan), table)


def _conclusion(result: pd.Series) -> int:
    """1 if the interval lies above 0, -1 if below, and 0 if it includes 0."""
    return int(result["lower"] > 0) - int(result["upper"] < 0)


def check_analysis(imputer: TableImputer, term: Hashable) -> None:
    """Refuse a tipping point of the imputer's formula, if it cannot be fitted or lacks the term."""
    model = imputer.model_
    if model.analysis is None or model.known_groups is not None:
        raise MCRError(
            "A tipping point needs an analysis model. Give the imputer a formula (--formula). For "
            "rows in groups, pass `tipping_point` a function that fits the model, in Python."
        )
    _find_label(term, _labels(model.analysis))


def pooled_formula(imputer: TableImputer, draws: list[np.ndarray], coverage: float = 0.95) -> Any:
    """Fit the imputer's formula to each draw, which is in compact form, and `pool` the fits."""
    formula = imputer.model_.analysis
    assert formula
    labels = np.array(_labels(formula))
    fits = [_fit_formula(formula, values) for values in draws]
    estimable = np.all([is_fitted for _, is_fitted in fits], axis=0)
    if not estimable.all():
        warn(
            f"The other terms determine {listed(labels[~estimable])}, as when a combination of "
            "levels has no row. Such collinear terms are left out of the fit; R gives them as NA."
        )

    first_place = 0 if formula.has_intercept else 1  # A fit always has a place for an intercept.
    estimates = []
    covariances = []
    for fit, is_fitted in fits:
        places = first_place + np.flatnonzero(estimable[is_fitted])
        estimates.append(pd.Series(fit.coefficients[places], labels[estimable].tolist()))
        covariances.append(fit.covariance[np.ix_(places, places)])

    degrees_of_freedom = fits[0][0].degrees_of_freedom
    # With no gap in its columns this is the plain fit, and only a linear one has t tests.
    if formula.kind != "linear" and all(other.equals(estimates[0]) for other in estimates):
        degrees_of_freedom = np.inf
    return pool(estimates, covariances, coverage=coverage, degrees_of_freedom=degrees_of_freedom)


def _fit_formula(formula: Formula, values: np.ndarray) -> tuple[outcome.OutcomeFit, np.ndarray]:
    """The fit to one draw, and which of the formula's labels it has a coefficient for."""
    formula.check_defined(values)
    inputs = np.column_stack(formula.design(values.T))
    response = formula.response(values.T)
    rows = ~np.isnan(inputs.sum(axis=1) + response.sum(axis=0))  # A skipped cell is still empty.
    if not rows.any():
        raise MCRError(
            f"Every row skipped a question in {formula.text!r}, so there are no rows to fit it to. "
            "Leave out a term."
        )
    kept = ~outcome.aliased(inputs[rows], formula.has_intercept or formula.kind == "Cox")
    fit = outcome.fit(
        formula.kind, inputs[rows][:, kept], response[:, rows], has_intercept=formula.has_intercept
    )
    return fit, np.append(True, kept) if formula.has_intercept else kept


def _labels(formula: Formula) -> list[str]:
    return ["Intercept", *formula.labels] if formula.has_intercept else formula.labels


def _find_label(term: Hashable, labels: Sequence[Hashable]) -> Hashable:
    """The term's label, whatever its spaces, its sign for a power and the order of its factors."""

    def factors(label: Hashable) -> list[str]:
        return sorted(re.sub(r"[\s`]", "", str(label)).replace("**", "^").split(":"))

    if term in labels:
        return term
    alike = [label for label in labels if factors(label) == factors(term)]
    if len(alike) != 1:
        raise MCRError(f"The analysis has no term {term!r}. It has {listed(labels, 20)}.")
    return alike[0]
