"""Tell a modality's kind from its names, and look a modality up by what the user calls it."""

import re
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import pandas as pd

from mcr_core import require
from mcr_singlecell.data.modality import Modality

#: One modality, several, or None to let the data decide.
Names: TypeAlias = str | Sequence[str] | None

#: The entry of `uns` that tells our results from measurements.
MARK = "imputed_by"
KIND_WORDS = {
    "protein": {"protein", "proteins", "prot", "adt", "antibody", "cite"},
    "atac": {"atac", "peak", "peaks", "accessibility", "chromatin"},
    "rna": {"rna", "gex", "gene", "genes", "expression"},
}
#: Such as "chr1:1000-1500", and "CD4_TotalSeqB" or "CD4_ADT".
FEATURE_PATTERNS = {
    "atac": r"[:_-]\d+[_-]\d+$",
    "protein": r"(?i)totalseq|(?:^|[_-])adt(?:$|[_-])",
}
#: The columns of `var` that may hold each feature's type.
TYPE_COLUMNS = ("feature_types", "feature_type", "modality")


def kind_named(name: str) -> str | None:
    """The kind that a word in this name stands for.

    >>> kind_named("Antibody Capture"), kind_named("ephys")
    ('protein', None)
    """
    words = set(re.split(r"[^a-z]+", name.lower()))
    for kind, kind_words in KIND_WORDS.items():
        if words & kind_words:
            return kind
    return None


def feature_types(var: pd.DataFrame) -> pd.Series | None:
    for column in TYPE_COLUMNS:
        if column in var:
            return var[column].astype(str)
    return None


def evident_kind(var: pd.DataFrame, *, n_names: int = 1000) -> str | None:
    """The kind of the commonest feature type, or else the one that most of the first names fit."""
    types = feature_types(var)
    if types is not None and len(types):
        kind = kind_named(types.mode().iloc[0])
        if kind:
            return kind
    names = var.index[:n_names].astype(str)
    for kind, pattern in FEATURE_PATTERNS.items():
        if names.str.contains(pattern).sum() > len(names) / 2:
            return kind
    return None


def is_result(settings: object) -> bool:
    """Whether an entry of `uns` records an imputation."""
    return isinstance(settings, Mapping) and MARK in settings


def as_list(names: Names) -> list[str]:
    if names is None:
        return []
    if isinstance(names, Sequence) and not isinstance(names, str):
        return list(names)
    return [str(names)]


def has(modalities: Sequence[Modality], name: str) -> bool:
    """Whether the name stands for exactly one of the modalities."""
    return len(_matches(modalities, name)) == 1


def pick(modalities: Sequence[Modality], name: str) -> Modality:
    """The modality with this name, or else the only one of the kind that the name stands for."""
    valid = isinstance(name, str) and has(modalities, name)
    require(valid, "A modality", name, f"one of {names_of(modalities)}")
    return _matches(modalities, name)[0]


def names_of(modalities: Sequence[Modality]) -> str:
    """For a message."""
    return ", ".join(modality.name for modality in modalities)


def _matches(modalities: Sequence[Modality], name: str) -> list[Modality]:
    exact = [modality for modality in modalities if modality.name == name]
    return exact or [modality for modality in modalities if modality.kind == kind_named(name)]
