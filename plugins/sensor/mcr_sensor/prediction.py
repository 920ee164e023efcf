"""A stack's fills, limits and draws for one recording, in the user's units."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mcr_core import Filled, MCRError, Stack, generator, progress_bar, threads_for
from mcr_sensor.adaptive import Tracker, gap_factors
from mcr_sensor.candidates.network import SensorNetwork
from mcr_sensor.data.encoding import EncodedFrame
from mcr_sensor.data.neighbours import bands
from mcr_sensor.data.recording import Recording, row_chunks
from mcr_sensor.data.regression import RowRegression
from mcr_sensor.stacking.view import GapFacts, SeriesPiece, SeriesView

#: This many draws share one run of the smoother. More would take too much memory.
DRAWS_AT_ONCE = 8


@dataclass(frozen=True)
class Prediction:
    """Its methods give completed values (rows, channels and sites), for `filled_frame`."""

    encoded: EncodedFrame
    stack: Stack[SeriesPiece]
    filled: Filled[SeriesPiece] | None  #: None if there are no gaps
    #: A stream's `Tracker.log_factors`, for each row. Other live rows get theirs when needed.
    log_factors: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        encoded: EncodedFrame,
        stack: Stack[SeriesPiece],
        progress: bool,
        asked: np.ndarray | bool = True,
    ) -> "Prediction":
        """Fill the gaps of the recording's rows that are `asked` for. The others stay empty."""
        view = stack.view
        assert isinstance(view, SeriesView)
        recording = encoded.recording
        rows, channels = np.nonzero(recording.missing & np.reshape(asked, (-1, 1)))
        if not len(rows):
            return cls(encoded, stack, None)

        gaps = view.gaps(view.shown(recording), rows, channels)
        facts = []
        results = []
        n_done = 0
        # The smoother's matrices are small, however long the recording.
        n_cells = 0 if view.time_models else recording.values.size
        with threads_for(n_cells), progress_bar(len(gaps), progress) as show:
            for piece in view.pieces(gaps):
                part = stack.fill(piece)
                facts.append(piece.facts)
                results.append([part.values, part.disagreement, part.blended])
                n_done += len(piece.gaps)
                show(n_done, "Filling")
        # The pieces are joined, so that a draw's path runs on from one to the next.
        values, disagreement, blended = np.hstack(results)
        whole = SeriesPiece(gaps, GapFacts.joined(facts))
        return cls(encoded, stack, Filled(whole, values, disagreement, blended))

    def best(self) -> np.ndarray:
        """Stuck readings are kept, since they may be real. So a gap among them continues them."""
        completed = self._completed(self.filled.values if self.filled else None)
        continued = self.encoded.continued
        return self._with_sites(np.where(np.isnan(continued), completed, continued))

    def expected(self) -> np.ndarray:
        """The models' means, which `best` leaves in a stuck run and where a channel has a floor."""
        return self._with_sites(self._completed(self.filled.blended if self.filled else None))

    def limits(
        self, coverage: float, seed: int, *, n_draws: int = 96
    ) -> tuple[np.ndarray, np.ndarray]:
        """An angle or a meter depends on several errors at once, so its limits come from draws."""
        sides: list[np.ndarray | None] = [None, None]
        if self.filled:
            sides = list(self._adapted(self.stack.limits(self.filled, coverage), coverage))
        lower, upper = (self._completed(side) for side in sides)
        lower = np.where(self.encoded.continued < lower, self.encoded.continued, lower)
        upper = np.where(self.encoded.continued > upper, self.encoded.continued, upper)
        kinds = self.encoded.encoding.kinds
        gaps = self.encoded.gaps[:, kinds.transformed]
        if gaps.any():
            best = self.best()
            errors = self._drawn_errors(n_draws, seed)
            levels = [0.5 - coverage / 2, 0.5 + coverage / 2]
            below, above = np.quantile(errors, levels, axis=0, method="weibull")
            for limits, offsets in ((lower, below.clip(max=0)), (upper, above.clip(min=0))):
                moved = best[:, kinds.transformed]
                moved[gaps] += offsets
                limits[:, kinds.transformed] = moved
        stations = self.encoded.encoding.stations
        if stations:
            best = self.best()
            lower = np.c_[lower, stations.quantiles(best, 0.5 - coverage / 2)]
            upper = np.c_[upper, stations.quantiles(best, 0.5 + coverage / 2)]
        return lower, upper

    def errors(self, seed: int, *, n_draws: int = 48) -> np.ndarray:
        """The RMSE of each fill, and NaN elsewhere. That of an angle or a meter is from draws."""
        encoded = self.encoded
        errors = np.full(encoded.recording.values.shape, np.nan)
        if self.filled:
            gaps = self.filled.data.gaps
            errors[gaps.rows, gaps.channels] = (
                self.stack.root_mean_squares(self.filled) * self._factors()
            )
        errors = (errors * encoded.encoding.scale)[:, : encoded.original.width]
        transformed = encoded.encoding.kinds.transformed
        is_gap = encoded.gaps[:, transformed]
        if is_gap.any():
            drawn = np.full(is_gap.shape, np.nan)
            drawn[is_gap] = np.sqrt(np.mean(self._drawn_errors(n_draws, seed) ** 2, axis=0))
            errors[:, transformed] = drawn
        stations = encoded.encoding.stations
        return np.c_[errors, stations.errors(self.best())] if stations else errors

    def tally(self, places: slice = slice(None)) -> np.ndarray:
        """Sums (3, encoded channels) over the fills in these rows of the frame: of 1, of their
        standardised squared errors, and of whether they are more remote than any test was.
        """
        encoded = self.encoded
        width = encoded.recording.width
        if self.filled is None:
            return np.zeros((3, width))
        gaps = self.filled.data.gaps
        wanted = encoded.encoding.kinds.extended(encoded.gaps) & encoded.rows_of(places)[:, None]
        counted = wanted[gaps.rows, gaps.channels]
        squares = self.stack.root_mean_squares(self.filled) ** 2
        terms = np.ones(len(gaps)), squares, self.stack.unreached(self.filled)
        return np.array([np.bincount(gaps.channels[counted], it[counted], width) for it in terms])

    def draws(self, n_draws: int, seed: int | np.random.Generator) -> Iterator[np.ndarray]:
        rng = generator(seed)
        stations = self.encoded.encoding.stations
        for completed in self._drawn_channels(n_draws, rng):
            yield (
                np.c_[completed, stations.draw(completed, rng.spawn(1)[0])]
                if stations
                else completed
            )

    def _drawn_channels(self, n_draws: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        factors = self._factors()
        for start in range(0, n_draws, DRAWS_AT_ONCE):
            numbers = range(start, min(start + DRAWS_AT_ONCE, n_draws))
            if self.filled is None:
                yield from (self._completed(None) for _ in numbers)
                continue
            with threads_for(0):
                draws = self.stack.draws(self.filled, numbers, rng)
            draws += (factors - 1) * (draws - self.filled.values)
            yield from (self._completed(draw) for draw in draws)

    def _drawn_errors(self, n_draws: int, seed: int) -> np.ndarray:
        """(draws, gaps of the angles and meters)"""
        kinds = self.encoded.encoding.kinds
        gaps = self.encoded.gaps[:, kinds.transformed]
        best = self.best()
        return np.array([kinds.differences(draw, best)[gaps] for draw in self.draws(n_draws, seed)])

    def _adapted(self, limits: np.ndarray, coverage: float) -> np.ndarray:
        assert self.filled
        factors = self._factors(coverage)
        with np.errstate(invalid="ignore"):  # Limits are infinite where nothing could be tested.
            moved = self.filled.values + factors * (limits - self.filled.values)
        return np.where(factors == 1, limits, moved)

    def _factors(self, coverage: float = 0.9) -> np.ndarray | float:
        """On each gap's error. Only a live model's differ from 1: see `Tracker`."""
        recording = self.encoded.recording
        if self.filled is None or not recording.past_only:
            return 1.0
        log_factors = self.log_factors
        if log_factors is None:
            tracker = Tracker.start(recording.width)
            _, log_factors = tracker.advanced(recording, self.stack, coverage)
        return gap_factors(log_factors, self.filled.data)

    def _with_sites(self, completed: np.ndarray) -> np.ndarray:
        stations = self.encoded.encoding.stations
        return np.c_[completed, stations.estimates(completed)] if stations else completed

    def _completed(self, values: np.ndarray | None) -> np.ndarray:
        """The channels alone, with these values in the gaps."""
        if self.filled is None or values is None:
            return self.encoded.original.values.copy()
        gaps = self.filled.data.gaps
        return self.encoded.completed(gaps.rows, gaps.channels, values)


def embedding(
    encoded: EncodedFrame, regression: RowRegression, network: SensorNetwork
) -> pd.DataFrame:
    """The latent vector of each of the frame's rows."""
    if not hasattr(network.predictor_, "embed"):
        raise MCRError(
            "This model's predictor has no latent space, so it gives no embedding. Fit one with "
            "the predictor 'sensor-vae' or 'plain-vae'."
        )
    recording = encoded.recording
    rows = np.argsort(encoded.order)  # in the order of the table
    parts = [
        network.run("embed", regression.without_outliers(recording.features(chunk)))
        for chunk in row_chunks(rows, recording.width) or [rows]
    ]
    latent = np.vstack(parts)
    if encoded.wide:
        latent = latent[encoded.wide.rows]
    return pd.DataFrame(latent, encoded.frame.index).add_prefix("embedding_")


def statistics(recording: Recording, *, max_rows: int = 2000) -> np.ndarray:
    """What new data are compared with the fit's in, for a sample of the rows.

    The columns are the readings, then the number of gaps and the band of the first, if it has any.
    """
    rows = np.arange(0, len(recording), 1 + len(recording) // max_rows)
    missing = recording.missing[rows]
    n_gaps = missing.sum(axis=1)
    of_gaps = np.column_stack([n_gaps, bands(recording, rows, missing.argmax(axis=1))])
    return np.hstack([recording.values[rows], np.where(n_gaps[:, None] > 0, of_gaps, np.nan)])
