"""The readings before and after a gap, and how far away they are."""

import numpy as np

from mcr_sensor.data.recording import Recording

#: A gap's reach is before * after / (before + after), from its distances to the nearest readings.
#: These edges sort it into bands, and one more band is for gaps with no reading at all.
EDGES = (0.6, 2, 6, 20, 80, 400)
ALONE = len(EDGES) + 1
SPAN, NOISE_READINGS, SUPPOSED_LENGTH = 2, 8, 24


def bands(recording: Recording, rows: np.ndarray, channels: np.ndarray) -> np.ndarray:
    """The band of each of these gaps."""
    if recording.steps is None:
        return np.full(len(rows), ALONE)
    around = neighbours(recording, rows, channels, np.zeros(len(rows)), 1)
    distances = np.abs(recording.steps[rows, None] - recording.steps[around])
    return band_of(np.where(around < 0, np.inf, distances))


def band_of(distances: np.ndarray) -> np.ndarray:
    """From the distances to the neighbours before, then to those after."""
    sides = (side.min(axis=1).clip(1e-9) for side in np.split(distances, 2, axis=1))
    nearness = sum(1 / side for side in sides)
    return np.where(nearness > 0, np.digitize(1 / np.maximum(nearness, 1e-300), EDGES), ALONE)


def outage_lengths_at(recording: Recording, rows: np.ndarray, channels: np.ndarray) -> np.ndarray:
    if recording.past_only:  # its end is not known yet
        return np.full(len(rows), SUPPOSED_LENGTH)
    before, after = neighbours(recording, rows, channels, np.zeros(len(rows)), 1).T
    series = recording.series[rows]
    start, stop = (np.searchsorted(recording.series, series, side) for side in ("left", "right"))
    return np.where(after < 0, stop, after) - np.where(before < 0, start, before + 1)


def gap_lengths(recording: Recording, rows: np.ndarray, channels: np.ndarray) -> np.ndarray:
    """The steps that each gap's outage lasts, absent rows included; if past only, has lasted."""
    before, after = neighbours(recording, rows, channels, np.zeros(len(rows)), 1).T
    series, times = recording.series[rows], recording.times
    first, stop = (np.searchsorted(recording.series, series, side) for side in ("left", "right"))
    last = rows if recording.past_only else stop - 1
    end = np.where(after < 0, times[last], times[after] - 1)
    return end - np.where(before < 0, times[first] - 1, times[before])


def neighbours(
    recording: Recording, rows: np.ndarray, channels: np.ndarray, lengths: np.ndarray, count: int
) -> np.ndarray:
    """For each gap, the rows of `count` readings before it and `count` after; -1 for none.

    The nearest are consecutive, and the others thin out to `SPAN` times the outage's length.
    """
    known, size, rank = recording.known_cells, len(recording), np.arange(count)
    if not len(known):
        return np.full((len(rows), 2 * count), -1)
    spare = (SPAN * lengths[:, None] - count).clip(0)
    offsets = rank + (spare * (rank / count) ** 3).astype(int)
    after = np.searchsorted(known, channels * size + rows)[:, None]
    places = np.hstack([after - 1 - offsets, after + offsets])
    channel, row = np.divmod(known[places.clip(0, len(known) - 1)], size)
    found = (places >= 0) & (places < len(known)) & (channel == channels[:, None])
    found[:, count:] &= not recording.past_only
    return np.where(found & (recording.series[row] == recording.series[rows, None]), row, -1)


def local_noise(
    recording: Recording, rows: np.ndarray, channels: np.ndarray, count: int = NOISE_READINGS
) -> np.ndarray:
    """The mean step between so many readings on each side of each gap; -1 if there is none."""
    known, origins = recording.known_cells, channels * len(recording)
    if recording.steps is None or not len(known):
        return np.full(len(rows), -1.0)
    readings, series = recording.values.T[~recording.missing.T], recording.series
    totals = np.cumsum(np.abs(np.diff(readings, prepend=0)))
    start, stop = (np.searchsorted(series, series[rows], side) for side in ("left", "right"))
    first, after, end = (np.searchsorted(known, origins + row) for row in (start, rows, stop))
    end = after if recording.past_only else np.minimum(end, after + count)
    # Each side's first reading, and the one after its last.
    sides = np.array([[np.maximum(first, after - count), after], [after, end]])
    steps = (sides[:, 1] - sides[:, 0] - 1).clip(0)
    sums = totals.take(sides[:, 0] + steps, mode="clip") - totals.take(sides[:, 0], mode="clip")
    return np.where(steps.any(axis=0), sums.sum(axis=0) / steps.sum(axis=0).clip(1), -1.0)
