"""The linear model of a whole table: any column from any others."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from mcr_core.data.gaps import Gaps, has_block
from mcr_core.data.gaussian import Gaussian, conditioning_seconds, moments
from mcr_core.data.scaling import Scaler
from mcr_core.storage.state import stored

PENALTIES = np.logspace(-8, 3, 23)  # per row, on standardised columns
JITTER = 1e-7
EM_STEPS = 20
HANDFUL = 20  # rows


@stored("linear")
@dataclass(frozen=True)
class LinearModel:
    """Other imputers start from this model, and fall back on it for gaps they did not learn."""

    scaler: Scaler
    gaussian: Gaussian

    def standardise(self, values: np.ndarray) -> np.ndarray:
        """Scale rows, and replace each outlier that the rest of its row can stand in for.

        An outlier that nothing else speaks of is believed, so exact laws extrapolate.
        """
        scaled, outliers = self.scaler.standardise(values), self.scaler.beyond(values)
        if len(rows := np.flatnonzero(outliers.any(axis=1))):
            masked = np.where(outliers[rows], np.nan, scaled[rows])
            replaced = outliers[rows] & (self.gaussian.deviations(masked) ** 2 < 0.9)
            scaled[rows] = np.where(replaced, self.gaussian.fill(masked), scaled[rows])
        return scaled


def fit_gaussian(scaled: np.ndarray, gaps: Gaps, is_level: np.ndarray, seconds: float) -> Gaussian:
    """EM for the well-known columns; then each scarce block by ridge regression on those before.

    EM alone crawls on a block that most rows lack, and leaves it near its mean.
    """
    scarce = scarce_blocks(scaled, gaps, seconds)
    done = np.setdiff1d(np.arange(scaled.shape[1]), np.concatenate([[], *scarce]))
    model = _expectation_maximisation(scaled[:, done], is_level[done], seconds)
    filled = model.fill(scaled[:, done]) if scarce else scaled
    while scarce:
        started = ~np.isnan(scaled[:, done]).all(axis=1)
        # A block that is never seen with those so far waits for one that is seen with both.
        block = scarce.pop(int(np.argmax([(has_block(scaled, b) & started).sum() for b in scarce])))
        rows = gaps.training_rows(scaled, block)
        rows = rows if rows.any() else ~np.isnan(scaled[:, block]).all(axis=1)
        targets = _mean_filled(scaled[rows][:, block])
        slopes, intercept, residuals = ridge(filled[rows], targets)
        noise = regularised(residuals.T @ residuals / rows.sum(), rows.sum(), is_level[block])
        model = extended(model, slopes, intercept, noise)
        guess = np.where(np.isnan(scaled[:, block]), filled @ slopes + intercept, scaled[:, block])
        filled, done = np.hstack([filled, guess]), np.concatenate([done, block])
    order = np.argsort(done)
    return Gaussian(model.mean[order], model.covariance[np.ix_(order, order)])


def scarce_blocks(
    scaled: np.ndarray, gaps: Gaps, seconds: float, share: float = 0.5
) -> list[np.ndarray]:
    """Those that get a regression of their own, as far as the time allows. Among them are those
    known in under a `share` of as many rows as the best-known column.
    """
    (n, width), counts = scaled.shape, (~np.isnan(scaled)).sum(axis=0)
    pairs = [gaps.pairs(scaled, block) for block in gaps.blocks]
    # Of the blocks that are seldom seen with the others, the best known is the one to start from.
    known = [counts[block].mean() for block in gaps.blocks]
    apart = [index for index, rows in enumerate(pairs) if rows.sum() < known[index] / 2]
    apart = sorted(apart, key=known.__getitem__)[:-1]
    scarce = [
        block
        for index, block in enumerate(gaps.blocks)
        if known[index] < share * counts.max()
        or (len(block) > 2 and known[index] < min(10 * width, 0.9 * counts.max()))
        or index in apart
    ]
    scarce = [block for block in scarce if counts[block].any()]
    return scarce[: max(int(seconds / (3e-10 * width**2 * (n + 10 * width))), 1)]


def extended(
    model: Gaussian, slopes: np.ndarray, intercept: np.ndarray, noise: np.ndarray
) -> Gaussian:
    """The joint distribution of the model's columns and of a regression's targets."""
    cross = model.covariance @ slopes
    return Gaussian(
        np.concatenate([model.mean, model.mean @ slopes + intercept]),
        np.block([[model.covariance, cross], [cross.T, slopes.T @ cross + noise]]),
    )


def ridge(inputs: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Slopes, intercept and leave-one-out residuals, at the penalty with the least of those."""
    n, centre, mean = len(inputs), inputs.mean(axis=0), targets.mean(axis=0)
    x, z = inputs - centre, targets - mean
    spectrum, axes = np.linalg.eigh(x.T @ x)
    scores = x @ axes
    projected, squares = scores.T @ z, scores**2

    def residuals(inverse: np.ndarray) -> np.ndarray:
        leverage = squares @ inverse + 1 / n
        return (z - scores @ (inverse[:, None] * projected)) / np.maximum(1 - leverage, 1e-12)[
            :, None
        ]

    inverses = [1 / (spectrum.clip(0) + penalty * n) for penalty in PENALTIES]
    best = min(inverses, key=lambda inverse: (residuals(inverse) ** 2).sum())
    slopes = axes @ (best[:, None] * projected)
    return slopes, mean - centre @ slopes, residuals(best)


