"""Seasonal profiles, plus a vector autoregression of each block of rows on the block before.

Where a block is a whole number of cycles, the autoregression is periodic.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mcr_core import stored
from mcr_sensor.data.holdout import excerpt
from mcr_sensor.data.recording import Recording
from mcr_sensor.temporal.covariance import N_PARTS, CovarianceEstimate, kernels
from mcr_sensor.temporal.seasonality import Seasonality
from mcr_sensor.temporal.state_space import Smoothed, StateSpace

#: With more panels than this, blocks are short and EM makes the fewest sweeps, to save time.
FEW_PANELS = 6

#: Some channels that are modelled together: those that it fills, and others that it only reads.
ChannelPanel = tuple[np.ndarray, np.ndarray]


class BlockGrid(NamedTuple):
    """Where the rows lie among blocks of evenly spaced slots. An absent row is an empty slot."""

    slots: np.ndarray  #: of each row
    is_first: np.ndarray  #: marks the first row in each slot; no other is read
    starts: np.ndarray  #: marks the blocks that begin a series, or follow a long absence
    length: int  #: the slots in a block

    @classmethod
    def of(cls, recording: Recording, length: int, *, max_jump: int = 4) -> "BlockGrid":
        """Rows that lie more than `max_jump` blocks apart are in separate chains."""
        blocks, places = np.divmod(np.floor(recording.times + 0.5).astype(int), length)
        jumps = np.diff(blocks, prepend=blocks[:1])
        begins_chain = (np.diff(recording.series, prepend=-1) != 0) | (jumps > max_jump)
        blocks = np.cumsum(np.where(begins_chain, 1, jumps)) - 1
        slots = blocks * length + places
        starts = np.zeros(blocks[-1] + 1, bool)
        starts[blocks[begins_chain]] = True
        return cls(slots, np.diff(slots, prepend=-1) > 0, starts, length)

    def blocks(self, values: np.ndarray) -> np.ndarray:
        """From (rows, channels) to (blocks, cells)."""
        table = np.full((len(self.starts) * self.length, values.shape[1]), np.nan)
        table[self.slots[self.is_first]] = values[self.is_first]
        return table.reshape(len(self.starts), -1)

    def rows(self, blocks: np.ndarray) -> np.ndarray:
        """From (blocks, cells, ...) to (rows, channels, ...)."""
        shape = len(blocks) * self.length, blocks.shape[1] // self.length, *blocks.shape[2:]
        return blocks.reshape(shape)[self.slots]


@stored("sensor-autoregression")
@dataclass(frozen=True)
class Autoregression:
    """The fitted model. Its cost is cubic in the channels, so many are split into panels."""

    seasonality: Seasonality
    length: int  #: the rows in a block
    panels: list[ChannelPanel]
    models: list[StateSpace]  #: of each panel's anomalies, which are its readings less the seasons

    def smooth(self, recording: Recording, seeds: Sequence[int] = ()) -> Smoothed:
        """The distribution of each cell (rows, channels), with one draw for each seed."""
        grid = BlockGrid.of(recording, self.length)
        seasons = self.seasonality.at(recording)
        anomalies = recording.values - seasons
        streams = [np.random.default_rng(seed) for seed in seeds]
        result = Smoothed(seasons, np.zeros(seasons.shape), np.zeros((*seasons.shape, len(seeds))))
        for (filled, read), model in zip(self.panels, self.models, strict=True):
            blocks = grid.blocks(anomalies[:, np.r_[filled, read]])
            shocks = np.zeros((*blocks.shape, len(seeds)))
            for index, rng in enumerate(streams):
                shocks[:, :, index] = rng.standard_normal(blocks.shape)
            of_panel = model.condition(blocks, grid.starts, shocks, recording.past_only)
            for total, part in zip(result, of_panel, strict=True):
                total[:, filled] += grid.rows(part)[:, : len(filled)]
        return result

    def with_models(
        self, models: list[StateSpace], past_only: bool, *, drift: float = 3
    ) -> "Autoregression":
        """Live rows come after those that were learned from, so their levels may `drift`."""
        if past_only:
            models = [model.drifting(drift) for model in models]
        return replace(self, models=models)


@dataclass(frozen=True)
class AutoregressionFit:
    """A fitted autoregression, with what further fitting and cross-fitting need."""

    model: Autoregression
    recording: Recording  #: the rows that it learned from
    estimates: list[CovarianceEstimate]  #: of each panel

    @classmethod
    def of(
        cls,
        recording: Recording,
        sensor_of: np.ndarray,
        periods: Sequence[float],
        seconds: float,
        rng: np.random.Generator,
    ) -> "AutoregressionFit":
        """Fit it in about so many seconds. `sensor_of` has each channel's sensor."""
        panels = _panels(recording.values, sensor_of)
        seasonality = Seasonality.fit(recording, periods)
        length = _block_length(recording, panels, seasonality.strong_periods)
        anomalies = recording.values - seasonality.at(recording)
        basis = kernels(length, seasonality.strong_periods)
        estimates = [
            CovarianceEstimate.start(basis, anomalies[:, np.concatenate(panel)]) for panel in panels
        ]
        n_sweeps = _n_sweeps(recording, seconds if len(panels) <= FEW_PANELS else 0)
        model = Autoregression(seasonality, length, panels, [])
        return cls._run(model, recording, estimates, n_sweeps, rng)

    def continued(self, recording: Recording, rng: np.random.Generator) -> "AutoregressionFit":
        """One more sweep of EM, on other rows."""
        seasonality = Seasonality.fit(recording, self.model.seasonality.periods)
        model = replace(self.model, seasonality=seasonality)
        return self._run(model, recording, self.estimates, 1, rng)

    def folds(self) -> list[tuple[Autoregression, Recording]]:
        """Parts of the rows, each with a model that has hardly learned from it."""
        folds = []
        for part, rows in enumerate(np.array_split(np.arange(len(self.recording)), N_PARTS)):
            if len(rows):
                models = [estimate.shrunk(without=part) for estimate in self.estimates]
                model = self.model.with_models(models, self.recording.past_only)
                folds.append((model, self.recording.take(rows)))
        return folds

    @classmethod
    def _run(
        cls,
        model: Autoregression,
        recording: Recording,
        estimates: list[CovarianceEstimate],
        n_sweeps: int,
        rng: np.random.Generator,
        *,
        max_blocks: int = 1500,
    ) -> "AutoregressionFit":
        """Run EM on at most `max_blocks`, and on fewer if there are several panels."""
        limit = int(model.length * max_blocks / np.sqrt(len(model.panels)))
        recording = recording.take(excerpt(np.flatnonzero(~recording.missing.all(axis=1)), limit))
        grid = BlockGrid.of(recording, model.length)
        anomalies = recording.values - model.seasonality.at(recording)
        periodic = any(model.length % period == 0 for period in model.seasonality.strong_periods)
        improved = []
        for estimate, panel in zip(estimates, model.panels, strict=True):
            blocks = grid.blocks(anomalies[:, np.concatenate(panel)])
            improved.append(estimate.improved(blocks, grid.starts, periodic, n_sweeps, rng))
        model = model.with_models([estimate.model for estimate in improved], recording.past_only)
        return cls(model, recording, improved)


