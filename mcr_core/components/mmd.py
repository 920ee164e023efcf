"""Maximum mean discrepancy: the distance between two samples' mean kernel features."""

import torch
from torch import Tensor

from mcr_core.components.metric import LipschitzDiscrepancy, safe_sqrt, squared_distances


class MMD(LipschitzDiscrepancy):
    """sqrt(E k(a, a') + E k(b, b') - 2 E k(a, b)), with k = exp(-|a - b|^2 / 2 bandwidth^2).

    This is the biased estimate of Gretton et al. (2012).

    Parameters
    ----------
    bandwidth : float, optional
        By default, the median distance between the real rows.
    """

    def __init__(self, bandwidth: float | None = None) -> None:
        super().__init__()
        self.bandwidth = bandwidth

    def forward(self, real: Tensor, imputed: Tensor) -> Tensor:
        scale = -0.5 / self._bandwidth(real) ** 2

        def similarity(first: Tensor, second: Tensor) -> Tensor:
            return (scale * squared_distances(first, second)).exp().mean()

        within = similarity(real, real) + similarity(imputed, imputed)
        return safe_sqrt(within - 2 * similarity(real, imputed))

    def lipschitz(self, rows: Tensor) -> float:
        # |phi(a) - phi(b)|^2 = 2 - 2 k(a, b) <= |a - b|^2 / bandwidth^2
        return 1 / self._bandwidth(rows)

    def _bandwidth(self, real: Tensor) -> float:
        if self.bandwidth is not None:
            return self.bandwidth
        distances = torch.pdist(real.detach().flatten(1))
        return distances[distances > 0].median().nan_to_num(1.0).item()
