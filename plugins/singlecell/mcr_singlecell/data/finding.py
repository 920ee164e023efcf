"""Find the modalities in whatever the user holds, and choose the source and the target."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData

from mcr_core import MCRError, require
from mcr_singlecell.data.modality import KINDS, Modality, count_measured, count_shared
from mcr_singlecell.data.naming import (
    Names,
    as_list,
    evident_kind,
    feature_types,
    has,
    is_result,
    kind_named,
    names_of,
    pick,
)
from mcr_singlecell.data.scales import CONTINUOUS

Data: TypeAlias = MuData | AnnData
#: The layer that holds counts: one name, a name for each modality, or None for X.
Layer: TypeAlias = str | Mapping[str, str | None] | None

#: A second AnnData with no sign of its kind is taken as proteins if it has no more features.
MAX_PROTEINS = 400
#: A modality counts as scarce below this share of the commonest one's cells. A few cells without
#: counts should not turn the direction round.
SCARCE_SHARE = 0.95


@dataclass(frozen=True)
class Finder:
    """`source` and `target` are names of modalities, or their kinds in any usual spelling."""

    source: Names = None
    target: Names = None
    layer: Layer = None
    kinds: Mapping[str, str] | None = None

    def modalities(self, data: Data, other: AnnData | None = None) -> list[Modality]:
        """All the measured modalities, each in its X. Earlier imputations are left out."""
        for part in (data, other):
            if isinstance(part, AnnData):
                _check_tables(part)
        if isinstance(data, MuData) and other is None:
            found = [
                _from_x(adata, name, f"mdata[{name!r}]")
                for name, adata in data.mod.items()
                if not is_result(adata.uns.get("mcr"))
            ]
        elif isinstance(data, AnnData) and other is None:
            found = _by_feature_type(data) + self._in_obsm(data)
        elif isinstance(data, AnnData) and isinstance(other, AnnData):
            found = self._from_two(data, other)
        else:
            given = " and ".join(type(part).__name__ for part in (data, other) if part is not None)
            raise MCRError(f"Give a MuData, or one or two AnnData objects, not {given}.")
        return self._with_kinds(found)

    def directions(self, found: list[Modality]) -> list[tuple[list[Modality], Modality]]:
        """Each target's sources, and the target. The first source shares most cells with it."""
        if len(found) < 2:
            held = f"only {found[0].name}" if found else "no measured modality"
            raise MCRError(
                f"The data hold {held}, and learning needs cells measured in two modalities. "
                "Give a second AnnData object or file, or apply a saved model."
            )
        unknown = sorted(set(self.kinds or ()) - {modality.name for modality in found})
        if unknown:
            raise MCRError(
                f"A kind is given for {unknown[0]!r}, but the modalities are {names_of(found)}. "
                "Use one of those names, or give the kind as the source or the target."
            )
        source_names = [pick(found, name).name for name in as_list(self.source)]
        target_names = [pick(found, name).name for name in as_list(self.target)]
        if source_names and target_names:
            found = [modality for modality in found if modality.name in source_names + target_names]
        used = [self._without_false_peaks(modality) for modality in self.with_layers(found)]
        sources = [pick(used, name) for name in dict.fromkeys(source_names)]
        targets = [pick(used, name) for name in dict.fromkeys(target_names)]
        return [
            (_sources_of(target, sources or used, are_named=bool(sources)), target)
            for target in targets or _default_targets(used, sources)
        ]

    def pair(self, found: list[Modality]) -> tuple[Modality, Modality]:
        """The source and the target, for a model of exactly two modalities."""
        # Such a model takes peaks as counts, however dense they are.
        kinds = {modality.name: modality.kind for modality in found} | dict(self.kinds or {})
        sources, target = replace(self, kinds=kinds).directions(found)[0]
        if len(sources) > 1 or (len(found) > 2 and not (self.source and self.target)):
            raise MCRError(
                f"There are several modalities ({names_of(found)}): name source and target, one "
                "each."
            )
        return sources[0], target

    def with_layers(self, chosen: list[Modality], strict: bool = True) -> list[Modality]:
        """The modalities in their layers. One name serves those that have it; the others use X.

        If `strict`, a layer that serves none of them is an error.
        """
        if isinstance(self.layer, Mapping):
            layers = {
                pick(chosen, name).name: layer
                for name, layer in self.layer.items()
                if has(chosen, name)
            }
            if strict and len(layers) < len(self.layer):
                raise MCRError(
                    f"A layer is given for {', '.join(self.layer)}, but the modalities in use are "
                    f"{names_of(chosen)}. Use those names."
                )
            return [_from_layer(modality, layers.get(modality.name)) for modality in chosen]
        having = [modality for modality in chosen if self.layer in _layers(modality)]
        if strict and not having:
            having = chosen  # The first of them then says which layers there are.
        return [
            _from_layer(modality, self.layer) if modality in having else modality
            for modality in chosen
        ]

    def _without_false_peaks(self, modality: Modality, *, max_open: float = 0.75) -> Modality:
        """Peaks are mostly closed. Values that are nearly never 0 are scores, such as of motifs."""
        if modality.name in (self.kinds or ()) or modality.kind != "atac" or modality.qc.fault:
            return modality
        n_open = modality.qc.detections.sum()
        is_dense = n_open > max_open * modality.measured.sum() * len(modality.var)
        is_binary = modality.qc.sums.sum() == n_open
        return replace(modality, continuous=True) if is_dense and not is_binary else modality

    def _with_kinds(self, found: list[Modality]) -> list[Modality]:
        kinds = self.kinds or {}
        valid = (*KINDS, CONTINUOUS)
        for name, kind in kinds.items():
            require(kind in valid, f"The kind of {name}", kind, f"one of {', '.join(valid)}")
        declared = []
        for modality in found:
            kind = kinds.get(modality.name, modality.kind)
            if kind == CONTINUOUS:
                declared.append(replace(modality, continuous=True))
            else:
                declared.append(replace(modality, kind=kind))
        return declared

    def _in_obsm(self, adata: AnnData) -> list[Modality]:
        """Those that were named, and any proteins, which is where scvi-tools keeps them."""
        named = [*as_list(self.source), *as_list(self.target)]
        keys = []
        for key in adata.obsm:
            is_protein = kind_named(key) == "protein" and not key.startswith("X_")
            if (key in named or is_protein) and not is_result(adata.uns.get(key)):
                keys.append(key)
        found = []
        for key in keys:
            modality = _from_obsm(adata, key)
            is_sole_guess = len(keys) == 1 and key not in named
            found.append(replace(modality, name=modality.kind) if is_sole_guess else modality)
        return found

    def _from_two(self, first: AnnData, second: AnnData) -> list[Modality]:
        """Each is named by what it evidently holds. Failing that, the first is the source."""
        first_kind = evident_kind(first.var)
        second_kind = evident_kind(second.var)
        evident = {first_kind, second_kind} - {None}
        source = next(iter(as_list(self.source)), None)
        target = next(iter(as_list(self.target)), None)
        # The user's names that no evident kind has taken. None stands for one that was not given.
        spare = iter([name for name in (source, target) if kind_named(name or "") not in evident])

        first_default = "protein" if second_kind == "rna" else "rna"
        could_be_proteins = second.n_vars <= MAX_PROTEINS and first_kind != "protein"
        second_default = "protein" if could_be_proteins else "rna"
        first_name = first_kind or next(spare, None) or first_default
        second_name = second_kind or next(spare, None) or second_default
        if first_name == second_name:
            first_name = source or "source"
            second_name = target or "target"
        return [_from_x(first, first_name, first_name), _from_x(second, second_name, second_name)]


