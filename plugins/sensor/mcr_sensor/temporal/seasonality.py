"""Cycles: the day, the week and those that the periodogram shows, and each channel's profile."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import median_filter
from scipy.signal import periodogram

from mcr_core import stored
from mcr_sensor.data.recording import Recording

#: The jackknife leaves out each of this many parts of a channel's readings.
N_JACKKNIFE_PARTS = 6
#: A period whose profile has this variance, in some channel of variance 1, is a strong one.
STRONG_VARIANCE = 0.02


@stored("sensor-seasonality")
@dataclass(frozen=True)
class Seasonality:
    """Each channel's mean course over each cycle."""

    periods: list[float]  #: in steps
    profiles: list[np.ndarray]  #: for each period, (phases, channels)

    @classmethod
    def fit(
        cls, recording: Recording, periods: Sequence[float], *, max_phases: int = 2016
    ) -> "Seasonality":
        """Harmonic regression on the changes between readings, which levels and trends leave alone.

        Each harmonic is shrunk by its jackknife error. The default `max_phases` holds a week in
        steps of five minutes.
        """
        if not periods:
            return cls([], [])
        harmonics = _harmonics(periods)
        waves = _waves(recording.times, np.concatenate(harmonics)).reshape(len(recording), -1)
        design = np.column_stack([waves, recording.times])
        by_channel = [_jackknife(recording, channel, design) for channel in range(recording.width)]
        ends = np.cumsum([len(frequencies) for frequencies in harmonics])
        by_period = np.split(np.stack(by_channel, axis=-1), ends[:-1], axis=1)

        profiles = []
        for period, frequencies, fits in zip(periods, harmonics, by_period, strict=True):
            # Rows fall between the phases of a fractional period, which so needs a finer table.
            n_phases = min(int(period) if period % 1 == 0 else 8 * int(period), max_phases)
            phases = np.arange(n_phases) * period / n_phases
            profiles.append(np.tensordot(_waves(phases, frequencies), _shrunk(fits)))
        return cls(list(periods), profiles)

    @property
    def strong_periods(self) -> list[float]:
        """The periods that explain some of a channel's variance."""
        return [
            period
            for period, profile in zip(self.periods, self.profiles, strict=True)
            if profile.var(axis=0).max() > STRONG_VARIANCE
        ]

    def n_cycles(self, period: float) -> int:
        """How many cycles away a reading is still used: seven days, but two weeks."""
        return 7 if period == min(self.periods) else 2

    def at(self, recording: Recording) -> np.ndarray:
        """The sum of the profiles at the recording's times, as (rows, channels)."""
        total = np.zeros(recording.values.shape)
        for period, profile in zip(self.periods, self.profiles, strict=True):
            phase, fraction = np.divmod(recording.times % period * len(profile) / period, 1)
            before = profile[phase.astype(int) % len(profile)]
            after = profile[(phase.astype(int) + 1) % len(profile)]
            total += before + fraction[:, None] * (after - before)
        return total


def named_periods(recording: Recording, calendar: Mapping[str, float]) -> dict[str, float]:
    """The periods to model, by how long ago one cycle is, such as "yesterday".

    They are those of the `calendar` that the recording can show, and any that are detected.
    """
    span = np.ptp(recording.times)
    known = {name: period for name, period in calendar.items() if 2 <= period <= span / 2}
    detected = detect_periods(recording, list(known.values()))
    return known | {f"{period:.4g} steps ago": period for period in detected}


def detect_periods(
    recording: Recording,
    known: Sequence[float],
    *,
    max_periods: int = 2,
    min_cycles: int = 5,
    min_prominence: float = 40,
    oversampling: int = 16,
) -> list[float]:
    """The periods whose peak in a periodogram is `min_prominence` times the spectrum beside it.

    Harmonics of `known` periods, and of those found before, are passed over. A peak is located
    `oversampling` times more finely than it is detected.
    """
    signals = _even_signals(recording)
    if not len(signals):
        return []
    length = signals.shape[1]
    _, fine = periodogram(signals, window="hann", nfft=oversampling * length, detrend="linear")
    prominence = _prominence(fine[:, ::oversampling], min_prominence)

    found: list[float] = []
    peaks = np.flatnonzero(prominence.max(axis=0) > min_prominence)
    for peak in peaks[peaks >= min_cycles]:
        channel = prominence[:, peak].argmax()
        near = slice(oversampling * (peak - 2), oversampling * (peak + 2) + 1)
        n_cycles = (near.start + fine[channel, near].argmax()) / oversampling
        fundamentals = length / np.array([*known, *found])
        nearest_harmonics = fundamentals * np.round(n_cycles / fundamentals).clip(1)
        if (np.abs(n_cycles - nearest_harmonics) > 2).all():
            period = length / n_cycles
            is_whole = abs(length / round(period) - n_cycles) < 0.15
            found.append(float(round(period) if is_whole else period))
    return found[:max_periods]


