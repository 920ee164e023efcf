"""Turn what earlier formats saved into the present state. `plugin.py` lists these by name.

Up to format 5, a model has a `blend_` and an `uncertainty_` in place of a stack. With times, from
format 3 on, its weights are laid out as they are now. All other models have weights for each case
of gap, and get the `CaseView` below.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.signal import lfilter
from sklearn.base import clone

from mcr_core import (
    ErrorModel,
    GapDescription,
    HeldOut,
    Imputer,
    Intervals,
    ReferenceRange,
    Residuals,
    Saved,
    Stack,
    stored,
)
from mcr_sensor.candidates.base import RowImputer, SeriesImputer
from mcr_sensor.candidates.boosting import BoostedAutoregressionImputer
from mcr_sensor.candidates.gaps import SeriesGaps, TimeModels
from mcr_sensor.candidates.network import SensorNetwork
from mcr_sensor.candidates.rows import AnyPatternImputer, EachSetImputer, RowLinearImputer
from mcr_sensor.candidates.simple import LastValueImputer, LineImputer, SeasonalMeanImputer
from mcr_sensor.data.kinds import ChannelKinds
from mcr_sensor.data.neighbours import N_BANDS, NO_NEIGHBOUR, band_of, distances_to, local_noise
from mcr_sensor.data.regression import RowRegression
from mcr_sensor.stacking.candidates import BUILTIN
from mcr_sensor.stacking.view import GapFacts, SeriesPiece, SeriesView
from mcr_sensor.temporal.residual_kriging import ResidualKriging


def cases(saved: Saved) -> None:
    saved.rename(owners="sensor_of")


def report(saved: Saved) -> None:
    saved.fields.setdefault("baseline", "mean")


def fusion(saved: Saved) -> None:
    state = saved.fields
    if "blend_" not in state:  # It was never fitted.
        return
    blend = state.pop("blend_")
    uncertainty = state.pop("uncertainty_")
    if blend.name == "sensor-time-blend":
        state["stack_"] = _stack_by_kind(blend, uncertainty)
    else:
        state["stack_"] = _stack_by_case(blend, uncertainty, bool(state["timeline_"].time))
    untested = tuple(np.flatnonzero(np.isnan(state["report_"].errors)).tolist())
    stack = state["stack_"]
    state["stack_"] = replace(stack, view=replace(stack.view, untested=untested))
    state["network_"] = _imputer(state["network_"])
    state.setdefault("pivot_", None)
    state.setdefault("kinds_", ChannelKinds())
    # Format 1 has no range, and gets one that nothing exceeds.
    endless = np.full(len(state["centre_"]) + 2, np.inf)
    names = [""] * len(endless)
    state.setdefault("reference_", ReferenceRange(names, -endless, endless, np.ones(len(endless))))


@stored("sensor-case-view")
@dataclass(frozen=True)
class CaseView(SeriesView):
    """A view with weights for each case, band and channel, and with no autoregression.

    In its facts, `lost` is the case and `length` repeats the band.
    """

    kriging: ResidualKriging | None  #: None without times
    persistence: np.ndarray  #: for each channel, the correlation of its errors in consecutive rows

    @property
    def reach(self) -> int:
        """It has no limit, but blocks of a large recording need one."""
        return 10_000

    def pieces(self, gaps: SeriesGaps) -> Iterator[SeriesPiece]:
        recording = gaps.recording
        for rows, channels in gaps.chunks():
            part = self.gaps(recording, rows, channels)
            distinct, place = np.unique(rows, return_inverse=True)
            _, by_cell = self.regression.cases.classify(recording.missing[distinct])
            band = self._bands(part)
            noise = local_noise(recording, rows, channels)
            facts = GapFacts(channels, by_cell[place, channels], band, band, part.deviations, noise)
            yield SeriesPiece(part, facts)

    def groups_of(self, facts: GapFacts) -> np.ndarray:
        return (facts.lost * N_BANDS + facts.band) * len(self.labels) + facts.channels

    def guesses(self, models: list[Imputer], data: SeriesPiece, wanted: np.ndarray) -> np.ndarray:
        """The last model is the mean. With times it stands for kriging, which corrects the mean."""
        guesses = super().guesses(models, data, wanted)
        if self.kriging:
            gaps = data.gaps
            cells = gaps.recording, gaps.rows, gaps.channels
            row_models = [model for model in models if isinstance(model, RowImputer)]
            guesses[:, :-1] += self.kriging.corrections(
                *cells, self.regression, row_models, completed=gaps.recording
            )
            guesses[:, -1] = self.kriging.interpolated(*cells, self.regression.fences)
        return guesses

    def describe_facts(
        self, facts: GapFacts, blended: np.ndarray, disagreement: np.ndarray, margin: float = 1.0
    ) -> GapDescription:
        description = super().describe_facts(facts, blended, disagreement, margin)
        stratum = facts.lost * N_BANDS + facts.band
        return replace(description, kind=self.groups_of(facts), stratum=stratum)

    def normal_scores(self, gaps: SeriesGaps, n_draws: int, rng: np.random.Generator) -> np.ndarray:
        """Each channel's scores follow an autoregression of order 1 from gap to gap."""
        scores = super().normal_scores(gaps, n_draws, rng)
        for channel in np.intersect1d(np.flatnonzero(self.persistence), gaps.channels):
            correlation = self.persistence[channel]
            innovations = scores[:, gaps.channels == channel]
            innovations[:, 1:] *= np.sqrt(1 - correlation**2)
            scores[:, gaps.channels == channel] = lfilter([1], [1, -correlation], innovations)
        return scores

    def _bands(self, gaps: SeriesGaps) -> np.ndarray:
        """Only the neighbours that kriging uses count."""
        band = np.full(len(gaps), NO_NEIGHBOUR)
        if self.kriging:
            recording = gaps.recording
            fences = self.regression.fences
            for segments in self.kriging.segments(recording, gaps.rows, gaps.channels, fences):
                around = np.where(segments.is_ignored, -1, segments.around)[segments.segment_of]
                distances = distances_to(recording, gaps.rows[segments.gaps], around)
                band[segments.gaps] = band_of(distances)
        return band