def _default_targets(modalities: list[Modality], sources: list[Modality]) -> list[Modality]:
    """Every modality that some cells lack, the scarce ones first, and RNA last among equals.

    If no cell lacks any, the first in that order is the only target.
    """
    n_cells = count_measured(modalities)
    most = max(modality.measured.sum() for modality in modalities)

    def priority(modality: Modality) -> tuple[bool, int]:
        return modality.measured.sum() < SCARCE_SHARE * most, KINDS.index(modality.kind)

    options = [modality for modality in modalities if modality not in sources] or modalities
    first, *rest = sorted(options, key=priority, reverse=True)
    return [first, *(modality for modality in rest if modality.measured.sum() < n_cells)]


def _sources_of(target: Modality, options: list[Modality], are_named: bool) -> list[Modality]:
    """The options that can help, by how many cells they share with the target."""
    options = [modality for modality in options if modality is not target]
    if not options:
        raise MCRError(f"source and target are both {target.name}. Name two modalities.")
    # One that only the cells with the target have is of no use in itself.
    useful = [
        modality
        for modality in options
        if are_named or count_shared(modality, target) < modality.measured.sum()
    ]
    # But it may be the bridge from a source that is never measured with the target.
    apart = [modality for modality in useful if not count_shared(modality, target)]
    useful += [
        bridge for bridge in options if any(count_shared(bridge, modality) for modality in apart)
    ]
    ranked = sorted(
        dict.fromkeys(useful or options), key=lambda modality: -count_shared(modality, target)
    )
    return ranked if useful else ranked[:1]


