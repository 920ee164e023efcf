"""The command-line options that mean the same in every command, as annotations for typer."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from mcr_core.storage.locations import location


def _model(*names: str, **settings: Any) -> Any:
    return Option(*names, rich_help_panel="The model", **settings)


Save = Annotated[
    Path | None,
    Option(parser=location, metavar="PATH", help="Also save the model, to fill other files with."),
]
Model = Annotated[
    Path | None,
    Option(parser=location, metavar="PATH", help="Fill with this saved model, and fit none."),
]
Overwrite = Annotated[
    bool,
    Option(
        "--overwrite",
        help="Replace the input, a read-only file, a folder of results or unknown draws.",
    ),
]
Draws = Annotated[
    int, Option(min=0, max=1000, help="Also write this many independently completed copies.")
]
Coverage = Annotated[float, Option(help="The share of true values that intervals should hold.")]
Json = Annotated[bool, Option("--json", help="Print JSON, for scripts.")]

Candidates = Annotated[
    list[str] | None,
    _model(
        "--candidate",
        help="An imputer to blend, from `mcr plugins`; 'default' is the usual ones. Repeatable.",
    ),
]
Part = Annotated[str | None, _model(help="For the network: a name from `mcr plugins`.")]
Weight = Annotated[
    float | None, _model(min=0, help="Of the MCR penalty; by default it runs only if it may pay.")
]
Device = Annotated[str | None, _model(help="Where networks train: auto, cpu or cuda.")]
TimeBudget = Annotated[float | None, _model(help="Seconds that fitting should take.")]
Jobs = Annotated[
    int | None, _model("--jobs", help="Threads that fit candidates; -1 for all cores.")
]
Checkpoints = Annotated[
    Path | None, _model(help="A folder; run the command again to resume training from it.")
]
Seed = Annotated[int, _model(min=0, help="The same seed gives the same result.")]

Scheduler = Annotated[
    str | None,
    Option(rich_help_panel="A cluster", metavar="ADDRESS", help="Join this Dask cluster."),
]
Workers = Annotated[
    int | None,
    Option(rich_help_panel="A cluster", min=1, help="Share the parts among this many processes."),
]

__all__ = [
    "Candidates",
    "Checkpoints",
    "Coverage",
    "Device",
    "Draws",
    "Jobs",
    "Json",
    "Model",
    "Overwrite",
    "Part",
    "Save",
    "Scheduler",
    "Seed",
    "TimeBudget",
    "Weight",
    "Workers",
]
