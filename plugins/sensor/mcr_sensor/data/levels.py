"""Let the levels of a frame's index count as columns."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import pandas as pd

from mcr_tabular.frames import converted, with_fills
from mcr_tabular.schema import as_frame


@dataclass(frozen=True)
class GivenFrame:
    """The user's frame, and the same as a pandas frame in which the named levels are columns."""

    given: pd.DataFrame
    frame: pd.DataFrame
    levels: list[Hashable]

    @classmethod
    def of(cls, given: pd.DataFrame, names: Sequence[Hashable]) -> "GivenFrame":
        """`names` are those of the times, the groups and the pivot."""
        frame = as_frame(given)
        index = frame.index
        levels = [name for name in index.names if name in names and name not in frame]
        if levels:  # pandas refuses a name that is both a level and a column.
            frame = frame.rename_axis([None] * index.nlevels)
            for name in levels:
                frame[name] = index.get_level_values(name)
        return cls(given, frame, levels)

    def with_fills(self, filled: pd.DataFrame) -> pd.DataFrame:
        """A filled copy of `frame`, in the form that was given."""
        return with_fills(self.given, self._without_levels(filled))

    def converted(self, result: pd.DataFrame) -> pd.DataFrame:
        """Any other result with the rows of `frame`."""
        return converted(self._without_levels(result), self.given)

    def with_rows(self, restored: pd.DataFrame, sources: pd.Index) -> pd.DataFrame:
        """A copy of `frame` with more rows. `sources` has each one's old position, or -1."""
        if not self.levels:
            return converted(restored, self.given)
        index = self.given.index.to_frame(index=False).reindex(sources).reset_index(drop=True)
        index[self.levels] = restored[self.levels].reset_index(drop=True)
        rebuilt = pd.MultiIndex.from_frame(index, names=self.given.index.names)
        rebuilt = rebuilt if rebuilt.nlevels > 1 else rebuilt.get_level_values(0)
        return restored.drop(columns=self.levels).set_axis(rebuilt)

    def _without_levels(self, result: pd.DataFrame) -> pd.DataFrame:
        if not self.levels:
            return result
        return result.drop(columns=self.levels, errors="ignore").set_axis(self.given.index)
