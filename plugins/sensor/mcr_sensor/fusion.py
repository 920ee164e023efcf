"""The imputer for sensor recordings."""

import math
import os
import warnings
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from mcr_core import (
    Candidate,
    Discrepancy,
    Imputer,
    MCRError,
    MCRWarning,
    Predictor,
    ReferenceRange,
    StackingImputer,
    Stopper,
    counted,
    create,
    generator,
    listed,
    require,
    threads_for,
)
from mcr_sensor.candidates.network import DEFAULT_DISCREPANCY, DEFAULT_WEIGHT, SensorNetwork
from mcr_sensor.data.absent import Absences
from mcr_sensor.data.checks import Checks
from mcr_sensor.data.encoding import ChannelEncoding, EncodedFrame, fit_encoding
from mcr_sensor.data.holdout import Splitter
from mcr_sensor.data.kinds import ChannelKinds
from mcr_sensor.data.levels import GivenFrame
from mcr_sensor.data.pivot import Pivot
from mcr_sensor.data.recording import learned_rows
from mcr_sensor.data.sensors import Sensors
from mcr_sensor.data.stations import Coordinates, Stations
from mcr_sensor.data.steps import Length
from mcr_sensor.data.timeline import ColumnNames, Timeline
from mcr_sensor.faults import all_faults, fault_frame, fault_line
from mcr_sensor.parts import lazy
from mcr_sensor.prediction import Prediction, embedding, statistics
from mcr_sensor.stacking.candidates import BUILTIN, plan_candidates
from mcr_sensor.stacking.report import SensorReport, build_report
from mcr_sensor.stacking.task import SeriesTask
from mcr_sensor.stacking.view import SeriesView
from mcr_sensor.stream import Stream
from mcr_sensor.summary import (
    baseline_in_words,
    error_table,
    kind_lines,
    site_line,
    time_lines,
    wild_line,
)
from mcr_sensor.totals import Period, check_period, period_totals
from mcr_tabular.partitions import is_dask
from mcr_tabular.schema import Declared, as_frame, as_names, check_named

#: With fewer rows, too few are left to learn from once some are held out.
MIN_ROWS = 8
#: A whole model takes about as long as this many fits of one candidate.
FITS_PER_MODEL = 10


