"""The steps that every domain's command takes."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Generic, Protocol, TypeVar

import typer

from mcr_core.cli.page import ReportPage, Summarised
from mcr_core.errors import MCRError, MCRWarning
from mcr_core.options import JobFlags
from mcr_core.runtime.cluster import cluster
from mcr_core.runtime.runner import Runner
from mcr_core.storage.claims import OutputClaim


class DomainModel(Summarised, Protocol):
    """What a job asks of a domain's estimator."""

    def get_params(self) -> dict[str, object]: ...

    def set_params(self, **params: object) -> object: ...

    def save(self, path: Path) -> None: ...

    def sharing_note(self, path: Path) -> str: ...


Model = TypeVar("Model", bound=DomainModel)


class Job(ABC, Generic[Model]):
    """One run of a command. A domain writes `claim`, `read`, `fit` and `write`, and calls `run`.

    For data that fit in one array, `ArrayJob` has all four.

    Parameters
    ----------
    model : imputer
        Not yet fitted. It is given the settings in `flags.fit`.
    data : path
    flags : options.JobFlags

    Attributes
    ----------
    model : imputer
        From `read` on, this is the saved model if one was named. From `write` on, it is fitted.
    needs_model : bool
        `read` may set it to False. Then nothing is fitted, saved or summarised.
    resources : ExitStack
        For what `read` opens. It is closed when the job ends.
    subject, command : str
        What the model is of and what makes one, for the message that refuses another model.
    """

    subject = "such data"
    command = "this command"

    def __init__(self, model: Model, data: Path, flags: JobFlags) -> None:
        model.set_params(**flags.fit.settings())
        self.model = model
        self.data = data
        self.flags = flags
        self.needs_model = True
        self.resources = ExitStack()

    def run(self) -> None:
        """Check the outputs, read, fit or load, save, fill and write, and then report."""
        # This imports NumPy, which `closing_warnings` must not bring into a command's --help.
        from mcr_core.training.checkpoints import checkpoints

        flags = self.flags
        with closing_warnings() as warnings_so_far, self.resources as resources:
            files, folders = self.inputs()
            claim = OutputClaim([*files, flags.model], flags.overwrite, folders)
            self.claim(resources.enter_context(claim))
            claim.add_files(*self.other_outputs())
            claim.add_checkpoints(flags.checkpoints)
            if flags.model:
                self.model = self._load(flags.model)
            resources.enter_context(cluster(flags.scheduler, flags.workers))
            resources.enter_context(checkpoints(flags.checkpoints))

            self.read()
            with self.runner() as runner:
                if self.needs_model and not flags.model:
                    self.model = runner.fit_once(self.fit)
                if flags.save:
                    self.model.save(flags.save)
                    typer.echo(self.model.sharing_note(flags.save))
                lines = self.write(runner)
            for line in lines:
                typer.echo(line)

            summary = ""
            if self.needs_model:
                summary = self.summary_of_saved_model() if flags.model else self.model.summary()
            if flags.report:
                self._write_report(flags.report, warnings_so_far(), summary)
            if self.needs_model:
                typer.echo(summary)
                self.conclude()

    @abstractmethod
    def claim(self, claim: OutputClaim) -> None:
        """Add the main output to the claim, and refuse options that cannot work together."""

    @abstractmethod
    def read(self) -> None:
        """Open the data, and refuse now what would fail after the fit."""

    @abstractmethod
    def fit(self) -> Model:
        """Fit `model` and return it. This is skipped for a saved model, or a resumed run."""

    @abstractmethod
    def write(self, runner: Runner) -> list[str]:
        """Fill the data and write them. Return the lines to print once they are in place."""

    def inputs(self) -> tuple[Iterable[Path | None], Iterable[Path]]:
        """The `inputs` and `within` of the `OutputClaim`: what no output may replace."""
        return [self.data], []

    def other_outputs(self) -> list[Path | None]:
        """The single files that are written beside the main output."""
        return [self.flags.save, self.flags.report]

    def runner(self) -> AbstractContextManager[Runner]:
        """The runner for `write`. If the output is a new folder, return `resuming(...)`."""
        return nullcontext(Runner())

    def resuming(
        self, folder: Path, files: Iterable[Path], settings: object
    ) -> AbstractContextManager[Runner]:
        """As `Runner.resuming`, with the model and the shared flags added to the settings."""
        flags = self.flags
        inputs = [*files, flags.model] if flags.model else files
        of_model = self.model.get_params() | {"n_jobs": None}  # Threads change no result.
        of_flags = flags.intervals, flags.coverage, flags.draws, flags.fit.seed
        return Runner.resuming(folder, inputs, (settings, of_model, of_flags))

    def accepts(self, saved: object) -> bool:
        """Whether this command can fill with a saved model."""
        return isinstance(saved, type(self.model))

    def summary_of_saved_model(self) -> str:
        """A domain that can state the errors for the data in hand does so here."""
        return (
            "The figures below are from the model's fit, and not from these data. The errors hold "
            f"for similar gaps.\n{self.model.summary()}"
        )

    def describe(self, page: ReportPage) -> None:
        """Add the domain's own sections to the report."""

    def conclude(self) -> None:
        """Print whatever follows the model's summary."""

    def _load(self, path: Path) -> Model:
        from mcr_core.storage.saving import load

        saved = load(path)
        if not self.accepts(saved):
            raise MCRError(
                f"{path} is not a model of {self.subject}. Make one with {self.command} and --save."
            )
        return saved

    def _write_report(self, path: Path, messages: list[str], summary: str) -> None:
        model = self.model if self.needs_model else None
        page = ReportPage(self.data.name, model, messages, summary)
        self.describe(page)
        page.write(path)
        typer.echo(f"Report: {path}")


@contextmanager
def closing_warnings() -> Iterator[Callable[[], list[str]]]:
    """Print the warnings last, once each and in plain words. Yield a way to list those so far."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", MCRWarning)

        def so_far() -> list[str]:
            return list(dict.fromkeys(str(warning.message) for warning in caught))

        try:
            yield so_far
        finally:
            for message in so_far():
                typer.secho(f"Warning: {message}", fg="yellow", err=True)
