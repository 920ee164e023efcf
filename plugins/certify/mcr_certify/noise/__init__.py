"""Bounds on the distance between a row and its imputed copy."""
