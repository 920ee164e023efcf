"""A query and its reference, found and checked before anything is fitted."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData

from mcr_core import MCRError, MCRWarning, listed
from mcr_singlecell.data.cells import MatchedCells
from mcr_singlecell.data.design import MAX_LEVELS, find_columns, labels
from mcr_singlecell.data.features import as_var, columns_of, ids_of, match_features
from mcr_singlecell.data.finding import Data, Finder, Layer
from mcr_singlecell.data.modality import Modality, count_shared
from mcr_singlecell.data.naming import as_list, has, names_of, pick
from mcr_singlecell.data.stores import with_tables
from mcr_singlecell.reference.shared import SharedGenes

#: The fewest cells of a query, and of a reference. Fewer cannot show their genes' spreads.
MIN_CELLS = 30
ROLES = ("query", "reference")


class Reference(NamedTuple):
    """The arguments of `CellImputer.fit` that describe a reference."""

    data: Data
    annotation: str | os.PathLike[str] | None = None
    label_key: str | None = None

    @classmethod
    def given(
        cls, data: Data | None, annotation: str | os.PathLike[str] | None, label_key: str | None
    ) -> "Reference | None":
        if data is not None:
            return cls(with_tables(data), annotation, label_key)
        if annotation is not None or label_key is not None:
            raise MCRError(
                "An annotation and a label key describe a reference. Give one as reference= "
                "(--reference), or leave them out."
            )
        return None


@dataclass(frozen=True)
class Target:
    """Features of one of the reference's modalities, to impute in the query."""

    modality: Modality
    columns: np.ndarray
    var: pd.DataFrame  #: of those columns
    is_tested: bool  #: whether they are like the shared genes, which can be hidden in the query


@dataclass(frozen=True)
class QueryAndReference:
    query: MatchedCells
    shared: SharedGenes
    targets: list[Target]
    labels: pd.Series | None  #: of the cells of `shared.reference`; NaN where one has none

    @classmethod
    def find(
        cls,
        finder: Finder,
        data: Data,
        other: AnnData | None,
        reference: Reference,
        batch_key: str | None,
    ) -> "QueryAndReference":
        """The `finder`'s source is a modality of the query, and its targets are the reference's."""
        if other is not None:
            raise MCRError("With a reference, give the query as one AnnData or MuData.")
        in_query = replace(finder, target=None).modalities(data)
        if finder.source:
            in_query = [pick(in_query, name) for name in as_list(finder.source)]
        in_reference = replace(finder, source=None).modalities(reference.data)
        _check_not_empty(in_query, "query")
        _check_not_empty(in_reference, "reference")
        in_layers = _with_layers(finder, in_query, in_reference)
        shared = SharedGenes.find(*in_layers, reference.annotation)
        for role, modality in ("query", shared.query), ("reference", shared.reference):
            _check_counts(modality, role, finder.layer)
        try:
            query = MatchedCells.match(data, [shared.query], None, as_list(batch_key))
        except MCRError as error:
            raise MCRError(f"The batch key is for the query alone. {error}") from error
        targets = _targets(shared, in_layers[1], as_list(finder.target))
        return cls(query, shared, targets, _labels(reference, shared.reference))

    def with_first_target(self, features: Sequence[str] | None) -> "QueryAndReference":
        """With one target alone: the one that has most of these features, or else the first."""
        if features is None:
            return replace(self, targets=self.targets[:1])
        wanted = as_var(as_list(features))
        found = [match_features(wanted, target.var) >= 0 for target in self.targets]
        best = int(np.argmax(np.sum(found, axis=1)))
        is_measured = ~found[best] & (match_features(wanted, as_var(self.shared.names)) >= 0)
        if is_measured.any():
            raise MCRError(
                f"The query has measured {listed(wanted.index[is_measured], 5)} itself, so leave "
                "that out of the features. An evaluation always lists the shared genes that it hid."
            )
        target = self.targets[best]
        columns_of(features, target.var.index, f"the reference's {target.modality.name}")
        return replace(self, targets=[target])

    def describe(self) -> str:
        """In one sentence."""
        shared = self.shared
        kind = "genes, through gene activities" if shared.are_activities else "features"
        return (
            f"The query's {len(shared.query.cells):,} cells and the reference's "
            f"{len(shared.reference.cells):,} share {len(shared.names):,} {kind}."
        )


def _check_not_empty(found: list[Modality], role: str) -> None:
    if not found or not any(len(modality.var) for modality in found):
        raise MCRError(f"The {role} holds no measured feature. Check that it is the right file.")


