"""The whole of a command, for a domain whose data are one matrix."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from mcr_core.cli.job import Job
from mcr_core.errors import listed
from mcr_core.matrix.blend import BlendImputer
from mcr_core.options import JobFlags
from mcr_core.runtime.runner import Runner
from mcr_core.storage.atomic import atomic_path
from mcr_core.storage.claims import OutputClaim
from mcr_core.storage.locations import local_copy
from mcr_core.storage.results import draw_paths, limit_paths


class ArrayJob(Job[BlendImputer]):
    """A command for a matrix in which NaN marks a gap. It serves every flag in `JobFlags`.

    Beside `filled.npy`, the limits go to `filled.lower.npy` and `filled.upper.npy`, and the draws
    to `filled.draw-1.npy` and so on.

    Parameters
    ----------
    model, data, flags
        As for `Job`.
    output : path
    reader : callable
        Takes a path, and returns the matrix.
    writer : callable
        Takes a path and a matrix.
    part_cells : int
        The rows are filled in parts of about this many cells, which a cluster's workers share.
    """

    def __init__(
        self,
        model: BlendImputer,
        data: Path,
        output: Path,
        flags: JobFlags,
        *,
        reader: Callable[[Path], np.ndarray],
        writer: Callable[[Path, np.ndarray], None],
        part_cells: int = 1_000_000,
    ) -> None:
        super().__init__(model, data, flags)
        self.reader = reader
        self.writer = writer
        self.part_cells = part_cells
        self.output = output
        self.limits = limit_paths(output) if flags.intervals else []
        self.draws = draw_paths(output, flags.draws)

    def claim(self, claim: OutputClaim) -> None:
        claim.add_result(self.output, self.flags.draws, self.data, self.flags.intervals)

    def accepts(self, saved: object) -> bool:
        return isinstance(saved, BlendImputer) and saved.domain == self.model.domain

    def read(self) -> None:
        with local_copy(self.data) as file:
            self.values = self.reader(file)

    def fit(self) -> BlendImputer:
        return self.model.fit(self.values)

    def write(self, runner: Runner) -> list[str]:
        n_rows = max(self.part_cells // self.values.shape[1], 1)
        parts = np.split(self.values, range(n_rows, len(self.values), n_rows))
        results = list(
            runner.run(
                parts,
                read=np.asarray,
                fill=partial(_versions, self.model, self.flags),
                write=lambda _, versions: versions,
            )
        )
        for index, path in enumerate([self.output, *self.limits, *self.draws]):
            with atomic_path(path) as scratch:
                self.writer(scratch, np.vstack([versions[index] for versions in results]))
        n_filled = np.isnan(self.values).sum() - sum(np.isnan(part[0]).sum() for part in results)
        lines = [f"Filled {n_filled:,} values: {self.output}"]
        if self.limits:
            lines.append(f"Limits: {listed(self.limits)}")
        if self.draws:
            lines.append(f"Draws: {listed(self.draws, 2)}")
        return lines


def _versions(
    model: BlendImputer, flags: JobFlags, rows: np.ndarray, part: int
) -> list[np.ndarray]:
    """The best guess, then any limits, then any draws."""
    versions = [model.transform(rows)]
    if flags.intervals:
        versions += model.predict_interval(rows, flags.coverage)
    if flags.draws:
        versions += model.sample(rows, flags.draws, random_state=flags.fit.seed, part=part)
    return versions
