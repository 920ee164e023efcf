"""The flags of `mcr impute` and `mcr apply` that describe the table and its draws."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from mcr_core import MCRError, location


def _known(*names: str, **settings: Any) -> Any:
    return Option(*names, rich_help_panel="What you know of the data (repeatable)", **settings)


def _draws(*names: str, **settings: Any) -> Any:
    return Option(*names, rich_help_panel="Multiple imputation, with --draws", **settings)


NoRows = Annotated[
    bool, Option("--no-rows", help="Fit a model that holds no row of the data, to share it.")
]

Texts = list[str] | None
Bounds = Annotated[
    Texts,
    _known(metavar="COLUMN=LOW:HIGH", help="Limits of the fills: numbers, columns, or empty."),
]
Derived = Annotated[Texts, _known(metavar="COLUMN=EXPRESSION", help="As 'bmi=weight/height^2'.")]
OnlyIf = Annotated[
    Texts, _known(metavar="COLUMN=CONDITION", help="A skip pattern, as \"packs=smoker=='yes'\".")
]
Predictors = Annotated[Texts, _known(metavar="COLUMN=A,B", help="The only ones that predict it.")]
Ordered = Annotated[Texts, _known(metavar="COLUMN=A,B,C", help="A category's levels, in order.")]
ColumnImputer = Annotated[Texts, _known(metavar="COLUMN=NAME", help="The imputer for one column.")]

Formula = Annotated[str | None, _draws(help="The analysis model, as 'y ~ a * b + z'.")]
Sweeps = Annotated[int | None, _draws(help="Of each chain over the columns; by default 5 or 10.")]
Long = Annotated[
    Path | None,
    _draws(
        parser=location, metavar="PATH", help="Write all draws to this one file, for mice or Stata."
    ),
]
Delta = Annotated[
    Texts, _draws(metavar="COLUMN=AMOUNT", help="Shift its draws; for a category, LEVEL:SHARE.")
]
TippingPoint = Annotated[
    str | None,
    _draws(metavar="TERM", help="Find the multiple of --delta that changes its verdict."),
]


def pairs(flag: str, texts: Texts) -> dict[str, str]:
    found = {}
    for text in texts or ():
        name, equals, value = (part.strip() for part in text.partition("="))
        if not (name and equals) or value.startswith("="):
            raise MCRError(f"{flag} takes a column, then =, then its setting; not {text!r}.")
        if name in found:
            raise MCRError(f"{flag} is given twice for {name!r}. Give it once.")
        found[name] = value
    return found


def lists(flag: str, texts: Texts) -> dict[str, list[str]]:
    given = pairs(flag, texts).items()
    return {name: [each.strip() for each in own.split(",") if each.strip()] for name, own in given}


def delta(texts: Texts) -> dict[str, Any]:
    given = {name: own.rpartition(":") for name, own in pairs("--delta", texts).items()}
    return {
        name: {level: amount} if level else amount for name, (level, _, amount) in given.items()
    }
