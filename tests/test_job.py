"""What a domain's command gets from the core, given only a reader, a writer and an imputer."""

import html
from pathlib import Path

import numpy as np
import pytest

from mcr_core import ArrayJob, BlendImputer, ReportPage, create, load, options
from mcr_core.cli import app

ROWS = 120


@options.expand_groups()
def command(data: Path, output: Path, flags: options.JobFlags) -> None:
    model = BlendImputer(["regression"], network=None)
    ArrayJob(model, data, output, flags, reader=np.load, writer=np.save, part_cells=150).run()


@pytest.fixture(autouse=True)
def truth(tmp_path, monkeypatch):
    """Three parts, of which the first two are alike."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(app, "find", lambda kind, name: command)
    rng = np.random.default_rng(0)
    values = rng.normal(size=(ROWS, 1)) + 0.2 * rng.normal(size=(ROWS, 3))
    values[50:100] = values[:50]
    holed = values.copy()
    holed[::5, 2] = np.nan
    np.save("in.npy", holed)
    return values


def contents(stem):
    return [path.read_bytes() for path in sorted(Path().glob(f"{stem}*.npy"))]


def test_it_fills_bounds_draws_saves_and_reports(mcr, truth):
    extras = "--intervals", "--draws", 2
    status, printed = mcr("fill", "in.npy", "out.npy", *extras, "--save", "m", "--report", "r.html")
    assert status == 0 and "Filled 24 values" in printed and load("m").summary() in printed
    gaps = np.isnan(np.load("in.npy"))
    filled, lower, upper, draw = (
        np.load(f"out{label}.npy") for label in ("", ".lower", ".upper", ".draw-2")
    )
    assert np.abs(filled - truth).max() < 1 and np.array_equal(filled[~gaps], truth[~gaps])
    assert np.array_equal((lower < filled) & (filled < upper), gaps)
    assert np.array_equal(draw != filled, gaps)
    assert not np.array_equal(draw[:50], draw[50:100])
    page = html.unescape(Path("r.html").read_text())
    assert load("m").summary().splitlines()[0] in page and ">regression</th>" in page

    assert mcr("fill", "in.npy", "again.npy", *extras, "--model", "m")[0] == 0
    assert contents("again") == contents("out")


def test_any_number_of_workers_gives_the_same_files(mcr, scheduler):
    extras = "--intervals", "--draws", 2
    assert mcr("fill", "in.npy", "alone.npy", *extras)[0] == 0
    assert mcr("fill", "in.npy", "two.npy", *extras, "--scheduler", scheduler)[0] == 0
    assert mcr("fill", "in.npy", "one.npy", *extras, "--workers", 1)[0] == 0
    assert len(contents("alone")) == 5 and contents("alone") == contents("two") == contents("one")


def test_a_second_run_leaves_no_limits_or_draws_of_the_first(mcr):
    assert mcr("fill", "in.npy", "out.npy", "--intervals", "--draws", 1)[0] == 0
    assert mcr("fill", "in.npy", "out.npy")[0] == 0
    assert [path.name for path in Path().glob("out*")] == ["out.npy"]


def test_limits_that_are_the_users_own_file_are_kept(mcr):
    Path("out.lower.npy").write_text("mine")
    assert "add --overwrite" in mcr("fill", "in.npy", "out.npy", "--intervals")[1]
    assert mcr("fill", "in.npy", "out.npy", "--overwrite")[0] == 0
    assert Path("out.lower.npy").read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("in.npy", "add --overwrite"),
        ("out.npy --report absent/r.html", "folder that exists"),
        ("out.npy --coverage 90", "between 0 and 1"),
        ("out.npy --model m --save new", "learns nothing"),
        ("out.npy --model m --candidate constant", "learns nothing"),
        ("out.npy --model m", "m is not a model of such data"),
    ],
)
def test_a_mistake_is_refused_before_the_fit(mcr, monkeypatch, arguments, message):
    create("imputer", "constant").fit([[1.0]]).save("m")
    monkeypatch.setattr(BlendImputer, "fit", pytest.fail)
    status, printed = mcr("fill", "in.npy", *arguments.split())
    assert status == 1 and message in printed
    assert sorted(path.name for path in Path().iterdir()) == ["in.npy", "m"]


def test_nothing_on_a_page_is_read_as_html():
    text = '"><script>{0}'
    page = ReportPage(text, None, [text])
    page.subtitle = text
    page.add_section(text, text)
    page.add_list([text])
    page.add_table([text, text, text], [[text, text, text], [text, text]], [0.5, np.nan])
    page.add_images({text: text})
    page.write("page.html")
    written = Path("page.html").read_text()
    assert "<script" not in written and written.count(html.escape(text)) == 18
