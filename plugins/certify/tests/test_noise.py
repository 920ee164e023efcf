import json

import numpy as np
import pandas as pd
import pytest
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from mcr_certify import Refusal, certify_noise, compare, published
from mcr_core import MCRError
from mcr_tabular import GapSimulator, TableImputer

BLOCK = GapSimulator(rate=0.4, by="block")


def table(rows, seed, scale=1.0):
    rng = np.random.default_rng(seed)
    values = 0.7 * rng.uniform(-1, 1, (rows, 1)) + 0.3 * rng.uniform(-1, 1, (rows, 4))
    return pd.DataFrame(scale * values, columns=list("abcd"))


def true_noise(found, clean, holed):
    low, high, scale = (found.ranges[name] for name in ("low", "high", "scale"))
    errors = found.fill(holed).clip(low, high, axis=1) - clean.clip(low, high, axis=1)
    return np.linalg.norm(errors / scale, axis=1).mean()


def test_theorem_3_is_false_as_printed_and_true_as_corrected():
    rng = np.random.default_rng(0)
    x = rng.choice([-0.1, 0.1], 4000)
    frame = pd.DataFrame({"x": np.where(rng.random(4000) < 0.5, np.nan, x), "other": 1.0})
    zero = SimpleImputer(strategy="constant", fill_value=0)
    settings = {"noise": "constant", "standardise": False, "random_state": 0}
    found = certify_noise(frame, zero, **settings)
    noise = np.abs(found.fill(frame)["x"] - x).mean()
    assert noise == pytest.approx(0.05, rel=0.05)
    assert published.theorem_3(np.array([x.var()])) < noise / 4
    # As printed, its lower bound c Tr Sigma fails too, once the data are large.
    assert 0.5 * (100 * x).var() > 100 * noise
    assert found.bound == pytest.approx(np.sqrt(0.5 * 0.01), rel=0.04) and found.bound > noise
    reference = frame.assign(x=rng.choice([-0.1, 0.1], 4000))
    assert certify_noise(frame, zero, reference=reference, **settings).bound == pytest.approx(0.1)


@pytest.mark.parametrize("scale", [0.01, 1, 100])
@pytest.mark.parametrize(
    "noise, gaps, loosest",
    [
        ("held-out", BLOCK, 1.5),
        ("held-out", GapSimulator(rate=0.15), 1.8),
        ("held-out", GapSimulator(rate=0.6), 2),
        ("constant", BLOCK, 2.3),
        ("worst-case", GapSimulator("mnar"), 3),
        ("regression-l2", BLOCK, 25),
        ("regression-l1", GapSimulator(rate=0.15), 25),
    ],
)
def test_each_bound_holds_at_each_scale(noise, gaps, loosest, scale):
    clean, imputer = table(4000, 100, scale), None if "regression" in noise else SimpleImputer()
    fresh = gaps.hide(clean, 100)
    for seed in range(3):
        holed = gaps.hide(table(600, seed, scale), 10 + seed)
        found = certify_noise(holed, imputer, noise=noise, standardise=False, random_state=seed)
        assert 1 <= found.bound / true_noise(found, clean, fresh) < loosest


@pytest.mark.parametrize("norm", [1, 2])
def test_the_regression_bound_is_corollary_2(norm):
    holed = GapSimulator(rate=0.4, columns=["d"]).hide(table(20_000, 0), 1)
    bounds = dict.fromkeys("abcd", (-1, 1))
    found = certify_noise(
        holed, noise=f"regression-l{norm}", bounds=bounds, standardise=False, random_state=0
    )
    rms, rows = np.sqrt(0.58 / 3), 6000
    spread = 2 * rms if norm == 2 else rms * np.sqrt(2 * np.log(8))
    complexity = 2 * 4 * np.linalg.norm(found.imputer.weights[:, 3], norm) * spread / np.sqrt(rows)
    confidence = 3 * 4 * np.sqrt(np.log(2 * 16 / 0.025) / (2 * rows))
    least = found.measured**2 + 0.4 * (complexity + confidence)
    assert least < found.bound**2 < 1.2 * least
    assert found.measured**2 == pytest.approx(0.4 * 0.04, rel=0.1)


def test_standardised_bounds_ignore_units_and_leave_the_table_alone():
    holed = BLOCK.hide(table(400, 0), 1)
    before, moved = holed.copy(), holed * [1e-3, 1, 1e4, 7] + 50
    first, second = (certify_noise(x, SimpleImputer(), random_state=0) for x in (holed, moved))
    assert first.bound == pytest.approx(second.bound) and holed.equals(before)


def test_the_imputer_never_sees_a_row_that_it_is_scored_on():
    """One nearest neighbour would restore its own training rows exactly."""
    clean = pd.DataFrame(np.random.default_rng(0).random((800, 2)))
    found = certify_noise(
        BLOCK.hide(clean, 1), KNNImputer(n_neighbors=1), standardise=False, random_state=0
    )
    assert found.measured == pytest.approx(0.4 / 3, rel=0.2)


