"""The default imputer for a matrix: a stack of candidates, with draws and intervals."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from mcr_core.data.dataset import Dataset, MatrixInput, Splitter
from mcr_core.errors import MCRError, require
from mcr_core.imputers.base import ArrayImputer, task_for
from mcr_core.imputers.penalised import network_candidates
from mcr_core.interfaces.imputer import Imputer
from mcr_core.matrix.base import ArraySampler, ArrayTask, ArrayView, BlendSettings, with_gaps_set
from mcr_core.registry.lookup import create, find
from mcr_core.runtime.memo import Memo
from mcr_core.runtime.randomness import Seed, draw_seed, generator
from mcr_core.stacking.candidates import DEFAULT
from mcr_core.stacking.estimator import StackingImputer
from mcr_core.stacking.reference import ReferenceRange
from mcr_core.stacking.stack import NO_ROWS, Stack
from mcr_core.stacking.view import Filled
from mcr_core.storage.state import State

#: About this many new rows are compared with those of the fit.
COMPARED_ROWS = 5000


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
        The one that candidates must declare, and whose defaults are used. If a plugin has
        registered a task of this name, that decides how known values are hidden.
    task_options : dict, optional
        Settings that only the domain's task knows.
    keep_rows : bool
        If False, the model holds no row of the data, and can be shared. It gives fills and
        intervals, but no draws. The domain's task must offer this.

    Attributes
    ----------
    stack_ : Stack
    report_ : Report
        For a category, `errors` holds the share of wrong guesses.
    imputers_ : dict
        The fitted candidates that earned a weight, by name.
    rows_ : array of int
        The rows that it was validated on: all, unless the matrix is huge.
    blocks_ : list of arrays of int
        The columns that go missing together.
    wide_ : bool
        Whether it was fitted as a wide matrix, in which no blocks are sought.

    Examples
    --------
    >>> values = np.arange(40.0)[:, None] * [1, 2]
    >>> values[::4, 1] = np.nan
    >>> blend = BlendImputer(["regression", "constant"], random_state=0).fit(values)
    >>> blend.transform([[7.5, np.nan]]).round(1).tolist()
    [[7.5, 15.0]]
    """

    rows_: np.ndarray | None
    reference_: ReferenceRange | None

    def __init__(
        self,
        candidates: Sequence[str | Imputer] = (DEFAULT,),
        network: str | Imputer | None = "core:mcr",
        *,
        screen_network: bool | None = None,
        cv: Splitter | None = None,
        domain: str = "table",
        task_options: Mapping[str, Any] | None = None,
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
        self.task_options = task_options
        self.keep_rows = keep_rows
        self.time_budget = time_budget
        self.n_jobs = n_jobs
        self.progress = progress
        self.random_state = random_state

    def learn(self, data: Dataset, rng: np.random.Generator) -> None:
        """For a blend that is itself a candidate. `fit` goes through `_learn_matrix`."""
        settings = self._settings(self._column_names(None, data.values.shape[1]))
        self._learn_task(task_for(self.domain).from_dataset(data, settings, rng))

    def fill(self, values: np.ndarray) -> np.ndarray:
        return with_gaps_set(values, self._filled(values).values)

    def sample(
        self, X: ArrayLike, n_draws: int = 10, *, random_state: Seed = None, part: int = 0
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
        values = self._fitted_input(X)
        rng = generator(self.seed_ if random_state is None else random_state)
        seeds = [draw_seed(rng) for _ in range(n_draws)]
        if part:
            rng = np.random.default_rng([draw_seed(rng), part])

        def draw(chunk: np.ndarray) -> np.ndarray:
            return with_gaps_set(chunk, self.stack_.draws(self._filled(chunk), seeds, rng))

        return self._complete(values, draw, n_draws)

    def predict_interval(
        self, X: ArrayLike, coverage: float = 0.9
    ) -> tuple[np.ndarray, np.ndarray]:
        """Lower and upper conformal limits; a known value is its own limits.

        Each block's intervals hold `coverage` of its true values, as far as held-out rows can stand
        for the rows that lack it. Categories get their probabilities as both limits.
        """
        self.check_request(coverage=coverage)

        def limits(chunk: np.ndarray) -> np.ndarray:
            return with_gaps_set(chunk, self.stack_.limits(self._filled(chunk), coverage))

        lower, upper = self._complete(self._fitted_input(X), limits, 2)
        return lower, upper

    def predict_error(self, X: ArrayLike) -> np.ndarray:
        """The RMSE to expect in each gap, which grows with its distance from the known rows.

        It is 0 for a known value, and NaN where nothing could be tested. Each level of a category
        has the chance that the likeliest level is wrong.
        """
        return self._for_each_gap(X, Stack.root_mean_squares)

    def unreached(self, X: ArrayLike) -> np.ndarray:
        """True at each gap that is more remote than any test was. Its error is a lower limit."""
        return self._for_each_gap(X, Stack.unreached) > 0

    def held_out(self) -> tuple[np.ndarray, np.ndarray]:
        """Known values that were hidden in fitting, and the fills they got; NaN elsewhere."""
        self.check_rows("Held-out values")
        return cast(ArrayView, self.stack_.view).held_out()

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
        return cast(ArraySampler, self.stack_.sampler).held_out_draws(n_draws)

    def check_rows(self, purpose: str = "Draws") -> None:
        """Refuse what needs rows of the data, if the model holds none."""
        if not self.holds_rows:
            raise MCRError(NO_ROWS.format(purpose=purpose))

    @property
    def holds_rows(self) -> bool:
        """Once fitted, it goes by the fit and not by the setting, which may have changed since."""
        return self.report_.without_rows is None if hasattr(self, "report_") else self.keep_rows

    @property
    def imputers_(self) -> dict[str, Imputer]:
        return self.stack_.models

    def export_state(self) -> State:
        state = super().export_state()
        if "rows_" in state and not self.holds_rows:
            state["rows_"] = None
        return state

    def restore_state(self, state: State) -> None:
        super().restore_state(state)
        self._memo = Memo()

    def _learn_matrix(self, matrix: MatrixInput, rng: np.random.Generator) -> None:
        settings = self._settings(matrix.names)
        self._learn_task(task_for(self.domain).from_matrix(matrix, settings, rng))

    def _learn_task(self, task: ArrayTask) -> None:
        self.stack_, self.report_ = task.finish(self.stack(task, task.candidates()))
        self._memo = Memo()
        data = task.data
        self.seed_ = task.sampler_seed
        self.rows_ = data.sampled
        self.wide_ = data.wide
        self.blocks_ = [np.arange(data.values.shape[1])] if data.wide else data.gaps.blocks
        self.is_empty_ = np.isnan(data.values).all(axis=0)
        gaps = data.gaps.missing[: data.gaps.n_incomplete] | self.is_empty_
        names = task.settings.names
        labels = [*names, *(f"the gaps of {name}" for name in names), "the number of gaps in a row"]
        self.reference_ = task.reference_range(_statistics(data.untrimmed, gaps), labels)

    def _settings(self, names: list[str]) -> BlendSettings:
        builtin = {name: create("imputer", name) for name in task_for(self.domain).also_tries}
        if not self.named_candidates(builtin):
            if DEFAULT in self.candidates:
                find("task", self.domain)  # Its error names the plugin to install.
            require(False, "candidates", self.candidates, "a list of at least one imputer")
        screened = self.screen_network
        if screened is None:
            screened = isinstance(self.network, str)
        networks = {}
        if self.network is not None:
            networks = network_candidates(self.network, screened=screened)
        return BlendSettings(
            candidates=self.candidates,
            domain=self.domain,
            cv=self.cv,
            keep_rows=self.keep_rows,
            progress=self.progress,
            builtin=builtin,
            networks=networks,
            screen_network=screened,
            seconds=self.seconds,
            names=names,
            options=dict(self.task_options or {}),
        )

    def _filled(self, values: np.ndarray) -> Filled[np.ndarray]:
        """Intervals, probabilities and draws of the same rows share one run of the models."""

        def fill(rows: np.ndarray) -> np.ndarray:
            filled = self.stack_.fill(rows)
            return np.array([filled.values, filled.disagreement], float)

        return Filled(values, *self._memo(fill, values))

    def _for_each_gap(
        self, X: ArrayLike, method: Callable[[Stack, Filled], np.ndarray]
    ) -> np.ndarray:
        """A matrix with what the stack's method gives in the gaps, and 0 elsewhere."""

        def of_chunk(chunk: np.ndarray) -> np.ndarray:
            return with_gaps_set(chunk, method(self.stack_, self._filled(chunk)))[None]

        values = super()._fitted_input(X)  # The figures themselves say how the rows differ.
        return np.where(np.isnan(values), self._complete(values, of_chunk, 1)[0], 0)

    def _fitted_input(self, X: ArrayLike) -> np.ndarray:
        values = super()._fitted_input(X)
        if self.reference_ is not None:
            compared = values[:: 1 + len(values) // COMPARED_ROWS]
            gaps = np.isnan(compared)
            incomplete = (gaps & ~self.is_empty_).any(axis=1)
            self.reference_.check(_statistics(compared, gaps[incomplete]))
        return values

    def _held_data(self) -> str:
        if self.rows_ is None:
            return super()._held_data()
        return f"{len(self.rows_):,} rows of the data"


def _statistics(values: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """Each row's values, beside each incomplete row's gaps and their number."""
    width = values.shape[1]
    statistics = np.full((max(len(values), len(gaps)), 2 * width + 1), np.nan, np.float32)
    statistics[: len(values), :width] = values.clip(-1e38, 1e38)
    statistics[: len(gaps), width:] = np.column_stack([gaps, gaps.sum(axis=1)])
    return statistics
