"""The data and the settings of each saved model in this folder.

`python tests/models/cases.py` adds the files, figures and layouts that the installed format lacks.
Each function makes data with gaps, or with `complete=True` the truth.
"""

import json
import warnings
from dataclasses import fields
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import xarray as xr
from anndata import AnnData
from mudata import MuData
from scipy.special import ndtri

from mcr_core import BlendImputer, HeldOut, Intervals, MCRError, MCRImputer, create, load
from mcr_core.storage.saving import FORMAT_VERSION
from mcr_grid import GridImputer
from mcr_image import Inpainter
from mcr_sensor import SensorFusion
from mcr_singlecell import CellImputer
from mcr_tabular import TableImputer

FOLDER = Path(__file__).parent
N_DRAWS = 8


def waves(rows, columns):
    """From 0 to 1, with no random stream that a library could change."""
    row, column = np.mgrid[:rows, :columns]
    return 0.5 + 0.4 * np.sin(row * 0.7 + column) + 0.1 * np.sin((row + column) ** 2)


def array(complete=False):
    values = waves(90, 4)
    if not complete:
        values[60:, 2:] = np.nan
        values[5::9, 0] = np.nan
    return values


def spikes(complete=False):
    values = waves(200, 4)
    values[[3, 17, 40, 170], :] *= np.array([[40], [25], [60], [30]])
    if not complete:
        values[150:, 3] = np.nan
    return values


def table(complete=False):
    frame = pd.DataFrame(array(complete), columns=["a_x", "a_y", "b_x", "b_y"])
    return frame.assign(time=range(90), kind=pd.cut(frame["b_x"], 2, labels=["low", "high"]))


def images(complete=False):
    pixels = waves(24, 64).reshape(24, 8, 8)
    if not complete:
        pixels[16:, 4:] = np.nan
    return pixels


def cells(complete=False):
    rna = AnnData((20 * waves(60, 12)).round())
    protein = AnnData((20 * waves(60 if complete else 40, 3)).round())
    protein.var_names = ["CD3", "CD4", "CD8"]
    return MuData({"rna": rna, "protein": protein})


def batches(complete=False):
    data = cells(complete)
    data["rna"].obs["batch"] = ["a", "b"] * 30
    data["rna"].X[::2, :4] += 9
    return data


def mosaic(complete=False):
    values = waves(90, 4)
    if not complete:
        values[10:50, 2:] = np.nan
        values[50:, :2] = np.nan
    return values


def mosaic_of_cells(complete=False):
    rna = AnnData((20 * waves(90, 12)).round())
    protein = AnnData(waves(90, 3) - 0.5)
    protein.var_names = ["CD3", "CD4", "CD8"]
    measured = np.arange(50) if complete else np.r_[:10, 50:90]
    return MuData({"rna": rna[:50].copy(), "protein": protein[measured].copy()})


def censored(complete=False):
    noise = ndtri(np.arange(1, 2401) ** 2 * np.sqrt(2) % 1).reshape(12, 200)
    values = noise + np.linspace(0, 4, 200)
    return np.where(complete | (values >= 0.5), values, np.nan)


def survey(complete=False):
    return table(complete).assign(sum=lambda frame: frame.a_x + frame.a_y)


def codes(complete=False):
    levels = [f"c{row % 52}" if complete or row % 7 else None for row in range(130)]
    return pd.DataFrame({"x": np.arange(130) % 52, "code": levels})


def many_codes(complete=False):
    levels = [f"c{row % 52}" if complete or row % 7 else None for row in range(364)]
    return pd.DataFrame({"x": np.arange(364) % 52 + waves(364, 1)[:, 0] / 4, "code": levels})


def undetected(complete=False):
    x, y = waves(90, 2).T
    return pd.DataFrame({"x": x, "y": np.where(complete | (y > 0.3), y, np.nan)})


def analytes(complete=False):
    """Five correlated ones, each with its own detection limit."""
    state = np.random.RandomState(0)  # whose stream NumPy keeps fixed
    values = state.normal(size=(200, 1)) + state.normal(size=(200, 5)) / 2 + np.arange(5)
    detected = values > np.quantile(values, 0.3, axis=0)
    return pd.DataFrame(np.where(complete | detected, values, np.nan))


