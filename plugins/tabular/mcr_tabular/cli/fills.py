"""Write the filled table, with the columns that --mark and --intervals add."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from mcr_core import MCRError, listed
from mcr_tabular.cli.destination import Destination, Frames, Writer
from mcr_tabular.cli.scan import TableScan
from mcr_tabular.files.reading import Table
from mcr_tabular.imputer import TableImputer


class FillCounts(NamedTuple):
    n_rows: int  #: that got a fill
    cells: pd.Series  #: the fills in each column
    extrapolated: pd.Series  #: how many of them are extrapolations, other than untested ones


@dataclass(frozen=True)
class FilledTable:
    """What the main output holds."""

    mark: bool
    intervals: bool
    coverage: float

    def check_table(self, scan: TableScan) -> None:
        """Refuse a table that already has a column which would be added."""
        endings = []
        if self.mark:
            endings += ["filled", "extrapolated"]
        if self.intervals:
            endings += ["lower", "upper", "p_"]
        names = scan.gaps.index
        added = {f"{name}_{ending}" for name in names[scan.gaps > 0] for ending in endings}
        prefixes = tuple(name for name in added if name.endswith("_p_"))
        refuse_taken([name for name in names if name in added or name.startswith(prefixes)])

    def write(self, model: TableImputer, destination: Destination, writer: Writer) -> FillCounts:
        scan = destination.scan
        modelled = set(model.schema_.match(scan.last.frame))
        names = [name for name, count in scan.gaps.items() if count and name in modelled]
        is_whole = scan.is_whole

        def fill(frame: pd.DataFrame, part: int) -> Frames:
            added = self._uncertainty(model, frame, frame[names].isna()) if self.intervals else []
            extrapolated = model.extrapolated(frame)[names]
            unexplained = extrapolated
            if model.model_.unseen:  # The summary tells of those gaps.
                unexplained = extrapolated & ~model.untested(frame)[names]
            return [extrapolated, unexplained, model.transform(frame), *added]

        def write(table: Table, frames: Frames) -> tuple[int, list[int], list[int]]:
            extrapolated, unexplained, filled, *added = frames
            fills = table.frame.isna() & filled.notna()
            if self.mark:
                # With several parts, the header is written before the later ones are seen.
                shown = extrapolated.loc[:, extrapolated.any()] if is_whole else extrapolated
                marks = [fills[names].add_suffix("_filled"), shown.add_suffix("_extrapolated")]
                added = [*marks, *added]
            writer.write(table, pd.concat([filled, *added], axis=1))
            return int(fills.any(axis=1).sum()), fills.sum().tolist(), unexplained.sum().tolist()

        group = model.model_.groups.name_in(scan.last.frame) if model.model_.uses_groups else None
        rows, cells, outside = zip(*destination.run("Filling", fill, write, group), strict=True)
        return FillCounts(
            sum(rows),
            pd.Series(np.sum(cells, axis=0), scan.gaps.index),
            pd.Series(np.sum(outside, axis=0), names, int),
        )

    def _uncertainty(self, model: TableImputer, frame: pd.DataFrame, gaps: pd.DataFrame) -> Frames:
        """The limits of each number, and then the probabilities of each category, in its gaps."""
        lower, upper = model.predict_interval(frame, self.coverage)
        probabilities = model.predict_proba(frame)
        added = {}
        for name in gaps:
            if name not in probabilities:
                limits = {f"{name}_lower": lower[name], f"{name}_upper": upper[name]}
                added[name] = pd.DataFrame(limits)
        for name in probabilities:
            if name in gaps:
                added[name] = probabilities[name].round(4).add_prefix(f"{name}_p_")
        return [columns.where(gaps[name], axis=0) for name, columns in added.items()]


def refuse_taken(names: Collection[str]) -> None:
    if names:
        raise MCRError(f"The table has {listed(names)}, which would be added again. Rename them.")
