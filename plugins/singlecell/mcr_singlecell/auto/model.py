"""Fit and apply the default method."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist, squareform
from sklearn.linear_model import Ridge

from mcr_core import BlendImputer, Report, leave_one_out, stored
from mcr_singlecell.auto.encoders import CovariateEncoder, SourceEncoder, leading
from mcr_singlecell.auto.target import MAX_CODES, fit_loadings, reduce, residual_slopes
from mcr_singlecell.data.cells import MIN_PAIRED, AlignedCounts, Cells, Design
from mcr_singlecell.data.scales import CONTINUOUS, scored
from mcr_singlecell.uncertainty import scored_cells

TARGET_CELLS, UNPAIRED_CELLS, TUNING_CELLS = 10_000, 5000, 1000
WIDTHS = (4, 7, 10, 15, 20, 30, 50)
SHOWN_COMPONENTS, FOLDS = 30, 5
FLOOR = 0.05  # a peak's lowest probability, as a share of what the cell's depth suggests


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
    others: list[tuple[SourceEncoder, int]] = field(default_factory=list)  #: sources, and widths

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
        show(0, f"Reducing {cells.source_names}")
        encoders, described = zip(
            *(SourceEncoder.fit(m, cells.obs, design.batch_key, rng) for m in cells.sources),
            strict=True,
        )

        show(1, f"Reducing {target.name}")
        limit = target.max_cells(TARGET_CELLS)
        paired = rng.permutation(cells.paired)[:limit]
        rows = np.r_[cells.partners[paired], rng.permutation(cells.target_only)][:limit]
        values = scored(target.take(rows), target.scale)
        codes, peaks = reduce(values, target.scale == CONTINUOUS, rng), target.scale == "atac"
        # The slopes are on the first source alone. A cell without it is taken as an average one.
        first = pd.DataFrame(described[0][paired])
        first = first.fillna(first.mean()).to_numpy()
        effects = CovariateEncoder.fit(cells.obs.iloc[paired], design.batch_key, first)
        columns, known = effects.columns(cells.obs.iloc[paired]), codes[: len(paired)]
        inputs = np.c_[first, columns]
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
        alone = slice(len(paired), len(paired) + UNPAIRED_CELLS)
        donors = (
            codes[alone]
            - effects.columns(cells.described(target.cells[rows[alone]])) @ code_effects
        )

        show(2, "Fitting the blend")
        importance = np.linalg.norm(loadings[: codes.shape[1]], axis=1)
        widths = [_best_width(own[paired], known * importance) for own in described]
        # The blend must be shown the gap to fill, even where no cell has one.
        unpaired = rng.permutation(cells.unpaired if len(cells.unpaired) else paired)
        shown = [own[np.r_[paired, unpaired[:UNPAIRED_CELLS]]] for own in described]
        table = _table(shown, widths, codes.shape[1])
        table[: len(paired), -codes.shape[1] :] = known
        unknown = np.full((len(donors), table.shape[1] - codes.shape[1]), np.nan)
        names = []
        for modality, width in zip(cells.sources, widths, strict=True):
            names += [modality.name] * width + [f"the sequencing depth of {modality.name}"] * 2
        blend.fit(np.r_[table, np.c_[unknown, donors]], names=names + [target.name] * len(known.T))
        (source, width), *others = zip(encoders, widths, strict=True)
        model = cls(source, width, blend, effects, code_effects, origin, loadings, peaks, others)

        # The loadings have seen the blend's held-out cells, so they are fitted again without them.
        held_out = _out_of_fold(blend, len(paired))
        tested, guesses = (each[: scored_cells(len(target.var))] for each in held_out)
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

    def encode(
        self, sources: Sequence[AlignedCounts | None], obs: pd.DataFrame
    ) -> tuple[np.ndarray, np.ndarray]:
        encoders, widths = zip((self.source, self.width), *self.others, strict=True)
        described = [e.transform(counts, obs) for e, counts in zip(encoders, sources, strict=True)]
        table = _table(described, widths, count := self.code_effects.shape[1])
        guesses, usable = np.zeros((len(table), count)), ~np.isnan(table).all(axis=1)
        if usable.any():
            guesses[usable] = self.blend.transform(table[usable])[:, -count:]
        inputs = np.c_[described[0], self.effects.columns(obs, described[0])]
        return np.nan_to_num(described[0][:, :-2][:, :SHOWN_COMPONENTS]), self._codes(
            guesses, inputs
        )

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
        if (unpaired := self.report.unpaired) and unpaired.gain:
            metadata["unpaired_gain"] = vars(unpaired.gain)
        return metadata

    def _codes(self, guesses: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """The blend's guesses with the covariates' effects, and then what the slopes multiply."""
        codes = guesses + inputs[:, inputs.shape[1] - len(self.code_effects) :] @ self.code_effects
        if self.origin is not None:
            depth = codes[:, :1] = codes[:, :1].clip(FLOOR)
            codes = np.c_[codes, depth * np.nan_to_num(inputs - self.origin)]
        return codes.astype(np.float32)


def _out_of_fold(blend: BlendImputer, pairs: int) -> tuple[np.ndarray, np.ndarray]:
    """The pairs whose codes the blend hid, in order, and their rows as it filled them."""
    residuals = blend.stack_.view.validation
    whole = residuals.tested.pattern[:, -1] == residuals.pattern_of[1, -1]
    tested = np.flatnonzero(
        whole & (residuals.origins < pairs) & ~np.isnan(residuals.residuals[:, -1])
    )
    rows, first = np.unique(residuals.origins[tested], return_index=True)
    return rows, residuals.linear.scaler.restore(residuals.tested.filled[tested[first]])


def _table(described: Sequence[np.ndarray], widths: Sequence[int], codes: int) -> np.ndarray:
    unknown = np.full((len(described[0]), codes), np.nan)
    return np.hstack([*map(leading, described, widths), unknown])


def _best_width(described: np.ndarray, targets: np.ndarray) -> int:
    """How many components help, by the leave-one-out error of kernel ridge regression.

    The blend standardises its inputs, so a component of mere noise would do harm.
    """
    rows = np.flatnonzero(~np.isnan(described[:, 0]))[:TUNING_CELLS]
    scores, depths, targets = described[rows, :-2], described[rows, -2:], targets[rows]
    if len(rows) < MIN_PAIRED:  # the source is joined to the target through another
        return min(WIDTHS[3], scores.shape[1])
    spread = scores.std(axis=0) + 1e-9
    scores = scores / np.sqrt(spread * np.median(spread[:5]))
    depths = depths / (depths.std(axis=0) + 1e-9)

    def error(width: int) -> float:
        distances = pdist(np.c_[scores[:, :width], depths])
        gram = np.exp(-0.7 * squareform(distances) / (distances.mean() + 1e-9))
        _, residuals = leave_one_out(gram, targets - targets.mean(axis=0), (0.1, 1))
        return np.square(residuals).sum(axis=(1, 2)).min()

    return min(sorted({min(width, scores.shape[1]) for width in WIDTHS}), key=error)
