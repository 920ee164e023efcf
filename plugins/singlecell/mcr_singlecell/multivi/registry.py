"""Read what scvi-tools has registered, and check what it would let pass."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from mudata import MuData
from scvi.data import AnnDataManager

from mcr_core import MCRError
from mcr_singlecell.data.design import Design, labels
from mcr_singlecell.data.finding import Finder
from mcr_singlecell.data.modality import KINDS, Modality
from mcr_singlecell.data.naming import pick
from mcr_singlecell.data.pseudonyms import pseudonyms

PREPARE = "MCRMultiVI.prepare(mdata) makes a copy that MultiVI can take."


def modalities(mdata: MuData, setup: Mapping[str, Any]) -> list[Modality]:
    """Those that `setup_mudata` was given, in MultiVI's order, once they are found fit for it."""
    given = setup.get("modalities") or {}
    names = {kind: given[f"{kind}_layer"] for kind in KINDS if given.get(f"{kind}_layer")}
    if not isinstance(mdata, MuData) or not names:
        raise MCRError(f"MultiVI needs a MuData and its `modalities`. {PREPARE}")
    if list(mdata.mod)[: len(names)] != list(names.values()):
        raise MCRError(
            f"MultiVI needs the modalities to start with {list(names.values())}. {PREPARE}"
        )
    finder = Finder(layer={name: setup.get(f"{kind}_layer") for kind, name in names.items()})
    found = finder.modalities(mdata)
    chosen = [replace(pick(found, name), kind=kind) for kind, name in names.items()]
    found = finder.with_layers(chosen)
    for modality in found:
        modality.check()
        modality.check_counts()
        if not modality.cells.equals(mdata.obs_names):
            raise MCRError(
                f"MultiVI pairs cells by position, but {modality.name} has other cells than the "
                f"rest, or another order. {PREPARE}"
            )
    return found


def check_features(mdata: MuData, features: Mapping[str, np.ndarray]) -> None:
    """Refuse data unless each modality has these features, in this order."""
    for name, wanted in features.items():
        if name not in mdata.mod or not np.array_equal(mdata[name].var_names, wanted):
            raise MCRError(
                f"MultiVI takes features by position, but those of {name} are not the model's, or "
                "are in another order. Reorder them, or use impute(), which matches by name."
            )


def design(manager: AnnDataManager) -> tuple[Design, pd.DataFrame]:
    """The design, with levels in the order of the module's inputs, and its columns of `obs`."""
    setup = manager.registry["setup_args"]
    batch_key = setup["batch_key"]
    levels = {}
    columns = {}
    if batch_key:
        levels[batch_key] = manager.get_state_registry("batch")["categorical_mapping"]
        columns[batch_key] = manager.get_from_registry("batch").ravel()
    if "extra_categorical_covs" in manager.data_registry:
        levels.update(manager.get_state_registry("extra_categorical_covs")["mappings"])
        columns.update(manager.get_from_registry("extra_categorical_covs").items())
    levels = {key: labels(pd.Series(names)) for key, names in levels.items()}
    obs = pd.DataFrame(
        {key: levels[key][np.asarray(codes, int)] for key, codes in columns.items()},
        index=manager.adata.obs_names,
    )
    continuous = list(setup["continuous_covariate_keys"] or ())
    for key in continuous:
        obs[key] = manager.get_from_registry("extra_continuous_covs")[key].to_numpy(float)
    return Design(batch_key, {key: list(names) for key, names in levels.items()}, continuous), obs


def with_pseudonyms(registry: Mapping[str, Any]) -> dict[str, Any]:
    """A plain copy for a model file, without the names of batches and of covariates' levels."""
    return _relabelled(registry, lambda _, levels: _pseudonyms(levels))


def with_names(registry: Mapping[str, Any], mdata: MuData) -> dict[str, Any]:
    """The inverse of `with_pseudonyms`, for the levels that these cells have."""

    def named(key: str, levels: np.ndarray) -> np.ndarray:
        names: dict[str, object] = {}
        for part in (mdata, *mdata.mod.values()):
            if key in part.obs:
                present = np.asarray(part.obs[key].dropna().unique())
                names.update(zip(_pseudonyms(present), present.tolist(), strict=True))
        pairs = zip(_pseudonyms(levels), levels, strict=True)
        return np.array([names.get(pseudonym, level) for pseudonym, level in pairs], object)

    return _relabelled(registry, named)


def _relabelled(
    registry: Mapping[str, Any], relabel: Callable[[str, np.ndarray], np.ndarray]
) -> dict[str, Any]:
    """`relabel` takes the name of a column of `obs`, and its levels."""
    copied = _without_pandas(registry)
    fields = copied["field_registries"]
    batch_key = copied["setup_args"]["batch_key"]
    if batch_key:
        batch = fields["batch"]["state_registry"]
        batch["categorical_mapping"] = relabel(batch_key, batch["categorical_mapping"])
    covariates = fields["extra_categorical_covs"]["state_registry"].get("mappings", {})
    for key, levels in covariates.items():
        covariates[key] = relabel(key, levels)
    return copied


def _pseudonyms(levels: np.ndarray) -> np.ndarray:
    return pseudonyms(labels(pd.Series(levels)))


def _without_pandas(value: Any) -> Any:
    """A copy of a registry, or of any entry of it, that a model file can hold."""
    if isinstance(value, Mapping):
        return {key: _without_pandas(item) for key, item in value.items()}
    is_pandas = isinstance(value, pd.Index | pd.api.extensions.ExtensionArray)
    return np.asarray(value) if is_pandas else value
