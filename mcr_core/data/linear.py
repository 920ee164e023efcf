"""The linear model of a whole table: any column from any others."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from mcr_core.data.gaps import Gaps, has_block
from mcr_core.data.gaussian import Gaussian, conditioning_seconds
from mcr_core.data.scaling import Scaler
from mcr_core.runtime.memo import Memo
from mcr_core.storage.state import stored

# The ridge penalties to choose from: per row, on standardised columns.
PENALTIES = np.logspace(-8, 3, 23)
# This is added to each variance, so that exact relations leave the covariance invertible.
JITTER = 1e-7
#: A block that a smaller share of the rows have gets a regression of its own.
SCARCE_SHARE = 0.5


@stored("linear")
@dataclass(frozen=True)
class LinearModel:
    """Other imputers start from this model, and fall back on it for gaps they did not learn."""

    scaler: Scaler
    gaussian: Gaussian

    def standardise(self, values: np.ndarray) -> np.ndarray:
        """Scale rows, and replace each outlier that the rest of its row can stand in for.

        An outlier of which the other columns explain under a tenth is kept, so that exact
        relations extrapolate.
        """
        scaled = self.scaler.standardise(values)
        rows = np.flatnonzero(self.scaler.beyond(values).any(axis=1))
        if len(rows):
            scaled[rows] = self._memo(self._without_outliers, values[rows])
        return scaled

    def _without_outliers(self, values: np.ndarray) -> np.ndarray:
        scaled = self.scaler.standardise(values)
        outliers = self.scaler.beyond(values)
        masked = np.where(outliers, np.nan, scaled)
        replaced = outliers & (self.gaussian.deviations(masked) ** 2 < 0.9)
        return np.where(replaced, self.gaussian.fill(masked), scaled)

    @cached_property
    def _memo(self) -> Memo:
        """Each such row has a pattern of its own to solve, and all candidates ask for the same."""
        return Memo()


def fit_gaussian(
    scaled: np.ndarray,
    gaps: Gaps,
    is_level: np.ndarray,
    seconds: float,
    scarce_share: np.ndarray | float = SCARCE_SHARE,
) -> Gaussian:
    """EM for the well-known columns; then each scarce block by ridge regression on those before.

    EM alone crawls on a block that most rows lack, and leaves it near its mean.
    """
    scarce = scarce_blocks(scaled, gaps, seconds, scarce_share)
    done = np.setdiff1d(np.arange(scaled.shape[1]), np.concatenate([[], *scarce]))
    model = _expectation_maximisation(scaled[:, done], is_level[done], seconds)
    filled = model.fill(scaled[:, done]) if scarce else scaled
    while scarce:
        # A block that is never seen with those so far waits for one that is seen with both.
        has_inputs = ~np.isnan(scaled[:, done]).all(axis=1)
        overlaps = [(has_block(scaled, block) & has_inputs).sum() for block in scarce]
        block = scarce.pop(int(np.argmax(overlaps)))
        rows = gaps.training_rows(scaled, block)
        if not rows.any():
            rows = ~np.isnan(scaled[:, block]).all(axis=1)

        slopes, intercept, residuals = ridge(filled[rows], _mean_filled(scaled[rows][:, block]))
        noise = regularised(residuals.T @ residuals / rows.sum(), rows.sum(), is_level[block])
        alone = scaled[np.ix_(has_block(scaled, block) & ~has_inputs, block)]
        if len(alone) > rows.sum() and _inverse_is_wild(model, slopes, intercept, noise, alone):
            noise += np.diag((residuals**2).mean(axis=0) * min(len(block) / rows.sum(), 1))
        model = extended(model, slopes, intercept, noise)
        guess = np.where(np.isnan(scaled[:, block]), filled @ slopes + intercept, scaled[:, block])
        filled = np.hstack([filled, guess])
        done = np.concatenate([done, block])
    order = np.argsort(done)
    return Gaussian(model.mean[order], model.covariance[np.ix_(order, order)])


def scarce_blocks(
    scaled: np.ndarray, gaps: Gaps, seconds: float, share: np.ndarray | float = SCARCE_SHARE
) -> list[np.ndarray]:
    """The blocks that get a regression of their own, as far as the time allows.

    Those are the ones known in under a `share` of as many rows as the best-known column, the wide
    ones with few rows for each predictor, and those that are seldom seen with the others.
    """
    n_rows, width = scaled.shape
    counts = (~np.isnan(scaled)).sum(axis=0)
    n_known = [counts[block].mean() for block in gaps.blocks]
    n_pairs = [gaps.pairs(scaled, block).sum() for block in gaps.blocks]
    apart = [index for index in range(len(gaps.blocks)) if n_pairs[index] < n_known[index] / 2]
    # Of those, the best known is the one to start from.
    apart = sorted(apart, key=lambda index: n_known[index])[:-1]

    scarce = []
    for index, block in enumerate(gaps.blocks):
        is_rare = n_known[index] < np.broadcast_to(share, width)[block].max() * counts.max()
        has_few_rows = len(block) > 2 and n_known[index] < min(10 * width, 0.9 * counts.max())
        if (is_rare or has_few_rows or index in apart) and counts[block].any():
            scarce.append(block)
    seconds_per_block = 3e-10 * width**2 * (n_rows + 10 * width)
    return scarce[: max(int(seconds / seconds_per_block), 1)]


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
    """Ridge regression at the penalty with the least leave-one-out error.

    It gives the slopes (inputs, targets), the intercept and the leave-one-out residuals.
    """
    n = len(inputs)
    centre = inputs.mean(axis=0)
    mean = targets.mean(axis=0)
    x = inputs - centre
    z = targets - mean
    spectrum, axes = np.linalg.eigh(x.T @ x)
    scores = x @ axes
    projected = scores.T @ z
    squares = scores**2

    def residuals(inverse: np.ndarray) -> np.ndarray:
        leverage = squares @ inverse + 1 / n
        errors = z - scores @ (inverse[:, None] * projected)
        return errors / np.maximum(1 - leverage, 1e-12)[:, None]

    inverses = [1 / (spectrum.clip(0) + penalty * n) for penalty in PENALTIES]
    best = min(inverses, key=lambda inverse: (residuals(inverse) ** 2).sum())
    slopes = axes @ (best[:, None] * projected)
    return slopes, mean - centre @ slopes, residuals(best)


def leave_one_out(
    gram: np.ndarray, targets: np.ndarray, penalties: ArrayLike, groups: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Kernel ridge's dual coefficients and leave-one-out residuals, in closed form.

    With A = inv(K + penalty I), the residual of row i is (A z)_i / A_ii. Those of a group G
    that is left out together are inv(A_GG) (A z)_G (An, Liu and Venkatesh, 2007).

    Parameters
    ----------
    gram : array of shape (rows, rows)
    targets : array of shape (rows, outputs)
    penalties : array-like
    groups : array of shape (rows,), optional
        Rows with one label, such as copies, are left out together.

    Returns
    -------
    duals, residuals : arrays of shape (penalties, rows, outputs)
    """
    spectrum, axes = np.linalg.eigh(gram)
    inverses = 1 / (spectrum.clip(0) + np.asarray(penalties, gram.dtype)[:, None])
    shrunk = inverses.T[:, :, None] * (axes.T @ targets)[:, None]
    # One product for all the penalties is much quicker than one for each.
    duals = (axes @ shrunk.reshape(len(gram), -1)).reshape(shrunk.shape).swapaxes(0, 1)
    if groups is not None:
        return duals, _group_residuals(axes, inverses, duals, groups)
    return duals, duals / (inverses @ (axes**2).T)[:, :, None]