def _stack_by_kind(blend: Saved, uncertainty: Saved) -> Stack:
    old = blend.fields
    regression, kriging, _ = _row_parts(blend)
    view = SeriesView(
        regression=regression,
        time_models=TimeModels(old["autoregression"], kriging, old["fences"]),
        labels=old["labels"],
        usual_noise=uncertainty.fields["noise"],
        floors=uncertainty.fields["floors"],
    )
    intervals = uncertainty.fields["intervals"]
    lost, length, spreads = intervals.features[:, -3:].T
    errors = _error_model(view, intervals, lost.astype(int), length.astype(int), spreads)
    return _stack(view, [_imputer(model) for model in old["models"]], old["weights"], errors)


def _stack_by_case(blend: Saved, uncertainty: Saved, has_times: bool) -> Stack:
    regression, kriging, learners = _row_parts(blend)
    width = regression.width
    pools = {case: pool.fields for case, pool in uncertainty.fields["pools"].items()}
    view = CaseView(
        regression=regression,
        time_models=None,
        labels=np.arange(width),
        usual_noise=np.zeros(width),
        floors={},
        kriging=kriging if has_times else None,
        persistence=_persistence(pools, width) if has_times else np.zeros(width),
    )
    ratios = uncertainty.fields["ratios"]  # (cases, bands, channels)
    if "intervals" in uncertainty.fields:
        intervals = uncertainty.fields["intervals"]
        case, band = np.divmod(intervals.stratum, N_BANDS)
        spreads = intervals.features[:, 3] * ratios[case, band, intervals.column]
        errors = _error_model(view, intervals, case, band, spreads)
    else:
        errors = _error_model_from_pools(view, pools, ratios)
    models = [RowLinearImputer(), *learners, SeasonalMeanImputer()]
    return _stack(view, models, blend.fields["weights"], errors)


def _row_parts(blend: Saved) -> tuple[RowRegression, ResidualKriging, list[SeriesImputer]]:
    """The linear model, the kriging and the other models of a row, which were saved together."""
    blend.rename(guesser="kriging")
    blend.fields["kriging"].rename(panel="base")
    old = blend.fields["kriging"].fields
    base = old["base"].fields
    kriging = ResidualKriging(old["readings"], old["errors"], old.get("counts", (5, 16)))
    # Format 1 has None for a model without weight.
    learners = [_imputer(learner or "regression") for learner in base["learners"]]
    return RowRegression(base["linear"], blend.fields["cases"]), kriging, learners


