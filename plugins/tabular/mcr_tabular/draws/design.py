"""Each column as the inputs and the targets of a regression."""

from dataclasses import dataclass, replace

import numpy as np

from mcr_tabular.schema.columns import CategoryColumn, Column

MAX_TARGETS = 8
#: A value that this share of the rows have, such as the zeros of an amount, must be drawn as it is.
COMMON, MIN_COMMON = 0.2, 5
OUTLIER = 8  # standard deviations; no regression learns from more


@dataclass(frozen=True)
class Coding:
    centre: float
    scale: float
    inputs_of_level: np.ndarray | None  #: (levels + 1, inputs); the last row is for a skipped cell
    targets_of_level: np.ndarray | None
    discrete: bool  #: whether draws take only observed values
    #: The limits on which observed values pile up, and so draws may; infinite where they do not.
    piles: tuple[float, float] = (-np.inf, np.inf)

    @classmethod
    def fit(cls, column: Column, values: np.ndarray) -> "Coding":
        if isinstance(column, CategoryColumn):
            return cls(0, 1, *_of_levels(column), True)
        least = (~np.isnan(values)).sum() / 100
        low = column.low if (values == column.low).sum() > least else -np.inf
        high = column.high if (values == column.high).sum() > least else np.inf
        return replace(cls.of_numbers(values), piles=(low, high))

    @classmethod
    def of_numbers(cls, values: np.ndarray) -> "Coding":
        if not len(known := values[~np.isnan(values)]):
            return cls(0, 1, None, None, False)
        low, high = np.quantile(known, [0.02, 0.98], method="nearest")
        usual = known.clip(2 * low - high, 2 * high - low) if low < high else known
        size = np.abs(usual).max() or 1.0  # so that squares neither overflow nor vanish
        centre, scale = (usual / size).mean() * size, (usual / size).std() * size
        commonest = np.unique(known, return_counts=True)[1].max()
        discrete = commonest >= max(COMMON * len(known), MIN_COMMON)
        return cls(centre, scale if np.ptp(usual) else 1.0, None, None, bool(discrete))

    def inputs(self, values: np.ndarray) -> np.ndarray:
        if self.inputs_of_level is not None:
            return self.inputs_of_level[np.nan_to_num(values, nan=-1).astype(int)]
        scaled = ((values - self.centre) / self.scale).clip(-1e6, 1e6)
        return np.where(np.isnan(scaled), 0, scaled)[:, None]

    def targets(self, values: np.ndarray) -> np.ndarray:
        if self.targets_of_level is not None:
            return self.targets_of_level[values.astype(int)]
        return self.inputs(values)


def _of_levels(column: CategoryColumn) -> tuple[np.ndarray, np.ndarray]:
    """An ordered category is predicted by its rank. Many levels get random codes, in which any two
    are about as far apart as in one-hot form.
    """
    count = len(column.all_levels)
    one_hot = column.expand(np.arange(count, dtype=float))[:, count == 2 :]
    ranks = 3 * column.ranks[:, None] / count
    inputs = np.hstack([one_hot, ranks]) if column.ordered or column.rare else one_hot
    targets = ranks if column.ordered else one_hot
    if targets.shape[1] > MAX_TARGETS:
        targets = np.random.default_rng(0).normal(size=(count, MAX_TARGETS))
    return np.vstack([inputs, np.zeros(inputs.shape[1])]), targets
