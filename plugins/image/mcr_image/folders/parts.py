"""Go through many files in parts. The parts depend on the files alone, and so do the results."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from mcr_core import MCRError, map_parts
from mcr_image.inputs.collection import Collection, balanced

PART_FILES, PART_PIXELS = 500, 1_000_000
#: A fit keeps at most two thirds of these values, or crops of half of these files.
SAMPLED_VALUES, FEWEST_FILES, MOST_FILES = 60_000_000, 2000, 60_000


class Found(NamedTuple):
    """What a first reading of a file shows."""

    format: str
    channels: int
    pixels: int
    holes: int
    share: float  #: of its values that are missing


def split(count: int, pixels: int) -> list[range]:
    """Runs of `count` images of this size, each of which fits in memory."""
    size = int(np.clip(PART_PIXELS // pixels, 1, PART_FILES))
    return [range(start, min(start + size, count)) for start in range(0, count, size)]


def streams(seed: int, part: int, count: int) -> list[np.random.Generator]:
    """One for each draw. Those of part 0 are those of the seed alone."""
    return np.random.default_rng([seed, part]).spawn(count)


def survey(images: Collection, progress: bool) -> Iterator[Found | str]:
    """For each file, what it holds, or why it cannot be read."""
    runs = np.array_split(range(len(images)), max(len(images) // PART_FILES, min(len(images), 16)))
    parts = map(images.subset, runs)
    return chain.from_iterable(map_parts(_survey, parts, "Reading" if progress else None))


def sample(
    images: Collection,
    rng: np.random.Generator,
    progress: bool,
    found: Sequence[Found] | None = None,
) -> np.ndarray:
    """The places of the images to learn from: all, unless they are very many files."""
    size = len(images)
    if images.are_files and size > FEWEST_FILES:
        size = int(np.clip(SAMPLED_VALUES // images[0].pixels.size, FEWEST_FILES, MOST_FILES))
    if len(images) <= size:
        return np.arange(len(images))
    shares = []
    for each in found or survey(images, progress):
        if isinstance(each, str):
            raise MCRError(each)
        shares.append(each.share)
    return balanced(np.array(shares), size, rng) if min(shares) < 1 else np.arange(size)


def in_parts(
    function: Callable[[Collection, int, bool], list[Any]], images: Collection, progress: bool
) -> list[Any]:
    """The function takes some images, their part's number and whether to show its progress."""
    if not images.are_files:
        return function(images, 0, progress)
    parts = list(enumerate(map(images.subset, split(len(images), images[0].holes.size))))
    call = partial(_call, function, progress and len(parts) == 1)
    description = "Filling" if progress and len(parts) > 1 else None
    return list(chain.from_iterable(map_parts(call, parts, description)))


def _call(function: Callable[..., Any], progress: bool, part: tuple[int, Collection]) -> Any:
    return function(part[1], part[0], progress)


def _survey(images: Collection) -> list[Found | str]:
    found: list[Found | str] = []
    for index in range(len(images)):
        try:
            picture = images[index]
        except (MCRError, OSError) as error:
            found.append(str(error))
            continue
        holes, share = picture.holes, np.count_nonzero(picture.missing) / picture.missing.size
        channels, count = picture.pixels.shape[2], int(np.count_nonzero(holes))
        found.append(Found(picture.source.format, channels, holes.size, count, share))
    return found
