"""Which blocks of a mosaic are filled from which others.

In a mosaic some rows have one block, others have another, and only a few pairs have both.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from mcr_core.data.gaps import MIN_PAIRS, Gaps, has_block
from mcr_core.storage.state import stored

MAX_BLOCKS, MAX_LINKS, MIN_UNPAIRED = 6, 16, 20
PLENTY = 1000  # pairs, beyond which unpaired rows add nothing


@stored("link")
@dataclass(frozen=True)
class Link:
    """A block to fill from some others. From step 1 on, those may be fills of an earlier step."""

    inputs: tuple[int, ...]
    block: int
    step: int

    def serves(self, before: np.ndarray, now: np.ndarray) -> np.ndarray:
        """The rows to fill, given the blocks that they had before this step, and have now."""
        return before[:, list(self.inputs)].all(axis=1) & ~now[:, self.block]


def has_blocks(values: np.ndarray, blocks: list[np.ndarray]) -> np.ndarray:
    """(rows, blocks)"""
    return np.array([has_block(values, block) for block in blocks], bool).reshape(-1, len(values)).T


def mosaic_blocks(values: np.ndarray, gaps: Gaps) -> list[np.ndarray]:
    """The largest blocks that many rows lack; none, unless two of them are mostly seen apart."""
    blocks = gaps.blocks[:MAX_BLOCKS]
    known = has_blocks(values, blocks).astype(float)
    both, alone = known.T @ known, known.T @ (1 - known)
    # How many rows would have both blocks if their gaps were unrelated, within three deviations.
    chance, variances = np.outer(known.sum(axis=0), known.mean(axis=0)), known.var(axis=0)
    margin = 3 * np.sqrt(len(known) * np.outer(variances, variances))
    apart = (np.minimum(alone, alone.T) >= np.maximum(both, MIN_UNPAIRED)) & (both <= PLENTY)
    if not (apart & (both < chance - margin)).any():
        return []
    # Scattered gaps are no part of the mosaic. Its blocks are missing with others, or without them.
    tied = np.abs(both - chance) > margin
    np.fill_diagonal(tied, False)
    scarce = known.mean(axis=0) < 0.5
    return [block for block, own in zip(blocks, tied.any(axis=1) | scarce, strict=True) if own]


def plan_links(known: np.ndarray) -> list[Link]:
    """From `has_blocks`. Blocks that no row has together are joined through a third."""
    links: list[Link] = []
    count, now, always = known.shape[1], known.copy(), known.all(axis=0)
    for step in range(count - 1):
        before = now.copy()
        patterns = np.vstack([np.unique(before, axis=0), np.eye(count, dtype=bool) | always])
        options = {
            Link(tuple(np.flatnonzero(pattern).tolist()), block, step): pairs
            * (pattern & ~always).sum()
            for pattern, block in product(patterns, range(count))
            # What all rows have is a link only where there is nothing else to go on.
            if (pattern & ~always if (~always).sum() > 1 else pattern).any() and not pattern[block]
            if (pairs := (known[:, pattern].all(axis=1) & known[:, block]).sum()) >= MIN_PAIRS
        }
        for link in sorted(options, key=lambda link: -options[link]):
            if (rows := link.serves(before, now)).any() and len(links) < MAX_LINKS:
                links.append(link)
                now[rows, link.block] = True
    return links


def in_turn(links: list[Link], known: np.ndarray) -> Iterator[np.ndarray]:
    """The rows that each link fills."""
    now, before = known.copy(), dict[int, np.ndarray]()
    for link in links:
        rows = link.serves(before.setdefault(link.step, now.copy()), now)
        now[rows, link.block] = True
        yield np.flatnonzero(rows)
