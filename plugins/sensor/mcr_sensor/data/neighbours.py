"""The readings before and after a gap, and how far away they are.

A gap is one cell, given by an entry of `rows` and one of `channels`.
"""

import numpy as np

from mcr_sensor.data.recording import Recording

#: A gap that lies a steps after a reading and b before the next has the depth a * b / (a + b), to
#: which the variance of a Brownian bridge is proportional. These edges sort depths into bands.
BAND_EDGES = (0.6, 2, 6, 20, 80, 400)
#: The last band is for gaps whose channel has no reading in their series, or that have no times.
NO_NEIGHBOUR = len(BAND_EDGES) + 1
N_BANDS = NO_NEIGHBOUR + 1
#: From this band on a gap is remote: its channel's readings are too far away to say much about it.
REMOTE_BAND = 5
#: A gap's fill and limits may use this many readings on each side, however far away they are.
FARTHEST_READING = 64


def neighbours(
    recording: Recording,
    rows: np.ndarray,
    channels: np.ndarray,
    count: int = 1,
    *,
    span: np.ndarray | None = None,
) -> np.ndarray:
    """The rows of `count` readings before each gap and `count` after it, as (gaps, 2 * count).

    Each side starts with the nearest, and has -1 where there are no more. The readings are
    consecutive, unless a gap has a `span`: then they thin out so as to reach about that far.
    """
    known = recording.known_cells
    if not len(known):
        return np.full((len(rows), 2 * count), -1)
    offsets = np.arange(count)
    if span is not None:
        skipped = (span[:, None] - count).clip(0)
        offsets = offsets + (skipped * (offsets / count) ** 3).astype(int)
    after = np.searchsorted(known, channels * len(recording) + rows)[:, None]
    places = np.hstack([after - 1 - offsets, after + offsets])
    channel, row = np.divmod(known[places.clip(0, len(known) - 1)], len(recording))
    found = (places >= 0) & (places < len(known)) & (channel == channels[:, None])
    found &= recording.series[row] == recording.series[rows, None]
    if recording.past_only:
        found[:, count:] = False
    return np.where(found, row, -1)


def distances_to(recording: Recording, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The steps from each row to its `neighbours`; infinite where there is none."""
    distances = np.abs(recording.times[rows, None] - recording.times[others])
    return np.where(others < 0, np.inf, distances)


def edge_distances(recording: Recording, rows: np.ndarray, channels: np.ndarray) -> np.ndarray:
    """The steps to the nearest reading on each side, as (gaps, 2). Without times, none is near."""
    if not recording.has_times:
        return np.full((len(rows), 2), np.inf)
    return distances_to(recording, rows, neighbours(recording, rows, channels))


def bands(recording: Recording, rows: np.ndarray, channels: np.ndarray) -> np.ndarray:
    """The band of each gap's depth."""
    return band_of(edge_distances(recording, rows, channels))


def band_of(distances: np.ndarray) -> np.ndarray:
    """The band of each gap, from its `distances_to` its neighbours."""
    before, after = np.split(distances, 2, axis=1)
    nearness = 1 / before.min(axis=1).clip(1e-9) + 1 / after.min(axis=1).clip(1e-9)
    depth = 1 / np.maximum(nearness, 1e-300)
    return np.where(nearness > 0, np.digitize(depth, BAND_EDGES), NO_NEIGHBOUR)


def outage_rows(
    recording: Recording, rows: np.ndarray, channels: np.ndarray, *, if_unknown: int = 24
) -> np.ndarray:
    """The number of rows in each gap's outage. Where only the past is seen, its end is unknown."""
    if recording.past_only:
        return np.full(len(rows), if_unknown)
    before, after = neighbours(recording, rows, channels).T
    start, stop = recording.series_bounds(rows)
    return np.where(after < 0, stop, after) - np.where(before < 0, start, before + 1)


def outage_steps(recording: Recording, rows: np.ndarray, channels: np.ndarray) -> np.ndarray:
    """The steps that each gap's outage lasts, absent rows included.

    Where only the past is seen, they are the steps that it has lasted so far.
    """
    times = recording.times
    before, after = neighbours(recording, rows, channels).T
    start, stop = recording.series_bounds(rows)
    last = rows if recording.past_only else stop - 1
    end = np.where(after < 0, times[last], times[after] - 1)
    return end - np.where(before < 0, times[start] - 1, times[before])


def local_noise(
    recording: Recording, rows: np.ndarray, channels: np.ndarray, count: int = 8
) -> np.ndarray:
    """The mean absolute change between the `count` readings on each side of each gap.

    The change across the gap does not count. The result is NaN where there is no other.
    """
    known = recording.known_cells
    if not recording.has_times or not len(known):
        return np.full(len(rows), np.nan)
    readings = recording.values.T[~recording.missing.T]
    path_lengths = np.cumsum(np.abs(np.diff(readings, prepend=0)))

    # These are positions among the readings. Each side runs from its first up to its stop.
    origins = channels * len(recording)
    series_start, series_stop = recording.series_bounds(rows)
    after = np.searchsorted(known, origins + rows)
    earliest = np.maximum(np.searchsorted(known, origins + series_start), after - count)
    latest = np.minimum(np.searchsorted(known, origins + series_stop), after + count)
    firsts = np.array([earliest, after])
    stops = np.array([after, after if recording.past_only else latest])

    n_changes = (stops - firsts - 1).clip(0)
    ends = path_lengths.take(firsts + n_changes, mode="clip")
    sums = ends - path_lengths.take(firsts, mode="clip")
    return np.where(n_changes.any(axis=0), sums.sum(axis=0) / n_changes.sum(axis=0).clip(1), np.nan)


def with_context(recording: Recording, first: int, last: int) -> np.ndarray:
    """The rows from `first` to `last`, and those of each channel's nearest readings beyond them."""
    first, last = np.clip([first, last], 0, len(recording) - 1)
    ends = np.repeat([first, last], recording.width)
    channels = np.tile(np.arange(recording.width), 2)
    beyond = neighbours(recording, ends, channels, FARTHEST_READING)
    return np.union1d(np.arange(first, last + 1), beyond[beyond >= 0])
