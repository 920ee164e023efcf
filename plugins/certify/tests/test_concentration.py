import math

import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy import stats

from mcr_certify.concentration import deviation, uniform_gap, upper_mean, upper_rate
from mcr_certify.data.assumptions import association_p_values


@pytest.mark.parametrize("rows", [10, 150])
def test_the_mean_is_covered_for_every_coin(rows):
    """Exactly, by summing over all outcomes. Coins are the hardest samples of a given range."""
    counts = np.arange(rows + 1)
    limits = np.array([upper_mean(5.0 * (np.arange(rows) < k), 5, 0.05) for k in counts])
    means = np.minimum(limits + 1e-9, 5)
    misses = [stats.binom.pmf(counts, rows, mean / 5) @ (limits < mean) for mean in means]
    assert 0.01 < max(misses) <= 0.05


def test_the_mean_is_tighter_than_empirical_bernstein_on_a_wide_range():
    samples = np.random.default_rng(0).gamma(4, 0.5, 500)
    log = math.log(2 / 0.05)
    bernstein = math.sqrt(2 * samples.var(ddof=1) * log / 500) + 7 * 80 * log / (3 * 499)
    assert 0 < upper_mean(samples, 80, 0.05) - samples.mean() < bernstein / 2


@given(st.lists(st.floats(0, 1), max_size=30), st.floats(0.01, 100))
def test_the_mean_follows_the_scale_and_stays_in_range(samples, scale):
    samples = np.array(samples)
    limit = upper_mean(samples, 1, 0.1)
    assert samples.sum() / max(len(samples), 1) <= limit <= upper_mean(samples, 1, 0.01) <= 1
    assert upper_mean(scale * samples, scale, 0.1) == pytest.approx(scale * limit)


@pytest.mark.parametrize("count", [0, 7, 40])
def test_the_rate_is_scipys(count):
    interval = stats.binomtest(count, 40, alternative="less").proportion_ci(0.95)
    assert upper_rate(count, 40, 0.05) == pytest.approx(interval.high)


def test_the_grid_of_norms_covers_each_norm_and_spends_at_most_delta():
    norms = np.geomspace(1e-3, 1e6, 3000)
    complexity, confidence = np.transpose([uniform_gap(h, 2, 5, 3, 100, 0.05) for h in norms])
    exact = 2 * norms * 2 / 10
    assert (complexity >= exact).all() and (complexity / exact)[norms > 1].max() <= 2**0.25
    spent = 2 * np.exp(-2 * 100 * (np.unique(confidence) / (3 * 3)) ** 2)
    assert 0.049 < spent.sum() <= 0.05
    assert deviation(3, 100, 0.05) == pytest.approx(3 * math.sqrt(math.log(20) / 200))


@pytest.mark.parametrize("ones", [8, 200])
def test_the_p_value_is_never_below_the_exact_one(ones):
    """For a rare level and a common one, with each possible count of it among 40 gaps."""
    counts = np.arange(min(ones, 40) + 1)
    rows = np.arange(400)[:, None]
    gaps = (rows < counts) | (rows >= 400 - (40 - counts))
    p_values = association_p_values(gaps, (rows < ones).astype(float))[:, 0]
    distances, chances = abs(counts - ones / 10), stats.hypergeom.pmf(counts, 400, ones, 40)
    assert (p_values >= [chances[distances >= d].sum() for d in distances]).all()
    assert p_values.min() < 1e-3
