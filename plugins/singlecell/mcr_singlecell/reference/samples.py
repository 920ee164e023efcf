"""The cells of a query and of a reference that a fit learns from, as tables of shared genes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from mcr_core import MCRError
from mcr_singlecell.alignment.counter import GeneCounter, depths_in, log_normalised
from mcr_singlecell.auto.embedding import select_features
from mcr_singlecell.data.modality import Modality
from mcr_singlecell.reference.activities import ActivityCounter
from mcr_singlecell.reference.alignments import Platforms
from mcr_singlecell.reference.shared import MIN_SHARED, SharedGenes
from mcr_singlecell.reference.tissue import Tissue

#: The most query cells in which hidden genes are scored.
SCORED_CELLS = 1500
#: The most reference cells that a target is learned from.
REFERENCE_CELLS = 10_000
#: Cells are compared by at most this many genes, which vary most in the reference.
MAX_GENES = 1000


@dataclass(frozen=True)
class Samples:
    """Both tables are those of a `GeneCounter`, with their rows in random order."""

    names: np.ndarray  #: of the tables' genes
    query_counter: GeneCounter
    reference_counter: GeneCounter
    query: np.ndarray  #: the cells that are scored, and then their neighbours in the tissue
    reference: np.ndarray
    scored_counts: sparse.csr_array  #: all the features of the scored cells
    reference_counts: sparse.csr_array  #: all the features of the reference's cells
    averaging: sparse.csr_array | None  #: (scored cells, query rows), as `Tissue.averaging`
    are_activities: bool

    @classmethod
    def draw(
        cls, shared: SharedGenes, tissue: Tissue | None, rng: np.random.Generator
    ) -> "Samples":
        rows = sample_rows(shared.query, shared.query.measured, SCORED_CELLS, rng)
        n_scored = len(rows)
        averaging = None
        if tissue is not None:
            averaging = tissue.averaging(rows)
            rows = np.r_[rows, rng.permutation(np.setdiff1d(averaging.indices, rows))]
            averaging = averaging[:, rows]
        query = shared.query.take(rows)
        reference = shared.reference.take(
            sample_rows(shared.reference, shared.reference.measured, REFERENCE_CELLS, rng)
        )
        chosen = _choose_genes(query @ shared.query_links, reference @ shared.reference_links)

        def counter(modality: Modality, links: sparse.csr_array) -> GeneCounter:
            plain = GeneCounter.of(links, chosen, modality.qc.sums)
            is_plain = modality not in shared.with_activities
            return plain if is_plain else ActivityCounter.fit(plain, modality, rng)

        query_counter = counter(shared.query, shared.query_links)
        reference_counter = counter(shared.reference, shared.reference_links)
        return cls(
            shared.names[chosen].to_numpy(object),
            query_counter,
            reference_counter,
            query_counter.count(query),
            reference_counter.count(reference),
            query[:n_scored],
            reference,
            averaging,
            shared.are_activities,
        )

    @cached_property
    def depth(self) -> float:
        """The query's median depth, to which both data sets are brought."""
        return float(np.median(depths_in(self.query)))

    @cached_property
    def query_logs(self) -> np.ndarray:
        return log_normalised(self.query, self.depth)

    @cached_property
    def platforms(self) -> Platforms:
        reference_logs = log_normalised(self.reference, self.depth)
        return Platforms.of(self.query_logs, reference_logs, not self.are_activities)

    @property
    def n_scored(self) -> int:
        return self.scored_counts.shape[0]

    @property
    def log_depths(self) -> np.ndarray:
        """Of the scored cells, as multiples of the median."""
        return np.log(depths_in(self.query[: self.n_scored]) / self.depth)

    def reference_directions(self, table: np.ndarray) -> np.ndarray:
        return self.platforms.reference.directions(log_normalised(table, self.depth))

    def at_query_depth(self, counts: sparse.csr_array, table: np.ndarray) -> sparse.csr_array:
        """log1p of any genes of the reference cells of `table`, normalised as the shared ones."""
        factors = np.float32(self.depth) / depths_in(table)
        return sparse.csr_array(counts * factors[:, None]).log1p()


def sample_rows(
    modality: Modality, usable: np.ndarray, limit: int, rng: np.random.Generator
) -> np.ndarray:
    return rng.permutation(np.flatnonzero(usable))[: max(modality.max_cells(limit), 1)]


def cell_weights(table: np.ndarray, *, max_ratio: float = 5) -> np.ndarray:
    """A deeper reference cell is measured more exactly, up to a point."""
    depths = depths_in(table)
    return np.minimum(depths, max_ratio * np.median(depths))


def _choose_genes(query: sparse.csr_array, reference: sparse.csr_array) -> np.ndarray:
    """Among the shared genes that both samples show."""
    detected = np.intersect1d(query.indices, reference.indices)
    if len(detected) < MIN_SHARED:
        raise MCRError(
            f"Only {len(detected)} of the {query.shape[1]:,} shared features have counts in both "
            f"the query and the reference, and at least {MIN_SHARED} are needed. Use a reference "
            "of the same tissue."
        )
    counts = reference[:, detected]
    return detected[select_features(counts[np.diff(counts.indptr) > 0], "rna", MAX_GENES)]
