"""The figures marked as R's are from mice 3.15 and mitml, on the same tables."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from lifelines import CoxPHFitter
from scipy import stats

from mcr_core import MCRError, MCRWarning, pool


def tables():
    i = np.arange(40.0)
    y = 0.3 * np.sin(i) + 0.2 * np.cos(i**2) + np.sin(i**3) / 2
    for draw in range(1, 6):
        x = np.sin(i) + (i % 3 == 0) * np.cos(i * draw) / 2
        z = np.cos(i**2) + (i % 4 == 0) * np.sin(i + draw**2)
        yield pd.DataFrame({"x": x, "z": z, "y": y, "time": np.exp(y), "event": 1 * (i % 5 > 0)})


@pytest.fixture(scope="module")
def fits():
    return [smf.ols("y ~ x + z", table).fit() for table in tables()]


def test_linear_models_pool_as_in_r(fits):
    table = pool(fits).table
    expected = {
        "estimate": [0.05401138912, 0.29149152884, 0.01642090605],
        "standard_error": [0.06427033351, 0.08589330583, 0.09237776587],
        "lower": [-0.07676738896, 0.11635671373, -0.17626851209],
        "upper": [0.1847901672, 0.4666263440, 0.2091103242],
        "degrees_of_freedom": [32.86899496, 31.20103585, 20.01170426],
        "p_value": [0.406768173350, 0.001892888773, 0.860699884762],
        "missing_information": [0.1004642119, 0.1275884261, 0.2957900727],
    }
    pd.testing.assert_frame_equal(table, pd.DataFrame(expected, ["Intercept", "x", "z"]), rtol=1e-7)
    assert "Intercept" in repr(pool(fits))


def test_the_test_of_several_terms_is_rs_d1(fits):
    small, large = (pool(fits, degrees_of_freedom=n).test(["z", "x"]) for n in (None, np.inf))
    assert small == pytest.approx((5.235019466, 2, 24.10564181, 0.01293900892))
    assert large == pytest.approx((5.235019466, 2, 104.0456669, 0.006818899313))


@pytest.mark.parametrize(
    "fit",
    [
        lambda table: CoxPHFitter().fit(table[["x", "time", "event"]], "time", "event"),
        lambda table: smf.phreg("time ~ 0 + x", table, status=table["event"]).fit(),
    ],
    ids=["lifelines", "statsmodels"],
)
def test_cox_models_pool_as_in_r(fit):
    row = pool(map(fit, tables())).table.loc["x"]
    expected = [-0.7381112339, 0.299308604, 24.02513715, 0.02118407872]
    columns = ["estimate", "standard_error", "degrees_of_freedom", "p_value"]
    assert row[columns].tolist() == pytest.approx(expected, rel=1e-3)


def test_a_multinomial_model_pools_each_levels_terms():
    fits = [smf.mnlogit("k ~ x", t.assign(k=np.arange(40) % 3)).fit(disp=0) for t in tables()]
    row = pool(fits).table.loc[(1, "x")]
    alone = pool([f.params[1]["x"] for f in fits], [f.bse[1]["x"] ** 2 for f in fits])
    assert row.iloc[:2].tolist() == pytest.approx([alone.estimate, alone.standard_error])


@pytest.mark.filterwarnings("ignore")
def test_a_mixed_model_pools_its_fixed_effects():
    fits = [smf.mixedlm("y ~ x", table, groups=np.arange(40) % 4).fit() for table in tables()]
    table = pool(fits).table
    assert table["estimate"].to_dict() == pytest.approx(
        sum(f.fe_params / 5 for f in fits).to_dict()
    )


def test_labels_are_matched_in_any_order(fits):
    order = [slice(None, None, -1 if draw % 2 else 1) for draw in range(5)]
    estimates = [fit.params.iloc[terms] for fit, terms in zip(fits, order, strict=True)]
    bare = [fit.bse.to_numpy()[terms] ** 2 for fit, terms in zip(fits, order, strict=True)]
    for variances in ([f.bse[::-1] ** 2 for f in fits], [f.cov_params()[::-1] for f in fits], bare):
        pooled = pool(estimates, variances, degrees_of_freedom=37)
        pd.testing.assert_frame_equal(pooled.table, pool(fits).table)


@pytest.mark.parametrize("freedom", [None, np.inf])
def test_equal_estimates_give_the_complete_data_interval(freedom):
    pooled = pool([0.1] * 3, [4] * 3, degrees_of_freedom=freedom)
    assert (pooled.lower, pooled.upper) == pytest.approx(stats.norm.interval(0.95, 0.1, 2))
    assert pooled.p_value == pytest.approx(2 * stats.norm.sf(0.05))
    assert pooled.missing_information == 0


def test_zero_variances_give_numbers():
    pooled = pool([[0, 1, 1], [0, 1, 2]], np.zeros((2, 3)), degrees_of_freedom=9)
    assert np.isfinite(pooled.table).all(axis=None)
    assert pool([[1.0]] * 2, [[[1.0]]] * 2).test([0]).p_value == pytest.approx(2 * stats.norm.sf(1))


def test_faults_are_named(fits):
    with pytest.raises(MCRError, match=r"draw 2 do not match .*: z"):
        pool([fits[0], smf.ols("y ~ x", next(tables())).fit()])
    with pytest.raises(MCRError, match="No term w"):
        pool(fits).test(["x", "w"])
    with pytest.raises(MCRError, match="needs covariances"):
        pool([[1, 2]] * 2, [[1, 1]] * 2).test([0])
    with pytest.raises(MCRError, match="no variances"):
        pool([1.0, 2.0])
    with pytest.raises(MCRError, match=r"draw 2 is not finite.* bounds.* simpler model"):
        pool([1, np.nan, 2], [1, 1, 1])


def test_a_term_that_no_draw_estimates_stays_unknown_beside_the_others():
    with pytest.warns(MCRWarning, match="No draw has a finite estimate and error of term 2"):
        pooled = pool([[1, 0], [3, 0]], [[1, np.nan]] * 2)
    assert pooled.standard_error[0] == 2
    assert np.isnan([pooled.standard_error[1], pooled.lower[1], pooled.p_value[1]]).all()
