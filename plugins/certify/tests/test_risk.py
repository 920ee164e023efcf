import numpy as np
import pandas as pd
import pytest
from sklearn.impute import SimpleImputer
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neural_network import MLPRegressor
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeRegressor

from mcr_certify import Refusal, certify, measure_stability
from mcr_certify.reporting.formatting import limit
from mcr_certify.risk.losses import LogLoss, RegressionLoss, ZeroOneLoss
from mcr_core import MCRError
from mcr_tabular import GapSimulator

MEAN, GAPS = SimpleImputer(), GapSimulator(rate=0.1, columns=["c"])


def table(rows, seed, scale=1.0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.uniform(-1, 1, (rows, 3)), columns=list("abc"))
    return scale * frame.assign(y=frame @ [0.6, 0.2, 0.1] + rng.uniform(-0.1, 0.1, rows))


def classed(frame):
    return frame.assign(y=np.where(frame["y"] > 0, "yes", "no"))


def spectral_norms(network):
    return np.prod([np.linalg.norm(weights, 2) for weights in network.coefs_])


@pytest.mark.parametrize("scale", [0.01, 1, 100])
@pytest.mark.parametrize(
    "loss, settings",
    [
        ("squared", {"gap": "uniform"}),
        ("absolute", {"model": "kernel", "noise": "constant", "gap": "uniform"}),
        (
            "squared",
            {"model": MLPRegressor(hidden_layer_sizes=8, max_iter=20), "lipschitz": spectral_norms},
        ),
        ("error", {"gap": "uniform"}),
        ("error", {"model": "ridge", "noise": "worst-case"}),
        ("log", {}),
    ],
)
def test_the_measured_term_is_near_the_true_risk_and_the_bound_above(loss, settings, scale):
    holed, fresh = GAPS.hide(table(600, 0, scale), 1), table(3000, 2, scale)
    holed = classed(holed) if loss in ("error", "log") else holed
    found = certify(holed, "y", MEAN, loss=loss, standardise=False, random_state=0, **settings)
    guess, y = found.predict(fresh), fresh["y"]
    risk = {
        "squared": lambda: (guess - y) ** 2,
        "absolute": lambda: abs(guess - y),
        "error": lambda: (guess == "yes") != (y > 0),
        "log": lambda: -np.log(np.where(y > 0, guess, 1 - guess)),
    }[loss]().mean()
    assert found.terms["measured risk"].value == pytest.approx(risk, rel=0.5)
    assert risk < found.bound


def test_the_terms_are_the_formulas_of_the_proof():
    holed, bounds = GAPS.hide(table(4000, 0), 1), dict.fromkeys("abcy", (-1, 1))
    settings = {"model": Ridge(), "bounds": bounds, "standardise": False, "random_state": 0}
    found = certify(holed, "y", MEAN, gap="uniform", **settings)
    value = {name: part.value for name, part in (found.constants | found.terms).items()}
    expected = {"b": 4, "L": 4, "R": 2, "m": 2000, "K": 0.1, "H": np.sqrt(0.41)}
    expected["B"] = np.sqrt(3.9 / 3 + 0.1)  # three features and a constant; a gap counts as 1
    assert {name: value[name] for name in expected} == pytest.approx(expected, rel=0.05)
    deviation = 2 * np.sqrt(np.log(3 / 0.05) / 4000)
    assert value["imputation"] == pytest.approx(4 * value["K"] * (value["epsilon"] + deviation))
    assert 1 <= value["complexity"] / (8 * value["H"] * value["B"] / np.sqrt(2000)) < 2**0.25
    assert value["confidence"] > 3 * 4 * np.sqrt(np.log(2 * 3 / 0.05) / 4000)
    assert found.noise.confidence == pytest.approx(1 - 0.05 / 3)
    assert found.constants["R"].source == "given"
    # A held-out gap is Hoeffding's alone, shared among the five penalties that were tried.
    terms = certify(holed, "y", MEAN, **settings | {"model": "ridge"}).terms
    assert list(terms) == ["measured risk", "confidence", "imputation"]
    assert terms["confidence"].value == pytest.approx(4 * np.sqrt(np.log(3 * 5 / 0.05) / 4000))


def test_only_the_imputation_term_saves_a_model_that_learned_from_the_gaps():
    """The gaps give the label away. On clean rows, the model is a coin toss."""
    rng = np.random.default_rng(0)
    y = rng.random(4000) < 0.5
    holed = pd.DataFrame({"x": np.where(y, np.nan, rng.random(4000)), "y": y})
    far = SimpleImputer(strategy="constant", fill_value=5)
    with pytest.raises(Refusal, match="differ from the others in y"):
        certify(holed, "y", far)
    settings = {"noise": "worst-case", "bounds": {"x": (0, 5)}}
    found = certify(holed, "y", far, random_state=0, **settings)
    assert not found.predict(pd.DataFrame({"x": rng.random(100)})).any()
    assert found.bound - found.terms["imputation"].value < 0.1 and 0.5 < found.bound < 0.57


def test_only_the_complexity_term_saves_a_model_that_learned_noise():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(1000, 30))).assign(y=rng.random(1000) < 0.5)
    memory = KernelRidge(1e-6, kernel="rbf", gamma=1)
    held_out = certify(frame, "y", MEAN, model=memory, random_state=0)
    assert held_out.terms["measured risk"].value == pytest.approx(0.5, abs=0.07)
    found = certify(frame, "y", MEAN, model=memory, gap="uniform", random_state=0)
    assert found.terms["measured risk"].value == 0 and not found.informative
    assert found.constants["H"].value == pytest.approx(np.sqrt(1000), rel=0.01)
    assert "not below the highest possible loss, 1, so it says nothing" in str(found)


