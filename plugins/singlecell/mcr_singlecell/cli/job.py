"""One run of `mcr singlecell`: read, evaluate, fit and write."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import typer
from anndata import AnnData
from mudata import MuData

from mcr_core import Job, MCRError, OutputClaim, ReportPage, Runner, atomic_path, is_url, local_copy
from mcr_core.options import JobFlags
from mcr_singlecell import evaluation, lazy
from mcr_singlecell.data.combining import add_modality, as_mudata
from mcr_singlecell.data.finding import Data
from mcr_singlecell.data.reading import is_zarr, read
from mcr_singlecell.data.stores import is_result, read_lazily
from mcr_singlecell.data.writing import write
from mcr_singlecell.imputer import CellImputer
from mcr_singlecell.model import summarise
from mcr_singlecell.plan import ImputationPlan, TargetRequest
from mcr_singlecell.reference.labels import check_label_keys, copy_labels, keys_of
from mcr_singlecell.reference.model import ReferenceModel
from mcr_singlecell.reference.pair import Reference
from mcr_singlecell.tl import check_holder

SUFFIXES = {
    "output": (".h5ad", ".h5mu", ".zarr"),
    "evaluate": (".csv",),
    "plot": (".png", ".pdf", ".svg"),
}


@dataclass(frozen=True)
class CellRequest:
    """What was asked for, beyond the shared flags and the model's settings."""

    other: Path | None
    features: Path | None
    output: Path | None
    evaluate: Path | None
    plot: Path | None
    holdout: float
    group_key: str | None

    def __post_init__(self) -> None:
        for flag, suffixes in SUFFIXES.items():
            path = getattr(self, flag)
            if path and path.suffix not in suffixes:
                raise MCRError(f"--{flag} must end in {' or '.join(suffixes)}, unlike {path}.")


