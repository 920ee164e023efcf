"""A rule that the observed values contradict is refused, and one that they bear out is followed."""

import numpy as np
import pandas as pd
import pytest

from mcr_core import MCRError, MCRWarning
from mcr_tabular import TableImputer

pytestmark = pytest.mark.filterwarnings("ignore::mcr_core.MCRWarning")
ROWS = 200


def fitted(y, others=None, **rules):
    frame = pd.DataFrame({"x": np.random.default_rng(9).normal(size=len(y)), "y": y})
    imputer = TableImputer("constant", cv=2, random_state=0, **rules)
    return imputer.fit(frame.assign(**others or {}))


def with_gaps(values):
    return np.where(np.arange(len(values)) % 5, values, np.nan)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    ("values", "bounds"),
    [
        (lambda rng: rng.normal(170, 9, ROWS), (1.4, 2.1)),
        (lambda rng: rng.normal(1.7, 0.09, ROWS), (140, 210)),
        (lambda rng: rng.uniform(2, 100, ROWS), (0, 1)),
        (lambda rng: rng.lognormal(6, 0.8, ROWS), (0, 10)),
        (lambda rng: rng.normal(290, 5, ROWS), (-40, 50)),
        (lambda rng: rng.integers(11, 16, ROWS), (1, 2)),
    ],
    ids=["centimetres", "metres", "percent", "skewed", "kelvin", "few values"],
)
def test_bounds_in_other_units_are_not_taken_for_a_detection_limit(rng, values, bounds):
    with pytest.raises(MCRError, match=r"'y'.* far .*For a range.*For a detection limit"):
        fitted(with_gaps(values(rng)), bounds={"y": bounds})


@pytest.mark.parametrize("share", [0, 0.01, 0.3, 0.8])
@pytest.mark.parametrize("kind", ["lognormal", "exponential", "counts", "saturated"])
def test_a_limit_that_cuts_the_values_off_is_a_detection_limit(rng, kind, share):
    values = {
        "lognormal": rng.lognormal(size=ROWS),
        "exponential": rng.exponential(size=ROWS),
        "counts": rng.poisson(30, ROWS),
        "saturated": rng.normal(50, 10, ROWS),
    }[kind]
    if kind == "saturated":
        limit = np.quantile(values, 1 - share)
        values, bounds = np.where(values > limit, np.nan, values), (limit, None)
    else:
        limit = np.quantile(values, share)
        values, bounds = np.where(values < limit, np.nan, values), (0, limit)
    assert "are censored" in fitted(values, bounds={"y": bounds}).summary()


def test_bounds_that_most_values_break_are_refused(rng):
    with pytest.raises(MCRError, match="too many for a range, and too few for a detection limit"):
        fitted(with_gaps(rng.uniform(0, 100, ROWS)), bounds={"y": (0, 15)})


def test_a_slip_in_a_column_that_lies_on_its_bounds_is_no_censoring(rng):
    values = np.r_[rng.integers(0, 2, ROWS), 2]
    assert "are censored" not in fitted(np.r_[values, np.nan], bounds={"y": (0, 1)}).summary()


def test_swapped_ends_are_told_from_a_limit_for_each_row(rng):
    start = rng.normal(size=ROWS)
    end = with_gaps(start + rng.exponential(size=ROWS))
    with pytest.raises(MCRError, match=r"swapped, give y=start:\. .* y=-inf:start"):
        fitted(end, {"start": start}, bounds={"y": (None, "start")})
    assert (
        "are censored" in fitted(end, {"start": start}, bounds={"y": (-np.inf, "start")}).summary()
    )


def test_a_derived_column_may_be_rounded_or_have_slips_but_not_other_units(rng):
    days = rng.uniform(0, 1500, ROWS)
    rule = {"derived": {"y": "days / 365"}}
    fitted(np.floor(days / 365), {"days": days}, **rule)
    with pytest.warns(MCRWarning, match="in 4 of the 200 rows"):
        fitted(days / 365 + 9 * (np.arange(ROWS) < 4), {"days": days}, **rule)
    with pytest.raises(MCRError, match=r"Correct the formula .* empty 'y'"):
        fitted(days / 30, {"days": days}, **rule)


@pytest.mark.parametrize("skipped", [np.nan, 0])
def test_a_skip_pattern_that_the_answers_contradict_is_refused(rng, skipped):
    smoker = np.where(np.arange(ROWS) % 2, "yes", "no")
    packs = with_gaps(np.where(smoker == "yes", rng.uniform(1, 9, ROWS), skipped))
    with pytest.raises(MCRError, match=r"not skipped there\. Correct the condition\. If"):
        fitted(packs, {"smoker": smoker}, only_if={"y": "smoker == 'no'"})
    packs[2] = 3
    with pytest.warns(MCRWarning, match="has 1 values where"):
        imputer = fitted(packs, {"smoker": smoker}, only_if={"y": "smoker == 'yes'"})
    filled = imputer.transform(pd.DataFrame({"x": [0.0], "y": np.nan, "smoker": "no"}))
    np.testing.assert_array_equal(filled["y"], skipped)
