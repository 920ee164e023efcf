"""What a certificate takes for granted, and the tests that can contradict it."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from mcr_core import MCRError

#: The highest chance that one test refuses a table which meets its assumption.
SIGNIFICANCE = 0.01
#: The share of that chance which goes to the relations between columns, in the test of MCAR.
RELATIONS_SHARE = 0.2
REMEDY = "Use --noise worst-case, which assumes nothing about why values are missing."


class Refusal(MCRError):
    """The table contradicts an assumption, so there is no certificate."""

    def __str__(self) -> str:
        return f"No certificate: {self.args[0]}"


@dataclass(frozen=True)
class Assumption:
    """Something that a bound rests on.

    Its `status` is "holds" if it is true by construction, "tested" if the table does not
    contradict it, which is no proof, and "assumed" if the table cannot tell.
    """

    status: Literal["holds", "tested", "assumed"]
    text: str


def random_gaps(
    gaps: np.ndarray, blocks: list[str], values: np.ndarray, names: list[str]
) -> Assumption:
    """Test that values are missing completely at random, and raise `Refusal` if they are not.

    The rows that lack each block are compared with the others, in the level and the spread of
    each column's ranks, and in the product of two columns' ranks. `gaps` is (rows, blocks), and
    `values` is (rows, names).
    """
    ranks = pd.DataFrame(values).rank(pct=True).to_numpy()
    of_level = association_p_values(gaps, ranks)
    of_spread = association_p_values(gaps, np.abs(ranks - 0.5))
    p_value, block, column = _smallest(2 * np.minimum(of_level, of_spread))
    p_value, block, difference = min(
        (p_value / (1 - RELATIONS_SHARE), block, names[column]),
        _most_unlike_relation(gaps, ranks, names),
    )
    if p_value <= SIGNIFICANCE:
        raise Refusal(
            f"the values are not missing completely at random. The rows that lack {blocks[block]} "
            f"differ from the others in {difference} ({_as_text(p_value)}), so errors on "
            f"observed values may not be typical of the missing ones. {REMEDY}"
        )
    return Assumption(
        "tested",
        "Values are missing completely at random. The rows with gaps do not differ significantly "
        "from the others in any column or pair of columns, but no test can detect gaps that "
        "depend only on the missing values themselves.",
    )


def independent_blocks(gaps: np.ndarray, blocks: list[str]) -> Assumption:
    """Test that every two blocks go missing independently, and raise `Refusal` if they do not."""
    p_values = association_p_values(gaps, gaps.astype(float))
    np.fill_diagonal(p_values, 1)
    p_value, first, second = _smallest(p_values)
    if p_value <= SIGNIFICANCE:
        raise Refusal(
            f"the gaps of {blocks[first]} and of {blocks[second]} are related "
            f"({_as_text(p_value)}), but this bound needs them to be independent. {REMEDY} The "
            "default, --noise held-out, also does without that if there are enough complete rows."
        )
    return Assumption(
        "tested", "Blocks of columns go missing independently of each other (tested in pairs)."
    )


def association_p_values(gaps: np.ndarray, values: np.ndarray) -> np.ndarray:
    """P-values (blocks, columns) of the hypothesis that a block's gaps fall on rows at random.

    They come from Bernstein's inequality, which also holds for sampling without replacement. A
    normal approximation would refuse honest tables that have a rare level or few gaps.
    """
    observed = ~np.isnan(values)
    n_observed = np.maximum(observed.sum(axis=0), 1)
    centred = np.where(observed, values - np.nansum(values, axis=0) / n_observed, 0)
    lacks_block = gaps.T.astype(float)
    excess = np.abs(lacks_block @ centred)
    n_lacking = lacks_block @ observed
    variance = np.minimum(n_lacking, n_observed - n_lacking) * (centred**2).sum(axis=0) / n_observed
    denominator = 2 * (variance + np.abs(centred).max(axis=0) * excess / 3)
    return 2 * np.exp(-(excess**2) / np.maximum(denominator, 1e-12))


def _most_unlike_relation(
    gaps: np.ndarray, ranks: np.ndarray, names: list[str], *, max_columns: int = 30
) -> tuple[float, int, str]:
    """The corrected p-value, the block and the words for the pair of columns that differs most.

    Rows can be alike in each column, and still have another correlation, which is what an imputer
    relies on. The cost is quadratic, so only the `max_columns` with the fewest ties are paired.
    """
    chosen = np.argsort(-pd.DataFrame(ranks).var().fillna(0).to_numpy(), kind="stable")
    chosen = chosen[:max_columns]
    centred = ranks[:, chosen] - 0.5
    first, second = np.triu_indices(len(chosen), 1)
    if not len(first):
        return np.inf, 0, ""
    p_values = [
        association_p_values(gaps, centred[:, [index]] * centred[:, index + 1 :])
        for index in range(len(chosen) - 1)
    ]
    p_value, block, pair = _smallest(np.hstack(p_values))
    one, other = sorted(chosen[[first[pair], second[pair]]])
    return p_value / RELATIONS_SHARE, block, f"how {names[one]} goes with {names[other]}"


def _smallest(p_values: np.ndarray) -> tuple[float, int, int]:
    """The smallest p-value, with Bonferroni's correction, and its row and column."""
    row, column = np.unravel_index(p_values.argmin(), p_values.shape)
    return p_values[row, column] * p_values.size, int(row), int(column)


def _as_text(p_value: float) -> str:
    """It is raised by a tenth, so that it still holds after rounding."""
    return f"p < {max(p_value * 1.1, 1e-12):.2g}"
