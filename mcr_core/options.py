"""The command-line options that mean the same in every command.

Each is an annotation for typer. Those that go together are also the fields of a dataclass, a
group, which a command takes as one parameter if it is decorated with `expand_groups`.
"""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import asdict, dataclass, field, is_dataclass
from functools import partial, wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from mcr_core.errors import MCRError
from mcr_core.storage.locations import location

Command = Callable[..., None]

_path = partial(Option, parser=location, metavar="PATH")
_model = partial(Option, rich_help_panel="The model")
_cluster = partial(Option, rich_help_panel="A cluster")

Save = Annotated[Path | None, _path(help="Also save the model, to fill other files with.")]
Model = Annotated[Path | None, _path(help="Fill with this saved model, instead of fitting one.")]
ReportPath = Annotated[Path | None, _path(help="Also write a report, as one HTML page.")]
Overwrite = Annotated[
    bool,
    Option(
        "--overwrite",
        help="Allow replacing the input, a read-only file, a folder of results or edited draws.",
    ),
]
WithIntervals = Annotated[
    bool, Option("--intervals", help="Also write a prediction interval for each fill.")
]
Coverage = Annotated[float, Option(help="The share of true values that intervals should hold.")]
Draws = Annotated[
    int,
    Option(min=0, max=1000, help="Also write this many copies, each with randomly drawn fills."),
]
Json = Annotated[bool, Option("--json", help="Print JSON, for scripts.")]

Candidates = Annotated[
    list[str] | None,
    _model(
        "--candidate",
        help="An imputer to blend, from `mcr plugins`; 'default' is the usual ones. Repeatable.",
    ),
]
Part = Annotated[str | None, _model(help="This part of the network: a name from `mcr plugins`.")]
_Predictor = Annotated[str | None, _model(help="The network to train, from `mcr plugins`.")]
_Discrepancy = Annotated[
    str | None, _model(help="The distance that measure consistency lowers, from `mcr plugins`.")
]
_Critic = Annotated[
    str | None, _model(help="The network that estimates that distance, from `mcr plugins`.")
]
_Stopper = Annotated[str | None, _model(help="The rule that ends training, from `mcr plugins`.")]
Weight = Annotated[
    float | None,
    _model(
        min=0,
        help="The weight of the measure-consistency penalty; 0 turns it off. By default it is "
        "tried where it is likely to help.",
    ),
]
Device = Annotated[str | None, _model(help="Where networks train: auto, cpu or cuda.")]
TimeBudget = Annotated[float | None, _model(help="Seconds that fitting should take.")]
Jobs = Annotated[int | None, _model("--jobs", help="Threads to fit with; -1 for all cores.")]
Checkpoints = Annotated[
    Path | None, _model(help="A folder that keeps training's progress, so that a rerun resumes.")
]
Seed = Annotated[int, _model(min=0, help="The same seed gives the same result.")]

Scheduler = Annotated[str | None, _cluster(metavar="ADDRESS", help="Use this Dask cluster.")]
Workers = Annotated[int | None, _cluster(min=1, help="Fill with this many local processes.")]


def given(**settings: Any) -> dict[str, Any]:
    """Those of the settings whose flags were given, so that the others keep their defaults."""
    return {name: value for name, value in settings.items() if value is not None}


@dataclass(frozen=True)
class FitFlags:
    """The settings that every domain's estimator has."""

    candidates: Candidates = None
    time_budget: TimeBudget = None
    jobs: Jobs = None
    seed: Seed = 0

    def settings(self) -> dict[str, Any]:
        """The estimator's keyword arguments."""
        return given(
            candidates=self.candidates or None,
            time_budget=self.time_budget,
            n_jobs=self.jobs,
            random_state=self.seed,
        )


@dataclass(frozen=True)
class NetworkFlags:
    """The parts of a domain's network, and how it trains."""

    predictor: _Predictor = None
    discrepancy: _Discrepancy = None
    critic: _Critic = None
    stopper: _Stopper = None
    weight: Weight = None
    device: Device = None

    def settings(self) -> dict[str, Any]:
        """The estimator's keyword arguments."""
        return given(**asdict(self))


