"""One self-contained page on a fitted model and the table it fills."""

import os
from collections.abc import Iterator, Sequence
from importlib.resources import files
from io import StringIO
from typing import Any
from warnings import catch_warnings, filterwarnings

import pandas as pd
from jinja2 import StrictUndefined, Template
from matplotlib import style
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from mcr_core import atomic_path
from mcr_tabular import plots
from mcr_tabular.draws.sensitivity import Delta
from mcr_tabular.imputer import TableImputer
from mcr_tabular.methods import methods, patterns
from mcr_tabular.schema import as_frame
from mcr_tabular.summary import summarise

CHAINS = 10
# Text stays text, which the browser draws with its own fonts. A fixed salt gives fixed ids.
SVG = {"svg.fonttype": "none", "svg.hashsalt": "mcr"}


def write_report(
    path: str | os.PathLike[str],
    imputer: TableImputer,
    frame: pd.DataFrame,
    *,
    title: str = "Table",
    warnings: Sequence[str] = (),
    n_draws: int = 0,
    delta: Delta | None = None,
) -> None:
    """Write the report, as one HTML page.

    Parameters
    ----------
    path : path-like
    imputer : TableImputer
        Fitted.
    frame : DataFrame
        The table with its gaps still in it.
    title : str
    warnings : list of str
        To show on the page.
    n_draws, delta : optional
        Those of the draws that you analyse, for the facts of a methods section.

    Examples
    --------
    >>> frame = pd.DataFrame({"x": [1, 2, 3, 4, 5], "y": [2, 4, None, 8, 10]})
    >>> write_report("report.html", TableImputer(random_state=0).fit(frame), frame)
    """
    frame = as_frame(frame)
    with style.context(["default", SVG]), catch_warnings():
        filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        figures = {
            "gaps": plots.gaps(frame),
            "held_out": plots.held_out(imputer),
            "distributions": plots.distributions(imputer, frame),
            "training": plots.training(imputer),
        }
        chains = imputer.convergence(frame, min(max(n_draws, plots.DRAWS), CHAINS))
        if chains.traces:
            figures["traces"] = plots.traces(chains)
        if imputer.report_.unpaired:
            figures["learning_curve"] = plots.learning_curve(imputer)
        drawings = {name: _svg(figure) for name, figure in figures.items()}
    # The summary's sentences, less what it says of single columns: the page lists them all.
    summary = summarise(imputer.errors_.reset_index(drop=True), imputer.report_)
    summary = "\n".join([summary, *imputer.schema_.describe()])
    source = files("mcr_tabular").joinpath("report.html").read_text("utf-8")
    page = Template(source, autoescape=True, undefined=StrictUndefined, trim_blocks=True).render(
        title=title,
        verdict=[line for line in summary.splitlines() if not line.startswith(" ")],
        warnings=list(dict.fromkeys(warnings)),
        rows=len(frame),
        columns=list(_columns(imputer, frame)),
        figures=drawings,
        patterns=patterns(frame),
        methods=methods(imputer.model_, frame, chains, n_draws, delta or {})
        if chains.methods
        else [],
        crowded=[name for name, figure in figures.items() if len(figure.axes) == plots.PANELS],
        trained=any(imputer.report_.histories.values()),
        panels=plots.PANELS,
    )
    with atomic_path(path) as scratch:
        scratch.write_bytes(page.encode(errors="replace"))  # a file's name may not be Unicode


def _columns(imputer: TableImputer, frame: pd.DataFrame) -> Iterator[dict[str, Any]]:
    schema, errors = imputer.schema_, imputer.errors_.dropna().to_dict("index")
    fitted = dict(zip(schema.match(frame), (c.name for c in schema.columns), strict=True))
    for name, count in frame.isna().sum().sort_values(ascending=False, kind="stable").items():
        yield {
            "name": name,
            "gaps": count,
            "passed": None if name in fitted else schema.passed.get(name, "new to the model"),
            "score": errors.get(fitted.get(name)),
        }


def _svg(figure: Figure) -> str:
    # The SVG's ids are hashed from positions, so rounding noise in the layout would change them.
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    for axes in figure.axes:
        axes.set_position(Bbox(axes.get_position().get_points().round(4)))
    text = StringIO()
    unstamped = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    figure.savefig(text, format="svg", dpi=130, metadata=unstamped)
    return text.getvalue()[text.getvalue().index("<svg") :]
