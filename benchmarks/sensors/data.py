"""The recordings that the sensor benchmarks share, and how they are scored."""

from pathlib import Path

import numpy as np
import pandas as pd

ANALYSERS = ["CO(GT)", "C6H6(GT)", "NOx(GT)", "NO2(GT)"]
AIR_SENSORS = {"analysers": ANALYSERS, "oxides": "PT08*", "weather": ["T", "RH", "AH"]}
SPORTS_SENSORS = {name: f"{name}_*" for name in ("acc", "gyro", "mag")}
GAS_SENSORS = {f"s{number:02}": f"s{number:02}_*" for number in range(1, 17)}
HYDRAULIC_SENSORS = {
    name: f"{name}_*" for name in ("ts1", "ts2", "ts3", "ts4", "vs1", "ce", "cp", "se")
}


def read(folder: Path, name: str) -> pd.DataFrame:
    return pd.read_csv(folder / "sensors" / f"{name}.csv.gz")


def read_air(folder: Path) -> pd.DataFrame:
    """With its own gaps. NMHC(GT), which 90% of the hours lack, is left out."""
    file = folder / "sensors" / "AirQualityUCI.csv"
    table = pd.read_csv(file, sep=";", decimal=",", na_values=[-200])
    table = table.dropna(how="all").dropna(how="all", axis=1).drop(columns="NMHC(GT)")
    hours = pd.to_datetime(table.pop("Date") + table.pop("Time"), format="%d/%m/%Y%H.%M.%S")
    return table.set_axis(hours)


def outages(rows: int, length: int, share: float, rng: np.random.Generator) -> np.ndarray:
    """A mask of outages, which start anywhere and never touch."""
    count = int(rows * share / length)
    starts = np.sort(rng.choice(rows - count * length, count, replace=False))
    return np.isin(
        np.arange(rows), (starts + length * np.arange(count))[:, None] + np.arange(length)
    )


def hide(truth: pd.DataFrame, rows: np.ndarray, columns: list[str]) -> pd.DataFrame:
    return truth.mask(rows[:, None] & truth.columns.isin(columns))


def rmse(truth: pd.DataFrame, holed: pd.DataFrame, filled: pd.DataFrame) -> float:
    """Over the hidden readings, in each column's standard deviations."""
    errors = ((filled - truth) / truth.std()).where(holed.isna() & truth.notna())
    return float(np.sqrt(np.nanmean(errors.loc[:, truth.std() > 0] ** 2)))


def coverage(truth: pd.DataFrame, holed: pd.DataFrame, limits: tuple[pd.DataFrame, ...]) -> float:
    inside = (limits[0] <= truth) & (truth <= limits[1])
    return float(inside.to_numpy()[(holed.isna() & truth.notna()).to_numpy()].mean())
