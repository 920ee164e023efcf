"""The flags of `mcr inpaint`. The work is imported on use, so that `--help` stays quick."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mcr_core import MCRError, location, options as shared, with_critic
from mcr_image.cli.flags import GapFlags

_path = partial(Option, parser=location, metavar="PATH")
MODEL = "The model"


@shared.expand_groups(without=["intervals", "coverage"])
def inpaint(
    images: Annotated[
        Path,
        Argument(
            parser=location,
            metavar="IMAGES",
            help="An image, a TIFF stack, an animation, or a folder of them. It may be a URL.",
        ),
    ],
    output: Annotated[Path, _path("--output", "-o", help="The folder for the filled images.")],
    *,
    job: shared.JobFlags,
    gaps: GapFlags,
    style: Annotated[
        str | None,
        Option(
            help="For photos. faithful (the default) has the least error, and is smooth in wide "
            "holes. natural continues the texture."
        ),
    ] = None,
    keep_jpeg: Annotated[
        bool,
        Option(
            "--keep-jpeg",
            help="Write a JPEG as JPEG instead of PNG. That changes its visible pixels slightly.",
        ),
    ] = False,
    whole: Annotated[
        Path | None, _path(rich_help_panel=MODEL, help="A folder of whole images to learn from.")
    ] = None,
    network: Annotated[
        bool,
        Option(
            rich_help_panel=MODEL,
            help="For a set of images, also train a network. Without it, a fit takes seconds.",
        ),
    ] = True,
    steps: Annotated[
        int | None, Option(rich_help_panel=MODEL, min=1, help="The network's training steps.")
    ] = None,
    training: shared.NetworkFlags,
) -> None:
    """Repair photos, or fill the gaps of a set of images, and say what error to expect."""
    from mcr_image.cli.job import ImageJob
    from mcr_image.inpainter import Inpainter

    settings = training.settings() | shared.given(max_steps=steps)
    if training.critic:
        settings["discrepancy"] = with_critic(training.discrepancy, settings.pop("critic"))
    if not network:
        if settings:
            raise MCRError("With --no-network, leave out the options that set the network.")
        settings["predictor"] = None
    settings |= shared.given(style=style)
    job.refuse_with_model(settings, whole)
    ImageJob(Inpainter(**settings), images, output, job, gaps, whole, keep_jpeg).run()
