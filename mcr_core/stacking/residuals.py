"""What describes a gap, and the held-out errors that a stack keeps with their descriptions."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from mcr_core.stacking.held_out import HeldOut
from mcr_core.stacking.intervals import MAX_KEPT_CELLS, sample_cells
from mcr_core.storage.state import stored

#: Beyond this, features and residuals would overflow the single precision that trees work in.
HUGE = 1e6


@stored("gap-description")
@dataclass(frozen=True)
class GapDescription:
    """What the size of each gap's error may depend on. Held-out cells and new gaps each have one.

    Parameters
    ----------
    features : array of shape (gaps, features)
        Such as the fill itself, or the distance to the nearest known value.
    scale : array of shape (gaps,), or one number
        A first guess at the size of the error, above 0 and in the units of the fills.
    other_scales : array of shape (gaps, scales), optional
        More signs of that size in the same units, such as the models' disagreement. NaN if unknown.
    kind : array of int, or one number
        The gaps of one kind share a factor that corrects `scale`.
    stratum : array of int, or one number
        Intervals keep their coverage in each stratum.
    which : array of bool, optional
        If only some of the gaps are described, it marks them. The others are given no error.
    remoteness : array of shape (gaps, signs), optional
        Numbers from 0 up, free of units, with which the error's variance may grow in a straight
        line: such as the distance to the nearest known rows. It goes on growing beyond the range
        of the held-out cells, which `features` cannot make it do. A gap whose signs are NaN has
        no such growth.
    """

    features: np.ndarray
    scale: np.ndarray | float = 1.0
    other_scales: np.ndarray | None = None
    kind: np.ndarray | int = 0
    stratum: np.ndarray | int = 0
    which: np.ndarray | None = None
    remoteness: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.features)

    @property
    def places(self) -> np.ndarray | slice:
        """An index of the described gaps among all."""
        return slice(None) if self.which is None else self.which


@stored("residuals")
@dataclass(frozen=True)
class Residuals:
    """The blend's errors in held-out cells, with their description and their `HeldOut` labels."""

    description: GapDescription
    values: np.ndarray
    unit: np.ndarray
    row: np.ndarray
    column: np.ndarray
    far: np.ndarray | bool = False

    @classmethod
    def of(
        cls,
        cells: HeldOut,
        values: np.ndarray,
        description: GapDescription,
        *,
        keep_scale: bool = False,
    ) -> "Residuals":
        """A sample that is small enough to save, in single precision and in units of its scale.

        Where columns are standardised, `keep_scale` leaves it in their units. Draws then allow for
        scores that are large only where the scale is small, as at the edge of a long gap.
        """
        kept = sample_cells(len(description), MAX_KEPT_CELLS)
        places = np.arange(len(values))[description.places][kept]

        def sampled(entries: np.ndarray | float) -> np.ndarray:
            return np.broadcast_to(entries, len(description))[kept]

        def single(numbers: np.ndarray) -> np.ndarray:
            return numbers.clip(-HUGE, HUGE).astype(np.float32)

        scale = sampled(description.scale)
        units = np.ones_like(scale) if keep_scale else scale
        others = description.other_scales
        remoteness = description.remoteness
        compact = GapDescription(
            features=description.features[kept].astype(np.float32),
            scale=single(scale) if keep_scale else 1.0,
            other_scales=None if others is None else single(others[kept] / units[:, None]),
            kind=sampled(description.kind).astype(np.int32),
            stratum=sampled(description.stratum).astype(np.int32),
            remoteness=None if remoteness is None else single(remoteness[kept]),
        )
        labels = cells.unit, cells.row, cells.column
        unit, row, column = (label[places].astype(np.int32) for label in labels)
        far = cells.far[places] if cells.far.any() else False
        return cls(compact, single(values[places] / units), unit, row, column, far)

    def described(self) -> "Residuals":
        return self


class ResidualSource(Protocol):
    """What can give `Residuals`. A domain may save a smaller form, and describe it on first use."""

    def described(self) -> Residuals: ...
