"""Hide the target in some paired cells, and score each feature beside simple methods."""

import warnings
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pandas as pd
from scipy import sparse, stats
from sklearn.base import clone
from sklearn.linear_model import RidgeCV
from sklearn.neighbors import NearestNeighbors

from mcr_core import MCRError, MCRWarning, generator, progress_bar, require
from mcr_singlecell.auto.embedding import Embedding
from mcr_singlecell.confounders import Confounders, abundant, splines
from mcr_singlecell.data.cells import MIN_PAIRED, Cells, annotations, labels
from mcr_singlecell.data.sampling import sampled
from mcr_singlecell.data.scales import CONTINUOUS, bounds, scored
from mcr_singlecell.imputation import Imputation
from mcr_singlecell.imputer import CellImputer
from mcr_singlecell.model import columns_of

METHODS = ("mcr", "mean", "depth", "knn", "ridge")
SCORED_CELLS, TRAINING_CELLS, CHUNK_FEATURES = 2000, 5000, 2000
NEIGHBOURS, FALSE_DISCOVERIES, MIN_DETECTED = 25, 0.05, 5


def evaluate(
    imputer: CellImputer,
    cells: Cells,
    holdout: float = 0.25,
    group_key: str | None = None,
    features: Sequence[str] | None = None,
) -> pd.DataFrame:
    """One row a feature. `tl.evaluate` describes the columns."""
    [cells] = sampled([cells], imputer.batch_key, imputer.random_state)
    target, rng = cells.checked_target(), generator(imputer.random_state)
    columns = columns_of(features, target.var.index, target.name)
    hidden = _hidden(cells, holdout, group_key, rng)
    shown = imputer._completed(cells.without_target(hidden))
    hidden, names = np.sort(rng.permutation(hidden)[:SCORED_CELLS]), target.var.index[columns]
    with warnings.catch_warnings():
        # Hidden groups differ from the rest on purpose.
        warnings.filterwarnings("ignore", "The rows that lack", MCRWarning)
        fitted = clone(imputer)._learn_target(shown, generator(imputer.random_state))
    names = names[names.isin(fitted.target.features)]
    columns, parts = fitted.columns(names), list[pd.DataFrame]()
    imputation = fitted.impute(shown, columns, imputer.progress)
    with progress_bar(len(columns), imputer.progress) as show:
        for part in _scored_features(imputation, hidden, cells.partners[hidden], rng):
            parts.append(part)
            show(sum(len(each) for each in parts), "Scoring features")
    scores = pd.concat(parts).reindex(names).fillna({"p_value": 1, "detected": 0})
    scores["q_value"] = stats.false_discovery_control(scores.pop("p_value"))
    scores["reliable"] = scores["q_value"] <= FALSE_DISCOVERIES
    scores.attrs = {"target": target.name, "n_hidden": len(hidden), "n_paired": len(shown.paired)}
    return scores


