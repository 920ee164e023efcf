"""scikit-learn's contract for imputers of plain matrices, so that each need only learn and fill."""

import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from mcr_core.data.dataset import Dataset
from mcr_core.data.rest import Rest, enlarged, left_out
from mcr_core.data.shift import shifted_blocks
from mcr_core.errors import MCRError, MCRWarning, listed
from mcr_core.interfaces.imputer import Imputer
from mcr_core.registry.lookup import create
from mcr_core.runtime.progress import progress_bar
from mcr_core.runtime.randomness import generator
from mcr_core.runtime.threads import threads_for

CHUNK_ROWS, CHUNK_CELLS = 10_000, 4_000_000


class ArrayImputer(Imputer):
    """An imputer for a matrix in which NaN marks a gap. Write `learn` and `fill`.

    Attributes
    ----------
    scalable : bool
        If True, `learn` may be given millions of rows, and keeps to the data's `effort`.
        Otherwise it gets a sample of at most 50,000.

    Examples
    --------
    >>> class Median(ArrayImputer):
    ...     def learn(self, data, rng):
    ...         self.medians_ = np.nanmedian(data.values, axis=0)
    ...
    ...     def fill(self, values):
    ...         return np.broadcast_to(self.medians_, values.shape)
    >>> Median().fit_transform([[1.0], [2.0], [6.0], [np.nan]])[-1].tolist()
    [2.0]
    """

    scalable: ClassVar[bool] = False

    @abstractmethod
    def learn(self, data: Dataset, rng: np.random.Generator) -> None:
        """Fit to checked data, taking all randomness from `rng`."""

    @abstractmethod
    def fill(self, values: np.ndarray) -> np.ndarray:
        """A guess at every gap. A row's fills must not depend on the other rows."""

    def suits(self, data: Dataset) -> bool:
        """Whether the blend should spend time on this candidate."""
        return True

    def draft(self, data: Dataset) -> Self | None:
        """A quicker copy that is good enough to tell what weight the blend should give it."""
        return None

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        groups: Any = None,
        one_hot: Sequence[Sequence[int]] = (),
        names: Sequence[str] | None = None,
        rest: Rest | None = None,
    ) -> Self:
        """Learn from the known values of X.

        Parameters
        ----------
        X : array-like of shape (rows, columns)
        y : ignored
        groups : array-like of shape (rows,), optional
            Rows with the same label are held out together.
        one_hot : list of lists of int
            The 0/1 columns of each category, which is then filled with probabilities.
        names : list of str, optional
            What warnings call the columns.
        rest : callable, optional
            If X is a sample, the table's other rows. Given a function of one part's values and
            their `Census.ranks`, it gives the result for each part, as `map_parts` does.
        """
        values = self._checked(X, reset=True)
        Dataset.check_width(values.shape[1], wide := self._takes_as_wide(values, one_hot))
        if groups is not None and len(groups) != len(values):
            raise MCRError(
                f"groups has {len(groups)} labels for {len(values)} rows: give one each."
            )
        empty = np.flatnonzero(np.isnan(values).all(axis=0))
        if len(empty) == values.shape[1]:
            raise MCRError("Every value is missing, so there is nothing to learn from.")
        if len(empty):
            message = f"No value to learn from, so kept empty: {self._named(empty, names)}."
            warnings.warn(message, MCRWarning, stacklevel=2)
        rng = generator(getattr(self, "random_state", 0))
        labels = None if groups is None else np.asarray(groups)
        with threads_for(values.size):
            data = Dataset.prepare(values, one_hot, labels, rng, wide)
            names = self._names(range(values.shape[1]), names)
            self._learn_table(data, left_out(values, data, rest), rng, names)
            shifted = [] if wide else shifted_blocks(data.scaled, data.gaps, rng)
        # The rows below a detection limit differ by nature, and their model allows for it.
        censored = getattr(self, "is_censored_", np.zeros(values.shape[1], bool))
        shifted = [block for block in shifted if not censored[block].all()]
        self.shifted_ = self._named(np.concatenate(shifted), names) if shifted else ""
        if shifted:
            self._warn_of_shift("these fills may be worse than held-out errors suggest")
        return self

    def transform(self, X: Any) -> np.ndarray:
        """A copy of X with its gaps filled."""
        return self._complete(self._fitted_input(X), lambda chunk: self.fill(chunk)[None], 1)[0]

    def _takes_as_wide(self, values: np.ndarray, one_hot: Sequence[Sequence[int]]) -> bool:
        return "wide" in self.domains and Dataset.is_wide(values, one_hot)

    def _learn_table(
        self, data: Dataset, rest: Rest | None, rng: np.random.Generator, names: list[str]
    ) -> None:
        self.learn((rest and self.scalable and enlarged(data, rest)) or data, rng)

    def _complete(
        self, values: np.ndarray, guess: Callable[[np.ndarray], np.ndarray], count: int
    ) -> list[np.ndarray]:
        """Copies of the values, with gaps from `guess`, which gives `count` versions of rows."""
        copies = [values.copy() for _ in range(count)]
        incomplete = np.flatnonzero(np.isnan(values).any(axis=1))
        size = int(np.clip(CHUNK_CELLS // (values.shape[1] * count), 50, CHUNK_ROWS))
        shown = getattr(self, "progress", False)
        with threads_for(values.size), progress_bar(len(incomplete), shown) as show:
            for start in range(0, len(incomplete), size):
                show(start, "Filling")
                rows = incomplete[start : start + size]
                chunk = values[rows]
                for copy, version in zip(copies, guess(chunk.astype(float)), strict=True):
                    copy[rows] = np.where(np.isnan(chunk), version, chunk)
        return copies

    def _warn_of_shift(self, consequence: str) -> None:
        warnings.warn(
            f"The rows that lack {self.shifted_} differ from the rows with values there "
            f"(permutation test), so {consequence}.",
            MCRWarning,
            stacklevel=3,
        )

    def _fitted_input(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self._checked(X, reset=False)

    def _checked(self, X: Any, reset: bool) -> np.ndarray:
        kept_types = np.float64 if reset else [np.float64, np.float32]
        values = validate_data(
            self,
            np.ma.filled(X.astype(float), np.nan) if np.ma.isMaskedArray(X) else X,
            reset=reset,
            dtype=kept_types,
            ensure_all_finite=False,
            ensure_min_samples=int(reset),
        )
        for row, column in np.argwhere(np.isinf(values))[:1]:
            raise MCRError(
                f"There is an infinite value (inf) in row {row} of {self._named([column])}. "
                "Replace it with a number, or with NaN to have it filled."
            )
        return values

    def _named(self, columns: Iterable[int], names: Sequence[str] | None = None) -> str:
        return listed(dict.fromkeys(self._names(columns, names)))

    def _names(self, columns: Iterable[int], names: Sequence[str] | None) -> list[str]:
        names = getattr(self, "feature_names_in_", None) if names is None else names
        return [f"column {column}" if names is None else names[column] for column in columns]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def fit_matrix(candidate: Any, data: Dataset, seed: int, progress: bool = False) -> Any:
    """A copy of any imputer, ours or scikit-learn's, fitted to a dataset. For a `Task`.

    Parameters
    ----------
    candidate : imputer
    data : Dataset
    seed : int
        Replaces the imputer's own `random_state`.
    progress : bool

    Examples
    --------
    >>> data = Dataset.prepare(np.array([[1.0], [3.0]]), (), None, np.random.default_rng(0))
    >>> model = fit_matrix(create("imputer", "constant"), data, seed=0)
    >>> fill_matrix(model, np.array([[np.nan]])).tolist()
    [[2.0]]
    """
    shared, settings = {"progress": progress, "random_state": seed}, candidate.get_params()
    imputer = create("imputer", candidate, **{k: v for k, v in shared.items() if k in settings})
    with threads_for(data.untrimmed.size):
        if isinstance(imputer, ArrayImputer):
            imputer.learn(data, np.random.default_rng(seed))
        else:
            # scikit-learn's imputers would drop an empty column.
            imputer.fit(np.where(np.isnan(data.scaler.centre), 0, data.values))
    return imputer


def fill_matrix(imputer: Any, values: np.ndarray) -> np.ndarray:
    """The guesses of an imputer from `fit_matrix`. Cells that are no gaps may hold anything."""
    fill = imputer.fill if isinstance(imputer, ArrayImputer) else imputer.transform
    with threads_for(values.size):
        return np.asarray(fill(values.copy()))
