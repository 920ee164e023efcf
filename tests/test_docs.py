"""A ```python block runs as written, in order with the rest of its page. A ```py block does not."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [
    page
    for pattern in ("*.md", "docs/*.md", "registry/*.md", "plugins/*/*.md", "examples/*/*.md")
    for page in sorted(ROOT.glob(pattern))
]


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```$", page.read_text("utf-8"))


def name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(blocks(page, "python")), page, "exec"), {"__name__": "example"})


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_to_files(page):
    targets = re.findall(r'(?:\]\(|src=")(?!https?:|#)([\w./-]+)[)#"]', page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_tutorial_quotes_its_example_as_it_is():
    sources = "".join(path.read_text() for path in ROOT.glob("examples/spectra/**/*.py"))
    quoted = blocks(ROOT / "docs" / "plugins.md", "py")
    assert quoted and all(block in sources for block in quoted)


def test_the_api_reference_is_current():
    for file_name, text in runpy.run_path(str(ROOT / "docs" / "build_api.py"))["pages"]().items():
        assert text == (ROOT / "docs" / file_name).read_text("utf-8"), "make docs"
