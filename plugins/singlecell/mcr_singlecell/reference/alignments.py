"""The candidates: ways of placing a query's cells among those of a reference."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
from scipy.special import softmax

from mcr_core import Imputer, MCRError, create
from mcr_singlecell.alignment.placement import Placement, ShiftField, nearest, principal_axes

if TYPE_CHECKING:
    from mcr_core import Discrepancy

DOMAIN = "reference"
#: Added to each gene's standard deviation, so that a rare gene's noise does not count in full.
ADDED_SCALE = 0.2
#: So many cells of each data set give the axes, and are matched.
MATCHED_CELLS = 2000


@dataclass(frozen=True)
class Platforms:
    """The shared genes of both data sets, each z-scored on its own, and their joint axes.

    The logs are as `log_normalised` gives them, for cells in random order.
    """

    query_logs: np.ndarray
    reference_logs: np.ndarray
    query: Placement
    reference: Placement

    @classmethod
    def of(
        cls, query_logs: np.ndarray, reference_logs: np.ndarray, *, whitening: float = 0.15
    ) -> "Platforms":
        """Each axis is divided by its variance to the power `whitening`, so that all have a say."""
        query = Placement.of(query_logs, np.zeros(0), ADDED_SCALE)
        reference = Placement.of(reference_logs, np.zeros(0), ADDED_SCALE)
        query_logs = query_logs[:MATCHED_CELLS]
        reference_logs = reference_logs[:MATCHED_CELLS]
        both = np.vstack([query.z_scores(query_logs), reference.z_scores(reference_logs)])
        axes, variances = principal_axes(both)
        axes /= (variances + 1e-3) ** whitening
        return cls(
            query_logs, reference_logs, replace(query, axes=axes), replace(reference, axes=axes)
        )

    @cached_property
    def reference_directions(self) -> np.ndarray:
        return self.reference.directions(self.reference_logs)

    def has_like_shares(self, query: Placement, *, max_offset: float = 0.25) -> bool:
        """Whether the query, so placed, is centred near the reference. Then its types are alike."""
        offset = np.linalg.norm(query.components(self.query_logs).mean(axis=0))
        return bool(offset < max_offset * _size(self.reference.components(self.reference_logs)))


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

    Parameters
    ----------
    n_steps : int
        Matching and rescaling take turns.
    n_neighbours : int
    """

    def __init__(self, n_steps: int = 3, n_neighbours: int = 10) -> None:
        self.n_steps = n_steps
        self.n_neighbours = n_neighbours

    def place(self, platforms: Platforms) -> Placement:
        own = platforms.query
        reference = platforms.reference
        logs = platforms.reference_logs
        components = reference.components(logs)
        placement = own
        for _ in range(self.n_steps):
            directions = placement.directions(platforms.query_logs)
            matches = nearest(directions, platforms.reference_directions, self.n_neighbours)
            shares = (np.bincount(matches.ravel(), minlength=len(logs)) / matches.size).astype("f4")
            means = shares @ logs
            spreads = np.sqrt(shares @ (logs - means) ** 2) + ADDED_SCALE
            scales = own.scales * reference.scales / spreads
            # Rare or smoothed counts have small z-scores, which the offsets would swamp.
            size = _size(replace(own, scales=scales).components(platforms.query_logs))
            scales *= min(size / _size(components[matches.ravel()]), 1)
            offsets = (means - reference.means) / reference.scales
            placement = replace(own, means=own.means - offsets * scales, scales=scales)
        return placement


class MutualNeighbours(Alignment):
    """A matched scale, and then each cell moves as the mutual nearest neighbours near it suggest."""

    def place(self, platforms: Platforms) -> Placement:
        start = MatchedScale().place(platforms)
        return start.moved_onto(platforms.query_logs, platforms.reference_directions)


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
        start = MatchedScale().place(platforms)
        directions = start.directions(platforms.query_logs[: MATCHED_CELLS // 2])
        others = platforms.reference_directions[: MATCHED_CELLS // 2]
        cost = (2 - 2 * directions @ others.T).astype(float) / self.entropy
        potentials = discrepancy.potentials(torch.from_numpy(cost), self.balance).numpy()
        matches = softmax(potentials - cost, axis=1).astype(np.float32) @ others
        return replace(start, fields=[ShiftField(directions, matches - directions)])


def _size(components: np.ndarray) -> float:
    """The root mean square distance of cells from their centre. It is never quite 0."""
    return float(np.sqrt(components.var(axis=0).sum())) + 1e-6
