"""Campagner's Definition 2, measured: train on imputed rows, and score on the true ones."""

from collections.abc import Collection, Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from mcr_certify.data.imputation import FittedImputer, ImputerChoice
from mcr_certify.data.split import MIN_ROWS, Split
from mcr_certify.risk import models
from mcr_certify.risk.losses import choose_loss
from mcr_core import MCRError, progress_bar, require
from mcr_tabular import GapSimulator
from mcr_tabular.schema import Bounds, Declared


def measure_stability(
    frame: pd.DataFrame,
    target: Hashable,
    imputer: ImputerChoice = None,
    *,
    model: models.ModelChoice = None,
    loss: str | None = None,
    positive: Hashable = None,
    gaps: GapSimulator | None = None,
    repeats: int = 5,
    features: Collection[Hashable] | None = None,
    leave: Collection[Hashable] = (),
    kinds: Mapping[Any, str] | None = None,
    not_na: Mapping[Any, object] | None = None,
    bounds: Bounds | None = None,
    standardise: bool = True,
    random_state: int | None = None,
) -> pd.DataFrame:
    """How much worse is a model on the true rows than on the imputed copies it was trained on?

    This is a measurement and no bound, so it takes any model.

    Parameters
    ----------
    frame, target, imputer, model, loss, positive
        As in `certify`.
    gaps : GapSimulator, optional
        Hides values of the complete rows. By default they get the gaps of randomly chosen rows.
    repeats : int, default=5
        How often values are hidden, and the imputer and the model fitted again.
    features, leave, kinds, not_na, bounds, standardise, random_state
        As in `certify_noise`.

    Returns
    -------
    DataFrame
        For each repeat: the mean "noise", the "imputed risk", the "clean risk" and their
        "difference".

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> table = pd.DataFrame(rng.random((1000, 1)) + 0.1 * rng.random((1000, 2)))
    >>> table.loc[rng.random(1000) < 0.2, 1] = np.nan
    >>> runs = measure_stability(table.assign(y=2 * table[0]), "y", "constant", random_state=0)
    >>> runs.shape
    (5, 4)
    """
    require(repeats >= 1, "repeats", repeats, "at least 1")
    require(target is not None, "target", target, "the name of a column")
    declared = Declared.of(kinds, not_na, bounds or ())
    split = Split.of(
        frame,
        target,
        features,
        leave,
        declared,
        bounds,
        standardise,
        random_state,
        needs_independence=False,
    )
    criterion, y = choose_loss(split, loss, positive)
    estimators = models.candidates(model, criterion, split)
    estimator = estimators[len(estimators) // 2]  # For a named model, the middle penalty.
    rng = np.random.default_rng(split.seed)
    rows = rng.permutation(np.flatnonzero(~split.gaps.any(axis=1)))
    if len(rows) < MIN_ROWS or np.ptp(y[rows]) == 0:
        raise MCRError(
            f"The {len(rows)} complete rows are too few, or too alike, to hide values in. Leave "
            "out the emptiest columns."
        )
    if gaps is None and not split.has_gaps.any():
        raise MCRError("The features have no gaps to imitate. Simulate some (--simulate mcar).")

    truth = split.points[rows]
    y = y[rows]
    results = []
    with progress_bar(repeats, True) as show:
        for repeat in range(repeats):
            show(repeat, "Measuring stability")
            masked = _with_gaps(split, rows, gaps, rng)
            points = FittedImputer.fit(imputer, masked, split.space, split.seed).fill(masked)
            fitted = models.train(estimator, points, y)
            imputed_risk = criterion(models.scores(fitted, points), y).mean()
            clean_risk = criterion(models.scores(fitted, truth), y).mean()
            noise = np.linalg.norm(points - truth, axis=1).mean()
            results.append([noise, imputed_risk, clean_risk, clean_risk - imputed_risk])
    return pd.DataFrame(results, columns=["noise", "imputed risk", "clean risk", "difference"])


def _with_gaps(
    split: Split, rows: np.ndarray, gaps: GapSimulator | None, rng: np.random.Generator
) -> pd.DataFrame:
    """The complete rows with simulated gaps, or else with those of randomly chosen rows."""
    complete = split.frame.iloc[rows]
    if gaps:
        masked = gaps.hide(complete, rng)
    else:
        masked = complete.mask(split.gaps[rng.integers(len(split.gaps), size=len(rows))])
    emptied = masked.columns[masked.isna().all()]
    if len(emptied):
        raise MCRError(f"Hiding values left none in {emptied[0]!r}. Leave that column out.")
    return masked
