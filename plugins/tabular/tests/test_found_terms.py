"""The draws keep interactions and curves that nobody declared."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from mcr_tabular import TableImputer


def study(expression, rows=800, columns="abcd", rate=0.3, noise=1):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(rows, len(columns))), columns=list(columns))
    frame["y"] = frame.eval(expression) + noise * rng.normal(size=rows)
    is_gap = rng.random(frame.shape) < rate
    is_gap[:, -1] = False
    return frame, frame.mask(is_gap)


def drawn(holed, n_draws=3, **settings):
    imputer = TableImputer("regression", cv=2, random_state=0, **settings).fit(holed)
    return imputer.sample(holed, n_draws), imputer.convergence(holed, n_draws).terms


def slope(tables, formula, term):
    return np.mean([smf.ols(formula, table).fit().params[term] for table in tables])


@pytest.mark.parametrize(("expression", "term"), [("a * b", "a:b"), ("a ** 2", "I(a ** 2)")])
def test_a_term_is_found_and_kept(expression, term):
    frame, holed = study(f"a + b + c + 0.8 * {expression}")
    draws, terms = drawn(holed)
    assert terms == {"y": [term.replace(" ** ", "^")]}
    formula = f"y ~ a + b + c + {term}"
    assert slope(draws, formula, term) == pytest.approx(slope([frame], formula, term), rel=0.1)


def test_nothing_is_found_in_a_linear_table_or_a_logistic_one():
    _, holed = study("a + b + c")
    assert drawn(holed)[1] == {}
    assert drawn(holed.assign(y=holed["y"] > 1))[1] == {}


def test_no_row_need_be_complete():
    _, holed = study("a * b", columns="abcdef", rate=0.1)
    for place, name in enumerate("abcdef"):
        holed.loc[place::6, name] = np.nan
    assert drawn(holed)[1] == {"y": ["a:b"]}


def test_found_terms_add_to_a_formula_and_do_not_repeat_it():
    frame, holed = study("a * b + 0.8 * c ** 2")
    draws, terms = drawn(holed, n_draws=10, formula="y ~ a * b")
    assert terms == {"y": ["I(c^2)"]}
    for term in ("a:b", "I(c ** 2)"):
        figures = [slope(tables, "y ~ a * b + I(c ** 2)", term) for tables in (draws, [frame])]
        assert figures[0] == pytest.approx(figures[1], rel=0.1)


def test_a_level_may_have_its_own_slope():
    _, holed = study("a * (b > 0) * 2")
    holed["b"] = np.sign(holed["b"]).map({-1: "control", 1: "drug"})
    assert drawn(holed)[1] == {"y": ["a:b"]}


def test_a_curve_that_is_no_polynomial_is_left_to_the_forests():
    _, holed = study("a ** 2 + 3 * sin(4 * a)", columns="ab", noise=0.1)
    assert drawn(holed)[1] == {}


def test_in_a_table_of_curves_an_outcome_that_its_terms_leave_curved_is_dropped():
    rng = np.random.default_rng(0)
    squares = np.square(rng.normal(size=(2000, 3)) @ rng.normal(size=(3, 10)) / 3**0.5)
    squares = pd.DataFrame(squares + rng.normal(0, 0.5, squares.shape)).add_prefix("w")
    _, holed = study("a + b + 0.8 * a * b", rows=2000, rate=0.1)
    _, terms = drawn(holed.join(squares.mask(rng.random(squares.shape) < 0.1)))
    assert terms["y"] == ["a:b"] and len(terms) < 3  # The search finds three.
