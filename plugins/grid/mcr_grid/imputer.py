"""The imputer for grids."""

import os
import warnings
from collections.abc import Hashable, Sequence
from copy import copy
from dataclasses import replace
from typing import Self, TypeVar, cast

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.utils.validation import check_is_fitted

from mcr_core import (
    Imputer,
    MCRError,
    MCRWarning,
    Stack,
    StackingImputer,
    generator,
    threads_for,
)
from mcr_grid import filling
from mcr_grid.candidates import CorrectionImputer, GuessImputer, builtin_candidates
from mcr_grid.layout import Grid, GridData
from mcr_grid.survey import Survey
from mcr_grid.task import GridTask
from mcr_grid.tiling import Tiling
from mcr_grid.view import GridView

Data = TypeVar("Data", xr.DataArray, xr.Dataset)
UNTESTED = (
    "{share:.0%} of the gaps lie farther from a value than hidden cells did, so their error is "
    "probably larger."
)
FEWER_DATES = (
    "These data have far fewer dates than the fit, so the stated errors do not hold. Fit a model "
    "to them."
)
#: New values may lie so many standard deviations from the fit's mean, as a root mean square.
MAX_DISTANCE = 5


class GridImputer(StackingImputer, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Fill the gaps of a DataArray or a Dataset, from space, from time and from other variables.

    The result has the input's coordinates, attributes and encoding. If the input is backed by
    Dask, the model learns from a sample of it, and its results are lazy.

    Parameters
    ----------
    region : DataArray or True, optional
        A mask of where to fill, or True for everywhere. By default it is the cells that have a
        value on some date, so land stays empty. A mask is not saved with the model.
    dims : tuple, optional
        The dimensions of time, y and x, or of y and x, if their names do not say. Any others are
        depths.
    variables : list, optional
        Those of a Dataset to use and to fill. By default, all floats that have those dimensions.
    candidates, time_budget, n_jobs, progress, random_state
        As for `StackingImputer`.

    Attributes
    ----------
    errors_ : DataFrame
        For each variable, its `gaps`, the RMSE to expect as `error`, and that of the `baseline`.
    report_ : Report

    Examples
    --------
    >>> time, y, x = np.ogrid[:8, :20, :20]
    >>> sea = xr.DataArray(np.sin(y / 5) + np.cos(x / 4) + time / 10, dims=("time", "y", "x"))
    >>> cloudy = sea.where(np.hypot(y - 2 * time, x - 10) > 4)
    >>> filled = GridImputer(random_state=0).fit_transform(cloudy)
    >>> bool(abs(filled - sea).max() < 0.1)
    True
    """

    domain = "grid"
    example_shape = None  # `mcr check` tries matrices, which have no dimensions in space.

    def __init__(
        self,
        region: xr.DataArray | bool | None = None,
        *,
        dims: Sequence[Hashable] | None = None,
        variables: Sequence[Hashable] | None = None,
        candidates: Sequence[str | Imputer] = ("default",),
        time_budget: float | None = None,
        n_jobs: int | None = None,
        progress: bool = True,
        random_state: int | None = None,
    ) -> None:
        self.region = region
        self.dims = dims
        self.variables = variables
        self.candidates = candidates
        self.time_budget = time_budget
        self.n_jobs = n_jobs
        self.progress = progress
        self.random_state = random_state

    def fit(self, X: xr.DataArray | xr.Dataset, y: object = None) -> Self:
        """Learn how far to trust each guess, by hiding cells under the clouds of other dates."""
        candidates = self.named_candidates(builtin_candidates())
        for name, candidate in candidates.items():
            imputer = candidate.estimator
            if not isinstance(imputer, GuessImputer):
                candidates[name] = replace(candidate, estimator=CorrectionImputer(imputer))
        seconds = self.seconds
        grid = Grid.of(X, self.dims, self.variables)
        survey = Survey.of(grid, self.region, self.progress)
        rng = generator(self.random_state)
        with threads_for(0):
            task = GridTask(grid, survey, seconds, rng, self.progress)
            stack = self.stack(task, candidates)
        self.stack_ = stack.kept()
        self.report_ = stack.report
        if task.untested_share > 0.1:
            self.report_ = replace(stack.report, caveat=UNTESTED.format(share=task.untested_share))
        self.layers_ = list(grid.n_layers.items())
        self.n_dates_ = Tiling.of(grid.shape).core[0]
        self.gaps_ = survey.n_gaps.sum(axis=(1, 2))
        self.notes_ = survey.lines()
        self.seed_ = int(rng.integers(2**31))
        return self

    def transform(self, X: Data) -> Data:
        """A copy with a best guess in each gap."""
        return self._results(X, filling.best, 1)[0]

    def predict_interval(self, X: Data, coverage: float = 0.9) -> tuple[Data, Data]:
        """Two copies, with the lower and with the upper limit in each gap."""
        self.check_request(coverage=coverage)
        lower, upper = self._results(X, filling.limits(coverage), 2)
        return lower, upper

    def predict_error(self, X: Data) -> Data:
        """The RMSE to expect in each gap, and 0 for a known value."""
        return self._results(X, Stack.root_mean_squares, 1, are_errors=True)[0]

    def sample(self, X: Data, n_draws: int = 10, *, random_state: int | None = None) -> list[Data]:
        """Completed copies whose errors are smooth in space, for the limits of a regional mean.

        The same model gives the same draws, unless `random_state` asks for others.
        """
        self.check_request(n_draws)
        return self._results(X, filling.draws(self._seeds(n_draws, random_state)), n_draws)

    @property
    def errors_(self) -> pd.DataFrame:
        check_is_fitted(self)
        names, counts = zip(*self.layers_, strict=True)
        variable = np.repeat(np.arange(len(names)), counts)
        columns = {"gaps": np.bincount(variable, self.gaps_).astype(int)}
        by_layer = {"error": self.report_.errors, "baseline": self.report_.baseline_errors}
        for name, errors in by_layer.items():
            weights = ~np.isnan(errors) * (self.gaps_ + 1)
            squares = pd.Series(np.bincount(variable, weights * np.nan_to_num(errors) ** 2))
            columns[name] = np.sqrt(squares / np.bincount(variable, weights)).to_numpy()
        return pd.DataFrame(columns, [name or "values" for name in names])

    def summary(self) -> str:
        """The error to expect in each variable, the cells left empty, and the blend's weights."""
        table = self.errors_.rename(columns={"baseline": "interpolation"})
        rows = table.to_string(formatters={"gaps": "{:,}".format}, float_format="{:.3g}".format)
        details = ["Typical error (RMSE) in each variable's own units:"]
        details += [f"  {row}" for row in rows.splitlines()] + self.notes_
        baseline = f"interpolation in {'time' if self.n_dates_ > 1 else 'space'}"
        source = "known cells that were hidden under other clouds"
        text = self.report_.summary(baseline, source, details, interpolates=True)
        if "default" in self.candidates and "boosting" not in builtin_candidates():
            text += "\nInstall plugins/tabular to add boosted trees, which lower the error."
        return text

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one file, which `mcr_core.load` opens."""
        region = self.region if self.region is True else None
        Imputer.save(copy(self).set_params(region=region), path)

    def _held_data(self) -> str:
        return "errors in cells of the data"

    def _seeds(self, n_draws: int, random_state: int | None) -> list[int]:
        check_is_fitted(self)
        rng = generator(self.seed_ if random_state is None else random_state)
        return rng.integers(2**31, size=n_draws).tolist()

    def _surveyed(self, data: GridData) -> tuple[Grid, Survey]:
        """New data, once they are checked against the fit."""
        check_is_fitted(self)
        names, counts = zip(*self.layers_, strict=True)
        by_name = isinstance(data, xr.Dataset) and None not in names
        grid = Grid.of(data, self.dims, names if by_name else None)
        if tuple(grid.n_layers.values()) != counts:
            raise MCRError(
                f"The model has the layers {dict(self.layers_)}, and the data have "
                f"{grid.n_layers}. Fit a model to these data."
            )
        if 2 * len(grid.times) < self.n_dates_:
            warnings.warn(FEWER_DATES, MCRWarning, stacklevel=4)
        survey = Survey.of(grid, self.region, self.progress)
        view = cast(GridView, self.stack_.view)
        distances = np.hypot(survey.centre - view.centre, survey.spread) / view.scale
        if (distances[survey.n_values.any(axis=(1, 2))] > MAX_DISTANCE).any():
            raise MCRError(
                "These values lie far from those of the fit. Check their units, or fit a model "
                "to them."
            )
        return grid, survey

    def _results(
        self, data: Data, result: filling.Result, count: int, are_errors: bool = False
    ) -> list[Data]:
        grid, survey = self._surveyed(data)
        work = filling.Filling.of(self.stack_, grid, survey, [result], count)
        cubes = work.whole(grid, self.progress)
        return [cast(Data, grid.with_gaps_from(cube, are_errors)) for cube in cubes]
