"""The fitted stack and its model of errors, in a domain that is not a matrix."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from scipy.stats import norm

from mcr_core import (
    Candidate,
    ErrorModel,
    GapDescription,
    HeldOut,
    Imputer,
    MCRError,
    Residuals,
    Stack,
    StackingImputer,
    Task,
    View,
    create,
)

N_CELLS = 6000


@dataclass(frozen=True)
class Sites:
    """Each site is a gap, with a position and a side."""

    position: np.ndarray
    side: np.ndarray


def sites_and_truth(seed):
    """The truth is the position on one side, and its negative on the other. Noise grows with it."""
    rng = np.random.default_rng(seed)
    sites = Sites(rng.uniform(1, 3, N_CELLS), rng.integers(2, size=N_CELLS))
    signal = np.where(sites.side, -1, 1) * sites.position
    return sites, signal + 0.05 * sites.position**2 * rng.normal(size=N_CELLS)


class Line(Imputer):
    def __init__(self, slope=1.0, promising=False):
        self.slope = slope
        self.promising = promising

    def may_improve_on(self, control, share):
        assert control.slope == 1 and 0 <= share <= 1
        return self.promising

    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return self.slope * X.position


class SiteView(View):
    def groups(self, data):
        return data.side

    def guesses(self, models, data, wanted):
        return np.column_stack([model.transform(data) for model in models])

    def describe(self, filled):
        return GapDescription(filled.data.position[:, None])


class SiteTask(Task):
    groups = np.array([[0], [1]])

    def __init__(self):
        self.sites, truth = sites_and_truth(0)
        self.held_out = HeldOut(truth, 0.0, np.arange(N_CELLS), group=self.sites.side)

    def fit(self, candidate, fold):
        return candidate.estimator

    def predict(self, models, fold):
        return SiteView().guesses(models, self.sites, True)

    def view(self, fills):
        return SiteView()

    def describe(self, fills, disagreement):
        return GapDescription(self.sites.position[:, None])


class SiteImputer(StackingImputer):
    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return X


def stacked(**more):
    candidates = {"up": Candidate(Line()), "down": Candidate(Line(-1.0)), **more}
    return SiteImputer(progress=False).stack(SiteTask(), candidates)


@pytest.fixture(scope="module")
def new_data():
    stack = stacked().kept()
    sites, truth = sites_and_truth(1)
    return stack, stack.fill(sites), truth


def test_each_gap_is_filled_with_the_weights_of_its_group(new_data):
    stack, filled, _ = new_data
    sites = filled.data
    assert type(stack) is Stack
    np.testing.assert_allclose(
        filled.values, np.where(sites.side, -1, 1) * sites.position, atol=0.02
    )


@pytest.mark.parametrize("coverage", [0.5, 0.9])
def test_limits_cover_where_errors_are_small_and_where_they_are_large(new_data, coverage):
    stack, filled, truth = new_data
    lower, upper = stack.limits(filled, coverage)
    inside = (lower <= truth) & (truth <= upper)
    for sites in (filled.data.position < 1.5, filled.data.position > 2.5):
        assert inside[sites].mean() == pytest.approx(coverage, abs=0.05)


def test_draws_and_expected_squares_have_the_true_variance(new_data):
    stack, filled, _ = new_data
    errors = stack.draws(filled, range(20), np.random.default_rng(0)) - filled.values
    for sites in (filled.data.position < 1.5, filled.data.position > 2.5):
        variance = np.mean((0.05 * filled.data.position[sites] ** 2) ** 2)
        assert errors[:, sites].var() == pytest.approx(variance, rel=0.2)
        assert stack.mean_squares(filled)[sites].mean() == pytest.approx(variance, rel=0.2)
    assert errors.mean() == pytest.approx(0, abs=0.005)


def test_disagreement_is_the_weighted_deviation_of_the_guesses():
    stack = Stack(SiteView(), {"a": Line(), "b": Line(5.0)}, np.array([[0.75, 0.25]]), None)
    filled = stack.fill(Sites(np.ones(1), np.zeros(1, int)))
    assert (filled.values.item(), filled.disagreement.item()) == pytest.approx((2, 3**0.5))
    with pytest.raises(MCRError, match="no held-out errors"):
        stack.limits(filled, 0.9)


def test_the_default_view_has_limits_in_the_users_units():
    class Standardised(Task):
        scale = np.array([100.0])
        held_out = HeldOut(np.random.default_rng(0).normal(size=N_CELLS), 1.0, np.arange(N_CELLS))

        def fit(self, candidate, fold):
            return create("imputer", "constant", value=0).fit([[1.0]])

        def predict(self, models, fold):
            return np.zeros((N_CELLS, 1))

    stack = SiteImputer(progress=False).stack(Standardised(), {"zero": Candidate(Line())})
    filled = stack.fill(np.array([[np.nan]]))
    np.testing.assert_allclose(stack.limits(filled, 0.9).ravel(), [-164.5, 164.5], rtol=0.05)
    with pytest.raises(MCRError, match="coverage must be between 0 and 1"):
        stack.limits(filled, 90)


def test_each_level_of_groups_needs_its_prior():
    task = SiteTask()
    task.groups = np.array([[0, 0], [0, 1]])
    with pytest.raises(MCRError, match="prior_rows must be one number for each of the 2 levels"):
        SiteImputer().stack(task, {"up": Candidate(Line())})


def test_a_tabulated_model_of_errors_bounds_alike_and_refuses_to_draw(new_data):
    stack, filled, truth = new_data
    shared = replace(stack, errors=stack.errors.tabulated())
    lower, upper = shared.limits(filled, 0.9)
    assert ((lower <= truth) & (truth <= upper)).mean() == pytest.approx(0.9, abs=0.02)
    with pytest.raises(MCRError, match="Draws need rows"):
        shared.draws(filled, [0], np.random.default_rng(0))


@pytest.mark.parametrize("promising", [True, False])
def test_a_screened_candidate_is_tried_if_it_says_so_and_compared_with_its_control(promising):
    flat = Candidate(Line(0.0, promising), screened=True, control="up")
    report = stacked(flat=flat).report
    assert ("flat" in report.weights, "flat" in report.skipped) == (promising, not promising)
    if promising:  # The control is right on one side, and wrong by twice as much on the other.
        assert report.network_gain.share == pytest.approx(1 - 0.5**0.5, abs=0.01)
    else:
        assert report.network_gain is None
        assert "consistency" not in report.summary()


def test_a_kind_corrects_a_wrong_scale_and_quantiles_are_those_of_the_errors():
    rng = np.random.default_rng(0)
    kind = np.arange(20_000) % 2
    errors = np.where(kind, 30, 2) * rng.normal(size=20_000)
    cells = HeldOut(errors, 0.0, np.arange(20_000))
    model = ErrorModel(
        Residuals.of(cells, errors, GapDescription(np.zeros((20_000, 1)), 5.0, kind=kind))
    )
    new = GapDescription(np.zeros((2, 1)), scale=5.0, kind=np.array([0, 1]))
    levels = np.array([[0.1], [0.95]])
    expected = norm.ppf(levels) * [2, 30]
    np.testing.assert_allclose(model.at_levels(new, levels.repeat(2, axis=1)), expected, rtol=0.05)
    np.testing.assert_allclose(model.half_widths(new, 0.9), expected[1], rtol=0.05)


@pytest.mark.parametrize(
    ("ratio", "words"),
    [
        (0.7, "30% less than filling with the mean."),
        (0.001, "over 99% less than"),
        (1.001, "the same as filling with the mean. The other values say little"),
        (1.2, "20% more than"),
    ],
)
def test_the_summary_leads_with_the_error_in_words(ratio, words):
    report = replace(stacked().report, relative_error=ratio, relative_standard_error=0.0)
    assert report.summary().startswith(f"Expected error: {words}")
