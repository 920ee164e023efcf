"""Seasonal profiles plus a vector autoregression, which is periodic where a cycle fits a block."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mcr_core import stored
from mcr_sensor.data.holdout import excerpt
from mcr_sensor.data.recording import Recording
from mcr_sensor.temporal.covariance import FOLDS, Estimate, kernels
from mcr_sensor.temporal.seasonality import Seasonality
from mcr_sensor.temporal.state_space import Posterior, StateSpace

MAX_CHANNELS, OWN_CHANNELS, NEIGHBOURS = 14, 8, 4
MAX_LENGTH, BLOCK_CELLS, PERIODIC_CELLS, FEW_PANELS, WIDE_LENGTH = 24, 170, 340, 6, 8
MAX_BLOCKS, BRIDGED_BLOCKS, DRIFT = 1500, 4, 3
MIN_SWEEPS, MORE_SWEEPS, SWEEPS_A_SECOND = 3, 3, 3


class Grid(NamedTuple):
    """Where the rows lie among blocks of evenly spaced slots. An absent row is an empty slot."""

    slots: np.ndarray
    first: np.ndarray  #: marks the rows that are the first in their slot; no other is used
    starts: np.ndarray  #: marks the blocks that begin a series, or follow a long absence
    length: int

    @classmethod
    def of(cls, recording: Recording, length: int) -> "Grid":
        blocks, places = np.divmod(np.floor(recording.times + 0.5).astype(int), length)
        jumps = np.diff(blocks, prepend=blocks[:1])
        new = (np.diff(recording.series, prepend=-1) != 0) | (jumps > BRIDGED_BLOCKS)
        blocks = np.cumsum(np.where(new, 1, jumps)) - 1
        slots, starts = blocks * length + places, np.zeros(blocks[-1] + 1, bool)
        starts[blocks[new]] = True
        return cls(slots, np.diff(slots, prepend=-1) > 0, starts, length)

    def blocks(self, values: np.ndarray) -> np.ndarray:
        table = np.full((len(self.starts) * self.length, values.shape[1]), np.nan)
        table[self.slots[self.first]] = values[self.first]
        return table.reshape(len(self.starts), -1)

    def rows(self, blocks: np.ndarray) -> np.ndarray:
        shape = len(blocks) * self.length, blocks.shape[1] // self.length, *blocks.shape[2:]
        return blocks.reshape(shape)[self.slots]


@stored("sensor-autoregression")
@dataclass(frozen=True)
class Autoregression:
    """Many channels are modelled in panels: a few that it fills, then their closest neighbours."""

    seasonality: Seasonality
    length: int  #: the rows in a block
    panels: list[tuple[np.ndarray, np.ndarray]]
    models: list[StateSpace]

    def using(self, models: list[StateSpace], past_only: bool) -> "Autoregression":
        """Live rows come after those that were learned from, when levels may have moved."""
        return replace(self, models=[m.drifting(DRIFT) for m in models] if past_only else models)

    def posterior(self, recording: Recording, seeds: Sequence[int] = ()) -> Posterior:
        """(rows, channels), with a draw for each seed."""
        grid, seasons = Grid.of(recording, self.length), self.seasonality.at(recording)
        anomalies, streams = recording.values - seasons, list(map(np.random.default_rng, seeds))
        shape = recording.values.shape
        whole = Posterior(seasons, np.zeros(shape), np.zeros((*shape, len(seeds))))
        for (own, neighbours), model in zip(self.panels, self.models, strict=True):
            blocks = grid.blocks(anomalies[:, np.r_[own, neighbours]])
            shocks = np.zeros((*blocks.shape, len(seeds)))
            for index, rng in enumerate(streams):
                shocks[:, :, index] = rng.standard_normal(blocks.shape)
            found = model.condition(blocks, grid.starts, shocks, recording.past_only)
            for total, part in zip(whole, found, strict=True):
                total[:, own] += grid.rows(part)[:, : len(own)]
        return whole


@dataclass(frozen=True)
class Estimation:
    """A fitted autoregression, with what further fitting and cross-fitting need."""

    model: Autoregression
    recording: Recording  #: the rows that it learned from
    estimates: list[Estimate]

    @classmethod
    def of(
        cls,
        recording: Recording,
        owners: np.ndarray,
        periods: Sequence[float],
        effort: float,
        rng: np.random.Generator,
    ) -> "Estimation":
        panels = _panels(recording.values, owners)
        seasonality = Seasonality.fit(recording, periods)
        length = _length(recording, panels, seasonality.marked)
        model = Autoregression(seasonality, length, panels, [])
        anomalies, basis = (
            recording.values - seasonality.at(recording),
            kernels(length, seasonality.marked),
        )
        estimates = [Estimate.start(basis, anomalies[:, np.concatenate(p)]) for p in panels]
        return cls._run(
            model,
            recording,
            estimates,
            _sweeps(recording, effort if len(panels) <= FEW_PANELS else 0),
            rng,
        )

    def continued(self, recording: Recording, rng: np.random.Generator) -> "Estimation":
        """On more rows, from where this one ended."""
        seasonality = Seasonality.fit(recording, self.model.seasonality.periods)
        model = replace(self.model, seasonality=seasonality)
        return self._run(model, recording, self.estimates, 1, rng)

    def folds(self) -> list[tuple[Autoregression, Recording]]:
        """Parts of the rows, each with a model that has hardly learned from it."""
        parts = np.array_split(np.arange(len(self.recording)), FOLDS)
        return [
            (
                self.model.using([e.without(k) for e in self.estimates], self.recording.past_only),
                self.recording.take(rows),
            )
            for k, rows in enumerate(parts)
            if len(rows)
        ]

    @classmethod
    def _run(
        cls,
        model: Autoregression,
        recording: Recording,
        estimates: list[Estimate],
        sweeps: int,
        rng: np.random.Generator,
    ) -> "Estimation":
        limit = int(model.length * MAX_BLOCKS / np.sqrt(len(model.panels)))
        recording = recording.take(excerpt(np.flatnonzero(~recording.missing.all(axis=1)), limit))
        grid = Grid.of(recording, model.length)
        anomalies = recording.values - model.seasonality.at(recording)
        periodic = any(model.length % period == 0 for period in model.seasonality.marked)
        estimates = [
            each.improved(
                grid.blocks(anomalies[:, np.concatenate(panel)]), grid.starts, periodic, sweeps, rng
            )
            for each, panel in zip(estimates, model.panels, strict=True)
        ]
        model = model.using([each.model for each in estimates], recording.past_only)
        return cls(model, recording, estimates)


def _sweeps(recording: Recording, effort: float) -> int:
    """EM is the slower the more is missing."""
    wanted = MIN_SWEEPS + MORE_SWEEPS * recording.missing.mean()
    return int(max(min(wanted, SWEEPS_A_SECOND * effort), 2))


def _panels(values: np.ndarray, owners: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Sensors stay whole where they can. Neighbours are of other sensors, which fail apart."""
    if len(owners) <= MAX_CHANNELS:
        return [(np.arange(len(owners)), np.zeros(0, int))]
    packed = [np.zeros(0, int)]
    for sensor in np.unique(owners):
        channels = np.flatnonzero(owners == sensor)
        for part in np.array_split(channels, -(-len(channels) // OWN_CHANNELS)):
            fits = len(packed[-1]) + len(part) <= OWN_CHANNELS
            packed += [np.r_[packed.pop(), part] if fits else part]
    filled, known = np.nan_to_num(values), (~np.isnan(values)).astype(float)
    panels = []
    for own in packed:
        products = np.abs(filled[:, own].T @ filled) / (known[:, own].T @ known + MAX_LENGTH)
        # Each channel in turn picks its closest, so that none goes without.
        others = np.flatnonzero(~np.isin(owners, owners[own]))
        ranked = others[np.argsort(-products[:, others], axis=1)].T.ravel()
        panels.append((own, np.array(list(dict.fromkeys(ranked))[:NEIGHBOURS], int)))
    return panels


def _length(
    recording: Recording, panels: list[tuple[np.ndarray, np.ndarray]], periods: Sequence[float]
) -> int:
    """Whole cycles if they are affordable. A series must be two blocks long to teach anything."""
    width = max(len(own) + len(neighbours) for own, neighbours in panels)
    starts = np.flatnonzero(np.diff(recording.series, prepend=-1))
    spans = np.maximum.reduceat(recording.times, starts) - recording.times[starts] + 1
    room = max(min(np.median(spans) / 2, len(recording) / 8), 1)
    usual = min(BLOCK_CELLS // width, MAX_LENGTH) if len(panels) <= FEW_PANELS else WIDE_LENGTH
    longest = min(PERIODIC_CELLS // width if len(panels) <= FEW_PANELS else usual, room)
    for period in sorted(period for period in periods if period % 1 == 0 and period <= longest):
        return int(period * max(min(usual, room) // period, 1))
    return int(min(usual, room))
