"""The examples of the released manual still run, whatever today's manual shows."""

import re
from pathlib import Path

import pytest

TEXT = Path(__file__).with_name("released_examples.md").read_text("utf-8")
SECTIONS = dict(re.findall(r"(?ms)^## (\S+)\n(.*?)(?=^## |\Z)", TEXT))


@pytest.mark.slow
@pytest.mark.parametrize("page", SECTIONS)
def test_a_released_example_runs(page, tmp_path, monkeypatch):
    blocks = re.findall(r"(?ms)^```python\n(.*?)^```$", SECTIONS[page])
    assert blocks
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(blocks), page, "exec"), {"__name__": "example"})
