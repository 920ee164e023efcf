"""scvi-tools pairs modalities by position and writes into its input, so it gets a matched copy."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData
from scipy import sparse

from mcr_core import MCRError
from mcr_singlecell.data.cells import Cells, Design, annotations, labels
from mcr_singlecell.data.modality import KINDS
from mcr_singlecell.data.writing import quiet_mudata


def padded(cells: Cells, design: Design) -> MuData:
    """The cells that have counts, in both modalities, with zeros where one was not measured.

    The modalities are named by their kinds, and the batch and covariates are in `obs`.
    """
    source, target = cells.source, cells.checked_target()
    if source.kind == target.kind:
        raise MCRError(
            f"MultiVI needs two kinds of modality, but {source.name} and {target.name} are both "
            f"taken as {source.kind}. Say what they are, as in kinds={{{target.name!r}: "
            "'protein'}, or use method='auto'."
        )
    first, only = np.flatnonzero(source.measured), cells.target_only
    names = source.cells[first].append(target.cells[only])
    rows = np.r_[first, np.full(len(only), -1)], np.r_[cells.partners[first], only]
    parts = {
        modality.kind: AnnData(
            sparse.csr_matrix(modality.take(at)), pd.DataFrame(index=names), modality.var[[]]
        )
        for modality, at in zip((source, target), rows, strict=True)
    }
    with quiet_mudata():
        mdata = MuData({kind: parts[kind] for kind in KINDS if kind in parts})
    obs = annotations(cells.tables, names, design.keys)
    for key in design.keys:
        mdata.obs[key] = pd.Categorical(labels(obs[key])) if key in design.levels else obs[key]
    return mdata


def setup_arguments(kinds: Sequence[str], design: Design) -> dict[str, object]:
    return {
        "modalities": {f"{kind}_layer": kind for kind in kinds},
        "batch_key": design.batch_key,
        "categorical_covariate_keys": [k for k in design.levels if k != design.batch_key] or None,
        "continuous_covariate_keys": design.continuous or None,
    }
