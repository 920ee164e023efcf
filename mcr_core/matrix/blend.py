"""The default imputer for a matrix: a stack of candidates, with draws and intervals."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import clone

from mcr_core.data.dataset import Dataset
from mcr_core.data.gaps import has_block
from mcr_core.data.rest import Rest
from mcr_core.errors import MCRError, MCRWarning, require
from mcr_core.imputers.base import ArrayImputer, fill_matrix
from mcr_core.interfaces.imputer import Imputer
from mcr_core.matrix.calibration import Calibration
from mcr_core.matrix.censored import CensoredColumns
from mcr_core.matrix.extremes import Extremes
from mcr_core.matrix.residuals import Residuals
from mcr_core.matrix.row_free import (
    RowFreeDataset,
    censored_without_lone_rows,
    vouched_for,
    without_rare_cells,
)
from mcr_core.matrix.row_free_calibration import RowFreeCalibration, RowFreeWideCalibration
from mcr_core.matrix.task import MatrixTask, is_scalable
from mcr_core.matrix.unpaired import measure_unpaired, with_control
from mcr_core.matrix.wide.calibration import WideCalibration
from mcr_core.matrix.wide.task import WideTask
from mcr_core.registry.lookup import create
from mcr_core.runtime.memo import Memo
from mcr_core.runtime.progress import progress_bar
from mcr_core.runtime.randomness import Seed, draw_seed, generator
from mcr_core.stacking.candidates import DEFAULT, Candidate
from mcr_core.stacking.engine import Stack
from mcr_core.stacking.estimator import StackingImputer
from mcr_core.stacking.reference import ReferenceRange
from mcr_core.stacking.report import Report
from mcr_core.stacking.task import Task
from mcr_core.storage.state import State

WIDE = "wide"
FITS = 12  # a whole blend takes about this many times the effort of one fit
MIN_NETWORK_ROWS, KEPT_INCOMPLETE_ROWS, COMPARED_ROWS = 200, 1000, 5000
LIMIT_IGNORED = (
    "The gaps lie below a detection limit, which the imputers that you named ignore. Their fills "
    "are too high. Name none, or add 'left-censored', to have the gaps filled as censored."
)


class BlendImputer(ArrayImputer, StackingImputer):
    """Fit several imputers to a matrix, and average them by their errors on held-out rows.

    Parameters
    ----------
    candidates, time_budget, n_jobs, progress, random_state
        As for `StackingImputer`. scikit-learn's imputers are candidates too. The first is always
        fitted, and fills whatever too few rows were known to test.
    network : str, Imputer or None
        An imputer with a `weight`, which is tried at 0 and with that weight. None for no network.
    screen_network : bool, optional
        Try the network only from 200 rows and 100 pairs up, and its penalty only if the blend leans
        on it and it overfits. By default a network given by name is screened, and an
        instance is not.
    cv : int or scikit-learn splitter, optional
        By default 5 folds; 10 for a long table, and 3 for a large wide one.
    domain : str
        The one that candidates must declare, and whose defaults are used. A table with over 500
        columns, and more columns than rows, is of the domain "wide" if its candidates allow.
    detection_limits : bool, optional
        Whether gaps that the data show to lie below a detection limit are filled as censored.
        By default they are, if the candidates include "default" or "left-censored".
    keep_rows : bool
        If False, the model holds no row of the data, and can be shared. It gives fills and
        intervals, but no draws. Its summary says what that cost in accuracy.

    Attributes
    ----------
    report_ : Report
        For a category, `errors` holds the share of wrong guesses.
    imputers_ : dict
        The fitted candidates that earned a weight, by name.
    rows_ : array of int
        The rows that it was validated on: all, unless the matrix is huge.
    wide_ : bool
        Whether it was fitted as a wide table.
    is_censored_ : array of bool
        For each column, whether its gaps are filled as values below a detection limit.

    Examples
    --------
    >>> values = np.arange(40.0)[:, None] * [1, 2]
    >>> values[::4, 1] = np.nan
    >>> blend = BlendImputer(["regression", "constant"], random_state=0).fit(values)
    >>> blend.transform([[7.5, np.nan]]).round(1).tolist()
    [[7.5, 15.0]]
    """

    censored_: CensoredColumns | None = None

    def __init__(
        self,
        candidates: Sequence[str | Any] = (DEFAULT,),
        network: str | Imputer | None = "core:mcr",
        *,
        screen_network: bool | None = None,
        cv: Any = None,
        domain: str = "table",
        detection_limits: bool | None = None,
        keep_rows: bool = True,
        time_budget: float | None = None,
        n_jobs: int | None = None,
        progress: bool = True,
        random_state: Seed = None,
    ) -> None:
        self.candidates = candidates
        self.network = network
        self.screen_network = screen_network
        self.cv = cv
        self.domain = domain
        self.detection_limits = detection_limits
        self.keep_rows = keep_rows
        self.time_budget = time_budget
        self.n_jobs = n_jobs
        self.progress = progress
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        groups: Any = None,
        one_hot: Sequence[Sequence[int]] = (),
        names: Sequence[str] | None = None,
        rest: Rest | None = None,
    ) -> Self:
        """As `ArrayImputer.fit`."""
        if not self.keep_rows:
            values = self._checked(X, reset=True)
            names = self._names(range(values.shape[1]), names)
            values, rest = without_rare_cells(values, one_hot, rest, names)
            # A frame stays one, so that its column names are recorded.
            X = X.astype(float).mask(np.isnan(values)) if hasattr(X, "iloc") else values
        return super().fit(X, y, groups=groups, one_hot=one_hot, names=names, rest=rest)

    @property
    def holds_rows(self) -> bool:
        """Once fitted, it goes by the fit and not by the setting, which may have changed since."""
        return self.report_.without_rows is None if hasattr(self, "report_") else self.keep_rows

    def check_rows(self, purpose: str = "Draws") -> None:
        """Refuse what needs rows of the data, if the model holds none."""
        if not self.holds_rows:
            raise MCRError(
                f"{purpose} need rows of the data, and this model holds none. Fit one that keeps "
                "them: leave out --no-rows, or keep_rows=False."
            )

    def learn(self, data: Dataset, rng: np.random.Generator) -> None:
        self._learn_table(data, None, rng, self._names(range(data.values.shape[1]), None))

    def _learn_table(
        self, data: Dataset, rest: Rest | None, rng: np.random.Generator, names: list[str]
    ) -> None:
        self._memo = Memo()
        data = data if self.keep_rows else RowFreeDataset.of(data)
        self.censored_ = self._find_censored(data)
        if self.censored_ and not self.keep_rows:
            self.censored_ = censored_without_lone_rows(data)
        if data.wide:
            self._learn_wide(data, rng)
        else:
            self._learn_tall(data, rest, rng)
        if self.censored_:
            self.report_ = self.censored_.qualified(self.report_, data, names)
        self.rows_ = data.sampled
        gaps = data.gaps.missing[: data.gaps.n_incomplete] | self.calibration_.is_empty
        labels = [*names, *(f"the gaps of {name}" for name in names), "the number of gaps in a row"]
        statistics = _statistics(data.untrimmed, gaps)
        self.reference_ = ReferenceRange.fit(statistics, labels, keep_rows=self.keep_rows)

    def stack(self, task: Task, candidates: dict[str, Candidate]) -> Stack:
        """As `StackingImputer.stack`."""
        return super().stack(task, candidates if self.keep_rows else vouched_for(candidates))

    def _find_censored(self, data: Dataset) -> CensoredColumns | None:
        if self.detection_limits is False or self.domain not in ("table", WIDE):
            return None
        censored = CensoredColumns.find(data)
        if censored is None or self.detection_limits:
            return censored
        if "left-censored" in self.named_candidates() or DEFAULT in self.candidates:
            return censored
        warnings.warn(LIMIT_IGNORED, MCRWarning, stacklevel=4)
        return None

    def _worth_fitting(
        self, candidates: dict[str, Candidate], data: Dataset
    ) -> dict[str, Candidate]:
        """The first alone, as a stand-by for new rows, if censored columns hold all the gaps."""
        if self.censored_ and self.censored_.covers(data):
            return dict(list(candidates.items())[:1])
        return candidates

    def _learn_tall(self, data: Dataset, rest: Rest | None, rng: np.random.Generator) -> None:
        data = replace(data, effort=min(data.effort, self.seconds / FITS))
        networks = {} if self.censored_ and self.censored_.covers(data) else self._networks()
        off = bool(networks) and Candidate.MCR not in networks
        candidates = with_control(self._worth_fitting(self.named_candidates(), data), off)
        require(bool(candidates), "candidates", self.candidates, "a list of at least one imputer")
        pairs = max(data.gaps.pairs(data.values, block).sum() for block in data.gaps.blocks)
        few = len(data.values) < MIN_NETWORK_ROWS or pairs < MIN_NETWORK_ROWS / 2
        small = self._is_screened and few
        task = MatrixTask(data, self.cv, self.progress, rng)
        if rest and any(is_scalable(each) for each in (candidates | networks).values()):
            task.enlarge(rest, self.seconds / FITS)
        # A network that the user has set up is trained in full.
        drafted = [*candidates, *[Candidate.NETWORK] * self._is_screened]
        candidates |= {} if small else networks
        stack = self.stack(
            task, {n: task.with_draft(c) if n in drafted else c for n, c in candidates.items()}
        )
        self.imputers_, self.weights_ = stack.models, task.column_weights(stack.model_weights)
        self.extremes_ = Extremes.collect(data) if self.keep_rows else None
        self.blocks_, self.co_missing_ = data.gaps.blocks, data.gaps.co_missing
        self.report_ = replace(
            _report(stack, data, dict.fromkeys(networks if small else (), "too few rows")),
            unpaired=measure_unpaired(task, stack, with_curve=self.time_budget is None),
        )
        residuals = Residuals.gather(task, stack.fills, draw_seed(rng))
        if not self.keep_rows:
            self.calibration_: Any = RowFreeCalibration.of(residuals)
            return
        incomplete = rng.permutation(np.flatnonzero(np.isnan(data.values).any(axis=1)))
        rows = self._filled_rows(data.values[incomplete[:KEPT_INCOMPLETE_ROWS]], residuals)
        weight = networks[Candidate.MCR].estimator.weight if Candidate.MCR in networks else 0
        self.calibration_ = Calibration(residuals, rows, weight, bool(networks) and not small)

    def _learn_wide(self, data: Dataset, rng: np.random.Generator) -> None:
        candidates = clone(self).set_params(domain=WIDE).named_candidates()
        with progress_bar(None, self.progress) as show:
            show(0, "Finding factors")
            task = WideTask(data, self.cv, self.progress, rng)
        stack = self.stack(task, self._worth_fitting(candidates, data))
        self.imputers_, self.weights_ = stack.models, task.column_weights(stack.model_weights)
        self.extremes_ = None
        self.blocks_ = self.co_missing_ = [np.arange(data.values.shape[1])]
        skipped = dict.fromkeys(self._networks(), "no network is tried on a wide table")
        self.report_ = task.qualified(_report(stack, data, skipped))
        self.calibration_ = WideCalibration.fit(task, stack.fills, draw_seed(rng))
        if not self.keep_rows:
            self.calibration_ = RowFreeWideCalibration.of(self.calibration_)

    def _takes_as_wide(self, values: np.ndarray, one_hot: Sequence[Sequence[int]]) -> bool:
        """Unless a network or a candidate was asked for that needs the full covariance."""
        if self.domain != "table" or not Dataset.is_wide(values, one_hot):
            return self.domain == WIDE
        self.named_candidates()  # refuses a bad list
        named = (create("imputer", each) for each in self.candidates if each != DEFAULT)
        suited = all(WIDE in getattr(imputer, "domains", ()) for imputer in named)
        return suited and (self.network is None or self._is_screened)

    @property
    def wide_(self) -> bool:
        return isinstance(self.calibration_, WideCalibration)

    @property
    def is_censored_(self) -> np.ndarray:
        if self.censored_:
            return self.censored_.columns
        if self.wide_ and "left-censored" in self.imputers_:
            return self.calibration_.is_censored
        return np.zeros_like(self.calibration_.is_empty)

    def export_state(self) -> State:
        state = super().export_state()
        if not self.holds_rows:
            state.pop("rows_", None)
        return state

    def _held_data(self) -> str:
        if (rows := getattr(self, "rows_", None)) is not None:  # formats 1 and 2 have none
            return f"{len(rows):,} rows of the data"
        return super()._held_data()

    def restore_state(self, state: State) -> None:
        renamed = {"companies_": "co_missing_"}  # in format 1
        super().restore_state({renamed.get(name, name): value for name, value in state.items()})
        self._memo = Memo()

    def fill(self, values: np.ndarray) -> np.ndarray:
        # Intervals, probabilities and draws of the same rows all start from their fills.
        return self._memo(self._blended, values)

    def _blended(self, values: np.ndarray) -> np.ndarray:
        whole, filled = self._whole(values), np.zeros(values.shape)
        for index, imputer in enumerate(self.imputers_.values()):
            isolated, block = self.weights_[:, index]
            weights = np.where(whole, block, isolated) * np.isnan(values)
            if (rows := weights.any(axis=1)).any():
                filled[rows] += weights[rows] * fill_matrix(imputer, values[rows])
        if self.extremes_:
            self.extremes_.adjust(values, filled)
        if self.censored_:
            filled[:, self.censored_.columns] = self.censored_.fill(values)
        return filled

    def sample(
        self, X: Any, n_draws: int = 10, *, random_state: Seed = None, part: int = 0
    ) -> list[np.ndarray]:
        """Independently completed copies of X, which keep the joint distribution.

        Parameters
        ----------
        X : array-like of shape (rows, columns)
        n_draws : int
        random_state : int, optional
            The same model gives the same draws, unless this asks for others.
        part : int
            To draw a large table in parts, number them. They then share each draw's uncertainty
            about the model, and nothing else.
        """
        self.check_request(n_draws)
        self.check_rows()
        values, calibration = self._fitted_input(X), self.calibration_
        rng = generator(calibration.seed if random_state is None else random_state)
        seeds = [draw_seed(rng) for _ in range(n_draws)]
        rng = np.random.default_rng([draw_seed(rng), part]) if part else rng

        def draw(chunk: np.ndarray) -> np.ndarray:
            draws = calibration.draws(self._filled_rows(chunk, calibration), seeds, rng)
            if self.censored_:
                draws[..., self.censored_.columns] = self.censored_.draws(chunk, seeds, rng)
            return draws

        return self._complete(values, draw, n_draws)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """Lower and upper conformal limits; a known value is its own limits.

        Each block's intervals hold `coverage` of its true values, if the rows that lack it are
        exchangeable with those that have it. Categories get their probabilities as both limits.
        """
        self.check_request(coverage=coverage)
        values, calibration = self._fitted_input(X), self.calibration_

        def limits(chunk: np.ndarray) -> np.ndarray:
            both = calibration.limits(self._filled_rows(chunk, calibration), coverage)
            if self.censored_:
                both[..., self.censored_.columns] = self.censored_.limits(chunk, coverage)
            return both

        lower, upper = self._complete(values, limits, 2)
        if self.shifted_:
            self._warn_of_shift(f"these intervals may cover less than {coverage:.0%}")
        return lower, upper

    def held_out(self) -> tuple[np.ndarray, np.ndarray]:
        """Known values that were hidden in fitting, and the fills they got; NaN elsewhere."""
        self.check_rows("Held-out values")
        return self.calibration_.held_out()

    def held_out_draws(self, n_draws: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Draws for rows in which a block was hidden, to compare another sampler with.

        Returns
        -------
        origins : array of int
            Each row's place in `rows_`.
        shown : array of bool, of shape (rows, columns)
            The cells that the blend could see.
        draws : array of shape (draws, rows, columns)
            NaN outside the hidden block.
        """
        self.check_rows()
        return self.calibration_.held_out_draws(n_draws)

    def _whole(self, values: np.ndarray) -> np.ndarray:
        """The cells whose row lacks most of their block. Others are isolated."""
        whole = np.zeros(values.shape, bool)
        for block, together in zip(self.blocks_, self.co_missing_, strict=True):
            whole[:, block] = ~has_block(values, together)[:, None]
        return whole

    def _filled_rows(self, values: np.ndarray, calibration: Any) -> Any:
        return calibration.rows(values, self.fill(values), self._whole(values))

    def _fitted_input(self, X: Any) -> np.ndarray:
        values = super()._fitted_input(X)
        if hasattr(self, "reference_"):  # format 1 has none
            some = values[:: 1 + len(values) // COMPARED_ROWS]
            gaps = np.isnan(some)
            gaps = gaps[(gaps & ~self.calibration_.is_empty).any(axis=1)]
            self.reference_.check(_statistics(some, gaps))
        return values

    @property
    def _is_screened(self) -> bool:
        return isinstance(self.network, str) if self.screen_network is None else self.screen_network

    def _networks(self) -> dict[str, Candidate]:
        if self.network is None:
            return {}
        plain, penalised = (create("imputer", self.network, **off) for off in ({"weight": 0}, {}))
        costly = getattr(plain, "costly", False)
        networks = {Candidate.NETWORK: Candidate(plain, costly)}
        if penalised.weight:
            networks[Candidate.MCR] = Candidate(penalised, costly, screened=self._is_screened)
        return networks


def _report(stack: Stack, data: Dataset, skipped: dict[str, str]) -> Report:
    """The engine took the root of a category's share of wrong guesses."""
    report, levels = stack.report, data.is_level
    if cost := report.without_rows:
        cost = replace(cost, usual_errors=cost.usual_errors ** (1 + levels))
    return replace(
        report,
        without_rows=cost,
        errors=report.errors ** (1 + levels),
        standard_errors=report.standard_errors * np.where(levels, 2 * report.errors, 1),
        baseline_errors=report.baseline_errors ** (1 + levels),
        skipped=report.skipped | skipped,
    )


def _statistics(values: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """Each row's values, beside each incomplete row's gaps and their number."""
    statistics = np.full((max(len(values), len(gaps)), 2 * values.shape[1] + 1), np.nan, np.float32)
    statistics[: len(values), : values.shape[1]] = values.clip(-1e38, 1e38)
    statistics[: len(gaps), values.shape[1] :] = np.column_stack([gaps, gaps.sum(axis=1)])
    return statistics
