"""The Kalman filter and smoother of a Gaussian Markov chain whose states are blocks of rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from mcr_core import stored
from mcr_sensor.data.recording import outage_so_far

CHUNK_CELLS, MARGIN = 8_000_000, 8  # the entries of a chunk's covariances; blocks on each side


class Posterior(NamedTuple):
    means: np.ndarray  #: a known cell is its own
    variances: np.ndarray
    errors: np.ndarray  #: joint draws of the cells less their means, along the last axis


@stored("sensor-state-space")
@dataclass(frozen=True)
class StateSpace:
    """x[k] = A x[k - 1] + noise, where x[k] is a block of rows, flattened row by row.

    Readings are exact, so only a block's gaps are uncertain, and only they are carried along.
    """

    covariance: np.ndarray  #: of two consecutive blocks
    width: int  #: the channels in a row

    @cached_property
    def dynamics(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The covariance of a first block, A transposed, and the covariance of the noise."""
        (first, cross), (_, second) = (np.hsplit(half, 2) for half in np.vsplit(self.covariance, 2))
        transposed = np.linalg.solve(first, cross)
        return first.copy(), transposed, second - cross.T @ transposed

    def drifting(self, factor: float) -> "StateSpace":
        """With so many times more variance in the level that both blocks share, so that forecasts
        hold a new level rather than return to the old mean.
        """
        rows = len(self.covariance) // self.width
        cells = self.covariance.reshape(rows, self.width, rows, self.width)
        shared = cells[: rows // 2, :, rows // 2 :].mean(axis=(0, 2))
        spectrum, axes = np.linalg.eigh((shared + shared.T) / 2)
        level = np.tile(axes * spectrum.clip(0) @ axes.T, (rows, rows))
        return StateSpace(self.covariance + factor * level, self.width)

    def condition(
        self,
        blocks: np.ndarray,
        starts: np.ndarray,
        shocks: np.ndarray,
        past_only: bool = False,
        variances: bool = True,
    ) -> Posterior:
        """The gaps given all readings or, if `past_only`, those up to their own row.

        `starts` marks the blocks that begin a chain. `shocks` (blocks, cells, draws) are standard
        normal. A path that they drive, less its own estimate, is a draw of the errors (Durbin and
        Koopman, 2002), so draws are further columns of the same recursion.
        """
        first, transposed, noise = self.dynamics
        missing, known = np.isnan(blocks), np.nan_to_num(blocks)
        forecasts = np.where(starts[:, None], 0, np.roll(known, 1, axis=0) @ transposed)
        drive = np.concatenate([(forecasts - known)[:, :, None], shocks], axis=2)
        for chosen, covariance in ((starts, first), (~starts, noise)) if shocks.size else ():
            drive[chosen, :, 1:] = np.linalg.cholesky(covariance) @ shocks[chosen]
        states, spreads = np.zeros(drive.shape), np.zeros(blocks.shape)
        size = max(CHUNK_CELLS // first.size, 4 * MARGIN)
        silent = missing.reshape(len(blocks), -1, self.width).all(axis=1)
        for start in range(0, len(blocks), size):
            # A chunk takes in the far edges of the outages that cross its ends.
            before = outage_so_far(silent[max(start - size, 0) : start]) + MARGIN
            after = outage_so_far(silent[start + size : start + 2 * size][::-1]) + MARGIN
            near = slice(max(start - before, 0), start + size + after)
            found = self._recursion(drive[near], missing[near], starts[near], past_only, variances)
            own = slice(start - near.start, start - near.start + size)
            states[start : start + size], spreads[start : start + size] = (x[own] for x in found)
        return Posterior(known + states[:, :, 0], spreads.clip(0), states[:, :, 1:])

    def _recursion(
        self,
        drive: np.ndarray,
        missing: np.ndarray,
        starts: np.ndarray,
        past_only: bool,
        variances: bool,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The filter, then the smoother in Bryson and Frazier's form, which inverts nothing."""
        first, transposed, noise = self.dynamics
        states, spreads = np.zeros(drive.shape), np.zeros(missing.shape)
        orders, counts = missing.argsort(axis=1, kind="stable"), (~missing).sum(axis=1)
        nothing = np.zeros(0, int), np.zeros((0, drive.shape[2])), np.zeros((0, 0))
        (gaps, state, covariance), steps = nothing, []
        for k, (order, count) in enumerate(zip(orders, counts, strict=True)):
            if starts[k]:
                gaps, state, covariance = nothing
            if count == len(order) and not len(gaps):
                continue
            # From here on, a block's readings come first and its gaps last.
            links = transposed[gaps].take(order, axis=1).T
            prior = (first if starts[k] else noise).take(order, axis=0).take(order, axis=1)
            prior += links @ covariance @ links.T
            forecast, gaps = drive[k, order] + links @ state, order[count:]
            known = np.concatenate([prior[:count, count:], -forecast[:count], links[:count]], 1)
            whitened, split = _whitened(prior[:count, :count], known), len(gaps) + drive.shape[2]
            gains, innovations = whitened[:, : len(gaps)], whitened[:, len(gaps) : split]
            state = forecast[count:] + gains.T @ innovations
            covariance = prior[count:, count:] - gains.T @ gains
            covariance = (
                covariance + covariance.T
            ) / 2  # or rounding would grow from block to block
            if past_only:
                # Readings are whitened in time order, so later ones can just be left out.
                gains = gains * (order[:count, None] // self.width <= gaps // self.width)
                states[k, gaps] = forecast[count:] + gains.T @ innovations
                spreads[k, gaps] = prior.diagonal()[count:] - (gains**2).sum(axis=0)
            else:
                states[k, gaps] = state
                loadings = whitened[:, split:].copy()
                passed = links[count:] - gains.T @ loadings
                steps.append((k, gaps, covariance, passed, loadings, loadings.T @ innovations))
        score, information = nothing[1:]
        for k, gaps, covariance, passed, loadings, evidence in reversed(steps):
            if len(score) != len(gaps):  # the end of a chain
                score = np.zeros((len(gaps), drive.shape[2]))
                information = np.zeros(covariance.shape)
            states[k, gaps] += covariance @ score
            score = evidence + passed.T @ score
            if variances:
                explained = (covariance @ information * covariance).sum(axis=1)
                spreads[k, gaps] = covariance.diagonal() - explained
                information = loadings.T @ loadings + passed.T @ information @ passed
        return states, spreads


def _whitened(covariance: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """inv(L) columns, where L L' is the covariance. SciPy's wrappers take longer than this."""
    if not len(columns):
        return columns
    factor, failed = lapack.dpotrf(covariance, lower=True, clean=False)
    if failed:
        raise np.linalg.LinAlgError("The covariance of a block is not positive definite.")
    return blas.dtrsm(1.0, factor, columns.T, side=True, lower=True, trans_a=True).T
