"""Refuse two modalities whose cells share names, but are not the same cells."""

import numpy as np
import pandas as pd
from sklearn.utils.extmath import randomized_svd

from mcr_core import MCRError
from mcr_singlecell.data.design import labels
from mcr_singlecell.data.modality import UNIQUE_BARCODES, Modality
from mcr_singlecell.data.scales import scored


def check_samples(source: Modality, target: Modality, key: str | None) -> None:
    """Refuse a barcode that belongs to one sample in the source, and to another in the target."""
    if key not in source.owner.obs or key not in target.owner.obs:
        return

    def samples(modality: Modality) -> pd.Series:
        column = modality.owner.obs[key].dropna()
        return pd.Series(labels(column), column.index)

    in_source = samples(source)
    in_target = samples(target)
    both = in_source.index.intersection(in_target.index)
    # Modalities may spell their samples differently; a clash is a swap within one spelling.
    same_spelling = in_target[both].isin(in_source) | in_source[both].isin(in_target)
    clashes = both[(in_source[both] != in_target[both]) & same_spelling]
    if len(clashes):
        barcode = clashes[0]
        raise MCRError(
            f"The barcode {barcode!r} is in {key} {in_source[barcode]!r} for {source.name} "
            f"but in {in_target[barcode]!r} for {target.name}, so two different cells would "
            f"be paired ({len(clashes):,} such barcodes). {UNIQUE_BARCODES}"
        )


def check_numbered_cells(
    source: Modality, target: Modality, *, max_cells: int = 1000, level: float = 0.01
) -> None:
    """anndata names cells "0", "1" and so on by default, and such names prove no pairing.

    They are accepted if the values show it.
    """
    if source.owner is target.owner or not (_is_numbered(source) and _is_numbered(target)):
        return
    n_cells = min(len(source.cells), len(target.cells))
    rows = np.flatnonzero(source.measured[:n_cells] & target.measured[:n_cells])[:max_cells]
    if len(rows) < 2:  # Too few pairs have an error of their own.
        return
    if _p_value_of_independence(_differences(source, rows), _differences(target, rows)) > level:
        raise MCRError(
            f"The cells of {source.name} and of {target.name} are only numbered '0', '1' and so "
            "on, and the values show no sign that one number is one cell. If it is, give the cells "
            "their barcodes as names. If they are different cells, give the second data set as "
            "reference= (--reference)."
        )


def _is_numbered(modality: Modality) -> bool:
    cells = modality.cells
    return (
        len(cells) > 0 and cells[0] == "0" and cells.equals(pd.RangeIndex(len(cells)).astype(str))
    )


def _differences(modality: Modality, rows: np.ndarray, *, n_components: int = 10) -> np.ndarray:
    """The principal components of the differences between every other row and the next.

    Two data sets that are both sorted by cell type are then still independent.
    """
    values = scored(modality.take(rows[: len(rows) // 2 * 2]), modality.scale)
    values.data = np.nan_to_num(values.data)
    differences = values[::2] - values[1::2]
    components, sizes, _ = randomized_svd(differences, n_components, random_state=0)
    # Halfway to standardised, so that neither one large component nor the noise decides.
    return components * np.sqrt(sizes)


def _p_value_of_independence(
    first: np.ndarray, second: np.ndarray, *, n_permutations: int = 499
) -> float:
    """A permutation test of the RV coefficient (Escoufier, 1973)."""
    rng = np.random.default_rng(0)
    observed = np.linalg.norm(first.T @ second)
    by_chance = [np.linalg.norm(first.T @ rng.permutation(second)) for _ in range(n_permutations)]
    return float((1 + np.greater_equal(by_chance, observed).sum()) / (1 + n_permutations))
