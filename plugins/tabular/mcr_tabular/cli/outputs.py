"""Write what a command was asked for: the filled table, its extra columns, draws and a report."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from warnings import catch_warnings, filterwarnings

import pandas as pd
import typer

from mcr_core import MCRError, check_outputs, listed
from mcr_tabular.cli.scan import TableScan
from mcr_tabular.files import draw_paths
from mcr_tabular.files.writing import TableWriter, check_output
from mcr_tabular.imputer import TableImputer
from mcr_tabular.support import EXTRAPOLATING, warn_of_extrapolation

DRAWS_A_PASS = 10


@dataclass(frozen=True)
class Outputs:
    path: Path
    mark: bool
    intervals: bool
    coverage: float
    draws: int
    report: Path | None

    @property
    def draw_paths(self) -> list[Path]:
        return draw_paths(self.path, self.draws)

    def check(self, data: Path, model: Path | None) -> None:
        """Refuse now what would fail, or overwrite something, after minutes of fitting."""
        check_output(self.path)
        if not 0 < self.coverage < 1:
            raise MCRError(f"--coverage must be between 0 and 1, such as 0.9, not {self.coverage}.")
        check_outputs([model, self.report, *self.draw_paths], [data, self.path])

    def check_table(self, scan: TableScan) -> None:
        check_output(self.path, scan.last)
        kinds = ["filled", "extrapolated"] * self.mark + ["lower", "upper", "p_"] * self.intervals
        names = scan.gaps.index
        added = {f"{name}_{kind}" for name in names[scan.gaps > 0] for kind in kinds}
        prefixes = tuple(name for name in added if name.endswith("_p_"))
        if taken := [name for name in names if name in added or name.startswith(prefixes)]:
            raise MCRError(
                f"The table has {listed(taken)}, which would be added again. Rename them."
            )

    def write(
        self, model: TableImputer, scan: TableScan, warnings: Callable[[], list[str]]
    ) -> None:
        with catch_warnings():
            filterwarnings("ignore", EXTRAPOLATING)  # Said once, for all the parts.
            # Last to appear, as it may replace the input.
            with TableWriter(self.path) as writer:
                rows, outside = self._write_fills(model, scan, writer)
                self._write_draws(model, scan)
        warn_of_extrapolation(outside)
        gaps, filled = scan.gaps, _filled_columns(model, scan)
        if gaps.any():
            counts = {"cell": gaps[filled].sum(), "column": len(filled), "row": rows}
            texts = (f"{count:,} {noun}{'s' * int(count != 1)}" for noun, count in counts.items())
            typer.echo("Filled {} in {} and {}: {}".format(*texts, self.path))
        else:
            typer.echo(f"{scan.file.path} has no gaps, so {self.path} has the same values.")
        if (left := gaps.drop(filled)).any():
            typer.echo(f"Gaps left: {left.sum():,}, in {listed(left[left > 0].index)}.")
        if self.draws:
            typer.echo(f"Draws: {listed(self.draw_paths, 2)}")
        if self.report:
            from mcr_tabular.report import write_report  # matplotlib is slow to import

            title, frame = scan.file.path.name, scan.sample
            if len(frame) < scan.n_rows:
                title += f" (a sample of its {scan.n_rows:,} rows)"
            with catch_warnings():
                filterwarnings("ignore", EXTRAPOLATING)
                write_report(self.report, model, frame, title=title, warnings=warnings())
            typer.echo(f"Report: {self.report}")
        typer.echo(model.summary())

    def _write_fills(
        self, model: TableImputer, scan: TableScan, writer: TableWriter
    ) -> tuple[int, pd.Series]:
        """Return the number of filled rows, and of each column's extrapolated fills."""
        names, rows, outside = _filled_columns(model, scan), 0, 0
        for part in scan.parts("Filling"):
            gaps, flags = part.frame[names].isna(), model.extrapolated(part.frame)[names]
            columns = [model.transform(part.frame)]
            if self.mark:
                # The header is written before the later parts are seen.
                doubtful = flags.loc[:, flags.any()] if scan.is_whole else flags
                columns += [gaps.add_suffix("_filled"), doubtful.add_suffix("_extrapolated")]
            if self.intervals:
                columns += self._uncertainty(model, part.frame, gaps)
            writer.write(part, pd.concat(columns, axis=1))
            rows, outside = rows + int(gaps.any(axis=1).sum()), outside + flags.sum()
        return rows, outside

    def _write_draws(self, model: TableImputer, scan: TableScan) -> None:
        for start in range(0, self.draws, DRAWS_A_PASS):
            paths = self.draw_paths[start : start + DRAWS_A_PASS]
            seed = (model.random_state or 0) + start if start else None
            with ExitStack() as stack:
                writers = [stack.enter_context(TableWriter(path)) for path in paths]
                for number, part in enumerate(scan.parts("Drawing")):
                    draws = model.sample(part.frame, len(paths), random_state=seed, part=number)
                    for writer in writers:
                        writer.write(part, draws.pop(0))

    def _uncertainty(
        self, model: TableImputer, frame: pd.DataFrame, gaps: pd.DataFrame
    ) -> list[pd.DataFrame]:
        lower, upper = model.predict_interval(frame, self.coverage)
        odds = model.predict_proba(frame)
        added = {
            name: pd.DataFrame({f"{name}_lower": lower[name], f"{name}_upper": upper[name]})
            for name in gaps
            if name not in odds
        } | {name: odds[name].round(4).add_prefix(f"{name}_p_") for name in odds if name in gaps}
        return [columns.where(gaps[name], axis=0) for name, columns in added.items()]


def _filled_columns(model: TableImputer, scan: TableScan) -> list[str]:
    modelled = set(model.schema_.match(scan.sample))
    return [name for name, count in scan.gaps.items() if count and name in modelled]
