"""The Kalman filter and smoother of a Gaussian Markov chain whose states are blocks of rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from mcr_core import stored
from mcr_sensor.data.recording import outage_so_far

#: A long chain is smoothed in chunks, whose covariances have about this many entries in all.
CHUNK_CELLS = 8_000_000
#: A chunk is smoothed with this many more blocks on each side, so that the chunks join.
MARGIN_BLOCKS = 8


class Smoothed(NamedTuple):
    """The distribution of each cell, given the readings."""

    means: np.ndarray  #: a known cell has its reading
    variances: np.ndarray
    errors: np.ndarray  #: joint draws of the cells less their means, along one more axis


class _FilterStep(NamedTuple):
    """What the smoother needs of the filter's step at one block."""

    block: int
    gaps: np.ndarray
    covariance: np.ndarray  #: of the gaps, given the readings so far
    transition: np.ndarray  #: from the errors in the last block's gaps to those in these
    loadings: np.ndarray  #: of the whitened readings on the last block's gaps
    evidence: np.ndarray  #: what those readings say of those gaps


@stored("sensor-state-space")
@dataclass(frozen=True)
class StateSpace:
    """The chain x[k] = A x[k - 1] + noise, where x[k] is a block of rows, flattened row by row.

    Readings are exact, so only a block's gaps are uncertain, and only they are carried along.

    Parameters
    ----------
    covariance : array of shape (2 * cells, 2 * cells)
        Of two consecutive blocks. A and the noise follow from it.
    width : int
        The channels in a row.
    """

    covariance: np.ndarray
    width: int

    @cached_property
    def dynamics(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The covariance of a first block, A transposed, and the covariance of the noise."""
        size = len(self.covariance) // 2
        first = self.covariance[:size, :size]
        cross = self.covariance[:size, size:]
        second = self.covariance[size:, size:]
        transposed = np.linalg.solve(first, cross)
        return first.copy(), transposed, second - cross.T @ transposed

    def drifting(self, factor: float) -> "StateSpace":
        """A copy whose forecasts hold a new level, and do not return to the old mean.

        The variance of the level that both blocks share is added `factor` times more.
        """
        n_rows = len(self.covariance) // self.width
        cells = self.covariance.reshape(n_rows, self.width, n_rows, self.width)
        shared = cells[: n_rows // 2, :, n_rows // 2 :].mean(axis=(0, 2))
        spectrum, axes = np.linalg.eigh((shared + shared.T) / 2)
        level = np.tile(axes * spectrum.clip(0) @ axes.T, (n_rows, n_rows))
        return StateSpace(self.covariance + factor * level, self.width)

    def condition(
        self,
        blocks: np.ndarray,
        starts: np.ndarray,
        shocks: np.ndarray,
        past_only: bool = False,
        variances: bool = True,
    ) -> Smoothed:
        """The distribution of the gaps, given the readings.

        A path that the shocks drive, less its own estimate, is a draw of the errors (Durbin and
        Koopman, 2002). So draws are further columns of the same recursion.

        Parameters
        ----------
        blocks : array of shape (blocks, cells)
            NaN marks a gap.
        starts : array of bool, of shape (blocks,)
            Marks the blocks that begin a chain.
        shocks : array of shape (blocks, cells, draws)
            Standard normal noise.
        past_only : bool
            Condition each gap only on the readings up to its own row.
        variances : bool
            If False, the smoother saves time and leaves them at 0.
        """
        missing = np.isnan(blocks)
        known = np.nan_to_num(blocks)
        inputs = self._inputs(known, starts, shocks)
        states = np.zeros(inputs.shape)
        cell_variances = np.zeros(blocks.shape)

        size = max(CHUNK_CELLS // blocks.shape[1] ** 2, 4 * MARGIN_BLOCKS)
        is_silent = missing.reshape(len(blocks), -1, self.width).all(axis=1)
        for start in range(0, len(blocks), size):
            stop = start + size
            # A chunk takes in the far edges of the outages that cross its ends.
            before = outage_so_far(is_silent[max(start - size, 0) : start]) + MARGIN_BLOCKS
            after = outage_so_far(is_silent[stop : stop + size][::-1]) + MARGIN_BLOCKS
            near = slice(max(start - before, 0), stop + after)
            near_states, near_variances, steps = self._filter(
                inputs[near], missing[near], starts[near], past_only
            )
            _smooth(steps, near_states, near_variances if variances else None)
            inner = slice(start - near.start, stop - near.start)
            states[start:stop] = near_states[inner]
            cell_variances[start:stop] = near_variances[inner]
        return Smoothed(known + states[:, :, 0], cell_variances.clip(0), states[:, :, 1:])

    def _inputs(self, known: np.ndarray, starts: np.ndarray, shocks: np.ndarray) -> np.ndarray:
        """What drives the recursion, as (blocks, cells, 1 + draws).

        The first column is the forecast from the last block's readings, less this block's. The
        others are the noise of each draw.
        """
        first, transposed, noise = self.dynamics
        forecasts = np.where(starts[:, None], 0, np.roll(known, 1, axis=0) @ transposed)
        inputs = np.concatenate([(forecasts - known)[:, :, None], shocks], axis=2)
        if shocks.size:
            inputs[starts, :, 1:] = np.linalg.cholesky(first) @ shocks[starts]
            inputs[~starts, :, 1:] = np.linalg.cholesky(noise) @ shocks[~starts]
        return inputs

    def _filter(
        self, inputs: np.ndarray, missing: np.ndarray, starts: np.ndarray, past_only: bool
    ) -> tuple[np.ndarray, np.ndarray, list[_FilterStep]]:
        """The Kalman filter's states, and its steps for the smoother.

        If `past_only`, the states and their variances are final, and there are no steps.
        """
        first, transposed, noise = self.dynamics
        n_columns = inputs.shape[2]
        states = np.zeros(inputs.shape)
        variances = np.zeros(missing.shape)
        steps = []
        orders = missing.argsort(axis=1, kind="stable")
        counts = (~missing).sum(axis=1)
        no_gaps = np.zeros(0, int), np.zeros((0, n_columns)), np.zeros((0, 0))
        gaps, state, covariance = no_gaps
        for block, (order, n_known) in enumerate(zip(orders, counts, strict=True)):
            if starts[block]:
                gaps, state, covariance = no_gaps
            if n_known == len(order) and not len(gaps):
                continue

            # Predict. From here on, the block's readings come first and its gaps last.
            links = transposed[gaps].take(order, axis=1).T
            prior = (first if starts[block] else noise).take(order, axis=0).take(order, axis=1)
            prior += links @ covariance @ links.T
            forecast = inputs[block, order] + links @ state
            gaps = order[n_known:]

            # Update. One triangular solve whitens all that depends on the readings.
            stacked = [prior[:n_known, n_known:], -forecast[:n_known], links[:n_known]]
            whitened = _whitened(prior[:n_known, :n_known], np.concatenate(stacked, axis=1))
            gains = whitened[:, : len(gaps)]
            innovations = whitened[:, len(gaps) : len(gaps) + n_columns]
            state = forecast[n_known:] + gains.T @ innovations
            covariance = prior[n_known:, n_known:] - gains.T @ gains
            # Rounding would otherwise make it less symmetric from block to block.
            covariance = (covariance + covariance.T) / 2

            if past_only:
                # Readings are whitened in time order, so later ones can just be left out.
                gains = gains * (order[:n_known, None] // self.width <= gaps // self.width)
                states[block, gaps] = forecast[n_known:] + gains.T @ innovations
                variances[block, gaps] = prior.diagonal()[n_known:] - (gains**2).sum(axis=0)
            else:
                states[block, gaps] = state
                loadings = whitened[:, len(gaps) + n_columns :].copy()
                transition = links[n_known:] - gains.T @ loadings
                evidence = loadings.T @ innovations
                steps.append(_FilterStep(block, gaps, covariance, transition, loadings, evidence))
        return states, variances, steps


def _smooth(steps: list[_FilterStep], states: np.ndarray, variances: np.ndarray | None) -> None:
    """Update the filter's results in place, by the modified Bryson-Frazier smoother.

    That form inverts no matrix (Bierman, 1977).
    """
    n_columns = states.shape[2]
    score = np.zeros((0, n_columns))
    information = np.zeros((0, 0))
    for block, gaps, covariance, transition, loadings, evidence in reversed(steps):
        if len(score) != len(gaps):  # the end of a chain
            score = np.zeros((len(gaps), n_columns))
            information = np.zeros(covariance.shape)
        states[block, gaps] += covariance @ score
        score = evidence + transition.T @ score
        if variances is not None:
            explained = (covariance @ information * covariance).sum(axis=1)
            variances[block, gaps] = covariance.diagonal() - explained
            information = loadings.T @ loadings + transition.T @ information @ transition


def _whitened(covariance: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """inv(L) @ columns, where L L' is the covariance. SciPy's wrappers take longer than this."""
    if not len(columns):
        return columns
    factor, failed = lapack.dpotrf(covariance, lower=True, clean=False)
    if failed:
        raise np.linalg.LinAlgError("The covariance of a block is not positive definite.")
    return blas.dtrsm(1.0, factor, columns.T, side=True, lower=True, trans_a=True).T
