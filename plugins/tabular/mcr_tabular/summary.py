"""Put a fitted model's held-out results into a table and into words."""

import math

import numpy as np
import pandas as pd

from mcr_core import Report, listed
from mcr_tabular.model import TableModel
from mcr_tabular.schema.columns import CategoryColumn

SHOWN_COLUMNS = 8


def column_errors(model: TableModel, gaps: list[int]) -> pd.DataFrame:
    report = model.blend.report_
    of_blend = np.transpose([report.errors, report.baseline_errors, report.standard_errors])
    of_specialists = model.own_errors
    rows = {}
    for index, (column, span) in enumerate(model.schema.placed):
        if gaps[index] or not any(gaps):
            error, baseline, standard_error = of_specialists.get(index, of_blend[span.start])
            # A level that the model has left out is always guessed wrong.
            lost = model.unlearned.get(index, 0)
            rows[column.name] = {
                "gaps": gaps[index],
                "measure": "wrong" if isinstance(column, CategoryColumn) else "RMSE",
                "error": lost + (1 - lost) * error,
                "baseline": lost + (1 - lost) * baseline,
                "standard_error": (1 - lost) * standard_error,
            }
    return pd.DataFrame(list(rows.values()), index=list(rows))


def costs_by_column(model: TableModel) -> list[str]:
    """What it cost a model to hold no rows, beyond what its blend's report says."""
    columns = model.schema.columns
    errors = model.own_errors
    changes = []
    for index, with_rows in model.errors_with_rows.items():
        if not math.isnan(with_rows):
            form = "{:.1%} wrong" if isinstance(columns[index], CategoryColumn) else "RMSE {:.4g}"
            without, usual = map(form.format, (errors[index][0], with_rows))
            changes.append(f"{columns[index].name} ({without}; with rows, {usual})")
    lines = [f"Columns with a model of their own: {listed(changes)}."] if changes else []
    if model.unlearned:
        shares = (f"{columns[i].name} ({lost:.1%})" for i, lost in model.unlearned.items())
        lines.append(
            f"Levels in fewer than {model.blend.min_pooled_rows} rows are left out, and never "
            f"filled in. Their share of the values adds to the error of {listed(shares)}."
        )
    return lines


def summarise(errors: pd.DataFrame, report: Report) -> str:
    lines = [] if errors["gaps"].any() else ["The fitted table had no gaps to fill."]
    stated = errors.dropna(subset="error") if report.caveat else errors
    details = [] if math.isnan(report.relative_error) or stated.empty else _table(stated)
    lines.append(report.summary("the column mean", details=details))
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
