"""The imputer for DataFrames."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from sklearn import get_config
from sklearn.utils.validation import check_is_fitted

from mcr_core import BlendImputer, Imputer, Report, listed, require
from mcr_tabular.compact import CompactTable
from mcr_tabular.draws.convergence import Convergence
from mcr_tabular.draws.sensitivity import Delta, Shift
from mcr_tabular.expansion import in_parts
from mcr_tabular.fitting import DEFAULT, fit_model, make_blend, without_rows
from mcr_tabular.frames import KINDS, as_kind, converted, selected, with_fills
from mcr_tabular.large.sample import Sample, count_gaps
from mcr_tabular.lazy import lazily, sample_of
from mcr_tabular.partitions import is_dask, whole_seed
from mcr_tabular.rules.declaring import Bounds
from mcr_tabular.schema import CategoryColumn, Schema, as_frame, check_finite
from mcr_tabular.schema.inputs import warn
from mcr_tabular.summary import column_errors, costs_by_column, summarise
from mcr_tabular.support import Support, warn_of_extrapolation
from mcr_tabular.totals import find_totals

if TYPE_CHECKING:
    from mcr_core import Critic, Discrepancy, Predictor, Stopper

NO_TARGET: Any = ...


class TableImputer(Imputer, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Fill a DataFrame's gaps. Its index, column order, dtypes and observed values are kept.

    Numbers, integers, booleans and categories are modelled. Identifiers, dates and free text are
    passed through. A polars frame or an Arrow table comes back as one. So does a Dask DataFrame,
    lazily, from `transform`, `sample` and `predict_interval`.

    Parameters
    ----------
    imputer : str or instance
        By default the blend of `candidates` and a network. Any other is used alone.
    candidates, time_budget, n_jobs, progress, random_state
        As for `mcr_core.StackingImputer`. The defaults are linear models, kernel ridge and trees.
    predictor, discrepancy, stopper, weight, device : optional
        Settings of the network, as in `mcr_core.MCRImputer`. The network and its penalty are tried
        only where they may pay, unless a part or a weight above 0 is given.
    critic : str or Critic, optional
        The discrepancy's critic. Given alone, it chooses the Wasserstein discrepancy.
    bounds : dict, optional
        {column: (low, high)}, in place of the inferred range. An end is a number, None, or an
        expression in other columns, such as "start" or "detection_limit".
    derived : dict, optional
        {column: expression}, such as {"bmi": "weight / height ** 2"}.
    only_if : dict, optional
        {column: condition} for a skip pattern, such as {"cigarettes": "smoker == 'yes'"}.
    formula : str, optional
        The analysis model, which the draws then respect: "y ~ x1 * x2 + z", or
        "Surv(time, event) ~ x + log(z)".
    predictors : dict, optional
        {column: the only columns that may predict it}.
    column_imputers : dict, optional
        {column: the name or instance of the imputer that predicts it}.
    n_sweeps : int, optional
        Of each chain over the columns. By default 5, or 10 with a formula or a detection limit.
    leave : list
        Columns to neither fill nor learn from.
    kinds : dict, optional
        {column: "measurement", "category", "identifier" or "date"}, in place of the inferred kind.
    not_na : dict, optional
        {column: the value or values that are real, though they look like codes for a gap}.
    cv : int or scikit-learn splitter, optional
        How rows are held out.
    preset : {"default", "fast"}
        "fast" leaves the trees and the networks, and so MCR, out of the blend.
    detection_limits : bool, optional
        Whether gaps that the data show to lie below a detection limit are filled as censored.
        By default they are, unless you name candidates without "default" or "left-censored".
    keep_rows : bool
        If False, the model holds no row of the table, and can be shared. It gives fills and
        intervals, but no draws. Its summary says what that cost in accuracy.

    Attributes
    ----------
    errors_ : DataFrame
        For each column with gaps: the error to expect, its standard error, and the mean's error.
    report_ : mcr_core.Report
    censored_ : list
        The columns whose gaps were found to lie below a detection limit.

    Examples
    --------
    >>> frame = pd.DataFrame({"x": [1, 2, 3, 4, 5], "y": [2, 4, None, 8, 10]})
    >>> TableImputer(random_state=0).fit_transform(frame)["y"].round(1).tolist()
    [2.0, 4.0, 6.0, 8.0, 10.0]
    """

    def __init__(
        self,
        imputer: str | Any = "core:blend",
        *,
        candidates: Sequence[str | Any] = DEFAULT,
        predictor: str | Predictor | None = None,
        discrepancy: str | Discrepancy | None = None,
        critic: str | Critic | None = None,
        stopper: str | Stopper | None = None,
        weight: float | None = None,
        device: str | None = None,
        bounds: Bounds | None = None,
        derived: Mapping[Any, str] | None = None,
        only_if: Mapping[Any, str] | None = None,
        formula: str | None = None,
        predictors: Mapping[Any, Sequence[Any]] | None = None,
        column_imputers: Mapping[Any, str | Any] | None = None,
        n_sweeps: int | None = None,
        leave: Collection[Any] = (),
        kinds: Mapping[Any, str] | None = None,
        not_na: Mapping[Any, Any] | None = None,
        cv: Any = None,
        preset: str = "default",
        detection_limits: bool | None = None,
        keep_rows: bool = True,
        time_budget: float | None = None,
        n_jobs: int | None = None,
        progress: bool = True,
        random_state: int | None = None,
    ) -> None:
        self.imputer = imputer
        self.candidates = candidates
        self.predictor = predictor
        self.discrepancy = discrepancy
        self.critic = critic
        self.stopper = stopper
        self.weight = weight
        self.device = device
        self.bounds = bounds
        self.derived = derived
        self.only_if = only_if
        self.formula = formula
        self.predictors = predictors
        self.column_imputers = column_imputers
        self.n_sweeps = n_sweeps
        self.leave = leave
        self.kinds = kinds
        self.not_na = not_na
        self.cv = cv
        self.preset = preset
        self.detection_limits = detection_limits
        self.keep_rows = keep_rows
        self.time_budget = time_budget
        self.n_jobs = n_jobs
        self.progress = progress
        self.random_state = random_state

    def fit(self, X: pd.DataFrame, y: Any = NO_TARGET, *, groups: Any = None) -> Self:
        """Learn from a table.

        Parameters
        ----------
        X : DataFrame
        y : optional
            Not learned from. scikit-learn's pipelines always pass it, and are known by that.
        groups : column name or array-like, optional
            Rows that share a label, such as a patient's visits, are held out together. A column
            that is constant within groups stays so, and the others borrow from their group.
        """
        given = sample_of(X, groups, self.random_state, self.progress) if is_dask(X) else X
        sample = given if isinstance(given, Sample) else None
        frame = as_frame(sample.frame if sample else X)
        # A sample cannot show the sums of the whole table.
        is_whole = sample is None or len(frame) == sample.census.n_rows
        totals = find_totals(frame) if is_whole else np.arange(0)
        self.n_totals_ = len(totals)
        frame, groups = without_rows(frame, groups, totals)
        self.model_, matrix = fit_model(self, frame, groups, sample)
        self.support_ = Support.fit(matrix, self.blend_.blocks_, self.holds_rows)
        gaps = pd.Series(frame.isna().to_numpy(bool).sum(0), frame.columns)
        gaps = count_gaps(sample.census, frame.columns) if sample and not is_whole else gaps
        self.gaps_ = gaps.loc[self.schema_.names].tolist()
        self.n_features_in_, self.in_pipeline_ = frame.shape[1], y is not NO_TARGET
        self.columns_ = list(frame.columns)
        if all(isinstance(name, str) for name in frame.columns):
            self.feature_names_in_ = frame.columns.to_numpy(object)
        return self

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        """A copy of the table with a best guess in each gap. Columns are matched by name.

        They keep their order; but inside scikit-learn, which goes by position, they take the names
        and the order that they were fitted with.
        """
        if is_dask(X):
            return lazily(self, X, lambda own, rows, _: [own.transform(rows)], 1)[0]
        frame, table = self._to_fill(X)
        filled = with_fills(X, self._written(frame, self.model_.guess(table)))
        kind = (
            getattr(self, "_sklearn_output_config", {}).get("transform")
            or get_config()["transform_output"]
        )
        if self.in_pipeline_ or kind != "default":
            filled = self._as_fitted(filled)
        return filled if kind == "default" else as_kind(filled, kind)

    def fit_transform(self, X: pd.DataFrame, y: Any = NO_TARGET, **options: Any) -> pd.DataFrame:
        """`fit`, then `transform`."""
        return self.fit(X, y, **options).transform(X)

    def set_output(self, *, transform: str | None = None) -> Self:
        """As in scikit-learn. By default the output is the same kind of frame as the input."""
        require(transform in (None, *KINDS), "transform", transform, f"one of {KINDS}")
        if transform is not None:
            self._sklearn_output_config = {"transform": transform}  # which `clone` copies
        return self

    def sample(
        self,
        X: pd.DataFrame,
        n_draws: int = 10,
        *,
        delta: Delta | None = None,
        random_state: int | None = None,
        part: int = 0,
    ) -> list[pd.DataFrame]:
        """Independently completed copies of the table: multiple imputations, to analyse and pool.

        Parameters
        ----------
        X : DataFrame
        n_draws : int
        delta : dict, optional
            For a sensitivity analysis, {column: amount to add to its draws}. An amount may be an
            expression, as "-2 * (arm == 'active')". A category takes {level: share moved to it}.
        random_state : int, optional
            The same model gives the same draws, unless this asks for others.
        part : int
            To draw a large table in parts, number them.
        """
        check_is_fitted(self)
        BlendImputer.check_request(n_draws)
        self.blend_.check_rows()
        shift, seed = Shift(delta or {}, self.model_.rules), whole_seed(random_state)
        if is_dask(X):

            def draw(own: Self, rows: pd.DataFrame, block: int) -> list[pd.DataFrame]:
                return own.sample(rows, n_draws, delta=delta, random_state=seed, part=part + block)

            return lazily(self, X, draw, n_draws, random=True)
        frame, table = self._to_fill(X)
        draws = self._draw(table, n_draws, seed, part)
        rng = np.random.default_rng([self.model_.seed, part])
        shown = (shift.applied(draw, *table, rng) for draw in draws)
        return [with_fills(X, self._written(frame, draw)) for draw in shown]

    def convergence(self, X: pd.DataFrame, n_draws: int = 10) -> Convergence:
        """How the chains behind `sample(X, n_draws)` went.

        Returns
        -------
        Convergence
            Each column's `r_hat`, its `traces` for `plots.traces`, and the `methods` that drew it.
        """
        BlendImputer.check_request(n_draws)
        return self.model_.convergence(self._read(X)[1], n_draws)

    def predict_interval(
        self, X: pd.DataFrame, coverage: float = 0.9
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Copies of the table with the lower and the upper conformal limit in each gap of a number.

        Each block's intervals hold `coverage` of its true values, if the rows that lack it are like
        the rows that have it. Categories keep their gaps: see `predict_proba`.
        """
        if is_dask(X):
            lower, upper = lazily(
                self, X, lambda own, rows, _: own.predict_interval(rows, coverage), 2
            )
            return lower, upper
        frame, table = self._to_fill(X)
        lower, upper = (self._written(frame, side) for side in self.model_.limits(table, coverage))
        return with_fills(X, lower), with_fills(X, upper)

    def predict_proba(self, X: pd.DataFrame) -> dict[Any, pd.DataFrame]:
        """For each category, the probability of each of its levels in each row."""
        frame, table = self._to_fill(X)
        names = self.schema_.match(frame)
        found = self.model_.probabilities(table) if self.schema_.one_hot else {}
        return {
            names[index]: converted(odds.set_axis(frame.index), X) for index, odds in found.items()
        }

    def extrapolated(self, X: pd.DataFrame) -> pd.DataFrame:
        """True at each gap whose row lies far outside the rows that its column was learned from."""
        return converted(self._extrapolated(*self._read(X)), X)

    def summary(self) -> str:
        """The error to expect, the blend's weights and what MCR added, in a few lines."""
        check_is_fitted(self)
        censored = [self.schema_.names[index] for index in self.model_.rules.censored]
        note = f"\nCensored, so that no hidden value can show their error: {listed(censored)}."
        text = summarise(self.errors_, self.report_) + note * bool(censored)
        if self.n_totals_:
            text += f"\nRows of totals or means, neither learned from nor filled: {self.n_totals_}."
        return "\n".join([text, *costs_by_column(self.model_), *self.schema_.describe()])

    @property
    def holds_rows(self) -> bool:
        return self.blend_.holds_rows if hasattr(self, "model_") else self.keep_rows

    @property
    def errors_(self) -> pd.DataFrame:
        check_is_fitted(self)
        return column_errors(self.model_, self.gaps_)

    @property
    def report_(self) -> Report:
        check_is_fitted(self)
        return self.blend_.report_

    @property
    def censored_(self) -> list[Any]:
        check_is_fitted(self)
        return [self.schema_.names[index] for index in np.flatnonzero(self.model_.is_censored)]

    @property
    def schema_(self) -> Schema:
        return self.model_.schema

    @property
    def blend_(self) -> BlendImputer:
        return self.model_.blend

    def export_state(self) -> dict[str, Any]:
        state = super().export_state()
        if not self.holds_rows:
            # Labels given apart from the table are one for each row, and fit that table alone.
            groups = replace(self.model_.groups, labels=None, fingerprint="")
            state["model_"] = replace(self.model_, groups=groups)
        return state

    def sharing_note(self, path: str | os.PathLike[str]) -> str:
        """What the model, saved at `path`, holds of the data: any rows, and whose labels."""
        categories = (c for c in self.schema_.columns if isinstance(c, CategoryColumn))
        labelled = [column.name for column in categories if column.is_text]
        labels = f" It names the levels of {listed(labelled, len(labelled))}." if labelled else ""
        return super().sharing_note(path) + labels

    def _held_data(self) -> str:
        if self.model_.known is None:
            return super()._held_data()
        return f"{len(self.model_.known):,} rows of the data"

    def _as_fitted(self, filled: Any) -> Any:
        frame = as_frame(filled)
        fitted = dict(zip(self.schema_.match(frame), self.schema_.names, strict=True))
        places = {name: place for place, name in enumerate(self.columns_)}
        names = {name: fitted.get(name, name) for name in frame}
        order = sorted(names, key=lambda name: places.get(names[name], len(places)))
        return selected(filled, {name: names[name] for name in order})

    def _uses_mcr(self) -> bool:
        blend = make_blend(self)
        return any(getattr(imputer, "weight", 0) for imputer in (blend.network, *blend.candidates))

    def _read(self, X: Any) -> tuple[pd.DataFrame, CompactTable]:
        check_is_fitted(self)
        frame = as_frame(X)
        check_finite(frame[self.schema_.match(frame)])
        return frame, self.model_.table(frame)

    def _to_fill(self, X: Any) -> tuple[pd.DataFrame, CompactTable]:
        frame, table = self._read(X)
        self.schema_.warn_of_new_values(frame)
        constant = self.model_.rules.constant
        if table.groups is None and np.isnan(table.known[:, constant]).any():
            names = listed(self.schema_.names[index] for index in constant)
            warn(
                f"These rows' groups are unknown, so {names} may differ within one. Fit with a "
                "column of groups, and keep it in the table."
            )
        warn_of_extrapolation(self._extrapolated(frame, table).sum())
        return frame, table

    def _written(self, frame: pd.DataFrame, values: np.ndarray) -> pd.DataFrame:
        """A copy of the frame with the fills. A row of totals keeps its gaps."""
        if self.n_totals_:
            values = values.copy()
            values[find_totals(frame)] = np.nan
        return self.schema_.write(frame, values)

    def _draw(
        self, table: CompactTable, count: int, seed: int | None = None, part: int = 0
    ) -> list[np.ndarray]:
        draws, convergence = self.model_.draw(table, count, seed, part)
        if unsettled := convergence.unsettled:
            warn(
                f"The chains still differ for {listed(unsettled)} (R-hat above 1.5). Raise "
                "n_sweeps (--sweeps), or say which columns are derived from others."
            )
        return draws

    def _extrapolated(self, frame: pd.DataFrame, table: CompactTable) -> pd.DataFrame:
        def exceeded(part: CompactTable) -> np.ndarray:
            return self.support_.exceeded(self.model_.expand(part))[:, self.schema_.starts]

        flags = in_parts(exceeded, table, self.schema_).astype(bool)
        flags &= ~self.model_.is_censored  # They are meant to lie outside.
        for index in self.model_.rules.only_if:
            flags[:, index] &= self.model_.rules.asked(index, table.known)
        modelled = pd.DataFrame(flags, columns=self.schema_.match(frame))
        spread = modelled.reindex(columns=frame.columns, fill_value=False).to_numpy(bool)
        return frame.isna().astype(bool) & spread
