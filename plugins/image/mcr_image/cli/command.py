"""The flags of `mcr inpaint`. `--help` must stay quick."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from mcr_core import (
    MCRError,
    OutputClaim,
    closing_warnings,
    cluster,
    location,
    options as shared,
    with_critic,
)

GAP_HELP = (
    "box:LEFT,TOP,WIDTH,HEIGHT, colour:magenta[,TOLERANCE], transparent, channel:red, centre, or "
    "upper-, lower-, left- or right-half. Join several with +."
)
STYLE_HELP = (
    "For photos. faithful (the default): the least error, and smooth in wide holes. "
    "natural: continues the texture."
)
JPEG_HELP = "Write a JPEG as JPEG, which changes its visible pixels slightly, and not as PNG."
PLACE: dict[str, Any] = {"parser": location, "metavar": "PATH"}  # a path or a URL


def _gaps(*names: str, **settings: Any) -> Any:
    return Option(
        *names, rich_help_panel="The gaps (by default, transparent and NaN pixels)", **settings
    )


def _model(**settings: Any) -> Any:
    return Option(rich_help_panel="The model", **settings)


def inpaint(
    images: Annotated[
        Path,
        Argument(
            parser=location,
            metavar="IMAGES",
            help="An image, a TIFF stack, an animation, or a folder of them. It may be a URL.",
        ),
    ],
    output: Annotated[
        Path, Option("--output", "-o", **PLACE, help="The folder for the filled images.")
    ],
    overwrite: shared.Overwrite = False,
    masks: Annotated[
        Path | None,
        _gaps(
            **PLACE,
            help="A folder of masks named like the images, or one for all. White is missing. "
            "A stack of masks gives one to each page.",
        ),
    ] = None,
    invert: Annotated[bool, _gaps("--invert", help="In the masks, black is missing.")] = False,
    gap: Annotated[str | None, _gaps(help=GAP_HELP)] = None,
    marked: Annotated[
        Path | None,
        _gaps(**PLACE, help="A copy of the image with the gaps painted over, or a folder."),
    ] = None,
    margin: Annotated[int, _gaps(min=0, help="Widen the gaps by this many pixels.")] = 0,
    style: Annotated[str | None, Option(help=STYLE_HELP)] = None,
    keep_jpeg: Annotated[bool, Option("--keep-jpeg", help=JPEG_HELP)] = False,
    report: Annotated[
        Path | None, Option(help="Also write a page with each image's error, before and after.")
    ] = None,
    draws: shared.Draws = 0,
    save: shared.Save = None,
    model: shared.Model = None,
    whole: Annotated[
        Path | None, _model(**PLACE, help="A folder of whole images to learn from.")
    ] = None,
    candidates: shared.Candidates = None,
    network: Annotated[bool, _model(help="For a set of images. Without, it takes seconds.")] = True,
    steps: Annotated[int | None, _model(min=1, help="The network's training steps.")] = None,
    predictor: shared.Part = None,
    discrepancy: shared.Part = None,
    critic: shared.Part = None,
    stopper: shared.Part = None,
    weight: shared.Weight = None,
    device: shared.Device = None,
    time_budget: shared.TimeBudget = None,
    jobs: shared.Jobs = None,
    checkpoints: shared.Checkpoints = None,
    seed: shared.Seed = 0,
    scheduler: shared.Scheduler = None,
    workers: shared.Workers = None,
) -> None:
    """Repair photos, or fill the gaps of a set of images, and say what error to expect."""
    from mcr_image.cli.job import Job
    from mcr_image.folders.batch import Batch
    from mcr_image.folders.output import Output, check_is_folder, result_test

    if len(flags := _given(masks=masks, gap=gap, marked=marked)) > 1:
        named = " and ".join(f"--{flag}" for flag in flags)
        raise MCRError(f"{named} each say where the gaps are. Give one of them.")
    if invert and not masks:
        raise MCRError("--invert applies to mask files. Give --masks too.")
    settings = _given(
        predictor=predictor,
        discrepancy=with_critic(discrepancy, critic) if critic else discrepancy,
        stopper=stopper,
        weight=weight,
        max_steps=steps,
        device=device,
    )
    if not network:
        if settings:
            raise MCRError("With --no-network, leave out the options that set the network.")
        settings["predictor"] = None
    settings |= _given(
        style=style, candidates=candidates or None, time_budget=time_budget, n_jobs=jobs
    )
    if model and (settings or whole or save or checkpoints):
        raise MCRError("--model learns nothing, so leave out --save and the options for learning.")
    check_is_folder(output)
    with closing_warnings(), cluster(scheduler, workers) as on_cluster:
        batch = Batch(images, output, whole, masks or marked or gap, bool(marked), invert, margin)
        with OutputClaim([*batch.inputs, model], overwrite, batch.folders) as claim:
            claim.add_checkpoints(checkpoints)
            if on_cluster:
                claim.add_new_folder(output, is_result=result_test(batch, report))
            place = Output(batch, output, keep_jpeg, draws, on_cluster)
            job = Job(place, claim, draws, save, report, seed)
            if model:
                job.apply(model)
            else:
                job.fit(settings, checkpoints)
    batch.check_finished()


def _given(**settings: Any) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}
