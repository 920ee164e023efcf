"""Stacking (Wolpert, 1992; Breiman, 1996): validate the candidates, weight them, and refit."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np
from joblib import Parallel

from mcr_core.errors import MCRError, listed, require
from mcr_core.interfaces.imputer import Imputer
from mcr_core.runtime.distributed import ProcessGroup
from mcr_core.runtime.parallel import in_context, run_jobs
from mcr_core.runtime.progress import progress_bar
from mcr_core.stacking.candidates import Candidate
from mcr_core.stacking.race import LOST_RACE, MIN_PROMISE, promise
from mcr_core.stacking.report import OUT_OF_TIME
from mcr_core.stacking.scoring import build_report
from mcr_core.stacking.shifted_errors import under_shift
from mcr_core.stacking.stack import ValidatedStack, disagreement_of
from mcr_core.stacking.task import Task
from mcr_core.stacking.weights import WeightSolver
from mcr_core.training.checkpoints import ACTIVE

#: The share of the time budget after which no optional candidate is started.
LAST_START = 0.6
#: The share after which a fold's model is kept, in place of one that is fitted on all the data.
LAST_REFIT = 0.9
#: With less of the weight, a costly or raced candidate stops at its draft, and is not refitted.
MUCH_WEIGHT = 0.15
SCREENED_OUT = "the fit of {control} gave no sign that it would help"
UNSUITED = "does not suit these data"

Result = TypeVar("Result")


class Engine:
    """One run of stacking. `budget` is in seconds, and may be infinite."""

    def __init__(
        self, task: Task, candidates: dict[str, Candidate], budget: float, n_jobs: int | None
    ) -> None:
        n_levels = task.groups.shape[1]
        wanted = f"one number for each of the {n_levels} levels of the task's groups"
        require(len(task.prior_rows) >= n_levels, "prior_rows", task.prior_rows, wanted)
        self.task = task
        self.budget = budget
        self.started = time.monotonic()
        self.candidates = dict(candidates)
        first = next(iter(candidates))
        self.candidates[first] = replace(candidates[first], required=True, draft=None, trial=None)
        # Processes that train networks together must make the same choices, in the same order.
        together = any(candidate.trains_network for candidate in candidates.values())
        self.processes = ProcessGroup.join() if together else ProcessGroup()
        self.n_jobs = n_jobs if self.processes.size == 1 else 1
        #: Each candidate as fitted on its first fold. None if there are no folds.
        self.validated: dict[str, Imputer] = {}
        self.fills: dict[str, np.ndarray] = {}
        self.skipped: dict[str, str] = {}

    def run(self, progress: bool) -> ValidatedStack:
        """Validate, weight and refit the candidates, and model the errors of their blend."""
        with progress_bar(len(self.candidates) + 1, progress) as self._show:
            self._validate_all()
            solver = self._solver()
            weights = self.processes.broadcast(solver.pruned_weights())
            shares = dict(zip(solver.names, solver.shares(weights).tolist(), strict=True))
            models = self._refit(dict(zip(solver.names, weights.T, strict=True)), shares)

        fills = solver.cross_fitted()
        validated = {name: self.validated[name] for name in solver.names}
        kept_weights = np.zeros_like(weights)
        is_kept = weights.any(axis=0)
        kept_weights[:, is_kept] = self._without_negligible(weights[:, is_kept])
        # A model that only some folds have would make new gaps disagree more than held-out cells.
        is_compared = np.array([self._n_folds(name) == self.task.n_folds for name in solver.names])
        cell_weights = kept_weights[self.task.held_out.group] * solver.is_filled
        disagreement = disagreement_of(solver.fills, cell_weights * is_compared)
        view = self.task.view(fills)
        stack = ValidatedStack(
            view=view,
            models=models,
            model_weights=kept_weights[:, is_kept],
            errors=self.task.error_model(view, fills, disagreement),
            is_compared=is_compared[is_kept],
            report=build_report(solver, fills, self.candidates, validated, shares, self.skipped),
            validated=validated,
            weights=weights,
            candidate_fills=solver.fills,
            fills=fills,
        )
        return replace(stack, report=under_shift(stack, self.task)) if self.task.shift else stack

    def validated_fills(self, progress: bool) -> np.ndarray:
        """The blend's fills of the held-out cells, as `run` gives them, with no refit."""
        with progress_bar(len(self.candidates), progress) as self._show:
            self._validate_all()
        return self._solver().cross_fitted()

    def _validate_all(self) -> None:
        screened = [name for name, candidate in self.candidates.items() if candidate.screened]
        raced = [name for name, candidate in self.candidates.items() if candidate.trial is not None]
        self._validate([name for name in self.candidates if name not in screened + raced])
        self._validate(self._race(raced))
        if not self.validated:
            raise MCRError("None of the candidates suits these data. Choose others.")
        self._validate(self._promoted_drafts())
        self._validate([name for name in screened if self._passes_screen(name)])

    def _race(self, names: list[str]) -> list[str]:
        """Those of the candidates whose trials promise to improve the blend so far."""
        cells = self.task.held_out
        in_fold = cells.fold == 0
        if not (names and self.validated and in_fold.any()) or self._spent() > LAST_START:
            return names
        self._show(len(self.validated), f"Trying {listed(names)}")
        jobs = [partial(_trial_fills, self.task, name, self.candidates[name]) for name in names]
        blend_fills = self._solver().cross_fitted()[in_fold]
        for name, fills in zip(names, self._map(jobs), strict=True):
            if fills is None:
                self.skipped[name] = UNSUITED
            elif promise(cells.take(in_fold), blend_fills, fills) < MIN_PROMISE:
                self.skipped[name] = LOST_RACE
        return [name for name in names if self.processes.broadcast(name not in self.skipped)]

    def _validate(self, names: list[str]) -> None:
        """Fit candidates on the folds, and record their fills of the held-out cells."""
        fitted: dict[str, list[Imputer]] = {}
        if math.isinf(self.budget):
            fitted = self._fit_on_folds(names)
        else:  # One at a time, so that the clock is read before each.
            for name in names:
                if self.candidates[name].required or self._spent() <= LAST_START:
                    fitted |= self._fit_on_folds([name])
                elif name not in self.validated:  # It is, if its draft was.
                    self.skipped[name] = OUT_OF_TIME
        for name, models in list(fitted.items()):
            if any(model is None for model in models):
                self.skipped[name] = UNSUITED
                del fitted[name]
            else:
                self.validated[name] = models[0] if models else None  # type: ignore[assignment]
        self._fill_held_out(fitted)

    def _fit_on_folds(self, names: list[str]) -> dict[str, list[Imputer]]:
        places = [(name, fold) for name in names for fold in range(self._n_folds(name))]
        jobs = [
            partial(_fit_or_explain, self.task, name, self._as_validated(name), fold)
            for name, fold in places
        ]
        models = iter(self._map(jobs))
        fitted: dict[str, list[Imputer]] = {name: [] for name in names}
        for name, _ in places:
            self._show(list(self.candidates).index(name), f"Validating {name}")
            fitted[name].append(next(models))
        next(models, None)  # lets joblib release its workers
        return fitted

    def _fill_held_out(self, fitted: dict[str, list[Imputer]]) -> None:
        cells = self.task.held_out
        for name in fitted:
            self.fills[name] = np.full(len(cells.truth), np.nan, cells.truth.dtype)
        names_by_fold = {}
        jobs = []
        for fold in np.unique(cells.fold).tolist():
            names = [name for name, models in fitted.items() if fold < len(models)]
            if names:
                names_by_fold[fold] = names
                jobs.append(partial(self.task.predict, [fitted[n][fold] for n in names], fold))
        for (fold, names), fills in zip(names_by_fold.items(), self._map(jobs), strict=True):
            for name, candidate_fills in zip(names, fills.T, strict=True):
                self.fills[name][cells.fold == fold] = candidate_fills

    def _refit(
        self, weights: dict[str, np.ndarray], shares: dict[str, float]
    ) -> dict[str, Imputer]:
        """On all the data where that is worth its time; otherwise a fold's model is kept."""
        self._show(len(self.candidates), "Fitting on all the data")
        in_time = self._spent() < LAST_REFIT
        models = {name: self.validated[name] for name in weights if weights[name].any()}
        jobs = {}
        for name, model in models.items():
            candidate = self.candidates[name]
            is_slow = candidate.costly or candidate.trial is not None
            pays = not is_slow or shares[name] >= MUCH_WEIGHT
            if model is None or (pays and (in_time or candidate.required)):
                jobs[name] = partial(self.task.refit, candidate, model, weights[name])
        return models | dict(zip(jobs, self._map(list(jobs.values())), strict=True))

    def _without_negligible(self, weights: np.ndarray) -> np.ndarray:
        # Half of an equal share is never negligible, so every group keeps some model.
        threshold = min(self.task.negligible_weight, 0.5 / weights.shape[1])
        weights = np.where(weights < threshold, 0, weights)
        return weights / weights.sum(axis=1, keepdims=True)

    def _as_validated(self, name: str) -> Candidate:
        """The candidate's draft the first time, if it has one."""
        candidate = self.candidates[name]
        if candidate.draft is None or name in self.validated:
            return candidate
        return replace(candidate, estimator=candidate.draft)

    def _promoted_drafts(self) -> list[str]:
        """The costly candidates whose drafts earned enough weight to be validated in full."""
        drafted = [
            name
            for name, candidate in self.candidates.items()
            if candidate.costly and candidate.draft is not None and name in self.validated
        ]
        if not drafted or self._spent() > LAST_START:
            return []
        shares = self._shares()
        return [name for name in drafted if shares[name] >= MUCH_WEIGHT]

    def _passes_screen(self, name: str) -> bool:
        """Ask a screened candidate whether it is worth trying. If not, record the reason."""
        candidate = self.candidates[name]
        control = candidate.control
        if control in self.validated:
            promising = candidate.may_improve_on(self.validated[control], self._shares()[control])
            if self.processes.broadcast(promising):
                return True
        self.skipped[name] = self.skipped.get(str(control), SCREENED_OUT.format(control=control))
        return False

    def _shares(self) -> dict[str, float]:
        """The mean weight of each candidate that has been validated so far."""
        solver = self._solver()
        shares = self.processes.broadcast(solver.shares(solver.weights()))
        return dict(zip(solver.names, shares.tolist(), strict=True))

    def _solver(self) -> WeightSolver:
        names = [name for name in self.candidates if name in self.fills]
        return WeightSolver(self.task, names, np.column_stack([self.fills[name] for name in names]))

    def _n_folds(self, name: str) -> int:
        candidate = self.candidates[name]
        if candidate.costly and not candidate.required:
            return min(self.task.n_folds, 1)
        return self.task.n_folds

    def _spent(self) -> float:
        """The share of the time budget that has passed."""
        return self.processes.broadcast((time.monotonic() - self.started) / self.budget)

    def _map(self, jobs: Sequence[Callable[[], Result]]) -> Iterable[Result]:
        if not jobs:
            return []
        if not self.task.picklable:
            threads = Parallel(self.n_jobs, require="sharedmem", return_as="generator")
            return threads(in_context(jobs))
        # Checkpoints, and the group of processes that train together, exist only in this process.
        return run_jobs(jobs, self.n_jobs, local=bool(ACTIVE.get()) or self.processes.size > 1)


def _trial_fills(task: Task, name: str, candidate: Candidate) -> np.ndarray | None:
    """Of the first fold's held-out cells. None if the candidate does not suit the data."""
    assert candidate.trial is not None
    model = _fit_or_explain(task, name, Candidate(candidate.trial), 0)
    return None if model is None else task.predict([model], 0)[:, 0]


def _fit_or_explain(task: Task, name: str, candidate: Candidate, fold: int) -> Imputer:
    try:
        return task.fit(candidate, fold)
    except (MCRError, OSError):
        raise
    except Exception as error:
        raise MCRError(
            f"The candidate {name} failed ({type(error).__name__}: {error}). Name the "
            "candidates to use (candidates=, or --candidate), and leave it out."
        ) from error
