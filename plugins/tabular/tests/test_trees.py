from dataclasses import replace

import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.utils.estimator_checks import check_estimator

from mcr_core import create, load
from mcr_tabular.learners.extra_trees import Forest, grow

RNG = np.random.default_rng(0)
X, Z = RNG.normal(size=(200, 4)), RNG.normal(size=(100, 2))


@pytest.mark.parametrize("targets", [Z, Z[:, 0], np.ones((100, 2))])
def test_node_arrays_predict_as_scikit_learn_does(targets):
    ensemble = ExtraTreesRegressor(7, min_samples_leaf=2, random_state=0).fit(X[:100], targets)
    expected = ensemble.predict(X).reshape(200, -1)
    np.testing.assert_allclose(
        Forest.of([tree.tree_ for tree in ensemble]).predict(X), expected, atol=1e-6
    )


def test_leaves_take_the_means_of_other_targets():
    forest = Forest.of(grow(X[:100], Z, 3, np.random.default_rng(0), min_samples_leaf=4))
    other = forest.with_means(X[:100], 2 * Z[:, ::-1] + 1)
    np.testing.assert_allclose(other.predict(X), 2 * forest.predict(X)[:, ::-1] + 1, atol=1e-5)


@pytest.mark.parametrize("link", [0, 10**6, -(10**6)])
def test_nodes_that_loop_or_point_nowhere_are_refused(link):
    forest = Forest.of(grow(X[:100], Z, 2, np.random.default_rng(0)))
    children = forest.children.copy()
    children[1, 0] = link
    with pytest.raises(ValueError, match="malformed"):
        replace(forest, children=children)


@pytest.mark.parametrize("name", ["extra-trees", "boosting"])
def test_trees_learn_a_step_and_survive_saving(name, tmp_path):
    holed = np.column_stack([X, X[:, 0] > 0])
    holed[150:, 4] = np.nan
    create("imputer", name, random_state=0).fit(holed).save(tmp_path / "model.mcr")
    filled = load(tmp_path / "model.mcr").transform(holed)
    assert np.abs(filled[150:, 4] - (X[150:, 0] > 0)).mean() < 0.15


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_boosting_passes_scikit_learns_checks():
    check_estimator(create("imputer", "boosting"))
