"""The part of a domain that is saved with a stack: how it sees data that have gaps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from mcr_core.stacking.error_model import ErrorModel
from mcr_core.stacking.residuals import GapDescription

#: A piece of a domain's data with its gaps, such as some rows, a stretch of time or some images.
Data = TypeVar("Data")


@dataclass(frozen=True)
class Filled(Generic[Data]):
    """What `Stack.fill` gives: one entry for each gap of the data, in the view's order.

    Attributes
    ----------
    data : object
    values : array of shape (gaps,)
        The best guesses.
    disagreement : array of shape (gaps,)
        The weighted standard deviation of the models' guesses.
    unadjusted : array of shape (gaps,), optional
        Their weighted mean, before `View.adjusted` made the best guesses of it.
    """

    data: Data
    values: np.ndarray
    disagreement: np.ndarray
    unadjusted: np.ndarray | None = None

    @property
    def blended(self) -> np.ndarray:
        """The `unadjusted` values if they were kept, and else the best guesses."""
        return self.values if self.unadjusted is None else self.unadjusted


class Sampler(Protocol):
    """It draws values for gaps, with the dependence between them that its domain knows."""

    def draw(self, filled: Filled, seeds: Sequence[int], rng: np.random.Generator) -> np.ndarray:
        """An array of shape (draws, gaps), with one draw for each seed.

        A seed fixes what all parts of the data share in that draw, such as the uncertainty of a
        model's coefficients. All other noise comes from `rng`.
        """


class View(Generic[Data]):
    """Where a domain's gaps are, what a model guesses there, and what describes each gap.

    A view holds no weight and no quantile. To be saved, a subclass must be a `stored` dataclass.
    As it stands, it takes an array in which NaN marks a gap.
    """

    def groups(self, data: Data) -> np.ndarray | int:
        """Each gap's row of `Task.groups`, whose weights it takes. One number may serve all."""
        return 0

    def guesses(self, models: list[Any], data: Data, wanted: np.ndarray) -> np.ndarray:
        """Each model's guess at each gap, as (gaps, models).

        `wanted` broadcasts to that shape. Where it is False the guess has no weight, and may be
        anything.
        """
        gaps = np.isnan(np.asarray(data))
        return np.column_stack([model.transform(data)[gaps] for model in models])

    def adjusted(self, data: Data, blended: np.ndarray) -> np.ndarray:
        """The best guesses, given the weighted means of the models' guesses."""
        return blended

    def describe(self, filled: Filled[Data]) -> GapDescription:
        """What the size of each gap's error may depend on."""
        return GapDescription(features=filled.values[:, None])

    def corrected(self, filled: Filled[Data], level: float, limits: np.ndarray) -> np.ndarray:
        """Each gap's quantile at `level`, given the `limits` that the model of errors has for it.

        This is the place for what that model cannot know, such as that rain is mostly 0.
        """
        return limits

    def corrected_errors(self, filled: Filled[Data], errors: np.ndarray) -> np.ndarray:
        """As `corrected`, for the RMSE of each gap. NaN is for one that nothing could test."""
        return errors

    def sampler(self, errors: ErrorModel, fill: Callable[[Data], Filled[Data]]) -> Sampler:
        """It is made once, for the first draws. This one draws each gap's error on its own.

        `fill` is the stack's, for a sampler that is tuned to the fills of some data.
        """
        return IndependentSampler(self, errors)

    def direct_sampler(self) -> Sampler | None:
        """In place of `sampler`, one that needs no held-out errors, such as a hot deck."""
        return None


@dataclass(frozen=True)
class IndependentSampler:
    """Each gap gets a held-out error, resized to the spread that is expected there."""

    view: View
    errors: ErrorModel

    def draw(self, filled: Filled, seeds: Sequence[int], rng: np.random.Generator) -> np.ndarray:
        description = self.view.describe(filled)
        levels = rng.random((len(seeds), len(description)))
        draws = np.tile(filled.values, (len(seeds), 1))
        draws[:, description.places] += self.errors.at_levels(description, levels)
        return draws
