"""Fill a table file of any size, with a saved model or a new one."""

from collections.abc import Hashable
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any, cast
from warnings import catch_warnings, filterwarnings

import pandas as pd
import typer

from mcr_core import Job, MCRError, OutputClaim, ReportPage, Runner, counted, listed, scratch_folder
from mcr_core.options import JobFlags
from mcr_tabular.added_visits import add_visits
from mcr_tabular.cli.destination import Destination
from mcr_tabular.cli.drawing import DrawnTables
from mcr_tabular.cli.fills import FillCounts, FilledTable
from mcr_tabular.cli.flags import DrawFlags, StudyFlags
from mcr_tabular.cli.hints import time_hint
from mcr_tabular.cli.scan import TableScan
from mcr_tabular.files import GivenCodes, whole_table
from mcr_tabular.files.filling import as_arrow
from mcr_tabular.files.markers import DOUBTFUL
from mcr_tabular.files.reading import Sheet, TableFile
from mcr_tabular.files.writing import FolderWriter, check_output, is_folder
from mcr_tabular.imputer import TableImputer
from mcr_tabular.lazy import for_parts
from mcr_tabular.options import ReadingFlags
from mcr_tabular.schema import (
    CategoryColumn,
    Declared,
    NumberColumn,
    Schema,
    check_named,
    level_key,
    without_code_warnings,
)
from mcr_tabular.schema.decisions import flag
from mcr_tabular.study.reading import whole_groups
from mcr_tabular.support import EXTRAPOLATING, warn_of_extrapolation


