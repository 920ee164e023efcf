"""Hide readings as the real gaps fall, and weight them so that they stand for those gaps."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from mcr_sensor.data.recording import Recording

OTHER_OUTAGES, LONGEST, SWEEPS = 600, 400, 4


@dataclass(frozen=True)
class Outages:
    """Each has a length in rows, and the channels that start and end it together."""

    lengths: np.ndarray
    channels: csr_array

    @classmethod
    def real(cls, recording: Recording, gaps: np.ndarray) -> "Outages":
        channels, rows = np.nonzero(gaps.T)
        runs = recording.runs(rows, channels)
        first, size = np.flatnonzero(np.diff(runs, prepend=-1)), len(recording) + 1
        keys, outage = np.unique(rows[first] * size + np.bincount(runs), return_inverse=True)
        entries = np.ones(len(first)), (outage, channels[first])
        return cls(keys % size, csr_array(entries, (len(keys), recording.width)))

    @classmethod
    def other(cls, owners: np.ndarray, rows: int, rng: np.random.Generator) -> "Outages":
        """Of a channel, a sensor, half of the sensors or all. Each length hides as many rows."""
        longest = np.clip(rows // 16, 2, LONGEST)
        lengths = (1 / rng.uniform(1 / longest, 1, OTHER_OUTAGES)).astype(int)
        kinds, chosen = (
            rng.random((OTHER_OUTAGES, 1)),
            rng.integers(len(owners), size=(OTHER_OUTAGES, 1)),
        )
        half = (rng.random((OTHER_OUTAGES, owners.max() + 1)) < 0.5)[:, owners]
        lost = (chosen == np.arange(len(owners))) | (kinds > 0.4) & (owners[chosen] == owners)
        return cls(lengths, csr_array(1.0 * (lost | (kinds > 0.82) & half | (kinds > 0.9))))

    def __len__(self) -> int:
        return len(self.lengths)

    def staged(self, rows: int, share: float, rng: np.random.Generator) -> np.ndarray:
        """A mask of about this share of the cells of so many rows.

        An outage is cut to a quarter of the rows, so that it leaves readings around it.
        """
        width, lengths = self.channels.shape[1], self.lengths.clip(1, max(rows // 4, 1))
        count = int(np.ceil(share * rows * width / np.mean(lengths * self.channels.sum(axis=1))))
        # Evenly through the lengths, so that rare long outages come as often as they should.
        ranks = ((rng.random() + np.arange(count)) / count * len(self)).astype(int)
        chosen = np.lexsort((rng.random(len(self)), lengths))[ranks]
        starts = rng.integers(rows - lengths[chosen] + 1)
        outage, channels = self.channels[chosen].nonzero()
        changes = np.zeros((rows + 1, width), np.int32)
        np.add.at(changes, (starts[outage], channels), 1)
        np.add.at(changes, ((starts + lengths[chosen])[outage], channels), -1)
        return changes.cumsum(axis=0)[:-1] > 0


def raked(staged: Sequence[np.ndarray], real: Sequence[np.ndarray]) -> np.ndarray:
    """Weights that give the staged cells the real gaps' counts in each margin.

    A margin is an array (cells, labels). A real gap whose labels were never staged counts as the
    nearest that were, and on a tie as the higher, which is the harder.
    """
    margins, weights = [], np.ones(len(staged[0]))
    for own, wanted in zip(staged, real, strict=True):
        shape = np.maximum(own.max(axis=0), wanted.max(axis=0)) + 1
        (codes, which), (others, counts) = (
            np.unique(np.ravel_multi_index(own.T, shape), return_inverse=True),
            np.unique(np.ravel_multi_index(wanted.T, shape), return_counts=True),
        )
        offered, asked = (np.array(np.unravel_index(each, shape)) for each in (codes, others))
        apart = np.abs(offered[:, None] - asked[:, :, None] - 0.1).sum(axis=0)
        margins.append((which, np.bincount(apart.argmin(axis=1), counts, len(codes))))
    for which, counts in margins * SWEEPS:
        totals = np.bincount(which, weights)
        # Margins can contradict each other, and no label may be left without weight.
        weights = np.where(totals[which] > 0, weights, 1)
        weights *= (counts / np.bincount(which, weights))[which]
    return weights