def coded(complete=False):
    values = waves(90, 2)
    rows = np.arange(90)
    frame = pd.DataFrame({"x": np.where(rows % 9, values[:, 0], -999), "y": values[:, 1]})
    return frame.assign(dose=np.where(complete | (rows % 7 > 0), 10.0 * (rows % 3), np.nan))


def warmer(complete=False):
    """The rows that lack the last column lie beyond the others."""
    values = waves(120, 3)
    values[70:, 0] += 1
    values[:, 2] = values[:, 0] ** 2 + values[:, 1]
    if not complete:
        values[70:, 2] = np.nan
    return values


def outages(complete=False):
    """`y` drifts and has outages, and batch b never has `assay`."""
    state = np.random.RandomState(0)
    rows = np.arange(400)
    x, noise, assay = state.normal(size=(3, 400))
    frame = pd.DataFrame({"x": x, "y": x + np.sin(rows / 30) + noise / 10, "assay": x + assay})
    frame["batch"] = np.where(rows % 3, "a", "b")
    if not complete:
        frame.loc[(rows + 20) % 50 < 10, "y"] = np.nan
        frame.loc[frame["batch"] == "b", "assay"] = np.nan
    return frame


def study(complete=False):
    """A weighted trial with dates, in which no patient has both `a` and `b`."""
    state = np.random.RandomState(0)
    patient, week = np.divmod(np.arange(160), 4)
    level = state.normal(size=40)[patient]
    frame = pd.DataFrame(level[:, None] + state.normal(size=(160, 3)) / 2, columns=["y", "a", "b"])
    frame = frame.assign(id=patient, week=week, weight=1.5 + patient % 3)
    frame["seen"] = pd.Timestamp("2024") + pd.to_timedelta(3 * patient + 7 * week, "D")
    if not complete:
        frame.loc[(week == 3) & (patient % 3 == 0), "y"] = np.nan
        frame.loc[patient % 2 == 0, "a"] = np.nan
        frame.loc[patient % 2 == 1, "b"] = np.nan
    return frame


def dead_sensor(complete=False):
    return pd.DataFrame(np.tile(warmer(complete), 2)[:, :5], columns=["a_x", "a_y", "b", "c", "d"])


def darker_images(complete=False):
    pixels = np.random.RandomState(0).uniform(0.6, 1, (90, 12, 12))
    pixels[70:] /= 5
    if not complete:
        pixels[70:, 4:8, 4:8] = np.nan
    return pixels


def other_cells(complete=False):
    """Those that lack proteins have far more of some genes."""
    state = np.random.RandomState(0)
    rates = np.exp(state.normal(2, 0.5, (120, 1)) + state.normal(0, 0.5, 15))
    rates[80:, :4] *= 8
    counts = state.poisson(rates).astype(float)
    protein = AnnData(counts[: 120 if complete else 80, 12:])
    protein.var_names = ["CD3", "CD4", "CD8"]
    return MuData({"rna": AnnData(counts[:, :12]), "protein": protein})


def three_kinds():
    """The first 60 cells are a query, and the others its reference."""
    state = np.random.RandomState(0)
    kind = np.arange(120) // 20 % 3
    counts = state.poisson(np.exp(state.normal(1.5, 0.8, (3, 15)))[kind]).astype(float)
    cells = AnnData(counts, {"kind": kind}, obsm={"spatial": np.c_[np.arange(120), kind]})
    cells.var_names = [f"gene{index}" for index in range(15)]
    return cells


def tissue(complete=False):
    query = three_kinds()[:60, slice(12, 15) if complete else slice(12)].copy()
    query.uns["n_imputed"] = 3
    return query


def peaks(complete=False):
    query = three_kinds()[:60].copy()
    if not complete:
        query.var_names = [f"chr1:{10_000 * index}-{10_000 * index + 500}" for index in range(15)]
        query.X = query.X // 6
    query.uns["n_imputed"] = 15
    return query


def photo(complete=False):
    pixels = waves(48, 48)[None]
    if not complete:
        pixels[:, 20:24, 20:24] = np.nan
    return pixels


def large_image(complete=False):
    """Too large to be learned whole, so it is cut into tiles."""
    pixels = waves(97, 96)[None]
    if not complete:
        pixels[:, 20:24, 20:24] = np.nan
    return pixels


