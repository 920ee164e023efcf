"""Estimate by EM the covariance of a window, which is two consecutive blocks of all channels.

A sample covariance has too many entries for the windows at hand. So it is shrunk towards a target:
a linear model of coregionalisation (Journel and Huijbregts, 1978). That is the sum over k of the
Kronecker products of K[k] and B[k], where each K is a fixed kernel in time, and each B a covariance
of the channels.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from mcr_sensor.temporal.state_space import StateSpace

#: It is added to variances, so that every covariance can be factorised.
JITTER = 1e-6
#: The blocks are cut into this many parts, for incremental EM and for cross-fitting.
N_PARTS = 4
#: Without a cycle to keep in step with, this many windows start in each block.
WINDOWS_PER_BLOCK = 4


def kernels(length: int, periods: Sequence[float], *, n_phases: int = 6) -> np.ndarray:
    """The kernels for blocks of `length` rows, as (terms, 2 * length, 2 * length).

    They stand for noise, rough and smooth variation, a trend, and cycles that change their shape.
    If a block is a whole number of cycles, variance may also differ between `n_phases` of a cycle.
    """
    rows = np.arange(2 * length)
    lags = np.abs(rows[:, None] - rows)

    def rough(scale: float) -> np.ndarray:
        return np.exp(-lags / scale)

    def smooth(scale: float) -> np.ndarray:
        """Matérn's kernel of order 5/2."""
        return (1 + lags / scale + (lags / scale) ** 2 / 3) * np.exp(-lags / scale)

    def cyclic(period: float, sharpness: float, cycles: float) -> np.ndarray:
        """A periodic kernel that fades over so many cycles."""
        return np.exp(-sharpness * np.sin(np.pi * lags / period) ** 2 - lags / period / cycles)

    def around(period: float, phase: int, width: float) -> np.ndarray:
        """It confines another kernel to the rows within `width` phases of this one."""
        away = np.abs((n_phases * rows / period - phase + n_phases / 2) % n_phases - n_phases / 2)
        taper = np.cos(np.pi / 2 * (away / width).clip(max=1))
        return np.outer(taper, taper)

    terms = [lags == 0, rough(3), rough(20), smooth(1), smooth(4), smooth(100)]
    for period in periods:
        if period > length:
            continue
        terms += [cyclic(period, 200, 8), cyclic(period, 8, 8), cyclic(period, 2, 2)]
        if length % period == 0:
            for phase in range(n_phases):
                terms.append(around(period, phase, 1) * rough(1.5))
                terms.append(around(period, phase, 1) * cyclic(period, 6, 2))
                terms.append(around(period, phase, 1.5) * np.exp(-2 * lags / period))
    return np.array(terms, float)


@dataclass(frozen=True)
class Coregionalisation:
    """The target. Its kernels are fixed, and its coefficients are fitted."""

    kernels: np.ndarray  #: (terms, rows, rows)
    coefficients: np.ndarray  #: (terms, channels, channels)

    @classmethod
    def start(cls, kernels: np.ndarray, values: np.ndarray) -> "Coregionalisation":
        """A first guess, from values (rows, channels) with gaps.

        The kernels share a crude covariance of the channels equally, except that a rough kernel
        gets no more than the changes between a channel's readings allow.
        """
        scaled = np.nan_to_num(values) / np.sqrt((~np.isnan(values)).sum(axis=0).clip(1))
        shared = scaled.T @ scaled
        shared = 0.9 * shared + 0.1 * np.diag(shared.diagonal() + JITTER)

        # Roughness is the semivariance at a lag of one, as a share of the variance.
        changes = [np.diff(column[~np.isnan(column)]) for column in values.T]
        semivariances = [(steps @ steps + JITTER) / (2 * len(steps) + JITTER) for steps in changes]
        channel_roughness = semivariances / shared.diagonal()
        at_lag_one = kernels.diagonal(1, 1, 2).mean(axis=1)
        kernel_roughness = 1 - at_lag_one / kernels.diagonal(0, 1, 2).mean(axis=1)
        roots = np.sqrt(channel_roughness / kernel_roughness.clip(JITTER)[:, None]).clip(max=1)
        return cls(kernels, shared * roots[:, None] * roots[:, :, None] / kernels[:, 0, 0].sum())

    def covariance(self) -> np.ndarray:
        """Of a window's cells, row by row."""
        terms = np.tensordot(self.kernels, self.coefficients, (0, 0)).transpose(0, 2, 1, 3)
        size = terms.shape[0] * terms.shape[1]
        return terms.reshape(size, size) + JITTER * np.eye(size)

    def updated(self, sample: np.ndarray) -> "Coregionalisation":
        """One MM step, which raises the likelihood of a sample covariance (Zhou et al., 2019)."""
        precision = np.linalg.inv(self.covariance())
        expected = self._traces(precision)
        found = self._traces(precision @ sample @ precision)
        root = _power(expected, 0.5)
        product = root @ self.coefficients @ found @ self.coefficients @ root
        factors = _power(expected, -0.5) @ _power(product, 0.25)
        return Coregionalisation(self.kernels, factors @ factors.mT)

    def extrapolated(
        self, before: "Coregionalisation", share: float, *, max_ratio: float = 2
    ) -> "Coregionalisation":
        """Go further by this share of the step from `before`.

        The step is measured in ratios of variances, so that they stay positive.
        """
        old = before.coefficients + JITTER**1.5 * np.eye(self.coefficients.shape[1])
        inverse_root = _power(old, -0.5)
        ratios, axes = np.linalg.eigh(inverse_root @ self.coefficients @ inverse_root)
        ratios = ratios.clip(0) * ratios.clip(1 / max_ratio, max_ratio) ** share
        factors = _power(old, 0.5) @ axes * np.sqrt(ratios)[:, None]
        return Coregionalisation(self.kernels, factors @ factors.mT)

    def _traces(self, matrix: np.ndarray) -> np.ndarray:
        """For each term and pair of channels, the matrix summed over time against the kernel."""
        n_rows = self.kernels.shape[1]
        n_channels = self.coefficients.shape[1]
        cells = matrix.reshape(n_rows, n_channels, n_rows, n_channels)
        return np.tensordot(self.kernels, cells, ([1, 2], [0, 2]))


