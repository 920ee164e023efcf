"""The guesses that get blended: each learner's, moved by its errors at the readings before and
after the gap, and last an interpolation of those readings alone.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mcr_core import stored
from mcr_sensor.data.holdout import excerpt
from mcr_sensor.data.neighbours import ALONE, band_of, neighbours, outage_lengths_at
from mcr_sensor.data.recording import Recording, distinct_rows
from mcr_sensor.model.cases import Cases
from mcr_sensor.model.kriging import Covariances
from mcr_sensor.model.learners import BaseLearners, linear_fill

SHORT_OUTAGE, LONG_RUN, FITTED_ROWS, FITTED_CELLS = 2, 4, 3000, 500_000
DISTURBED = 1.3  # times the usual deviation
IGNORED = 1e9  # the noise of a reading that must not count
CHUNK_CELLS, CHUNK_SEGMENTS, CHUNK_SEGMENT_CELLS = 60_000, 2000, 300_000


def is_scattered(recording: Recording) -> bool:
    """Whether a row's pattern of gaps seldom lasts."""
    rows = np.flatnonzero(recording.missing.any(axis=1))
    runs = recording.runs(rows, distinct_rows(recording.missing[rows])[1])
    return len(rows) < LONG_RUN * runs.max(initial=0)


class Predictions(NamedTuple):
    """For some rows; every array starts with the axes (rows, channels)."""

    guesses: np.ndarray
    bands: np.ndarray
    deviations: np.ndarray  #: the linear model's


class Segments(NamedTuple):
    """A segment is one channel in a run of rows that have the same gaps."""

    first: np.ndarray  #: positions among the rows asked for
    last: np.ndarray
    channels: np.ndarray

    def take(self, chosen: np.ndarray) -> "Segments":
        return Segments(*(part[chosen] for part in self))