def _even_signals(
    recording: Recording, *, max_hole: int = 200, min_rows: int = 64, max_channels: int = 32
) -> np.ndarray:
    """Some channels of the longest unbroken stretch, interpolated to even steps.

    The shape is (channels, steps). It has no channels if none has `min_rows` readings.
    """
    breaks = (np.diff(recording.series) != 0) | (np.diff(recording.times) > max_hole)
    stretches = np.split(np.arange(len(recording)), np.flatnonzero(breaks) + 1)
    stretch = recording.take(max(stretches, key=len))
    grid = np.arange(stretch.times[0], stretch.times[-1])[: 4 * len(stretch)]
    channels = np.flatnonzero((~stretch.missing).sum(axis=0) >= min_rows)
    if not len(channels) or len(grid) < min_rows:
        return np.zeros((0, len(grid)))
    signals = []
    for channel in channels[:: math.ceil(len(channels) / max_channels)]:
        known = ~stretch.missing[:, channel]
        signals.append(np.interp(grid, stretch.times[known], stretch.values[known, channel]))
    return np.array(signals)


def _prominence(power: np.ndarray, threshold: float, *, n_bins: int = 15) -> np.ndarray:
    """Each bin's power, over the larger of the medians of `n_bins` below it and above it.

    To pass the `threshold`, a line must also have a thousandth of its channel's power, since
    rounding leaves faint lines in smooth signals.
    """
    level = median_filter(power, (1, n_bins), mode="reflect")
    bins = np.arange(power.shape[1])
    offset = n_bins * 2 // 3
    below = level[:, (bins - offset).clip(0)]
    above = level[:, (bins + offset).clip(max=bins[-1])]
    floor = 1e-3 / threshold * power.sum(axis=1, keepdims=True)
    return power / (np.maximum(below, above) + floor + 1e-12)


def _harmonics(
    periods: Sequence[float], *, max_harmonics: int = 12, max_if_nested: int = 28
) -> list[np.ndarray]:
    """Each period's frequencies, less those of an earlier period.

    One that is a multiple of an earlier one needs more, as a week does to tell its days apart.
    """
    harmonics: list[np.ndarray] = []
    for index, period in enumerate(periods):
        is_nested = any(period % shorter == 0 for shorter in periods[:index])
        count = min(max_if_nested if is_nested else max_harmonics, period // 2)
        frequencies = np.arange(1, count + 1) / period
        earlier = np.concatenate([[], *harmonics])
        is_taken = np.isclose(frequencies[:, None], earlier, atol=0).any(axis=1)
        harmonics.append(frequencies[~is_taken])
    return harmonics


def _waves(times: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    """The sines and cosines, as (times, frequencies, 2)."""
    angles = 2 * np.pi * times[:, None] * frequencies
    return np.stack([np.sin(angles), np.cos(angles)], axis=2)


def _jackknife(recording: Recording, channel: int, design: np.ndarray) -> np.ndarray:
    """The weights of the sines and cosines without each part, as (parts, harmonics, 2).

    The design's last column is the trend. Changes are weighted as those of a random walk.
    """
    rows = np.flatnonzero(~recording.missing[:, channel])
    same_series = np.diff(recording.series[rows]) == 0
    factors = same_series / np.sqrt(np.diff(recording.times[rows]).clip(1))
    changes = np.diff(np.column_stack([design[rows], recording.values[rows, channel]]), axis=0)
    parts = np.array_split(changes * factors[:, None], N_JACKKNIFE_PARTS)
    grams = np.array([part.T @ part for part in parts])
    # This ridge gives each weight the channel's variance as its prior variance.
    ridge = grams[:, -1, -1].sum() / max(np.count_nonzero(factors), 1) + 1e-9
    grams = grams.sum(axis=0) - grams
    identity = np.eye(design.shape[1])
    weights = np.linalg.solve(grams[:, :-1, :-1] + ridge * identity, grams[:, :-1, -1:])
    return weights[:, :-1].reshape(N_JACKKNIFE_PARTS, -1, 2)


def _shrunk(
    fits: np.ndarray, *, min_pooled_ratio: float = 10, min_channel_ratio: float = 20
) -> np.ndarray:
    """One period's weights, from the jackknife's (parts, harmonics, 2, channels).

    Each harmonic is shrunk by its ratio of signal to noise, and all become 0 unless one of them has
    the least ratio. Channels are shrunk alike, which keeps the relations between them, unless one
    has strong evidence by itself.
    """
    weights = fits.mean(axis=0)
    noise = (N_JACKKNIFE_PARTS - 1) * fits.var(axis=0).sum(axis=1) + 1e-30
    power = (weights**2).sum(axis=1)
    pooled = power.sum(axis=1, keepdims=True) / noise.sum(axis=1, keepdims=True)
    pooled = np.where((pooled > min_pooled_ratio).any(), pooled, 0)
    by_channel = power / noise
    by_channel = np.where((by_channel > min_channel_ratio).any(axis=0), by_channel, 0)
    ratios = np.maximum(pooled, by_channel)
    return weights * (1 - 1 / ratios.clip(1))[:, None]
