"""Estimate the covariance of a window of all channels, by EM.

A sample covariance has too many entries for the windows at hand. So it is shrunk towards a linear
model of coregionalisation, the sum over k of K[k] (x) B[k]: a few fixed kernels in time, each with
its own covariance of the channels.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from mcr_sensor.temporal.state_space import StateSpace

FREEDOM, MAX_RATIO = 8, 2
WEAKENING, MAX_WEAKENINGS, MIN_GAIN = 4, 4, 0.01
JITTER, PRIOR_WINDOWS = 1e-6, 1.5  # the windows that the model is worth, for each cell of one
PHASES, SHIFTS, DRAWS, UPDATES, FOLDS, MIN_WINDOWS = 6, 4, 4, 2, 4, 30


def kernels(length: int, periods: Sequence[float]) -> np.ndarray:
    """Over two blocks: noise, rough and smooth variation, a trend, and cycles that change shape.

    If a block is a whole number of cycles, variance may also depend on the phase.
    """
    rows = np.arange(2 * length)
    lags = np.abs(rows[:, None] - rows)

    def smooth(scale: float) -> np.ndarray:
        return (1 + lags / scale + (lags / scale) ** 2 / 3) * np.exp(-lags / scale)

    def cyclic(period: float, sharpness: float, cycles: float) -> np.ndarray:
        return np.exp(-sharpness * np.sin(np.pi * lags / period) ** 2 - lags / period / cycles)

    found = [lags == 0, np.exp(-lags / 3), np.exp(-lags / 20), smooth(1), smooth(4), smooth(100)]
    for period in (period for period in periods if period <= length):
        found += [cyclic(period, 200, 8), cyclic(period, 8, 8), cyclic(period, 2, 2)]
        for phase in range(PHASES if length % period == 0 else 0):
            away = np.abs((PHASES * rows / period - phase + PHASES / 2) % PHASES - PHASES / 2)
            narrow, broad = (np.cos(np.pi / 2 * (away / width).clip(max=1)) for width in (1, 1.5))
            found.append(np.outer(narrow, narrow) * np.exp(-lags / 1.5))
            found.append(np.outer(narrow, narrow) * cyclic(period, 6, 2))
            found.append(np.outer(broad, broad) * np.exp(-2 * lags / period))
    return np.array(found, float)


@dataclass(frozen=True)
class Coregionalisation:
    kernels: np.ndarray  #: (terms, rows, rows)
    coefficients: np.ndarray  #: (terms, channels, channels)

    @classmethod
    def start(cls, kernels: np.ndarray, values: np.ndarray) -> "Coregionalisation":
        """Kernels share a rough covariance of the channels equally, except that a rough kernel
        gets no more than the changes between a channel's readings allow.
        """
        scaled = np.nan_to_num(values) / np.sqrt((~np.isnan(values)).sum(axis=0).clip(1))
        shared = scaled.T @ scaled
        shared = 0.9 * shared + 0.1 * np.diag(shared.diagonal() + JITTER)
        changes = [np.diff(column[~np.isnan(column)]) for column in values.T]
        roughness = [(each @ each + JITTER) / (2 * len(each) + JITTER) for each in changes]
        own = 1 - kernels.diagonal(1, 1, 2).mean(axis=1) / kernels.diagonal(0, 1, 2).mean(axis=1)
        roots = np.sqrt(roughness / shared.diagonal() / own.clip(JITTER)[:, None]).clip(max=1)
        return cls(kernels, shared * roots[:, None] * roots[:, :, None] / kernels[:, 0, 0].sum())

    def covariance(self) -> np.ndarray:
        terms = np.tensordot(self.kernels, self.coefficients, (0, 0)).transpose(0, 2, 1, 3)
        size = terms.shape[0] * terms.shape[1]
        return terms.reshape(size, size) + JITTER * np.eye(size)

    def updated(self, sample: np.ndarray) -> "Coregionalisation":
        """A step that raises the likelihood of a sample covariance (Zhou et al., 2019)."""
        precision = np.linalg.inv(self.covariance())
        shape, old = (self.kernels.shape[1], self.coefficients.shape[1]) * 2, self.coefficients
        expected, found = (
            np.tensordot(self.kernels, matrix.reshape(shape), ([1, 2], [0, 2]))
            for matrix in (precision, precision @ sample @ precision)
        )
        root, inverse = _power(expected, 0.5), _power(expected, -0.5)
        factors = inverse @ _power(root @ old @ found @ old @ root, 0.25)
        return Coregionalisation(self.kernels, factors @ factors.mT)

    def extrapolated(self, before: "Coregionalisation", share: float) -> "Coregionalisation":
        """Go on from `before` by this share of the step, in ratios, so variances stay positive."""
        old = before.coefficients + JITTER**1.5 * np.eye(self.coefficients.shape[1])
        inverse = _power(old, -0.5)
        ratios, axes = np.linalg.eigh(inverse @ self.coefficients @ inverse)
        ratios = ratios.clip(0) * ratios.clip(1 / MAX_RATIO, MAX_RATIO) ** share
        factors = _power(old, 0.5) @ axes * np.sqrt(ratios)[:, None]
        return Coregionalisation(self.kernels, factors @ factors.mT)


@dataclass(frozen=True)
class Estimate:
    target: Coregionalisation
    model: StateSpace
    strength: float  #: the windows that the target is worth
    sums: np.ndarray  #: for each part of the blocks, the expected products of its windows
    counts: np.ndarray

    @classmethod
    def start(cls, kernels: np.ndarray, values: np.ndarray) -> "Estimate":
        prior = (target := Coregionalisation.start(kernels, values)).covariance()
        model, sums = StateSpace(prior, values.shape[1]), np.zeros((FOLDS, *prior.shape))
        return cls(target, model, PRIOR_WINDOWS * len(prior), sums, np.zeros(FOLDS))

    def improved(
        self,
        blocks: np.ndarray,
        starts: np.ndarray,
        periodic: bool,
        sweeps: int,
        rng: np.random.Generator,
    ) -> "Estimate":
        """After so many sweeps of incremental EM (Neal and Hinton, 1998), which updates the model
        after each part of the blocks. All but the last sweep move the target alone.

        If a weaker target then explains held-out parts better, as when one channel follows another
        with a delay, it is weakened and EM goes on.
        """
        ends = np.linspace(0, len(blocks), FOLDS + 1).astype(int)
        parts = [(blocks[a : b + 1], np.r_[True, starts[a + 1 : b + 1]]) for a, b in pairwise(ends)]
        estimate = self
        for sweep in range(sweeps + MAX_WEAKENINGS):
            for k, (own, first) in enumerate(parts):
                estimate = estimate._step(k, own, first, periodic, sweep < sweeps - 1, rng)
            if sweep >= sweeps - 1:
                weaker = replace(estimate, strength=estimate.strength / WEAKENING)
                if not weaker._deviance() < estimate._deviance() - MIN_GAIN:
                    break
                estimate = replace(weaker, model=weaker.without(None))
        return estimate

    def without(self, part: int | None) -> StateSpace:
        """The target shrunk with the sample of all parts but one.

        Both blocks then get the same covariance, which makes the chain stationary.
        """
        prior, kept = self.target.covariance(), np.arange(FOLDS) != part
        mixed = self.sums[kept].sum(axis=0) + self.strength * prior
        mixed = mixed / (self.counts[kept].sum() + self.strength) + JITTER * np.eye(len(prior))
        half = len(prior) // 2
        own = np.array([mixed[:half, :half], mixed[half:, half:]])
        shared = own.mean(axis=0)
        first, second = np.linalg.cholesky(shared) @ np.linalg.inv(np.linalg.cholesky(own))
        cross = first @ mixed[:half, half:] @ second.T
        return StateSpace(np.block([[shared, cross], [cross.T, shared]]), self.model.width)

    def _step(
        self,
        part: int,
        blocks: np.ndarray,
        starts: np.ndarray,
        periodic: bool,
        early: bool,
        rng: np.random.Generator,
    ) -> "Estimate":
        model, target, sums, counts = self.model, self.target, self.sums.copy(), self.counts.copy()
        if not len(windows := _windows(blocks, starts, model.width, periodic)):
            return self
        shocks = rng.standard_normal((*blocks.shape, DRAWS))
        means, _, errors = model.condition(blocks, starts, shocks, variances=False)
        # The expected products are those of the means plus those of the errors.
        sample = np.vstack([means.ravel(), errors.reshape(-1, DRAWS).T / DRAWS**0.5])[:, windows]
        sample[0] *= _robust_factors(sample[0], ~np.isnan(blocks.ravel()[windows]), model)
        sample = sample.reshape(-1, windows.shape[1])
        worth = 1 if periodic else SHIFTS**-0.5  # windows that overlap count for less
        sums[part], counts[part] = worth * (sample.T @ sample), worth * len(windows)
        used = [part] if early and counts[part] >= MIN_WINDOWS else list(range(FOLDS))
        for _ in range(UPDATES):
            target = target.updated(sums[used].sum(axis=0) / counts[used].sum())
        # EM is the slower the more is missing, so early steps are then made longer.
        target = target.extrapolated(self.target, early * min(2 * np.isnan(blocks).mean(), 1))
        moved = replace(self, target=target, sums=sums, counts=counts)
        model = StateSpace(target.covariance(), model.width) if early else moved.without(None)
        return replace(moved, model=model)

    def _deviance(self) -> float:
        """For each cell of the largest part, under the model of the others."""
        covariance = self.without(part := int(self.counts.argmax())).covariance
        spread = np.linalg.solve(covariance, self.sums[part]).trace() / max(self.counts[part], 1e-9)
        return (spread + np.linalg.slogdet(covariance).logabsdet) / len(covariance)


def _windows(blocks: np.ndarray, starts: np.ndarray, width: int, periodic: bool) -> np.ndarray:
    """The flat cells of each window that has a reading.

    Without a cycle to keep in step with, windows start between blocks too.
    """
    size = blocks.shape[1]
    stride = size if periodic else width * -(-size // width // SHIFTS)
    cells = np.arange(0, blocks.size - 2 * size + 1, stride)[:, None] + np.arange(2 * size)
    chains = np.cumsum(starts)[cells[:, [0, -1]] // size]
    usable = (chains[:, 0] == chains[:, 1]) & ~np.isnan(blocks.ravel()[cells]).all(axis=1)
    return cells[usable]


def _robust_factors(means: np.ndarray, known: np.ndarray, model: StateSpace) -> np.ndarray:
    """The roots of the windows' weights under Student's t, so that a few wild ones do not rule."""
    distances = (means * np.linalg.solve(model.covariance, means.T).T).sum(axis=1)
    counts = known.sum(axis=1)
    usual = distances.sum() / counts.sum() + 1e-300
    return np.sqrt((FREEDOM + counts) / (FREEDOM + distances / usual))[:, None]


def _power(matrices: np.ndarray, exponent: float) -> np.ndarray:
    spectrum, axes = np.linalg.eigh(matrices)
    floor = 1e-18 * spectrum[..., -1:].clip(1e-100)
    return (axes * np.maximum(spectrum, floor)[..., None, :] ** exponent) @ axes.mT