def layer_of(layer: Layer, role: str) -> Layer:
    """The setting `layer` for one of the ROLES, which it may name in place of modalities."""
    is_by_role = isinstance(layer, Mapping) and set(layer) <= set(ROLES)
    return cast(Mapping, layer).get(role) if is_by_role else layer


def _with_layers(
    finder: Finder, in_query: list[Modality], in_reference: list[Modality]
) -> tuple[list[Modality], list[Modality]]:
    """One name serves whichever side has it. Messages then name the side."""
    if isinstance(finder.layer, str):
        finder.with_layers([*in_query, *in_reference])  # It refuses one that neither side has.

    def prepared(found: list[Modality], role: str) -> list[Modality]:
        layer = layer_of(finder.layer, role)
        parts = [part for part in found if len(part.var)]
        used = replace(finder, layer=layer).with_layers(parts, strict=layer is not finder.layer)
        return [replace(part, place=f"{part.place} of the {role}") for part in used]

    return prepared(in_query, "query"), prepared(in_reference, "reference")


def _check_counts(modality: Modality, role: str, layer: Layer) -> None:
    repeated = modality.cells[modality.cells.duplicated()]
    if len(repeated):
        raise MCRError(
            f"The {role} repeats {len(repeated):,} of its cells' names, such as {repeated[0]!r}. "
            "Make them unique, as obs_names_make_unique() does."
        )
    modality.check()
    try:
        modality.check_counts()
    except MCRError as error:
        if not isinstance(layer, str):
            raise
        raise MCRError(
            f"{error} If the two sides' layers differ, pass layer={{'query': ..., 'reference': "
            "...} (--layer and --reference-layer)."
        ) from error
    if modality.measured.sum() < MIN_CELLS:
        raise MCRError(
            f"The {role} has {modality.measured.sum()} cells with counts, and at least {MIN_CELLS} "
            "are needed. Give more cells."
        )


def _targets(shared: SharedGenes, in_reference: list[Modality], names: list[str]) -> list[Target]:
    """The reference's other modalities, and then the rest of the one that the query shares."""
    others = []
    for modality in in_reference:
        if modality is shared.reference:
            continue
        if count_shared(modality, shared.reference) >= MIN_CELLS:
            others.append(modality)
        elif not names:
            _warn(f"{modality.name} is not imputed: under {MIN_CELLS} reference cells have it.")
    usable = [*others, shared.reference]
    for name in names:
        if not has(usable, name):
            raise MCRError(
                f"The reference cannot give {name!r}. The modalities that {MIN_CELLS} of its cells "
                f"have together with {shared.reference.name} are: {names_of(usable)}."
            )
    targets = []
    for modality in [pick(usable, name) for name in names] or usable:
        modality.check()
        columns = np.arange(len(modality.var))
        is_shared = modality is shared.reference
        var = as_var(
            shared.reference_names if is_shared else modality.var.index, ids_of(modality.var)
        )
        is_tested = is_shared and not shared.are_activities and modality.kind == "rna"
        if is_shared and not shared.are_activities:
            lacking = np.setdiff1d(columns, shared.reference_links.nonzero()[0])
            if not len(lacking) and others and not names:
                continue
            if len(lacking):
                columns = lacking
            else:
                _warn(
                    "The reference has no feature that the query lacks, so the shared ones are "
                    "denoised. If the two are swapped, swap them back."
                )
        targets.append(Target(modality, columns, var.iloc[columns], is_tested))
    return targets


def _warn(message: str) -> None:
    warnings.warn(message, MCRWarning, stacklevel=6)


def _labels(reference: Reference, modality: Modality) -> pd.Series | None:
    key = reference.label_key
    if key is None:
        return None
    holders = [modality.owner, reference.data]
    if isinstance(reference.data, MuData):
        holders += reference.data.mod.values()
    tables = [holder.obs for holder in holders if holder.obs_names.is_unique]
    try:
        column = find_columns(tables, modality.cells, [key], allow_gaps=True)[key]
    except MCRError as error:
        raise MCRError(f"The label key must be a column of the reference. {error}") from error
    is_labelled = column.notna() & modality.measured
    n_labelled = is_labelled.sum()
    if n_labelled < MIN_CELLS:
        raise MCRError(
            f"The reference's obs[{key!r}] labels {n_labelled} cells, and at least {MIN_CELLS} are "
            "needed. Is it the right column?"
        )
    if column.nunique() > min(MAX_LEVELS, n_labelled / 2):
        raise MCRError(
            f"The reference's obs[{key!r}] has {column.nunique():,} different values in "
            f"{n_labelled:,} cells, which is too many for labels. Is it the right column?"
        )
    return pd.Series(labels(column), column.index, name=key).where(is_labelled)
