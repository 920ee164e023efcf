"""The independent units of a table: its rows, or else groups of them."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from mcr_certify.data.assumptions import Assumption, Refusal
from mcr_certify.data.independence.identifiers import repeated_identifiers
from mcr_certify.data.independence.near_copies import has_near_copies, near_copy_links
from mcr_certify.data.independence.order import check_order, cuts_a_path, time_columns
from mcr_certify.data.independence.ranks import RankedTable
from mcr_core import MCRError, counted, listed
from mcr_tabular.schema import (
    Declared,
    Schema,
    check_named,
    infer_all,
)

#: A column's name, a label for each row, or None to look for groups in the table.
GroupsArgument: TypeAlias = Hashable | np.ndarray | pd.Series | list[Hashable]


@dataclass(frozen=True)
class Groups:
    """Rows of different groups are independent. Those of one group may depend in any way."""

    labels: np.ndarray  #: each row's group, numbered from 0 in the order of their first rows
    columns: tuple[Hashable, ...] = ()  #: those that identify the groups, and so are no features
    source: str = ""  #: what the rows of a group have in common
    is_declared: bool = False

    @property
    def count(self) -> int:
        return int(self.labels.max(initial=-1)) + 1

    @property
    def are_rows(self) -> bool:
        """Whether each row is a group of its own."""
        return self.count == len(self.labels)

    @property
    def description(self) -> str:
        sizes = np.bincount(self.labels)
        size = f"{sizes.min():,} to {sizes.max():,}" if np.ptp(sizes) else f"{sizes[0]:,}"
        groups = counted(self.count, "group")
        return f"{len(self.labels):,} rows form {groups} of {size}, by {self.source}"

    @property
    def scope(self) -> str:
        """What a certificate adds to the words for the mean that it bounds."""
        return "" if self.are_rows else ", averaged over new groups,"

    @property
    def remedy(self) -> str:
        """For groups that are too few."""
        if self.is_declared:
            return "Give more groups."
        text = "Give more groups, or name the true ones with --group."
        if self.columns:
            text += (
                " If new rows will be drawn from these same groups, as from a few sites, pass "
                f"--kind {self.columns[0]}=category."
            )
        return text

    @property
    def assumption(self) -> Assumption:
        if self.are_rows:
            text = "The rows are independent draws from one population, and so are future rows."
            return Assumption("assumed", text)
        text = (
            f"The {self.description}. The groups are independent draws from one population, and "
            "so are future groups. Each counts once, whatever its size."
        )
        if not self.is_declared:
            text += " If the true groups are others, name them with --group."
        return Assumption("assumed", text)

    def representatives(self, rng: np.random.Generator) -> np.ndarray:
        """For each group, one of its rows at random. These rows are independent."""
        if self.are_rows:
            return np.arange(self.count)
        shuffled = rng.permutation(len(self.labels))
        return shuffled[_first_rows(self.labels[shuffled])]


def declared_groups(frame: pd.DataFrame, groups: GroupsArgument) -> Groups | None:
    """The groups that the user gave, as a column's name or as a label for each row."""
    if groups is None:
        return None
    shape = np.asarray(groups, object).shape
    if not shape and isinstance(groups, Hashable):
        check_named(frame, [groups], "to group by")
        labels = frame[groups]
    elif shape == (len(frame),):
        labels = pd.Series(groups).set_axis(frame.index)
    else:
        raise MCRError(
            f"groups must name a column, or hold one label for each of {len(frame)} rows."
        )
    if labels.hasnans:
        raise MCRError(
            f"There is no group for {counted(labels.isna().sum(), 'row')}. Give every row a group, "
            "or remove those without."
        )
    is_column = labels.name in frame and labels.equals(frame[labels.name])
    columns = (labels.name,) if is_column else ()
    source = str(labels.name) if is_column else "the labels given"
    return Groups(pd.factorize(labels)[0], columns, source, is_declared=True)


