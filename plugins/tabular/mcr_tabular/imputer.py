"""The imputer for DataFrames."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from mcr_core import BlendImputer, Imputer, MCRError, Report, create, listed, require, with_critic
from mcr_tabular.schema import Bounds, Schema, as_frame, as_names, check_finite, check_named
from mcr_tabular.schema.columns import CategoryColumn, Column, NumberColumn
from mcr_tabular.schema.inference import within_observed_limits
from mcr_tabular.summary import column_errors, summarise
from mcr_tabular.support import Support, warn_of_extrapolation

if TYPE_CHECKING:
    from mcr_core import Critic, Discrepancy, Predictor, Stopper

DEFAULT = ("default",)
FAST = ("core:regression", "core:constant", "core:kernel-ridge", "core:mixture")
PRESETS = ("default", "fast")
NETWORK_OPTIONS = ("predictor", "discrepancy", "stopper", "weight", "device")
EXACT = 0.05  # an error this small, against the mean's, shows a law that holds beyond the data


class TableImputer(Imputer, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Fill a DataFrame's gaps. Its index, column order, dtypes and observed values are kept.

    Numbers, integers, booleans and categories are modelled. Identifiers, dates and free text are
    passed through.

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
        {column: (low, high)}, with None for an open end, in place of the inferred range.
    leave : list
        Columns to neither fill nor learn from.
    cv : int or scikit-learn splitter, optional
        How rows are held out.
    preset : {"default", "fast"}
        "fast" leaves the trees and the networks, and so MCR, out of the blend.

    Attributes
    ----------
    errors_ : DataFrame
        For each column with gaps: the error to expect, its standard error, and the mean's error.
    report_ : mcr_core.Report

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
        leave: Collection[Any] = (),
        cv: Any = None,
        preset: str = "default",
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
        self.leave = leave
        self.cv = cv
        self.preset = preset
        self.time_budget = time_budget
        self.n_jobs = n_jobs
        self.progress = progress
        self.random_state = random_state

    def fit(self, X: pd.DataFrame, y: Any = None, *, groups: Any = None) -> Self:
        """Learn from a table.

        Parameters
        ----------
        X : DataFrame
        y : ignored
        groups : column name or array-like, optional
            Rows that share a label are held out together.
        """
        frame, blend = as_frame(X), self._blend()
        leave = as_names(self.leave)
        if groups is not None and np.ndim(groups) == 0:
            check_named(frame, [groups], "to group by")
            leave, groups = [*leave, groups], frame[groups]
        if groups is not None:
            groups = pd.factorize(pd.Series(groups))[0]
        check_named(frame, self.bounds or {}, "to bound")
        schema = Schema.infer(frame, leave).with_bounds(self.bounds or {})
        values = schema.encode(frame)
        self.blend_ = blend.fit(values, groups=groups, one_hot=schema.one_hot, names=schema.labels)
        self.schema_ = replace(schema, columns=[self._limited(*p, frame) for p in schema.placed])
        self.support_ = Support.fit(values, blend.blocks_)
        self.gaps_ = [int(frame[column.name].isna().sum()) for column in schema.columns]
        self.n_features_in_ = frame.shape[1]
        if all(isinstance(name, str) for name in frame.columns):
            self.feature_names_in_ = frame.columns.to_numpy(object)
        return self

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        """A copy of the table with a best guess in each gap. Columns are matched by name."""
        frame, values = self._to_fill(X)
        return self.schema_.decode(frame, np.asarray(self.blend_.transform(values)))

    def set_output(self, *, transform: str | None = None) -> Self:
        """For pipelines. The output is always a DataFrame, with the input's own column names."""
        require(transform in (None, "default", "pandas"), "transform", transform, "'pandas'")
        return self

    def sample(
        self, X: pd.DataFrame, n_draws: int = 10, *, random_state: int | None = None, part: int = 0
    ) -> list[pd.DataFrame]:
        """Independently completed copies of the table, for analyses that need its true spread.

        Parameters
        ----------
        X : DataFrame
        n_draws : int
        random_state : int, optional
            The same model gives the same draws, unless this asks for others.
        part : int
            To draw a large table in parts, number them.
        """
        frame, values = self._to_fill(X)
        draws = self.blend_.sample(values, n_draws, random_state=random_state, part=part)
        return [self.schema_.decode(frame, draw) for draw in draws]

    def predict_interval(
        self, X: pd.DataFrame, coverage: float = 0.9
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Copies of the table with the lower and the upper conformal limit in each gap of a number.

        Each block's intervals hold `coverage` of its true values, if the rows that lack it are like
        the rows that have it. Categories keep their gaps: see `predict_proba`.
        """
        frame, values = self._to_fill(X)
        limits = self.blend_.predict_interval(values, coverage)
        for side in limits:
            side[:, [column for levels in self.schema_.one_hot for column in levels]] = np.nan
        return self.schema_.decode(frame, limits[0]), self.schema_.decode(frame, limits[1])

    def predict_proba(self, X: pd.DataFrame) -> dict[Any, pd.DataFrame]:
        """For each category, the probability of each of its levels in each row."""
        frame, values = self._to_fill(X)
        filled = np.asarray(self.blend_.transform(values)) if self.schema_.one_hot else values
        return {
            name: column.probabilities(filled[:, span]).set_axis(frame.index)
            for (column, span), name in zip(
                self.schema_.placed, self.schema_.match(frame), strict=True
            )
            if isinstance(column, CategoryColumn)
        }

    def extrapolated(self, X: pd.DataFrame) -> pd.DataFrame:
        """True at each gap whose row lies far outside the rows that its column was learned from."""
        return self._extrapolated(*self._encoded(X))

    def summary(self) -> str:
        """The error to expect, the blend's weights and what MCR added, in a few lines."""
        return summarise(self.errors_, self.report_, self.schema_.passed)

    @property
    def errors_(self) -> pd.DataFrame:
        check_is_fitted(self)
        return column_errors(self.schema_, self.report_, self.gaps_)

    @property
    def report_(self) -> Report:
        check_is_fitted(self)
        return self.blend_.report_

    def _uses_mcr(self) -> bool:
        blend = self._blend()
        return any(getattr(imputer, "weight", 0) for imputer in (blend.network, *blend.candidates))

    def _encoded(self, X: Any) -> tuple[pd.DataFrame, np.ndarray]:
        check_is_fitted(self)
        frame = as_frame(X)
        check_finite(frame[self.schema_.match(frame)])
        return frame, self.schema_.encode(frame)

    def _to_fill(self, X: Any) -> tuple[pd.DataFrame, np.ndarray]:
        frame, values = self._encoded(X)
        warn_of_extrapolation(self._extrapolated(frame, values).sum())
        return frame, values

    def _extrapolated(self, frame: pd.DataFrame, values: np.ndarray) -> pd.DataFrame:
        flags = self.support_.exceeded(values)[:, self.schema_.starts]
        modelled = pd.DataFrame(flags, columns=self.schema_.match(frame))
        spread = modelled.reindex(columns=frame.columns, fill_value=False).to_numpy(bool)
        return frame.isna().astype(bool) & spread

    def _limited(self, column: Column, span: slice, frame: pd.DataFrame) -> Column:
        report = self.blend_.report_
        exact = not report.errors[span.start] > EXACT * report.baseline_errors[span.start]
        if (
            isinstance(column, NumberColumn)
            and not exact
            and column.name not in (self.bounds or {})
        ):
            return within_observed_limits(column, frame[column.name])
        return column

    def _blend(self) -> BlendImputer:
        """Even a single imputer goes in a blend, which is what measures its error."""
        chosen = create("imputer", self.imputer)
        options = {
            name: value for name in NETWORK_OPTIONS if (value := getattr(self, name)) is not None
        }
        if self.critic is not None:
            options["discrepancy"] = with_critic(self.discrepancy, self.critic)
        blend = chosen if isinstance(chosen, BlendImputer) else BlendImputer([chosen], network=None)
        named = (
            {} if self.candidates in (DEFAULT, list(DEFAULT)) else {"candidates": self.candidates}
        )
        if named and blend is not chosen:
            raise MCRError(
                f"The imputer {self.imputer!r} is used alone. Leave out it or the candidates."
            )
        require(self.preset in PRESETS, "preset", self.preset, " or ".join(map(repr, PRESETS)))
        if self.preset == "fast":
            if options or named or not (blend is chosen and isinstance(self.imputer, str)):
                raise MCRError(
                    "The fast preset is a fixed blend with no network. Leave out either it, or "
                    f"the {listed(options | named) or 'imputer'}."
                )
            blend.set_params(candidates=FAST, network=None)
        if self.weight or options.keys() - {"weight", "device"}:
            blend.screen_network = False
        elif blend.screen_network is None:
            blend.screen_network = isinstance(blend.network, str)
        if blend.network is not None:
            chosen = blend.network = create("imputer", blend.network)
        for name, value in options.items():
            if name not in chosen.get_params():
                raise MCRError(
                    f"The imputer {self.imputer!r} has no network, so it takes no {name}. "
                    "Leave that out, or choose the imputer 'mcr' or 'blend'."
                )
            if name in ("predictor", "discrepancy", "stopper"):
                create(name, value)  # a misspelt name should fail now, not minutes into the fit
            chosen.set_params(**{name: value})
        shared = {
            name: getattr(self, name) for name in ("cv", "time_budget", "n_jobs", "random_state")
        }
        given = {name: value for name, value in shared.items() if value is not None}
        return blend.set_params(progress=self.progress, **named, **given)
