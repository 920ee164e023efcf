"""Blackouts, single-channel runs and live filling: SensorFusion beside the simple methods.

python benchmarks/sensors/gaps.py DATA [--recordings ...] [--cases ...] [--seed 0] [--saits]

--saits scores PyPOTS's SAITS on the same gaps instead, and needs PyPOTS installed.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import data
from mcr_core import MCRWarning
from mcr_sensor import SensorFusion

SHARE = 0.1  # of the readings that are hidden
LENGTHS = (2, 6, 12, 24, 48)  # of the outages, in rows
WINDOW = 48  # the rows that SAITS sees at once
ETT_HOURS = 8760
DRAWS = 39
LIVE_FROM = 0.7  # the share of the rows that a live model learns from


def transformer(folder: Path) -> tuple[pd.DataFrame, dict | None]:
    table = pd.read_csv(folder / "series" / "ETTh1.csv.gz", index_col=0, parse_dates=True)
    return table[:ETT_HOURS], None


def hydraulic(folder: Path) -> tuple[pd.DataFrame, dict | None]:
    table = data.read(folder, "hydraulic").filter(regex=f"^({'|'.join(data.HYDRAULIC_SENSORS)})_")
    return table.loc[:, table.nunique() > 1].astype(float), data.HYDRAULIC_SENSORS


RECORDINGS = {
    "air": lambda folder: (data.read_air(folder), data.AIR_SENSORS),
    "hydraulic": hydraulic,
    "ETTh1": transformer,
}
CASES = "blackouts", "runs", "live"


def mixed_outages(rows: int, share: float, rng: np.random.Generator) -> np.ndarray:
    """Each of the lengths hides as many rows."""
    masks = [
        data.outages(rows, n, max(share / len(LENGTHS), n / rows + 1e-9), rng) for n in LENGTHS
    ]
    return np.any(masks, axis=0)


def hidden_cells(truth: pd.DataFrame, case: str, rng: np.random.Generator) -> np.ndarray:
    """All channels at once, each on its own, or for live filling half of each."""
    share = SHARE / 2 if case == "live" else SHARE
    together = np.tile(mixed_outages(len(truth), share, rng)[:, None], truth.shape[1])
    apart = np.transpose([mixed_outages(len(truth), share, rng) for _ in truth])
    return {"blackouts": together, "runs": apart, "live": together | apart}[case]


def simple_fills(holed: pd.DataFrame, known: int, live: bool) -> dict[str, pd.DataFrame]:
    """Averages are of the first `known` rows."""
    last = holed.ffill()
    mean = holed[:known].mean()
    fills = {"last value": last, "mean": holed}
    if not live:
        fills["linear interpolation"] = holed.interpolate(limit_direction="both")
    if isinstance(holed.index, pd.DatetimeIndex):
        hours = holed.index.hour + 24 * holed.index.weekday
        for name, phase in {"day": hours % 24, "week": hours}.items():
            fills[f"same time last {name}"] = holed.groupby(phase).ffill().fillna(last)
            averages = holed[:known].groupby(phase[:known]).mean()
            fills[f"mean by hour of the {name}"] = averages.loc[phase].set_axis(holed.index)
    return {name: fill.fillna(mean) for name, fill in fills.items()}


def saits(holed: pd.DataFrame, known: int, live: bool, seed: int) -> pd.DataFrame:
    """On sliding windows. Live, each row is the last of its own window."""
    import torch
    from pypots.imputation import SAITS

    def cut(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
        return values[starts[:, None] + np.arange(WINDOW)]

    torch.manual_seed(seed)
    centre = holed[:known].mean()
    scale = holed[:known].std()
    values = ((holed - centre) / scale).to_numpy("f4")
    rows, width = holed.shape
    sizes = {"n_layers": 1, "d_model": 64, "n_heads": 4, "d_k": 16, "d_v": 16, "d_ffn": 128}
    model = SAITS(WINDOW, width, **sizes, batch_size=16, epochs=12, device="cpu", verbose=False)
    model.fit({"X": cut(values, np.linspace(0, known - WINDOW, 1600).astype(int))})
    starts = (
        np.arange(known - WINDOW + 1, rows - WINDOW + 1)
        if live
        else np.r_[: rows - WINDOW : 4, rows - WINDOW]
    )
    guesses = model.impute({"X": cut(values, starts)})
    kept = np.array([WINDOW - 1]) if live else np.arange(WINDOW)
    sums = np.zeros(values.shape)
    counts = np.zeros((rows, 1))
    np.add.at(sums, starts[:, None] + kept, guesses[:, kept])
    np.add.at(counts, starts[:, None] + kept, 1)
    return pd.DataFrame(sums / counts.clip(1), holed.index, holed.columns) * scale + centre


def daily_coverage(
    model: SensorFusion, truth: pd.DataFrame, holed: pd.DataFrame, scored: np.ndarray
) -> float:
    """Of the 90% intervals that draws give for a channel's total on a day with gaps."""
    days = truth.index.normalize()
    draws = [draw.where(scored).groupby(days).sum() for draw in model.sample(holed, DRAWS)]
    low, high = np.quantile(draws, [0.05, 0.95], axis=0, method="weibull")
    totals = truth.where(scored).groupby(days).sum(min_count=1)
    return float(((low <= totals) & (totals <= high)).to_numpy()[totals.notna()].mean())


