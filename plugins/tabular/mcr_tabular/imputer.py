"""The imputer for DataFrames."""

import os
from collections.abc import Hashable
from dataclasses import replace
from typing import Any, Self, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn import get_config
from sklearn.utils.validation import check_is_fitted

from mcr_core import BlendImputer, Report, listed, require
from mcr_tabular.cautions import (
    marked,
    outside_support,
    warn_of_chains,
    warn_of_rows,
)
from mcr_tabular.compact import CompactTable
from mcr_tabular.design_summary import correlation_bounds
from mcr_tabular.draws.convergence import Convergence
from mcr_tabular.fitting import drop_rows, fit_model
from mcr_tabular.frames import KINDS, NativeFrame, as_kind, converted, with_columns, with_fills
from mcr_tabular.large.sample import TableSample, count_gaps
from mcr_tabular.lazy import lazily, sample_of
from mcr_tabular.partitions import is_dask, whole_seed
from mcr_tabular.pipelines import Indicators, in_fitted_order
from mcr_tabular.schema import CategoryColumn, Schema, as_frame
from mcr_tabular.sensitivity.correlation import PartialCorrelations
from mcr_tabular.sensitivity.delta import Delta
from mcr_tabular.sensitivity.reference import Reference
from mcr_tabular.sensitivity.scenario import Scenario
from mcr_tabular.settings import TableSettings, make_blend
from mcr_tabular.study.reading import whole_groups
from mcr_tabular.study.survey import PerRow, Survey
from mcr_tabular.summary import column_errors, summarise, summarise_new_rows
from mcr_tabular.support import Support
from mcr_tabular.totals import find_totals

#: The default of `y`. It is not None, which is what a pipeline passes when it has no target.
NO_TARGET = ...


