import numpy as np
import pytest
import torch
from scipy import stats

from mcr_core import energy_score


def test_for_one_normal_column_it_is_the_closed_form_crps():
    truth = np.array([-2.0, 0.0, 0.7])
    draws = np.random.default_rng(0).normal(size=(200_000, 3, 1))
    crps = truth * (2 * stats.norm.cdf(truth) - 1) + 2 * stats.norm.pdf(truth) - np.pi**-0.5
    assert energy_score(draws, truth[:, None]) == pytest.approx(crps, abs=0.01)


def test_two_draws_of_a_true_distribution_are_unbiased():
    # For standard normal rows of three columns, E|draw - draw'| is 4 / sqrt(pi).
    rows = np.random.default_rng(0).normal(size=(3, 100_000, 3))
    assert energy_score(rows[:2], rows[2]).mean() == pytest.approx(2 / np.sqrt(np.pi), rel=0.01)


def test_tensors_score_as_arrays_do_with_a_finite_gradient_at_a_perfect_draw():
    draws = np.random.default_rng(0).normal(size=(4, 5, 3))
    draws[:, 0] = 0
    tensor = torch.tensor(draws, dtype=torch.float32, requires_grad=True)
    scores = energy_score(tensor, torch.zeros(5, 3))
    scores.sum().backward()
    assert scores.detach().numpy() == pytest.approx(energy_score(draws, np.zeros((5, 3))), abs=1e-5)
    assert tensor.grad.isfinite().all()
