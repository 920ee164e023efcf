"""Fill the features that some cells' panel lacks, from the rest of the cell."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mcr_core import BlendImputer, MCRWarning, listed, map_parts
from mcr_singlecell.auto.encoders import SourceEncoder
from mcr_singlecell.data.blocks import split
from mcr_singlecell.data.cells import Cells, labels
from mcr_singlecell.data.modality import MAX_PANEL, Modality, Panel
from mcr_singlecell.data.scales import CONTINUOUS, bounds, is_counted, unscored

MIN_EXPECTED, COMPONENTS = 15, 15  # detections, at the rate of the batch that has the most
CANDIDATES = "core:regression", "core:kernel-ridge", "core:mixture"


def complete(cells: Cells, batch_key: str | None) -> Cells:
    """The same cells, with every gap in a panel filled."""
    modalities, count = cells.modalities, len(cells.sources)
    for index, modality in enumerate(modalities):
        if (
            not modality.panel
            and (absent := absent_features(modality, cells, batch_key)) is not None
        ):
            gaps = _gaps(modality, absent, _batches(modality, cells, batch_key))
            usable = cells.known if index == count else modality.measured
            # A source must not be filled from the target that it will predict.
            others = [m for m in modalities[:count] if m is not modality and not m.qc.n_unknown]
            context = [_components(other, modality.cells) for other in others]
            modalities[index] = _completed(modality, gaps, usable, context)
    source, *others = modalities[:count]
    return replace(cells, source=source, others=others, target=cells.target and modalities[-1])


def _components(modality: Modality, cells: pd.Index) -> np.ndarray:
    """0, which is the average, for the cells that lack the modality."""
    rng = np.random.default_rng(0)
    described = SourceEncoder.fit(modality, pd.DataFrame(index=cells), None, rng)[1]
    return np.nan_to_num(described[:, :-2][:, :COMPONENTS])


def absent_features(modality: Modality, cells: Cells, batch_key: str | None) -> pd.DataFrame | None:
    """(batches, features), or None if every measured cell has every feature, and none is NaN.

    It marks an antibody that one batch never shows, though another often does: a stained cell
    always has some background, and a sparse outer join writes 0 for absent features.
    """
    absent = pd.DataFrame(columns=range(len(modality.var)), dtype=bool)
    rows = np.flatnonzero(modality.measured)
    if batch_key and modality.kind == "protein" and len(modality.var) <= MAX_PANEL and len(rows):
        batches = _batches(modality, cells, batch_key)[rows]
        if modality.is_lazy:
            from dask import delayed

            blocks = zip(modality.blocks(split(rows)), split(batches), strict=True)
            seen = pd.concat(map_parts(_detections, map(delayed, blocks))).groupby(level=0).sum()
        else:
            seen = _detections((modality.take(rows), batches))
        sizes = pd.Series(batches).value_counts()[seen.index]
        absent = (seen == 0) & (np.outer(sizes, seen.div(sizes, axis=0).max()) >= MIN_EXPECTED)
    return absent if modality.qc.n_unknown or absent.any(axis=None) else None


def with_gaps(modality: Modality, absent: pd.DataFrame, batch_key: str | None) -> Modality:
    """A block's modality, whose gaps are marked and not filled."""
    batches = labels(modality.owner.obs[batch_key]) if batch_key else None
    return replace(modality, panel=Panel(modality, _gaps(modality, absent, batches), None))


def _batches(modality: Modality, cells: Cells, batch_key: str | None) -> Any:
    return labels(cells.described(modality.cells)[batch_key]) if batch_key else None


def _detections(block: tuple[sparse.csr_array, np.ndarray]) -> pd.DataFrame:
    values, batches = block
    return pd.DataFrame(np.nan_to_num(values.toarray()) != 0).groupby(batches).sum()


def _gaps(modality: Modality, absent: pd.DataFrame, batches: np.ndarray | None) -> np.ndarray:
    """(cells, features)."""
    gaps, cells = (
        np.isnan(modality.take(np.arange(len(modality.cells))).toarray()),
        modality.measured,
    )
    if batches is not None:
        gaps[cells] |= absent.reindex(batches[cells], fill_value=False).to_numpy(bool)
    return gaps


def _completed(
    modality: Modality, gaps: np.ndarray, usable: np.ndarray, context: Sequence[np.ndarray]
) -> Modality:
    """A copy with a draw in each gap, so that models see the features' true spread.

    Only the `usable` cells are learned from. `context` has more columns that describe each cell.
    """
    values, scale = modality.take(np.arange(len(gaps))).toarray(), modality.scale
    kept = (~gaps[usable]).any(axis=0)  # a feature that no cell has is simply absent
    values, gaps, names = values[:, kept], gaps[:, kept], modality.var.index[kept]
    guesses = np.where(gaps, np.nan, np.log1p(values) if is_counted(scale) else values)
    if gaps[usable].any():
        table = np.hstack([guesses, *context])[usable]
        labels = [*names, *["the other modalities"] * (table.shape[1] - len(names))]
        blend = BlendImputer(CANDIDATES, None, domain="cells", random_state=0)
        blend.fit(table, names=labels)
        guesses[usable], draws = (
            each[:, : len(names)].clip(*bounds(scale))
            for each in (blend.transform(table), *blend.sample(table, 1))
        )
        draws = draws if scale == CONTINUOUS else np.rint(unscored(draws, scale))
        values[usable] = np.where(gaps[usable], draws, values[usable])
        warnings.warn(
            f"{gaps[usable].any(axis=1).sum():,} cells lack some of {modality.name} "
            f"({listed(names[gaps.any(axis=0)], 4)}). Those values are filled from the rest of "
            f"each cell, with {blend.report_.relative_error:.2f} times the mean's error.",
            MCRWarning,
            stacklevel=5,
        )
    panel = Panel(modality, gaps, np.nan_to_num(guesses))
    return replace(
        modality, var=modality.var[kept], matrix=np.nan_to_num(values), columns=None, panel=panel
    )


def with_fills(modality: Modality) -> np.ndarray:
    """The matrix that `complete` was given, with a best guess in each gap and nothing changed."""
    assert modality.panel
    original, gaps, guesses = modality.panel
    assert guesses is not None
    values = original.take(np.arange(len(gaps))).toarray()
    at = original.var.index.get_indexer(modality.var.index)
    values[:, at] = np.where(gaps, unscored(guesses, modality.scale), values[:, at])
    return values
