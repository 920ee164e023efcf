"""The facts that a paper's methods section needs on its multiple imputation."""

from importlib.metadata import version
from typing import Any

import pandas as pd

from mcr_core import listed
from mcr_tabular.draws.convergence import Convergence
from mcr_tabular.draws.sensitivity import Delta
from mcr_tabular.model import TableModel

NAMED, PATTERNS = 30, 10


def methods(
    model: TableModel, frame: pd.DataFrame, chains: Convergence, n_draws: int, delta: Delta
) -> list[str]:
    rules, names = model.rules, model.schema.names
    gaps = frame[model.schema.match(frame)].isna().to_numpy(copy=True)
    guesses = model.guess(model.table(frame)) if rules.only_if else gaps
    for index in rules.only_if:
        gaps[:, index] &= rules.asked(index, guesses)
    incomplete, rates = gaps.any(axis=1), gaps.mean(axis=0)
    times = f"{n_draws} times " * bool(n_draws)
    mechanism = (
        "missing with a chance that falls with the value"
        if model.has_detection_limit
        else "missing at random"
    )
    lines = [
        f"Of {len(frame):,} rows, {incomplete.sum():,} ({incomplete.mean():.0%}) lacked a value in "
        f"one of the {len(names)} modelled columns; a column lacked up to {rates.max():.0%}.",
        f"Values were assumed to be {mechanism}, and imputed {times}"
        f"with MCR {version('mcr-tabular')}, from the columns {listed(names, NAMED)}.",
    ]
    lines += [
        f"As a sensitivity analysis for values missing not at random, the draws of {name} were "
        f"then shifted by {amount}."
        for name, amount in delta.items()
    ]
    by_method: dict[str, list[Any]] = {}
    rate_of = dict(zip(names, rates, strict=True))
    for name, method in chains.methods.items():
        if rate_of[name]:
            by_method.setdefault(method, []).append(name)
    lines += [f"{listed(own, NAMED)}: {method}." for method, own in by_method.items()]
    if model.formula:
        lines.append(f"The draws were made compatible with the analysis model {model.formula}.")
    if model.groups.column is not None:
        lines.append(f"Rows were grouped by {model.groups.column}.")
    lines += [f"{names[index]} was recomputed as {text}." for index, text in rules.derived.items()]
    lines += [f"{names[i]} was imputed only where {text}." for i, text in rules.only_if.items()]
    for word, side in (("least", rules.lower), ("most", rules.upper)):
        lines += [f"{names[i]} was at {word} {listed(texts)}." for i, texts in side.items()]
    for index, own in model.predictors.items():
        others = listed((names[other] for other in own), NAMED) or "its own values"
        lines.append(f"{names[index]} was predicted from {others} alone.")
    return lines + [chains.summary()] * bool(chains.traces)


def patterns(frame: pd.DataFrame) -> list[tuple[int, str]]:
    """The commonest patterns of gaps: how many rows have each, and what they lack."""
    counts = frame.isna().set_axis(range(frame.shape[1]), axis=1).value_counts().head(PATTERNS)
    return [(n, listed(frame.columns[list(lacks)], 12) or "nothing") for lacks, n in counts.items()]
