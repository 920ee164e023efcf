"""Hide known values and collect what each method makes of them."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.impute import KNNImputer

from mcr_core import Dataset, MCRError, MCRWarning, create, listed, progress_bar
from mcr_tabular import expansion
from mcr_tabular.evaluation.result import OURS, WITHOUT, Evaluation
from mcr_tabular.evaluation.scores import Guesses, score
from mcr_tabular.evaluation.units import held_together, with_labels
from mcr_tabular.fitting import without_rows
from mcr_tabular.imputer import TableImputer
from mcr_tabular.rules.declaring import declared_by
from mcr_tabular.schema import Schema, as_frame, as_names
from mcr_tabular.simulation import GapSimulator
from mcr_tabular.totals import find_totals

FOLDS, ENOUGH_ROWS, ENOUGH_UNITS, MAX_PROBES, NEIGHBOUR_ROWS = 5, 400, 5, 3000, 3000


def evaluate(
    frame: pd.DataFrame,
    imputer: TableImputer | str | Any = None,
    *,
    groups: Any = None,
    time: Any = None,
    gaps: GapSimulator | None = None,
    coverage: float = 0.9,
    random_state: int | None = None,
) -> Evaluation:
    """Score an imputer, with MCR and without, beside the mean, nearest neighbours and regression.

    A fifth of the rows is held out at a time, until enough are.

    Parameters
    ----------
    frame : DataFrame
    imputer : TableImputer, str or instance, optional
        By default `TableImputer()`.
    groups, time : column name or array-like, optional
        Hold out whole groups, or whole stretches of time.
    gaps : GapSimulator, optional
        It hides values instead, all at once, and each method is fitted on what is left.
    coverage : float
        Of the intervals to test.
    random_state : int, optional

    Examples
    --------
    >>> frame = pd.DataFrame({"x": np.arange(60.0), "y": np.sqrt(np.arange(60.0))})
    >>> frame.loc[::4, "y"] = np.nan
    >>> account = str(evaluate(frame, "regression", random_state=0))
    """
    if not 0 < coverage < 1:
        raise MCRError(f"coverage must be between 0 and 1, such as 0.9, not {coverage!r}.")
    grouped = groups is not None or time is not None
    if gaps and grouped:
        raise MCRError("Simulated gaps fall on single rows, not on groups or times. Choose one.")
    frame, rng = as_frame(frame), np.random.default_rng(random_state)
    frame, groups = with_labels(frame, groups, "groups")
    frame, time = with_labels(frame, time, "time")
    frame, _ = without_rows(frame, None, find_totals(frame))
    units = held_together(frame, groups, time, rng)
    if not isinstance(imputer, TableImputer):
        imputer = TableImputer(imputer or "core:blend", random_state=random_state)
    ours = clone(imputer)
    ours.leave = [*as_names(ours.leave), *(name for name in (groups, time) if name is not None)]
    schema = Schema.infer(frame, ours.leave, declared_by(ours, frame))
    # With values hidden, a fit could take a column for another kind.
    ours.set_params(**schema.as_settings())
    ours.leave = list(schema.passed)
    affordable_rows = expansion.LEARNED_CELLS // len(schema.labels)
    if Dataset.has_many_levels(schema.one_hot) and len(frame) > affordable_rows:
        raise MCRError(
            f"With a column for each level of its categories, the table has {len(schema.labels):,} "
            "columns, and its rivals would take gigabytes to fit. Evaluate at most "
            f"{affordable_rows:,} of its rows, or leave some categories out."
        )
    values = schema.encode(frame)
    data = Dataset.prepare(values, schema.one_hot, None, rng)
    experiment = Experiment(frame, values, schema, data, ours, coverage, units, grouped)
    with warnings.catch_warnings():
        # The hidden cells would set off warnings that say nothing about the user's table.
        warnings.simplefilter("ignore", MCRWarning)
        parts = experiment.simulate(gaps, rng) if gaps else experiment.cross_validate(rng)
    # For its warning, if the rows with gaps are unlike those that could be tested.
    create("imputer", "core:constant").fit(values, one_hot=schema.one_hot, names=schema.labels)
    if not any(part.asked.any() for part in parts):
        raise MCRError(
            "No known value could be both hidden and learned. Give more complete rows"
            f"{', or a higher rate' if gaps else ''}."
        )
    guesses = Guesses.join(parts)
    rates = guesses.asked.mean(axis=0) if gaps else data.gaps.rates
    result = score(guesses, schema, data, rates, coverage, rng)
    if gaps:
        return replace(result, pattern=f"in simulated gaps: {gaps}")
    if not np.isnan(values).any():
        return replace(result, pattern="in scattered gaps, as the table has none of its own")
    return result


@dataclass(frozen=True)
class Experiment:
    frame: pd.DataFrame
    values: np.ndarray
    schema: Schema
    data: Dataset
    imputer: TableImputer
    coverage: float
    units: np.ndarray
    grouped: bool

    def cross_validate(self, rng: np.random.Generator) -> list[Guesses]:
        parts: list[Guesses] = []
        with progress_bar(FOLDS, self.imputer.progress) as show:
            for fold in range(FOLDS):
                show(fold, f"Holdout {fold + 1}")
                parts += self._hold_out(self.units % FOLDS == fold, rng)
                rows = sum(part.shares.sum() for part in parts)
                units = sum(len(np.unique(part.units)) for part in parts)
                if rows >= ENOUGH_ROWS and units >= ENOUGH_UNITS:
                    break
        return parts

    def simulate(self, gaps: GapSimulator, rng: np.random.Generator) -> list[Guesses]:
        """No method sees a hidden value, so each inherits the bias that such gaps cause."""
        names = [column.name for column in self.schema.columns]
        holed = gaps.hide(self.frame[names], rng)
        training = self.schema.encode(holed)
        asked = np.isnan(training) & ~np.isnan(self.values) & ~np.isnan(training).all(axis=0)
        rows = rng.permutation(np.flatnonzero(asked.any(axis=1)))[:MAX_PROBES]
        if not len(rows):
            return []
        table = self.frame.copy()
        table[names] = holed
        return [
            self._guess(table, None, rows, training[rows], asked[rows], np.ones(len(rows)), rng)
        ]

    def _hold_out(self, held_out: np.ndarray, rng: np.random.Generator) -> list[Guesses]:
        """One holdout, if it has anything to test. No method sees any of its rows in fitting."""
        learnable = ~np.isnan(self.values[~held_out]).all(axis=0)
        rows, shown, asked, shares = self._probes(np.flatnonzero(held_out), learnable, rng)
        if not len(rows):
            return []
        groups = self.units[~held_out] if self.grouped else None
        return [self._guess(self.frame[~held_out], groups, rows, shown, asked, shares, rng)]

    def _guess(
        self,
        training: pd.DataFrame,
        groups: np.ndarray | None,
        rows: np.ndarray,
        shown: np.ndarray,
        asked: np.ndarray,
        shares: np.ndarray,
        rng: np.random.Generator,
    ) -> Guesses:
        hidden = pd.DataFrame(np.isnan(shown)[:, self.schema.starts])
        hidden.columns = [column.name for column in self.schema.columns]
        probes = self.frame.iloc[rows].reset_index(drop=True)
        probes = probes.mask(hidden.reindex(columns=probes.columns, fill_value=False))
        fills = self._peers(self.schema.encode(training), shown, rng)
        draws = dict(fills)
        fills = {name: self._named_levels(own) for name, own in fills.items()}
        variants = {OURS: self.imputer}
        if self.imputer._uses_mcr():
            variants[WITHOUT] = clone(self.imputer).set_params(weight=0)
            if self.imputer.weight and not (self.imputer.discrepancy or self.imputer.critic):
                # Naming a part has the network trained in full, as it is with a weight.
                variants[WITHOUT].set_params(discrepancy="core:sinkhorn")
        for name, variant in variants.items():
            model = clone(variant).fit(training, groups=groups)
            self._refuse_censored(model)
            fills[name] = self._strict(self.schema.compact(model.transform(probes)), rows)
            draws[name] = self.schema.encode(model.sample(probes, 1)[0])
            if variant is self.imputer:
                lower, upper = map(
                    self.schema.encode, model.predict_interval(probes, self.coverage)
                )
        truth = self.values[rows]
        asked &= ~np.isnan(fills[OURS])
        covered = (lower <= truth) & (truth <= upper)
        return Guesses(truth, asked, covered, shares, self.units[rows], fills, draws)

    def _refuse_censored(self, model: TableImputer) -> None:
        """Simulated gaps may lie low too, but their values are known."""
        censored = model.blend_.is_censored_[model.schema_.starts]
        names = [model.schema_.names[index] for index in np.flatnonzero(censored)]
        if names := [name for name in names if self.frame[name].isna().any()]:
            raise MCRError(
                f"The gaps of {listed(names)} lie below a detection limit, so hiding known values "
                "cannot test their fills. Leave those columns out (--leave) to test the others."
            )

    def _named_levels(self, fills: np.ndarray) -> np.ndarray:
        """To guess that a level is one of the rare ones is not to guess it."""
        pooled = [span.stop - 1 for c, span in self.schema.placed if getattr(c, "has_other", False)]
        return np.where(np.isin(np.arange(fills.shape[1]), pooled), 0, fills)

    def _strict(self, fills: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Rare levels share a column, so the wrong one of them must count as a common one."""
        truth = self.schema.compact(self.frame.iloc[rows])
        first_rare = [len(getattr(c, "levels", ())) or np.inf for c in self.schema.columns]
        confused = (np.minimum(fills, truth) >= first_rare) & (fills != truth)
        return self.schema.expand(np.where(confused, 0, fills))

    def _probes(
        self, held_out: np.ndarray, learnable: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, ...]:
        gaps, parts = self.data.gaps, []
        for block, share in zip(gaps.blocks, gaps.shares, strict=True):
            asked = (
                ~np.isnan(self.values[held_out]) & np.isin(range(len(learnable)), block) & learnable
            )
            paired = gaps.pairs(self.values, block)[held_out]
            usable = np.flatnonzero(paired & (asked.sum(axis=1) >= len(block) / 2))
            usable = rng.permutation(usable)[: max(MAX_PROBES // len(gaps.blocks), 30)]
            shown = gaps.hide(self.values[held_out[usable]], block, rng)
            parts.append((held_out[usable], shown, asked[usable], np.full(len(usable), share)))
        return tuple(np.concatenate(part) for part in zip(*parts, strict=True))

    def _peers(
        self, training: np.ndarray, shown: np.ndarray, rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        scaler = self.data.scaler
        # The rows that know the most go first, so that a scarce block keeps its neighbours.
        order = np.lexsort((rng.random(len(training)), np.isnan(training).sum(axis=1)))
        pool = training[np.union1d(order[:NEIGHBOUR_ROWS], rng.permutation(order)[:NEIGHBOUR_ROWS])]
        neighbours = KNNImputer(keep_empty_features=True).fit(scaler.standardise(pool))
        mean, regression = (
            create("imputer", name).fit(training, one_hot=self.schema.one_hot).transform(shown)
            for name in ("core:constant", "core:regression")
        )
        near = scaler.restore(neighbours.transform(scaler.standardise(shown)))
        return {"mean": mean, "neighbours": near, "regression": regression}