@pytest.mark.parametrize("model", ["ridge", "kernel"])
def test_no_step_in_an_imputed_column_is_steeper_than_k(model):
    frame = table(300, 0).assign(y=lambda frame: np.sin(3 * frame["c"]))
    found = certify(GAPS.hide(frame, 1), "y", MEAN, model=model, random_state=0)
    points = np.random.default_rng(0).normal(size=(500, 3))
    rises = found.estimator.predict(points + np.array([0, 0, 0.01])) - found.estimator.predict(
        points
    )
    assert 0.1 < np.abs(rises).max() / 0.01 / found.constants["K"].value <= 1 + 1e-9


@pytest.mark.parametrize(
    "loss",
    [
        RegressionLoss("", 2, -1, 5, 1, 2),
        RegressionLoss("", 1, -1, 5, 1, 2),
        ZeroOneLoss("", (0, 1), 0.5),
        LogLoss(""),
    ],
)
def test_a_loss_reaches_its_ceiling_and_slope_and_no_more(loss):
    scores, steepest, highest = np.linspace(-9, 9, 3601), 0, 0
    for answer in (-1.0, 1.0):
        values = loss.surrogate(scores, np.full(3601, answer))
        assert (values >= loss(scores, np.full(3601, answer))).all() and values.min() >= 0
        steepest, highest = max(steepest, abs(np.diff(values)).max() / 0.005), max(highest, *values)
    assert 0.98 < steepest / loss.slope < 1 + 1e-9 and highest == pytest.approx(loss.ceiling)


def test_the_target_never_reaches_the_imputer():
    class Spy(SimpleImputer):
        def fit(self, X, y=None):
            assert y is None and list(X) == list("abc")
            return super().fit(X)

    holed = GAPS.hide(table(200, 0), 1)
    first = certify(holed, "y", Spy(), features=list("abcy"), random_state=0)
    second = certify(holed.assign(y=holed["y"] ** 2), "y", Spy(), random_state=0)
    assert first.noise.bound == second.noise.bound


def test_the_rows_that_it_asks_for_are_about_enough():
    settings = {"gap": "uniform", "random_state": 0}
    small = certify(classed(GAPS.hide(table(600, 0), 1)), "y", MEAN, **settings)
    rows = small.rows_needed["baseline"]
    assert small.bound > small.baseline and f"About {rows:,} rows" in " ".join(small.verdict)
    large = certify(classed(GAPS.hide(table(rows, 2), 3)), "y", MEAN, **settings)
    assert large.bound == pytest.approx(large.baseline, rel=0.1)


def test_the_advice_follows_the_larger_term():
    frame = table(20_000, 0).rename(columns={"a": "c", "c": "a"})
    holed = GapSimulator(rate=0.7, columns=["c"]).hide(frame, 1)
    settings = {"gap": "uniform", "random_state": 0}
    advice = [certify(holed[:n], "y", MEAN, **settings).verdict[1] for n in (200, 20_000)]
    assert advice[0].startswith("More rows") and advice[1].startswith("A better imputer")


def test_one_class_against_the_rest_and_rows_without_a_target():
    frame = table(300, 0)
    frame["y"] = pd.cut(frame["y"], 3, labels=["low", "middle", "high"]).mask(frame.index < 9)
    with pytest.raises(MCRError, match=r"3 classes .* --positive"):
        certify(frame, "y", MEAN)
    found = certify(frame, "y", MEAN, positive="High", random_state=0)
    assert np.mean(found.predict(frame) == (frame["y"] == "high")) > 0.9
    assert "Left out 9 rows" in str(found) and found.terms["imputation"].value == 0


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"model": DecisionTreeRegressor(), "lipschitz": 2}, "No certificate: .* slope of"),
        ({"model": DecisionTreeRegressor()}, "Give its Lipschitz constant"),
        ({"lipschitz": 9, "gap": "uniform"}, "does not limit overfitting"),
        ({"model": LogisticRegression()}, "predicts classes"),
        ({"model": "forest"}, "ridge, logistic, kernel"),
        ({"loss": "log"}, "squared or absolute"),
        ({"noise": "regression-l2"}, "one of held-out, constant, worst-case"),
        ({"target": "Y"}, "no column 'Y'"),
        ({"target": "same"}, "hardly varies"),
        ({"bounds": {"y": (0, 1)}}, "No certificate: column 'y'"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(MCRError, match=message):
        certify(table(200, 0).assign(same=1), **{"target": "y", "imputer": MEAN, **settings})


def test_a_linear_classifier_of_any_kind_needs_no_constant():
    found = certify(
        classed(table(200, 0)), "y", MEAN, model=SVC(kernel="linear"), gap="uniform", random_state=0
    )
    assert found.constants["H"].value >= np.linalg.norm(found.estimator.coef_)


def test_stability_has_its_closed_form():
    """With y = a + c and c lost at rate p, the risk is p Var c on the fills and 0 on the truth."""
    frame = table(20_000, 0).assign(y=lambda frame: frame["a"] + frame["c"])
    gaps = GapSimulator(rate=0.3, columns=["c"])
    settings = {"model": Ridge(), "standardise": False, "repeats": 3, "random_state": 0}
    simulated = measure_stability(frame, "y", MEAN, gaps=gaps, **settings)
    natural = measure_stability(gaps.hide(frame, 1), "y", MEAN, **settings)
    for runs in (simulated, natural):
        assert runs.mean().tolist() == pytest.approx([0.15, 0.1, 0, -0.1], abs=0.012)
    with pytest.raises(MCRError, match="no gaps to imitate"):
        measure_stability(frame, "y", MEAN)


def test_printed_bounds_are_rounded_up():
    assert [limit(x) for x in (0.12301, 0.5, 1234.1, 0)] == ["0.124", "0.5", "1,240", "0"]