def _check_tables(adata: AnnData) -> None:
    if not (isinstance(adata.obs, pd.DataFrame) and isinstance(adata.var, pd.DataFrame)):
        raise MCRError(
            "obs or var is not in memory. Use a CellImputer, or load them first, as in "
            "adata.obs = adata.obs.to_memory()."
        )


def _from_x(adata: AnnData, name: str, place: str) -> Modality:
    alternatives = {
        f"The layer {layer!r} holds counts: pass layer={layer!r} (--layer {layer}).": matrix
        for layer, matrix in adata.layers.items()
        if layer is not None
    }
    if adata.raw is not None and not adata.isbacked:
        alternatives[f"{place}.raw holds counts: use {place}.raw.to_adata()."] = adata.raw.X
    kind = kind_named(name) or evident_kind(adata.var) or "rna"
    matrix = adata.X if not adata.isbacked or "X" in adata.file else None
    return Modality(name, kind, adata, adata.var, matrix, f"{place}.X", alternatives=alternatives)


def _from_obsm(adata: AnnData, key: str) -> Modality:
    matrix = adata.obsm[key]
    kind = kind_named(key) or "protein"
    names = adata.uns.get("protein_names", ())
    if isinstance(matrix, pd.DataFrame):
        names = matrix.columns
        matrix = matrix.to_numpy(np.float32, na_value=np.nan)
    elif hasattr(matrix, "columns"):  # a frame from anndata's `read_lazy`
        names = matrix.columns
        matrix = np.stack([matrix[name].data for name in names], axis=1)
    elif len(names) != matrix.shape[1]:
        names = [f"{kind}_{index}" for index in range(matrix.shape[1])]
    var = pd.DataFrame(index=pd.Index(names).astype(str))
    return Modality(key, kind, adata, var, matrix, f"adata.obsm[{key!r}]")


def _by_feature_type(adata: AnnData) -> list[Modality]:
    """One modality for each feature type. Hashtags and guides keep their types' names."""
    whole = _from_x(adata, evident_kind(adata.var) or "rna", "adata")
    types = feature_types(adata.var)
    if types is None or not any(kind_named(label) for label in types.unique()):
        return [whole]
    names = types.map({label: kind_named(label) or label for label in types.unique()})
    parts = []
    for name in names.unique():
        columns = np.flatnonzero(names == name)
        kind = kind_named(name) or "protein"
        var = adata.var.iloc[columns]
        parts.append(replace(whole, name=name, kind=kind, var=var, columns=columns))
    return parts


def _layers(modality: Modality) -> list[str]:
    if not modality.place.endswith(".X"):
        return []
    return [name for name in modality.owner.layers if name is not None]


def _from_layer(modality: Modality, layer: str | None) -> Modality:
    if layer is None:
        return modality
    layers = _layers(modality)
    if layer not in layers:
        raise MCRError(
            f"{modality.name} has no layer {layer!r}. Its layers: {', '.join(layers) or 'none'}."
        )
    place = f"{modality.place.removesuffix('.X')}.layers[{layer!r}]"
    return replace(modality, matrix=modality.owner.layers[layer], place=place)
