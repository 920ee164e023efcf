"""How a recording's stack sees new data: in pieces, with some facts about each gap."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from mcr_core import ErrorModel, Filled, GapDescription, Imputer, View, stored
from mcr_sensor.candidates.base import RowImputer
from mcr_sensor.candidates.gaps import MIN_DEVIATION, SeriesGaps, TimeModels
from mcr_sensor.data.neighbours import (
    FARTHEST_READING,
    N_BANDS,
    band_of,
    edge_distances,
    local_noise,
    with_context,
)
from mcr_sensor.data.recording import Recording, outage_so_far
from mcr_sensor.data.regression import RowRegression
from mcr_sensor.stacking.floors import Floor
from mcr_sensor.stacking.live_tests import LiveTests
from mcr_sensor.stacking.remoteness import RemoteFacts, Remoteness
from mcr_sensor.stacking.slow_errors import SlowErrors

#: A gap's kind is three classes: the share of its row's other channels that are lost too, the steps
#: that its outage lasts, and the band of its depth. These are the edges of the first two.
LOST_EDGES = (1e-9, 0.35, 0.8)
LENGTH_EDGES = (1.5, 4.5, 12.5, 48.5, 200.5)
KINDS_SHAPE = (len(LOST_EDGES) + 1, len(LENGTH_EDGES) + 1, N_BANDS)
#: A piece of a recording has about this many cells.
PIECE_CELLS = 200_000
#: The refitted autoregression's deviations are a little too small on its own rows, and a few
#: held-out stretches show less variety than the rest. Without this, 90% intervals cover about 88%.
MARGIN = 1.07
#: A channel that another one copies has next to no deviation. Measured in that, any disagreement
#: would be huge, and would spread to the other gaps of its row.
MIN_SIGN_SCALE = 0.1


def gap_kinds(
    recording: Recording, rows: np.ndarray, channels: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The three classes of each gap, which index an array of `KINDS_SHAPE`.

    An outage with one edge is as long as it has lasted. One with none, as without times, is in the
    last class of length and of depth.
    """
    share_lost = (recording.missing.sum(axis=1)[rows] - 1) / max(recording.width - 1, 1)
    distances = edge_distances(recording, rows, channels)
    has_both_edges = np.isfinite(distances).all(axis=1)
    steps = np.where(has_both_edges, distances.sum(axis=1) - 1, distances.min(axis=1))
    return np.digitize(share_lost, LOST_EDGES), np.digitize(steps, LENGTH_EDGES), band_of(distances)


class GapFacts(NamedTuple):
    """What a gap's weights and its error depend on. Each array has an entry for each gap."""

    channels: np.ndarray
    lost: np.ndarray  #: the three classes of `gap_kinds`
    length: np.ndarray
    band: np.ndarray
    deviations: np.ndarray  #: see `SeriesGaps.deviations`
    noise: np.ndarray  #: the mean change between the readings nearby; NaN if there are none

    @classmethod
    def of(cls, gaps: SeriesGaps, deviations: np.ndarray | None = None) -> "GapFacts":
        """Given the `deviations`, the smoother need not be run for them."""
        deviations = gaps.deviations if deviations is None else deviations
        cells = gaps.recording, gaps.rows, gaps.channels
        # A few readings show a sudden change, and many give a steady estimate.
        noise = (local_noise(*cells) + 2 * local_noise(*cells, FARTHEST_READING)) / 3
        return cls(gaps.channels, *gap_kinds(*cells), deviations, noise)

    @classmethod
    def joined(cls, parts: Sequence["GapFacts"]) -> "GapFacts":
        return cls(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))

    def take(self, gaps: np.ndarray) -> "GapFacts":
        return GapFacts(*(array[gaps] for array in self))


class SeriesPiece(NamedTuple):
    """The data that the stack fills."""

    gaps: SeriesGaps
    facts: GapFacts


