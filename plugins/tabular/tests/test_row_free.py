"""A model fitted with `keep_rows=False` holds no row, and still fills and bounds."""

import json
import re
import zlib

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from safetensors.numpy import load_file
from scipy import optimize, stats
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.impute import KNNImputer

from mcr_core import ArrayImputer, BlendImputer, MCRError, MCRWarning, create, load
from mcr_tabular import TableImputer
from mcr_tabular.learners.discriminant import LevelDiscriminant
from mcr_tabular.learners.tobit import Tobit

pytestmark = pytest.mark.filterwarnings("ignore::mcr_core.MCRWarning")
QUICK = ["regression", "neighbours"]


def numbers(rows, columns=5, seed=0):
    """Correlated columns, each with its own units."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(rows, 1)) + 0.6 * rng.normal(size=(rows, columns))
    values = (values + 7) * np.linspace(1.3, 90, columns)
    return pd.DataFrame(values).add_prefix("x")


def holed(frame, share=0.15):
    return frame.mask(np.random.default_rng(1).random(frame.shape) < share)


def with_spikes():
    frame = numbers(200)
    frame.iloc[:3] *= np.c_[[9, 12, 17]]
    return holed(frame), {}, None


def mosaic():
    frame = numbers(200, 4)
    frame.iloc[40:120, :2] = frame.iloc[120:, 2:] = np.nan
    return frame, {"candidates": ["regression", "transport"], "weight": 0}, None


def grouped():
    frame = numbers(200) + 20 * np.repeat(numbers(40, seed=2).to_numpy(), 5, axis=0)
    return holed(frame).assign(patient=np.arange(200) // 5), {}, "patient"


def grouped_by_array():
    return holed(numbers(200)), {}, np.arange(200) // 5


def with_rules():
    frame = numbers(150).eval("total = x0 + x1")
    frame.loc[frame["x0"] < 8, "x2"] = np.nan
    settings = {
        "derived": {"total": "x0 + x1"},
        "only_if": {"x2": "x0 >= 8"},
        "formula": "x3 ~ x0 * x1",
        "predictors": {"x4": ["x3"]},
    }
    return holed(frame), settings, None


def many_levels():
    frame = numbers(400, 4)
    frame["town"] = "t" + pd.qcut(frame["x0"], 55, labels=False).astype(str)
    return holed(frame, 0.05), {}, None


def wide():
    frame = numbers(24, 520)
    frame.iloc[0] += np.random.default_rng(3).normal(size=520) * np.linspace(8, 600, 520)
    return holed(frame, 0.05), {"candidates": ["default"]}, None


def fitted(frame, settings, groups, keep_rows=False):
    settings = {"candidates": QUICK, "cv": 2, "random_state": 0, **settings}
    blend = BlendImputer(network=None if "weight" not in settings else "mcr")
    return TableImputer(blend, keep_rows=keep_rows, **settings).fit(frame, groups=groups)


def contents(model, folder):
    """The saved file's arrays, and its JSON."""
    model.save(folder / "model.mcr")
    arrays = load_file(folder / "model.mcr")
    text = arrays.pop("json").tobytes().decode()
    return list(arrays.values()), text


def values_found(frame, arrays, text):
    """How many of the table's values the file has, in either precision."""
    plain = []
    json.loads(text, parse_float=lambda number: plain.append(float(number)))
    stored = np.concatenate([plain, *(array.ravel() for array in arrays)]).astype(np.float32)
    values = frame.filter(like="x").stack().dropna().to_numpy(np.float32)
    return np.isin(values, stored).sum()


def best_likeness(frame, arrays):
    """The highest correlation of a stored vector with a row, standardised."""
    rows = frame.apply(lambda column: (column - column.mean()) / column.std()).fillna(0).to_numpy()
    width = rows.shape[1]
    vectors = np.vstack([a.reshape(-1, width) for a in arrays if a.shape[-1:] == (width,)])
    vectors = vectors[np.isfinite(vectors).all(axis=1)].astype(float)
    vectors = vectors[vectors.std(axis=1) > 0]
    return np.abs(np.corrcoef(rows, vectors)[: len(rows), len(rows) :]).max(axis=1)


