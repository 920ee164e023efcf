"""The MCR penalty for MultiVI, in the terms of the core's interfaces.

A row is a cell's source and target, each projected to a few fixed components. An imputed row is
the projection of the profile that MultiVI predicts from the source, plus the residual of a paired
cell: real counts are noisy, and a discrepancy could otherwise win on that alone.

Where cells with the target alone outnumber the pairs, each unpaired cell is matched with one of
them by transport, and those matches count as real rows too.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.utils.extmath import randomized_svd
from torch import Tensor

from mcr_core import ArraySource, Discrepancy, Game, Predictor, create, torch_seed
from mcr_singlecell.auto.embedding import Embedding
from mcr_singlecell.data.cells import Cells
from mcr_singlecell.multivi.covariates import Covariates
from mcr_singlecell.multivi.module import EncoderDecoder

SOURCE_COMPONENTS, TARGET_COMPONENTS = 12, 8
PAIRED_CELLS, UNPAIRED_CELLS, RESIDUAL_CELLS, BATCH_SIZE = 5000, 20_000, 512, 128
MIN_TARGET_ONLY = 32  # fewer would pull every imputed cell towards a handful


class Projected(Predictor):
    """MultiVI between the projections. It finds a cell's counts by its source components."""

    def __init__(
        self,
        network: EncoderDecoder,
        look_up: Callable[[Tensor], tuple[Tensor, Covariates, Covariates]],
        axes: Tensor,
        origin: Tensor,
    ) -> None:
        super().__init__()
        self.network, self.look_up, self.axes, self.origin = network, look_up, axes, origin
        self.residuals = torch.zeros_like(origin)[None]

    @property
    def loss_kind(self) -> None:
        """MultiVI minimises an ELBO, for which Table I has no row."""

    def forward(self, values: Tensor, given: Tensor) -> Tensor:
        source = values[:, : -len(self.origin)]
        counts, encoded, decoded = self.look_up(source)
        with self.network.evaluating():
            profile = self.network.profile(self.network.latent(counts, encoded), decoded)
        return torch.cat([source, profile @ self.axes - self.origin], dim=1)

    def draw(self, values: Tensor, given: Tensor) -> Tensor:
        padding = values.shape[1] - len(self.origin), 0
        borrowed = self.residuals[torch.randint(len(self.residuals), (len(values),))]
        return self(values, given) + torch.nn.functional.pad(borrowed, padding)


