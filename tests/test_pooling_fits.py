"""Pooling copies of one fit gives that fit's own figures, for every kind that `pool` accepts."""

from types import SimpleNamespace

import lifelines
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from statsmodels.discrete.conditional_models import ConditionalLogit
from statsmodels.discrete.truncated_model import HurdleCountModel
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel

from mcr_core import MCRError, pool

pytestmark = pytest.mark.filterwarnings("ignore")


def table(rows=120):
    rng = np.random.default_rng(0)
    site = np.arange(rows) % 6
    x = rng.normal(size=rows) + rng.normal(size=6)[site]
    y = x / 2 + rng.normal(size=rows) + rng.normal(size=6)[site]
    time = rng.weibull(1.5, rows) * np.exp(-y / 3)
    return pd.DataFrame(
        {
            "site": site,
            "x": x,
            "z": rng.normal(size=rows),
            "y": y,
            "yes": 1 * (y > np.median(y)),
            "grade": pd.qcut(y, 3, labels=False),
            "count": rng.poisson(np.exp(y / 2)),
            "share": 1 / (1 + np.exp(-y)),
            "weight": rng.uniform(20, 200, rows),
            "start": 0.0,
            "time": time,
            "later": np.where(np.arange(rows) % 5, 1.5 * time, np.inf),
            "event": 1 * (np.arange(rows) % 5 > 0),
        }
    )


