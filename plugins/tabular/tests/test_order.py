"""Rows in time order, with long outages."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from mcr_core import BlendImputer, MCRWarning, load
from mcr_core.data import dataset
from mcr_tabular import TableImputer

pytestmark = pytest.mark.filterwarnings("ignore::mcr_core.MCRWarning")


def recording(seed, n_rows=1500, period=100):
    """A drifting reading beside two smooth ones, and a copy that lacks it once in each period."""
    rng = np.random.default_rng(seed)
    steps = rng.normal(size=(n_rows, 3))
    truth = pd.DataFrame(0.3 * steps.cumsum(axis=0), columns=["a", "b", "y"])
    truth += 0.2 * rng.normal(size=truth.shape)
    truth["y"] += truth["a"]
    holed = truth.copy()
    for start in range(10, n_rows - 70, period):
        first = start + rng.integers(20)
        holed.loc[first : first + rng.integers(20, 40), "y"] = np.nan
    return truth, holed


def imputer(candidates=("regression", "kernel-ridge"), **settings):
    blend = BlendImputer(candidates, network=None)
    return TableImputer(blend, random_state=0, progress=False, **settings)


def rmse(filled, truth, holed):
    return np.sqrt(((filled - truth)["y"].loc[holed["y"].isna()] ** 2).mean())


@pytest.fixture(scope="module")
def fitted():
    truth, holed = recording(0)
    return imputer().fit(holed), truth, holed


def test_fills_use_the_order_and_their_errors_are_true():
    scores = []
    for seed in range(4):
        truth, holed = recording(seed)
        model = imputer().fit(holed)
        lower, upper = model.predict_interval(holed)
        is_covered = truth["y"].between(lower["y"], upper["y"])[holed["y"].isna()]
        real = rmse(model.transform(holed), truth, holed)
        line = rmse(holed.interpolate(), truth, holed)
        scores.append([model.errors_.loc["y", "error"] / real, real / line, is_covered.mean()])
    stated, against_line, coverage = np.mean(scores, axis=0)
    assert 0.77 < stated < 1.3
    assert against_line < 0.9
    assert 0.85 < coverage < 0.97


def test_an_input_never_holds_a_value_within_its_reach(fitted):
    model, _, holed = fitted
    values = holed.to_numpy(copy=True)
    before = model.model_.order.inputs(values, to_fit=True)
    values[85] += 0.5
    after = model.model_.order.inputs(values, to_fit=True)
    assert np.allclose(after[85], before[85]) and not np.allclose(after, before)


@pytest.mark.parametrize(
    "arranged",
    [
        lambda frame: frame.sample(frac=1, random_state=0),
        lambda frame: frame.sort_values("y"),
        lambda frame: frame[frame["y"].isna()],
        lambda frame: frame[frame["y"].isna()].head(1),
        lambda frame: frame[:0],
    ],
)
def test_rows_in_no_order_are_filled_each_by_itself(fitted, arranged):
    model, _, holed = fitted
    rows = arranged(holed)
    filled = model.transform(rows)
    assert filled.notna().all(axis=None)
    for label in rows.index[rows["y"].isna()][:3]:
        assert np.allclose(model.transform(rows.loc[[label]]), filled.loc[[label]], rtol=1e-4)


def test_new_rows_in_no_order_fare_as_with_a_model_that_never_used_it(fitted):
    model, _, holed = fitted
    plain = imputer().fit(holed.sample(frac=1, random_state=0))
    assert not plain.model_.order
    truth = pd.concat([recording(seed, 300)[0] for seed in range(1, 11)], ignore_index=True)
    new = truth.assign(y=truth["y"].mask(truth.index % 3 == 0)).sample(frac=1, random_state=0)
    with pytest.warns(MCRWarning, match="nearby values of y"):
        filled = model.transform(new)
    assert rmse(filled, truth, new) < 1.2 * rmse(plain.transform(new), truth, new)


def test_a_file_in_parts_keeps_most_of_the_gain(fitted):
    model, truth, holed = fitted
    parts = [model.transform(holed[start : start + 330]) for start in range(0, len(holed), 330)]
    assert rmse(pd.concat(parts), truth, holed) < 1.3 * rmse(model.transform(holed), truth, holed)


def test_dask_gives_the_same_fills(fitted):
    dd = pytest.importorskip("dask.dataframe")
    model, _, holed = fitted
    filled = model.transform(dd.from_pandas(holed, npartitions=7)).compute()
    assert np.allclose(filled, model.transform(holed))


@pytest.mark.parametrize("case", ["scattered", "late", "one stretch", "independent", "patients"])
def test_other_tables_do_not_use_the_order(case):
    rng = np.random.default_rng(0)
    truth, holed = recording(0)
    rows = np.arange(len(truth))
    if case == "independent":
        truth = pd.DataFrame(rng.normal(size=truth.shape), columns=truth.columns)
    if case == "patients":
        truth = truth.sample(frac=1, random_state=0).iloc[rows // 20].reset_index(drop=True)
        truth += 0.01 * rng.normal(size=truth.shape)
    gaps = {
        "scattered": rng.random(len(rows)) < 0.6,
        "late": rows > 1300,
        "one stretch": (rows > 300) & (rows < 1200),
        "independent": holed["y"].isna(),
        "patients": rows // 20 % 4 == 1,
    }
    model = imputer(candidates=["regression"]).fit(truth.assign(y=truth["y"].mask(gaps[case])))
    assert not model.model_.order and "order" not in model.summary()


def test_a_series_below_a_detection_limit_is_still_censored():
    steps = np.random.default_rng(0).normal(size=(2, 3000))
    level, other = 0.25 * lfilter([1], [1, -0.97], steps)
    frame = pd.DataFrame({"a": level + other / 2, "b": other, "y": np.exp(level)})
    frame["y"] = frame["y"].mask(frame["y"] < 0.5)
    model = imputer(["regression"], detection_limits=True).fit(frame)
    assert model.censored_ == ["y"] and not model.model_.order


def test_draws_follow_the_fills(fitted):
    model, truth, holed = fitted
    draws = model.sample(holed, 8)
    error = rmse(model.transform(holed), truth, holed)
    assert rmse(sum(draws) / 8, truth, holed) < 1.25 * error
    assert 1.1 * error < rmse(draws[0], truth, holed) < 2 * error


@pytest.mark.parametrize("keep_rows", [True, False])
def test_a_saved_model_fills_a_new_recording(keep_rows, tmp_path):
    model = imputer(keep_rows=keep_rows, candidates=["regression"]).fit(recording(0)[1])
    model.save(tmp_path / "model.mcr")
    truth, holed = recording(1)
    filled = load(tmp_path / "model.mcr").transform(holed)
    assert filled.equals(model.transform(holed))
    assert rmse(filled, truth, holed) < rmse(holed.interpolate(), truth, holed)


@pytest.mark.parametrize("max_rows", [dataset.MAX_ROWS, 1000])
def test_the_command_uses_the_order(mcr, tmp_path, monkeypatch, max_rows):
    monkeypatch.setattr(dataset, "MAX_ROWS", max_rows)
    truth, holed = recording(0)
    times = pd.date_range("2024-01-01", periods=len(holed), freq="h")
    holed.assign(time=times).to_csv(tmp_path / "in.csv", index=False)
    output = tmp_path / "out.csv"
    status, printed = mcr("impute", tmp_path / "in.csv", "-o", output, "--imputer", "regression")
    assert status == 0 and "The order of the rows was used to fill the outages of y" in printed
    assert "unlike" not in printed
    filled = pd.read_csv(output).drop(columns="time")
    assert rmse(filled, truth, holed) < 0.9 * rmse(holed.interpolate(), truth, holed)


def test_oil_temperature_in_a_real_recording(real_data):
    whole = pd.read_csv(real_data / "series" / "ETTh1.csv.gz", index_col=0)
    errors = []
    for start in range(0, 15_000, 3000):
        truth = whole[start : start + 3000].rename(columns={"OT": "y"})
        holed = truth.assign(y=truth["y"].mask((np.arange(3000) + 100) % 170 < 50))
        model = imputer().fit(holed)
        fills = model.transform(holed), holed.interpolate()
        errors.append([model.errors_.loc["y", "error"], *(rmse(f, truth, holed) for f in fills)])
    stated, real, line = np.mean(errors, axis=0)
    assert real < 1.1 * line
    assert 0.77 < stated / real < 1.3
