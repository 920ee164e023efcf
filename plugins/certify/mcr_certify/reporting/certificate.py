"""A bound with all that it rests on, as words and as JSON."""

import json
import math
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from mcr_certify.data.assumptions import Assumption
from mcr_certify.reporting.formatting import figure, limit, percent, wrapped

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class BoundTerm:
    """One of the parts that add up to a bound."""

    value: float
    meaning: str


@dataclass(frozen=True)
class BoundConstant:
    """A quantity in the formulas of a bound's terms."""

    value: float
    source: str  #: "given", "counted", "derived" exactly, or "estimated" from rows
    meaning: str


@dataclass(frozen=True, repr=False)
class Certificate:
    """If the assumptions hold, the subject is at most `bound`, with this confidence.

    Attributes
    ----------
    subject : str
        What is bounded.
    confidence : float
    trivial : float
        The bound that needs no theorem.
    terms, constants : dict
        The parts that add up to the bound, and the quantities in their formulas.
    assumptions : list of Assumption
    verdict : list of str
        What the bound is worth, and what would lower it.
    notes : list of str
    """

    subject: str
    confidence: float
    trivial: float
    terms: dict[str, BoundTerm]
    constants: dict[str, BoundConstant]
    assumptions: list[Assumption]
    verdict: list[str]
    notes: list[str]

    @property
    def bound(self) -> float:
        return math.fsum(term.value for term in self.terms.values())

    @property
    def informative(self) -> bool:
        """Whether the bound is better than the trivial one."""
        return self.bound < self.trivial

    def to_dict(self) -> dict[str, Any]:
        return {
            "subject": self.subject,
            "bound": self.bound,
            "confidence": self.confidence,
            "trivial": self.trivial,
            "informative": self.informative,
            "terms": {name: asdict(term) for name, term in self.terms.items()},
            "constants": {name: asdict(constant) for name, constant in self.constants.items()},
            "assumptions": [asdict(assumption) for assumption in self.assumptions],
            "verdict": self.verdict,
            "notes": self.notes,
        }

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2)

    def plot(self) -> "Figure":
        """The terms as one stacked bar, beside the trivial bound."""
        from mcr_certify.reporting.plots import stacked  # matplotlib is slow to import

        return stacked({"": self.to_dict()})

    def __repr__(self) -> str:
        confidence = percent(self.confidence)
        claim = f"With {confidence} confidence, {self.subject} is at most {limit(self.bound)}."
        lines = [wrapped(text) for text in (claim, *self.verdict)]

        lines += ["", "The bound is the sum of these terms:"]
        for name, term in self.terms.items():
            lines.append(wrapped(term.meaning, f"  {name:<16}{figure(term.value):>9}  "))

        lines += ["", "They are computed from these constants:"]
        for name, constant in self.constants.items():
            lead = f"  {name:<16}{figure(constant.value):>9}  {constant.source:<11}"
            lines.append(wrapped(constant.meaning, lead))

        lines += ["", "Each assumption holds by construction, was tested, or is for you to judge:"]
        for assumption in self.assumptions:
            lines.append(wrapped(assumption.text, f"  {assumption.status:<9}"))

        if self.notes:
            lines += ["", *(wrapped(note) for note in self.notes)]
        return "\n".join(lines)
