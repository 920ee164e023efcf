"""What a report says of gaps that are unlike the known rows."""

import math
from dataclasses import dataclass, field

import numpy as np

from mcr_core.errors import listed
from mcr_core.storage.state import stored

#: If more of the gaps lie beyond the held-out rows, their error is a guess.
MAX_UNREACHED = 0.25


@stored("shift")
@dataclass(frozen=True)
class Shift:
    """How the rows with gaps differ from the known rows, and what that costs.

    A distance is to the nearest known rows, as a multiple of that between known rows.

    Attributes
    ----------
    columns : list of str
        Those whose gaps lie far from their known values.
    xi : float
        The size of the shift: the calibrated distance between the two sets of rows (Wang and
        Shahrampour, Eq. 12), in standard deviations of a column.
    drivers : list of str
        The columns in which they differ most. Empty if they differ only in their place in the file.
    distances : array
        The percentiles of the gaps' distances, from the 0th to the 100th.
    unreached : float
        The share of the gaps that are more remote than 95% of the held-out cells.
    usual_error, expected_error : float
        The standardised RMSE in `columns`: on rows like the known ones, and in the real gaps.
    usual_errors : array of shape (columns,)
        The report's `errors`, as they are on rows like the known ones.
    curve : array of shape (points, 2)
        The median distance and the standardised RMSE of held-out cells, from the nearest on.
    """

    columns: list[str]
    xi: float
    drivers: list[str]
    distances: np.ndarray
    unreached: float = 0.0
    usual_error: float = math.nan
    expected_error: float = math.nan
    usual_errors: np.ndarray = field(default_factory=lambda: np.zeros(0))
    curve: np.ndarray = field(default_factory=lambda: np.zeros((0, 2)))

    @property
    def is_lower_limit(self) -> bool:
        """Whether no held-out row was as far away as many of the gaps are."""
        return self.unreached > MAX_UNREACHED

    @property
    def factor(self) -> float:
        """The error to expect, as a multiple of that on rows like the known ones."""
        return self.expected_error / self.usual_error if self.usual_error else math.inf

    def line(self) -> str:
        """Its part of a summary."""
        how = "lie far from the known rows in the file's order"
        if self.drivers:
            drivers = listed(self.drivers, 3)
            how = f"differ from the known rows, most in {drivers} (shift {self.xi:.2f})"
        line = (
            f"The rows that lack {listed(self.columns, 3)} {how}. In standard deviations, the "
            f"error is {self.usual_error:.2f} on rows like the known ones, and is expected to be "
            f"{self.expected_error:.2f} here."
        )
        return " ".join([line, *self.lower_limit(self.unreached)])

    @staticmethod
    def lower_limit(unreached: float) -> list[str]:
        """The sentence to add to an error if this share of its gaps is `unreached`, or none."""
        if not unreached > MAX_UNREACHED:
            return []
        return [
            f"Of these gaps, {unreached:.0%} lie farther from the known rows than tests reached, "
            "so their error is extrapolated and may be only a lower limit."
        ]
