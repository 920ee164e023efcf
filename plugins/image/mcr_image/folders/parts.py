"""Go through many files in parts. The parts depend on the files alone, and so do the results."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple, TypeVar

import numpy as np

from mcr_core import MCRError, map_parts
from mcr_image.inputs.collection import Collection, Picture, balanced_sample
from mcr_image.outputs.files import check_writable

#: A part, which is in memory while it is filled, has at most so many files and so many pixels.
PART_FILES = 500
PART_PIXELS = 1_000_000
#: The files to learn from hold about this many values, of which a fit keeps at most two thirds.
SAMPLED_VALUES = 60_000_000
#: Their number stays within these limits. Of large images, a fit keeps crops of half the files.
FEWEST_FILES = 2000
MOST_FILES = 60_000

Result = TypeVar("Result")


class Found(NamedTuple):
    """What a first reading of a file shows."""

    format: str
    channels: int
    pixels: int  #: in all its pages
    holes: int
    share: float  #: of its values that are missing
    pages: int
    remark: str  #: how its mask was read, where that is not plain


def split(count: int, pixels: int) -> list[range]:
    """Runs of `count` images of this size, each of which fits in memory."""
    size = int(np.clip(PART_PIXELS // pixels, 1, PART_FILES))
    return [range(start, min(start + size, count)) for start in range(0, count, size)]


def streams(seed: int, part: int, count: int) -> list[np.random.Generator]:
    """One for each draw. Those of part 0 are those of the seed alone."""
    return np.random.default_rng([seed, part]).spawn(count)


def survey(images: Collection, progress: bool, *, min_parts: int = 16) -> Iterator[Found | str]:
    """For each file, what it holds, or why it cannot be read.

    Even a few files make `min_parts` parts, if they can, so that workers share them.
    """
    n_parts = max(len(images) // PART_FILES, min(len(images), min_parts))
    runs = np.array_split(range(len(images)), n_parts)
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
        values = sum(page.pixels.size for page in images.pages(0))
        size = int(np.clip(SAMPLED_VALUES // values, FEWEST_FILES, MOST_FILES))
    if len(images) <= size:
        return np.arange(len(images))
    shares = []
    for file in found or survey(images, progress):
        if isinstance(file, str):
            raise MCRError(file)
        shares.append(file.share)
    return balanced_sample(np.array(shares), size, rng) if min(shares) < 1 else np.arange(size)


def sample_pages(
    images: Collection, rng: np.random.Generator, *, fewest: int = 12
) -> tuple[Collection, np.ndarray]:
    """The images to learn from with each page as an image, and the index of each one's file.

    Pages stay in memory, so the stacks share `SAMPLED_VALUES`, though at least the `fewest` pages
    are taken.
    """
    stacks = [index for index in range(len(images)) if images.page_count(index) > 1]
    if not stacks:
        return images, np.arange(len(images))
    chosen: dict[int, list[Picture]] = {index: [] for index in stacks}
    taken = 0
    room = SAMPLED_VALUES
    for index in rng.permutation(stacks):
        if room <= 0 and taken >= fewest:
            break
        pages = images.pages(index)
        count = math.ceil(max(SAMPLED_VALUES / pages[0].pixels.size, fewest) / len(stacks))
        if count < len(pages):
            places = balanced_sample(np.array([page.missing.mean() for page in pages]), count, rng)
            pages = [pages[place].detached() for place in places]
        chosen[index] = pages
        taken += len(pages)
        room -= sum(page.pixels.size for page in pages)
    counts = [len(chosen[index]) if index in chosen else 1 for index in range(len(images))]
    return images.with_pages(chosen), np.repeat(np.arange(len(images)), counts)


def in_parts(
    function: Callable[[Collection, int, bool], list[Result]], images: Collection, progress: bool
) -> list[Result]:
    """The function takes some images, their part's number and whether to show its progress."""
    if not images.are_files:
        return function(images, 0, progress)
    pixels = sum(page.holes.size for page in images.pages(0))
    parts = list(enumerate(map(images.subset, split(len(images), pixels))))
    call = partial(_call, function, progress and len(parts) == 1)
    description = "Filling" if progress and len(parts) > 1 else None
    return list(chain.from_iterable(map_parts(call, parts, description)))


def _call(function: Callable[..., Result], progress: bool, part: tuple[int, Collection]) -> Result:
    number, images = part
    return function(images, number, progress)


def _survey(images: Collection) -> list[Found | str]:
    found: list[Found | str] = []
    for index in range(len(images)):
        try:
            pages = images.pages(index)
            check_writable(pages)
        except (MCRError, OSError) as error:
            found.append(str(error))
        else:
            found.append(_found(pages))
    return found


def _found(pages: list[Picture]) -> Found:
    missing = sum(np.count_nonzero(page.missing) for page in pages)
    return Found(
        format=pages[0].source.format,
        channels=max(page.pixels.shape[2] for page in pages),
        pixels=sum(page.holes.size for page in pages),
        holes=int(sum(np.count_nonzero(page.holes) for page in pages)),
        share=missing / sum(page.missing.size for page in pages),
        pages=len(pages),
        remark=max(page.remark for page in pages),
    )
