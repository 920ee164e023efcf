"""Certificates for dependent rows, and false alarms on independent ones.

python benchmarks/certify/dependence.py [--runs 100] [--data DATA] [--only dependent|independent]

Each dependent table asks for a bound on the noise of a nearest-neighbour imputer, which gains most
from a twin among the fitting rows. The truth is measured on fresh, independent rows.
"""

import argparse
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from sklearn.impute import KNNImputer, SimpleImputer

from mcr_certify import Refusal, certify_noise

NAMES = list("abcdef")
Draw = Callable[[np.random.Generator], pd.DataFrame]


def normal(rng: np.random.Generator, rows: int = 600) -> pd.DataFrame:
    """Six columns with unit variance and a correlation of 0.36."""
    values = 0.6 * rng.normal(size=(rows, 1)) + 0.8 * rng.normal(size=(rows, 6))
    return pd.DataFrame(values, columns=NAMES)


def with_gaps(frame: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    return frame.assign(f=frame["f"].mask(rng.random(len(frame)) < 0.3))


def visits(rng, sizes, spread, column=None, shuffle=True):
    """Each subject has `sizes` rows. `spread` is the standard deviation within a subject."""
    subject = np.repeat(np.arange(len(sizes)), sizes)
    frame = np.sqrt(1 - spread**2) * normal(rng, len(sizes)).iloc[subject].reset_index(drop=True)
    frame = with_gaps(frame + spread * normal(rng, len(subject)), rng)
    if column:
        frame[column] = subject
    return frame.sample(frac=1, random_state=rng) if shuffle else frame


def series(rng, memory, rows=1000, dated=False):
    shocks = normal(rng, rows + 1000) * np.sqrt(1 - memory**2)
    frame = pd.DataFrame(lfilter([1], [1, -memory], shocks, axis=0)[-rows:], columns=NAMES)
    frame = with_gaps(frame, rng)
    if dated:
        frame["day"] = pd.date_range("2020-01-01", periods=rows)
        return frame.sample(frac=1, random_state=rng)
    return frame


def other_relation(rng):
    """Each column is distributed alike in the rows with gaps, but half have changed their sign."""
    values = 0.95 * rng.normal(size=(1000, 1)) + 0.31 * rng.normal(size=(1000, 6))
    lacks = rng.random(1000) < 0.3
    values[lacks, :3] *= -1
    frame = pd.DataFrame(values, columns=NAMES)
    return frame.assign(f=frame["f"].mask(lacks))


def other_level(rng):
    frame = normal(rng)
    return frame.assign(f=frame["f"].mask(frame["a"] + rng.normal(size=len(frame)) > 0.7))


DEPENDENT: dict[str, Draw] = {
    "no dependence": partial(visits, sizes=[1] * 600, spread=0),
    "300 rows, 3 copies each": partial(visits, sizes=[3] * 300, spread=0),
    "8 near-equal visits, patient_id": partial(
        visits, sizes=[8] * 145, spread=0.1, column="patient_id"
    ),
    "8 near-equal visits": partial(visits, sizes=[8] * 145, spread=0.1),
    "1 to 20 near-equal visits": partial(visits, sizes=np.arange(100) % 20 + 1, spread=0.1),
    "8 looser visits, patient_id": partial(
        visits, sizes=[8] * 145, spread=0.3, column="patient_id"
    ),
    "8 looser visits, together": partial(visits, sizes=[8] * 145, spread=0.3, shuffle=False),
    "8 looser visits": partial(visits, sizes=[8] * 145, spread=0.3),
    "time series, 0.99": partial(series, memory=0.99),
    "time series, 0.9": partial(series, memory=0.9),
    "time series, 0.99, shuffled, dated": partial(series, memory=0.99, dated=True),
    "gaps at other levels": other_level,
    "gaps with other relations": other_relation,
}


def discrete(rng, columns, levels, rows=1000):
    values = rng.normal(size=(rows, 1)) + 0.7 * rng.normal(size=(rows, columns))
    return pd.DataFrame(np.digitize(values, np.linspace(-2, 2, levels + 1)[1:-1]))


def classes(rng, count, rows=600):
    label = np.sort(rng.integers(count, size=rows))
    return (normal(rng, rows) + 3 * rng.normal(size=(count, 6))[label]).assign(label=label)


def curve(rng):
    x = np.sort(rng.random(600))
    return pd.DataFrame({"x": x, "square": x**2, "wave": np.sin(6 * x) + 0.01 * rng.random(600)})


INDEPENDENT: dict[str, Draw] = {
    "normal": normal,
    "25 rows": partial(normal, rows=25),
    "60 rows, sorted": lambda rng: normal(rng, 60).sort_values("a"),
    "scattered gaps": lambda rng: normal(rng).mask(rng.random((600, 6)) < 0.4),
    "heavy tails": lambda rng: np.exp(3 * normal(rng)),
    "rounded": lambda rng: normal(rng)[["a", "b"]].round(1),
    "a third all zero": lambda rng: normal(rng).abs().mul(rng.random(600) > 1 / 3, axis=0),
    "4 columns of 3 levels": partial(discrete, columns=4, levels=3),
    "20 binary columns": partial(discrete, columns=20, levels=2),
    "10 columns of 5 levels, each twice": lambda rng: pd.DataFrame(
        np.tile(discrete(rng, 10, 5), 2)
    ),
    "binary columns and a number": lambda rng: discrete(rng, 10, 2).assign(x=rng.random(1000)),
    "discrete, sorted by all": lambda rng: discrete(rng, 6, 4).sort_values(list(range(6))),
    "sorted by a column": lambda rng: normal(rng).sort_values("a"),
    "sorted by the sum": lambda rng: (x := normal(rng)).iloc[x.sum(axis=1).argsort()],
    "sorted by two columns": lambda rng: normal(rng).round({"a": 0}).sort_values(["a", "b"]),
    "sorted, on a curve": curve,
    "sorted by 3 classes": partial(classes, count=3),
    "sorted by 10 classes": partial(classes, count=10),
    "an identifier that repeats by chance": lambda rng: normal(rng).assign(
        form_id=rng.integers(200, size=600)
    ),
}


def outcome_of_bound(draw: Draw, seed: int) -> tuple[str, float]:
    rng = np.random.default_rng(seed)
    try:
        found = certify_noise(draw(rng), KNNImputer(n_neighbors=1), random_state=seed)
    except Refusal:
        return "refused", np.nan
    clean = normal(rng, 1000)
    holed = with_gaps(clean, rng)
    if draw is other_relation:  # Its rows with gaps are another population.
        clean = pd.DataFrame(0.95 * rng.normal(size=(1000, 1)) + 0.31 * rng.normal(size=(1000, 6)))
        clean = clean.set_axis(NAMES, axis=1)
        clean.loc[holed["f"].isna(), NAMES[:3]] *= -1
        holed = clean.mask(holed.isna())
    low, high, scale = found.ranges.loc["f"]
    errors = found.fill(holed)["f"].clip(low, high) - clean["f"].clip(low, high)
    ratio = found.bound / (errors.abs().mean() / scale)
    return "held" if ratio >= 1 else "failed", ratio


def outcome_of_checks(frame: pd.DataFrame) -> str:
    """Whether the table is refused, or its rows are grouped, or it is taken as it is."""
    try:
        found = certify_noise(frame, SimpleImputer(), noise="worst-case", random_state=0)
    except Refusal:
        return "refused"
    return "rows" if found.constants["m"].value == round(len(frame) / 2) else "grouped"


def real_tables(folder: Path) -> Iterator[tuple[str, pd.DataFrame]]:
    for path in sorted(folder.glob("ranking/*.masks.csv.gz")):
        name = path.name.partition(".")[0]
        yield name, pd.read_csv(path.with_name(f"{name}.csv.gz"))
    yield "adult", pd.read_csv(folder / "tables/adult.csv", na_values="?")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--only", choices=["dependent", "independent"])
    args = parser.parse_args()
    seeds = range(args.runs)
    if args.only != "independent":
        for name, draw in DEPENDENT.items():
            outcomes, ratios = zip(*(outcome_of_bound(draw, seed) for seed in seeds), strict=True)
            ratio = pd.Series(ratios).dropna().median()
            print(f"{name:<38}{dict(Counter(outcomes))}  bound / truth {ratio:.2f}", flush=True)
    if args.only != "dependent":
        for name, draw in INDEPENDENT.items():
            outcomes = [outcome_of_checks(draw(np.random.default_rng(seed))) for seed in seeds]
            print(f"{name:<38}{dict(Counter(outcomes))}", flush=True)
    for name, frame in real_tables(args.data) if args.data else ():
        shuffled = frame.sample(frac=1, random_state=0)
        by_each = Counter(
            outcome_of_checks(shuffled.sort_values(key, kind="stable")) for key in frame
        )
        print(
            f"{name:<22}as given: {outcome_of_checks(frame):<9}"
            f"shuffled: {outcome_of_checks(shuffled):<9}sorted by each column: {dict(by_each)}",
            flush=True,
        )


if __name__ == "__main__":
    main()
