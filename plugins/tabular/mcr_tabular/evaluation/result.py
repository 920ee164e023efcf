"""What an evaluation found, as tables, as words and as JSON."""

import json
import math
from dataclasses import dataclass
from typing import Any

import pandas as pd

from mcr_core import listed

OURS, WITHOUT = "MCR on", "MCR off"
USEFUL = 0.95  # a column counts as predicted if its error is this far below the mean's
SHOWN_COLUMNS, NARROW = 20, 0.03


@dataclass(frozen=True)
class Evaluation:
    """Beside each figure stands its standard error, under the same name with " se" added.

    It is NaN where too few rows, groups or stretches were held out to tell.
    """

    #: For each method: its "error" as a multiple of the mean's, and its energy "distance".
    methods: pd.DataFrame
    #: For each column: every method's RMSE or share of wrong guesses, our "relative" error
    #: against the mean's, and our intervals' "coverage".
    columns: pd.DataFrame
    #: The intervals' "coverage", and MCR's "error change" (a share) and "distance change".
    figures: dict[str, Any]
    #: Columns with gaps that had no known value to hide.
    untested: list[Any]
    #: How the values were hidden.
    pattern: str = "in the table's own patterns"

    @property
    def unpredictable(self) -> list[Any]:
        """The columns whose fills are not clearly better than the mean or the commonest level."""
        relative, error = self.columns["relative"], self.columns["relative se"]
        return self.columns.index[(relative > USEFUL) | (relative + 2 * error > 1)].tolist()

    def to_json(self) -> str:
        tables = {"methods": self.methods, "columns": self.columns.rename(index=str)}
        content = {
            name: json.loads(table.to_json(orient="index")) for name, table in tables.items()
        }
        content["figures"] = json.loads(pd.Series(self.figures).to_json())
        content["pattern"] = self.pattern
        lists = {"unpredictable": self.unpredictable, "untested": self.untested}
        return json.dumps(
            content | {name: list(map(str, x)) for name, x in lists.items()}, indent=2
        )

    def __str__(self) -> str:
        methods = _paired(self.methods, ["error", "distance"])
        methods.columns = ["error / mean's", "energy distance"]
        shown = [name for name in self.methods.index if name != WITHOUT]
        columns = _paired(self.columns, [*shown, "coverage"])
        columns.insert(0, "measure", self.columns["measure"])
        if WITHOUT not in methods.index:  # the chosen imputer has nothing to do with MCR
            methods, columns = (
                methods.rename({OURS: "yours"}),
                columns.rename(columns={OURS: "yours"}),
            )
        worst = self.columns["relative"].rank(ascending=False, method="first", na_option="bottom")
        table = columns[worst <= SHOWN_COLUMNS].to_string()
        if len(columns) > SHOWN_COLUMNS:
            table += f"\nThe worst {SHOWN_COLUMNS} of {len(columns)} columns; --json has them all."
        lines = [
            f"Hid {self.columns['hidden'].sum():,} known values {self.pattern}.\n"
            "Lower is better; standard errors are in brackets.\n",
            f"{methods.to_string()}\n\n{table}\n",
            *self._verdicts(),
        ]
        return "\n".join(lines)

    def _verdicts(self) -> list[str]:
        figures, lines = self.figures, []
        if not math.isnan(figures["coverage"]):
            shortfall = figures["asked coverage"] - figures["coverage"]
            narrow = shortfall > max(NARROW, 2 * figures["coverage se"])
            lines.append(
                f"The {figures['asked coverage']:.0%} intervals held {figures['coverage']:.1%} "
                f"({_error(figures['coverage se'], '.1%')}) of the hidden numbers"
                f"{': they are too narrow for such gaps' if narrow else ''}."
            )
        if "error change" in figures:
            error = self._change("error change", "the error", ".1%", 0.0005)
            distance = self._change("distance change", "the energy distance", ".2g", 1e-12)
            lines.append(f"MCR {error} and {distance}.")
        if len(unsure := self.columns.index[self.columns["mean se"].isna()]):
            lines.append(
                "Held out in too few rows, groups or stretches for a standard error: "
                f"{listed(unsure)}. The overall ones are then too small."
            )
        if names := self.unpredictable:
            named = listed(names, SHOWN_COLUMNS)
            lines.append(f"Cannot be predicted clearly better than by the mean: {named}.")
        else:
            lines.append("Every tested column is predicted better than by its mean.")
        if self.untested:
            lines.append(f"Too few known values to test: {listed(self.untested, SHOWN_COLUMNS)}.")
        return lines

    def _change(self, name: str, what: str, style: str, least: float) -> str:
        change, error = self.figures[name], self.figures[f"{name} se"]
        if not abs(change) >= least:
            return f"left {what} as it was"
        verb = "raised" if change > 0 else "lowered"
        return f"{verb} {what} by {abs(change):{style}} ({_error(error, style)})"


def _error(error: float, style: str) -> str:
    return "?" if math.isnan(error) else f"{error:{style}}"


def _paired(table: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    def text(value: float, error: float) -> str:
        return "" if math.isnan(value) else f"{value:.3g} ({_error(error, '.2g')})"

    return pd.DataFrame(
        {n: list(map(text, table[n], table[f"{n} se"])) for n in names}, table.index
    )
