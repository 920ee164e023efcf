"""Fit the models of a query: align it, validate that, and learn each target in the reference."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from mcr_core import Report, Stack, progress_bar, score_rows
from mcr_singlecell import panels
from mcr_singlecell.data.assays import Assay
from mcr_singlecell.data.cells import MatchedCells
from mcr_singlecell.data.design import Design
from mcr_singlecell.data.features import as_var, ids_of, match_features
from mcr_singlecell.data.naming import as_list
from mcr_singlecell.data.scales import bounds, is_counted, scored
from mcr_singlecell.method import EncodedCells, HeldOutValues, max_held_out
from mcr_singlecell.model import SAMPLED_VALUES, stack_of, without_errors
from mcr_singlecell.reader import about_result, recorded
from mcr_singlecell.reference.adjustment import Adjustment
from mcr_singlecell.reference.alignments import MutualNeighbours
from mcr_singlecell.reference.encoder import DepthScale, QueryEncoder, ReferenceEmbedding
from mcr_singlecell.reference.labels import LabelModel
from mcr_singlecell.reference.model import QueryReader, ReferenceModel
from mcr_singlecell.reference.pair import QueryAndReference, Target
from mcr_singlecell.reference.regression import DirectionRidge
from mcr_singlecell.reference.samples import REFERENCE_CELLS, Samples, cell_weights, sample_rows
from mcr_singlecell.reference.scores import GeneSigns, HiddenScores, correlations, signal_shares
from mcr_singlecell.reference.task import AlignmentBlend, HiddenGenes
from mcr_singlecell.reference.tissue import Tissue
from mcr_singlecell.reference.view import GeneView, gene_errors
from mcr_singlecell.shift import CellShift, root_mean_square
from mcr_singlecell.studies import BETWEEN_STUDIES, SourceProfiles, added_variances, scaled
from mcr_singlecell.view import CellView, HeldOutCells


@dataclass(frozen=True)
class _Learned:
    """What differs between the targets."""

    assay: Assay
    stack: Stack[EncodedCells]
    report: Report
    metadata: dict[str, object]
    signs: GeneSigns | None = None
    shift: CellShift | None = None


class ReferenceFit:
    """One fit. It holds the samples, and is dropped once it has given its `models`."""

    def __init__(
        self,
        pair: QueryAndReference,
        blend: AlignmentBlend,
        batch_key: str | None,
        rng: np.random.Generator,
    ) -> None:
        self.pair = pair
        self.blend = blend
        self.batch_key = batch_key
        self.rng = rng
        with progress_bar(None, blend.progress) as show:
            show(0, "Hiding shared genes in the query")
            self.samples = Samples.draw(pair.shared, Tissue.of(pair.query, batch_key), rng)
            task = HiddenGenes(self.samples, rng)
        blend.fit(task)
        self.folds = task.folds
        self.adjustment = Adjustment.fit(self.folds, blend.hidden_fills_)
        self.hidden_fills = [
            self.adjustment.applied(fold, fills)
            for fold, fills in zip(self.folds, blend.hidden_fills_, strict=True)
        ]

    def models(self, settings: Mapping[str, object]) -> list[ReferenceModel]:
        """One for each target. `settings` are the imputer's."""
        shared = self.pair.shared
        samples = self.samples
        encoder = self._encoder()
        reference = ReferenceEmbedding(
            Assay.of(shared.reference),
            samples.reference_counter,
            samples.depth,
            samples.platforms.reference,
        )
        profiles = SourceProfiles.fit(samples.scored_counts, shared.query.kind)
        design = Design.of(self.pair.query.obs, self.batch_key)
        about_fit = {
            "n_reference": int(shared.reference.measured.sum()),
            "n_shared": len(shared.names),
            "n_hidden": len(self.hidden.names),
            "blend_weights": self.blend.report_.weights,
            "has_coordinates": samples.averaging is not None,
            "spatial_share": self.adjustment.spatial_share,
        }
        models: list[ReferenceModel] = []
        with progress_bar(len(self.pair.targets), self.blend.progress) as show:
            for target in self.pair.targets:
                show(len(models), f"Learning {target.modality.name} in the reference")
                learned = self._learn_genes(target) if target.is_tested else self._learn(target)
                source = Assay.of(shared.query)
                record = recorded(settings) | about_result(source, learned.assay) | about_fit
                model = ReferenceModel(
                    QueryReader([source], learned.assay, design, record | learned.metadata),
                    learned.stack,
                    learned.report,
                    seed=int(self.rng.integers(2**31)),
                    profiles=[profiles],
                    shift=learned.shift,
                    encoder=encoder,
                    reference=reference,
                    hidden=self.hidden,
                    signs=learned.signs,
                )
                models.append(model)
        return models

    @cached_property
    def hidden(self) -> HiddenScores:
        signs = []
        measured = []
        for fold, fills in zip(self.folds, self.hidden_fills, strict=True):
            log_depths = fold.samples.log_depths
            signs.append(GeneSigns(signal_shares(fills, log_depths), fold.regression.correlations_))
            measured.append(correlations(fold.truth, fills, log_depths))
        genes = np.concatenate([fold.genes for fold in self.folds])
        return HiddenScores(self.samples.names[genes], GeneSigns.joined(signs), np.vstack(measured))

    def _encoder(self) -> QueryEncoder:
        shared = self.pair.shared
        samples = self.samples
        platforms = samples.platforms
        embedding = MutualNeighbours().place(platforms)
        labels = None
        if self.pair.labels is not None:
            is_labelled = self.pair.labels.notna().to_numpy()
            rows = sample_rows(shared.reference, is_labelled, REFERENCE_CELLS, self.rng)
            table = samples.reference_counter.count(shared.reference.take(rows))
            directions = samples.reference_directions(table)
            # Mutual neighbours would pull a query of a few cell types towards those that it lacks.
            placement = embedding if platforms.has_like_shares() else platforms.matched
            known = self.pair.labels.iloc[rows]
            labels = LabelModel.fit(known, directions, cell_weights(table), placement)
        return QueryEncoder(
            samples.query_counter,
            samples.depth,
            DepthScale.of(shared.query),
            list(self.blend.stack_.models.values()),
            self.blend.stack_.model_weights[0].tolist(),
            self.adjustment,
            embedding,
            labels,
        )

    def _learn_genes(self, target: Target, *, chunk_genes: int = 2000) -> _Learned:
        """Genes like the shared ones: at the query's depth, with the hidden genes' errors."""
        samples = self.samples
        table = samples.reference
        values = samples.at_query_depth(samples.reference_counts[:, target.columns], table)
        directions = samples.reference_directions(table)
        regression = DirectionRidge().fit(directions, values, cell_weights(table))

        log_factors = self.adjustment.log_factors(samples.log_depths)
        codes = self._scored_codes(regression)
        shares = []
        means = []
        for start in range(0, len(target.columns), chunk_genes):
            genes = slice(start, start + chunk_genes)
            levels = codes @ regression.loadings_[:, genes] + regression.means_[genes]
            fills = scaled(levels.clip(0), log_factors)
            shares.append(signal_shares(fills, samples.log_depths))
            means.append(fills.mean(axis=0))
        signs = GeneSigns(np.vstack(shares), regression.correlations_)
        # A gene that is denoised is among its own inputs, which would flatter its signs.
        as_hidden = match_features(target.var[[]], as_var(self.hidden.names))
        is_hidden = as_hidden >= 0
        signs.signal_shares[is_hidden] = self.hidden.signs.signal_shares[as_hidden[is_hidden]]
        signs.in_reference[is_hidden] = self.hidden.signs.in_reference[as_hidden[is_hidden]]

        truth = np.hstack([fold.truth for fold in self.folds])
        hidden_fills = np.hstack(self.hidden_fills)
        errors, shared_variance = gene_errors(truth, hidden_fills, log_factors)
        view = GeneView("rna", np.concatenate(means), None, shared_variance=shared_variance)
        stack = Stack(view, {"method": regression}, np.ones((1, 1)), errors)
        # Genes err independently and cells do not, so here the genes are the rows.
        baseline = hidden_fills.mean(axis=0)[:, None]
        on_hidden, rmse, standard_error = score_rows(
            self.blend.report_, truth.T, hidden_fills.T, baseline
        )
        gene_rmses = _gene_rmses(stack, np.c_[codes, log_factors], len(target.columns))
        report = replace(
            without_errors(self.blend.report_, len(gene_rmses)),
            errors=gene_rmses,
            relative_error=on_hidden.relative_error,
            relative_standard_error=on_hidden.relative_standard_error,
        )
        expected_rmse = root_mean_square(gene_rmses)
        metadata: dict[str, object] = {
            "rmse": expected_rmse,
            "rmse_standard_error": standard_error * expected_rmse / max(rmse, 1e-300),
        }
        return _Learned(_assay(target), stack, report, metadata, signs=signs)

    def _learn(self, target: Target) -> _Learned:
        """Any other features: on the reference's scale, with the errors of its own held-out cells.

        Those are enlarged by what is usual between studies.
        """
        target, table, depths, values = self._paired_in_reference(target)
        scale = target.modality.scale
        points = np.c_[self.samples.reference_directions(table), depths]
        regression = DirectionRidge(penalties=(2, 5, 10, 20))
        leverages = regression.fit_with_leverages(points, values, np.ones(len(points)))

        largest = values.max(axis=0).toarray().ravel() if is_counted(scale) else None
        lowest, highest = bounds(scale)
        rows = slice(max_held_out(values.shape[1]))
        truth = values[rows].toarray()
        leverages = leverages[rows, None]
        left_out = (regression.predict(points[rows]) - leverages * truth) / (1 - leverages)
        fills = left_out.clip(lowest, highest if largest is None else largest).astype(np.float32)
        held_out = HeldOutValues(
            truth, fills, np.zeros((len(truth), 1)), np.zeros(len(truth), bool)
        )
        kept = replace(HeldOutCells.of(held_out, scale), remoteness=None)
        stack = stack_of(regression, CellView(scale, regression.means_, kept, largest))

        report, rmse, standard_error = score_rows(
            self.blend.report_, truth, fills, regression.means_
        )
        metadata = {"rmse": rmse, "rmse_standard_error": standard_error, "n_held_out": len(truth)}
        spread = np.array(BETWEEN_STUDIES.get(scale, 0.0))
        added = added_variances(fills[:200], spread).mean(axis=0) if spread else 0
        shift = CellShift({"": 1.0}, np.sqrt(report.errors**2 + added), report.errors, 0.0)
        return _Learned(_assay(target), stack, report, dict(metadata), shift=shift)

    def _paired_in_reference(
        self, target: Target
    ) -> tuple[Target, np.ndarray, np.ndarray, sparse.csr_array]:
        """Some cells with the shared genes and the target: their table, depths and scored values.

        The target comes back with the gaps in its panel filled.
        """
        source = self.pair.shared.reference
        modality = target.modality
        keys = as_list(self.batch_key) if self.batch_key in modality.owner.obs else []
        cells = MatchedCells.match(source.owner, [source], modality, keys)
        if modality is not source:
            cells = panels.complete(cells, self.batch_key if keys else None)
            modality = cells.checked_target()
            kept = match_features(target.var, modality.var) >= 0
            target = Target(modality, np.arange(kept.sum()), target.var[kept], is_tested=False)
        is_paired = cells.measured & (cells.partners >= 0)
        rows = sample_rows(source, is_paired, modality.max_cells(REFERENCE_CELLS), self.rng)
        table = self.samples.reference_counter.count(source.take(rows))
        values = scored(modality.take(cells.partners[rows])[:, target.columns], modality.scale)
        return target, table, DepthScale.of(source)(source.qc.totals[rows]), values

    def _scored_codes(self, regression: DirectionRidge) -> np.ndarray:
        """Those of the scored query cells, as the encoder would give them."""
        directions = self.blend.transform(self.samples.query_logs)
        weights = self.blend.stack_.model_weights[0]
        codes = np.average([regression.encode(each) for each in directions], 0, weights)
        return self.adjustment.smoothed(codes.astype(np.float32), self.samples.averaging)


def _assay(target: Target) -> Assay:
    ids = None if target.var.index.is_unique else ids_of(target.var)
    return replace(Assay.of(target.modality), features=target.var.index.to_numpy(object), ids=ids)


def _gene_rmses(stack: Stack[EncodedCells], codes: np.ndarray, n_genes: int) -> np.ndarray:
    """The error to expect in each gene, from the first of these cells."""
    codes = codes[: max(SAMPLED_VALUES // n_genes, 20)]
    cells = EncodedCells(codes, np.arange(n_genes), is_empty=np.zeros(len(codes), bool))
    return np.sqrt(stack.mean_squares(stack.fill(cells)).reshape(cells.shape).mean(axis=0))
