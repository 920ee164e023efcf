"""One target's fitted model: how its cells are read, and the stack that fills them."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np
import pandas as pd
from anndata import AnnData

from mcr_core import (
    ErrorModel,
    Imputer,
    MCRError,
    MCRWarning,
    Report,
    Stack,
    progress_bar,
    score_rows,
    stored,
)
from mcr_singlecell import panels
from mcr_singlecell.data.cells import MatchedCells
from mcr_singlecell.data.design import Design, batches_of
from mcr_singlecell.data.features import as_var, match_features
from mcr_singlecell.data.modality import Modality
from mcr_singlecell.data.naming import as_list
from mcr_singlecell.data.scales import CONTINUOUS, bounds, is_counted, scored
from mcr_singlecell.data.writing import Output, check_room
from mcr_singlecell.imputation import EMBEDDING, Imputation
from mcr_singlecell.method import CellMethod, EncodedCells, Encoding, HeldOutValues
from mcr_singlecell.reader import CellReader, recorded
from mcr_singlecell.shift import CellShift, find_study_shares, root_mean_square
from mcr_singlecell.studies import SourceProfiles
from mcr_singlecell.view import CellView, HeldOutCells

#: With fewer held-out cells, no error is stated.
MIN_HELD_OUT = 3
#: Fewer cells to impute are not compared with the paired ones as a whole.
MIN_COMPARED = 10
#: Their error is stated from a sample of at most this many cells, and about this many values.
SAMPLED_CELLS = 1000
SAMPLED_VALUES = 200_000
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
    measured: Report  #: on the held-out cells
    seed: int  #: of the draws, unless the user gives another
    profiles: list[SourceProfiles | None] = field(default_factory=list)  #: one for each source
    #: The pseudonyms of the batches that have enough paired cells to show their own levels.
    paired_batches: list[str] = field(default_factory=list)
    #: Of the cells in hand, if they are unlike the paired ones. At first, those of the fit.
    shift: CellShift | None = None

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
        average, largest = _seen_in_target(cells)
        metadata = method.metadata()
        report = without_errors(method.report, len(average))
        kept = None
        if len(held_out.truth) >= MIN_HELD_OUT:
            lowest, highest = bounds(scale)
            fills = held_out.fills.clip(lowest, highest if largest is None else largest)
            held_out = held_out._replace(fills=fills)
            kept = HeldOutCells.of(held_out, scale)
            report, rmse, standard_error = score_rows(report, held_out.truth, fills, average)
            metadata["rmse"] = rmse
            metadata["rmse_standard_error"] = standard_error
            metadata["n_held_out"] = len(held_out.truth)
        reader = CellReader.of(cells, design, recorded(settings) | metadata)
        stack = stack_of(method, CellView(scale, average, kept, largest))
        profiles = [_paired_profiles(source, cells) for source in cells.sources]
        seed = int(rng.integers(2**31))
        model = cls(reader, stack, report, seed, profiles, _paired_batches(cells, design))
        return model.for_cells(cells)

    @property
    def settings(self) -> dict[str, Any]:
        """What a result records in `uns`."""
        settings = self.reader.settings
        if self.shift is None:
            return settings
        factor = self.shift.rmse / max(settings["rmse"], 1e-300)
        return settings | {
            "rmse": self.shift.rmse,
            "rmse_standard_error": settings["rmse_standard_error"] * factor,
            "usual_rmse": root_mean_square(self.shift.usual_errors),
            "rmse_is_lower_limit": self.shift.is_lower_limit,
        }

    @property
    def report(self) -> Report:
        """With the errors to expect in the cells in hand."""
        if self.shift is None:
            return replace(self.measured, shift=None)
        return self.shift.restated(self.measured)

    @property
    def target_name(self) -> str:
        return self.reader.target.name

    @property
    def method(self) -> CellMethod:
        return cast(CellMethod, self.stack.models["method"])

    def summary(self, of_fit: bool = True) -> str:
        """Of the cells in hand. Only those `of_fit` were what the validation resembled."""
        if self.stack.errors is None:
            return "\n".join([f"Expected error: unknown. {NO_HELD_OUT}", *self.report.methods()])
        settings = self.settings
        figure = f"{settings['rmse']:.4g} (+/- {settings['rmse_standard_error']:.2g})"
        details = [f"RMSE of {self.target_name}, as {self._unit}: {figure}."]
        source = f"{settings['n_held_out']:,} paired cells that were held out"
        report = self.report if of_fit else replace(self.report, shift=None, ways=[])
        if self.shift:
            if report.shift is None:
                details.append(self.shift.line(self.target_name, self._unit))
            caveat = self.shift.caveat(self.reader.target)
            report = replace(report, caveat=caveat)
        return report.summary("each feature's mean", source, details)

    def check_errors(self) -> None:
        """Refuse limits and draws now, if they would fail once the cells had been read."""
        if self.stack.errors is None:
            raise MCRError(NO_HELD_OUT)

    def with_new_batches(self, cells: MatchedCells) -> "TargetModel":
        """As `CellMethod.with_new_batches`."""
        method = self.method.with_new_batches(self.reader.aligned(cells), cells)
        return replace(self, stack=replace(self.stack, models={"method": method}))

    def for_cells(self, cells: MatchedCells) -> "TargetModel":
        """A copy that states the errors of those of these cells that lack the target."""
        unshifted = replace(self, shift=None)
        rows = np.random.default_rng(0).permutation(cells.unpaired)
        if self.stack.errors is None or not self.profiles or len(rows) < MIN_COMPARED:
            return unshifted
        batches = batches_of(cells.obs, self.reader.design.batch_key)
        untested = rows[~pd.Index(batches[rows]).isin(self.paired_batches)]
        sources = self.reader.aligned(cells)
        shares = find_study_shares(self.profiles, sources, cells, batches, untested)
        columns = self.reader.columns(None)
        rows = rows[: np.clip(SAMPLED_VALUES // len(columns), 5 * MIN_COMPARED, SAMPLED_CELLS)]
        sample = unshifted.impute(cells.sources_of(rows), columns, progress=False)
        study_shares = np.array([shares.get(batch, 0.0) for batch in batches[rows]])
        sample = replace(sample, study_shares=study_shares)
        return replace(self, shift=CellShift.of(sample, shares, self.measured))

    def applied_to(self, cells: MatchedCells) -> "TargetModel":
        """As `for_cells`, with a warning if their error is well above the usual one."""
        model = self.for_cells(cells)
        shift = model.shift
        if shift and shift.is_large:
            lines = shift.line(self.target_name, self._unit), shift.caveat(self.reader.target)
            warnings.warn(" ".join(lines).strip(), MCRWarning, stacklevel=4)
        return model

    def frame(self, cells: MatchedCells, columns: np.ndarray) -> AnnData:
        """A result, without its values and its embedding."""
        return self.reader.frame(cells, columns, self.settings)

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
        cells = panels.complete(cells, self.reader.design.batch_key)
        return self.applied_to(cells).impute(cells, columns, progress)

    def impute(
        self,
        cells: MatchedCells,
        columns: np.ndarray,
        progress: bool,
        encoding: Encoding | None = None,
    ) -> Imputation:
        """Read and encode the cells, unless their `encoding` is given.

        Their values are worked out when the result is asked for.
        """
        encoding = encoding or self.encode(cells, progress)
        frame = self.frame(cells, columns)
        frame.obsm[EMBEDDING] = encoding.embedding.astype(np.float32)
        self.add_labels(frame, encoding)
        shares = self.study_shares(cells)
        target = self.reader.target
        return Imputation(self.stack, target, cells, encoding, shares, columns, frame, progress)

    def encode(self, cells: MatchedCells, progress: bool) -> Encoding:
        sources = self.reader.aligned(cells)
        with progress_bar(None, progress) as show:
            show(0, f"Reading {len(cells.obs):,} cells")
            return self.method.encode(sources, cells.obs)

    def encode_for_blocks(self, cells: MatchedCells, progress: bool) -> Encoding | None:
        """That of all the cells, if a cell's values depend on other cells. Here they do not."""
        return None

    def add_labels(self, frame: AnnData, encoding: Encoding) -> None:
        """Give a result the labels that the model carries over. This one carries none."""

    def study_shares(self, cells: MatchedCells) -> np.ndarray:
        """As in `EncodedCells`."""
        by_batch = self.shift.study_shares if self.shift else {}
        batches = batches_of(cells.obs, self.reader.design.batch_key)
        return np.array([by_batch.get(batch, 0.0) for batch in batches])

    @property
    def _unit(self) -> str:
        return SCORED_AS.get(self.reader.target.scale, "log1p counts")