def series(complete=False):
    hours = np.arange(400)
    frame = pd.DataFrame(waves(400, 2), columns=["a", "b"]).assign(meter=hours**1.1)
    if not complete:
        frame = frame.mask(waves(400, 3) > 0.9)
    return frame.assign(time=pd.Timestamp("2024") + pd.to_timedelta(hours, "h"))


def fleet(complete=False):
    return series(complete).drop(columns="meter").melt("time", var_name="device")


def stations(complete=False):
    """Five skewed channels along a road, and a site that has no readings."""
    noise = np.random.RandomState(0).normal(size=(400, 6)).cumsum(axis=1) / 10
    frame = pd.DataFrame(np.exp(2 * waves(400, 1) + noise), columns=list("abcdef"))
    return frame if complete else frame.mask(waves(400, 6) < -0.9).assign(c=np.nan)


def clouds(complete=False):
    values = waves(72, 12).reshape(6, 12, 12)
    if not complete:
        values[waves(12, 72).reshape(6, 12, 12) > 0.8] = np.nan
    return xr.DataArray(values, dims=("time", "y", "x"))


def network(predictor):
    return MCRImputer(create("predictor", predictor, hidden=(8,)), max_steps=20)


def vae(hidden=8):
    return create("predictor", "sensor-vae", hidden=hidden, latent=2)


def unet():
    return create("predictor", "unet", width=2)


def mlp():
    return create("predictor", "mlp", hidden=(8,))


def with_intervals():
    """As a plugin's imputer may keep them."""
    imputer = create("imputer", "constant")
    residuals = waves(30, 1)[:, 0]
    cells = HeldOut(residuals, 0.0, np.arange(30))
    imputer.intervals_ = Intervals.fit(cells, residuals, residuals[:, None])
    return imputer


