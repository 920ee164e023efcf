"""Estimate the covariance of a window of all channels, by EM.

A sample covariance has too many entries for the windows at hand. So it is shrunk towards a linear
model of coregionalisation, the sum over k of K[k] (x) B[k]: a few fixed kernels in time, each with
its own covariance of the channels.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np

from mcr_sensor.temporal.state_space import StateSpace

FREEDOM, MAX_RATIO = 8, 2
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
            taper = np.cos(np.pi / 2 * away.clip(max=1))
            found += [
                np.outer(taper, taper) * k for k in (np.exp(-lags / 1.5), cyclic(period, 6, 2))
            ]
    return np.array(found, float)


@dataclass(frozen=True)
class Coregionalisation:
    kernels: np.ndarray  #: (terms, rows, rows)
    coefficients: np.ndarray  #: (terms, channels, channels)

    @classmethod
    def start(cls, kernels: np.ndarray, values: np.ndarray) -> "Coregionalisation":
        """Every kernel gets an equal share of a rough covariance of the channels."""
        scaled = np.nan_to_num(values) / np.sqrt((~np.isnan(values)).sum(axis=0).clip(1))
        rough = scaled.T @ scaled
        shared = 0.9 * rough + 0.1 * np.diag(rough.diagonal() + JITTER)
        return cls(kernels, np.tile(shared / kernels[:, 0, 0].sum(), (len(kernels), 1, 1)))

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
    parts: Sequence[tuple[np.ndarray, float]] = ()  #: of the blocks: sums of products, and windows

    @classmethod
    def start(cls, kernels: np.ndarray, values: np.ndarray) -> "Estimate":
        target = Coregionalisation.start(kernels, values)
        return cls(target, StateSpace(target.covariance(), values.shape[1]))

    def improved(
        self,
        blocks: np.ndarray,
        starts: np.ndarray,
        periodic: bool,
        sweeps: int,
        rng: np.random.Generator,
    ) -> "Estimate":
        """After so many sweeps of incremental EM (Neal and Hinton, 1998), which updates the model
        after each part of the blocks. All but the last sweep move the target alone, in steps that
        are the longer the more is missing, since that is what slows EM.
        """
        target, model, width = self.target, self.model, self.model.width
        ends = np.linspace(0, len(blocks), FOLDS + 1).astype(int)
        parts = [slice(start, stop + 1) for start, stop in pairwise(ends)]
        windows = [_windows(blocks[part], starts[part], width, periodic) for part in parts]
        sums, counts = np.zeros((FOLDS, *model.covariance.shape)), np.zeros(FOLDS)
        worth = 1 if periodic else SHIFTS**-0.5  # windows that overlap count for less
        for sweep, k in product(range(sweeps), np.flatnonzero(list(map(len, windows)))):
            own, first = blocks[parts[k]], np.r_[True, starts[parts[k]][1:]]
            shocks = rng.standard_normal((*own.shape, DRAWS))
            means, _, errors = model.condition(own, first, shocks, variances=False)
            # The expected products are those of the means plus those of the errors.
            paths = np.vstack([means.ravel(), errors.reshape(-1, DRAWS).T / np.sqrt(DRAWS)])
            sample = paths[:, windows[k]]
            sample[0] *= _robust_factors(sample[0], ~np.isnan(own.ravel()[windows[k]]), model)
            sample = sample.reshape(-1, sample.shape[2])
            sums[k], counts[k] = sample.T @ sample, len(windows[k])
            early, before = sweep < sweeps - 1, target
            used = [k] if early and counts[k] >= MIN_WINDOWS else slice(None)
            for _ in range(UPDATES):
                target = target.updated(sums[used].sum(axis=0) / counts[used].sum())
            target = target.extrapolated(before, early * min(2 * np.isnan(own).mean(), 1))
            prior = target.covariance()
            mixed = (
                prior if early else _shrunk(worth * sums.sum(axis=0), worth * counts.sum(), prior)
            )
            model = StateSpace(mixed, width)
        return Estimate(target, model, list(zip(worth * sums, worth * counts, strict=True)))

    def without(self, part: int) -> StateSpace:
        """The model without the sample of one part of the blocks."""
        sums, counts = zip(*(each for k, each in enumerate(self.parts) if k != part), strict=True)
        return StateSpace(
            _shrunk(sum(sums), sum(counts), self.target.covariance()), self.model.width
        )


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


def _shrunk(sums: np.ndarray, count: float, prior: np.ndarray) -> np.ndarray:
    """Both blocks then get the same covariance, which makes the chain stationary."""
    strength, half = PRIOR_WINDOWS * len(prior), len(prior) // 2
    mixed = (sums + strength * prior) / (count + strength)
    mixed += JITTER * np.eye(len(prior))
    own = np.array([mixed[:half, :half], mixed[half:, half:]])
    shared = own.mean(axis=0)
    first, second = _power(shared, 0.5) @ _power(own, -0.5)
    cross = first @ mixed[:half, half:] @ second.T
    return np.block([[shared, cross], [cross.T, shared]])


def _power(matrices: np.ndarray, exponent: float) -> np.ndarray:
    spectrum, axes = np.linalg.eigh(matrices)
    floor = 1e-18 * spectrum[..., -1:].clip(1e-100)
    return (axes * np.maximum(spectrum, floor)[..., None, :] ** exponent) @ axes.mT
