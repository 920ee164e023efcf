"""Factor analysis in which some columns are censored, for a matrix of any shape.

A standardised row is scores @ loadings plus noise, and its first score is always 1. Expectation
propagation (Minka, 2001) replaces each gap by a Gaussian pseudo-observation, its site, that says as
much as the gap does. Scores and loadings are then Bayesian regressions on the sites, as in
variational PCA (Ilin and Raiko, 2010).
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mcr_core import stored
from mcr_tabular.detection.limits import Cells, first_limits, improved, likeliest_limits
from mcr_tabular.factors.censoring import DetectionCurve
from mcr_tabular.factors.model import loading_priors, pooled_noise, principal_components

MAX_RANK = 20  # time and memory grow with its square
FITTED_CELLS = 200_000  # more rows of a long table would no longer change the model
MIN_FITTED_ROWS = 300
# Three times as many steps of either kind move the fills by a few hundredths of their error.
FIT_STEPS = 30
ROW_STEPS = 12
DAMPING = 0.6  # sites that are updated all at once overshoot
# The curve starts sharp and with hardly any random gaps, as the data show either if they differ.
FIRST_WIDTH = 0.1
FIRST_FLOOR = 0.001
GAP_INERTIA = 4  # the square of a typical gap's depth, in standard deviations
PRIOR_COLUMNS = 20  # what the usual noise is worth against a row's own
NEGLIGIBLE = 2e-3  # of the noise: a weaker factor is dropped


class Normals(NamedTuple):
    """The posterior of each row's scores, or of each column's loadings."""

    mean: np.ndarray  #: (count, factors)
    covariance: np.ndarray  #: (count, factors, factors)

    @property
    def squares(self) -> np.ndarray:
        return self.mean[:, :, None] * self.mean[:, None, :]


class Sites(NamedTuple):
    precision: np.ndarray
    pull: np.ndarray  #: the pseudo-observation times its precision


class Rows(NamedTuple):
    """What is known of some rows' cells, in standard units."""

    scores: Normals
    sites: Sites
    noise: np.ndarray
    cells: Cells  #: each as the other cells predict it, before its own gap is heard
    curve: DetectionCurve  #: with a limit and a floor for each cell


