import math

import numpy as np
import ot
import pytest
import torch
from hypothesis import given, strategies as st
from scipy.spatial.distance import cdist, pdist
from sklearn.metrics.pairwise import rbf_kernel

from mcr_core import Critic, Layout, create, torch_seed


def samples(n=30, m=45, shift=1.0, seed=0):
    rng = np.random.default_rng(seed)
    return torch.tensor(rng.normal(size=(n, 3))), torch.tensor(rng.normal(size=(m, 3)) + shift)


def test_mmd_matches_scikit_learn_kernels():
    a, b = samples()
    k = [rbf_kernel(x, y, gamma=1 / (2 * 1.5**2)).mean() for x, y in ((a, a), (b, b), (a, b))]
    value = create("discrepancy", "mmd", bandwidth=1.5)(a, b)
    assert value.item() == pytest.approx(math.sqrt(k[0] + k[1] - 2 * k[2]))


def test_mmd_takes_the_median_distance_as_its_bandwidth():
    a, _ = samples(n=31)
    assert create("discrepancy", "mmd").lipschitz(a) == pytest.approx(1 / np.median(pdist(a)))


def clusters(count, shares, seed):
    rng = np.random.default_rng(seed)
    return torch.tensor(
        20 * np.eye(3)[rng.choice(3, count, p=shares)] + rng.normal(size=(count, 3))
    )


CLUSTERED = clusters(60, [0.5, 0.3, 0.2], 0), clusters(45, [0.2, 0.3, 0.5], 1)
INPUTS = {
    "plain": samples(),
    "clustered": CLUSTERED,
    "ill-scaled": [rows * torch.tensor([1e4, 1, 1e-3]) + 1e5 for rows in CLUSTERED],
}


@pytest.mark.parametrize("blur", [0.1, 0.02])
@pytest.mark.parametrize("name", INPUTS)
def test_sinkhorn_matches_pot(name, blur):
    a, b = INPUTS[name]
    epsilon = blur * math.sqrt((cdist(a, a) ** 2).mean())

    def entropic(x, y):
        cost, (p, q) = cdist(x, y), (ot.unif(len(x)), ot.unif(len(y)))
        plan = ot.sinkhorn(p, q, cost, epsilon, numItermax=20_000, stopThr=1e-7, warn=False)
        return (plan * (cost + epsilon * np.log(plan / np.outer(p, q)))).sum()

    expected = entropic(a, b) - (entropic(a, a) + entropic(b, b)) / 2
    assert create("discrepancy", "sinkhorn", blur=blur)(a, b).item() == pytest.approx(
        expected, 1e-4
    )


@pytest.mark.parametrize("balance", [1, 0.5])
def test_sinkhorns_potentials_give_pots_plan(balance):
    cost, p, q = cdist(*CLUSTERED), ot.unif(60), ot.unif(45)
    penalty = balance / (1 - balance) if balance < 1 else np.inf
    expected = ot.sinkhorn_unbalanced(p, q, cost, 1, (np.inf, penalty), numItermax=20_000)
    sinkhorn, cost = create("discrepancy", "sinkhorn", tolerance=1e-7), torch.tensor(cost)
    plan = (sinkhorn.potentials(cost, balance) - cost).softmax(dim=1) / 60
    np.testing.assert_allclose(plan, expected, atol=1e-6)


@pytest.mark.parametrize(
    "name, options", [("mmd", {}), ("sinkhorn", {"blur": 1, "tolerance": 1e-9})]
)
def test_gradient_matches_finite_differences(name, options):
    a, b = samples(6, 5)
    distance = create("discrepancy", name, **options)
    assert torch.autograd.gradcheck(lambda rows: distance(a, rows), b.requires_grad_())


@pytest.mark.parametrize("name", ["mmd", "sinkhorn", "wasserstein"])
@pytest.mark.parametrize("rows", [torch.ones(5, 3), samples()[0].float(), torch.ones(1, 3)])
def test_identical_samples_are_at_distance_zero_with_a_finite_gradient(name, rows):
    distance, imputed = create("discrepancy", name).setup(Layout((3,))), rows.clone()
    distance.update(rows, imputed)
    value = distance(rows, imputed.requires_grad_())
    value.backward()
    assert abs(value.item()) < 1e-3
    assert imputed.grad.isfinite().all()


