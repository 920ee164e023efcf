"""One pass over a grid: where its gaps are to be filled, and the range of each layer."""

import re
from dataclasses import dataclass

import numpy as np
import xarray as xr

from mcr_core import MCRError, counted, listed, progress_bar
from mcr_grid.layout import Grid, GridData
from mcr_grid.tiling import Tiling

#: What files use for a gap without saying so, as "%.6g" writes it.
CODE = re.compile(r"-?(99+(\.9+)?|3276[78]|65535|.*e\+[23]\d)")
#: A layer's usual range is taken from about so many of its values.
SAMPLED = 100_000


@dataclass(frozen=True)
class Survey:
    region: np.ndarray  #: (layers, y, x): the cells whose gaps are filled
    n_values: np.ndarray  #: (layers, y, x): over all dates
    n_dates: int
    bounds: np.ndarray  #: (2, layers): of the fills
    centre: np.ndarray  #: (layers,)
    spread: np.ndarray  #: (layers,): the standard deviation
    fences: np.ndarray  #: (2, layers): values beyond these are not learned from
    outliers: np.ndarray  #: some of those

    @classmethod
    def of(cls, grid: Grid, region: xr.DataArray | bool | None, progress: bool) -> "Survey":
        n_layers, n_dates, height, width = grid.shape
        if region is None and n_dates == 1:
            raise MCRError(
                "With one date, clouds cannot be told from land. Give the region to fill as a "
                "mask, or fill every gap with region=True (--region all)."
            )
        mask = None if region is None else _mask(grid, region)
        n_values = np.zeros((n_layers, height, width), np.int32)
        tiling = Tiling.of(grid.shape)
        parts = tiling.parts(tiling.part_side(n_results=3))
        samples: list[list[np.ndarray]] = [[] for _ in range(n_layers)]
        extremes = np.full((2, n_layers), np.nan)
        with progress_bar(len(parts), progress) as show:
            for number, part in enumerate(parts):
                show(number, "Reading")
                for layer, values in enumerate(np.asarray(grid.read(part))):
                    is_known = ~np.isnan(values)
                    n_values[layer, part.y, part.x] += is_known.sum(axis=0)
                    known = values[is_known]
                    _refuse_codes(known)
                    samples[layer].append(known[:: 1 + len(known) * len(parts) // SAMPLED].copy())
                    extremes[0, layer] = np.fmin.reduce(known, initial=extremes[0, layer])
                    extremes[1, layer] = np.fmax.reduce(known, initial=extremes[1, layer])
        if not n_values.any():
            raise MCRError(f"{listed(grid.variables)} has no valid value. Check the data.")
        low, high, centre, spread = np.transpose([_statistics(np.hstack(it)) for it in samples])
        outliers = extremes[(extremes < low) | (extremes > high)]
        bounds = grid.bounds
        bounds[0] = np.where(extremes[0] < 0, bounds[0], bounds[0].clip(0))
        mask = n_values > 0 if mask is None else mask & n_values.any(axis=(1, 2), keepdims=True)
        return cls(mask, n_values, n_dates, bounds, centre, spread, np.array([low, high]), outliers)

    @property
    def n_gaps(self) -> np.ndarray:
        """(layers, y, x): the gaps to fill, over all dates."""
        return self.region * (self.n_dates - self.n_values)

    def lines(self) -> list[str]:
        """For a summary."""
        lines = []
        n_empty = int((~self.region & (self.n_values == 0)).sum())
        if n_empty:
            lines.append(
                f"Left empty: {counted(n_empty, 'cell')} with no value on any date, such as land. "
                "To fill such cells, put them in the region (region, or --region)."
            )
        if len(self.outliers):
            example = f"{self.outliers[0]:g}"
            lines.append(f"Far outliers, such as {example}, are kept but not learned from.")
        return lines


def _statistics(sample: np.ndarray, *, n_ranges: float = 10) -> tuple[float, ...]:
    """The fences, `n_ranges` beyond the usual range; the mean and the deviation within them."""
    if not len(sample):
        return -np.inf, np.inf, 0, 0
    low, high = np.quantile(sample.astype(float), [0.001, 0.999])
    margin = n_ranges * (high - low) or np.inf
    usual = sample[(sample >= low - margin) & (sample <= high + margin)].astype(float)
    return low - margin, high + margin, usual.mean(), usual.std()


def _mask(grid: Grid, region: xr.DataArray | bool) -> np.ndarray:
    """(layers, y, x)"""
    time, y, x = grid.dims
    given = xr.Variable((), region is True)
    if isinstance(region, xr.DataArray):
        given = _aligned(region, grid.data).variable
    masks = []
    for variable in grid.variables.values():
        sizes = {dim: size for dim, size in variable.sizes.items() if dim != time}
        if not given.sizes.items() <= sizes.items() or not (given.ndim or region is True):
            raise MCRError(
                f"The region must be True, or a DataArray with some of the dimensions {sizes}."
            )
        mask = (given.fillna(0) != 0).set_dims(sizes).transpose(..., y, x).to_numpy()
        masks.append(mask.reshape(-1, *grid.shape[2:]))
    return np.concatenate(masks)


def _aligned(region: xr.DataArray, data: GridData) -> xr.DataArray:
    """In the data's order, since a mask's latitudes often run the other way."""
    shared = {dim: data[dim] for dim in region.indexes if dim in data.indexes}
    try:
        for dim, coordinate in shared.items():
            step = np.abs(np.diff(coordinate.astype(float))).min(initial=np.inf)
            region = region.sel({dim: coordinate}, method="nearest", tolerance=step / 2)
    except (KeyError, ValueError) as error:
        raise MCRError(
            "The region's coordinates are not those of the grid. Put it on the same cells."
        ) from error
    return region


def _refuse_codes(known: np.ndarray) -> None:
    """A code lies farther from the other values than those do from each other."""
    for extreme in (known.min(initial=0), known.max(initial=0)):
        if CODE.fullmatch(f"{extreme:.6g}"):
            others = known[known != extreme]
            if len(others) and np.abs(others - extreme).min() > np.ptp(others):
                raise MCRError(
                    f"{extreme:g} lies far from the other values, and looks like a code for a "
                    f"gap. Pass --na {extreme:g}, or in Python make it NaN."
                )
