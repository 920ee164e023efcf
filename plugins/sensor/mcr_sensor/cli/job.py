"""What `mcr sensor` does for every kind of file."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import typer
from pandas.api.types import is_float_dtype

from mcr_core import Job, MCRError, OutputClaim, ReportPage, Shift, atomic_path, draw_paths, listed
from mcr_core.options import JobFlags
from mcr_sensor.cli.columns import AddedColumns
from mcr_sensor.data.timeline import Timeline
from mcr_sensor.fusion import SensorFusion
from mcr_sensor.summary import new_error_table
from mcr_tabular.files import TableFile
from mcr_tabular.options import ReadingFlags
from mcr_tabular.schema import Declared, as_names, without_code_warnings

PICTURES = (".png", ".pdf", ".svg")


@dataclass(frozen=True)
class SensorRequest:
    """What was asked for, beyond the shared flags and the model's settings."""

    output: Path
    reading: ReadingFlags
    added: AddedColumns
    restore_rows: bool
    plot: Path | None
    replace_suspects: bool = False
    totals: Path | None = None
    period: str = "D"

    def __post_init__(self) -> None:
        if self.totals and self.totals.suffix.lower() != ".csv":
            raise MCRError(f"--totals takes a name that ends in .csv, not {self.totals}.")
        if self.plot and self.plot.suffix.lower() not in PICTURES:
            raise MCRError(f"--plot takes a name that ends in {listed(PICTURES)}, not {self.plot}.")


class SensorJob(Job[SensorFusion]):
    """The base of the jobs for a table in memory, an HDF5 file and a folder of Parquet."""

    subject = "sensors"
    command = "`mcr sensor`"

    def __init__(
        self, model: SensorFusion, data: Path, flags: JobFlags, request: SensorRequest
    ) -> None:
        super().__init__(model, data, flags)
        self.request = request
        self.output = request.output
        self.draws = draw_paths(request.output, flags.draws)
        # These two settings also apply to a saved model.
        self.leave = as_names(model.leave)
        self.max_gap = model.max_gap
        #: With a saved model, `write` adds the `Prediction.tally` of each part of the data.
        self.tallies: list[np.ndarray] = []
        self.units: dict[str, str] = {}  #: of the channels, as far as the file gives them
        self.totals: pd.DataFrame | None = None

    def claim(self, claim: OutputClaim) -> None:
        claim.add_result(self.output, self.flags.draws, self.data)

    def other_outputs(self) -> list[Path | None]:
        return [*super().other_outputs(), self.request.plot, self.request.totals]

    def read(self) -> None:
        """Set `labels`, the columns of times and groups, and `file`, with the reading options."""
        model = self.model
        if self.max_gap is not None:
            model.set_params(max_gap=self.max_gap)
        self.labels = [str(name) for name in Timeline.of(model.time, model.groups, None).columns]
        declared = Declared.of(model.kinds, model.not_na)
        if self.flags.model and not model.pivot_:
            declared = model.schema_.as_declared(declared.not_na)
        saved_codes = getattr(model, "gap_codes_", ())  # A model from Python has none.
        left = [*self.labels, *as_names(model.pivot), *as_names(model.leave), *self.leave]
        self.file = TableFile(
            self.data,
            **self.request.reading.file_settings(),
            left_columns=left,
            declared=declared,
            saved_na=saved_codes,
        )
        model.gap_codes_ = [*saved_codes, *self.file.na]

    def fit_to(self, frame: pd.DataFrame) -> SensorFusion:
        """Fit the model, and have it remember the codes for gaps."""
        model = self.model
        typer.echo(f"Learning from {len(frame):,} rows...", err=True)
        with without_code_warnings():
            model.fit(frame)
        if not model.pivot_:  # The schema of a long table describes other columns than the file's.
            model.gap_codes_ = self.file.codes.for_new_data(model.schema_, frame)
        return model

    def fill(self, frame: pd.DataFrame, places: slice = slice(None)) -> pd.DataFrame:
        """As the model's `transform`. For a saved one, it tallies the errors in these rows."""
        prediction = self.model._predicted(frame)
        self.model._warn_of_absent_rows(frame)
        if self.flags.model:
            self.tallies.append(prediction.tally(places))
        return prediction.encoded.filled_frame(prediction.best())

    def without_suspects(self, frame: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame | None]:
        """With --replace-suspects, the frame with gaps in their place, and what `check` found."""
        if not self.request.replace_suspects:
            return frame, None
        suspects = self.model.check(frame)
        frame = frame.copy()
        for name in suspects.columns[suspects.notna().any()]:
            column = frame[name] if is_float_dtype(frame[name]) else frame[name].convert_dtypes()
            frame[name] = column.mask(suspects[name].notna())
        return frame, suspects

    def summary_of_saved_model(self) -> str:
        errors = self._channel_errors()
        if not errors["gaps"].any():
            return "These data have no gaps to fill, and so no error to state."
        n_gaps, _, n_unreached = np.sum(self.tallies, axis=(0, 2))
        lines = new_error_table(errors[errors["gaps"] > 0])
        lines += Shift.lower_limit(n_unreached / n_gaps)
        return "\n".join([*lines, *self.model.report_.methods()])

    def finish(
        self, n_filled: int, shown: pd.DataFrame, left: pd.Series | None = None
    ) -> list[str]:
        """Write any plot, and return what `write` must.

        `shown` has the rows that figures show, and `left` counts each column's unfilled gaps.
        """
        self.shown = shown
        lines = [f"Filled {n_filled:,} readings: {self.output}"]
        if self.draws:
            lines.append(f"Draws: {listed(self.draws, 2)}")
        if self.request.totals:
            self.totals = self.model.totals(shown, self.request.period, self.flags.coverage)
            _write_totals(self.totals, self.request.totals)
            lines.append(f"Totals: {self.request.totals}")
        if self.request.plot:
            from mcr_sensor.plots import overview  # matplotlib is slow to import.

            with atomic_path(self.request.plot) as scratch:
                overview(self.model, shown, self.flags.coverage).savefig(scratch)
            lines.append(f"Plot: {self.request.plot}")
        if left is not None and left.any():
            lines.append(f"Left {left.sum():,} gaps in {listed(left[left > 0].index)}.")
        return lines

    def describe(self, page: ReportPage) -> None:
        from mcr_sensor.cli.page import describe_recording  # matplotlib is slow to import.

        describe_recording(
            page, self.model, self.shown, self.flags.coverage, self.units, self.totals
        )

    def _channel_errors(self) -> pd.DataFrame:
        """From the tallies: each channel's `gaps` and `error`, beside the `fitted` error."""
        model = self.model
        fitted = model.errors_["error"]
        n_gaps, squares, _ = sum(self.tallies, np.zeros((3, len(model.scale_))))
        errors = model.kinds_.decoded_errors(np.sqrt(squares / n_gaps.clip(1)) * model.scale_)
        return pd.DataFrame({"gaps": n_gaps[: len(fitted)], "error": errors, "fitted": fitted})


def _write_totals(totals: pd.DataFrame, path: Path) -> None:
    table = totals.reset_index()
    for name in table.select_dtypes(["object", "string", "category"]):
        # A spreadsheet would run a name that starts like a formula.
        table[name] = table[name].astype(str).str.replace(r"^(?=[=+\-@\t\r])", "'", regex=True)
    with atomic_path(path) as scratch:
        table.to_csv(scratch, index=False, float_format="%.10g")