def test_sinkhorn_survives_a_distant_outlier():
    a, b = samples()
    b[0] = 1e4
    expected = ot.emd2(ot.unif(30), ot.unif(45), cdist(a, b))
    assert create("discrepancy", "sinkhorn")(a.float(), b.float()) == pytest.approx(expected, 0.02)


def test_critic_learns_the_length_of_a_translation():
    a = samples(256)[0].float()
    b = a + torch.tensor([0.0, 1.5, 0.0])
    with torch_seed(0):
        distance = create("discrepancy", "wasserstein", steps=200).setup(Layout((3,)))
        distance.update(a, b)
    # The penalty's optimum is a slope of 1 + W / (2 x 10).
    assert distance(a, b).item() == pytest.approx(1.5 * 1.075, rel=0.05)
    assert distance.lipschitz(a) == pytest.approx(1.075, rel=0.2)


def test_wasserstein_measures_samples_exactly():
    a, b = samples(40, 40)
    expected = ot.emd2(ot.unif(40), ot.unif(40), cdist(a, b))
    assert create("discrepancy", "wasserstein").setup(Layout((9,))).measure(a, b) == pytest.approx(
        expected
    )


@given(st.sampled_from(["mmd", "sinkhorn"]), st.integers(0, 999), st.floats(0.01, 10))
def test_the_loss_dominates_the_distance_as_stated(name, seed, noise):
    real, errors = samples(20, 20, shift=0, seed=seed)
    distance = create("discrepancy", name)
    constant, exponent = distance.dominance("squared", real)
    loss = (noise * errors).square().sum(dim=1).mean()
    assert distance(real, real + noise * errors) <= constant * loss**exponent
    assert distance.dominance(None, real) is None


def critic_gradients(hidden, dtype, **options):
    """From one update, and from autograd on the textbook loss at the same points."""
    real, imputed = (rows.to(dtype) for rows in samples())
    critic = create("critic", "mlp", hidden=hidden)
    distance = create("discrepancy", "wasserstein", critic=critic, learning_rate=0, **options)
    with torch_seed(0):
        g = distance.setup(Layout((3,))).to(dtype).critic_
    with torch_seed(1):
        distance.update(real, imputed)
    with torch_seed(1):
        between = torch.lerp(real[torch.arange(45) % 30], imputed, torch.rand(45, 1).to(dtype))
    loss = g(imputed).mean() - g(real).mean() + 10 * (Critic.slopes(g, between) - 1).square().mean()
    weights = list(g.parameters())
    pair = [weight.grad for weight in weights], torch.autograd.grad(loss, weights)
    return [torch.cat([gradient.flatten() for gradient in each]) for each in pair]


@pytest.mark.parametrize("hidden", [(), (9,), (16, 8, 4)])
def test_the_critics_step_matches_autograd(hidden):
    torch.testing.assert_close(*critic_gradients(hidden, torch.float64))


@pytest.mark.parametrize("mixed, tolerance", [(True, 0.05), (False, 1e-4)])
def test_mixed_precision_keeps_a_large_critics_gradient(mixed, tolerance, monkeypatch):
    monkeypatch.setattr("mcr_core.components.wasserstein._has_bfloat16", lambda: True)
    ours, theirs = critic_gradients((512, 256), torch.float32, mixed_precision=mixed)
    assert (ours - theirs).norm() < tolerance * theirs.norm()


@pytest.mark.parametrize("hidden", [(), (16, 8, 4)])
def test_the_predictors_gradient_through_the_critic_matches_autograd(hidden):
    real, imputed = samples()
    critic = create("critic", "mlp", hidden=hidden)
    with torch_seed(0):
        distance = create("discrepancy", "wasserstein", critic=critic).setup(Layout((3,))).double()
    ours = distance(real, imputed.requires_grad_())
    theirs = distance.critic_(real).mean() - distance.critic_(imputed).mean()
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(value, imputed) for value in (ours, theirs)))
