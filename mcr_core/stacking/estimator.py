"""The base of a domain's estimator: the settings that all share, and the way into the engine."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral

from sklearn.utils.validation import check_is_fitted

from mcr_core.errors import require
from mcr_core.interfaces.imputer import Imputer
from mcr_core.runtime.randomness import Seed
from mcr_core.stacking.candidates import DEFAULT, Candidate, resolve, without_rows
from mcr_core.stacking.engine import Engine
from mcr_core.stacking.error_model import ErrorModel
from mcr_core.stacking.report import Report
from mcr_core.stacking.scoring import cost_of_holding_no_rows
from mcr_core.stacking.stack import Stack, ValidatedStack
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
        domain may offer it as a setting once its task has `without_rows`.
    stack_ : Stack
        The fitted model.
    report_ : Report
    """

    domain: str
    keep_rows: bool = True
    stack_: Stack
    report_: Report

    def __init__(
        self,
        candidates: Sequence[str | Imputer] = (DEFAULT,),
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

    def named_candidates(
        self, builtin: Mapping[str, Imputer] | None = None
    ) -> dict[str, Candidate]:
        """Check the settings, and look up `candidates`: first in `builtin`, then in the plugins."""
        valid = self.n_jobs is None or (isinstance(self.n_jobs, Integral) and self.n_jobs != 0)
        require(valid, "n_jobs", self.n_jobs, "a number of threads, or -1 for one a core")
        return resolve(self.candidates, self.domain, builtin or {})

    def stack(self, task: Task, candidates: dict[str, Candidate]) -> ValidatedStack:
        """Validate, weight and refit the candidates.

        Keep the result's `kept()` as `stack_`, and its `report` as `report_`.
        """
        require(bool(candidates), "candidates", self.candidates, "a list of at least one imputer")
        if self.keep_rows:
            return Engine(task, candidates, self.seconds, self.n_jobs).run(self.progress)
        # Two blends share the time: the one to keep, and the usual one that shows what it costs.
        seconds = self.seconds / 2
        engine = Engine(task.without_rows(), without_rows(candidates), seconds, self.n_jobs)
        stack = engine.run(self.progress)
        usual_fills = Engine(task, candidates, seconds, self.n_jobs).validated_fills(self.progress)
        cost = cost_of_holding_no_rows(task, stack.fills, usual_fills)
        assert isinstance(stack.errors, ErrorModel)
        report = replace(stack.report, without_rows=cost)
        return replace(stack, errors=stack.errors.tabulated(), report=report)

    def summary(self) -> str:
        """The error to expect and the blend's weights, in a few lines."""
        check_is_fitted(self)
        return self.report_.summary()

    @staticmethod
    def check_request(n_draws: int = 1, coverage: float = 0.9) -> None:
        """Refuse a bad argument of `sample` or of `predict_interval`."""
        valid = isinstance(n_draws, Integral) and 1 <= n_draws <= MAX_DRAWS
        require(valid, "n_draws", n_draws, f"a whole number from 1 to {MAX_DRAWS:,}")
        require(0 < coverage < 1, "coverage", coverage, "between 0 and 1, such as 0.9")
