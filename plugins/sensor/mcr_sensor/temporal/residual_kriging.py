"""Kriging along time: of a channel's readings, and of the errors that models of a row make there.

The second is known as regression kriging. A model that was too low just before an outage and just
after it is likely to be too low within it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mcr_core import stored
from mcr_sensor.data.holdout import excerpt
from mcr_sensor.data.neighbours import neighbours, outage_rows
from mcr_sensor.data.recording import Recording, distinct_rows
from mcr_sensor.data.regression import RowModel, RowRegression
from mcr_sensor.temporal.kriging import Covariances

#: An outage of at most this many rows is a short one.
SHORT_OUTAGE = 2
#: The noise that is given to a reading which must not count.
IGNORED = 1e9


def is_scattered(recording: Recording, *, min_run: float = 4) -> bool:
    """Whether a row's pattern of gaps lasts for fewer than `min_run` rows on average."""
    rows = np.flatnonzero(recording.missing.any(axis=1))
    _, patterns = distinct_rows(recording.missing[rows])
    return len(rows) < min_run * recording.runs(rows, patterns).max(initial=0)


class Segments(NamedTuple):
    """A segment is one channel in a run of rows with the same gaps. It takes one linear solve."""

    rows: np.ndarray  #: each segment's first
    channels: np.ndarray
    around: np.ndarray  #: (segments, neighbours): the rows of the readings before it and after
    is_ignored: np.ndarray  #: marks the neighbours that are glitches, or are not there
    gaps: np.ndarray  #: the positions, among those asked for, of the gaps in these segments
    segment_of: np.ndarray  #: for each of those gaps


