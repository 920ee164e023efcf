"""How often pooled 95% intervals cover a regression coefficient, with a block missing at random.

python benchmarks/tables/rubin_coverage.py [--runs 200]
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit

from mcr_core import MCRWarning, pool
from mcr_tabular import TableImputer

ROWS, DRAWS = 500, 20
# A gapped column as the outcome of one regression, and as a predictor in another.
MODELS = {"z1": {"x1": 1.0, "x2": -0.5}, "y": {"z1": 0.7, "x1": 0.5}}


def simulate(rng: np.random.Generator) -> pd.DataFrame:
    """About 60% of the rows lack z1 and z2, the more often the higher x1 is."""
    x1, x2, *noise = rng.normal(size=(5, ROWS))
    z1 = x1 - 0.5 * x2 + noise[0]
    frame = pd.DataFrame({"x1": x1, "x2": x2, "y": 0.7 * z1 + 0.5 * x1 + noise[1], "z1": z1})
    frame["z2"] = 0.5 * z1 + x2 + noise[2]
    frame.loc[rng.random(ROWS) < expit(0.5 + x1), ["z1", "z2"]] = np.nan
    return frame


def least_squares(frame: pd.DataFrame, outcome: str) -> tuple[np.ndarray, np.ndarray]:
    design = frame[list(MODELS[outcome])].assign(intercept=1).to_numpy()
    slopes, [residual], *_ = np.linalg.lstsq(design, frame[outcome])
    variances = np.linalg.inv(design.T @ design).diagonal() * residual / (ROWS - design.shape[1])
    return slopes[:-1], variances[:-1]


def covered(seed: int) -> dict[tuple[str, str], bool]:
    holed = simulate(np.random.default_rng(seed))
    imputer = TableImputer(random_state=seed).fit(holed)
    versions = {"draws": imputer.sample(holed, DRAWS), "best guess": [imputer.transform(holed)] * 2}
    hits = {}
    for version, frames in versions.items():
        for outcome, truth in MODELS.items():
            pooled = pool(*zip(*(least_squares(frame, outcome) for frame in frames), strict=True))
            for name, lower, upper in zip(truth, pooled.lower, pooled.upper, strict=True):
                hits[version, f"{outcome} on {name}"] = lower <= truth[name] <= upper
    return hits


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    warnings.simplefilter("ignore", MCRWarning)
    runs = []
    for seed in range(parser.parse_args().runs):
        runs.append(covered(seed))
        if len(runs) % 20 == 0:
            print(f"After {len(runs)} runs:", flush=True)
            print(pd.DataFrame(runs).mean().round(3).to_string(), flush=True)
