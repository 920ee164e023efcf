"""One embedding for the cells of a mosaic, whichever modalities each of them has."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA

from mcr_core import MCRWarning, create, stored
from mcr_singlecell.auto.encoders import SourceEncoder
from mcr_singlecell.auto.study_encoder import StudyEncoder
from mcr_singlecell.data.assays import AlignedCounts

COMPONENTS_PER_MODALITY = 15

Encoder: TypeAlias = SourceEncoder | StudyEncoder


class _Transport(Protocol):
    """What is used here of the core's fitted "transport" imputer."""

    def sample(self, X: np.ndarray, n_draws: int) -> list[np.ndarray]: ...


@stored("singlecell-joint")
@dataclass(frozen=True)
class JointEmbedding:
    """The principal components of all modalities' components, with equal weight on each.

    A missing modality is borrowed from a cell that transport matches with this one. Best guesses
    have less spread than measurements, and a graph of neighbours would tell cells apart by that.
    """

    encoders: list[Encoder]
    transport: _Transport
    centre: np.ndarray
    axes: np.ndarray

    @classmethod
    def fit(
        cls,
        encoders: list[Encoder],
        sources: Sequence[AlignedCounts | None],
        obs: pd.DataFrame,
        seed: int,
        *,
        max_components: int = 30,
        max_cells: int = 6000,
    ) -> "JointEmbedding":
        """The transport learns from all the cells, and the PCA from `max_cells` of them."""
        blocks = _blocks(encoders, sources, obs)
        spreads = [np.sqrt(np.nanvar(block, axis=0).sum()) + 1e-9 for block in blocks]
        scale = np.repeat(spreads, [block.shape[1] for block in blocks])
        table = np.hstack(blocks)
        with warnings.catch_warnings(action="ignore", category=MCRWarning):  # the imputer gave them
            transport = create("imputer", "core:transport", random_state=seed).fit(table)
        sample = np.random.default_rng(seed).permutation(table)[:max_cells]
        [completed] = transport.sample(sample, 1)
        pca = PCA(min(max_components, *completed.shape), svd_solver="full").fit(completed / scale)
        return cls(encoders, transport, pca.mean_ * scale, pca.components_.T / scale[:, None])

    def transform(self, sources: Sequence[AlignedCounts | None], obs: pd.DataFrame) -> np.ndarray:
        """(cells of `obs`, components)"""
        table = np.hstack(_blocks(self.encoders, sources, obs))
        [completed] = self.transport.sample(table, 1)
        return ((completed - self.centre) @ self.axes).astype(np.float32)


def _blocks(
    encoders: list[Encoder], sources: Sequence[AlignedCounts | None], obs: pd.DataFrame
) -> list[np.ndarray]:
    """Each modality's components, with NaN for the cells that lack it."""
    return [
        encoder.components(counts, obs)[:, :COMPONENTS_PER_MODALITY]
        for encoder, counts in zip(encoders, sources, strict=True)
    ]
