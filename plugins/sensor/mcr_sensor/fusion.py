"""The imputer for sensor recordings."""

import math
import warnings
from collections.abc import Collection, Mapping, Sequence
from itertools import islice
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from mcr_core import (
    Candidate,
    Discrepancy,
    MCRError,
    MCRWarning,
    Predictor,
    ReferenceRange,
    StackingImputer,
    Stopper,
    create,
    generator,
    listed,
    require,
    threads_for,
)
from mcr_sensor.data.absent import Absences
from mcr_sensor.data.encoding import Encoded, Encoding
from mcr_sensor.data.kinds import Kinds
from mcr_sensor.data.pivot import Pivot
from mcr_sensor.data.recording import learned_rows
from mcr_sensor.data.sensors import Sensors
from mcr_sensor.data.timeline import Timeline
from mcr_sensor.model import format1  # noqa: F401  (registers what old files hold)
from mcr_sensor.network.training import NetworkSettings
from mcr_sensor.parts import lazy
from mcr_sensor.prediction import Prediction, embedding, statistics
from mcr_sensor.stacking.candidates import BUILTIN, plan_candidates
from mcr_sensor.stacking.report import SensorReport, build_report, timing
from mcr_sensor.stacking.task import RowTask
from mcr_sensor.stacking.time_task import TimeTask
from mcr_sensor.stream import Stream
from mcr_sensor.temporal.blend import TimeBlend
from mcr_tabular.frames import converted, with_fills
from mcr_tabular.partitions import is_dask
from mcr_tabular.schema import Declared, as_frame, as_names, check_named

DISCREPANCY, WEIGHT = "core:sinkhorn", 0.03
MIN_ROWS = 8
FITS = 10  # a whole model takes about this many times the effort of one fit


