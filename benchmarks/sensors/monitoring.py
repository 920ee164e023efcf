"""A monitoring engineer's jobs: a network's gaps, a new site, daily totals, and a stream's pace.

python benchmarks/sensors/monitoring.py DATA [--jobs ...] [--seed 0]
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from mcr_core import MCRWarning
from mcr_sensor import SensorFusion


def read(folder: Path, name: str) -> pd.DataFrame:
    return pd.read_csv(folder / "series" / f"{name}.csv.gz", index_col=0, parse_dates=True)


def rmse(errors: pd.DataFrame) -> float:
    return float(np.sqrt(np.nanmean(errors.to_numpy() ** 2)))


def network(folder: Path, seed: int) -> dict[str, float]:
    """AQI-36's standard gaps, in March, June, September and December."""
    truth = read(folder, "aqi36_truth")
    frame = truth.copy()
    is_tested = truth.index.month % 3 == 0
    frame.loc[is_tested] = read(folder, "aqi36_gaps").loc[is_tested]
    fills = {
        "MAE": SensorFusion(time=True, random_state=seed).fit_transform(frame),
        "MAE of interpolation": frame.interpolate(limit_direction="both"),
    }
    return {
        name: (filled - truth).abs()[frame.isna()].mean(axis=None) for name, filled in fills.items()
    }


def sites(folder: Path, seed: int) -> dict[str, float]:
    """Six of AQI-36's stations lose all their readings."""
    truth = read(folder, "aqi36_truth")
    places = pd.read_csv(folder / "series" / "aqi36_stations.csv", index_col=0)
    lost = list(np.random.default_rng(seed).choice(truth.columns, 6, replace=False))
    frame = truth.assign(**dict.fromkeys(lost, np.nan))
    coordinates = places.set_axis(truth.columns)
    fusion = SensorFusion(time=True, coordinates=coordinates, random_state=seed).fit(frame)
    lower, upper = fusion.predict_interval(frame)
    is_known = truth[lost].notna()
    return {
        "RMSE": rmse((fusion.transform(frame) - truth)[lost]),
        "stated": rmse(fusion.predict_error(frame)[lost][is_known]),
        "RMSE of the stations' mean": rmse(truth[lost].sub(frame.mean(axis=1), axis=0)),
        "inside": ((lower <= truth) & (truth <= upper))[lost].to_numpy()[is_known].mean(),
    }


def totals(folder: Path, seed: int) -> dict[str, float]:
    """On Marylebone Road, each channel is out for thirty single days and five times four days."""
    truth = read(folder, "marylebone").drop(columns="wd")
    rng = np.random.default_rng(seed)
    day = truth.index.dayofyear
    frame = truth.copy()
    for name in frame:
        lost = [*rng.choice(365, 30), *(rng.choice(360, (5, 1)) + np.arange(4)).ravel()]
        frame.loc[day.isin(lost), name] = np.nan
    found = SensorFusion(time=True, random_state=seed).fit(frame).totals(frame)
    found = found[found["share_filled"] == 1]
    sums = truth.resample("D").sum(min_count=24)
    by_hour = frame.groupby(frame.index.hour).transform(
        lambda readings: readings.rolling(15, center=True, min_periods=1).mean()
    )
    simple = frame.fillna(by_hour).resample("D").sum().stack().reindex(found.index)
    real = sums.stack().reindex(found.index)
    spread = sums.std()[found.index.get_level_values("channel")].to_numpy()
    return {
        "RMSE": rmse((found["sum"] - real) / spread),
        "RMSE of the mean daily course": rmse((simple - real) / spread),
        "inside": real.between(found["sum_lower"], found["sum_upper"])[real.notna()].mean(),
        "days": real.count(),
    }


def stream(folder: Path, seed: int) -> dict[str, float]:
    """Milliseconds for one row of ETTh1, beside a `transform` of the 1,000 rows up to it."""
    truth = read(folder, "ETTh1")[:5000]
    is_lost = np.random.default_rng(seed).random((500, truth.shape[1])) < 0.1
    frame = truth.mask(is_lost.repeat(10, axis=0))
    fusion = SensorFusion(time=True, live=True, random_state=seed).fit(frame[:4000])
    rows = fusion.stream()
    rows.fill(frame[3000:4000])
    times = {"row with gaps": [], "row without": [], "transform": []}
    for end in range(4001, 4300):
        row = frame[end - 1 : end]
        start = time.perf_counter()
        rows.fill(row)
        middle = time.perf_counter()
        fusion.transform(frame[end - 1000 : end])
        times["row with gaps" if row.isna().any(axis=None) else "row without"] += [middle - start]
        times["transform"].append(time.perf_counter() - middle)
    return {name: 1000 * np.median(seconds) for name, seconds in times.items()}


JOBS = {job.__name__: job for job in (network, sites, totals, stream)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    warnings.simplefilter("ignore", MCRWarning)
    for name in given.jobs:
        figures = JOBS[name](given.data, given.seed)
        print(name, {key: round(float(value), 3) for key, value in figures.items()}, flush=True)
