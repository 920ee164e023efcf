"""The maps of a report: before, after, and the error to expect."""

from functools import partial

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.figure import Figure

from mcr_core import ReportPage, Stack
from mcr_grid import filling
from mcr_grid.layout import Box, Grid, GridData
from mcr_grid.survey import Survey

MAX_VARIABLES = 6
#: The dates that are shown, by their ranks from the clearest to the cloudiest.
QUANTILES = (0.2, 0.5, 0.85)


def add_maps(page: ReportPage, stack: Stack, grid: Grid, survey: Survey) -> None:
    results: list[filling.Result] = [filling.best, Stack.root_mean_squares]
    work = filling.Filling.of(stack, grid, survey, results, len(results))
    n_gaps = survey.n_gaps.sum(axis=0)
    box = max(work.tiling.parts(side=2), key=lambda box: n_gaps[box.y, box.x].sum())
    fills, errors = work.from_grid(grid, box)
    before = grid.read(box)
    page.add_section(
        "Maps",
        "A clear, a usual and a cloudy date. Grey cells have no value. Of a large grid this is a "
        "part with many gaps, and of a variable with depths it is the first.",
    )
    first_layers = np.cumsum([0, *grid.n_layers.values()])
    for name, layer in zip(list(grid.variables)[:MAX_VARIABLES], first_layers, strict=False):
        maps = before[layer], np.fmax(before[layer], fills[layer]), errors[layer]
        label = f"{name} ({grid.variables[name].attrs.get('units', 'no unit')})"
        draw = partial(_figure, maps, label, grid, box)
        page.add_figure(f"maps-{layer}", f"Maps of {label}, before and after", draw)


def _figure(maps: tuple[np.ndarray, ...], label: str, grid: Grid, box: Box) -> Figure:
    dataset = grid.data
    time, y, x = grid.dims
    _, after, errors = maps
    by_cloudiness = np.argsort((~np.isnan(errors)).sum(axis=(1, 2)))
    dates = np.unique(by_cloudiness[(np.array(QUANTILES) * len(after)).astype(int)])
    aspect = np.clip(after.shape[1] / after.shape[2], 0.3, 1.5)
    figure = Figure((10, 1 + len(dates) * (0.3 + 3 * aspect)), layout="constrained")
    panels = figure.subplots(len(dates), 3, squeeze=False, sharex=True, sharey=True)
    low, high = np.nan_to_num(np.nanpercentile(after[dates], [1, 99]))
    of_values = {"cmap": colormaps["viridis"], "vmin": low, "vmax": high}
    of_errors = {
        "cmap": colormaps["magma_r"],
        "vmin": 0,
        "vmax": np.nan_to_num(errors[dates]).max() or 1,
    }
    coordinates = dataset[x].to_numpy()[box.x], dataset[y].to_numpy()[box.y]
    for row, date in zip(panels, dates, strict=True):
        meshes = [
            panel.pcolormesh(*coordinates, values[date], rasterized=True, **style)
            for panel, values, style in zip(
                row, maps, (of_values, of_values, of_errors), strict=True
            )
        ]
        row[0].set_ylabel(_date(dataset, time, grid.order[box.dates][date]), parse_math=False)
    for panel in panels.flat:
        panel.set_facecolor("0.8")
    if y not in dataset.coords:  # Rows are counted from the top.
        panels[0, 0].invert_yaxis()
    for panel, title in zip(panels[0], ("Before", "After", "Error to expect (RMSE)"), strict=True):
        panel.set_title(title)
    for mesh, under in (meshes[1], panels[:, :2]), (meshes[2], panels[:, 2]):
        figure.colorbar(mesh, ax=under, location="bottom", pad=0.02).set_label(
            label, parse_math=False
        )
    return figure


def _date(dataset: GridData, time: object, index: int) -> str:
    if time not in dataset.dims:
        return ""
    value = dataset[time][index]
    try:
        return (
            xr.decode_cf(value.to_dataset(name="date"))["date"].dt.strftime("%Y-%m-%d %H:%M").item()
        )
    except (ValueError, AttributeError, TypeError):  # It is no date.
        return f"{time} {value.item()}"
