"""One run of `mcr singlecell --reference`."""

from pathlib import Path

import typer

from mcr_core import MCRError, OutputClaim, Runner
from mcr_core.options import JobFlags
from mcr_singlecell.cli.job import CellJob, CellRequest
from mcr_singlecell.imputer import CellImputer
from mcr_singlecell.reference.pair import Reference


class QueryJob(CellJob):
    """The fit hides shared genes in any case, so the scores need no fit of their own."""

    def __init__(
        self,
        model: CellImputer,
        data: Path,
        flags: JobFlags,
        request: CellRequest,
        reference: Path,
        annotation: Path | None,
        label_key: str | None,
    ) -> None:
        super().__init__(model, data, flags, request)
        self.reference = reference
        self.annotation = annotation
        self.label_key = label_key

    def claim(self, claim: OutputClaim) -> None:
        if self.request.group_key:
            raise MCRError(
                "With a reference, genes are hidden and not cells. Leave out --group-key."
            )
        super().claim(claim)
        self.needs_model = True

    def write(self, runner: Runner) -> list[str]:
        lines = super().write(runner)
        if self.is_evaluated:
            self._write_scores(self.plan.reference_scores())
        return lines

    def conclude(self) -> None:
        if self.output and self.plan.left_out:
            typer.echo(
                f"The reference also has {' and '.join(self.plan.left_out)}. To impute that too, "
                "write an .h5mu, or name it with --target."
            )

    def _input_paths(self) -> list[Path | None]:
        return [*super()._input_paths(), self.reference, self.annotation]

    def _reference(self) -> Reference | None:
        return Reference.given(self._open(self.reference), self.annotation, self.label_key)

    def _about_cells(self) -> list[str]:
        assert self.plan.pair
        return [self.plan.pair.describe()]

    def _evaluate(self) -> None:
        """The scores are written with the results."""
