"""The command-line options of the commands that read a table, as annotations for typer."""

import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from mcr_core import MCRError, location, require

if TYPE_CHECKING:
    from mcr_tabular.simulation import GapSimulator

__all__ = [
    "By",
    "Data",
    "Decimal",
    "Encoding",
    "Hide",
    "Kinds",
    "Leave",
    "Na",
    "NotNa",
    "Output",
    "Rate",
    "Separator",
    "Sheet",
    "Simulate",
    "parse_bounds",
    "parse_declared",
    "simulator",
]


def _simulated(**settings: Any) -> Any:
    return Option(rich_help_panel="Simulated gaps", **settings)


def _reading(*names: str, **settings: Any) -> Any:
    return Option(*names, rich_help_panel="Reading the file", **settings)


def _model(*names: str, **settings: Any) -> Any:
    return Option(*names, rich_help_panel="The model", **settings)


Data = Annotated[
    Path,
    Argument(
        parser=location,
        metavar="DATA",
        help="CSV or TSV (gzipped too), Parquet or a folder of it, Excel, Stata, SPSS or SAS. "
        "A path, or a URL such as s3://bucket/table.",
    ),
]
Output = Annotated[
    Path,
    Option(
        "--output",
        "-o",
        parser=location,
        metavar="PATH",
        help="Where to write; its suffix sets the format.",
    ),
]
Mark = Annotated[bool, Option("--mark", help="Add columns that mark filled and doubtful cells.")]
Intervals = Annotated[
    bool,
    Option(
        "--intervals",
        help="Add columns of limits for numbers, and of probabilities for categories.",
    ),
]
Report = Annotated[
    Path | None,
    Option(parser=location, metavar="PATH", help="Also write a report, as one HTML page."),
]

Na = Annotated[
    list[str] | None,
    _reading(metavar="[COLUMN=]CODE", help="A value that marks a gap, as pain=99. Repeatable."),
]
NotNa = Annotated[
    list[str] | None,
    _reading(metavar="COLUMN=VALUE", help="A real value that looks like a gap. Repeatable."),
]
Kinds = Annotated[
    list[str] | None,
    _reading(
        "--kind",
        metavar="COLUMN=KIND",
        help="What a column is: measurement, category, identifier or date. Repeatable.",
    ),
]
Encoding = Annotated[str | None, _reading(help="Of text that is not UTF-8, such as latin1.")]
Separator = Annotated[str | None, _reading(help="One character, 'tab' or 'space'.")]
Decimal = Annotated[str | None, _reading(help="The decimal mark: '.' or ','.")]
Sheet = Annotated[str | None, _reading(help="The name of the worksheet.")]

Leave = Annotated[list[str] | None, _model(help="A column to neither fill nor use. Repeatable.")]
Group = Annotated[
    str | None, _model(help="A column that groups the rows, such as a patient or a school.")
]
Time = Annotated[str | None, _model(help="A column of times; whole stretches are held out.")]
Imputer = Annotated[str | None, _model(help="A name from `mcr plugins`; by default the blend.")]
Preset = Annotated[str, _model(help="'fast' leaves out the trees and the networks.")]

Simulate = Annotated[
    str | None,
    _simulated(metavar="mcar|mar|mnar", help="Hide values this way, not in the table's patterns."),
]
Rate = Annotated[float | None, _simulated(help="The share to hide; 0.2 by default.")]
By = Annotated[str | None, _simulated(metavar="cell|block", help="By default, cell.")]
Hide = Annotated[list[str] | None, _simulated(help="A column to hide values in. Repeatable.")]


def split_setting(text: str) -> tuple[str, str]:
    """The column and the value of COLUMN=VALUE. Either may hold the sign, as in lead=<=0.5."""
    match = re.fullmatch(r"(.*[^<>])=(.*)", text, re.DOTALL)
    return (match[1], match[2].strip()) if match else ("", text)


def parse_declared(kinds: list[str] | None, not_na: list[str] | None) -> dict[str, Any]:
    """The settings `kinds` and `not_na`, if given, from the texts of `--kind` and `--not-na`."""
    settings: dict[str, Any] = {}
    for text in kinds or ():
        column, kind = split_setting(text)
        require(bool(column), "--kind", text, "COLUMN=KIND, such as zip=category")
        settings.setdefault("kinds", {})[column.strip()] = kind.lower()
    for text in not_na or ():
        column, value = split_setting(text)
        require(bool(column), "--not-na", text, "COLUMN=VALUE, such as region=NA")
        settings.setdefault("not_na", {}).setdefault(column.strip(), []).append(value)
    return settings


def parse_bounds(texts: list[str], expressions: bool = False) -> dict[str, Any]:
    """From the texts of `--bounds`. With `expressions`, an end need not be a number."""

    def read(end: str) -> float | str:
        with suppress(*[ValueError] * expressions):
            return float(end)
        return end

    bounds = {}
    for text in texts:
        name, _, limits = text.rpartition("=")
        try:
            low, high = (read(end) if end.strip() else None for end in limits.split(":"))
        except ValueError:
            raise MCRError(
                f"--bounds takes COLUMN=LOW:HIGH, such as age=0:120 or dose=0:, not {text!r}."
            ) from None
        bounds[name] = low, high
    return bounds


def simulator(
    mechanism: str | None, rate: float | None, by: str | None, columns: list[str] | None
) -> "GapSimulator | None":
    """From `--simulate`, `--rate`, `--by` and `--hide`."""
    from mcr_tabular.simulation import GapSimulator

    settings: dict[str, Any] = {"rate": rate, "by": by, "columns": columns}
    given = {name: value for name, value in settings.items() if value is not None}
    if given and mechanism is None:
        raise MCRError("--rate, --by and --hide describe simulated gaps. Add --simulate mcar.")
    return None if mechanism is None else GapSimulator(mechanism.lower(), **given)
