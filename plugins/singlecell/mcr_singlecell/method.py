"""What the two methods, "auto" and "multivi", have in common."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from mcr_core import Imputer, Report, generator
from mcr_singlecell.data.assays import AlignedCounts
from mcr_singlecell.data.cells import MatchedCells


@dataclass(frozen=True)
class EncodedCells:
    """Some cells by some features of the target: the piece of data that a stack fills.

    Every one of its values is a gap, and they are in order cell by cell.
    """

    codes: np.ndarray  #: (cells, codes), from `CellMethod.encode`
    columns: np.ndarray  #: the features, among the model's
    is_empty: np.ndarray  #: whether each cell has no count in any source
    #: (cells, columns): guesses from the rest of a cell's panel, or NaN where it gives none.
    panel_guesses: np.ndarray | None = None
    #: (cells, neighbours): the held-out cells most like each. Limits and draws need them.
    neighbours: np.ndarray | None = None
    remoteness: np.ndarray | None = None  #: as in `Encoding`
    #: For each cell, from 0 to 1: how plainly it is from another study than the paired cells.
    study_shares: np.ndarray | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.codes), len(self.columns)


class Encoding(NamedTuple):
    """What a method makes of some cells' sources. Each array has a row for each cell."""

    embedding: np.ndarray
    codes: np.ndarray
    #: (cells, signs), as `GapDescription.remoteness`. None for a model that kept no such signs.
    remoteness: np.ndarray | None
    probabilities: np.ndarray | None = None  #: of the labels that a reference gives

    def take(self, rows: slice) -> "Encoding":
        return Encoding._make(None if values is None else values[rows] for values in self)


class HeldOutValues(NamedTuple):
    """The target of paired cells that a method did not learn from, in random order.

    `truth` and `fills` have the shape (cells, features), and are on the scored scale.
    """

    truth: np.ndarray
    fills: np.ndarray
    remoteness: np.ndarray  #: (cells, signs), from the cells that each was filled from
    far: np.ndarray  #: whether each was in a far fold, and not held out at random


def max_held_out(n_features: int, *, max_values: int = 10_000_000, min_cells: int = 100) -> int:
    """How many held-out cells to fill, since their fills are dense."""
    return max(max_values // n_features, min_cells)


class CellMethod(Imputer):
    """An imputer of one modality from others, which works in two steps.

    `encode` turns each cell's sources into a few codes, and `transform` turns those into values of
    the target. So the sources are read once, and a large target can be made a part at a time.
    """

    example_shape = None
    domains = ()  # It takes no array, so it is no candidate of a blend.

    def __init_subclass__(cls) -> None:
        # scikit-learn must not turn the result of `transform` into a data frame.
        super().__init_subclass__(auto_wrap_output_keys=None)

    def fit(self, X: MatchedCells, y: None = None, *, random_state: int | None = 0) -> Self:
        self.fit_and_validate(X, generator(random_state))
        return self

    @abstractmethod
    def fit_and_validate(self, cells: MatchedCells, rng: np.random.Generator) -> HeldOutValues:
        """Fit, and return the values of some held-out cells with their fills."""

    @abstractmethod
    def encode(self, sources: Sequence[AlignedCounts | None], obs: pd.DataFrame) -> Encoding:
        """Of the cells in `obs`. A source that they lack is None."""

    @abstractmethod
    def transform(self, X: EncodedCells) -> np.ndarray:
        """(cells, columns), on the scored scale."""

    @property
    @abstractmethod
    def report(self) -> Report:
        """Its weights, and what measure consistency added. The errors are not those of features."""

    def metadata(self) -> dict[str, object]:
        """What to record in `uns`."""
        report = self.report
        metadata: dict[str, object] = {"blend_weights": report.weights}
        if report.network_gain:
            metadata["mcr_gain"] = dict(vars(report.network_gain))
        return metadata

    def with_new_batches(
        self, sources: Sequence[AlignedCounts | None], cells: MatchedCells
    ) -> Self:
        """A copy that encodes each block of these cells as it would encode all of them at once."""
        return self