@pytest.mark.parametrize("imputer", ["regression", TableImputer("regression"), SimpleImputer()])
def test_categories_integers_and_identifiers_pass(imputer):
    clean = table(300, 0)
    frame = pd.DataFrame({"id": range(300), "a": clean["a"], "count": (clean["b"] * 9).round()})
    frame = frame.astype({"count": "Int64"}).assign(sign=np.where(clean["c"] > 0, "up", "down"))
    frame.loc[:5, "sign"] = list("uvwxyz")  # some are unheard of among the fitting rows
    holed = GapSimulator(rate=0.4, by="block", columns=["count", "sign"]).hide(frame, 1)
    found = certify_noise(holed.set_axis([0] * 300), imputer, random_state=0)
    assert found.informative and "id (identifier)" in str(found)
    assert "blocks: (count, sign)." in found.assumptions[1].text
    filled = found.fill(holed)
    assert filled.notna().all(axis=None) and filled.mask(holed.isna())["sign"].equals(holed["sign"])


def test_gaps_that_depend_on_the_data_are_refused_with_their_cause():
    holed = table(600, 0)
    holed.loc[holed["a"].abs() > 0.5, "d"] = np.nan
    with pytest.raises(Refusal, match=r"lack d differ from the others in a .* worst-case"):
        certify_noise(holed, SimpleImputer())
    found = certify_noise(holed, SimpleImputer(), noise="worst-case", random_state=0)
    assert not found.informative and "at random" not in str(found)
    known = certify_noise(holed, SimpleImputer(), noise="worst-case", bounds={"d": (-9, 9)})
    assert "Missing ones may lie beyond" in found.verdict[1] and len(known.verdict) == 1
    assert known.bound > 5 * found.bound


@pytest.mark.parametrize("scale, offset", [(1e-10, 0), (1, 1e7)])
def test_fills_that_vary_are_never_taken_for_constant(scale, offset):
    holed = BLOCK.hide(table(200, 0, scale) + offset, 1)
    settings = {"noise": "constant", "standardise": False, "random_state": 0}
    assert certify_noise(holed, **settings).bound < scale
    with pytest.raises(MCRError, match="differ from row to row"):
        certify_noise(holed, KNNImputer(), **settings)


def test_related_gaps_are_refused_only_where_the_bound_needs_them_unrelated():
    holed = GapSimulator(rate=0.05, columns=["d"]).hide(BLOCK.hide(table(600, 0), 1), 2)
    assert certify_noise(holed, SimpleImputer(), random_state=0).informative
    with pytest.raises(Refusal, match="gaps of c and of d are related"):
        certify_noise(holed, noise="regression-l2")


def test_the_words_say_what_the_bound_is_worth():
    holed = BLOCK.hide(table(600, 0), 1)
    tight = certify_noise(holed, SimpleImputer(), random_state=0)
    loose = certify_noise(holed, noise="regression-l2", random_state=0)
    assert "is better than the trivial" in str(tight) and "A better imputer would" in str(tight)
    assert "no better than the trivial" in str(loose) and "More rows would" in str(loose)
    assert certify_noise(table(50, 0), SimpleImputer()).bound == 0


def test_a_comparison_shares_delta_and_the_split():
    holed = BLOCK.hide(table(600, 0), 1)
    found = compare(holed, ["constant", "regression"], random_state=3)
    alone = certify_noise(holed, "regression", delta=0.025, random_state=3)
    assert found.best == "regression" and found.table["bound"].iloc[0] == alone.bound
    assert json.loads(found.to_json())["confidence"] == 0.95


def test_a_comparison_takes_none_for_the_default_imputer():
    holed, settings = BLOCK.hide(table(200, 0), 1), {"noise": "constant", "random_state": 0}
    found = compare(holed, [None], **settings)
    assert found.certificates["default"].bound == certify_noise(holed, **settings).bound


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"bounds": {"a": (0, None)}}, "No certificate: column 'a' has -0"),
        ({"bounds": {"a": (2, -2)}}, "lower first"),
        ({"bounds": {"a": (-np.inf, 2)}}, "must be finite"),
        ({"delta": 95}, "delta must be"),
        ({"holdout": 0.99}, "at least 10"),
        ({"noise": "exact"}, "one of held-out"),
        ({"noise": "regression-l1"}, "its own imputer"),
        ({"noise": "constant", "imputer": KNNImputer()}, "differ from row to row"),
        ({"reference": table(9, 0)}, "serve only"),
        ({"features": ["e"]}, "no column 'e'"),
        ({"imputer": make_pipeline(SimpleImputer(), StandardScaler())}, "known values"),
        ({"imputer": TableImputer("constant", leave="d")}, "left gaps in 'd'"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(MCRError, match=message):
        certify_noise(BLOCK.hide(table(200, 0), 1), **{"imputer": SimpleImputer(), **settings})


def test_an_infinite_value_is_placed_wherever_it_falls():
    holed = BLOCK.hide(table(100, 0), 1)
    holed.loc[17, "a"] = np.inf
    for seed in range(4):
        with pytest.raises(MCRError, match=r"'a' has an infinite value \(inf\) at row 17"):
            certify_noise(holed, SimpleImputer(), random_state=seed)


@pytest.mark.filterwarnings("ignore:.*looks like a code")
def test_a_suspected_code_counts_as_a_gap_and_is_not_overwritten():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((600, 1)) + 0.1 * rng.random((600, 2)), columns=["a", "b"])
    hidden = rng.random(600) < 0.2
    coded = table.assign(b=table["b"].mask(hidden, -999))
    found = certify_noise(coded, "regression", random_state=0)
    plain = certify_noise(table.assign(b=table["b"].mask(hidden)), "regression", random_state=0)
    assert found.bound == plain.bound
    pd.testing.assert_frame_equal(found.fill(coded), coded)
