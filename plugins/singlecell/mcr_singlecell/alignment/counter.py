"""A modality's counts as a dense table of the genes by which cells are compared."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from mcr_core import stored


@stored("singlecell-gene-counter")
@dataclass(frozen=True)
class GeneCounter:
    """It adds each feature's counts to the genes that it is linked to.

    A gene is linked to itself, and a peak to the genes that it overlaps. The table has a column for
    each chosen gene, and a last one for all the others together, so a row's sum is its depth.
    """

    features: np.ndarray  #: of each link
    columns: np.ndarray  #: of each link
    shares: np.ndarray  #: each link's part of all the counts
    n_features: int
    n_genes: int

    @classmethod
    def of(cls, links: sparse.csr_array, chosen: np.ndarray, sums: np.ndarray) -> "GeneCounter":
        """From the links as (features, genes), the chosen genes, and each feature's total count."""
        n_features, n_linked = links.shape
        column_of = np.full(n_linked, len(chosen))
        column_of[chosen] = np.arange(len(chosen))
        features, genes = links.nonzero()
        shares = (sums[features] / max(sums[features].sum(), 1)).astype(np.float32)
        return cls(features, column_of[genes], shares, n_features, len(chosen))

    def count(self, counts: sparse.csr_array, present: np.ndarray | None = None) -> np.ndarray:
        """(cells, genes + 1). `present` marks the features that the cells have; by default all.

        An absent gene is NaN, and the last column gains the counts that it would have had.
        """
        table = (counts @ self._links).toarray()
        if present is None or present[self.features].all():
            return table
        is_present = present[self.features]
        present_share = max(self.shares[is_present].sum(), 1e-6)
        table[:, -1] += table.sum(axis=1) * (1 / present_share - 1)
        is_absent = ~np.isin(np.arange(self.n_genes), self.columns[is_present])
        table[:, np.flatnonzero(is_absent)] = np.nan
        return table

    @cached_property
    def _links(self) -> sparse.csr_array:
        ones = np.ones(len(self.features), np.float32)
        shape = self.n_features, self.n_genes + 1
        return sparse.csr_array((ones, (self.features, self.columns)), shape)


def depths_in(table: np.ndarray) -> np.ndarray:
    """Of each row of a counter's table. At least 1."""
    return np.nansum(table, axis=1).clip(1)


def log_normalised(table: np.ndarray, depth: float) -> np.ndarray:
    """(cells, genes): log1p of the counts that each cell would have at this depth."""
    return np.log1p(table[:, :-1] * (np.float32(depth) / depths_in(table))[:, None])