@dataclass(frozen=True)
class JobFlags:
    """The flags that a `Job` serves."""

    overwrite: Overwrite = False
    save: Save = None
    model: Model = None
    intervals: WithIntervals = False
    coverage: Coverage = 0.9
    draws: Draws = 0
    report: ReportPath = None
    fit: FitFlags = field(default_factory=FitFlags)
    checkpoints: Checkpoints = None
    scheduler: Scheduler = None
    workers: Workers = None

    def __post_init__(self) -> None:
        if not 0 < self.coverage < 1:
            raise MCRError(f"--coverage must be between 0 and 1, such as 0.9, not {self.coverage}.")
        # The seed may be given with a saved model, since it also decides the draws.
        self.refuse_with_model(
            self.save, self.checkpoints, self.fit != FitFlags(seed=self.fit.seed)
        )

    @property
    def on_cluster(self) -> bool:
        return bool(self.scheduler or self.workers)

    def refuse_with_model(self, *for_fitting: object) -> None:
        """Refuse `--model` if any of these values is true, since it would be ignored."""
        if self.model and any(for_fitting):
            raise MCRError(
                "--model fills with a saved model, and learns nothing. Leave out --save, "
                "--checkpoints and the options that set up a fit."
            )


def expand_groups(*, without: Collection[str] = ()) -> Callable[[Command], Command]:
    """A decorator that shows typer the fields of each parameter that is a dataclass.

    If the command has a parameter of the same name as a field, that one is shown, and the group
    gets its value.

    Parameters
    ----------
    without : list of str
        Fields that are no flags of this command. They keep their defaults.

    Examples
    --------
    >>> @expand_groups(without=["jobs"])
    ... def command(data: Path, flags: FitFlags) -> None:
    ...     print(flags.settings())
    >>> list(inspect.signature(command).parameters)
    ['data', 'candidates', 'time_budget', 'seed']
    >>> command(data=Path("data.npy"), seed=3)
    {'random_state': 3}
    """

    def decorate(command: Command) -> Command:
        @wraps(command)
        def expanded(**values: object) -> None:
            command(**_arguments(command, values))

        shown: dict[str, inspect.Parameter] = {}
        for flag in _flags(command, without):
            shown.setdefault(flag.name, flag.replace(kind=flag.KEYWORD_ONLY))
        expanded.__signature__ = inspect.Signature(list(shown.values()))  # type: ignore[attr-defined]
        expanded.__annotations__ = {name: flag.annotation for name, flag in shown.items()}
        return expanded

    return decorate


def _is_group(parameter: inspect.Parameter) -> bool:
    return is_dataclass(parameter.annotation)


def _flags(
    function: Callable[..., object], without: Collection[str]
) -> Iterator[inspect.Parameter]:
    """The parameters of a command or a group, and then those of the groups among them."""
    parameters = inspect.signature(function, eval_str=True).parameters.values()
    wanted = [parameter for parameter in parameters if parameter.name not in without]
    yield from (parameter for parameter in wanted if not _is_group(parameter))
    for parameter in wanted:
        if _is_group(parameter):
            yield from _flags(parameter.annotation, without)


def _arguments(function: Callable[..., object], values: Mapping[str, object]) -> dict[str, object]:
    """The arguments of a command or a group, from the values of the flags."""
    arguments = {}
    for name, parameter in inspect.signature(function, eval_str=True).parameters.items():
        if _is_group(parameter):
            group = parameter.annotation
            arguments[name] = group(**_arguments(group, values))
        elif name in values:
            arguments[name] = values[name]
    return arguments


__all__ = [
    "Candidates",
    "Checkpoints",
    "Coverage",
    "Device",
    "Draws",
    "FitFlags",
    "JobFlags",
    "Jobs",
    "Json",
    "Model",
    "NetworkFlags",
    "Overwrite",
    "Part",
    "Save",
    "Scheduler",
    "Seed",
    "TimeBudget",
    "Weight",
    "Workers",
    "expand_groups",
    "given",
]
