"""The engine's task for a recording with times: outages, staged in held-out stretches or groups."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from mcr_core import Candidate, HeldOut, Stack, Task, simplex_weights
from mcr_sensor.data.holdout import excerpt, hold_out, long_stretches
from mcr_sensor.data.recording import Recording, distinct_rows
from mcr_sensor.model.blend import Fills, combine
from mcr_sensor.model.cases import MAX_SETS, Cases
from mcr_sensor.model.learners import TrainingSet
from mcr_sensor.model.residual_kriging import ResidualKriging, is_scattered
from mcr_sensor.stacking.outages import Outages, raked
from mcr_sensor.stacking.task import (
    COUNTED_CELLS,
    NEGLIGIBLE,
    OWN_CHANNELS,
    PARTS,
    check_learnable,
    fit_learner,
    refit_learner,
)
from mcr_sensor.temporal.autoregression import Autoregression, Estimation
from mcr_sensor.temporal.baselines import Baseline, baselines
from mcr_sensor.temporal.blend import TimeBlend, described
from mcr_sensor.temporal.boosting import Boosting, examples
from mcr_sensor.temporal.gaps import KINDS, Gaps, gap_kinds, without_glitches
from mcr_sensor.temporal.seasonality import detect_periods
from mcr_sensor.temporal.uncertainty import TimeUncertainty

BOOSTING = "boosted-autoregression"
HELD_ROWS, HELD_CELLS = 4000, 300_000
STAGED_SHARE, STAGED_CELLS, MIN_ROUNDS, MAX_ROUNDS, MAX_TURNS = 0.12, 16_000, 3, 6, 8
REAL_SHARE, OTHER_SHARE, EXAMPLES, MIN_EXAMPLES, EXAMPLES_A_SECOND = 0.17, 0.04, 60_000, 500, 30_000
OTHER_ROUNDS, TRIED_ROWS, ROUNDS_A_SECOND = 2, 4000, 10
HUBER, REWEIGHTINGS = 0.5, 3  # the threshold is in mean errors
MIN_EFFORT, CHANNELS_A_SECOND, COMMON_CASE, PATTERNED = 1.0, 6, 0.05, 0.4


class TimeTask(Task):
    """Weights are shared by blackouts and by other gaps, then by a channel, by how much of the row
    is lost, by the gap's length, and last by the distance from its edges.

    `gaps` marks the cells that the user wants filled, and `fences` bound the usual readings.
    `calendar` has the steps in a day and in a week, by the name of the one before.
    """

    prior_rows = (100, 200, 200, 200, 200)  # many, since neighbouring rows err alike
    min_rows, starts_equal = (8, 12, 20, 30, 30), False

    def __init__(
        self,
        recording: Recording,
        gaps: np.ndarray,
        owners: np.ndarray,
        fences: np.ndarray,
        calendar: Mapping[str, float],
        cv: Any,
        effort: float,
        rng: np.random.Generator,
    ) -> None:
        self.truth, self.recording = recording.values, without_glitches(recording, fences)
        recording, width = self.recording, len(owners)
        self.effort, self.seed, self.scale = effort, int(rng.integers(2**31)), np.ones(width)
        self.real, self.other = Outages.real(recording, gaps), Outages.other(owners, len(gaps), rng)
        self.held = hold_out(recording, cv, rng, long_stretches)
        learned = recording.take(np.flatnonzero(~self.held))
        check_learnable(learned, tested=not recording.missing[self.held].all())
        self.cases = Cases.plan(recording.missing, owners)
        self.training = self._training_set(learned)
        periods = _periods(recording, calendar)
        self.baselines = baselines(periods, recording.past_only)
        self.estimation = Estimation.of(learned, owners, list(periods.values()), effort, rng)
        self.draft = TimeBlend(
            self.estimation.model,
            self.cases,
            ResidualKriging.fit(self.training.base, learned, self.cases),
            fences,
            np.arange(width) if width <= OWN_CHANNELS else owners % OWN_CHANNELS,
            [],
            np.zeros(0),
        )
        self.shape = *KINDS, self.draft.labels.max() + 1
        lost, length, band, label = np.argwhere(np.ones(self.shape)).T
        self.groups = np.column_stack([lost == KINDS[0] - 1, label, lost, length, band])
        self.maskings = list(self._maskings(rng))
        self.cells = Fills.join(
            [described(each)._replace(rows=rows) for each, rows in self.maskings]
        )
        self.held_out, self.baseline = self._held_out(gaps, rng)

    @cached_property
    def everything(self) -> TrainingSet:
        return self._training_set(self.recording)

    @property
    def patterned(self) -> bool:
        """Whether channels are lost for a while, in sets that recur and leave half of the row.

        With many channels less is asked, since the autoregression sees only a few at a time.
        """
        missing = self.recording.missing
        patterns, which = distinct_rows(missing[missing.mean(axis=1) <= 0.5])
        common = np.sort(np.bincount(which) * patterns.sum(axis=1))[-MAX_SETS:].sum()
        share = PATTERNED / len(self.estimation.model.panels) ** 0.5
        return common >= share * missing.sum() and not is_scattered(self.recording)

    def fit(self, candidate: Candidate, fold: int | None) -> Any:
        estimator = candidate.estimator
        if estimator == BOOSTING:
            enough = sum(map(len, self._examples)) >= MIN_EXAMPLES
            return Boosting.fit(np.vstack(self._examples), self.seed) if enough else None
        if isinstance(estimator, Baseline):
            return estimator
        return fit_learner(estimator, self.training, self._learned_cases)

    def refit(self, candidate: Candidate, model: Any, weights: np.ndarray) -> Any:
        if isinstance(model, Boosting):
            rows = np.flatnonzero(self.held)
            part = self.recording.take(excerpt(rows, len(self.estimation.recording) // 3 + 1))
            more = self._staged_examples([(self.estimation.model, part)], 1 / 3)
            return Boosting.fit(np.vstack(self._examples + more), self.seed)
        if isinstance(model, Baseline | str):
            return model
        return refit_learner(candidate.estimator, model, self.everything, self._learned_cases)

    def predict(self, models: list[Any], fold: int) -> np.ndarray:
        return np.vstack([self.draft.guesses(gaps, models) for gaps, _ in self.maskings])

    def influence(self, fills: np.ndarray) -> np.ndarray:
        """The weights of a Huber fit. In least squares a few wild hours would decide."""
        cells = self.held_out
        errors, influence = fills - cells.truth[:, None], np.ones(len(fills))
        importance = np.where(cells.outlier, 0, cells.importance)
        for _ in range(REWEIGHTINGS if importance.any() else 0):
            sizes = np.abs(errors @ simplex_weights(errors.T * (influence * importance) @ errors))
            threshold = HUBER * np.average(sizes, weights=importance) + NEGLIGIBLE
            influence = threshold / sizes.clip(threshold)
        return influence

    def loss(self, fills: np.ndarray) -> np.ndarray:
        """A channel with two values is filled with one of them."""
        values, channels = self.recording.values, self.held_out.column
        low, high = (end.reduce(values, axis=0) for end in (np.fmin, np.fmax))
        switch = ((values == low) | (values == high) | np.isnan(values)).all(axis=0)
        nearest = np.where(fills < (low + high)[channels] / 2, low[channels], high[channels])
        return super().loss(np.where(switch[channels], nearest, fills))

    def final_blend(self, stack: Stack) -> TimeBlend:
        final = self.estimation.continued(self.recording, np.random.default_rng(self.seed))
        return replace(
            self.draft,
            autoregression=final.model,
            kriging=replace(self.draft.kriging, base=self.everything.base),
            models=list(stack.models.values()),
            weights=stack.model_weights.astype(np.float32).reshape(*self.shape, -1),
        )

    def uncertainty(self, stack: Stack) -> TimeUncertainty:
        _, disagreement = combine(stack.candidate_fills, stack.weights[self.held_out.group])
        fills = self.cells._replace(values=stack.fills, disagreement=disagreement)
        return TimeUncertainty.fit(self.held_out, fills, self.recording)

    def _training_set(self, recording: Recording) -> TrainingSet:
        """With few channels, time says more than the rest of a row, whose learners stay small."""
        effort = min(self.effort, max(recording.width / CHANNELS_A_SECOND, MIN_EFFORT))
        return TrainingSet.of(recording, self.cases, effort, self.seed)

    @cached_property
    def _learned_cases(self) -> np.ndarray:
        """The sets of channels that are often lost together get learners of their own."""
        missing, learnable = self.recording.missing, self.cases.learnable
        counts = np.bincount(self.cases.classify(missing)[1][missing], minlength=len(self.cases))
        common = learnable & (counts >= COMMON_CASE * counts.sum())
        return common if common.any() else learnable

    def _maskings(self, rng: np.random.Generator) -> Iterator[tuple[Gaps, np.ndarray]]:
        """Hidden readings, with their rows: in outages like the real ones, in others, in sensors
        that are lost for good, and last every outlier, since a held-out part has too few or many.
        """
        recording, owners, model = self.recording, self.cases.owners, self.estimation.model
        rows = excerpt(np.flatnonzero(self.held), min(HELD_ROWS, HELD_CELLS // recording.width))
        readings = max((~recording.missing[rows]).sum(), 1)
        wanted = max(STAGED_CELLS / STAGED_SHARE / readings, TRIED_ROWS / len(rows))
        rounds = int(np.clip(min(wanted, ROUNDS_A_SECOND * self.effort), MIN_ROUNDS, MAX_ROUNDS))
        for outages in [self.real or self.other] * rounds + [self.other] * OTHER_ROUNDS:
            hidden = np.zeros(recording.values.shape, bool)
            hidden[rows] = outages.staged(len(rows), STAGED_SHARE, rng)
            if (gaps := _hidden(recording, hidden, model)) is not None:
                yield gaps, gaps.rows
        turns = min(owners.max() + 1, MAX_TURNS)
        pieces = np.arange(len(rows)) * 3 * turns // len(rows)
        apart = replace(recording.take(rows), series=recording.runs(rows, pieces))
        if (gaps := _hidden(apart, pieces[:, None] % turns == owners % turns, model)) is not None:
            yield gaps, rows[gaps.rows]
        if (glitches := recording.missing & ~np.isnan(self.truth)).any():
            place, channels = np.nonzero(glitches)
            yield Gaps(recording, place, channels, model), place

    def _held_out(self, gaps: np.ndarray, rng: np.random.Generator) -> tuple[HeldOut, str]:
        """With the best of the simple methods as the baseline, and its name."""
        cells, recording, width = self.cells, self.recording, self.recording.width
        kinds = *np.divmod(cells.cases, KINDS[1]), cells.bands
        outlier = recording.missing[cells.rows, cells.channels]
        # A channel without gaps is scored as if lost for good, which counts only if none has any.
        importance = NEGLIGIBLE * (NEGLIGIBLE + (cells.bands == KINDS[2] - 1)) * ~outlier
        if gaps.any() and not outlier.all():
            rows, channels = np.nonzero(gaps)
            some = rng.permutation(len(rows))[:COUNTED_CELLS]
            real = _margins(gap_kinds(recording, rows[some], channels[some]), channels[some])
            staged = _margins(tuple(kind[~outlier] for kind in kinds), cells.channels[~outlier])
            importance[~outlier] += raked(staged, real)
        readings = (~np.isnan(self.truth)).sum(axis=0).clip(1)
        shares = np.bincount(cells.channels, importance, width) / readings
        importance[outlier] = shares[cells.channels[outlier]]
        held, labels = np.unique(cells.rows[~outlier]), self.draft.labels[cells.channels]
        self.held_out = HeldOut(
            truth=self.truth[cells.rows, cells.channels],
            baseline=np.zeros(1),
            unit=np.searchsorted(held, cells.rows) * PARTS // (len(held) + 1),
            row=cells.rows,
            column=cells.channels,
            group=np.ravel_multi_index((*kinds, labels), self.shape),
            importance=importance,
            outlier=outlier,
        )
        fills = self.predict(list(self.baselines.values()), 0).T
        best = int(np.argmin([importance @ self.loss(each) for each in fills]))
        return replace(self.held_out, baseline=fills[best]), list(self.baselines)[best]

    @cached_property
    def _examples(self) -> list[np.ndarray]:
        return self._staged_examples(self.estimation.folds(), 1)

    def _staged_examples(
        self, parts: list[tuple[Autoregression, Recording]], size: float
    ) -> list[np.ndarray]:
        """The errors of each part's model on readings that are hidden from it, for the trees."""
        rng = np.random.default_rng(self.seed)
        wanted = size * min(EXAMPLES, EXAMPLES_A_SECOND * self.effort)
        each = (REAL_SHARE + OTHER_SHARE) * sum((~part.missing).sum() for _, part in parts)
        tables = []
        for model, part in parts * int(np.clip(np.ceil(wanted / max(each, 1)), 1, MAX_ROUNDS)):
            hidden = (self.real or self.other).staged(len(part), REAL_SHARE, rng)
            hidden |= self.other.staged(len(part), OTHER_SHARE, rng)
            if (gaps := _hidden(part, hidden, model)) is not None:
                tables.append(examples(gaps, part.values))
        return [table[rng.random(len(table)) * each < 1.5 * wanted] for table in tables]


def _hidden(recording: Recording, mask: np.ndarray, model: Autoregression) -> Gaps | None:
    rows, channels = np.nonzero(mask & ~recording.missing)
    shown = replace(recording, values=np.where(mask, np.nan, recording.values))
    return Gaps(shown, rows, channels, model) if len(rows) else None


def _margins(kinds: tuple[np.ndarray, ...], channels: np.ndarray) -> list[np.ndarray]:
    lost, length, band = kinds
    return [length[:, None], np.column_stack([lost, band]), channels[:, None]]


def _periods(recording: Recording, calendar: Mapping[str, float]) -> dict[str, float]:
    span = np.ptp(recording.times)
    known = {name: period for name, period in calendar.items() if 2 <= period <= span / 2}
    detected = detect_periods(recording, list(known.values()))
    return known | {f"{period:.4g} steps ago": period for period in detected}
