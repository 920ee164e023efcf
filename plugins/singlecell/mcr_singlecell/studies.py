"""Tell cells of another study from the paired cells, and allow for what that does to the target.

Another protocol multiplies each feature's counts by a factor of its own. No paired cell can show
the target's factors, and distances between components hardly grow with them. But the source has
such factors too, and those can be measured. Where they are large, the target's are taken to be as
large as they are between the studies of `benchmarks/singlecell/shifts.py`.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.optimize import nnls
from sklearn.utils.extmath import randomized_svd

from mcr_core import clusters, stored
from mcr_singlecell.data.assays import AlignedCounts

#: A source's `departure` is seldom larger between runs of one study, and seldom under twice this
#: between studies. An antibody's level depends on its titration, and so varies more than a gene's.
WITHIN_STUDY = {"rna": 0.3, "atac": 0.3, "protein": 0.6}
#: The standard deviation of the logarithm of a target feature's factor between studies, with the
#: change in sequencing depth. None is known for peaks or for continuous values.
BETWEEN_STUDIES = {"rna": 1.2, "protein": 2.6}
#: Fewer features give no `departure`.
MIN_FEATURES = 10
#: Fewer paired cells miss some cell types, which would then pass for another study.
MIN_CELLS = 40


@stored("singlecell-profiles")
@dataclass(frozen=True)
class SourceProfiles:
    """The mean counts of clusters of paired cells. Cells of the same study are a mix of these."""

    kind: str
    features: np.ndarray  #: those of the source that most cells show
    profiles: np.ndarray  #: (clusters, features), as shares of a cell's counts
    relative_variances: np.ndarray  #: of a feature's share between cells, over its squared mean
    n_cells: int

    @classmethod
    def fit(
        cls,
        counts: sparse.csr_array,
        kind: str,
        *,
        max_features: int = 200,
        max_clusters: int = 12,
        cells_per_cluster: int = 8,
    ) -> "SourceProfiles | None":
        """From the paired cells' source. None if they or its features are too few."""
        detections = np.bincount(counts.indices, minlength=counts.shape[1])
        n_features = min(max_features, int(np.count_nonzero(detections > 1)))
        features = np.argsort(-detections, kind="stable")[:n_features]
        values = counts[:, features].toarray().astype(float)
        shares = _shares(values)
        if n_features < MIN_FEATURES or len(shares) < MIN_CELLS:
            return None
        n_clusters = min(len(shares) // cells_per_cluster, max_clusters)
        cluster = _clusters(np.log1p(shares * np.median(values.sum(axis=1))), n_clusters)
        profiles = np.array([shares[cluster == label].mean(axis=0) for label in np.unique(cluster)])
        relative_variances = shares.var(axis=0) / shares.mean(axis=0) ** 2
        return cls(kind, features, profiles, relative_variances, len(shares))

    def study_shares(
        self, counts: AlignedCounts, rows: np.ndarray, batches: np.ndarray
    ) -> dict[str, float]:
        """For each batch of these rows: 0 if it may be from the paired cells' study, and up to 1 if
        it is plainly from another.
        """
        present = counts.present[self.features]
        values = counts.modality.take(rows)[:, counts.columns[self.features[present]]]
        shares = {}
        for batch in np.unique(batches):
            departure = self.departure(values[batches == batch].toarray(), present)
            # It rises slowly at first, where two runs of one study are still the likelier cause.
            shares[batch] = float(np.clip(departure / WITHIN_STUDY[self.kind] - 1, 0, 1) ** 2)
        return shares

    def departure(
        self, values: np.ndarray, present: np.ndarray, *, max_variance: float = 0.1
    ) -> float:
        """The standard deviation of the logarithms of the features' factors, beyond chance.

        `values` are the counts of some cells, in the features that are `present`. Their mean is
        compared with the nearest mix of the profiles, so that other shares of cell types are no
        departure. A feature whose logarithm has more than `max_variance` by chance is left out, as
        its errors are far from normal. So a few cells, or sparse ones, give 0.
        """
        shares = _shares(values)
        variances = self.relative_variances[present] * (1 / self.n_cells + 1 / max(len(shares), 1))
        is_exact = variances < max_variance
        if not len(shares) or is_exact.sum() < MIN_FEATURES:
            return 0.0
        observed = shares.mean(axis=0)[is_exact]
        profiles = self.profiles[:, present][:, is_exact]
        variances = variances[is_exact]
        # No feature's mean is exact enough to decide the mix alone.
        units = profiles.mean(axis=0) * np.sqrt(variances + 0.05)
        expected = nnls((profiles / units).T, observed / units)[0] @ profiles
        half_a_count = 0.5 / values.sum()
        log_factors = np.log((observed + half_a_count) / (expected + half_a_count))
        return _excess_spread(log_factors - np.median(log_factors), variances)


def scaled(logs: np.ndarray, log_factors: np.ndarray) -> np.ndarray:
    """The log1p of counts that have been multiplied by some factors.

    >>> np.expm1(scaled(np.log1p([0.0, 3.0]), np.log(2))).round(6).tolist()
    [0.0, 6.0]
    """
    return np.log1p(np.expm1(logs) * np.exp(log_factors))


def added_variances(logs: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    """The mean squared change in `logs` from log-normal factors, by Gauss-Hermite quadrature.

    >>> added_variances(np.array([0.0, 20.0]), np.array(2.0)).round(2).tolist()
    [0.0, 4.0]
    """
    nodes, weights = np.polynomial.hermite_e.hermegauss(5)
    variances = np.zeros(logs.shape)
    for node, weight in zip(nodes, weights / weights.sum(), strict=True):
        variances += weight * (scaled(logs, node * spreads) - logs) ** 2
    return variances


def _shares(values: np.ndarray) -> np.ndarray:
    """Of the cells that have any count."""
    totals = values.sum(axis=1, keepdims=True)
    return (values / totals.clip(1))[totals[:, 0] > 0]


def _clusters(points: np.ndarray, count: int, *, n_components: int = 10) -> np.ndarray:
    """Each point's cluster, by k-means on principal components."""
    scores, sizes, _ = randomized_svd(points - points.mean(axis=0), n_components, random_state=0)
    return clusters(scores * sizes, count)


def _excess_spread(
    effects: np.ndarray, variances: np.ndarray, *, max_score: float = 3, n_steps: int = 30
) -> float:
    """The spread of true effects, from estimates with these sampling variances.

    This is the random-effects model of meta-analysis, fitted by iterating its likelihood equation.
    Estimates are cut at `max_score` standard deviations, so that a few features cannot decide it.
    """
    excess = 0.1
    for _ in range(n_steps):
        totals = variances + excess
        squares = np.minimum(effects**2, max_score**2 * totals)
        excess = max(np.average(squares - variances, weights=(totals + 0.01) ** -2), 0)
    return float(np.sqrt(excess))
