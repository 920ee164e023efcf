from functools import partial
from unittest.mock import patch

import numpy as np
import pytest

from mcr_core import MCRImputer
from mcr_singlecell import CellImputer, simulate
from mcr_singlecell.evaluation import correlation


def twenty_steps():
    """The blend's network takes 20 steps: these tests are about all that surrounds it."""
    return patch("mcr_singlecell.settings.MCRImputer", partial(MCRImputer, max_steps=20))


@pytest.fixture(scope="module", autouse=True)
def short_training():
    with twenty_steps():
        yield


@pytest.fixture(scope="session")
def truth():
    """300 cells with every modality. Tests must not change it."""
    return simulate(300, 300)


@pytest.fixture
def cells():
    """The same cells, with ATAC and protein for the first 120 only."""
    return simulate(300, 120)


@pytest.fixture(scope="session")
def fitted():
    """Tests must not change it."""
    with twenty_steps():
        return CellImputer("rna", "protein", batch_key="batch").fit(simulate(300, 120))


@pytest.fixture
def agreement(truth):
    """The mean correlation of imputed features with the truth, over the cells after the 120th."""

    def measure(imputed, name):
        real = truth[name][imputed.obs_names[120:], imputed.var_names].X.toarray()
        real = np.sign(real) if name == "atac" else np.log1p(real)
        guess = imputed.X[120:] if name == "atac" else np.log1p(imputed.X[120:])
        return correlation(real, guess).mean()

    return measure