LEARNERS = ("constant", "regression", "mixture", "kernel-ridge", "extra-trees", "boosting")
WIDE_LEARNERS = ("low-rank", "dual-ridge", "neighbours")
RULES = {
    "derived": {"sum": "a_x + a_y"},
    "only_if": {"b_y": "time < 80"},
    "bounds": {"b_x": (0, "a_y + 1")},
    "formula": "a_y ~ a_x * kind",
    "column_imputers": {"a_x": "constant"},
}
ROAD = pd.DataFrame({"km": range(6)}, list("abcdef"))
SHARED = {"keep_rows": False, "cv": 2, "random_state": 0}
#: Each model is made on demand, so that this file also runs with an earlier release installed.
CASES = {
    **{name: (array, lambda name=name: create("imputer", name)) for name in LEARNERS},
    **{name: (array, lambda name=name: create("imputer", name)) for name in WIDE_LEARNERS},
    "intervals": (array, with_intervals),
    "mlp": (array, lambda: network("mlp")),
    "stochastic": (array, lambda: network("stochastic")),
    "extremes": (spikes, lambda: BlendImputer(["regression"], network=None)),
    "shift": (warmer, lambda: BlendImputer(["kriging"], None, random_state=0)),
    "outages": (outages, lambda: TableImputer("regression", n_sweeps=2, random_state=0)),
    "study": (study, lambda: TableImputer("regression", n_sweeps=2, random_state=0)),
    "dead-sensor": (dead_sensor, lambda: SensorFusion(candidates=["constant"], predictor=vae())),
    "darker-images": (darker_images, lambda: Inpainter(None, candidates=["mean"])),
    "other-cells": (other_cells, lambda: CellImputer(candidates=["regression"])),
    "mosaic": (mosaic, lambda: BlendImputer(["transport"], None)),
    "correction": (
        mosaic,
        lambda: BlendImputer(["transport"], network("mlp"), screen_network=True, random_state=0),
    ),
    "wide": (censored, lambda: BlendImputer(["left-censored"], None, domain="wide")),
    "table": (table, lambda: TableImputer(BlendImputer(network=network("mlp")))),
    "rules": (survey, lambda: TableImputer("regression", n_sweeps=2, **RULES)),
    "levels": (codes, lambda: TableImputer("constant", cv=2, n_sweeps=2)),
    "analytes": (analytes, lambda: TableImputer(preset="fast", cv=2, random_state=0)),
    "codes": (
        coded,
        lambda: TableImputer("regression", kinds={"y": "measurement"}, random_state=0),
    ),
    "no-rows": (survey, lambda: TableImputer(BlendImputer(network=None), **RULES, **SHARED)),
    "no-rows-levels": (many_codes, lambda: TableImputer("regression", **SHARED)),
    "no-rows-limit": (
        undetected,
        lambda: TableImputer("regression", bounds={"y": (0, 0.3)}, **SHARED),
    ),
    "no-rows-wide": (censored, lambda: BlendImputer(network=None, domain="wide", **SHARED)),
    "sensors": (table, lambda: SensorFusion(time="time", predictor=vae(24))),
    "sensor-any-pattern": (
        table,
        lambda: SensorFusion(candidates=["constant", "mixture"], predictor=vae()),
    ),
    "series": (series, lambda: SensorFusion(time="time", meters=["meter"], predictor=vae())),
    "fleet": (fleet, lambda: SensorFusion(time="time", pivot="device", live=True, predictor=vae())),
    "stations": (
        stations,
        lambda: SensorFusion(
            time=True, coordinates=ROAD, candidates=["root-autoregression"], predictor=vae()
        ),
    ),
    "clouds": (clouds, lambda: GridImputer(random_state=0)),
    "images": (images, lambda: Inpainter(unet(), max_steps=20)),
    "image-network": (images, lambda: Inpainter(unet(), candidates=(), max_steps=20)),
    "image-mean": (images, lambda: Inpainter(None, candidates=["mean"])),
    "image-interpolation": (images, lambda: Inpainter(None, candidates=["interpolation"])),
    "image-diffusion": (images, lambda: Inpainter(None, candidates=["diffusion", "mean"])),
    "image-patches": (large_image, lambda: Inpainter(None, candidates=["patches", "mean"])),
    "image-imputer": (images, lambda: Inpainter(None, candidates=["core:regression"])),
    "photo": (photo, Inpainter),
    "cells": (cells, lambda: CellImputer(predictor=mlp())),
    "cell-shifts": (batches, lambda: CellImputer(batch_key="batch", predictor=mlp())),
    "cell-mosaic": (mosaic_of_cells, lambda: CellImputer(candidates=["regression"])),
    "donors": (batches, lambda: CellImputer(batch_key="batch", candidates=["constant"])),
    "tissue": (tissue, lambda: CellImputer(weight=0)),
    "peaks": (peaks, lambda: CellImputer(candidates=["transported"])),
    "multivi": (cells, lambda: CellImputer(method="multivi", max_epochs=2)),
}
FIT_ARGUMENTS = {
    "study": {"sample_weight": "weight"},
    "tissue": {"reference": three_kinds()[60:].copy(), "label_key": "kind"},
    "peaks": {"reference": three_kinds()[60:].copy(), "annotation": FOLDER / "genes.bed"},
}
#: The cases that a format needs beyond those of earlier formats, to hold each of its classes.
NEEDED = {
    4: ["image-patches", "image-imputer", "sensor-any-pattern"],
    5: ["image-mean", "photo", "sensors"],
    6: [
        *("rules", "analytes", "no-rows-limit", "wide", "series", "sensor-any-pattern"),
        *("images", "image-imputer", "photo", "cell-shifts", "multivi"),
        *("intervals", "table", "sensors", "extremes", "shift", "outages", "dead-sensor"),
        *("darker-images", "other-cells"),
    ],
    7: ["correction", "multivi", "study", "outages", "table"],
    8: ["shift", "tissue", "peaks", "donors", "series", "fleet", "stations", "sensors", "clouds"],
}
#: Some classes come only from a migration. These cases are earlier files, saved again.
SAVED_AGAIN = {(6, "table"): 1, (6, "sensors"): 1, (7, "table"): 1, (8, "sensors"): 1}


def numbers(result):
    """A result of any domain, as an array."""
    if isinstance(result, pd.DataFrame):
        return result.select_dtypes("number").to_numpy(float)
    if isinstance(result, MuData):
        return result["protein"].X
    return np.asarray(getattr(result, "X", result), float)


