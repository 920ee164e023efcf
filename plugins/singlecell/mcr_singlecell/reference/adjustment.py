"""From a gene's level in a like reference cell to its count in a query cell."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from mcr_core import stored
from mcr_singlecell.reference.scores import correlations
from mcr_singlecell.reference.task import Fold
from mcr_singlecell.studies import scaled


@stored("singlecell-adjustment")
@dataclass(frozen=True)
class Adjustment:
    """Three numbers, which are chosen on the hidden genes."""

    spatial_share: float = 0.0  #: of a cell's values, that comes from its neighbours in the tissue
    depth_exponent: float = 1.0  #: counts grow with this power of the cell's depth
    log_gain: float = 0.0  #: of all counts

    @classmethod
    def fit(cls, folds: Sequence[Fold], fills: Sequence[np.ndarray]) -> "Adjustment":
        """One after another, on a grid each. `fills` are as `HiddenGenes.blended_fills`."""

        def scores(option: Adjustment) -> np.ndarray:
            """The mean correlation, the same beyond depth, and minus the mean squared error."""
            by_gene = []
            for fold, fold_fills in zip(folds, fills, strict=True):
                adjusted = option.applied(fold, fold_fills)
                squares = np.mean((adjusted - fold.truth) ** 2, axis=0)
                by_gene.append(
                    np.c_[correlations(fold.truth, adjusted, fold.samples.log_depths), -squares]
                )
            return np.vstack(by_gene).mean(axis=0)

        best = cls()
        if folds[0].samples.averaging is not None:
            options = [cls(spatial_share=share) for share in (0, 0.2, 0.4, 0.6, 0.8)]
            best = max(options, key=lambda option: scores(option)[1])
        options = [replace(best, depth_exponent=power) for power in (1, 0.75, 0.5, 0.25, 0)]
        best = max(options, key=lambda option: scores(option)[:2].sum())
        options = [replace(best, log_gain=gain) for gain in (0, -0.5, -0.25, 0.25, 0.5, 0.75, 1)]
        return max(options, key=lambda option: scores(option)[2])

    def smoothed(self, values: np.ndarray, averaging: sparse.csr_array | None) -> np.ndarray:
        """Of the first cells, for which `averaging` has rows. All are returned if it is None."""
        if averaging is None:
            return values
        smoothed = averaging @ values
        own = values[: len(smoothed)]
        smoothed -= own
        smoothed *= self.spatial_share
        smoothed += own
        return smoothed

    def log_factors(self, log_depths: np.ndarray) -> np.ndarray:
        """(cells, 1), from their depths as multiples of the median."""
        return (self.depth_exponent * log_depths[:, None] + self.log_gain).astype(np.float32)

    def applied(self, fold: Fold, fills: np.ndarray) -> np.ndarray:
        """A fold's fills for its scored cells, as the user would get them."""
        samples = fold.samples
        smoothed = self.smoothed(fills, samples.averaging)
        return scaled(smoothed.clip(0), self.log_factors(samples.log_depths))
