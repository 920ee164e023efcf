"""The task for a table. It hands a wide one over to `WideTask`."""

from dataclasses import replace
from typing import Self

import numpy as np

from mcr_core import (
    ArrayImputer,
    ArrayTask,
    BlendSettings,
    Candidate,
    Dataset,
    Imputer,
    MatrixInput,
    MatrixTask,
    create,
)
from mcr_tabular.factors.dataset import TableDataset
from mcr_tabular.large.rest import OtherRows, enlarged, left_out
from mcr_tabular.sharing.dataset import without_rare_cells
from mcr_tabular.tasks.shared import TabularTask
from mcr_tabular.tasks.wide import WideTask
from mcr_tabular.wide.shape import WIDE, is_wide

#: In a large table, filling with one more model takes longer than the fit, so it must earn more.
LARGE_MIN_SHARE = 0.2
#: A network earns weight in blocks of at least this many columns, and hardly ever elsewhere.
NETWORK_BLOCK_WIDTH = 10
#: With fewer rows, loading torch and training it would take longer than all other candidates.
NETWORK_ROWS = 5000


class TableTask(TabularTask, MatrixTask):
    """The core's task for a matrix, with detection limits and the rows beyond a sample."""

    #: The fold's training data with rows from beyond the sample, for the scalable candidates.
    larger: Dataset | None = None

    @classmethod
    def prepare(
        cls, matrix: MatrixInput, imputer: ArrayImputer | None, rng: np.random.Generator
    ) -> Dataset:
        if imputer is None:
            return _prepare(matrix, False, rng)
        wide = WIDE in imputer.domains and is_wide(matrix.values, matrix.one_hot)
        data = _prepare(matrix, wide, rng)
        rest = left_out(matrix, data) if imputer.scalable else None
        larger = enlarged(data, rest) if rest else None
        return larger or data

    @classmethod
    def from_matrix(
        cls, matrix: MatrixInput, settings: BlendSettings, rng: np.random.Generator
    ) -> ArrayTask:
        if not settings.keep_rows:
            matrix = without_rare_cells(matrix)
        data = _prepare(matrix, _takes_as_wide(matrix, settings), rng)
        task = cls.from_dataset(data, settings, rng)
        rest = left_out(matrix, data)
        if rest and isinstance(task, TableTask):
            task.enlarge(rest)
        return task

    @classmethod
    def from_dataset(
        cls, data: Dataset, settings: BlendSettings, rng: np.random.Generator
    ) -> ArrayTask:
        if data.wide:
            return WideTask(data, replace(settings, domain=WIDE), rng)
        return cls(data, settings, rng)

    def blocks_to_match(self, data: Dataset, settings: BlendSettings) -> list[np.ndarray]:
        """Some rows differ by nature: those below a detection limit, whose model allows for it, and
        those that skip a question, which stay empty.
        """
        differs = np.isin(np.arange(data.values.shape[1]), settings.options.get("skipped", []))
        if self.censored:
            differs |= self.censored.columns
        return [block for block in data.gaps.blocks if not differs[block].all()]

    def reason_for_no_network(self) -> str:
        """Beside the default candidates it seldom earns weight, and torch is slow to load."""
        if not (self.settings.is_default and self.settings.keep_rows):
            return super().reason_for_no_network()
        if self.larger:
            return "it would learn from the sample alone"
        gaps = self.data.gaps
        is_number = ~self.data.is_level
        is_wide_block = [is_number[block].sum() >= NETWORK_BLOCK_WIDTH for block in gaps.blocks]
        if gaps.shares @ is_wide_block < 0.5:
            return "most gaps are in no wide block"
        if len(self.data.values) < NETWORK_ROWS:
            return "too few rows"
        return super().reason_for_no_network()

    def enlarge(self, rest: OtherRows) -> None:
        """Let the scalable candidates learn from the other rows too.

        With several folds, known values are so scarce that the sample holds them all. A splitter
        may hold out the future, which the other rows would give away.
        """
        candidates = self.settings.named_candidates() | self.settings.networks
        has_one_fold = self.n_near_folds == 1 and isinstance(self.cv, int)
        if has_one_fold and any(_is_scalable(candidate) for candidate in candidates.values()):
            self.larger = enlarged(self.training[0], rest, self.settings.seconds / self.FITS)
        if self.larger:
            self.min_share = LARGE_MIN_SHARE

    def training_data(self, candidate: Candidate, fold: int | None) -> Dataset:
        is_far = fold is not None and fold >= self.n_near_folds
        if self.larger and _is_scalable(candidate) and not is_far:
            return self.larger
        return super().training_data(candidate, fold)

    def refit(
        self, candidate: Candidate, model: Imputer | None, weights: np.ndarray
    ) -> Imputer | None:
        if model is not None and self.larger and _is_scalable(candidate):
            return model  # It has seen nearly all the rows.
        return super().refit(candidate, model, weights)

    def without_rows(self) -> Self:
        task = super().without_rows()
        task.extremes_by_half = [None, None]  # Outliers are filled from rows like them.
        return task


def _prepare(matrix: MatrixInput, wide: bool, rng: np.random.Generator) -> TableDataset:
    Dataset.check_width(matrix.values.shape[1], wide)
    return TableDataset.prepare(matrix.values, matrix.one_hot, matrix.groups, rng, wide)


def _takes_as_wide(matrix: MatrixInput, settings: BlendSettings) -> bool:
    """Whether the table goes to `WideTask`.

    A wide one does, unless the user has set up a network or named a candidate for long tables.
    """
    if settings.domain == WIDE:
        return True
    if not is_wide(matrix.values, matrix.one_hot):
        return False
    named = (create("imputer", entry) for entry in settings.candidates if entry != "default")
    all_suit = all(WIDE in getattr(imputer, "domains", ()) for imputer in named)
    return all_suit and (settings.screen_network or not settings.networks)


def _is_scalable(candidate: Candidate) -> bool:
    return isinstance(candidate.estimator, ArrayImputer) and candidate.estimator.scalable
