"""What a fitted model gives for each picture, and for all the pages of a file."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from mcr_image.inputs.collection import Picture


class Completed(NamedTuple):
    picture: Picture
    versions: Sequence[np.ndarray]  #: the best guess, each draw, and any two limits
    error: float  #: the RMSE to expect in its gaps; NaN unless asked for


def by_file(completed: Iterable[Completed]) -> Iterator[list[Completed]]:
    """Gather the pages of each file."""
    remaining = iter(completed)
    for first in remaining:
        yield [first, *islice(remaining, first.picture.page_count - 1)]


def pooled_error(pages: list[Completed]) -> float:
    """The RMSE to expect over the gaps of all these pages."""
    if len(pages) == 1:
        return pages[0].error
    counts = np.array([np.count_nonzero(page.picture.missing) for page in pages])
    squares = np.square([page.error for page in pages])
    return float(np.sqrt(counts @ squares / max(counts.sum(), 1)))
