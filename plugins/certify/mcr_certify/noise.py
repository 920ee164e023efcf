"""A certificate for an imputer: how far are its rows from the true ones?"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mcr_certify import epsilon
from mcr_certify.assumptions import Assumption
from mcr_certify.certificate import Certificate, Constant, Term, figure
from mcr_certify.concentration import upper_mean
from mcr_certify.epsilon import Finding
from mcr_certify.filling import Filler, features_of
from mcr_certify.regression import LinearFiller
from mcr_certify.study import Study
from mcr_core import MCRError, require
from mcr_tabular.schema import Bounds, CategoryColumn

METHODS = ("held-out", "constant", "worst-case", "regression-l2", "regression-l1")


@dataclass(frozen=True, repr=False)
class NoiseCertificate(Certificate):
    filler: Filler | LinearFiller

    @property
    def measured(self) -> float:
        """The bound without its margin for chance."""
        return self.terms["measured"].value

    @property
    def ranges(self) -> pd.DataFrame:
        """For each number: the "low" and "high" that it is clipped to, and its unit, "scale"."""
        space = self.filler.space
        table = pd.DataFrame({"low": space.low, "high": space.high, "scale": space.scale})
        return table.iloc[space.starts].set_axis(space.names)[~space.is_category]

    def fill(self, frame: pd.DataFrame) -> pd.DataFrame:
        """A table's features with the certified fills; a category gets its likeliest level."""
        space = self.filler.space
        features = features_of(frame, space)
        values = space.restore(self.filler.fill(features))
        filled = space.schema.decode(features, values)
        for column, span in space.schema.placed:
            if not isinstance(column, CategoryColumn) and features[column.name].hasnans:
                # Rounding a fill would make it another than the one certified.
                known = column.encode(features[column.name])[:, 0]
                filled[column.name] = np.where(np.isnan(known), values[:, span.start], known)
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
    bounds: Bounds | None = None,
    standardise: bool = True,
    holdout: float = 0.5,
    random_state: int | None = None,
) -> NoiseCertificate:
    """Bound the expected distance between a row and its imputed copy, with confidence 1 - delta.

    Parameters
    ----------
    imputer : a registered name, or an unfitted imputer of ours or of scikit-learn's. The default
        is `TableImputer()`, or the column mean where `noise` is "constant".
    noise : the kind of bound: "held-out", "constant", "worst-case", or "regression-l2" and
        "regression-l1", which bring their own imputer
    reference : for "constant": other, complete rows of the same population. With them the bound
        holds whatever the cause of the gaps.
    features, leave : the columns to use, and those not to
    bounds : {column: (low, high)}, in place of the range of the fitting rows
    standardise : False measures distances in the columns' own units
    holdout : the share of rows that the imputer is not fitted on

    Raises `Refusal` if the table contradicts an assumption.
    """
    check_settings(noise, delta, METHODS)
    study = Study.of(
        frame,
        features=features,
        leave=leave,
        bounds=bounds,
        standardise=standardise,
        holdout=holdout,
        random_state=random_state,
    )
    return bound_noise(study, imputer, noise, delta, reference)


def check_settings(noise: str, delta: float, methods: tuple[str, ...]) -> None:
    require(noise in methods, "noise", noise, f"one of {', '.join(methods)}")
    require(1e-12 <= delta < 1, "delta", delta, "between 0 and 1, such as 0.05")


