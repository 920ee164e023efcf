"""A certificate for an imputer: how far are its rows from the true ones?"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mcr_certify.concentration import upper_mean
from mcr_certify.data.assumptions import Assumption
from mcr_certify.data.imputation import FittedImputer
from mcr_certify.data.split import Split
from mcr_certify.noise import estimates
from mcr_certify.noise.estimates import Estimate
from mcr_certify.noise.regression import LinearImputer
from mcr_certify.reporting.certificate import Certificate, Constant, Term
from mcr_certify.reporting.formatting import figure, what_would_help
from mcr_core import MCRError, require
from mcr_tabular.schema import Bounds, CategoryColumn, Declared

METHODS = ("held-out", "constant", "worst-case", "regression-l2", "regression-l1")


@dataclass(frozen=True, repr=False)
class NoiseCertificate(Certificate):
    imputer: FittedImputer | LinearImputer

    @property
    def measured(self) -> float:
        """The bound without its margin for chance."""
        return self.terms["measured"].value

    @property
    def ranges(self) -> pd.DataFrame:
        """For each number: the "low" and "high" that it is clipped to, and its unit, "scale"."""
        space = self.imputer.space
        table = pd.DataFrame({"low": space.low, "high": space.high, "scale": space.scale})
        return table.iloc[space.schema.starts].set_axis(space.names)[~space.is_category]

    def fill(self, frame: pd.DataFrame) -> pd.DataFrame:
        """A table's features with the certified fills; a category gets its likeliest level."""
        space = self.imputer.space
        features = space.select(frame)
        values = space.inverse_transform(self.imputer.fill(features))
        filled = space.schema.decode(features, values)
        for column, span in space.schema.placed:
            if not isinstance(column, CategoryColumn) and features[column.name].hasnans:
                # Rounding a fill would make it another than the one certified.
                known = column.encode(features[column.name])[:, 0]
                filled[column.name] = np.where(np.isnan(known), values[:, span.start], known)
        given = space.select(frame, with_codes=True)
        for name, is_code in space.schema.suspected_cells(given).items():
            filled[name] = (
                filled[name].mask(is_code, given[name]) if is_code.any() else filled[name]
            )
        return filled


def certify_noise(
    frame: pd.DataFrame,
    imputer: str | Any = None,
    *,
    noise: str = "held-out",
    reference: pd.DataFrame | None = None,
    delta: float = 0.05,
    features: Collection[Any] | None = None,
    leave: Collection[Any] = (),
    kinds: Mapping[Any, str] | None = None,
    not_na: Mapping[Any, Any] | None = None,
    bounds: Bounds | None = None,
    standardise: bool = True,
    holdout: float = 0.5,
    random_state: int | None = None,
) -> NoiseCertificate:
    """Bound the expected distance between a row and its imputed copy, with confidence 1 - delta.

    Parameters
    ----------
    frame : DataFrame
        The table, with NaN for its gaps.
    imputer : str or imputer, optional
        A registered name, or an unfitted imputer of ours or of scikit-learn's. The default is
        `TableImputer()`, or the column mean where `noise` is "constant".
    noise : {"held-out", "constant", "worst-case", "regression-l2", "regression-l1"}
        The kind of bound. The last two bring their own imputer.
    reference : DataFrame, optional
        For "constant": other, complete rows of the same population. With them the bound holds
        whatever the cause of the gaps.
    delta : float, default=0.05
        The chance that the bound is wrong.
    features, leave : list of column names, optional
        The columns to use, by default all, and those not to.
    kinds, not_na : dict, optional
        What a column is, and its values that only look like codes for a gap, as in `TableImputer`.
        A suspected code counts as a gap.
    bounds : dict, optional
        {column: (low, high)}, in place of the range of the fitting rows.
    standardise : bool, default=True
        False measures distances in the columns' own units.
    holdout : float, default=0.5
        The share of rows that the imputer is not fitted on.
    random_state : int, optional
        Fixes the split and the fits.

    Returns
    -------
    NoiseCertificate
        It prints in words, and has `bound`, `measured`, `ranges` and `fill`.

    Raises
    ------
    Refusal
        If the table contradicts an assumption.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> table = pd.DataFrame(rng.random((1000, 1)) + 0.1 * rng.random((1000, 2)))
    >>> table.loc[rng.random(1000) < 0.2, 1] = np.nan
    >>> found = certify_noise(table, "regression", random_state=0)
    >>> found.measured < found.bound < found.trivial
    True
    """
    check_settings(noise, delta, METHODS)
    declared = Declared.of(kinds, not_na, bounds or ())
    split = Split.of(
        frame, None, features, leave, declared, bounds, standardise, random_state, holdout
    )
    return bound_noise(split, imputer, noise, delta, reference)


