"""Impute a query from a reference of other cells: another study, platform or modality."""
