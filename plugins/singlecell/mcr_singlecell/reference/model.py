"""One target's model of a query, which was learned from a reference."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import cast

import numpy as np
import pandas as pd
from anndata import AnnData

from mcr_core import MCRWarning, stored
from mcr_singlecell.data.cells import MatchedCells
from mcr_singlecell.data.design import Design, batches_of
from mcr_singlecell.data.finding import Data, Finder, Layer
from mcr_singlecell.data.modality import Modality
from mcr_singlecell.method import Encoding
from mcr_singlecell.model import MIN_COMPARED, TargetModel
from mcr_singlecell.reader import CellReader
from mcr_singlecell.reference.encoder import QueryEncoder, ReferenceEmbedding
from mcr_singlecell.reference.regression import DirectionRidge
from mcr_singlecell.reference.scores import (
    UNTESTED,
    VERDICTS,
    GeneSigns,
    HiddenScores,
    score_table,
)
from mcr_singlecell.reference.tissue import N_NEIGHBOURS, SPATIAL, Tissue, as_coordinates
from mcr_singlecell.shift import find_study_shares


@stored("singlecell-query-reader")
@dataclass(frozen=True)
class QueryReader(CellReader):
    """A query never has the target: anything of that name is on another platform's scale."""

    def _target_among(self, found: list[Modality]) -> None:
        return None

    def _finder(self, layer: Layer = None) -> Finder:
        return replace(super()._finder(layer), target=None)

    def frame(
        self, cells: MatchedCells, columns: np.ndarray, settings: Mapping[str, object]
    ) -> AnnData:
        frame = super().frame(cells, columns, settings)
        if SPATIAL in cells.source.owner.obsm:
            frame.obsm[SPATIAL] = as_coordinates(cells.source.owner.obsm[SPATIAL])
        return frame


