"""Hold out whole groups or whole stretches of rows, since neighbouring rows are not independent."""

import math
import warnings
from typing import TypeAlias

import numpy as np
from sklearn.model_selection import BaseCrossValidator

from mcr_core import MCRError, require
from mcr_sensor.data.recording import Recording

#: A number of folds, or a scikit-learn splitter.
Splitter: TypeAlias = int | BaseCrossValidator


def hold_out(
    recording: Recording, cv: Splitter, rng: np.random.Generator, *, long_stretches: bool = False
) -> np.ndarray:
    """A mask of the rows of one fold. The folds share the readings of scarce channels evenly.

    A recording without groups is cut into stretches. Models of time need `long_stretches`, as they
    learn little from a recording in many pieces.
    """
    units = recording.units
    if not units.any():
        stretch_length = _long_stretch if long_stretches else _short_stretch
        length = stretch_length(len(recording), _typical_outage(recording))
        units = np.arange(len(recording)) // length
    if hasattr(cv, "split") and not isinstance(cv, str):
        return _last_fold(cv, recording, units)
    require(isinstance(cv, int) and cv >= 2, "cv", cv, "2 or more, or a scikit-learn splitter")

    units = np.unique(units, return_inverse=True)[1]
    has_readings = np.array([np.bincount(units, ~column) for column in recording.missing.T]) > 0
    units_with_channel = has_readings.sum(axis=1, keepdims=True)
    rarest_channel = np.where(has_readings, units_with_channel, np.inf).min(axis=0)
    dealt = np.lexsort((rng.random(len(rarest_channel)), rarest_channel))
    # The first unit dealt is learned from, since it may hold all that is known of a channel.
    return np.isin(units, dealt[1::cv])


def excerpt(rows: np.ndarray, limit: int, *, n_pieces: int = 12) -> np.ndarray:
    """At most about `limit` of the rows, in a few long pieces that are evenly spread."""
    if len(rows) <= limit:
        return rows
    length = math.ceil(limit / n_pieces)
    return np.concatenate([part[:length] for part in np.array_split(rows, n_pieces)])


def _last_fold(cv: BaseCrossValidator, recording: Recording, units: np.ndarray) -> np.ndarray:
    """A splitter for time series gives its longest training stretch last."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The groups parameter is ignored")
        *_, (_, rows) = cv.split(recording.values, groups=units)
    held = np.zeros(len(recording), bool)
    held[rows] = True
    if held.all():
        raise MCRError("cv holds out every row. Give a splitter that leaves some to learn from.")
    return held


def _typical_outage(recording: Recording) -> int:
    """The length in rows of the outage that the median gap lies in."""
    channels, rows = np.nonzero(recording.missing.T)
    lengths = np.sort(np.bincount(recording.runs(rows, channels)))
    if not len(lengths):
        return 0
    return lengths[np.searchsorted(np.cumsum(lengths), lengths.sum() / 2)]


def _short_stretch(
    n_rows: int, outage: int, *, min_length: int = 24, fewest: int = 24, most: int = 400
) -> int:
    """The length of a typical outage, as far as that gives from `fewest` to `most` stretches."""
    length = max(outage, min_length, n_rows // most)
    return min(length, math.ceil(n_rows / fewest))


def _long_stretch(
    n_rows: int, outage: int, *, min_length: int = 48, fewest: int = 12, most: int = 64
) -> int:
    """Twice the length of a typical outage, with the same proviso."""
    length = max(2 * outage, min_length, n_rows // most)
    return min(length, math.ceil(n_rows / fewest))