@dataclass(frozen=True)
class CovarianceEstimate:
    """The state of EM.

    Attributes
    ----------
    target : Coregionalisation
    model : StateSpace
        The present estimate.
    strength : float
        The number of windows that the target is worth.
    sums : array of shape (parts, cells, cells)
        For each part of the blocks, the sum of the expected outer products of its windows.
    counts : array of shape (parts,)
        The number of those windows.
    """

    target: Coregionalisation
    model: StateSpace
    strength: float
    sums: np.ndarray
    counts: np.ndarray

    @classmethod
    def start(
        cls, kernels: np.ndarray, values: np.ndarray, *, windows_per_cell: float = 1.5
    ) -> "CovarianceEstimate":
        """The target starts as being worth so many windows for each cell of one."""
        target = Coregionalisation.start(kernels, values)
        prior = target.covariance()
        return cls(
            target=target,
            model=StateSpace(prior, values.shape[1]),
            strength=windows_per_cell * len(prior),
            sums=np.zeros((N_PARTS, *prior.shape)),
            counts=np.zeros(N_PARTS),
        )

    def improved(
        self,
        blocks: np.ndarray,
        starts: np.ndarray,
        periodic: bool,
        n_sweeps: int,
        rng: np.random.Generator,
        *,
        weakening: float = 4,
        max_weakenings: int = 4,
        min_gain: float = 0.01,
    ) -> "CovarianceEstimate":
        """The estimate after some sweeps of incremental EM (Neal and Hinton, 1998).

        The model is updated after each part of the blocks. All sweeps but the last move the target
        alone. If a target that is `weakening` times weaker then lowers the held-out deviance by
        `min_gain`, as when one channel follows another with a delay, EM goes on with that.

        `blocks` and `starts` are as for `StateSpace.condition`. `periodic` says whether a block is
        a whole number of cycles.
        """
        ends = np.linspace(0, len(blocks), N_PARTS + 1).astype(int)
        estimate = self
        for sweep in range(n_sweeps + max_weakenings):
            is_early = sweep < n_sweeps - 1
            for part, (first, last) in enumerate(pairwise(ends)):
                part_blocks = blocks[first : last + 1]
                part_starts = np.r_[True, starts[first + 1 : last + 1]]
                estimate = estimate._step(part, part_blocks, part_starts, periodic, is_early, rng)
            if not is_early:
                weaker = replace(estimate, strength=estimate.strength / weakening)
                if not weaker._deviance() < estimate._deviance() - min_gain:
                    break
                estimate = replace(weaker, model=weaker.shrunk())
        return estimate

    def shrunk(self, without: int | None = None) -> StateSpace:
        """The sample covariance, shrunk towards the target. One part may be left out.

        Both blocks are then given the same covariance, which makes the chain stationary.
        """
        prior = self.target.covariance()
        kept = np.arange(N_PARTS) != without
        mixed = self.sums[kept].sum(axis=0) + self.strength * prior
        mixed = mixed / (self.counts[kept].sum() + self.strength) + JITTER * np.eye(len(prior))

        half = len(prior) // 2
        of_blocks = np.array([mixed[:half, :half], mixed[half:, half:]])
        shared = of_blocks.mean(axis=0)
        first, second = np.linalg.cholesky(shared) @ np.linalg.inv(np.linalg.cholesky(of_blocks))
        cross = first @ mixed[:half, half:] @ second.T
        return StateSpace(np.block([[shared, cross], [cross.T, shared]]), self.model.width)

    def _step(
        self,
        part: int,
        blocks: np.ndarray,
        starts: np.ndarray,
        periodic: bool,
        is_early: bool,
        rng: np.random.Generator,
        *,
        n_updates: int = 2,
        min_windows: int = 30,
    ) -> "CovarianceEstimate":
        """One step of EM on one part. An early one uses that alone, if it has `min_windows`."""
        windows = _windows(blocks, starts, self.model.width, periodic)
        if not len(windows):
            return self
        worth = 1 if periodic else WINDOWS_PER_BLOCK**-0.5  # Windows that overlap count for less.
        sums = self.sums.copy()
        counts = self.counts.copy()
        sums[part] = worth * _expected_products(self.model, blocks, starts, windows, rng)
        counts[part] = worth * len(windows)

        used = [part] if is_early and counts[part] >= min_windows else list(range(N_PARTS))
        sample = sums[used].sum(axis=0) / counts[used].sum()
        target = self.target
        for _ in range(n_updates):
            target = target.updated(sample)
        # The more is missing, the slower EM moves, so its early steps are then made longer.
        lengthening = min(2 * np.isnan(blocks).mean(), 1) if is_early else 0.0
        target = target.extrapolated(self.target, lengthening)

        moved = replace(self, target=target, sums=sums, counts=counts)
        model = StateSpace(target.covariance(), self.model.width) if is_early else moved.shrunk()
        return replace(moved, model=model)

    def _deviance(self) -> float:
        """Per cell of the largest part, under the model of the other parts."""
        part = int(self.counts.argmax())
        covariance = self.shrunk(without=part).covariance
        misfit = np.linalg.solve(covariance, self.sums[part]).trace() / max(self.counts[part], 1e-9)
        return (misfit + np.linalg.slogdet(covariance).logabsdet) / len(covariance)


