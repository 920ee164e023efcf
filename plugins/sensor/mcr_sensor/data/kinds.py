"""Channels that are not plain numbers: angles, and meters with their running totals."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from mcr_core import MCRError, stored
from mcr_sensor.data.neighbours import neighbours
from mcr_sensor.data.recording import Recording

FULL_TURN = 360  # degrees


@stored("sensor-kinds")
@dataclass(frozen=True)
class ChannelKinds:
    """Models see an angle as a sine and a cosine, and a meter as its rate of rise.

    The sine and the rate take the channel's place. The cosines follow all other channels.

    Parameters
    ----------
    angles : dict
        For each such channel, the lowest value of its range: 0 or -180.
    meters : dict
        For each such channel, the usual number of steps between its readings.
    """

    angles: dict[int, float] = field(default_factory=dict)
    meters: dict[int, float] = field(default_factory=dict)

    @classmethod
    def fit(
        cls,
        recording: Recording,
        angles: Sequence[int],
        meters: Sequence[int],
        plain: Sequence[int] = (),
        *,
        min_rises: int = 4,
    ) -> "ChannelKinds":
        """A channel that rises `min_rises` times and never falls is a meter, named so or not.

        Angles are found too, except among the channels that are declared `plain`.
        """
        kinds = cls()
        if recording.has_times:
            free = np.setdiff1d(np.arange(recording.width), [*angles, *meters, *plain]).tolist()
            angles = sorted([*angles, *(one for one in free if _wraps_round(recording, one))])
        for channel in angles:
            is_signed = np.nanmin(recording.values[:, channel]) < 0
            kinds.angles[channel] = -FULL_TURN / 2 if is_signed else 0.0
        if not recording.has_times:
            if meters:
                raise MCRError("Meters need times. Give time (--time or --in-order).")
            return kinds
        for channel in np.setdiff1d(np.arange(recording.width), angles).tolist():
            _, changes, intervals = _changes(recording, channel)
            only_rises = (changes > 0).sum() >= min_rises and changes.min() >= 0
            if channel in meters or only_rises:
                kinds.meters[channel] = float(np.median(intervals)) if len(intervals) else 1.0
        return kinds

    @property
    def transformed(self) -> list[int]:
        """The angles, then the meters."""
        return [*self.angles, *self.meters]

    def extended(self, labels: np.ndarray) -> np.ndarray:
        """Along a last axis with an entry for each channel, repeat each angle's for its cosine."""
        return np.concatenate([labels, labels[..., list(self.angles)]], axis=-1)

    def encode(self, recording: Recording) -> Recording:
        values = self.extended(recording.values)
        radians = np.radians(values[:, recording.width :])
        values[:, list(self.angles)] = np.sin(radians)
        values[:, recording.width :] = np.cos(radians)
        for channel, usual_interval in self.meters.items():
            rows, changes, intervals = _changes(recording, channel)
            # A fall is a reset, and the mean rate over an outage is not that of its last step.
            kept = (changes >= 0) & (intervals > 0) & (intervals < 1.5 * usual_interval)
            values[:, channel] = np.nan
            values[rows[kept], channel] = changes[kept] / intervals[kept]
        return replace(recording, values=values)

    def decode(self, recording: Recording, completed: np.ndarray) -> np.ndarray:
        """The values of the original `recording`, from encoded ones whose gaps are filled."""
        values = completed[:, : recording.width].copy()
        cosines = completed.T[recording.width :]
        for (channel, lowest), cosine in zip(self.angles.items(), cosines, strict=True):
            degrees = np.degrees(np.arctan2(values[:, channel], cosine))
            values[:, channel] = (degrees - lowest) % FULL_TURN + lowest
        for channel in self.meters:
            values[:, channel] = _accumulated(recording, channel, values[:, channel])
        return values

    def differences(self, values: np.ndarray, others: np.ndarray) -> np.ndarray:
        """`values - others` in the `transformed` channels. Angles go the short way round."""
        differences = (values - others)[:, self.transformed]
        of_angles = differences[:, : len(self.angles)]
        of_angles[:] = (of_angles + FULL_TURN / 2) % FULL_TURN - FULL_TURN / 2
        return differences

    def decoded_errors(self, errors: np.ndarray) -> np.ndarray:
        """Each channel's RMSE, from those of the encoded channels.

        An angle's is the length of the chord on the unit circle, which is near that of a short arc.
        """
        angles = list(self.angles)
        decoded, of_cosines = np.split(errors.copy(), [len(errors) - len(angles)])
        decoded[angles] = np.degrees(np.hypot(decoded[angles], of_cosines))
        return decoded


def _wraps_round(
    recording: Recording, channel: int, *, min_sectors: int = 9, max_ratio: float = 0.95
) -> bool:
    """Whether the readings go round a circle, and are better predicted as angles.

    Each is held out in turn, and predicted by the mean of the readings before and after it.
    """
    readings = recording.values[~recording.missing[:, channel], channel]
    lowest = -FULL_TURN / 2 if readings.min(initial=0) < 0 else 0
    sectors = (readings - lowest) / FULL_TURN * 12
    if len(readings) < 3 or sectors.min() < 0 or sectors.max() > 12:
        return False
    if len(np.unique(sectors // 1 % 12)) < min_sectors:
        return False
    radians = np.radians(readings)
    as_line = (radians[:-2] + radians[2:]) / 2
    as_angle = np.angle(np.exp(1j * radians[:-2]) + np.exp(1j * radians[2:]))
    line_loss, angle_loss = (
        np.mean(np.angle(np.exp(1j * (guess - radians[1:-1]))) ** 2)
        for guess in (as_line, as_angle)
    )
    # A value that merely jumps far, as noise or a switch does, seldom lands just across the ends.
    jumps = np.abs(np.diff(readings))
    wraps = (jumps > 0.75 * FULL_TURN).sum() > 0.4 * (jumps > FULL_TURN / 2).sum()
    return bool(wraps and angle_loss < max_ratio**2 * line_loss)


def _changes(recording: Recording, channel: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each reading that follows another: its row, the change, and the steps between them."""
    rows = np.flatnonzero(~recording.missing[:, channel])
    same_series = np.diff(recording.series[rows]) == 0
    changes = np.diff(recording.values[rows, channel])
    intervals = np.diff(recording.times[rows])
    return rows[1:][same_series], changes[same_series], intervals[same_series]


def _accumulated(recording: Recording, channel: int, rates: np.ndarray) -> np.ndarray:
    """A meter's readings, with its gaps filled from its rate in every row.

    Between two readings, the rates share out the real rise. Elsewhere they are added up.
    """
    times = recording.times
    readings = recording.values[:, channel].copy()
    rows = np.flatnonzero(recording.missing[:, channel])
    before, after = neighbours(recording, rows, np.full(len(rows), channel)).T
    first = np.where(before < 0, np.nan, readings[before])
    last = np.where(after < 0, np.nan, readings[after])

    intervals = np.diff(times, prepend=times[:1]).clip(0)
    total = np.cumsum(np.nan_to_num(rates).clip(0) * intervals)
    rise_so_far = total[rows] - total[before]
    whole_rise = total[after] - total[before]
    share_of_time = (times[rows] - times[before]) / (times[after] - times[before]).clip(1e-9)
    share = np.where(whole_rise > 0, rise_so_far / whole_rise.clip(1e-300), share_of_time)

    from_one_side = np.where(before < 0, last - (total[after] - total[rows]), first + rise_so_far)
    readings[rows] = np.where(last >= first, first + share * (last - first), from_one_side)
    return readings