class SensorFusion(StackingImputer, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Fill the gaps in a recording, from the other sensors and from the readings around each gap.

    One model restores any sensors from whichever others are present. Given a Dask DataFrame, it
    learns from stretches of it, and its results are lazy.

    Parameters
    ----------
    sensors : dict, optional
        Each sensor's columns: a name, a pattern such as "acc_*", or a list of those. By default,
        columns of numbers are grouped by how their names start. Other columns are passed through.
    time : column, list of columns or True, optional
        The times, or True for the frame's index. With it, the readings around a gap are used too.
    groups : column or list of columns, optional
        The first names groups, such as subjects, that are held out whole in validation. Further
        columns tell a group's recordings apart.
    leave : list of columns
        Columns that belong to no sensor, whatever `sensors` says.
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
        Directions in degrees, and running totals. A channel that never falls is a meter anyway,
        and one that wraps round at 360 is an angle, unless `kinds` calls it a "measurement".
    bounds : dict, optional
        For a column or a pattern, its lowest and highest possible value, either of which may be
        None. Fills, limits and draws keep within them, and readings beyond are not learned from.
    coordinates : DataFrame, optional
        For a network that measures one thing: a row for each station's column, with its latitude
        and longitude, or its x and y. A column that has no reading at all is then estimated too.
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
        Of the penalty of measure consistency. Given a weight or a discrepancy, the network is tried
        with the penalty and without. By default the weight is 0.03, and the penalty is tried only
        if the network overfits.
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
        The figures behind `summary`.

    Examples
    --------
    >>> wave = np.sin(np.arange(200) / 5)
    >>> frame = pd.DataFrame({"probe": wave, "reference": 2 * wave})
    >>> frame.loc[50:70, "reference"] = np.nan
    >>> fusion = SensorFusion(time=True, candidates=["regression"], max_steps=20, random_state=0)
    >>> filled = fusion.fit_transform(frame)
    >>> bool(np.allclose(filled["reference"], 2 * wave, atol=0.05))
    True
    """

    domain = "series"
    report_: SensorReport
    random_state: int | None
    pivot_: Pivot | None = None
    checks_: Checks | None = None
    stations_: Stations | None = None
    kinds_ = ChannelKinds()

    def __init__(
        self,
        sensors: Sensors | None = None,
        *,
        time: ColumnNames = None,
        groups: ColumnNames = None,
        leave: Collection[Hashable] = (),
        kinds: Mapping[Hashable, str] | None = None,
        not_na: Mapping[Hashable, object] | None = None,
        time_format: str | None = None,
        time_zone: str | None = None,
        pivot: ColumnNames = None,
        angles: Collection[Hashable] = (),
        meters: Collection[Hashable] = (),
        bounds: Mapping[Hashable, tuple[float | None, float | None]] | None = None,
        coordinates: Coordinates | None = None,
        max_gap: Length | None = None,
        live: bool = False,
        candidates: Sequence[str | Imputer] = ("default",),
        predictor: str | Predictor = "sensor:sensor-vae",
        discrepancy: str | Discrepancy = DEFAULT_DISCREPANCY,
        stopper: str | Stopper = "core:validation",
        weight: float | None = None,
        max_steps: int | None = None,
        cv: Splitter = 4,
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
        self.bounds = bounds
        self.coordinates = coordinates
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

    def fit(self, X: pd.DataFrame, y: object = None) -> Self:
        """Learn from a recording, with gaps or without."""
        named = self.named_candidates(BUILTIN)
        network = self._network()
        frame = lazy.learned_from(self, X) if is_dask(X) else self._given(X).frame
        rng = generator(self.random_state)
        timeline = self._timeline(frame)
        seconds = self.seconds / FITS_PER_MODEL
        check_named(frame, as_names(self.leave), "to leave alone")
        _check_rows(len(frame))

        encoding, sensors, fences = fit_encoding(
            frame,
            timeline,
            sensors=self.sensors,
            pivot_keys=as_names(self.pivot),
            leave=as_names(self.leave),
            angles=as_names(self.angles),
            meters=as_names(self.meters),
            bounds=self.bounds or {},
            coordinates=self.coordinates,
            declared=Declared.of(self.kinds, self.not_na),
            rng=rng,
        )
        encoded = encoding.encode(frame, self.max_gap)
        _check_rows(len(encoded.recording))
        extended = encoding.kinds.extended
        sizes = [len(columns) for columns in sensors.values()]
        rows = learned_rows(encoded.recording.missing, rng)
        recording = encoded.recording.take(rows)
        names = extended(np.array([str(column.name) for column in encoding.schema.columns]))

        # The matrices of the models of time are small, however long the recording.
        with threads_for(0 if recording.has_times else recording.values.size):
            task = SeriesTask(
                recording,
                gaps=extended(encoded.gaps[rows]),
                names=names,
                sensor_of=extended(np.repeat(np.arange(len(sensors)), sizes)),
                fences=fences,
                calendar=encoding.timeline.calendar,
                cv=self.cv,
                seconds=seconds,
                rng=rng,
            )
            self._learn(task, named, network)

        wild_rows, wild_channels = np.nonzero(task.wild)
        wild = wild_line(encoded, rows[wild_rows], wild_channels)
        self.report_ = replace(self.report_, wild=wild, faults=fault_line(encoded))
        measures = [*names.tolist(), "the number of gaps in a row", "the length of gaps"]
        self.reference_ = ReferenceRange.fit(statistics(encoded.recording), measures)
        self.sensors_ = sensors
        self.pivot_ = encoding.pivot
        self.schema_ = encoding.schema
        self.timeline_ = encoding.timeline
        self.checks_ = encoding.checks
        self.stations_ = encoding.stations
        self.kinds_ = encoding.kinds
        self.centre_ = encoding.centre
        self.scale_ = encoding.scale
        self.gaps_ = encoded.gaps.sum(axis=0)
        self.seed_ = int(rng.integers(2**31))
        columns = frame.columns if is_dask(X) else as_frame(X).columns
        self.n_features_in_ = len(columns)
        if all(isinstance(name, str) for name in columns):
            self.feature_names_in_ = columns.to_numpy(object)
        return self

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        """A copy of the frame with a best guess in each gap. Columns are matched by name."""
        if is_dask(X):
            return lazy.transform(self, X)
        given = self._given(X)
        prediction = self._predicted(given.frame)
        self._warn_of_absent_rows(given.frame)
        return given.with_fills(prediction.encoded.filled_frame(prediction.best()))

    def predict_error(self, X: pd.DataFrame) -> pd.DataFrame:
        """The RMSE to expect in each gap, which grows with its distance from the known rows.

        It is 0 for a known value, and NaN for a gap that stays empty or that nothing could test.
        """
        if is_dask(X):
            return lazy.errors(self, X)
        given = self._given(X)
        prediction = self._predicted(given.frame)
        return given.converted(prediction.encoded.error_frame(prediction.errors(self.seed_)))

    def predict_interval(
        self, X: pd.DataFrame, coverage: float = 0.9
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Two copies of the frame, with the lower and with the upper limit in each gap.

        They should hold `coverage` of the true values, and widen far from the known rows.
        """
        self.check_request(coverage=coverage)
        if is_dask(X):
            return lazy.limits(self, X, coverage)
        given = self._given(X)
        prediction = self._predicted(given.frame)
        lower, upper = prediction.limits(coverage, self.seed_)
        as_filled = prediction.encoded.filled_frame
        return given.with_fills(as_filled(lower)), given.with_fills(as_filled(upper))

    def sample(
        self, X: pd.DataFrame, n_draws: int = 10, *, random_state: int | None = None
    ) -> list[pd.DataFrame]:
        """Independently completed copies of the frame. With times, each outage gets a random path.

        The same model gives the same draws, unless `random_state` asks for others.
        """
        self.check_request(n_draws)
        if is_dask(X):
            return lazy.sample(self, X, n_draws, random_state)
        given = self._given(X)
        prediction = self._predicted(given.frame)
        draws = prediction.draws(n_draws, self.seed_ if random_state is None else random_state)
        return [given.with_fills(prediction.encoded.filled_frame(draw)) for draw in draws]

    def check(self, X: pd.DataFrame) -> pd.DataFrame:
        """Like X, with "stuck", "spike", "out of bounds" or "code" at each suspect reading.

        Such readings are not learned from, and stay as they are. To have them filled, transform
        `X.mask(fusion.check(X).notna())`.
        """
        _refuse_dask(X, "check")
        given = self._given(X)
        encoded = self._encoded(given.frame)
        return given.converted(fault_frame(encoded, all_faults(encoded, self._view)))

    def restore_rows(self, X: pd.DataFrame) -> pd.DataFrame:
        """A copy of the frame with an empty row for each absent time. It needs no fit.

        Unless the index is the time, the rows are numbered anew. Absences beyond `max_gap` stay.
        """
        _refuse_dask(X, "restore_rows")
        given = self._given(X)
        restored, sources = self._restored(given.frame)
        return given.with_rows(restored, pd.Index(sources))

    def totals(
        self, X: pd.DataFrame, by: Period = "D", coverage: float = 0.9, *, n_draws: int = 99
    ) -> pd.DataFrame:
        """Each channel's sum and mean in each period, with limits that allow for the fills' errors.

        Absent rows and suspect readings are filled for it too. A meter's sum is its rise.

        Parameters
        ----------
        X : DataFrame
        by : str or number
            A pandas frequency, such as "D", "W", "MS", "YS" or "6h". If the times are no dates, the
            length of a period in their units.
        coverage : float
        n_draws : int
            The limits are quantiles of so many draws' totals.

        Returns
        -------
        DataFrame
            A row for each group, period and channel, except angles. Its columns are `sum`, `mean`,
            their limits such as `sum_lower`, the `share_filled`, and the number of `readings`.
        """
        check_is_fitted(self)
        self.check_request(n_draws, coverage)
        if is_dask(X) or not self.timeline_.time:
            raise MCRError("Totals need times (time, or --time), and a table that is in memory.")
        check_period(by, self.timeline_.dated)
        restored, _ = self._restored(self._given(X).frame)
        prediction = self._predicted(restored)
        return period_totals(prediction, by, coverage, prediction.draws(n_draws, self.seed_))

    def stream(self, coverage: float = 0.9, state: str | os.PathLike[str] | None = None) -> Stream:
        """For a `live` model, an object that takes new rows in pieces of any size.

        Its `fill(rows)` gives them filled, and `update(rows)` with their limits too. Its
        `save(path)` writes the `state` from which another stream goes on.
        """
        self.check_request(coverage=coverage)
        check_is_fitted(self)
        if not self.timeline_.past_only:
            raise MCRError(
                "This model uses the readings after a gap, so it cannot fill rows as they arrive. "
                "Fit one with live=True."
            )
        stream = Stream(self, coverage)
        if state is not None:
            stream.restore(state)
        return stream

    def embed(self, X: pd.DataFrame) -> pd.DataFrame:
        """Each row's place in the network's latent space, from whichever sensors it has."""
        if is_dask(X):
            return lazy.embed(self, X)
        given = self._given(X)
        latent = embedding(self._encoded(given.frame), self._view.regression, self.network_)
        return latent.set_axis(X.index) if given.levels else latent

    def summary(self) -> str:
        """The error to expect, overall and in each channel, and the blend's weights."""
        check_is_fitted(self)
        report = self.report_
        details = error_table(self.errors_, self.stand_ins_, report.baseline)
        details += filter(None, [report.wild, report.faults])
        if self.stations_:
            details.append(site_line(self.stations_))
        time_models = self._view.time_models
        if time_models:
            periods = time_models.autoregression.seasonality.strong_periods
            details += time_lines(self._outer_timeline, periods)
            details += kind_lines(self.kinds_, self.schema_)
        text = report.summary(
            baseline_in_words(report.baseline),
            f"readings that were hidden in {report.held_out}",
            details,
            interpolates=bool(time_models),
        )
        schema = self.pivot_.in_long_terms(self.schema_) if self.pivot_ else self.schema_
        sites = self.stations_.sites if self.stations_ else []
        schema = replace(
            schema, passed={n: why for n, why in schema.passed.items() if n not in sites}
        )
        return "\n".join([text, *schema.describe()])

    @property
    def errors_(self) -> pd.DataFrame:
        """Each channel's RMSE in its own units, beside the `baseline`, the best simple method's.

        For a channel without gaps it is that of losing its sensor for good. For a meter it is that
        of one step's rise.
        """
        check_is_fitted(self)

        def in_units(standardised: np.ndarray) -> np.ndarray:
            return self.kinds_.decoded_errors(standardised * self.scale_)

        columns = {
            "sensor": [sensor for sensor, names in self.sensors_.items() for _ in names],
            "gaps": self.gaps_,
            "error": in_units(self.report_.errors),
            "baseline": in_units(self.report_.baseline_errors),
            "standard_error": in_units(self.report_.standard_errors),
        }
        return pd.DataFrame(columns, [column.name for column in self.schema_.columns])

    @property
    def stand_ins_(self) -> pd.DataFrame:
        """For the sensor in each row, the share of its variance that each column's explains."""
        check_is_fitted(self)
        restored = pd.Index(list(self.sensors_), name="restored")
        sources = pd.Index([*restored, "all others"], name="from")
        return pd.DataFrame(self.report_.stand_ins, restored, sources)

    def _held_data(self) -> str:
        if self.pivot_:
            return f"readings from the data, and the labels in {listed(self.pivot_.keys)}"
        return "readings from the data"

    @property
    def _view(self) -> SeriesView:
        assert isinstance(self.stack_.view, SeriesView)
        return self.stack_.view

    @property
    def _outer_timeline(self) -> Timeline:
        """That of the user's table, long or wide."""
        return self.pivot_.timeline if self.pivot_ else self.timeline_

    def _given(self, X: pd.DataFrame) -> GivenFrame:
        names = Timeline.of(self.time, self.groups, None).columns
        return GivenFrame.of(X, [*names, *as_names(self.pivot)])

    def _timeline(self, frame: pd.DataFrame) -> Timeline:
        """From the settings, once they are checked against the frame."""
        keys = as_names(self.pivot)
        groups = as_names(self.groups)
        timeline = Timeline.of(
            self.time, groups + keys, self.time_format, self.time_zone, bool(self.live)
        )
        is_given = {"pivot": bool(keys), "live": self.live, "max_gap": self.max_gap is not None}
        for setting in is_given:
            if is_given[setting] and not timeline.time:
                raise MCRError(f"{setting} needs times. Give time (--time or --in-order).")
        check_named(frame, keys, "to pivot on")
        check_named(frame, groups, "to group by")
        check_named(frame, timeline.columns, "for the time")
        return timeline

    def _absences(self, frame: pd.DataFrame, timeline: Timeline) -> Absences:
        return Absences.find(frame, timeline, self.max_gap, mixed_rates=bool(as_names(self.pivot)))

    def _warn_of_absent_rows(self, frame: pd.DataFrame) -> None:
        timeline = self._outer_timeline
        absences = self._absences(frame, timeline) if timeline.time else None
        if absences:
            warnings.warn(
                f"{absences.notice(frame, timeline)} To fill them, restore them first "
                "(restore_rows, or --restore-rows).",
                MCRWarning,
                stacklevel=3,
            )

    def _restored(self, frame: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
        """See `Absences.restored`."""
        is_fitted = hasattr(self, "timeline_")
        timeline = self._outer_timeline if is_fitted else self._timeline(frame).measured(frame, 1)
        if not timeline.time:
            raise MCRError("Absent rows are found by their times. Give time (--time).")
        return self._absences(frame, timeline).restored(frame, timeline)

    def _network(self) -> SensorNetwork:
        """Its settings are checked now, so that a misspelt name does not fail minutes later."""
        weight = DEFAULT_WEIGHT if self.weight is None else self.weight
        require(0 <= weight < math.inf, "weight", weight, "a number from 0 up")
        steps = self.max_steps
        require(steps is None or steps > 0, "max_steps", steps, "above 0")
        create("predictor", self.predictor)
        create("discrepancy", self.discrepancy)
        create("stopper", self.stopper)
        parts = self.predictor, self.discrepancy, self.stopper
        return SensorNetwork(*parts, weight, steps, self.device, self.progress)

    def _learn(self, task: SeriesTask, named: dict[str, Candidate], network: SensorNetwork) -> None:
        candidates, skipped = plan_candidates(
            task,
            named,
            network,
            are_defaults=list(self.candidates) == ["default"],
            screened=self.weight is None and self.discrepancy == DEFAULT_DISCREPANCY,
        )
        stack = self.stack(task, candidates)
        self.stack_ = stack.kept()
        self.report_ = build_report(task, stack, skipped)
        # `embed` uses the network with the most weight.
        models = stack.validated | stack.models
        networks = {
            name: model for name, model in models.items() if isinstance(model, SensorNetwork)
        }
        self.network_ = networks[max(networks, key=self.report_.weights.__getitem__)]

    def _encoded(self, X: pd.DataFrame) -> EncodedFrame:
        check_is_fitted(self)
        steps = self.pivot_, self.schema_, self.timeline_, self.checks_, self.kinds_
        encoding = ChannelEncoding(*steps, self.centre_, self.scale_, self.stations_)
        return encoding.encode(self._given(X).frame, self.max_gap)

    def _predicted(self, X: pd.DataFrame) -> Prediction:
        encoded = self._encoded(X)
        self._check_range(encoded)
        return Prediction.of(encoded, self.stack_, self.progress)

    def _check_range(self, encoded: EncodedFrame) -> None:
        """Warn of codes, levels and ranges that the fit did not see."""
        self.schema_.check(encoded.table, self.schema_.compact(encoded.table))
        self.reference_.check(statistics(encoded.recording))


def _refuse_dask(frame: pd.DataFrame, method: str) -> None:
    if is_dask(frame):
        raise MCRError(
            f"{method} takes no Dask DataFrame. Apply it to each partition, with "
            f"frame.map_partitions(fusion.{method})."
        )


def _check_rows(n_rows: int) -> None:
    if n_rows < MIN_ROWS:
        raise MCRError(
            f"The recording has {counted(n_rows, 'row')}, too few to learn from. Give at least "
            f"{MIN_ROWS}."
        )
