"""scvi-tools pairs modalities by position and writes into its input, so it gets a matched copy."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData
from scipy import sparse

from mcr_core import MCRError
from mcr_singlecell.data.cells import MatchedCells
from mcr_singlecell.data.design import Design, find_columns, labels
from mcr_singlecell.data.modality import KINDS
from mcr_singlecell.data.writing import quiet_mudata


def padded(cells: MatchedCells, design: Design) -> MuData:
    """The cells that have counts, in both modalities, with zeros where one was not measured.

    The modalities are named by their kinds, and the batch and covariates are in `obs`.
    """
    source = cells.source
    target = cells.checked_target()
    if source.kind == target.kind:
        raise MCRError(
            f"MultiVI needs two kinds of modality, but {source.name} and {target.name} are both "
            f"taken as {source.kind}. Say what they are, as in kinds={{{target.name!r}: "
            "'protein'}, or use method='auto'."
        )
    with_source = np.flatnonzero(source.measured)
    target_only = cells.target_only
    names = source.cells[with_source].append(target.cells[target_only])
    source_rows = np.r_[with_source, np.full(len(target_only), -1)]
    target_rows = np.r_[cells.partners[with_source], target_only]
    parts = {}
    for modality, rows in ((source, source_rows), (target, target_rows)):
        counts = sparse.csr_matrix(modality.take(rows))
        parts[modality.kind] = AnnData(counts, pd.DataFrame(index=names), modality.var[[]])
    with quiet_mudata():
        mdata = MuData({kind: parts[kind] for kind in KINDS if kind in parts})
    obs = find_columns(cells.tables, names, design.keys)
    for key in design.keys:
        mdata.obs[key] = pd.Categorical(labels(obs[key])) if key in design.levels else obs[key]
    return mdata


def setup_arguments(kinds: Sequence[str], design: Design) -> dict[str, object]:
    """Those of `setup_mudata`, for a MuData from `padded`."""
    categorical = [key for key in design.levels if key != design.batch_key]
    return {
        "modalities": {f"{kind}_layer": kind for kind in kinds},
        "batch_key": design.batch_key,
        "categorical_covariate_keys": categorical or None,
        "continuous_covariate_keys": design.continuous or None,
    }
