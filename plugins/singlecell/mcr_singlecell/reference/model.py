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
from mcr_singlecell.reference.pair import layer_of
from mcr_singlecell.reference.regression import DirectionRidge
from mcr_singlecell.reference.scores import (
    UNTESTED,
    VERDICTS,
    GeneSigns,
    HiddenScores,
    score_table,
)
from mcr_singlecell.reference.tissue import N_NEIGHBOURS, SPATIAL, Tissue, coordinates_of
from mcr_singlecell.reference.view import GeneView
from mcr_singlecell.shift import find_study_shares


@stored("singlecell-query-reader")
@dataclass(frozen=True)
class QueryReader(CellReader):
    """A query never has the target: anything of that name is on another platform's scale."""

    def _target_among(self, found: list[Modality]) -> None:
        return None

    def _finder(self, layer: Layer = None) -> Finder:
        return replace(super()._finder(layer_of(layer, "query")), target=None)

    def frame(
        self, cells: MatchedCells, columns: np.ndarray, settings: Mapping[str, object]
    ) -> AnnData:
        frame = super().frame(cells, columns, settings)
        coordinates = coordinates_of(cells)
        if coordinates is not None:
            frame.obsm[SPATIAL] = coordinates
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
        hidden = self.hidden.table().assign(hidden=True)
        imputed = self.scores.iloc[columns].assign(hidden=False)
        if self.signs is not None:  # Denoised genes would be listed twice.
            imputed = imputed[~imputed.index.isin(hidden.index)]
        table = pd.concat([imputed, hidden])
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
        elif not self.settings["has_coordinates"]:
            lines.append(f"No coordinates were used: the query has none in obsm[{SPATIAL!r}].")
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
        uses_depth = not isinstance(self.stack.view, GeneView)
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

    def applied_to(self, cells: MatchedCells) -> "ReferenceModel":
        """The verdicts were tested in the fit's query. Cells that are unlike it get none."""
        difference = self._difference_from_fit(cells)
        if not difference:
            return self
        warnings.warn(
            f"These cells {difference}, so the model's stated accuracy does not hold, and every "
            "verdict is 'untested'. Fit again, with these cells as the query.",
            MCRWarning,
            stacklevel=4,
        )
        return replace(self, signs=None)

    def embed_reference(self, data: Data, layer: Layer) -> pd.DataFrame:
        """A row for each of the reference's cells, by name."""
        assay = self.reference.assay
        reader = replace(self.reader, sources=[assay], design=Design(None, {}, []))
        layer = layer_of(self.settings.get("layer") if layer is None else layer, "reference")
        reader = replace(reader, settings={"layer": layer})
        [counts] = reader.aligned(reader.read(data, None, None))
        assert counts is not None
        return pd.DataFrame(self.reference.transform(counts), counts.modality.cells)

    @property
    def _regression(self) -> DirectionRidge:
        return cast(DirectionRidge, self.stack.models["method"])

    def _difference_from_fit(
        self, cells: MatchedCells, *, max_absent: float = 0.1, max_study_share: float = 0.25
    ) -> str:
        """In words that follow "These cells"; empty if there is none that matters."""
        [counts] = sources = self.reader.aligned(cells, warn=False)
        assert counts is not None
        if np.mean(~counts.present[self.encoder.counter.features]) > max_absent:
            return "lack many of the features that the fit's query shared with the reference"
        if self.encoder.adjustment.spatial_share and coordinates_of(cells) is None:
            return f"have no obsm[{SPATIAL!r}], unlike the fit's query"
        rows = np.random.default_rng(0).permutation(cells.unpaired)
        if len(rows) < MIN_COMPARED:
            return ""
        shares = find_study_shares(self.profiles, sources, cells, batches_of(cells.obs, None), rows)
        if max(shares.values(), default=0) > max_study_share:
            return "differ from the fit's query, as another platform or tissue would"
        return ""

    def _tested_lines(self) -> list[str]:
        scores = self.scores
        n_by_verdict = scores["verdict"].value_counts()
        verdicts = ", ".join(f"{n_by_verdict[verdict]:,} {verdict}" for verdict in VERDICTS)
        measured, beyond_depth = self.hidden.measured.mean(axis=0)
        return [
            f"Of {len(scores):,} genes to impute: {verdicts}. var['verdict'] says which.",
            f"Expected correlation with their counts: {scores['expected_r'].mean():.2f} on "
            f"average, and {scores['expected_r_beyond_depth'].mean():.2f} beyond the cells' "
            f"totals. One gene's may be off by {self.hidden.typical_miss:.2f}.",
            f"This is judged from {len(self.hidden.names):,} shared genes that were hidden in the "
            f"query. For those, the two averages were {measured:.2f} and {beyond_depth:.2f}.",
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
