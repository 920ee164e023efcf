"""Which blocks of a mosaic are filled from which others.

In a mosaic some rows have one block, others have another, and only a few pairs have both.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from mcr_core.data.gaps import MIN_PAIRS, SIGNIFICANT_Z, Gaps, has_block
from mcr_core.storage.state import stored

# Only the largest blocks take part, since the possible links double with each one.
MAX_BLOCKS = 6
# With more pairs than this, unpaired rows add nothing.
MAX_PAIRS = 1000


@stored("link")
@dataclass(frozen=True)
class Link:
    """A block to fill from some others. From step 1 on, those may be fills of an earlier step."""

    inputs: tuple[int, ...]
    block: int
    step: int

    def serves(self, before: np.ndarray, now: np.ndarray) -> np.ndarray:
        """A mask of the rows to fill, given the blocks they had before this step, and have now."""
        return before[:, list(self.inputs)].all(axis=1) & ~now[:, self.block]


def has_blocks(values: np.ndarray, blocks: Sequence[np.ndarray | list[int]]) -> np.ndarray:
    """Whether each row has at least half of each block, as a mask of shape (rows, blocks)."""
    masks = [has_block(values, np.asarray(block)) for block in blocks]
    return np.array(masks, bool).reshape(len(blocks), len(values)).T


def mosaic_blocks(values: np.ndarray, gaps: Gaps, *, min_unpaired: int = 20) -> list[np.ndarray]:
    """The blocks of a mosaic, or none if the table is no mosaic.

    It is one if two blocks are seen together less often than by chance, and each is seen alone in
    `min_unpaired` rows and no less often than with the other, and in at most `MAX_PAIRS` with it.
    """
    blocks = gaps.blocks[:MAX_BLOCKS]
    known = has_blocks(values, blocks).astype(float)
    n_both = known.T @ known
    n_alone = known.T @ (1 - known)
    n_by_chance = np.outer(known.sum(axis=0), known.mean(axis=0))
    variances = known.var(axis=0)
    margin = SIGNIFICANT_Z * np.sqrt(len(known) * np.outer(variances, variances))

    are_apart = np.minimum(n_alone, n_alone.T) >= np.maximum(n_both, min_unpaired)
    if not (are_apart & (n_both <= MAX_PAIRS) & (n_both < n_by_chance - margin)).any():
        return []
    # Scattered gaps are no part of the mosaic. Its blocks are missing with others, or without them.
    are_dependent = np.abs(n_both - n_by_chance) > margin
    np.fill_diagonal(are_dependent, False)
    takes_part = are_dependent.any(axis=1) | (known.mean(axis=0) < 0.5)
    return [blocks[index] for index in np.flatnonzero(takes_part)]


def main_blocks(values: np.ndarray, gaps: Gaps) -> list[np.ndarray]:
    """The blocks of a mosaic, or of any other table those with the most gaps."""
    return mosaic_blocks(values, gaps) or gaps.blocks[:MAX_BLOCKS]


def plan_links(known: np.ndarray, *, max_links: int = 16) -> list[Link]:
    """The links that fill the rows of a `has_blocks` mask, in order and the best supported first.

    Blocks that no row has together are joined through a third, in a later step.
    """
    links: list[Link] = []
    now = known.copy()
    for step in range(known.shape[1] - 1):
        before = now.copy()
        support = _possible_links(known, before, step)
        for link in sorted(support, key=lambda link: -support[link]):
            rows = link.serves(before, now)
            if rows.any() and len(links) < max_links:
                links.append(link)
                now[rows, link.block] = True
    return links


def rows_of_links(links: list[Link], known: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the rows that each link fills."""
    now = known.copy()
    before_step: dict[int, np.ndarray] = {}
    for link in links:
        rows = link.serves(before_step.setdefault(link.step, now.copy()), now)
        now[rows, link.block] = True
        yield np.flatnonzero(rows)


def _possible_links(known: np.ndarray, before: np.ndarray, step: int) -> dict[Link, int]:
    """Each link that has enough pairs, with its support: those pairs times its input blocks."""
    n_blocks = known.shape[1]
    in_all_rows = known.all(axis=0)
    patterns = np.vstack([np.unique(before, axis=0), np.eye(n_blocks, dtype=bool) | in_all_rows])
    support = {}
    for pattern, block in product(patterns, range(n_blocks)):
        n_inputs = (pattern & ~in_all_rows).sum()
        # What all rows have is a link only where there is nothing else to go on.
        has_inputs = n_inputs > 0 if (~in_all_rows).sum() > 1 else pattern.any()
        if pattern[block] or not has_inputs:
            continue
        n_pairs = (known[:, pattern].all(axis=1) & known[:, block]).sum()
        if n_pairs >= MIN_PAIRS:
            support[Link(tuple(np.flatnonzero(pattern).tolist()), block, step)] = n_pairs * n_inputs
    return support