def measure(folder: Path, recording: str, case: str, seed: int, peer: bool) -> dict:
    truth, sensors = RECORDINGS[recording](folder)
    holed = truth.mask(hidden_cells(truth, case, np.random.default_rng(seed)))
    live = case == "live"
    known = int(LIVE_FROM * len(truth)) if live else len(truth)
    scored = (holed.isna() & truth.notna()).to_numpy(copy=True)
    if live:
        scored[:known] = False

    def errors(fill: pd.DataFrame) -> np.ndarray:
        sizes = ((fill - truth) / truth.std()).abs().to_numpy()[scored]
        return np.array([np.sqrt(np.mean(sizes**2)), sizes.mean()])

    simple = pd.DataFrame({n: errors(f) for n, f in simple_fills(holed, known, live).items()})
    result = {"best simple": simple.loc[0].idxmin()}
    started = time.process_time()
    if peer:
        filled = saits(holed, known, live, seed)
    else:
        model = SensorFusion(sensors, time=True, live=live, random_state=seed).fit(holed[:known])
        filled = model.transform(holed)
    rmse, mae = errors(filled)
    best = simple.min(axis=1)
    result |= {"its RMSE": best[0], "RMSE": rmse, "lead": 1 - rmse / best[0]}
    result |= {"its MAE": best[1], "MAE": mae, "lead in MAE": 1 - mae / best[1]}
    result["CPU s"] = round(time.process_time() - started)
    if not peer:
        print(model.summary())
        lower, upper = model.predict_interval(holed)
        inside = ((lower <= truth) & (truth <= upper)).to_numpy()[scored]
        runs = holed.isna().apply(lambda gaps: gaps.groupby((~gaps).cumsum()).transform("sum"))
        classes = np.digitize(runs.to_numpy()[scored], np.add(LENGTHS[:-1], 0.5))
        result["cover"] = inside.mean()
        result |= {f"cover {LENGTHS[k]}": inside[classes == k].mean() for k in np.unique(classes)}
        if isinstance(holed.index, pd.DatetimeIndex):
            result["cover day"] = daily_coverage(model, truth, holed, scored)
    print(recording, case, pd.Series(result).to_json(double_precision=3), flush=True)
    return result


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--recordings", nargs="+", choices=RECORDINGS, default=list(RECORDINGS))
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--saits", action="store_true")
    given = parser.parse_args()
    warnings.simplefilter("ignore", MCRWarning)
    runs = {
        (recording, case): measure(given.data, recording, case, given.seed, given.saits)
        for recording in given.recordings
        for case in given.cases
    }
    table = pd.DataFrame.from_dict(runs, orient="index")
    print(table.round(3).to_string(), table.mean(numeric_only=True).round(3).to_string(), sep="\n")
