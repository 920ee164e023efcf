"""What an evaluation found, as tables, as words and as JSON."""

import json
import math
import textwrap
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import pandas as pd

from mcr_core import listed

# The methods' names in the tables and in JSON.
BASELINE = "mean"
EVALUATED = "MCR on"
UNPENALISED = "MCR off"
#: A column counts as predicted if its error is at most this multiple of the mean's.
USEFUL_ERROR = 0.95
#: The text shows at most this many columns, the worst ones.
SHOWN_COLUMNS = 20
#: Intervals are called too narrow if their coverage falls short by more, beyond chance.
TOLERATED_SHORTFALL = 0.03


@dataclass(frozen=True)
class Evaluation:
    """The scores of an imputer and of three simple methods. Printing it gives them in words.

    Beside each figure stands its standard error, under the same name with " se" added. It is NaN
    where too few rows, groups or stretches were held out to tell.

    Attributes
    ----------
    methods : DataFrame
        For each method: its "error" as a multiple of the mean's, and its energy "distance". The
        imputer is "MCR on". If it uses measure consistency, "MCR off" is the same without that.
    columns : DataFrame
        For each column: every method's RMSE or share of wrong guesses, the imputer's error
        "relative" to the mean's, and the "coverage" of its intervals.
    figures : dict
        The intervals' "coverage"; and the "error change" (a share) and the "distance change" that
        measure consistency makes.
    untested : list
        Columns with gaps that had no known value to hide.
    pattern : str
        How the values were hidden.
    """

    methods: pd.DataFrame
    columns: pd.DataFrame
    figures: dict[str, float]
    untested: list[Hashable]
    pattern: str = "in the table's own patterns of gaps"

    @property
    def unpredictable(self) -> list[Hashable]:
        """The columns whose fills are not clearly better than the mean or the commonest level."""
        relative = self.columns["relative"]
        upper_limit = relative + 2 * self.columns["relative se"]
        return self.columns.index[(relative > USEFUL_ERROR) | (upper_limit > 1)].tolist()

    def to_json(self) -> str:
        # pandas writes NaN as null, which the json module does not.
        content = {
            "methods": json.loads(self.methods.to_json(orient="index")),
            "columns": json.loads(self.columns.rename(index=str).to_json(orient="index")),
            "figures": json.loads(pd.Series(self.figures).to_json()),
            "pattern": self.pattern,
            "unpredictable": [str(name) for name in self.unpredictable],
            "untested": [str(name) for name in self.untested],
        }
        return json.dumps(content, indent=2)

    def __str__(self) -> str:
        hidden = f"Hid {self.columns['hidden'].sum():,} known values {self.pattern}."
        findings = [textwrap.fill(text, 100) for text in (hidden, *self._findings())]
        return "\n\n".join(["\n".join(findings), self._methods_table(), self._columns_table()])

    @property
    def _name(self) -> str:
        """What the text calls the imputer."""
        return "MCR" if UNPENALISED in self.methods.index else "your imputer"

    def _findings(self) -> Iterator[str]:
        error, standard_error = self.methods.loc[EVALUATED, ["error", "error se"]]
        if math.isfinite(error):
            yield (
                f"With {self._name}, the error was {abs(1 - error):.0%} "
                f"{'less' if error <= 1 else 'more'} than filling with the column mean "
                f"(standard error {_or_unknown(standard_error, '.1%')})."
            )
        if not math.isnan(self.figures["coverage"]):
            yield self._coverage_finding()
        changes = self._changes_by_penalty()
        if changes:
            yield f"Measure consistency {' and '.join(changes)}."
        if self.unpredictable:
            names = listed(self.unpredictable, SHOWN_COLUMNS)
            yield f"These columns were not predicted clearly better than by the mean: {names}."
        else:
            yield "Every tested column was predicted better than by its mean."
        if self.untested:
            names = listed(self.untested, SHOWN_COLUMNS)
            yield f"These columns have too few known values to test: {names}."
        uncertain = self.columns.index[self.columns[f"{BASELINE} se"].isna()]
        if len(uncertain):
            yield (
                f"Too few rows, groups or periods were held out for a standard error: "
                f"{listed(uncertain)}. The overall standard errors are therefore too small."
            )

    def _coverage_finding(self) -> str:
        nominal = self.figures["asked coverage"]
        coverage = self.figures["coverage"]
        standard_error = self.figures["coverage se"]
        text = (
            f"The {nominal:.0%} intervals covered {coverage:.1%} of the hidden numbers (standard "
            f"error {_or_unknown(standard_error, '.1%')})."
        )
        if nominal - coverage > max(TOLERATED_SHORTFALL, 2 * standard_error):
            text += " They are too narrow for such gaps."
        return text

    def _changes_by_penalty(self) -> list[str]:
        """A phrase for each score that measure consistency changed by enough to print."""
        phrases = []
        for key, score, style, smallest in (
            ("error change", "the error", ".1%", 0.0005),
            ("distance change", "the energy distance", ".2g", 0.0005),
        ):
            change = self.figures.get(key, 0)
            if abs(change) >= smallest:
                verb = "raised" if change > 0 else "lowered"
                standard_error = _or_unknown(self.figures[f"{key} se"], style)
                phrases.append(
                    f"{verb} {score} by {abs(change):{style}} (standard error {standard_error})"
                )
        return phrases

    def _methods_table(self) -> str:
        table = pd.DataFrame(
            {
                "error (mean = 1)": _with_brackets(self.methods, "error"),
                "energy distance": _with_brackets(self.methods, "distance"),
            }
        )
        if not self._changes_by_penalty():
            table = table.drop(UNPENALISED, errors="ignore")
        labels = {
            BASELINE: "column mean",
            "neighbours": "nearest neighbours",
            "regression": "linear regression",
            EVALUATED: self._name,
            UNPENALISED: "MCR without measure consistency",
        }
        return (
            "All columns together. Lower is better, and standard errors are in brackets.\n"
            "The energy distance compares the distributions of the filled and the true rows.\n"
            f"{table.rename(labels).to_string()}"
        )

    def _columns_table(self) -> str:
        table = self.columns[["measure"]].replace("wrong", "error rate")
        for method in self.methods.index.drop(UNPENALISED, errors="ignore"):
            label = self._name if method == EVALUATED else method
            table[label] = _with_brackets(self.columns, method)
        table["coverage"] = _with_brackets(self.columns, "coverage", ".0%", ".1%")
        ranks = self.columns["relative"].rank(ascending=False, method="first", na_option="bottom")
        text = f"Each column, in its own units:\n{table[ranks <= SHOWN_COLUMNS].to_string()}"
        if len(table) > SHOWN_COLUMNS:
            text += f"\nThese are the worst {SHOWN_COLUMNS} of {len(table)}; --json has them all."
        return text


def _or_unknown(standard_error: float, style: str) -> str:
    return "?" if math.isnan(standard_error) else f"{standard_error:{style}}"


def _with_brackets(
    table: pd.DataFrame, name: str, style: str = ".3g", error_style: str = ".2g"
) -> pd.Series:
    """A column of figures as text, each with its standard error in brackets."""
    texts = [
        "" if math.isnan(value) else f"{value:{style}} ({_or_unknown(error, error_style)})"
        for value, error in zip(table[name], table[f"{name} se"], strict=True)
    ]
    return pd.Series(texts, table.index)
