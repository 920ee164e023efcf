"""Put a fitted model's held-out results into a table and into words."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd

from mcr_core import counted, listed
from mcr_tabular.model import TableModel
from mcr_tabular.schema.columns import CategoryColumn

#: The measures of error: for a number, and for a category.
RMSE = "RMSE"
WRONG = "wrong"


def column_errors(model: TableModel, gaps: list[int]) -> pd.DataFrame:
    """`TableImputer.errors_`: a row for each column with gaps, or for all if none has any."""
    report = model.blend.report_
    of_blend = np.transpose([report.errors, report.baseline_errors, report.standard_errors])
    specialists = model.specialists
    has_gaps = any(gaps)
    rows = {}
    for index, (column, span) in enumerate(model.schema.placed):
        if has_gaps and not gaps[index]:
            continue
        if index in model.rules.censored:
            error = baseline = standard_error = math.nan
        elif index in specialists:
            error, baseline, standard_error = specialists[index].errors
        else:
            error, baseline, standard_error = of_blend[span.start]
        # A level that the model has left out is always guessed wrong.
        lost = model.unlearned.get(index, 0)
        rows[column.name] = {
            "gaps": gaps[index],
            "measure": WRONG if isinstance(column, CategoryColumn) else RMSE,
            "error": lost + (1 - lost) * error,
            "baseline": lost + (1 - lost) * baseline,
            "standard_error": (1 - lost) * standard_error,
        }
    return pd.DataFrame(list(rows.values()), index=list(rows))


def summarise(model: TableModel, gaps: list[int], n_totals: int) -> str:
    """`TableImputer.summary`: the errors, then the methods, then how the columns were read."""
    report = model.blend.report_
    errors = column_errors(model, gaps)
    censored = [model.schema.names[index] for index in model.rules.censored]
    if censored:
        caveat = (
            f"The gaps of {listed(censored)} are censored: they lie beyond a limit that you "
            "declared. No known value is like them, so their error cannot be known."
        )
        report = replace(report, caveat=f"{report.caveat} {caveat}".strip())
        if errors["error"].isna().all():  # The blend's figure is then of no real gap.
            report = replace(report, relative_error=math.nan)

    # A caveat tells of the columns whose error is unknown, which may be thousands.
    stated = errors.dropna(subset="error") if report.caveat else errors
    details = []
    if not any(gaps):
        details.append("The table had no gaps to fill. The errors are for gaps in new rows.")
    if not (math.isnan(report.relative_error) or stated.empty):
        details += _error_table(stated)

    lines = [report.summary("the column mean", details=details)]
    lines += _costs_of_holding_no_rows(model)
    if n_totals:
        lines.append(f"Rows of totals or means, neither learned from nor filled: {n_totals}.")
    return "\n".join(lines + model.schema.describe())


def _error_table(errors: pd.DataFrame, *, max_columns: int = 8) -> list[str]:
    """A line for each of the columns with the most gaps, and then what the figures mean."""
    shown = errors.sort_values("gaps", ascending=False, kind="stable").head(max_columns)
    measures = set(shown["measure"])
    simple_fills = {RMSE: "mean", WRONG: "mode"}
    simple_fill = " or ".join(word for measure, word in simple_fills.items() if measure in measures)

    rows = [["Column", "Gaps", "Expected error", "+/-", f"Filling with the {simple_fill}"]]
    for name, n_gaps, measure, error, baseline, standard_error in shown.itertuples():
        margin = _figure(standard_error, measure, digits=2)
        rows.append(
            [str(name), f"{n_gaps:,}", _error(error, measure), margin, _error(baseline, measure)]
        )
    lines = _aligned(rows)
    if len(errors) > len(shown):
        lines.append(f"  and {counted(len(errors) - len(shown), 'more column')}")

    if RMSE in measures:
        lines.append("  RMSE (root mean squared error) is a typical miss, in the column's units.")
    if WRONG in measures:
        lines.append("  A category's mode is its commonest level.")
    lines.append("  +/- is the standard error of the expected error.")
    return lines


def _aligned(rows: list[list[str]]) -> list[str]:
    """Indented lines, with the first cell of each row to the left and the others to the right."""
    widths = [max(len(row[place]) for row in rows) for place in range(len(rows[0]))]
    lines = []
    for name, *figures in rows:
        cells = [text.rjust(width) for text, width in zip(figures, widths[1:], strict=True)]
        lines.append("  " + "   ".join([name.ljust(widths[0]), *cells]))
    return lines


def _error(error: float, measure: str) -> str:
    """Such as "RMSE 0.153" or "4.0% wrong"."""
    figure = _figure(error, measure)
    if math.isnan(error):
        return figure
    return f"{figure} wrong" if measure == WRONG else f"RMSE {figure}"


def _figure(value: float, measure: str, digits: int = 3) -> str:
    """A share as a percentage, or a number to so many digits, with an exponent only if extreme."""
    if math.isnan(value):
        return "unknown"
    if measure == WRONG:
        return f"{value:.1%}"
    text = f"{value:.{digits}g}"
    rounded = float(text)
    if not 1e-4 <= rounded < 1e12:
        return text
    decimals = max(digits - 1 - math.floor(math.log10(rounded)), 0)
    return f"{rounded:,.{decimals}f}"


def _costs_of_holding_no_rows(model: TableModel) -> list[str]:
    """What that cost in single columns, beyond what the blend's report says."""
    columns = model.schema.columns
    changes = []
    for index, specialist in model.specialists.items():
        if not math.isnan(specialist.error_with_rows):
            measure = WRONG if isinstance(columns[index], CategoryColumn) else RMSE
            without_rows = _error(specialist.errors[0], measure)
            with_rows = _error(specialist.error_with_rows, measure)
            changes.append(f"{columns[index].name} ({without_rows}; with rows, {with_rows})")
    lines = []
    if changes:
        lines.append(f"Columns that are modelled apart from the blend: {listed(changes)}.")
    if model.unlearned:
        shares = [f"{columns[index].name} ({lost:.1%})" for index, lost in model.unlearned.items()]
        lines.append(
            f"Levels that fewer than {model.blend.min_pooled_rows} rows have are left out of the "
            f"model, so no gap is filled with one. That adds to the error of {listed(shares)}."
        )
    return lines
