"""A table as the models see it: a matrix of numbers, and the group of each row."""

from typing import NamedTuple

import numpy as np


class CompactTable(NamedTuple):
    """A table in compact form, in which a category is one column of level numbers."""

    known: np.ndarray  #: (rows, modelled columns), with NaN in the gaps
    groups: np.ndarray | None  #: (rows,), numbered from 0

    def equals(self, other: "CompactTable") -> bool:
        same_groups = np.array_equal(np.asarray(self.groups), np.asarray(other.groups))
        return same_groups and np.array_equal(self.known, other.known, equal_nan=True)
