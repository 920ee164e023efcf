"""The target of Dask-backed cells: fixed blocks of them are imputed apart, on any worker."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import methodcaller
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import joblib
import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from mcr_core import MCRError, Runner, location, optional, shared_function, threads_for
from mcr_singlecell import panels
from mcr_singlecell.data import stores
from mcr_singlecell.data.blocks import BLOCK_CELLS, split
from mcr_singlecell.data.cells import MatchedCells
from mcr_singlecell.data.modality import CHUNK_VALUES, Modality
from mcr_singlecell.data.writing import Output
from mcr_singlecell.imputation import EMBEDDING, Imputation, drawn_together
from mcr_singlecell.method import Encoding
from mcr_singlecell.model import TargetModel
from mcr_singlecell.mosaic import MosaicEmbedding, SharedEmbedding, embed

if TYPE_CHECKING:
    from dask.array import Array
    from dask.delayed import Delayed

#: So many cells are imputed first, to learn the width of the embedding and to identify the model.
PROBED_CELLS = 16

#: What is asked of each block's imputation: its best guesses, errors, limits or draws.
Ask: TypeAlias = Callable[[Imputation], list[AnnData]]
#: One modality's values for a block's cells, and whether each cell was measured.
Values: TypeAlias = tuple[sparse.csr_array, np.ndarray]
#: The position of its first cell, the cells' batches and covariates, each modality's values, and
#: the cells' encoding if the block cannot work it out alone.
Block: TypeAlias = tuple[int, pd.DataFrame, Sequence[Values], Encoding | None]


@dataclass(frozen=True)
class CellBlockImputer:
    """All that a worker needs, beside a block."""

    model: TargetModel
    embedding: SharedEmbedding | None
    columns: np.ndarray
    sources: list[Modality]  #: with no cells
    target: Modality | None
    absent: pd.DataFrame | None  #: the features that each batch's panel of the target lacks

    def __call__(self, ask: Ask, block: Block) -> list[np.ndarray]:
        """The embedding, and then each version of the values."""
        first, obs, matrices, encoding = block
        cells = self._cells(obs, matrices)
        with threads_for(cells=0):
            imputation = self.model.impute(cells, self.columns, False, encoding)
            imputation = replace(imputation, first=first)
            embed([imputation], self.embedding)
            return [imputation.frame.obsm[EMBEDDING], *(result.X for result in ask(imputation))]

    def _cells(self, obs: pd.DataFrame, matrices: Sequence[Values]) -> MatchedCells:
        source, *others = (
            modality.with_values(values, obs, measured)
            for modality, (values, measured) in zip(self.sources, matrices, strict=False)
        )
        if self.target is None:
            return MatchedCells(source, None, obs, np.zeros(0, bool), [obs], others)
        values, measured = matrices[-1]
        target = self.target.with_values(values, obs, measured)
        if self.absent is not None:
            target = panels.with_gaps(target, self.absent, self.model.reader.design.batch_key)
        return MatchedCells(source, target, obs, target.measured, [obs], others)


@dataclass(frozen=True)
class LazyImputation:
    """Has the methods of `Imputation`, whose results here hold Dask arrays."""

    cells: MatchedCells
    frame: AnnData
    imputer: CellBlockImputer
    encoding: Encoding | None  #: as `TargetModel.encode_for_blocks`
    progress: bool

    def result(self, output: Output | None) -> AnnData:
        if output is None:
            return self._versions(_best_guess, 1)[0]
        store = location(output)
        self.write(store)
        return stores.read_lazily(store)

    def errors(self, log1p: bool) -> list[AnnData]:
        return self._versions(methodcaller("errors", log1p), 1)

    def limits(self, coverage: float) -> list[AnnData]:
        return self._versions(methodcaller("limits", coverage), 2)

    def draws(self, n_draws: int, seed: int) -> list[AnnData]:
        return self._versions(methodcaller("draws", n_draws, seed), n_draws)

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
                description=f"Imputing {imputer.model.target_name}" if self.progress else None,
            )
            list(written)
            stores.finish(store, self.frame, size, widths)

    def _versions(self, ask: Ask, count: int) -> list[AnnData]:
        from dask import array

        size = self._size(count)
        n_cells = self.frame.n_obs
        impute = shared_function(partial(self.imputer, ask))
        blocks = [impute(block) for block in self._blocks(size, n_cells)]

        def joined(index: int, width: int) -> "Array":
            parts = [
                array.from_delayed(block[index], (len(rows), width), np.float32)
                for block, rows in zip(blocks, split(np.arange(n_cells), size), strict=True)
            ]
            return array.concatenate(parts)

        results = [self.frame.copy() for _ in range(count)]
        embedding = joined(0, self._probe[0].shape[1])
        for index, result in enumerate(results, 1):
            result.obsm[EMBEDDING] = embedding
            result.X = joined(index, result.n_vars)
        return results

    def _size(self, copies: int) -> int:
        """A block holds whole runs of the cells that are drawn together in memory too."""
        run = drawn_together(len(self.imputer.model.reader.target.features))
        room = min(BLOCK_CELLS, CHUNK_VALUES // (copies * self.frame.n_vars))
        return run * max(room // run, 1)

    def _blocks(self, size: int, count: int) -> "list[Delayed]":
        """Of the first `count` cells. Each modality has a row for each, of zeros if it lacks it."""
        from dask import delayed

        obs = self.cells.obs.iloc[:count]
        matrices = []
        for modality in self.cells.modalities:
            rows = modality.cells.get_indexer(obs.index)
            measured = split(modality.measured_at(rows), size)
            matrices.append(zip(modality.blocks(split(rows, size)), measured, strict=True))
        blocks = []
        for first, *values in zip(range(0, count, size), *matrices, strict=True):
            rows = slice(first, min(first + size, count))
            encoding = self.encoding and self.encoding.take(rows)
            blocks.append(delayed((first, obs.iloc[rows], values, encoding)))
        return blocks

    @cached_property
    def _probe(self) -> list[np.ndarray]:
        """The result for a few cells."""
        [block] = self._blocks(PROBED_CELLS, min(PROBED_CELLS, self.frame.n_obs))
        return self.imputer(_best_guess, block.compute())

    def _fingerprint(self) -> object:
        """Of the model and of the data, which may have no files to tell by."""
        modalities = self.cells.modalities
        tables = self.cells.obs, *(modality.var[[]] for modality in modalities), self.frame.var
        names = [pd.util.hash_pandas_object(table).to_numpy() for table in tables]
        totals = [(modality.qc.totals, modality.qc.sums) for modality in modalities]
        return self.imputer.model.settings.get("rmse"), joblib.hash([names, totals, self._probe])


def suits(cells: MatchedCells, output: Output | None) -> bool:
    """An h5ad has one writer, so it is streamed through this process whatever the data are."""
    return cells.is_lazy if output is None else str(output).rstrip("/").endswith(".zarr")


def plan(
    model: TargetModel,
    embedding: SharedEmbedding | None,
    cells: MatchedCells,
    columns: np.ndarray,
    progress: bool,
) -> LazyImputation:
    """Settle, from all the cells, what a block cannot tell from its own: batches, panels, shift."""
    optional("dask.array", "A Zarr output")
    batch_key = model.reader.design.batch_key
    model = model.with_new_batches(cells)
    for modality in cells.sources:
        if panels.absent_features(modality, cells, batch_key) is not None:
            raise MCRError(
                f"Some cells lack features of {modality.name}, and a source's panel cannot be "
                "filled block by block. Keep the features that all have, or load the data."
            )
    absent = panels.absent_features(cells.target, cells, batch_key) if cells.target else None
    if isinstance(embedding, MosaicEmbedding) and absent is not None:
        embedding = None  # It would need the target's panel whole.
    embedding = embedding and embedding.with_new_batches(cells)
    sources = [_without_cells(modality) for modality in cells.sources]
    target = cells.target and _without_cells(cells.target)
    cells.warn_of_empty()
    model = model.applied_to(cells)
    imputer = CellBlockImputer(model, embedding, columns, sources, target, absent)
    frame = model.frame(cells, columns)
    encoding = model.encode_for_blocks(cells, progress)
    if encoding:
        model.add_labels(frame, encoding)
    return LazyImputation(cells, frame, imputer, encoding, progress)


def _without_cells(modality: Modality) -> Modality:
    obs = pd.DataFrame(index=modality.cells[:0].copy(deep=True))
    return modality.with_values(None, obs, np.zeros(0, bool))


def _best_guess(imputation: Imputation) -> list[AnnData]:
    return [imputation.result(None)]


def _write(store: Path, names: list[str], block: Block, arrays: list[np.ndarray]) -> None:
    first_cell = block[0]
    for name, values in zip(names, arrays, strict=True):
        stores.write_rows(store / name, first_cell, values)