class CellJob(Job[CellImputer]):
    """A Zarr output resumes by itself, as it does from Python."""

    subject = "cells"
    command = "`mcr singlecell`"

    def __init__(
        self, model: CellImputer, data: Path, flags: JobFlags, request: CellRequest
    ) -> None:
        super().__init__(model, data, flags)
        self.asked = model  # It has the flags' settings, also where a saved model fills.
        self.request = request
        self.output = request.output
        self.suffix = request.output.suffix if request.output else None
        self.is_evaluated = bool(request.evaluate or request.plot)
        self.needs_model = bool(request.output or flags.save or flags.report)

    def inputs(self) -> tuple[Iterable[Path], Iterable[Path]]:
        inputs = [path for path in self._input_paths() if path]
        # Cell Ranger's folder may also hold an earlier run's outputs, which are no inputs.
        folders = [path for path in inputs if path.is_dir() and not is_zarr(path)]
        files = [path for path in inputs if path not in folders]
        for folder in folders:
            files += [file for file in folder.iterdir() if {".mtx", ".tsv"} & set(file.suffixes)]
        return files, folders

    def claim(self, claim: OutputClaim) -> None:
        if not (self.needs_model or self.is_evaluated):
            raise MCRError(
                "Say what to write, with at least one of --output, --save, --report, --evaluate "
                "and --plot."
            )
        if self.flags.model and self.is_evaluated:
            raise MCRError("--evaluate and --plot fit a model of their own. Leave out --model.")
        if self.output is None:
            return
        if self.suffix == ".zarr":
            claim.add_new_folder(self.output, is_result=is_result)
        elif self.flags.on_cluster:
            raise MCRError(f"Workers cannot share one file. Write a .zarr, and not {self.output}.")
        else:
            claim.add_result(self.output, data=self.data)

    def other_outputs(self) -> list[Path | None]:
        return [*super().other_outputs(), self.request.evaluate, self.request.plot]

    def read(self) -> None:
        request = self.request
        self.first = self._open(self.data)
        self.other = self._open(request.other) if request.other else None
        self.features = _read_names(request.features) if request.features else None
        saved = self.model if self.flags.model else None
        single = f"An output as {self.suffix}" if self.suffix in (".h5ad", ".zarr") else None
        self.plan = ImputationPlan.of(
            self.asked, self.first, self.other, saved, self.features, single, self._reference()
        )
        if self.output and self.suffix != ".zarr":
            self.plan.check_room(self.output, named=self.asked.target is not None)
        for target in self.plan.requests:
            if self.suffix == ".h5mu" and isinstance(self.first, MuData):
                check_holder(self.first, f"{target.name}_imputed", copy=False)
        typer.echo("\n".join(self._about_cells()), err=True)
        if self.is_evaluated:
            self._evaluate()

    def fit(self) -> CellImputer:
        self.plan.fit(self.features)
        return self.model

    def write(self, runner: Runner) -> list[str]:
        if self.output is None:
            return []
        write_to = self._write_zarr if self.suffix == ".zarr" else self._write_file
        lines = [
            f"Wrote {key}, {frame.n_vars:,} features ({frame.uns['mcr']['values']}) for "
            f"{frame.n_obs:,} cells, to {self.output}. obs['imputed'] marks the "
            f"{frame.obs['imputed'].sum():,} that were not measured."
            for key, frame in write_to(self.output).items()
        ]
        if self.plan.label_key:
            key, probability_key = keys_of(self.plan.label_key)
            lines.append(f"The labels are in obs[{key!r}], beside obs[{probability_key!r}].")
        return lines

    def summary_of_saved_model(self) -> str:
        # A model of an earlier format cannot compare cells with its paired ones.
        if self.output is None or not all(model.profiles for model in self.plan.models):
            return super().summary_of_saved_model()
        if isinstance(self.plan.models[0], ReferenceModel):  # It was tested in one query only.
            return super().summary_of_saved_model()
        return f"The errors to expect in these cells:\n{summarise(self.plan.models, of_fit=False)}"

    def describe(self, page: ReportPage) -> None:
        if isinstance(self.plan.models[0], ReferenceModel):
            from mcr_singlecell.cli.maps import describe_query  # matplotlib is slow to import.

            describe_query(page, self.plan, self.first)
            return
        page.add_section("The cells", "A paired cell has both the source and the target.")
        page.add_list(self._about_cells())
        page.add_section("Which features can be believed?")
        if not self.is_evaluated:
            page.add_text("To score each feature here, fit with --evaluate scores.csv.")
            return
        from mcr_singlecell import pl  # matplotlib is slow to import.

        page.add_text(
            f"The target was hidden in {self.scores.attrs['n_hidden']:,} paired cells, and imputed "
            "by a model that had not seen it. Simple methods are shown for comparison."
        )
        page.add_figure("scores", "Scores on hidden cells", lambda: pl.evaluation(self.scores))

    def conclude(self) -> None:
        if self.output is None:
            return
        lack_the_source = self.plan.requests[0].cells.target_only
        if self.suffix != ".h5mu" and len(lack_the_source) and self.asked.target is None:
            typer.echo("To fill the other cells' missing modality too, write an .h5mu.")
        if not (self.is_evaluated or self.flags.model):
            typer.echo("To learn which features to believe, add --evaluate scores.csv.")

    def _input_paths(self) -> list[Path | None]:
        return [self.data, self.request.other, self.request.features]

    def _reference(self) -> Reference | None:
        return None

    def _about_cells(self) -> list[str]:
        if any(isinstance(model, ReferenceModel) for model in self.plan.models):
            return [f"The query has {len(self.plan.requests[0].cells.obs):,} cells."]
        return [_pairing(target) for target in self.plan.requests]

    def _open(self, path: Path) -> Data:
        """For a cluster or for a Zarr output, the data are read lazily."""
        if not (self.flags.on_cluster or self.suffix == ".zarr"):
            return read(self.resources.enter_context(local_copy(path)), backed=True)
        if is_zarr(path):
            return read_lazily(path)
        if self.flags.scheduler and is_url(path):
            raise MCRError(f"Workers read only Zarr from a URL. Convert {path}, or copy it.")
        return read_lazily(self.resources.enter_context(local_copy(path)))

    def _evaluate(self) -> None:
        request = self.request
        cells = self.plan.requests[0].cells
        self.scores: pd.DataFrame = evaluation.evaluate(
            self.asked, cells, request.holdout, request.group_key, self.features
        )
        scores = self.scores
        typer.echo(f"Scores on {scores.attrs['n_hidden']:,} hidden cells:")
        typer.echo(evaluation.summary(scores).to_string(float_format="{:.4f}".format))
        typer.echo(f"{scores['reliable'].sum():,} of {len(scores):,} features are reliable.")
        self._write_scores(scores)

    def _write_scores(self, scores: pd.DataFrame) -> None:
        request = self.request
        if request.evaluate:
            # A spreadsheet would run a name that starts like a formula.
            names = scores.index.str.replace(r"^(?=[=+\-@\t\r])", "'", regex=True)
            with atomic_path(request.evaluate) as scratch:
                scores.set_axis(names).to_csv(scratch, index_label="feature", float_format="%.6g")
        if request.plot:
            from mcr_singlecell import pl

            with atomic_path(request.plot) as scratch:
                pl.evaluation(scores).savefig(scratch, dpi=150)

    def _write_file(self, output: Path) -> dict[str, AnnData]:
        """Write an h5ad or an h5mu. Return each result, without its values, by its key."""
        imputations, embedding = self.plan.impute()
        requests = self.plan.requests
        keys = [f"{request.name}_imputed" for request in requests]
        named = dict(zip(keys, imputations, strict=True))
        written = imputations[0].frame
        if self.suffix == ".h5mu":
            used = {part.name: part for request in requests for part in request.cells.modalities}
            originals = [part.panel.original if part.panel else part for part in used.values()]
            written = as_mudata(self.first, self.other, originals)
            for key, imputation in named.items():
                add_modality(written, key, imputation.frame)
                written.uns[key] = imputation.frame.uns["mcr"]
            self.plan.annotate(written, embedding)
            if self.plan.label_key:
                check_label_keys(written, self.plan.label_key)
                copy_labels(imputations[0].frame, written, self.plan.label_key)
        write(output, written, {key: imputation.chunks() for key, imputation in named.items()})
        return {key: imputation.frame for key, imputation in named.items()}

    def _write_zarr(self, output: Path) -> dict[str, AnnData]:
        [model] = self.plan.models
        [(cells, name, columns)] = self.plan.requests
        imputation = lazy.plan(model, self.model.embedding_, cells, columns, progress=True)
        self.plan.models = [imputation.imputer.model]  # It states the errors of these cells.
        imputation.write(output)
        return {f"{name}_imputed": imputation.frame}


def _pairing(target: TargetRequest) -> str:
    cells = target.cells
    text = (
        f"{cells.source_names} to {target.name}: {len(cells.paired):,} paired cells, and "
        f"{len(cells.unpaired):,} with {cells.source_names} alone"
    )
    if len(cells.target_only):
        text += f", and {len(cells.target_only):,} with {target.name} alone"
    return f"{text}."


def _read_names(path: Path) -> list[str]:
    lines = path.read_text("utf-8-sig", errors="replace").splitlines()
    return [line.strip() for line in lines if line.strip()]
