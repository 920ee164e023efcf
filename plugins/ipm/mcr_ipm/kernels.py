"""Maximum mean discrepancies (Gretton et al., 2012) with kernels exp(-|a - b|^2 / 2 h^2)."""

import math
from collections.abc import Sequence
from statistics import fmean

import torch
from torch import Tensor

from mcr_core import LipschitzDiscrepancy, require
from mcr_ipm.energy import contrast


class MultiscaleMMD(LipschitzDiscrepancy):
    """MMD with the mean of several kernels, whose h are `scales` times `bandwidth`.

    The bandwidth defaults to the root mean square distance between the real rows.
    """

    def __init__(
        self, scales: Sequence[float] = (0.25, 0.5, 1.0, 2.0), bandwidth: float | None = None
    ) -> None:
        super().__init__()
        self.scales = scales
        self.bandwidth = bandwidth

    def forward(self, real: Tensor, imputed: Tensor) -> Tensor:
        rates = -0.5 / real.new_tensor(self._widths(real)).square()[:, None, None]
        square = contrast(real, imputed, lambda distances: -(rates * distances.square()).expm1())
        return square.clamp(min=1e-18).sqrt()

    def lipschitz(self, rows: Tensor) -> float:
        # |phi(a) - phi(b)|^2 = 2 - 2 k(a, b) <= |a - b|^2 times the mean of 1 / h^2
        return math.sqrt(fmean(width**-2 for width in self._widths(rows)))

    def _widths(self, real: Tensor) -> list[float]:
        require(min(self.scales, default=0) > 0, "scales", self.scales, "numbers above 0")
        bandwidth = _bandwidth(self.bandwidth, real)
        return [scale * bandwidth for scale in self.scales]


class RandomFeatureMMD(LipschitzDiscrepancy):
    """MMD through the sines and cosines of random frequencies, drawn anew at each call.

    These are random Fourier features (Rahimi and Recht, 2007), so its time is linear in the rows.
    Its (C, alpha) holds on average over the frequencies.
    """

    def __init__(self, frequencies: int = 256, bandwidth: float | None = None) -> None:
        super().__init__()
        self.frequencies = frequencies
        self.bandwidth = bandwidth

    def forward(self, real: Tensor, imputed: Tensor) -> Tensor:
        require(self.frequencies >= 1, "frequencies", self.frequencies, "at least 1")
        waves = real.new_empty(real[0].numel(), self.frequencies).normal_(std=self.lipschitz(real))
        a = real.flatten(1) @ waves
        b = imputed.flatten(1) @ waves
        differences = [wave(a).mean(dim=0) - wave(b).mean(dim=0) for wave in (torch.cos, torch.sin)]
        return torch.cat(differences).norm() / math.sqrt(self.frequencies)

    def lipschitz(self, rows: Tensor) -> float:
        return 1 / _bandwidth(self.bandwidth, rows)


def _bandwidth(given: float | None, real: Tensor) -> float:
    require(given is None or given > 0, "bandwidth", given, "None or a number above 0")
    if given is not None:
        return given
    root_mean_square = math.sqrt(2 * real.detach().var(dim=0, correction=0).sum())
    return root_mean_square or 1.0  # identical rows have no scale