@stored("tobit-factors")
@dataclass(frozen=True)
class TobitFactors:
    censored: np.ndarray  #: True for the columns that follow the curve
    loadings: np.ndarray  #: (columns, factors)
    loading_covariances: np.ndarray
    noise: np.ndarray
    #: With a limit and a floor for each censored column; or, `by_row`, the usual ones of a row.
    curve: DetectionCurve
    by_row: bool

    @classmethod
    def fit(
        cls, scaled: np.ndarray, censored: np.ndarray, by_row: bool, floor: float = 0
    ) -> "TobitFactors":
        """Improve the sites, the scores, the curve, the noise and the loadings in turn."""
        least = np.fmin.reduce(scaled[:, censored], axis=0)
        if by_row:  # A row without values shows no limit.
            scaled = scaled[~np.isnan(scaled[:, censored]).all(axis=1)]
        size = max(FITTED_CELLS // scaled.shape[1], MIN_FITTED_ROWS)
        scaled = scaled[:: 1 + (len(scaled) - 1) // size]
        units = scaled[:, censored].T if by_row else scaled[:, censored]
        least = np.fmin.reduce(units, axis=0) if by_row else least
        floors = np.full(len(least), floor + FIRST_FLOOR)
        curve = DetectionCurve(first_limits(units, FIRST_WIDTH), FIRST_WIDTH, floors)

        # The first factors are those of a table whose censored gaps lie just below the limits.
        start = np.where(np.isnan(scaled), 0, scaled)
        low = least[:, None] if by_row else least
        start[:, censored] = np.where(np.isnan(scaled[:, censored]), low - 0.3, start[:, censored])
        rank = min(MAX_RANK, scaled.shape[1] - 1, len(scaled) // 3)
        scores, loadings = (each.astype(float) for each in principal_components(start, rank))
        loadings = loadings.T
        noise = np.full(len(loadings), max(np.mean((start - scores @ loadings.T) ** 2), 0.1))
        covariances = np.zeros((*loadings.shape, loadings.shape[1]))
        model = cls(censored, loadings, covariances, noise, curve, by_row)
        weights = (~np.isnan(scaled) | censored) / noise
        sites, noisiness = Sites(weights, weights * start), np.ones((len(scaled), 1))
        sizes = np.ones(len(noise))
        for step in range(FIT_STEPS):
            cell_noise = noisiness * model.noise
            posterior, cells = model._predict(scaled, sites, cell_noise)
            if step % 2 == 0:
                stride = 2.5 if step < FIT_STEPS / 2 else 1.25
                curve = improved(model._units(cells), curve, least, stride)
                # Until the noise has settled, every surprising gap would pass for a random one.
                if step < FIT_STEPS / 4:
                    curve = replace(curve, floor=floors)
            sites, squares, shares = model._hear(cells, model._per_cell(curve), sites, cell_noise)
            # In a column of mostly gaps, mean and noise can stand in for each other. Full steps
            # in both would overshoot, so the gaps hold the noise back. The fixed point is the same.
            inertia = GAP_INERTIA * (shares * np.isnan(scaled)).clip(0).sum(axis=0)
            noise = pooled_noise(
                model.noise * (squares.sum(axis=0) + inertia), shares.sum(axis=0).clip(0) + inertia
            )
            noisiness = _noisiness(noisiness, squares * model.noise / noise, shares)
            noisiness /= noisiness.mean()
            model, sizes = replace(model, noise=noise)._refitted(posterior, sites, sizes)
        if by_row:
            usual = np.isnan(units).any(axis=0)
            curve = DetectionCurve(
                float(np.median(curve.limit[usual])), curve.width, float(curve.floor.mean())
            )
        return replace(model, curve=curve)

    def condition(self, scaled: np.ndarray) -> Rows:
        """A row that has a limit of its own shows it by its values and its gaps."""
        noisiness = np.ones((len(scaled), 1))
        weights = ~np.isnan(scaled) / self.noise
        sites = Sites(weights, weights * np.nan_to_num(scaled))
        curve = self.curve
        if self.by_row:
            units = scaled[:, self.censored].T
            least = np.nan_to_num(np.fmin.reduce(units, axis=0), nan=curve.limit)
            limits = np.nan_to_num(first_limits(units, curve.width), nan=curve.limit)
            curve = replace(curve, limit=limits)
        for _ in range(ROW_STEPS):
            noise = noisiness * self.noise
            scores, cells = self._predict(scaled, sites, noise)
            if self.by_row:
                limits = likeliest_limits(self._units(cells), curve, least, steps=1)[0]
                curve = replace(curve, limit=np.where(np.isnan(units).all(axis=0), least, limits))
            sites, squares, shares = self._hear(cells, self._per_cell(curve), sites, noise)
            noisiness = _noisiness(noisiness, squares, shares)
        return Rows(scores, sites, noise, cells, self._per_cell(curve))

    def draw_errors(self, rows: Rows, seed: int, rng: np.random.Generator) -> np.ndarray:
        """Standard normals that are correlated as the gaps' errors are. `seed` draws the loadings,
        whose errors all rows share.
        """
        scores = rows.scores
        shared = _draw(self._loading_roots, np.random.default_rng(seed))
        errors = scores.mean @ shared.T + _draw(_roots(scores.covariance), rng) @ self.loadings.T
        variance = sum(self._doubts(scores))
        # A gap that is known to be low is tied to its limit, and less to the factors.
        free = (1 - rows.noise * rows.sites.precision).clip(1e-6, 1)
        errors = free * errors + np.sqrt(free * rows.noise) * rng.normal(size=errors.shape)
        return errors / np.sqrt(free**2 * variance + free * rows.noise)

    @cached_property
    def _loading_roots(self) -> np.ndarray:
        return _roots(self.loading_covariances)

    def _predict(
        self, scaled: np.ndarray, sites: Sites, noise: np.ndarray
    ) -> tuple[Normals, Cells]:
        """The scores, and each cell as it would be predicted without its own site.

        The rows to fill are mostly those of the fit, so the site is taken out of the loadings too.
        """
        loadings = Normals(self.loadings, self.loading_covariances)
        gram = _weighted_sums(sites.precision, loadings)
        covariance = np.zeros_like(gram)
        covariance[:, 1:, 1:] = np.linalg.inv(gram[:, 1:, 1:] + np.eye(gram.shape[1] - 1))
        mean = (covariance @ (sites.pull @ self.loadings - gram[:, 0])[..., None])[..., 0]
        mean[:, 0] = 1
        scores = Normals(mean, covariance)

        fitted = mean @ self.loadings.T
        of_scores, of_loadings = self._doubts(scores)
        left_out = of_scores / (1 - of_scores * sites.precision).clip(1e-3)
        left_out += of_loadings / (1 - of_loadings * sites.precision).clip(0.2)
        variance = left_out + noise
        predicted = fitted - left_out * (sites.pull - sites.precision * fitted)
        return scores, Cells(scaled, predicted, variance)

    def _doubts(self, scores: Normals) -> tuple[np.ndarray, np.ndarray]:
        """The variance of each cell's fit that is due to the scores, and to the loadings."""
        loadings = Normals(self.loadings, self.loading_covariances)
        return (
            _flat(scores.covariance) @ _flat(loadings.squares).T,
            _flat(scores.squares) @ _flat(loadings.covariance).T,
        )

    def _hear(
        self, cells: Cells, curve: DetectionCurve, sites: Sites, noise: np.ndarray
    ) -> tuple[Sites, np.ndarray, np.ndarray]:
        """New sites; and each cell's squared residual and its expected size, in units of noise."""
        gaps = np.isnan(cells.values)
        slope = np.where(gaps, 0, cells.values - cells.mean) / cells.variance
        curvature = ~gaps / cells.variance
        precision = ~gaps / noise
        pull = precision * np.nan_to_num(cells.values)

        low = gaps & self.censored
        mean, variance = cells.mean[low], cells.variance[low]
        shift, left = at(curve, low).given_gap(mean, variance)
        slope[low] = shift / variance
        curvature[low] = (variance - left) / variance**2
        # A gap that may as well be a random one would widen the posterior, which no site can do.
        doubt, firm = variance - noise[low], curvature[low].clip(0)
        heard = firm / (1 - doubt * firm)
        precision[low] = DAMPING * heard + (1 - DAMPING) * sites.precision[low]
        heard_pull = heard * mean + slope[low] * (1 + doubt * heard)
        pull[low] = DAMPING * heard_pull + (1 - DAMPING) * sites.pull[low]
        return Sites(precision, pull), noise * slope**2, noise * curvature

    def _refitted(
        self, scores: Normals, sites: Sites, sizes: np.ndarray
    ) -> tuple["TobitFactors", np.ndarray]:
        """With new loadings; and the columns' usual sizes of them."""
        squares = self.loadings**2 + self.loading_covariances.diagonal(axis1=1, axis2=2)
        priors, sizes = loading_priors(squares.T, sizes)
        gram = _weighted_sums(sites.precision.T, scores)
        gram += np.eye(len(priors)) / priors.T[:, None]
        gram[:, 0, 0] += 1 / max(squares[:, 0].mean(), 1)
        covariances = np.linalg.inv(gram)
        loadings = (covariances @ (sites.pull.T @ scores.mean)[..., None])[..., 0]

        # Steps are slow to find the basis in which the scores are standard and the factors apart.
        basis = np.linalg.cholesky((scores.squares + scores.covariance).mean(axis=0))
        free = (loadings @ basis)[:, 1:]
        strengths, axes = np.linalg.eigh(free.T @ free / len(free))
        kept = strengths >= min(NEGLIGIBLE * self.noise.mean(), strengths.max(initial=0))
        basis = np.column_stack([basis[:, 0], basis[:, 1:] @ axes[:, kept]])
        covariances = basis.T @ covariances @ basis
        return replace(self, loadings=loadings @ basis, loading_covariances=covariances), sizes

    def _units(self, cells: Cells) -> Cells:
        """The censored cells, with a column for each limit."""
        cells = cells.columns(self.censored)
        return cells.transposed() if self.by_row else cells

    def _per_cell(self, curve: DetectionCurve) -> DetectionCurve:
        """With a limit and a floor that broadcast to the matrix."""

        def spread(figures: np.ndarray) -> np.ndarray:
            if self.by_row:
                return np.reshape(figures, (-1, 1))
            placed = np.zeros(len(self.censored))
            placed[self.censored] = figures
            return placed

        return DetectionCurve(spread(curve.limit), curve.width, spread(curve.floor))


def at(curve: DetectionCurve, cells: np.ndarray) -> DetectionCurve:
    """The curve of each cell in a mask."""
    limit, floor = (
        np.broadcast_to(each, cells.shape)[cells] for each in (curve.limit, curve.floor)
    )
    return DetectionCurve(limit, curve.width, floor)


def _noisiness(before: np.ndarray, squares: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Each row's noise, as a multiple of the usual."""
    total = before * squares.sum(axis=1, keepdims=True) + PRIOR_COLUMNS
    return total / (shares.sum(axis=1, keepdims=True).clip(0) + PRIOR_COLUMNS)


def _weighted_sums(weights: np.ndarray, inputs: Normals) -> np.ndarray:
    """For each row of weights, the expected Gram matrix of the inputs."""
    sums = weights @ _flat(inputs.squares + inputs.covariance)
    return sums.reshape(-1, *inputs.covariance.shape[1:])


def _flat(matrices: np.ndarray) -> np.ndarray:
    return matrices.reshape(len(matrices), -1)


def _roots(covariances: np.ndarray) -> np.ndarray:
    return np.linalg.cholesky(covariances + 1e-10 * np.eye(covariances.shape[1]))


def _draw(roots: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return (roots @ rng.normal(size=(*roots.shape[:2], 1)))[..., 0]