class SensorFusion(StackingImputer, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """One model that restores any sensors from whichever others are present.

    Given a Dask DataFrame, it learns from stretches of it, and its results are lazy.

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
    kinds, not_na : dict, optional
        What a column is, and its values that only look like codes for a gap, as in `TableImputer`.
    time_format : str, optional
        How times are written, such as "%d/%m/%Y %H:%M", if that is in doubt.
    time_zone : str, optional
        Such as "Europe/Paris", for local times. The common clock changes are found without it.
    pivot : column or list of columns, optional
        For a long table or a fleet: their labels, such as a device and a variable, name the
        channels. The other columns of numbers hold the readings.
    angles, meters : list of columns or patterns
        Directions in degrees, and running totals. A channel that never falls is a meter anyway.
    max_gap : number or duration, optional
        Gaps of more steps than this, or longer than a duration such as "6h", stay empty.
    live : bool
        Fill each row from itself and the past alone, and measure the errors of that. See `stream`.
    candidates, time_budget, n_jobs, progress, random_state
        As for `StackingImputer`. The linear model, the network and, with times, the autoregression
        and the simple methods always take part.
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
    # Models that were saved before these existed have none.
    pivot_: Pivot | None = None
    kinds_ = Kinds()

    def __init__(
        self,
        sensors: Sensors | None = None,
        *,
        time: Any = None,
        groups: Any = None,
        leave: Collection[Any] = (),
        kinds: Mapping[Any, str] | None = None,
        not_na: Mapping[Any, Any] | None = None,
        time_format: str | None = None,
        time_zone: str | None = None,
        pivot: Any = None,
        angles: Collection[Any] = (),
        meters: Collection[Any] = (),
        max_gap: Any = None,
        live: bool = False,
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
        self.kinds = kinds
        self.not_na = not_na
        self.time_format = time_format
        self.time_zone = time_zone
        self.pivot = pivot
        self.angles = angles
        self.meters = meters
        self.max_gap = max_gap
        self.live = live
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
        named, network = self.named_candidates(BUILTIN), self._network()
        frame = lazy.learned_from(self, X) if is_dask(X) else as_frame(X)
        rng = generator(self.random_state)
        timeline, effort = self._timeline(frame), self.seconds / FITS
        check_named(frame, leave := as_names(self.leave), "to leave alone")
        _check_rows(len(frame))
        keys, special = as_names(self.pivot), (leave, as_names(self.angles), as_names(self.meters))
        declared = Declared.of(self.kinds, self.not_na)
        encoding, sensors, fences = Encoding.fit(
            frame, timeline, keys, self.sensors, special, declared, rng
        )
        encoded, kinds = encoding.encode(frame, self.max_gap), encoding.kinds
        _check_rows(len(encoded.order))
        owners = kinds.extended(np.repeat(range(len(sensors)), list(map(len, sensors.values()))))
        recording = encoded.recording.take(rows := learned_rows(encoded.recording.missing, rng))
        if timeline.time:
            gaps, calendar = kinds.extended(encoded.gaps[rows]), encoding.timeline.calendar
            with threads_for(0):  # its matrices are small, however long the recording
                task = TimeTask(recording, gaps, owners, fences, calendar, self.cv, effort, rng)
                self._learn(task, named, network)
        else:
            self._learn(RowTask(recording, owners, self.cv, effort, rng), named, network)
        names = kinds.extended(np.array([str(column.name) for column in encoding.schema.columns]))
        measures = [*names.tolist(), "the number of gaps in a row", "the length of gaps"]
        self.reference_ = ReferenceRange.fit(statistics(encoded.recording), measures)
        self.schema_, self.sensors_, self.timeline_ = encoding.schema, sensors, encoding.timeline
        self.pivot_, self.kinds_ = encoding.pivot, kinds
        self.centre_, self.scale_ = encoding.centre, encoding.scale
        self.gaps_, self.seed_ = encoded.gaps.sum(axis=0), int(rng.integers(2**31))
        self.n_features_in_ = frame.shape[1]
        if all(isinstance(name, str) for name in frame.columns):
            self.feature_names_in_ = frame.columns.to_numpy(object)
        return self

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        """A copy of the frame with a best guess in each gap. Columns are matched by name."""
        if is_dask(X):
            return lazy.transform(self, X)
        prediction = self._predicted(X)
        frame, timeline = prediction.encoded.frame, self._outer_timeline
        if timeline.time and len((absent := self._absences(frame, timeline)).counts):
            advice = "To fill them, restore them first (restore_rows, or --restore-rows)."
            warnings.warn(f"{absent.notice(frame, timeline)} {advice}", MCRWarning, stacklevel=2)
        return with_fills(X, prediction.encoded.filled_frame(prediction.best()))

    def predict_interval(
        self, X: pd.DataFrame, coverage: float = 0.9
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Copies of the frame with the lower and the upper limit in each gap.

        They hold `coverage` of the true values, if the gaps are like the held-out rows.
        """
        self.check_request(coverage=coverage)
        if is_dask(X):
            return lazy.limits(self, X, coverage)
        prediction = self._predicted(X)
        lower, upper = map(prediction.encoded.filled_frame, prediction.limits(coverage, self.seed_))
        return with_fills(X, lower), with_fills(X, upper)

    def sample(
        self, X: pd.DataFrame, n_draws: int = 10, *, random_state: int | None = None
    ) -> list[pd.DataFrame]:
        """Independently completed copies of the frame, in which each gap is a path.

        The same model gives the same draws, unless `random_state` asks for others.
        """
        self.check_request(n_draws)
        if is_dask(X):
            return lazy.sample(self, X, n_draws, random_state)
        prediction = self._predicted(X)
        draws = prediction.draws(self.seed_ if random_state is None else random_state)
        return [with_fills(X, prediction.encoded.filled_frame(d)) for d in islice(draws, n_draws)]

    def restore_rows(self, X: pd.DataFrame) -> pd.DataFrame:
        """A copy of the frame with an empty row for each absent time. It needs no fit.

        Unless the index is the time, the rows are numbered anew. Absences beyond `max_gap` stay.
        """
        if is_dask(X):
            raise MCRError("Restore each partition: frame.map_partitions(fusion.restore_rows).")
        return converted(self._restored(as_frame(X))[0], X)

    def stream(self) -> Stream:
        """For a `live` model, an object whose `fill(rows)` takes new rows in pieces of any size.

        It remembers the rows that later fills need. To resume, give it the latest rows again.
        """
        check_is_fitted(self)
        if not self.timeline_.past_only:
            raise MCRError("This model uses the readings after a gap. Fit one with live=True.")

        def fill(frame: pd.DataFrame) -> tuple[Encoded, pd.DataFrame]:
            prediction = self._predicted(frame)
            return prediction.encoded, prediction.encoded.filled_frame(prediction.best())

        return Stream(fill, self.blend_.reach)

    def embed(self, X: pd.DataFrame) -> pd.DataFrame:
        """Each row's place in the network's latent space, from whichever sensors it has."""
        if is_dask(X):
            return lazy.embed(self, X)
        return embedding(self._encoded(X), self.blend_, self.network_)

    def summary(self) -> str:
        """The error to expect, the stand-ins, the blend's weights and what MCR added."""
        check_is_fitted(self)
        report, supposed = self.report_, "There were no gaps, so errors are for losing one sensor."
        errors = self.errors_[["error", "baseline"]].div(self.kinds_.folded(self.scale_), axis=0)
        details = [supposed] * (not self.gaps_.any())
        details += report.table(self.sensors_, self.gaps_, errors)
        if isinstance(self.blend_, TimeBlend):
            meters = [self.schema_.columns[channel].name for channel in self.kinds_.meters]
            details += timing(self._outer_timeline, self.blend_, meters)
        source = f"{report.held_out} that were held out"
        text = report.summary(report.baseline_in_words, source, details)
        schema = self.pivot_.in_long_terms(self.schema_) if self.pivot_ else self.schema_
        return "\n".join([text, *schema.describe()])

    @property
    def errors_(self) -> pd.DataFrame:
        """Each channel's RMSE in its own units, beside the `baseline`, the best simple method's.

        For a channel without gaps it is that of losing its sensor for good; for a meter, of a step.
        """
        check_is_fitted(self)
        columns = {
            "sensor": [sensor for sensor, names in self.sensors_.items() for _ in names],
            "gaps": self.gaps_,
            "error": self.kinds_.folded(self.report_.errors * self.scale_),
            "baseline": self.kinds_.folded(self.report_.baseline_errors * self.scale_),
            "standard_error": self.kinds_.folded(self.report_.standard_errors * self.scale_),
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

    def _held_data(self) -> str:
        if self.pivot_:
            return f"readings from the data, and the labels in {listed(self.pivot_.keys)}"
        return "readings from the data"

    @property
    def _outer_timeline(self) -> Timeline:
        """That of the user's own table, long or wide."""
        return self.pivot_.timeline if self.pivot_ else self.timeline_

    def _timeline(self, frame: pd.DataFrame) -> Timeline:
        keys, groups = as_names(self.pivot), as_names(self.groups)
        timeline = Timeline.of(
            self.time, groups + keys, self.time_format, self.time_zone, bool(self.live)
        )
        needs = {"pivot": keys, "live": self.live, "max_gap": self.max_gap is not None}
        for name in (name for name, given in needs.items() if given and not timeline.time):
            raise MCRError(f"{name} needs times. Give time (--time or --in-order).")
        check_named(frame, keys, "to pivot on")
        check_named(frame, groups, "to group by")
        check_named(frame, timeline.columns, "for the time")
        return timeline

    def _absences(self, frame: pd.DataFrame, timeline: Timeline) -> Absences:
        return Absences.find(frame, timeline, bool(as_names(self.pivot)), self.max_gap)

    def _restored(self, frame: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
        fitted = hasattr(self, "timeline_")
        timeline = self._outer_timeline if fitted else self._timeline(frame).measured(frame, 1)
        if not timeline.time:
            raise MCRError("Absent rows are found by their times. Give time (--time).")
        return self._absences(frame, timeline).restored(frame, timeline)

    def _network(self) -> NetworkSettings:
        weight = WEIGHT if self.weight is None else self.weight
        require(0 <= weight < math.inf, "weight", weight, "a number from 0 up")
        require(
            self.max_steps is None or self.max_steps > 0, "max_steps", self.max_steps, "above 0"
        )
        parts = self.predictor, self.discrepancy, self.stopper
        for kind, part in zip(("predictor", "discrepancy", "stopper"), parts, strict=True):
            create(kind, part)  # a misspelt name should fail now, not minutes into the fit
        return NetworkSettings(*parts, weight, self.max_steps, self.device, self.progress)

    def _learn(
        self, task: RowTask | TimeTask, named: dict[str, Candidate], network: NetworkSettings
    ) -> None:
        chosen = list(self.candidates) != ["default"]
        screened = self.weight is None and self.discrepancy == DISCREPANCY
        candidates, skipped = plan_candidates(task, named, chosen, network, screened)
        stack = self.stack(task, candidates)
        self.blend_: Any = task.final_blend(stack)
        self.uncertainty_: Any = task.uncertainty(stack)
        self.report_ = build_report(task, stack, skipped)
        best = max(self.report_.stop_reasons, key=self.report_.weights.__getitem__)
        self.network_ = (stack.validated | stack.models)[best]

    def _encoded(self, X: Any) -> Encoded:
        check_is_fitted(self)
        parts = self.pivot_, self.schema_, self.timeline_, self.kinds_, self.centre_, self.scale_
        return Encoding(*parts).encode(as_frame(X), self.max_gap)

    def _predicted(self, X: Any) -> Prediction:
        encoded = self._encoded(X)
        self.schema_.warn_of_new_values(encoded.table)
        if hasattr(self, "reference_"):  # format 1 has none
            self.reference_.check(statistics(encoded.recording))
        return Prediction.of(encoded, self.blend_, self.uncertainty_, self.progress)


def _check_rows(count: int) -> None:
    if count < MIN_ROWS:
        raise MCRError(f"There are {count} rows, too few to learn from. Give {MIN_ROWS}.")
