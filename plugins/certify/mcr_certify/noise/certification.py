"""A certificate for an imputer: how far are its rows from the true ones?"""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from mcr_certify.data.assumptions import Assumption
from mcr_certify.data.imputation import FittedImputer, ImputerChoice
from mcr_certify.data.independence.groups import GroupsArgument
from mcr_certify.data.split import Split
from mcr_certify.noise import estimates
from mcr_certify.noise.estimates import NoiseEstimate
from mcr_certify.noise.regression import LinearFills
from mcr_certify.reporting.certificate import BoundConstant, BoundTerm, Certificate
from mcr_certify.reporting.formatting import figure, what_would_help
from mcr_core import MCRError, require
from mcr_tabular.schema import Bounds, CategoryColumn, Declared

#: The noise bounds for an imputer that has seen no held-out row, as a risk bound needs.
IMPUTER_METHODS = ("held-out", "constant", "worst-case")
#: Those that fit a regression of their own, each with the norm of its penalty.
REGRESSION_NORMS = {"regression-l2": 2, "regression-l1": 1}


@dataclass(frozen=True, repr=False)
class NoiseCertificate(Certificate):
    """A bound on the expected distance between a row and its imputed copy."""

    imputer: FittedImputer | LinearFills

    @property
    def measured(self) -> float:
        """The bound without its margin for sampling error."""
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
        # A suspected code was no evidence for the fills, but it is the user's value, and stays.
        given = space.select(frame, with_codes=True)
        for name, is_code in space.schema.suspected_cells(given).items():
            if is_code.any():
                filled[name] = filled[name].mask(is_code, given[name])
        return filled