@stored("sensor-guesser", renamed={"panel": "base"})
@dataclass(frozen=True)
class ResidualKriging:
    base: BaseLearners
    readings: Covariances  #: of each channel
    errors: Covariances  #: of the linear model, for each case and channel
    counts: tuple[int, int] = (5, 16)  #: neighbours on each side of a short and of a long outage

    @classmethod
    def fit(cls, base: BaseLearners, recording: Recording, cases: Cases) -> "ResidualKriging":
        """Learn the covariance in time of the readings, and of the linear model's errors."""
        width = recording.width
        if recording.steps is None:
            return cls(base, Covariances.white(0), Covariances.white(0))
        limit = min(FITTED_ROWS, FITTED_CELLS // width)
        recording = recording.take(excerpt(np.arange(len(recording)), limit))
        low, high = (fence[:width] for fence in base.linear.scaler.fences())
        values, rows = recording.values.clip(low, high), np.arange(len(recording))
        errors, timing = Covariances.white(len(cases) * width), (recording.times, recording.series)
        # Each run of rows with the same gaps has its own neighbours: many runs can afford few.
        counts, bridged = (2, 2) if is_scattered(recording) else (4, 12), cases.bridged(recording)
        for case in range(len(cases)):
            residuals = np.full(values.shape, np.nan)
            for channels in cases.turns(case):
                features = bridged.features(rows, np.isin(np.arange(width), channels))
                deviations = base.deviations(features, width)[:, channels]
                residual = values[:, channels] - linear_fill(base.linear, features)[:, channels]
                usual = deviations <= DISTURBED * np.median(deviations, axis=0)
                residuals[:, channels] = np.where(usual, residual, np.nan)
            if len(channels := np.flatnonzero(~np.isnan(residuals).all(axis=0))):
                fitted = Covariances.fit(residuals[:, channels], *timing, waves=False)
                errors.shapes[case * width + channels] = fitted.shapes
                errors.weights[case * width + channels] = fitted.weights
        return cls(base, Covariances.fit(values, *timing), errors, counts)

    def alone(self, recording: Recording, rows: np.ndarray, sets: np.ndarray) -> Predictions:
        """As if no channel had a reading of its own nearby."""
        features, width = recording.features(rows), recording.width
        guesses = self.base.guesses(features, sets, width)
        guesses = np.concatenate([guesses, np.zeros((len(rows), width, 1))], axis=2)
        bands = np.full((len(rows), width), ALONE)
        return Predictions(guesses, bands, self.base.deviations(features, width))

    def in_time(
        self,
        recording: Recording,
        rows: np.ndarray,
        sets: np.ndarray,
        cases: np.ndarray,
        alone: Predictions,
        completed: Recording | None = None,
    ) -> Predictions:
        """Correct the cells whose entry in `cases` is not -1.

        Neighbours are read from `completed` if given, which spares a solve for each one's own gaps.
        """
        if recording.steps is None:
            return alone
        predictions = Predictions(alone.guesses.copy(), alone.bands.copy(), alone.deviations)
        masks, patterns = distinct_rows(recording.missing[rows])
        runs = recording.runs(rows, patterns)
        starts = np.flatnonzero(np.diff(runs, prepend=-1))
        run, channels = np.nonzero(cases[starts] >= 0)
        segments = Segments(starts[run], np.append(starts[1:], len(rows))[run] - 1, channels)
        lengths = outage_lengths_at(recording, rows[segments.first], channels)
        size = min(CHUNK_SEGMENTS, CHUNK_SEGMENT_CELLS // recording.width)
        for short, count in zip((True, False), self.counts, strict=True):
            alike = np.flatnonzero((lengths <= SHORT_OUTAGE) == short)
            for chunk in np.split(alike, range(size, len(alike), size)):
                some = segments.take(chunk)
                around = neighbours(
                    recording, rows[some.first], some.channels, lengths[chunk], count
                )
                if len(found := np.flatnonzero((around >= 0).any(axis=1))):
                    some, around = some.take(found), around[found]
                    kinds = patterns[some.first], sets[some.first]
                    covariances = self.errors.take(
                        cases[some.first, some.channels] * recording.width + some.channels
                    )
                    source = completed or recording
                    nearby = self._at_neighbours(source, around, some.channels, masks, *kinds)
                    self._correct(recording, rows, some, around, covariances, *nearby, predictions)
        return predictions

    def _at_neighbours(
        self,
        recording: Recording,
        around: np.ndarray,
        channels: np.ndarray,
        masks: np.ndarray,
        patterns: np.ndarray,
        sets: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The neighbours' readings, and the guesses and deviations that they get with the gaps of
        the segment's own rows.
        """
        # A neighbour that is not there borrows another's row, and is ignored later.
        around = np.where(around < 0, around.max(axis=1, keepdims=True), around)
        readings = recording.values[around, channels[:, None]]
        keys = patterns[:, None] * len(recording) + around
        keys, first, which = np.unique(keys, return_index=True, return_inverse=True)
        features = recording.features(keys % len(recording), masks[keys // len(recording)])
        cells = which.reshape(around.shape), channels[:, None]
        guesses = self.base.guesses(features, sets[first // around.shape[1]], recording.width)
        deviations = self.base.deviations(features, recording.width)
        return readings, guesses[cells], deviations[cells]

    def _correct(
        self,
        recording: Recording,
        rows: np.ndarray,
        segments: Segments,
        around: np.ndarray,
        covariances: Covariances,
        readings: np.ndarray,
        guesses: np.ndarray,
        deviations: np.ndarray,
        predictions: Predictions,
    ) -> None:
        assert recording.steps is not None
        low, high = (fence[segments.channels, None] for fence in self.base.linear.scaler.fences())
        outlying = (readings < low) | (readings > high)
        # A glitch says nothing, but a level that most neighbours share does.
        absent = (around < 0) | (outlying & (outlying.mean(axis=1, keepdims=True) < 0.5))
        # A neighbour that lacks more sensors than the gap's own row has errors of its own.
        ratios = deviations / predictions.deviations[segments.first, segments.channels, None]
        extra_noise, times = IGNORED * absent, recording.steps[around]
        own = self.readings.take(segments.channels)
        misses = np.where(absent[:, :, None], 0, readings[:, :, None] - guesses)
        error_duals = covariances.duals(times, misses, extra_noise + (ratios**2 - 1).clip(0))
        reading_duals = own.duals(times, np.where(absent, 0, readings)[:, :, None], extra_noise)
        sizes = segments.last - segments.first + 1
        owners = np.repeat(np.arange(len(sizes)), sizes)
        places = np.arange(len(owners)) - (np.cumsum(sizes) - sizes - segments.first)[owners]
        for start in range(0, len(owners), CHUNK_CELLS):
            segment, place = (
                owners[start : start + CHUNK_CELLS],
                places[start : start + CHUNK_CELLS],
            )
            lags = recording.steps[rows[place], None] - times[segment]
            cells = place, segments.channels[segment]
            shifts = (
                np.einsum("ck,ckv->cv", each.take(segment).at(lags), duals[segment])
                for each, duals in ((covariances, error_duals), (own, reading_duals))
            )
            predictions.guesses[cells] += np.hstack(list(shifts))
            predictions.bands[cells] = band_of(np.where(absent[segment], np.inf, np.abs(lags)))
