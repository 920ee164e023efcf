"""Find the products and squares that the draws must keep, though nobody declared them.

The search runs on a table that one joint draw has completed. A term is judged in the rows where
the outcome and both of its factors were observed, so it needs no complete rows.
"""

from dataclasses import replace

import numpy as np
from scipy import stats

from mcr_tabular.draws.completion import Completion
from mcr_tabular.draws.plan import MAX_CHAINED_COLUMNS, ChainPlan
from mcr_tabular.draws.relations import Relation
from mcr_tabular.draws.screening import Screen, screen_columns
from mcr_tabular.draws.selection import COVARIATE_LEAF_SIZES, MAX_ROWS, loss_without_forests
from mcr_tabular.draws.stepwise import add_products


def with_found_terms(
    table: Completion,
    seed: int,
    *,
    max_outcomes: int = 3,
    n_tried: int = 5,
    significance: float = 0.05,
    few_columns: int = 5,
) -> ChainPlan:
    """The table's plan, with the relations that it shows and the columns that stay nonlinear.

    1. Each column is screened. The `n_tried` most curved get terms by forward selection.
    2. The one that gains most becomes an outcome. From then on it predicts no other column here,
       since a curve in one direction shows as a fainter one in the others.
    3. That is repeated for up to `max_outcomes`. Any curves that are then left, at a `significance`
       that all the tests share, are for the forests.
    4. If most columns are still curved, and more than `few_columns`, then polynomials are not the
       shape of the table. Found outcomes that are among them are dropped, as nearest donors draw
       those better and sooner.
    """
    plan = table.plan
    tested = _tested_columns(table)
    relations = list(plan.relations)
    screens = screen_columns(table, tested, relations, seed)
    if relations and relations[0].outcome in screens:
        _, extended = add_products(table, relations[0], screens[relations[0].outcome], len(tested))
        if extended.products:
            relations[0] = extended
            screens = screen_columns(table, tested, relations, seed)

    for _ in range(max_outcomes):
        taken = set().union(*(relation.responses for relation in relations))
        offered = [
            index for index in screens if index not in taken and _can_be_outcome(plan, index)
        ]
        offered.sort(key=lambda index: -screens[index].statistics.max())
        found = [
            add_products(table, _plain_relation(plan, index), screens[index], len(tested))
            for index in offered[:n_tried]
        ]
        found = [(gain, relation) for gain, relation in found if relation.products]
        best = max(found, key=lambda pair: pair[0])[1] if found else None
        if best is None or not _is_adequate(table, best, taken, seed):
            break
        relations.append(best)
        screens = screen_columns(table, tested, relations, seed)

    significance /= max(len(tested), 1)
    nonlinear = _curved_columns(plan, screens, significance)
    if len(nonlinear) > max(len(tested) / 2, few_columns):
        found_relations = relations[len(plan.relations) :]
        for relation in found_relations:
            if relation.outcome in nonlinear:
                relations.remove(relation)
                nonlinear |= relation.covariates
    return replace(plan, relations=tuple(relations), nonlinear=frozenset(nonlinear))


def _curved_columns(plan: ChainPlan, screens: dict[int, Screen], significance: float) -> set[int]:
    """Those in a product that predicts some column beyond chance, and those columns."""
    found: set[int] = set()
    for index, screen in screens.items():
        limit = stats.chi2.isf(significance / screen.n_products, 1)
        curved = np.flatnonzero(screen.statistics.max(axis=0) > limit)
        if len(curved):
            found |= {index, *(screen.inputs[place][0] for place in curved)}
    # These tests take the rows for independent, and so see false curves in a group's own values.
    return {index for index in found if not plan.is_constant(index)}


def _tested_columns(table: Completion, *, min_complete: int = 20) -> list[int]:
    """Those with gaps, and as many complete ones that are closest to them, or `min_complete`.

    So the search takes time in proportion to the draws.
    """
    plan = table.plan
    has_gaps = table.gaps.any(axis=0)
    incomplete = np.flatnonzero(has_gaps).tolist()[:MAX_CHAINED_COLUMNS]
    count = max(min(len(incomplete), MAX_CHAINED_COLUMNS - len(incomplete)), min_complete)
    complete = plan.strongest(incomplete, np.flatnonzero(~has_gaps).tolist(), count)
    outcomes = [relation.outcome for relation in plan.relations]
    tested = dict.fromkeys([*incomplete, *outcomes, *complete])
    return [index for index in tested if not plan.is_constant(index)]


def _is_adequate(
    table: Completion, relation: Relation, excluded: set[int], seed: int, *, max_loss: float = 0.05
) -> bool:
    """Whether the relation costs under a share `max_loss` of any of its columns' held-out score.

    It takes its outcome for a polynomial, and denies its covariates the nearest donors.
    """
    plan = table.plan
    for index in [relation.outcome, *sorted(relation.covariates)]:
        is_outcome = index == relation.outcome
        if not (is_outcome or table.gaps[:, index].any()):
            continue
        rng = np.random.default_rng([seed, index])
        rows = rng.permutation(np.flatnonzero(~table.gaps[:, index]))[:MAX_ROWS]
        predictors = plan.offered(index, excluded if is_outcome else excluded | relation.responses)
        if not predictors:
            continue
        parts = [table.encoded(other)[rows] for other in predictors]
        if is_outcome:
            parts.append(plan.terms(relation, table.shown[rows]))
        leaf_sizes = (0,) if is_outcome else COVARIATE_LEAF_SIZES
        values = table.values[rows, index]
        loss = loss_without_forests(plan.codings[index], np.hstack(parts), values, leaf_sizes, rng)
        if loss > max_loss:
            return False
    return True


def _can_be_outcome(plan: ChainPlan, index: int) -> bool:
    """A number or a binary category, on which the user has declared nothing."""
    coding = plan.codings[index]
    is_declared = index in plan.rules.involved or index in plan.chosen_predictors
    return coding.n_inputs == 1 and not is_declared and index != plan.time


def _plain_relation(plan: ChainPlan, index: int) -> Relation:
    distinct = np.unique(plan.known[:, index])
    distinct = distinct[~np.isnan(distinct)]
    return Relation(plan.codings, index, event=distinct[1] if len(distinct) == 2 else None)
