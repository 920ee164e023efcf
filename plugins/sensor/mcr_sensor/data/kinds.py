"""Channels that are no plain numbers. An angle is modelled as a sine and a cosine, and a meter as
its rate.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from mcr_core import MCRError, stored
from mcr_sensor.data.neighbours import neighbours
from mcr_sensor.data.recording import Recording

TURN, MIN_RISES = 360, 4


@stored("sensor-kinds")
@dataclass(frozen=True)
class Kinds:
    angles: dict[int, float] = field(default_factory=dict)  #: the lowest value: 0 or -180
    meters: dict[int, float] = field(default_factory=dict)  #: the usual steps between readings

    @classmethod
    def fit(cls, recording: Recording, angles: Sequence[int], meters: Sequence[int]) -> "Kinds":
        """A channel that often rises and never falls is a meter, even if it is not named as one."""
        kinds = cls(
            {c: -TURN / 2 if np.nanmin(recording.values[:, c]) < 0 else 0.0 for c in angles}
        )
        if recording.steps is None:
            if meters:
                raise MCRError("Meters need times. Give time (--time or --in-order).")
            return kinds
        for channel in np.setdiff1d(np.arange(recording.width), angles).tolist():
            _, changes, apart = _changes(recording, channel)
            if channel in meters or ((changes > 0).sum() >= MIN_RISES and changes.min() >= 0):
                kinds.meters[channel] = float(np.median(apart)) if len(apart) else 1.0
        return kinds

    @property
    def special(self) -> list[int]:
        return [*self.angles, *self.meters]

    def extended(self, labels: np.ndarray) -> np.ndarray:
        """The last axis has an entry for each channel. Repeat an angle's for its cosine."""
        return np.concatenate([labels, labels[..., list(self.angles)]], axis=-1)

    def encode(self, recording: Recording) -> Recording:
        values, width = self.extended(recording.values), recording.width
        radians = np.radians(values[:, width:])
        values[:, list(self.angles)], values[:, width:] = np.sin(radians), np.cos(radians)
        for channel, usual in self.meters.items():
            rows, changes, apart = _changes(recording, channel)
            # A fall is a reset, and the mean rate over an outage is not that of its last step.
            kept = (changes >= 0) & (apart > 0) & (apart < 1.5 * usual)
            values[:, channel] = np.nan
            values[rows[kept], channel] = changes[kept] / apart[kept]
        return replace(recording, values=values)

    def decode(self, recording: Recording, completed: np.ndarray) -> np.ndarray:
        """The channels of the original `recording`, from encoded ones without gaps."""
        values = completed[:, : recording.width].copy()
        for (channel, low), cosine in zip(
            self.angles.items(), completed.T[recording.width :], strict=True
        ):
            values[:, channel] = (
                np.degrees(np.arctan2(values[:, channel], cosine)) - low
            ) % TURN + low
        for channel in self.meters:
            values[:, channel] = _accumulated(recording, channel, values[:, channel])
        return values

    def departures(self, values: np.ndarray, centres: np.ndarray) -> np.ndarray:
        """For the `special` channels; an angle's go the short way round."""
        apart, count = (values - centres)[:, self.special], len(self.angles)
        apart[:, :count] = (apart[:, :count] + TURN / 2) % TURN - TURN / 2
        return apart

    def folded(self, errors: np.ndarray) -> np.ndarray:
        """From the errors of encoded channels, each channel's. An angle's is about its chord."""
        own, cosines = np.split(errors.copy(), [len(errors) - len(self.angles)])
        own[list(self.angles)] = np.degrees(np.hypot(own[list(self.angles)], cosines))
        return own


def _changes(recording: Recording, channel: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows of readings that follow another, the change since that, and the steps since."""
    rows = np.flatnonzero(~recording.missing[:, channel])
    same = np.diff(recording.series[rows]) == 0
    return (
        rows[1:][same],
        np.diff(recording.values[rows, channel])[same],
        np.diff(recording.times[rows])[same],
    )


def _accumulated(recording: Recording, channel: int, rates: np.ndarray) -> np.ndarray:
    """Between two readings, the rates share out the real rise. Elsewhere they are added up."""
    readings, rows = (
        recording.values[:, channel].copy(),
        np.flatnonzero(recording.missing[:, channel]),
    )
    steps = np.diff(recording.times, prepend=recording.times[:1]).clip(0)
    total, clock = np.cumsum(np.nan_to_num(rates).clip(0) * steps), recording.times
    before, after = neighbours(recording, rows, np.full(len(rows), channel), 0.0 * rows, 1).T
    first, last = (np.where(edge < 0, np.nan, readings[edge]) for edge in (before, after))
    gained, whole = total[rows] - total[before], total[after] - total[before]
    evenly = (clock[rows] - clock[before]) / (clock[after] - clock[before]).clip(1e-9)
    shares = np.where(whole > 0, gained / whole.clip(1e-300), evenly)
    unbounded = np.where(before < 0, last - (total[after] - total[rows]), first + gained)
    readings[rows] = np.where(last >= first, first + shares * (last - first), unbounded)
    return readings