class TableImputer(TableSettings, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Fill a DataFrame's gaps. Its index, column order, dtypes and observed values are kept.

    Numbers, integers, booleans and categories are modelled. Dates help to predict them, and are
    passed through with identifiers and free text. A polars frame or an Arrow table comes back as
    one. So does a Dask DataFrame, lazily, from `transform`, `sample`, `predict_interval` and
    `predict_error`.

    Parameters
    ----------
    imputer : str or Imputer
        By default, the blend of `candidates`. Any other imputer is used alone.
    candidates, time_budget, n_jobs, progress, random_state
        As for `mcr_core.StackingImputer`. The defaults are linear models, kernel ridge and trees.
    predictor, discrepancy, stopper, weight, device : optional
        Settings of the network, as in `mcr_core.MCRImputer`. It joins the blend only for wide
        blocks in 5,000 rows or more, unless a part or a weight above 0 is given.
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
        The analysis model, which the draws then respect: "y ~ x1 * x2 + ns(z, 3)",
        "y ~ arm * week + (1 | id)" or "Surv(time, event) ~ x + log(z)".
    family : {"linear", "logistic", "poisson", "ordinal"}, optional
        The formula's kind of regression, where its outcome does not tell.
    time : column name, optional
        The column that orders the rows of a group, such as a patient's visits. By default it is
        looked for.
    predictors : dict, optional
        {column: the only columns that may predict it}.
    column_imputers : dict, optional
        {column: the name or instance of the imputer that predicts it}.
    n_sweeps : int, optional
        The iterations of the chained equations that make a draw. By default 5; or 10 with a
        formula, found terms or a declared detection limit.
    leave : list
        Columns to neither fill nor learn from.
    kinds : dict, optional
        {column: "measurement", "category", "identifier", "date" or "filled-date"}, in place of the
        inferred kind.
    not_na : dict, optional
        {column: the value or values that are real, though they look like codes for a gap}.
    cv : int or scikit-learn splitter, optional
        How rows are held out to measure the error: a number of folds, or a splitter.
    preset : {"default", "fast"}
        "fast" blends linear models alone. They fit at once, and make a small model.
    add_indicator : bool
        As in scikit-learn, `transform` adds a column "missingindicator_NAME" for each filled column
        that had gaps in the fit. It is 1 where the value was missing, and 0 elsewhere.
    detection_limits : bool, optional
        Whether gaps that the data show to lie below a detection limit are filled as censored.
        By default they are, unless you name candidates without "default" or "left-censored".
        To give a limit that you know, use `bounds`.
    keep_rows : bool
        If False, the model holds no row of the table, and can be shared. It gives fills and
        intervals, but no draws. Its summary says what that cost in accuracy.

    Attributes
    ----------
    errors_ : DataFrame
        For each column with gaps: the `error` to expect, its `standard_error`, and the `baseline`,
        which is the error of the mean or mode. The `measure` is the RMSE, or the share wrong.
        `untested` counts the gaps in a level, such as a batch, that never has the column.
    report_ : mcr_core.Report
        The blend's weights and its held-out errors.
    censored_ : list
        The columns whose gaps were found to lie below a detection limit.
    unidentified_ : DataFrame
        For each two columns that no row has together: the `lower` and the `upper` bound on their
        correlation, and the one that is `assumed`.

    Examples
    --------
    >>> frame = pd.DataFrame({"x": [1, 2, 3, 4, 5], "y": [2, 4, None, 8, 10]})
    >>> TableImputer(random_state=0).fit_transform(frame)["y"].round(1).tolist()
    [2.0, 4.0, 6.0, 8.0, 10.0]
    """

    def fit(
        self,
        X: pd.DataFrame,
        y: object = NO_TARGET,
        *,
        groups: PerRow = None,
        sample_weight: PerRow = None,
        strata: Hashable = None,
        clusters: Hashable = None,
    ) -> Self:
        """Learn from a table.

        Parameters
        ----------
        X : DataFrame
        y : optional
            It is not learned from. If it is passed, as scikit-learn's pipelines always do, then
            `transform` returns the columns in their fitted order.
        groups : column name or array-like, optional
            Rows that share a label, such as a patient's visits, are held out together. A column
            that is constant within groups stays so, and the others borrow from their group. By
            default, an identifier that repeats gives the groups.
        sample_weight : column name or array-like, optional
            A survey's weights. They inform the draws and `pooled_fit`.
        strata, clusters : column name, optional
            A survey's strata, and its primary sampling units within them.
        """
        if is_dask(X):
            # It refuses groups that are not a column's name.
            by = whole_groups(groups, self.formula, clusters)
            X = sample_of(X, cast(Hashable, by), self.random_state, self.progress)
        sample = X if isinstance(X, TableSample) else None
        frame = as_frame(sample.frame if sample else X)
        if sample and not sample.is_whole:
            self.n_totals_ = 0  # A sample cannot show the sums of the whole table.
            gaps = count_gaps(sample.census, frame.columns)
        else:
            totals = find_totals(frame)
            self.n_totals_ = len(totals)
            frame, groups, sample_weight = drop_rows(frame, totals, groups, sample_weight)
            gaps = pd.Series(frame.isna().to_numpy(bool).sum(axis=0), frame.columns)

        survey = Survey.read(frame, sample_weight, strata, clusters)
        self.model_, matrix = fit_model(self, frame, groups, survey, sample)
        self.support_ = Support.fit(matrix, self.blend_.blocks_, self.holds_rows)
        self.gaps_ = gaps.loc[self.schema_.names].tolist()
        self.n_features_in_ = frame.shape[1]
        self.in_pipeline_ = y is not NO_TARGET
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
            return lazily(self, X, lambda imputer, rows, _: [imputer.transform(rows)], 1)[0]
        frame, table = self._read(X, warns=True)
        filled = self._written(X, frame, self.model_.guess(table))
        configured = getattr(self, "_sklearn_output_config", {}).get("transform")
        kind = configured or get_config()["transform_output"]
        if (self.in_pipeline_ or kind != "default") and frame.columns.tolist() != self.columns_:
            filled = in_fitted_order(filled, self.schema_, self.columns_)
        if self.add_indicator:
            filled = with_columns(filled, self._indicators.of(frame))
        return filled if kind == "default" else as_kind(filled, kind)

    def fit_transform(self, X: pd.DataFrame, y: object = NO_TARGET, **options: Any) -> pd.DataFrame:
        """`fit`, then `transform`."""
        return self.fit(X, y, **options).transform(X)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """The names of the columns that `transform` gives, as in scikit-learn."""
        names = super().get_feature_names_out(input_features)
        return self._indicators.after(names) if self.add_indicator else names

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
        partial_correlation: PartialCorrelations | None = None,
        reference: Reference | None = None,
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
        partial_correlation : dict, optional
            {(x, y): their correlation given the other columns}, for two that no row has together.
        reference : JumpToReference or CopyReference, optional
            How a trial's patients fare after their last observed visit.
        random_state : int, optional
            The same model gives the same draws, unless this asks for others.
        part : int
            To draw a large table in parts, number them.
        """
        check_is_fitted(self)
        BlendImputer.check_request(n_draws)
        self.blend_.check_rows()
        scenario = Scenario(delta or {}, partial_correlation or {}, reference)
        scenario.check(self.model_)
        seed = whole_seed(random_state)

        def draw_block(imputer: Self, rows: pd.DataFrame, block: int) -> list[pd.DataFrame]:
            return imputer.sample(
                rows, n_draws, **vars(scenario), random_state=seed, part=part + block
            )

        if is_dask(X):
            return lazily(self, X, draw_block, n_draws, random=True)
        frame, table = self._read(X, warns=True)
        rows, table = self._without_totals(frame, table)
        draws = self._draw(table, n_draws, seed, part)
        training = scenario.training(self.model_, n_draws, seed)
        written = []
        for draw in scenario.applied(self.model_, draws, table, training, part=part):
            values = np.full((len(frame), draw.shape[1]), np.nan)
            values[rows] = draw
            written.append(with_fills(X, self.schema_.write(frame, values)))
        return written

    def convergence(self, X: pd.DataFrame, n_draws: int = 10) -> Convergence:
        """How the chains behind `sample(X, n_draws)` went.

        Returns
        -------
        Convergence
            Each column's `r_hat`, its `traces` for `plots.traces`, and the `methods` that drew it;
            and the `terms` that were found.
        """
        BlendImputer.check_request(n_draws)
        _, table = self._without_totals(*self._read(X))
        return self.model_.convergence(table, n_draws)

    def predict_interval(
        self, X: pd.DataFrame, coverage: float = 0.9
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Copies of the table with the lower and the upper conformal limit in each gap of a number.

        Each block's intervals aim to hold `coverage` of its true values, and are wider for rows far
        from the known ones. Categories keep their gaps: see `predict_proba`.
        """

        def bound_block(imputer: Self, rows: pd.DataFrame, _: int) -> tuple[pd.DataFrame, ...]:
            return imputer.predict_interval(rows, coverage)

        if is_dask(X):
            lower, upper = lazily(self, X, bound_block, 2)
            return lower, upper
        frame, table = self._read(X, warns=True)
        lower, upper = self.model_.limits(table, coverage)
        return self._written(X, frame, lower), self._written(X, frame, upper)

    def predict_error(self, X: pd.DataFrame) -> pd.DataFrame:
        """The error to expect in each gap, which grows with its distance from the known rows.

        For a number it is the RMSE, and for a category the chance that the fill is wrong. It is 0
        for a known value, and NaN for a gap that stays empty or that nothing could test.
        """
        if is_dask(X):
            return lazily(self, X, lambda imputer, rows, _: [imputer.predict_error(rows)], 1)[0]
        frame, table = self._read(X)
        modelled = self.model_.errors(table)
        if self.n_totals_:
            modelled[find_totals(frame)] = np.nan
        errors = pd.DataFrame(modelled, frame.index, self.schema_.match(frame))
        is_gap = frame.isna().to_numpy(bool)
        return converted(errors.reindex(columns=frame.columns).where(is_gap, 0.0), X)

    def predict_proba(self, X: pd.DataFrame) -> dict[Hashable, pd.DataFrame]:
        """For each category, the probability of each of its levels in each row."""
        frame, table = self._read(X, warns=True)
        if not self.schema_.one_hot:
            return {}
        names = self.schema_.match(frame)
        return {
            names[index]: converted(probabilities.set_axis(frame.index), X)
            for index, probabilities in self.model_.probabilities(table).items()
        }

    def extrapolated(self, X: pd.DataFrame) -> pd.DataFrame:
        """True at each gap whose row lies far outside the rows that its column was learned from."""
        frame, table = self._read(X)
        flags = outside_support(self.model_, self.support_, table) | self.model_.untested(table)
        return converted(marked(self.schema_, frame, flags), X)

    def untested(self, X: pd.DataFrame) -> pd.DataFrame:
        """True at each gap in a level, such as a batch, in which its column was never observed."""
        frame, table = self._read(X)
        return converted(marked(self.schema_, frame, self.model_.untested(table)), X)

    def summary(self, X: pd.DataFrame | None = None) -> str:
        """The error to expect, overall and in each column's units, and the methods used.

        It is for the gaps of the fitted table or, if that is given, for those of X. A Dask
        DataFrame is sampled.
        """
        check_is_fitted(self)
        if X is None:
            return summarise(self.model_, self.gaps_, self.n_totals_)
        if is_dask(X):
            X = sample_of(X, None, self.random_state, self.progress).frame
        frame, table = self._read(X)
        return summarise_new_rows(self.model_, table, self.schema_.gaps(frame))

    def sharing_note(self, path: str | os.PathLike[str]) -> str:
        """What the model, saved at `path`, holds of the data: any rows, and whose labels."""
        note = super().sharing_note(path)
        labelled = [
            column.name
            for column in self.schema_.columns
            if isinstance(column, CategoryColumn) and column.is_text
        ]
        if labelled:
            note += f" It names the levels of {listed(labelled, len(labelled))}."
        return note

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
    def censored_(self) -> list[Hashable]:
        check_is_fitted(self)
        names = self.schema_.names
        return [names[index] for index in np.flatnonzero(self.model_.is_censored)]

    @property
    def unidentified_(self) -> pd.DataFrame:
        check_is_fitted(self)
        return correlation_bounds(self.model_)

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
            survey = replace(self.model_.survey, weights=None, fingerprint="")
            state["model_"] = replace(self.model_, groups=groups, survey=survey)
        return state

    @property
    def _indicators(self) -> Indicators:
        return Indicators(self.schema_, self.columns_, np.flatnonzero(self.gaps_))

    def _held_data(self) -> str:
        return self.model_.held_data()

    def _uses_mcr(self) -> bool:
        blend = make_blend(self)
        return any(getattr(imputer, "weight", 0) for imputer in (blend.network, *blend.candidates))

    def _read(self, X: NativeFrame, *, warns: bool = False) -> tuple[pd.DataFrame, CompactTable]:
        """For rows that are to be filled, it `warns` of what may make their fills worse."""
        check_is_fitted(self)
        frame = as_frame(X)
        values = self.schema_.compact(frame)
        self.schema_.check(frame, values, warns=warns)
        table = self.model_.table(frame, values)
        if warns:
            warn_of_rows(self.model_, self.support_, frame, table)
        return frame, table

    def _records(self, frame: pd.DataFrame) -> np.ndarray:
        """The positions of the rows that are no totals."""
        return np.delete(np.arange(len(frame)), find_totals(frame) if self.n_totals_ else [])

    def _without_totals(
        self, frame: pd.DataFrame, table: CompactTable
    ) -> tuple[np.ndarray, CompactTable]:
        """The positions of the records, and their table. It is read again only if it had totals."""
        rows = self._records(frame)
        return rows, table if len(rows) == len(frame) else self.model_.table(frame.iloc[rows])

    def _written(self, X: NativeFrame, frame: pd.DataFrame, values: np.ndarray) -> NativeFrame:
        """A copy of X, read as `frame`, with the values in its gaps. Totals keep their gaps."""
        if self.n_totals_:
            values = values.copy()
            values[find_totals(frame)] = np.nan
        return with_fills(X, self.schema_.write(frame, values))

    def _draw(
        self, table: CompactTable, count: int, seed: int | None = None, part: int = 0
    ) -> list[np.ndarray]:
        draws, convergence = self.model_.draw(table, count, seed, part)
        warn_of_chains(convergence)
        return draws