@pytest.mark.parametrize(
    "case", [with_spikes, mosaic, grouped, grouped_by_array, with_rules, many_levels, wide]
)
def test_the_file_holds_no_row_and_fills_as_the_fit_did(case, tmp_path):
    frame, settings, groups = case()
    model = fitted(frame, settings, groups)
    arrays, text = contents(model, tmp_path)
    # Among a wide table's many values, a few agree with some stored number by chance.
    assert values_found(frame, arrays, text) <= frame.size // 1000
    if case is not wide:
        assert max(max(array.shape, default=0) for array in arrays) < len(frame)

    loaded = load(tmp_path / "model.mcr")
    filled = loaded.transform(frame)
    assert_frame_equal(filled, model.transform(frame))
    assert filled.drop(columns="x2").notna().all(axis=None)
    lower, upper = loaded.predict_interval(frame, 0.8)
    widths = (upper["x3"] - lower["x3"])[frame["x3"].isna()]
    assert len(widths) and np.isfinite(widths).all() and (widths > 0).all()
    assert not loaded.holds_rows and "holds no rows. That" in loaded.summary()
    with pytest.raises(MCRError, match=r"Draws need rows.*--no-rows"):
        loaded.sample(frame)


def test_the_search_finds_the_rows_of_a_usual_model(tmp_path):
    frame, settings, groups = with_spikes()
    model = fitted(frame, settings, groups, keep_rows=True)
    assert values_found(frame, *contents(model, tmp_path)) == frame.count().sum()
    assert model.sharing_note("m.mcr") == (
        "m.mcr holds 200 rows of the data: share it as you would the data, or fit it with "
        "--no-rows."
    )
    assert model.set_params(keep_rows=False).holds_rows


def test_the_file_does_not_grow_with_the_rows(tmp_path):
    sizes = []
    for rows in (1000, 4000):
        model = fitted(holed(numbers(rows)), {"candidates": ["regression"]}, None)
        sizes.append(sum(array.nbytes for array in contents(model, tmp_path)[0]))
    assert sizes[1] < 1.1 * sizes[0]
    assert model.sharing_note("m.mcr") == "m.mcr holds no row of the data."


def test_an_odd_sample_of_a_wide_table_gets_no_factor_of_its_own(tmp_path):
    frame = wide()[0]
    usual = create("imputer", "low-rank").fit(frame.to_numpy())
    assert best_likeness(frame, contents(usual, tmp_path)[0])[0] > 0.9
    blend = BlendImputer(keep_rows=False, cv=2, random_state=0).fit(frame)
    loadings = blend.imputers_["low-rank"].factors_.loadings
    assert best_likeness(frame, [loadings])[0] < 0.5


@pytest.mark.slow
def test_nor_does_it_where_the_gaps_are_censored():
    rng = np.random.default_rng(0)
    signal = 0.6 * rng.normal(size=(24, 2)) @ rng.normal(size=(2, 520))
    truth = pd.DataFrame(signal + 0.5 * rng.normal(size=(24, 520)) + rng.normal(22, 2, 520))
    truth.iloc[0] += 6 * np.abs(rng.normal(size=520))
    frame = truth.mask(truth < truth.quantile(0.25))

    def likeness(keep_rows):
        blend = BlendImputer(keep_rows=keep_rows, cv=2, random_state=0).fit(frame)
        return best_likeness(frame, [blend.stack_.view.censored.model.loadings.T])[0]

    assert likeness(keep_rows=True) > 0.7
    assert likeness(keep_rows=False) < 0.3


