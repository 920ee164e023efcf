"""How well a classifier does after each way of handling gaps, on five tables with natural gaps.

python benchmarks/tables/pipelines.py FOLDER [--tables credit_data ...] [--hide 0.4]

docs/pipelines.md says how to write the tables to FOLDER. Each score is the AUC of predictions from
five stratified folds, as a mean over three repeats. The standard errors are of the difference from
`SimpleImputer` with indicators, by a bootstrap of the rows.
"""

import argparse
import pickle
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import RepeatedStratifiedKFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from mcr_tabular import TableImputer


class Table(NamedTuple):
    target: str
    positive: object  #: the target's value that is predicted
    dropped: tuple[str, ...] = ()  #: identifiers, and what would give the target away


TABLES = {
    "credit_data": Table("Status", "bad"),
    "PimaIndiansDiabetes2": Table("diabetes", "pos"),
    "HouseVotes84": Table("Class", "democrat"),
    "pbc": Table("status", 2, ("id", "time")),
    "flchain": Table("death", 1, ("futime", "chapter")),
}
N_FOLDS = 5
N_REPEATS = 3
REFERENCE = "SimpleImputer with indicators"
NUMBERS = make_column_selector(dtype_include="number")
WORDS = make_column_selector(dtype_exclude="number")


def encoded(*number_steps: BaseEstimator) -> BaseEstimator:
    """A gap that is left in a category becomes a level of its own, which is its indicator."""
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    return make_column_transformer((make_pipeline(*number_steps), NUMBERS), (one_hot, WORDS))


def ours(**settings: object) -> list[BaseEstimator]:
    return [TableImputer(random_state=0, progress=False, **settings), encoded(StandardScaler())]


PREPARATIONS: dict[str, Callable[[], list[BaseEstimator]]] = {
    REFERENCE: lambda: [encoded(SimpleImputer(add_indicator=True), StandardScaler())],
    "KNNImputer": lambda: [encoded(StandardScaler(), KNNImputer())],
    "MCR": ours,
    "MCR with indicators": lambda: ours(add_indicator=True),
    "MCR, fast, with indicators": lambda: ours(add_indicator=True, preset="fast"),
    "Gaps left in": lambda: [encoded(StandardScaler())],
}
CLASSIFIERS = {
    "logistic": lambda: LogisticRegression(max_iter=2000),
    "boosted": lambda: HistGradientBoostingClassifier(max_depth=3, random_state=0),
}


def cross_validate(name: str, X: pd.DataFrame, y: np.ndarray) -> tuple[dict, dict[str, float]]:
    """Each classifier's held-out scores (rows, repeats), and the last preparation's costs."""
    predictions: dict[str, np.ndarray] = {}
    splitter = RepeatedStratifiedKFold(n_splits=N_FOLDS, n_repeats=N_REPEATS, random_state=0)
    for number, (training, tested) in enumerate(splitter.split(X, y)):
        started = time.process_time()
        preparation = make_pipeline(*PREPARATIONS[name]())
        inputs = preparation.fit_transform(X.iloc[training], y[training])
        seconds = time.process_time() - started
        tested_inputs = preparation.transform(X.iloc[tested])
        for kind, classifier in CLASSIFIERS.items():
            if kind == "boosted" or not np.isnan(inputs).any():
                model = classifier().fit(inputs, y[training])
                scores = predictions.setdefault(kind, np.zeros((len(y), N_REPEATS)))
                scores[tested, number // N_FOLDS] = model.predict_proba(tested_inputs)[:, 1]
    kilobytes = len(pickle.dumps(preparation)) / 1000
    return predictions, {"seconds": seconds, "KB": kilobytes, "ms a row": latency(preparation, X)}


def latency(preparation: Pipeline, X: pd.DataFrame, *, n_rows: int = 50) -> float:
    """The milliseconds that the first step takes for one row with a gap."""
    rows = [X.iloc[[row]] for row in np.flatnonzero(X.isna().any(axis=1))[:n_rows]]
    started = time.process_time()
    for row in rows:
        preparation[0].transform(row)
    return 1000 * (time.process_time() - started) / len(rows)


def auc(y: np.ndarray, scores: np.ndarray) -> float:
    return np.mean([roc_auc_score(y, repeat) for repeat in scores.T])


def standard_error(y: np.ndarray, first: np.ndarray, second: np.ndarray) -> float:
    samples = np.random.default_rng(0).integers(len(y), size=(100, len(y)))
    differences = [auc(y[s], first[s]) - auc(y[s], second[s]) for s in samples]
    return float(np.std(differences))


def compare(X: pd.DataFrame, y: np.ndarray) -> pd.DataFrame:
    results = {name: cross_validate(name, X, y) for name in PREPARATIONS}
    reference, _ = results[REFERENCE]
    rows = {}
    for name, (predictions, costs) in results.items():
        rows[name] = {}
        for kind, scores in predictions.items():
            rows[name][kind] = auc(y, scores)
            rows[name][f"{kind} s.e."] = standard_error(y, scores, reference[kind])
        rows[name] |= costs
    return pd.DataFrame(rows).T


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--hide", type=float, default=0, help="a further share of the cells")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in arguments.tables:
        table = TABLES[name]
        frame = pd.read_csv(arguments.folder / f"{name}.csv")
        y = (frame[table.target] == table.positive).to_numpy()
        X = frame.drop(columns=[table.target, *table.dropped])
        X = X.mask(np.random.default_rng(0).random(X.shape) < arguments.hide)
        print(f"{name}: {len(X):,} rows, {X.isna().any(axis=1).mean():.0%} with a gap")
        print(compare(X, y).round(4).to_string(), flush=True)
