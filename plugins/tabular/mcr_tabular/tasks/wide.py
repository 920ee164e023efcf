"""The engine's task for a wide table, and what its held-out errors can be said to show."""

from dataclasses import replace

import numpy as np

from mcr_core import (
    BlendSettings,
    Dataset,
    GapDescription,
    HeldOut,
    Imputer,
    Report,
    Stack,
    ValidatedStack,
    draw_seed,
    fill_matrix,
    progress_bar,
)
from mcr_tabular.detection.columns import with_unknown_errors
from mcr_tabular.factors.dataset import TableDataset
from mcr_tabular.tasks.shared import TabularTask
from mcr_tabular.wide.masking import mask_cells
from mcr_tabular.wide.view import FEATURES, WideFeatures, WideView

#: These rates of gaps cut the columns into bands, in each of which they share their weights.
BAND_EDGES = (0.1, 0.3, 0.6)
N_BANDS = len(BAND_EDGES) + 1


class WideTask(TabularTask):
    """It hides scattered cells, since a wide table has too few rows to hide a block in.

    A column has too few cells for weights of its own. They are shared by the censored columns and
    by the others, then by those with about as many gaps.

    Attributes
    ----------
    folds : list of WideFold
    centre, scale : array of shape (columns,)
        They standardise the held-out values. The levels of a category are left as they are.
    group_of : array of shape (columns,)
        Each column's row of `groups`.
    """

    prior_rows = (10, 100)
    negligible_weight = 0.02
    groups = np.array([(censored, band) for censored in (0, 1) for band in range(N_BANDS)])

    def __init__(self, data: Dataset, settings: BlendSettings, rng: np.random.Generator) -> None:
        super().__init__(data, replace(settings, networks={}), rng)
        self.skipped = dict.fromkeys(settings.networks, "no network is tried on a wide table")
        data = self.data
        with progress_bar(None, settings.progress) as show:
            show(0, "Finding factors")
            self.folds = list(mask_cells(data, settings.cv, rng))
            self.centre = np.where(data.is_level, 0, data.censored_factors.centre)
            self.scale = np.where(data.is_level, 1, data.censored_factors.scale)
        self.training = [fold.training for fold in self.folds]
        self.n_folds = len(self.folds)
        self.seed = draw_seed(rng)
        self.sampler_seed = draw_seed(rng)
        bands = np.digitize(data.gaps.rates, BAND_EDGES)
        self.group_of = np.where(data.is_censored, N_BANDS + bands, bands)
        self.held_out = self._held_out_cells()

    def predict(self, models: list[Imputer], fold: int) -> np.ndarray:
        hidden = self.folds[fold]
        fills = np.array([fill_matrix(model, hidden.shown)[hidden.cells] for model in models])
        return self._standardised(fills, hidden.column).T

    def loss(self, fills: np.ndarray) -> np.ndarray:
        """The squared error; for a category, 1 if it is wrong."""
        cells = self.held_out
        loss = super().loss(fills)
        for levels in self.data.one_hot:
            places = np.flatnonzero(np.isin(cells.column, levels)).reshape(-1, len(levels))
            wrong = fills[places].argmax(axis=1) != cells.truth[places].argmax(axis=1)
            loss[places] = wrong[:, None]
        return loss

    def view(self, fills: np.ndarray) -> WideView:
        cells = self.held_out
        features = WideFeatures.of(self.data)
        # A censored column's cells are stand-ins from other columns, and are not shown as its own.
        is_kept = ~self.data.is_censored[cells.column]
        if not self.settings.keep_rows:
            is_kept[:] = False
            # A column's lowest value is one row's.
            centres = np.where(np.isnan(features.lowest), np.nan, features.factors.centre)
            features = replace(features, lowest=centres)

        # The tested rows of all the folds are numbered on from each other.
        first_rows = np.cumsum([0, *(len(fold.shown) for fold in self.folds)])
        rows = first_rows[cells.fold] + _joined([fold.cells[0] for fold in self.folds])
        return WideView(
            features,
            self.group_of,
            self._strata(),
            self.data.one_hot,
            tested=np.array([rows, cells.column], np.int32)[:, is_kept],
            outcomes=self._in_data_units(np.array([cells.truth, fills]))[:, is_kept],
        )

    def describe(self, fills: np.ndarray, disagreement: np.ndarray) -> GapDescription:
        """Each cell is described by the factor model of its fold, which has not seen it."""
        cells = self.held_out
        fills = self._in_data_units(fills)
        features = np.zeros((len(fills), len(FEATURES)), np.float32)
        deviations = np.ones(len(fills))
        for index, fold in enumerate(self.folds):
            in_fold = cells.fold == index
            features_of = WideFeatures.of(fold.training)
            posterior = features_of.factors.condition(fold.shown)
            deviations[in_fold] = posterior.deviation[fold.cells]
            features[in_fold] = features_of(posterior, fold.cells, fills[in_fold])
        if not self.settings.keep_rows:  # The view will not know the lowest values.
            features[:, FEATURES.index("height above the lowest value")] = 0
        has_error = self._strata()[cells.column] >= 0
        scale = deviations / self.scale[cells.column]
        return GapDescription(
            features[has_error], scale[has_error], stratum=cells.group[has_error], which=has_error
        )

    def finish(self, stack: ValidatedStack) -> tuple[Stack, Report]:
        return super().finish(replace(stack, report=self._qualified(stack.report)))

    def _standardised(self, values: np.ndarray, column: np.ndarray) -> np.ndarray:
        return (values - self.centre[column]) / self.scale[column]

    def _in_data_units(self, standardised: np.ndarray) -> np.ndarray:
        column = self.held_out.column
        return self.centre[column] + self.scale[column] * standardised

    def _strata(self, *, constant_rows: int = 10) -> np.ndarray:
        """Each column's group, or -1 if its gaps get no error.

        They get none in a category, or in a constant: a column with one value in `constant_rows`
        or more, and no other.
        """
        values = self.data.values
        n_known = (~np.isnan(values)).sum(axis=0)
        n_lowest = (values == np.fmin.reduce(values, axis=0)).sum(axis=0)
        is_constant = n_lowest >= np.maximum(constant_rows, n_known)
        return np.where(is_constant | self.data.is_level | (n_known == 0), -1, self.group_of)

    def _qualified(self, report: Report) -> Report:
        """Without the errors that no hidden value can show, and with the reason."""
        data = self.data
        if data.censoring:
            caveat = (
                "The gaps lie at low values, with a detection limit near "
                f"{data.censoring.curve.limit:.3g}. No known value is that low, so the error of "
                "each such column cannot be known. The overall figure is from a simulation, in "
                "which abundant columns were lowered until the limit took some of their values."
            )
            return with_unknown_errors(report, data.is_censored, caveat)
        if _gaps_lie_low(data):
            reason = (
                "no detection limit fits them"
                if data.seeks_censoring
                else "detection limits were turned off"
            )
            caveat = (
                f"The gaps lie where their columns are low, but {reason}. The fills may be too "
                "high and the intervals too short, by an amount that cannot be known. If you know "
                "the limits, declare them (--bounds)."
            )
            report = replace(report, relative_error=np.nan, relative_standard_error=np.nan)
            return with_unknown_errors(report, np.ones_like(data.is_level), caveat)
        return report

    def _held_out_cells(self) -> HeldOut:
        data = self.data
        n_rows, width = data.values.shape
        truth = _joined([fold.truth for fold in self.folds])
        means = _joined([fold.training.means[fold.cells[1]] for fold in self.folds])
        row = _joined([fold.origins[fold.cells[0]] for fold in self.folds])
        hidden_column = _joined([fold.cells[1] for fold in self.folds])
        column = _joined([fold.column for fold in self.folds])

        # Rows or groups err independently, but the cells of one stand-in err together.
        unit = row if data.groups is None else np.unique(data.groups, return_inverse=True)[1][row]
        unit = np.where(data.is_censored[column], n_rows + hidden_column, unit)

        # The tested cells of a column share its gaps, and so do those of all censored columns.
        pool_of = np.where(data.is_censored, width, np.arange(width))
        pool = pool_of[column]
        gaps_by_pool = np.bincount(pool_of, data.per_variable(data.gaps.rates))
        return HeldOut(
            truth=self._standardised(truth, column),
            baseline=self._standardised(means, column),
            unit=unit,
            row=hidden_column,  # Sample sizes count columns, of which a wide table has many.
            fold=np.repeat(np.arange(self.n_folds), [len(fold.truth) for fold in self.folds]),
            column=column,
            group=self.group_of[column],
            importance=(gaps_by_pool[pool] + 1e-12) / np.bincount(pool)[pool],
        )


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    """The folds' entries, end to end. There may be no fold."""
    return np.concatenate([np.zeros(0, int), *parts])


def _gaps_lie_low(data: TableDataset, *, min_deviations: float = 0.1, min_z: float = 4) -> bool:
    """Whether the factor model expects the gaps to be lower than the rest of their rows.

    On average they must be `min_deviations` lower, and by `min_z` standard errors.
    """
    expected = np.nan_to_num(data.factors.standardise(data.posterior.mean))
    gaps = np.isnan(data.values) & ~np.isnan(data.factors.centre)
    # A row's gaps err together, so rows are what is counted.
    totals = ((expected - expected.mean(axis=1, keepdims=True)) * gaps).sum(axis=1)
    standard_error = totals.std() * len(totals) ** 0.5
    return bool(-totals.sum() > max(min_deviations * gaps.sum(), min_z * standard_error))
