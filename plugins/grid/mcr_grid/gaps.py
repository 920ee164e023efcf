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
        """`asked` marks at least one gap. `region` (layers, y, x) is False on land."""
        sees = _sees_under_clouds(values, region)
        filled = np.array([_filled_alone(layer, times) for layer in values if sees.any()])
        tables = []
        for layer in np.flatnonzero(asked.any(axis=(1, 2, 3))).tolist():
            gaps = asked[layer]
            table = _table(values[layer], times, gaps)
            if sees[layer].any():
                shared, others = _regressed(filled, layer, ~np.isnan(values[layer]), sees[layer])
                # Where the others have gaps too, they would only pass on the errors of their fills.
                is_seen = gaps & ~np.isnan(values[others]).all(axis=0)
                informed = _table(values[layer] - shared, times, is_seen)
                informed[GUESSES] += shared[is_seen][:, None]
                table.iloc[np.flatnonzero(is_seen[gaps])] = informed.to_numpy()
            tables.append(table.assign(layer=np.float32(layer)))
        return cls(values, times, np.array(np.nonzero(asked)), pd.concat(tables, ignore_index=True))

    def __len__(self) -> int:
        return len(self.table)


def _table(values: np.ndarray, times: np.ndarray, asked: np.ndarray) -> pd.DataFrame:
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
    return pd.DataFrame({name: field[asked] for name, field in fields.items()}, dtype=np.float32)


def _from_other_dates(
    anomalies: np.ndarray, distances: np.ndarray, times: np.ndarray
) -> np.ndarray:
    """Their mean, in which near dates count more, and filled cells less the deeper they lie."""
    trust = ~np.isnan(anomalies) / (1 + distances)
    weights = nearness(times).astype(np.float32)
    totals = np.tensordot(weights, trust * np.nan_to_num(anomalies), 1)
    return totals / (np.tensordot(weights, trust, 1) + 1e-9)


def _sees_under_clouds(
    values: np.ndarray, region: np.ndarray, *, min_share: float = 0.1
) -> np.ndarray:
    """(layers, layers): whether the second has a value in `min_share` of the first one's gaps."""
    is_known = ~np.isnan(values)
    known = is_known.reshape(len(values), -1).astype(np.float32)
    gaps = (~is_known & region[:, None]).reshape(len(values), -1).astype(np.float32)
    return gaps @ known.T > min_share * gaps.sum(axis=1, keepdims=True)


def _regressed(
    filled: np.ndarray,
    layer: int,
    is_known: np.ndarray,
    is_usable: np.ndarray,
    *,
    n_others: int = 4,
    max_cells: int = 50_000,
) -> tuple[np.ndarray, np.ndarray]:
    """The part of a layer that the usable others most like it explain, and which those are.

    The ridge regression is of changes from each cell's mean, or with one date from the map's.
    """
    axes = (0,) if len(is_known) > 1 else (1, 2)
    counts = is_known.sum(axis=axes, keepdims=True).clip(1)
    cells = np.flatnonzero(is_known)
    cells = cells[:: 1 + len(cells) // max_cells]
    changes = np.zeros((len(filled), len(cells)))
    for row, values in zip(changes, filled, strict=True):
        means = values.sum(axis=axes, keepdims=True, where=is_known) / counts
        row[:] = (values - means).take(cells)
    gram = changes @ changes.T + (1e-4 * len(cells) + 1) * np.eye(len(filled))
    by_likeness = np.argsort(-(gram[layer] ** 2) / gram.diagonal())
    others = by_likeness[is_usable[by_likeness]][:n_others]
    slopes = np.linalg.solve(gram[np.ix_(others, others)], gram[others, layer])
    return np.tensordot(slopes.astype(np.float32), filled[others], 1), others


def _filled_alone(values: np.ndarray, times: np.ndarray) -> np.ndarray:
    distances = edge_distances(np.isnan(values), FARTHEST)
    by_dates = _from_other_dates(membrane(values), distances, times)
    return by_dates + np.nan_to_num(membrane(values - by_dates))
