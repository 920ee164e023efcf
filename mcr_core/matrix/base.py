"""What `BlendImputer` asks of a task and of its view, whatever the kind of matrix."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Protocol

import numpy as np

from mcr_core.data.dataset import Dataset, MatrixInput, Splitter
from mcr_core.imputers.base import ArrayImputer, fill_matrix, fit_matrix
from mcr_core.interfaces.imputer import Imputer
from mcr_core.stacking.candidates import DEFAULT, Candidate, resolve
from mcr_core.stacking.reference import ReferenceRange
from mcr_core.stacking.report import Report
from mcr_core.stacking.stack import Stack, ValidatedStack
from mcr_core.stacking.task import Task
from mcr_core.stacking.view import Sampler, View


@dataclass(frozen=True)
class BlendSettings:
    """The settings of a `BlendImputer`, as its task needs them.

    Attributes
    ----------
    candidates, domain, cv, keep_rows, progress
        As they were given.
    builtin : dict
        The task's `also_tries`, by name.
    networks : dict of Candidate
        The network without its penalty and with it; empty if there is none.
    screen_network : bool
    seconds : float
        The time budget; infinite if there is none.
    names : list of str
        Of the columns.
    options : dict
        The `task_options`.
    """

    candidates: Sequence[str | Imputer]
    domain: str
    cv: Splitter | None
    keep_rows: bool
    progress: bool
    builtin: dict[str, Imputer]
    networks: dict[str, Candidate]
    screen_network: bool
    seconds: float
    names: list[str]
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def is_default(self) -> bool:
        """Whether the user has named no candidate. Only then is time saved at their cost."""
        return list(self.candidates) == [DEFAULT]

    def named_candidates(self) -> dict[str, Candidate]:
        """The `candidates`, looked up in the plugins."""
        return resolve(self.candidates, self.domain, self.builtin)


class ArrayTask(Task):
    """A task whose data are a matrix. Register it as a `task`, under the name of its domain.

    `BlendImputer` makes one with `from_matrix`, stacks its `candidates`, and keeps what `finish`
    returns. A subclass sets `held_out` and `training`, and writes `predict` and `view`.

    Attributes
    ----------
    also_tries : tuple of str
        Registered imputers to take as default candidates, though they do not declare the domain.
    data : Dataset
    settings : BlendSettings
    training : list of Dataset
        For each fold.
    seed : int
        One for all the candidates, so that a network with the penalty and without differ in that
        alone.
    sampler_seed : int
    """

    picklable = True
    also_tries: ClassVar[tuple[str, ...]] = ()
    training: Sequence[Dataset]
    seed: int
    sampler_seed: int

    def __init__(self, data: Dataset, settings: BlendSettings, rng: np.random.Generator) -> None:
        self.data = data
        self.settings = settings
        #: The candidates that the task leaves out, with the reason.
        self.skipped: dict[str, str] = {}

    @classmethod
    def prepare(
        cls, matrix: MatrixInput, imputer: ArrayImputer | None, rng: np.random.Generator
    ) -> Dataset:
        """The rows to learn from: for an imputer that is used alone, or with None for a blend."""
        Dataset.check_width(matrix.values.shape[1], wide=False)
        return Dataset.prepare(matrix.values, matrix.one_hot, matrix.groups, rng)

    @classmethod
    def from_matrix(
        cls, matrix: MatrixInput, settings: BlendSettings, rng: np.random.Generator
    ) -> "ArrayTask":
        """The task for the input of `BlendImputer.fit`."""
        return cls.from_dataset(cls.prepare(matrix, None, rng), settings, rng)

    @classmethod
    def from_dataset(
        cls, data: Dataset, settings: BlendSettings, rng: np.random.Generator
    ) -> "ArrayTask":
        """The task for prepared rows. A subclass may choose among several tasks here."""
        return cls(data, settings, rng)

    def candidates(self) -> dict[str, Candidate]:
        """Those to stack, in order."""
        return self.settings.named_candidates() | self.settings.networks

    def fit(self, candidate: Candidate, fold: int | None) -> Imputer | None:
        imputer = candidate.estimator
        optional = fold is not None and not candidate.required
        if optional and isinstance(imputer, ArrayImputer) and not imputer.suits(self.data):
            return None
        data = self.training_data(candidate, fold)
        return fit_matrix(imputer, data, self.seed, self.settings.progress)

    def training_data(self, candidate: Candidate, fold: int | None) -> Dataset:
        """What a candidate is fitted to."""
        return self.data if fold is None else self.training[fold]

    def finish(self, stack: ValidatedStack) -> tuple[Stack, Report]:
        """The model to keep, and its report."""
        # The engine took the root of a category's share of wrong guesses.
        report = stack.report
        is_level = self.data.is_level
        power = 1 + is_level
        cost = report.without_rows
        shift = report.shift
        report = replace(
            report,
            errors=report.errors**power,
            standard_errors=report.standard_errors * np.where(is_level, 2 * report.errors, 1),
            baseline_errors=report.baseline_errors**power,
            skipped=report.skipped | self.skipped,
            without_rows=cost and replace(cost, usual_errors=cost.usual_errors**power),
            shift=shift and replace(shift, usual_errors=shift.usual_errors**power),
        )
        return stack.kept(), report

    def reference_range(self, statistics: np.ndarray, names: list[str]) -> ReferenceRange:
        """What new rows are compared with."""
        return ReferenceRange.fit(statistics, names)


class ArraySampler(Sampler, Protocol):
    """The sampler of an `ArrayView`."""

    def held_out_draws(self, n_draws: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """As `BlendImputer.held_out_draws`."""


class ArrayView(View[np.ndarray]):
    """The view of a matrix, whose gaps are its NaNs, row by row."""

    def guesses(self, models: list[Imputer], data: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        gaps = np.isnan(data)
        row, _ = np.nonzero(gaps)
        wanted = np.broadcast_to(wanted, (len(row), len(models)))
        guesses = np.zeros(wanted.shape)
        for index, model in enumerate(models):
            # A model is run only on the rows in which it has some weight.
            needed = np.bincount(row[wanted[:, index]], minlength=len(data)) > 0
            if needed.any():
                guesses[needed[row], index] = fill_matrix(model, data[needed])[gaps[needed]]
        return guesses

    @abstractmethod
    def held_out(self) -> tuple[np.ndarray, np.ndarray]:
        """As `BlendImputer.held_out`."""


def with_gaps_set(values: np.ndarray, entries: np.ndarray) -> np.ndarray:
    """A copy of a matrix with entries (gaps,) in its gaps, or a copy for each row of entries."""
    copies = np.broadcast_to(values, (*entries.shape[:-1], *values.shape)).copy()
    copies[..., np.isnan(values)] = entries
    return copies


def probabilities(guesses: np.ndarray) -> np.ndarray:
    """Make guesses at a category's one-hot columns into a distribution."""
    clipped = guesses.clip(1e-6, None)
    return clipped / clipped.sum(axis=1, keepdims=True)
