import math

import numpy as np
import pandas as pd
import pytest
from sklearn.impute import SimpleImputer

from mcr_certify import Guide, published
from mcr_core import MCRError, MCRImputer
from mcr_core.registry.lookup import offered


def test_planned_terms_are_eqs_8_and_9():
    guide = Guide(100, 300, diameter=2, lipschitz=0.5, loss=4, gap=0.4, shift=0.1, delta=math.e**-2)
    assert guide.terms["without MCR"].tolist() == pytest.approx([1.2, 2, 0, 0, 3.2])
    assert guide.terms["with MCR"].tolist() == pytest.approx([0.9, 0.5, 0.3, 0.15, 1.85])
    assert guide.at(m=0).benefit == 0 and "not a certificate" in str(guide)
    with pytest.raises(MCRError, match="n must be"):
        guide.at(n=0)


def test_measured_terms_find_the_loss_the_shift_and_the_gap():
    values = np.random.default_rng(0).normal(size=(400, 3))
    values[200:, 1:] = np.nan
    imputer = SimpleImputer().fit(values)
    same = Guide.measure(imputer, values)
    assert (same.n, same.m) == (200, 200) and same.loss == pytest.approx(2, rel=0.01)
    assert same.shift < 0.1 and 0.4 < same.gap < math.sqrt(math.pi / 2)
    values[200:, 0] += 2
    assert Guide.measure(imputer, values).shift == pytest.approx(math.sqrt(2) - 0.15, abs=0.15)


def test_a_network_and_a_discrepancy_by_name():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 2)), columns=["x", "z"])
    frame.loc[40:, "z"] = np.nan
    guide = Guide.measure(MCRImputer(max_steps=2).fit(frame), frame, discrepancy="mmd")
    assert guide.dominance == (guide.lipschitz, 0.5) and 0.3 < guide.lipschitz < 0.9


@pytest.mark.parametrize("discrepancy", offered("discrepancy"))
def test_every_discrepancy_sees_a_shift(discrepancy):
    values = np.random.default_rng(0).normal(size=(60, 2))
    values[30:] += np.array([3, np.nan])
    assert Guide.measure(SimpleImputer().fit(values), values, discrepancy=discrepancy).shift > 0.1


def test_the_published_formulas_against_hand_arithmetic():
    shared = {"m": 8, "epsilon": 1, "steps": 2, "b": 1, "B": 1, "H": 2, "L": 3}
    delta = 2 * math.e**-4
    seven = published.equation_7(M_g=2, M_r=1, mu=5, delta=delta, **shared)
    assert seven == pytest.approx((7 / 8) ** 2 + (12 + 6 * delta) ** 2 / 5)
    four = published.corollary_4(known=4, M=2, penalty=2, delta=2 * delta, **shared)
    gap = 8 + 20 * math.sqrt((4 + math.log(2)) / 2)
    assert four == pytest.approx(gap + 5 * (7 / 8) ** 2 + (12 + 6 * delta) / 2)
    rates = [
        published.corollary_3_rate(known=n, columns=9, trees=50, depth=4, B=1, b=1)
        for n in (25, 100)
    ]
    assert rates[0] == pytest.approx(2 * rates[1])
