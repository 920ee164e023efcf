"""The examples that the boosted trees learn from: the autoregression's errors in staged outages."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mcr_sensor.candidates.boosting import error_examples
from mcr_sensor.data.holdout import excerpt
from mcr_sensor.data.recording import Recording
from mcr_sensor.stacking.outages import Outages
from mcr_sensor.stacking.view import SeriesView
from mcr_sensor.temporal.autoregression import Autoregression, AutoregressionFit


@dataclass(frozen=True)
class ErrorExamples:
    """Its methods give tables as `error_examples` does."""

    view: SeriesView
    fit: AutoregressionFit  #: on the training rows
    held_out: Recording  #: the other rows
    real_outages: Outages
    assorted_outages: Outages
    seconds: float  #: the time for one candidate's fit
    seed: int

    def of_training_rows(self) -> np.ndarray:
        """They are cross-fitted, so that they are like the errors on new rows."""
        return self._cross_fitted

    def of_all_rows(self) -> np.ndarray:
        """The same, and a third more from the held-out rows."""
        rows = excerpt(np.arange(len(self.held_out)), len(self.fit.recording) // 3 + 1)
        more = self._tables([(self.fit.model, self.held_out.take(rows))], size=1 / 3)
        return np.vstack([self._cross_fitted, *more])

    @cached_property
    def _cross_fitted(self) -> np.ndarray:
        tables = self._tables(self.fit.folds(), size=1)
        return np.vstack(tables) if tables else np.zeros((0, 0))

    def _tables(
        self,
        parts: list[tuple[Autoregression, Recording]],
        *,
        size: float,
        max_examples: int = 60_000,
        examples_per_second: int = 30_000,
        max_rounds: int = 6,
        real_share: float = 0.17,
        assorted_share: float = 0.04,
    ) -> list[np.ndarray]:
        """The errors of each part's model, in several rounds of hidden readings.

        `size` is the share of the usual number of examples that is wanted.
        """
        rng = np.random.default_rng(self.seed)
        n_wanted = size * min(max_examples, examples_per_second * self.seconds)
        n_readings = sum((~part.missing).sum() for _, part in parts)
        per_round = (real_share + assorted_share) * n_readings
        n_rounds = int(np.clip(np.ceil(n_wanted / max(per_round, 1)), 1, max_rounds))
        assert self.view.time_models
        tables = []
        for model, part in parts * n_rounds:
            hidden = self.real_outages.staged(len(part), real_share, rng)
            hidden |= self.assorted_outages.staged(len(part), assorted_share, rng)
            gaps = self.view.hide(part, hidden)
            if len(gaps):
                time_models = replace(self.view.time_models, autoregression=model)
                tables.append(error_examples(replace(gaps, time_models=time_models), part.values))
        # One round of a long recording may give too many.
        return [table[rng.random(len(table)) * per_round < 1.5 * n_wanted] for table in tables]
