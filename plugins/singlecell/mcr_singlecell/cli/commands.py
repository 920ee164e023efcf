"""The flags of `mcr singlecell`. The work is imported on use, so that `--help` stays quick."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mcr_core import MCRError, location, options as shared

_input = partial(Argument, parser=location)
_model = partial(Option, rich_help_panel="The model")
_reference = partial(Option, rich_help_panel="From a reference, with no paired cell")
_test = partial(Option, rich_help_panel="Which features can be believed?")


@shared.expand_groups(without=["intervals", "coverage", "draws", "critic"])
def singlecell(
    data: Annotated[
        Path,
        _input(metavar="DATA", help="h5mu, h5ad, Zarr, or 10x output (.h5 or a folder); or a URL."),
    ],
    other: Annotated[
        Path | None, _input(metavar="OTHER", help="The other modality, if it has its own file.")
    ] = None,
    *,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            parser=location,
            metavar="PATH",
            help="An .h5ad for the imputation, an .h5mu with the counts too, or a .zarr, which a "
            "cluster can write. It may be a URL.",
        ),
    ] = None,
    job: shared.JobFlags,
    source: Annotated[
        list[str] | None, Option(help="A modality to impute from; by default all. Repeatable.")
    ] = None,
    target: Annotated[
        list[str] | None,
        Option(help="A modality to impute; by default each that some cells lack. Repeatable."),
    ] = None,
    layer: Annotated[str | None, Option(help="The layer that holds raw counts.")] = None,
    features: Annotated[
        Path | None, Option(help="A text file of the target's features to impute, one a line.")
    ] = None,
    reference: Annotated[
        Path | None,
        _reference(
            parser=location,
            metavar="PATH",
            help="Other cells that share some genes with DATA. What only they have is imputed.",
        ),
    ] = None,
    annotation: Annotated[
        Path | None,
        _reference(
            parser=location,
            metavar="PATH",
            help="A GTF, GFF3 or BED file of genes, to compare peaks with genes.",
        ),
    ] = None,
    reference_layer: Annotated[
        str | None, _reference(help="The reference's layer of counts, if it is not --layer.")
    ] = None,
    label_key: Annotated[
        str | None, _reference(help="The reference's obs column of labels to carry over.")
    ] = None,
    evaluate: Annotated[
        Path | None, _test(help="Hide known values, and write each feature's scores to this CSV.")
    ] = None,
    plot: Annotated[Path | None, _test(help="Plot those scores, as PNG, PDF or SVG.")] = None,
    holdout: Annotated[
        float, _test(help="The share of paired cells, or of groups, to hide.")
    ] = 0.25,
    group_key: Annotated[
        str | None, _test(help="An obs column, such as the donor, whose groups are hidden whole.")
    ] = None,
    method: Annotated[str, _model(help="auto, which is a blend; or multivi.")] = "auto",
    batch_key: Annotated[str | None, _model(help="The obs column of batches.")] = None,
    covariate: Annotated[
        list[str] | None, _model(help="An obs column to adjust for. Repeatable.")
    ] = None,
    modality: Annotated[
        list[str] | None,
        _model(
            metavar="NAME=KIND",
            help="Say that a modality is rna, atac, protein or continuous. Repeatable.",
        ),
    ] = None,
    max_epochs: Annotated[int | None, _model(help="The most epochs that multivi trains.")] = None,
    network: shared.NetworkFlags,
) -> None:
    """Impute RNA, ATAC or protein, from cells that have both modalities or from a reference."""
    from mcr_singlecell.cli.job import CellJob, CellRequest
    from mcr_singlecell.cli.query import QueryJob
    from mcr_singlecell.imputer import CellImputer

    kinds = {}
    for text in modality or ():
        name, _, kind = text.rpartition("=")
        kinds[name] = kind
    imputer = CellImputer(
        _one_or_all(source),
        _one_or_all(target),
        method,
        layer={"query": layer, "reference": reference_layer} if reference_layer else layer,
        batch_key=batch_key,
        covariate_keys=covariate or (),
        kinds=kinds or None,
        max_epochs=max_epochs,
        **network.settings(),
    )
    request = CellRequest(other, features, output, evaluate, plot, holdout, group_key)
    if reference:
        QueryJob(imputer, data, job, request, reference, annotation, label_key).run()
    elif annotation or label_key or reference_layer:
        raise MCRError("--annotation, --label-key and --reference-layer need a --reference.")
    else:
        CellJob(imputer, data, job, request).run()


def _one_or_all(names: list[str] | None) -> str | list[str] | None:
    return names[0] if names and len(names) == 1 else names or None
