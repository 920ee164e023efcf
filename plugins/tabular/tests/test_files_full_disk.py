"""A limit on the size of files stands in for a full disk."""

import gc

import numpy as np
import pandas as pd
import pytest

from mcr_tabular.files import formats

resource = pytest.importorskip("resource")


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("suffix", [*formats.WRITABLE, ".csv.gz"])
def test_a_full_disk_is_one_line_and_the_old_file_stays(mcr, tmp_path, monkeypatch, suffix):
    monkeypatch.chdir(tmp_path)
    output, usual = tmp_path / f"out{suffix}", resource.getrlimit(resource.RLIMIT_FSIZE)
    frame = pd.DataFrame(np.random.default_rng(0).random((300, 3)), columns=list("abc"))
    # The disk fills among the rows, or only as the file is closed.
    for n_rows in (300, 3):
        frame[:n_rows].to_csv("in.csv", index=False)
        output.write_text("old")
        resource.setrlimit(resource.RLIMIT_FSIZE, (100 if n_rows == 3 else 2000, usual[1]))
        try:
            status, printed = mcr("impute", "in.csv", "-o", output.name)
            if suffix in (".xlsx", ".parquet"):  # Their writers try again when collected.
                gc.collect()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, usual)
        assert status == 1 and printed.count("\n") == 1
        assert printed.startswith(f"Error: Cannot write {output.name}")
        assert printed.count("Cannot write") == 1 and output.read_text() == "old"
        assert {path.name for path in tmp_path.iterdir()} == {"in.csv", output.name}
