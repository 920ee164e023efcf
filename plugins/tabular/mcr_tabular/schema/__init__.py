"""The link between a DataFrame and a matrix, for plugins that build on tables."""

from mcr_tabular.schema.columns import CategoryColumn, NumberColumn, level_key
from mcr_tabular.schema.inference import infer, is_numeric
from mcr_tabular.schema.schema import Bounds, Schema, as_frame, as_names, check_finite, check_named

__all__ = [
    "Bounds",
    "CategoryColumn",
    "NumberColumn",
    "Schema",
    "as_frame",
    "as_names",
    "check_finite",
    "check_named",
    "infer",
    "is_numeric",
    "level_key",
]
