"""The engine's task for a matrix: which cells share weights, and how a fill is scored."""

from abc import abstractmethod
from dataclasses import replace
from functools import cached_property

import numpy as np

from mcr_core.data.dataset import Dataset, Splitter
from mcr_core.imputers.base import ArrayImputer, fill_matrix
from mcr_core.imputers.penalised import PenalisedNetwork
from mcr_core.interfaces.imputer import Imputer
from mcr_core.matrix.base import ArrayTask, BlendSettings
from mcr_core.matrix.extremes import Extremes
from mcr_core.matrix.masking import FarFolds, MaskedRows, mask_cells, mask_patterns
from mcr_core.matrix.mosaic import Mosaic
from mcr_core.matrix.remoteness import Remoteness, RemoteRows
from mcr_core.matrix.resemblance import Resemblance
from mcr_core.matrix.rows import HeldOutRows
from mcr_core.matrix.unpaired import measure_unpaired
from mcr_core.matrix.view import MatrixView
from mcr_core.runtime.randomness import draw_seed
from mcr_core.stacking.candidates import Candidate
from mcr_core.stacking.error_model import ErrorModel
from mcr_core.stacking.held_out import HeldOut
from mcr_core.stacking.report import Report
from mcr_core.stacking.stack import Stack, ValidatedStack
from mcr_core.stacking.view import View

#: From this many rows on a fold is a tenth, and costly candidates are not refitted.
LARGE_ROWS = 8000
#: A screened network needs this many rows, and half as many that know some block.
MIN_NETWORK_ROWS = 200
#: The default blend may leave a block that fewer rows lack to the models that serve all blocks.
NEGLIGIBLE_RATE = 0.002
#: The sampler is tuned to this many of the rows that have gaps.
KEPT_INCOMPLETE_ROWS = 600


