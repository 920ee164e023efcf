"""The imputer for sensor recordings."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from mcr_core import (
    Candidate,
    Dataset,
    Discrepancy,
    MCRError,
    Predictor,
    ReferenceRange,
    StackingImputer,
    Stopper,
    create,
    generator,
    progress_bar,
    require,
)
from mcr_sensor.data.neighbours import bands
from mcr_sensor.data.recording import WINDOWS, Recording, choose_windows, windows
from mcr_sensor.data.sensors import Sensors, find_sensors
from mcr_sensor.data.timeline import Timeline
from mcr_sensor.model import format1  # noqa: F401  (registers what old files hold)
from mcr_sensor.model.blend import Fills, chunks
from mcr_sensor.model.uncertainty import draw_scores
from mcr_sensor.network.training import NetworkSettings
from mcr_sensor.stacking.report import SensorReport, build_report
from mcr_sensor.stacking.task import INTERPOLATION, LINEAR, SeriesTask
from mcr_tabular.schema import as_frame, as_names, check_finite, check_named

DISCREPANCY, WEIGHT = "core:sinkhorn", 0.03
MIN_ROWS, COMPARED_ROWS = 8, 2000
FITS = 10  # a whole model takes about this many times the effort of one fit


class SensorFusion(StackingImputer, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """One model that restores any sensors from whichever others are present.

    Parameters
    ----------
    sensors : dict, optional
        Each sensor's columns: a name, a pattern such as "acc_*", or a list of those. By default,
        columns of numbers are grouped by how their names start. Other columns are passed through.
    time : column, list of columns or True, optional
        The times, or True for the frame's index. With it, the readings around a gap are used too.
    groups : column or list of columns, optional
        Its groups, such as subjects, are held out whole. More columns tell their recordings apart.
    leave : list of columns
        They belong to no sensor, whatever `sensors` says.
    time_format : str, optional
        How times are written, such as "%d/%m/%Y %H:%M", if that is in doubt.
    candidates, time_budget, n_jobs, progress, random_state
        As for `StackingImputer`. The linear model, interpolation and the network always take part.
    predictor, discrepancy, stopper : str or instance
        The network's parts.
    weight : float, optional
        Of the MCR penalty. With a weight or a discrepancy, the network is tried with it and
        without. By default the penalty, at 0.03, is tried only where it may pay.
    max_steps : int, optional
        Of the network; by default up to 2,400, as the recording grows.
    cv : int or scikit-learn splitter
        One of this many folds is held out, or the splitter's last.
    device : str
        Where the network trains.

    Attributes
    ----------
    sensors_ : dict
        Each sensor's columns.
    report_ : Report

    Examples
    --------
    >>> wave = np.sin(np.arange(200) / 5)
    >>> frame = pd.DataFrame({"probe": wave, "reference": 2 * wave})
    >>> frame.loc[50:70, "reference"] = np.nan
    >>> filled = SensorFusion(time=True, max_steps=20, random_state=0).fit_transform(frame)
    >>> bool(np.allclose(filled["reference"], 2 * wave, atol=0.05))
    True
    """

    domain = "series"
    report_: SensorReport

    def __init__(
        self,
        sensors: Sensors | None = None,
        *,
        time: Any = None,
        groups: Any = None,
        leave: Collection[Any] = (),
        time_format: str | None = None,
        candidates: Sequence[str | Any] = ("default",),
        predictor: str | Predictor = "sensor:sensor-vae",
        discrepancy: str | Discrepancy = DISCREPANCY,
        stopper: str | Stopper = "core:validation",
        weight: float | None = None,
        max_steps: int | None = None,
        cv: Any = 4,
        time_budget: float | None = None,
        n_jobs: int | None = None,
        device: str = "auto",
        progress: bool = True,
        random_state: int | None = None,
    ) -> None:
        self.sensors = sensors
        self.time = time
        self.groups = groups
        self.leave = leave
        self.time_format = time_format
        self.candidates = candidates
        self.predictor = predictor
        self.discrepancy = discrepancy
        self.stopper = stopper
        self.weight = weight
        self.max_steps = max_steps
        self.cv = cv
        self.time_budget = time_budget
        self.n_jobs = n_jobs
        self.device = device
        self.progress = progress
        self.random_state = random_state

    def fit(self, X: pd.DataFrame, y: Any = None) -> Self:
        """Learn from a recording, with gaps or without."""
        frame, rng = as_frame(X), generator(self.random_state)
        candidates, effort = self._candidates(), self.seconds / FITS
        if len(frame) < MIN_ROWS:
            raise MCRError(f"There are {len(frame)} rows, too few to learn from. Give {MIN_ROWS}.")
        timeline = Timeline.of(self.time, self.groups, self.time_format)
        check_named(frame, timeline.groups, "to group by")
        check_named(frame, timeline.columns, "for the time")
        check_named(frame, leave := as_names(self.leave), "to leave alone")
        schema, sensors = find_sensors(frame, self.sensors, [*timeline.columns, *leave])
        values = schema.encode(frame)
        timeline = timeline.measured(frame, values.shape[1])
        scaler = Dataset.prepare(values, (), None, rng).scaler
        recording, _ = timeline.record(frame, (values - scaler.centre) / scaler.scale)
        owners = np.repeat(np.arange(len(sensors)), list(map(len, sensors.values())))
        self._learn(SeriesTask(_excerpt(recording, rng), owners, self.cv, effort, rng), candidates)
        names = [str(column.name) for column in schema.columns]
        names += ["the number of gaps in a row", "the length of gaps"]
        self.reference_ = ReferenceRange.fit(_statistics(recording), names)
        self.schema_, self.sensors_, self.timeline_ = schema, sensors, timeline
        self.centre_, self.scale_ = scaler.centre, scaler.scale
        self.gaps_, self.seed_ = np.isnan(values).sum(axis=0), int(rng.integers(2**31))
        self.n_features_in_ = frame.shape[1]
        if all(isinstance(name, str) for name in frame.columns):
            self.feature_names_in_ = frame.columns.to_numpy(object)
        return self

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        """A copy of the frame with a best guess in each gap. Columns are matched by name."""
        frame, recording, order = self._recorded(X)
        fills = self._fills(recording)
        return self._decoded(frame, order, fills, [fills.values])[0]

    def predict_interval(
        self, X: pd.DataFrame, coverage: float = 0.9
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Copies of the frame with the lower and the upper limit in each gap.

        They hold `coverage` of the true values, if the gaps are like the held-out rows.
        """
        self.check_request(coverage=coverage)
        frame, recording, order = self._recorded(X)
        fills = self._fills(recording)
        half = self.uncertainty_.half_widths(fills, coverage)
        limits = fills.values - half, fills.values + half
        lower, upper = self._decoded(frame, order, fills, limits)
        return lower, upper

    def sample(
        self, X: pd.DataFrame, n_draws: int = 10, *, random_state: int | None = None
    ) -> list[pd.DataFrame]:
        """Independently completed copies of the frame, whose errors last as real ones do.

        The same model gives the same draws, unless `random_state` asks for others.
        """
        self.check_request(n_draws)
        frame, recording, order = self._recorded(X)
        fills = self._fills(recording)
        rng = generator(self.seed_ if random_state is None else random_state)
        pools, spreads = self.uncertainty_.pools, self.uncertainty_.spreads(fills)
        scores = (draw_scores(pools, fills, recording, rng) for _ in range(n_draws))
        draws = (fills.values + each * spreads for each in scores)
        return self._decoded(frame, order, fills, draws)

    def embed(self, X: pd.DataFrame) -> pd.DataFrame:
        """Each row's place in the network's latent space, from whichever sensors it has."""
        frame, recording, order = self._recorded(X)
        if not hasattr(self.network_.predictor, "embed"):
            raise MCRError(
                "The predictor has no latent space. Fit with 'sensor-vae' or 'plain-vae'."
            )
        cleaned = self.blend_.kriging.base.without_outliers
        rows = chunks(np.argsort(order), recording.width) or [order]
        latent = np.vstack(
            [self.network_.call("embed", cleaned(recording.features(r))) for r in rows]
        )
        return pd.DataFrame(latent, frame.index).add_prefix("embedding_")

    def summary(self) -> str:
        """The error to expect, the stand-ins, the blend's weights and what MCR added."""
        check_is_fitted(self)
        report, supposed = self.report_, "There were no gaps, so errors are for losing one sensor."
        details = [supposed] * (not self.gaps_.any()) + report.table(self.sensors_, self.gaps_)
        return report.summary(source=f"{report.held_out} that were held out", details=details)

    @property
    def errors_(self) -> pd.DataFrame:
        """For a channel without gaps, the error if its sensor alone were lost for long."""
        check_is_fitted(self)
        columns = {
            "sensor": [sensor for sensor, names in self.sensors_.items() for _ in names],
            "gaps": self.gaps_,
            "error": self.report_.errors * self.scale_,
            "baseline": self.report_.baseline_errors * self.scale_,
            "standard_error": self.report_.standard_errors * self.scale_,
        }
        return pd.DataFrame(columns, [column.name for column in self.schema_.columns])

    @property
    def stand_ins_(self) -> pd.DataFrame:
        """The share of each row's squared error that the sensor in each column removes."""
        check_is_fitted(self)
        names = pd.Index(list(self.sensors_), name="restored")
        return pd.DataFrame(
            self.report_.stand_ins, names, pd.Index([*names, "all others"], name="from")
        )

    def _candidates(self) -> dict[str, Candidate]:
        weight = WEIGHT if self.weight is None else self.weight
        require(0 <= weight < math.inf, "weight", weight, "a number from 0 up")
        require(
            self.max_steps is None or self.max_steps > 0, "max_steps", self.max_steps, "above 0"
        )
        parts = self.predictor, self.discrepancy, self.stopper
        for kind, part in zip(("predictor", "discrepancy", "stopper"), parts, strict=True):
            create(kind, part)  # a misspelt name should fail now, not minutes into the fit
        plain = NetworkSettings(*parts, 0, self.max_steps, self.device, self.progress)
        own = {LINEAR: LINEAR, INTERPOLATION: INTERPOLATION}
        candidates = {LINEAR: Candidate(LINEAR)}
        candidates |= {n: each for n, each in self.named_candidates(own).items() if n not in own}
        # `embed` needs the network, whatever weight it earns.
        candidates[Candidate.NETWORK] = Candidate(plain, costly=True, required=True)
        if weight:
            screened = self.weight is None and self.discrepancy == DISCREPANCY
            penalised = replace(plain, weight=weight)
            candidates[Candidate.MCR] = Candidate(penalised, costly=True, screened=screened)
        return candidates | {INTERPOLATION: Candidate(INTERPOLATION, required=True)}

    def _learn(self, task: SeriesTask, candidates: dict[str, Candidate]) -> None:
        gaps, skipped = task.training.recording.missing, {}
        partial = (gaps.any(axis=1) & ~gaps.all(axis=1)).any()
        if not partial and Candidate.MCR in candidates:
            del candidates[Candidate.MCR]
            skipped[Candidate.MCR] = "it learns from rows with gaps, and none could be used"
        stack = self.stack(task, candidates)
        self.blend_ = task.blend(stack.models, stack.model_weights, task.everything)
        self.uncertainty_ = task.uncertainty(stack)
        self.report_ = build_report(task, stack, skipped)
        best = max(self.report_.stop_reasons, key=self.report_.weights.__getitem__)
        self.network_ = (stack.validated | stack.models)[best]

    def _recorded(self, X: Any) -> tuple[pd.DataFrame, Recording, np.ndarray]:
        check_is_fitted(self)
        frame = as_frame(X)
        check_finite(frame[self.schema_.match(frame)])
        scaled = (self.schema_.encode(frame) - self.centre_) / self.scale_
        return frame, *self.timeline_.record(frame, scaled)

    def _fills(self, recording: Recording) -> Fills:
        if hasattr(self, "reference_"):  # format 1 has none
            self.reference_.check(_statistics(recording))
        rows, parts = np.flatnonzero(recording.missing.any(axis=1)), []
        with progress_bar(len(recording), self.progress) as show:
            for part in self.blend_.fills(recording, rows):
                show(part.rows[-1], "Filling")
                parts.append(part)
        return Fills.join(parts)

    def _decoded(
        self, frame: pd.DataFrame, order: np.ndarray, fills: Fills, versions: Iterable[np.ndarray]
    ) -> list[pd.DataFrame]:
        values, frames = np.full((len(frame), len(self.scale_)), np.nan), []
        centre, scale = self.centre_[fills.channels], self.scale_[fills.channels]
        for version in versions:
            values[order[fills.rows], fills.channels] = centre + version * scale
            frames.append(self.schema_.decode(frame, values))
        return frames


def _statistics(recording: Recording) -> np.ndarray:
    """For some rows: the readings, the number of gaps, and the band of the first gap."""
    rows = np.arange(0, len(recording), 1 + len(recording) // COMPARED_ROWS)
    gaps = recording.missing[rows]
    kinds = np.column_stack([gaps.sum(axis=1), bands(recording, rows, gaps.argmax(axis=1))])
    return np.hstack([recording.values[rows], np.where(kinds[:, :1], kinds, np.nan)])


def _excerpt(recording: Recording, rng: np.random.Generator) -> Recording:
    if len(parts := windows(len(recording), recording.width)) <= WINDOWS:
        return recording
    known = np.array([(~recording.missing[part]).sum(axis=0) for part in parts])
    return recording.take(np.r_[*(parts[index] for index in choose_windows(known, rng))])