@stored("sensor-view")
@dataclass(frozen=True)
class SeriesView(View[SeriesPiece]):
    """A gap takes the weights of its kind and its channel's label.

    Parameters
    ----------
    regression : RowRegression
    time_models : TimeModels or None
        None for a recording without times.
    labels : array of int, of shape (channels,)
        Channels with the same label share their weights.
    usual_noise : array of shape (channels,)
        The mean of each channel's `GapFacts.noise`; 0 if that is unknown.
    floors : dict
        For each channel that has one, its `Floor`.
    remoteness : Remoteness, optional
        Without it, errors do not grow with a gap's distance from the known rows.
    untested : tuple of int
        The channels of which no reading could be held out.
    slow_errors : SlowErrors, optional
    live_tests : LiveTests, optional
    """

    regression: RowRegression
    time_models: TimeModels | None
    labels: np.ndarray
    usual_noise: np.ndarray
    floors: dict[int, Floor]
    remoteness: Remoteness | None = field(default=None, kw_only=True)
    untested: tuple[int, ...] = field(default=(), kw_only=True)
    slow_errors: SlowErrors | None = field(default=None, kw_only=True)
    live_tests: LiveTests | None = field(default=None, kw_only=True)

    @property
    def reach(self) -> int:
        """How many steps away a reading can matter, unless it is among a gap's nearest."""
        return self.time_models.reach if self.time_models else 0

    @property
    def piece_rows(self) -> int:
        """The rows that are filled at once. An outage is followed as far beyond them."""
        return max(PIECE_CELLS // len(self.labels), 2 * self.reach)

    def shown(self, recording: Recording) -> Recording:
        """The recording as models see it. Only times can tell a glitch from a new level."""
        if not self.time_models:
            return recording
        return recording.without_glitches(self.time_models.fences)

    def gaps(self, shown: Recording, rows: np.ndarray, channels: np.ndarray) -> SeriesGaps:
        return SeriesGaps(shown, rows, channels, self.regression, self.time_models)

    def hide(self, recording: Recording, hidden: np.ndarray) -> SeriesGaps:
        """The readings in a mask, as gaps."""
        shown = replace(recording, values=np.where(hidden, np.nan, recording.values))
        return self.gaps(shown, *np.nonzero(hidden & ~recording.missing))

    def pieces(self, gaps: SeriesGaps) -> Iterator[SeriesPiece]:
        """The same gaps in the same order, in pieces that hold only the rows that they need."""
        recording = gaps.recording
        starts = np.flatnonzero(np.diff(gaps.rows // self.piece_rows)) + 1
        for members in np.split(np.arange(len(gaps)), starts):
            rows = gaps.rows[members]
            channels = gaps.channels[members]
            near = self._needed_rows(recording, rows)
            part = self.gaps(recording.take(near), np.searchsorted(near, rows), channels)
            yield SeriesPiece(part, GapFacts.of(part))

    def groups(self, data: SeriesPiece) -> np.ndarray:
        return self.groups_of(data.facts)

    def groups_of(self, facts: GapFacts) -> np.ndarray:
        index = facts.lost, facts.length, facts.band, self.labels[facts.channels]
        return np.ravel_multi_index(index, (*KINDS_SHAPE, self.labels.max() + 1))

    def guesses(self, models: list[Imputer], data: SeriesPiece, wanted: np.ndarray) -> np.ndarray:
        """The models of a row are run together, as they share their features and their kriging."""
        guesses = np.empty((len(data.gaps), len(models)))
        row_models = {}
        for index, model in enumerate(models):
            if isinstance(model, RowImputer):
                row_models[index] = model
            else:
                guesses[:, index] = model.transform(data.gaps)
        if row_models:
            guesses[:, list(row_models)] = data.gaps.row_guesses(list(row_models.values()))
        return guesses

    def adjusted(self, data: SeriesPiece, blended: np.ndarray) -> np.ndarray:
        best = blended.copy()
        for channel, floor in self.floors.items():
            gaps = data.facts.channels == channel
            best[gaps] = floor.best(blended[gaps])
        return best

    def describe(self, filled: Filled[SeriesPiece]) -> GapDescription:
        margin = MARGIN if self.time_models else 1.0
        gaps, facts = filled.data
        if self.remoteness is None:
            return self.describe_facts(facts, filled.blended, filled.disagreement, margin)
        remote = self.remoteness.facts(gaps, self.regression)
        return self.describe_remote(facts, remote, filled.blended, filled.disagreement, margin)

    def describe_remote(
        self,
        facts: GapFacts,
        remote: RemoteFacts,
        blended: np.ndarray,
        disagreement: np.ndarray,
        margin: float = 1.0,
    ) -> GapDescription:
        """As `describe_facts`, with the signs of remoteness. Remote gaps are a kind apart.

        Each far fold's models have deviations of their own, which depend much on the rows left out.
        So the gaps that those folds test are measured by one linear model.
        """
        is_far = remote.deviations > 0
        deviations = np.where(is_far, remote.deviations, facts.deviations)
        facts = facts._replace(deviations=deviations, noise=np.where(is_far, np.nan, facts.noise))
        description = self.describe_facts(facts, blended, disagreement, margin)
        kind = description.kind + len(self.labels) * remote.is_remote
        signs = remote.signs(disagreement / deviations.clip(MIN_SIGN_SCALE))
        return replace(description, kind=kind, remoteness=signs)

    def describe_facts(
        self, facts: GapFacts, blended: np.ndarray, disagreement: np.ndarray, margin: float = 1.0
    ) -> GapDescription:
        """Intervals hold for each length of outage, or without times for each share lost."""
        scale = margin * facts.deviations * self._noise_factors(facts)
        level = np.arcsinh(blended)
        features = [level, facts.deviations, facts.band, facts.channels, facts.lost, facts.length]
        return GapDescription(
            features=np.column_stack(features),
            scale=scale,
            other_scales=np.column_stack([facts.noise, disagreement]),
            kind=facts.channels,
            stratum=facts.length if self.time_models else facts.lost,
        )

    def corrected(
        self, filled: Filled[SeriesPiece], level: float, limits: np.ndarray
    ) -> np.ndarray:
        """The limits are those of the floors, and always hold the best guess."""
        errors = limits - filled.values
        limits = self.quantiles(filled, np.full(len(limits), level), errors)
        return (np.maximum if level > 0.5 else np.minimum)(limits, filled.values)

    def corrected_errors(self, filled: Filled[SeriesPiece], errors: np.ndarray) -> np.ndarray:
        return np.where(np.isin(filled.data.facts.channels, self.untested), np.nan, errors)

    def quantiles(
        self, filled: Filled[SeriesPiece], levels: np.ndarray, errors: np.ndarray
    ) -> np.ndarray:
        """The gaps' quantiles at `levels` (..., gaps), from those of the blend's `errors`."""
        blended = filled.blended
        values = blended + errors
        for channel, floor in self.floors.items():
            gaps = filled.data.facts.channels == channel
            values[..., gaps] = floor.quantiles(blended[gaps], levels[..., gaps], values[..., gaps])
        return values

    def sampler(self, errors: ErrorModel, fill: Callable[..., Filled]) -> "SeriesSampler":
        return SeriesSampler(self, errors)

    def normal_scores(self, gaps: SeriesGaps, n_draws: int, rng: np.random.Generator) -> np.ndarray:
        """Standard normal draws (n_draws, gaps), correlated as the gaps' errors are.

        The autoregression ties gaps across time and channels, and the linear model within a row.
        A draw does not depend on how many follow it.
        """
        seeds = rng.integers(2**31, size=n_draws).tolist()
        if self.time_models:
            cells = gaps.rows, gaps.channels
            _, variances, errors = gaps.autoregression.smooth(gaps.recording, seeds)
            scores = errors[cells].T / np.sqrt(variances[cells]).clip(MIN_DEVIATION**2)
            if self.slow_errors:
                for draw, seed in zip(scores, seeds, strict=True):
                    draw[:] = self.slow_errors.mixed(draw, gaps, np.random.default_rng([seed, 1]))
            return scores
        streams = [np.random.default_rng(seed) for seed in seeds]
        parts = []
        for rows, channels in gaps.chunks():
            distinct, place = np.unique(rows, return_inverse=True)
            scores = self.regression.normal_scores(gaps.recording.features(distinct), streams)
            parts.append(scores[:, place, channels])
        return np.hstack(parts)

    def _needed_rows(self, recording: Recording, rows: np.ndarray) -> np.ndarray:
        """With times, they take in the outages that cross their ends, and all within reach."""
        if not self.time_models:
            return np.unique(rows)
        first = rows[0]
        last = rows[-1]
        before = outage_so_far(recording.missing[max(first - self.piece_rows, 0) : first])
        after = outage_so_far(recording.missing[last + 1 : last + self.piece_rows][::-1])
        return with_context(recording, first - before - self.reach, last + after + self.reach)

    def _noise_factors(
        self, facts: GapFacts, *, least: float = 0.15, exponent: float = 0.8
    ) -> np.ndarray:
        """Errors grow as a power of how much noisier than usual their channel is nearby.

        Trees could learn this too, but not for a season that is wilder than any they saw.
        """
        usual = self.usual_noise[facts.channels]
        is_known = ~np.isnan(facts.noise) & (usual > 0)
        ratios = np.where(is_known, facts.noise / usual.clip(1e-9), 1)
        return (least + (1 - least) * ratios) ** exponent


@dataclass(frozen=True)
class SeriesSampler:
    """A Gaussian copula: the view's dependence, and the held-out errors' distribution."""

    view: SeriesView
    errors: ErrorModel

    def draw(self, filled: Filled, seeds: Sequence[int], rng: np.random.Generator) -> np.ndarray:
        levels = ndtr(self.view.normal_scores(filled.data.gaps, len(seeds), rng))
        errors = self.errors.at_levels(self.view.describe(filled), levels)
        return self.view.quantiles(filled, levels, errors)
