"""Estimate the quantities that a `Guide` is made of. Only this module needs torch."""

import numpy as np
import pandas as pd
import torch
from scipy.spatial.distance import pdist

from mcr_certify.data.imputation import FittedImputer
from mcr_core import Discrepancy, Layout, MCRError, create, torch_seed

SAMPLE_ROWS, SUBSETS, SUBSET_ROWS, MIN_COMPLETE = 2000, 8, 200, 4


def estimate(
    imputer: FittedImputer, frame: pd.DataFrame, discrepancy: str | Discrepancy, seed: int | None
) -> tuple[int, int, float, float, float, tuple[float, float], float, float]:
    """The arguments of `Guide`, from `n` to `shift`."""
    rng = np.random.default_rng(seed)
    gaps = frame.isna().to_numpy()
    lacking = gaps.any(axis=1)
    n, m = int((~lacking).sum()), int(lacking.sum())
    if n < MIN_COMPLETE or m == 0:
        raise MCRError(
            f"MCR's bounds compare complete rows with incomplete ones, but there are {n:,} and "
            f"{m:,}. Give a table with both."
        )
    complete, incomplete = (
        rng.permutation(np.flatnonzero(rows))[:SAMPLE_ROWS] for rows in (~lacking, lacking)
    )
    real, imputed = imputer.fill(frame.iloc[complete]), imputer.fill(frame.iloc[incomplete])
    restored = imputer.fill(frame.iloc[complete], gaps[rng.choice(incomplete, len(complete))])
    rows = torch.from_numpy(real).float()
    with torch.no_grad(), torch_seed(0):
        distance = create("discrepancy", discrepancy).setup(Layout(real.shape[1:]))
        # An untrained critic says nothing, so `measure` puts the best 1-Lipschitz one for it.
        lipschitz, dominance = 1.0, (1.0, 0.5)
        if not distance.has_critic:
            lipschitz, dominance = distance.lipschitz(rows), distance.dominance("squared", rows)
        if dominance is None:
            raise MCRError("No (C, alpha) is known for that discrepancy. Choose another.")
        shared = imputer.space.by_cell(~gaps.any(axis=0))
        shift = _excess(distance, real[:, shared], imputed[:, shared], rng) if shared.any() else 0.0
        whole = _excess(distance, real, imputed, rng)
    loss = float(np.mean(np.sum((restored - real) ** 2, axis=1)))
    # By Eq. 7, the distance between real and imputed rows is epsilon_d + xi.
    gap = max(whole - shift, 0.0)
    return n, m, float(pdist(real).max()), lipschitz, loss, dominance, gap, shift


def _excess(
    distance: Discrepancy, real: np.ndarray, other: np.ndarray, rng: np.random.Generator
) -> float:
    """Eq. 12: how much farther the other rows are from real ones than more real ones are."""
    size, total = min(len(real) // 2, len(other), SUBSET_ROWS), 0.0
    for _ in range(SUBSETS):
        drawn = np.vstack([rng.permutation(real)[: 2 * size], rng.permutation(other)[:size]])
        anchor, alike, unlike = torch.from_numpy(drawn).float().split(size)
        total += distance.measure(anchor, unlike) - distance.measure(anchor, alike)
    return max(total / SUBSETS, 0.0)
