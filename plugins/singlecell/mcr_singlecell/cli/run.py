"""The work of `mcr singlecell`: read, evaluate, fit and write."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import typer
from anndata import AnnData
from mudata import MuData

from mcr_core import MCRError, OutputClaim, atomic_path, cluster, local_copy
from mcr_singlecell import evaluation, lazy
from mcr_singlecell.data.combining import add_modality, as_mudata
from mcr_singlecell.data.finding import Data
from mcr_singlecell.data.reading import is_zarr, read
from mcr_singlecell.data.stores import is_result, read_lazily
from mcr_singlecell.data.writing import write
from mcr_singlecell.imputer import CellImputer
from mcr_singlecell.job import Job
from mcr_singlecell.model import summarise
from mcr_singlecell.mosaic import annotate
from mcr_singlecell.tl import check_holder

SUFFIXES = {
    "output": (".h5ad", ".h5mu", ".zarr"),
    "evaluate": (".csv",),
    "plot": (".png", ".pdf", ".svg"),
}


class Files(NamedTuple):
    data: Path
    other: Path | None
    features: Path | None
    model: Path | None
    output: Path | None
    save: Path | None
    evaluate: Path | None
    plot: Path | None

    @property
    def to_zarr(self) -> bool:
        return bool(self.output and self.output.suffix == ".zarr")

    def check(self, on_cluster: bool) -> None:
        outputs = self.output, self.save, self.evaluate, self.plot
        if not any(outputs):
            raise MCRError(
                "Say what to write, with at least one of --output, --save, --evaluate, --plot."
            )
        for flag, suffixes in SUFFIXES.items():
            if (path := getattr(self, flag)) and path.suffix not in suffixes:
                raise MCRError(f"--{flag} must end in {' or '.join(suffixes)}, unlike {path}.")
        if self.output and on_cluster and not self.to_zarr:
            raise MCRError(f"Workers cannot share one file. Write a .zarr, and not {self.output}.")
        if self.model and (self.save or self.evaluate or self.plot):
            raise MCRError("--model applies a saved model, so it goes with --output alone.")

    @contextmanager
    def claim(self, overwrite: bool, checkpoints: Path | None) -> Iterator[None]:
        inputs = [path for path in (self.data, self.other, self.features, self.model) if path]
        # Cell Ranger's folder may also hold an earlier run's outputs, which are no inputs.
        folders = [path for path in inputs if path.is_dir() and not is_zarr(path)]
        files = [path for path in inputs if path not in folders]
        for folder in folders:
            files += [file for file in folder.iterdir() if {".mtx", ".tsv"} & set(file.suffixes)]
        with OutputClaim(files, overwrite, within=folders) as claim:
            if self.output and self.to_zarr:
                claim.add_new_folder(self.output, is_result=is_result)
            elif self.output:
                claim.add_result(self.output, data=self.data)
            claim.add_files(self.save, self.evaluate, self.plot)
            claim.add_checkpoints(checkpoints)
            yield


@contextmanager
def opened(files: Files, scheduler: str | None, workers: int | None) -> Iterator[list[Any]]:
    """Yield the two inputs, under any cluster. For that or for Zarr they are read lazily."""
    with ExitStack() as stack:
        on_cluster = stack.enter_context(cluster(scheduler, workers))

        def open_one(path: Path) -> Data:
            if not (on_cluster or files.to_zarr):
                return read(stack.enter_context(local_copy(path)), backed=True)
            if scheduler and not (isinstance(path, Path) or is_zarr(path)):
                raise MCRError(f"Workers read only Zarr from a URL. Convert {path}, or copy it.")
            return read_lazily(path if is_zarr(path) else stack.enter_context(local_copy(path)))

        yield [path and open_one(path) for path in (files.data, files.other)]


def run(
    imputer: CellImputer,
    files: Files,
    data: Data,
    other: Data | None,
    holdout: float,
    group_key: str | None,
) -> None:
    wanted = _read_names(files.features) if files.features else None
    suffix = files.output.suffix if files.output else None
    single = {".h5ad": "An .h5ad output", ".zarr": "A .zarr output"}.get(suffix or "")
    job = Job.plan(imputer, data, other, files.model, wanted, single)
    if files.output and not files.to_zarr:
        job.check_room(files.output, named=imputer.target is not None)
    for cells, name, _ in job.requests:
        if files.output and not single and isinstance(data, MuData):
            check_holder(data, f"{name}_imputed", copy=False)
        alone = len(cells.target_only)
        typer.echo(
            f"{cells.source_names} to {name}: {len(cells.paired):,} paired cells, and "
            f"{len(cells.unpaired):,} with {cells.source_names} alone"
            f"{f', and {alone:,} with {name} alone' * bool(alone)}.",
            err=True,
        )
    if files.evaluate or files.plot:
        scores = evaluation.evaluate(imputer, job.requests[0].cells, holdout, group_key, wanted)
        _report(scores, files.evaluate, files.plot)
    if files.output or files.save:
        job.fit(wanted)
        typer.echo(summarise(job.models))
    if files.save:
        imputer.save(files.save)
        typer.echo(imputer.sharing_note(files.save))
        typer.echo(f"Saved the model as {files.save}.")
    if files.output:
        if files.to_zarr:
            _write_zarr(job, files.output)
        else:
            _write(job, files.output, data, other)
        if single and len(job.requests[0].cells.target_only) and imputer.target is None:
            typer.echo("To fill the other cells' missing modality too, write an .h5mu.")
        if not (files.evaluate or files.plot or files.model):
            typer.echo("To learn which features to believe, add --evaluate scores.csv.")


def _read_names(path: Path) -> list[str]:
    lines = path.read_text("utf-8-sig", errors="replace").splitlines()
    return [line.strip() for line in lines if line.strip()]


def _report(scores: pd.DataFrame, table: Path | None, picture: Path | None) -> None:
    typer.echo(f"Scores on {scores.attrs['n_hidden']:,} hidden cells:")
    typer.echo(evaluation.summary(scores).to_string(float_format="{:.4f}".format))
    typer.echo(f"{scores['reliable'].sum():,} of {len(scores):,} features are reliable.")
    if table:
        # A spreadsheet would run a name that starts like a formula.
        names = scores.index.str.replace(r"^(?=[=+\-@\t\r])", "'", regex=True)
        with atomic_path(table) as scratch:
            scores.set_axis(names).to_csv(scratch, index_label="feature", float_format="%.6g")
    if picture:
        from mcr_singlecell import pl

        with atomic_path(picture) as scratch:
            pl.evaluation(scores).savefig(scratch, dpi=150)


def _write(job: Job, output: Path, data: Data, other: Data | None) -> None:
    imputations, embedding = job.impute()
    named = {f"{r.name}_imputed": each for r, each in zip(job.requests, imputations, strict=True)}
    written = imputations[0].frame
    if output.suffix == ".h5mu":
        used = {m.name: m for request in job.requests for m in request.cells.modalities}
        written = as_mudata(
            data, other, [m.panel.original if m.panel else m for m in used.values()]
        )
        for key, imputation in named.items():
            add_modality(written, key, imputation.frame)
            written.uns[key] = imputation.frame.uns["mcr"]
        annotate(written, job.requests, embedding)
    write(output, written, {key: imputation.chunks() for key, imputation in named.items()})
    for key, imputation in named.items():
        _announce(key, imputation.frame, output)


def _write_zarr(job: Job, output: Path) -> None:
    [model], [(cells, name, columns)] = job.models, job.requests
    imputation = lazy.plan(model, job.imputer._embedding, cells, columns, progress=True)
    imputation.write(output)
    _announce(f"{name}_imputed", imputation.frame, output)


def _announce(key: str, frame: AnnData, output: Path) -> None:
    values, count = frame.uns["mcr"]["values"], frame.obs["imputed"].sum()
    typer.echo(
        f"Wrote {key}, {frame.n_vars:,} features ({values}) for {frame.n_obs:,} cells, to "
        f"{output}. obs['imputed'] marks the {count:,} that were not measured."
    )
