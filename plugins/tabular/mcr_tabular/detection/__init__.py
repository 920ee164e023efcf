"""Gaps that lie below a detection limit: how they are found, and how they are filled."""
