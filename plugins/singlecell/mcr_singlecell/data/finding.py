"""Find the modalities in whatever the user holds, and choose the source and the target."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData

from mcr_core import MCRError, require
from mcr_singlecell.data.modality import KINDS, Modality
from mcr_singlecell.data.scales import CONTINUOUS

Data: TypeAlias = MuData | AnnData
Names = str | Sequence[str] | None
Layer = str | Mapping[str, str | None] | None

MARK = "imputed_by"  # the entry of `uns` that tells our results from measurements
WORDS = {
    "protein": {"protein", "proteins", "prot", "adt", "antibody", "cite"},
    "atac": {"atac", "peak", "peaks", "accessibility", "chromatin"},
    "rna": {"rna", "gex", "gene", "genes", "expression"},
}
FEATURE_NAMES = {"atac": r"[:_-]\d+[_-]\d+$", "protein": r"(?i)totalseq|(?:^|[_-])adt(?:$|[_-])"}
TYPE_COLUMNS = ("feature_types", "feature_type", "modality")
LARGEST_PANEL = 400  # of proteins


def kind_named(name: str) -> str | None:
    words = set(re.split(r"[^a-z]+", name.lower()))
    return next((kind for kind, known in WORDS.items() if words & known), None)


def is_result(settings: Any) -> bool:
    return isinstance(settings, Mapping) and MARK in settings


TIE = 0.95  # a few cells without counts should not turn the direction round


@dataclass(frozen=True)
class Finder:
    """`source` and `target` are names of modalities, or their kinds in any usual spelling."""

    source: Names = None
    target: Names = None
    layer: Layer = None
    kinds: Mapping[str, str] | None = None

    def modalities(self, data: Data, other: AnnData | None = None) -> list[Modality]:
        for part in (part for part in (data, other) if isinstance(part, AnnData)):
            if not all(isinstance(table, pd.DataFrame) for table in (part.obs, part.var)):
                raise MCRError(
                    "obs or var is not in memory. Use a CellImputer, or load them first, as in "
                    "adata.obs = adata.obs.to_memory()."
                )
        if isinstance(data, MuData) and other is None:
            found = [
                _whole(adata, name, f"mdata[{name!r}]")
                for name, adata in data.mod.items()
                if not is_result(adata.uns.get("mcr"))
            ]
        elif isinstance(data, AnnData) and other is None:
            found = _split(data) + self._in_obsm(data)
        elif isinstance(data, AnnData) and isinstance(other, AnnData):
            found = self._two(data, other)
        else:
            given = " and ".join(type(part).__name__ for part in (data, other) if part is not None)
            raise MCRError(f"Give a MuData, or one or two AnnData objects, not {given}.")
        kinds, valid = self.kinds or {}, (*KINDS, CONTINUOUS)
        for name, kind in kinds.items():
            require(kind in valid, f"The kind of {name}", kind, f"one of {', '.join(valid)}")
        return [
            replace(m, continuous=True)
            if kinds.get(m.name) == CONTINUOUS
            else replace(m, kind=kinds.get(m.name, m.kind))
            for m in found
        ]

    @property
    def named(self) -> list[str]:
        return [*as_list(self.source), *as_list(self.target)]

    def directions(self, found: list[Modality]) -> list[tuple[list[Modality], Modality]]:
        """Each target with its sources, of which the first shares the most cells with it.

        Unless told, every modality that some cells lack is a target, the scarcest first. If there
        is none, the one that is not RNA is.
        """
        if len(found) < 2:
            held = f"only {found[0].name}" if found else "no measured modality"
            raise MCRError(
                f"The data hold {held}, and learning needs cells measured in two modalities. "
                "Give a second AnnData object or file, or apply a saved model."
            )
        if unknown := sorted(set(self.kinds or ()) - {m.name for m in found}):
            raise MCRError(
                f"A kind is given for {unknown[0]!r}, but the modalities are {_names(found)}. "
                "Use one of those names, or give the kind as the source or the target."
            )
        given = [
            [pick(found, n).name for n in as_list(each)] for each in (self.source, self.target)
        ]
        used = self.with_layers(
            [m for m in found if not all(given) or m.name in given[0] + given[1]]
        )
        sources, targets = ([pick(used, name) for name in dict.fromkeys(own)] for own in given)
        if not targets:
            everyone = len({cell for m in used for cell in m.cells[m.measured]})
            most = max(m.measured.sum() for m in used)
            first, *rest = sorted(
                [m for m in used if m not in sources] or used,
                key=lambda m: (m.measured.sum() < TIE * most, KINDS.index(m.kind)),
                reverse=True,
            )
            targets = [first, *(m for m in rest if m.measured.sum() < everyone)]
        return [(_sources_of(target, sources or used, bool(sources)), target) for target in targets]

    def pair(self, found: list[Modality]) -> tuple[Modality, Modality]:
        """For a model of two modalities."""
        (source, *others), target = self.directions(found)[0]
        if others or (len(found) > 2 and not (self.source and self.target)):
            raise MCRError(
                f"There are several modalities ({_names(found)}): name source and target, one each."
            )
        return source, target

    def with_layers(self, chosen: list[Modality], strict: bool = True) -> list[Modality]:
        """One name serves whichever modalities have that layer; the others use X."""
        if isinstance(self.layer, Mapping):
            asked = {
                pick(chosen, n).name: layer for n, layer in self.layer.items() if has(chosen, n)
            }
            if strict and len(asked) < len(self.layer):
                raise MCRError(f"layer names {', '.join(self.layer)}; in use are {_names(chosen)}.")
            return [_from_layer(m, asked.get(m.name)) for m in chosen]
        having = [self.layer in _layers(m) for m in chosen]
        return [
            _from_layer(m, self.layer if has_it or (strict and not any(having)) else None)
            for m, has_it in zip(chosen, having, strict=True)
        ]

    def _in_obsm(self, adata: AnnData) -> list[Modality]:
        keys = [
            key
            for key in adata.obsm
            if key in self.named or (kind_named(key) == "protein" and not key.startswith("X_"))
            if not is_result(adata.uns.get(key))
        ]
        found = []
        for key in keys:
            matrix, kind = adata.obsm[key], kind_named(key) or "protein"
            names = adata.uns.get("protein_names", ())
            if isinstance(matrix, pd.DataFrame):
                names, matrix = matrix.columns, matrix.to_numpy(np.float32, na_value=np.nan)
            elif hasattr(matrix, "columns"):  # a frame from anndata's `read_lazy`
                names = matrix.columns
                matrix = np.stack([matrix[name].data for name in names], axis=1)
            elif len(names) != matrix.shape[1]:
                names = [f"{kind}_{index}" for index in range(matrix.shape[1])]
            name = key if len(keys) > 1 or key in self.named else kind
            var = pd.DataFrame(index=pd.Index(names).astype(str))
            found.append(Modality(name, kind, adata, var, matrix, f"adata.obsm[{key!r}]"))
        return found

    def _two(self, first: AnnData, second: AnnData) -> list[Modality]:
        """Each is named by what it evidently holds; failing that, the first is the source."""
        kinds = [_evident_kind(adata.var) for adata in (first, second)]
        source, target = (next(iter(as_list(each)), None) for each in (self.source, self.target))
        spare = [n for n in (source, target) if not n or kind_named(n) not in {*kinds} - {None}]
        small = second.n_vars <= LARGEST_PANEL and kinds[0] != "protein"
        usual = ["protein" if kinds[1] == "rna" else "rna", "protein" if small else "rna"]
        names = [
            kind or (spare.pop(0) if spare else None) or default
            for kind, default in zip(kinds, usual, strict=True)
        ]
        if names[0] == names[1]:
            names = [source or "source", target or "target"]
        return [_whole(first, names[0], names[0]), _whole(second, names[1], names[1])]


def as_list(names: Names) -> list[str]:
    many = isinstance(names, Sequence) and not isinstance(names, str)
    return list(names or ()) if many or names is None else [str(names)]


def shared(first: Modality, second: Modality) -> int:
    """How many cells were measured in both."""
    return int(first.cells[first.measured].isin(second.cells[second.measured]).sum())


def _sources_of(target: Modality, options: list[Modality], named: bool) -> list[Modality]:
    """Unless it was named, one that only cells with the target have would be of no use."""
    if not (options := [m for m in options if m is not target]):
        raise MCRError(f"source and target are both {target.name}. Name two modalities.")
    useful = [m for m in options if named or shared(m, target) < m.measured.sum()]
    useful += [m for m in options if any(shared(m, u) and not shared(u, target) for u in useful)]
    ranked = sorted(dict.fromkeys(useful or options), key=lambda m: -shared(m, target))
    return ranked if useful else ranked[:1]


def has(found: list[Modality], name: str) -> bool:
    return len(_matches(found, name)) == 1


def pick(found: list[Modality], name: str) -> Modality:
    require(
        isinstance(name, str) and has(found, name), "A modality", name, f"one of {_names(found)}"
    )
    return _matches(found, name)[0]


def _matches(found: list[Modality], name: str) -> list[Modality]:
    exact = [m for m in found if m.name == name]
    return exact or [m for m in found if m.kind == kind_named(name)]


def _names(found: list[Modality]) -> str:
    return ", ".join(modality.name for modality in found)


def _types(var: pd.DataFrame) -> pd.Series | None:
    return next((var[column].astype(str) for column in TYPE_COLUMNS if column in var), None)


def _evident_kind(var: pd.DataFrame) -> str | None:
    types = _types(var)
    if types is not None and len(types) and (kind := kind_named(types.mode().iloc[0])):
        return kind
    names = var.index[:1000].astype(str)
    shares = {kind: names.str.contains(pattern).sum() for kind, pattern in FEATURE_NAMES.items()}
    return next((kind for kind, count in shares.items() if count > len(names) / 2), None)


def _whole(adata: AnnData, name: str, place: str) -> Modality:
    others = {
        f"The layer {layer!r} holds counts: pass layer={layer!r} (--layer {layer}).": matrix
        for layer, matrix in adata.layers.items()
        if layer is not None
    }
    if adata.raw is not None and not adata.isbacked:
        others[f"{place}.raw holds counts: use {place}.raw.to_adata()."] = adata.raw.X
    kind = kind_named(name) or _evident_kind(adata.var) or "rna"
    matrix = adata.X if not adata.isbacked or "X" in adata.file else None
    return Modality(name, kind, adata, adata.var, matrix, f"{place}.X", others=others)


def _split(adata: AnnData) -> list[Modality]:
    """One modality for each feature type. Hashtags and guides keep their types' names."""
    whole = _whole(adata, _evident_kind(adata.var) or "rna", "adata")
    types = _types(adata.var)
    labels = [] if types is None else list(types.unique())
    if types is None or len({kind_named(label) for label in labels} - {None}) == 0:
        return [whole]
    names = types.map({label: kind_named(label) or label for label in labels})
    parts = {name: np.flatnonzero(names == name) for name in names.unique()}
    return [
        replace(whole, name=n, kind=kind_named(n) or "protein", var=adata.var.iloc[at], columns=at)
        for n, at in parts.items()
    ]


def _layers(modality: Modality) -> list[str]:
    in_x = modality.place.endswith(".X")
    return [name for name in modality.owner.layers if name is not None] if in_x else []


def _from_layer(modality: Modality, layer: str | None) -> Modality:
    if layer is None:
        return modality
    if layer not in (layers := _layers(modality)):
        raise MCRError(
            f"{modality.name} has no layer {layer!r}. Its layers: {', '.join(layers) or 'none'}."
        )
    place = f"{modality.place.removesuffix('.X')}.layers[{layer!r}]"
    return replace(modality, matrix=modality.owner.layers[layer], place=place)
