"""How far the held-out errors exceeded what was expected, for each kind of gap."""

from dataclasses import dataclass

import numpy as np

from mcr_core.stacking.residuals import GapDescription, Residuals
from mcr_core.storage.state import stored

#: The mean absolute value of a standard normal variable: the ratio until errors show another.
NORMAL_RATIO = np.sqrt(2 / np.pi)
#: It keeps a ratio above 0 where every held-out fill was exact.
TINY = 1e-9


@stored("error-ratios")
@dataclass(frozen=True)
class Ratios:
    """For each kind of gap, the mean of its errors, each as a multiple of what was expected."""

    kinds: np.ndarray  #: sorted
    values: np.ndarray  #: one for each kind, and a last one for any other

    @classmethod
    def fit(
        cls, residuals: Residuals, growth: np.ndarray | float = 1.0, *, prior_cells: float = 3
    ) -> "Ratios":
        """Each kind's mean is shrunk towards that of all kinds, which counts as `prior_cells`."""
        sizes = np.abs(residuals.values) / (residuals.description.scale * growth)
        labels = np.broadcast_to(residuals.description.kind, sizes.shape)
        kinds, position = np.unique(labels, return_inverse=True)
        overall = (sizes.mean(dtype=float) if len(sizes) else NORMAL_RATIO) + TINY
        totals = np.bincount(position, sizes) + prior_cells * overall
        return cls(kinds, np.append(totals / (np.bincount(position) + prior_cells), overall))

    @classmethod
    def of_squares(
        cls, residuals: Residuals, spreads: np.ndarray, *, prior_cells: float = 20
    ) -> "Ratios":
        """The ratio of a kind's squared errors to its squared `spreads`, in total."""
        labels = np.broadcast_to(residuals.description.kind, spreads.shape)
        kinds, position = np.unique(labels, return_inverse=True)
        if not len(kinds):
            return cls(kinds, np.array([NORMAL_RATIO**-2]))
        counts = np.bincount(position)
        actual = np.bincount(position, np.square(residuals.values, dtype=float))
        ratios = actual / np.bincount(position, np.square(spreads, dtype=float))
        overall = np.average(ratios, weights=counts)
        shrunk = (counts * ratios + prior_cells * overall) / (counts + prior_cells)
        return cls(kinds, np.append(shrunk, overall))

    def of(self, description: GapDescription) -> np.ndarray:
        kinds = np.broadcast_to(description.kind, len(description))
        is_known = np.isin(kinds, self.kinds)
        return self.values[np.where(is_known, np.searchsorted(self.kinds, kinds), -1)]
