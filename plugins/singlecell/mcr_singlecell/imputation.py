"""The target of some cells: its best guess, errors, limits and draws, a chunk at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np
from anndata import AnnData, read_h5ad

from mcr_core import Filled, Stack, draw_seed, progress_bar
from mcr_singlecell.data.assays import Assay
from mcr_singlecell.data.blocks import BLOCK_CELLS
from mcr_singlecell.data.cells import MatchedCells
from mcr_singlecell.data.features import match_features
from mcr_singlecell.data.modality import CHUNK_VALUES
from mcr_singlecell.data.scales import CONTINUOUS, is_counted, unscored
from mcr_singlecell.data.writing import Output, write
from mcr_singlecell.method import EncodedCells, Encoding
from mcr_singlecell.view import CellView

#: The key of the cells' embedding in `obsm`.
EMBEDDING = "X_mcr"


def drawn_together(n_features: int, *, working_copies: int = 10) -> int:
    """How many cells share a random stream, which is seeded by the position of the first.

    Their limits or draws take about `working_copies` times the memory of their values.
    """
    return int(np.clip(CHUNK_VALUES // working_copies // n_features, 1, BLOCK_CELLS))


@dataclass(frozen=True)
class Imputation:
    """A result whose values are not worked out until they have somewhere to go."""

    stack: Stack[EncodedCells]
    target: Assay
    cells: MatchedCells
    encoding: Encoding
    study_shares: np.ndarray  #: as in `EncodedCells`
    columns: np.ndarray  #: the features that were asked for
    frame: AnnData  #: everything but X
    progress: bool
    first: int = 0  #: the first cell's position, if these are a block of more

    def scored(self, rows: slice | np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The best guesses for some cells and features, on the scored scale."""
        piece = self._piece(rows, columns)
        return self.stack.fill(piece).values.reshape(piece.shape)

    def chunks(self) -> Iterator[tuple[slice, np.ndarray]]:
        """The best guesses in the units of a result: each chunk's rows, and its values."""
        for rows in self._slices(max(CHUNK_VALUES // len(self.target.features), 1)):
            yield rows, unscored(self.scored(rows, self.columns), self.target.scale)

    def result(self, output: Output | None) -> AnnData:
        """The best guesses: in memory, or backed by a new h5ad file."""
        if output is not None:
            write(output, self.frame, {"": self.chunks()})
            return read_h5ad(output, backed="r")
        [result] = self._blanks(1)
        for rows, chunk in self.chunks():
            result.X[rows] = chunk
        return result

    def errors(self, log1p: bool) -> list[AnnData]:
        """The one result of `CellImputer.predict_error`."""
        [result] = self._blanks(1)
        for rows, filled in self.filled_with_neighbours():
            errors = self.stack.root_mean_squares(filled)
            if is_counted(self.target.scale) and not log1p:
                # Up to an error of 1 this is the RMSE of a log-normal count. Beyond, that would
                # be decided by a tail that real counts do not have.
                errors = np.exp(filled.values) * np.expm1(errors)
            result.X[rows] = errors.reshape(filled.data.shape)
        self._restore_measured([result], keep_values=False)
        return [result]

    def limits(self, coverage: float) -> list[AnnData]:
        """The lower and the upper limits."""
        results = self._blanks(2)
        for rows, filled in self.filled_with_neighbours():
            for result, limits in zip(results, self.stack.limits(filled, coverage), strict=True):
                result.X[rows] = unscored(limits.reshape(filled.data.shape), self.target.scale)
        self._restore_measured(results)
        return results

    def draws(self, n_draws: int, seed: int) -> list[AnnData]:
        results = self._blanks(n_draws)
        shared = np.random.default_rng(seed)
        seeds = [draw_seed(shared) for _ in results]
        for rows, filled in self.filled_with_neighbours():
            rng = np.random.default_rng([seed, self.first + rows.start])
            # One at a time, to bound the memory.
            for result, shared_seed in zip(results, seeds, strict=True):
                draw = self.stack.draws(filled, [shared_seed], rng).reshape(filled.data.shape)
                result.X[rows] = unscored(draw, self.target.scale)
        self._restore_measured(results)
        if self.target.scale != CONTINUOUS:
            for result in results:
                np.rint(result.X, out=result.X)  # undoes the rounding error of expm1
        return results

    def filled_with_neighbours(self) -> Iterator[tuple[slice, Filled[EncodedCells]]]:
        """Each chunk's rows, and its fills with all that the model of errors needs."""
        held_out = cast(CellView, self.stack.view).held_out
        for rows in self._slices(drawn_together(len(self.target.features))):
            piece = self._piece(rows, self.columns)
            if held_out is not None:
                neighbours = held_out.neighbours(self.scored(rows, held_out.markers))
                piece = replace(piece, neighbours=neighbours)
            yield rows, self.stack.fill(piece)

    def _piece(self, rows: slice | np.ndarray, columns: np.ndarray) -> EncodedCells:
        is_empty = ~self.cells.measured[rows]
        remoteness = self.encoding.remoteness
        return EncodedCells(
            self.encoding.codes[rows],
            columns,
            is_empty,
            self._panel_guesses(rows, columns),
            remoteness=None if remoteness is None else remoteness[rows],
            study_shares=self.study_shares[rows],
        )

    def _panel_guesses(self, rows: slice | np.ndarray, columns: np.ndarray) -> np.ndarray | None:
        """For the features that a paired cell's panel lacks; NaN elsewhere."""
        panel = self.cells.target.panel if self.cells.target else None
        if panel is None or panel.guesses is None:
            return None
        partners = self.cells.partners[rows]
        measured_columns = self._measured_columns[columns]
        block = np.ix_(partners, measured_columns)
        is_gap = panel.gaps[block] & np.outer(partners >= 0, measured_columns >= 0)
        return np.where(is_gap, panel.guesses[block], np.nan)

    def _restore_measured(self, results: list[AnnData], keep_values: bool = True) -> None:
        """What was measured is certain. It is its own draw and its own limits, or else gets 0."""
        target = self.cells.target
        if target is None:
            return
        rows = np.flatnonzero(self.cells.partners >= 0)
        partners = self.cells.partners[rows]
        is_measured = self._measured_columns[self.columns] >= 0
        measured_columns = self._measured_columns[self.columns][is_measured]
        values = target.take(partners)[:, measured_columns].toarray()
        if self.target.scale == "atac":
            values = np.sign(values)
        is_gap = target.panel.gaps[np.ix_(partners, measured_columns)] if target.panel else False
        block = np.ix_(rows, is_measured)
        for result in results:
            result.X[block] = np.where(is_gap, result.X[block], values if keep_values else 0)

    @cached_property
    def _measured_columns(self) -> np.ndarray:
        """Each of the model's features among those of the measured target; -1 if it is absent."""
        assert self.cells.target
        return match_features(self.target.var, self.cells.target.var)

    def _blanks(self, count: int) -> list[AnnData]:
        blanks = [self.frame.copy() for _ in range(count)]
        for blank in blanks:
            blank.X = np.empty(blank.shape, np.float32)
        return blanks

    def _slices(self, size: int) -> Iterator[slice]:
        with progress_bar(self.frame.n_obs, self.progress) as show:
            for start in range(0, self.frame.n_obs, size):
                show(start, f"Imputing {self.target.name}")
                yield slice(start, start + size)
