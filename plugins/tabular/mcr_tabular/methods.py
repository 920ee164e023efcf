"""The facts that a paper's methods section needs on its multiple imputation."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from importlib.metadata import version

import numpy as np
import pandas as pd

from mcr_core import listed
from mcr_tabular.draws.convergence import Convergence
from mcr_tabular.draws.description import named
from mcr_tabular.draws.sensitivity import Amount, Delta
from mcr_tabular.model import TableModel


def methods(
    model: TableModel, frame: pd.DataFrame, chains: Convergence, n_draws: int, delta: Delta
) -> list[str]:
    """Sentences on what was missing and how it was imputed. `n_draws` is 0 if it is not known."""
    names = model.schema.names
    missing = _missing_cells(model, frame)
    incomplete = missing.any(axis=1)
    rates = missing.mean(axis=0)
    mechanism = "missing at random"
    if model.has_detection_limit:
        mechanism = "missing not at random, with low values more likely to go undetected"
    times = f" {n_draws} times" if n_draws else ""

    sentences = [
        f"Of {len(frame):,} rows, {incomplete.sum():,} ({incomplete.mean():.0%}) lacked a value in "
        f"at least one of the {len(names)} columns of the imputation model. The most incomplete "
        f"column was {names[rates.argmax()]}, with {rates.max():.0%} missing.",
        f"Values were assumed to be {mechanism}, and were imputed{times} with MCR "
        f"{version('mcr-tabular')}. The imputation model included {named(names)}.",
    ]
    if model.formula:
        sentences.append(
            f"The imputations were made compatible with the analysis model {model.formula} "
            "(Bartlett et al., 2015)."
        )
    if model.groups.column is not None:
        sentences.append(f"Rows were treated as grouped by {model.groups.column}.")
    imputed = {name for name, rate in zip(names, rates, strict=True) if rate}
    sentences += _methods_by_column(chains, imputed - {names[i] for i in model.rules.derived})
    sentences += _declared_rules(model)
    if chains.traces:
        sentences.append(chains.summary())
    sentences += [_sensitivity_analysis(name, amount) for name, amount in delta.items()]
    return sentences


def patterns(frame: pd.DataFrame, *, max_patterns: int = 10) -> list[tuple[int, str]]:
    """The commonest patterns of gaps: how many rows have each, and what they lack."""
    gaps = frame.isna().set_axis(range(frame.shape[1]), axis=1)
    return [
        (n_rows, listed(frame.columns[list(is_missing)], 12) or "nothing")
        for is_missing, n_rows in gaps.value_counts().head(max_patterns).items()
    ]


def _missing_cells(model: TableModel, frame: pd.DataFrame) -> np.ndarray:
    """The gaps of the modelled columns. A question that a row was not asked is no gap."""
    missing = frame[model.schema.match(frame)].isna().to_numpy(copy=True)
    if model.rules.only_if:
        guesses = model.guess(model.table(frame))
        for index in model.rules.only_if:
            missing[:, index] &= model.rules.asked(index, guesses)
    return missing


def _methods_by_column(chains: Convergence, imputed: set[Hashable]) -> list[str]:
    """One sentence for all the `imputed` columns that share a method."""
    columns_by_method = defaultdict(list)
    for name, method in chains.descriptions.items():
        if name in imputed:
            columns_by_method[method].append(name)
    return [method.sentence(columns) for method, columns in columns_by_method.items()]


def _declared_rules(model: TableModel) -> Iterator[str]:
    rules = model.rules
    names = model.schema.names
    for index, expression in rules.derived.items():
        yield f"{names[index]} was recomputed as {expression}."
    for index, condition in rules.only_if.items():
        yield f"{names[index]} was imputed only where {condition}."
    for index, bounds in rules.lower.items():
        yield f"Imputed values of {names[index]} were constrained to be at least {named(bounds)}."
    for index, bounds in rules.upper.items():
        yield f"Imputed values of {names[index]} were constrained to be at most {named(bounds)}."
    for index, predictors in model.predictors.items():
        others = named([names[other] for other in predictors]) or "its own observed values"
        yield f"{names[index]} was predicted from {others} alone."


def _sensitivity_analysis(name: Hashable, amount: Amount) -> str:
    opening = "As a sensitivity analysis for values missing not at random"
    if isinstance(amount, Mapping):
        [(level, share)] = amount.items()
        return f"{opening}, each draw of {name} was then set to {level} with probability {share}."
    return f"{opening}, the draws of {name} were then shifted by {amount} (delta adjustment)."