def _windows(blocks: np.ndarray, starts: np.ndarray, width: int, periodic: bool) -> np.ndarray:
    """The flat positions (windows, cells) of each window that has a reading and is in one chain."""
    size = blocks.shape[1]
    stride = size if periodic else width * math.ceil(size / width / WINDOWS_PER_BLOCK)
    cells = np.arange(0, blocks.size - 2 * size + 1, stride)[:, None] + np.arange(2 * size)
    first_chain, last_chain = np.cumsum(starts)[cells[:, [0, -1]] // size].T
    has_reading = ~np.isnan(blocks.ravel()[cells]).all(axis=1)
    return cells[(first_chain == last_chain) & has_reading]


def _expected_products(
    model: StateSpace,
    blocks: np.ndarray,
    starts: np.ndarray,
    windows: np.ndarray,
    rng: np.random.Generator,
    *,
    n_draws: int = 4,
) -> np.ndarray:
    """The E step: the products of the windows' means, plus those of a few draws of their errors."""
    shocks = rng.standard_normal((*blocks.shape, n_draws))
    means, _, errors = model.condition(blocks, starts, shocks, variances=False)
    sample = np.vstack([means.ravel(), errors.reshape(-1, n_draws).T / n_draws**0.5])[:, windows]
    n_known = (~np.isnan(blocks.ravel()[windows])).sum(axis=1)
    sample[0] *= np.sqrt(_robust_weights(sample[0], n_known, model))[:, None]
    sample = sample.reshape(-1, windows.shape[1])
    return sample.T @ sample


def _robust_weights(
    means: np.ndarray, n_known: np.ndarray, model: StateSpace, *, degrees_of_freedom: float = 8
) -> np.ndarray:
    """The windows' weights under Student's t distribution, so that a few wild ones do not rule."""
    distances = (means * np.linalg.solve(model.covariance, means.T).T).sum(axis=1)
    per_reading = distances.sum() / n_known.sum() + 1e-300
    return (degrees_of_freedom + n_known) / (degrees_of_freedom + distances / per_reading)


def _power(matrices: np.ndarray, exponent: float) -> np.ndarray:
    """A power of each symmetric matrix. Eigenvalues that rounding made negative are raised."""
    spectrum, axes = np.linalg.eigh(matrices)
    floor = 1e-18 * spectrum[..., -1:].clip(1e-100)
    return (axes * np.maximum(spectrum, floor)[..., None, :] ** exponent) @ axes.mT
