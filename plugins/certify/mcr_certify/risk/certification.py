"""Theorem 1: a certificate for a model that was trained on imputed rows."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from mcr_certify.data.split import Split
from mcr_certify.noise.certification import METHODS, bound_noise, check_settings
from mcr_certify.risk import models
from mcr_certify.risk.bound import RiskBound, RiskCertificate
from mcr_certify.risk.losses import choose_loss
from mcr_certify.risk.models import Lipschitz
from mcr_core import MCRError, require
from mcr_tabular.schema import Bounds, Declared

KEPT_GAIN = 0.9  # a tighter bound may cost a tenth of the model's gain over a constant


def certify(
    frame: pd.DataFrame,
    target: Any,
    imputer: str | Any = None,
    *,
    model: str | Any = None,
    loss: str | None = None,
    positive: Any = None,
    lipschitz: Lipschitz = None,
    gap: str = "held-out",
    noise: str = "held-out",
    delta: float = 0.05,
    features: Collection[Any] | None = None,
    leave: Collection[Any] = (),
    kinds: Mapping[Any, str] | None = None,
    not_na: Mapping[Any, Any] | None = None,
    bounds: Bounds | None = None,
    standardise: bool = True,
    holdout: float = 0.5,
    random_state: int | None = None,
) -> RiskCertificate:
    """Impute the features, train a model on them, and bound its risk on clean data.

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
    delta, features, leave, kinds, not_na, bounds, standardise, holdout, random_state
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
    check_settings(noise, delta, METHODS[:3])
    require(target is not None, "target", target, "the name of a column")
    require(gap in ("uniform", "held-out"), "gap (--generalisation)", gap, "uniform or held-out")
    if gap == "uniform" and lipschitz is not None:
        raise MCRError("A Lipschitz constant does not limit overfitting. Use gap='held-out'.")
    declared = Declared.of(kinds, not_na, bounds or ())
    split = Split.of(
        frame, target, features, leave, declared, bounds, standardise, random_state, holdout
    )
    criterion, y = choose_loss(split, loss, positive)
    estimators = models.candidates(model, criterion, split)
    epsilon = bound_noise(split, imputer, noise, delta / 3)
    X = epsilon.imputer.fill(split.frame)
    rows = split.fitting if gap == "held-out" else np.concatenate([split.fitting, split.held_out])
    X_test, y_test = X[split.held_out], y[split.held_out]
    n_candidates = len(estimators) * len(criterion.variants()) if gap == "held-out" else None
    candidates = []
    for estimator in estimators:
        fitted = models.train(estimator, X[rows], y[rows])
        described = models.describe(fitted, X_test, split, lipschitz)
        scores = models.scores(fitted, X_test)
        candidates += [
            RiskBound(split, epsilon, described, variant, scores, y_test, n_candidates, delta)
            for variant in criterion.variants()
        ]
    # Left to itself, a loose bound would choose a model that predicts a constant.
    best = min(bound.empirical_risk for bound in candidates)
    allowed = best + (1 - KEPT_GAIN) * max(criterion.baseline(y_test) - best, 0)
    useful = [bound for bound in candidates if bound.empirical_risk <= allowed]

    def projected(rows: float, errors: float) -> float:
        return min(bound.projected(rows, errors) for bound in useful)

    return min(useful, key=lambda bound: bound.projected(1, 1)).certificate(noise, projected)
