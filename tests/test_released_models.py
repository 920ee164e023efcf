"""Models that a release saved, in `models/`, must open and fill as they did then.

`python tests/test_released_models.py` adds the files that the present format lacks.
"""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from mudata import MuData
from safetensors import safe_open
from scipy.special import ndtri

from mcr_core import BlendImputer, MCRError, MCRImputer, create, load
from mcr_core.storage.saving import FORMAT_VERSION
from mcr_image import Inpainter
from mcr_sensor import SensorFusion
from mcr_singlecell import CellImputer
from mcr_tabular import TableImputer

FOLDER = Path(__file__).with_name("models")
pytestmark = pytest.mark.filterwarnings("ignore")


def waves(rows, columns):
    """From 0 to 1, with no random stream that a library could change."""
    row, column = np.mgrid[:rows, :columns]
    return 0.5 + 0.4 * np.sin(row * 0.7 + column) + 0.1 * np.sin((row + column) ** 2)


def array():
    values = waves(90, 4)
    values[60:, 2:] = values[5::9, 0] = np.nan
    return values


def spikes():
    values = waves(200, 4)
    values[[3, 17, 40, 170], :] *= np.array([[40], [25], [60], [30]])
    values[150:, 3] = np.nan
    return values


def table():
    frame = pd.DataFrame(array(), columns=["a_x", "a_y", "b_x", "b_y"]).assign(time=range(90))
    return frame.assign(kind=pd.cut(frame["b_x"], 2, labels=["low", "high"]))


def images():
    pixels = waves(24, 64).reshape(24, 8, 8)
    pixels[16:, 4:] = np.nan
    return pixels


def cells():
    rna, protein = (AnnData((20 * waves(n, k)).round()) for n, k in ((60, 12), (40, 3)))
    protein.var_names = ["CD3", "CD4", "CD8"]
    return MuData({"rna": rna, "protein": protein})


def batches():
    data = cells()
    data["rna"].obs["batch"] = ["a", "b"] * 30
    data["rna"].X[::2, :4] += 9
    return data


def mosaic():
    values = waves(90, 4)
    values[10:50, 2:] = values[50:, :2] = np.nan
    return values


def mosaic_of_cells():
    rna, protein = AnnData((20 * waves(90, 12)).round()), AnnData(waves(90, 3) - 0.5)
    protein.var_names = ["CD3", "CD4", "CD8"]
    return MuData({"rna": rna[:50].copy(), "protein": protein[np.r_[:10, 50:90]].copy()})


def censored():
    noise = ndtri(np.arange(1, 2401) ** 2 * np.sqrt(2) % 1).reshape(12, 200)
    values = noise + np.linspace(0, 4, 200)
    return np.where(values < 0.5, np.nan, values)


def survey():
    return table().assign(sum=lambda own: own.a_x + own.a_y)


def codes():
    levels = [f"c{row % 52}" if row % 7 else None for row in range(130)]
    return pd.DataFrame({"x": np.arange(130) % 52, "code": levels})


def many_codes():
    levels = [f"c{row % 52}" if row % 7 else None for row in range(364)]
    return pd.DataFrame({"x": np.arange(364) % 52 + waves(364, 1)[:, 0] / 4, "code": levels})


def undetected():
    values = waves(90, 2)
    return pd.DataFrame(
        {"x": values[:, 0], "y": np.where(values[:, 1] > 0.3, values[:, 1], np.nan)}
    )


def analytes():
    """Five correlated ones, each with its own detection limit."""
    state = np.random.RandomState(0)  # whose stream NumPy keeps fixed
    values = state.normal(size=(200, 1)) + state.normal(size=(200, 5)) / 2 + np.arange(5)
    return pd.DataFrame(np.where(values > np.quantile(values, 0.3, axis=0), values, np.nan))


def coded():
    values = waves(90, 2)
    rows = np.arange(90)
    frame = pd.DataFrame({"x": np.where(rows % 9, values[:, 0], -999), "y": values[:, 1]})
    return frame.assign(dose=np.where(rows % 7, 10.0 * (rows % 3), np.nan))


def photo():
    pixels = waves(48, 48)[None]
    pixels[:, 20:24, 20:24] = np.nan
    return pixels


def series():
    hours = np.arange(400)
    frame = pd.DataFrame(waves(400, 2), columns=["a", "b"]).assign(meter=hours**1.1)
    frame = frame.mask(waves(400, 3) > 0.9)
    return frame.assign(time=pd.Timestamp("2024") + pd.to_timedelta(hours, "h"))


def fleet():
    return series().drop(columns="meter").melt("time", var_name="device")


def network(predictor):
    return MCRImputer(create("predictor", predictor, hidden=(8,)), max_steps=20)


