"""Hide readings as the real gaps fall, and weight them so that they stand for those gaps."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from mcr_sensor.data.recording import Recording


@dataclass(frozen=True)
class Outages:
    """Each has a length in rows, and the channels that start and end it together."""

    lengths: np.ndarray
    channels: csr_array  #: (outages, channels)

    @classmethod
    def real(cls, recording: Recording, gaps: np.ndarray) -> "Outages":
        """Those in a mask (rows, channels) of the recording's gaps."""
        channels, rows = np.nonzero(gaps.T)
        runs = recording.runs(rows, channels)
        first = np.flatnonzero(np.diff(runs, prepend=-1))
        # Runs with the same first row and the same length are one outage.
        base = len(recording) + 1
        keys, outage = np.unique(rows[first] * base + np.bincount(runs), return_inverse=True)
        entries = np.ones(len(first)), (outage, channels[first])
        return cls(keys % base, csr_array(entries, (len(keys), recording.width)))

    @classmethod
    def assorted(
        cls,
        sensor_of: np.ndarray,
        n_rows: int,
        rng: np.random.Generator,
        *,
        count: int = 600,
        max_length: int = 400,
    ) -> "Outages":
        """Made-up outages of all kinds, for the gaps that later data may have.

        40% are of one channel, 42% of one sensor, 8% of about half of the sensors, and 10% of all.
        Short ones are so much more common that each range of lengths hides as many rows.
        """
        longest = np.clip(n_rows // 16, 2, max_length)
        lengths = (1 / rng.uniform(1 / longest, 1, count)).astype(int)
        extent = rng.random((count, 1))
        channel = rng.integers(len(sensor_of), size=(count, 1))
        half = rng.random((count, sensor_of.max() + 1)) < 0.5
        lost = channel == np.arange(len(sensor_of))
        lost |= (extent > 0.4) & (sensor_of[channel] == sensor_of)
        lost |= (extent > 0.82) & half[:, sensor_of]
        lost |= extent > 0.9
        return cls(lengths, csr_array(lost.astype(float)))

    def __len__(self) -> int:
        return len(self.lengths)

    def staged(self, n_rows: int, share: float, rng: np.random.Generator) -> np.ndarray:
        """A mask (n_rows, channels) in which some of these outages hide about this share.

        An outage is cut to a quarter of the rows, so that it leaves readings around it.
        """
        width = self.channels.shape[1]
        lengths = self.lengths.clip(1, max(n_rows // 4, 1))
        mean_size = np.mean(lengths * self.channels.sum(axis=1))
        count = int(np.ceil(share * n_rows * width / mean_size))
        # Systematic sampling by length, so that rare long outages come as often as they should.
        ranks = ((rng.random() + np.arange(count)) / count * len(self)).astype(int)
        chosen = np.lexsort((rng.random(len(self)), lengths))[ranks]
        starts = rng.integers(n_rows - lengths[chosen] + 1)
        stops = starts + lengths[chosen]

        outage, channels = self.channels[chosen].nonzero()
        changes = np.zeros((n_rows + 1, width), np.int32)
        np.add.at(changes, (starts[outage], channels), 1)
        np.add.at(changes, (stops[outage], channels), -1)
        return changes.cumsum(axis=0)[:-1] > 0

    def staged_by_row(self, n_rows: int, rng: np.random.Generator) -> np.ndarray:
        """A mask for rows without times, in which each loses the channels of some outage.

        Such a row's fills use no other row, so none needs to be spared.
        """
        chosen = rng.choice(len(self), n_rows, p=self.lengths / self.lengths.sum())
        return self.channels[chosen].toarray() > 0


def raked(
    staged: Sequence[np.ndarray], real: Sequence[np.ndarray], *, n_sweeps: int = 4
) -> np.ndarray:
    """Weights that give the staged cells the real gaps' counts in each margin.

    This is raking, or iterative proportional fitting (Deming and Stephan, 1940). Each margin is an
    array (cells, labels) of integers.
    """
    margins = [_real_counts(*labels) for labels in zip(staged, real, strict=True)]
    weights = np.ones(len(staged[0]))
    for _ in range(n_sweeps):
        for category, counts in margins:
            # Margins can contradict each other, and no category may be left without weight.
            weights = np.where(np.bincount(category, weights)[category] > 0, weights, 1)
            weights *= (counts / np.bincount(category, weights))[category]
    return weights


def _real_counts(staged: np.ndarray, real: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each staged cell's category in one margin, and the number of real gaps in each category.

    A real gap whose labels were never staged counts for the nearest that were. A tie goes to the
    higher labels, which are the harder gaps.
    """
    shape = np.maximum(staged.max(axis=0), real.max(axis=0)) + 1
    staged_codes, category = np.unique(np.ravel_multi_index(staged.T, shape), return_inverse=True)
    real_codes, counts = np.unique(np.ravel_multi_index(real.T, shape), return_counts=True)
    staged_labels = np.array(np.unravel_index(staged_codes, shape))
    real_labels = np.array(np.unravel_index(real_codes, shape))
    distances = np.abs(staged_labels[:, None] - real_labels[:, :, None] - 0.1).sum(axis=0)
    return category, np.bincount(distances.argmin(axis=1), counts, len(staged_codes))
