import html
import os
import re
import shutil
import subprocess
import sys
import warnings
from io import BytesIO

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest

from mcr_core import MCRError, MCRImputer
from mcr_tabular import TableImputer, plots
from mcr_tabular.report import write_report

SCRIPT = "<script>alert(1)</script>"
NAMES = [SCRIPT, "$a^$", "_under", "身長", "two\nlines", "long " * 60]


def fitted(frame, imputer="regression"):
    return TableImputer(imputer, progress=False, random_state=0).fit(frame)


def related(names, rows=120):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(rows, 1)) + 0.3 * rng.normal(size=(rows, len(names)))
    return pd.DataFrame(values, columns=names)


def written(path, imputer, frame):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        write_report(path, imputer, frame, title="<i>t</i>", warnings=["Mind <b>this</b>."])
    return path.read_text("utf-8")


def texts(markup, tag):
    return [html.unescape(text) for text in re.findall(f"<{tag}\\b[^>]*>([^<]*)</{tag}>", markup)]


@pytest.fixture(scope="module")
def model():
    frame = related(NAMES)
    frame["kind"] = np.where(frame[SCRIPT] > 0, "$b_$", "<img src=x>")
    frame["id"] = [f"p{row}" for row in frame.index]
    # Apart, since whether a block is drawn by chains, and so has traces, is a close contest.
    for start, name in zip(range(0, 100, 20), ["kind", *NAMES[:4]], strict=True):
        frame.loc[start : start + 29, name] = np.nan
    return fitted(frame), frame


@pytest.fixture(scope="module")
def page(model, tmp_path_factory):
    written(path := tmp_path_factory.mktemp("report") / "report.html", *model)
    return path


def test_the_page_leads_with_the_verdict_and_the_warnings(model, page):
    text, imputer = html.unescape(page.read_text("utf-8")), model[0]
    parts = [imputer.summary().splitlines()[0], "Mind <b>this</b>.", ">regression<", "<svg"]
    assert [text.index(part) for part in parts] == sorted(text.index(part) for part in parts)
    assert f"RMSE {imputer.errors_.loc['$a^$', 'error']:.4g}" in text
    assert f"{imputer.errors_.loc['kind', 'baseline']:.1%} wrong" in text
    assert "not modelled: identifier" in text
    assert "Training" not in text  # It has no network.
    assert "For others" not in text


def test_the_methods_section_describes_the_draws_that_are_analysed(model, tmp_path):
    write_report(tmp_path / "report.html", *model, n_draws=3)
    text = (tmp_path / "report.html").read_text("utf-8")
    assert "imputed 3 times" in text and "Across 3 chains" in text


def test_the_page_is_self_contained_and_repeatable(model, page, tmp_path):
    text = page.read_text("utf-8")
    links = re.findall(r'(?:href="|src="|url\()(.{5})', text)
    assert links and all(link.startswith(("#", "data:")) for link in links)
    with mpl.rc_context({"text.usetex": True, "font.size": 30}):
        before = dict(mpl.rcParams)
        assert written(tmp_path / "again.html", *model) == text
        assert dict(mpl.rcParams) == before


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_in_a_browser_names_stay_text_and_the_figures_are_there(page, tmp_path):
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = ["chromium", *flags, f"--user-data-dir={tmp_path}", "--dump-dom", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, check=True, timeout=90).stdout.decode()
    assert not re.search(r"<(script|img|b|i)\b", dom)
    assert set(NAMES) <= set(texts(dom, "th"))
    figures = dict(re.findall(r'<figure id="(\w+)"[^>]*>(<svg.*?</svg>)', dom, re.DOTALL))
    assert list(figures) == ["gaps", "held_out", "distributions", "traces"]  # It has no network.
    for name in ("gaps", "held_out", "distributions", "traces"):
        assert set(NAMES[:4]) <= set(texts(figures[name], "text"))
    assert {"$b_$", "<img src=x>"} <= set(texts(figures["held_out"], "text"))


def test_the_map_groups_rows_by_their_gaps():
    frame = pd.DataFrame({"a": [1, None, 1, None], "b": [1, 1, 1, 1], "c": [None, None, 1, 1]})
    image = plots.gaps(frame).axes[0].images[0].get_array()
    assert image.tolist() == [[0, 0, 1, 1], [0, 0, 0, 0], [0, 1, 0, 1]]


def test_the_map_draws_a_block_as_wide_as_its_share_of_the_rows():
    frame = pd.DataFrame({"a": np.where(np.arange(750) < 375, 1, np.nan)})
    assert plots.gaps(frame).axes[0].images[0].get_array().mean() == pytest.approx(0.5, abs=0.01)


def test_one_gap_in_a_million_rows_shows():
    frame = pd.DataFrame({"a": np.ones(1_000_000)})
    frame.iloc[123_456] = np.nan
    image = plots.gaps(frame).axes[0].images[0]
    colours = image.to_rgba(image.get_array())[0]
    assert len(colours) == 500
    assert np.abs(colours[-1] - colours[0]).max() > 0.1


