"""Hide the target in some paired cells, and score each feature beside simple methods."""

import math
import warnings
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.base import clone

from mcr_core import MCRError, MCRWarning, generator, progress_bar, require
from mcr_singlecell.auto.embedding import Embedding
from mcr_singlecell.baselines import SimpleMethods, paired_with_first_source
from mcr_singlecell.confounders import Confounders, abundant_features
from mcr_singlecell.data.cells import MIN_PAIRED, MatchedCells
from mcr_singlecell.data.design import find_columns, labels
from mcr_singlecell.data.features import columns_of
from mcr_singlecell.data.sampling import sampled
from mcr_singlecell.data.scales import CONTINUOUS, scored
from mcr_singlecell.imputation import Imputation
from mcr_singlecell.imputer import CellImputer

METHODS = ("mcr", "mean", "depth", "knn", "ridge")
#: At most this many of the hidden cells are scored.
SCORED_CELLS = 2000
#: So many features are scored at a time, since their guesses are dense.
CHUNK_FEATURES = 2000
#: Of the features that are called reliable (Benjamini and Hochberg, 1995).
FALSE_DISCOVERY_RATE = 0.05
#: A feature that was detected in fewer hidden cells is never called reliable.
MIN_DETECTED = 5


def evaluate(
    imputer: CellImputer,
    cells: MatchedCells,
    holdout: float = 0.25,
    group_key: str | None = None,
    features: Sequence[str] | None = None,
) -> pd.DataFrame:
    """A row for each feature. `tl.evaluate` describes the arguments and the columns."""
    [cells] = sampled([cells], imputer.batch_key, imputer.random_state)
    target = cells.checked_target()
    rng = generator(imputer.random_state)
    names = target.var.index[columns_of(features, target.var.index, target.name)]
    all_hidden = _choose_hidden(cells, holdout, group_key, rng)
    hidden = np.sort(rng.permutation(all_hidden)[:SCORED_CELLS])

    shown = imputer._complete_panels(cells.without_target(all_hidden))
    with warnings.catch_warnings():
        # Hidden groups differ from the rest on purpose.
        warnings.filterwarnings("ignore", "The rows that lack", MCRWarning)
        model = clone(imputer)._learn_target(
            shown, generator(imputer.random_state), is_reported=False
        )
    names = names[names.isin(model.reader.target.features)]
    imputation = model.impute(shown, model.reader.columns(names), imputer.progress)

    parts = []
    with progress_bar(len(names), imputer.progress) as show:
        for part in _score_features(imputation, hidden, cells.partners[hidden], rng):
            parts.append(part)
            show(sum(map(len, parts)), "Scoring features")
    scores = pd.concat(parts).reindex(imputation.columns).set_axis(imputation.frame.var_names)
    scores = scores.fillna({"p_value": 1, "detected": 0})
    scores["q_value"] = stats.false_discovery_control(scores.pop("p_value"))
    scores["reliable"] = scores["q_value"] <= FALSE_DISCOVERY_RATE
    scores.attrs = {"target": target.name, "n_hidden": len(hidden), "n_paired": len(shown.paired)}
    return scores


def summary(scores: pd.DataFrame) -> pd.DataFrame:
    """A row for each method: the RMSE over all values, and the features' mean r and AUPRC."""
    rows = {}
    for method in METHODS:
        rows[method] = {"rmse": np.sqrt(np.square(scores[f"{method}_rmse"]).mean())}
        for score in ("r", "auprc"):
            if f"{method}_{score}" in scores:
                rows[method][score] = scores[f"{method}_{score}"].mean()
    return pd.DataFrame(rows).T


def correlation(truth: np.ndarray, guess: np.ndarray) -> np.ndarray:
    """Pearson's, for each column; 0 where either is constant."""
    both_vary = (np.ptp(truth, axis=0) > 0) & (np.ptp(guess, axis=0) > 0)
    truth = truth - truth.mean(axis=0)
    guess = guess - guess.mean(axis=0)
    lengths = np.linalg.norm(truth, axis=0) * np.linalg.norm(guess, axis=0)
    return np.where(both_vary, (truth * guess).sum(axis=0) / lengths.clip(1e-30), 0)


def average_precision(truth: np.ndarray, guess: np.ndarray) -> np.ndarray:
    """For each column, with ties counted as scikit-learn counts them; NaN with no positive."""
    precisions = np.full(truth.shape[1], np.nan)
    sorted_guesses = np.sort(guess.T)
    for column in np.flatnonzero(truth.any(axis=0)):
        # Each positive's guess is a threshold, and whatever reaches it is called positive.
        thresholds = np.sort(guess[truth[:, column] > 0, column])
        n_true = len(thresholds) - thresholds.searchsorted(thresholds)
        n_called = len(guess) - sorted_guesses[column].searchsorted(thresholds)
        precisions[column] = np.mean(n_true / n_called)
    return precisions


