"""How often each certified bound holds, in simulations whose truth is known.

python benchmarks/certify/coverage.py [--runs 500] [--cases NAME,NAME]

Nothing is standardised, so the scale of the data reaches every formula. The truth is measured on
fresh rows, from the certificate's own fills or predictions.
"""

import argparse
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from sklearn import set_config
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge

from mcr_certify import Refusal, certify, certify_noise, published

ROWS, FRESH_ROWS, SCALES = 600, 4000, (0.01, 1, 100)
NAMES = list("abcd")
Gaps = Callable[[np.ndarray, np.random.Generator], np.ndarray]
World = Callable[[int, float, np.random.Generator], tuple[pd.DataFrame, pd.DataFrame, np.ndarray]]


class Squashed(RegressorMixin, BaseEstimator):
    """A model that is not linear, and no steeper than its weights."""

    def fit(self, X, y):
        self.ridge_, self.size_ = Ridge(1e-9).fit(X, y), np.abs(y).max()
        return self

    def predict(self, X):
        return self.size_ * np.tanh(self.ridge_.predict(X) / self.size_)


def block(x, rng):
    return np.outer(rng.random(len(x)) < 0.3, [False, False, True, True])


def cells(x, rng):
    return rng.random(x.shape) < [0, 0, 0.2, 0.2]


def most_cells(x, rng):
    return rng.random(x.shape) < 0.6


def high_values(x, rng):
    return (x > 0.3) & (rng.random(x.shape) < [0, 0, 0.8, 0.8])


def rare(x, rng):
    return (x > 0) & (rng.random(x.shape) < [0, 0, 0, 0.04])


def smooth(gaps: Gaps, rows: int, scale: float, rng: np.random.Generator):
    """Correlated features in [-scale, scale], their copy with gaps, and a noisy target."""
    x = 0.6 * rng.uniform(-1, 1, (rows, 1)) + 0.4 * rng.uniform(-1, 1, (rows, 4))
    y = x @ [0.1, 0.1, 0.3, 0.3] + rng.uniform(-0.2, 0.2, rows)
    clean = pd.DataFrame(scale * x, columns=NAMES)
    return clean, clean.mask(gaps(x, rng)), scale * y


def coins(gaps: Gaps, rows: int, scale: float, rng: np.random.Generator):
    """Every value is at an end of its range and nothing can be learned: the bounds are tightest."""
    signs = rng.choice([-1.0, 1.0], (rows, 5))
    clean = pd.DataFrame(scale * signs[:, :4], columns=NAMES)
    return clean, clean.mask(gaps(signs[:, :4], rng)), scale * signs[:, 4]


def noise_case(draw: World, scale: float, seed: int, fresh, referenced=False, **settings):
    rng = np.random.default_rng(seed)
    _, holed, _ = draw(ROWS, scale, rng)
    if referenced:
        settings["reference"] = draw(ROWS, scale, rng)[0]
    imputer = None if "regression" in settings.get("noise", "") else SimpleImputer()
    bounds = dict.fromkeys(NAMES, (-scale, scale))
    found = certify_noise(
        holed, imputer, bounds=bounds, standardise=False, random_state=seed, **settings
    )
    return found.bound, np.linalg.norm(found.fill(fresh[1]) - fresh[0], axis=1).mean()


def printed_case(draw: World, scale: float, seed: int, fresh):
    means = draw(ROWS, scale, np.random.default_rng(seed))[1].mean()
    clean, holed, _ = fresh
    truth = np.linalg.norm(holed.fillna(means) - clean, axis=1).mean()
    return published.theorem_3(clean.var(), means), truth


def risk_case(draw: World, scale: float, seed: int, fresh, loss="squared", **settings):
    _, holed, y = draw(ROWS, scale, np.random.default_rng(seed))
    classes = loss in ("error", "log")
    found = certify(
        holed.assign(y=y > 0 if classes else y),
        "y",
        SimpleImputer(),
        loss=loss,
        bounds=dict.fromkeys(NAMES if classes else [*NAMES, "y"], (-scale, scale)),
        standardise=False,
        random_state=seed,
        **settings,
    )
    clean, _, y = fresh
    guess = found.predict(clean)
    if loss == "log":
        return found.bound, -np.log(np.where(y > 0, guess, 1 - guess)).mean()
    return found.bound, np.mean(guess != (y > 0) if classes else (guess - y) ** 2)


def slope(model: Squashed) -> float:
    return np.linalg.norm(model.ridge_.coef_)


BLOCK, CELLS, MOST, HIGH = (partial(smooth, g) for g in (block, cells, most_cells, high_values))
CASES = {
    "held-out-block": (partial(coins, block), noise_case),
    "held-out-cells": (CELLS, noise_case),
    "held-out-few-complete": (MOST, noise_case),
    "constant": (partial(coins, block), partial(noise_case, noise="constant")),
    "constant-reference": (HIGH, partial(noise_case, noise="constant", referenced=True)),
    "worst-case": (HIGH, partial(noise_case, noise="worst-case")),
    "regression-l2": (CELLS, partial(noise_case, noise="regression-l2")),
    "regression-l1": (BLOCK, partial(noise_case, noise="regression-l1")),
    "ridge-uniform": (BLOCK, partial(risk_case, gap="uniform")),
    "logistic-uniform": (BLOCK, partial(risk_case, loss="log", gap="uniform", noise="constant")),
    "kernel-uniform": (BLOCK, partial(risk_case, model="kernel", gap="uniform")),
    "lipschitz": (CELLS, partial(risk_case, model=Squashed(), lipschitz=slope)),
    "error-rate": (partial(coins, rare), partial(risk_case, loss="error", noise="worst-case")),
    "theorem-3-as-printed": (CELLS, printed_case),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--cases", default=",".join(CASES))
    args = parser.parse_args()
    set_config(skip_parameter_validation=True)  # it would take a good part of each small fit
    print(f"{'bound':<25}{'scale':>6}{'held':>6}{'failed':>8}{'refused':>9}{'bound / truth':>15}")
    for name in args.cases.split(","):
        draw, case = CASES[name]
        for index, scale in enumerate(SCALES):
            fresh, ratios = draw(FRESH_ROWS, scale, np.random.default_rng([1, index])), []
            for seed in range(index * args.runs, (index + 1) * args.runs):
                try:
                    bound, truth = case(draw, scale, seed, fresh)
                except Refusal:
                    continue
                ratios.append(bound / truth)
            held, refused = sum(ratio >= 1 for ratio in ratios), args.runs - len(ratios)
            counts = f"{held:>6}{len(ratios) - held:>8}{refused:>9}"
            print(f"{name:<25}{scale:>6}{counts}{np.median(ratios):>15.3g}", flush=True)


if __name__ == "__main__":
    main()
