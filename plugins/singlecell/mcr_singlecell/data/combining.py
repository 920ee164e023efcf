"""Put an input and its imputation into one MuData, with all that the input held."""

from collections.abc import Sequence

import anndata
import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData

from mcr_singlecell.data.finding import Data, Finder
from mcr_singlecell.data.modality import Modality
from mcr_singlecell.data.writing import quiet_mudata


def as_mudata(data: Data, other: AnnData | None, used: Sequence[Modality]) -> MuData:
    """A modality for each AnnData object or feature type, and for those `used` from `obsm`."""
    if isinstance(data, MuData):
        return data
    found = list(used)
    for modality in Finder().modalities(data, other):
        if _is_in_x(modality) and not any(_are_same(modality, earlier) for earlier in used):
            found.append(modality)
    columns_by_type = {part.name: part.columns for part in found if part.columns is not None}
    by_type = _split_by_type(data, columns_by_type) if len(columns_by_type) > 1 else {}
    parts = {}
    for modality in found:
        if modality.name in by_type:
            parts[modality.name] = by_type[modality.name]
        else:
            parts[modality.name] = modality.owner if _is_in_x(modality) else modality.to_anndata()
    with quiet_mudata():
        whole = MuData(parts)
    if by_type and data.varp:  # Links between types, such as genes and peaks, fit no one modality.
        order = np.concatenate(list(columns_by_type.values()))
        _set_features(whole, _by_feature(data)[order], _features(whole, list(columns_by_type)))
    return whole


def add_modality(whole: MuData, key: str, adata: AnnData) -> None:
    """Add or replace one. mudata's own update garbles or refuses the whole's var, varm and varp."""
    others = [name for name in whole.mod if name != key]
    kept = _by_feature(whole)[_features(whole, others)]
    whole.var = whole.var[[]]
    for name in kept.obsm:
        del whole.varm[name]
    whole.varp.clear()
    whole.mod[key] = adata
    with quiet_mudata():
        whole.update()
    _set_features(whole, kept, _features(whole, others))


def _is_in_x(modality: Modality) -> bool:
    return ".obsm[" not in modality.place


def _are_same(first: Modality, second: Modality) -> bool:
    """Whether they are the same features of one AnnData, in whichever layer."""
    return first.owner is second.owner and first.var.equals(second.var)


def _split_by_type(adata: AnnData, columns_by_type: dict[str, np.ndarray]) -> dict[str, AnnData]:
    """An AnnData for each type. `raw` has features of its own, so it goes whole to the largest."""
    loaded = adata.to_memory()
    raw = loaded.raw
    loaded.raw = None
    parts = {name: loaded[:, columns].copy() for name, columns in columns_by_type.items()}
    if raw is not None:
        largest = max(parts.values(), key=lambda part: part.n_vars)
        largest.raw = AnnData(raw.X, var=raw.var, varm=dict(raw.varm))
    return parts


def _features(whole: MuData, names: Sequence[str]) -> np.ndarray:
    """The rows of the whole's `var` that belong to these modalities."""
    return np.flatnonzero(np.any([whole.varmap[name].ravel() for name in names], axis=0))


def _by_feature(data: Data) -> AnnData:
    """var, varm and varp as obs, obsm and obsp, under numbers, since features' names may repeat."""
    numbers = np.arange(data.n_vars).astype(str)
    masks = getattr(data, "mod", ())  # mudata keeps one in `varm` for each modality
    varm = {
        name: value.set_axis(numbers) if isinstance(value, pd.DataFrame) else value
        for name, value in data.varm.items()
        if name not in masks
    }
    return AnnData(obs=data.var.set_axis(numbers), obsm=varm, obsp=dict(data.varp))


def _set_features(whole: MuData, known: AnnData, rows: np.ndarray) -> None:
    """The inverse of `_by_feature`, for these rows. The rest get missing values, and no links."""
    rest = np.setdiff1d(np.arange(whole.n_vars), rows)
    blank = AnnData(obs=pd.DataFrame(index=rest.astype(str)))
    padded = anndata.concat([known, blank], join="outer", pairwise=True, index_unique="-")
    padded = padded[np.argsort(np.r_[rows, rest])].copy()
    whole.var = padded.obs.set_axis(whole.var_names)
    whole.varp.update(padded.obsp)
    for name, value in padded.obsm.items():
        if isinstance(value, pd.DataFrame):
            padded.strings_to_categoricals(value)  # HDF5 has no missing string
            value = value.set_axis(whole.var_names)
        whole.varm[name] = value
