"""The core's report, in the terms of images."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mcr_core import Report, stored
from mcr_image.stacking.holdout import Holdout


@stored("image-report")
@dataclass(frozen=True, kw_only=True)
class ImageReport(Report):
    """Errors are RMSE over hidden pixels, as a share of the range from black to white."""

    error: float  #: the blend's
    standard_error: float
    errors: dict[str, float]  # type: ignore[assignment]  #: each candidate's alone
    trials: int  #: how many gaps were scored
    held_out: int  #: in how many images that training never saw
    moved: float  #: the share of those gaps that had to be moved to find known pixels

    @classmethod
    def of(cls, report: Report, holdout: Holdout, scale: float) -> Self:
        errors: Any = {name: scale * error for name, error in report.candidate_errors.items()}
        return cls(
            **vars(report) | {"errors": errors},
            error=report.errors.item(),
            standard_error=report.standard_errors.item(),
            trials=len(holdout.gaps),
            held_out=len(set(holdout.units)) if len(holdout.images) else 0,
            moved=float(np.mean([gap.moved for gap in holdout.gaps])),
        )

    def summary(self, *_: Any, **__: Any) -> str:
        """Its first line has the error itself, where the core's has a ratio."""
        spread = "" if math.isnan(self.standard_error) else f" (+/- {self.standard_error:.2g})"
        where = f"{self.held_out:,} held-out images" if self.held_out else "the images themselves"
        lines = [
            f"Error to expect: RMSE {self.error:.3g}{spread} of the range from black to white, "
            f"from {self.trials:,} gap{'s' * (self.trials > 1)} cut into {where}.",
            f"Alone: {', '.join(f'{name} {error:.3g}' for name, error in self.errors.items())}.",
        ]
        if self.moved > 0.5:
            lines.append("Most test gaps lay elsewhere than the real ones, whose error may differ.")
        return "\n".join(lines + super().summary().splitlines()[1:])

    __str__ = summary
