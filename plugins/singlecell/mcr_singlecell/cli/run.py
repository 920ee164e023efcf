"""The work of `mcr singlecell`: read, evaluate, fit and write."""

from pathlib import Path
from typing import NamedTuple

import pandas as pd
import typer
from mudata import MuData

from mcr_core import MCRError, atomic_path, check_outputs
from mcr_singlecell import evaluation
from mcr_singlecell.data.combining import add_modality, as_mudata
from mcr_singlecell.data.finding import Data
from mcr_singlecell.data.reading import read
from mcr_singlecell.data.writing import write
from mcr_singlecell.imputer import CellImputer
from mcr_singlecell.job import Job
from mcr_singlecell.model import summarise
from mcr_singlecell.mosaic import annotate
from mcr_singlecell.tl import check_holder

SUFFIXES = {"output": (".h5ad", ".h5mu"), "evaluate": (".csv",), "plot": (".png", ".pdf", ".svg")}


class Files(NamedTuple):
    data: Path
    other: Path | None
    features: Path | None
    model: Path | None
    output: Path | None
    save: Path | None
    evaluate: Path | None
    plot: Path | None

    def check(self) -> None:
        outputs = self.output, self.save, self.evaluate, self.plot
        if not any(outputs):
            raise MCRError(
                "Say what to write, with at least one of --output, --save, --evaluate, --plot."
            )
        for flag, suffixes in SUFFIXES.items():
            if (path := getattr(self, flag)) and path.suffix not in suffixes:
                raise MCRError(f"--{flag} must end in {' or '.join(suffixes)}, unlike {path}.")
        check_outputs(outputs, [self.data, self.other, self.features, self.model])
        if self.model and (self.save or self.evaluate or self.plot):
            raise MCRError("--model applies a saved model, so it goes with --output alone.")


def run(imputer: CellImputer, files: Files, holdout: float, group_key: str | None) -> None:
    files.check()
    wanted = _read_names(files.features) if files.features else None
    data, other = (read(path, backed=True) if path else None for path in (files.data, files.other))
    single = "An .h5ad output" if files.output and files.output.suffix == ".h5ad" else None
    job = Job.plan(imputer, data, other, files.model, wanted, single)
    if files.output:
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
        typer.echo(f"Saved the model as {files.save}.")
    if files.output:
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
    for key, frame in ((key, imputation.frame) for key, imputation in named.items()):
        values, count = frame.uns["mcr"]["values"], frame.obs["imputed"].sum()
        typer.echo(
            f"Wrote {key}, {frame.n_vars:,} features ({values}) for {frame.n_obs:,} cells, to "
            f"{output}. obs['imputed'] marks the {count:,} that were not measured."
        )
