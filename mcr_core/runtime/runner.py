"""The one runner for data that are filled part by part, and the folder in which it resumes."""

import hashlib
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import typer

from mcr_core.errors import MCRError
from mcr_core.runtime.cluster import map_numbered, runs_here
from mcr_core.storage.atomic import DISCARDING
from mcr_core.storage.claims import check_new_folder, claimed_folder
from mcr_core.storage.locations import (
    forget_listings,
    is_object_store,
    is_url,
    move,
    remove,
    version,
)
from mcr_core.storage.permissions import make_folder, restrict
from mcr_core.storage.results import ResultSet

UNFINISHED = ".unfinished"
#: Marks the folder as ours, and says whose parts it holds. Hidden, so that `rm *` leaves it.
JOB = ".mcr-job"
MODEL = ".model"

Part = TypeVar("Part")
Data = TypeVar("Data")
Fills = TypeVar("Fills")
Result = TypeVar("Result")
Model = TypeVar("Model")


@dataclass
class Runner:
    """Reads, fills and writes parts, in this process or on the workers of a Dask client.

    `Runner()` writes the parts in order, as a single file needs. `Runner.resuming(...)` writes a
    new folder: each worker writes its own parts, and a second run does only those that are left.

    Attributes
    ----------
    folder : path or None
        Where to write, if the output is a new folder. Any folder that is made beside it, such as
        a draw's, ends up beside the output.

    Examples
    --------
    >>> with Runner.resuming(Path("out"), [], settings=1) as runner:
    ...     sizes = runner.run(
    ...         ["a", "bc"],
    ...         read=str,
    ...         fill=lambda text, number: text.upper(),
    ...         write=lambda text, filled: (runner.folder / text).write_text(filled),
    ...     )
    ...     list(sizes)
    [1, 2]
    >>> Path("out/bc").read_text()
    'BC'
    """

    folder: Path | None = None
    _n_passes: int = 0

    @classmethod
    @contextmanager
    def resuming(cls, path: Path, inputs: Iterable[Path], settings: object) -> Iterator["Runner"]:
        """Yield a runner for the new folder `path`, which appears if the block succeeds.

        Until then the results are in `path` plus ".unfinished". If the run fails or is killed, the
        same job goes on from there. Any other job starts afresh, and one that comes while this one
        runs is refused. The results are no more open than the inputs.

        Parameters
        ----------
        path : path
            It must not exist yet, unless an `OutputClaim` allows that.
        inputs : list of paths
            The files that the job reads. It is another job if one's size or time changes.
        settings : object
            All else that decides the result, with a `repr` that says so.
        """
        if DISCARDING.get():
            with tempfile.TemporaryDirectory() as discarded:
                folder = Path(discarded, path.resolve().name)
                folder.mkdir()
                yield cls(folder)
            return
        inputs = list(inputs)
        versions = [(str(file.resolve()), version(file)) for file in inputs]
        job = hashlib.sha256(repr([settings, versions]).encode()).hexdigest().encode()
        with claimed_folder(path, inputs) as results:
            # The output's path is absolute, since workers have their own directories.
            work = results.output.with_name(results.output.name + UNFINISHED)
            for file in inputs:
                if work in file.resolve().parents:
                    raise MCRError(f"{work} would be emptied, and holds the input {file}. Move it.")
            results.confirm()
            _open(work, job)
            yield cls(work / results.output.name)
            _finish(work, results)

    def fit_once(self, fit: Callable[[], Model]) -> Model:
        """The model that an unfinished run left, or else that of `fit`, which is kept for the next.

        If the model is missing or damaged, the parts that it filled are discarded too.
        """
        from mcr_core.storage.saving import load, save  # NumPy is slow to import.

        if self.folder is None:
            return fit()
        work = self.folder.parent
        with suppress(MCRError):
            model = load(work / MODEL)
            typer.echo(f"Resuming, with the model and the parts in {work}.", err=True)
            return model
        _empty(work)
        _make_output_folder(work)
        model = fit()
        save(model, work / MODEL)
        return model

    def run(
        self,
        parts: Sequence[Part],
        *,
        read: Callable[[Part], Data],
        fill: Callable[[Data, int], Fills],
        write: Callable[[Data, Fills], Result],
        description: str | None = "Filling",
    ) -> Iterator[Result]:
        """Yield what `write` returns for each part, in order.

        The functions are sent to the workers with all that they hold, and run on one thread.

        Parameters
        ----------
        parts : list
            Small objects that say what to read, or for a folder Dask's delayed ones. How the data
            are cut must not depend on the number of workers.
        read : callable
            Takes a part, and returns its data.
        fill : callable
            Takes the data and the part's number. Random draws are seeded from that number.
        write : callable
            Takes the data and what `fill` returned. In a folder, its result must suit JSON, and
            it gives `record_file` each file that it writes without `atomic_path`.
        description : str or None
            Show progress, under this name.
        """

        def read_and_fill(part: Part, number: int) -> Fills:
            return fill(read(part), number)

        def all_steps(part: Part, number: int) -> Result:
            data = read(part)
            return write(data, fill(data, number))

        if self.folder:
            self._n_passes += 1
            records = self.folder.parent / f".records-{self._n_passes}"
            return map_numbered(all_steps, parts, description, records)
        if runs_here(parts):
            return map_numbered(all_steps, parts, description)
        return map(write, map(read, parts), map_numbered(read_and_fill, parts, description))


def _open(work: Path, job: bytes) -> None:
    """Make the working folder. What it holds is kept only if it is from the same job."""
    if not (work / JOB).exists():
        check_new_folder(work)
    elif (work / JOB).read_bytes() != job:
        _empty(work)
    if not is_object_store(work):
        make_folder(work)
        restrict(work)
    (work / JOB).write_bytes(job)
    _make_output_folder(work)


def _make_output_folder(work: Path) -> None:
    if not is_object_store(work):
        make_folder(work / work.name.removesuffix(UNFINISHED))


def _empty(work: Path) -> None:
    """The mark stays, so that a run which is killed here leaves a folder that is still ours."""
    for path in list(work.iterdir()):
        if path.name != JOB:
            remove(path)


def _finish(work: Path, results: ResultSet) -> None:
    """Move the finished folders into place. The main one comes last, to show that all are there."""
    output = results.output
    forget_listings(work)  # They lack what the workers wrote.
    folders = [path for path in work.iterdir() if path.is_dir()]
    draws = [path for path in folders if path.name != output.name and path.name[0] != "."]
    main = [path for path in folders if path.name == output.name]
    with results.replacing([output] if is_url(output) else []):
        remove(output)
        for folder in [*draws, *main]:
            if not is_url(folder):
                for path in [folder, *folder.rglob("*")]:
                    restrict(path)
            move(folder, output.with_name(folder.name))
    _empty(work)
    remove(work)
