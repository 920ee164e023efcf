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
class Term:
    value: float
    meaning: str


@dataclass(frozen=True)
class Constant:
    value: float
    source: str  #: "given", "counted", "derived" exactly, or "estimated" from rows
    meaning: str


@dataclass(frozen=True, repr=False)
class Certificate:
    """If the assumptions hold, the subject is at most `bound`, with this confidence."""

    subject: str
    confidence: float
    trivial: float  #: the bound that needs no theorem
    terms: dict[str, Term]
    constants: dict[str, Constant]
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
            "subject": self.subject.rstrip(","),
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
        claim = f"With {percent(self.confidence)} confidence, {self.subject} is at most"
        lines = [*map(wrapped, [f"{claim} {limit(self.bound)}.", *self.verdict]), "\nTerms"]
        for name, term in self.terms.items():
            lines.append(wrapped(term.meaning, f"  {name:<16}{figure(term.value):>9}  "))
        lines.append("\nConstants")
        for name, constant in self.constants.items():
            lead = f"  {name:<16}{figure(constant.value):>9}  {constant.source:<11}"
            lines.append(wrapped(constant.meaning, lead))
        lines.append("\nAssumptions")
        lines += [wrapped(item.text, f"  {item.status:<9}") for item in self.assumptions]
        return "\n".join([*lines, *[""] * bool(self.notes), *map(wrapped, self.notes)])
