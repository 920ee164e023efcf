"""What this plugin offers."""

from collections.abc import Iterator

from mcr_core import Record, hookimpl

MCR_API_VERSION = 1
MCR_STORED = {
    "mcr_singlecell.alignment.counter": ["singlecell-gene-counter"],
    "mcr_singlecell.alignment.placement": ["singlecell-shift-field", "singlecell-placement"],
    "mcr_singlecell.auto.batches": ["singlecell-shifts"],
    "mcr_singlecell.auto.embedding": ["singlecell-embedding"],
    "mcr_singlecell.auto.encoders": ["singlecell-source", "singlecell-effects"],
    "mcr_singlecell.auto.joint": ["singlecell-joint"],
    "mcr_singlecell.auto.study_encoder": ["singlecell-study-encoder"],
    "mcr_singlecell.data.assays": ["singlecell-assay"],
    "mcr_singlecell.data.design": ["singlecell-design"],
    "mcr_singlecell.model": ["singlecell-target-model"],
    "mcr_singlecell.mosaic": ["singlecell-mosaic", "singlecell-study-embedding"],
    "mcr_singlecell.multivi.calibration": ["singlecell-depth", "singlecell-calibration"],
    "mcr_singlecell.multivi.method": ["singlecell-trained-multivi"],
    "mcr_singlecell.reader": ["singlecell-reader"],
    "mcr_singlecell.reference.activities": ["singlecell-activity-counter"],
    "mcr_singlecell.reference.adjustment": ["singlecell-adjustment"],
    "mcr_singlecell.reference.encoder": [
        "singlecell-depth-scale",
        "singlecell-query-encoder",
        "singlecell-reference-embedding",
    ],
    "mcr_singlecell.reference.labels": ["singlecell-labels"],
    "mcr_singlecell.reference.model": ["singlecell-query-reader", "singlecell-reference-model"],
    "mcr_singlecell.reference.scores": ["singlecell-gene-signs", "singlecell-hidden-genes"],
    "mcr_singlecell.reference.view": ["singlecell-gene-view"],
    "mcr_singlecell.shift": ["singlecell-shift"],
    "mcr_singlecell.studies": ["singlecell-profiles"],
    "mcr_singlecell.view": ["singlecell-held-out", "singlecell-view"],
}
MCR_MIGRATIONS = {
    "singlecell-assay": "mcr_singlecell.migrations:assay",
    "singlecell-embedding": "mcr_singlecell.migrations:embedding",
    "singlecell-shifts": "mcr_singlecell.migrations:batch_shifts",
    "singlecell-effects": "mcr_singlecell.migrations:covariate_encoder",
    "singlecell-calibration": "mcr_singlecell.migrations:calibration",
    "singlecell:cells": "mcr_singlecell.migrations:cell_imputer",
    "singlecell:cells-multivi": "mcr_singlecell.migrations:calibrated_multivi",
    "singlecell-fitted": "mcr_singlecell.migrations:target_model",
    "singlecell-auto": None,
    "singlecell-multivi": None,
    "singlecell-errors": None,
    "singlecell-uncertainty": None,
}

COMPONENTS = {
    "imputer": [
        ("cells", "imputer:CellImputer", "One modality of single cells from another"),
        ("cells-auto", "auto.method:ReducedBlend", "The default method inside `cells`"),
        ("cells-multivi", "multivi.method:CalibratedMultiVI", "MultiVI inside `cells`"),
        ("multivi-decoder", "multivi.readouts:CalibratedDecoder", "Part of `cells-multivi`"),
        ("multivi-regression", "multivi.readouts:LayerRegression", "Part of `cells-multivi`"),
        ("cells-reference", "reference.regression:DirectionRidge", "Learns from a reference"),
        ("z-scores", "reference.alignments:ZScores", "Aligns a query by its own scale"),
        ("matched-scale", "reference.alignments:MatchedScale", "Aligns it by like cells' scale"),
        ("mutual-neighbours", "reference.alignments:MutualNeighbours", "Aligns it by like cells"),
        ("transported", "reference.alignments:Transported", "Aligns it by a Discrepancy"),
    ],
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