def _inverse_is_wild(
    model: Gaussian,
    slopes: np.ndarray,
    intercept: np.ndarray,
    noise: np.ndarray,
    targets: np.ndarray,
    *,
    max_rows: int = 500,
) -> bool:
    """Whether a regression's inputs, if filled from these targets, vary more than real inputs do.

    No conditional mean does. But the inverse magnifies any direction in which a few pairs happen to
    show no noise.
    """
    targets = targets[:: 1 + len(targets) // max_rows]
    n_inputs = len(slopes)
    rows = np.hstack([np.full((len(targets), n_inputs), np.nan), targets])
    fills = extended(model, slopes, intercept, noise).fill(rows)[:, :n_inputs]
    return bool(fills.var(axis=0).sum() > model.covariance.trace())


def _mean_filled(values: np.ndarray) -> np.ndarray:
    known = ~np.isnan(values)
    return np.where(known, values, np.nansum(values, axis=0) / np.maximum(known.sum(axis=0), 1))


def _fill_exact_relations(scaled: np.ndarray) -> np.ndarray:
    """Fill each column from any that it is a linear function of."""
    filled = scaled.copy()
    known = ~np.isnan(scaled)
    for column in np.flatnonzero(~known.all(axis=0)):
        rows = known[:, column]
        y = scaled[rows, column]
        if len(np.unique(y)) < 3:  # any two points lie on a line
            continue
        x = scaled - scaled[rows].mean(axis=0)
        with np.errstate(divide="ignore", invalid="ignore"):
            guesses = y.mean() + x * (y @ x[rows]) / (x[rows] ** 2).sum(axis=0)
        is_exact = np.abs(guesses[rows] - y[:, None]).max(axis=0) < 1e-9
        filled[~rows, column] = np.fmax.reduce(guesses[~rows][:, is_exact], axis=1, initial=np.nan)
    return filled


def _expectation_maximisation(
    scaled: np.ndarray,
    is_level: np.ndarray,
    seconds: float,
    *,
    max_steps: int = 20,
    few_rows: int = 20,
) -> Gaussian:
    """EM (Dempster, Laird and Rubin, 1977), regularised at each step, as time allows."""
    scaled = scaled[~np.isnan(scaled).all(axis=1)]  # such rows would pass for evidence
    if len(scaled) <= few_rows:
        # One gap then holds so much of the information that EM would never converge.
        scaled = _fill_exact_relations(scaled)
    missing = np.isnan(scaled)
    n_rows, width = scaled.shape
    if width == 0:
        return Gaussian(np.zeros(0), np.zeros((0, 0)))

    weights = np.ones(n_rows)
    raw = Gaussian.from_moments(_mean_filled(scaled), weights)
    # Filling with means shrinks each covariance by the share of rows that lack either column.
    known = 1 - missing.mean(axis=0).clip(max=0.9)
    covariance = raw.covariance / np.sqrt(np.outer(known, known))
    model = Gaussian(raw.mean, regularised(covariance, n_rows, is_level))
    if not missing.any():
        return model

    step_seconds = conditioning_seconds(missing) + 1e-9 * width**3
    for _ in range(int(np.clip(seconds / step_seconds, 2, max_steps))):
        previous = model
        expected = model.condition(scaled, weights)
        raw = Gaussian.from_moments(expected.filled, weights, expected.covariance_sums[0])
        model = Gaussian(raw.mean, regularised(raw.covariance, n_rows, is_level))
        if _has_settled(previous, model):
            break
    return model


def _has_settled(before: Gaussian, after: Gaussian) -> bool:
    """A close relation hardly shows in the covariance, so what it leaves must settle too."""
    growth = after.precision.diagonal() / before.precision.diagonal()
    change = np.abs(after.covariance - before.covariance).max()
    return bool(change < 1e-3 and np.abs(growth - 1).max() < 0.01)


def regularised(covariance: np.ndarray, n: int, is_level: np.ndarray) -> np.ndarray:
    """Add to each variance a part of what the other columns leave unexplained.

    Noisy columns are thus shrunk, and exact relations stay exact. The unexplained part is that
    of a ridge regression at its best penalty, by generalised cross-validation (Golub, Heath and
    Wahba, 1979).
    """
    spectrum, axes = np.linalg.eigh(covariance)
    spectrum = spectrum.clip(0)[:, None]
    squares = axes**2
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


def _group_residuals(
    axes: np.ndarray, inverses: np.ndarray, duals: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    """Groups of one size are solved at once."""
    _, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    by_group = np.argsort(group, kind="stable")
    residuals = np.empty_like(duals)
    for size in np.unique(sizes):
        rows = by_group[sizes[group[by_group]] == size].reshape(-1, size)
        members = axes[rows]
        blocks = np.array([(members * inverse) @ members.mT for inverse in inverses])
        residuals[:, rows] = np.linalg.solve(blocks, duals[:, rows])
    return residuals
