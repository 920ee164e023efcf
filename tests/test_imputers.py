import numpy as np
import pytest
from hypothesis import given, strategies as st
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from mcr_core import BlendImputer, MCRError, MCRImputer, MCRWarning, create

QUICK_NETWORK = MCRImputer(create("predictor", "mlp", hidden=(8,)), max_steps=4)
IMPUTERS = {
    "constant": create("imputer", "constant"),
    "regression": create("imputer", "regression"),
    "mixture": create("imputer", "mixture", random_state=0),
    "kernel-ridge": create("imputer", "kernel-ridge", random_state=0),
    "mcr": create("imputer", QUICK_NETWORK, random_state=0),
    "blend": BlendImputer(network=QUICK_NETWORK, random_state=0),
}
each_imputer = pytest.mark.parametrize("imputer", IMPUTERS.values(), ids=IMPUTERS)
# For a test that fits dozens of times.
each_imputer_with_a_slow_blend = pytest.mark.parametrize(
    "imputer",
    [
        pytest.param(imputer, id=name, marks=pytest.mark.slow if name == "blend" else ())
        for name, imputer in IMPUTERS.items()
    ],
)


@each_imputer_with_a_slow_blend
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learn_checks_pass_with_no_exception(imputer):
    check_estimator(imputer)


@each_imputer_with_a_slow_blend
@pytest.mark.filterwarnings("ignore::mcr_core.MCRWarning")
@given(st.integers(0, 9999), st.integers(1, 70), st.integers(1, 5), st.floats(0, 0.9))
def test_known_values_stay_and_gaps_fill_whatever_the_pattern(imputer, seed, rows, width, rate):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(rows, width)).round(seed % 3) * 10.0 ** rng.integers(-8, 9, width)
    gaps = rng.random(values.shape) < rate
    gaps[0, 0] = False
    holed = np.where(gaps, np.nan, values)
    filled = imputer.fit_transform(holed)
    assert np.array_equal(np.isnan(holed), gaps)
    assert np.array_equal(filled[~gaps], values[~gaps])
    assert np.array_equal(np.isfinite(filled), np.broadcast_to(~gaps.all(axis=0), gaps.shape))


@each_imputer
def test_a_row_gets_the_same_fills_alone(imputer, scattered):
    together = imputer.fit_transform(scattered[1])
    np.testing.assert_allclose(imputer.transform(scattered[1][7:8]), together[7:8], atol=1e-9)


@pytest.mark.parametrize("value, fill", [("mean", 3), ("median", 2), (-1.5, -1.5)])
def test_constants(value, fill):
    filled = create("imputer", "constant", value=value).fit_transform([[1], [2], [6], [np.nan]])
    assert filled[3, 0] == fill


@pytest.mark.parametrize(
    "name, pattern, limit",
    [
        ("regression", "scattered", 0.2),
        ("mixture", "scattered", 0.2),
        ("mixture", "two_blocks", 0.7),
        ("kernel-ridge", "block", 0.3),
        ("mcr", "scattered", 0.5),
        ("blend", "block", 0.5),
        pytest.param("mcr", "block", 0.5, marks=pytest.mark.slow),
        pytest.param("mcr", "two_blocks", 0.5, marks=pytest.mark.slow),
        pytest.param("blend", "two_blocks", 0.5, marks=pytest.mark.slow),
        pytest.param("blend", "scattered", 0.5, marks=pytest.mark.slow),
    ],
)
def test_accuracy(name, pattern, limit, request, relative_error):
    truth, holed = request.getfixturevalue(pattern)
    imputer = create("imputer", name, **({} if name == "regression" else {"random_state": 0}))
    assert relative_error(imputer.fit_transform(holed), truth, holed) < limit


@pytest.mark.slow
def test_the_papers_settings(block, relative_error):
    imputer = MCRImputer("mlp", "wasserstein", "duality-gap", weight=0.01, random_state=0)
    assert relative_error(imputer.fit_transform(block[1]), *block) < 0.5
    assert imputer.history_[-1].keys() >= {"loss", "distance", "validation"}


@pytest.mark.parametrize("name", ["regression", "kernel-ridge", "mcr", "blend"])
def test_a_column_that_was_complete_is_filled_too(name):
    rng = np.random.default_rng(0)
    x = np.arange(1.0, 31)
    values = np.column_stack([x, 2 * x, np.where(x % 3, rng.normal(size=30), np.nan)])
    filled = IMPUTERS[name].fit(values).transform([[33, np.nan, 0]])
    assert filled[0, 1] == pytest.approx(66, abs=0.5)


@pytest.mark.parametrize("cell", [(3, 0), (3, 5), (200, 0)])
def test_one_wild_reading_does_not_hurt_the_other_rows(block, cell):
    truth, holed = block
    imputer = BlendImputer(network=None, random_state=0)
    clean = imputer.fit(np.delete(holed, cell[0], axis=0)).transform(holed)
    holed[cell] = 80
    errors = [np.linalg.norm((f - truth)[201:]) for f in (clean, imputer.fit_transform(holed))]
    assert errors[1] < 1.02 * errors[0]  # the folds differ, so by chance it may be lower


def test_a_wild_input_that_its_row_contradicts_is_not_believed(scattered):
    imputer = create("imputer", "regression").fit(scattered[0])
    row = scattered[0][:1].copy()
    row[0, :2] = 500, np.nan
    assert imputer.transform(row)[0, :2] == pytest.approx([500, scattered[0][0, 1]], abs=0.5)


def test_an_empty_column_stays_empty_and_is_named(block):
    block[1][:, 2] = np.nan
    with pytest.warns(MCRWarning, match="kept empty: column 2"):
        filled = IMPUTERS["blend"].fit_transform(block[1])
    assert np.isnan(filled).any(axis=0).tolist() == [i == 2 for i in range(7)]


@pytest.mark.parametrize(
    "values, message",
    [
        ([[1, 2], [3, np.inf]], "infinite value .* row 1 of column 1"),
        ([[np.nan], [np.nan]], "Every value is missing"),
        (np.zeros((2, 25_001)), "limit of 25,000"),
    ],
)
def test_bad_input_is_named(values, message):
    with pytest.raises(MCRError, match=message):
        BlendImputer().fit(values)


@pytest.mark.parametrize(
    "imputer, grid",
    [
        (IMPUTERS["mcr"], {"mcrimputer__weight": [0, 1], "mcrimputer__predictor__dropout": [0.2]}),
        pytest.param(
            IMPUTERS["blend"],
            {"blendimputer__network__discrepancy": ["mmd", "sinkhorn"]},
            marks=pytest.mark.slow,
        ),
    ],
)
def test_grid_search_over_a_pipeline(imputer, grid, scattered):
    truth, holed = scattered
    pipeline = make_pipeline(imputer, LinearRegression())
    search = GridSearchCV(pipeline, grid, cv=KFold(2), error_score="raise")
    assert search.fit(holed[:, 1:], truth[:, 0]).best_score_ > 0.5


def test_a_masked_array_has_gaps_where_it_is_masked(block):
    truth, holed = block
    masked = np.ma.array(truth, mask=np.isnan(holed))
    fills = (create("imputer", "regression").fit_transform(data) for data in (masked, holed))
    np.testing.assert_array_equal(*fills)
