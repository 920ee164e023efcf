"""The flags of `mcr grid`. The work is imported on use, so that `--help` stays quick."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mcr_core import location, options as shared


@shared.expand_groups(without=["checkpoints"])
def grid(
    data: Annotated[
        Path, Argument(parser=location, metavar="DATA", help="A netCDF file, or a Zarr folder.")
    ],
    output: Annotated[
        Path, Option("--output", "-o", parser=location, metavar="PATH", help="A .nc or a .zarr.")
    ],
    *,
    job: shared.JobFlags,
    region: Annotated[
        str | None,
        Option(
            help="Where to fill: a variable that is not 0 there, a netCDF file with one such "
            "variable, or 'all'. By default, the cells that have a value on some date."
        ),
    ] = None,
    variable: Annotated[
        list[str] | None, Option(help="Use and fill only this variable. Repeatable.")
    ] = None,
    dims: Annotated[
        str | None, Option(help="The dimensions of time, y and x, such as 'day,row,col'.")
    ] = None,
    na: Annotated[
        list[float] | None, Option(help="A stored value that stands for a gap. Repeatable.")
    ] = None,
) -> None:
    """Fill clouds in a grid of time by y by x, and say what error to expect."""
    from mcr_grid.cli.job import GridJob
    from mcr_grid.imputer import GridImputer

    job.refuse_with_model(variable)
    model = GridImputer(dims=dims.split(",") if dims else None, variables=variable or None)
    GridJob(model, data, output, job, region, na or []).run()
