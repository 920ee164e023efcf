"""Hold out whole groups or whole stretches."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from mcr_core import MCRError, require
from mcr_sensor.data.recording import Recording

MIN_STRETCHES, MAX_STRETCHES, SHORTEST_STRETCH = 24, 400, 24
FEW_STRETCHES, USUAL_STRETCHES = 12, 64
PIECE_ROWS, PIECES = 100, 12


def outage_lengths(recording: Recording) -> np.ndarray:
    """The length in rows of every outage of every channel."""
    channels, rows = np.nonzero(recording.missing.T)
    return np.bincount(recording.runs(rows, channels))


def short_stretches(rows: int, outage: int) -> int:
    """Long enough for the outage that a typical gap is in, if enough stretches remain."""
    return min(max(outage, SHORTEST_STRETCH, rows // MAX_STRETCHES), -(-rows // MIN_STRETCHES))


def long_stretches(rows: int, outage: int) -> int:
    """For models of time, which learn little from a recording in many pieces."""
    length = max(2 * outage, 2 * SHORTEST_STRETCH, rows // USUAL_STRETCHES)
    return min(length, -(-rows // FEW_STRETCHES))


def hold_out(
    recording: Recording,
    cv: Any,
    rng: np.random.Generator,
    stretch: Callable[[int, int], int] = short_stretches,
) -> np.ndarray:
    """A mask of one fold. Folds share the readings of scarce channels evenly."""
    units = recording.units if recording.units.any() else _stretches(recording, stretch)
    held = np.zeros(len(recording), bool)
    if hasattr(cv, "split") and not isinstance(cv, str):
        # The last, since a splitter for time series gives its longest training stretch last.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The groups parameter is ignored")
            *_, (_, rows) = cv.split(recording.values, groups=units)
        held[rows] = True
        if held.all():
            raise MCRError(
                "cv holds out every row. Give a splitter that leaves some to learn from."
            )
        return held
    require(isinstance(cv, int) and cv >= 2, "cv", cv, "2 or more, or a scikit-learn splitter")
    units = np.unique(units, return_inverse=True)[1]
    known = np.array([np.bincount(units, ~column) for column in recording.missing.T]) > 0
    rarest = np.where(known, known.sum(axis=1, keepdims=True), np.inf).min(axis=0)
    dealt = np.lexsort((rng.random(len(rarest)), rarest))
    # The first unit dealt is learned from, since it may hold all that is known of a channel.
    return np.isin(units, dealt[1::cv])


def excerpt(rows: np.ndarray, limit: int) -> np.ndarray:
    """At most about `limit` of the rows, in a few long pieces that are evenly spread."""
    if len(rows) <= limit:
        return rows
    return np.concatenate([part[: -(-limit // PIECES)] for part in np.array_split(rows, PIECES)])


def thinned(rows: np.ndarray, limit: int, rng: np.random.Generator) -> np.ndarray:
    """At most about `limit` of the rows, in consecutive pieces."""
    size = int(np.clip(limit // 40, 1, PIECE_ROWS))
    pieces = np.arange(len(rows)) // size
    return rows[np.isin(pieces, rng.permutation(-(-len(rows) // size))[: limit // size])]


def _stretches(recording: Recording, stretch: Callable[[int, int], int]) -> np.ndarray:
    lengths = np.sort(outage_lengths(recording))
    typical = lengths[np.searchsorted(np.cumsum(lengths), lengths.sum() / 2)] if len(lengths) else 0
    return np.arange(len(recording)) // stretch(len(recording), typical)
