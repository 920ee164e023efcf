"""What this plugin offers."""

from collections.abc import Iterator

from mcr_core import Record, hookimpl

MCR_API_VERSION = 1
MCR_DEFAULT_CANDIDATES = {"table": ["extra-trees", "boosting"]}

COMPONENTS = {
    "imputer": [
        ("table", "imputer:TableImputer", "DataFrames of numbers, booleans and categories"),
        ("extra-trees", "learners.extra_trees:ExtraTreesImputer", "A forest for each block"),
        (
            "boosting",
            "learners.boosting:BoostingImputer",
            "LightGBM for each column; for many rows",
        ),
    ],
    "command": [
        (
            "impute",
            "cli.commands:impute",
            "Fill the gaps of a CSV, Parquet, Excel, Stata or SPSS file.",
        ),
        ("apply", "cli.commands:apply", "Fill a file with a saved model."),
        ("evaluate", "cli.commands:evaluate", "Hide known values and score the fills."),
        ("demo", "cli.commands:demo", "Hide a block of a real data set, fill it and compare."),
    ],
}


@hookimpl
def mcr_components() -> Iterator[Record]:
    for kind, components in COMPONENTS.items():
        for name, target, summary in components:
            yield Record(kind, name, f"mcr_tabular.{target}", summary)
