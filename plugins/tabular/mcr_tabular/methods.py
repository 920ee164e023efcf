"""A paper's methods paragraph on its multiple imputation, and the references for it."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator
from importlib.metadata import version

import numpy as np
import pandas as pd

from mcr_core import listed
from mcr_tabular.analysis.pooled import PooledFit
from mcr_tabular.design_summary import describe_time
from mcr_tabular.draws.convergence import Convergence
from mcr_tabular.draws.description import named
from mcr_tabular.model import TableModel
from mcr_tabular.sensitivity.scenario import Scenario

#: By the words that cite each.
REFERENCES = {
    "Barnard and Rubin, 1999": "Barnard J, Rubin DB (1999). Small-sample degrees of freedom with "
    "multiple imputation. Biometrika 86, 948-955.",
    "Bartlett et al., 2015": "Bartlett JW, Seaman SR, White IR, Carpenter JR (2015). Multiple "
    "imputation of covariates by fully conditional specification: accommodating the substantive "
    "model. Statistical Methods in Medical Research 24, 462-487.",
    "Carpenter et al., 2013": "Carpenter JR, Roger JH, Kenward MG (2013). Analysis of longitudinal "
    "trials with protocol deviation: a framework for relevant, accessible assumptions, and "
    "inference via multiple imputation. Journal of Biopharmaceutical Statistics 23, 1352-1371.",
    "Rubin, 1987": "Rubin DB (1987). Multiple Imputation for Nonresponse in Surveys. Wiley.",
    "Seaman et al., 2012": "Seaman SR, White IR, Copas AJ, Li L (2012). Combining multiple "
    "imputation and inverse-probability weighting. Biometrics 68, 129-137.",
    "van Buuren and Groothuis-Oudshoorn, 2011": "van Buuren S, Groothuis-Oudshoorn K (2011). mice: "
    "multivariate imputation by chained equations in R. Journal of Statistical Software 45(3), "
    "1-67.",
}


def methods(
    model: TableModel,
    frame: pd.DataFrame,
    chains: Convergence,
    n_draws: int,
    scenario: Scenario,
    fit: PooledFit | None,
) -> str:
    """What was missing, and how it was imputed and analysed. `n_draws` is 0 if it is not known."""
    names = model.schema.names
    missing = _missing_cells(model, frame)
    incomplete = missing.any(axis=1)
    rates = missing.mean(axis=0)
    mechanism = "missing at random"
    if model.has_detection_limit:
        mechanism = "missing not at random, with low values more likely to go undetected"
    times = f" {n_draws} times" if n_draws else ""
    approach = "by multiple imputation (Rubin, 1987)"
    if chains.traces:
        approach = "by chained equations (van Buuren and Groothuis-Oudshoorn, 2011)"
    seed = model.blend.random_state
    seeded = f"random seed {seed}" if isinstance(seed, int) else "no fixed random seed"

    sentences = [
        f"Of {len(frame):,} rows, {incomplete.sum():,} ({incomplete.mean():.0%}) lacked a value in "
        f"at least one of the {len(names)} columns of the imputation model. The most incomplete "
        f"column was {names[rates.argmax()]}, with {rates.max():.0%} missing.",
        f"Values were assumed to be {mechanism}, and were imputed{times} {approach}, with MCR "
        f"{version('mcr-tabular')} and {seeded}. The imputation model included "
        f"{named(model.schema.with_context.names)}.",
        *_design(model),
        *_compatible_models(model, chains),
    ]
    imputed = {name for name, rate in zip(names, rates, strict=True) if rate}
    sentences += _methods_by_column(chains, imputed - {names[i] for i in model.rules.derived})
    sentences += _declared_rules(model)
    if chains.traces:
        sentences.append(chains.summary())
    sentences += scenario.sentences()
    if fit:
        sentences.append(
            f"The model {model.formula} was fitted to each completed data set. {fit.description} "
            "The estimates were combined by Rubin's rules (Rubin, 1987), with degrees of freedom "
            "for small samples (Barnard and Rubin, 1999)."
        )
    return " ".join(sentences)


def references(text: str) -> list[str]:
    """The works that a text cites."""
    cited = set(re.findall(r"\(([^()]+)\)", text))
    return [work for citation, work in REFERENCES.items() if citation in cited]


def patterns(frame: pd.DataFrame, *, max_patterns: int = 10) -> list[tuple[int, str]]:
    """The commonest patterns of gaps: how many rows have each, and what they lack."""
    gaps = frame.isna().set_axis(range(frame.shape[1]), axis=1)
    return [
        (n_rows, listed(frame.columns[list(is_missing)], 12) or "nothing")
        for is_missing, n_rows in gaps.value_counts().head(max_patterns).items()
    ]


def _missing_cells(model: TableModel, frame: pd.DataFrame) -> np.ndarray:
    """The gaps of the modelled columns. A question that a row was not asked is no gap."""
    missing = model.schema.gaps(frame)
    if model.rules.only_if:
        guesses = model.guess(model.table(frame))
        for index in model.rules.only_if:
            missing[:, index] &= model.rules.asked(index, guesses)
    return missing


def _design(model: TableModel) -> Iterator[str]:
    names = model.schema.names
    if model.groups.column is not None:
        yield f"Rows were treated as grouped by {model.groups.column}."
    if model.groups.time is not None:
        yield f"The time within a group was {describe_time(model)}."
    if model.known_weights is not None:
        yield (
            "The survey weights, and their interactions with the other predictors, were included "
            "as predictors (Seaman et al., 2012)."
        )
    for each in model.unlinked:
        first, second = (named([names[i] for i in block]) for block in (each.first, each.second))
        yield (
            f"No row had {first} together with {second}, so their relation is not identified; they "
            "were imputed as independent, given the other columns."
        )


def _compatible_models(model: TableModel, chains: Convergence) -> Iterator[str]:
    if model.formula:
        yield (
            f"The imputations were made compatible with the analysis model {model.formula} "
            "(Bartlett et al., 2015)."
        )
    for outcome, terms in chains.terms.items():
        yield (
            f"A search for interactions and squares found {named(terms)} in the regression of "
            f"{outcome}, and the imputations were made compatible with it (Bartlett et al., 2015)."
        )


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