def bound_noise(
    study: Study, imputer: Any, method: str, delta: float, reference: Any = None
) -> NoiseCertificate:
    if reference is not None and method != "constant":
        raise MCRError("Reference rows serve only the noise bound 'constant'. Leave them out.")
    if method.startswith("regression") and imputer is not None:
        raise MCRError(f"The noise bound {method!r} brings its own imputer. Leave yours out.")
    # Refuse before the imputer is fitted, which can take minutes.
    tested = []
    if study.gapped.any() and method != "worst-case" and reference is None:
        tested.append(study.random_gaps)
        if method.startswith("regression") or (method == "held-out" and not epsilon.by_rows(study)):
            tested += study.independent_blocks
    filler: Filler | LinearFiller
    if method.startswith("regression"):
        filler = LinearFiller.fit(study, int(method[-1]))
    else:
        default = "core:constant" if method == "constant" else "tabular:table"
        chosen = default if imputer is None else imputer
        filler = Filler.fit(chosen, study.frame.iloc[study.fitting], study.space, study.seed)
        tested.append(_imputer_assumption(filler.imputer))
    rows = study.held_out
    filled = filler.fill(study.frame.iloc[rows])
    reach = np.sqrt((study.space.squared_reach(filled) * study.gaps[rows]).sum(axis=1))
    if not study.gapped.any():
        finding = Finding(0, 0, "the table has no gaps")
    elif isinstance(filler, LinearFiller):
        finding = epsilon.regression(study, filler, delta)
    elif method == "worst-case":
        bound = upper_mean(reach, study.diameter, delta)
        finding = Finding(reach.mean(), bound, "each gap at the far end of its range")
    elif method == "constant":
        finding = epsilon.constant(study, filler, filled, reference, delta)
    else:
        route = epsilon.whole_rows if epsilon.by_rows(study) else epsilon.block_by_block
        finding = route(study, filler, delta)
    if reference is not None:
        text = "The reference rows are from the same population, and none is in the table."
        tested.append(Assumption("assumed", text))
    return _certificate(study, filler, finding, method, float(reach.mean()), delta, tested)


def _imputer_assumption(imputer: Any) -> Assumption:
    text = "The imputer has seen no held-out row, and fills each row from that row alone."
    ours = type(imputer).__module__.partition(".")[0] in ("mcr_core", "mcr_tabular")
    return Assumption("holds" if ours else "assumed", text)


def _certificate(
    study: Study,
    filler: Filler | LinearFiller,
    finding: Finding,
    method: str,
    trivial: float,
    delta: float,
    assumptions: list[Assumption],
) -> NoiseCertificate:
    measured = float(min(finding.measured, finding.bound))
    margin = float(finding.bound) - measured
    units = "standard deviations" if study.standardised else "the columns' own units"
    if not study.gapped.any():
        verdict = ["There is nothing to impute."]
    elif method == "worst-case":
        verdict = ["This is the trivial bound, which any fills meet. Only fewer gaps lower it."]
        if study.range_source != "given" and not study.space.is_category[study.gapped].all():
            verdict.append(
                "The ranges are those of the known values. Hidden ones may lie beyond them, as "
                "with a detection limit: give the true ranges (--bounds) to have that counted."
            )
    else:
        beats = "better" if finding.bound < trivial else "no better"
        lever = "More rows" if margin > measured else "A better imputer"
        verdict = [
            f"The bound is {beats} than the trivial one, {figure(trivial)}, which puts each "
            "missing value at the far end of its range.",
            f"{lever} would help most: more rows can remove {figure(margin)}, and a better "
            f"imputer up to {figure(measured)}.",
        ]
    lacking = study.gaps[study.held_out].any(axis=1)
    return NoiseCertificate(
        subject=f"the expected distance between a row and its imputed copy, in {units} and with "
        "both clipped to each column's range,",
        confidence=1 - delta,
        trivial=trivial,
        terms={
            "measured": Term(measured, finding.source),
            "margin": Term(margin, "for chance" + " and complexity" * ("regression" in method)),
        },
        constants={
            "m": Constant(len(lacking), "counted", "held-out rows"),
            "c": Constant(float(lacking.mean()), "estimated", "share of rows with gaps"),
            "R": Constant(study.diameter, study.range_source, "diameter of the columns with gaps"),
        },
        assumptions=[*study.groundwork, *assumptions],
        verdict=verdict,
        notes=study.notes,
        filler=filler,
    )
