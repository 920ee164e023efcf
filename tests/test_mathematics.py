import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy.optimize import minimize
from scipy.stats import multivariate_normal
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from mcr_core import create, leave_one_out
from mcr_core.data import linear
from mcr_core.data.elimination import invert_each, solve_with_determinants
from mcr_core.data.gaussian import Gaussian, condition_each
from mcr_core.imputers.kernel_ridge import Kernel, solve
from mcr_core.stacking.simplex import simplex_weights

seeds = st.integers(0, 10_000).map(np.random.default_rng)


@given(seeds, st.booleans())
def test_conditioning_matches_the_textbook_formulas(rng, weighted):
    root, mean = rng.normal(size=(5, 8)), rng.normal(size=5)
    covariance, weights = root @ root.T, rng.random(40)
    values = np.where(rng.random((40, 5)) < 0.4, np.nan, rng.normal(size=(40, 5)))
    values[:, 0] = 1
    posterior = Gaussian(mean, covariance).condition(values, weights if weighted else None)
    spread = np.zeros((5, 5))
    for index, row in enumerate(values):
        m, o = np.isnan(row), ~np.isnan(row)
        slopes = covariance[m][:, o] @ np.linalg.inv(covariance[o][:, o])
        spread[np.ix_(m, m)] += weights[index] * (
            covariance[m][:, m] - slopes @ covariance[o][:, m]
        )
        density = multivariate_normal(mean[o], covariance[o][:, o]).logpdf(row[o])
        np.testing.assert_allclose(posterior.filled[index, m], mean[m] + slopes @ (row - mean)[o])
        assert posterior.log_density[index] == pytest.approx(
            density + o.sum() * np.log(2 * np.pi) / 2
        )
    if weighted:
        np.testing.assert_allclose(posterior.covariance_sums[0], spread, atol=1e-9)


@given(seeds, st.sampled_from([1, 3, 40]), st.sampled_from([1, 30]), st.sampled_from([1, 2, 5]))
def test_batched_elimination_agrees_with_lapack(rng, size, count, n_systems):
    roots = rng.normal(size=(count, size, size + 5))
    matrices, right_sides = roots @ roots.mT, rng.normal(size=(count, size, n_systems))
    determinants = np.linalg.slogdet(matrices).logabsdet
    inverses, found = invert_each(matrices.T.copy())
    np.testing.assert_allclose(inverses.T, np.linalg.inv(matrices), atol=1e-9)
    np.testing.assert_allclose(found, determinants, atol=1e-9)
    batch = matrices.T.copy(), right_sides.transpose(1, 2, 0).copy()
    solutions, found = solve_with_determinants(*batch)
    expected = np.linalg.solve(matrices, right_sides)
    np.testing.assert_allclose(solutions.transpose(2, 0, 1), expected, atol=1e-9)
    np.testing.assert_allclose(found, determinants, atol=1e-9)


@given(seeds, st.booleans())
def test_several_gaussians_are_conditioned_at_once_as_each_would_be_alone(rng, weighted):
    roots = rng.normal(size=(2, 20, 30))
    gaussians = [Gaussian(rng.normal(size=20), root @ root.T) for root in roots]
    values = rng.normal(size=(300, 20))
    values[::2, 8:] = np.nan  # a pattern that many rows of both share
    values[rng.random(values.shape) < 0.02] = np.nan
    weights = rng.random(300) if weighted else None
    together = condition_each(gaussians, np.array([100, 200]), values, weights)
    for place, rows in enumerate([slice(100), slice(100, 300)]):
        alone = gaussians[place].condition(values[rows], weights[rows] if weighted else None)
        np.testing.assert_allclose(together.filled[rows], gaussians[place].fill(values[rows]))
        np.testing.assert_allclose(together.log_density[rows], alone.log_density)
        if weighted:
            np.testing.assert_allclose(together.covariance_sums[place], alone.covariance_sums[0])