def gaps_of(data):
    if isinstance(data, AnnData):
        return np.ones((data.n_obs, data.uns["n_imputed"]), bool)
    if isinstance(data, MuData):
        unmeasured = ~data["rna"].obs_names.isin(data["protein"].obs_names)
        return np.repeat(unmeasured[:, None], 3, axis=1)
    return np.isnan(numbers(data))


def crps(draws, truth):
    """The mean continuous ranked probability score, by its unbiased estimator."""
    apart = np.abs(draws[:, None] - draws).sum(axis=(0, 1)) / (len(draws) * (len(draws) - 1))
    return float(np.mean(np.abs(draws - truth).mean(axis=0) - apart / 2))


def figures(model, make):
    """What a model says of itself, and how good its draws are."""
    found = {}
    if hasattr(model, "report_"):
        found["weights"] = model.report_.weights
        found["relative_error"] = model.report_.relative_error
    gaps = gaps_of(make()) & ~np.isnan(numbers(model.transform(make())))
    if hasattr(model, "sample") and gaps.any():
        try:
            draws = np.array(
                [numbers(draw)[gaps] for draw in model.sample(make(), n_draws=N_DRAWS)]
            )
        except MCRError:  # It holds no rows, or no residuals.
            return found
        # A skip pattern leaves a gap in some draws.
        drawn = ~np.isnan(draws).any(axis=0)
        found["crps"] = crps(draws[:, drawn], numbers(make(complete=True))[gaps][drawn])
        found["spread"] = float(draws[:, drawn].std(axis=0).mean())
    return found


def fitted(name):
    make, new_model = CASES[name]
    # None of our imputers of matrices declares images, as a plugin's may.
    regression = type(create("imputer", "core:regression"))
    small = {"n_hidden": 8, "n_latent": 4}  # MultiVI's usual layers would take megabytes.
    with (
        patch.object(regression, "domains", (*regression.domains, "image")),
        patch("mcr_singlecell.multivi.training._architecture", return_value=small),
    ):
        return new_model().fit(make(), **FIT_ARGUMENTS.get(name, {}))


def save_missing_models():
    folder = FOLDER / f"format-{FORMAT_VERSION}"
    folder.mkdir(exist_ok=True)
    for name in NEEDED[FORMAT_VERSION]:
        make, _ = CASES[name]
        if (folder / f"{name}.mcr").exists():
            continue
        earlier = SAVED_AGAIN.get((FORMAT_VERSION, name))
        model = load(FOLDER / f"format-{earlier}/{name}.mcr") if earlier else fitted(name)
        model.save(folder / f"{name}.mcr")
        results = [model.transform(make())]
        if hasattr(model, "predict_interval"):
            results += model.predict_interval(make())
        np.save(folder / f"{name}.npy", np.float32([numbers(result) for result in results]))


def record_missing_figures():
    path = FOLDER / "figures.json"
    recorded = json.loads(path.read_text()) if path.exists() else {}
    for file in sorted(FOLDER.glob("format-*/*.mcr")):
        key = f"{file.parent.name}/{file.stem}"
        if key not in recorded and int(file.parent.name.partition("-")[2]) <= FORMAT_VERSION:
            recorded[key] = figures(load(file), CASES[file.stem][0])
    lines = (f" {json.dumps(key)}: {json.dumps(found)}" for key, found in sorted(recorded.items()))
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def present_layouts():
    """The fields of each class that our packages store."""
    from mcr_core.registry.discovery import plugins
    from mcr_core.storage.state import _STORED

    layouts = {}
    for plugin in plugins():
        for module, names in plugin.stored.items():
            import_module(module)
            for name in names:
                layouts[name] = " ".join(sorted(field.name for field in fields(_STORED[name])))
    return layouts


def record_missing_layouts():
    path = FOLDER / "layouts.json"
    recorded = json.loads(path.read_text())
    if str(FORMAT_VERSION) not in recorded:
        earlier = {
            name: fields for layouts in recorded.values() for name, fields in layouts.items()
        }
        recorded[str(FORMAT_VERSION)] = dict(sorted(present_layouts().items() - earlier.items()))
        path.write_text(json.dumps(recorded, indent=1) + "\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    save_missing_models()
    record_missing_figures()
    record_missing_layouts()