def independent_groups(
    frame: pd.DataFrame,
    features: Collection[Hashable],
    declared: Declared,
    *,
    target: Hashable = None,
    leave: Collection[Hashable] = (),
    given: Groups | None = None,
) -> Groups:
    """The `given` groups, or else those that the table shows. Raise `Refusal` if they depend.

    Any column can be an identifier, a date or a sort key, except that the target identifies
    nothing. Copies are compared in all but those in `leave`. No seed has a say, so that another
    seed cannot get a dependent table through.
    """
    found = infer_all(frame.drop(columns=list(given.columns if given else ())), declared)
    passed = {name: reason for name, reason in found.items() if isinstance(reason, str)}
    columns = [column for column in found.values() if not isinstance(column, str)]
    table = RankedTable.of(frame, Schema(columns, passed))
    dates = time_columns(frame, passed)
    tested = {*features, target}

    groups = given
    if groups is None:
        identifiers = repeated_identifiers(
            frame.drop(columns=[target], errors="ignore"), passed, declared, table
        )
        links = [_links_to_first(labels) for labels in identifiers.values()]
        identified = _components(len(frame), links)
        labels = _with_near_copies(identified, table.without([*leave, *identifiers]))
        rows = _first_rows(identified)
        if labels is None or cuts_a_path(table.take(rows), dates.iloc[rows], labels[rows]):
            # The neighbours in a slow series look like near-copies too.
            check_order(table.take(rows), dates.iloc[rows], tested, "rows")
        if labels is None:
            raise Refusal(
                "the rows are not independent. Many are copies or near-copies of others, and they "
                "are too many, or too close together, to be sorted into groups. Give --group a "
                "column that marks the records or subjects, or keep one row of each."
            )
        sources = [str(name) for name in identifiers]
        if labels.max() < identified.max():
            sources.append("being copies or near-copies")
        groups = Groups(labels, tuple(identifiers), listed(sources))
    rows = np.sort(groups.representatives(np.random.default_rng(0)))
    check_order(table.take(rows), dates.iloc[rows], tested, "rows" if groups.are_rows else "groups")
    return groups


def _with_near_copies(
    labels: np.ndarray,
    table: RankedTable,
    *,
    max_rounds: int = 4,
    max_rows: int = 30_000,
    max_share: float = 0.2,
) -> np.ndarray | None:
    """Join groups until their first rows have no near-copies. It is None if that fails.

    Identical rows are joined first, which is exact and quick. The search for the others is not
    tried beyond `max_rows`, and has failed if they chain into `max_share` of the groups.
    """
    for n_rounds in range(max_rounds + 1):
        firsts = table.take(_first_rows(labels))
        if not has_near_copies(firsts):
            return labels
        joined = pd.factorize(pd.util.hash_pandas_object(pd.DataFrame(firsts.values), index=False))[
            0
        ]
        if joined.max() == labels.max():
            if n_rounds == max_rounds or len(joined) > max_rows:
                break
            joined = _components(len(joined), [near_copy_links(firsts)])
            if np.bincount(joined).max() > max_share * len(joined):
                break
        labels = joined[labels]
    return None


def _first_rows(labels: np.ndarray) -> np.ndarray:
    return np.unique(labels, return_index=True)[1]


def _links_to_first(labels: np.ndarray) -> np.ndarray:
    """Pair each row that has a label with the first row of that label, as (2, pairs)."""
    rows = np.flatnonzero(labels >= 0)
    _, firsts, numbers = np.unique(labels[rows], return_index=True, return_inverse=True)
    return np.array([rows, rows[firsts[numbers]]])


def _components(n_rows: int, links: list[np.ndarray]) -> np.ndarray:
    """Number the groups that chains of linked rows make."""
    first, second = np.hstack([np.empty((2, 0), int), *links])
    graph = coo_array((np.ones(len(first)), (first, second)), shape=(n_rows, n_rows))
    return pd.factorize(connected_components(graph, directed=False)[1])[0]