def _n_sweeps(recording: Recording, seconds: float, *, sweeps_per_second: float = 3) -> int:
    """From 3 to 6, since EM is slower the more is missing; but only 2 if time is short."""
    wanted = 3 + 3 * recording.missing.mean()
    return int(max(min(wanted, sweeps_per_second * seconds), 2))


def _panels(
    values: np.ndarray,
    sensor_of: np.ndarray,
    *,
    max_together: int = 14,
    max_filled: int = 8,
    n_read: int = 4,
    prior_rows: int = 24,
) -> list[ChannelPanel]:
    """Up to `max_together` channels are one panel. More are split, keeping sensors whole.

    Each panel then reads the channels that are most correlated with those that it fills. They are
    taken from other sensors, which fail at other times. Correlations are shrunk by `prior_rows`.
    """
    if len(sensor_of) <= max_together:
        return [(np.arange(len(sensor_of)), np.zeros(0, int))]
    packed = [np.zeros(0, int)]
    for sensor in np.unique(sensor_of):
        channels = np.flatnonzero(sensor_of == sensor)
        for part in np.array_split(channels, math.ceil(len(channels) / max_filled)):
            if len(packed[-1]) + len(part) <= max_filled:
                packed[-1] = np.r_[packed[-1], part]
            else:
                packed.append(part)

    readings = np.nan_to_num(values)
    known = (~np.isnan(values)).astype(float)
    panels = []
    for filled in packed:
        n_pairs = known[:, filled].T @ known
        correlations = np.abs(readings[:, filled].T @ readings) / (n_pairs + prior_rows)
        others = np.flatnonzero(~np.isin(sensor_of, sensor_of[filled]))
        # Each channel in turn picks its closest, so that none goes without.
        ranked = others[np.argsort(-correlations[:, others], axis=1)].T.ravel()
        panels.append((filled, np.array(list(dict.fromkeys(ranked))[:n_read], int)))
    return panels


def _block_length(
    recording: Recording,
    panels: list[ChannelPanel],
    periods: Sequence[float],
    *,
    max_rows: int = 24,
    max_cells: int = 170,
    max_periodic_cells: int = 340,
    rows_if_many_panels: int = 8,
) -> int:
    """The rows in a block. It may be longer than usual, to hold a whole number of cycles."""
    usual = rows_if_many_panels
    longest = rows_if_many_panels
    if len(panels) <= FEW_PANELS:
        width = max(len(filled) + len(read) for filled, read in panels)
        usual = min(max_cells // width, max_rows)
        longest = max_periodic_cells // width

    # A series must be two blocks long to teach anything.
    starts = np.flatnonzero(np.diff(recording.series, prepend=-1))
    spans = np.maximum.reduceat(recording.times, starts) - recording.times[starts] + 1
    room = max(min(np.median(spans) / 2, len(recording) / 8), 1)

    affordable = [period for period in periods if period % 1 == 0 and period <= min(longest, room)]
    if not affordable:
        return int(min(usual, room))
    period = min(affordable)
    return int(period * max(min(usual, room) // period, 1))
