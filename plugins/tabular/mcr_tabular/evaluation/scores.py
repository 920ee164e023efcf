"""Score the fills, with a bootstrap over the rows, groups or stretches that were held out.

The bootstrap is the Bayesian one (Rubin, 1981). Along the first axis of an array of scores, entry 0
is the real score and the rest are its resamples.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from mcr_core import Dataset
from mcr_tabular.evaluation.result import BASELINE, EVALUATED, UNPENALISED, Evaluation
from mcr_tabular.evaluation.units import MIN_UNITS
from mcr_tabular.schema import Schema
from mcr_tabular.schema.columns import CategoryColumn


@dataclass(frozen=True)
class ProbeResults:
    """What each method made of the probes. A probe is a held-out row with one block hidden.

    Each array has a row for each probe, and a matrix has the encoded columns.
    """

    truth: np.ndarray
    hidden: np.ndarray  #: the cells that are scored
    covered: np.ndarray  #: the cells whose interval held the truth
    block_shares: np.ndarray  #: the share of the table's gaps that the probe's block holds
    units: np.ndarray
    weights: np.ndarray  #: among the probes of a block
    fills: dict[str, np.ndarray]  #: by method
    draws: dict[str, np.ndarray]  #: by method; one that has no draws gives its fills

    @classmethod
    def join(cls, parts: list["ProbeResults"]) -> "ProbeResults":
        methods = parts[0].fills
        return cls(
            truth=np.concatenate([part.truth for part in parts]),
            hidden=np.concatenate([part.hidden for part in parts]),
            covered=np.concatenate([part.covered for part in parts]),
            block_shares=np.concatenate([part.block_shares for part in parts]),
            units=np.concatenate([part.units for part in parts]),
            weights=np.concatenate([part.weights for part in parts]),
            fills={name: np.concatenate([part.fills[name] for part in parts]) for name in methods},
            draws={name: np.concatenate([part.draws[name] for part in parts]) for name in methods},
        )


def score(
    results: ProbeResults,
    schema: Schema,
    data: Dataset,
    gap_rates: np.ndarray,
    coverage: float,
    rng: np.random.Generator,
    *,
    n_resamples: int = 200,
) -> Evaluation:
    """Each method's scores, by column and overall. Overall, a column weighs as its `gap_rates`."""
    labels, units = np.unique(results.units, return_inverse=True)
    n_units = len(labels)
    unit_weights = np.vstack([np.ones(n_units), rng.exponential(size=(n_resamples, n_units))])
    weights = unit_weights[:, units] * results.weights

    tested = [
        (column, span) for column, span in schema.placed if results.hidden[:, span.start].any()
    ]
    starts = [span.start for _, span in tested]
    is_category = np.array([isinstance(column, CategoryColumn) for column, _ in tested])
    hidden = results.hidden[:, starts]
    rates = gap_rates[starts]
    variances = np.where(is_category, 1, data.scaler.scale[starts] ** 2)

    def column_means(cells: np.ndarray) -> np.ndarray:
        return weights @ np.where(hidden, cells, 0) / (weights @ hidden)

    by_column = {}
    overall_errors = {}
    for name, fills in results.fills.items():
        losses = [
            _losses(fills[:, span], results.truth[:, span], isinstance(column, CategoryColumn))
            for column, span in tested
        ]
        mean_losses = column_means(np.column_stack(losses))
        by_column[name] = np.where(is_category, mean_losses, np.sqrt(mean_losses))
        overall_errors[name] = np.sqrt(mean_losses / variances @ rates)
    distances = _energy_distances(results, data, weights, rng)
    coverages = np.where(is_category, np.nan, column_means(results.covered[:, starts]))

    with np.errstate(divide="ignore", invalid="ignore"):
        by_column["relative"] = by_column[EVALUATED] / by_column[BASELINE]
        by_column["coverage"] = coverages
        by_method = {}
        for name, error in overall_errors.items():
            scores = {"error": error / overall_errors[BASELINE], "distance": distances[name]}
            by_method[name] = _with_standard_errors(scores, n_units)
        number_rates = rates[~is_category]
        figures = {"coverage": coverages[:, ~is_category] @ number_rates / number_rates.sum()}
        if UNPENALISED in overall_errors:
            figures["error change"] = overall_errors[EVALUATED] / overall_errors[UNPENALISED] - 1
            figures["distance change"] = distances[EVALUATED] - distances[UNPENALISED]

    units_by_column = np.array([len(np.unique(units[rows])) for rows in hidden.T])
    columns = {
        "measure": np.where(is_category, "wrong", "RMSE"),
        "hidden": hidden.sum(axis=0),
        **_with_standard_errors(by_column, units_by_column),
    }
    untested = [
        column.name
        for column, span in schema.placed
        if gap_rates[span.start] and span.start not in starts
    ]
    return Evaluation(
        methods=pd.DataFrame(by_method).T,
        columns=pd.DataFrame(columns, index=[column.name for column, _ in tested]),
        figures={"asked coverage": coverage, **_with_standard_errors(figures, n_units)},
        untested=untested,
    )


def _losses(fills: np.ndarray, truth: np.ndarray, is_category: bool) -> np.ndarray:
    """For one column's encoded cells: whether each level is wrong, or each squared error."""
    if is_category:
        return fills.argmax(axis=1) != truth.argmax(axis=1)
    return (fills - truth)[:, 0] ** 2


def _energy_distances(
    results: ProbeResults,
    data: Dataset,
    weights: np.ndarray,
    rng: np.random.Generator,
    *,
    max_rows: int = 1500,
) -> dict[str, np.ndarray]:
    """Each method's energy distance (Szekely and Rizzo, 2013), in standardised units.

    It is between the true rows and the same rows with their hidden block drawn. The cost is
    quadratic in the rows, so at most `max_rows` are used.
    """
    chances = results.block_shares / results.block_shares.sum()
    rows = rng.choice(len(chances), min(len(chances), max_rows), replace=False, p=chances)
    truth = np.nan_to_num(data.scaler.standardise(results.truth[rows]))
    shares = weights[:, rows] / weights[:, rows].sum(axis=1, keepdims=True)
    within_truth = cdist(truth, truth)
    distances = {}
    for name, draws in results.draws.items():
        drawn = np.where(results.hidden[rows], data.scaler.standardise(draws[rows]), truth)
        kernel = 2 * cdist(truth, drawn) - within_truth - cdist(drawn, drawn)
        distances[name] = ((shares @ kernel) * shares).sum(axis=1)
    return distances


def _with_standard_errors(
    scores: Mapping[str, np.ndarray], n_units: int | np.ndarray
) -> dict[str, float]:
    """Each real score, and its standard error under the same name with " se" added."""
    # Over k units, this bootstrap's variance is too small by the factor (k - 1) / (k + 1).
    correction = np.sqrt((n_units + 1) / np.maximum(n_units - 1, 1))
    correction = np.where(n_units < MIN_UNITS, np.nan, correction)
    figures = {}
    for name, resampled in scores.items():
        figures[name] = resampled[0]
        figures[f"{name} se"] = resampled[1:].std(axis=0) * correction
    return figures