def certify_noise(
    frame: pd.DataFrame,
    imputer: ImputerChoice = None,
    *,
    noise: str = "held-out",
    reference: pd.DataFrame | None = None,
    delta: float = 0.05,
    groups: GroupsArgument = None,
    features: Collection[Hashable] | None = None,
    leave: Collection[Hashable] = (),
    kinds: Mapping[Any, str] | None = None,
    not_na: Mapping[Any, object] | None = None,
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
    groups : column name or array, optional
        Marks the rows that depend on each other, such as a patient's visits. Whole groups are held
        out, and each counts once. By default they are found from identifiers that repeat, and from
        copies and near-copies of rows.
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
        The share of rows, or of groups, that the imputer is not fitted on.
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
    check_settings(noise, delta, (*IMPUTER_METHODS, *REGRESSION_NORMS))
    declared = Declared.of(kinds, not_na, bounds or ())
    split = Split.of(
        frame, None, features, leave, declared, bounds, standardise, random_state, holdout, groups
    )
    return bound_noise(split, imputer, noise, delta, reference)


def check_settings(noise: str, delta: float, methods: tuple[str, ...]) -> None:
    require(noise in methods, "noise", noise, f"one of {', '.join(methods)}")
    require(1e-12 <= delta < 1, "delta", delta, "between 0 and 1, such as 0.05")


def bound_noise(
    split: Split,
    imputer: ImputerChoice,
    method: str,
    delta: float,
    reference: pd.DataFrame | None = None,
) -> NoiseCertificate:
    """Test the method's assumptions, fit the imputer, and bound its noise."""
    if reference is not None and method != "constant":
        raise MCRError("Reference rows serve only the noise bound 'constant'. Leave them out.")
    if method in REGRESSION_NORMS and imputer is not None:
        raise MCRError(f"The noise bound {method!r} brings its own imputer. Leave yours out.")
    # Refuse before the imputer is fitted, which can take minutes.
    assumptions = _test_gaps(split, method) if reference is None else []

    fitted: FittedImputer | LinearFills
    if method in REGRESSION_NORMS:
        fitted = LinearFills.fit(split, REGRESSION_NORMS[method])
    else:
        if imputer is None and method == "constant":
            imputer = "core:constant"
        fitted = FittedImputer.fit(
            imputer, split.frame.iloc[split.fitting], split.space, split.seed
        )
        assumptions.append(_imputer_assumption(fitted.estimator))
    if reference is not None:
        text = "The reference rows are from the same population, and none is in the table."
        assumptions.append(Assumption("assumed", text))

    filled = fitted.fill(split.frame.iloc[split.held_out])
    worst_squares = split.space.squared_farthest(filled) * split.gaps[split.held_out]
    worst_distances = np.sqrt(worst_squares.sum(axis=1))
    if not split.has_gaps.any():
        estimate = NoiseEstimate(0, 0, "on a table with no gaps")
    elif isinstance(fitted, LinearFills):
        estimate = estimates.of_linear_fills(split, fitted, delta)
    elif method == "worst-case":
        estimate = estimates.worst_case(split, worst_distances, delta)
    elif method == "constant":
        estimate = estimates.of_constant_fills(split, fitted, filled, reference, delta)
    elif estimates.can_use_complete_rows(split):
        estimate = estimates.on_complete_rows(split, fitted, delta)
    else:
        estimate = estimates.block_by_block(split, fitted, delta)
    trivial = float(worst_distances.mean())
    return _certificate(split, fitted, estimate, method, trivial, delta, assumptions)


def _test_gaps(split: Split, method: str) -> list[Assumption]:
    """What the method assumes of the gaps. It raises `Refusal` if the table contradicts that."""
    if method == "worst-case" or not split.has_gaps.any():
        return []
    assumptions = [split.check_random_gaps()]
    goes_by_blocks = method in REGRESSION_NORMS or (
        method == "held-out" and not estimates.can_use_complete_rows(split)
    )
    if goes_by_blocks and len(split.blocks) > 1:
        assumptions.append(split.check_independent_blocks())
    return assumptions


def _imputer_assumption(imputer: BaseEstimator) -> Assumption:
    text = "The imputer has seen no held-out row, and fills each row from that row alone."
    is_ours = type(imputer).__module__.partition(".")[0] in ("mcr_core", "mcr_tabular")
    return Assumption("holds" if is_ours else "assumed", text)


def _certificate(
    split: Split,
    imputer: FittedImputer | LinearFills,
    estimate: NoiseEstimate,
    method: str,
    trivial: float,
    delta: float,
    assumptions: list[Assumption],
) -> NoiseCertificate:
    measured = float(min(estimate.measured, estimate.bound))
    margin = float(estimate.bound) - measured
    margin_meaning = "for sampling error"
    if method in REGRESSION_NORMS:
        margin_meaning += " and overfitting"
    units = "standard deviations" if split.standardised else "the columns' own units"
    counted = "rows" if split.groups.are_rows else "groups, with one random row for each"
    incomplete_share = float(split.is_incomplete.mean())
    return NoiseCertificate(
        subject=f"the mean distance between a true row and its imputed copy (in {units}, with "
        f"values clipped to each column's range){split.groups.scope}",
        confidence=1 - delta,
        trivial=trivial,
        terms={
            "measured": BoundTerm(measured, f"measured {estimate.source}"),
            "margin": BoundTerm(margin, margin_meaning),
        },
        constants={
            "m": BoundConstant(len(split.held_out), "counted", f"number of held-out {counted}"),
            "c": BoundConstant(incomplete_share, "estimated", "share of rows with gaps"),
            "R": BoundConstant(
                split.diameter, split.range_source, "farthest that a row can be from its fills"
            ),
        },
        assumptions=[*split.basic_assumptions, *assumptions],
        verdict=_verdict(split, method, measured, margin, trivial),
        notes=split.notes,
        imputer=imputer,
    )


def _verdict(
    split: Split, method: str, measured: float, margin: float, trivial: float
) -> list[str]:
    """What the bound is worth, and what would lower it."""
    if not split.has_gaps.any():
        return ["There is nothing to impute."]
    if method != "worst-case":
        comparison = "better" if measured + margin < trivial else "no better"
        return [
            f"That is {comparison} than the trivial bound, {figure(trivial)}, which puts each "
            "missing value as far from its fill as its range allows.",
            what_would_help(margin, measured),
        ]
    verdict = ["This is the trivial bound, which any fills meet. Only fewer gaps lower it."]
    if split.range_source != "given" and not split.space.is_category[split.has_gaps].all():
        verdict.append(
            "The ranges are those of the observed values. Missing ones may lie beyond them, as "
            "with a detection limit: give the true ranges (--bounds) to allow for that."
        )
    return verdict
