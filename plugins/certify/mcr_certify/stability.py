"""Definition 2, measured: hide known values, train on the fills, and score on the truth."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from mcr_certify import models
from mcr_certify.filling import Filler
from mcr_certify.losses import choose_loss
from mcr_certify.study import MIN_ROWS, Study
from mcr_core import MCRError, progress_bar, require
from mcr_tabular import GapSimulator
from mcr_tabular.schema import Bounds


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
    bounds: Bounds | None = None,
    standardise: bool = True,
    random_state: int | None = None,
) -> pd.DataFrame:
    """How much worse is a model on the true rows than on the imputed copies it was trained on?

    The complete rows get the gaps of randomly chosen rows, or those of `gaps`. Each repeat gives
    the mean "noise", the "imputed risk", the "clean risk" and their "difference". This is a
    measurement and no bound, so it takes any model. The settings are as in `certify`.
    """
    require(repeats >= 1, "repeats", repeats, "at least 1")
    require(target is not None, "target", target, "the name of a column")
    study = Study.of(
        frame,
        target,
        features=features,
        leave=leave,
        bounds=bounds,
        standardise=standardise,
        random_state=random_state,
    )
    measure, answers = choose_loss(study, loss, positive)
    estimators = models.candidates(model, measure, study)
    rng = np.random.default_rng(study.seed)
    rows = rng.permutation(np.flatnonzero(~study.gaps.any(axis=1)))
    if len(rows) < MIN_ROWS or np.ptp(answers[rows]) == 0:
        raise MCRError(
            f"The {len(rows)} complete rows are too few, or too alike, to hide values in. Leave "
            "out the emptiest columns."
        )
    if gaps is None and not study.gapped.any():
        raise MCRError("The features have no gaps to imitate. Simulate some (--simulate mcar).")
    clean, truth, answers = study.frame.iloc[rows], study.points[rows], answers[rows]
    results = []
    with progress_bar(repeats, True) as show:
        for repeat in range(repeats):
            show(repeat, "Measuring stability")
            if gaps:
                holed = gaps.hide(clean, rng)
            else:
                holed = clean.mask(study.gaps[rng.integers(len(study.gaps), size=len(rows))])
            for name in holed.columns[holed.isna().all()][:1]:
                raise MCRError(f"Hiding values left none in {name!r}. Leave that column out.")
            chosen = "tabular:table" if imputer is None else imputer
            points = Filler.fit(chosen, holed, study.space, study.seed).fill(holed)
            fitted = models.train(estimators[len(estimators) // 2], points, answers)
            risks = [measure(models.scores(fitted, x), answers).mean() for x in (points, truth)]
            noise = np.linalg.norm(points - truth, axis=1).mean()
            results.append([noise, *risks, risks[1] - risks[0]])
    return pd.DataFrame(results, columns=["noise", "imputed risk", "clean risk", "difference"])
