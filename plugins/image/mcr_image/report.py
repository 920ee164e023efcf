"""The core's report, in the terms of images."""

import math
from dataclasses import dataclass
from typing import Any, Self

from mcr_core import Report, stored

CLEARLY_SHARPER = 0.1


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
    def of(cls, report: Report, **fields: Any) -> Self:
        error, standard_error = report.errors.item(), report.standard_errors.item()
        return cls(**vars(report) | fields, error=error, standard_error=standard_error)

    def summary(self, *_: Any, **__: Any) -> str:
        """Its first line has the error itself, where the core's has a ratio."""
        spread = "" if math.isnan(self.standard_error) else f" (+/- {self.standard_error:.2g})"
        where = f"{self.held_out:,} held-out images" if self.held_out else "the images themselves"
        lines = [
            f"Expected error: RMSE {self.error:.3g}{spread} of the range from black to white, "
            f"from {self.trials:,} gap{'s' * (self.trials > 1)} cut into {where}.",
            f"Alone: {', '.join(f'{name} {error:.3g}' for name, error in self.errors.items())}.",
        ]
        return "\n".join(lines + self._remarks() + super().summary().splitlines()[1:])

    __str__ = summary

    def _remarks(self) -> list[str]:
        remark = "Most test gaps lay elsewhere than the real ones, whose error may differ."
        return [remark] * (self.moved > 0.5)


@stored("photo-report")
@dataclass(frozen=True, kw_only=True)
class PhotoReport(ImageReport):
    similarity: float  #: the blend's structural score: 1 for the true texture, near 0 for a blur
    similarities: dict[str, float]  #: each candidate's alone
    shallow: bool  #: there was no room for test holes as deep as the real ones

    def _remarks(self) -> list[str]:
        alone = ", ".join(f"{name} {score:.2f}" for name, score in self.similarities.items())
        lines = [f"Texture: gradient similarity {self.similarity:.2f} of 1. Alone: {alone}."]
        if max(self.similarities.values()) > self.similarity + CLEARLY_SHARPER:
            lines.append("The natural style would look sharper, and lie further from the truth.")
        if self.shallow:
            lines.append(
                "No test hole as deep as the real ones fits, so the stated error is rough."
            )
        return lines
