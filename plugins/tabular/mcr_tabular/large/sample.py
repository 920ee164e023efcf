"""What a fit takes from a table that is seen only in parts: a sample, and a way to the rest."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_object_dtype, is_string_dtype

from mcr_core import generator
from mcr_tabular.large.census import Census, lowest_ranked
from mcr_tabular.rules.constraints import Rules
from mcr_tabular.schema import as_frame

#: Gives a function's result for each part and the position of its first row, and names the work.
Mapper = Callable[[Callable[[pd.DataFrame, int], Any], str], Iterable[Any]]


@dataclass(frozen=True)
class Sample:
    frame: pd.DataFrame
    census: Census
    highest_rank: float
    each: Mapper
    group: Any  #: the column whose groups are sampled whole, or None

    @classmethod
    def take(
        cls, census: Census, each: Mapper, join: Callable[[list[Any]], Any], group: Any
    ) -> "Sample":
        pieces = each(partial(_candidates, census, group), "Sampling")
        frame, ranks = lowest_ranked(pieces, census.size, join)
        return cls(frame.reset_index(drop=True), census, ranks.max(initial=0), each, group)

    def rest(self, rules: Rules) -> Callable[[Callable[..., Any]], Iterable[Any]] | None:
        """As `ArrayImputer.fit` takes it. With groups, it would give away the held-out ones."""
        if len(self.frame) == self.census.n_rows or self.group is not None:
            return None
        on_rest = partial(_on_rest, self.census, self.highest_rank, rules)
        return lambda function: self.each(partial(on_rest, function), "Learning from all rows")


def sampling_seed(random_state: Any) -> int:
    return int(generator(random_state).integers(2**31))


def count_gaps(census: Census, columns: pd.Index) -> pd.Series:
    return pd.Series(census.n_rows - census.known, columns)


def count(seed: int, group: Any, frame: pd.DataFrame, offset: int) -> Census:
    frame = as_frame(frame)
    return Census.count(
        frame.notna().to_numpy(bool), _levels(frame), offset, seed, _groups(frame, group)
    )


def _candidates(
    census: Census, group: Any, frame: pd.DataFrame, offset: int
) -> tuple[Any, np.ndarray]:
    ranks = _ranks(census, frame, offset, group)
    return frame[ranks < census.size], ranks[ranks < census.size]


def _on_rest(
    census: Census,
    highest_rank: float,
    rules: Rules,
    function: Callable[[np.ndarray, np.ndarray], Any],
    frame: pd.DataFrame,
    offset: int,
) -> Any:
    ranks = _ranks(census, frame, offset)
    values = rules.deduce(rules.schema.compact(frame[ranks > highest_rank]), None)
    return function(rules.schema.expand(values), ranks[ranks > highest_rank])


def _ranks(census: Census, frame: pd.DataFrame, offset: int, group: Any = None) -> np.ndarray:
    frame = as_frame(frame)
    return census.ranks(frame.notna().to_numpy(bool), _levels(frame), offset, _groups(frame, group))


def _groups(frame: pd.DataFrame, group: Any) -> np.ndarray | None:
    """An unknown name is left for the fit to refuse."""
    return _hashes(frame[group]) if group is not None and group in frame else None


def _levels(frame: pd.DataFrame) -> dict[Any, np.ndarray]:
    return {
        name: _hashes(frame[name])
        for name, kind in frame.dtypes.items()
        if isinstance(kind, pd.CategoricalDtype) or is_string_dtype(kind) or is_bool_dtype(kind)
    }


def _hashes(series: pd.Series) -> np.ndarray:
    """Of each level's text, since each part may have its own codes, or even its own type."""
    codes, values = pd.factorize(series.astype(str) if is_object_dtype(series) else series)
    hashes = pd.util.hash_array(values.astype(str).to_numpy(object), categorize=False)
    return np.where(series.notna(), np.append(hashes, np.uint64(0))[codes], 0)