def check_settings(noise: str, delta: float, methods: tuple[str, ...]) -> None:
    require(noise in methods, "noise", noise, f"one of {', '.join(methods)}")
    require(1e-12 <= delta < 1, "delta", delta, "between 0 and 1, such as 0.05")


def bound_noise(
    split: Split, imputer: Any, method: str, delta: float, reference: Any = None
) -> NoiseCertificate:
    if reference is not None and method != "constant":
        raise MCRError("Reference rows serve only the noise bound 'constant'. Leave them out.")
    if method.startswith("regression") and imputer is not None:
        raise MCRError(f"The noise bound {method!r} brings its own imputer. Leave yours out.")
    # Refuse before the imputer is fitted, which can take minutes.
    tested = []
    if split.gapped.any() and method != "worst-case" and reference is None:
        tested.append(split.random_gaps)
        if method.startswith("regression") or (
            method == "held-out" and not estimates.by_rows(split)
        ):
            tested += split.independent_blocks
    fitted: FittedImputer | LinearImputer
    if method.startswith("regression"):
        fitted = LinearImputer.fit(split, int(method[-1]))
    else:
        chosen = "core:constant" if imputer is None and method == "constant" else imputer
        fitted = FittedImputer.fit(chosen, split.frame.iloc[split.fitting], split.space, split.seed)
        tested.append(_imputer_assumption(fitted.estimator))
    rows = split.held_out
    filled = fitted.fill(split.frame.iloc[rows])
    reach = np.sqrt((split.space.squared_farthest(filled) * split.gaps[rows]).sum(axis=1))
    if not split.gapped.any():
        estimate = Estimate(0, 0, "the table has no gaps")
    elif isinstance(fitted, LinearImputer):
        estimate = estimates.regression(split, fitted, delta)
    elif method == "worst-case":
        bound = upper_mean(reach, split.diameter, delta)
        estimate = Estimate(reach.mean(), bound, "each gap at the far end of its range")
    elif method == "constant":
        estimate = estimates.constant(split, fitted, filled, reference, delta)
    else:
        route = estimates.whole_rows if estimates.by_rows(split) else estimates.block_by_block
        estimate = route(split, fitted, delta)
    if reference is not None:
        text = "The reference rows are from the same population, and none is in the table."
        tested.append(Assumption("assumed", text))
    return _certificate(split, fitted, estimate, method, float(reach.mean()), delta, tested)


def _imputer_assumption(imputer: Any) -> Assumption:
    text = "The imputer has seen no held-out row, and fills each row from that row alone."
    ours = type(imputer).__module__.partition(".")[0] in ("mcr_core", "mcr_tabular")
    return Assumption("holds" if ours else "assumed", text)


def _certificate(
    split: Split,
    imputer: FittedImputer | LinearImputer,
    estimate: Estimate,
    method: str,
    trivial: float,
    delta: float,
    assumptions: list[Assumption],
) -> NoiseCertificate:
    measured = float(min(estimate.measured, estimate.bound))
    margin = float(estimate.bound) - measured
    units = "standard deviations" if split.standardised else "the columns' own units"
    if not split.gapped.any():
        verdict = ["There is nothing to impute."]
    elif method == "worst-case":
        verdict = ["This is the trivial bound, which any fills meet. Only fewer gaps lower it."]
        if split.range_source != "given" and not split.space.is_category[split.gapped].all():
            verdict.append(
                "The ranges are those of the known values. Hidden ones may lie beyond them, as "
                "with a detection limit: give the true ranges (--bounds) to have that counted."
            )
    else:
        beats = "better" if estimate.bound < trivial else "no better"
        verdict = [
            f"The bound is {beats} than the trivial one, {figure(trivial)}, which puts each "
            "missing value at the far end of its range.",
            what_would_help(margin, measured),
        ]
    return NoiseCertificate(
        subject=f"the expected distance between a row and its imputed copy, in {units} and with "
        "both clipped to each column's range,",
        confidence=1 - delta,
        trivial=trivial,
        terms={
            "measured": Term(measured, estimate.source),
            "margin": Term(margin, "for chance" + " and complexity" * ("regression" in method)),
        },
        constants={
            "m": Constant(len(split.held_out), "counted", "held-out rows"),
            "c": Constant(float(split.incomplete.mean()), "estimated", "share of rows with gaps"),
            "R": Constant(split.diameter, split.range_source, "diameter of the columns with gaps"),
        },
        assumptions=[*split.basic_assumptions, *assumptions],
        verdict=verdict,
        notes=split.notes,
        imputer=imputer,
    )
