"""The engine's task for grids: known cells are hidden under the clouds of other dates."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import ndtri
from sklearn.base import clone

from mcr_core import Candidate, GapDescription, HeldOut, Imputer, MCRError, Task, progress_bar
from mcr_grid.candidates import Examples
from mcr_grid.gaps import FARTHEST, Gaps
from mcr_grid.layout import Grid
from mcr_grid.noise import SCALES, smooth_noise, variance_shares
from mcr_grid.spatial import edge_distances
from mcr_grid.survey import Survey
from mcr_grid.temporal import interpolated
from mcr_grid.tiling import Tiling
from mcr_grid.view import DISTANCE_EDGES, N_BANDS, GridView, describe, group_of, groups_in

#: Clouds are staged in windows of about this many cells in all, and in at most so many.
STAGED_CELLS = 12_000_000
MAX_STAGINGS = 18
#: About so many cells are staged in a second.
CELLS_A_SECOND = 500_000
#: Each staging clouds one date in so many. The others stay as a real gap would find them.
N_TURNS = 3
MAX_HELD_OUT = 120_000
MIN_HELD_OUT = 20
#: So many cells show how the errors in a band of distance are correlated.
MIN_IN_BAND = 500
#: The errors in a square of this side count as one observation.
PATCH = 4


class GridTask(Task):
    """Weights are shared by a layer, then by the distance to the cloud's edge, then in time."""

    n_folds = 2
    prior_rows = (30, 100, 100)
    starts_equal = False

    def __init__(
        self, grid: Grid, survey: Survey, seconds: float, rng: np.random.Generator, progress: bool
    ) -> None:
        self.seconds = seconds
        self.seed = int(rng.integers(2**31))
        self.scale = np.where(survey.spread > 0, survey.spread, 1)
        self._view = GridView(survey.centre, self.scale, np.ones(0))
        self.groups = np.argwhere(np.ones((len(self.scale), *N_BANDS)))
        self.real_gaps_by_group = np.zeros(len(self.groups))
        self.stagings: list[Gaps] = []
        labels = list(self._stage(grid, survey, rng, progress))
        if not labels or _numbered(*np.hstack([cells for _, cells in labels])).max() < MIN_HELD_OUT:
            raise MCRError("The grid has too few values to hide some for testing. Give more.")

        truth = np.concatenate([truth for truth, _ in labels])
        layer, date, y, x = self.cells = np.hstack([cells for _, cells in labels])
        self.table = pd.concat([gaps.table for gaps in self.stagings], ignore_index=True)
        # A date's errors are alike. With few dates, squares of the map stand in for them.
        side = max(grid.shape[2:]) // (1 if len(np.unique(date)) > 3 else 4) + 1
        unit = _numbered(date, y // side, x // side)
        group = groups_in(self.table)
        n_held_out = np.bincount(group, minlength=len(self.groups))
        self.untested_share = self.real_gaps_by_group @ (n_held_out < MIN_HELD_OUT)
        self.untested_share /= self.real_gaps_by_group.sum() + 1
        self.held_out = HeldOut(
            truth=truth,
            baseline=self.table["line in time"].to_numpy(float),
            unit=unit,
            row=_numbered(date, y // PATCH, x // PATCH),
            fold=unit % self.n_folds,
            column=layer,
            group=group,
            importance=((self.real_gaps_by_group + 1) / n_held_out.clip(MIN_HELD_OUT))[group],
        )

    def fit(self, candidate: Candidate, fold: int | None) -> Imputer:
        cells = self.held_out
        used = cells.fold != fold if (cells.fold != fold).any() else slice(None)
        examples = self.table[used], cells.truth[used], cells.unit[used]
        return clone(candidate.estimator).fit(Examples(*examples, self.seconds / 10, self.seed))

    def predict(self, models: list[Imputer], fold: int) -> np.ndarray:
        ends = np.cumsum([len(gaps) for gaps in self.stagings])[:-1]
        in_fold = np.split(self.held_out.fold == fold, ends)
        fills = []
        for gaps, used in zip(self.stagings, in_fold, strict=True):
            if used.any():
                part = replace(gaps, cells=gaps.cells[:, used], table=gaps.table[used])
                fills.append(np.column_stack([model.transform(part) for model in models]))
        return np.vstack(fills)

    def describe(self, fills: np.ndarray, disagreement: np.ndarray) -> GapDescription:
        return describe(self.table, disagreement, 1.0)

    def view(self, fills: np.ndarray) -> GridView:
        """Errors deep in a cloud are alike over longer distances than those at its edge."""
        by_group = pd.Series(self.residuals(fills)).groupby(self.held_out.group)
        scores = ndtri(by_group.rank() / (by_group.transform("size") + 1)).to_numpy()
        staging = np.repeat(np.arange(len(self.stagings)), list(map(len, self.stagings)))
        maps = _numbered(staging, *self.cells[:2])
        bands = np.digitize(self.table["distance"], DISTANCE_EDGES)
        shares = []
        for band in range(N_BANDS[0]):
            # A band that was hardly tested is taken to be like the nearest that was.
            used = np.abs(bands - band) <= np.sort(np.abs(bands - band))[:MIN_IN_BAND][-1]
            shares.append(variance_shares(maps[used], self.cells[2:, used], scores[used]))
        return replace(self._view, noise_shares=np.array(shares))

    def _stage(
        self, grid: Grid, survey: Survey, rng: np.random.Generator, progress: bool
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Add to `stagings`, and yield each one's true values and their places in the grid."""
        windows = [box for box, _ in Tiling.of(grid.shape).windows()]
        sizes = np.array([survey.n_values[:, box.y, box.x].sum() for box in windows], float)
        n_cells = len(self.scale) * np.prod(windows[0].shape)
        budget = min(STAGED_CELLS, self.seconds / 3 * CELLS_A_SECOND)
        n_stagings = int(np.clip(budget // n_cells, N_TURNS, MAX_STAGINGS))
        chosen = rng.choice(len(windows), n_stagings, p=sizes / sizes.sum())
        with progress_bar(n_stagings, progress) as show:
            for turn, box in enumerate(windows[index] for index in chosen):
                show(turn, "Hiding cells under clouds")
                values = self._view.standardised(np.asarray(grid.read(box)), survey.fences)
                times = grid.times[box.dates]
                region = survey.region[:, box.y, box.x]
                real = np.isnan(values) & region[:, None]
                self._count(real, values, times)
                hidden = staged_clouds(values, real, turn, rng)
                share = MAX_HELD_OUT / n_stagings / max(hidden.sum(), 1)
                asked = hidden & (rng.random(hidden.shape) < share)
                if asked.any():
                    gaps = Gaps.of(np.where(hidden, np.nan, values), times, region, asked)
                    self.stagings.append(gaps)
                    yield values[asked].astype(float), gaps.cells + box.origin

    def _count(self, real: np.ndarray, values: np.ndarray, times: np.ndarray) -> None:
        for layer, gaps in enumerate(real):
            distances = edge_distances(np.isnan(values[layer]), FARTHEST)[gaps]
            steps = interpolated(values[layer], times)[1][gaps]
            groups = group_of(np.array(layer), distances, steps)
            self.real_gaps_by_group += np.bincount(groups, minlength=len(self.groups))


def staged_clouds(
    values: np.ndarray, real: np.ndarray, turn: int, rng: np.random.Generator
) -> np.ndarray:
    """Known cells to hide, like the `real` gaps. Where there are none, clouds are made up."""
    is_known = ~np.isnan(values)
    is_seen = is_known.any(axis=1, keepdims=True)
    n_dates = values.shape[1]
    dates = np.arange(turn % min(N_TURNS, n_dates), n_dates, N_TURNS)
    hidden = np.zeros(values.shape, bool)
    cloudiness = (real & is_seen).sum(axis=(0, 2, 3))
    if cloudiness.any():
        donors = rng.choice(n_dates, len(dates), p=cloudiness / cloudiness.sum())
        hidden[:, dates] = (real & is_seen)[:, donors]
    # Cells that are never seen are tested by moving them elsewhere.
    hidden |= np.roll(real & ~is_seen, rng.integers(values.shape[2:]), axis=(2, 3))
    if not (hidden & is_known).any():
        cells = np.argwhere(np.ones((1, len(dates), *values.shape[2:]))).T
        noise = smooth_noise(cells, 1.0 * (SCALES == 8), int(rng.integers(2**31)))
        hidden[:, dates] = noise.reshape(len(dates), *values.shape[2:]) > 0.5
    return hidden & is_known


def _numbered(*labels: np.ndarray) -> np.ndarray:
    """The number of each combination, in their order."""
    keys = np.ravel_multi_index(labels, [label.max() + 1 for label in labels])
    return np.unique(keys, return_inverse=True)[1]
