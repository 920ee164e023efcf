"""Write multiple imputations, and say how their chains went and what the analysis model gives."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import typer

from mcr_core import MCRError, draw_paths, listed
from mcr_tabular.analysis import IMPUTATION, ROW, check_analysis, pooled_formula, tipping_point
from mcr_tabular.cli.destination import Destination, Results
from mcr_tabular.cli.scan import TableScan
from mcr_tabular.draws.sensitivity import Delta, Shift
from mcr_tabular.files import Table
from mcr_tabular.files.writing import TableWriter
from mcr_tabular.imputer import TableImputer

DRAWS_A_PASS = 10
#: The long form's added columns, as each package's import wants them.
LONG_NAMES = {
    ".dta": ("_mj", "_mi"),
    ".sav": ("Imputation_", "Row_"),
    ".zsav": ("Imputation_", "Row_"),
    ".sas7bdat": ("_Imputation_", "_Row_"),
    ".xpt": ("_Imputation_", "_Row_"),
}


@dataclass(frozen=True)
class Drawing:
    count: int
    long: Path | None
    delta: Delta
    term: str | None  #: whose tipping point is wanted

    def paths(self, output: Path) -> list[Path]:
        return [self.long] if self.long else draw_paths(output, self.count)

    def check(self) -> None:
        if (self.long or self.delta or self.term) and not self.count:
            raise MCRError("--long, --delta and --tipping-point concern draws. Add --draws 20.")
        if self.term and not (self.delta and self.count > 1):
            raise MCRError("--tipping-point needs two draws or more, and a --delta to scale.")

    def check_table(self, scan: TableScan) -> None:
        if self.long and (taken := [name for name in self._names if name in scan.gaps]):
            raise MCRError(
                f"The table has {listed(taken)}, which would be added again. Rename them."
            )
        if whole := [name for name in self.delta if scan.gaps.get(name) == 0]:
            raise MCRError(f"--delta shifts draws, and {listed(whole)} has no gaps. Leave it out.")
        if self.term and scan.census.size < scan.n_rows:
            raise MCRError(f"--tipping-point takes at most {scan.census.size:,} rows. Use Python.")

    def check_model(self, model: TableImputer) -> None:
        Shift(self.delta, model.model_.rules)
        if self.term:
            check_analysis(model, self.term)

    def write(self, model: TableImputer, to: Destination, output: Path) -> list[np.ndarray]:
        """Return the draws in compact form, if the formula is to be fitted to them."""
        kept: list[np.ndarray] = []
        scan, grouped = to.scan, model.model_.groups.column is not None
        group, formula = model.model_.groups.name_in(scan.last.frame), model.model_.analysis
        analysed = formula and scan.is_whole and scan.n_rows > 2 * len(formula.labels) + 2
        analysed = analysed and self.count > 1 and not grouped

        def draw(numbers: range, frame: pd.DataFrame, part: int) -> Results:
            seed = (model.random_state or 0) + numbers.start if numbers.start else None
            return model.sample(frame, len(numbers), delta=self.delta, random_state=seed, part=part)

        def write(numbers: range, writers: list[Any], part: Table, draws: Results) -> None:
            for number, writer, own in zip(numbers, writers, draws, strict=True):
                kept.extend([model.schema_.compact(own)] if analysed else [])
                writer.write(part, self._numbered(part, own, number + 1) if self.long else own)

        with ExitStack() as whole:
            if long := self.long and whole.enter_context(TableWriter(self.long)):
                to = replace(to, work=None)
                for part in scan.parts:
                    long.write(part, self._numbered(part, part.frame, 0))
            for start in range(0, self.count, DRAWS_A_PASS):
                numbers, paths = range(self.count)[start : start + DRAWS_A_PASS], self.paths(output)
                with ExitStack() as stack:
                    writers = [long or stack.enter_context(to.writer(paths[n])) for n in numbers]
                    calls = partial(draw, numbers), partial(write, numbers, writers)
                    list(to.each_part(f"Draws {start + 1} to {numbers.stop}", *calls, group))
        return kept

    def echo(
        self, model: TableImputer, scan: TableScan, output: Path, kept: list[np.ndarray]
    ) -> None:
        typer.echo(f"Draws: {listed(self.paths(output), 2)}")
        if (
            scan.is_whole
            and (
                chains := model.convergence(scan.sample.frame, min(self.count, DRAWS_A_PASS))
            ).traces
        ):
            typer.echo(chains.summary())
        if kept:
            kind = "shifted draws" if self.delta else "draws"
            typer.echo(f"{model.model_.formula}, pooled over {self.count} {kind}:")
            typer.echo(pooled_formula(model, kept))
        elif model.model_.formula:
            typer.echo("No pooled fit: it needs two draws of a small table with no groups.")
        if self.term:
            found = tipping_point(
                model, scan.sample.frame, self.term, self.delta, n_draws=self.count
            )
            typer.echo(f"{self.term}, at multiples of the delta:")
            typer.echo(found.table.to_string(float_format="{:.4g}".format))
            typer.echo(
                f"Tipping point: none up to {found.table.index.max():g} times the delta."
                if np.isnan(found.multiple)
                else f"Tipping point: {found.multiple:.3g} times the delta."
            )

    @property
    def _names(self) -> tuple[str, str]:
        return LONG_NAMES.get(self.long.suffix.lower() if self.long else "", (IMPUTATION, ROW))

    def _numbered(self, part: Table, frame: pd.DataFrame, draw: int) -> pd.DataFrame:
        numbers = draw, part.offset + np.arange(len(frame)) + 1
        return frame.assign(**dict(zip(self._names, numbers, strict=True)))