def leave_one_out(
    gram: np.ndarray, targets: np.ndarray, penalties: ArrayLike
) -> tuple[np.ndarray, np.ndarray]:
    """Kernel ridge's dual coefficients and leave-one-out residuals, in closed form.

    With A = inv(K + penalty I), the residual of row i is (A z)_i / A_ii.

    Parameters
    ----------
    gram : array of shape (rows, rows)
    targets : array of shape (rows, outputs)
    penalties : array-like

    Returns
    -------
    duals, residuals : arrays of shape (penalties, rows, outputs)
    """
    spectrum, axes = np.linalg.eigh(gram)
    inverses = 1 / (spectrum.clip(0) + np.asarray(penalties, gram.dtype)[:, None])
    duals = axes @ (inverses[:, :, None] * (axes.T @ targets))
    return duals, duals / (inverses @ (axes**2).T)[:, :, None]


def _mean_filled(values: np.ndarray) -> np.ndarray:
    known = ~np.isnan(values)
    return np.where(known, values, np.nansum(values, axis=0) / np.maximum(known.sum(axis=0), 1))


def _along_exact_lines(scaled: np.ndarray) -> np.ndarray:
    """Fill each column from any that it is a linear function of. In a handful of rows one gap holds
    so much of the information that EM would never get there.
    """
    filled, known = scaled.copy(), ~np.isnan(scaled)
    for column in np.flatnonzero(~known.all(axis=0)):
        rows = known[:, column]
        if len(np.unique(scaled[rows, column])) >= 3:
            x, y = scaled - scaled[rows].mean(axis=0), scaled[rows, column]
            with np.errstate(divide="ignore", invalid="ignore"):
                guesses = y.mean() + x * (y @ x[rows]) / (x[rows] ** 2).sum(axis=0)
            exact = np.abs(guesses[rows] - y[:, None]).max(axis=0) < 1e-9
            filled[~rows, column] = np.fmax.reduce(guesses[~rows][:, exact], axis=1, initial=np.nan)
    return filled


def _expectation_maximisation(scaled: np.ndarray, is_level: np.ndarray, seconds: float) -> Gaussian:
    scaled = scaled[~np.isnan(scaled).all(axis=1)]  # such rows would pass for evidence
    scaled = _along_exact_lines(scaled) if len(scaled) <= HANDFUL else scaled
    missing, (n, width) = np.isnan(scaled), scaled.shape
    if width == 0:
        return Gaussian(np.zeros(0), np.zeros((0, 0)))
    weights = np.ones(n)
    raw = moments(_mean_filled(scaled), weights, 0)
    # Filling with means shrinks each covariance by the share of rows that lack either column.
    known = 1 - missing.mean(axis=0).clip(max=0.9)
    model = Gaussian(
        raw.mean, regularised(raw.covariance / np.sqrt(np.outer(known, known)), n, is_level)
    )
    if missing.any():
        step_seconds = conditioning_seconds(missing) + 1e-9 * width**3
        for _ in range(int(np.clip(seconds / step_seconds, 2, EM_STEPS))):
            posterior = model.condition(scaled, weights)
            before, raw = raw, moments(posterior.filled, weights, posterior.spread)
            model = Gaussian(raw.mean, regularised(raw.covariance, n, is_level))
            if np.abs(raw.covariance - before.covariance).max() < 1e-4:
                break
    return model


def regularised(covariance: np.ndarray, n: int, is_level: np.ndarray) -> np.ndarray:
    """Add to each variance a part of what the other columns leave unexplained.

    Noisy columns are thus shrunk, and exact relations stay exact. The unexplained part is that
    of a ridge regression at its best penalty, by generalised cross-validation.
    """
    spectrum, axes = np.linalg.eigh(covariance)
    spectrum, squares = spectrum.clip(0)[:, None], axes**2
    inverse = 1 / (spectrum + PENALTIES)
    residual = squares @ (spectrum * inverse**2) / (squares @ inverse) ** 2
    freedom = 1 - ((spectrum * inverse).sum(axis=0) + 1) / n
    # With more columns than rows, the smallest penalties would score 0 over 0.
    scores = np.where(freedom > 1e-3, residual / freedom.clip(1e-3) ** 2, np.inf)
    variance = covariance.diagonal()
    unexplained = np.minimum(scores.min(axis=1), variance)
    # A category's levels explain each other exactly, which says nothing of their noise.
    unexplained = np.where(is_level, 0.25, unexplained)
    return covariance + np.diag(unexplained * min(len(variance) / n, 1) + JITTER)