@dataclass
class Penalty:
    """It draws on its own random streams, so it changes nothing in training but the gradient."""

    game: Game
    predictor: Projected
    weight: float
    rng: np.random.Generator

    @classmethod
    def build(
        cls,
        network: EncoderDecoder,
        cells: Cells,
        covariates: Covariates,
        training: np.ndarray,
        discrepancy: str | Discrepancy,
        weight: float,
        rng: np.random.Generator,
    ) -> "Penalty | None":
        """None if the training cells are not of both sorts."""
        paired, unpaired = (
            rng.permutation(np.intersect1d(rows, training))[:limit]
            for rows, limit in ((cells.paired, PAIRED_CELLS), (cells.unpaired, UNPAIRED_CELLS))
        )
        if len(paired) < 2 or len(unpaired) < 2:
            return None
        rows, target = np.r_[paired, unpaired], cells.checked_target()
        counts, encoded = cells.source.take(rows), covariates[rows]
        decoded = encoded.within(covariates[cells.paired].seen())
        chunks = (counts[start : start + 2000] for start in range(0, len(rows), 2000))
        source = Embedding.fit(cells.source, rng).transform(chunks)[0][:, :SOURCE_COMPONENTS]
        source = (source / np.sqrt(source.var(axis=0).mean() + 1e-12)).astype(np.float32)
        # Adding 0 turns -0 into 0, whose bytes differ.
        index = {(row + 0).tobytes(): at for at, row in enumerate(source)}

        def look_up(components: Tensor) -> tuple[Tensor, Covariates, Covariates]:
            at = np.array([index[(row + 0).tobytes()] for row in components.cpu().numpy()])
            return torch.from_numpy(counts[at].toarray()), encoded[at], decoded[at]

        alone = rng.permutation(np.intersect1d(cells.target_only, training))[:PAIRED_CELLS]
        measured = target.take(np.r_[cells.partners[paired], alone])
        codes, *projection = _project(measured.sign() if target.kind == "atac" else measured, rng)
        codes, donors = np.split(codes, [len(paired)])
        table = np.c_[source, np.r_[codes, np.full((len(unpaired), codes.shape[1]), np.nan)]]
        batches = ArraySource(np.r_[table, _matched(table, donors, rng)])
        axes, origin = (torch.tensor(p, dtype=torch.float32).to(network.device) for p in projection)
        with torch_seed(int(rng.integers(2**31))):
            distance = create("discrepancy", discrepancy).setup(batches.layout).to(network.device)
        predictor = Projected(network, look_up, axes, origin)
        game = Game(predictor, distance, batches, BATCH_SIZE, 1e-3, network.device)
        return cls(game, predictor, weight, rng)

    @torch.no_grad()
    def refresh(self) -> None:
        """Measure the residuals again. They are centred, so that a bias stays in sight."""
        complete, _ = self.game.sample(self.rng, RESIDUAL_CELLS)
        with self._seeded():
            residuals = complete.values - self.predictor(complete.inputs, complete.given)
        residuals = residuals[:, -len(self.predictor.origin) :]
        self.predictor.residuals = residuals - residuals.mean(dim=0)

    def distance(self) -> Tensor:
        complete, incomplete = self.game.sample(self.rng, BATCH_SIZE)
        with self._seeded():
            imputed = self.predictor.draw(incomplete.inputs, incomplete.given)
            self.game.discrepancy.update(complete.values, imputed.detach())
            return self.game.discrepancy(complete.values, imputed)

    def export_state(self) -> dict[str, Any]:
        state = self.game.discrepancy.export_state()
        return {"random": self.rng.bit_generator.state, "discrepancy": state}

    def restore_state(self, state: dict[str, Any]) -> None:
        self.rng.bit_generator.state = state["random"]
        self.game.discrepancy.restore_state(state["discrepancy"])
        self.game.discrepancy.to(self.game.device)

    def _seeded(self) -> AbstractContextManager[None]:
        return torch_seed(int(self.rng.integers(2**31)), self.game.device)


def _matched(table: np.ndarray, donors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The unpaired rows, each with the target of a cell that transport matches with it."""
    paired = ~np.isnan(table[:, -1])
    if len(donors) < max(paired.sum(), MIN_TARGET_ONLY):
        return table[:0]
    unknown = np.full((len(donors), table.shape[1] - donors.shape[1]), np.nan)
    transport = create("imputer", "core:transport", random_state=int(rng.integers(2**31)))
    return transport.fit(np.r_[table, np.c_[unknown, donors]]).sample(table[~paired], 1)[0]


def _project(
    counts: sparse.csr_array, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Correspondence analysis: codes = profiles @ axes - origin, standardised.

    It is linear in the profile, so a prediction's code is the mean of its draws' codes.
    """
    totals, sums = counts.sum(axis=1)[:, None], counts.sum(axis=0) + 1
    weighted = sparse.csr_array(counts * totals**-0.5 * sums**-0.5)
    count = min(TARGET_COMPONENTS + 1, *counts.shape)
    right = randomized_svd(weighted, count, random_state=int(rng.integers(2**31)))[2]
    axes = (right[min(count - 1, 1) :] * sums**-0.5).T  # the first is the mean profile
    codes = counts @ axes / totals
    centre, spread = codes.mean(axis=0), codes.std(axis=0) + 1e-9
    return (codes - centre) / spread, axes / spread, centre / spread
