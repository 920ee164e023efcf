"""Write what a command was asked for: the filled table, its extra columns, draws and a report."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from warnings import catch_warnings, filterwarnings

import numpy as np
import pandas as pd
import typer

from mcr_core import MCRError, OutputClaim, listed, resumable_folder, scratch_folder
from mcr_tabular.cli.destination import Destination, Results
from mcr_tabular.cli.drawing import Drawing
from mcr_tabular.cli.scan import TableScan
from mcr_tabular.files.reading import Table, TableFile
from mcr_tabular.files.writing import (
    FolderWriter,
    TableWriter,
    check_output,
    is_folder,
)
from mcr_tabular.imputer import TableImputer
from mcr_tabular.lazy import for_parts
from mcr_tabular.support import EXTRAPOLATING, warn_of_extrapolation


@dataclass(frozen=True)
class Outputs:
    path: Path
    mark: bool
    intervals: bool
    coverage: float
    drawing: Drawing
    report: Path | None
    on_cluster: bool

    @property
    def is_folder(self) -> bool:
        return is_folder(self.path, self.on_cluster)

    @contextmanager
    def claim(
        self,
        data: Path,
        overwrite: bool,
        *,
        model: Path | None = None,
        save: Path | None = None,
        checkpoints: Path | None = None,
    ) -> Iterator[None]:
        """Refuse now what would fail, or overwrite something, after minutes of fitting."""
        self.drawing.check()
        if not 0 < self.coverage < 1:
            raise MCRError(f"--coverage must be between 0 and 1, such as 0.9, not {self.coverage}.")
        long = self.drawing.long
        if long:
            check_output(long, source=data)
        with OutputClaim([data, model], overwrite) as claim:
            n_copies = 0 if long else self.drawing.count
            if self.is_folder:
                FolderWriter(self.path).claim(claim, data, n_copies)
            else:
                check_output(self.path, source=data)
                claim.add_result(self.path, n_copies, data)
            claim.add_files(save, self.report, long)
            claim.add_checkpoints(checkpoints)
            yield

    @contextmanager
    def open(
        self, file: TableFile, seed: int, group: str | None, settings: object, *inputs: Path
    ) -> Iterator[Destination]:
        """Scan the file. A folder of results is resumed if the settings and inputs are the same."""
        parent = self.path.parent if isinstance(self.path, Path) else Path(tempfile.gettempdir())
        with scratch_folder(parent.resolve()) as scratch, ExitStack() as folder:
            scan = TableScan(file, seed, scratch, group)
            self.check_table(scan)
            work = None
            if self.is_folder:
                files = [*(file.parquet.files if file.is_parquet else [file.path]), *inputs]
                job = settings, replace(self, on_cluster=False)
                work = folder.enter_context(resumable_folder(self.path, files, job))
            yield Destination(scan, work, self.on_cluster, folder.close)

    def check_table(self, scan: TableScan) -> None:
        if not self.is_folder:
            check_output(self.path, scan.last)
        self.drawing.check_table(scan)
        kinds = ["filled", "extrapolated"] * self.mark + ["lower", "upper", "p_"] * self.intervals
        names = scan.gaps.index
        added = {f"{name}_{kind}" for name in names[scan.gaps > 0] for kind in kinds}
        prefixes = tuple(name for name in added if name.endswith("_p_"))
        if taken := [name for name in names if name in added or name.startswith(prefixes)]:
            raise MCRError(
                f"The table has {listed(taken)}, which would be added again. Rename them."
            )

    def write(
        self, model: TableImputer, to: Destination, warnings: Callable[[], list[str]]
    ) -> None:
        self.drawing.check_model(model)
        scan = to.scan
        if not scan.is_whole:
            model = for_parts(model, 1 if self.on_cluster else model.blend_.n_jobs)
        with catch_warnings():
            filterwarnings("ignore", EXTRAPOLATING)  # Said once, for all the parts.
            with to.writer(self.path) as writer:
                rows, cells, outside = self._write_fills(model, to, writer)
                draws = self.drawing.write(model, to, self.path)
        to.finish()
        warn_of_extrapolation(outside)
        gaps = scan.gaps
        if gaps.any():
            counts = {"cell": cells.sum(), "column": (cells > 0).sum(), "row": rows}
            texts = (f"{count:,} {noun}{'s' * int(count != 1)}" for noun, count in counts.items())
            typer.echo("Filled {} in {} and {}: {}".format(*texts, self.path))
        else:
            typer.echo(f"{scan.file.path} has no gaps, so {self.path} has the same values.")
        if (left := gaps - cells).any():
            skips = " Skipped questions are among them." * bool(model.model_.rules.only_if)
            typer.echo(f"Gaps left: {left.sum():,}, in {listed(left[left > 0].index)}.{skips}")
        if self.report:
            from mcr_tabular.report import write_report  # matplotlib is slow to import

            title, frame = scan.file.path.name, scan.sample.frame
            if len(frame) < scan.n_rows:
                title += f" (a sample of its {scan.n_rows:,} rows)"
            with catch_warnings():
                filterwarnings("ignore", EXTRAPOLATING)
                write_report(
                    self.report,
                    model,
                    frame,
                    title=title,
                    warnings=warnings(),
                    n_draws=self.drawing.count,
                    delta=self.drawing.delta,
                )
            typer.echo(f"Report: {self.report}")
        typer.echo(model.summary())
        if self.drawing.count:
            self.drawing.echo(model, scan, self.path, draws)

    def _write_fills(
        self, model: TableImputer, to: Destination, writer: TableWriter | FolderWriter
    ) -> tuple[int, pd.Series, pd.Series]:
        """Return the number of filled rows, and of each column's fills and extrapolated fills."""
        names, is_whole = _filled_columns(model, to.scan), to.scan.is_whole

        def compute(frame: pd.DataFrame, part: int) -> Results:
            added = self._uncertainty(model, frame, frame[names].isna()) if self.intervals else []
            return [model.extrapolated(frame)[names], model.transform(frame), *added]

        def write(part: Table, results: Results) -> tuple[int, list[int], list[int]]:
            flags, filled, *added = results
            fills = part.frame.isna() & filled.notna()
            if self.mark:
                # The header is written before the later parts are seen.
                doubtful = flags.loc[:, flags.any()] if is_whole else flags
                added[:0] = fills[names].add_suffix("_filled"), doubtful.add_suffix("_extrapolated")
            writer.write(part, pd.concat([filled, *added], axis=1))
            return int(fills.any(axis=1).sum()), fills.sum().tolist(), flags.sum().tolist()

        group = model.model_.groups.name_in(to.scan.last.frame)
        counts = to.each_part(
            "Filling", compute, write, group if model.model_.uses_groups else None
        )
        rows, cells, outside = (np.sum(own, axis=0) for own in zip(*counts, strict=True))
        return rows, pd.Series(cells, to.scan.gaps.index), pd.Series(outside, names, int)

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
    modelled = set(model.schema_.match(scan.last.frame))
    return [name for name, count in scan.gaps.items() if count and name in modelled]
