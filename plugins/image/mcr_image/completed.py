"""What a fitted model gives for each picture."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mcr_core import Intervals
from mcr_image.inputs.collection import Picture

MAX_CELLS = 5000  # of an image, from which its error is estimated


class Completed(NamedTuple):
    picture: Picture
    versions: Sequence[np.ndarray]  #: the best guess, each draw, and any two limits
    error: float  #: the RMSE to expect in its gaps; NaN unless asked for


def expected_errors(intervals: Intervals, features: Sequence[np.ndarray]) -> list[float]:
    """Each image's RMSE: the held-out one, scaled by the spreads that its cells' features imply."""
    samples = [own[:: 1 + len(own) // MAX_CELLS] for own in features]
    ends = np.cumsum([len(sample) for sample in samples])[:-1]
    spreads = np.split(intervals.spreads(np.concatenate(samples)), ends)
    scale = np.mean(intervals.residuals**2) / np.mean(intervals.held_out_spreads**2)
    return [float(np.sqrt(scale * np.mean(own**2))) for own in spreads]
