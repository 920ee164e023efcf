"""A limit on the size of files, in a child process, stands in for a full disk."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from mcr_tabular.files import formats

PROGRAM = """
import contextlib, resource, sys
from mcr_core.cli import main

sys.dont_write_bytecode = True
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
for name in sys.argv[1:]:
    for source in ("long.csv", "short.csv"):
        with contextlib.suppress(SystemExit):
            main(["impute", source, "-o", name])
"""


@pytest.mark.slow
def test_a_full_disk_is_one_line_and_the_old_file_stays(tmp_path):
    pytest.importorskip("resource")
    names = [f"out{suffix}" for suffix in (*formats.WRITABLE, ".csv.gz")]
    for name in names:
        (tmp_path / name).write_text("old")
    # The disk fills among the rows, or only as the file is closed.
    frame = pd.DataFrame(np.random.default_rng(0).random((300, 3)), columns=list("abc"))
    frame.to_csv(tmp_path / "long.csv", index=False)
    frame[:3].to_csv(tmp_path / "short.csv", index=False)
    command = [sys.executable, "-c", PROGRAM, *names]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
    advice = "File too large. Free some space, or write somewhere else."
    expected = [f"Error: Cannot write {name}: {advice}" for name in names for _ in range(2)]
    assert printed.splitlines() == expected
    assert {(tmp_path / name).read_text() for name in names} == {"old"}
    assert {path.name for path in tmp_path.iterdir()} == {"long.csv", "short.csv", *names}
