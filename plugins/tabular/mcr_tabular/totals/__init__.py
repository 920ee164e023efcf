"""Tell rows of totals, subtotals and means from records, by their arithmetic alone."""

from mcr_tabular.totals.search import MAX_COLUMNS, TotalsSearch, find_totals

__all__ = ["MAX_COLUMNS", "TotalsSearch", "find_totals"]
