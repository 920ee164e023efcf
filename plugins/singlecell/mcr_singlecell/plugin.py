"""What this plugin offers."""

from collections.abc import Iterator

from mcr_core import Record, hookimpl

MCR_API_VERSION = 1
MCR_STORED = {
    "mcr_singlecell.auto.batches": ["singlecell-shifts"],
    "mcr_singlecell.auto.embedding": ["singlecell-embedding"],
    "mcr_singlecell.auto.encoders": ["singlecell-source", "singlecell-effects"],
    "mcr_singlecell.auto.joint": ["singlecell-joint"],
    "mcr_singlecell.auto.model": ["singlecell-auto"],
    "mcr_singlecell.data.cells": ["singlecell-design"],
    "mcr_singlecell.model": ["singlecell-assay", "singlecell-fitted"],
    "mcr_singlecell.mosaic": ["singlecell-mosaic"],
    "mcr_singlecell.multivi.calibration": ["singlecell-depth", "singlecell-calibration"],
    "mcr_singlecell.multivi.trained": ["singlecell-multivi"],
    "mcr_singlecell.uncertainty": ["singlecell-errors", "singlecell-uncertainty"],
}

COMPONENTS = {
    "imputer": [("cells", "imputer:CellImputer", "One modality of single cells from another")],
    "predictor": [
        ("small-multivi", "multivi.small:SmallMultiVI", "The paper's MultiVI, for normalised data")
    ],
    "command": [("singlecell", "cli.commands:singlecell", "Impute RNA, ATAC or protein in cells.")],
}


@hookimpl
def mcr_components() -> Iterator[Record]:
    for kind, components in COMPONENTS.items():
        for name, target, summary in components:
            yield Record(kind, name, f"mcr_singlecell.{target}", summary)