def with_features(models: list[TargetModel], features: Sequence[str] | None) -> list[TargetModel]:
    """The same models, with those first whose targets have most of these features."""
    if features is None:
        return models
    wanted = as_var(as_list(features))
    return sorted(models, key=lambda one: np.sum(match_features(wanted, one.reader.target.var) < 0))


def summarise(models: Sequence[TargetModel], of_fit: bool = True) -> str:
    """Each model's summary, under its target's name if there are several."""
    if len(models) == 1:
        return models[0].summary(of_fit)
    return "\n\n".join(f"== {model.target_name}\n{model.summary(of_fit)}" for model in models)


def stack_of(method: Imputer, view: CellView) -> Stack[EncodedCells]:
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


def _seen_in_target(cells: MatchedCells) -> tuple[np.ndarray, np.ndarray | None]:
    """Each feature's mean and, for counts, its largest value, on the scored scale.

    They are of the cells whose target may be used.
    """
    target = cells.checked_target()
    total = np.zeros(len(target.var))
    largest = np.zeros(len(target.var), np.float32)
    for start, chunk in target.chunks():
        values = scored(chunk, target.scale)[cells.known[start : start + chunk.shape[0]]]
        total += values.sum(axis=0, dtype=float)
        np.maximum.at(largest, values.indices, values.data)
    average = np.asarray(total / cells.known.sum(), np.float32)
    return average, largest if is_counted(target.scale) else None


def _paired_batches(cells: MatchedCells, design: Design) -> list[str]:
    if design.batch_key is None:
        return []
    batches, sizes = np.unique(
        batches_of(cells.obs, design.batch_key)[cells.paired], return_counts=True
    )
    return batches[sizes >= MIN_COMPARED].tolist()


def _paired_profiles(source: Modality, cells: MatchedCells) -> SourceProfiles | None:
    """None for continuous values, which no protocol multiplies."""
    if source.scale == CONTINUOUS:
        return None
    paired = source.cells.get_indexer(cells.obs.index[cells.paired])
    rows = np.random.default_rng(0).permutation(paired[paired >= 0])[:SAMPLED_CELLS]
    return SourceProfiles.fit(source.take(rows), source.kind)
