"""TableImputer on a Dask DataFrame."""

import copy
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import add
from typing import TYPE_CHECKING, Any, TypeVar

import pandas as pd
from pandas.api.types import is_list_like
from sklearn.utils.validation import check_is_fitted

from mcr_core import require
from mcr_tabular.large.sample import TableSample, sampling_seed, take_census
from mcr_tabular.partitions import Blocks, RandomState, map_rows
from mcr_tabular.schema import CategoryColumn, Schema

if TYPE_CHECKING:
    from dask.dataframe import DataFrame as DaskFrame

Result = TypeVar("Result")
#: A fitted `TableImputer`, which cannot be named here since it imports this module.
Fitted = TypeVar("Fitted", bound=Any)


def sample_of(
    frame: "DaskFrame", groups: Hashable, random_state: RandomState, progress: bool
) -> TableSample:
    """The rows to learn from, from two passes over the frame."""
    from dask.dataframe.dispatch import concat

    is_name = not is_list_like(groups)
    require(is_name, "groups", type(groups), "a column's name, for a Dask DataFrame")
    blocks = _blocks(frame)

    def map_blocks(
        function: Callable[[pd.DataFrame, int], Result], description: str
    ) -> Iterator[Result]:
        return blocks.map(function, description if progress else None)

    census = reduce(
        add, map_blocks(partial(take_census, sampling_seed(random_state), groups), "Counting")
    )
    sample = TableSample.take(census, map_blocks, concat, groups)
    for name, series in frame.select_dtypes("category").items():
        if not (series.cat.known or series.cat.ordered):  # Their order is that of the partitions.
            sample.frame[name] = sample.frame[name].astype(object).astype("category")
    return sample


def lazily(
    imputer: Fitted,
    frame: "DaskFrame",
    compute: Callable[[Fitted, pd.DataFrame, int], Sequence[pd.DataFrame]],
    count: int,
    random: bool = False,
) -> "list[DaskFrame]":
    """The `count` frames that `compute` makes from the imputer, some rows and their part number."""
    check_is_fitted(imputer)
    frame = _with_all_levels(frame, imputer.schema_)
    model = imputer.model_
    call = partial(compute, for_parts(imputer, n_jobs=1))
    group = model.groups.name_in(frame._meta) if random or model.uses_groups else None
    if random or group is not None or model.rules.censored or model.order:
        return _blocks(frame).apply(call, count, by=group)
    joined = map_rows(frame, partial(_side_by_side, call))  # so that they share their work
    return [map_rows(joined, partial(_chosen, place, count)) for place in range(count)]


def _with_all_levels(frame: "DaskFrame", schema: Schema) -> "DaskFrame":
    """Each partition's categories can hold any fill, so that the frame's `meta` stays true."""
    pairs = zip(schema.match(frame._meta), schema.columns, strict=True)
    columns = {
        name: column
        for name, column in pairs
        if isinstance(column, CategoryColumn) and frame.dtypes[name] == "category"
    }
    return map_rows(frame, partial(_widened, columns)) if columns else frame


def _widened(columns: dict[Hashable, CategoryColumn], rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows.copy(deep=False)
    for name, column in columns.items():
        rows[name] = column.with_all_levels(rows[name])
    return rows


def for_parts(imputer: Fitted, n_jobs: int | None) -> Fitted:
    """A copy that shows no progress of its own, and that a later fit leaves as it is."""
    blend = copy.copy(imputer.blend_).set_params(progress=False, n_jobs=n_jobs)
    quiet = copy.copy(imputer)
    quiet.model_ = replace(imputer.model_, blend=blend)
    return quiet


def _blocks(frame: "DaskFrame") -> Blocks:
    from mcr_tabular.files.formats import part_rows  # the file readers are slow to import

    return Blocks(frame, part_rows(len(frame.columns) or 1))


def _side_by_side(call: Callable[..., Sequence[pd.DataFrame]], rows: pd.DataFrame) -> pd.DataFrame:
    return pd.concat(call(rows, 0), axis=1)


def _chosen(place: int, count: int, joined: pd.DataFrame) -> pd.DataFrame:
    width = joined.shape[1] // count
    return joined.iloc[:, place * width : (place + 1) * width]