class TableJob(Job[TableImputer]):
    """A run of `mcr impute` or `mcr apply`.

    `orders` has the levels of ordered categories.
    """

    subject = "a table"
    command = "`mcr impute`"

    def __init__(
        self,
        model: TableImputer,
        data: Path,
        output: Path,
        flags: JobFlags,
        reading: ReadingFlags,
        drawing: DrawFlags,
        mark: bool,
        study: StudyFlags | None = None,
        orders: dict[str, list[str]] | None = None,
    ) -> None:
        super().__init__(model, data, flags)
        self.output = output
        self.is_folder = is_folder(output, flags.on_cluster)
        self.reading = reading
        self.study = study or StudyFlags()
        self.group = cast(
            Hashable, whole_groups(self.study.group, model.formula, self.study.clusters)
        )
        self.orders = orders or {}
        self.fills = FilledTable(mark, flags.intervals, flags.coverage)
        self.draws = DrawnTables(
            output, flags.draws, drawing.long, drawing.scenario(), drawing.tipping_point
        )

    def claim(self, claim: OutputClaim) -> None:
        n_copies = self.draws.count
        if self.draws.long:
            check_output(self.draws.long, source=self.data)
            n_copies = 0
        if self.is_folder:
            FolderWriter(self.output).claim(claim, self.data, n_copies)
        else:
            check_output(self.output, source=self.data)
            claim.add_result(self.output, n_copies, self.data)

    def other_outputs(self) -> list[Path | None]:
        return [*super().other_outputs(), self.draws.long]

    def read(self) -> None:
        if self.flags.model:
            self._read_for_saved_model()
        else:
            self._read_for_fit()

    def runner(self) -> AbstractContextManager[Runner]:
        if not self.is_folder:
            return super().runner()
        file = self.scan.file
        files = file.parquet.files if file.is_parquet else [file.path]
        settings = self.reading, self.study, self.orders, self.fills, self.draws
        return self.resuming(self.output, files, settings)

    def fit(self) -> TableImputer:
        model = self.model
        scan = self.scan
        n_rows = scan.n_rows if self.group is None else scan.census.size
        typer.echo(f"Learning from {n_rows:,} rows...", err=True)
        with without_code_warnings():
            sample = replace(scan.sample, frame=_ordered(scan.sample.frame, self.orders))
            model.fit(sample, **self.study.fit_arguments())
        model.gap_codes_ = self.file.codes.for_new_data(model.schema_, sample.frame)
        model.gap_codes_ += self.file.markers.for_new_data()
        return model

    def write(self, runner: Runner) -> list[str]:
        destination = Destination(self.scan, runner, self.flags.on_cluster)
        if not self.needs_model:
            with destination.writer(self.output) as writer:
                for table in self.scan.parts:
                    writer.write(table, table.frame)
            return [self._no_gaps]
        self.draws.check_model(self.model)
        self.model.add_indicator = False  # A saved model may have it. For files there is --mark.
        if not self.scan.is_whole:
            n_jobs = 1 if self.flags.on_cluster else self.model.blend_.n_jobs
            self.model = for_parts(self.model, n_jobs)
        with catch_warnings(), destination.writer(self.output) as writer:
            filterwarnings("ignore", EXTRAPOLATING)  # It is said once, for all the parts.
            counts = self.fills.write(self.model, destination, writer)
            self.pooled = self.draws.write(self.model, destination)
        warn_of_extrapolation(counts.extrapolated)
        return self._account(counts)

    def summary_of_saved_model(self) -> str:
        frame = self.scan.sample.frame
        summary = self.model.summary(frame)
        if len(frame) < self.scan.n_rows:
            return f"The figures below are for a sample of {len(frame):,} rows.\n{summary}"
        return summary

    def describe(self, page: ReportPage) -> None:
        from mcr_tabular.report import describe_table  # matplotlib is slow to import.

        frame = self.scan.sample.frame
        if len(frame) < self.scan.n_rows:
            page.title += f" (a sample of its {self.scan.n_rows:,} rows)"
        with catch_warnings():
            filterwarnings("ignore", EXTRAPOLATING)
            describe_table(
                page, self.model, frame, self.draws.count, self.draws.scenario, self.pooled
            )

    def conclude(self) -> None:
        if self.draws.count:
            self.draws.echo_analysis(self.model, self.scan, self.pooled)
        is_series = (
            not self.flags.model and self.needs_model and self.model.model_.groups.time is None
        )
        hint = is_series and time_hint(self.model.schema_, self.scan)
        if hint:
            typer.echo(hint)

    def _read_for_fit(self) -> None:
        left = list(self.model.leave)
        declared = Declared.of(self.model.kinds, self.model.not_na)
        settings = self.reading.file_settings()
        self._scan(TableFile(self.data, **settings, left_columns=left, declared=declared))
        flags = self.flags
        self.needs_model = bool(flags.save or flags.draws or flags.report or self.scan.gaps.any())
        if not self.needs_model:
            Schema.infer(self.scan.sample.frame, left, declared)  # It warns of codes such as -200.

    def _read_for_saved_model(self) -> None:
        """In a few rows, a category can look like a number, and a float like an integer."""
        model = self.model
        if self.flags.draws or self.flags.report:
            model.blend_.check_rows("Draws" if self.flags.draws else "Reports")
        schema = model.schema_
        categories = [column for column in schema.columns if isinstance(column, CategoryColumn)]
        real_values = self.reading.settings().get("not_na", {})
        marker_levels = _marker_levels(categories, GivenCodes(self.reading.na or ()))
        file = TableFile(
            self.data,
            **self.reading.file_settings(),
            text_columns=[str(column.name) for column in categories if column.is_text],
            left_columns=[str(name) for name in schema.passed],
            declared=schema.as_declared(model.not_na or {}, real_values, marker_levels),
            saved_na=getattr(model, "gap_codes_", ()),  # A model from Python has none.
        )
        rules = replace(model.model_.rules, schema=schema.with_real_values(file.declared))
        model.model_ = replace(model.model_, rules=rules)
        self._scan(file)
        frame = self.scan.last.frame
        for column, name in zip(schema.columns, schema.match(frame), strict=True):
            is_float = isinstance(column, NumberColumn) and not column.whole
            if is_float and self.scan.gaps[name] and pd.api.types.is_integer_dtype(frame[name]):
                self.scan.parts.types[str(name)] = float

    def _scan(self, file: TableFile) -> None:
        scratch = self.resources.enter_context(scratch_folder(self.output.parent.resolve()))
        self.file = file
        if self.study.add_visits:
            file = self._with_added_visits(file, scratch)
        self.scan = TableScan(file, self.flags.fit.seed, scratch, self.group)
        if not self.is_folder:
            check_output(self.output, self.scan.last)
        self.draws.check_table(self.scan)
        self.fills.check_table(self.scan)

    def _with_added_visits(self, file: TableFile, scratch: Path) -> TableFile:
        """A file's own layout has no place for new rows, so the job goes on from a copy."""
        table = whole_table(file)
        frame = table.frame
        sheet = table.source if isinstance(table.source, Sheet) else None
        if sheet and sheet.grid.stored is not None:
            frame = as_arrow(sheet, frame).to_pandas()  # with the workbook's dates as dates
        complete = add_visits(_ordered(frame, self.orders), self.group, self.study.time)
        typer.echo(f"Added {counted(len(complete) - len(frame), 'row')} for missed visits.")
        kept: dict[str, Any] = {"left_columns": file.left_columns, "declared": file.declared}
        if sheet and sheet.grid.stored is None and sheet.grid.separator == ";":
            path = scratch / "visits.csv"
            complete.to_csv(path, sep=";", decimal=sheet.decimal, index=False)
            return TableFile(path, separator=";", decimal=sheet.decimal, **kept)
        complete.to_parquet(scratch / "visits.parquet")
        return TableFile(scratch / "visits.parquet", **kept)

    @property
    def _no_gaps(self) -> str:
        return f"{self.data} has no gaps, so {self.output} has the same values."

    def _account(self, counts: FillCounts) -> list[str]:
        lines = [self._no_gaps]
        if self.scan.gaps.any():
            cells = counted(counts.cells.sum(), "cell")
            columns = counted((counts.cells > 0).sum(), "column")
            rows = counted(counts.n_rows, "row")
            lines = [f"Filled {cells} in {columns} and {rows}: {self.output}"]
        left = self.scan.gaps - counts.cells
        if left.any():
            lines.append(f"Gaps left: {left.sum():,}, in {listed(left[left > 0].index)}.")
            if self.model.model_.rules.only_if:
                lines[-1] += " Skipped questions are among them."
        if self.draws.count:
            lines.append(f"Draws: {listed(self.draws.paths, 2)}")
        return lines


def _marker_levels(
    categories: list[CategoryColumn], codes: GivenCodes
) -> dict[Hashable, list[str]]:
    """Where the fit had a level such as NA, so have new files, unless --na now says otherwise."""
    return {
        column.name: list(
            DOUBTFUL.intersection(column.all_levels) - set(codes.words(str(column.name)))
        )
        for column in categories
    }


def _ordered(frame: pd.DataFrame, orders: dict[str, list[str]]) -> pd.DataFrame:
    """A copy in which these columns are ordered categories."""
    check_named(frame, orders, "to order")
    frame = frame.copy(deep=False)
    for name, levels in orders.items():
        places = {level_key(level): place for place, level in enumerate(levels)}
        values = frame[name].dropna().unique()
        unlisted = [value for value in values if level_key(value) not in places]
        if unlisted:
            raise MCRError(
                f"--ordered leaves out {listed(unlisted)}, of {name!r}. List every level, or pass "
                f"{flag('--na', name, unlisted[0])} for one that marks a gap."
            )
        ranked = sorted(values, key=lambda value: places[level_key(value)])
        frame[name] = pd.Categorical(frame[name], ranked, ordered=True)
    return frame
