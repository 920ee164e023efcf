"""What this plugin offers."""

from collections.abc import Iterator

from mcr_core import Record, hookimpl

MCR_API_VERSION = 1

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
