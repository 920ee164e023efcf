"""Definition 2, measured: hide known values, train on the fills, and score on the truth."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from mcr_certify.data.imputation import FittedImputer
from mcr_certify.data.split import MIN_ROWS, Split
from mcr_certify.risk import models
from mcr_certify.risk.losses import choose_loss
from mcr_core import MCRError, progress_bar, require
from mcr_tabular import GapSimulator
from mcr_tabular.schema import Bounds, Declared


def measure_stability(
    frame: pd.DataFrame,
    target: Any,
    imputer: str | Any = None,
    *,
    model: str | Any = None,
    loss: str | None = None,
    positive: Any = None,
    gaps: GapSimulator | None = None,
    repeats: int = 5,
    features: Collection[Any] | None = None,
    leave: Collection[Any] = (),
    kinds: Mapping[Any, str] | None = None,
    not_na: Mapping[Any, Any] | None = None,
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
    split = Split.of(frame, target, features, leave, declared, bounds, standardise, random_state)
    criterion, y = choose_loss(split, loss, positive)
    estimators = models.candidates(model, criterion, split)
    rng = np.random.default_rng(split.seed)
    rows = rng.permutation(np.flatnonzero(~split.gaps.any(axis=1)))
    if len(rows) < MIN_ROWS or np.ptp(y[rows]) == 0:
        raise MCRError(
            f"The {len(rows)} complete rows are too few, or too alike, to hide values in. Leave "
            "out the emptiest columns."
        )
    if gaps is None and not split.gapped.any():
        raise MCRError("The features have no gaps to imitate. Simulate some (--simulate mcar).")
    clean, truth, y = split.frame.iloc[rows], split.points[rows], y[rows]
    results = []
    with progress_bar(repeats, True) as show:
        for repeat in range(repeats):
            show(repeat, "Measuring stability")
            if gaps:
                masked = gaps.hide(clean, rng)
            else:
                masked = clean.mask(split.gaps[rng.integers(len(split.gaps), size=len(rows))])
            for name in masked.columns[masked.isna().all()][:1]:
                raise MCRError(f"Hiding values left none in {name!r}. Leave that column out.")
            points = FittedImputer.fit(imputer, masked, split.space, split.seed).fill(masked)
            fitted = models.train(estimators[len(estimators) // 2], points, y)
            risks = [criterion(models.scores(fitted, x), y).mean() for x in (points, truth)]
            noise = np.linalg.norm(points - truth, axis=1).mean()
            results.append([noise, *risks, risks[1] - risks[0]])
    return pd.DataFrame(results, columns=["noise", "imputed risk", "clean risk", "difference"])
