"""Fill the features that some cells' panel lacks, from the rest of the cell."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from mcr_core import BlendImputer, MCRWarning, listed, map_parts
from mcr_singlecell.auto.encoders import SourceEncoder, components_of
from mcr_singlecell.data.blocks import split
from mcr_singlecell.data.cells import MatchedCells
from mcr_singlecell.data.design import labels
from mcr_singlecell.data.features import match_features
from mcr_singlecell.data.modality import MAX_PANEL, Modality, Panel
from mcr_singlecell.data.scales import CONTINUOUS, bounds, is_counted, unscored

CANDIDATES = ("core:regression", "core:kernel-ridge", "core:mixture")


def complete(cells: MatchedCells, batch_key: str | None) -> MatchedCells:
    """The same cells, with every gap in a panel filled."""
    sources = cells.sources

    def completed(modality: Modality, usable: np.ndarray) -> Modality:
        absent = None if modality.panel else absent_features(modality, cells, batch_key)
        if absent is None:
            return modality
        batches = _batches(modality, cells, batch_key) if batch_key else None
        # A source must not be filled from the target that it will predict.
        predictors = [
            _components(source, modality.cells)
            for source in sources
            if source is not modality and not source.qc.n_unknown
        ]
        return _fill_gaps(modality, _gaps(modality, absent, batches), usable, predictors)

    for index, source in enumerate(sources):
        sources[index] = completed(source, source.measured)
    target = completed(cells.target, cells.known) if cells.target else None
    return replace(cells, source=sources[0], others=sources[1:], target=target)


def absent_features(
    modality: Modality, cells: MatchedCells, batch_key: str | None, *, min_expected: float = 15
) -> pd.DataFrame | None:
    """Which antibodies each batch lacks, as (batches, features). None if the panel has no gap.

    A sparse outer join writes 0 for absent features, but a stained cell always has some background.
    So an antibody counts as absent from a batch that never shows it, if another batch's rate would
    have given `min_expected` detections there.
    """
    absent = pd.DataFrame(columns=range(len(modality.var)), dtype=bool)
    rows = np.flatnonzero(modality.measured)
    if batch_key and modality.kind == "protein" and len(modality.var) <= MAX_PANEL and len(rows):
        batches = _batches(modality, cells, batch_key)[rows]
        if modality.is_lazy:
            from dask import delayed

            blocks = zip(modality.blocks(split(rows)), split(batches), strict=True)
            by_block = map_parts(_count_detections, map(delayed, blocks))
            detections = pd.concat(by_block).groupby(level=0).sum()
        else:
            detections = _count_detections((modality.take(rows), batches))
        batch_sizes = pd.Series(batches).value_counts()[detections.index]
        highest_rates = detections.div(batch_sizes, axis=0).max()
        absent = (detections == 0) & (np.outer(batch_sizes, highest_rates) >= min_expected)
    return absent if modality.qc.n_unknown or absent.any(axis=None) else None


def with_gaps(modality: Modality, absent: pd.DataFrame, batch_key: str | None) -> Modality:
    """A block's modality, whose gaps are marked and not filled."""
    batches = labels(modality.owner.obs[batch_key]) if batch_key else None
    return replace(modality, panel=Panel(modality, _gaps(modality, absent, batches), None))


def with_fills(modality: Modality) -> np.ndarray:
    """The matrix that `complete` was given, with a best guess in each gap and nothing changed."""
    assert modality.panel
    original, gaps, guesses = modality.panel
    assert guesses is not None
    values = original.take_all().toarray()
    kept = match_features(modality.var, original.var)
    values[:, kept] = np.where(gaps, unscored(guesses, modality.scale), values[:, kept])
    return values


def _batches(modality: Modality, cells: MatchedCells, batch_key: str) -> np.ndarray:
    return labels(cells.obs_of(modality.cells)[batch_key])


def _count_detections(block: tuple[sparse.csr_array, np.ndarray]) -> pd.DataFrame:
    """(batches, features), from some cells' values and their batches."""
    values, batches = block
    return pd.DataFrame(np.nan_to_num(values.toarray()) != 0).groupby(batches).sum()


def _components(modality: Modality, cells: pd.Index, *, count: int = 15) -> np.ndarray:
    """A row for each of these cells. It is 0, the average, for one that lacks the modality."""
    rng = np.random.default_rng(0)
    _, reduced = SourceEncoder.fit(modality, pd.DataFrame(index=cells), None, rng)
    return np.nan_to_num(components_of(reduced, count))


def _gaps(modality: Modality, absent: pd.DataFrame, batches: np.ndarray | None) -> np.ndarray:
    """(cells, features): where a value is NaN, or its feature is absent from the cell's batch."""
    gaps = np.isnan(modality.take_all().toarray())
    if batches is not None:
        measured = modality.measured
        gaps[measured] |= absent.reindex(batches[measured], fill_value=False).to_numpy(bool)
    return gaps


def _fill_gaps(
    modality: Modality, gaps: np.ndarray, usable: np.ndarray, predictors: Sequence[np.ndarray]
) -> Modality:
    """A copy with a draw in each gap, so that models see the features' true spread.

    Only the `usable` cells are learned from. `predictors` are more columns that describe each cell.
    """
    scale = modality.scale
    kept = (~gaps[usable]).any(axis=0)  # A feature that no cell has is simply absent.
    values = modality.take_all().toarray()[:, kept]
    gaps = gaps[:, kept]
    names = modality.var.index[kept]
    guesses = np.where(gaps, np.nan, np.log1p(values) if is_counted(scale) else values)
    if gaps[usable].any():
        table = np.hstack([guesses, *predictors])[usable]
        predictor_names = ["the other modalities"] * (table.shape[1] - len(names))
        blend = BlendImputer(CANDIDATES, None, domain="cells", random_state=0)
        blend.fit(table, names=[*names, *predictor_names])
        guesses[usable] = blend.transform(table)[:, : len(names)].clip(*bounds(scale))
        [completed] = blend.sample(table, 1)
        draws = completed[:, : len(names)].clip(*bounds(scale))
        if scale != CONTINUOUS:
            draws = np.rint(unscored(draws, scale))
        values[usable] = np.where(gaps[usable], draws, values[usable])
        warnings.warn(
            f"{gaps[usable].any(axis=1).sum():,} cells lack some of {modality.name} "
            f"({listed(names[gaps.any(axis=0)], 4)}). Those values are filled from the rest of "
            f"each cell. Expect {blend.report_.relative_error:.0%} of the error of filling them "
            "with the mean.",
            MCRWarning,
            stacklevel=6,
        )
    panel = Panel(modality, gaps, np.nan_to_num(guesses))
    return replace(
        modality,
        var=modality.var[kept],
        matrix=np.nan_to_num(values),
        columns=None,
        panel=panel,
        known_measured=modality.measured,
    )
