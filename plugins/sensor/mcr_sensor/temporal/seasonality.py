"""Cycles: the day, the week and those that the periodogram shows, and each channel's profile."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import median_filter
from scipy.signal import periodogram

from mcr_core import stored
from mcr_sensor.data.recording import Recording

HARMONICS, LONG_HARMONICS, MAX_PHASES = 12, 28, 2016
PARTS, EVIDENCE, OWN_EVIDENCE, MARKED = 6, 10, 20, 0.02
MAX_DETECTED, MIN_CYCLES, MIN_ROWS, MAX_CHANNELS = 2, 5, 64, 32
PEAK, BACKGROUND_BINS, OVERSAMPLING, LONGEST_HOLE = 40, 15, 16, 200


@stored("sensor-seasonality")
@dataclass(frozen=True)
class Seasonality:
    periods: list[float]  #: in steps
    profiles: list[np.ndarray]  #: for each period, (phases, channels)

    @classmethod
    def fit(cls, recording: Recording, periods: Sequence[float]) -> "Seasonality":
        """Harmonic regression on the changes between readings, which levels and trends leave
        alone. Each harmonic is shrunk by its jackknife error.
        """
        if not periods:
            return cls([], [])
        harmonics = _harmonics(periods)
        frequencies = np.concatenate(harmonics)
        waves = _waves(recording.times, frequencies).reshape(len(recording), -1)
        design = np.column_stack([waves, recording.times])
        fits = np.stack([_regressions(recording, c, design) for c in range(recording.width)], -1)
        profiles, ends = [], np.cumsum([len(own) for own in harmonics])
        for period, own, part in zip(periods, harmonics, np.split(fits, ends, 1), strict=False):
            count = min(int(period) if period % 1 == 0 else 8 * int(period), MAX_PHASES)
            profiles.append(
                np.tensordot(_waves(np.arange(count) * period / count, own), _shrunk(part))
            )
        return cls(list(periods), profiles)

    @property
    def marked(self) -> list[float]:
        """The periods that explain some of a channel's variance, which is 1."""
        pairs = zip(self.periods, self.profiles, strict=True)
        return [period for period, profile in pairs if profile.var(axis=0).max() > MARKED]

    def at(self, recording: Recording) -> np.ndarray:
        total = np.zeros(recording.values.shape)
        for period, profile in zip(self.periods, self.profiles, strict=True):
            whole, part = np.divmod(recording.times % period * len(profile) / period, 1)
            before, after = (profile[(whole.astype(int) + k) % len(profile)] for k in (0, 1))
            total += before + part[:, None] * (after - before)
        return total


def detect_periods(recording: Recording, known: Sequence[float]) -> list[float]:
    """Periods whose peak stands far above the spectrum on both sides, in the longest stretch."""
    breaks = (np.diff(recording.series) != 0) | (np.diff(recording.times) > LONGEST_HOLE)
    part = recording.take(
        max(np.split(np.arange(len(recording)), np.flatnonzero(breaks) + 1), key=len)
    )
    grid = np.arange(part.times[0], part.times[-1])[: 4 * len(part)]
    channels = np.flatnonzero((~part.missing).sum(axis=0) >= MIN_ROWS)
    if not len(channels) or len(grid) < MIN_ROWS:
        return []
    signals = [
        np.interp(grid, part.times[~part.missing[:, c]], part.values[~part.missing[:, c], c])
        for c in channels[:: -(-len(channels) // MAX_CHANNELS)]
    ]
    fine = periodogram(
        np.array(signals), window="hann", nfft=OVERSAMPLING * len(grid), detrend="linear"
    )[1]
    power, bins = fine[:, ::OVERSAMPLING], np.arange(fine[:, ::OVERSAMPLING].shape[1])
    level = median_filter(power, (1, BACKGROUND_BINS), mode="reflect")
    sides = (
        level[:, (bins + side * BACKGROUND_BINS * 2 // 3).clip(0, bins[-1])] for side in (-1, 1)
    )
    # A line must also matter: rounding leaves faint ones in smooth signals.
    ratios = power / (np.maximum(*sides) + 1e-3 / PEAK * power.sum(axis=1, keepdims=True) + 1e-12)
    found: list[float] = []
    for index in np.flatnonzero((ratios.max(axis=0) > PEAK) & (bins >= MIN_CYCLES)):
        near = slice(OVERSAMPLING * (index - 2), OVERSAMPLING * (index + 2) + 1)
        cycles = (near.start + fine[ratios[:, index].argmax(), near].argmax()) / OVERSAMPLING
        spacings = len(grid) / np.array([*known, *found])
        if (np.abs(cycles - spacings * np.round(cycles / spacings).clip(1)) > 2).all():
            period = len(grid) / cycles
            whole = abs(len(grid) / round(period) - cycles) < 0.15
            found.append(float(round(period) if whole else period))
    return found[:MAX_DETECTED]


def _harmonics(periods: Sequence[float]) -> list[np.ndarray]:
    """Each period's frequencies, less those of an earlier one. A week needs many, for its days."""
    found: list[np.ndarray] = []
    for index, period in enumerate(periods):
        nested = any(period % shorter == 0 for shorter in periods[:index])
        own = np.arange(1, min(LONG_HARMONICS if nested else HARMONICS, period // 2) + 1) / period
        taken = np.isclose(own[:, None], np.concatenate([[], *found]), atol=0).any(axis=1)
        found.append(own[~taken])
    return found


def _shrunk(fits: np.ndarray) -> np.ndarray:
    """One period's weights, from (parts, harmonics, 2, channels); 0 if all may be chance.

    Channels are shrunk alike, which keeps the relations between them, unless one has strong
    evidence of its own.
    """
    weights, noise = fits.mean(axis=0), (PARTS - 1) * fits.var(axis=0).sum(axis=1) + 1e-30
    power = (weights**2).sum(axis=1)
    pooled = power.sum(axis=1, keepdims=True) / noise.sum(axis=1, keepdims=True)
    evidence = np.maximum(
        pooled * (pooled > EVIDENCE).any(), power / noise * (power / noise > OWN_EVIDENCE).any(0)
    )
    return weights * (1 - 1 / evidence.clip(1))[:, None]


def _waves(times: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    angles = 2 * np.pi * times[:, None] * frequencies
    return np.stack([np.sin(angles), np.cos(angles)], axis=2)


def _regressions(recording: Recording, channel: int, design: np.ndarray) -> np.ndarray:
    """(parts, harmonics, 2): the weights of sines and cosines, without each part of the readings.

    The design's last column is the trend.
    """
    rows, size = np.flatnonzero(~recording.missing[:, channel]), design.shape[1]
    trust = (np.diff(recording.series[rows]) == 0) / np.sqrt(np.diff(recording.times[rows]).clip(1))
    changes = np.diff(np.column_stack([design[rows], recording.values[rows, channel]]), axis=0)
    grams = np.array([p.T @ p for p in np.array_split(changes * trust[:, None], PARTS)])
    # A weight's prior variance is that of the channel.
    penalty = grams[:, -1, -1].sum() / max(np.count_nonzero(trust), 1) + 1e-9
    grams = grams.sum(axis=0) - grams
    weights = np.linalg.solve(grams[:, :-1, :-1] + penalty * np.eye(size), grams[:, :-1, -1:])
    return weights[:, :-1].reshape(PARTS, -1, 2)
