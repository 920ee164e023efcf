"""Theorem 1: a certificate for a model that was trained on imputed rows."""

from collections.abc import Collection, Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from mcr_certify.data.imputation import ImputerChoice
from mcr_certify.data.independence.groups import GroupsArgument
from mcr_certify.data.split import Split
from mcr_certify.noise.certification import IMPUTER_METHODS, bound_noise, check_settings
from mcr_certify.risk import models
from mcr_certify.risk.bound import RiskBound, RiskCertificate
from mcr_certify.risk.losses import choose_loss
from mcr_certify.risk.models import Lipschitz, ModelChoice
from mcr_core import MCRError, require
from mcr_tabular.schema import Bounds, Declared


def certify(
    frame: pd.DataFrame,
    target: Hashable,
    imputer: ImputerChoice = None,
    *,
    model: ModelChoice = None,
    loss: str | None = None,
    positive: Hashable = None,
    lipschitz: Lipschitz = None,
    gap: str = "held-out",
    noise: str = "held-out",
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
) -> RiskCertificate:
    """Impute the features, train a model on them, and bound its expected loss on complete rows.

    It is Theorem 1 of Campagner, "Missing but not Missed: On Learnability Under Imputation".

    Parameters
    ----------
    frame : DataFrame
        The table, with NaN for its gaps.
    target : column name
        The column to predict. No imputer sees it.
    imputer : str or imputer, optional
        As in `certify_noise`.
    model : {"ridge", "logistic", "kernel"} or estimator, optional
        By default ridge for a number, and logistic for classes.
    loss : {"squared", "absolute", "error", "log"}, optional
        The first two are for a number, and the others for two classes.
    positive : class label, optional
        One class, to be told from all the others.
    lipschitz : float or callable, optional
        For a model that is neither linear nor an RBF `KernelRidge`: a limit on the slope of its
        score, or a function that gives one for the fitted estimator.
    gap : {"held-out", "uniform"}
        The bound on the generalisation gap. "held-out" trains the model on the fitting rows alone.
        "uniform" trains a linear or kernel model on all rows, and pays for its complexity.
    noise : {"held-out", "constant", "worst-case"}
        The bound on the imputation noise.
    delta, groups, features, leave, kinds, not_na, bounds, standardise, holdout, random_state
        As in `certify_noise`.

    Returns
    -------
    RiskCertificate
        It prints in words, and has `bound`, `baseline`, `noise`, `estimator` and `predict`.

    Raises
    ------
    Refusal
        If the table contradicts an assumption.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> table = pd.DataFrame(rng.random((1000, 1)) + 0.1 * rng.random((1000, 2)))
    >>> table.loc[rng.random(1000) < 0.2, 1] = np.nan
    >>> found = certify(table.assign(y=table[0] > 0.5), "y", "regression", random_state=0)
    >>> found.bound < found.baseline < found.trivial
    True
    """
    check_settings(noise, delta, IMPUTER_METHODS)
    require(target is not None, "target", target, "the name of a column")
    require(gap in ("uniform", "held-out"), "gap (--generalisation)", gap, "uniform or held-out")
    if gap == "uniform" and lipschitz is not None:
        raise MCRError("A Lipschitz constant does not limit overfitting. Use gap='held-out'.")
    declared = Declared.of(kinds, not_na, bounds or ())
    split = Split.of(
        frame, target, features, leave, declared, bounds, standardise, random_state, holdout, groups
    )
    criterion, y = choose_loss(split, loss, positive)
    estimators = models.candidates(model, criterion, split)
    noise_bound = bound_noise(split, imputer, noise, delta / 3)
    points = noise_bound.imputer.fill(split.frame)

    if gap == "held-out":
        training = split.fitting
        n_candidates = len(estimators) * len(criterion.variants())
    else:
        training = np.concatenate([split.fitting, split.held_out])
        n_candidates = None
    test_points = points[split.held_out]
    test_y = y[split.held_out]
    candidates = []
    for estimator in estimators:
        fitted = models.train(estimator, points[training], y[training])
        certified = models.with_constants(fitted, test_points, split, lipschitz)
        scores = models.scores(fitted, test_points)
        candidates += [
            RiskBound(split, noise_bound, certified, variant, scores, test_y, n_candidates, delta)
            for variant in criterion.variants()
        ]
    useful = _useful_candidates(candidates, criterion.baseline(test_y))

    def projected(row_multiple: float, error_multiple: float) -> float:
        return min(bound.projected(row_multiple, error_multiple) for bound in useful)

    return min(useful, key=RiskBound.projected).certificate(noise, projected)


def _useful_candidates(
    candidates: list[RiskBound], baseline: float, *, kept_gain: float = 0.9
) -> list[RiskBound]:
    """Those whose model keeps `kept_gain` of the best model's gain over a constant prediction.

    Left to itself, a loose bound would choose a model that predicts a constant.
    """
    best = min(bound.empirical_risk for bound in candidates)
    allowed = best + (1 - kept_gain) * max(baseline - best, 0)
    return [bound for bound in candidates if bound.empirical_risk <= allowed]
