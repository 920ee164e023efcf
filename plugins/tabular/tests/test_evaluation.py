import json

import numpy as np
import pandas as pd
import pytest

from mcr_core import BlendImputer, MCRError, MCRImputer
from mcr_tabular import GapSimulator, TableImputer, evaluate
from mcr_tabular.evaluation.units import held_together

LINEAR = TableImputer("regression", n_sweeps=2, random_state=0)


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    x, noise, error = rng.normal(size=(3, 900))
    frame = pd.DataFrame({"x": x, "y": 10 * x + 5 * error, "noise": noise})
    frame["sign"] = np.where(x > 0, "plus", "minus")
    frame.loc[600:, ["y", "noise", "sign"]] = None
    return frame


def test_the_figures_are_those_of_the_known_truth(frame):
    result = evaluate(frame, LINEAR, random_state=0)
    y, count = result.columns.loc["y"], result.columns["hidden"]["y"]
    assert y["MCR on"] == pytest.approx(5, rel=0.1) and y["mean"] == pytest.approx(
        125**0.5, rel=0.1
    )
    assert y["MCR on se"] == pytest.approx(5 / np.sqrt(2 * count), rel=0.3)
    assert result.columns.loc["sign", "MCR on"] < 0.1 < 0.4 < result.columns.loc["sign", "mean"]
    assert result.figures["coverage"] == pytest.approx(0.9, abs=0.04)
    assert result.methods["distance"].idxmin() == "MCR on"
    assert result.unpredictable == ["noise"] and "by the mean: noise." in str(result)


def test_mcr_on_is_set_against_off(frame):
    blend = BlendImputer(["regression"], MCRImputer(max_steps=20), cv=2)
    quick = TableImputer(blend, n_sweeps=2, random_state=0)
    result = evaluate(frame[450:], quick, random_state=0)
    result.figures["distance change"] += 0.1  # chained draws hardly depend on the network
    on, off = result.methods["error"][["MCR on", "MCR off"]]
    assert result.figures["error change"] == pytest.approx(on / off - 1)
    assert "raised the energy distance by" in str(result) and "your imputer" not in str(result)


@pytest.mark.parametrize("by", ["groups", "time"])
def test_twins_flatter_neighbours_unless_held_out_together(by):
    units = np.arange(500) // 20
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(25, 3))[units], columns=list("abc"))
    frame.loc[::4, "c"] = np.nan
    apart = evaluate(frame, LINEAR, random_state=0)
    together = evaluate(frame.assign(unit=units), LINEAR, random_state=0, **{by: "unit"})
    assert apart.methods["error"]["neighbours"] < 0.1 < 1 < together.methods["error"]["neighbours"]


@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y"])
def test_dates_are_ordered_however_they_are_spelled(spelling):
    frame = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=50).strftime(spelling)})
    assert held_together(frame, None, "day", None).tolist() == [day // 2 for day in range(50)]


@pytest.mark.parametrize(
    "days, message",
    [
        (["01/02/2024", "02/01/2024", "03/03/2024"], "day or the month first"),
        (["2024-01-02", "soon", "2024-01-03"], "'soon', which is no date"),
        ([1, 1, 2], "fewer than 3"),
    ],
)
def test_bad_times_are_named(days, message):
    with pytest.raises(MCRError, match=message):
        evaluate(pd.DataFrame({"day": days, "x": [1, 2, None]}), time="day")


def test_the_command_prints_json(frame, mcr, tmp_path):
    frame.to_csv(tmp_path / "in.csv", index=False)
    status, printed = mcr("evaluate", tmp_path / "in.csv", "--json", "--imputer", "regression")
    result = json.JSONDecoder().raw_decode(printed)[0]
    assert status == 0 and result["unpredictable"] == ["noise"]
    assert result["methods"]["mean"]["error"] == 1 and result["columns"]["sign"]["coverage"] is None


def test_gaps_that_depend_on_the_hidden_values_cost_what_they_should():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(3000, 2)), columns=["x", "z"])
    errors = {}
    for mechanism in ("mcar", "mnar"):
        gaps = GapSimulator(mechanism, 0.5, columns=["z"], strength=100)
        result = evaluate(frame, LINEAR, gaps=gaps, random_state=0)
        errors[mechanism] = result.columns.loc["z", "MCR on"]
    # The upper half is filled with the lower half's mean, -sqrt(2 / pi).
    assert errors == pytest.approx({"mcar": 1, "mnar": np.sqrt(1 + 6 / np.pi)}, rel=0.06)
    assert "too narrow" in str(result) and "50% of cells, missing not at random" in str(result)


def test_a_column_known_in_one_stretch_has_no_standard_error():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(2500, 3)), columns=list("abc"))
    frame.loc[::2, "b"] = frame.loc[200:, "c"] = np.nan
    result = evaluate(frame.assign(hour=range(2500)), LINEAR, time="hour", random_state=0)
    assert result.columns["mean se"].isna().to_dict() == {"b": False, "c": True}
    assert "for a standard error: c." in str(result)


def test_a_wide_table_prints_its_worst_columns():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(100, 1)) + 0.1 * rng.normal(size=(100, 25)))
    frame["lone"] = rng.normal(size=100)
    text = str(evaluate(frame, LINEAR, gaps=GapSimulator(), random_state=0))
    assert text.count("RMSE") == 20 and "\nlone " in text and "worst 20 of 26" in text
    assert "MCR" not in text


def test_the_command_simulates_gaps(frame, mcr, tmp_path):
    frame.dropna().to_csv(tmp_path / "in.csv", index=False)
    command = "evaluate", tmp_path / "in.csv", "--json", "--imputer", "regression"
    block = "--by", "block", "--hide", "y", "--hide", "sign"
    status, printed = mcr(*command, "--simulate", "MAR", *block)
    columns = json.JSONDecoder().raw_decode(printed)[0]["columns"]
    assert status == 0 and list(columns) == ["y", "sign"]
    assert columns["y"]["hidden"] == columns["sign"]["hidden"] == pytest.approx(120, abs=30)
    assert "Add --simulate" in mcr(*command, *block)[1]
    assert "Choose one" in mcr(*command, "--simulate", "mcar", "--time", "x")[1]


def test_a_mosaic_is_tested_on_its_pairs():
    x, noise = np.random.default_rng(0).normal(size=(2, 360))
    frame = pd.DataFrame({"x": x, "z": x + 0.2 * noise})
    frame.iloc[60::2, 0] = frame.iloc[61::2, 1] = np.nan
    result = evaluate(frame, LINEAR, random_state=0)
    assert result.methods.loc["MCR on", "error"] == pytest.approx(0.2, abs=0.07)
