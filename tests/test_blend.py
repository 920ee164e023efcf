import numpy as np
import pytest
from sklearn.impute import KNNImputer
from sklearn.model_selection import GroupKFold, KFold

from mcr_core import ArrayImputer, BlendImputer, Gain, MCRImputer, create


def blend(*candidates, **settings):
    return BlendImputer(*candidates, **{"network": None, "random_state": 0, **settings})


class Memoriser(ArrayImputer):
    """Copies the nearest known row: perfect on the rows it has seen, and only on those."""

    def learn(self, data, rng):
        self.rows_ = data.values[~np.isnan(data.values).any(axis=1)]

    def fill(self, values):
        return self.rows_[np.nansum((values[:, None] - self.rows_) ** 2, axis=2).argmin(axis=1)]


def test_the_reported_errors_are_those_on_the_real_gaps(block, relative_error):
    truth, holed = block
    imputer = blend().fit(holed)
    filled, report = imputer.transform(holed), imputer.report_
    assert report.relative_error == pytest.approx(relative_error(filled, truth, holed), rel=0.35)
    np.testing.assert_allclose(report.baseline_errors[4:], truth[:150, 4:].std(axis=0), rtol=0.03)
    assert np.isnan(report.errors[:4]).all()
    assert sum(report.weights.values()) == pytest.approx(1)
    assert report.weights["kernel-ridge"] > 0.8


def test_held_out_values_never_reach_a_candidate():
    values = np.random.default_rng(0).normal(size=(400, 4))
    values[200:, 2:] = np.nan
    report = blend([Memoriser(), "constant"]).fit(values).report_
    assert report.weights["Memoriser"] < 0.2
    assert report.relative_error > 0.97


@pytest.mark.parametrize("cv", [None, GroupKFold(4)])
def test_groups_stop_twins_from_flattering_the_error(cv):
    rng = np.random.default_rng(0)
    groups = np.arange(500) // 5
    values = rng.normal(size=(100, 4))[groups]
    values[400:, 2:] = np.nan
    at_random = blend([Memoriser()], cv=KFold(5, shuffle=True, random_state=0))
    assert at_random.fit(values).report_.relative_error < 0.3
    assert blend([Memoriser()]).fit(values).report_.relative_error > 1
    assert blend([Memoriser()], cv=cv).fit(values, groups=groups).report_.relative_error > 1


def test_each_column_gets_the_candidate_that_suits_it():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 500)
    truth = np.column_stack([x, 3 * x, np.sin(5 * x)])
    holed = np.where((np.arange(500) >= 300)[:, None] & [False, True, True], np.nan, truth)
    errors = np.abs(blend(["regression", KNNImputer(n_neighbors=2)]).fit_transform(holed) - truth)
    assert errors[300:, 1].max() < 1e-3
    assert errors[300:, 2].mean() < 0.05


def test_a_stray_gap_in_a_block_is_filled_from_the_rest_of_it():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(400, 4))
    values[:, 3] = values[:, 2] + 0.01 * values[:, 3]
    values[200:, 2:] = np.nan
    assert blend().fit(values).transform([[0, 0, 1.5, np.nan]])[0, 3] == pytest.approx(1.5, abs=0.1)


def test_categories_come_back_as_probabilities_and_are_scored_by_wrong_guesses():
    rng = np.random.default_rng(0)
    x = rng.normal(size=600)
    values = np.column_stack([x, np.eye(2)[(x > 0.5).astype(int)]])
    values[400:, 1:] = np.nan
    imputer = blend().fit(values, one_hot=[(1, 2)])
    np.testing.assert_allclose(imputer.transform(values)[:, 1:].sum(axis=1), 1, atol=0.02)
    assert imputer.report_.errors[1] < 0.05
    assert imputer.report_.baseline_errors[1] == pytest.approx(0.31, abs=0.05)


@pytest.mark.parametrize("weight, low, high", [(1e-12, -1e-3, 1e-3), (1e3, -np.inf, -0.1)])
def test_mcr_is_measured_against_the_same_network_without_it(block, weight, low, high):
    network = MCRImputer(create("predictor", "mlp", dropout=0), "mmd", weight=weight, max_steps=100)
    report = blend(["constant"], network=network).fit(block[1]).report_
    assert low < report.network_gain.share < high


def test_a_spent_budget_skips_all_but_the_first_candidate(block):
    imputer = BlendImputer(time_budget=1e-6, random_state=0).fit(block[1])
    assert list(imputer.imputers_) == ["regression"]
    assert imputer.report_.skipped["kernel-ridge"] == "out of time"


def test_a_seed_fixes_the_result_and_no_seed_leaves_numpy_alone(scattered):
    first, again = (blend().fit_transform(scattered[1]) for _ in range(2))
    assert np.array_equal(first, again)
    before = np.random.get_state()  # noqa: NPY002
    blend(random_state=None).fit(scattered[1])
    np.testing.assert_equal(np.random.get_state(), before)  # noqa: NPY002


def test_a_loose_relation_carries_no_fill_beyond_every_known_value():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(600, 2))
    values[:, 1] += 0.5 * values[:, 0]
    values[:3, 0] = 9, 20, 25
    values[0, 1] = 4
    values[1:100, 1] = np.nan
    filled = blend(["regression"]).fit_transform(values)
    assert filled[1:3, 1].max() <= np.nanmax(values[:, 1]) + 1e-9


def test_a_spike_that_recurs_is_followed_and_a_glitch_is_not():
    values = np.random.default_rng(0).normal(size=(600, 5))
    values[:3, [0, 1, 4]] = [[40, 30, 50], [20, 15, 25], [60, 45, 75]]
    values[400:, 4] = np.nan
    filled = blend().fit(values).transform([[32, 24, 0, 0, np.nan], [0, 0, 300, 0, np.nan]])
    assert filled[:, 4] == pytest.approx([40, 0], abs=3)


@pytest.mark.parametrize(
    ("network", "blend", "helps"), [(0.05, 0.02, True), (-0.05, 0.02, False), (0.05, 0.005, False)]
)
def test_mcr_is_said_to_help_only_if_the_network_and_the_blend_both_gain(network, blend, helps):
    assert ("it helps" in Gain(network, 0.01).verdict(Gain(blend, 0.005))) == helps


@pytest.mark.filterwarnings("ignore:These data are unlike")
def test_fills_intervals_and_draws_of_the_same_rows_share_one_fill(block, monkeypatch):
    truth, holed = block
    model, calls, fill = blend([Memoriser()]).fit(holed), [], Memoriser.fill
    model.sample(holed[200:201], 1)  # The first draw tunes the sampler, on rows of the fit.
    monkeypatch.setattr(Memoriser, "fill", lambda *given: calls.append(1) or fill(*given))
    rows = holed[200:220].copy()
    first = model.transform(rows)
    model.fill(rows)[:] = 0
    model.predict_interval(rows), model.sample(rows, 2)
    np.testing.assert_array_equal(model.transform(rows), first)
    assert len(calls) == 1
    assert (model.fit(holed + 100).transform(rows) > truth.max())[:, 4:].all()
    before = model.transform(rows)
    rows += 200
    assert (model.transform(rows) != before)[:, 4:].any()
