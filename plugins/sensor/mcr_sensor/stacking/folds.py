"""The folds of a recording: their models, and the readings that are hidden in them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mcr_sensor.candidates.base import SeriesImputer, SeriesTrainingSet
from mcr_sensor.candidates.gaps import SeriesGaps
from mcr_sensor.data.holdout import excerpt
from mcr_sensor.data.neighbours import REMOTE_BAND, bands
from mcr_sensor.data.recording import Recording
from mcr_sensor.stacking.view import GapFacts, SeriesPiece, SeriesView
from mcr_sensor.temporal.autoregression import AutoregressionFit


class Staging(NamedTuple):
    """One round of hidden readings."""

    piece: SeriesPiece
    rows: np.ndarray  #: of its gaps, in the task's recording
    is_lost_for_good: bool = False

    @classmethod
    def of(cls, gaps: SeriesGaps) -> "Staging | None":
        return cls(SeriesPiece(gaps, GapFacts.of(gaps)), gaps.rows) if len(gaps) else None


class Fold(NamedTuple):
    """Some held-out rows, with the models of the other rows."""

    held: np.ndarray  #: a mask of the task's rows
    training: SeriesTrainingSet
    view: SeriesView
    stagings: list[Staging]


class Abstainer(SeriesImputer):
    """In a far fold, it takes the place of a candidate that is not tried there."""

    def transform(self, X: SeriesGaps) -> np.ndarray:
        return np.full(len(X), np.nan)


def far_fold(
    recording: Recording,
    held: np.ndarray,
    training: SeriesTrainingSet,
    near_view: SeriesView,
    sets: list[np.ndarray],
    *,
    effort_share: float = 1 / 3,
    max_rows: int = 1500,
    max_cells: int = 100_000,
) -> Fold:
    """Each of the `sets` of channels is dead in all the `held` rows, or without sets each sensor.

    There are several such folds, so their fits get only a share of the usual effort. They keep the
    covariances of the near fold's kriging, which hardly reaches their gaps.
    """
    effort = effort_share * training.data.effort
    training = replace(training, data=replace(training.data, effort=effort))
    view = replace(near_view, regression=training.regression)
    if view.time_models:
        sensor_of = training.regression.cases.sensor_of
        periods = view.time_models.autoregression.seasonality.periods
        rng = np.random.default_rng(training.seed)
        fit = AutoregressionFit.of(training.recording, sensor_of, periods, seconds=0, rng=rng)
        view = replace(view, time_models=replace(view.time_models, autoregression=fit.model))
    if sets:
        stagings = [_dead(view, recording, held, channels) for channels in sets]
    else:
        rows = excerpt(np.flatnonzero(held), min(max_rows, max_cells // recording.width))
        stagings = [lost_for_good(view, recording, rows, n_stretches=12)]
    return Fold(held, training, view, [staging for staging in stagings if staging])


def lost_for_good(
    view: SeriesView,
    recording: Recording,
    rows: np.ndarray,
    n_stretches: int,
    *,
    max_turns: int = 8,
) -> Staging | None:
    """Each sensor is lost in `n_stretches` of these rows, which become series of their own."""
    sensor_of = view.regression.cases.sensor_of
    n_turns = min(sensor_of.max() + 1, max_turns)
    stretch = np.arange(len(rows)) * n_stretches * n_turns // len(rows)
    apart = replace(recording.take(rows), series=recording.runs(rows, stretch))
    staging = Staging.of(view.hide(apart, stretch[:, None] % n_turns == sensor_of % n_turns))
    return staging and Staging(staging.piece, rows[staging.rows], is_lost_for_good=True)


def _dead(
    view: SeriesView,
    recording: Recording,
    held: np.ndarray,
    channels: np.ndarray,
    *,
    max_rows: int = 600,
    n_pieces: int = 24,
) -> Staging | None:
    """The remote gaps of one outage of these channels, in an excerpt of the `held` rows."""
    has_readings = ~recording.missing[:, channels].all(axis=1)
    if not (has_readings & ~held).any():
        return None
    tested = excerpt(np.flatnonzero(has_readings & held), max_rows, n_pieces=n_pieces)
    rows = np.union1d(np.flatnonzero(~held), tested)
    hidden = held[rows, None] & np.isin(np.arange(recording.width), channels)
    gaps = view.hide(recording.take(rows), hidden)
    is_remote = bands(gaps.recording, gaps.rows, gaps.channels) >= REMOTE_BAND
    staging = Staging.of(view.gaps(gaps.recording, gaps.rows[is_remote], gaps.channels[is_remote]))
    return staging and Staging(staging.piece, rows[staging.rows])
