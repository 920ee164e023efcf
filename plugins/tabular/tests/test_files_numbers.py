import math

import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st

from mcr_core import MCRError
from mcr_tabular.files import numbers
from mcr_tabular.files.columns import ColumnReader
from mcr_tabular.files.grid import STRING

QUICK = settings(max_examples=80, deadline=None, derandomize=True)
ODD = ["", "NA", "007", "0", "-0", "5-", "+5", "1e5", "e", ".", "-", ".5", "5.", "1.2.3", "00.5"]


@QUICK
@given(st.lists(st.sampled_from(ODD) | st.text("01.-+e", max_size=4), max_size=2))
def test_the_shortcut_for_bare_fractions_reads_what_the_general_code_reads(cells):
    def read(codes):
        reader = ColumnReader(codes, ".", str, notes := [])
        try:
            column = reader.read("x", pd.Series(["1.5", "-2.25", *cells], dtype=STRING), False)
        except MCRError as error:
            return str(error)
        return repr(column.tolist()), column.dtype, notes

    assert read([]) == read(["a code, which turns the shortcut off"])


@QUICK
@given(st.floats(allow_nan=False, allow_infinity=False), st.integers(0, 25))
def test_fills_keep_six_digits_or_the_columns_decimals(fill, decimals):
    places = max(decimals, 5 - math.floor(math.log10(abs(fill) or 1)))
    [ours] = numbers.rounded([fill], decimals)
    assert ours == round(ours, places)
    assert ours == pytest.approx(fill, rel=1e-15, abs=0.5000001 * 10.0**-places)
