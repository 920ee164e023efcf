"""The one loop that completes pictures with a fitted stack, for photos and for sets alike."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import NamedTuple, Protocol, cast

import numpy as np

from mcr_core import Filled, Stack, View, progress_bar
from mcr_image.inputs.collection import Collection, Picture

#: The progress bar has this many steps for each picture, so that it moves within a large one.
PROGRESS_STEPS = 1000

UNTESTED = "Take that as a lower limit, as nothing in this image could test it."

#: One version of some pictures, such as their best guess: the pixels of each.
Version = list[np.ndarray]


class Piece(Protocol):
    """The gaps that a stack fills at once: those of many small images, or of part of a photo."""

    def read(self, version: Version) -> object:
        """The data to give the stack, as they stand in this version of the pictures."""

    def write(self, version: Version, fills: np.ndarray, offsets: np.ndarray | None = None) -> None:
        """Put a value into each gap. For a limit, `offsets` say how far it lies from the fill."""

    def owners(self, version: Version) -> np.ndarray:
        """For each gap, the place of its picture in the version."""


class Chunk(NamedTuple):
    """Consecutive pictures. Its pieces share out the gaps of those that have any."""

    pictures: list[Picture]
    pieces: Iterable[Piece]


@dataclass(frozen=True, kw_only=True)
class Probed(Filled):
    """Fills of pictures of which some are unlike those of the fit. Both arrays are (gaps,)."""

    errors: np.ndarray  #: the RMSE that a picture's own pixels show; NaN where they were not used
    untested: np.ndarray  #: its picture is unlike those of the fit, and could not show an error


class PictureView(View, ABC):
    """A view that also cuts pictures into the pieces that its stack can fill."""

    @abstractmethod
    def chunks(self, collection: Collection) -> Iterator[Chunk]:
        """All the pictures, in their order."""

    @abstractmethod
    def check(self, picture: Picture) -> None:
        """Refuse a picture that `chunks` would stop at."""

    def retested(self, stack: Stack, pictures: list[Picture]) -> tuple[Stack, str]:
        """The stack with the model of errors for one chunk's pictures, and any doubt about it."""
        return stack, ""

    def probed(self, stack: Stack, filled: Filled) -> Filled:
        """One piece's fills, as `Probed` if the model of errors does not hold for all of them."""
        return filled


class Completed(NamedTuple):
    """What a fitted model gives for one picture."""

    picture: Picture
    versions: Sequence[np.ndarray]  #: the best guess, each draw, and any two limits
    error: float  #: the RMSE to expect in its gaps; NaN unless it was asked for
    doubt: str = ""  #: a sentence that qualifies the error


class Request(NamedTuple):
    """What is wanted besides the best guess."""

    draws: Sequence[np.random.Generator] = ()  #: one generator for each draw
    coverage: float | None = None  #: of the limits, if there are to be any
    errors: bool = False  #: whether to state the error of each picture
    just_tested: bool = False  #: the stack was fitted on these pictures alone

    @property
    def n_versions(self) -> int:
        n_limits = 2 if self.coverage else 0
        return 1 + len(self.draws) + n_limits


def complete(
    stack: Stack, collection: Collection, request: Request, progress: bool
) -> Iterator[Completed]:
    """Yield each picture as soon as its chunk is filled, so that few are in memory at once."""
    with progress_bar(PROGRESS_STEPS * len(collection), progress) as show:

        def advance(n_before: int, n_pictures: int, share: float) -> None:
            show(int(PROGRESS_STEPS * (n_before + n_pictures * share)), "Filling")

        n_done = 0
        for chunk in view_of(stack).chunks(collection):
            on_progress = partial(advance, n_done, len(chunk.pictures))
            filled = _complete_chunk(stack, chunk, request, on_progress)
            for picture in chunk.pictures:
                if picture.has_gaps:
                    yield next(filled)
                else:
                    yield Completed(picture, [picture.pixels] * request.n_versions, 0.0)
            n_done += len(chunk.pictures)


def view_of(stack: Stack) -> PictureView:
    return cast(PictureView, stack.view)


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


def _complete_chunk(
    stack: Stack, chunk: Chunk, request: Request, on_progress: Callable[[float], None]
) -> Iterator[Completed]:
    """Yield those of its pictures that have gaps."""
    pictures = [picture for picture in chunk.pictures if picture.has_gaps]
    versions = [[picture.pixels.copy() for picture in pictures] for _ in range(request.n_versions)]
    best_guess = versions[0]
    draws = versions[1 : 1 + len(request.draws)]
    n_missing = sum(np.count_nonzero(picture.missing) for picture in pictures)
    n_filled = np.zeros(len(pictures), int)
    squared_errors = np.zeros(len(pictures))
    is_untested = np.zeros(len(pictures), bool)
    view = view_of(stack)
    doubt = ""
    if pictures and (request.errors or request.coverage) and not request.just_tested:
        stack, doubt = view.retested(stack, pictures)

    for piece in chunk.pieces:
        filled = stack.fill(piece.read(best_guess))
        piece.write(best_guess, filled.values)
        if request.errors or request.n_versions > 1:
            filled = view.probed(stack, filled)
        for draw, rng in zip(draws, request.draws, strict=True):
            # A draw continues its own earlier pieces, and not those of the best guess.
            [values] = stack.draws(replace(filled, data=piece.read(draw)), [0], rng)
            piece.write(draw, values)
        if request.coverage:
            limits = stack.limits(filled, request.coverage)
            for version, limit in zip(versions[-2:], limits, strict=True):
                piece.write(version, filled.values, limit - filled.values)
        owners = piece.owners(best_guess)
        n_filled += np.bincount(owners, minlength=len(pictures))
        if request.errors:
            squares = stack.root_mean_squares(filled) ** 2
            squared_errors += np.bincount(owners, squares, len(pictures))
        if isinstance(filled, Probed):
            is_untested[owners[filled.untested]] = True
        on_progress(min(n_filled.sum() / n_missing, 1))

    for index, picture in enumerate(pictures):
        results = [version[index] for version in versions]
        if picture.has_channel_gaps:  # A piece may have written all the channels of a pixel.
            results = [np.where(picture.missing, pixels, picture.pixels) for pixels in results]
        error = math.sqrt(squared_errors[index] / n_filled[index]) if request.errors else math.nan
        yield Completed(picture, results, error, UNTESTED if is_untested[index] else doubt)
