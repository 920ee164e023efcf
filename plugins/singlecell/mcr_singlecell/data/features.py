"""Match features by name, as users really spell and repeat them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from mcr_core import MCRError

#: Columns of `var` in which Cell Ranger, CELLxGENE and others keep each feature's identifier.
ID_COLUMNS = ("gene_ids", "gene_id", "feature_id", "ensembl_id")


def ids_of(var: pd.DataFrame) -> np.ndarray | None:
    for column in ID_COLUMNS:
        if column in var:
            return var[column].astype(str).to_numpy(object)
    return None


def as_var(names: Sequence[str] | np.ndarray, ids: np.ndarray | None = None) -> pd.DataFrame:
    """A table of features that holds no more than `match_features` reads."""
    return pd.DataFrame({} if ids is None else {ID_COLUMNS[0]: ids}, index=pd.Index(names))


def name_keys(names: pd.Index) -> pd.Index:
    """One key for a name in any letter case, and with any padding."""
    return names.astype(str).str.strip().str.casefold()


def match_features(wanted: pd.DataFrame, held: pd.DataFrame) -> np.ndarray:
    """The row of `held` for each row of `wanted`; -1 if it has none. Both are `var` tables.

    An exact name comes before one in another letter case. Names that repeat are told apart by
    their identifiers, or else by their order.

    >>> match_features(as_var(["CD4", "TBCE", "TBCE", "X"]), as_var(["TBCE", "Cd4 ", "TBCE"]))
    array([ 1,  0,  2, -1])
    """
    if wanted.index.is_unique and wanted.index.equals(held.index):
        return np.arange(len(wanted))
    attempts = [(wanted.index, held.index), (name_keys(wanted.index), name_keys(held.index))]
    wanted_ids = ids_of(wanted)
    held_ids = ids_of(held)
    if wanted_ids is not None and held_ids is not None:
        attempts.insert(0, (name_keys(wanted.index) + wanted_ids, name_keys(held.index) + held_ids))
    rows = np.full(len(wanted), -1)
    for wanted_keys, held_keys in attempts:
        unmatched = np.flatnonzero(rows < 0)
        unused = np.setdiff1d(np.arange(len(held)), rows)
        if len(unmatched) and len(unused):
            found = _numbered(held_keys[unused]).get_indexer(_numbered(wanted_keys[unmatched]))
            rows[unmatched] = np.where(found < 0, -1, unused[found])
    return rows


def columns_of(features: Sequence[str] | None, known: pd.Index, modality_name: str) -> np.ndarray:
    """The positions of the features that the user asked for; with None, of all.

    A name that `known` repeats stands for all of its features.
    """
    if features is None:
        return np.arange(len(known))
    wanted = pd.Index([features] if isinstance(features, str) else features).unique()
    first = match_features(as_var(wanted), as_var(known))
    unknown = wanted[first < 0]
    if len(unknown) or not len(wanted):
        raise MCRError(
            f"features must be names from {modality_name}, such as {known[0]!r}. "
            f"{len(unknown):,} of the {len(wanted):,} given are not: {unknown[:5].tolist()}."
        )
    return known.get_indexer_for(known[first].unique())


def _numbered(keys: pd.Index) -> pd.MultiIndex:
    """Each key, with the number of times that it has come before."""
    return pd.MultiIndex.from_arrays([keys, keys.to_series().groupby(keys).cumcount()])