@pytest.mark.parametrize("mark", [lambda alone: alone * 3.7, lambda alone: alone.map(str)])
def test_a_mark_that_one_row_has_does_not_put_that_row_in_the_covariances(mark, tmp_path):
    frame = numbers(100, 30)
    marked = holed(frame, 0.02).assign(mark=mark(pd.Series(frame.index == 7)))

    def covariances(keep_rows):
        model = fitted(marked, {"candidates": ["regression"]}, None, keep_rows)
        return model.blend_.imputers_["regression"].linear_.gaussian.covariance[30:, :30]

    assert best_likeness(frame, [covariances(True)])[7] > 0.95
    assert_allclose(covariances(False), 0, atol=1e-9)


def test_scarce_levels_are_not_named_and_count_as_errors(tmp_path):
    frame = numbers(100, 2).assign(illness=["flu"] * 97 + ["kuru"] * 3)
    frame["illness"] = frame["illness"].astype("category").mask(frame.index < 10)
    model = fitted(frame, {}, None)
    assert "kuru" not in contents(model, tmp_path)[1]
    assert model.transform(frame)["illness"].tolist() == ["flu"] * 97 + ["kuru"] * 3
    assert model.errors_.loc["illness", "error"] == pytest.approx(3 / 90)
    assert "illness (3.3%)" in model.summary()


def test_its_limits_hide_the_extremes_and_still_flag_far_rows():
    frame = holed(np.exp(numbers(150) / np.linspace(1.3, 90, 5) * 2 - 14))
    model = fitted(frame, {}, None)
    usual = fitted(frame, {}, None, keep_rows=True)
    assert not (model.extrapolated(frame) & ~usual.extrapolated(frame)).any(axis=None)
    assert model.extrapolated(frame.assign(x0=10 * frame["x0"].max(), x1=np.nan))["x1"].all()

    nudged = frame.copy()
    nudged.loc[frame["x0"].idxmax(), "x0"] *= 1.001
    other = fitted(nudged, {}, None)
    assert_allclose(other.support_.high, model.support_.high, rtol=1e-9)
    assert_allclose(other.blend_.reference_.high, model.blend_.reference_.high, rtol=1e-9)


def test_a_column_of_a_few_values_stays_empty():
    values = numbers(50, 3).to_numpy(copy=True)
    values[2:, 2] = values[::5, 1] = np.nan
    with pytest.warns(MCRWarning, match="Fewer than 5 rows have a value.* in column 2"):
        filled = BlendImputer(["regression"], None, keep_rows=False).fit_transform(values)
    assert np.isfinite(filled[:, 1]).all()
    assert_allclose(filled[:, 2], values[:, 2])
    with pytest.raises(MCRError, match="Give more rows"):
        BlendImputer(keep_rows=False).fit(values[:4])


@pytest.mark.slow
def test_the_stated_cost_is_the_real_one_and_intervals_follow_the_noise():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 6000)
    truth = np.c_[x, np.sin(3 * x) + 0.3 * np.exp(x / 2) * rng.normal(size=6000)]
    values = np.where([False, True] & (np.arange(6000) >= 400)[:, None], np.nan, truth)
    errors = {}
    for keep_rows in (True, False):
        blend = BlendImputer(["regression", "kernel-ridge"], None, keep_rows=keep_rows)
        blend.set_params(random_state=0).fit(values[:500])
        errors[keep_rows] = np.std((blend.transform(values) - truth)[400:, 1])
    assert list(blend.imputers_) == ["regression"]
    real = 1 - errors[False] / errors[True]
    assert real < -0.5
    assert blend.report_.without_rows.gain.share == pytest.approx(real, rel=0.25)
    assert "raised the blend's error by" in blend.summary()

    truth[:, 1] += 3 * x - np.sin(3 * x)
    values[:400] = truth[:400]
    lower, upper = blend.fit(values[:500]).predict_interval(values, 0.9)
    inside = ((lower <= truth) & (truth <= upper))[400:, 1]
    for half in (x[400:] < 0, x[400:] > 0):
        assert inside[half].mean() == pytest.approx(0.9, abs=0.05)


