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
from mcr_tabular.factors.dataset import TableDataset
from mcr_tabular.tasks.shared import TabularTask
from mcr_tabular.wide.masking import mask_cells
from mcr_tabular.wide.view import ABOVE_LOWEST, WideFeatures, WideView

#: Of gaps. The columns between two of these rates share their weights.
RATES = (0.1, 0.3, 0.6)
#: A column that has one value this often, and no other, is taken for a constant.
CONSTANT_ROWS = 10


class WideTask(TabularTask):
    """A column has too few cells for weights of its own. They are shared by the censored columns
    and by the others, then by those with about as many gaps.
    """

    prior_rows = (10, 100)
    negligible_weight = 0.02
    groups = np.array([(censored, rate) for censored in (0, 1) for rate in range(len(RATES) + 1)])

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
        self.group_of = data.is_censored * (len(RATES) + 1) + np.digitize(data.gaps.rates, RATES)
        self.held_out = self._held_out_cells()

    def predict(self, models: list[Imputer], fold: int) -> np.ndarray:
        hidden = self.folds[fold]
        fills = np.array([fill_matrix(model, hidden.shown)[hidden.cells] for model in models])
        return ((fills - self.centre[hidden.column]) / self.scale[hidden.column]).T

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
        # A censored column's cells are stand-ins from other columns.
        real = ~self.data.is_censored[cells.column] & self.settings.keep_rows
        first_rows = np.cumsum([0, *(len(fold.shown) for fold in self.folds)])
        rows = [first + fold.cells[0] for first, fold in zip(first_rows, self.folds, strict=False)]
        tested = np.array([np.concatenate([np.zeros(0, int), *rows]), cells.column], np.int32)
        outcomes = self._in_data_units(np.array([cells.truth, fills]))
        if not self.settings.keep_rows:  # A column's lowest value is one row's.
            centres = np.where(np.isnan(features.lowest), np.nan, features.factors.centre)
            features = replace(features, lowest=centres)
        parts = self.group_of, self._strata(), self.data.one_hot
        return WideView(features, *parts, tested[:, real], outcomes[:, real])

    def describe(self, fills: np.ndarray, disagreement: np.ndarray) -> GapDescription:
        cells = self.held_out
        fills = self._in_data_units(fills)
        features = np.zeros((len(fills), 5), np.float32)
        deviations = np.ones(len(fills))
        for index, fold in enumerate(self.folds):
            in_fold = cells.fold == index
            describer = WideFeatures.of(fold.training)
            posterior = describer.factors.condition(fold.shown)
            deviations[in_fold] = posterior.deviation[fold.cells]
            features[in_fold] = describer(posterior, fold.cells, fills[in_fold])
        if not self.settings.keep_rows:  # The view will not know the lowest values.
            features[:, ABOVE_LOWEST] = 0
        which = self._strata()[cells.column] >= 0
        scale = deviations / self.scale[cells.column]
        return GapDescription(
            features[which], scale[which], stratum=cells.group[which], which=which
        )

    def finish(self, stack: ValidatedStack) -> tuple[Stack, Report]:
        return super().finish(replace(stack, report=self._qualified(stack.report)))

    def _in_data_units(self, standardised: np.ndarray) -> np.ndarray:
        column = self.held_out.column
        return self.centre[column] + self.scale[column] * standardised

    def _strata(self) -> np.ndarray:
        """Each column's group, or -1 if its gaps get no error."""
        values = self.data.values
        n_known = (~np.isnan(values)).sum(axis=0)
        n_lowest = (values == np.fmin.reduce(values, axis=0)).sum(axis=0)
        is_constant = n_lowest >= np.maximum(CONSTANT_ROWS, n_known)
        return np.where(is_constant | self.data.is_level | (n_known == 0), -1, self.group_of)

    def _qualified(self, report: Report) -> Report:
        """Without the errors that no hidden value can vouch for, and with the reason."""
        data = self.data
        unknown = data.is_censored
        if data.censoring:
            caveat = (
                "The gaps lie at low values, with a detection limit near "
                f"{data.censoring.curve.limit:.3g}. No known value is like them, so that error is "
                "of abundant columns which were lowered and censored alike. A censored column's "
                "own error cannot be known."
            )
        elif _gaps_lie_low(data):
            unknown = np.ones_like(unknown)
            report = replace(report, relative_error=np.nan, relative_standard_error=np.nan)
            caveat = (
                "The gaps lie where their columns are low, but no detection limit fits them. "
                "The fills may be too high and the intervals too short, by an amount that cannot "
                "be known. If you know the limits, declare them as bounds."
            )
        else:
            return report
        return replace(
            report,
            errors=np.where(unknown, np.nan, report.errors),
            standard_errors=np.where(unknown, np.nan, report.standard_errors),
            baseline_errors=np.where(unknown, np.nan, report.baseline_errors),
            caveat=caveat,
        )

    def _held_out_cells(self) -> HeldOut:
        data = self.data
        width = len(self.scale)

        def joined(parts: list[np.ndarray]) -> np.ndarray:
            return np.concatenate([np.zeros(0, int), *parts])

        truth = joined([fold.truth for fold in self.folds])
        means = joined([fold.training.means[fold.cells[1]] for fold in self.folds])
        row = joined([fold.origins[fold.cells[0]] for fold in self.folds])
        source = joined([fold.cells[1] for fold in self.folds])
        column = joined([fold.column for fold in self.folds])
        units = row if data.groups is None else np.unique(data.groups, return_inverse=True)[1][row]

        # The tested cells of a column share its gaps, and so do those of all censored columns.
        pools = np.where(data.is_censored, width, np.arange(width))
        rates = data.gaps.rates.copy()
        for levels in map(list, data.one_hot):
            rates[levels] /= len(levels)
        pool = pools[column]
        return HeldOut(
            truth=(truth - self.centre[column]) / self.scale[column],
            baseline=(means - self.centre[column]) / self.scale[column],
            unit=np.where(data.is_censored[column], len(data.values) + source, units),
            row=source,  # It is columns that a wide table has many of.
            fold=np.repeat(np.arange(self.n_folds), [len(fold.truth) for fold in self.folds]),
            column=column,
            group=self.group_of[column],
            importance=(np.bincount(pools, rates)[pool] + 1e-12) / np.bincount(pool)[pool],
        )


def _gaps_lie_low(data: TableDataset, *, min_deviations: float = 0.1, min_z: float = 4) -> bool:
    """Whether the gaps are expected lower than the rest of their rows, with no curve found."""
    expected = np.nan_to_num(data.factors.standardise(data.posterior.mean))
    gaps = np.isnan(data.values) & ~np.isnan(data.factors.centre)
    # A row's gaps err together, so rows are what is counted.
    totals = ((expected - expected.mean(axis=1, keepdims=True)) * gaps).sum(axis=1)
    standard_error = totals.std() * len(totals) ** 0.5
    return bool(-totals.sum() > max(min_deviations * gaps.sum(), min_z * standard_error))
