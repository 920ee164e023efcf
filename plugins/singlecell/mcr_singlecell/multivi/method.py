"""A trained MultiVI as plain state, and the imputer that calibrates and applies it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from mcr_core import KnownRows, MCRError, Report, stored, torch_seed
from mcr_singlecell.auto.embedding import cell_depths
from mcr_singlecell.auto.encoders import components_of
from mcr_singlecell.data.assays import AlignedCounts
from mcr_singlecell.data.cells import MatchedCells
from mcr_singlecell.data.design import Design
from mcr_singlecell.data.scales import scored
from mcr_singlecell.method import CellMethod, EncodedCells, Encoding, HeldOutValues, max_held_out
from mcr_singlecell.multivi.calibration import DepthModel, ProfileCalibration
from mcr_singlecell.multivi.covariates import Covariates

if TYPE_CHECKING:
    from torch import Tensor

    from mcr_singlecell.multivi.module import EncoderDecoder

#: The default weight of the penalty, against an ELBO that is summed over features.
MULTIVI_WEIGHT = 10.0
#: The most paired cells that the calibration learns from.
CALIBRATED_CELLS = 10_000
#: About this many of them are made dense and encoded at a time.
ENCODED_CELLS = 256
#: Distances are measured to at most this many of them.
KNOWN_CELLS = 1500


@stored("singlecell-trained-multivi")
@dataclass(frozen=True)
class TrainedMultiVI:
    """All that training leaves, with no object of scvi-tools in it."""

    arguments: dict[str, Any]  #: of the module
    weights: dict[str, Tensor]
    kinds: tuple[str, str]  #: of the source and the target
    design: Design
    scvi_state: dict[str, Any]  #: all else that `MCRMultiVI.load` needs

    @cached_property
    def network(self) -> EncoderDecoder:
        """The path from the source to the target, on the CPU."""
        from mcr_singlecell.multivi.module import MultiVIModule

        with torch_seed(0):
            module = MultiVIModule(**self.arguments)
            module.load_weights(self.weights)
        return module.eval().encoder_decoder(*self.kinds)

    @property
    def validation_cells(self) -> np.ndarray:
        """The rows that training held out."""
        _, validation, _ = self.scvi_state["split"]
        return validation


class CalibratedMultiVI(CellMethod):
    """`method="multivi"`: it predicts the target from a trained MultiVI's latent space.

    Fitting does not train. It predicts paired cells from their source alone, and calibrates those
    predictions on their target.

    Parameters
    ----------
    trained : TrainedMultiVI
        It must have been trained on the cells that `fit` is given.

    Attributes
    ----------
    source_levels_, target_levels_ : list of lists of int
        The levels that the encoder has met, and those that the decoder has. The decoder knows
        nothing of a batch without the target, so its cells are decoded as in the largest with it.
    shares_ : array
        Each source feature's part of all counts.
    depth_ : DepthModel
    calibration_ : ProfileCalibration
    known_ : KnownRows or None
        Paired cells that were trained on. Errors grow with the distance from them.
    centre_, spreads_ : array
        Of their latent vectors and depths, which are standardised for that distance.
    """

    known_: KnownRows | None = None  # Earlier formats have none.

    def __init__(self, trained: TrainedMultiVI | None = None) -> None:
        self.trained = trained

    @property
    def multivi(self) -> TrainedMultiVI:
        if self.trained is None:
            raise MCRError("There is no trained MultiVI. Fit CellImputer(method='multivi').")
        return self.trained

    def fit_and_validate(self, cells: MatchedCells, rng: np.random.Generator) -> HeldOutValues:
        """The held-out cells are paired cells that training held out."""
        source = cells.source
        target = cells.checked_target()
        network = self.multivi.network
        covariates = Covariates.of(cells.obs, self.multivi.design)
        self.source_levels_ = covariates[source.measured].seen_levels()
        self.target_levels_ = covariates[cells.paired].seen_levels()
        self.shares_ = source.qc.sums / source.qc.sums.sum()

        # Profiles are dense, so only the first cells get one. Up to half of those are held out.
        max_cells = min(source.max_cells(CALIBRATED_CELLS), target.max_cells(CALIBRATED_CELLS))
        n_profiles = max_held_out(len(target.var))
        paired = rng.permutation(cells.paired)
        held_out = paired[np.isin(paired, self.multivi.validation_cells)]
        held_out = held_out[: min(n_profiles, max_cells) // 2]
        paired = np.r_[held_out, paired[~np.isin(paired, held_out)]][:max_cells]

        source_counts = source.take(paired)
        target_counts = target.take(cells.partners[paired])
        parts = np.array_split(np.arange(len(paired)), len(paired) // ENCODED_CELLS + 1)
        latent = np.vstack(
            [
                network.encode(source_counts[part].toarray(), covariates[paired[part]])
                for part in parts
            ]
        )
        profiles = network.decode(latent[:n_profiles], covariates[paired[:n_profiles]])

        reduced = _with_depths(latent, source_counts)
        totals = (target_counts.sign() if target.kind == "atac" else target_counts).sum(axis=1)
        self.depth_ = DepthModel.fit(reduced, totals)
        is_held_out = np.arange(len(profiles)) < len(held_out)
        self.calibration_, fills = ProfileCalibration.fit(
            target_counts, target.kind, profiles, self.depth_(reduced[:n_profiles]), is_held_out
        )
        truth = scored(target_counts[: len(held_out)], target.kind).toarray()
        remoteness = self._fit_remoteness(*np.split(reduced, [len(held_out)]))
        return HeldOutValues(truth, fills, remoteness, far=np.zeros(len(truth), bool))

    def encode(self, sources: Sequence[AlignedCounts | None], obs: pd.DataFrame) -> Encoding:
        """The codes are the target's depth, the latent vector, and the decoder's covariates."""
        [counts] = sources
        assert counts is not None
        covariates = Covariates.of(obs, self.multivi.design)
        for_encoder = covariates.within(self.source_levels_)
        for_decoder = covariates.within(self.target_levels_)
        present_share = max(self.shares_[counts.present].sum(), 1e-6)
        parts = []
        for rows, chunk in counts.chunks():
            # An absent feature gets the count that the cell's depth suggests.
            expected = np.outer(chunk.sum(axis=1) / present_share, self.shares_ * ~counts.present)
            completed = chunk.toarray() + expected.astype(np.float32)
            latent = self.multivi.network.encode(completed, for_encoder[rows])
            parts.append(_with_depths(latent, chunk, present_share))
        reduced = np.vstack(parts)
        latent = components_of(reduced)
        codes = np.c_[self.depth_(reduced), latent, for_decoder.levels, for_decoder.numbers]
        remoteness = None if self.known_ is None else self._remoteness(reduced)
        return Encoding(latent, codes.astype(np.float32), remoteness)

    def transform(self, X: EncodedCells) -> np.ndarray:
        network = self.multivi.network
        ends = np.cumsum([1, network.encoder.mean_encoder.out_features, len(self.target_levels_)])
        depths, latent, levels, numbers = np.split(X.codes, ends, axis=1)
        profiles = network.decode(latent, Covariates(levels, numbers))
        return self.calibration_(profiles, depths[:, 0], X.columns)

    @property
    def report(self) -> Report:
        weights = {"MultiVI": 1.0}
        return Report(errors=np.zeros(0), weights=weights, network_gain=None, blend_gain=None)

    def metadata(self) -> dict[str, object]:
        stop_reason = self.multivi.scvi_state["stop_reason"]
        return {"stop_reason": stop_reason, "trust": self.calibration_.exponent}

    def _fit_remoteness(self, held_out: np.ndarray, trained: np.ndarray) -> np.ndarray:
        """Keep some cells that were trained on, and return the held-out cells' remoteness."""
        self.centre_ = trained.mean(axis=0)
        self.spreads_ = trained.std(axis=0) + 1e-9
        self.known_ = KnownRows.of((trained[:KNOWN_CELLS] - self.centre_) / self.spreads_)
        return self._remoteness(held_out)

    def _remoteness(self, reduced: np.ndarray) -> np.ndarray:
        assert self.known_ is not None
        first_column = np.broadcast_to(np.arange(reduced.shape[1]) == 0, reduced.shape)
        return self.known_.distances((reduced - self.centre_) / self.spreads_, first_column)[
            :, None
        ]


def _with_depths(
    latent: np.ndarray, counts: sparse.csr_array, present_share: float = 1
) -> np.ndarray:
    """The latent vectors, and then the logarithms of the source's depths.

    `present_share` is the part of the source's counts that its present features account for.
    """
    return np.c_[latent, np.log(cell_depths(counts) / present_share)]