def _scored_features(
    imputation: Imputation, hidden: np.ndarray, partners: np.ndarray, rng: np.random.Generator
) -> Iterator[pd.DataFrame]:
    """A chunk of features at a time, each on the hidden cells whose panel has them."""
    cells, columns = imputation.cells, imputation.columns
    target, chunks = cells.checked_target(), (chunk for _, chunk in cells.source.chunks())
    components, depths = Embedding.fit(cells.source, rng).transform(chunks)
    baselines = _baselines(cells, components, depths, hidden, rng)
    counts = target.take(partners)
    truth = scored(counts, target.scale).tocsc()
    panel = abundant(truth)
    gaps, patterns = np.zeros((len(hidden), 1), bool), np.zeros(len(target.var), int)
    if target.panel:
        gaps, patterns = np.unique(target.panel.gaps[partners], axis=1, return_inverse=True)
    for pattern in np.unique(patterns[columns]):
        if (rows := ~gaps[:, pattern]).sum() < MIN_PAIRED:
            continue
        staining = panel, truth[:, panel].toarray()[rows], imputation.scored(hidden[rows], panel)
        counted = None if target.scale == CONTINUOUS else counts[rows]
        confounders = Confounders.of(depths[hidden[rows]], counted, *staining)
        own = columns[patterns[columns] == pattern]
        for at in np.array_split(own, -(-len(own) // CHUNK_FEATURES)):
            guesses = {"mcr": imputation.scored(hidden, at), **baselines(at)}
            guesses = {method: each[rows] for method, each in guesses.items()}
            real = truth[:, at].toarray()[rows]
            beyond = confounders.t_statistics(real, guesses["mcr"], at)
            yield _scores(real, guesses, beyond, target.scale == "atac").set_axis(
                target.var.index[at]
            )


def summary(scores: pd.DataFrame) -> pd.DataFrame:
    """One row a method: the RMSE over all values, and the features' mean r and AUPRC."""
    rows = {}
    for method in METHODS:
        rows[method] = {"rmse": np.sqrt(np.square(scores[f"{method}_rmse"]).mean())}
        for score in ("r", "auprc"):
            if f"{method}_{score}" in scores:
                rows[method][score] = scores[f"{method}_{score}"].mean()
    return pd.DataFrame(rows).T


def correlation(truth: np.ndarray, guess: np.ndarray) -> np.ndarray:
    """Pearson's, for each column; 0 where either is constant."""
    varying = (np.ptp(truth, axis=0) > 0) & (np.ptp(guess, axis=0) > 0)
    a, b = truth - truth.mean(axis=0), guess - guess.mean(axis=0)
    lengths = np.linalg.norm(a, axis=0) * np.linalg.norm(b, axis=0)
    return varying * (a * b).sum(axis=0) / lengths.clip(1e-30)


def average_precision(truth: np.ndarray, guess: np.ndarray) -> np.ndarray:
    """For each column, with ties counted as scikit-learn counts them; NaN with no positive."""
    precisions = np.full(truth.shape[1], np.nan)
    ranked = np.sort(guess.T)
    for column in np.flatnonzero(truth.any(axis=0)):
        positives = np.sort(guess[truth[:, column] > 0, column])
        found, called = (len(s) - s.searchsorted(positives) for s in (positives, ranked[column]))
        precisions[column] = np.mean(found / called)
    return precisions


def _with_first_source(cells: Cells) -> np.ndarray:
    """The paired cells that the simple methods, which read one source, can be tried on."""
    return np.intersect1d(cells.paired, np.flatnonzero(cells.source.measured))


def _hidden(
    cells: Cells, holdout: float, group_key: str | None, rng: np.random.Generator
) -> np.ndarray:
    require(0 < holdout < 1, "holdout", holdout, "a share between 0 and 1")
    paired = _with_first_source(cells)
    groups = paired
    if group_key is not None:
        obs = annotations(cells.tables, cells.source.cells[paired], [group_key])
        groups = labels(obs[group_key])
    names = rng.permutation(np.unique(groups))
    if len(names) < 2:
        raise MCRError(f"All paired cells share one {group_key}, so none can be hidden by it.")
    count = int(np.clip(round(holdout * len(names)), 1, len(names) - 1))
    hidden = paired[pd.Index(groups).isin(names[:count])]
    if min(len(hidden), len(paired) - len(hidden)) < MIN_PAIRED:
        raise MCRError(
            f"Hiding {len(hidden)} of {len(paired)} paired cells leaves too few to score or to "
            f"learn from: each needs {MIN_PAIRED}. Change holdout, or give more paired cells."
        )
    return hidden


def _baselines(
    cells: Cells,
    scores: np.ndarray,
    depths: np.ndarray,
    hidden: np.ndarray,
    rng: np.random.Generator,
) -> Callable[[np.ndarray], dict[str, np.ndarray]]:
    """What an analyst might do by hand, from the source's principal components."""
    target = cells.checked_target()
    rows = rng.permutation(_with_first_source(cells))[: target.max_cells(TRAINING_CELLS)]
    values = sparse.csc_array(scored(target.take(cells.partners[rows]), target.scale))
    inputs = np.c_[scores[:, :30], depths / (depths.std(axis=0) + 1e-9) * scores[:, :5].std()]
    near = NearestNeighbors(n_neighbors=min(NEIGHBOURS, len(rows) // 2)).fit(inputs[rows])
    averaging = near.kneighbors_graph(inputs[hidden]) / near.n_neighbors
    totals, curves = values.sum(axis=1), splines(depths, len(rows))
    depth = RidgeCV().fit(curves[rows], totals / (totals.mean() or 1)).predict(curves).clip(0)
    depth = np.ones(len(depth)) if target.scale == CONTINUOUS else depth

    def guesses(columns: np.ndarray) -> dict[str, np.ndarray]:
        known = values[:, columns].toarray()
        ridge = RidgeCV(np.logspace(0, 6, 13)).fit(inputs[rows], known)
        # All features share one curve in depth, and each bends it as far as its counts allow.
        means, bend = known.mean(axis=0), RidgeCV(np.logspace(-2, 6, 9), alpha_per_target=True)
        bend.fit(curves[rows], known - np.outer(depth[rows], means))
        bent = bend.predict(curves[hidden]).reshape(len(hidden), -1)
        made = {
            "mean": np.tile(means, (len(hidden), 1)),
            "depth": np.outer(depth[hidden], means) + bent,
            "knn": averaging @ known,
            "ridge": ridge.predict(inputs[hidden]).reshape(len(hidden), -1),
        }
        return {name: guess.clip(*bounds(target.scale)) for name, guess in made.items()}

    return guesses


def _scores(
    truth: np.ndarray, guesses: dict[str, np.ndarray], beyond: np.ndarray, peaks: bool
) -> pd.DataFrame:
    """`beyond` is the t statistic of what the guess adds to depth and staining."""
    table = {"detected": (truth != 0).sum(axis=0)}
    errors = {method: np.square(guess - truth, dtype=float) for method, guess in guesses.items()}
    for method, guess in guesses.items():
        table[f"{method}_rmse"] = np.sqrt(errors[method].mean(axis=0))
        table[f"{method}_r"] = correlation(truth, guess)
        if peaks:
            table[f"{method}_auprc"] = average_precision(truth, guess)
    # A paired t-test against each guess that knows nothing of biology; both must be beaten.
    gains = np.array([errors[method] - errors["mcr"] for method in ("mean", "depth")])
    t = (gains.mean(axis=1) / (stats.sem(gains, axis=1) + 1e-300)).min(axis=0)
    # A lower guess wins on a feature that happens to be absent, so it must also track the truth.
    r = table["mcr_r"].clip(-0.999999, 0.999999)
    t = np.min([t, beyond, r * np.sqrt((len(truth) - 2) / (1 - r**2))], axis=0)
    table["p_value"] = np.where(table["detected"] < MIN_DETECTED, 1, stats.t.sf(t, len(truth) - 2))
    return pd.DataFrame(table)
