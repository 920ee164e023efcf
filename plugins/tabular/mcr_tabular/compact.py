"""A table as models see it: one column of numbers for each of its own, and its groups."""

from typing import NamedTuple

import numpy as np


class Table(NamedTuple):
    known: np.ndarray  #: in compact form
    groups: np.ndarray | None

    def equals(self, other: "Table") -> bool:
        same_groups = np.array_equal(np.asarray(self.groups), np.asarray(other.groups))
        return same_groups and np.array_equal(self.known, other.known, equal_nan=True)
