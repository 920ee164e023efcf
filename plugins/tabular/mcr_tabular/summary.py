"""Put a fitted model's held-out results into a table and into words."""

import math
from typing import Any

import numpy as np
import pandas as pd

from mcr_core import Report, listed
from mcr_tabular.schema import Schema
from mcr_tabular.schema.columns import CategoryColumn

SHOWN_COLUMNS = 8
FIGURES = ("error", "baseline", "standard_error")


def column_errors(
    schema: Schema, report: Report, gaps: list[int], own: dict[int, tuple[float, float, float]]
) -> pd.DataFrame:
    """`own` has the three figures of the columns that the blend does not fill."""
    figures = np.transpose([report.errors, report.baseline_errors, report.standard_errors])
    rows = {
        column.name: {
            "gaps": count,
            "measure": "wrong" if isinstance(column, CategoryColumn) else "RMSE",
            **dict(zip(FIGURES, own.get(index, figures[span.start]), strict=True)),
        }
        for index, ((column, span), count) in enumerate(zip(schema.placed, gaps, strict=True))
        if count or not any(gaps)
    }
    return pd.DataFrame(list(rows.values()), index=list(rows))


def summarise(errors: pd.DataFrame, report: Report, passed: dict[Any, str]) -> str:
    lines = [] if errors["gaps"].any() else ["The fitted table had no gaps to fill."]
    stated = errors.dropna(subset="error") if report.caveat else errors
    details = [] if math.isnan(report.relative_error) or stated.empty else _table(stated)
    lines.append(report.summary("the column mean", details=details))
    if passed:
        lines.append(f"Not modelled: {listed(f'{name} ({why})' for name, why in passed.items())}.")
    return "\n".join(lines)


def _table(errors: pd.DataFrame) -> list[str]:
    shown = errors.sort_values("gaps", ascending=False, kind="stable").head(SHOWN_COLUMNS)
    width = max(len(str(name)) for name in ["column", *shown.index])
    lines = [f"  {'column':<{width}} {'gaps':>9} {'error':>15} {'+/-':>8} {'mean or mode':>15}"]
    for name, gaps, measure, error, baseline, doubt in shown.itertuples():
        form, short = (
            ("{:.1%} wrong", "{:.1%}") if measure == "wrong" else ("RMSE {:.4g}", "{:.2g}")
        )
        error, doubt, baseline = (
            "unknown" if math.isnan(figure) else text.format(figure)
            for figure, text in ((error, form), (doubt, short), (baseline, form))
        )
        lines.append(f"  {name!s:<{width}} {gaps:>9,} {error:>15} {doubt:>8} {baseline:>15}")
    if len(errors) > len(shown):
        lines.append(f"  and {len(errors) - len(shown)} more")
    return lines
