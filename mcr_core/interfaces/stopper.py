"""The Stopper interface, and the state that it reads."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from torch import nn

from mcr_core.interfaces.game import Game
from mcr_core.storage.state import Component


@dataclass
class TrainingState:
    """What a stopper reads. Another library's loop can fill one in too."""

    model: nn.Module
    #: One entry a check: "step", "loss", and where they exist "distance" and "validation".
    #: Stoppers add what they measure to the last entry.
    history: list[dict[str, float]] = field(default_factory=list)
    seconds: float = 0.0
    #: The game between predictor and critic; None when there is no penalty.
    game: Game | None = None


class Stopper(Component, ABC):
    """Says whether to stop training, and why."""

    kind = "stopper"

    def start(self, state: TrainingState) -> None:
        """Called before the first step."""

    @abstractmethod
    def check(self, state: TrainingState) -> str | None:
        """The reason to stop, or None to go on."""

    def finish(self, state: TrainingState) -> None:
        """Called after the last step, whoever stopped the run."""
