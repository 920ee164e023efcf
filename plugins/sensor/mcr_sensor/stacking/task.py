"""The engine's task for a recording: outages, staged in held-out stretches or groups."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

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
from mcr_sensor.candidates.gaps import SeriesGaps, TimeModels
from mcr_sensor.candidates.simple import SeasonalMeanImputer, simple_methods
from mcr_sensor.data.cases import FIRST_SET, MAX_SETS, GapCases
from mcr_sensor.data.holdout import Splitter, excerpt, hold_out
from mcr_sensor.data.recording import Recording, distinct_rows
from mcr_sensor.stacking.examples import ErrorExamples
from mcr_sensor.stacking.floors import Floor
from mcr_sensor.stacking.outages import Outages, raked
from mcr_sensor.stacking.view import KINDS_SHAPE, GapFacts, SeriesPiece, SeriesView, gap_kinds
from mcr_sensor.temporal.autoregression import AutoregressionFit
from mcr_sensor.temporal.residual_kriging import ResidualKriging, is_scattered
from mcr_sensor.temporal.seasonality import named_periods

#: With more channels than this, those of a sensor share their weights.
MAX_LABELS = 48
#: The held-out rows are cut into this many units, from which standard errors are estimated.
N_UNITS = 20
#: The importance of a cell that stands for no real gap. It keeps the candidates of its kind.
NEGLIGIBLE = 1e-6


class Staging(NamedTuple):
    """One round of hidden readings."""

    piece: SeriesPiece
    rows: np.ndarray  #: of its gaps, in the task's recording
    is_lost_for_good: bool = False


class SeriesTask(Task):
    """It serves recordings with times and without. The latter have no models of time.

    Weights are shared by blackouts and by all other gaps, then by a channel, by the share of the
    row that is lost, by the outage's length, and last by the gap's depth in it.

    Parameters
    ----------
    recording : Recording
        Standardised.
    gaps : array of bool, of shape (rows, channels)
        The cells that the user wants filled.
    sensor_of : array of int, of shape (channels,)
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
        Marks the held-out rows.
    training : SeriesTrainingSet
        The other rows.
    fold_view : SeriesView
        With the models of those rows.
    simple_methods : dict
    baseline : str
        The name of the best of those.
    """

    prior_rows = (100, 200, 200, 200, 200)  # many, since neighbouring rows err alike
    min_rows = (8, 12, 20, 30, 30)
    starts_equal = False

    def __init__(
        self,
        recording: Recording,
        gaps: np.ndarray,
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
        self.seconds = seconds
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
        self.training = self._training_set(recording.take(np.flatnonzero(~self.held)))
        self.simple_methods: dict[str, SeriesImputer] = {"mean": SeasonalMeanImputer()}
        time_models = self._fit_time_models(fences, calendar, rng) if recording.has_times else None

        labels = np.arange(recording.width)
        if recording.width > MAX_LABELS:
            labels = sensor_of % MAX_LABELS
        lost, length, band, label = np.argwhere(np.ones((*KINDS_SHAPE, labels.max() + 1))).T
        is_blackout = lost == KINDS_SHAPE[0] - 1
        self.groups = np.column_stack([is_blackout, label, lost, length, band])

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
            self.training = replace(self.training, error_examples=self.examples.of_training_rows)

        self.stagings = [staging for staging in self._stage(rng) if staging]
        self.facts = GapFacts.joined([staging.piece.facts for staging in self.stagings])
        self.fold_view = replace(self.fold_view, usual_noise=_usual_noise(self.facts, len(labels)))
        self.held_out = self._held_out(gaps, fences, rng)
        self._choose_baseline()

    def fit(self, candidate: Candidate, fold: int | None) -> SeriesImputer | None:
        training = self.everything if fold is None else self.training
        imputer = clone(candidate.estimator)
        return imputer.fit(training) if imputer.suits(training) else None

    def refit(self, candidate: Candidate, model: SeriesImputer, weights: np.ndarray) -> Imputer:
        return model.refitted(self.everything)

    def predict(self, models: list[Imputer], fold: int) -> np.ndarray:
        wanted = np.ones(1, bool)
        parts = [self.fold_view.guesses(models, staging.piece, wanted) for staging in self.stagings]
        return np.vstack(parts)

    def influence(
        self, fills: np.ndarray, *, n_iterations: int = 3, threshold: float = 0.5
    ) -> np.ndarray:
        """The weights of a fit by Huber's loss, whose `threshold` is in mean absolute errors.

        In least squares a few wild hours would decide.
        """
        cells = self.held_out
        errors = fills - cells.truth[:, None]
        influence = np.ones(len(fills))
        importance = np.where(cells.outlier, 0, cells.importance)
        if not importance.any():
            return influence
        for _ in range(n_iterations):
            weights = simplex_weights(errors.T * (influence * importance) @ errors)
            sizes = np.abs(errors @ weights)
            limit = threshold * np.average(sizes, weights=importance) + NEGLIGIBLE
            influence = limit / sizes.clip(limit)
        return influence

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
        view = replace(self.fold_view, regression=self.everything.regression)
        if not view.time_models:
            return view
        final = self.autoregression_fit.continued(self.recording, np.random.default_rng(self.seed))
        floors = {}
        for channel, readings in enumerate(self.recording.values.T):
            cells = self.held_out.column == channel
            floor = Floor.fit(readings, self.held_out.row[cells], fills[cells])
            if floor:
                floors[channel] = floor
        time_models = replace(view.time_models, autoregression=final.model)
        return replace(view, time_models=time_models, floors=floors)

    def describe(self, fills: np.ndarray, disagreement: np.ndarray) -> GapDescription:
        """Outliers are left out, since one would set the size of its channel's errors."""
        usual = ~self.held_out.outlier
        description = self.fold_view.describe_facts(
            self.facts.take(usual), fills[usual], disagreement[usual]
        )
        return replace(description, which=usual)

    def error_model(self, view: View, fills: np.ndarray, disagreement: np.ndarray) -> ErrorModel:
        """Within one outage, the scale of the errors varies widely."""
        description = self.describe(fills, disagreement)
        residuals = self.residuals(fills)
        return ErrorModel(Residuals.of(self.held_out, residuals, description, keep_scale=True))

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
        return replace(training, error_examples=self.examples.of_all_rows)

    def _training_set(
        self, recording: Recording, *, channels_per_second: float = 6, min_set_share: float = 0.05
    ) -> SeriesTrainingSet:
        """Time says more than a few other channels do, so with times the models of a row get less.

        They then have a second for every few channels, and learn only the sets that have
        `min_set_share` of the gaps.
        """
        cases = self.cases
        if not recording.has_times:
            return SeriesTrainingSet.of(recording, cases, self.seconds, self.seed)
        seconds = min(self.seconds, max(recording.width / channels_per_second, 1.0))
        training = SeriesTrainingSet.of(recording, cases, seconds, self.seed)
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
        max_turns: int = 8,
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
            yield _staging(self.fold_view.hide(recording, hidden))

        # Each stretch becomes a series of its own, which lacks some sensors throughout.
        sensor_of = self.cases.sensor_of
        n_turns = min(sensor_of.max() + 1, max_turns)
        stretch = np.arange(len(rows)) * 3 * n_turns // len(rows)
        apart = replace(recording.take(rows), series=recording.runs(rows, stretch))
        staging = _staging(
            self.fold_view.hide(apart, stretch[:, None] % n_turns == sensor_of % n_turns)
        )
        yield staging and Staging(staging.piece, rows[staging.rows], is_lost_for_good=True)

        is_glitch = recording.missing & ~np.isnan(self.truth)
        yield _staging(self.fold_view.gaps(recording, *np.nonzero(is_glitch)))

    def _held_out(self, gaps: np.ndarray, fences: np.ndarray, rng: np.random.Generator) -> HeldOut:
        rows = np.concatenate([staging.rows for staging in self.stagings])
        channels = self.facts.channels
        truth = self.truth[rows, channels]
        is_glitch = self.recording.missing[rows, channels]
        is_outlier = is_glitch
        if not self.recording.has_times:
            is_outlier = (truth < fences[0, channels]) | (truth > fences[1, channels])
        tested_rows = np.unique(rows[~is_glitch])
        return HeldOut(
            truth=truth,
            baseline=np.zeros(1),
            unit=np.searchsorted(tested_rows, rows) * N_UNITS // (len(tested_rows) + 1),
            row=rows,
            column=channels,
            group=self.fold_view.groups_of(self.facts),
            importance=self._importance(gaps, is_glitch, rng),
            outlier=is_outlier,
        )

    def _importance(
        self,
        gaps: np.ndarray,
        is_glitch: np.ndarray,
        rng: np.random.Generator,
        *,
        max_gaps: int = 200_000,
    ) -> np.ndarray:
        """How many of the real gaps each hidden cell stands for."""
        facts = self.facts
        # A channel without gaps is scored as if its sensor were lost for good.
        sizes = [len(staging.rows) for staging in self.stagings]
        is_lost_for_good = np.repeat([staging.is_lost_for_good for staging in self.stagings], sizes)
        importance = NEGLIGIBLE * (NEGLIGIBLE + is_lost_for_good) * ~is_glitch

        if gaps.any() and not is_glitch.all():
            rows, channels = np.nonzero(gaps)
            some = rng.permutation(len(rows))[:max_gaps]
            real = _margins(channels[some], *gap_kinds(self.recording, rows[some], channels[some]))
            staged = facts.take(~is_glitch)
            margins = _margins(staged.channels, staged.lost, staged.length, staged.band)
            importance[~is_glitch] += raked(margins, real)

        # Every glitch is tested, so each stands for as many gaps as any other reading does.
        n_readings = (~np.isnan(self.truth)).sum(axis=0).clip(1)
        per_reading = np.bincount(facts.channels, importance, len(n_readings)) / n_readings
        importance[is_glitch] = per_reading[facts.channels[is_glitch]]
        return importance

    def _choose_baseline(self) -> None:
        """Errors are stated beside those of the best simple method."""
        fills = self.predict(list(self.simple_methods.values()), 0).T
        losses = [self.held_out.importance @ self.loss(method_fills) for method_fills in fills]
        best = int(np.argmin(losses))
        self.baseline = list(self.simple_methods)[best]
        self.held_out = replace(self.held_out, baseline=fills[best])


def _staging(gaps: SeriesGaps) -> Staging | None:
    return Staging(SeriesPiece(gaps, GapFacts.of(gaps)), gaps.rows) if len(gaps) else None


def _margins(
    channels: np.ndarray, lost: np.ndarray, length: np.ndarray, band: np.ndarray
) -> list[np.ndarray]:
    """The labels in whose counts the hidden cells should match the real gaps."""
    return [length[:, None], np.column_stack([lost, band]), channels[:, None]]


def _usual_noise(facts: GapFacts, width: int) -> np.ndarray:
    totals = np.bincount(facts.channels, np.nan_to_num(facts.noise), width)
    return totals / np.bincount(facts.channels, ~np.isnan(facts.noise), width).clip(1)
