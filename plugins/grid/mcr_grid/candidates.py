"""The imputers that compete for a grid's gaps."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from mcr_core import Dataset, Imputer, MCRError, create, fill_matrix, fit_matrix
from mcr_grid.gaps import GUESSES, Gaps

#: This many gaps are corrected at once.
CHUNK_GAPS = 100_000


@dataclass(frozen=True)
class Examples:
    """What a candidate learns from: the `Gaps.table` of hidden cells, and their values."""

    table: pd.DataFrame
    truth: np.ndarray
    unit: np.ndarray  #: The cells of one unit err alike.
    seconds: float
    seed: int


class GuessImputer(Imputer, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """One of the guesses that each window makes from its own values."""

    domains = ("grid",)
    example_shape = None

    def __init__(self, guess: str = GUESSES[0]) -> None:
        self.guess = guess

    def fit(self, X: Examples, y: object = None) -> Self:
        return self

    def transform(self, X: Gaps) -> np.ndarray:
        return X.table[self.guess].to_numpy()


class CorrectionImputer(GuessImputer):
    """An imputer of tables learns a guess's error, as the missing last column of a gap's row."""

    def __init__(self, imputer: Imputer | str = "core:regression") -> None:
        self.imputer = imputer

    def fit(self, X: Examples, y: object = None) -> Self:
        rows = _rows(X.table)
        examples = np.c_[rows[:, :-1], X.truth - _first_guess(X.table)]
        # Some rows lack the last column, which tells the imputer what it is to fill.
        asked = slice(None, None, 10)
        matrix = np.vstack([examples, rows[asked]])
        rng = np.random.default_rng(X.seed)
        data = Dataset.prepare(matrix, (), np.r_[X.unit, X.unit[asked]], rng)
        data = replace(data, effort=min(data.effort, X.seconds))
        self.imputer_ = fit_matrix(create("imputer", self.imputer), data, X.seed)
        return self

    def transform(self, X: Gaps) -> np.ndarray:
        chunks = (X.table[start : start + CHUNK_GAPS] for start in range(0, len(X), CHUNK_GAPS))
        errors = [fill_matrix(self.imputer_, _rows(chunk))[:, -1] for chunk in chunks]
        return _first_guess(X.table) + np.concatenate(errors)


def builtin_candidates(*, max_rounds: int = 150) -> dict[str, Imputer]:
    candidates: dict[str, Imputer] = {guess: GuessImputer(guess) for guess in GUESSES}
    candidates["regression"] = CorrectionImputer()
    with suppress(MCRError):  # The plugin for tables may not be installed.
        trees = create("imputer", "tabular:boosting", max_rounds=max_rounds)
        candidates["boosting"] = CorrectionImputer(trees)
    return candidates


def _first_guess(table: pd.DataFrame) -> np.ndarray:
    return table[GUESSES[:2]].to_numpy(float).mean(axis=1)


def _rows(table: pd.DataFrame) -> np.ndarray:
    """Guesses count by how they differ from the first. Then come that, and an empty column."""
    first = _first_guess(table)
    differences = table[GUESSES[1:]].to_numpy(float) - first[:, None]
    others = table.drop(columns=GUESSES).to_numpy(float)
    return np.column_stack([differences, others, first, np.full(len(table), np.nan)])
