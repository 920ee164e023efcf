"""scikit-learn's contract for imputers of plain matrices, so that each need only learn and fill."""

import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from mcr_core.data.dataset import Dataset, MatrixInput, Rest
from mcr_core.errors import MCRError, MCRWarning, listed
from mcr_core.interfaces.imputer import Imputer
from mcr_core.registry.lookup import create, find, offered
from mcr_core.runtime.progress import progress_bar
from mcr_core.runtime.randomness import generator
from mcr_core.runtime.threads import threads_for

#: Rows are filled in chunks of at most this size, which bounds the memory that models need.
CHUNK_ROWS = 10_000
CHUNK_CELLS = 4_000_000
MIN_CHUNK_ROWS = 50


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

    def trial(self, data: Dataset) -> Self | None:
        """A rough copy, at a small part of the cost, that shows whether it could earn any weight.

        Offer one if the imputer is slow. Only the default candidates are raced in this way.
        """
        return None

    def fit(
        self,
        X: ArrayLike,
        y: object = None,
        *,
        groups: ArrayLike | None = None,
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
            If X is a sample, the table's other rows, for a task that can learn from them. Given a
            function of one part's values and their ranks, it gives the result for each part.
        """
        values = self._checked(X, reset=True)
        labels = None if groups is None else np.asarray(groups)
        matrix = MatrixInput(values, one_hot, labels, self._column_names(names), rest)
        _check_learnable(matrix)
        with threads_for(values.size):
            self._learn_matrix(matrix, generator(getattr(self, "random_state", 0)))
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """A copy of X with its gaps filled."""
        return self._complete(self._fitted_input(X), lambda chunk: self.fill(chunk)[None], 1)[0]

    def _learn_matrix(self, matrix: MatrixInput, rng: np.random.Generator) -> None:
        self.learn(task_for("table").prepare(matrix, self, rng), rng)

    def _complete(
        self, values: np.ndarray, guess: Callable[[np.ndarray], np.ndarray], count: int
    ) -> list[np.ndarray]:
        """Copies of the values, with gaps from `guess`, which gives `count` versions of rows."""
        copies = [values.copy() for _ in range(count)]
        incomplete = np.flatnonzero(np.isnan(values).any(axis=1))
        size = int(np.clip(CHUNK_CELLS // (values.shape[1] * count), MIN_CHUNK_ROWS, CHUNK_ROWS))
        progress = getattr(self, "progress", False) and len(incomplete) > MIN_CHUNK_ROWS
        with threads_for(values.size), progress_bar(len(incomplete), progress) as show:
            for start in range(0, len(incomplete), size):
                show(start, "Filling")
                rows = incomplete[start : start + size]
                chunk = values[rows]
                for copy, version in zip(copies, guess(chunk.astype(float)), strict=True):
                    copy[rows] = np.where(np.isnan(chunk), version, chunk)
        return copies

    def _fitted_input(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        return self._checked(X, reset=False)

    def _checked(self, X: ArrayLike, reset: bool) -> np.ndarray:
        if isinstance(X, np.ma.MaskedArray):
            X = np.ma.filled(X.astype(float), np.nan)
        values = validate_data(
            self,
            X,
            reset=reset,
            # It would take longer than filling a row.
            skip_check_array=not reset and _is_float_matrix(X),
            dtype=np.float64 if reset else [np.float64, np.float32],
            ensure_all_finite=False,
            ensure_min_samples=int(reset),
        )
        if np.isinf(values).any():
            row, column = np.argwhere(np.isinf(values))[0]
            name = self._column_names(None, values.shape[1])[column]
            raise MCRError(
                f"There is an infinite value (inf) in row {row} of {name}. "
                "Replace it with a number, or with NaN to have it filled."
            )
        return values

    def _column_names(self, given: Sequence[str] | None, width: int | None = None) -> list[str]:
        names = getattr(self, "feature_names_in_", None) if given is None else given
        if names is None:
            return [f"column {column}" for column in range(width or self.n_features_in_)]
        return list(names)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def task_for(domain: str) -> Any:
    """The `ArrayTask` class that is registered under a domain's name, or else the core's own."""
    is_installed = any(record.name == domain for record in offered("task").values())
    return find("task", domain if is_installed else "core:matrix")


def fit_matrix(candidate: Imputer, data: Dataset, seed: int, progress: bool = False) -> Any:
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
    offered_settings = {"progress": progress, "random_state": seed}
    accepted = offered_settings.keys() & candidate.get_params().keys()
    imputer = create("imputer", candidate, **{name: offered_settings[name] for name in accepted})
    with threads_for(data.untrimmed.size):
        if isinstance(imputer, ArrayImputer):
            imputer.learn(data, np.random.default_rng(seed))
        else:
            # scikit-learn's imputers would drop an empty column.
            imputer.fit(np.where(np.isnan(data.scaler.centre), 0, data.values))
    return imputer


def fill_matrix(imputer: Imputer, values: np.ndarray) -> np.ndarray:
    """The guesses of an imputer from `fit_matrix`. Cells that are no gaps may hold anything."""
    fill = imputer.fill if isinstance(imputer, ArrayImputer) else imputer.transform
    with threads_for(values.size):
        return np.asarray(fill(values.copy()))


def _is_float_matrix(values: object) -> bool:
    return type(values) is np.ndarray and values.ndim == 2 and values.dtype == np.float64


def _check_learnable(matrix: MatrixInput) -> None:
    n_rows, width = matrix.values.shape
    Dataset.check_width(width)
    if matrix.groups is not None and len(matrix.groups) != n_rows:
        raise MCRError(f"groups has {len(matrix.groups)} labels for {n_rows} rows: give one each.")
    empty = np.flatnonzero(np.isnan(matrix.values).all(axis=0))
    if len(empty) == width:
        raise MCRError("Every value is missing, so there is nothing to learn from.")
    if len(empty):
        message = f"No value to learn from, so kept empty: {_named(empty, matrix.names)}."
        warnings.warn(message, MCRWarning, stacklevel=3)


def _named(columns: Iterable[int], names: Sequence[str]) -> str:
    """The levels of a category share one name, which is listed once."""
    return listed(dict.fromkeys(names[column] for column in columns))
