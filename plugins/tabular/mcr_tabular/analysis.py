"""After the draws: hand them over, or find how far from random the gaps may be."""

import re
from collections.abc import Callable, Sequence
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
MULTIPLES = (0.25, 0.5, 1, 2, 4, 8, 16, 32)  # of the delta, doubled until the conclusion changes
BISECTIONS = 8  # which then find the tipping point to within half a percent


class TippingPoint(NamedTuple):
    multiple: float  #: of delta; NaN if none that was tried changes the conclusion
    table: pd.DataFrame  #: the term's pooled result at each multiple that was tried


def long_form(frame: pd.DataFrame, draws: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """The table with its gaps and then each draw, as mice's `as.mids` reads them.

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
    if taken := [name for name in (IMPUTATION, ROW) if name in tables[0]]:
        raise MCRError(f"The table has {listed(taken)}, which would be added again. Rename them.")
    if any(table.shape != tables[0].shape for table in tables):
        raise MCRError("The draws differ from the table in shape. Give the table that was sampled.")
    rows = np.arange(len(tables[0])) + 1
    numbered = (table.assign(**{IMPUTATION: n, ROW: rows}) for n, table in enumerate(tables))
    return converted(pd.concat(numbered, ignore_index=True), frame)


def tipping_point(
    imputer: TableImputer,
    frame: pd.DataFrame,
    term: Any,
    delta: Delta,
    analysis: Callable[[pd.DataFrame], Any] | None = None,
    *,
    n_draws: int = 20,
    coverage: float = 0.95,
) -> TippingPoint:
    """The least multiple of a shift of the draws at which the conclusion on a term changes: its
    pooled interval comes to hold 0, or ceases to. Multiples up to 32 are tried, of either sign.

    Parameters
    ----------
    imputer : TableImputer
        Fitted.
    frame : DataFrame
        With its gaps.
    term : str
        A label of the analysis.
    delta : dict
        As for `TableImputer.sample`.
    analysis : function, optional
        From a completed table to a fitted statsmodels or lifelines model. By default the imputer's
        `formula` is fitted.
    n_draws : int
    coverage : float

    Returns
    -------
    TippingPoint
        The `multiple`, and a `table` of the term's pooled result at each one that was tried.
    """
    holed, table = imputer._read(frame)
    model = imputer.model_
    shift = Shift(delta, model.rules)
    if analysis is None:
        check_analysis(imputer, term)
    imputer.blend_.check_request(n_draws)
    draws = imputer._draw(table, n_draws)
    results = {}

    def shifted(multiple: float) -> list[np.ndarray]:
        rng = np.random.default_rng(model.seed)
        return [shift.applied(draw, *table, rng, multiple) for draw in draws]

    def conclusion(multiple: float) -> int:
        with catch_warnings():
            filterwarnings("ignore", AT_A_BOUND)  # far multiples are only tried
            shown = shifted(multiple)
        if multiple and model.analysis and model.analysis.undefined(np.vstack(shown)).any():
            return first  # such a shift is impossible
        if analysis is None:
            pooled = pooled_formula(imputer, shown, coverage)
        else:
            tables = (with_fills(frame, model.schema.write(holed, draw)) for draw in shown)
            pooled = pool([analysis(completed) for completed in tables], coverage=coverage)
        row = results[multiple] = pooled.table.loc[_label(term, list(pooled.table.index))]
        if np.isnan(row["lower"]):
            raise MCRError(f"The analysis gives {term!r} no interval. Choose another term.")
        return int(row["lower"] > 0) - int(row["upper"] < 0)

    first: int = conclusion(0)
    found = []
    near = 0.0
    for size in MULTIPLES:
        for inner, outer in ((near, size), (-near, -size)):
            if conclusion(outer) != first:
                for _ in range(BISECTIONS):
                    middle = (inner + outer) / 2
                    inner, outer = (
                        (middle, outer) if conclusion(middle) == first else (inner, middle)
                    )
                    results.pop(middle, None)
                conclusion(outer)
                found.append(outer)
        if found:
            break
        near = size
    least = min(found, key=abs, default=np.nan)
    if found:
        shifted(least)  # to say so, if a bound holds back the shift that is reported
    return TippingPoint(least, pd.DataFrame(results).T.sort_index().rename_axis("multiple"))


def check_analysis(imputer: TableImputer, term: Any) -> None:
    model = imputer.model_
    if model.analysis is None or model.known_groups is not None:
        raise MCRError(
            "A tipping point needs an analysis. Give a formula or, as for rows in groups, give "
            "`tipping_point` a function that fits one."
        )
    _label(term, _labels(model.analysis))


def pooled_formula(imputer: TableImputer, draws: list[np.ndarray], coverage: float = 0.95) -> Any:
    """The imputer's formula, fitted to each draw's compact matrix, and pooled."""
    formula = imputer.model_.analysis
    assert formula
    labels = np.array(_labels(formula))
    fits = [_fitted(formula, values) for values in draws]
    estimable = np.all([is_fitted for _, is_fitted in fits], axis=0)
    if not estimable.all():
        warn(
            f"The other terms determine {listed(labels[~estimable])}, as when a combination of "
            "levels has no row. R gives those as NA, and here they are left out."
        )
    estimates = []
    covariances = []
    for fit, is_fitted in fits:
        places = np.flatnonzero(estimable[is_fitted]) + (not formula.has_intercept)
        estimates.append(pd.Series(fit.coefficients[places], labels[estimable].tolist()))
        covariances.append(fit.covariance[np.ix_(places, places)])
    # With no gap in its columns this is the plain fit, and only a linear one has t tests.
    is_plain = all(each.equals(estimates[0]) for each in estimates)
    freedom = np.inf if is_plain and formula.kind != "linear" else fits[0][0].degrees_of_freedom
    return pool(estimates, covariances, coverage=coverage, degrees_of_freedom=freedom)


def _fitted(formula: Formula, values: np.ndarray) -> tuple[outcome.Fit, np.ndarray]:
    """The fit to one draw, and which of the formula's labels it has a coefficient for."""
    formula.check_defined(values)
    inputs = np.column_stack(formula.design(values.T))
    response = formula.response(values.T)
    rows = ~np.isnan(inputs.sum(axis=1) + response.sum(axis=0))  # A skipped cell is still empty.
    if not rows.any():
        raise MCRError(f"No row was asked all that {formula.text!r} has. Leave out a term.")
    kept = ~outcome.aliased(inputs[rows], formula.has_intercept or formula.kind == "Cox")
    fit = outcome.fit(
        formula.kind, inputs[rows][:, kept], response[:, rows], has_intercept=formula.has_intercept
    )
    return fit, np.append(True, kept) if formula.has_intercept else kept


def _labels(formula: Formula) -> list[str]:
    return ["Intercept", *formula.labels] if formula.has_intercept else formula.labels


def _label(term: Any, labels: list[Any]) -> Any:
    """The term's label, whatever its spaces, its sign for a power and the order of its factors."""

    def factors(label: Any) -> list[str]:
        return sorted(re.sub(r"[\s`]", "", str(label)).replace("**", "^").split(":"))

    if term in labels:
        return term
    alike = [label for label in labels if factors(label) == factors(term)]
    if len(alike) != 1:
        raise MCRError(f"The analysis has no term {term!r}. It has {listed(labels, 20)}.")
    return alike[0]
