"""The bias of pooled estimates, and how often their 95% intervals cover, in simulated studies.

python benchmarks/tables/rubin_coverage.py [--runs 100] [--imputer regression]
"""

import argparse
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from scipy.special import expit

from mcr_core import MCRWarning, pool
from mcr_tabular import TableImputer

ROWS = 400
DRAWS = 10


class Study(NamedTuple):
    """Every term of interest has the coefficient 1."""

    whole: pd.DataFrame
    holed: pd.DataFrame
    analysis: Callable[[pd.DataFrame], Any]
    term: str = "x"
    settings: dict[str, Any] | None = None
    groups: str | None = None


def table(rng: np.random.Generator) -> pd.DataFrame:
    shared = rng.normal(size=(ROWS, 1))
    return pd.DataFrame(0.6 * shared + 0.8 * rng.normal(size=(ROWS, 3)), columns=["x", "z", "w"])


def hide(frame: pd.DataFrame, cause: pd.Series, rng: np.random.Generator) -> pd.DataFrame:
    """A third of x and of z, the more often the higher the cause is."""
    chance = expit((cause - cause.mean()) / cause.std() - 0.8)
    return frame.assign(**{name: frame[name].mask(rng.random(ROWS) < chance) for name in "xz"})


def regression(rng: np.random.Generator, terms: str = "x + z + w", **changes: Any) -> Study:
    frame = table(rng).assign(**changes)
    frame["y"] = frame.eval(terms.replace(":", "*")) + 1.5 * rng.normal(size=ROWS)
    return Study(frame, hide(frame, frame["y"], rng), lambda t: smf.ols(f"y ~ {terms}", t).fit())


def interaction(rng: np.random.Generator, declared: bool) -> Study:
    terms = "x + z + w + x:z"
    settings = {"formula": f"y ~ {terms}"} if declared else None
    return regression(rng, terms)._replace(term="x:z", settings=settings)


def block(rng: np.random.Generator) -> Study:
    study = regression(rng)
    lacking = (rng.random(ROWS) < expit(0.5 + study.whole["w"])).to_numpy()
    return study._replace(holed=study.whole.mask(np.outer(lacking, [True, True, False, False])))


def survival(rng: np.random.Generator) -> Study:
    frame = table(rng)
    times = rng.exponential(np.exp(-frame.eval("x + z / 2")))
    ends = rng.exponential(2, ROWS)
    frame = frame.assign(time=np.minimum(times, ends), event=(times < ends).astype(int))
    return Study(
        frame,
        hide(frame, frame["w"], rng),
        lambda t: smf.phreg("time ~ x + z", t, status=t["event"]).fit(),
        settings={"formula": "Surv(time, event) ~ x + z"},
    )


def schools(rng: np.random.Generator) -> Study:
    school = np.arange(ROWS) % 40
    frame = table(rng).assign(school=school, x=rng.normal(size=40)[school])
    frame["y"] = frame.eval("x + z") + rng.normal(size=40)[school] + rng.normal(size=ROWS)
    holed = hide(frame, frame["w"], rng).assign(x=frame["x"].mask((rng.random(40) < 0.3)[school]))

    def analysis(completed: pd.DataFrame) -> Any:
        return smf.ols("y ~ x + z", completed.groupby("school").mean()).fit()

    return Study(frame, holed, analysis, groups="school")


def censored(rng: np.random.Generator) -> Study:
    study = regression(rng)
    holed = study.whole.assign(x=study.whole["x"].where(study.whole["x"] > -0.5))
    return study._replace(holed=holed, settings={"bounds": {"x": (None, -0.5)}})


STUDIES: dict[str, Callable[[np.random.Generator], Study]] = {
    "linear": regression,
    "binary covariate": lambda rng: regression(rng, x=lambda t: 1.0 * (t["x"] > 0)),
    "block": block,
    "interaction, declared": lambda rng: interaction(rng, True),
    "interaction, undeclared": lambda rng: interaction(rng, False),
    "Cox": survival,
    "a school's variable": schools,
    "detection limit": censored,
}


def measure(study: Study, name: str, seed: int) -> dict[str, float]:
    imputer = TableImputer(name, random_state=seed, **study.settings or {})
    imputer.fit(study.holed, groups=study.groups)
    versions = {
        "complete": [study.whole] * 2,
        "draws": imputer.sample(study.holed, DRAWS),
        "best guesses": [imputer.transform(study.holed)] * 2,
        "complete cases": [study.holed.dropna()] * 2,
    }
    fits = {
        version: pool(map(study.analysis, tables)).table.loc[study.term]
        for version, tables in versions.items()
    }
    covered = {key: fit["lower"] <= 1 <= fit["upper"] for key, fit in fits.items()}
    return {"bias": fits["draws"]["estimate"] - fits["complete"]["estimate"], **covered}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--imputer", default="core:blend", help="where the chains start")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", MCRWarning)
    for title, make in STUDIES.items():
        runs = pd.DataFrame(
            measure(make(np.random.default_rng(seed)), arguments.imputer, seed)
            for seed in range(arguments.runs)
        )
        print(title, runs.mean().round(3).to_dict(), f"+/- {runs['bias'].sem():.3f}", flush=True)
