"""The table as the checks of independence read it: by ranks, so that units do not matter."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mcr_tabular.schema import CategoryColumn, Schema


@dataclass(frozen=True)
class RankedTable:
    """Each column's mid-ranks, between 0 and 1. A category's levels are in an arbitrary order."""

    values: np.ndarray  #: (rows, columns), with NaN in the gaps
    names: list[Hashable]
    is_category: np.ndarray

    @classmethod
    def of(cls, frame: pd.DataFrame, schema: Schema) -> "RankedTable":
        """Of the schema's columns, those that vary."""
        columns = pd.DataFrame(schema.compact(frame[schema.names]))
        varies = np.flatnonzero(columns.nunique() > 1)
        ranks = (columns.rank() - 0.5) / columns.count()
        return cls(
            values=ranks.to_numpy(float)[:, varies],
            names=[schema.names[index] for index in varies],
            is_category=np.array(
                [isinstance(schema.columns[index], CategoryColumn) for index in varies], bool
            ),
        )

    def take(self, rows: np.ndarray) -> "RankedTable":
        return RankedTable(self.values[rows], self.names, self.is_category)

    def without(self, names: Collection[Hashable]) -> "RankedTable":
        kept = [index for index, name in enumerate(self.names) if name not in names]
        return RankedTable(
            self.values[:, kept], [self.names[index] for index in kept], self.is_category[kept]
        )
