"""After the draws: hand them over, or find how far from random the gaps may be."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from warnings import catch_warnings, filterwarnings

import numpy as np
import pandas as pd

from mcr_core import MCRError, listed, pool
from mcr_tabular.draws import outcome
from mcr_tabular.draws.sensitivity import AT_A_BOUND, Delta, Shift
from mcr_tabular.frames import converted, with_fills
from mcr_tabular.imputer import TableImputer
from mcr_tabular.schema import as_frame

IMPUTATION, ROW = ".imp", ".id"
MULTIPLES, BISECTIONS = (0.25, 0.5, 1, 2, 4, 8, 16, 32), 8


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
    (holed, table), model = imputer._read(frame), imputer.model_
    shift, results = Shift(delta, model.rules), {}
    if analysis is None:
        check_analysis(imputer, term)
    imputer.blend_.check_request(n_draws)
    draws = imputer._draw(table, n_draws)

    def conclusion(multiple: float) -> int:
        rng = np.random.default_rng(model.seed)
        with catch_warnings():
            filterwarnings("ignore", AT_A_BOUND)  # far multiples are only tried
            shown = [shift.applied(draw, *table, rng, multiple) for draw in draws]
        if multiple and model.analysis and model.analysis.undefined(np.vstack(shown)).any():
            return first  # such a shift is impossible
        if analysis is None:
            pooled = pooled_formula(imputer, shown, coverage)
        else:
            pooled = pool(
                [analysis(with_fills(frame, model.schema.write(holed, own))) for own in shown],
                coverage=coverage,
            )
        _check_term(term, pooled.table.index)
        row = results[multiple] = pooled.table.loc[term]
        return int(row["lower"] > 0) - int(row["upper"] < 0)

    first: int = conclusion(0)
    found, near = [], 0.0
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
    tried = pd.DataFrame(results).T.sort_index().rename_axis("multiple")
    return TippingPoint(min(found, key=abs, default=np.nan), tried)


def check_analysis(imputer: TableImputer, term: Any) -> None:
    model = imputer.model_
    if model.analysis is None or model.known_groups is not None:
        raise MCRError(
            "A tipping point needs an analysis. Give a formula or, as for rows in groups, give "
            "`tipping_point` a function that fits one."
        )
    _check_term(term, ["Intercept", *model.analysis.labels])


def _check_term(term: Any, labels: Any) -> None:
    if term not in labels:
        raise MCRError(f"The analysis has no term {term!r}. It has {listed(labels, 20)}.")


def pooled_formula(imputer: TableImputer, draws: list[np.ndarray], coverage: float = 0.95) -> Any:
    """The imputer's formula, fitted to each draw's compact matrix, and pooled."""
    formula, fits = imputer.model_.analysis, []
    assert formula
    for values in draws:
        inputs, response = np.column_stack(formula.design(values.T)), formula.response(values.T)
        rows = ~np.isnan(inputs.sum(axis=1) + response.sum(axis=0))
        fits.append(outcome.fit(formula.kind, inputs[rows], response[:, rows]))
    first, labels = int(formula.kind == "Cox"), ["Intercept", *formula.labels]
    return pool(
        [pd.Series(fit.coefficients, labels).iloc[first:] for fit in fits],
        [fit.covariance[first:, first:] for fit in fits],
        coverage=coverage,
        degrees_of_freedom=fits[0].degrees_of_freedom,
    )
