"""The steps of `mcr grid`: workers fill parts of a Zarr store, from which any netCDF is made."""

from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import xarray as xr

from mcr_core import (
    Job,
    MCRError,
    OutputClaim,
    ReportPage,
    Runner,
    atomic_path,
    draw_paths,
    files_in,
    listed,
    local_copy,
    scratch_folder,
)
from mcr_core.options import JobFlags
from mcr_grid import filling
from mcr_grid.cli import files
from mcr_grid.imputer import GridImputer
from mcr_grid.layout import Box, Grid

#: So many draws are made in one pass over the grid.
DRAWS_AT_ONCE = 4
SIDES = ("lower", "upper")


class GridJob(Job[GridImputer]):
    subject = "a grid"
    command = "`mcr grid`"

    def __init__(
        self,
        model: GridImputer,
        data: Path,
        output: Path,
        flags: JobFlags,
        region: str | None,
        codes: Sequence[float],
    ) -> None:
        super().__init__(model, data, flags)
        self.dims = model.dims
        self.output = output
        self.region = region
        self.codes = codes
        self.is_zarr = output.suffix.lower() == ".zarr"
        self.region_file = Path(region) if region and Path(region).is_file() else None

    def inputs(self) -> tuple[list[Path | None], list[Path]]:
        return [self.data, self.region_file], []

    def claim(self, claim: OutputClaim) -> None:
        if self.is_zarr:
            claim.add_new_folder(self.output, self.flags.draws, files.ZARR_FILE.fullmatch)
        elif self.output.suffix.lower() in (".nc", ".nc4"):
            claim.add_result(self.output, self.flags.draws, self.data)
        else:
            raise MCRError(f"Cannot write {self.output}. The name must end in .nc or .zarr.")

    def read(self) -> None:
        self.source = self.data
        if not self.data.is_dir():
            self.source = self.resources.enter_context(local_copy(self.data))
        self.stored = self.resources.enter_context(files.open_stored(self.source))
        self.dataset = files.decoded(self.stored, self.codes)
        self.mask = self._mask()
        self.model.set_params(dims=self.dims or self.model.dims)
        grid = Grid.of(self.dataset, self.model.dims, self.model.variables)
        taken = [name for name in _limits_of(grid) if name in self.stored]
        if taken and self.flags.intervals:
            raise MCRError(
                f"The file has {listed(taken)}, which would be added again. Rename them."
            )

    def runner(self) -> AbstractContextManager[Runner]:
        if not self.is_zarr:
            return super().runner()
        inputs = files_in(self.data) if self.data.is_dir() else [self.data]
        settings = self.region, self.codes
        return self.resuming(self.output, [*inputs, *filter(None, [self.region_file])], settings)

    def fit(self) -> GridImputer:
        return self.model.set_params(region=self.mask).fit(self.dataset)

    def write(self, runner: Runner) -> list[str]:
        model = self.model.set_params(region=self.mask)
        flags = self.flags
        self.grid, self.survey = grid, survey = model._surveyed(self.dataset)
        folder = runner.folder and runner.folder.parent
        folder = folder or self.resources.enter_context(scratch_folder(self.output.parent))
        draws = draw_paths(self.output, flags.draws)
        seeds = model._seeds(flags.draws, flags.fit.seed if flags.model else None)
        first = [filling.best, *[filling.limits(flags.coverage)] * flags.intervals]
        passes = [([self.output], first, 1 + 2 * flags.intervals)]
        for start in range(0, flags.draws, DRAWS_AT_ONCE):
            batch = slice(start, start + DRAWS_AT_ONCE)
            passes.append((draws[batch], [filling.draws(seeds[batch])], len(seeds[batch])))

        stored = self.stored if self.is_zarr else self.stored[list(grid.variables)]
        for outputs, results, count in passes:
            work = filling.Filling.of(model.stack_, grid, survey, results, count)
            stores = [folder / output.name for output in outputs]
            writer = PartWriter(stored, grid, stores, has_limits=count > len(outputs))
            writer.start(dict(zip(grid.dims, (1, *work.tiling.core[1:]), strict=True)))
            fill = partial(work.from_grid, grid)
            list(runner.run(work.parts, read=Box._make, fill=fill, write=writer.write))
            if not self.is_zarr:
                for output, store in zip(outputs, stores, strict=True):
                    with atomic_path(output) as scratch:
                        files.write_netcdf(scratch, self.source, store, writer.variables)
        lines = [f"Filled {survey.n_gaps.sum():,} values: {self.output}"]
        if draws:
            lines.append(f"Draws: {listed(draws, 2)}")
        return lines + (survey.lines() if survey.lines() != model.notes_ else [])

    def describe(self, page: ReportPage) -> None:
        from mcr_grid.cli.maps import add_maps  # matplotlib is slow to import.

        add_maps(page, self.model.stack_, self.grid, self.survey)

    def _mask(self) -> xr.DataArray | bool | None:
        if self.region in self.dataset.variables:
            return self.dataset[self.region].load()
        if self.region_file:
            with files.open_stored(self.region_file) as stored:
                masks = [it for it in files.decoded(stored).data_vars.values() if it.ndim > 1]
                if len(masks) == 1:
                    return masks[0].squeeze().load()
        if self.region in (None, "all"):
            return None if self.region is None else True
        raise MCRError(
            f"--region takes a variable ({listed(self.dataset.data_vars)}), a netCDF file that "
            f"has one map, or 'all', and not {self.region!r}."
        )


@dataclass(frozen=True)
class PartWriter:
    """It writes each result to its own store, or a best guess and its limits to the only one."""

    stored: xr.Dataset
    grid: Grid
    stores: list[Path]
    has_limits: bool

    @property
    def variables(self) -> dict[Hashable, xr.Variable]:
        """Those that it writes, each with one of its shape and its attributes."""
        names = {name: name for name in self.grid.variables}
        names |= _limits_of(self.grid) if self.has_limits else {}
        return {name: self.stored[like].variable for name, like in names.items()}

    def start(self, chunks: dict[Hashable, int]) -> None:
        """A run that resumes finds its stores begun."""
        for store in self.stores:
            mark = store.with_name(f".{store.name}.begun")
            if not mark.exists():
                files.start_store(store, self.stored, self.variables, chunks)
                mark.write_bytes(b"")

    def write(self, part: Box, results: np.ndarray) -> None:
        indexers = self.grid.indexers(part)
        for number, cube in enumerate(results):
            store = self.stores[0 if self.has_limits else number]
            for name, fills in self.grid.split(cube).items():
                stored = self.stored[name].variable
                places = [np.arange(n)[indexers.get(dim, ...)] for dim, n in stored.sizes.items()]
                values = self.grid.variables[name].isel(indexers, missing_dims="ignore")
                numbers = files.with_fills(
                    stored.isel(indexers, missing_dims="ignore"), values, fills
                )
                target = f"{name}_{SIDES[number - 1]}" if self.has_limits and number else name
                files.write_cells(store, target, places, numbers)


def _limits_of(grid: Grid) -> dict[Hashable, Hashable]:
    return {f"{name}_{side}": name for name in grid.variables for side in SIDES}
