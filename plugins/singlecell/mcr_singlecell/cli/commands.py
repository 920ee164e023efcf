"""The flags of `mcr singlecell`. `--help` must stay quick, so the work is imported on use."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from mcr_core import closing_warnings, location, options as shared

OUTPUT_HELP = (
    "An .h5ad for the imputation, an .h5mu with the counts too, or a .zarr, which a cluster can "
    "write. It may be a URL."
)


def _input(name: str, text: str) -> Any:
    return Argument(parser=location, metavar=name, help=f"{text} It may be a URL.")


def _model(text: str, **settings: Any) -> Any:
    return Option(help=text, rich_help_panel="The model", **settings)


def _test(text: str) -> Any:
    return Option(help=text, rich_help_panel="Which features can be believed?")


def singlecell(
    data: Annotated[Path, _input("DATA", "h5mu, h5ad, Zarr, or 10x output (.h5 or a folder).")],
    other: Annotated[Path | None, _input("OTHER", "The other modality, if it is apart.")] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", parser=location, metavar="PATH", help=OUTPUT_HELP)
    ] = None,
    overwrite: shared.Overwrite = False,
    source: Annotated[
        list[str] | None, Option(help="A modality to impute from; by default all. Repeatable.")
    ] = None,
    target: Annotated[
        list[str] | None, Option(help="By default, each that some cells lack. Repeatable.")
    ] = None,
    layer: Annotated[str | None, Option(help="The layer that holds raw counts.")] = None,
    features: Annotated[
        Path | None, Option(help="A text file of the target's features to impute, one a line.")
    ] = None,
    save: shared.Save = None,
    model: shared.Model = None,
    evaluate: Annotated[Path | None, _test("Hide paired cells; write the scores to a CSV.")] = None,
    plot: Annotated[Path | None, _test("Plot those scores, as PNG, PDF or SVG.")] = None,
    holdout: Annotated[float, _test("The share of paired cells, or of groups, to hide.")] = 0.25,
    group_key: Annotated[str | None, _test("An obs column whose groups are hidden whole.")] = None,
    method: Annotated[str, _model("auto, or multivi.")] = "auto",
    batch_key: Annotated[str | None, _model("The obs column of batches.")] = None,
    covariate: Annotated[
        list[str] | None, _model("An obs column to allow for. Repeatable.")
    ] = None,
    modality: Annotated[
        list[str] | None,
        _model(
            "Say that a modality is rna, atac, protein or continuous. Repeatable.",
            metavar="NAME=KIND",
        ),
    ] = None,
    candidates: shared.Candidates = None,
    predictor: shared.Part = None,
    discrepancy: shared.Part = None,
    stopper: shared.Part = None,
    weight: shared.Weight = None,
    max_epochs: Annotated[int | None, _model("For multivi.")] = None,
    device: shared.Device = None,
    time_budget: shared.TimeBudget = None,
    jobs: shared.Jobs = None,
    checkpoints: shared.Checkpoints = None,
    seed: shared.Seed = 0,
    scheduler: shared.Scheduler = None,
    workers: shared.Workers = None,
) -> None:
    """Impute RNA, ATAC or protein for the cells that lack it, from the cells that have both."""
    from mcr_core import checkpoints as resumable
    from mcr_singlecell.cli.run import Files, opened, run
    from mcr_singlecell.imputer import DISCREPANCY, STOPPER, CellImputer

    kinds = dict(pair.rpartition("=")[::2] for pair in modality or ())
    imputer = CellImputer(
        _one_or_all(source),
        _one_or_all(target),
        method,
        layer=layer,
        batch_key=batch_key,
        covariate_keys=covariate or (),
        kinds=kinds or None,
        candidates=candidates or ("default",),
        predictor=predictor,
        discrepancy=discrepancy or DISCREPANCY,
        stopper=stopper or STOPPER,
        weight=weight,
        max_epochs=max_epochs,
        device=device or "auto",
        time_budget=time_budget,
        n_jobs=jobs,
        random_state=seed,
    )
    files = Files(data, other, features, model, output, save, evaluate, plot)
    files.check(on_cluster=bool(scheduler or workers))
    with (
        closing_warnings(),
        files.claim(overwrite, checkpoints),
        resumable(checkpoints),
        opened(files, scheduler, workers) as parts,
    ):
        run(imputer, files, parts[0], parts[1], holdout, group_key)


def _one_or_all(names: list[str] | None) -> str | list[str] | None:
    return names[0] if names and len(names) == 1 else names or None
