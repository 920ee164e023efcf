"""The base of a domain's estimator: the settings that all share, and the way into the engine."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from mcr_core.errors import require
from mcr_core.interfaces.imputer import Imputer
from mcr_core.runtime.randomness import Seed
from mcr_core.stacking import disclosure
from mcr_core.stacking.candidates import DEFAULT, Candidate, resolve, without_rows
from mcr_core.stacking.engine import Engine, Stack
from mcr_core.stacking.report import Report, WithoutRows
from mcr_core.stacking.task import Task

MAX_DRAWS = 1000


class StackingImputer(Imputer):
    """An imputer that stacks candidates. A domain extends it, and calls `stack` in its `fit`.

    Parameters
    ----------
    candidates : list
        Registered names or instances of Imputers whose `domains` include this one. "default"
        stands for the domain's own, and those that installed plugins offer for it.
    time_budget : float, optional
        Seconds that fitting should take. Models shrink to fit, and the last may be skipped.
    n_jobs : int, optional
        Candidates and folds to fit at once; -1 for one a core. The result is the same. They run in
        threads, unless `joblib.parallel_config` names another backend, such as "loky" or "dask".
    progress : bool
        Show progress on a terminal or in a notebook.
    random_state : int, optional
        The same seed gives the same result.

    Attributes
    ----------
    domain : str
        The name that candidates declare.
    keep_rows : bool
        If False, `stack` uses only candidates that hold no rows, and reports what that cost. A
        domain may offer it as a setting once the rest of its fitted state holds none either.
    report_ : Report
    """

    domain: str
    keep_rows: bool = True
    report_: Report

    def __init__(
        self,
        candidates: Sequence[str | Any] = (DEFAULT,),
        *,
        time_budget: float | None = None,
        n_jobs: int | None = None,
        progress: bool = True,
        random_state: Seed = None,
    ) -> None:
        self.candidates = candidates
        self.time_budget = time_budget
        self.n_jobs = n_jobs
        self.progress = progress
        self.random_state = random_state

    @property
    def seconds(self) -> float:
        """The time budget; infinite if there is none."""
        budget = math.inf if self.time_budget is None else self.time_budget
        require(budget > 0, "time_budget", budget, "a number of seconds above 0")
        return budget

    def named_candidates(self, builtin: Mapping[str, Any] | None = None) -> dict[str, Candidate]:
        """Check the settings, and look up `candidates`: first in `builtin`, then in the plugins."""
        valid = self.n_jobs is None or (isinstance(self.n_jobs, Integral) and self.n_jobs != 0)
        require(valid, "n_jobs", self.n_jobs, "a number of threads, or -1 for one a core")
        return resolve(self.candidates, self.domain, builtin or {})

    def stack(self, task: Task, candidates: dict[str, Candidate]) -> Stack:
        """Validate, weight and refit the candidates.

        The result has the `models` to keep and their `model_weights` (groups, models), the blend's
        out-of-fold `fills`, and the `report`.
        """
        require(bool(candidates), "candidates", self.candidates, "a list of at least one imputer")
        if self.keep_rows:
            return Engine(task, candidates, self.seconds, self.n_jobs).run(self.progress)
        # Two blends share the time: the one to keep, and the usual one that shows what it costs.
        seconds = self.seconds / 2
        engine = Engine(task.without_rows(), without_rows(candidates), seconds, self.n_jobs)
        stack = engine.run(self.progress)
        usual = Engine(task, candidates, seconds, self.n_jobs).validated_fills(self.progress)
        cost = WithoutRows.measure(task, stack.fills, usual)
        return replace(stack, report=replace(stack.report, without_rows=cost))

    def summary(self) -> str:
        """The error to expect, the blend's weights and what MCR added, in a few lines."""
        check_is_fitted(self)
        return self.report_.summary()

    @staticmethod
    def coarsened(values: np.ndarray) -> np.ndarray:
        """A matrix with about the same ranges, in which no value is that of a single row. A model
        that must hold no rows takes any limits that it keeps from this.
        """
        return disclosure.coarsened(values)

    @staticmethod
    def check_request(n_draws: int = 1, coverage: float = 0.9) -> None:
        """Refuse a bad argument of `sample` or of `predict_interval`."""
        valid = isinstance(n_draws, Integral) and 1 <= n_draws <= MAX_DRAWS
        require(valid, "n_draws", n_draws, f"a whole number from 1 to {MAX_DRAWS:,}")
        require(0 < coverage < 1, "coverage", coverage, "between 0 and 1, such as 0.9")
