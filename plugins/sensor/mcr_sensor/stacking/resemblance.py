"""Find the outages that lie far from a recording's known rows, and the folds that resemble them."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mcr_core import Design, KnownRows, Shift, Target, as_points, drivers, lags, shift_size
from mcr_sensor.data.cases import FEW
from mcr_sensor.data.neighbours import REMOTE_BAND, bands
from mcr_sensor.data.recording import Recording, row_chunks
from mcr_sensor.data.regression import RowRegression
from mcr_sensor.stacking.remoteness import Remoteness

#: Each costs a fit of the models of time. A design lists its quarters and halves first.
MAX_FAR_FOLDS = 6
#: A held-out quarter of this many groups stands well enough for any new ones.
MANY_GROUPS = 20
#: The far share of gaps that are yet to come. They may be like the known rows, or not.
LATER_SHARE = 0.5
#: With fewer rows, half of them teach too little to tell what a shift would cost.
MIN_ROWS_FOR_LATER = 200


class ShiftedSet(NamedTuple):
    """Channels that are lost together, in rows that lie far from those which have them."""

    channels: np.ndarray
    target: Target
    differs_in_values: bool  #: and not only in its place in the recording


class Resemblance:
    """The design of a recording's far folds. It has a random stream of its own.

    A recording without gaps is fitted to fill others, of later times or other subjects. If its
    rows drift, its quarters and halves stand for those.

    Parameters
    ----------
    recording : Recording
    gaps : array of bool, of shape (rows, channels)
    regression : RowRegression
        It completes rows, so that distances to them can be measured.
    may_add_folds : bool

    Attributes
    ----------
    far_folds : list of arrays of bool
        Each marks the rows that it holds out.
    far_shares : array of shape (channels,)
        The share of each channel's remote gaps that only far folds resemble.
    shifted : list of ShiftedSet
        Most gaps first. There are none if the far folds are for later data.
    """

    def __init__(
        self, recording: Recording, gaps: np.ndarray, regression: RowRegression, may_add_folds: bool
    ) -> None:
        self._recording = recording
        self._regression = regression
        self._rng = np.random.default_rng(0)
        self._has_many_groups = len(np.unique(recording.units)) >= MANY_GROUPS
        self.far_folds: list[np.ndarray] = []
        self.far_shares = np.zeros(recording.width)
        self.shifted: list[ShiftedSet] = []
        if may_add_folds and gaps.any():
            self._match(gaps)
        elif may_add_folds:
            self._prepare_for_later()

    @cached_property
    def sampled(self) -> np.ndarray:
        """The rows that distances are measured to."""
        size = KnownRows.sample_size(self._recording.width)
        rows = np.flatnonzero(~self._recording.missing.all(axis=1))
        return np.sort(self._rng.permutation(rows)[:size])

    def remoteness(self) -> Remoteness:
        """Each shifted set has a pool of known rows. The usual distance of each is still 1."""
        pools = [np.ones(len(self.sampled), bool)]
        pool_of = np.zeros(self._recording.width, int)
        root_lags = [0.0]
        if self.far_folds and not self.shifted:
            of_folds = [lags(np.flatnonzero(it), np.flatnonzero(~it)) for it in self.far_folds]
            root_lags = [np.sqrt(np.concatenate(of_folds)).mean()]
        for channels, target, _ in reversed(self.shifted):  # so that the largest has the last word
            pool_of[channels] = len(pools)
            pools.append(np.isin(self.sampled, target.known))
            root_lags.append(np.sqrt(lags(target.gaps, target.known)).mean() * target.is_ordered)
        usual = np.ones(len(pools))
        points = self._points(self.sampled)
        known = KnownRows(points, np.array(pools), pool_of, usual, np.array(root_lags))
        return Remoteness(known, is_far=self.far_shares > 0)

    def root_lags(self, held: np.ndarray, rows: np.ndarray, channels: np.ndarray) -> np.ndarray:
        """For a fold's cells, the root of the rows to a reading that the fold learns from."""
        result = np.zeros(len(rows))
        for channel in np.intersect1d(channels, np.flatnonzero(self.far_shares)):
            known = np.flatnonzero(~held & ~self._recording.missing[:, channel])
            if len(known):
                result[channels == channel] = np.sqrt(lags(rows[channels == channel], known))
        return result

    def shift(self, names: np.ndarray, known: KnownRows) -> Shift | None:
        """Without the errors, which the engine adds. Its size is that of the largest set."""
        if not self.shifted:
            return None
        channels, target, differs_in_values = self.shifted[0]
        inputs = target.inputs
        known_rows = target.points[np.ix_(target.probes, inputs)]
        gap_rows = target.points[np.ix_(target.gaps, inputs)]
        has_drivers = differs_in_values and len(inputs) > 0
        columns = inputs[drivers(known_rows, gap_rows)] if has_drivers else inputs[:0]
        cells = np.zeros(target.shown_gaps.shape, bool)
        cells[:, channels[0]] = True
        distances = known.distances(self._recording.values[target.gaps], cells)
        return Shift(
            columns=list(dict.fromkeys(names[self.far_shares > 0].tolist())),
            xi=shift_size(known_rows, gap_rows, self._rng) if len(inputs) else 0.0,
            drivers=list(dict.fromkeys(names[columns].tolist())),
            distances=np.percentile(distances, np.arange(101)),
        )

    def _match(self, gaps: np.ndarray) -> None:
        """Test each set of channels that remote gaps are common in."""
        recording = self._recording
        is_remote = gaps.copy()
        is_remote[gaps] = bands(recording, *np.nonzero(gaps)) >= REMOTE_BAND
        cases = self._regression.cases
        lacked, _ = cases.classify(is_remote)
        has_readings = ~recording.missing.all(axis=1)
        sets = []
        for index in np.flatnonzero(cases.learnable_sets):
            channels = np.flatnonzero(cases.sets[index])
            known = np.flatnonzero(recording.missing[:, channels].mean(axis=1) < 0.5)
            lacking = np.flatnonzero((lacked == index) & has_readings)
            if len(known) and len(lacking):
                sets.append((channels, known, lacking))
        if not sets:
            return

        sets.sort(key=lambda entry: -len(entry[0]) * len(entry[2]))
        targets = [self._target(*entry) for entry in sets]
        # A test on a few groups would never find a shift, so their rows are tested.
        groups = recording.units if self._has_many_groups else None
        design = Design.choose(targets, len(recording), groups)
        self.far_folds = self._in_whole_groups(design.far_folds)
        for (channels, *_), target, shares in zip(sets, targets, design.shares, strict=True):
            if self.far_folds and any(shares):
                self.shifted.append(ShiftedSet(channels, target, shares.in_values > 0))
                self.far_shares[channels] = self.far_shares[channels].clip(max(shares))

    def _prepare_for_later(self) -> None:
        recording = self._recording
        rows = np.arange(len(recording))
        if self._has_many_groups or len(rows) < MIN_ROWS_FOR_LATER:
            return
        sensors = self._regression.cases.turns(FEW)
        if any(self._target(channels, rows, rows).is_ordered for channels in sensors):
            parts = [*np.array_split(rows, 4), *np.array_split(rows, 2)]
            self.far_folds = self._in_whole_groups(parts)
            self.far_shares[:] = LATER_SHARE * bool(self.far_folds)

    def _in_whole_groups(self, folds: list[np.ndarray]) -> list[np.ndarray]:
        """Masks, in which a group goes with most of its rows. Each must leave some readings."""
        recording = self._recording
        units = recording.units if recording.units.any() else np.arange(len(recording))
        _, unit, sizes = np.unique(units, return_inverse=True, return_counts=True)
        masks = {}  # by their rows, since two may now agree
        for rows in folds:
            held = (np.bincount(unit[rows], minlength=len(sizes)) > sizes / 2)[unit]
            if held.any() and not recording.missing[~held].all():
                masks[held.tobytes()] = held
        return list(masks.values())[:MAX_FAR_FOLDS]

    def _target(
        self, channels: np.ndarray, known: np.ndarray, lacking: np.ndarray, *, n_rows: int = 300
    ) -> Target:
        """The order of the rows matters if either the readings or a model's errors follow it.

        A sensor's drift may be far too small to show in its readings, and yet be most of the error.
        """
        points = self._all_points
        probes = self._rng.permutation(known)[:n_rows]
        gaps = self._rng.permutation(lacking)[:n_rows]
        shown = [as_points(self._recording.values[rows]) for rows in (probes, gaps)]
        for rows in shown:
            rows[:, channels] = np.nan
        values = points[np.ix_(known, channels)]
        target = Target(points, np.arange(len(points)), known, values, probes, gaps, *shown)
        if target.is_ordered:
            return target
        return replace(target, values=values - self._points(known, channels)[:, channels])

    @cached_property
    def _all_points(self) -> np.ndarray:
        return self._points(np.arange(len(self._recording)))

    def _points(self, rows: np.ndarray, hidden: np.ndarray | tuple[()] = ()) -> np.ndarray:
        """These rows with linear fills, of their gaps and of any `hidden` channels."""
        recording = self._recording
        is_hidden = np.isin(np.arange(recording.width), hidden)
        chunks = row_chunks(rows, recording.width)
        filled = [self._regression.fill(recording.features(chunk, is_hidden)) for chunk in chunks]
        return as_points(np.vstack(filled)[:, : recording.width])
