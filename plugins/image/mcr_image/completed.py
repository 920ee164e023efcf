"""What a fitted model gives for each picture."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mcr_image.inputs.collection import Picture


class Completed(NamedTuple):
    picture: Picture
    versions: Sequence[np.ndarray]  #: the best guess, each draw, and any two limits
    error: float  #: the RMSE to expect in its gaps; NaN unless asked for