@stored("singlecell-reference-model")
@dataclass(frozen=True)
class ReferenceModel(TargetModel):
    """The stack's one model is a `DirectionRidge`. The `profiles` are of the fit's query."""

    encoder: QueryEncoder = field(kw_only=True)
    reference: ReferenceEmbedding = field(kw_only=True)
    hidden: HiddenScores = field(kw_only=True)
    #: Of the target's genes. None if nothing in the query is like its features.
    signs: GeneSigns | None = field(kw_only=True)

    @cached_property
    def scores(self) -> pd.DataFrame:
        """A row for each of the target's features."""
        if self.signs is None:
            table = score_table(np.nan, np.nan, self._regression.correlations_, UNTESTED)
        else:
            table = self.hidden.judged(self.signs)
        return table.set_axis(self.reader.target.var.index)

    def evaluation(self, columns: np.ndarray) -> pd.DataFrame:
        """What `tl.evaluate` returns."""
        parts = (
            self.scores.iloc[columns].assign(hidden=False),
            self.hidden.table().assign(hidden=True),
        )
        table = pd.concat(parts)
        table.attrs = {"target": self.target_name, "n_hidden": len(self.hidden.names)}
        return table

    def summary(self, of_fit: bool = True) -> str:
        lines = self._untested_lines() if self.signs is None else self._tested_lines()
        lines += self.measured.methods()
        share = self.encoder.adjustment.spatial_share
        if share:
            lines.append(
                f"{share:.0%} of each cell's values come from its {N_NEIGHBOURS} nearest cells in "
                "the tissue."
            )
        return "\n".join(lines)

    def frame(self, cells: MatchedCells, columns: np.ndarray) -> AnnData:
        frame = super().frame(cells, columns)
        for name, values in self.scores.iloc[columns].items():
            frame.var[name] = values.array
        return frame

    def encode(self, cells: MatchedCells, progress: bool) -> Encoding:
        [counts] = self.reader.aligned(cells)
        assert counts is not None
        is_smoothed = self.encoder.adjustment.spatial_share > 0
        tissue = Tissue.of(cells, self.reader.design.batch_key) if is_smoothed else None
        uses_depth = self.signs is None
        return self.encoder.encode(counts, tissue, self._regression, uses_depth, progress)

    def encode_for_blocks(self, cells: MatchedCells, progress: bool) -> Encoding:
        return self.encode(cells, progress)

    def add_labels(self, frame: AnnData, encoding: Encoding) -> None:
        if self.encoder.labels and encoding.probabilities is not None:
            self.encoder.labels.add_to(frame, encoding.probabilities)

    def study_shares(self, cells: MatchedCells) -> np.ndarray:
        return np.full(len(cells.obs), 1.0 if self.shift else 0.0)

    def with_new_batches(self, cells: MatchedCells) -> "ReferenceModel":
        return self

    def applied_to(self, cells: MatchedCells, *, max_share: float = 0.25) -> "ReferenceModel":
        """The alignment is that of the fit's query, so other cells get a warning."""
        rows = np.random.default_rng(0).permutation(cells.unpaired)
        if len(rows) < MIN_COMPARED:
            return self
        sources = self.reader.aligned(cells, warn=False)
        shares = find_study_shares(self.profiles, sources, cells, batches_of(cells.obs, None), rows)
        if max(shares.values(), default=0) > max_share:
            warnings.warn(
                "These cells differ from the query that the model was fitted to, as another "
                "platform or tissue would, so its alignment and its stated accuracy may not hold. "
                "Fit again, with these cells as the query.",
                MCRWarning,
                stacklevel=4,
            )
        return self

    def embed_reference(self, data: Data, layer: Layer) -> pd.DataFrame:
        """A row for each of the reference's cells, by name."""
        assay = self.reference.assay
        reader = replace(self.reader, sources=[assay], design=Design(None, {}, []))
        [counts] = reader.aligned(reader.read(data, None, layer))
        assert counts is not None
        return pd.DataFrame(self.reference.transform(counts), counts.modality.cells)

    @property
    def _regression(self) -> DirectionRidge:
        return cast(DirectionRidge, self.stack.models["method"])

    def _tested_lines(self) -> list[str]:
        scores = self.scores
        n_by_verdict = scores["verdict"].value_counts()
        verdicts = ", ".join(f"{n_by_verdict[verdict]:,} {verdict}" for verdict in VERDICTS)
        measured, beyond_depth = self.hidden.measured.mean(axis=0)
        return [
            f"Imputed genes: {verdicts}. var['verdict'] says which are which.",
            f"Expected correlation with their counts: {scores['expected_r'].mean():.2f} on "
            f"average, and {scores['expected_r_beyond_depth'].mean():.2f} beyond the cells' depth. "
            f"One gene's may be off by {self.hidden.typical_miss:.2f}.",
            f"This is judged from {len(self.hidden.names):,} shared genes that were hidden in the "
            f"query. Their correlations were {measured:.2f} and {beyond_depth:.2f}.",
            f"RMSE, as log1p counts: {self.settings['rmse']:.3g}. Compare a gene between cells, "
            "and not with other genes: each has an unknown factor between the platforms.",
        ]

    def _untested_lines(self) -> list[str]:
        lines = [
            f"No value of {self.target_name} could be tested in the query. In held-out cells of "
            f"the reference, the mean correlation is {self.scores['reference_r'].mean():.2f}; "
            "expect less in the query.",
            f"RMSE, as {self._unit}: {self.settings['rmse']:.3g}, on the reference's scale.",
        ]
        if self.shift:
            usual = self.settings["usual_rmse"]
            lines[-1] += (
                f" That allows for the other study. In the reference it is {usual:.3g}."
                if self.settings["rmse"] > 1.001 * usual
                else " That is in the reference, so take it as a lower limit."
            )
        beyond_depth = self.hidden.measured[:, 1].mean()
        lines.append(
            f"As a check on the alignment, {len(self.hidden.names):,} shared features were hidden "
            f"in the query. Beyond the cells' depth, their mean correlation was {beyond_depth:.2f}."
        )
        return lines