def _stack(
    view: SeriesView, models: list[SeriesImputer], weights: np.ndarray, errors: ErrorModel
) -> Stack:
    """The models' names were not saved. The report has them."""
    weights = weights.reshape(-1, len(models)).astype(float)
    weights /= weights.sum(axis=1, keepdims=True)
    named = {f"model {number + 1}": model for number, model in enumerate(models)}
    return Stack(view, dict(named), weights, errors)


def _imputer(old: Saved | str) -> SeriesImputer:
    """The imputer in place of a name or of a plain stored class."""
    if isinstance(old, str):
        return clone(BUILTIN[old])
    fields = old.fields
    imputer: SeriesImputer
    match old.name:
        case "sensor-baseline" if fields["method"] == "last":
            return LastValueImputer(fields["period"])
        case "sensor-baseline":
            return LineImputer() if fields["method"] == "line" else SeasonalMeanImputer()
        case "sensor-boosting":
            imputer = BoostedAutoregressionImputer()
            old.rename(text="trees_")
        case "sensor-any-pattern":
            imputer = AnyPatternImputer(clone(fields["imputer"]))
            old.rename(imputer="model_")
        case "sensor-each-set":
            imputer = EachSetImputer()
            old.rename(models="models_")
        case _:
            imputer = SensorNetwork()
            old.rename(predictor="predictor_", history="history_", stop_reason="stop_reason_")
    imputer.restore_state(old.fields)
    return imputer


def _error_model(
    view: SeriesView, old: Intervals, lost: np.ndarray, length: np.ndarray, spreads: np.ndarray
) -> ErrorModel:
    """From held-out errors whose residuals and first features were relative to these `spreads`."""
    noise, level, disagreement, deviations, band = old.features[:, :5].T.astype(float)
    noise = np.where(noise < 0, np.nan, np.expm1(noise) * spreads)
    facts = GapFacts(old.column, lost, length, band.astype(int), deviations, noise)
    description = view.describe_facts(facts, np.sinh(level), np.expm1(disagreement) * spreads)
    residuals = old.residuals * spreads
    cells = HeldOut(residuals, np.zeros(1), old.unit, old.row, column=old.column)
    return ErrorModel(Residuals.of(cells, residuals, description, keep_scale=True))


def _error_model_from_pools(
    view: CaseView, pools: dict[int, dict[str, np.ndarray]], ratios: np.ndarray
) -> ErrorModel:
    """Format 1 has each case's errors without their features, in units of a ratio times their
    deviation. They serve for each band.
    """
    parts = []
    for case, pool in pools.items():
        rows, columns = np.nonzero(~np.isnan(pool["scores"]))
        channels = pool["channels"][columns]
        for band in range(N_BANDS) if view.kriging else [NO_NEIGHBOUR]:
            errors = pool["scores"][rows, columns] * ratios[case, band, channels]
            parts.append(np.broadcast_arrays(errors, rows, channels, case, band))
    residuals, *labels = np.hstack(parts)
    rows, channels, case_of, band_of_gap = np.array(labels, int)
    ones = np.ones(len(residuals))
    facts = GapFacts(channels, case_of, band_of_gap, band_of_gap, ones, noise=np.nan * ones)
    description = view.describe_facts(facts, blended=0 * ones, disagreement=np.nan * ones)
    # The copies of an error share a unit, so that no trees are tested on one that they have seen.
    cells = HeldOut(residuals, np.zeros(1), unit=rows // 8, row=rows, column=channels)
    return ErrorModel(Residuals.of(cells, residuals, description))


def _persistence(pools: dict[int, dict[str, np.ndarray]], width: int) -> np.ndarray:
    """From each case's errors (rows, channels) in time order."""
    products = np.zeros(width)
    squares = np.zeros(width)
    for pool in pools.values():
        continues = pool["room"][:-1] > 1  # `room` is the rows to the end of the outage.
        earlier = pool["scores"][:-1][continues]
        later = pool["scores"][1:][continues]
        products[pool["channels"]] += np.nansum(earlier * later, axis=0)
        squares[pool["channels"]] += np.nansum(earlier**2 + later**2, axis=0) / 2
    return (products / squares.clip(1e-12)).clip(0, 1)
