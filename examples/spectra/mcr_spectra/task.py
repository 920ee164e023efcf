import numpy as np

from mcr_core import MaskTask


class DeadChannels(MaskTask):
    """Each held-out spectrum loses the channels that some other one lacks."""

    also_tries = ("regression",)

    def hide(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.data.gaps.sample_masks(len(rows), rng)