def _choose_hidden(
    cells: MatchedCells, holdout: float, group_key: str | None, rng: np.random.Generator
) -> np.ndarray:
    """The paired cells of a random share of the groups. By default each cell is a group."""
    require(0 < holdout < 1, "holdout", holdout, "a share between 0 and 1")
    paired = paired_with_first_source(cells)
    groups = paired
    if group_key is not None:
        obs = find_columns(cells.tables, cells.source.cells[paired], [group_key])
        groups = labels(obs[group_key])
    names = rng.permutation(np.unique(groups))
    if len(names) < 2:
        raise MCRError(
            f"All paired cells share one {group_key}, so none can be hidden by it. Choose another "
            "group_key, or leave it out."
        )
    n_hidden_groups = int(np.clip(round(holdout * len(names)), 1, len(names) - 1))
    hidden = paired[pd.Index(groups).isin(names[:n_hidden_groups])]
    if min(len(hidden), len(paired) - len(hidden)) < MIN_PAIRED:
        raise MCRError(
            f"Hiding {len(hidden)} of {len(paired)} paired cells leaves too few to score or to "
            f"learn from: each needs {MIN_PAIRED}. Change holdout, or give more paired cells."
        )
    return hidden


def _score_features(
    imputation: Imputation, hidden: np.ndarray, partners: np.ndarray, rng: np.random.Generator
) -> Iterator[pd.DataFrame]:
    """Score a chunk of features at a time, each on the hidden cells whose panel has it.

    `partners` are the hidden cells' rows in the target.
    """
    cells = imputation.cells
    target = cells.checked_target()
    embedding = Embedding.fit(cells.source, rng)
    components, depths = embedding.transform(chunk for _, chunk in cells.source.chunks())
    simple_methods = SimpleMethods(cells, components, depths, hidden, rng)
    counts = target.take(partners)
    all_truth = scored(counts, target.scale).tocsc()
    abundant = abundant_features(all_truth)

    # Features that the same cells lack have the same pattern, and are scored together.
    if target.panel:
        gaps, pattern_of = np.unique(target.panel.gaps[partners], axis=1, return_inverse=True)
    else:
        gaps = np.zeros((len(hidden), 1), bool)
        pattern_of = np.zeros(len(target.var), int)
    asked = imputation.columns
    for pattern in np.unique(pattern_of[asked]):
        rows = ~gaps[:, pattern]
        if rows.sum() < MIN_PAIRED:
            continue
        if target.scale == CONTINUOUS:
            confounders = Confounders.of_depths(depths[hidden[rows]])
        else:
            confounders = Confounders.of_counts(
                depths[hidden[rows]],
                counts[rows],
                abundant,
                truth=all_truth[:, abundant].toarray()[rows],
                guess=imputation.scored(hidden[rows], abundant),
            )
        features = asked[pattern_of[asked] == pattern]
        for columns in np.array_split(features, math.ceil(len(features) / CHUNK_FEATURES)):
            guesses = {"mcr": imputation.scored(hidden, columns), **simple_methods.guesses(columns)}
            guesses = {method: guess[rows] for method, guess in guesses.items()}
            truth = all_truth[:, columns].toarray()[rows]
            beyond_confounders = confounders.t_statistics(truth, guesses["mcr"], columns)
            scores = _scores(truth, guesses, beyond_confounders, peaks=target.scale == "atac")
            yield scores.set_axis(columns)


def _scores(
    truth: np.ndarray, guesses: dict[str, np.ndarray], beyond_confounders: np.ndarray, peaks: bool
) -> pd.DataFrame:
    """Each method's scores, and a p-value for each feature: the highest of four one-sided tests."""
    table = {"detected": (truth != 0).sum(axis=0)}
    squares = {method: np.square(guess - truth, dtype=float) for method, guess in guesses.items()}
    for method, guess in guesses.items():
        table[f"{method}_rmse"] = np.sqrt(squares[method].mean(axis=0))
        table[f"{method}_r"] = correlation(truth, guess)
        if peaks:
            table[f"{method}_auprc"] = average_precision(truth, guess)

    statistics = [beyond_confounders]
    # A paired t-test against each guess that knows nothing of biology.
    for method in ("mean", "depth"):
        gains = squares[method] - squares["mcr"]
        statistics.append(gains.mean(axis=0) / (stats.sem(gains) + 1e-300))
    # A lower guess wins on a feature that happens to be absent, so it must also track the truth.
    degrees_of_freedom = len(truth) - 2
    r = table["mcr_r"].clip(-0.999999, 0.999999)
    statistics.append(r * np.sqrt(degrees_of_freedom / (1 - r**2)))
    p_values = stats.t.sf(np.min(statistics, axis=0), degrees_of_freedom)
    table["p_value"] = np.where(table["detected"] < MIN_DETECTED, 1, p_values)
    return pd.DataFrame(table)
