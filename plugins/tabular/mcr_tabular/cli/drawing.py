"""Write multiple imputations, and say how their chains went and what the analysis model gives."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import typer

from mcr_core import MCRError, Runner, draw_paths, listed
from mcr_tabular.analysis import IMPUTATION, ROW, check_analysis, pooled_formula, tipping_point
from mcr_tabular.cli.destination import Destination, Frames, Writer
from mcr_tabular.cli.fills import refuse_taken
from mcr_tabular.cli.scan import TableScan
from mcr_tabular.draws.sensitivity import Delta, Shift
from mcr_tabular.files import Table
from mcr_tabular.files.writing import TableWriter
from mcr_tabular.imputer import TableImputer

#: So many draws of a part are in memory at once. More take further passes over the table.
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
class DrawnTables:
    """The draws that a command was asked for."""

    output: Path  #: the filled table, which they are named after
    count: int
    long: Path | None  #: the one file for all of them
    delta: Delta
    term: str | None  #: whose tipping point is wanted

    def __post_init__(self) -> None:
        if (self.long or self.delta or self.term) and not self.count:
            raise MCRError("--long, --delta and --tipping-point concern draws. Add --draws 20.")
        if self.term and not (self.delta and self.count > 1):
            raise MCRError("--tipping-point needs two draws or more, and a --delta to scale.")

    @property
    def paths(self) -> list[Path]:
        return [self.long] if self.long else draw_paths(self.output, self.count)

    def check_table(self, scan: TableScan) -> None:
        if self.long:
            refuse_taken([name for name in self._long_names if name in scan.gaps])
        whole = [name for name in self.delta if scan.gaps.get(name) == 0]
        if whole:
            raise MCRError(f"--delta shifts draws, and {listed(whole)} has no gaps. Leave it out.")
        if self.term and scan.census.size < scan.n_rows:
            raise MCRError(f"--tipping-point takes at most {scan.census.size:,} rows. Use Python.")

    def check_model(self, model: TableImputer) -> None:
        Shift(self.delta, model.model_.rules)  # It refuses a shift that the model cannot make.
        if self.term:
            check_analysis(model, self.term)

    def write(self, model: TableImputer, destination: Destination) -> list[np.ndarray]:
        """Return the draws in compact form, if the formula is to be fitted to them."""
        kept = []
        with ExitStack() as whole:
            long = whole.enter_context(TableWriter(self.long)) if self.long else None
            if long is not None:
                # It is one file, whatever the main output is, and starts with the data themselves.
                destination = replace(destination, runner=Runner())
                for table in destination.scan.parts:
                    long.write(table, self._numbered(table, table.frame, 0))
            for start in range(0, self.count, DRAWS_A_PASS):
                numbers = range(start, min(start + DRAWS_A_PASS, self.count))
                with ExitStack() as files:
                    writers = {
                        number: long or files.enter_context(destination.writer(self.paths[number]))
                        for number in numbers
                    }
                    kept += self._write_pass(model, destination, writers)
        return kept

    def echo_analysis(self, model: TableImputer, scan: TableScan, kept: list[np.ndarray]) -> None:
        """Print the chains' convergence, the pooled fit of the formula, and the tipping point."""
        if scan.is_whole:
            chains = model.convergence(scan.sample.frame, min(self.count, DRAWS_A_PASS))
            if chains.traces:
                typer.echo(chains.summary())
        if kept:
            kind = "shifted draws" if self.delta else "draws"
            typer.echo(f"{model.model_.formula}, pooled over {self.count} {kind}:")
            typer.echo(pooled_formula(model, kept))
        elif model.model_.formula:
            typer.echo("No pooled fit: it needs two draws of a small table with no groups.")
        if self.term:
            frame = scan.sample.frame
            found = tipping_point(model, frame, self.term, self.delta, n_draws=self.count)
            typer.echo(f"{self.term}, at multiples of the delta:")
            typer.echo(found.table.to_string(float_format="{:.4g}".format))
            if np.isnan(found.multiple):
                largest = found.table.index.max()
                typer.echo(f"Tipping point: none up to {largest:g} times the delta.")
            else:
                typer.echo(f"Tipping point: {found.multiple:.3g} times the delta.")

    def _write_pass(
        self, model: TableImputer, destination: Destination, writers: dict[int, Writer]
    ) -> list[np.ndarray]:
        """Write the draws with these numbers, in one pass over the table."""
        kept = []
        is_analysed = self._is_analysed(model, destination.scan)
        first = min(writers)
        count = len(writers)
        seed = (model.random_state or 0) + first if first else None

        def draw(frame: pd.DataFrame, part: int) -> Frames:
            return model.sample(frame, count, delta=self.delta, random_state=seed, part=part)

        def write(table: Table, draws: Frames) -> None:
            for (number, writer), frame in zip(writers.items(), draws, strict=True):
                if is_analysed:
                    kept.append(model.schema_.compact(frame))
                if self.long:
                    frame = self._numbered(table, frame, number + 1)
                writer.write(table, frame)

        group = model.model_.groups.name_in(destination.scan.last.frame)
        destination.run(f"Draws {first + 1} to {first + count}", draw, write, group)
        return kept

    def _is_analysed(self, model: TableImputer, scan: TableScan) -> bool:
        formula = model.model_.analysis
        if not formula or self.count < 2 or model.model_.groups.column is not None:
            return False
        return scan.is_whole and scan.n_rows > 2 * len(formula.labels) + 2

    @property
    def _long_names(self) -> tuple[str, str]:
        return LONG_NAMES.get(self.long.suffix.lower() if self.long else "", (IMPUTATION, ROW))

    def _numbered(self, table: Table, frame: pd.DataFrame, draw: int) -> pd.DataFrame:
        draw_name, row_name = self._long_names
        rows = table.offset + np.arange(len(frame)) + 1
        return frame.assign(**{draw_name: draw, row_name: rows})
