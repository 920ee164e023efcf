"""The stacking engine on a task whose answers are known."""

import numpy as np
import pytest

from mcr_core import (
    BlendImputer,
    Candidate,
    HeldOut,
    MCRError,
    MCRWarning,
    ReferenceRange,
    Task,
)
from mcr_core.stacking.engine import Engine
from mcr_core.stacking.scoring import root_ratio


class Given(Task):
    """The truth is 0, and each candidate is its own fills."""

    n_folds = 2

    def __init__(self, count, **labels):
        unit = np.arange(count)
        self.held_out = HeldOut(np.zeros(count), 4.0, unit, fold=unit % 2, **labels)
        self.fits = []

    def fit(self, candidate, fold):
        self.fits.append((candidate, fold))
        return candidate.estimator

    def predict(self, models, fold):
        return np.column_stack([model[self.held_out.fold == fold] for model in models])


def run(task, **candidates):
    named = {n: c if isinstance(c, Candidate) else Candidate(c) for n, c in candidates.items()}
    return Engine(task, named, np.inf, None).run(progress=False)


def noise(*deviations, count=20_000):
    return np.random.default_rng(0).normal(size=(len(deviations), count)) * np.c_[deviations,]


def test_independent_errors_get_inverse_variance_weights():
    first, second = noise(1, 2)
    report = run(Given(20_000), first=first, second=second).report
    assert report.weights == pytest.approx({"first": 0.8, "second": 0.2}, abs=0.01)
    assert report.errors == pytest.approx([0.8**0.5], rel=0.02)
    assert report.relative_error == pytest.approx(0.8**0.5 / 4, rel=0.02)
    # The standard error of a normal sample's RMSE.
    assert report.standard_errors == pytest.approx([(0.8 / 40_000) ** 0.5], rel=0.05)


def test_each_group_gets_its_own_weights():
    group, (small, large) = np.arange(20_000) // 10_000, noise(1, 3)
    task = Given(20_000, group=group)
    task.groups = np.array([[0], [1]])
    stack = run(task, first=np.where(group, large, small), second=np.where(group, small, large))
    np.testing.assert_allclose(stack.weights, [[0.9, 0.1], [0.1, 0.9]], atol=0.01)


def test_the_stated_error_is_not_flattered_by_choosing_among_many():
    """Weights that are fitted to 20 cells of 40 candidates could all but cancel their errors."""
    fills = dict(zip(map(str, range(40)), noise(*[1] * 40, count=20), strict=True))
    stack = run(Given(20), **fills)
    assert stack.report.errors[0] > 0.8 * 40**-0.5
    assert stack.report.errors[0] > 2 * (stack.candidate_fills @ stack.weights[0]).std()


def test_a_costly_candidate_is_tried_once_and_refitted_only_if_it_counts():
    cheap, strong, weak = noise(1, 0.5, 2)
    task, strong, weak = Given(20_000), Candidate(strong, True), Candidate(weak, True)
    assert list(run(task, cheap=cheap, strong=strong, weak=weak).models) == [
        *("cheap", "strong", "weak")
    ]
    assert [fold for each, fold in task.fits if each is strong] == [0, None]
    assert [fold for each, fold in task.fits if each is weak] == [0]


@pytest.mark.parametrize(("deviation", "promoted"), [(1.5, True), (5, False)])
def test_a_costly_candidate_stops_at_its_draft_unless_that_earns_weight(deviation, promoted):
    cheap, full, draft = noise(1, 0.5, deviation)
    task = Given(20_000)
    stack = run(task, cheap=cheap, slow=Candidate(full, costly=True, draft=draft))
    assert any(each.estimator is full for each, _ in task.fits) == promoted
    assert stack.models["slow"] is (full if promoted else draft)


def test_another_candidate_is_validated_as_its_draft_and_kept_in_full():
    first, full, draft = noise(1, 0.5, 1)
    stack = run(Given(20_000), first=first, second=Candidate(full, draft=draft))
    assert stack.validated["second"] is draft and stack.models["second"] is full


def test_a_failing_candidate_is_named():
    task = Given(10)
    task.fit = lambda candidate, fold: 1 / 0
    with pytest.raises(MCRError, match=r"candidate faulty failed \(ZeroDivisionError"):
        run(task, faulty=np.zeros(10))


def test_the_standard_error_counts_units_and_not_their_cells():
    losses = np.random.default_rng(0).exponential(size=500)
    once = root_ratio(HeldOut(losses, 0, np.arange(500)), losses, 1.0)
    copies = root_ratio(HeldOut(losses.repeat(9), 0, np.arange(500).repeat(9)), losses.repeat(9), 1)
    root = losses.mean() ** 0.5
    assert once == pytest.approx((root, losses.std(ddof=1) / 500**0.5 / (2 * root)))
    assert copies == pytest.approx(once)


@pytest.mark.parametrize("tail", ["spikes", "log-normal"])
def test_a_long_tail_counts_in_the_stated_error(tail):
    ratios = []
    for rng in map(np.random.default_rng, range(5)):
        x, z = rng.normal(size=(2, 4000))
        y = x + 0.3 * z + 50 * (rng.random(4000) < 0.01) if tail == "spikes" else np.exp(x / 2 + z)
        holed = np.c_[x, np.where(np.arange(4000) < 2000, y, np.nan)]
        model = BlendImputer(["regression", "constant"], None, random_state=0).fit(holed)
        real = np.sqrt(np.mean((model.transform(holed)[:, 1] - y)[2000:] ** 2))
        ratios.append(model.report_.errors[1] / real)
    assert np.mean(ratios) == pytest.approx(1, abs=0.15)


def test_samples_like_the_fitted_ones_are_seldom_flagged():
    rng = np.random.default_rng(0)
    reference = ReferenceRange.fit(rng.normal(size=(200, 5)), list("abcde"))
    assert sum(bool(reference.exceeded(rng.normal(size=(3, 5)))) for _ in range(500)) <= 10
    assert reference.exceeded(rng.normal(size=(20, 5)) + np.eye(5)[2] * 4) == ["c"]


def test_a_model_warns_of_inputs_and_gaps_unlike_its_own(block):
    holed = block[1]
    model = BlendImputer(["regression"], None, random_state=0).fit(holed)
    with pytest.warns(MCRWarning, match="validated on, in column 0"):
        model.transform(holed + np.eye(7)[0] * 5)
    with pytest.warns(MCRWarning, match="in the gaps of column 1"):
        model.transform(np.where(np.arange(7) == 1, np.nan, holed))
