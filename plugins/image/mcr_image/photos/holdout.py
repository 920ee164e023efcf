"""Test holes: copies of a photo's holes, moved to visible pixels near them."""

from itertools import cycle, islice

import numpy as np

from mcr_image.photos.windows import hole_groups
from mcr_image.planes import dilate, places

#: Long holes, such as scratches, are copied in pieces of about this side.
PIECE_SIDE = 32
#: A test hole should lie at least this many pixels from any other hole.
CLEARANCE = 2
#: Cutting stops once the test holes have so many pixels and are so many, by any of these pairs.
ENOUGH = [(4_000, 6), (50_000, 4), (300_000, 2)]


def cut_test_holes(
    pattern: np.ndarray,
    missing: np.ndarray,
    rng: np.random.Generator,
    *,
    max_holes: int = 40,
    max_copies: int = 12,
    max_share: float = 0.25,
) -> np.ndarray:
    """An image in which the pixels of each test hole have its number, from 1, and the others 0.

    The holes are pieces of the `pattern`, each copied at most `max_copies` times. They avoid the
    `missing` pixels, and hide at most `max_share` of the others.
    """
    pieces = list(hole_groups(pattern, PIECE_SIDE))
    # A deep piece has most of the error, so it is likely to come early.
    turns = np.argsort([rng.exponential() / depth**4 for _, depth in pieces])
    order = islice(cycle(turns), min(max_holes, max_copies * len(pieces)))

    numbers = np.zeros(missing.shape, np.uint8)
    crowded = dilate(missing, CLEARANCE)
    room = max_share * np.count_nonzero(~missing)
    n_hidden = 0
    for number, index in enumerate(order, 1):
        (rows, columns), _ = pieces[index]
        piece = places(pattern[rows, columns]) + np.array([[rows.start], [columns.start]])
        piece = _moved(_shrunk(piece, room / 2), crowded, rng)
        piece = piece[:, ~missing[*piece] & (numbers[*piece] == 0)]
        n_hidden += piece.shape[1]
        if n_hidden > max(room, 1):
            break
        numbers[*piece] = number
        if piece.size:
            top, left = (piece.min(axis=1) - CLEARANCE).clip(0)
            bottom, right = piece.max(axis=1) + CLEARANCE + 1
            near = np.s_[top:bottom, left:right]
            crowded[near] |= dilate(numbers[near] == number, CLEARANCE)
        if any(n_hidden >= pixels and number >= count for pixels, count in ENOUGH):
            break
    return numbers


def _shrunk(piece: np.ndarray, size: float) -> np.ndarray:
    """The innermost `size` pixels of a piece of shape (2, pixels)."""
    if piece.shape[1] <= size:
        return piece
    distances = np.abs(piece - piece.mean(axis=1, keepdims=True)).max(axis=0)
    return piece[:, distances.argsort(kind="stable")[: max(int(size), 1)]]


def _moved(
    piece: np.ndarray,
    crowded: np.ndarray,
    rng: np.random.Generator,
    *,
    n_tries: int = 20,
    max_contact: float = 0.05,
    n_sampled: int = 400,
) -> np.ndarray:
    """The piece at the first clear place of `n_tries` ever further away, or else at the clearest.

    A place is clear if at most `max_contact` of the piece is `crowded` there. That is judged by
    about `n_sampled` of its pixels.
    """
    first = piece.min(axis=1)
    last = piece.max(axis=1)
    side = (last - first).max() + 2 * CLEARANCE + 1
    reaches = np.geomspace(side / 2, max(4 * side, 2 * PIECE_SIDE), n_tries)[:, None]
    shifts = (rng.uniform(-1, 1, (n_tries, 2)) * reaches).round().astype(int)
    shifts = shifts.clip(-first, crowded.shape - last - 1)[:, :, None]

    sampled = piece[:, :: 1 + piece.shape[1] // n_sampled]
    y, x = (sampled + shifts).swapaxes(0, 1)
    contact = crowded[y, x].mean(axis=1)
    return piece + shifts[contact.clip(max_contact).argmin()]
