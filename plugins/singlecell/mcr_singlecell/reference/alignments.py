"""The candidates: ways of placing a query's cells among those of a reference."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
from scipy.special import softmax

from mcr_core import Imputer, MCRError, create
from mcr_singlecell.alignment.matching import MATCHED_CELLS, matched_scale, moved_onto, size_of
from mcr_singlecell.alignment.placement import Placement, ShiftField, principal_axes

if TYPE_CHECKING:
    from mcr_core import Discrepancy

DOMAIN = "reference"


@dataclass(frozen=True)
class Platforms:
    """The shared genes of both data sets, each z-scored on its own, and their joint axes.

    The logs are as `log_normalised` gives them, for cells in random order.
    """

    query_logs: np.ndarray
    reference_logs: np.ndarray
    query: Placement
    reference: Placement
    are_comparable: (
        bool  #: whether a gene's level means the same on both sides, as no activity does
    )

    @classmethod
    def of(
        cls,
        query_logs: np.ndarray,
        reference_logs: np.ndarray,
        are_comparable: bool,
        *,
        whitening: float = 0.15,
    ) -> "Platforms":
        """Each axis is divided by its variance to the power `whitening`, so that all have a say."""
        query = Placement.of(query_logs, np.zeros(0))
        reference = Placement.of(reference_logs, np.zeros(0))
        query_logs = query_logs[:MATCHED_CELLS]
        reference_logs = reference_logs[:MATCHED_CELLS]
        both = np.vstack([query.z_scores(query_logs), reference.z_scores(reference_logs)])
        axes, variances = principal_axes(both)
        axes /= (variances + 1e-3) ** whitening
        placements = replace(query, axes=axes), replace(reference, axes=axes)
        return cls(query_logs, reference_logs, *placements, are_comparable)

    @cached_property
    def reference_directions(self) -> np.ndarray:
        return self.reference.directions(self.reference_logs)

    @cached_property
    def matched(self) -> Placement:
        """The query on a matched scale."""
        sides = self.query_logs, self.reference_logs, self.reference
        if self.are_comparable:
            return matched_scale(*sides)
        return matched_scale(*sides, start=self.query, n_steps=1)  # Further steps would drift.

    def has_like_shares(self, *, max_offset: float = 0.25) -> bool:
        """Whether the matched query is centred near the reference, as with like cell types."""
        offset = np.linalg.norm(self.matched.components(self.query_logs).mean(axis=0))
        return bool(offset < max_offset * size_of(self.reference.components(self.reference_logs)))


class Alignment(Imputer):
    """It learns where the query's cells lie. The reference's stay, so one regression serves all.

    Attributes
    ----------
    placement_ : Placement
    """

    example_shape = None
    domains = (DOMAIN,)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__(auto_wrap_output_keys=None)

    def fit(self, X: Platforms, y: None = None) -> Self:
        self.placement_ = self.place(X)
        return self

    def transform(self, X: np.ndarray) -> np.ndarray:
        """The directions of query cells, from their logs."""
        return self.placement_.directions(X)

    @abstractmethod
    def place(self, platforms: Platforms) -> Placement: ...


class ZScores(Alignment):
    """Each gene is z-scored in each data set. That suits equal shares of the cell types."""

    def place(self, platforms: Platforms) -> Placement:
        return platforms.query


class MatchedScale(Alignment):
    """The query's genes get the means and spreads of those reference cells that its cells resemble.

    That suits a query with other shares of the cell types, whose own means would mislead.
    """

    def place(self, platforms: Platforms) -> Placement:
        return platforms.matched


class MutualNeighbours(Alignment):
    """A matched scale, and then each cell moves as the mutual neighbours near it suggest."""

    def place(self, platforms: Platforms) -> Placement:
        return moved_onto(platforms.matched, platforms.query_logs, platforms.reference_directions)


class Transported(Alignment):
    """Measure consistency: a matched scale, and then cells move so that a Discrepancy falls.

    Parameters
    ----------
    discrepancy : str or Discrepancy
        It must offer a coupling.
    entropy : float
        Its weight, against the squared distance between directions.
    balance : float
        As for `Discrepancy.potentials`. Below 1, the shares of the cell types may differ.
    """

    def __init__(
        self,
        discrepancy: "str | Discrepancy" = "core:sinkhorn",
        entropy: float = 0.1,
        balance: float = 0.5,
    ) -> None:
        self.discrepancy = discrepancy
        self.entropy = entropy
        self.balance = balance

    def may_improve_on(self, control: Imputer, share: float, *, min_share: float = 0.25) -> bool:
        """It needs torch, and moves cells much as its control does. So that must have helped."""
        return share >= min_share

    def place(self, platforms: Platforms) -> Placement:
        import torch

        discrepancy = create("discrepancy", self.discrepancy)
        if not discrepancy.has_coupling:
            raise MCRError(
                f"The discrepancy {self.discrepancy!r} cannot match cells with a reference. Use "
                "one that offers a coupling, such as 'sinkhorn'."
            )
        directions = platforms.matched.directions(platforms.query_logs[: MATCHED_CELLS // 2])
        others = platforms.reference_directions[: MATCHED_CELLS // 2]
        cost = (2 - 2 * directions @ others.T).astype(float) / self.entropy
        potentials = discrepancy.potentials(torch.from_numpy(cost), self.balance).numpy()
        matches = softmax(potentials - cost, axis=1).astype(np.float32) @ others
        return replace(platforms.matched, field=ShiftField(directions, matches - directions))
