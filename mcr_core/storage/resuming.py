"""Folders of results that a second run can finish."""

import hashlib
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import typer

from mcr_core.errors import MCRError
from mcr_core.storage.atomic import DISCARDING
from mcr_core.storage.checks import check_new_folder
from mcr_core.storage.claims import claimed_folder
from mcr_core.storage.locations import forget_listings, is_object_store, move, remove, version
from mcr_core.storage.permissions import make_folder, restrict
from mcr_core.storage.results import Results

UNFINISHED = ".unfinished"
#: Marks the folder as ours, and says whose parts it holds. Hidden, so that `rm *` leaves it.
JOB = ".mcr-job"
MODEL = ".model"
Model = TypeVar("Model")


@contextmanager
def resumable_folder(path: Path, inputs: Iterable[Path], settings: Any) -> Iterator[Path]:
    """Yield a working folder. If the block succeeds, its subfolder named as `path` becomes that.

    If it fails or is killed the folder stays, as `path` plus ".unfinished", and the same job finds
    it as it was. Give it to `map_parts` as the `records`. Any other job starts it afresh, and one
    that comes while this one runs is refused. The results are no more open than the inputs.

    Parameters
    ----------
    path : path
        It must not exist yet, unless an `OutputClaim` allows that. Other subfolders are moved
        beside it, unless their names begin with a dot.
    inputs : list of paths
        The files that the job reads. It is another job if one's size or time changes.
    settings : object
        All else that decides the result, with a `repr` that says so.

    Examples
    --------
    >>> with resumable_folder(Path("out"), [], settings=1) as work:
    ...     _ = (work / "out" / "part-0.txt").write_text("done")
    >>> [path.name for path in Path("out").iterdir()]
    ['part-0.txt']
    """
    if DISCARDING.get():
        with tempfile.TemporaryDirectory() as discarded:
            Path(discarded, path.resolve().name).mkdir()
            yield Path(discarded)
        return
    inputs = list(inputs)
    versions = [(str(file.resolve()), version(file)) for file in inputs]
    job = hashlib.sha256(repr([settings, versions]).encode()).hexdigest().encode()
    with claimed_folder(path, inputs) as results:
        output = results.output  # absolute, since workers have their own directories
        work = output.with_name(output.name + UNFINISHED)
        if inside := [file for file in inputs if work in file.resolve().parents]:
            raise MCRError(
                f"{work} would be emptied, and holds the input {inside[0]}. Move it out."
            )
        results.confirm()
        if not (work / JOB).exists():
            check_new_folder(work)
        elif (work / JOB).read_bytes() != job:
            _empty(work)
        if not is_object_store(work):
            make_folder(work)
            restrict(work)
        (work / JOB).write_bytes(job)
        if not is_object_store(work):
            make_folder(work / output.name)
        yield work
        _finish(work, results)


def fit_once(work: Path | None, fit: Callable[[], Model]) -> Model:
    """The model that an unfinished run left, or else a new one, which is kept for the next run.

    If the model is missing or damaged, the parts that it filled are discarded too.

    Parameters
    ----------
    work : path or None
        From `resumable_folder`. With None, nothing is kept.
    fit : callable
        Returns a model that has `save`.
    """
    from mcr_core.storage.saving import load, save  # NumPy is slow to import.

    if work is None:
        return fit()
    with suppress(MCRError):
        model = load(work / MODEL)
        typer.echo(f"Going on with the model and the parts in {work}.", err=True)
        return model
    _empty(work)
    if not is_object_store(work):
        make_folder(work / work.name.removesuffix(UNFINISHED))
    model = fit()
    save(model, work / MODEL)
    return model


def _empty(work: Path) -> None:
    """The mark stays, so that a run which is killed here leaves a folder that is still ours."""
    for each in list(work.iterdir()):
        if each.name != JOB:
            remove(each)


def _finish(work: Path, results: Results) -> None:
    output = results.output
    forget_listings(work)  # They lack what the workers wrote.
    folders = [each for each in work.iterdir() if each.is_dir()]
    draws = [each for each in folders if each.name != output.name and each.name[0] != "."]
    main = [each for each in folders if each.name == output.name]
    with results.replacing([] if isinstance(output, Path) else [output]):
        remove(output)
        for folder in [*draws, *main]:
            for each in [folder, *folder.rglob("*")] if isinstance(folder, Path) else ():
                restrict(each)
            move(folder, output.with_name(folder.name))
    _empty(work)
    remove(work)
