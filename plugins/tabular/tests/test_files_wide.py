"""The shortcuts for wide sheets must give what the general code gives."""

import pytest
from pandas.testing import assert_frame_equal

from mcr_tabular.files import grid, write_table
from mcr_tabular.files.reading import read_table

COLUMNS = {
    "floats": ["1.5", "", "-0.1234567891", "2e-3"],
    "counts": ["0", "NA", "-12", "7"],
    "codes": ["007", "", "12", "13"],
    "huge": ["12345678901234567890", "1", "2", "3"],
    "coded": ["-99.5", "2", "NaN", "4"],
    "quoted": ['"1.5"', "", '"2.25"', '"3"'],
    "padded": [" 1.5", " ", " 2", " 3"],
    "money": ["$1.50", "", "$2", "$3"],
    "words": ["a", "", "b", "a"],
    "empty": ["", "", "", ""],
    "last": ["1", "2.5", "3", None],
}


@pytest.mark.parametrize(("separator", "decimal"), [(",", "."), (";", ",")])
def test_a_wide_sheet_is_read_and_written_as_a_narrow_one(
    separator, decimal, tmp_path, monkeypatch
):
    rows = [COLUMNS, *zip(*COLUMNS.values(), strict=True)]
    lines = (separator.join(cell for cell in row if cell is not None) for row in rows)
    (tmp_path / "in.csv").write_text("\n".join(lines).replace(".", decimal) + "\n")
    fills = dict.fromkeys(COLUMNS, -1234.56789012) | {"counts": 5, "coded": 1}
    fills |= dict.fromkeys(["codes", "huge", "words"], "b")
    results = []
    for wide_columns in (200, 4):
        monkeypatch.setattr(grid, "WIDE_COLUMNS", wide_columns)
        table = read_table(tmp_path / "in.csv", na=["-99.50"])
        write_table(table, table.frame.fillna(fills), tmp_path / "out.csv")
        results.append((table.frame, (tmp_path / "out.csv").read_text()))
    assert_frame_equal(results[0][0], results[1][0], check_exact=True)
    assert results[0][1] == results[1][1]
