"""The HTML report: one page that runs no script and loads nothing."""

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from html import escape
from importlib.resources import files
from io import StringIO
from itertools import groupby
from typing import TYPE_CHECKING, Protocol
from warnings import catch_warnings, filterwarnings

from mcr_core.storage.atomic import atomic_path

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from mcr_core.stacking.report import Report
    from mcr_core.stacking.shift import Shift

TEMPLATE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<title>{title}: MCR report</title>
<style>
{style}</style>
</head>
<body>
<h1>{title}</h1>
<p class="aside">{subtitle}</p>
{body}
</body>
</html>
"""


class Summarised(Protocol):
    """A fitted model that can give an account of itself."""

    @property
    def report_(self) -> "Report": ...

    def summary(self) -> str: ...


class ReportPage:
    """A page that opens with a model's summary, the warnings and the candidates' weights.

    A domain adds its own sections below them. Every method takes plain text and escapes it, so
    that nothing from the user's data is read as HTML.

    Parameters
    ----------
    title : str
    model : fitted imputer or None
        It has `summary()` and `report_`.
    warnings : list of str
    summary : str, optional
        In place of the model's own.

    Attributes
    ----------
    title, subtitle : str
        They may be changed until the page is written.

    Examples
    --------
    >>> page = ReportPage("spectra.npy", None)
    >>> page.add_section("Dead channels", "Channels <5 are dead in most spectra.")
    >>> page.write("report.html")
    """

    def __init__(
        self, title: str, model: Summarised | None, warnings: Iterable[str] = (), summary: str = ""
    ) -> None:
        self.title = title
        self.subtitle = "MCR report"
        self._html: list[str] = []
        if model is not None:
            self._add_summary(summary or model.summary())
        messages = list(dict.fromkeys(warnings))
        if messages:
            self._html.append('<section id="warnings" class="box">\n<h2>Warnings</h2>')
            self.add_list(messages)
            self._html.append("</section>")
        if model is not None:
            if model.report_.shift:
                self._add_shift(model.report_.shift)
            self._add_candidates(model.report_)

    def add_section(self, heading: str, text: str = "") -> None:
        """Start a section, with a paragraph that says how to read it."""
        self._html.append(f"<h2>{escape(heading)}</h2>")
        if text:
            self.add_text(text)

    def add_text(self, text: str) -> None:
        """Add a paragraph."""
        self._html.append(f"<p>{escape(text)}</p>")

    def add_list(self, items: Iterable[str]) -> None:
        """Add a list with bullets."""
        self._html += ["<ul>", *(f"<li>{escape(item)}</li>" for item in items), "</ul>"]

    def add_table(
        self, header: Sequence[str], rows: Iterable[Sequence[str]], bars: Sequence[float] = ()
    ) -> None:
        """Add a table. The last cell of a short row spans the remaining columns.

        `bars` has a share for each row, which is drawn in its last cell unless it is NaN.
        """
        titles = "".join(f"<th>{escape(title)}</th>" for title in header)
        self._html.append(f"<table>\n<thead><tr>{titles}</tr></thead>\n<tbody>")
        for index, row in enumerate(rows):
            name, *middle, last = map(escape, row)
            if bars and not math.isnan(bars[index]):
                last += f'<span class="bar" style="--share: {bars[index]:.0%}"></span>'
            cells = "".join(f"<td>{cell}</td>" for cell in middle)
            cells += f'<td colspan="{len(header) - len(row) + 1}">{last}</td>'
            self._html.append(f'<tr><th scope="row">{name}</th>{cells}</tr>')
        self._html.append("</tbody>\n</table>")

    def add_images(self, images: Mapping[str, str]) -> None:
        """Add a row of PNG images, given in base64 by their captions."""
        self._html.append('<div class="images">')
        for caption, png in images.items():
            self._html.append(
                f'<figure><img alt="{escape(caption)}" src="data:image/png;base64,{escape(png)}">'
                f"<figcaption>{escape(caption)}</figcaption></figure>"
            )
        self._html.append("</div>")

    def add_figure(self, name: str, description: str, draw: Callable[[], "Figure"]) -> "Figure":
        """Add the matplotlib figure that `draw` returns, and return it too.

        It is drawn in matplotlib's default style, so the user's settings do not change the page.
        `name` is its id there, and `description` is for screen readers.
        """
        from matplotlib import style  # A domain that draws figures depends on it.

        # Text stays text, which the browser draws with its own fonts. A fixed salt gives fixed ids.
        as_svg = {"svg.fonttype": "none", "svg.hashsalt": "mcr"}
        with style.context(["default", as_svg]), catch_warnings():
            filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
            figure = draw()
            svg = _svg(figure)
        attributes = f'id="{escape(name)}" role="img" aria-label="{escape(description)}"'
        self._html.append(f"<figure {attributes}>{svg}</figure>")
        return figure

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the page, whole or not at all."""
        page = TEMPLATE.format(
            title=escape(self.title),
            subtitle=escape(self.subtitle),
            style=files("mcr_core.cli").joinpath("page.css").read_text("utf-8"),
            body="\n".join(self._html),
        )
        with atomic_path(path) as scratch:
            scratch.write_bytes(page.encode(errors="replace"))  # A file's name may not be Unicode.

    def _add_summary(self, summary: str) -> None:
        self._html.append('<section id="summary" class="box">')
        for is_indented, lines in groupby(summary.splitlines(), lambda line: line[:1] == " "):
            if is_indented:  # a table, whose columns must stay aligned
                self._html.append("<pre>" + escape("\n".join(lines)) + "</pre>")
            else:
                self._html += [f"<p>{escape(line)}</p>" for line in lines]
        self._html.append("</section>")

    def _add_shift(self, shift: "Shift") -> None:
        if not len(shift.curve):
            return
        self.add_section(
            "Error against distance",
            "Known values were held out so that some lay far from the training data, as the gaps "
            "do. A distance is to the nearest known rows, and 1 is usual between those. Half of "
            f"the gaps of the fit lie beyond {shift.distances[50]:.2g}, and a tenth beyond "
            f"{shift.distances[90]:.2g}. Each error is an RMSE, in standard deviations.",
        )
        rows = [[f"{distance:.2f}", f"{error:.2f}"] for distance, error in shift.curve]
        errors = shift.curve[:, 1]
        self.add_table(["Distance", "Error"], rows, (errors / (errors.max() or 1)).tolist())

    def _add_candidates(self, report: "Report") -> None:
        self.add_section(
            "The methods in the blend",
            "The fills are a weighted average of these methods. Each was tested alone on known "
            "values that were hidden from it. Its error is an RMSE, in standard deviations. A slow "
            "method may be tested on fewer values, and its error is then rougher than the others. "
            "It is not tested far from the known rows, so under a shift its error looks too small.",
        )
        weights = dict(sorted(report.weights.items(), key=lambda item: -item[1]))
        rows = []
        for name, weight in weights.items():
            error = report.candidate_errors.get(name, math.nan)
            rows.append([name, "unknown" if math.isnan(error) else f"{error:.3g}", f"{weight:.0%}"])
        self.add_table(["Method", "Error alone", "Weight"], rows, list(weights.values()))


def _svg(figure: "Figure") -> str:
    # The SVG's ids are hashed from positions, so rounding noise in the layout would change them.
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    for axes in figure.axes:
        left, bottom, width, height = (round(side, 4) for side in axes.get_position().bounds)
        axes.set_position((left, bottom, width, height))
    text = StringIO()
    unstamped = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    figure.savefig(text, format="svg", dpi=130, metadata=unstamped)
    return text.getvalue()[text.getvalue().index("<svg") :]