def test_held_out_shows_the_hidden_values_and_the_confusion(model):
    imputer, frame = model
    number, category = plots.held_out(imputer, ["$a^$", "kind"]).axes
    truth, fill = number.collections[0].get_offsets().T
    assert np.abs(truth[:, None] - frame["$a^$"].dropna().to_numpy()).min(axis=1).max() < 1e-5
    assert 0.8 < np.corrcoef(truth, fill)[0, 1] < 1
    counts = {text.get_position(): int(text.get_text()) for text in category.texts}
    wrong = 1 - (counts[0, 0] + counts[1, 1]) / sum(counts.values())
    assert wrong == pytest.approx(imputer.errors_.loc["kind", "error"], abs=0.05)


def test_distributions_show_the_shares_of_observed_values_and_of_fills(model):
    imputer, frame = model
    (axes,) = plots.distributions(imputer, frame[frame.columns[::-1]], "kind").axes
    shares = {patch.get_label(): patch.get_data().values for patch in axes.patches}
    levels = [label.get_text() for label in axes.get_xticklabels()]
    assert list(shares) == ["observed", "best guesses", "draws"]
    fills = imputer.transform(frame)["kind"][:30]
    for name, values in {"observed": frame["kind"], "best guesses": fills}.items():
        assert shares[name] == pytest.approx(values.value_counts(normalize=True)[levels].tolist())


def test_training_shows_the_duality_gap_and_its_threshold():
    frame = related(["a", "b", "c"], 60)
    frame.loc[:19, "c"] = np.nan
    imputer = fitted(frame, MCRImputer(stopper="duality-gap", max_steps=60))
    ((name, history),) = imputer.report_.histories.items()
    lines = {line.get_label(): line for axes in plots.training(imputer).axes for line in axes.lines}
    for key, label in {"loss": "training", "gap": "gap", "threshold": "threshold"}.items():
        expected = [entry[key] for entry in history if key in entry]
        assert expected and list(lines[f"{name}: {label}"].get_ydata()) == expected


@pytest.mark.parametrize(
    ("columns", "message"),
    [(["kinds"], "Did you mean 'kind'"), (["id"], "not modelled"), ([], "at least one")],
)
def test_columns_that_cannot_be_plotted_are_explained(model, columns, message):
    with pytest.raises(MCRError, match=message):
        plots.held_out(model[0], columns)


def test_figures_save_from_python_with_dollar_signs_in_names(model):
    plots.held_out(model[0], ["$a^$", "kind"]).savefig(BytesIO(), format="png")


@pytest.mark.slow
def test_pyplot_is_not_imported():
    code = "import sys, mcr_tabular.report; assert 'matplotlib.pyplot' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_200_columns_stay_readable():
    frame = related([f"column {index}" for index in range(200)], 60)
    frame.iloc[:10, 150:], frame.iloc[:20, 199] = np.nan, np.nan
    figure = plots.gaps(frame)
    figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in figure.axes[0].get_yticklabels()]
    assert len(boxes) > 20 and all(box.count_overlaps(boxes) == 1 for box in boxes)
    titles = [axes.get_title() for axes in plots.held_out(fitted(frame)).axes]
    assert titles == [f"column {index}" for index in [199, *range(150, 161)]]


@pytest.mark.parametrize(
    "columns",
    [
        {0: [1.0, 2.5, 3.0, 4.5] * 5, 1: [7] * 20},
        {"a": ["x", "y", None, "y"] * 5, "b": ["p", "q", "q", "q"] * 5},
        {"a": [1.0, 2.5, None, 4.0], "b": [1, 2, 3, 5]},
    ],
    ids=["no gaps", "only categories", "four rows"],
)
def test_odd_tables(columns, tmp_path):
    frame = pd.DataFrame(columns)
    text = written(tmp_path / "report.html", fitted(frame), frame)
    assert text.count("<svg") == 3 + frame.isna().any(axis=None)
    assert f"{len(frame)} rows, 2 columns" in text
    assert not any("nan" in cell for cell in texts(text, "td"))


@pytest.mark.slow
def test_a_mosaics_report_shows_the_error_as_pairs_are_added(tmp_path):
    x = np.random.default_rng(0).normal(size=240)
    frame = pd.DataFrame({"x": x, "z": np.tanh(2 * x)})
    frame.iloc[40::2, 0] = frame.iloc[41::2, 1] = np.nan
    imputer = TableImputer(candidates=["transport"], random_state=0).fit(frame)
    write_report(tmp_path / "report.html", imputer, frame)
    page = (tmp_path / "report.html").read_text()
    assert 'id="learning_curve"' in page and "the 200 rows that have only one" in page
    lines = plots.learning_curve(imputer).axes[0].lines
    drawn = np.transpose([line.get_ydata() for line in lines])
    np.testing.assert_array_equal(drawn, list(imputer.report_.unpaired.curve.values()))