def test_a_candidate_that_does_not_say_is_taken_to_hold_rows():
    class Silent(ArrayImputer):
        def learn(self, data, rng):
            self.means_ = np.nanmean(data.values, axis=0)

        def fill(self, values):
            return np.broadcast_to(self.means_, values.shape)

    with pytest.raises(MCRError, match="Every candidate holds rows"):
        BlendImputer([Silent(), KNNImputer()], None, keep_rows=False).fit(holed(numbers(40)))


def test_boosted_trees_keep_no_ranges_and_no_small_leaves():
    frame = numbers(500, 2)
    flipped = np.random.default_rng(0).random(500) < 0.01
    level = 1.0 * ((frame["x0"] > frame["x0"].median()) ^ flipped)
    values = np.c_[frame, level, 1 - level]
    values[::10, 2:] = np.nan

    def text(keep_rows):
        boosting = create("imputer", "boosting", keep_rows=keep_rows, random_state=0)
        [trees] = boosting.fit(values, one_hot=[[2, 3]]).models_
        assert np.mean(boosting.transform(values)[::10, 2].round() == level[::10]) > 0.9
        return zlib.decompress(trees.text.tobytes()).decode()

    assert "feature_infos=[" in text(True)
    assert "feature_infos=none none\n" in (shared := text(False))
    assert min(map(int, " ".join(re.findall("leaf_count=(.*)", shared)).split())) >= 10


def test_values_below_a_declared_limit_are_filled_below_it():
    truth = np.exp(numbers(400, 2) / [1.3, 90] - 7)
    frame = truth.assign(x1=truth["x1"].where(truth["x1"] > 0.6))
    gaps = frame["x1"].isna()
    model = fitted(frame, {"bounds": {"x1": (0, 0.6)}}, None)
    fills = model.transform(frame)["x1"][gaps]
    assert fills.between(0, 0.6).all()
    assert fills.mean() == pytest.approx(truth["x1"][gaps].mean(), abs=0.03)


def test_tobit_maximises_the_likelihood():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 1))
    y = 1 + 2 * x[:, 0] + rng.normal(size=2000)
    below = y < 0

    def deviance(parameters):
        normal = stats.norm(parameters[0] + parameters[1] * x[:, 0], np.exp(parameters[2]))
        return -np.where(below, normal.logcdf(0), normal.logpdf(y)).sum()

    tobit = Tobit.fit(x, np.where(below, [[-np.inf], [0]], y), logged=False)
    best = optimize.minimize(deviance, np.zeros(3)).x
    assert_allclose([tobit.intercept, *tobit.slopes, np.log(tobit.noise)], best, atol=0.005)


def test_the_discriminant_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    levels = rng.choice(4, 3000, p=[0.4, 0.3, 0.2, 0.1])
    inputs = (rng.normal(size=(4, 3))[levels] + rng.normal(size=(3000, 3))) * [1, 10, 100]
    votes = LevelDiscriminant.fit(inputs, levels, 4, 5).votes(inputs, negligible=0).toarray()
    expected = LinearDiscriminantAnalysis().fit(inputs, levels).predict_proba(inputs)
    assert_allclose(votes, expected, atol=0.005)


@pytest.mark.parametrize("groups", ["who", lambda frame: frame["who"].to_numpy()])
def test_neither_the_index_nor_the_groups_are_named_in_any_model(groups, tmp_path):
    frame = holed(numbers(60)).assign(who=[f"Secret {row // 10}" for row in range(60)])
    frame.index = [f"Secret row {row}" for row in range(60)]
    groups = groups(frame) if callable(groups) else groups
    assert "Secret" not in contents(fitted(frame, {}, groups, keep_rows=True), tmp_path)[1]
