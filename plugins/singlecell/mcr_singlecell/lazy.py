"""The target of Dask-backed cells: fixed blocks of them are imputed apart, on any worker."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import methodcaller
from pathlib import Path
from typing import TYPE_CHECKING

import joblib
import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from mcr_core import MCRError, Runner, location, optional, threads_for
from mcr_singlecell import panels
from mcr_singlecell.auto.model import AutoModel
from mcr_singlecell.data import stores
from mcr_singlecell.data.blocks import BLOCK_CELLS, split
from mcr_singlecell.data.cells import Cells
from mcr_singlecell.data.modality import CHUNK_VALUES, Modality
from mcr_singlecell.data.writing import Output
from mcr_singlecell.imputation import Imputation, drawn_together
from mcr_singlecell.model import EMBEDDING, CrossModalModel
from mcr_singlecell.mosaic import MosaicEmbedding, embed
from mcr_singlecell.uncertainty import Uncertainty

if TYPE_CHECKING:
    from dask.array import Array
    from dask.delayed import Delayed

#: So many cells are imputed first, to learn the width of the embedding and to identify the model.
PROBED_CELLS = 16
Ask = Callable[[Imputation], list[AnnData]]
#: The position of its first cell, the cells' batches and covariates, and each modality's values.
Block = tuple[int, pd.DataFrame, Sequence[sparse.csr_array]]


@dataclass(frozen=True)
class CellBlockImputer:
    """All that a worker needs, beside a block."""

    model: CrossModalModel
    joint: MosaicEmbedding | None
    columns: np.ndarray
    sources: list[Modality]  #: with no cells
    target: Modality | None
    absent: pd.DataFrame | None  #: the features that each batch's panel of the target lacks

    def __call__(self, ask: Ask, block: Block) -> list[np.ndarray]:
        """The embedding, and then each version of the values."""
        first, obs, matrices = block
        pairs = zip(self.sources, matrices, strict=False)
        source, *others = (modality.with_values(values, obs) for modality, values in pairs)
        target = self.target and self.target.with_values(matrices[-1], obs)
        if target and self.absent is not None:
            target = panels.with_gaps(target, self.absent, self.model.design.batch_key)
        cells = Cells(
            source, target, obs, target.measured if target else np.zeros(0), [obs], others
        )
        with threads_for(cells=0):
            imputation = replace(self.model.impute(cells, self.columns, False), first=first)
            embed([imputation], self.joint)
            return [imputation.frame.obsm[EMBEDDING], *(result.X for result in ask(imputation))]


@dataclass(frozen=True)
class LazyImputation:
    """Has the methods of `Imputation`, whose results here hold Dask arrays."""

    cells: Cells
    frame: AnnData
    imputer: CellBlockImputer
    progress: bool

    def result(self, output: Output | None) -> AnnData:
        if output is None:
            return self._versions(_best_guess, 1)[0]
        store = location(output)
        self.write(store)
        return stores.read_lazily(store)

    def limits(self, uncertainty: Uncertainty, coverage: float) -> list[AnnData]:
        return self._versions(methodcaller("limits", uncertainty, coverage), 2)

    def draws(self, uncertainty: Uncertainty, count: int, seed: int) -> list[AnnData]:
        return self._versions(methodcaller("draws", uncertainty, count, seed), count)

    def write(self, output: Path) -> None:
        """As a Zarr store with a chunk for each block. A second run writes only those left."""
        size = self._size(1)
        widths = {f"obsm/{EMBEDDING}": self._probe[0].shape[1], "X": self.frame.n_vars}
        imputer = self.imputer
        with Runner.resuming(output, [], self._fingerprint()) as runner:
            store = runner.folder
            assert store is not None
            stores.create(store, self.frame.n_obs, size, widths)
            written = runner.run(
                self._blocks(size, self.frame.n_obs),
                read=tuple,  # Dask has read the block.
                fill=lambda block, _: imputer(_best_guess, block),
                write=partial(_write, store, list(widths)),
                description=f"Imputing {imputer.model.target.name}" if self.progress else None,
            )
            list(written)
            stores.finish(store, self.frame, size, widths)

    def _versions(self, ask: Ask, count: int) -> list[AnnData]:
        from dask import array, delayed

        size = self._size(count)
        cells = self.frame.n_obs
        impute = delayed([partial(self.imputer, ask)], traverse=False)[0]
        blocks = [impute(block) for block in self._blocks(size, cells)]

        def joined(index: int, width: int) -> "Array":
            parts = zip(blocks, split(np.arange(cells), size), strict=True)
            return array.concatenate(
                [array.from_delayed(b[index], (len(rows), width), np.float32) for b, rows in parts]
            )

        results = [self.frame.copy() for _ in range(count)]
        embedding = joined(0, self._probe[0].shape[1])
        for index, result in enumerate(results, 1):
            result.obsm[EMBEDDING] = embedding
            result.X = joined(index, result.n_vars)
        return results

    def _size(self, copies: int) -> int:
        """A block holds whole runs of the cells that are drawn together in memory too."""
        run = drawn_together(len(self.imputer.model.average))
        room = min(BLOCK_CELLS, CHUNK_VALUES // (copies * self.frame.n_vars))
        return run * max(room // run, 1)

    def _blocks(self, size: int, count: int) -> "list[Delayed]":
        """Of the first `count` cells. Each modality has a row for each, of zeros if it lacks it."""
        from dask import delayed

        obs = self.cells.obs.iloc[:count]
        matrices = [
            modality.blocks(split(modality.cells.get_indexer(obs.index), size))
            for modality in self.cells.modalities
        ]
        return [
            delayed((first, obs.iloc[first : first + size], values))
            for first, *values in zip(range(0, count, size), *matrices, strict=True)
        ]

    @cached_property
    def _probe(self) -> list[np.ndarray]:
        """The result for a few cells."""
        [block] = self._blocks(PROBED_CELLS, min(PROBED_CELLS, self.frame.n_obs))
        return self.imputer(_best_guess, block.compute())

    def _fingerprint(self) -> object:
        """Of the model and of the data, which may have no files to tell by."""
        tables = self.cells.obs, *(m.var[[]] for m in self.cells.modalities), self.frame.var
        names = [pd.util.hash_pandas_object(table).to_numpy() for table in tables]
        totals = [(m.qc.totals, m.qc.sums) for m in self.cells.modalities]
        return self.imputer.model.settings.get("rmse"), joblib.hash([names, totals, self._probe])


def suits(cells: Cells, output: Output | None) -> bool:
    """An h5ad has one writer, so it is streamed through this process whatever the data are."""
    return cells.is_lazy if output is None else str(output).rstrip("/").endswith(".zarr")


def plan(
    model: CrossModalModel,
    joint: MosaicEmbedding | None,
    cells: Cells,
    columns: np.ndarray,
    progress: bool,
) -> LazyImputation:
    """What a block cannot tell from its own cells is settled here, from all of them."""
    optional("dask.array", "A Zarr output")
    key = model.design.batch_key
    counts = model.aligned(cells)
    for modality in cells.sources:
        if panels.absent_features(modality, cells, key) is not None:
            raise MCRError(
                f"Some cells lack features of {modality.name}, and a source's panel cannot be "
                "filled block by block. Keep the features that all have, or load the data."
            )
    absent = panels.absent_features(cells.target, cells, key) if cells.target else None
    auto = model.model
    if isinstance(auto, AutoModel):
        pairs = zip(auto.others, counts[1:], strict=True)
        others = [(encoder.aligning(values, cells), width) for (encoder, width), values in pairs]
        source = auto.source.aligning(counts[0], cells)
        model = replace(model, model=replace(auto, source=source, others=others))
    joint = joint.aligning(cells) if joint and absent is None else None
    sources = [_without_cells(modality) for modality in cells.sources]
    target = cells.target and _without_cells(cells.target)
    cells.warn_of_empty()
    imputer = CellBlockImputer(model, joint, columns, sources, target, absent)
    return LazyImputation(cells, model.frame(cells, columns), imputer, progress)


def _without_cells(modality: Modality) -> Modality:
    return modality.with_values(None, pd.DataFrame(index=modality.cells[:0].copy(deep=True)))


def _best_guess(imputation: Imputation) -> list[AnnData]:
    return [imputation.result(None)]


def _write(store: Path, names: list[str], block: Block, arrays: list[np.ndarray]) -> None:
    first_cell = block[0]
    for name, values in zip(names, arrays, strict=True):
        stores.write_rows(store / name, first_cell, values)
