import math
from unittest.mock import patch

import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st

from mcr_core import MCRError
from mcr_tabular.files import numbers
from mcr_tabular.files.columns import ColumnReader
from mcr_tabular.files.given_codes import GivenCodes
from mcr_tabular.files.grid import STRING, is_quoted

QUICK = settings(max_examples=80, deadline=None, derandomize=True)
ODD = ["", "NA", "007", "0", "-0", "5-", "+5", "1e5", "e", ".", "-", ".5", "5.", "1.2.3", "00.5"]


@QUICK
@given(st.lists(st.sampled_from(ODD) | st.text("01.-+e", max_size=4), max_size=2))
def test_the_shortcut_for_bare_fractions_reads_what_the_general_code_reads(cells):
    def read():
        reader = ColumnReader(GivenCodes(), ".", str, notes := [])
        series = pd.Series(["1.5", "-2.25", *cells], dtype=STRING)
        try:
            column = reader.read("x", series, False, lambda: is_quoted(series))
        except MCRError as error:
            return str(error)
        return repr(column.tolist()), column.dtype, notes

    with patch.object(numbers, "bare_floats", return_value=None):
        general = read()
    assert read() == general


@QUICK
@given(st.floats(allow_nan=False, allow_infinity=False), st.integers(0, 25))
def test_fills_keep_six_digits_or_the_columns_decimals(fill, decimals):
    places = max(decimals, 5 - math.floor(math.log10(abs(fill) or 1)))
    [ours] = numbers.rounded([fill], decimals)
    assert ours == round(ours, places)
    assert ours == pytest.approx(fill, rel=1e-15, abs=0.5000001 * 10.0**-places)