@stored("sensor-kriging")
@dataclass(frozen=True)
class ResidualKriging:
    """Its methods take gaps as ascending `rows` and their `channels`."""

    readings: Covariances  #: of each channel
    errors: Covariances  #: of the linear model, for each case and channel
    n_neighbours: tuple[int, int]  #: on each side of a short outage, and of a long one

    @classmethod
    def fit(
        cls,
        recording: Recording,
        regression: RowRegression,
        *,
        max_rows: int = 3000,
        max_cells: int = 500_000,
    ) -> "ResidualKriging":
        """Learn the covariances in time, from an excerpt of the recording."""
        width = recording.width
        cases = regression.cases
        limit = min(max_rows, max_cells // width)
        recording = recording.take(excerpt(np.arange(len(recording)), limit))
        values = recording.values.clip(*regression.fences)
        bridged = cases.bridged(recording)

        errors = Covariances.white(len(cases) * width)
        for case in range(len(cases)):
            residuals = values - _linear_guesses(regression, bridged, case)
            channels = np.flatnonzero(~np.isnan(residuals).all(axis=0))
            if len(channels):
                fitted = Covariances.fit(
                    residuals[:, channels], recording.times, recording.series, oscillations=False
                )
                errors.shapes[case * width + channels] = fitted.shapes
                errors.weights[case * width + channels] = fitted.weights
        readings = Covariances.fit(values, recording.times, recording.series)
        # Scattered gaps make many segments, which can afford few neighbours.
        return cls(readings, errors, (2, 2) if is_scattered(recording) else (4, 12))

    def interpolated(
        self, recording: Recording, rows: np.ndarray, channels: np.ndarray, fences: np.ndarray
    ) -> np.ndarray:
        """A guess at each gap from its channel's readings alone; 0 if there are none."""
        guesses = np.zeros(len(rows))
        for segments in self.segments(recording, rows, channels, fences):
            readings = recording.values[segments.around, segments.channels[:, None], None]
            covariances = self.readings.take(segments.channels)
            guesses[segments.gaps] = _kriged(recording, rows, segments, covariances, readings)[:, 0]
        return guesses

    def corrections(
        self,
        recording: Recording,
        rows: np.ndarray,
        channels: np.ndarray,
        regression: RowRegression,
        models: Sequence[RowModel],
        completed: Recording,
    ) -> np.ndarray:
        """What to add to each model's guess at each gap, as (gaps, models).

        A model's errors at the neighbours are those that it makes there with the gaps of the
        segment's row. The neighbours' rows are read from `completed`, since other gaps in them
        would each cost a solve.
        """
        corrections = np.zeros((len(rows), len(models)))
        for segments in self.segments(recording, rows, channels, regression.fences):
            masks, pattern = distinct_rows(recording.missing[segments.rows])
            sets, cases = regression.cases.classify(masks)

            # Segments with the same pattern share the work on a neighbour.
            keys = pattern[:, None] * len(recording) + segments.around
            distinct, which = np.unique(keys, return_inverse=True)
            patterns, neighbour_rows = np.divmod(distinct, len(recording))
            features = completed.features(neighbour_rows, hidden=masks[patterns])
            cells = which.reshape(keys.shape), segments.channels[:, None]
            guesses = regression.guesses(models, features, sets[patterns])[cells]
            errors = recording.values[segments.around, segments.channels[:, None], None] - guesses

            # A neighbour that lacks more sensors than the segment's row has larger errors.
            _, first = np.unique(pattern, return_index=True)
            usual = regression.deviations(recording.features(segments.rows[first]))
            ratios = (
                regression.deviations(features)[cells] / usual[pattern, segments.channels, None]
            )
            extra_noise = (ratios**2 - 1).clip(0)

            signals = cases[pattern, segments.channels] * recording.width + segments.channels
            covariances = self.errors.take(signals)
            kriged = _kriged(recording, rows, segments, covariances, errors, extra_noise)
            corrections[segments.gaps] = kriged
        return corrections

    def segments(
        self,
        recording: Recording,
        rows: np.ndarray,
        channels: np.ndarray,
        fences: np.ndarray,
        *,
        max_segments: int = 2000,
        max_cells: int = 300_000,
    ) -> Iterator[Segments]:
        """The segments of these gaps that have any neighbour, in batches."""
        distinct, place = np.unique(rows, return_inverse=True)
        runs = recording.runs(distinct, distinct_rows(recording.missing[distinct])[1])
        keys = runs[place] * recording.width + channels
        _, first, segment_of = np.unique(keys, return_index=True, return_inverse=True)
        first_rows = rows[first]
        channels = channels[first]
        lengths = outage_rows(recording, first_rows, channels)

        size = min(max_segments, max_cells // recording.width)
        by_length = np.flatnonzero(lengths <= SHORT_OUTAGE), np.flatnonzero(lengths > SHORT_OUTAGE)
        for alike, count in zip(by_length, self.n_neighbours, strict=True):
            for start in range(0, len(alike), size):
                batch = alike[start : start + size]
                span = 2 * lengths[batch]
                around = neighbours(recording, first_rows[batch], channels[batch], count, span=span)
                has_neighbour = (around >= 0).any(axis=1)
                if not has_neighbour.any():
                    continue
                batch = batch[has_neighbour]
                around, is_ignored = _screened(
                    recording, around[has_neighbour], channels[batch], fences
                )
                gaps = np.flatnonzero(np.isin(segment_of, batch))
                members = np.searchsorted(batch, segment_of[gaps])
                yield Segments(
                    first_rows[batch], channels[batch], around, is_ignored, gaps, members
                )


def _linear_guesses(
    regression: RowRegression, recording: Recording, case: int, *, max_excess: float = 1.3
) -> np.ndarray:
    """The linear guess at each cell (rows, channels), were it a gap of this case.

    It is NaN for channels that the case never loses, and where other gaps in the row raise the
    deviation to `max_excess` times its median.
    """
    guesses = np.full(recording.values.shape, np.nan)
    for channels in regression.cases.turns(case):
        hidden = np.isin(np.arange(recording.width), channels)
        features = recording.features(np.arange(len(recording)), hidden)
        deviations = regression.deviations(features)[:, channels]
        is_usual = deviations <= max_excess * np.median(deviations, axis=0)
        guesses[:, channels] = np.where(is_usual, regression.fill(features)[:, channels], np.nan)
    return guesses


def _screened(
    recording: Recording, around: np.ndarray, channels: np.ndarray, fences: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The neighbours' rows, with another's in place of any -1; and a mask of those to ignore."""
    is_absent = around < 0
    around = np.where(is_absent, around.max(axis=1, keepdims=True), around)
    readings = recording.values[around, channels[:, None]]
    low, high = fences[:, channels, None]
    is_outlier = (readings < low) | (readings > high)
    # A glitch says nothing, but a level that most neighbours share does.
    is_glitch = is_outlier & (is_outlier.mean(axis=1, keepdims=True) < 0.5)
    return around, is_absent | is_glitch


def _kriged(
    recording: Recording,
    rows: np.ndarray,
    segments: Segments,
    covariances: Covariances,
    values: np.ndarray,
    extra_noise: np.ndarray | float = 0.0,
    *,
    max_gaps: int = 60_000,
) -> np.ndarray:
    """From `values` (segments, neighbours, versions) to estimates (segments' gaps, versions)."""
    times = recording.times[segments.around]
    values = np.where(segments.is_ignored[:, :, None], 0, values)
    duals = covariances.duals(times, values, IGNORED * segments.is_ignored + extra_noise)
    estimates = []
    for start in range(0, len(segments.gaps), max_gaps):
        segment = segments.segment_of[start : start + max_gaps]
        gap_rows = rows[segments.gaps[start : start + max_gaps]]
        lags = recording.times[gap_rows, None] - times[segment]
        to_neighbours = covariances.take(segment).at(lags)
        estimates.append(np.einsum("gk,gkv->gv", to_neighbours, duals[segment]))
    return np.vstack(estimates)
