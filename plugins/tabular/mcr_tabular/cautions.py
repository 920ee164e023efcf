"""Mark the fills that deserve doubt, and warn of them."""

import numpy as np
import pandas as pd

from mcr_core import listed
from mcr_tabular.compact import CompactTable
from mcr_tabular.draws.convergence import Convergence
from mcr_tabular.expansion import in_parts
from mcr_tabular.model import TableModel
from mcr_tabular.schema import Schema
from mcr_tabular.schema.inputs import warn
from mcr_tabular.summary import describe_unseen
from mcr_tabular.support import EXTRAPOLATING, Support, warn_of_extrapolation


def warn_of_rows(
    model: TableModel, support: Support, frame: pd.DataFrame, table: CompactTable
) -> None:
    """Warn of what may make the fills of these rows worse."""
    schema = model.schema
    constant = model.rules.constant
    if table.groups is None and np.isnan(table.known[:, constant]).any():
        names = listed(schema.names[index] for index in constant)
        warn(
            f"These rows' groups are unknown, so {names} may be filled differently within one "
            "group. Give the groups as a column when you fit, and keep that column in new data."
        )
    untested = model.untested(table)
    met = [entry for entry in model.unseen if untested[entry.rows(table.known), entry.column].any()]
    if met:
        warn(" ".join([f"{EXTRAPOLATING} cannot be tested.", *describe_unseen(model, met)]))
    outside = outside_support(model, support, table) & ~untested
    if outside.any():
        warn_of_extrapolation(marked(schema, frame, outside).sum())


def warn_of_chains(convergence: Convergence) -> None:
    if convergence.unsettled:
        warn(
            f"The chains still differ for {listed(convergence.unsettled)} (R-hat above "
            f"{convergence.limit}), so those draws have not converged. Raise n_sweeps "
            "(--sweeps), or declare the columns that are computed from others (--derived)."
        )


def outside_support(model: TableModel, support: Support, table: CompactTable) -> np.ndarray:
    """A mask of the cells whose row is far from those that their column was learned from."""

    def exceeded(part: CompactTable) -> np.ndarray:
        return support.exceeded(model.expand(part))[:, model.schema.starts]

    flags = in_parts(exceeded, table, model.schema).astype(bool)
    flags &= ~model.is_censored  # They are meant to lie outside.
    for index in model.rules.only_if:
        flags[:, index] &= model.rules.asked(index, table.known)
    return flags


def marked(schema: Schema, frame: pd.DataFrame, flags: np.ndarray) -> pd.DataFrame:
    """From flags of the modelled columns to a frame that is True at the flagged gaps."""
    modelled = pd.DataFrame(flags, columns=schema.match(frame))
    in_all_columns = modelled.reindex(columns=frame.columns, fill_value=False).to_numpy(bool)
    return frame.isna().astype(bool) & in_all_columns
