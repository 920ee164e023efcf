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
from mcr_singlecell.data.writing import check_room, write
from mcr_singlecell.imputation import Imputation
from mcr_singlecell.imputer import CellImputer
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
    imputer, cells, name, columns = imputer._prepare(data, other, files.model, wanted)
    if files.output:
        check_room((len(cells.source.cells), len(columns)), files.output)
        if files.output.suffix == ".h5mu" and isinstance(data, MuData):
            check_holder(data, f"{name}_imputed", copy=False)
    typer.echo(
        f"{cells.source.name} to {name}: {len(cells.paired):,} paired cells, and "
        f"{len(cells.unpaired):,} with {cells.source.name} alone.",
        err=True,
    )
    if files.evaluate or files.plot:
        scores = evaluation.evaluate(imputer, cells, holdout, group_key, wanted)
        _report(scores, files.evaluate, files.plot)
    if files.output or files.save:
        typer.echo((imputer if files.model else imputer._learn(cells)).summary())
    if files.save:
        imputer.save(files.save)
        typer.echo(f"Saved the model as {files.save}.")
    if files.output:
        imputation = imputer.fitted_.impute(cells, columns, progress=True)
        _write(imputation, files.output, data, other)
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


def _write(imputation: Imputation, output: Path, data: Data, other: Data | None) -> None:
    frame, cells, whole = imputation.frame, imputation.cells, None
    settings = frame.uns["mcr"]
    key = f"{settings['target']}_imputed"
    if output.suffix == ".h5mu":
        whole = as_mudata(data, other, [m for m in (cells.source, cells.target) if m is not None])
        add_modality(whole, key, frame)
        whole.uns[key] = settings
    write(output, frame, imputation.chunks(), whole, key)
    typer.echo(
        f"Wrote {frame.n_vars:,} features ({settings['values']}) for {frame.n_obs:,} cells to "
        f"{output}. obs['imputed'] marks the {frame.obs['imputed'].sum():,} that were not measured."
    )
