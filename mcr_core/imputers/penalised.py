"""A network that is tried both with the penalty of measure consistency and without it."""

from typing import ClassVar

from mcr_core.interfaces.imputer import Imputer
from mcr_core.registry.lookup import create
from mcr_core.stacking.candidates import Candidate

#: Below this share of the weight, a better network would hardly change the blend.
MIN_SHARE = 0.25
#: A network overfits if its loss on held-out rows is this many times that on its training rows.
OVERFITTING = 1.5


class PenalisedNetwork(Imputer):
    """An imputer that trains a network with a `weight` on the penalty, and keeps its `history_`.

    Attributes
    ----------
    PLAIN, PENALISED : str
        What reports call it without the penalty, and with it.
    """

    PLAIN: ClassVar[str] = "network"
    PENALISED: ClassVar[str] = "network with MCR"
    trains_network = True
    weight: float

    def may_improve_on(self, control: Imputer, share: float) -> bool:
        """The penalty helps a network that overfits, which matters only if the blend uses it."""
        history = getattr(control, "history_", None)
        if not history or share < MIN_SHARE:
            return False
        return history[-1].get("validation", 0) >= OVERFITTING * history[-1]["loss"]


def network_candidates(network: str | Imputer, *, screened: bool) -> dict[str, Candidate]:
    """The network with its `weight` set to 0, and then as it is, unless that is 0 already.

    Parameters
    ----------
    network : str or Imputer
    screened : bool
        Try the penalty only where `may_improve_on` expects it to pay.

    Examples
    --------
    >>> list(network_candidates("mcr", screened=True))
    ['network', 'network with MCR']
    """
    plain = create("imputer", network, weight=0)
    penalised = create("imputer", network)
    candidates = {PenalisedNetwork.PLAIN: Candidate(plain, plain.costly)}
    if penalised.weight:
        candidates[PenalisedNetwork.PENALISED] = Candidate(
            penalised, plain.costly, screened=screened, control=PenalisedNetwork.PLAIN
        )
    return candidates
