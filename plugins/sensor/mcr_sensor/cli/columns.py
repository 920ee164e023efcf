"""The columns that --mark, --intervals and --embedding add to a table."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass

import pandas as pd

from mcr_core import MCRError, listed


def check_not_taken(frame: pd.DataFrame, added: Iterable[Hashable]) -> None:
    taken = frame.columns[frame.columns.isin(list(added))]
    if len(taken):
        raise MCRError(f"The table has {listed(taken)}, which would be added again. Rename them.")


@dataclass(frozen=True)
class AddedColumns:
    mark: bool
    intervals: bool
    coverage: float
    embedding: bool

    def check(self, frame: pd.DataFrame, with_gaps: Iterable[Hashable]) -> None:
        """Refuse a table that already has a column which would be added."""
        endings = ["filled"] if self.mark else []
        if self.intervals:
            endings += ["lower", "upper"]
        added = {f"{name}_{ending}" for name in with_gaps for ending in endings}
        if self.embedding:
            added |= {name for name in frame if name.startswith("embedding_")}
        check_not_taken(frame, added)

    def added_to(
        self,
        filled: pd.DataFrame,
        changed: pd.DataFrame,
        limits: Callable[[float], Sequence[pd.DataFrame]],
        embedding: Callable[[], pd.DataFrame],
    ) -> pd.DataFrame:
        """The filled frame, with the added columns for each column of `changed`, its fills' mask.

        `limits` and `embedding` are called only if they were asked for.
        """
        extras = [changed.add_suffix("_filled")] if self.mark else []
        if self.intervals:
            lower, upper = limits(self.coverage)
            for name in changed:
                extras.append(lower[name].where(changed[name]).rename(f"{name}_lower"))
                extras.append(upper[name].where(changed[name]).rename(f"{name}_upper"))
        if self.embedding:
            extras.append(embedding())
        return pd.concat([filled, *extras], axis=1)
