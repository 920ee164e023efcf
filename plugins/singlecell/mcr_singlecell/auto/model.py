"""Fit and apply the default method."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist, squareform
from sklearn.linear_model import Ridge

from mcr_core import BlendImputer, Report, leave_one_out, stored
from mcr_singlecell.auto.batches import BatchShifts
from mcr_singlecell.auto.embedding import Embedding
from mcr_singlecell.auto.target import MAX_CODES, fit_loadings, reduce, residual_slopes
from mcr_singlecell.data.cells import AlignedCounts, Cells, Design, labels
from mcr_singlecell.data.modality import scored
from mcr_singlecell.uncertainty import scored_cells

TARGET_CELLS, UNPAIRED_CELLS, TUNING_CELLS = 10_000, 5000, 1000
WIDTHS = (4, 7, 10, 15, 20, 30, 50)
SHOWN_COMPONENTS, FOLDS = 30, 5
FLOOR = 0.05  # a peak's lowest probability, as a share of what the cell's depth suggests


@stored("singlecell-source")
@dataclass(frozen=True)
class SourceEncoder:
    """Describes cells by components with the batch effect removed, and by their depth."""

    embedding: Embedding
    shifts: BatchShifts | None
    batch_key: str | None

    @classmethod
    def fit(
        cls, cells: Cells, batch_key: str | None, rng: np.random.Generator
    ) -> tuple["SourceEncoder", np.ndarray, np.ndarray]:
        """Also returns what `transform` would give for these cells."""
        embedding, usable = Embedding.fit(cells.source, rng), cells.source.measured
        chunks = (chunk for _, chunk in cells.source.chunks())
        scores, depths = embedding.transform(chunks)
        if batch_key is None:
            return cls(embedding, None, None), scores, depths
        batches = labels(cells.obs[batch_key])
        shifts = BatchShifts.fit(scores[usable], batches[usable], rng)
        return cls(embedding, shifts, batch_key), shifts.remove(scores, batches, usable), depths

    def transform(self, counts: AlignedCounts, obs: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        scores, depths = self.embedding.transform((c for _, c in counts.chunks()), counts.present)
        if self.shifts is not None:
            batches = labels(obs[self.batch_key])
            scores = self.shifts.remove(scores, batches, counts.modality.measured)
        return scores, depths


@stored("singlecell-effects")
@dataclass(frozen=True)
class CovariateEncoder:
    """Batches and covariates as columns that are 0 for the average paired cell.

    A level that no paired cell has is 0 too, so its cells are imputed as in the average batch.
    """

    design: Design  #: of the paired cells
    centre: np.ndarray
    scale: np.ndarray

    @classmethod
    def fit(cls, obs: pd.DataFrame, batch_key: str | None) -> "CovariateEncoder":
        design = Design.of(obs, batch_key)
        raw = cls(design, np.zeros(1), np.ones(1)).columns(obs)
        is_number = np.arange(raw.shape[1]) < len(design.continuous)
        return cls(design, raw.mean(axis=0), np.where(is_number, raw.std(axis=0) + 1e-9, 1))

    def columns(self, obs: pd.DataFrame) -> np.ndarray:
        parts = [obs[self.design.continuous].to_numpy(float)]
        for key, levels in self.design.levels.items():
            codes = self.design.codes(obs, key)[:, None]
            parts.append(np.where(codes < 0, np.nan, codes == np.arange(len(levels))))
        return np.nan_to_num((np.hstack(parts) - self.centre) / self.scale)


@stored("singlecell-auto")
@dataclass(frozen=True)
class AutoModel:
    source: SourceEncoder
    width: int  #: the components that the blend is given
    blend: BlendImputer
    effects: CovariateEncoder
    code_effects: np.ndarray  #: (effects, codes)
    #: The origin of the slopes' inputs; None for a small panel, which has no slopes.
    origin: np.ndarray | None
    loadings: np.ndarray  #: those of the codes, and then the residual slopes
    peaks: bool

    @classmethod
    def fit(
        cls,
        cells: Cells,
        design: Design,
        blend: BlendImputer,
        rng: np.random.Generator,
        show: Callable[[int, str], None],
    ) -> tuple["AutoModel", tuple[np.ndarray, np.ndarray]]:
        """Also returns the values of the cells that the blend held out, and their fills."""
        target = cells.checked_target()
        show(0, f"Reducing {cells.source.name}")
        source, scores, depths = SourceEncoder.fit(cells, design.batch_key, rng)

        show(1, f"Reducing {target.name}")
        limit = target.max_cells(TARGET_CELLS)
        paired = rng.permutation(cells.paired)[:limit]
        rows = np.r_[cells.partners[paired], rng.permutation(cells.target_only)][:limit]
        values = scored(target.take(rows), target.kind)
        codes, peaks = reduce(values, rng), target.kind == "atac"
        effects = CovariateEncoder.fit(cells.obs.iloc[paired], design.batch_key)
        columns, known = effects.columns(cells.obs.iloc[paired]), codes[: len(paired)]
        inputs = np.c_[scores[paired], depths[paired], columns]
        wide = len(target.var) > MAX_CODES
        origin = np.average(inputs, axis=0, weights=known[:, 0]) if wide else None

        def loadings_from(used: np.ndarray) -> np.ndarray:
            loadings, own = fit_loadings(values[used], codes[used], peaks), used[used < len(paired)]
            if wide:
                slopes = residual_slopes(values[own], codes[own], loadings, inputs[own] - origin)
                loadings = np.vstack([loadings, slopes])
            return loadings.astype(np.float32)

        loadings = loadings_from(everyone := np.arange(len(rows)))
        slopes = Ridge(5).fit(inputs, known).coef_.reshape(codes.shape[1], -1).T
        code_effects = slopes[inputs.shape[1] - columns.shape[1] :]
        known = known - columns @ code_effects

        show(2, "Fitting the blend")
        importance = np.linalg.norm(loadings[: codes.shape[1]], axis=1)
        width = _best_width(scores[paired], depths[paired], known * importance)
        # The blend must be shown the gap to fill, even where no cell has one.
        unpaired = rng.permutation(cells.unpaired if len(cells.unpaired) else paired)
        rows = np.r_[paired, unpaired[:UNPAIRED_CELLS]]
        table = _table(scores[rows, :width], depths[rows], codes.shape[1])
        table[: len(paired), -codes.shape[1] :] = known
        names = [f"the principal components of {cells.source.name}"] * width
        names += [f"the sequencing depth of {cells.source.name}"] * 2
        blend.fit(table, names=names + [target.name] * codes.shape[1])
        model = cls(source, width, blend, effects, code_effects, origin, loadings, peaks)

        # The loadings have seen the blend's held-out cells, so they are fitted again without them.
        tested, guesses = (a[: scored_cells(len(target.var))] for a in _out_of_fold(blend))
        guesses = model._codes(guesses[:, -codes.shape[1] :], inputs[tested])
        fills = np.empty((len(tested), len(target.var)), np.float32)
        size = len(paired) // FOLDS + 1
        for fold in (slice(start, start + size) for start in range(0, len(tested), size)):
            refitted = replace(model, loadings=loadings_from(np.delete(everyone, tested[fold])))
            fills[fold] = refitted.decode(guesses[fold], np.arange(len(target.var)))
        return model, (values[tested].toarray(), fills)

    @property
    def report(self) -> Report:
        return self.blend.report_

    def encode(self, counts: AlignedCounts, obs: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        scores, depths = self.source.transform(counts, obs)
        count = self.code_effects.shape[1]
        filled = np.asarray(self.blend.transform(_table(scores[:, : self.width], depths, count)))
        inputs = np.c_[scores, depths, self.effects.columns(obs)]
        return scores[:, :SHOWN_COMPONENTS], self._codes(filled[:, -count:], inputs)

    def decode(self, codes: np.ndarray, features: np.ndarray) -> np.ndarray:
        loadings = self.loadings[:, features]
        values = codes @ loadings
        if self.peaks and self.origin is not None:
            np.maximum(values, FLOOR * codes[:, :1] * loadings[0], out=values)
        return values

    def metadata(self) -> dict[str, Any]:
        metadata = {"n_components": self.width, "blend_weights": self.report.weights}
        if gain := self.report.network_gain:
            metadata["mcr_gain"] = {"share": gain.share, "standard_error": gain.standard_error}
        return metadata

    def _codes(self, guesses: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """The blend's guesses with the covariates' effects, and then what the slopes multiply."""
        codes = guesses + inputs[:, inputs.shape[1] - len(self.code_effects) :] @ self.code_effects
        if self.origin is not None:
            depth = codes[:, :1] = codes[:, :1].clip(FLOOR)
            codes = np.c_[codes, depth * (inputs - self.origin)]
        return codes.astype(np.float32)


def _out_of_fold(blend: BlendImputer) -> tuple[np.ndarray, np.ndarray]:
    """The rows whose codes the blend hid, in order, and those rows as it filled them."""
    residuals = blend.calibration_.residuals
    tested = np.flatnonzero(~np.isnan(residuals.residuals[:, -1]))
    rows, first = np.unique(residuals.origins[tested], return_index=True)
    return rows, residuals.linear.scaler.restore(residuals.tested.filled[tested[first]])


def _table(scores: np.ndarray, depths: np.ndarray, codes: int) -> np.ndarray:
    return np.c_[scores, depths, np.full((len(scores), codes), np.nan)]


def _best_width(scores: np.ndarray, depths: np.ndarray, targets: np.ndarray) -> int:
    """How many components help, by the leave-one-out error of kernel ridge regression.

    The blend standardises its inputs, so a component of mere noise would do harm.
    """
    scores, depths, targets = (part[:TUNING_CELLS] for part in (scores, depths, targets))
    spread = scores.std(axis=0) + 1e-9
    scores = scores / np.sqrt(spread * np.median(spread[:5]))
    depths = depths / (depths.std(axis=0) + 1e-9)

    def error(width: int) -> float:
        distances = pdist(np.c_[scores[:, :width], depths])
        gram = np.exp(-0.7 * squareform(distances) / (distances.mean() + 1e-9))
        _, residuals = leave_one_out(gram, targets - targets.mean(axis=0), (0.1, 1))
        return np.square(residuals).sum(axis=(1, 2)).min()

    return min(sorted({min(width, scores.shape[1]) for width in WIDTHS}), key=error)
