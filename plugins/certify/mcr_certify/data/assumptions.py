"""What a certificate takes for granted, and the tests that can contradict it."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from mcr_core import MCRError

LEVEL = 0.01  # the most that a test refuses a table which meets its assumption
MAX_AUTOCORRELATION = 0.3  # the median correlation between neighbouring rows that earns a caution
MAX_DUPLICATES, MIN_FINE_VALUES = 0.1, 30
REMEDY = "The noise bound 'worst-case' (--noise worst-case) assumes nothing about the gaps."


class Refusal(MCRError):
    """The table contradicts an assumption, so there is no certificate."""

    def __str__(self) -> str:
        return f"No certificate: {self.args[0]}"


@dataclass(frozen=True)
class Assumption:
    #: "holds": by construction. "tested": the table does not contradict it, which is no proof.
    #: "assumed": the table cannot tell.
    status: Literal["holds", "tested", "assumed"]
    text: str


def independent_rows(points: np.ndarray) -> Assumption:
    """A sorted sample and a time series look the same, so likeness only earns a caution."""
    text = "The rows are independent draws from one population, and so are future rows."
    centred = np.nan_to_num(points - np.nanmean(points, axis=0))
    squares = (centred**2).sum(axis=0)
    lagged = (centred[1:] * centred[:-1]).sum(axis=0)[squares > 0] / squares[squares > 0]
    if len(lagged) and len(points) >= 100 and (median := np.median(lagged)) > MAX_AUTOCORRELATION:
        text += (
            f" Caution: neighbouring rows are alike (correlation {median:.2f}). Sorting does no "
            "harm, but for a time series or repeated subjects this certificate is void."
        )
    distinct = pd.DataFrame(points).drop_duplicates()
    # Rows of categories repeat by chance; rows with a finely measured column do not.
    fine = (distinct.nunique() > max(len(distinct) / 2, MIN_FINE_VALUES)).any()
    if fine and (copies := 1 - len(distinct) / len(points)) > MAX_DUPLICATES:
        text += (
            f" Caution: {copies:.0%} of the rows repeat another. If they are copies of one record, "
            "this certificate is void: remove them."
        )
    return Assumption("assumed", text)


def random_gaps(
    gaps: np.ndarray, blocks: list[str], values: np.ndarray, names: list[Any]
) -> Assumption:
    """Compare the rows that lack each block with the others, in the level and spread of ranks."""
    ranks = pd.DataFrame(values).rank(pct=True).to_numpy()
    p_values = 2 * np.minimum(
        association_p_values(gaps, ranks), association_p_values(gaps, np.abs(ranks - 0.5))
    )
    block, column = np.unravel_index(p_values.argmin(), p_values.shape)
    if p_values.min() * p_values.size <= LEVEL:
        raise Refusal(
            f"the gaps are not completely at random. The rows that lack {blocks[block]} differ "
            f"from the others in {names[column]} ({_p(p_values)}), so errors on known values do "
            f"not speak for the missing ones. {REMEDY}"
        )
    return Assumption(
        "tested",
        "Values are missing completely at random, so the known ones represent the missing ones. "
        "No known column tells the rows with gaps from the others, but no test can see gaps that "
        "depend on the hidden values alone.",
    )


def independent_blocks(gaps: np.ndarray, blocks: list[str]) -> Assumption:
    p_values = association_p_values(gaps, gaps.astype(float))
    np.fill_diagonal(p_values, 1)
    first, second = np.unravel_index(p_values.argmin(), p_values.shape)
    if p_values.min() * p_values.size <= LEVEL:
        raise Refusal(
            f"the gaps of {blocks[first]} and of {blocks[second]} are related ({_p(p_values)}), "
            "so rows that know one are unlike the rows that lack it. With 'held-out' noise, more "
            f"complete rows would lift this. {REMEDY}"
        )
    return Assumption(
        "tested", "Blocks of columns go missing independently of each other (tested in pairs)."
    )


def association_p_values(gaps: np.ndarray, values: np.ndarray) -> np.ndarray:
    """A p-value for each block and column, against the block's gaps falling on rows at random.

    It is Bernstein's inequality, which also holds for sampling without replacement. A normal
    approximation would refuse honest tables that have a rare level or few gaps.
    """
    known = ~np.isnan(values)
    total = np.maximum(known.sum(axis=0), 1)
    centred = np.where(known, values - np.nansum(values, axis=0) / total, 0)
    lacking = gaps.T.astype(float)
    excess, count = np.abs(lacking @ centred), lacking @ known
    variance = np.minimum(count, total - count) * (centred**2).sum(axis=0) / total
    limit = variance + np.abs(centred).max(axis=0) * excess / 3
    return 2 * np.exp(-(excess**2) / np.maximum(2 * limit, 1e-12))


def _p(p_values: np.ndarray) -> str:
    return f"p < {max(p_values.min() * p_values.size * 1.1, 1e-12):.2g}"
