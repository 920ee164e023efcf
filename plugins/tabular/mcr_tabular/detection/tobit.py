"""Factor analysis in which some columns are censored, for a matrix of any shape.

A standardised row is scores @ loadings plus noise, and its first score is always 1. Expectation
propagation (Minka, 2001) replaces each gap by a Gaussian pseudo-observation, its site, that says as
much as the gap does. Scores and loadings are then Bayesian regressions on the sites, as in
variational PCA (Ilin and Raiko, 2010).
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from mcr_core import stored
from mcr_tabular.detection.limits import (
    PredictedCells,
    first_limits,
    improved_curve,
    likeliest_limits,
)
from mcr_tabular.factors.curve import DetectionCurve
from mcr_tabular.factors.model import loading_priors, pooled_noise, principal_components

#: The steps of a fit, and of conditioning on new rows. Three times as many of either move the fills
#: by a few hundredths of their error.
FIT_STEPS = 30
ROW_STEPS = 12
#: The curve starts sharp and with hardly any random gaps, as the data show either if they differ.
FIRST_WIDTH = 0.1
FIRST_FLOOR = 0.001
#: How many columns the usual noise is worth against a row's own.
PRIOR_COLUMNS = 20


class NormalVectors(NamedTuple):
    """The posterior of each row's scores, or of each column's loadings."""

    mean: np.ndarray  #: (vectors, factors)
    covariance: np.ndarray  #: (vectors, factors, factors)

    @property
    def outer_products(self) -> np.ndarray:
        """Of each mean with itself."""
        return self.mean[:, :, None] * self.mean[:, None, :]


class GaussianSites(NamedTuple):
    """Each cell's pseudo-observation, in natural parameters. A known cell's is its value."""

    precision: np.ndarray
    weighted_mean: np.ndarray  #: the pseudo-observation times its precision


class TobitPosterior(NamedTuple):
    """What the model infers of some rows, in standard units."""

    scores: NormalVectors
    sites: GaussianSites
    noise: np.ndarray  #: the variance of each cell
    cells: PredictedCells  #: the cavity distributions: each cell without its own site
    curve: DetectionCurve  #: with a limit and a floor that broadcast to the cells


@stored("tobit-factors")
@dataclass(frozen=True)
class TobitFactors:
    """The posterior of the loadings, with each column's noise and the detection curve."""

    censored: np.ndarray  #: True for the columns that follow the curve
    loadings: np.ndarray  #: (columns, factors)
    loading_covariances: np.ndarray
    noise: np.ndarray
    #: With a limit and a floor for each censored column; or, `by_row`, the usual ones of a row.
    curve: DetectionCurve
    by_row: bool

    @classmethod
    def fit(cls, scaled: np.ndarray, censored: np.ndarray, by_row: bool, floor: float = 0) -> Self:
        """Improve the scores, the curve, the sites, the noise and the loadings in turn.

        `floor` is a first guess at the rate of gaps at random.
        """
        lowest = np.fmin.reduce(scaled[:, censored], axis=0)
        if by_row:  # A row without values shows no limit.
            scaled = scaled[~np.isnan(scaled[:, censored]).all(axis=1)]
        scaled = _thinned(scaled)
        by_limit = scaled[:, censored].T if by_row else scaled[:, censored]
        if by_row:
            lowest = np.fmin.reduce(by_limit, axis=0)
        first_floors = np.full(len(lowest), floor + FIRST_FLOOR)
        curve = DetectionCurve(first_limits(by_limit, FIRST_WIDTH), FIRST_WIDTH, first_floors)

        filled = _filled_below(scaled, censored, lowest[:, None] if by_row else lowest)
        loadings, noise = _first_factors(filled)
        covariances = np.zeros((*loadings.shape, loadings.shape[1]))
        model = cls(censored, loadings, covariances, noise, curve, by_row)
        precision = (~np.isnan(scaled) | censored) / noise
        sites = GaussianSites(precision, precision * filled)
        noisiness = np.ones((len(scaled), 1))
        column_sizes = np.ones(len(noise))

        for step in range(FIT_STEPS):
            cell_noise = noisiness * model.noise
            scores, cells = model._predict(scaled, sites, cell_noise)
            if step % 2 == 0:
                stride = 2.5 if step < FIT_STEPS / 2 else 1.25
                curve = improved_curve(model._by_limit(cells), curve, lowest, stride)
                # Until the noise has settled, every surprising gap would pass for a random one.
                if step < FIT_STEPS / 4:
                    curve = replace(curve, floor=first_floors)
            sites, squares, information = model._update_sites(cells, curve, sites, cell_noise)
            noise = _updated_noise(model.noise, squares, information, np.isnan(scaled))
            noisiness = _updated_noisiness(noisiness, squares * model.noise / noise, information)
            noisiness /= noisiness.mean()
            model = replace(model, noise=noise)
            model, column_sizes = model._update_loadings(scores, sites, column_sizes)

        if by_row:
            has_gaps = np.isnan(by_limit).any(axis=0)
            usual_limit = float(np.median(np.asarray(curve.limit)[has_gaps]))
            curve = DetectionCurve(usual_limit, curve.width, float(np.mean(curve.floor)))
        return replace(model, curve=curve)

    def condition(self, scaled: np.ndarray) -> TobitPosterior:
        """The posterior of standardised rows. Where each row has a limit, that is estimated too."""
        noisiness = np.ones((len(scaled), 1))
        precision = ~np.isnan(scaled) / self.noise
        sites = GaussianSites(precision, precision * np.nan_to_num(scaled))
        curve = self.curve
        if self.by_row:
            by_limit = scaled[:, self.censored].T
            is_empty = np.isnan(by_limit).all(axis=0)  # Such a row takes the usual limit.
            lowest = np.where(is_empty, curve.limit, np.fmin.reduce(by_limit, axis=0))
            limits = first_limits(by_limit, curve.width)
            curve = replace(curve, limit=np.where(is_empty, lowest, limits))
        for _ in range(ROW_STEPS):
            noise = noisiness * self.noise
            scores, cells = self._predict(scaled, sites, noise)
            if self.by_row:
                limits, _ = likeliest_limits(self._by_limit(cells), curve, lowest, n_steps=1)
                curve = replace(curve, limit=np.where(is_empty, lowest, limits))
            sites, squares, information = self._update_sites(cells, curve, sites, noise)
            noisiness = _updated_noisiness(noisiness, squares, information)
        return TobitPosterior(scores, sites, noise, cells, self._for_cells(curve))

    def draw_errors(self, rows: TobitPosterior, seed: int, rng: np.random.Generator) -> np.ndarray:
        """Standard normals (rows, columns) that are correlated as the gaps' errors are.

        `seed` draws the errors of the loadings, which all rows share.
        """
        scores = rows.scores
        loading_errors = _draw_normals(self._loading_roots, np.random.default_rng(seed))
        score_errors = _draw_normals(_roots(scores.covariance), rng)
        errors = scores.mean @ loading_errors.T + score_errors @ self.loadings.T
        from_scores, from_loadings = self._fit_variances(scores)
        variance = from_scores + from_loadings
        # A gap that is known to be low is tied to its limit, and less to the factors.
        freedom = (1 - rows.noise * rows.sites.precision).clip(1e-6, 1)
        errors = freedom * errors + np.sqrt(freedom * rows.noise) * rng.normal(size=errors.shape)
        return errors / np.sqrt(freedom**2 * variance + freedom * rows.noise)

    @cached_property
    def _loading_roots(self) -> np.ndarray:
        return _roots(self.loading_covariances)

    @property
    def _loading_posterior(self) -> NormalVectors:
        return NormalVectors(self.loadings, self.loading_covariances)

    def _predict(
        self, scaled: np.ndarray, sites: GaussianSites, noise: np.ndarray
    ) -> tuple[NormalVectors, PredictedCells]:
        """The scores, and each cell as it would be predicted without its own site.

        The rows to fill are mostly those of the fit, so the site is taken out of the loadings too.
        """
        gram = _expected_grams(sites.precision, self._loading_posterior)
        covariance = np.zeros_like(gram)
        covariance[:, 1:, 1:] = np.linalg.inv(gram[:, 1:, 1:] + np.eye(gram.shape[1] - 1))
        mean = _times(covariance, sites.weighted_mean @ self.loadings - gram[:, 0])
        mean[:, 0] = 1
        scores = NormalVectors(mean, covariance)

        fitted = mean @ self.loadings.T
        from_scores, from_loadings = self._fit_variances(scores)
        cavity_variance = from_scores / (1 - from_scores * sites.precision).clip(1e-3)
        cavity_variance += from_loadings / (1 - from_loadings * sites.precision).clip(0.2)
        cavity_mean = fitted - cavity_variance * (sites.weighted_mean - sites.precision * fitted)
        return scores, PredictedCells(scaled, cavity_mean, cavity_variance + noise)

    def _fit_variances(self, scores: NormalVectors) -> tuple[np.ndarray, np.ndarray]:
        """The variance of each cell's fitted value that is due to the scores, and to loadings."""
        loadings = self._loading_posterior
        from_scores = _flat(scores.covariance) @ _flat(loadings.outer_products).T
        from_loadings = _flat(scores.outer_products) @ _flat(loadings.covariance).T
        return from_scores, from_loadings

    def _update_sites(
        self,
        cells: PredictedCells,
        curve: DetectionCurve,
        sites: GaussianSites,
        noise: np.ndarray,
        *,
        damping: float = 0.6,
    ) -> tuple[GaussianSites, np.ndarray, np.ndarray]:
        """New sites; each cell's squared residual in units of its noise; and the mean of that.

        Sites that are updated all at once overshoot, so they go only `damping` of the way.
        """
        gaps = np.isnan(cells.values)
        # The first derivative of each cell's log-likelihood in its mean, and minus the second.
        slope = np.where(gaps, 0, cells.values - cells.mean) / cells.variance
        curvature = ~gaps / cells.variance
        precision = ~gaps / noise
        weighted_mean = precision * np.nan_to_num(cells.values)

        low = gaps & self.censored
        mean = cells.mean[low]
        variance = cells.variance[low]
        shift, gap_variance = self._for_cells(curve).at(low).given_gap(mean, variance)
        slope[low] = shift / variance
        curvature[low] = (variance - gap_variance) / variance**2

        # A gap that may as well be a random one would widen the posterior, which no site can do.
        usable_curvature = curvature[low].clip(0)
        cavity_variance = variance - noise[low]
        new_precision = usable_curvature / (1 - cavity_variance * usable_curvature)
        new_mean = new_precision * mean + slope[low] * (1 + cavity_variance * new_precision)
        precision[low] = damping * new_precision + (1 - damping) * sites.precision[low]
        weighted_mean[low] = damping * new_mean + (1 - damping) * sites.weighted_mean[low]
        return GaussianSites(precision, weighted_mean), noise * slope**2, noise * curvature

    def _update_loadings(
        self,
        scores: NormalVectors,
        sites: GaussianSites,
        column_sizes: np.ndarray,
        *,
        negligible: float = 2e-3,
    ) -> tuple[Self, np.ndarray]:
        """The model with new loadings, and the columns' new sizes for `loading_priors`.

        A factor is dropped once it explains less than the share `negligible` of the noise.
        """
        squares = self.loadings**2 + self.loading_covariances.diagonal(axis1=1, axis2=2)
        priors, column_sizes = loading_priors(squares.T, column_sizes)
        gram = _expected_grams(sites.precision.T, scores)
        gram += np.eye(len(priors)) / priors.T[:, None]
        gram[:, 0, 0] += 1 / max(squares[:, 0].mean(), 1)
        covariances = np.linalg.inv(gram)
        loadings = _times(covariances, sites.weighted_mean.T @ scores.mean)

        # Steps are slow to find the basis in which the scores are standard and the factors apart.
        basis = np.linalg.cholesky((scores.outer_products + scores.covariance).mean(axis=0))
        of_factors = (loadings @ basis)[:, 1:]
        strengths, axes = np.linalg.eigh(of_factors.T @ of_factors / len(of_factors))
        kept = strengths >= min(negligible * self.noise.mean(), strengths.max(initial=0))
        basis = np.column_stack([basis[:, 0], basis[:, 1:] @ axes[:, kept]])
        covariances = basis.T @ covariances @ basis
        model = replace(self, loadings=loadings @ basis, loading_covariances=covariances)
        return model, column_sizes

    def _by_limit(self, cells: PredictedCells) -> PredictedCells:
        """The censored cells, with a column for each limit."""
        cells = cells.columns(self.censored)
        return cells.transposed() if self.by_row else cells

    def _for_cells(self, curve: DetectionCurve) -> DetectionCurve:
        """The curve with a limit and a floor that broadcast to the whole matrix."""

        def placed(figures: float | np.ndarray) -> np.ndarray:
            if self.by_row:
                return np.reshape(figures, (-1, 1))
            in_all_columns = np.zeros(len(self.censored))
            in_all_columns[self.censored] = figures
            return in_all_columns

        return DetectionCurve(placed(curve.limit), curve.width, placed(curve.floor))


