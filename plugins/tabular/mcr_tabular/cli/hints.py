"""Point to a command that suits a table better."""

import shlex

import pandas as pd

from mcr_tabular.cli.scan import TableScan
from mcr_tabular.schema import DATE, Schema

MIN_TIMES, READ_ROWS = 20, 2000


def time_hint(schema: Schema, scan: TableScan) -> str | None:
    """For a column of times of which most follow the last by the same step, other than 0."""
    frame = (scan.last.frame if len(scan.last.frame) >= READ_ROWS else scan.sample.frame).head(
        READ_ROWS
    )
    for name in (name for name, why in schema.passed.items() if why == DATE):
        texts = frame[name].dropna().astype(str)
        steps = pd.to_datetime(texts, errors="coerce", format="mixed", utc=True).diff().dropna()
        shares = steps.value_counts(normalize=True).drop(pd.Timedelta(0), errors="ignore")
        if len(steps) >= MIN_TIMES and shares.max() > 0.5:
            command = shlex.join(["mcr", "sensor", str(scan.file.path), "-o", "filled.csv"])
            return (
                f"{name!r} is a regular time, which these fills ignore. `{command}` would use it."
            )
    return None
