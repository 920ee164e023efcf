"""How far a recording's gaps lie from what is known, by the signs with which their errors grow."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mcr_core import KnownRows, stored
from mcr_sensor.candidates.gaps import SeriesGaps
from mcr_sensor.data.neighbours import REMOTE_BAND, band_of, edge_distances
from mcr_sensor.data.recording import row_chunks
from mcr_sensor.data.regression import RowRegression


class RemoteFacts(NamedTuple):
    """Each array has an entry for each gap. The last three are 0 unless it is remote."""

    rows: np.ndarray
    is_remote: np.ndarray  #: see `REMOTE_BAND`
    distances: np.ndarray  #: of the row's other readings to the known rows
    root_lags: np.ndarray  #: the root of the steps to a reading of its channel
    deviations: np.ndarray  #: the linear model's, in a channel that far folds have tested

    @classmethod
    def joined(cls, parts: Sequence["RemoteFacts"]) -> "RemoteFacts":
        return cls(*(np.concatenate(arrays) for arrays in zip(*parts, strict=True)))

    def take(self, gaps: np.ndarray) -> "RemoteFacts":
        return RemoteFacts(*(array[gaps] for array in self))

    def signs(self, disagreement: np.ndarray) -> np.ndarray:
        """`GapDescription.remoteness`, given the models' disagreement in units of the scale.

        These are a matrix's three signs. They are NaN for a gap that is not remote, which is
        filled from the readings around it, whoever wears the sensor.
        """
        squares = self.is_remote * disagreement.clip(max=1e6) ** 2
        # One gap's disagreement is mostly chance, so those of a row share their mean.
        row = np.cumsum(np.diff(self.rows, prepend=-1) != 0)
        means = np.bincount(row, squares)[row] / np.bincount(row, self.is_remote)[row].clip(1)
        signs = np.column_stack([self.distances, self.root_lags, means])
        return np.where(self.is_remote[:, None], signs, np.nan)


@stored("sensor-remoteness")
@dataclass(frozen=True)
class Remoteness:
    """What new gaps are measured against."""

    known: KnownRows
    is_far: np.ndarray  #: marks the channels that far folds have tested

    def facts(
        self,
        gaps: SeriesGaps,
        regression: RowRegression,
        usable: np.ndarray | bool = True,
        root_lags: np.ndarray | None = None,
    ) -> RemoteFacts:
        """Held-out cells say which known rows are `usable`, and give their own `root_lags`.

        Those count for a gap with no reading in its series. A new one is taken to be as far from
        the known rows as the gaps of the fit were.
        """
        recording = gaps.recording
        edges = edge_distances(recording, gaps.rows, gaps.channels)
        is_remote = band_of(edges) >= REMOTE_BAND

        usual_lags = self.known.root_lags[self.known.pool_of[gaps.channels]]
        steps = edges.min(axis=1)
        root_lags = usual_lags if root_lags is None else root_lags
        root_lags = np.where(np.isfinite(steps), np.sqrt(steps), root_lags)
        root_lags *= is_remote & (usual_lags > 0)

        distances = np.zeros(len(gaps))
        deviations = np.zeros(len(gaps))
        for rows in row_chunks(np.unique(gaps.rows[is_remote]), recording.width):
            start, stop = np.searchsorted(gaps.rows, [rows[0], rows[-1] + 1])
            members = start + np.flatnonzero(is_remote[start:stop])
            places = np.searchsorted(rows, gaps.rows[members]), gaps.channels[members]
            cells = np.zeros((len(rows), recording.width), bool)
            cells[places] = True
            distances[members] = self.known.distances(recording.values[rows], cells, usable)
            if cells[:, self.is_far].any():
                linear = regression.deviations(recording.features(rows))
                deviations[members] = (linear * self.is_far)[places]
        return RemoteFacts(gaps.rows, is_remote, distances, root_lags, deviations)