TINY_VAE = create("predictor", "sensor-vae", hidden=8, latent=2)
LEARNERS = ("constant", "regression", "mixture", "kernel-ridge", "extra-trees", "boosting")
CASES = {
    **{name: (array, create("imputer", name)) for name in LEARNERS},
    **{name: (array, network(name)) for name in ("mlp", "stochastic")},
    "table": (table, TableImputer(BlendImputer(network=network("mlp")))),
    "sensors": (
        table,
        SensorFusion(time="time", predictor=create("predictor", "sensor-vae", hidden=24, latent=2)),
    ),
    "images": (images, Inpainter(create("predictor", "unet", width=2), max_steps=20)),
    "cells": (cells, CellImputer(predictor=create("predictor", "mlp", hidden=(8,)))),
    "multivi": (cells, CellImputer(method="multivi", max_epochs=2)),
    "extremes": (spikes, BlendImputer(["regression"], network=None)),
    "image-network": (
        images,
        Inpainter(create("predictor", "unet", width=2), candidates=(), max_steps=20),
    ),
    "image-mean": (images, Inpainter(None, candidates=["mean"])),
    "image-interpolation": (images, Inpainter(None, candidates=["interpolation"])),
    "sensor-any-pattern": (
        table,
        SensorFusion(
            candidates=["constant", "mixture"],
            predictor=create("predictor", "sensor-vae", hidden=8, latent=2),
        ),
    ),
    "cell-shifts": (
        batches,
        CellImputer(batch_key="batch", predictor=create("predictor", "mlp", hidden=(8,))),
    ),
}

LATER = {
    "mosaic": (mosaic, BlendImputer(["transport"], None)),
    "cell-mosaic": (mosaic_of_cells, CellImputer(candidates=["regression"])),
}
RULES = {
    "derived": {"sum": "a_x + a_y"},
    "only_if": {"b_y": "time < 80"},
    "bounds": {"b_x": (0, "a_y + 1")},
    "formula": "a_y ~ a_x * kind",
    "column_imputers": {"a_x": "constant"},
}
THIRD = {
    **{n: (array, create("imputer", n)) for n in ("low-rank", "dual-ridge", "neighbours")},
    "wide": (censored, BlendImputer(["left-censored"], None, domain="wide")),
    "rules": (survey, TableImputer("regression", n_sweeps=2, **RULES)),
    "levels": (codes, TableImputer("constant", cv=2, n_sweeps=2)),
    "image-diffusion": (images, Inpainter(None, candidates=["diffusion", "mean"])),
    "photo": (photo, Inpainter()),
    "series": (series, SensorFusion(time="time", meters=["meter"], predictor=TINY_VAE)),
    "fleet": (fleet, SensorFusion(time="time", pivot="device", live=True, predictor=TINY_VAE)),
}
SHARED = {"keep_rows": False, "cv": 2, "random_state": 0}
FIFTH = {
    "no-rows": (survey, TableImputer(BlendImputer(network=None), **RULES, **SHARED)),
    "no-rows-levels": (many_codes, TableImputer("regression", **SHARED)),
    "no-rows-limit": (undetected, TableImputer("regression", bounds={"y": (0, 0.3)}, **SHARED)),
    "no-rows-wide": (censored, BlendImputer(network=None, domain="wide", **SHARED)),
    "analytes": (analytes, TableImputer(preset="fast", cv=2, random_state=0)),
    "codes": (coded, TableImputer("regression", kinds={"y": "measurement"}, random_state=0)),
    "donors": (batches, CellImputer(batch_key="batch", candidates=["constant"])),
}
FILES = [(1, name) for name in CASES]
CASES |= LATER
FILES += [(2, name) for name in CASES]
# The classes of the other cases are stored as they were in format 2.
CASES |= THIRD
FILES += [(3, name) for name in ("table", "sensors", "images", *THIRD)]
FILES += [(4, name) for name in ("mlp", "table")]
CASES |= FIFTH
FILES += [(5, name) for name in ("table", *FIFTH)]


def outputs(model, data, version=FORMAT_VERSION):
    results = [model.transform(data)]
    newer = version == 1 and isinstance(model, Inpainter | CellImputer)
    if hasattr(model, "predict_interval") and not newer:
        results += model.predict_interval(data)
    if isinstance(data, pd.DataFrame):
        return np.array([frame.select_dtypes("number") for frame in results])
    return np.array([getattr(result, "X", result) for result in results])


@pytest.mark.parametrize(("version", "name"), FILES)
def test_a_released_model_fills_as_it_did(version, name):
    file = FOLDER / f"format-{version}" / f"{name}.mcr"
    model, data = load(file), CASES[name][0]()
    expected = np.load(file.with_suffix(".npy"))
    np.testing.assert_allclose(outputs(model, data, version), expected, atol=2e-3)
    draws = hasattr(model, "sample") and getattr(model, "keep_rows", True)
    if draws and not (version == 1 and isinstance(model, CellImputer)):
        assert len(model.sample(data, n_draws=2)) == 2
    if hasattr(model, "summary"):
        assert "Blend" in model.summary()


@pytest.mark.parametrize("name", ["images", "cells", "multivi"])
def test_a_model_from_before_its_domain_had_intervals_says_what_to_do(name):
    with pytest.raises(MCRError, match=r"(?i)refit it"):
        load(FOLDER / "format-1" / f"{name}.mcr").predict_interval(CASES[name][0]())


def stored_names(file):
    with safe_open(file, "np") as tensors:
        return set(
            re.findall(r'"stored": \["([\w-]+)"', tensors.get_tensor("json").tobytes().decode())
        )


def test_every_class_that_the_release_stored_is_in_some_file():
    released = json.loads(FOLDER.with_name("released_api.json").read_text())["stored"]
    assert set(released) <= {
        name for f in FOLDER.glob("format-1/*.mcr") for name in stored_names(f)
    }


if __name__ == "__main__":
    for name in (name for version, name in FILES if version == FORMAT_VERSION):
        make, model = CASES[name]
        if not (file := FOLDER / f"format-{FORMAT_VERSION}" / f"{name}.mcr").exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            model.fit(make()).save(file)
            np.save(file.with_suffix(".npy"), outputs(model, make()))
