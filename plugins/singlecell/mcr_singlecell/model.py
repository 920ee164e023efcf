"""One target's fitted model: how its cells are read, and the stack that fills them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from mcr_core import ErrorModel, MCRError, Report, Stack, progress_bar, score_rows, stored
from mcr_singlecell import panels
from mcr_singlecell.data.cells import MatchedCells
from mcr_singlecell.data.design import Design
from mcr_singlecell.data.scales import CONTINUOUS, bounds, scored
from mcr_singlecell.data.writing import Output, check_room
from mcr_singlecell.imputation import EMBEDDING, Imputation
from mcr_singlecell.method import CellMethod, EncodedCells, HeldOutValues
from mcr_singlecell.reader import CellReader, recorded
from mcr_singlecell.view import CellView, HeldOutCells

#: With fewer held-out cells, no error is stated.
MIN_HELD_OUT = 3
#: What the summary says an error is of. On any other scale it is of log1p counts.
SCORED_AS = {"atac": "open or closed peaks", CONTINUOUS: "the values themselves"}
NO_HELD_OUT = (
    "This model kept too few held-out cells to tell its errors, so it gives no intervals or draws. "
    "To get them, refit it, with more paired cells if there were few."
)


@stored("singlecell-target-model")
@dataclass(frozen=True)
class TargetModel:
    """What a `CellImputer` keeps for each target. The stack's one model is the fitted method."""

    reader: CellReader
    stack: Stack[EncodedCells]
    report: Report
    seed: int  #: of the draws, unless the user gives another

    @classmethod
    def of(
        cls,
        method: CellMethod,
        held_out: HeldOutValues,
        cells: MatchedCells,
        design: Design,
        settings: Mapping[str, object],
        rng: np.random.Generator,
    ) -> "TargetModel":
        """From a method that was fitted to these cells, and the values that it held out."""
        scale = cells.checked_target().scale
        average = _average_target(cells)
        metadata = method.metadata()
        report = without_errors(method.report, len(average))
        kept = None
        if len(held_out.truth) >= MIN_HELD_OUT:
            held_out = HeldOutValues(held_out.truth, held_out.fills.clip(*bounds(scale)))
            kept = HeldOutCells.of(held_out, scale)
            report, rmse, standard_error = score_rows(report, *held_out, average)
            metadata["rmse"] = rmse
            metadata["rmse_standard_error"] = standard_error
            metadata["n_held_out"] = len(held_out.truth)
        reader = CellReader.of(cells, design, recorded(settings) | metadata)
        stack = stack_of(method, CellView(scale, average, kept))
        return cls(reader, stack, report, seed=int(rng.integers(2**31)))

    @property
    def settings(self) -> dict[str, Any]:
        """What a result records in `uns`."""
        return self.reader.settings

    @property
    def target_name(self) -> str:
        return self.reader.target.name

    @property
    def method(self) -> CellMethod:
        return cast(CellMethod, self.stack.models["method"])

    def summary(self) -> str:
        if self.stack.errors is None:
            return "\n".join([f"Expected error: unknown. {NO_HELD_OUT}", *self.report.methods()])
        settings = self.settings
        unit = SCORED_AS.get(self.reader.target.scale, "log1p counts")
        figure = f"{settings['rmse']:.4g} (+/- {settings['rmse_standard_error']:.2g})"
        return self.report.summary(
            baseline="each feature's mean",
            source=f"{settings['n_held_out']:,} paired cells that were held out",
            details=[f"RMSE of {self.target_name}, as {unit}: {figure}."],
        )

    def check_errors(self) -> None:
        """Refuse limits and draws now, if they would fail once the cells had been read."""
        if self.stack.errors is None:
            raise MCRError(NO_HELD_OUT)

    def with_new_batches(self, cells: MatchedCells) -> "TargetModel":
        """As `CellMethod.with_new_batches`."""
        method = self.method.with_new_batches(self.reader.aligned(cells), cells)
        return replace(self, stack=replace(self.stack, models={"method": method}))

    def predict(
        self,
        cells: MatchedCells,
        progress: bool,
        features: Sequence[str] | None = None,
        output: Output | None = None,
        copies: int | None = None,
    ) -> Imputation:
        """Complete the cells' panels and `impute`, once it is sure that the result has room."""
        columns = self.reader.columns(features)
        check_room((len(cells.obs), len(columns)), output, cells.files, copies)
        cells.warn_of_empty()
        return self.impute(panels.complete(cells, self.reader.design.batch_key), columns, progress)

    def impute(self, cells: MatchedCells, columns: np.ndarray, progress: bool) -> Imputation:
        """Read and encode the cells. Their values are worked out when the result is asked for."""
        sources = self.reader.aligned(cells)
        frame = self.reader.frame(cells, columns)
        with progress_bar(None, progress) as show:
            show(0, f"Reading {frame.n_obs:,} cells")
            embedding, codes = self.method.encode(sources, cells.obs)
        frame.obsm[EMBEDDING] = embedding.astype(np.float32)
        return Imputation(self.stack, self.reader.target, cells, codes, columns, frame, progress)


def stack_of(method: CellMethod, view: CellView) -> Stack[EncodedCells]:
    """A stack in which the method has all the weight."""
    errors = None if view.held_out is None else ErrorModel(view.held_out)
    return Stack(view, {"method": method}, np.ones((1, 1)), errors)


def without_errors(report: Report, n_features: int) -> Report:
    """A method's report, without the errors of its codes, which say little to the user."""
    unknown = np.full(n_features, np.nan)
    return replace(
        report,
        errors=unknown,
        standard_errors=unknown,
        baseline_errors=unknown,
        relative_error=np.nan,
        relative_standard_error=np.nan,
    )


def _average_target(cells: MatchedCells) -> np.ndarray:
    """Each feature's mean on the scored scale, over the cells whose target may be used."""
    target = cells.checked_target()
    total = sum(
        cells.known[start : start + chunk.shape[0]] @ scored(chunk, target.scale)
        for start, chunk in target.chunks()
    )
    return np.asarray(total / cells.known.sum(), np.float32)
