"""The fitted model of every domain: weighted imputers, and the model of their errors."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Generic

import numpy as np

from mcr_core.errors import MCRError, require
from mcr_core.interfaces.imputer import Imputer
from mcr_core.stacking.error_model import ErrorModel, TabulatedErrorModel
from mcr_core.stacking.report import Report
from mcr_core.stacking.view import Data, Filled, Sampler, View
from mcr_core.storage.state import stored

NO_ERROR_MODEL = (
    "This model has no held-out errors to learn from, so it gives no intervals or draws. Refit it, "
    "with more complete data if there were few."
)
NO_ROWS = (
    "{purpose} need rows of the data, and this model holds none. Fit one that keeps them: leave "
    "out --no-rows, or keep_rows=False."
)


@stored("stack")
@dataclass(frozen=True)
class Stack(Generic[Data]):
    """It fills, bounds and draws the gaps of one piece of data at a time.

    A domain cuts its data into pieces that fit in memory, and writes the results back.

    Parameters
    ----------
    view : View
    models : dict
        The fitted imputers that earned a weight, by name.
    model_weights : array of shape (groups, models)
        Each row sums to 1.
    errors : ErrorModel or None
        None if no value could be held out.
    is_compared : array of bool, of shape (models,), optional
        The models that count in the disagreement. By default all do.
    """

    view: View[Data]
    models: dict[str, Imputer]
    model_weights: np.ndarray
    errors: ErrorModel | TabulatedErrorModel | None
    is_compared: np.ndarray | bool = field(default=True, kw_only=True)

    def fill(self, data: Data) -> Filled[Data]:
        """A best guess at each gap. The other methods start from this."""
        weights = self.model_weights[self.view.groups(data)]
        guesses = self.view.guesses(list(self.models.values()), data, weights > 0)
        blended, disagreement = weighted_moments(guesses, weights)
        if not np.all(self.is_compared):
            disagreement = disagreement_of(guesses, weights * self.is_compared)
        return Filled(data, self.view.adjusted(data, blended), disagreement, blended)

    def limits(self, filled: Filled[Data], coverage: float) -> np.ndarray:
        """Each gap's lower and upper conformal limit, as (2, gaps)."""
        require(0 < coverage < 1, "coverage", coverage, "between 0 and 1, such as 0.9")
        if self.errors is None:
            raise MCRError(NO_ERROR_MODEL)
        description = self.view.describe(filled)
        half_widths = np.zeros(len(filled.values))
        half_widths[description.places] = self.errors.half_widths(description, coverage)
        lower = self.view.corrected(filled, (1 - coverage) / 2, filled.values - half_widths)
        upper = self.view.corrected(filled, (1 + coverage) / 2, filled.values + half_widths)
        return np.array([lower, upper])

    def mean_squares(self, filled: Filled[Data]) -> np.ndarray:
        """The squared error to expect in each gap."""
        if self.errors is None:
            raise MCRError(NO_ERROR_MODEL)
        description = self.view.describe(filled)
        squares = np.zeros(len(filled.values))
        squares[description.places] = self.errors.mean_squares(description)
        return squares

    def root_mean_squares(self, filled: Filled[Data]) -> np.ndarray:
        """The error to state for each gap: the root of `mean_squares`, as the view corrects it."""
        if self.errors is None:
            return np.full(len(filled.values), np.nan)
        return self.view.corrected_errors(filled, np.sqrt(self.mean_squares(filled)))

    def unreached(self, filled: Filled[Data]) -> np.ndarray:
        """True at each gap that is more remote than any test was. Its error is a lower limit."""
        is_unreached = np.zeros(len(filled.values), bool)
        if self.errors is not None:
            description = self.view.describe(filled)
            is_unreached[description.places] = self.errors.unreached(description)
        return is_unreached

    def draws(
        self, filled: Filled[Data], seeds: Sequence[int], rng: np.random.Generator
    ) -> np.ndarray:
        """One draw of the gaps for each seed, as (draws, gaps). See `Sampler.draw`."""
        return self.sampler.draw(filled, seeds, rng)

    @cached_property
    def sampler(self) -> Sampler:
        direct = self.view.direct_sampler()
        if direct is not None:
            return direct
        if self.errors is None:
            raise MCRError(NO_ERROR_MODEL)
        if not isinstance(self.errors, ErrorModel):
            raise MCRError(NO_ROWS.format(purpose="Draws"))
        return self.view.sampler(self.errors, self.fill)


@dataclass(frozen=True)
class ValidatedStack(Stack[Data]):
    """What `StackingImputer.stack` returns: a stack, with what its validation found.

    Attributes
    ----------
    report : Report
    validated : dict
        Each candidate that was tried, as fitted on a fold.
    weights : array of shape (groups, validated candidates)
    candidate_fills : array of shape (held-out cells, validated candidates)
        NaN where a candidate was not tried.
    fills : array of shape (held-out cells,)
        The blend's, each with weights that were chosen without its unit.
    """

    report: Report
    validated: dict[str, Imputer]
    weights: np.ndarray
    candidate_fills: np.ndarray
    fills: np.ndarray

    def kept(self) -> Stack[Data]:
        """The stack alone, to keep and to save."""
        parts = self.view, self.models, self.model_weights, self.errors
        return Stack(*parts, is_compared=self.is_compared)


def disagreement_of(guesses: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted standard deviation of each gap's guesses, for weights with any sum."""
    totals = weights.sum(axis=-1, keepdims=True)
    return weighted_moments(guesses, weights / totals.clip(1e-12))[1]


def weighted_moments(guesses: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weighted mean and standard deviation of each gap's guesses (gaps, models)."""
    if guesses.shape[1] == 1:
        return guesses[:, 0], np.zeros(len(guesses), guesses.dtype)
    guesses = np.where(weights > 0, guesses, 0)
    mean = (weights * guesses).sum(axis=1)
    deviations = np.where(weights > 0, guesses - mean[:, None], 0)
    with np.errstate(over="ignore"):
        return mean, np.sqrt((weights * deviations**2).sum(axis=1))
