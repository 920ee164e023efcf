"""What the channels that are most like a gap's own, such as nearby stations, say of it."""

import warnings

import numpy as np

from mcr_sensor.candidates.gaps import SeriesGaps
from mcr_sensor.data.neighbours import neighbours


def peer_guesses(
    gaps: SeriesGaps, *, n_peers: int = 10, n_readings: int = 12
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Some guesses at each gap, and some sizes by which the peers disagree. NaN if all are out.

    A peer's guess is its reading, plus the channel's usual difference from it: in a straight line
    between the outage's edges, or on average over `n_readings` on each side.
    """
    recording = gaps.recording
    values = recording.values
    correlations, peers = _most_correlated(gaps, n_peers)
    peers = peers[gaps.channels]
    readings = values[gaps.rows[:, None], peers]
    # As the precision of a regression on that peer.
    weights = ~np.isnan(readings) / (1.01 - correlations[gaps.channels] ** 2) ** 2

    def differences(rows: np.ndarray) -> np.ndarray:
        """(gaps, rows, peers)"""
        return gaps.at(values, rows)[:, :, None] - values[rows[:, :, None], peers[:, None]]

    def mean(by_peer: np.ndarray) -> np.ndarray:
        total = (weights * ~np.isnan(by_peer)).sum(axis=1)
        return np.nansum(weights * by_peer, axis=1) / np.where(total > 0, total, np.nan)

    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of empty means
        at_edges = differences(gaps.edges)
        nearness = ~np.isnan(at_edges) / gaps.distances.clip(1e-9)[:, :, None]
        by_edges = readings + np.nansum(nearness * at_edges, axis=1) / nearness.sum(axis=1)
        nearby = differences(neighbours(recording, gaps.rows, gaps.channels, n_readings))
        by_average = readings + np.nanmean(nearby, axis=1)
        guesses = [mean(guess) for guess in (readings, by_edges, by_average)]
        guesses += [np.nanmedian(guess, axis=1) for guess in (readings, by_edges)]
        guesses += [readings[:, 0], readings[:, 1], by_edges[:, 0], by_edges[:, 1]]
        return guesses, [np.nanstd(readings, axis=1), mean(np.nanstd(nearby, axis=1))]


def _most_correlated(gaps: SeriesGaps, count: int) -> tuple[np.ndarray, np.ndarray]:
    """For each channel, its highest correlations with others, and those channels."""
    width = gaps.recording.width
    covariance = gaps.regression.linear.gaussian.covariance[:width, :width]
    deviations = np.sqrt(covariance.diagonal()) + 1e-9
    correlations = covariance / np.outer(deviations, deviations) - 2 * np.eye(width)
    peers = np.argsort(-correlations, axis=1, kind="stable")[:, :count]
    return np.take_along_axis(correlations, peers, axis=1).clip(0, 1), peers
