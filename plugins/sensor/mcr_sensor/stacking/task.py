"""The engine's task for a recording: outages, staged in held-out stretches or groups."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
from sklearn.base import clone

from mcr_core import (
    Candidate,
    ErrorModel,
    GapDescription,
    HeldOut,
    Imputer,
    MCRError,
    Residuals,
    Task,
    View,
    simplex_weights,
)
from mcr_sensor.candidates.base import SeriesImputer, SeriesTrainingSet
from mcr_sensor.candidates.gaps import TimeModels
from mcr_sensor.candidates.rows import RowLinearImputer
from mcr_sensor.candidates.simple import SeasonalMeanImputer, simple_methods
from mcr_sensor.candidates.smoothers import AutoregressionImputer
from mcr_sensor.data.cases import FIRST_SET, MAX_SETS, GapCases
from mcr_sensor.data.holdout import Splitter, excerpt, hold_out
from mcr_sensor.data.neighbours import REMOTE_BAND
from mcr_sensor.data.recording import Recording, distinct_rows
from mcr_sensor.stacking.examples import ErrorExamples
from mcr_sensor.stacking.floors import Floor
from mcr_sensor.stacking.folds import Abstainer, Fold, Staging, far_fold, lost_for_good
from mcr_sensor.stacking.live_tests import LiveTests
from mcr_sensor.stacking.outages import Outages, raked
from mcr_sensor.stacking.remoteness import RemoteFacts, Remoteness
from mcr_sensor.stacking.resemblance import Resemblance
from mcr_sensor.stacking.slow_errors import SlowErrors, lasting_shares
from mcr_sensor.stacking.sums import calibrated_drift
from mcr_sensor.stacking.view import KINDS_SHAPE, GapFacts, SeriesPiece, SeriesView, gap_kinds
from mcr_sensor.temporal.autoregression import AutoregressionFit
from mcr_sensor.temporal.residual_kriging import ResidualKriging, is_scattered
from mcr_sensor.temporal.seasonality import named_periods

#: With more channels than this, those of a sensor share their weights.
MAX_LABELS = 48
#: The held-out rows are cut into this many units, from which standard errors are estimated.
N_UNITS = 20
#: Far cells err together within each of this many regions of the recording.
N_REGIONS = 9
#: The importance of a cell that stands for no real gap. It keeps the candidates of its kind.
NEGLIGIBLE = 1e-6
#: The least and the most steps in a sum of hidden readings.
WINDOW_STEPS = (24, 300)


class SeriesTask(Task):
    """It serves recordings with times and without. The latter have no models of time.

    Weights are shared by blackouts and by all other gaps, then by a channel, by the share of the
    row that is lost, by the outage's length, and last by the gap's depth in it.

    The first fold resembles gaps that lie among the known rows. Any others are far folds.

    Parameters
    ----------
    recording : Recording
        Standardised.
    gaps : array of bool, of shape (rows, channels)
        The cells that the user wants filled.
    names, sensor_of : array of shape (channels,)
        Each channel's name, and the number of its sensor.
    fences : array of shape (2, channels)
        Readings beyond these are outliers.
    calendar : dict
        See `Timeline.calendar`.
    cv : int or splitter
    seconds : float
        The time for one candidate's fit.
    rng : Generator

    Attributes
    ----------
    held : array of bool
        Marks the rows that the first fold holds out.
    training : SeriesTrainingSet
        The other rows.
    fold_view : SeriesView
        With the models of those rows.
    simple_methods : dict
    baseline : str
        The name of the best of those.
    wild : array of bool, of shape (rows, channels)
        The readings that the stated errors leave out: see `_find_wild_readings`.
    """

    prior_rows = (100, 200, 200, 200, 200)  # many, since neighbouring rows err alike
    min_rows = (8, 12, 20, 30, 30)
    starts_equal = False

    def __init__(
        self,
        recording: Recording,
        gaps: np.ndarray,
        names: np.ndarray,
        sensor_of: np.ndarray,
        fences: np.ndarray,
        calendar: Mapping[str, float],
        cv: Splitter,
        seconds: float,
        rng: np.random.Generator,
    ) -> None:
        self.truth = recording.values
        if recording.has_times:
            recording = recording.without_glitches(fences)
        self.recording = recording
        self.gaps = gaps
        self.seconds = seconds
        # Totals are mostly of days.
        self.window = float(np.clip(calendar.get("yesterday", 0), *WINDOW_STEPS))
        self.seed = int(rng.integers(2**31))
        self.scale = np.ones(recording.width)
        self.cases = GapCases.plan(recording.missing, sensor_of)
        self.assorted_outages = Outages.assorted(sensor_of, len(recording), rng)
        self.real_outages = Outages.real(recording, gaps) or self.assorted_outages

        self.held = hold_out(recording, cv, rng, long_stretches=recording.has_times)
        if recording.missing[self.held].all() or recording.missing[~self.held].all():
            raise MCRError(
                "The readings lie in too few groups or stretches to hold some out for testing. "
                "Give more rows with readings, or do not name the groups."
            )
        self._is_shifted = False
        self.training = self._training_set(recording.take(np.flatnonzero(~self.held)))
        # A splitter is the user's own account of how the gaps differ.
        resemblance = Resemblance(recording, gaps, self.training.regression, isinstance(cv, int))
        if resemblance.shifted:
            self._is_shifted = True
            self.training = self._training_set(self.training.recording)
        self.simple_methods: dict[str, SeriesImputer] = {"mean": SeasonalMeanImputer()}
        time_models = self._fit_time_models(fences, calendar, rng) if recording.has_times else None

        labels = np.arange(recording.width)
        if recording.width > MAX_LABELS:
            labels = sensor_of % MAX_LABELS
        lost, length, band, label = np.argwhere(np.ones((*KINDS_SHAPE, labels.max() + 1))).T
        is_blackout = lost == KINDS_SHAPE[0] - 1
        self.groups = np.column_stack([is_blackout, label, lost, length, band])
        # It counts only in the groups that have far cells, whose gaps are all remote.
        self.far_shares = (np.bincount(labels, resemblance.far_shares) / np.bincount(labels))[label]

        no_noise = np.zeros(recording.width)
        self.fold_view = SeriesView(self.training.regression, time_models, labels, no_noise, {})
        if time_models:
            self.examples = ErrorExamples(
                view=self.fold_view,
                fit=self.autoregression_fit,
                held_out=recording.take(np.flatnonzero(self.held)),
                real_outages=self.real_outages,
                assorted_outages=self.assorted_outages,
                seconds=seconds,
                seed=self.seed,
            )
            self.training = replace(
                self.training,
                error_examples=self.examples.of_training_rows,
                periods=time_models.autoregression.seasonality.periods,
            )

        stagings = [staging for staging in self._stage(rng) if staging]
        near_facts = GapFacts.joined([staging.piece.facts for staging in stagings])
        self.fold_view = replace(self.fold_view, usual_noise=_usual_noise(near_facts, len(labels)))
        self.folds = [Fold(self.held, self.training, self.fold_view, stagings)]
        self.folds += self._far_folds(resemblance)
        self.n_folds = len(self.folds)
        self.stagings = [staging for fold in self.folds for staging in fold.stagings]
        self.facts = GapFacts.joined([staging.piece.facts for staging in self.stagings])
        self.remoteness, self.remote_facts = self._measure(resemblance)
        if self.n_folds > 1:
            self.shift = resemblance.shift(names, self.remoteness.known)
            # Not the assorted outages, such as blackouts, whose errors say nothing of the shift.
            is_as_lost = np.isin(self.facts.lost, self.facts.lost[self._fold_of_cells > 0])
            self.comparable = self.remote_facts.is_remote & is_as_lost

        is_outlier = (self.truth < fences[0]) | (self.truth > fences[1])
        if recording.has_times:
            is_outlier &= recording.missing
        self.held_out = self._held_out(is_outlier, rng)
        self.wild = self._find_wild_readings(is_outlier)
        is_wild = self.wild[self.held_out.row, self.held_out.column]
        self.held_out = replace(self.held_out, importance=self.held_out.importance * ~is_wild)
        self._choose_baseline()

    def fit(self, candidate: Candidate, fold: int | None) -> SeriesImputer | None:
        training = self.everything if fold is None else self.folds[fold].training
        imputer = clone(candidate.estimator)
        if fold and (candidate.costly or not imputer.suits(training)):
            return Abstainer()
        return imputer.fit(training) if imputer.suits(training) else None

    def refit(self, candidate: Candidate, model: SeriesImputer, weights: np.ndarray) -> Imputer:
        return model.refitted(self.everything)

    def predict(self, models: list[Imputer], fold: int) -> np.ndarray:
        wanted = np.ones(1, bool)
        view = self.folds[fold].view
        pieces = [staging.piece for staging in self.folds[fold].stagings]
        return np.vstack([view.guesses(models, piece, wanted) for piece in pieces])

    def influence(
        self, fills: np.ndarray, *, n_iterations: int = 3, threshold: float = 0.5
    ) -> np.ndarray:
        """The weights of a fit by Huber's loss, whose `threshold` is in mean absolute errors.

        In least squares a few wild hours would decide. Far cells are weighted fold by fold.
        """
        cells = self.held_out
        errors = np.nan_to_num(fills - cells.truth[:, None])
        influence = np.ones(len(fills))
        importance = np.where(cells.outlier | cells.far, 0, cells.importance)
        if not importance.any():
            return influence
        for _ in range(n_iterations):
            weights = simplex_weights(errors.T * (influence * importance) @ errors)
            sizes = np.abs(errors @ weights)
            limit = threshold * np.average(sizes, weights=importance) + NEGLIGIBLE
            influence = limit / sizes.clip(limit)
        return np.where(cells.far, 1, influence)

    def loss(self, fills: np.ndarray) -> np.ndarray:
        """Where there are times, a channel with two values is filled with one of them."""
        if not self.recording.has_times:
            return super().loss(fills)
        values = self.recording.values
        channels = self.held_out.column
        low = np.fmin.reduce(values, axis=0)
        high = np.fmax.reduce(values, axis=0)
        is_switch = ((values == low) | (values == high) | np.isnan(values)).all(axis=0)
        nearest = np.where(fills < (low + high)[channels] / 2, low[channels], high[channels])
        return super().loss(np.where(is_switch[channels], nearest, fills))

    def view(self, fills: np.ndarray) -> SeriesView:
        untested = np.setdiff1d(np.arange(self.recording.width), self.held_out.column)
        view = replace(self._final_view, untested=tuple(untested.tolist()))
        if not view.time_models:
            return view
        floors = {}
        for channel, readings in enumerate(self.recording.values.T):
            cells = self.held_out.column == channel
            floor = Floor.fit(readings, self.held_out.row[cells], fills[cells])
            if floor:
                floors[channel] = floor
        rng = np.random.default_rng(self.seed)
        drifting = calibrated_drift(view, self.recording, self.real_outages, self.window, rng)
        near = (self.held_out.fold == 0) & ~self.held_out.outlier
        errors = self.residuals(fills)[near]
        lasting = lasting_shares(self.held_out.column[near], errors, self.recording.width)
        slow_errors = SlowErrors(drifting, lasting, self.window)
        tests = None
        if self.recording.past_only:
            tests = LiveTests.of(self.real_outages, self.assorted_outages, self.recording, rng)
        return replace(view, floors=floors, slow_errors=slow_errors, live_tests=tests)

    def describe(self, fills: np.ndarray, disagreement: np.ndarray) -> GapDescription:
        """Outliers are left out, since one would set the size of its channel's errors."""
        usual = ~self.held_out.outlier
        description = self.fold_view.describe_remote(
            self.facts.take(usual), self.remote_facts.take(usual), fills[usual], disagreement[usual]
        )
        return replace(description, which=usual)

    def error_model(self, view: View, fills: np.ndarray, disagreement: np.ndarray) -> ErrorModel:
        """Within one outage, the scale of the errors varies widely."""
        description = self.describe(fills, disagreement)
        residuals = self.residuals(fills)
        return ErrorModel(Residuals.of(self.held_out, residuals, description, keep_scale=True))

    def real_gaps(self, *, max_cells: int = 100_000) -> tuple[SeriesPiece, np.ndarray]:
        """Those of the shifted channels, in a sample of the rows."""
        gaps = self.gaps & self.remoteness.is_far & self.recording.missing
        rows = np.flatnonzero(gaps.any(axis=1))
        gaps[np.setdiff1d(rows, excerpt(rows, max_cells // gaps.shape[1], n_pieces=50))] = False
        view = self._final_view
        found = view.gaps(self.recording, *np.nonzero(gaps))
        return SeriesPiece(found, GapFacts.of(found)), found.channels

    def has_patterns(self, *, min_share: float = 0.4) -> bool:
        """Whether `min_share` of the gaps lie in a few sets of channels that are lost for a while.

        Sets of more than half of the channels do not count. With many channels a smaller share
        will do, since the autoregression sees only a few of them at a time.
        """
        missing = self.recording.missing
        patterns, which = distinct_rows(missing[missing.mean(axis=1) <= 0.5])
        n_common = np.sort(np.bincount(which) * patterns.sum(axis=1))[-MAX_SETS:].sum()
        share = min_share / len(self.autoregression_fit.model.panels) ** 0.5
        return n_common >= share * missing.sum() and not is_scattered(self.recording)

    # What the candidates learn from

    @cached_property
    def everything(self) -> SeriesTrainingSet:
        """All the rows, for the refits."""
        training = self._training_set(self.recording)
        if not self.recording.has_times:
            return training
        periods = self.training.periods
        return replace(training, error_examples=self.examples.of_all_rows, periods=periods)

    @cached_property
    def _final_view(self) -> SeriesView:
        """With the models of all the rows."""
        regression = self.everything.regression
        view = replace(self.fold_view, regression=regression, remoteness=self.remoteness)
        if not view.time_models:
            return view
        final = self.autoregression_fit.continued(self.recording, np.random.default_rng(self.seed))
        return replace(view, time_models=replace(view.time_models, autoregression=final.model))

    def _training_set(
        self, recording: Recording, *, channels_per_second: float = 6, min_set_share: float = 0.05
    ) -> SeriesTrainingSet:
        """Time says more than a few other channels do, so with times the models of a row get less.

        They then have a second for every few channels, and learn only the sets that have
        `min_set_share` of the gaps.
        """
        cases = self.cases
        if not recording.has_times:
            return SeriesTrainingSet.of(recording, cases, self.seconds, self.seed, self._is_shifted)
        seconds = min(self.seconds, max(recording.width / channels_per_second, 1.0))
        training = SeriesTrainingSet.of(recording, cases, seconds, self.seed, self._is_shifted)
        missing = self.recording.missing
        n_gaps = np.bincount(cases.classify(missing)[1][missing], minlength=len(cases))
        common = cases.learnable_sets & (n_gaps[FIRST_SET:] >= min_set_share * n_gaps.sum())
        return replace(training, wanted_sets=common) if common.any() else training

    def _fit_time_models(
        self, fences: np.ndarray, calendar: Mapping[str, float], rng: np.random.Generator
    ) -> TimeModels:
        """Fit them to the training rows, and choose the simple methods."""
        learned = self.training.recording
        periods = named_periods(self.recording, calendar)
        self.simple_methods = simple_methods(periods, learned.past_only)
        self.autoregression_fit = AutoregressionFit.of(
            learned, self.cases.sensor_of, list(periods.values()), self.seconds, rng
        )
        kriging = ResidualKriging.fit(learned, self.training.regression)
        return TimeModels(self.autoregression_fit.model, kriging, fences)

    # What they are tested on

    def _stage(
        self,
        rng: np.random.Generator,
        *,
        max_rows: int = 4000,
        max_cells: int = 300_000,
        share: float = 0.12,
        wanted_cells: int = 16_000,
        max_rounds: int = 6,
        n_assorted_rounds: int = 2,
    ) -> Iterator[Staging | None]:
        """Hide readings in the held-out rows: in outages like the real ones, in assorted ones, and
        in sensors that are lost for good. Last come all glitches, as those rows have too few or
        too many.
        """
        recording = self.recording
        rows = excerpt(np.flatnonzero(self.held), min(max_rows, max_cells // recording.width))
        n_readings = max((~recording.missing[rows]).sum(), 1)
        wanted_rounds = max(wanted_cells / share / n_readings, max_rows / len(rows))
        n_rounds = int(np.clip(min(wanted_rounds, 10 * self.seconds), 3, max_rounds))
        for index in range(n_rounds + n_assorted_rounds):
            outages = self.real_outages if index < n_rounds else self.assorted_outages
            hidden = np.zeros(recording.values.shape, bool)
            if recording.has_times:
                hidden[rows] = outages.staged(len(rows), share, rng)
            else:
                hidden[rows] = outages.staged_by_row(len(rows), rng)
            yield Staging.of(self.fold_view.hide(recording, hidden))

        yield lost_for_good(self.fold_view, recording, rows, n_stretches=3)

        is_glitch = recording.missing & ~np.isnan(self.truth)
        yield Staging.of(self.fold_view.gaps(recording, *np.nonzero(is_glitch)))

    def _far_folds(self, resemblance: Resemblance) -> Iterator[Fold]:
        sets = [shifted.channels for shifted in resemblance.shifted]
        for held in resemblance.far_folds:
            training = self._training_set(self.recording.take(np.flatnonzero(~held)))
            fold = far_fold(self.recording, held, training, self.fold_view, sets)
            if fold.stagings:
                yield fold

    def _measure(self, resemblance: Resemblance) -> tuple[Remoteness, RemoteFacts]:
        """How far each held-out cell lies from its fold's training rows, where 1 is usual."""
        remoteness = resemblance.remoteness()
        if self.n_folds == 1:  # Short outages may leave no far fold a remote gap.
            known = replace(remoteness.known, root_lags=0 * remoteness.known.root_lags)
            remoteness = Remoteness(known, np.zeros_like(remoteness.is_far))
        regression = self.everything.regression
        parts = []
        for held, _, _, stagings in self.folds:
            usable = ~held[resemblance.sampled]
            for (gaps, _), rows, _ in stagings:
                root_lags = resemblance.root_lags(held, rows, gaps.channels)
                parts.append(remoteness.facts(gaps, regression, usable, root_lags))
        facts = RemoteFacts.joined(parts)

        known = remoteness.known
        pool = known.pool_of[self.facts.channels]
        is_usual = (facts.distances > 0) & (self._fold_of_cells == 0)
        counts = np.bincount(pool, is_usual, len(known.pools))
        totals = np.bincount(pool, is_usual * facts.distances, len(known.pools))
        usual = np.where(counts > 0, totals / counts.clip(1), 1)
        facts = facts._replace(distances=facts.distances / usual[pool])
        return replace(remoteness, known=replace(known, usual=usual)), facts

    @cached_property
    def _fold_of_cells(self) -> np.ndarray:
        sizes = [sum(len(staging.rows) for staging in fold.stagings) for fold in self.folds]
        return np.repeat(np.arange(self.n_folds), sizes)

    def _held_out(self, is_outlier: np.ndarray, rng: np.random.Generator) -> HeldOut:
        """`is_outlier` marks readings, as (rows, channels)."""
        rows = np.concatenate([staging.rows for staging in self.stagings])
        channels = self.facts.channels
        fold = self._fold_of_cells
        is_glitch = self.recording.missing[rows, channels]
        tested_rows = np.unique(rows[~is_glitch & (fold == 0)])
        near_unit = np.searchsorted(tested_rows, rows) * N_UNITS // (len(tested_rows) + 1)
        far_unit = N_UNITS + rows * N_REGIONS // len(self.recording)
        return HeldOut(
            truth=self.truth[rows, channels],
            baseline=np.zeros(1),
            unit=np.where(fold > 0, far_unit, near_unit),
            row=rows,
            fold=fold,
            column=channels,
            group=self.fold_view.groups_of(self.facts),
            importance=self._importance(is_glitch, rng),
            outlier=is_outlier[rows, channels],
            far=(fold > 0) & ~is_outlier[rows, channels],
            distance=self.remote_facts.distances,
        )

    def _importance(
        self, is_glitch: np.ndarray, rng: np.random.Generator, *, max_gaps: int = 200_000
    ) -> np.ndarray:
        """How many of the real gaps each hidden cell stands for."""
        facts = self.facts
        # A channel without gaps is scored as if its sensor were lost for good.
        sizes = [len(staging.rows) for staging in self.stagings]
        is_lost_for_good = np.repeat([staging.is_lost_for_good for staging in self.stagings], sizes)
        importance = NEGLIGIBLE * (NEGLIGIBLE + is_lost_for_good) * ~is_glitch

        if self.gaps.any() and not is_glitch.all():
            rows, channels = np.nonzero(self.gaps)
            some = rng.permutation(len(rows))[:max_gaps]
            lost, length, band = gap_kinds(self.recording, rows[some], channels[some])
            real = _margins(channels[some], lost, length, band)
            staged = facts.take(~is_glitch)
            margins = _margins(staged.channels, staged.lost, staged.length, staged.band)
            if self.shift:
                is_far = self.remoteness.is_far[channels[some]] & (band >= REMOTE_BAND)
                real.insert(0, 1 * is_far[:, None])
                margins.insert(0, self._fold_of_cells[~is_glitch, None].clip(max=1))
            importance[~is_glitch] += raked(margins, real)

        # Every glitch is tested, so each stands for as many gaps as any other reading does.
        n_readings = (~np.isnan(self.truth)).sum(axis=0).clip(1)
        per_reading = np.bincount(facts.channels, importance, len(n_readings)) / n_readings
        importance[is_glitch] = per_reading[facts.channels[is_glitch]]
        return importance

    def _find_wild_readings(self, is_outlier: np.ndarray) -> np.ndarray:
        """The outliers of which one alone would double its channel's mean squared error.

        A figure that includes one says only how large that is. The blend is not known yet, so the
        errors are those of the model that it starts from.
        """
        wild = np.zeros_like(is_outlier)
        if not is_outlier.any():
            return wild
        recording = self.recording
        model = AutoregressionImputer() if recording.has_times else RowLinearImputer()
        near = self.held_out.take(self.held_out.fold == 0)
        squares = (self.predict([model], 0)[:, 0] - near.truth) ** 2
        weights = near.importance * ~near.outlier
        totals = np.bincount(near.column, weights, recording.width)
        means = np.bincount(near.column, weights * squares, recording.width) / totals.clip(1e-300)
        limits = np.sqrt(means * (~np.isnan(self.truth)).sum(axis=0))
        limits[totals == 0] = np.inf

        shown = replace(recording, values=np.where(is_outlier, np.nan, recording.values))
        outliers = self.fold_view.gaps(shown, *np.nonzero(is_outlier))
        errors = model.transform(outliers) - self.truth[is_outlier]
        wild[is_outlier] = np.abs(errors) > limits[outliers.channels]
        return wild

    def _choose_baseline(self) -> None:
        """Errors are stated beside those of the best simple method."""
        methods = list(self.simple_methods.values())
        fills = np.vstack([self.predict(methods, fold) for fold in range(self.n_folds)]).T
        losses = [self.held_out.importance @ self.loss(method_fills) for method_fills in fills]
        best = int(np.argmin(losses))
        self.baseline = list(self.simple_methods)[best]
        self.held_out = replace(self.held_out, baseline=fills[best])


def _margins(
    channels: np.ndarray, lost: np.ndarray, length: np.ndarray, band: np.ndarray
) -> list[np.ndarray]:
    """The labels in whose counts the hidden cells should match the real gaps."""
    return [length[:, None], np.column_stack([lost, band]), channels[:, None]]


def _usual_noise(facts: GapFacts, width: int) -> np.ndarray:
    totals = np.bincount(facts.channels, np.nan_to_num(facts.noise), width)
    return totals / np.bincount(facts.channels, ~np.isnan(facts.noise), width).clip(1)
