"""The core's report, in the terms of images."""

import math
from dataclasses import dataclass, field
from typing import Any, Self

from mcr_core import Report, counted, listed, stored

#: The natural style is suggested if its gradient similarity would be higher by this much.
CLEARLY_SHARPER = 0.1
#: If a larger share of some images could not be tested, their error is called a lower limit.
MAX_UNTESTED = 0.25
FROM_THE_FIT = "The figures below are from the images that the model was tested on."


@stored("image-shift")
@dataclass(frozen=True)
class ImageShift:
    """The error to expect in some images, beside that in the images that the model was tested on.

    Attributes
    ----------
    drivers : list of str
        What the two kinds differ in, such as "brightness". It may be empty.
    usual_error, expected_error : float
        The RMSE in images like the tested ones, and in these.
    untested : float
        The share of these that differ, and whose own pixels could not show their error.
    """

    drivers: list[str]
    usual_error: float
    expected_error: float
    untested: float

    @property
    def is_lower_limit(self) -> bool:
        return self.untested > MAX_UNTESTED

    def line(self) -> str:
        """In plain words."""
        error = f"an RMSE of {self.expected_error:.2g}, where black is 0 and white is 1"
        line = f"Expected error in these images: {error}."
        if math.isnan(self.expected_error):
            line = "Expected error in these images: unknown, as the model kept no held-out errors."
        elif self.is_lower_limit:
            line += f" That is a lower limit: nothing could test it in {self.untested:.0%} of them."
        if self.drivers:
            line += (
                f" In the images that the model was tested on, it is {self.usual_error:.2g}. "
                f"These differ in {listed(self.drivers)}."
            )
        return line


@stored("image-report")
@dataclass(frozen=True, kw_only=True)
class ImageReport(Report):
    """The errors to expect. Each is an RMSE, as a share of the range from black to white.

    Attributes
    ----------
    error, standard_error : float
        The blend's error over the hidden pixels, and the standard error of that.
    errors : dict
        Each candidate's error alone.
    trials : int
        How many test gaps were scored.
    held_out : int
        How many images those were cut into, if training never saw these images. Otherwise 0.
    moved : float
        The share of the test gaps that lay elsewhere than the real ones.
    similarity : float
        For photos, the blend's gradient similarity: 1 for the true texture, near 0 for a blur.
    similarities : dict
        For photos, each candidate's gradient similarity alone.
    shallow : bool
        For photos, whether there was no room for test holes as deep as the real ones.
    damaged : ImageShift or None
        For a set whose damaged images are unlike those that could be tested: how, and at what cost.
        `error` is then for the damaged ones, and all other figures are for the tested ones.
    """

    error: float
    standard_error: float
    errors: dict[str, float]  # type: ignore[assignment]
    trials: int
    held_out: int
    moved: float
    similarity: float = math.nan
    similarities: dict[str, float] = field(default_factory=dict)
    shallow: bool = False
    damaged: ImageShift | None = None

    @classmethod
    def of(cls, report: Report, **fields: Any) -> Self:
        """The engine's report of one column, with these fields added or replaced."""
        error = report.errors.item()
        standard_error = report.standard_errors.item()
        return cls(**vars(report) | fields, error=error, standard_error=standard_error)

    @property
    def usual_error(self) -> float:
        """The RMSE in the test gaps."""
        return self.damaged.usual_error if self.damaged else self.error

    @property
    def could_be_sharper(self) -> bool:
        """Whether the natural style would give a clearly better texture."""
        return max(self.similarities.values(), default=0) > self.similarity + CLEARLY_SHARPER

    def summary(self) -> str:  # type: ignore[override]
        """The report in words."""
        return self.summary_for(self.damaged) if self.damaged else self._tests()

    def summary_for(self, shift: ImageShift) -> str:
        """The error to expect in some images, and then the figures of the tests."""
        return f"{shift.line()}\n{FROM_THE_FIT}\n{self._tests()}"

    def methods(self) -> list[str]:
        """The lines of a summary that say which methods were used, and what they did."""
        lines = super().methods()
        if len(self.errors) > 1:
            alone = ", ".join(f"{name} {error:.3g}" for name, error in self.errors.items())
            lines.insert(1, f"RMSE of each method alone: {alone}.")
        return lines

    def __str__(self) -> str:
        return self.summary()

    def _tests(self) -> str:
        where = "the images themselves"
        if self.held_out:
            where = counted(self.held_out, "held-out image")
        source = f"{counted(self.trials, 'test gap')} cut into {where}"
        return super().summary("smooth interpolation", source, self._details(), interpolates=True)

    def _details(self) -> list[str]:
        margin = "" if math.isnan(self.standard_error) else f" (+/- {self.standard_error:.2g})"
        error = f"{self.usual_error:.3g}{margin}"
        lines = [f"RMSE in the gaps: {error}, where black is 0 and white is 1."]
        if self.similarities:
            lines.append(f"Texture: {self.similarity:.2f}, where a blur is 0 and the truth is 1.")
        elif self.moved > 0.5:
            lines.append("Most test gaps lay elsewhere than the real ones, whose error may differ.")
        if self.could_be_sharper:
            lines.append("The natural style would look sharper, but lie further from the truth.")
        if self.shallow:
            lines.append(
                "There was no room for test gaps as wide as the real ones, so the stated error is "
                "rough."
            )
        return lines
