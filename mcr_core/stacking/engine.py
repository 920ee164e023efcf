"""Cross-validate the candidates, weight them, and refit those that earned a weight."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from joblib import Parallel

from mcr_core.errors import MCRError
from mcr_core.runtime.distributed import ProcessGroup
from mcr_core.runtime.parallel import in_context, run_jobs
from mcr_core.runtime.progress import progress_bar
from mcr_core.stacking.candidates import Candidate
from mcr_core.stacking.report import OUT_OF_TIME, Report, measure
from mcr_core.stacking.task import Task
from mcr_core.stacking.weights import Stacker
from mcr_core.training.checkpoints import ACTIVE

LAST_START, LAST_REFIT = 0.6, 0.9  # shares of the time budget
MUCH_WEIGHT = 0.15  # with less, a costly candidate stops at its draft, and is not refitted
# MCR helps a network that overfits, and that matters only if the blend uses the network.
SCREEN_SHARE, OVERFITTING = 0.25, 1.5
SCREENED_OUT = (
    "it helps only where unpaired rows outnumber the pairs, or where the blend leans on a network "
    "that overfits; a weight forces it"
)


@dataclass(frozen=True)
class Stack:
    """What `StackingImputer.stack` returns."""

    validated: dict[str, Any]  #: each candidate that was tried, as fitted on a fold
    models: dict[str, Any]  #: those that earned a weight, to keep
    weights: np.ndarray  #: (groups, validated candidates)
    candidate_fills: np.ndarray  #: (held-out cells, validated candidates); NaN where not tried
    fills: np.ndarray  #: the blend's, in the held-out cells, with cross-fitted weights
    report: Report

    @property
    def model_weights(self) -> np.ndarray:
        """(groups, models)"""
        return self.weights[:, [name in self.models for name in self.validated]]


class Engine:
    def __init__(
        self, task: Task, candidates: dict[str, Candidate], budget: float, n_jobs: int | None
    ) -> None:
        self.task, self.budget, self.started = task, budget, time.monotonic()
        self.candidates = {
            name: each if index else replace(each, required=True, draft=None)
            for index, (name, each) in enumerate(candidates.items())
        }
        # Processes that train networks together must make the same choices, in the same order.
        networks = any(hasattr(each.estimator, "weight") for each in candidates.values())
        self.processes = ProcessGroup.join() if networks else ProcessGroup()
        self.n_jobs = n_jobs if self.processes.size == 1 else 1
        self.validated: dict[str, Any] = {}
        self.fills: dict[str, np.ndarray] = {}
        self.skipped: dict[str, str] = {}

    def run(self, progress: bool) -> Stack:
        with progress_bar(len(self.candidates) + 1, progress) as self._show:
            self._validate_all()
            names, stacker = self._stacker()
            weights = self.processes.broadcast(stacker.pruned_weights())
            shares = dict(zip(names, stacker.shares(weights).tolist(), strict=True))
            earned = {n: own for n, own in zip(names, weights.T, strict=True) if own.any()}
            models = self._refit(earned, shares)
        validated = {name: self.validated[name] for name in names}
        fills = stacker.cross_fitted(np.ones(len(names), bool))
        report = Report(
            **measure(stacker, names, fills),
            weights=shares,
            skipped=self.skipped,
            histories={n: m.history_ for n, m in validated.items() if hasattr(m, "history_")},
        )
        return Stack(validated, models, weights, stacker.fills, fills, report)

    def validated_fills(self, progress: bool) -> np.ndarray:
        """The blend's fills of the held-out cells, as `run` gives them, with no refit."""
        with progress_bar(len(self.candidates), progress) as self._show:
            self._validate_all()
        names, stacker = self._stacker()
        return stacker.cross_fitted(np.ones(len(names), bool))

    def _validate_all(self) -> None:
        screened = [name for name, each in self.candidates.items() if each.screened]
        self._validate([name for name in self.candidates if name not in screened])
        if not self.validated:
            raise MCRError("None of the candidates suits these data. Choose others.")
        self._validate(self._promoted())
        if screened and self._penalty_may_pay():
            self._validate(screened)
        elif screened:
            reason = self.skipped.get(Candidate.NETWORK, SCREENED_OUT)
            self.skipped |= dict.fromkeys(screened, reason)

    def _validate(self, names: list[str]) -> None:
        """Fit candidates on the folds, and record their fills of the held-out cells."""
        fitted: dict[str, list[Any]] = {}
        # With a budget, the clock is read before each candidate.
        for batch in [names] if names and math.isinf(self.budget) else [[name] for name in names]:
            if not self.candidates[batch[0]].required and self._spent() > LAST_START:
                if batch[0] not in self.validated:  # as its draft
                    self.skipped[batch[0]] = OUT_OF_TIME
                continue
            fitted |= {name: [] for name in batch}
            jobs = [(name, fold) for name in batch for fold in range(self._n_folds(name))]
            calls = [partial(_named, n, self.task.fit, self._on_folds(n), f) for n, f in jobs]
            for (name, _), model in zip(self._shown(jobs), self._map(calls), strict=True):
                fitted[name].append(model)
        for name in [name for name, own in fitted.items() if any(model is None for model in own)]:
            self.skipped[name] = "does not suit these data"
            del fitted[name]
        self.validated |= {name: own[-1] if own else None for name, own in fitted.items()}
        self._predict(fitted)

    def _predict(self, fitted: dict[str, list[Any]]) -> None:
        cells = self.task.held_out
        self.fills |= {
            name: np.full(len(cells.truth), np.nan, cells.truth.dtype) for name in fitted
        }
        folds = {
            fold: models
            for fold in np.unique(cells.fold).tolist()
            if (models := {name: own[fold] for name, own in fitted.items() if fold < len(own)})
        }
        jobs = [partial(self.task.predict, [*own.values()], fold) for fold, own in folds.items()]
        for (fold, models), fills in zip(folds.items(), self._map(jobs), strict=True):
            for name, own in zip(models, fills.T, strict=True):
                self.fills[name][cells.fold == fold] = own

    def _refit(self, earned: dict[str, np.ndarray], shares: dict[str, float]) -> dict[str, Any]:
        """On all the data where that is worth its time; otherwise a fold's model is kept."""
        self._show(len(self.candidates), "Fitting on all the data")
        models, jobs, in_time = {}, {}, self._spent() < LAST_REFIT
        for name, weights in earned.items():
            candidate, models[name] = self.candidates[name], self.validated[name]
            pays = not candidate.costly or shares[name] >= MUCH_WEIGHT
            if models[name] is None or (pays and (in_time or candidate.required)):
                jobs[name] = partial(self.task.refit, candidate, models[name], weights)
        return models | dict(zip(jobs, self._map(list(jobs.values())), strict=True))

    def _on_folds(self, name: str) -> Candidate:
        candidate = self.candidates[name]
        if candidate.draft is None or name in self.validated:
            return candidate
        return replace(candidate, estimator=candidate.draft)

    def _promoted(self) -> list[str]:
        """The costly candidates whose drafts earned enough weight to be validated in full."""
        drafted = [
            name
            for name, each in self.candidates.items()
            if each.costly and each.draft is not None and name in self.validated
        ]
        if not drafted or self._spent() > LAST_START:
            return []
        shares = self._shares()
        return [name for name in drafted if shares[name] >= MUCH_WEIGHT]

    def _shown(self, jobs: list[tuple[str, int]]) -> Iterator[tuple[str, int]]:
        for name, fold in jobs:
            self._show(list(self.candidates).index(name), f"Validating {name}")
            yield name, fold

    def _penalty_may_pay(self) -> bool:
        history = getattr(self.validated.get(Candidate.NETWORK), "history_", None)
        overfits = history and history[-1].get("validation", 0) >= OVERFITTING * history[-1]["loss"]
        return (
            self.processes.broadcast(bool(overfits))
            and self._shares()[Candidate.NETWORK] >= SCREEN_SHARE
        )

    def _shares(self) -> dict[str, float]:
        """Of the candidates that have been validated so far."""
        names, stacker = self._stacker()
        shares = stacker.shares(stacker.weights(np.ones(len(names), bool)))
        return dict(zip(names, self.processes.broadcast(shares).tolist(), strict=True))

    def _stacker(self) -> tuple[list[str], Stacker]:
        names = [name for name in self.candidates if name in self.fills]
        return names, Stacker(self.task, np.column_stack([self.fills[name] for name in names]))

    def _n_folds(self, name: str) -> int:
        once = self.candidates[name].costly and not self.candidates[name].required
        return min(self.task.n_folds, 1) if once else self.task.n_folds

    def _spent(self) -> float:
        return self.processes.broadcast((time.monotonic() - self.started) / self.budget)

    def _map(self, jobs: Sequence[Callable[[], Any]]) -> Iterable[Any]:
        if not self.task.picklable:
            threads = Parallel(self.n_jobs, require="sharedmem", return_as="generator")
            return threads(in_context(jobs))
        # Checkpoints, and the group of processes that train together, exist only in this process.
        return run_jobs(jobs, self.n_jobs, local=bool(ACTIVE.get()) or self.processes.size > 1)


def _named(name: str, fit: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return fit(*arguments)
    except (MCRError, OSError):
        raise
    except Exception as error:
        raise MCRError(
            f"The candidate {name} failed ({type(error).__name__}: {error}). Name the "
            "candidates to use (candidates=, or --candidate), and leave it out."
        ) from error
