"""The genes, or other features, that a query and a reference have in common."""

import os
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from mcr_core import MCRError
from mcr_singlecell.data.features import ID_COLUMNS, as_var, ids_of, match_features
from mcr_singlecell.data.modality import Modality
from mcr_singlecell.data.naming import evident_kind
from mcr_singlecell.reference.annotation import link_peaks

#: With fewer, cells cannot be told apart once some are hidden for a test.
MIN_SHARED = 10
#: Columns of `var` that hold symbols where the index holds identifiers, as in CELLxGENE's files.
SYMBOL_COLUMNS = ("feature_name", "gene_symbols", "gene_symbol", "gene_name", "symbol")
#: An Ensembl identifier: its species, and its number without a version.
ENSEMBL = r"^(ENS[A-Z]*G)(\d+)(?:\.\d+)?$"


class Genes(NamedTuple):
    """A modality as genes: its own features, or those that its peaks overlap."""

    modality: Modality
    var: pd.DataFrame
    links: sparse.csr_array  #: (the modality's features, genes)
    are_activities: bool = False

    @classmethod
    def of(cls, modality: Modality) -> "Genes":
        return cls(modality, modality.var, sparse.eye_array(len(modality.var), format="csr"))


@dataclass(frozen=True)
class SharedGenes:
    """Both matrices of links have a column for each shared gene."""

    query: Modality
    reference: Modality
    query_links: sparse.csr_array
    reference_links: sparse.csr_array
    names: pd.Index
    #: Of all the reference's features, in the kind of name that the query has.
    reference_names: pd.Index
    with_activities: list[Modality]  #: the sides whose peaks are counted as genes

    @classmethod
    def find(
        cls,
        in_query: list[Modality],
        in_reference: list[Modality],
        annotation: str | os.PathLike[str] | None,
    ) -> "SharedGenes":
        """Of the two modalities that share most. With an `annotation`, peaks count as genes."""
        if annotation is not None and not any(map(_has_peaks, [*in_query, *in_reference])):
            raise MCRError(
                "An annotation turns peaks into gene activities, but no features are named like "
                "the peak 'chr1:1000-1500'. Rename the peaks, or leave the annotation out."
            )
        options = [
            cls._between(query, reference)
            for query, reference in product(
                _as_genes(in_query, annotation), _as_genes(in_reference, annotation)
            )
        ]
        # Measured genes are better than their activities, if there are enough.
        best = max(options, key=lambda one: (one._is_direct, len(one.names)))
        if len(best.names) < MIN_SHARED:
            raise MCRError(best._too_few(annotation is not None))
        best._check_species()
        return best

    @property
    def are_activities(self) -> bool:
        return bool(self.with_activities)

    @property
    def _is_direct(self) -> bool:
        return len(self.names) >= MIN_SHARED and not self.are_activities

    @classmethod
    def _between(cls, query: Genes, reference: Genes) -> "SharedGenes":
        matches = [
            match_features(_unversioned(query_var), _unversioned(reference_var))
            for query_var, reference_var in product(_namings(query.var), _namings(reference.var))
        ]
        rows = max(matches, key=lambda found: np.sum(found >= 0))
        shared = np.flatnonzero(rows >= 0)
        # The result is named as the query is, whichever names matched best.
        named = query.var.iloc[shared] if not query.are_activities else reference.var
        reference_var = max(
            _namings(reference.modality.var),
            key=lambda var: np.sum(match_features(_unversioned(named), _unversioned(var)) >= 0),
        )
        return cls(
            query.modality,
            reference.modality,
            query.links[:, shared],
            reference.links[:, rows[shared]],
            query.var.index[shared],
            reference_var.index,
            [side.modality for side in (query, reference) if side.are_activities],
        )

    def _too_few(self, has_annotation: bool) -> str:
        names = self.query.var.index, self.reference.var.index
        finding = (
            f"The query and the reference share {len(self.names)} features, and at least "
            f"{MIN_SHARED} are needed. The query's are named like {names[0][0]!r}, and the "
            f"reference's like {names[1][0]!r}."
        )
        if not has_annotation and _has_peaks(self.query) != _has_peaks(self.reference):
            return (
                f"{finding} To compare peaks with genes, give a GTF or BED file of the genes as "
                "annotation= (--annotation)."
            )
        if len(names[0]) < MIN_SHARED:
            return f"The query has {len(names[0])} features, and at least {MIN_SHARED} are needed."
        species = [index[:1].str.extract(ENSEMBL)[0].dropna().tolist() for index in names]
        if all(species) and species[0] != species[1]:
            return f"{finding} Those are of different species. Use a reference of the query's."
        return f"{finding} Give both the same kind of name, from the same species."

    def _check_species(self) -> None:
        """Human symbols are in capitals, and those of mice and rats are capitalised."""
        if self.are_activities or self.query.kind != "rna":
            return
        in_reference = self.reference_names[self.reference_links.T.tocsr().indices]
        styles = {_style(self.names), _style(in_reference)}
        if styles == {"capitals", "capitalised"}:
            differing = np.argmax(self.names != in_reference)
            raise MCRError(
                f"The query has {self.names[differing]!r} where the reference has "
                f"{in_reference[differing]!r}, so they seem to be of different species, such as "
                "mouse and human. Use a reference of the query's species. To impute across species "
                "anyway, first give the reference's genes the names of their orthologues."
            )


def _has_peaks(modality: Modality) -> bool:
    return evident_kind(modality.var[[]]) == "atac"


def _as_genes(modalities: list[Modality], annotation: str | os.PathLike[str] | None) -> list[Genes]:
    genes = [Genes.of(modality) for modality in modalities]
    if annotation is not None:
        for modality in filter(_has_peaks, modalities):
            genes.append(Genes(modality, *link_peaks(modality.var.index, annotation), True))
    return genes


def _namings(var: pd.DataFrame) -> list[pd.DataFrame]:
    """The features under each kind of name that they have, their own first."""
    columns = [var[column] for column in (*SYMBOL_COLUMNS, *ID_COLUMNS) if column in var]
    all_names = [pd.Index(names).astype(str).rename(None) for names in (var.index, *columns)]
    return [as_var(names, ids_of(var)) for names in all_names]


def _unversioned(var: pd.DataFrame) -> pd.DataFrame:
    return var.set_axis(var.index.str.replace(ENSEMBL, r"\1\2", regex=True))


def _style(names: pd.Index, *, min_share: float = 0.8) -> str:
    if np.mean(names.str.isupper()) > min_share:
        return "capitals"
    return "capitalised" if np.mean(names.str.match(r"[A-Z][^A-Z]*[a-z]")) > min_share else ""
