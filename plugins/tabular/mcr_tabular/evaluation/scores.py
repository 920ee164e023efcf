"""Score the guesses, with a bootstrap over the rows, groups or stretches that were held out."""

from dataclasses import dataclass, fields

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from mcr_core import Dataset
from mcr_tabular.evaluation.result import OURS, WITHOUT, Evaluation
from mcr_tabular.schema import Schema
from mcr_tabular.schema.columns import CategoryColumn

RESAMPLES, DISTANCE_ROWS, MIN_UNITS = 200, 1500, 3


@dataclass(frozen=True)
class Guesses:
    """One row a probe: a held-out row with one block hidden. Columns are the encoded ones."""

    truth: np.ndarray
    asked: np.ndarray
    covered: np.ndarray
    shares: np.ndarray  #: of the table's gaps, that the probe's block holds
    units: np.ndarray
    fills: dict[str, np.ndarray]
    draws: dict[str, np.ndarray]  #: a method with no draws gives its fills

    @classmethod
    def join(cls, parts: list["Guesses"]) -> "Guesses":
        def joined(items: list) -> object:
            if isinstance(items[0], dict):
                return {key: np.concatenate([item[key] for item in items]) for key in items[0]}
            return np.concatenate(items)

        return cls(*(joined([getattr(part, f.name) for part in parts]) for f in fields(cls)))  # type: ignore[arg-type]


def score(
    guesses: Guesses,
    schema: Schema,
    data: Dataset,
    gap_rates: np.ndarray,
    coverage: float,
    rng: np.random.Generator,
) -> Evaluation:
    """In every array of scores, entry 0 is the real one and the rest are its resamples."""
    labels, units = np.unique(guesses.units, return_inverse=True)
    weights = np.vstack([np.ones(len(labels)), rng.exponential(size=(RESAMPLES, len(labels)))])[
        :, units
    ]
    tested = [(c, span) for c, span in schema.placed if guesses.asked[:, span.start].any()]
    firsts = [span.start for _, span in tested]
    is_category = np.array([isinstance(column, CategoryColumn) for column, _ in tested])
    asked, rates = guesses.asked[:, firsts], gap_rates[firsts]
    tested_units = np.array([len(np.unique(units[rows])) for rows in asked.T])

    def column_means(cells: np.ndarray) -> np.ndarray:
        return weights @ np.where(asked, cells, 0) / (weights @ asked)

    def losses(fills: np.ndarray) -> np.ndarray:
        pairs = ((fills[:, span], guesses.truth[:, span]) for _, span in tested)
        return np.column_stack(
            [
                a.argmax(axis=1) != b.argmax(axis=1) if category else (a - b)[:, 0] ** 2
                for (a, b), category in zip(pairs, is_category, strict=True)
            ]
        )

    mean_losses = {name: column_means(losses(fills)) for name, fills in guesses.fills.items()}
    errors = {
        name: np.where(is_category, loss, np.sqrt(loss)) for name, loss in mean_losses.items()
    }
    scale = np.where(is_category, 1, data.scaler.scale[firsts] ** 2)
    totals = {name: np.sqrt(loss / scale @ rates) for name, loss in mean_losses.items()}
    distances = _energy_distances(guesses, data, weights, rng)
    covers = np.where(is_category, np.nan, column_means(guesses.covered[:, firsts]))
    with np.errstate(divide="ignore", invalid="ignore"):
        by_column = {**errors, "relative": errors[OURS] / errors["mean"], "coverage": covers}
        overall = {
            name: _with_errors(
                {"error": totals[name] / totals["mean"], "distance": distances[name]}, len(labels)
            )
            for name in totals
        }
        extras = {
            "coverage": covers[:, ~is_category] @ rates[~is_category] / rates[~is_category].sum()
        }
        if WITHOUT in totals:
            extras["error change"] = totals[OURS] / totals[WITHOUT] - 1
            extras["distance change"] = distances[OURS] - distances[WITHOUT]
    columns = {"measure": np.where(is_category, "wrong", "RMSE"), "hidden": asked.sum(axis=0)}
    return Evaluation(
        methods=pd.DataFrame(overall).T,
        columns=pd.DataFrame(
            columns | _with_errors(by_column, tested_units), [column.name for column, _ in tested]
        ),
        figures={"asked coverage": coverage, **_with_errors(extras, len(labels))},
        untested=[c.name for c, s in schema.placed if gap_rates[s.start] and s.start not in firsts],
    )


def _energy_distances(
    guesses: Guesses, data: Dataset, weights: np.ndarray, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Between the true rows and the same rows with their hidden block drawn, standardised."""
    odds = guesses.shares / guesses.shares.sum()
    rows = rng.choice(len(odds), min(len(odds), DISTANCE_ROWS), replace=False, p=odds)
    truth = np.nan_to_num(data.scaler.standardise(guesses.truth[rows]))
    shares = weights[:, rows] / weights[:, rows].sum(axis=1, keepdims=True)
    within, distances = cdist(truth, truth), {}
    for name, draws in guesses.draws.items():
        drawn = np.where(guesses.asked[rows], data.scaler.standardise(draws[rows]), truth)
        kernel = 2 * cdist(truth, drawn) - within - cdist(drawn, drawn)
        distances[name] = ((shares @ kernel) * shares).sum(axis=1)
    return distances


def _with_errors(scores: dict[str, np.ndarray], units: int | np.ndarray) -> dict[str, np.ndarray]:
    """Over k units, this bootstrap's variance is too small by (k - 1) / (k + 1)."""
    widening = np.where(units < MIN_UNITS, np.nan, np.sqrt((units + 1) / np.maximum(units - 1, 1)))
    pairs = (
        {name: score[0], f"{name} se": score[1:].std(axis=0) * widening}
        for name, score in scores.items()
    )
    return {name: value for pair in pairs for name, value in pair.items()}
