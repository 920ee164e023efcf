"""What candidates are asked: some gaps of a window, with the guesses that they all build on."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.ndimage import uniform_filter

from mcr_grid.spatial import edge_distances, local_mean, membrane
from mcr_grid.temporal import interpolated, low_rank, nearness

#: Greater distances, in cells or in steps of time, all count as this.
FARTHEST = 200
GUESSES = ["dates and edges", "low-rank and edges", "low-rank", "edges", "line in time"]


@dataclass(frozen=True)
class Gaps:
    """Some cells of a window.

    Attributes
    ----------
    values : array of shape (layers, dates, y, x)
        Standardised. NaN marks a gap.
    times : array of shape (dates,)
    cells : array of int, of shape (4, gaps)
        The gaps' places in `values`.
    table : DataFrame
        A row for each gap: the `GUESSES`, and what their errors may depend on.
    """

    values: np.ndarray
    times: np.ndarray
    cells: np.ndarray
    table: pd.DataFrame

    @classmethod
    def of(
        cls, values: np.ndarray, times: np.ndarray, region: np.ndarray, asked: np.ndarray
    ) -> "Gaps":
        """`asked` marks at least one gap, and `region` (layers, y, x) the cells that are no land."""
        shared = _from_other_layers(values, times, region)
        tables = []
        for layer in np.flatnonzero(asked.any(axis=(1, 2, 3))):
            fields = _fields(values[layer] - shared[layer], times)
            table = pd.DataFrame({name: field[asked[layer]] for name, field in fields.items()})
            table[GUESSES] += shared[layer][asked[layer]][:, None]
            tables.append(table.assign(layer=np.float32(layer)))
        return cls(values, times, np.array(np.nonzero(asked)), pd.concat(tables, ignore_index=True))

    def __len__(self) -> int:
        return len(self.table)


def _fields(values: np.ndarray, times: np.ndarray) -> dict[str, np.ndarray]:
    """Of one layer. To a guess "and edges", its errors around the cloud are added."""
    gaps = np.isnan(values)
    distances = edge_distances(gaps, FARTHEST)
    line, steps = interpolated(values, times)
    if gaps.all():  # All that is known is the layer's mean, which is 0.
        values = np.zeros_like(values)
    fit = low_rank(values.reshape(len(values), -1), times)
    levels = fit.levels[:, None, None]
    by_factors = fit.guesses.reshape(values.shape)
    by_edges = membrane(values)
    by_dates = levels + _from_other_dates(by_edges - levels, distances, times)
    by_edges = np.where(np.isnan(by_edges), levels, by_edges)

    errors = values - by_dates
    factor_errors = values - by_factors
    fields = {
        "dates and edges": by_dates + np.nan_to_num(membrane(errors)),
        "low-rank and edges": by_factors + np.nan_to_num(membrane(factor_errors)),
        "low-rank": by_factors,
        "edges": by_edges,
        "line in time": np.where(np.isnan(line), by_edges, line),
        "distance": distances,
        "steps": steps.clip(max=FARTHEST),
        "deviation": fit.deviations.reshape(values.shape),
        "noise": np.sqrt(local_mean(factor_errors**2, 15).clip(0)),
        "cloudiness": np.broadcast_to(gaps.mean(axis=(1, 2), keepdims=True), gaps.shape),
        "detail": by_dates - uniform_filter(by_dates, 5, axes=(1, 2)),
        "anomaly": by_dates - levels,
    }
    for size in (3, 9, 27):
        fields[f"error within {size}"] = local_mean(errors, size)
        fields[f"low-rank error within {size}"] = local_mean(factor_errors, size)
    return fields


def _from_other_dates(
    anomalies: np.ndarray, distances: np.ndarray, times: np.ndarray
) -> np.ndarray:
    """Their mean, in which near dates count more, and filled cells less the deeper they lie."""
    trust = ~np.isnan(anomalies) / (1 + distances)
    weights = nearness(times).astype(np.float32)
    totals = np.tensordot(weights, trust * np.nan_to_num(anomalies), 1)
    return totals / (np.tensordot(weights, trust, 1) + 1e-9)


def _from_other_layers(
    values: np.ndarray,
    times: np.ndarray,
    region: np.ndarray,
    *,
    n_others: int = 4,
    min_share: float = 0.25,
) -> np.ndarray:
    """The part of each layer that a regression on the `n_others` most like it explains.

    Those are filled first, each alone. One that has a value in under `min_share` of the layer's
    gaps lies under the same clouds, and would only pass on the errors of that fill.
    """
    shared = np.zeros_like(values)
    is_known = ~np.isnan(values)
    is_gap = ~is_known & region[:, None]
    gaps, known = (mask.reshape(len(values), -1).astype(np.float32) for mask in (is_gap, is_known))
    sees = gaps @ known.T > min_share * gaps.sum(axis=1, keepdims=True)
    if not sees.any():
        return shared
    filled = np.array([_filled_alone(layer, times) for layer in values])
    for layer in np.flatnonzero(sees.any(axis=1)):
        gram = _gram_of_changes(filled, is_known[layer])
        by_likeness = np.argsort(-(gram[layer] ** 2) / gram.diagonal())
        others = by_likeness[sees[layer, by_likeness]][:n_others]
        slopes = np.linalg.solve(gram[np.ix_(others, others)], gram[others, layer])
        shared[layer] = np.tensordot(slopes, filled[others], 1)
    return shared


def _gram_of_changes(
    filled: np.ndarray, is_used: np.ndarray, *, max_cells: int = 50_000
) -> np.ndarray:
    """(layers, layers), with a small ridge. A change is from a cell's mean, or one map's."""
    axes = (0,) if len(is_used) > 1 else (1, 2)
    counts = is_used.sum(axis=axes, keepdims=True).clip(1)
    cells = np.flatnonzero(is_used)
    cells = cells[:: 1 + len(cells) // max_cells]
    changes = np.zeros((len(filled), len(cells)))
    for row, layer in zip(changes, filled, strict=True):
        means = layer.sum(axis=axes, keepdims=True, where=is_used) / counts
        row[:] = (layer - means).take(cells)
    return changes @ changes.T + (1e-4 * len(cells) + 1) * np.eye(len(filled))


def _filled_alone(values: np.ndarray, times: np.ndarray) -> np.ndarray:
    distances = edge_distances(np.isnan(values), FARTHEST)
    by_dates = _from_other_dates(membrane(values), distances, times)
    return by_dates + np.nan_to_num(membrane(values - by_dates))
