"""From MultiVI's profiles to the probability of a peak, or the log1p of a count.

MultiVI's own output leaves out the cell's depth, which it can infer only from the missing
modality. Here the depth is predicted from the source, and the profile counts as far as
held-out cells allow:

    rate = depth * scale * (profile / mean profile) ** exponent
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from sklearn.linear_model import RidgeCV

from mcr_core import stored
from mcr_singlecell.auto.target import shrunk_rates
from mcr_singlecell.data.scales import scored

EXPONENTS = (0, 0.125, 0.25, 0.5, 0.75, 1, 1.25, 1.5)
MIN_HELD_OUT, ROUNDS = 10, 6


@stored("singlecell-depth")
@dataclass(frozen=True)
class Depth:
    """A log-linear model of a cell's total in the target, relative to the mean total."""

    slopes: np.ndarray
    intercept: float
    limits: tuple[float, float]

    @classmethod
    def fit(cls, inputs: np.ndarray, totals: np.ndarray) -> "Depth":
        logs, spread = np.log(totals / totals.mean()), inputs.std(axis=0) + 1e-9
        ridge = RidgeCV(np.logspace(-1, 5, 13)).fit(inputs / spread, logs)
        return cls(ridge.coef_ / spread, float(ridge.intercept_), (logs.min(), logs.max()))

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return np.exp((inputs @ self.slopes + self.intercept).clip(*self.limits))


@stored("singlecell-calibration", renamed={"trust": "exponent"})
@dataclass(frozen=True)
class Calibration:
    peaks: bool
    mean_profile: np.ndarray
    scale: np.ndarray
    exponent: float

    @classmethod
    def fit(
        cls,
        counts: sparse.csr_array,
        kind: str,
        profiles: np.ndarray,
        depths: np.ndarray,
        held_out: np.ndarray,
    ) -> tuple["Calibration", np.ndarray]:
        """From all paired cells' `counts`. The other arguments cover the first of those cells.

        Also returns the held-out cells' fills, with scales from the other cells alone.
        """
        peaks, values = kind == "atac", scored(counts, kind)
        judged = np.flatnonzero(held_out if held_out.sum() >= MIN_HELD_OUT else held_out | True)
        truth, mean_profile = values[judged].toarray(), profiles.mean(axis=0).clip(1e-30)

        def matched(exponent: float, rows: np.ndarray) -> Calibration:
            """Scale each feature until its mean prediction is its mean in these cells."""
            wanted = values[rows].sum(axis=0) / len(rows)
            wanted = (shrunk_rates(wanted, len(rows)) if peaks else wanted).astype(np.float32)
            fit = cls(peaks, mean_profile, np.ones_like(wanted), exponent)
            rates, scale = fit._rates(profiles, depths, slice(None)), fit._unlink(wanted)
            for _ in range(ROUNDS):
                reached = fit._unlink(fit._link(rates * scale).mean(axis=0))
                scale = scale * fit._unlink(wanted) / reached.clip(1e-30)
            return replace(fit, scale=scale)

        everyone = np.arange(counts.shape[0])
        others = np.setdiff1d(everyone, judged) if len(judged) < len(profiles) else everyone
        fits = [matched(exponent, others) for exponent in EXPONENTS]
        guesses = (fit(profiles[judged], depths[judged]) for fit in fits)
        best = fits[np.argmin([np.square(guess - truth).sum(dtype=float) for guess in guesses])]
        return matched(best.exponent, everyone), best(profiles[held_out], depths[held_out])

    def __call__(
        self, profiles: np.ndarray, depths: np.ndarray, features: np.ndarray | slice = slice(None)
    ) -> np.ndarray:
        return self._link(self._rates(profiles, depths, features))

    def _rates(
        self, profiles: np.ndarray, depths: np.ndarray, features: np.ndarray | slice
    ) -> np.ndarray:
        relative = profiles[:, features] / self.mean_profile[features]
        relative **= np.float32(self.exponent)
        return relative * self.scale[features] * depths[:, None].astype(np.float32)

    def _link(self, rates: np.ndarray) -> np.ndarray:
        return -np.expm1(-rates) if self.peaks else np.log1p(rates)

    def _unlink(self, values: np.ndarray) -> np.ndarray:
        return -np.log1p(-values.clip(max=0.9999)) if self.peaks else np.expm1(values)