def test_regression_on_one_block_is_ridge_tuned_by_leave_one_out(block):
    _, holed = block
    mean, scale = np.nanmean(holed, axis=0), np.nanstd(holed, axis=0)
    scaled = (holed - mean) / scale
    ridge = RidgeCV(linear.PENALTIES * 150).fit(scaled[:150, :4], scaled[:150, 4:])
    expected = ridge.predict(scaled[150:, :4]) * scale[4:] + mean[4:]
    filled = create("imputer", "regression").fit_transform(holed)
    np.testing.assert_allclose(filled[150:, 4:], expected, atol=1e-6)


@pytest.mark.filterwarnings("ignore:The rows that lack")
def test_em_is_unbiased_when_gaps_depend_on_another_column():
    rng = np.random.default_rng(0)
    covariance = np.array([[1, 0.8, 0.5], [0.8, 1, 0.3], [0.5, 0.3, 1]])
    values = rng.multivariate_normal([0, 0, 0], covariance, 20_000)
    values[values[:, 0] > 0.5, 1] = np.nan
    values[rng.random(20_000) < 0.3, 2] = np.nan
    model = create("imputer", "regression").fit(values).linear_
    scale = model.scaler.scale
    np.testing.assert_allclose(model.scaler.restore(model.gaussian.mean), 0, atol=0.03)
    np.testing.assert_allclose(
        model.gaussian.covariance * np.outer(scale, scale), covariance, atol=0.04
    )


def test_leave_one_out_matches_refitting(block):
    x, z = block[0][:25, :4], block[0][:25, 4:]
    gram = np.exp(-((x[:, None] - x) ** 2).sum(axis=2) / 8)
    penalties = [1e-3, 0.5]
    for penalty, duals, residuals in zip(
        penalties, *leave_one_out(gram, z, penalties), strict=True
    ):
        model = KernelRidge(alpha=penalty, kernel="precomputed")
        np.testing.assert_allclose(
            z - residuals, cross_val_predict(model, gram, z, cv=LeaveOneOut())
        )
        np.testing.assert_allclose(duals, model.fit(gram, z).dual_coef_)


@given(seeds)
def test_simplex_weights_match_a_general_optimiser(rng):
    errors = rng.normal(size=(4, 30)) * rng.uniform(0.3, 3, (4, 1)) + rng.normal(size=30)
    gram = errors @ errors.T / 30
    on_simplex = {
        "bounds": [(0, 1)] * 4,
        "constraints": {"type": "eq", "fun": lambda w: w.sum() - 1},
    }
    expected = minimize(lambda w: w @ gram @ w, np.full(4, 0.25), tol=1e-12, **on_simplex).x
    np.testing.assert_allclose(simplex_weights(gram), expected, atol=1e-4)


def test_simplex_weights_of_perfect_or_equal_candidates():
    np.testing.assert_allclose(simplex_weights(np.diag([1.0, 0.0])), [0, 1], atol=1e-6)
    np.testing.assert_allclose(simplex_weights(np.ones((2, 2))), [0.5, 0.5], atol=1e-3)
    np.testing.assert_allclose(simplex_weights(np.zeros((2, 2))), [0.5, 0.5], atol=1e-3)


def test_nystroms_kernel_ridge_matches_scikit_learn():
    rng = np.random.default_rng(0)
    x, z, new = rng.normal(size=(200, 3)), rng.normal(size=(200, 2)), rng.normal(size=(9, 3))
    kernel, anchors = Kernel(np.ones(3), "l1", 0.5), x[:40].copy()
    features = Nystroem(lambda a, b: np.exp(-0.5 * abs(a - b).sum()) + 10, n_components=40)
    train, test = map(features.fit(anchors).transform, (x, new))
    expected = Ridge(0.3, fit_intercept=False).fit(train, z).predict(test)
    ours = kernel(new, anchors) @ solve(kernel, anchors, x, z, 0.3)
    np.testing.assert_allclose(ours, expected, atol=1e-5)
