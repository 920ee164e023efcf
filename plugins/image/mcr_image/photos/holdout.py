"""Test holes: copies of a photo's holes, moved to visible pixels near them."""

from itertools import cycle, islice

import numpy as np

from mcr_image.photos.windows import groups
from mcr_image.planes import dilate, places

PIECE_SIDE = 32
ENOUGH = [(4_000, 6), (50_000, 4), (300_000, 2)]  # pixels and test holes: any pair will do
MAX_HOLES, REPEATS, TRIES = 40, 12, 20
CLEARANCE, CONTACT = 2, 0.05  # a test hole may come this near to another, but for this share of it
MAX_HIDDEN = 0.25  # of the visible pixels
SAMPLE = 400  # the pixels of a piece by which a place is judged


def cut_test_holes(
    pattern: np.ndarray, missing: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Number the pixels of each test hole from 1. Their shapes are pieces of the `pattern`."""
    pieces = list(groups(pattern, PIECE_SIDE))
    # A deep piece has most of the error, so it is likely to come early.
    turns = np.argsort([rng.exponential() / depth**4 for _, depth in pieces])
    numbers, crowded = np.zeros(missing.shape, np.uint8), dilate(missing, CLEARANCE)
    room, hidden = MAX_HIDDEN * np.count_nonzero(~missing), 0
    order = islice(cycle(turns), min(MAX_HOLES, REPEATS * len(pieces)))
    for number, index in enumerate(order, 1):
        (rows, columns), _ = pieces[index]
        piece = places(pattern[rows, columns]) + np.array([[rows.start], [columns.start]])
        piece = _moved(_shrunk(piece, room / 2), crowded, rng)
        piece = piece[:, ~missing[*piece] & (numbers[*piece] == 0)]
        if (hidden := hidden + piece.shape[1]) > max(room, 1):
            break
        numbers[*piece] = number
        if piece.size:
            (top, left), (bottom, right) = piece.min(axis=1), piece.max(axis=1) + CLEARANCE + 1
            near = np.s_[max(top - CLEARANCE, 0) : bottom, max(left - CLEARANCE, 0) : right]
            crowded[near] |= dilate(numbers[near] == number, CLEARANCE)
        if any(hidden >= pixels and number >= count for pixels, count in ENOUGH):
            break
    return numbers


def _shrunk(piece: np.ndarray, size: float) -> np.ndarray:
    """Its innermost pixels, if the photo has no room for all."""
    if piece.shape[1] <= size:
        return piece
    away = np.abs(piece - piece.mean(axis=1, keepdims=True)).max(axis=0)
    return piece[:, away.argsort(kind="stable")[: max(int(size), 1)]]


def _moved(piece: np.ndarray, crowded: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """To the first clear place of some ever further away, or else to the clearest."""
    first, last = piece.min(axis=1), piece.max(axis=1)
    side = (last - first).max() + 2 * CLEARANCE + 1
    reaches = np.geomspace(side / 2, max(4 * side, 2 * PIECE_SIDE), TRIES)[:, None]
    shifts = (rng.uniform(-1, 1, (TRIES, 2)) * reaches).round().astype(int)
    shifts = shifts.clip(-first, crowded.shape - last - 1)[:, :, None]
    y, x = (piece[:, :: 1 + piece.shape[1] // SAMPLE] + shifts).swapaxes(0, 1)
    return piece + shifts[crowded[y, x].mean(axis=1).clip(CONTACT).argmin()]
