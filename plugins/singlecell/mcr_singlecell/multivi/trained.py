"""A trained MultiVI as plain state, which imputes one modality from another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from mcr_core import ReferenceRange, Report, stored, torch_seed
from mcr_singlecell.data.cells import AlignedCounts, Cells, Design
from mcr_singlecell.data.scales import scored
from mcr_singlecell.multivi.calibration import Calibration, Depth
from mcr_singlecell.multivi.covariates import Covariates
from mcr_singlecell.uncertainty import scored_cells

if TYPE_CHECKING:
    from torch import Tensor

    from mcr_singlecell.multivi.module import EncoderDecoder, Module

WEIGHT = 10.0  # the default of the MCR penalty
CALIBRATED_CELLS = 10_000


def depth_inputs(latent: np.ndarray, counts: sparse.csr_array, share: float = 1) -> np.ndarray:
    """`share` is the part of the source's counts that its present features account for."""
    return np.c_[latent, np.log(np.c_[counts.sum(axis=1), np.diff(counts.indptr)].clip(1) / share)]


@stored("singlecell-multivi", renamed={"model": "scvi_state"})
@dataclass(frozen=True)
class TrainedMultiVI:
    arguments: dict[str, Any]  #: of the module
    weights: dict[str, Tensor]
    kinds: tuple[str, str]  #: of the source and the target
    design: Design
    #: The levels that the encoder has met, and those that the decoder has. It knows nothing of a
    #: batch without the target, so such cells are decoded as in the largest batch that has it.
    source_levels: list[list[int]]
    target_levels: list[list[int]]
    shares: np.ndarray  #: each source feature's part of all counts
    depth: Depth
    calibration: Calibration
    scvi_state: dict[str, Any]  #: all else that `MCRMultiVI.load` needs
    reference: ReferenceRange | None = None  #: of the paired cells; format 1 has none

    @classmethod
    def calibrate(
        cls,
        module: Module,
        cells: Cells,
        design: Design,
        held_out: np.ndarray,
        scvi_state: dict[str, Any],
    ) -> tuple[TrainedMultiVI, tuple[np.ndarray, np.ndarray]]:
        """Predict the paired cells from their source alone, and compare with their target.

        Also returns the values of the held-out ones, and their fills.
        """
        source, target = cells.source, cells.checked_target()
        network = module.encoder_decoder(source.kind, target.kind)
        covariates = Covariates.of(cells.obs, design)
        limit = min(source.max_cells(CALIBRATED_CELLS), target.max_cells(CALIBRATED_CELLS))
        dense = scored_cells(len(target.var))
        # Held-out cells first, but with room for the others among those that get a profile.
        paired = np.random.default_rng(0).permutation(cells.paired)
        first = paired[np.isin(paired, held_out)][: min(dense, limit) // 2]
        paired = np.r_[first, paired[~np.isin(paired, first)]][:limit]
        shown, counts = source.take(paired), target.take(cells.partners[paired])
        totals = (counts.sign() if target.kind == "atac" else counts).sum(axis=1)
        parts = np.array_split(np.arange(len(paired)), len(paired) // 256 + 1)
        latent = np.vstack(
            [network.encode(shown[p].toarray(), covariates[paired[p]]) for p in parts]
        )
        profiles = network.decode(latent[:dense], covariates[paired[:dense]])
        inputs = depth_inputs(latent, shown)
        depth, judged = Depth.fit(inputs, totals), np.arange(len(profiles)) < len(first)
        calibration, fills = Calibration.fit(
            counts, target.kind, profiles, depth(inputs[:dense]), judged
        )
        names = [f"the latent space of {source.name}"] * latent.shape[1]
        names += [f"the sequencing depth of {source.name}"] * 2
        model = cls(
            arguments=module.arguments,
            weights={name: w.to("cpu", copy=True) for name, w in module.state_dict().items()},
            kinds=(source.kind, target.kind),
            design=design,
            source_levels=covariates[source.measured].seen(),
            target_levels=covariates[cells.paired].seen(),
            shares=source.qc.sums / source.qc.sums.sum(),
            depth=depth,
            calibration=calibration,
            scvi_state=scvi_state,
            reference=ReferenceRange.fit(inputs, names),
        )
        return model, (scored(counts[: len(first)], target.kind).toarray(), fills)

    @cached_property
    def network(self) -> EncoderDecoder:
        from mcr_singlecell.multivi.module import Module

        with torch_seed(0):
            module = Module(**self.arguments)
            module.load_weights(self.weights)
        return module.eval().encoder_decoder(*self.kinds)

    @property
    def report(self) -> Report:
        weights = {"MultiVI": 1.0}
        return Report(errors=np.zeros(0), weights=weights, network_gain=None, blend_gain=None)

    def encode(
        self, sources: Sequence[AlignedCounts | None], obs: pd.DataFrame
    ) -> tuple[np.ndarray, np.ndarray]:
        [counts] = filter(None, sources)
        covariates, parts = Covariates.of(obs, self.design), []
        encoded, decoded = (covariates.within(v) for v in (self.source_levels, self.target_levels))
        share = max(self.shares[counts.present].sum(), 1e-6)
        for rows, chunk in counts.chunks():
            # An absent feature gets the count that the cell's depth suggests.
            expected = np.outer(chunk.sum(axis=1) / share, self.shares * ~counts.present)
            filled = chunk.toarray() + expected.astype(np.float32)
            parts.append(depth_inputs(self.network.encode(filled, encoded[rows]), chunk, share))
        inputs = np.vstack(parts)
        if self.reference is not None:
            self.reference.check(inputs[counts.modality.measured])
        latent = inputs[:, :-2]
        codes = np.c_[self.depth(inputs), latent, decoded.levels, decoded.numbers]
        return latent, codes.astype(np.float32)

    def decode(self, codes: np.ndarray, features: np.ndarray) -> np.ndarray:
        width = self.network.encoder.mean_encoder.out_features
        ends = np.cumsum([1, width, len(self.target_levels)])
        depths, latent, levels, numbers = np.split(codes, ends, axis=1)
        profiles = self.network.decode(latent, Covariates(levels, numbers))
        return self.calibration(profiles, depths[:, 0], features)

    def metadata(self) -> dict[str, Any]:
        return {"stop_reason": self.scvi_state["stop_reason"], "trust": self.calibration.exponent}