D = table()
X = sm.add_constant(D[["x", "z"]])
CLUSTERED = {"cov_type": "cluster", "cov_kwds": {"groups": D["site"]}}
TWO_WAY = {"groups": np.column_stack([D["site"], np.arange(len(D)) // 12])}
OLS = sm.OLS(D["y"], X)

STATSMODELS = {
    "OLS": lambda: OLS.fit(),
    "OLS of arrays": lambda: sm.OLS(D["y"].to_numpy(), X.to_numpy()).fit(),
    "OLS of one term": lambda: sm.OLS(D["y"], D["x"]).fit(),
    "OLS with z tests": lambda: OLS.fit(use_t=False),
    "HC3": lambda: OLS.fit(cov_type="HC3"),
    "HC1 with t tests": lambda: OLS.fit(cov_type="HC1", use_t=True),
    "HAC": lambda: OLS.fit(cov_type="HAC", cov_kwds={"maxlags": 2}),
    "clustered": lambda: OLS.fit(**CLUSTERED),
    "clustered with t tests": lambda: OLS.fit(**CLUSTERED, use_t=True),
    "clustered afterwards": lambda: OLS.fit().get_robustcov_results("cluster", groups=D["site"]),
    "two-way": lambda: OLS.fit(cov_type="cluster", cov_kwds=TWO_WAY, use_t=True),
    "WLS": lambda: sm.WLS(D["y"], X, D["weight"]).fit(),
    "GLSAR": lambda: sm.GLSAR(D["y"], X, 1).iterative_fit(2),
    "RLM": lambda: sm.RLM(D["y"], X).fit(),
    "QuantReg": lambda: sm.QuantReg(D["y"], X).fit(0.3),
    "GLM": lambda: sm.GLM(D["yes"], X, sm.families.Binomial()).fit(),
    "GLM with t tests": lambda: sm.GLM(D["y"], X).fit(use_t=True),
    "quasi-Poisson": lambda: sm.GLM(D["count"], X, sm.families.Poisson()).fit(scale="X2"),
    "weighted GLM": lambda: sm.GLM(D["y"], X, freq_weights=D["weight"].round()).fit(use_t=True),
    "clustered GLM": lambda: sm.GLM(D["y"], X).fit(**CLUSTERED, use_t=True),
    "constrained GLM": lambda: sm.GLM(D["y"], X).fit_constrained("x = z"),
    "saturated GLM": lambda: sm.GLM([[30, 70], [45, 55]], np.tri(2), sm.families.Binomial()).fit(),
    "Logit": lambda: sm.Logit(D["yes"], X).fit(disp=0),
    "clustered Probit": lambda: sm.Probit(D["yes"], X).fit(disp=0, **CLUSTERED, use_t=True),
    "L1 Logit": lambda: sm.Logit(D["yes"], X).fit_regularized(alpha=4, disp=0),
    "NegativeBinomial": lambda: sm.NegativeBinomial(D["count"], X).fit(disp=0),
    "zero-inflated": lambda: sm.ZeroInflatedPoisson(D["count"], X).fit(disp=0),
    "hurdle": lambda: HurdleCountModel(D["count"], X).fit(disp=0),
    "Beta": lambda: BetaModel(D["share"], X).fit(disp=0),
    "MNLogit": lambda: sm.MNLogit(D["grade"], X).fit(disp=0),
    "MNLogit of arrays": lambda: sm.MNLogit(D["grade"].to_numpy(), X.to_numpy()).fit(disp=0),
    "ordinal": lambda: OrderedModel(D["grade"], D[["x"]]).fit(method="bfgs", disp=0),
    "conditional": lambda: ConditionalLogit(D["yes"], D[["x"]], groups=D.index // 4).fit(),
    "GEE": lambda: sm.GEE(D["y"], X, D["site"], cov_struct=sm.cov_struct.Exchangeable()).fit(),
    "naive GEE": lambda: sm.GEE(D["y"], X, D["site"]).fit(cov_type="naive"),
    "bias-reduced GEE": lambda: sm.GEE(D["y"], X, D["site"]).fit(cov_type="bias_reduced"),
    "MixedLM": lambda: sm.MixedLM(D["y"], X, D["site"]).fit(),
    "PHReg": lambda: sm.PHReg(D["time"], D[["x", "z"]], D["event"]).fit(),
    "clustered PHReg": lambda: sm.PHReg(D["time"], D[["x"]], D["event"]).fit(groups=D["site"]),
    "VAR": lambda: sm.tsa.VAR(D[["x", "y", "weight"]]).fit(2),
    "square VAR": lambda: sm.tsa.VAR(D[["x", "weight"]]).fit(1, trend="n"),
    "VAR of arrays": lambda: sm.tsa.VAR(D[["x", "weight"]].to_numpy()).fit(1),
    "AutoReg": lambda: sm.tsa.AutoReg(D["y"], 2).fit(),
    "ARIMA": lambda: sm.tsa.ARIMA(D["y"], order=(1, 0, 0)).fit(),
}


def survival(fitter, *others, **options):
    return fitter.fit(D[["time", "event", "x", "z", *others]], "time", "event", **options)


LIFELINES = {
    "Cox": lambda: survival(lifelines.CoxPHFitter()),
    "penalised": lambda: survival(lifelines.CoxPHFitter(penalizer=0.1)),
    "clustered": lambda: survival(lifelines.CoxPHFitter(), "site", cluster_col="site"),
    "weighted": lambda: survival(lifelines.CoxPHFitter(), "weight", weights_col="weight"),
    "weighted and robust": lambda: survival(
        lifelines.CoxPHFitter(), "weight", weights_col="weight", robust=True
    ),
    "strata": lambda: survival(lifelines.CoxPHFitter(), "site", strata="site"),
    "spline": lambda: survival(
        lifelines.CoxPHFitter(baseline_estimation_method="spline", n_baseline_knots=2)
    ),
    "time-varying": lambda: lifelines.CoxTimeVaryingFitter().fit(
        D[["start", "time", "event", "x"]], "event", "start", "time"
    ),
    "AFT": lambda: survival(lifelines.WeibullAFTFitter()),
    "robust AFT": lambda: survival(lifelines.LogNormalAFTFitter(), robust=True),
    "left-censored": lambda: lifelines.WeibullAFTFitter().fit_left_censoring(
        D[["time", "event", "x"]], "time", "event"
    ),
    "interval-censored": lambda: lifelines.WeibullAFTFitter().fit_interval_censoring(
        D[["time", "later", "x"]], "time", "later"
    ),
    "univariate": lambda: lifelines.WeibullFitter().fit(D["time"], D["event"]),
    "univariate intervals": lambda: lifelines.LogNormalFitter().fit_interval_censoring(
        D["time"], D["later"]
    ),
}


def by_label(figures, labels):
    """In the order of the pooled terms."""
    if isinstance(figures, pd.DataFrame):
        return [figures.loc[term, equation] for equation, term in labels]
    return np.ravel(figures)[: len(labels)]


@pytest.mark.parametrize("kind", STATSMODELS)
def test_copies_of_a_statsmodels_fit_pool_to_its_own_figures(kind):
    fit = STATSMODELS[kind]()
    pooled = pool([fit] * 3).table
    expected = {"estimate": fit.params, "standard_error": fit.bse, "p_value": fit.pvalues}
    for name, figures in expected.items():
        figures = figures.T if kind == "MNLogit of arrays" else figures
        np.testing.assert_allclose(pooled[name], by_label(figures, pooled.index), rtol=1e-7)
    if np.ndim(fit.params) == 1:
        limits = np.asarray(fit.conf_int())[: len(pooled)]
        np.testing.assert_allclose(pooled[["lower", "upper"]], limits, rtol=1e-7)


@pytest.mark.parametrize("kind", LIFELINES)
def test_copies_of_a_lifelines_fit_pool_to_its_own_figures(kind):
    fit = LIFELINES[kind]()
    pooled = pool([fit] * 3)
    summary = fit.summary[["coef", "se(coef)", "coef lower 95%", "coef upper 95%", "p"]]
    ours = pooled.table[["estimate", "standard_error", "lower", "upper", "p_value"]]
    np.testing.assert_allclose(ours.loc[summary.index], summary, rtol=1e-7)
    assert not pooled.missing_information.any()


def test_clusters_set_the_degrees_of_freedom():
    fit = STATSMODELS["clustered with t tests"]()
    pooled = pool([fit] * 2)
    assert pooled.degrees_of_freedom.tolist() == [5] * 3
    exact = fit.f_test("x = 0, z = 0")
    assert pooled.test(["x", "z"]) == pytest.approx((exact.fvalue, 2, 5, exact.pvalue))
    other = sm.OLS(D["y"] + D["z"] / 50, X).fit(**CLUSTERED, use_t=True)
    assert 3 < pool([fit, other]).table["degrees_of_freedom"]["z"] < 5


def test_events_in_intervals_count_as_events():
    fits = [
        lifelines.WeibullFitter().fit_interval_censoring(D["time"], D["later"] + shift)
        for shift in (0, 0.001)
    ]
    assert pool(fits).degrees_of_freedom == pytest.approx(94 * 95 / 97, rel=0.01)


def test_a_test_in_a_var_takes_the_covariances_of_its_terms():
    fit = STATSMODELS["VAR"]()
    ours = pool([fit] * 2).test([("y", "L1.x"), ("y", "L2.x")])
    assert ours.p_value == pytest.approx(fit.test_causality("y", "x", kind="wald").pvalue)


def test_a_test_does_not_depend_on_the_units():
    fits = [smf.ols("y ~ x + z", D.assign(x=D["x"] * unit)).fit() for unit in (1, 1e9)]
    plain, scaled = (pool([fit] * 2).test(["x", "z"]) for fit in fits)
    assert scaled == pytest.approx(plain, rel=1e-4)


def test_robust_errors_are_never_tested_with_the_plain_covariances():
    with pytest.raises(MCRError, match="needs covariances"):
        pool([LIFELINES["clustered"]()] * 2).test(["x", "z"])


REFUSED = {
    "elastic net": lambda: OLS.fit_regularized(alpha=0.1),
    "unfitted": lambda: OLS,
    "unfitted Cox": lifelines.CoxPHFitter,
    "marginal effects": lambda: STATSMODELS["Logit"]().get_margeff(),
    "VECM": lambda: sm.tsa.VECM(D[["x", "y"]]).fit(),
    "Kaplan-Meier": lambda: lifelines.KaplanMeierFitter().fit(D["time"]),
    "Aalen": lambda: survival(lifelines.AalenAdditiveFitter()),
    "a lookalike": lambda: SimpleNamespace(params=np.ones(2), cov_params=lambda: np.eye(2)),
}


@pytest.mark.parametrize("kind", REFUSED)
def test_an_unknown_kind_of_result_is_refused_with_the_remedy(kind):
    with pytest.raises(MCRError, match=r"pool\(estimates, variances"):
        pool([REFUSED[kind]()] * 2)


def test_a_result_whose_tests_we_cannot_reproduce_is_refused():
    fit = OLS.fit()
    fit._results._cache["pvalues"] = np.full(3, 0.5)  # as a permutation test would set them
    with pytest.raises(MCRError, match="do not follow"):
        pool([fit] * 2)


def test_fits_must_be_several_and_of_one_kind():
    with pytest.raises(MCRError, match="at least two draws"):
        pool(OLS.fit())
    with pytest.raises(MCRError, match="several kinds: OLS, Logit"):
        pool([OLS.fit(), STATSMODELS["Logit"]()])