def _thinned(scaled: np.ndarray, *, max_cells: int = 200_000, min_rows: int = 300) -> np.ndarray:
    """Evenly spaced rows of a long table, of which more would no longer change the model."""
    max_rows = max(max_cells // scaled.shape[1], min_rows)
    return scaled[:: 1 + (len(scaled) - 1) // max_rows]


def _filled_below(
    scaled: np.ndarray, censored: np.ndarray, lowest: np.ndarray, *, depth: float = 0.3
) -> np.ndarray:
    """The matrix with its censored gaps a little below the lowest values, and its others at 0."""
    gaps = np.isnan(scaled)
    filled = np.where(gaps, 0, scaled)
    filled[:, censored] = np.where(gaps[:, censored], lowest - depth, filled[:, censored])
    return filled


def _first_factors(
    filled: np.ndarray, *, max_rank: int = 20, min_noise: float = 0.1
) -> tuple[np.ndarray, np.ndarray]:
    """Loadings and noise from principal components. Time and memory grow as the rank squared."""
    n_rows, n_columns = filled.shape
    scores, loadings = principal_components(filled, min(max_rank, n_columns - 1, n_rows // 3))
    loadings = loadings.astype(float)
    noise = np.mean((filled - scores.astype(float) @ loadings) ** 2)
    return loadings.T, np.full(n_columns, max(noise, min_noise))


def _updated_noise(
    noise: np.ndarray,
    squares: np.ndarray,
    information: np.ndarray,
    gaps: np.ndarray,
    *,
    gap_inertia: float = 4,
) -> np.ndarray:
    """Each column's noise after one step.

    In a column of mostly gaps, mean and noise can stand in for each other. Full steps in both would
    overshoot, so the gaps hold the noise back; the fixed point is the same. `gap_inertia` is the
    square of a typical gap's depth, in standard deviations.
    """
    inertia = gap_inertia * (information * gaps).clip(0).sum(axis=0)
    counts = information.sum(axis=0).clip(0) + inertia
    return pooled_noise(noise * (squares.sum(axis=0) + inertia), counts)


def _updated_noisiness(
    noisiness: np.ndarray, squares: np.ndarray, information: np.ndarray
) -> np.ndarray:
    """Each row's noise after one step, as a multiple of the usual."""
    total = noisiness * squares.sum(axis=1, keepdims=True) + PRIOR_COLUMNS
    return total / (information.sum(axis=1, keepdims=True).clip(0) + PRIOR_COLUMNS)


def _expected_grams(weights: np.ndarray, inputs: NormalVectors) -> np.ndarray:
    """For each row of weights, the expected Gram matrix of the inputs."""
    sums = weights @ _flat(inputs.outer_products + inputs.covariance)
    return sums.reshape(-1, *inputs.covariance.shape[1:])


def _flat(matrices: np.ndarray) -> np.ndarray:
    return matrices.reshape(len(matrices), -1)


def _times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Each matrix times its vector."""
    return (matrices @ vectors[..., None])[..., 0]


def _roots(covariances: np.ndarray) -> np.ndarray:
    return np.linalg.cholesky(covariances + 1e-10 * np.eye(covariances.shape[1]))


def _draw_normals(roots: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A vector of mean 0 for each root of a covariance."""
    return _times(roots, rng.normal(size=roots.shape[:2]))