class MatrixTask(ArrayTask):
    """It hides each block in turn in held-out rows, and each other variable alone.

    Weights are shared by isolated gaps or whole blocks, then by a block, then by a variable.

    Attributes
    ----------
    FITS : int
        A whole blend takes about this many times as long as one fit.
    """

    FITS = 12
    prior_rows = (10, 100, 400)
    min_share = 0.05  # A model with less seldom lowers an RMSE by more than a thousandth.
    negligible_weight = 0.02  # It lowers a squared error by well under a thousandth.

    def __init__(self, data: Dataset, settings: BlendSettings, rng: np.random.Generator) -> None:
        data = replace(data, effort=min(data.effort, settings.seconds / self.FITS))
        if settings.is_default:
            data = replace(data, negligible_rate=NEGLIGIBLE_RATE)
        usual_folds = 10 if len(data.values) >= LARGE_ROWS else 5
        self.cv = usual_folds if settings.cv is None else settings.cv
        # A splitter is the user's own account of how the gaps differ.
        blocks = self.blocks_to_match(data, settings) if isinstance(self.cv, int) else []
        self.resemblance = resemblance = Resemblance(data, blocks)
        data = resemblance.data
        super().__init__(data, settings, rng)
        self.training, self.masked = resemblance.hold_out(self.cv, rng, self._mask)
        self.n_folds = len(self.training)
        self.n_near_folds = self.n_folds - len(resemblance.design.far_folds)
        self.ways = resemblance.design.ways
        self.shift = resemblance.shift(settings.names)
        self.seed = draw_seed(rng)
        self.sampler_seed = draw_seed(rng)
        incomplete = np.flatnonzero(np.isnan(data.values).any(axis=1))
        self._incomplete_rows = rng.permutation(incomplete)[:KEPT_INCOMPLETE_ROWS]
        self.scale = data.scaler.scale
        self.mosaic = Mosaic(data, self.seed)
        self.groups, self.group_of = _weight_groups(data)
        # A block in which some candidates have no say shares no weights with those where they do.
        self.groups[self.group_of[1, self.mosaic.is_untrusted], 0] = 2
        self.prior_odds = self.mosaic.prior_odds
        self.far_shares = np.zeros(len(self.groups))
        self.far_shares[self.group_of] = resemblance.far_shares
        self.held_out = self._held_out_cells()
        for dataset in (data, *self.training):
            _ = dataset.linear  # here once, and not in every process that fits a candidate

    def blocks_to_match(self, data: Dataset, settings: BlendSettings) -> list[np.ndarray]:
        """The blocks whose held-out rows should resemble the rows that lack them."""
        return data.gaps.blocks

    def candidates(self) -> dict[str, Candidate]:
        networks = dict(self.settings.networks)
        named = self.settings.named_candidates()
        if self.settings.is_default:
            named = {name: self._with_trial(candidate) for name, candidate in named.items()}
        drafted = {name: self._with_draft(candidate) for name, candidate in named.items()}
        candidates = self.mosaic.candidates(drafted, self.settings)
        # A network that the user has set up is always tried, and is trained in full.
        if networks and self.settings.screen_network:
            reason = self.reason_for_no_network()
            if reason:
                self.skipped = dict.fromkeys(networks, reason)
                return candidates
            networks[PenalisedNetwork.PLAIN] = self._with_draft(networks[PenalisedNetwork.PLAIN])
        return candidates | networks

    def reason_for_no_network(self) -> str:
        """Why a network that the user has not set up is left out. Empty if it is to be tried."""
        values = self.data.values
        n_pairs = max(self.data.gaps.pairs(values, block).sum() for block in self.data.gaps.blocks)
        has_rows = len(values) >= MIN_NETWORK_ROWS and n_pairs >= MIN_NETWORK_ROWS / 2
        return "" if has_rows else "too few rows"

    def refit(
        self, candidate: Candidate, model: Imputer | None, weights: np.ndarray
    ) -> Imputer | None:
        if model is not None and candidate.costly and len(self.data.values) >= LARGE_ROWS:
            return model
        return self.fit(candidate, None)

    def predict(self, models: list[Imputer], fold: int) -> np.ndarray:
        masked = self.masked.take(self.masked.fold == fold)
        fills = []
        for model in models:
            filled = np.array(fill_matrix(model, masked.shown), float)
            for half in (0, 1):
                rows = masked.outlier & (masked.origin % 2 == half)
                extremes = self.extremes_by_half[1 - half] if rows.any() else None
                if extremes:
                    filled[rows] = extremes.adjusted(masked.shown[rows], filled[rows])
            filled[self.mosaic.closed_to(model, masked.is_whole)] = np.nan
            fills.append(self.data.scaler.standardise(filled)[masked.asked])
        return np.column_stack(fills)

    def loss(self, fills: np.ndarray) -> np.ndarray:
        """The squared error against the untouched value; for a category, 1 if it is wrong."""
        asked = self.masked.asked
        truth = self.data.scaler.standardise(self.data.untrimmed[self.masked.origin])
        guesses = np.zeros(truth.shape)
        guesses[asked] = fills
        losses = (guesses - truth) ** 2
        for levels in map(list, self.data.one_hot):
            wrong = guesses[:, levels].argmax(axis=1) != truth[:, levels].argmax(axis=1)
            losses[:, levels] = wrong[:, None]
        loss = np.where(np.isnan(fills), np.nan, losses[asked])
        # A splitter's folds may differ from the rest on purpose, as the future does.
        if not isinstance(self.cv, int):
            return loss
        correction = self._tail_correction(np.nan_to_num(loss), truth[asked] ** 2)
        correction[self.resemblance.far_shares > 0] = 1  # and so do far folds
        return loss * correction[self.held_out.column]

    def view(self, fills: np.ndarray) -> MatrixView:
        penalised = self.settings.networks.get(PenalisedNetwork.PENALISED)
        cells = self._is_kept[self.held_out.row]
        errors = self.residuals(fills)[cells]
        masked = self.masked.take(self._is_kept)
        rows = HeldOutRows.of(self.data, masked, fills[cells], errors, self.sampler_seed)
        known = self.resemblance.known
        return MatrixView(
            blocks=self.data.gaps.blocks,
            co_missing=self.data.gaps.co_missing,
            group_of=self.group_of,
            extremes=Extremes.collect(self.data) if self.settings.keep_rows else None,
            validation=rows,
            penalty_weight=penalised.estimator.weight if penalised else 0,
            remoteness=Remoteness.of(known if self.settings.keep_rows else known.emptied(), rows),
        )

    def error_model(self, view: View, fills: np.ndarray, disagreement: np.ndarray) -> ErrorModel:
        """It keeps the held-out rows, and describes their cells on first use, to save room."""
        assert isinstance(view, MatrixView) and view.remoteness is not None
        rows = view.validation
        table = np.zeros(self.masked.asked.shape)
        table[self.masked.asked] = disagreement
        cells = rows.is_scored
        signs = np.zeros((len(cells), 3), np.float32)
        signs[:, 0] = self.resemblance.distances[self._is_kept] * self.settings.keep_rows
        signs[:, 1] = self.resemblance.root_lags[self._is_kept]
        squares = view.remoteness.squared(rows.tested, cells, table[self._is_kept][cells])
        signs[np.nonzero(cells)[0], 2] = squares
        return ErrorModel(RemoteRows(rows, signs))

    def real_gaps(self) -> tuple[np.ndarray, np.ndarray]:
        rows = np.union1d(self._incomplete_rows, self.resemblance.rows_with_far_gaps)
        data = self.data
        # Rows with an outlier are in no sample, so they are added at the sample's own rate.
        outliers = np.delete(data.untrimmed, data.places, axis=0)
        n_incomplete = np.isnan(data.values).any(axis=1).sum()
        stride = round(max(n_incomplete / max(len(rows), 1), 1))
        values = np.vstack([data.values[rows], outliers[::stride]])
        return values, np.nonzero(np.isnan(values))[1]

    @property
    def unforeseen(self) -> np.ndarray:
        shows_outlier = self.data.scaler.beyond(self.masked.shown).sum(axis=1) > 0
        return self.held_out.outlier & ~shows_outlier[self.held_out.row]

    def finish(self, stack: ValidatedStack) -> tuple[Stack, Report]:
        kept, report = super().finish(stack)
        with_curve = np.isinf(self.settings.seconds)
        unpaired = measure_unpaired(self, self.masked, stack, self.mosaic, with_curve)
        view = kept.view
        assert isinstance(view, MatrixView)
        if self.settings.keep_rows:
            incomplete = self.data.scaled[self._incomplete_rows].astype(np.float32)
            view = replace(view, incomplete=incomplete)
        else:
            view = replace(view, validation=view.validation.emptied())
        return replace(kept, view=view), replace(report, unpaired=unpaired)

    @cached_property
    def extremes_by_half(self) -> list[Extremes | None]:
        """From each half of the rows, to fill the held-out outliers of the other half."""
        return [Extremes.collect(self.data, slice(half, None, 2)) for half in (0, 1)]

    def _mask(
        self, data: Dataset, cv: Splitter, far: FarFolds, rng: np.random.Generator
    ) -> tuple[list[Dataset], MaskedRows]:
        return mask_patterns(data, cv, far, rng)

    @cached_property
    def _is_kept(self) -> np.ndarray:
        """The masked rows that intervals and draws learn from: no outlier, and under a shift a
        sample that resembles the gaps, by rejection sampling (von Neumann, 1951).
        """
        pattern = self.masked.pattern
        weights = self.resemblance.weights
        largest = np.zeros(len(self.masked.patterns))
        np.maximum.at(largest, pattern, weights)
        uniform = np.random.default_rng(self.sampler_seed).random(len(weights))
        return ~self.masked.outlier & (uniform * largest[pattern] < weights)

    def _with_draft(self, candidate: Candidate) -> Candidate:
        if not isinstance(candidate.estimator, ArrayImputer):
            return candidate
        return replace(candidate, draft=candidate.estimator.draft(self.data))

    def _with_trial(self, candidate: Candidate) -> Candidate:
        """A trial is of the first fold, so it cannot speak for a candidate that far folds test."""
        is_tested_far = self.n_folds > self.n_near_folds and not candidate.costly
        if is_tested_far or not isinstance(candidate.estimator, ArrayImputer):
            return candidate
        return replace(candidate, trial=candidate.estimator.trial(self.data))

    def _tail_correction(self, loss: np.ndarray, squares: np.ndarray) -> np.ndarray:
        """A factor for each column's mean loss: the regression estimator (Cochran, 1977).

        A long tail makes that mean depend on which large values happened to be held out. How large
        they are is known for all rows, and corrects it.
        """
        cells = self.held_out
        scaler = self.data.scaler
        totals = np.bincount(cells.column, cells.importance, len(self.scale))

        def mean(terms: np.ndarray) -> np.ndarray:
            sums = np.bincount(cells.column, cells.importance * terms, len(self.scale))
            return sums / np.maximum(totals, 1e-300)

        mean_loss = mean(loss)
        held_out_square = mean(squares)
        overall_square = np.nanmean(scaler.standardise(self.data.untrimmed) ** 2, axis=0)
        centred = squares - held_out_square[cells.column]
        slope = mean(loss * centred) / np.maximum(mean(centred**2), 1e-12)
        slope = slope.clip(0, mean_loss / np.maximum(held_out_square, 1e-12)) * ~scaler.is_level
        return 1 + slope * (overall_square - held_out_square) / np.maximum(mean_loss, 1e-300)

    def _held_out_cells(self) -> HeldOut:
        data = self.data
        masked = self.masked
        width = len(self.scale)
        row, column = np.nonzero(masked.asked)
        whole = masked.is_whole[row].astype(int)

        truth = data.untrimmed[masked.origin[row], column]
        low, high = data.scaler.fences()
        truth = np.where(masked.outlier[row], truth, truth.clip(low[column], high[column]))
        means = np.array([fold.means for fold in self.training]).reshape(-1, width)

        # The tested cells of a column share its gaps of their kind. A category counts once.
        isolated = data.gaps.isolated_rates
        n_levels = np.bincount(self.group_of[0])[self.group_of[0]]
        rates = np.array([isolated, data.gaps.rates - isolated]) / n_levels
        kind = whole * width + column
        shares = masked.weight[row] / np.bincount(kind, masked.weight[row])[kind]

        centre = data.scaler.centre[column]
        return HeldOut(
            truth=(truth - centre) / self.scale[column],
            baseline=(means[masked.fold[row], column] - centre) / self.scale[column],
            unit=masked.unit[row],
            row=row,
            fold=masked.fold[row],
            column=column,
            group=self.group_of[whole, column],
            importance=rates.clip(0)[whole, column] * shares,
            outlier=masked.outlier[row],
            far=masked.far[row],
            distance=self.resemblance.distances[row],
        )


