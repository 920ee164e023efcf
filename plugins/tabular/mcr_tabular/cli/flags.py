"""The flags that only the table commands have."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from mcr_core import MCRError, location
from mcr_tabular.options import parse_bounds

if TYPE_CHECKING:
    from mcr_tabular.sensitivity.reference import Reference
    from mcr_tabular.sensitivity.scenario import Scenario

Texts = list[str] | None

_model = partial(Option, rich_help_panel="The model")
_known = partial(Option, rich_help_panel="What you know of the data (repeatable)")
_study = partial(Option, rich_help_panel="The design of the study")
_draws = partial(Option, rich_help_panel="Multiple imputation, with --draws")

NoRows = Annotated[
    bool, Option("--no-rows", help="Fit a model that holds no row of the data, to share it.")
]
Mark = Annotated[
    bool, Option("--mark", help="Add columns that mark the filled and the extrapolated cells.")
]
IntervalColumns = Annotated[
    bool,
    Option(
        "--intervals",
        help="Add columns of prediction limits for numbers, and of probabilities for categories.",
    ),
]
Group = Annotated[
    str | None, _model(help="A column that groups the rows, such as a patient or a school.")
]
Time = Annotated[str | None, _model(help="A column of times; whole stretches are held out.")]
ImputerName = Annotated[
    str | None, _model(help="Use this one imputer from `mcr plugins`, instead of a blend.")
]
Preset = Annotated[str, _model(help="'fast' uses linear models alone.")]
FormulaText = Annotated[str | None, _draws(help="The analysis model, such as 'y ~ a * b + z'.")]
Family = Annotated[
    str | None, _draws(help="The formula's regression: linear, logistic, poisson or ordinal.")
]
Sweeps = Annotated[
    int | None, _draws(help="Iterations of each chain over the columns; by default 5 or 10.")
]


@dataclass(frozen=True)
class StudyFlags:
    """How the rows were collected."""

    group: Annotated[
        str | None,
        _study(help="A column that groups the rows. By default, an identifier that repeats."),
    ] = None
    time: Annotated[
        str | None, _study(help="The column that orders a group's rows, such as a visit.")
    ] = None
    add_visits: Annotated[
        bool, _study("--add-visits", help="Add a row for each visit that a group lacks.")
    ] = False
    sample_weight: Annotated[str | None, _study(help="The column of a survey's weights.")] = None
    strata: Annotated[str | None, _study(help="The column of a survey's strata.")] = None
    clusters: Annotated[
        str | None, _study(help="The column of a survey's primary sampling units.")
    ] = None

    def fit_arguments(self) -> dict[str, Any]:
        """The keyword arguments of `TableImputer.fit`."""
        return {
            "groups": self.group,
            "sample_weight": self.sample_weight,
            "strata": self.strata,
            "clusters": self.clusters,
        }


@dataclass(frozen=True)
class RuleFlags:
    """What the user knows of the table."""

    bounds: Annotated[
        Texts,
        _known(metavar="COLUMN=LOW:HIGH", help="Limits of the fills: numbers, columns, or empty."),
    ] = None
    derived: Annotated[
        Texts,
        _known(metavar="COLUMN=EXPRESSION", help="A computed column, as 'bmi=weight/height^2'."),
    ] = None
    only_if: Annotated[
        Texts,
        _known(metavar="COLUMN=CONDITION", help="A skip pattern, as \"packs=smoker=='yes'\"."),
    ] = None
    ordered: Annotated[
        Texts, _known(metavar="COLUMN=A,B,C", help="A category's levels, in order.")
    ] = None
    predictors: Annotated[
        Texts, _known(metavar="COLUMN=A,B", help="Predict the column from these columns alone.")
    ] = None
    column_imputer: Annotated[
        Texts, _known(metavar="COLUMN=NAME", help="The imputer for one column.")
    ] = None

    def settings(self) -> dict[str, Any]:
        """The keyword arguments of `TableImputer`."""
        return {
            "bounds": parse_bounds(self.bounds or [], expressions=True),
            "derived": _by_column("--derived", self.derived),
            "only_if": _by_column("--only-if", self.only_if),
            "predictors": _lists_by_column("--predictors", self.predictors),
            "column_imputers": _by_column("--column-imputer", self.column_imputer),
        }

    def orders(self) -> dict[str, list[str]]:
        """The levels of each ordered category."""
        return _lists_by_column("--ordered", self.ordered)


@dataclass(frozen=True)
class DrawFlags:
    """How the draws are written, and their sensitivity analysis."""

    long: Annotated[
        Path | None,
        _draws(
            parser=location,
            metavar="PATH",
            help="Write all draws to this one file, for mice or Stata.",
        ),
    ] = None
    delta: Annotated[
        Texts,
        _draws(
            metavar="COLUMN=AMOUNT",
            help="Shift the column's draws by this much. For a category, give LEVEL:SHARE.",
        ),
    ] = None
    partial_correlation: Annotated[
        Texts,
        _draws(metavar="X,Y=R", help="Assume this for two columns that no row has together."),
    ] = None
    jump_to_reference: Annotated[
        str | None,
        _draws(metavar="ARM=LEVEL", help="Dropouts lose the treatment's effect at once."),
    ] = None
    copy_reference: Annotated[
        str | None,
        _draws(metavar="ARM=LEVEL", help="Dropouts go on as patients of this arm would."),
    ] = None
    reference_outcome: Annotated[
        str | None,
        _draws(metavar="A,B,C", help="Their outcome; in a wide table, a column for each visit."),
    ] = None
    tipping_point: Annotated[
        str | None,
        _draws(
            metavar="TERM",
            help="Find the multiple of --delta or --partial-correlation at which this term's "
            "significance changes.",
        ),
    ] = None

    def scenario(self) -> "Scenario":
        from mcr_tabular.sensitivity.scenario import Scenario  # `--help` stays quick without it.

        return Scenario(self._shifts(), self._correlations(), self._reference())

    def _correlations(self) -> dict[Any, float]:
        found = {}
        for names, text in _by_column("--partial-correlation", self.partial_correlation).items():
            try:
                x, y = _items(names)
                found[x, y] = float(text)
            except ValueError:
                raise MCRError(
                    f"--partial-correlation takes two columns and a number, as in x,y=0.3; not "
                    f"'{names}={text}'."
                ) from None
        return found

    def _reference(self) -> "Reference | None":
        from mcr_tabular.sensitivity.reference import CopyReference, JumpToReference

        if self.jump_to_reference and self.copy_reference:
            raise MCRError("Give either --jump-to-reference or --copy-reference.")
        text = self.jump_to_reference or self.copy_reference
        if not text:
            if self.reference_outcome:
                raise MCRError("--reference-outcome needs --jump-to-reference or --copy-reference.")
            return None
        [(arm, level)] = _by_column("A reference", [text]).items()
        names = _items(self.reference_outcome or "")
        outcome = names if len(names) > 1 else next(iter(names), None)
        return (JumpToReference if self.jump_to_reference else CopyReference)(arm, level, outcome)

    def _shifts(self) -> dict[Hashable, Any]:
        shifts: dict[Hashable, Any] = {}
        for name, text in _by_column("--delta", self.delta).items():
            level, _, amount = text.rpartition(":")
            shifts[name] = {level: amount} if level else amount
        return shifts


def _by_column(flag: str, texts: Texts) -> dict[str, str]:
    found = {}
    for text in texts or ():
        name, equals, value = (part.strip() for part in text.partition("="))
        if not (name and equals) or value.startswith("="):
            raise MCRError(f"{flag} takes a column, then =, then its setting; not {text!r}.")
        if name in found:
            raise MCRError(f"{flag} is given twice for {name!r}. Give it once.")
        found[name] = value
    return found


def _lists_by_column(flag: str, texts: Texts) -> dict[str, list[str]]:
    return {name: _items(text) for name, text in _by_column(flag, texts).items()}


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]