class MaskTask(MatrixTask):
    """The quickest way to a new domain whose data are a matrix: write `hide`."""

    @abstractmethod
    def hide(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """True at the cells that these held-out rows should lose, to look like rows with gaps."""

    def _mask(
        self, data: Dataset, cv: Splitter, far: FarFolds, rng: np.random.Generator
    ) -> tuple[list[Dataset], MaskedRows]:
        return mask_cells(data, cv, far, self.hide, rng)


def _weight_groups(data: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """`Task.groups`, and each column's row of it: for an isolated gap, and for one in a block."""
    gaps = data.gaps
    width = data.values.shape[1]
    # An empty column is in no variable, and takes the last group, which is never tested.
    variable_of = np.full(width, len(gaps.variables))
    for index, columns in enumerate(gaps.variables):
        variable_of[columns] = index
    block_of = np.full(width, -1)
    for index, columns in enumerate(gaps.blocks):
        block_of[columns] = index
    blocks = [*(block_of[variable[0]] for variable in gaps.variables), -1]
    isolated = [(0, -1, variable) for variable in range(len(blocks))]
    in_blocks = [(1, block, variable) for variable, block in enumerate(blocks)]
    return np.array(isolated + in_blocks), np.array([variable_of, variable_of + len(blocks)])
